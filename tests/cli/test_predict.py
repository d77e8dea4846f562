"""Labelling new rows from a stored clustering of features."""

import numpy as np
import pandas as pd
import pytest
from helpers import invoke, same_partition
from sklearn.datasets import make_blobs

import consensus_dask as cd

POINTS, TRUTH = make_blobs(900, centers=np.eye(3, 4) * 15, random_state=0)
TABLE = pd.DataFrame(POINTS, pd.Index([f"cell{row}" for row in range(900)], name="id"), list("abcd"))
OLD, NEW = TABLE[:600], TABLE[600:]


@pytest.fixture
def store(tmp_path):
    OLD.to_csv(tmp_path / "old.csv")
    invoke("cluster", tmp_path / "old.csv", tmp_path / "out.zarr", "-k", 3, "--members", 6)
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("options", [[], ["--method", "pivot"], ["--method", "pivot", "--last-step", "mixture"]])
def test_new_rows_get_the_stored_clusters_and_strangers_are_flagged(options, tmp_path):
    OLD.to_csv(tmp_path / "old.csv")
    invoke("cluster", tmp_path / "old.csv", store := tmp_path / "out.zarr", "-k", 3, "--members", 6, *options)
    (tmp_path / "old.csv").unlink()
    new = pd.concat([NEW, NEW[:5].add([0, 0, 0, 15]).rename(index="odd {}".format)])
    new[list("dcba")].assign(other=1.5).to_csv(tmp_path / "new.csv")
    invoke("predict", store, tmp_path / "new.csv", tmp_path / "labels.csv")
    found, stored = pd.read_csv(tmp_path / "labels.csv", index_col="id"), cd.open_results(store)
    assert same_partition(np.r_[stored.labels, found["label"][:300]], TRUTH)
    assert found["unfamiliar"][300:].all() and found["unfamiliar"][:300].mean() < 0.04
    assert not found["confidence"][300:].any() and found["confidence"][:300].mean() > 0.6
    pd.testing.assert_frame_equal(stored.predict(new), found, check_dtype=False)
    assert np.array_equal(stored.predict(OLD.to_numpy())["label"], stored.labels)


def test_a_stranger_is_flagged_where_only_dropped_components_show_it():
    random, truth = np.random.default_rng(0), np.arange(400) % 2
    rows = random.normal(size=(2, 2000))[truth] + random.normal(size=(400, 2000))
    result = cd.ConsensusClustering(2, random_state=0).fit(rows[:300]).consensus_
    assert result.predict(rows[300:])["unfamiliar"].mean() < 0.05
    assert result.predict(rows[300:] + random.normal(size=2000))["unfamiliar"].all()


def test_genes_are_matched_by_name_and_the_labels_go_to_obs(tmp_path):
    anndata = pytest.importorskip("anndata", reason="the extra 'anndata' is not installed")
    anndata.AnnData(0 * OLD, layers={"scaled": OLD}).write_h5ad(tmp_path / "old.h5ad")
    cells = anndata.AnnData(0 * NEW[list("cdab")], layers={"scaled": NEW[list("cdab")]})
    cells.write_h5ad(new := tmp_path / "new.h5ad")
    cells.write_zarr(tmp_path / "new.zarr")
    invoke("cluster", tmp_path / "old.h5ad", store := tmp_path / "out.zarr", "-k", 3, "--key", "scaled")
    invoke("predict", store, tmp_path / "new.zarr", new)
    labels = anndata.read_h5ad(new).obs["consensus_label"].astype(int)
    assert same_partition(np.r_[cd.open_results(store).labels, labels], TRUTH)


@pytest.mark.parametrize(
    ("new", "dest", "message"),
    [
        (NEW.drop(columns="c"), "labels.csv", "lacks features that were clustered: c"),
        (NEW.mask(NEW.iloc[7, 1] == NEW), "labels.csv", "row 8, feature 2 is missing"),
        (NEW, "new.csv", "is an input"),
        (NEW, "old.csv", "is an input"),
        (NEW, "labels.txt", "must be a .csv"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(new, dest, message, store, tmp_path):
    new.to_csv(tmp_path / "new.csv")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.csv")}
    result = invoke("predict", store, tmp_path / "new.csv", tmp_path / dest, "--overwrite")
    assert result.exit_code == 1 and message in result.output
    assert {path: path.read_bytes() for path in tmp_path.glob("*.csv")} == before


def test_copies_and_numbered_columns_mislead_no_prediction():
    genes = [101, 205, 307, 4]
    result = cd.ConsensusClustering(3, random_state=0).fit(pd.concat([OLD, OLD]).set_axis(genes, axis=1)).consensus_
    found = result.predict(NEW.set_axis(genes, axis=1)[genes[::-1]])
    assert same_partition(np.r_[result.labels[600:], found["label"]], TRUTH) and found["unfamiliar"].mean() < 0.04


def test_a_consensus_of_labels_can_not_predict():
    with pytest.raises(cd.InputError, match="clustering of features"):
        cd.combine({"a": [0, 0, 1], "b": [0, 0, 1]}).predict([[0, 0]])
