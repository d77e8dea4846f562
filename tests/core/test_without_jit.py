"""With NUMBA_DISABLE_JIT=1, as under a debugger, every method gives its compiled result.

Run as a script, this file writes `run_every_method()` to the path that it is given.
"""

import dataclasses
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from drawn import blob, outline, team
from helpers import COMMAND, contents, invoke, noisy_members, save, scaled

import consensus_dask as cd
from consensus_dask.options import PIVOT_CRITERIA, PIVOT_LAST_STEPS
from consensus_dask.options.methods import COMBINE_METHODS, FUSE_METHODS


def small_masks(shape=(4, 5)):
    """Return four experts' masks of blocks, each with some blocks wrong and its boundaries shifted."""
    random = np.random.default_rng(0)
    truth = random.integers(4, size=shape)
    masks = [np.where(random.random(shape) < 0.2, random.integers(4, size=shape), truth) for _ in range(4)]
    return [np.roll(scaled(mask.astype(np.uint8), 4), expert % 2, -1) for expert, mask in enumerate(masks)]


def to_builtins(result):
    """Return a result as nested lists and dictionaries, with the type of each array and number beside it."""
    if dataclasses.is_dataclass(result):
        values = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
        return {name: to_builtins(value) for name, value in values.items() if not callable(value)}
    if isinstance(result, dict | pd.DataFrame):
        return {key: to_builtins(value) for key, value in result.items()}
    if isinstance(result, np.ndarray | pd.Series):
        return [str(result.dtype), result.tolist()]
    if isinstance(result, list | tuple):
        return [to_builtins(value) for value in result]
    return [type(result).__name__, result]


def run_every_method():
    """Return the result of every public method on small inputs, by name, in a form that can be compared."""
    random, masks, truth = np.random.default_rng(0), small_masks(), np.arange(60) % 3
    members, points = noisy_members(truth, members=6, noise=0.4), random.normal(3 * truth[:, None], size=(60, 2))
    edges = np.transpose(np.triu_indices(12, 1))
    found = {f"fuse {method}": cd.fuse(masks, method=method) for method in FUSE_METHODS if method != "matching"}
    drawn = [[*boxes, outline(blob(random, 300, 9))] for boxes in team(0, jitter=5, side=100).values()]
    objects = cd.fuse_objects(drawn)
    found["fuse objects"] = [
        objects.objects.drop(columns=["iou", "size"]).round(9),
        objects.experts.round(9),
        objects.annotations,
    ]
    found["fuse a volume"] = cd.fuse(small_masks((2, 2, 3)), ignore=3)
    found["fuse superpixels"] = cd.fuse(masks, superpixels=scaled(np.arange(80).reshape(8, 10), 2))
    found["metrics"] = cd.metrics.scores(masks[0], masks[1:], ["pri", "voi", "gce", "bde", "dice", "object_f1"])
    for method in COMBINE_METHODS:
        found[f"combine {method}"] = cd.combine(members, None if method == "fbes" else 3, method=method)
    found["combine, finding k"] = cd.combine(np.where(random.random(members.shape) < 0.1, np.nan, members - 1))
    found["evidence for k"] = found["combine, finding k"].by_k.round(5)
    found["combine names"] = cd.combine(members, kind="classes")
    found["coassociation"] = cd.coassociation(members).compute()
    found["pivots"] = [cd.pivots(members, truth, criterion=criterion) for criterion in PIVOT_CRITERIA]
    found["solve"] = cd.solve(edges, random.normal(size=len(edges)))
    estimators = [cd.PivotKMeans(3, n_members=4, last_step=step, random_state=0) for step in PIVOT_LAST_STEPS]
    for estimator in [*estimators, cd.ConsensusClustering(n_members=4, random_state=0)]:
        found[repr(estimator)] = [estimator.fit(points).labels_, estimator.predict(points + 0.1)]
    return to_builtins(found)


def run_without_jit(*command, cache):
    """Run a command with compilation off, check that it neither warns nor writes to `cache`, and return its output."""
    environment = os.environ | {
        "NUMBA_DISABLE_JIT": "1",
        "NUMBA_CACHE_DIR": str(cache),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    ran = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0 and not ran.stderr, ran.stderr
    assert not cache.exists()
    return ran.stdout


def test_every_method_gives_its_compiled_result_and_no_warning(tmp_path):
    run_without_jit(sys.executable, __file__, tmp_path / "results", cache=tmp_path / "cache")
    np.testing.assert_equal(pickle.loads((tmp_path / "results").read_bytes()), run_every_method())


def test_a_command_writes_the_same_store_and_announces_no_compilation(tmp_path):
    for expert, mask in enumerate(small_masks()):
        save(tmp_path / f"in/{expert}/image.png", mask)
    command = "fuse", f"{tmp_path}/in/{{expert}}/{{image}}.png", "--method", "fbes"
    output = run_without_jit(COMMAND, *command, tmp_path / "interpreted.zarr", cache=tmp_path / "cache")
    assert "compile" not in output and invoke(*command, tmp_path / "compiled.zarr").exit_code == 0
    assert contents(tmp_path / "interpreted.zarr") == contents(tmp_path / "compiled.zarr")


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(run_every_method()))
