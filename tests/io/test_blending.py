"""What editors do to a mask's edges is never taken for labels, and real labels are never taken for that."""

from io import BytesIO

import numpy as np
import pytest
from helpers import disc, save
from PIL import Image, ImageFilter
from skimage.segmentation import watershed

import consensus_dask as cd
from consensus_dask.io.masks import read_mask_file

pytestmark = pytest.mark.filterwarnings("ignore:.*failed")
LARGE = (disc(90, (170, 190), 400) > 0) + 2 * (disc(50, (310, 320), 400) > 0)
PAINTS = {
    "white": [0, 255, 255],
    "greys": [0, 100, 200],
    "colours": [(0, 0, 0), (255, 0, 0), (0, 128, 255)],
    "colours on white": [(255, 255, 255), (200, 30, 30), (0, 128, 0)],
}


def through_jpeg(image):
    image.save(stream := BytesIO(), "JPEG", quality=85)
    return Image.open(stream)


EDITS = {
    "antialiased": lambda image: image.reduce(4),
    "bilinear": lambda image: image.resize((130, 130), Image.BILINEAR),
    "lanczos": lambda image: image.resize((130, 130), Image.LANCZOS),
    "enlarged": lambda image: image.resize((900, 900), Image.BICUBIC),
    "soft brush": lambda image: image.filter(ImageFilter.GaussianBlur(3)),
    "rotated": lambda image: image.rotate(7, Image.BILINEAR),
    "jpeg": through_jpeg,
}


def failures(folder, **options):
    return cd.fuse_corpus(folder / "in/{expert}/{image}", folder / "out.zarr", **options).failures


@pytest.mark.parametrize("paint", PAINTS)
def test_blended_edges_are_refused_whatever_the_kind(paint, tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    painted = Image.fromarray(np.uint8(PAINTS[paint])[LARGE])
    painted.save(tmp_path / "in/a/hard.png")
    for name, edit in EDITS.items():
        edit(painted).save(tmp_path / f"in/a/{name}.png")
    EDITS["antialiased"](painted).convert("RGB").quantize(64).save(tmp_path / "in/a/indexed.png")
    for kind in ("classes", "segments"):
        causes = failures(tmp_path, kind=kind, overwrite=True)
        assert causes.keys() == {*EDITS, "indexed"} and all("smoothed" in cause for cause in causes.values())


def test_labels_that_are_small_thin_or_noisy_are_read(tmp_path):
    random, shape = np.random.default_rng(0), (120, 120)
    points = np.zeros(shape, int)
    points.flat[random.choice(points.size, 250, replace=False)] = np.arange(1, 251)
    tiles = watershed(random.random(shape), points)
    masks = {
        "points": points,
        "tiles": tiles,
        "lines": np.eye(120, dtype=int) * 7 + sum(np.eye(120, k=3 * k, dtype=int) * (8 + k) for k in range(1, 38)),
        "salt": np.where(random.random(shape) < 0.1, random.integers(250, size=shape), tiles * (tiles < 20)),
        "noise": random.integers(250, size=shape),
    }
    for name, mask in masks.items():
        save(tmp_path / f"in/a/{name}.png", np.uint8(mask))
    assert failures(tmp_path, kind="classes", method="vote") == {}


@pytest.mark.parametrize("edit", ["antialiased", "soft brush"])
@pytest.mark.parametrize("opacity", [255, 90])
def test_a_blended_opacity_ends_where_it_is_half_as_strong(opacity, edit, tmp_path):
    alpha = np.asarray(EDITS[edit](Image.fromarray(np.uint8(opacity * (LARGE > 0)))))
    save(tmp_path / "a.png", np.dstack([0 * alpha + 255, 0 * alpha, 0 * alpha, alpha]))
    [mask] = read_mask_file(f"{tmp_path}/a.png")
    assert np.array_equal(mask.array, np.where(alpha >= opacity / 2, 0x1FF0000, 0))
