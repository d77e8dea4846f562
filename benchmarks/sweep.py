"""Every public function and command on generated inputs of three sizes, beside the cost of reading the input."""

import io
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, over, row
from PIL import Image
from scale import write_corpus
from scipy.spatial import KDTree

import consensus_dask as cd

random = np.random.default_rng(0)


def regions(side, experts=5, axes=2, noise=0.0, classes=None):
    """Voronoi regions about 25 pixels wide, whose centres each expert shifts; a share of the pixels gets any label."""
    centres = random.uniform(0, side, (max((side // 25) ** axes, 4), axes))
    grid = np.indices((side,) * axes).reshape(axes, -1).T
    masks = []
    for _ in range(experts):
        region = KDTree(centres + random.normal(0, 1, centres.shape)).query(grid, workers=-1)[1]
        ids = np.arange(len(centres)) % classes if classes else random.permutation(len(centres)) + 1
        masks.append(np.where(random.random(len(grid)) < noise, random.choice(ids, len(grid)), ids[region]))
    return np.array(masks, np.uint8 if classes else np.uint16).reshape(experts, *(side,) * axes)


def labels(items, members=20, k=10, missing=0.0):
    truth = random.integers(k, size=(items, 1), dtype=np.int16)
    table = np.where(
        random.random((items, members), "f4") < 0.2, random.integers(k, size=(items, members), dtype="i2"), truth
    )
    return np.where(random.random(table.shape, "f4") < missing, np.float32("nan"), table) if missing else table


def words(items):
    return pd.DataFrame(np.array([f"type {n}" for n in range(10)], object)[labels(items)]).add_prefix("m")


def blobs(items):
    return random.normal(4 * random.normal(size=(10, 20))[random.integers(10, size=items)])


def lattice(side):
    """The pixels of an image as a graph, with noisy weights that favour its regions."""
    truth, node = regions(side, 1)[0].ravel(), np.arange(side**2).reshape(side, side)
    edges = np.r_[np.c_[node[1:].ravel(), node[:-1].ravel()], np.c_[node[:, 1:].ravel(), node[:, :-1].ravel()]]
    return np.c_[edges, random.normal(np.where(truth[edges[:, 0]] == truth[edges[:, 1]], 1, -1), 0.5)]


SIDES, ROWS, FEW_ROWS = (50, 500, 1_580), (1_000, 100_000, 1_000_000), (500, 10_000, 100_000)
SMALL_SIDES = 50, 250, 790
segments = partial(cd.fuse, kind="segments")
FUNCTIONS = {
    "fuse, 2 experts": (partial(regions, experts=2), SIDES, segments),
    "fuse, 5 experts": (regions, SIDES, segments),
    "fuse, 100 experts": (partial(regions, experts=100), SMALL_SIDES, segments),
    "fuse, 3D": (partial(regions, axes=3), (20, 100, 215), segments),
    "fuse, 5% noise": (partial(regions, noise=0.05), SIDES, segments),
    "fuse, classes": (partial(regions, classes=4), SIDES, cd.fuse),
    "fuse, classes, 20 experts, 10% noise": (partial(regions, experts=20, noise=0.1, classes=4), SIDES, cd.fuse),
    "fuse, classes, 100 experts": (partial(regions, experts=100, classes=4), SMALL_SIDES, cd.fuse),
    "metrics.scores": (regions, SIDES, lambda masks: cd.metrics.scores(masks[0], masks[1:])),
    "superpixels": (partial(regions, experts=3, classes=200), SIDES, lambda planes: cd.superpixels(planes.T)),
    "solve": (lattice, (20, 200, 632), lambda graph: cd.solve(graph[:, :2].astype(int), graph[:, 2])),
    "combine": (labels, ROWS, cd.combine),
    "combine, 1,000 members": (partial(labels, members=1_000), FEW_ROWS, cd.combine),
    "combine, k = 500": (partial(labels, k=500), (5_000, *ROWS[1:]), partial(cd.combine, k=500)),
    "combine, strings": (words, ROWS, cd.combine),
    "combine, 30% missing": (partial(labels, missing=0.3), ROWS, cd.combine),
    "combine, fbes": (labels, FEW_ROWS, partial(cd.combine, method="fbes")),
    "combine, names": (words, ROWS, partial(cd.combine, kind="classes")),
    "pivots": (labels, ROWS, lambda table: cd.pivots(table, table[:, 0])),
    "coassociation": (labels, (200, 5_000, 15_800), lambda table: cd.coassociation(table).sum().compute()),
    "ConsensusClustering": (blobs, (300, 20_000, 200_000), lambda x: cd.ConsensusClustering(10, random_state=0).fit(x)),
    "PivotKMeans": (blobs, (300, 20_000, 200_000), lambda x: cd.PivotKMeans(10, random_state=0).fit(x)),
}


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def _reading(given):
    """Seconds to read it from a compressed file."""
    stored = io.BytesIO()
    given.to_parquet(stored) if isinstance(given, pd.DataFrame) else np.savez_compressed(stored, given)
    stored.seek(0)
    return over(pd.read_parquet if isinstance(given, pd.DataFrame) else lambda file: np.load(file)["arr_0"], [stored])[
        1
    ]


def _measured(name):
    make, sizes, function = FUNCTIONS[name]
    function(make(sizes[0]))
    times = []
    for given in map(make, sizes):
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = _megabytes("VmRSS")
        times.append(min(over(function, [given])[1] for _ in range(1 if times else 3)))
        peak = _megabytes("VmHWM") - before
    return " × ".join(f"{size:,}" for size in given.shape), *times, _reading(given), round(peak)


def functions(_data, names=FUNCTIONS):
    row("", "largest input", "tiny, seconds", "usual", "ten times that", "reading that", "added peak, MB")
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            row(name, *fresh.submit(_measured, name).result())


def commands(_data):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import numpy"], check=True)
    row("import numpy", time.perf_counter() - started, "--help", command("--help").seconds)
    costs = {}
    for images, items in ((3, 300), (500, 100_000), (5_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as name:
            folder, out = Path(name), f"{name}/out.zarr"
            pattern = write_corpus(folder / "masks", images)
            pd.DataFrame(labels(items)).add_prefix("m").to_csv(table := folder / "labels.csv")
            pd.DataFrame(blobs(items)).add_prefix("x").to_parquet(features := folder / "features.parquet")
            masks = over(lambda path: Image.open(path).load(), list(folder.glob("masks/*/*")))[1]
            rows, points = over(pd.read_csv, [table])[1], over(pd.read_parquet, [features])[1]
            for title, reading, arguments in [
                ("fuse", masks, (pattern, out)),
                ("evaluate", masks, (out,)),
                ("export", masks, (out, folder / "fused")),
                ("report", masks, (out, folder / "page.html")),
                ("combine", rows, (table, folder / "one.zarr")),
                ("export, a clustering", rows, (folder / "one.zarr", folder / "one.csv")),
                ("report, a clustering", rows, (folder / "one.zarr", folder / "one.html")),
                ("evaluate, a clustering", rows, (folder / "one.zarr",)),
                ("cluster", points, (features, folder / "two.zarr", "-k", 10)),
                ("predict", points, (folder / "two.zarr", features, folder / "new.parquet")),
            ]:
                costs.setdefault(title, []).append((command(title.split(",")[0], *arguments), reading))
    row("", "tiny, seconds", "usual", "ten times that", "reading that", "peak, MB")
    for title, runs in costs.items():
        row(title, *(cost.seconds for cost, _ in runs), runs[-1][1], round(1e3 * runs[-1][0].peak))
