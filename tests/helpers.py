"""Slow, obvious versions to test against, and small inputs."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import psutil
from click.testing import CliRunner
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from consensus_dask.cli import main
from consensus_dask.demo import generate

COMMAND = str(Path(sys.executable).with_name("consensus-dask"))
CRASH = "sys.exit(main())"  # in a traceback of the command's own. A library's thread may log others while things die.


@cache
def partitions(n):
    """Every partition of n items, a row each."""
    rows = [[]]
    for _ in range(n):
        rows = [[*row, label] for row in rows for label in range(max(row, default=-1) + 2)]
    return np.array(rows, int)


def best_objective(n, edges, weights):
    labels = partitions(n)
    return ((labels[:, edges[:, 0]] == labels[:, edges[:, 1]]) @ weights).max()


def same_partition(a, b):
    pairs = set(zip(np.ravel(a).tolist(), np.ravel(b).tolist(), strict=True))
    return len(pairs) == len(np.unique(a)) == len(np.unique(b))


def scaled(mask, factor=8):
    return np.kron(np.atleast_2d(mask), np.ones((factor, factor), np.asarray(mask).dtype))


@cache
def _generated_masks(seed):
    return generate(seed)[1]


def cells(seed=0):
    """Five simulated experts' masks of touching cells."""
    return [mask.copy() for mask in _generated_masks(seed).values()]


@st.composite
def stacks(draw, experts=(1, 4), labels=3):
    """Small 2D or 3D masks, of single pixels or of blocks."""
    shape = draw(array_shapes(min_dims=2, max_dims=3, max_side=4))
    masks = draw(
        arrays(np.uint8, (draw(st.integers(*experts)), *shape), elements=st.integers(0, labels), fill=st.nothing())
    )
    factor = draw(st.sampled_from([1, 4]))
    return masks.repeat(factor, -1).repeat(factor, -2)


def save(path, mask, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.asarray(mask, getattr(mask, "dtype", np.uint8)))
    (image.convert(mode) if mode else image).save(path)


def write_corpus(folder, images=3):
    """Write up to 200 different images of cells as five experts' PNG files, and return their pattern.

    Generating an image takes four times as long as fusing it, so later ones are the first 25, turned and mirrored.
    """
    for index in range(images):
        orientation, seed = divmod(index, 25)
        for expert, mask in _generated_masks(seed).items():
            save(folder / expert / f"{index}.png", np.rot90(mask.T if orientation >= 4 else mask, orientation))
    return f"{folder}/{{expert}}/{{image}}.png"


def contents(store):
    return {path.relative_to(store).as_posix(): path.read_bytes() for path in store.rglob("*") if path.is_file()}


def run(*arguments):
    """The installed command, in a process of its own."""
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def invoke(*arguments):
    """The command in this process, where any traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def noisy_members(truth, members=20, noise=0.2, seed=0):
    """Members that rename the true clusters, and put a share of the items in any of them."""
    random, k = np.random.default_rng(seed), truth.max() + 1
    wrong = random.random((members, len(truth))) < noise
    said = np.where(wrong, random.integers(k, size=wrong.shape), truth)
    return np.stack([random.permutation(k)[column] for column in said], axis=1)


@st.composite
def label_tables(draw, items=(1, 9), members=(1, 5), gaps=True):
    """Small tables, which may have noise (-1) and unseen items (NaN)."""
    shape = draw(st.integers(*items)), draw(st.integers(*members))
    labels = draw(st.sampled_from([[0, 2], [0, 1, 2, 3], [0, 2, -1], [0, 2, 3, -1, np.nan]][: 4 if gaps else 2]))
    return draw(arrays(float, shape, elements=st.sampled_from(labels), fill=st.nothing()))


def pair_votes(table):
    """Items × items × members: who saw both, and who put them together."""
    first, second = table[:, None], table[None]
    return ~np.isnan(first) & ~np.isnan(second), (first == second) & (first != -1)


def full_coassociation(table):
    saw, together = pair_votes(np.asarray(table, float))
    matrix = together.sum(axis=2) / np.maximum(saw.sum(axis=2), 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def three_gaussians(seed):
    """The pivot paper's simulation."""
    truth = np.repeat([0, 1, 2], [20, 100, 500])
    return np.random.default_rng(seed).normal(np.array([[1, 5], [4, 0], [6, 6]])[truth]), truth


def until(condition, seconds=120):
    """Return the condition's first true value. A slow condition is tried less often, to leave the processor free."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(np.clip(10 * (time.monotonic() - began), 0.005, 0.1))


@contextmanager
def started(*command, **options):
    """A process with its output in a file. It and its children are killed at the end."""
    with TemporaryFile("a+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, start_new_session=True, **options)
        process.said = lambda: os.pread(log.fileno(), 2**24, 0).decode()
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def finished_images(store):
    return sum((folder / "zarr.json").exists() for folder in store.glob("images/*"))


def without_sources(files):
    """A store's contents, but for what says where its inputs lay."""

    def plain(entry):
        return {
            key: value
            for key, value in entry.items()
            if key not in ("url", "stamp", "source", "checksum", "seals", "clusters/zarr.json")
        }

    return {
        name: json.loads(text, object_hook=plain) if name.endswith(".json") else text for name, text in files.items()
    }


def small_corpus(folder, images="abc", seed=0):
    """Three experts' random class masks, which are quick to fuse by `vote`."""
    random = np.random.default_rng(seed)
    for image in images:
        for expert in ("ann", "bob", "cy"):
            save(folder / expert / f"{image}.png", scaled(random.integers(3, size=(3, 3), dtype=np.uint8), 4))
    return f"{folder}/{{expert}}/{{image}}.png"


def visible(folder):
    """An export's files, without the hidden list that it keeps of them."""
    return {key: content for key, content in contents(folder).items() if "/." not in f"/{key}"}


def flipped(content):
    return content[: (middle := len(content) // 2)] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGES = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "short": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "one bit": lambda path: path.write_bytes(flipped(path.read_bytes() or b" ")),
}


def disc(radius, centre=(50, 50), side=100):
    y, x = np.ogrid[:side, :side]
    return (np.hypot(y - centre[0], x - centre[1]) <= radius).astype(np.uint8)


def save_masks(folder, by_image):
    """Write {image: {expert: mask}} as PNG files, and return their pattern."""
    for image, masks in by_image.items():
        for expert, mask in masks.items():
            save(folder / expert / f"{image}.png", mask)
    return f"{folder}/{{expert}}/{{image}}.png"
