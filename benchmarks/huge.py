"""One huge image from Zarr to Zarr: generated masks by five simulated experts, at two sizes."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from common import command, row

import consensus_dask as cd

SPACING, CHUNK, EXPERTS = 63, 1024, 5


def write_masks(folder, side):
    """A disc in each square of a grid. Each expert shifts and resizes every disc, misses 5% and splits 3%."""
    random, count = np.random.default_rng(0), -(-side // SPACING)
    truth = random.uniform((26, 26, 12), (37, 37, 22), (count, count, 3))
    square, inside = np.divmod(np.arange(side), SPACING)
    for expert in range(EXPERTS):
        y, x, radius = np.moveaxis(truth + random.normal(0, 1, truth.shape), 2, 0).astype(np.float32)
        ids = (random.permutation(2 * count**2) + 1).astype(np.uint32).reshape(2, count, count)
        ids[1] = np.where(random.random((count, count)) < 0.03, ids[1], ids[0])
        ids[:, random.random((count, count)) < 0.05] = 0
        mask = zarr.create_array(folder / f"expert{expert}.zarr", shape=(side, side), chunks=(CHUNK, CHUNK), dtype="u4")
        for top in range(0, side, CHUNK):
            rows = slice(top, top + CHUNK)
            spread = lambda values: values[:, square][square[rows]]  # noqa: B023, E731
            down, across = inside[rows, None].astype(np.float32) - spread(y), inside.astype(np.float32) - spread(x)
            drawn = down**2 + across**2 < spread(radius**2)
            mask[rows] = drawn * np.where(across > 0, spread(ids[1]), spread(ids[0]))
    return count**2


def huge(_data):
    row("side", "objects generated", "objects found", "seconds", "peak GB, all processes")
    cd.fuse(np.random.default_rng(0).integers(4, size=(5, 30, 30)), kind="segments")  # compiles, if need be
    for side in (6_325, 20_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "masks")
            objects = write_masks(folder, side)
            cost = command("fuse", folder / "{expert}.zarr", f"{name}/out.zarr")
            row(side, objects, int(cd.open_results(f"{name}/out.zarr")["masks"].labels.max()), *cost[:2])
