"""A corpus whose records the workers read, a few at a time, gives what it gives when they are read here at once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import contents, scaled

import consensus_dask as cd


@pytest.mark.parametrize("tables", ["csv", "parquet"])
def test_records_read_in_batches_on_workers_change_nothing(tables, scheduler, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for image in range(12):  # The first have no objects, and only the last is a volume.
        truth = random.integers(3, size=(4, 4)) * (image > 4)
        for expert in random.permutation(4)[:3]:
            mask = scaled(np.where(random.random((4, 4)) < 0.2, 0, truth), 3)
            np.save(tmp_path / f"{image:02}_e{expert}.npy", np.stack([mask] * 2) if image == 11 else mask)
    at_once = cd.fuse_corpus(tmp_path / "{image}_{expert}.npy", store := tmp_path / "out.zarr", kind="classes")
    cd.export(store, tmp_path / "here", tables=tables)
    objects, scored = at_once.objects, cd.evaluate(store)

    for module in ("store.corpus", "store.mask_results"):
        monkeypatch.setattr(f"consensus_dask.{module}.RECORDS_PER_TASK", 5)
    monkeypatch.setattr("consensus_dask.workflows.records.FEW_IMAGES", 5)
    cd.export(store, tmp_path / "there", tables=tables, scheduler=scheduler)
    read = getattr(pd, f"read_{tables}")
    for name, content in contents(tmp_path / "here").items():
        if name.endswith(tables):
            pd.testing.assert_frame_equal(read(tmp_path / "there" / name), read(tmp_path / "here" / name))
        elif not name.startswith("."):
            assert (tmp_path / "there" / name).read_bytes() == content
    pd.testing.assert_frame_equal(cd.open_results(store).objects, objects)
    pd.testing.assert_frame_equal(cd.evaluate(store, scheduler=scheduler).experts, scored.experts)
    assert cd.report(store, tmp_path / "page.html", top=1, scheduler=scheduler) == {}
    assert pickle.loads(pickle.dumps(at_once)).inputs == dict(at_once.inputs)
