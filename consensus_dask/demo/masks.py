"""A small generated corpus: cells outlined by five simulated experts, whose typical errors the scores should show."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from consensus_dask.core.types import Array, Floats
from consensus_dask.demo.saving import save_new_picture

N_IMAGES = 24
IMAGE_SIDE = 192  # pixels
CELL_SPACING = 32  # pixels; about a cell's diameter, so that some cells touch and can be merged


class ErrorModel(NamedTuple):
    """The errors of a simulated expert: a cell's typical shift in pixels, and the chances of three mistakes on it."""

    shift: float = 0.6
    split_rate: float = 0.03
    merge_rate: float = 0.03
    miss_rate: float = 0.03


EXPERTS = {
    "careful": ErrorModel(),
    "steady": ErrorModel(shift=0.9),
    "splitter": ErrorModel(split_rate=0.4),
    "lumper": ErrorModel(merge_rate=0.7),
    "hasty": ErrorModel(shift=2.5, split_rate=0.15, merge_rate=0.2, miss_rate=0.25),
}


def generate(seed: int) -> tuple[Array, dict[str, Array]]:
    """Return the true mask of one random image of cells, and each simulated expert's mask of it by name.

    The masks are square uint8 arrays with 0 for the background. A cell's ids in two masks are unrelated.
    """
    random = np.random.default_rng(seed)
    positions = slice(CELL_SPACING // 2, IMAGE_SIDE, CELL_SPACING)
    grid = np.mgrid[positions, positions].reshape(2, -1).T
    jittered = grid + random.uniform(-7, 7, grid.shape)
    centres = jittered[random.random(len(grid)) < 0.8]
    radii = random.uniform(12, 19, len(centres))
    masks = {name: _draw_mask(centres, radii, errors, random) for name, errors in EXPERTS.items()}
    truth = _draw_mask(centres, radii, ErrorModel(0, 0, 0, 0), random)
    return truth, masks


def _draw_mask(centres: Floats, radii: Floats, errors: ErrorModel, random: np.random.Generator) -> Array:
    """Return a mask of round cells, with random ids, as an expert with these `errors` would draw it.

    `centres` has shape (n_cells, 2) and `radii` (n_cells,).
    """
    n_cells = len(centres)
    y, x = np.ogrid[:IMAGE_SIDE, :IMAGE_SIDE]
    centres = centres + random.normal(0, errors.shift, centres.shape)
    # Of shape (n_cells, height, width), and negative inside a cell.
    rim_distance = np.sqrt(((y - centres[:, 0, None, None]) ** 2) + (x - centres[:, 1, None, None]) ** 2)
    rim_distance -= radii[:, None, None]
    nearest_cell = rim_distance.argmin(axis=0)
    ids = random.permutation(2 * n_cells).reshape(2, n_cells) + 1  # row 1 is for the right half of a split cell

    gaps = np.linalg.norm(centres[:, None] - centres, axis=2) - radii[:, None] - radii
    np.fill_diagonal(gaps, np.inf)
    is_merged = (random.random(n_cells) < errors.merge_rate) & (gaps.min(axis=1) < 0)
    for cell in np.flatnonzero(is_merged):
        ids[0, cell] = ids[0, gaps[cell].argmin()]
    is_split = random.random(n_cells) < errors.split_rate
    is_missed = random.random(n_cells) < errors.miss_rate

    in_split_half = is_split[nearest_cell] & (x > centres[nearest_cell, 1])
    foreground = (rim_distance.min(axis=0) < 0) & ~is_missed[nearest_cell]
    return np.where(foreground, ids[in_split_half.astype(int), nearest_cell], 0).astype(np.uint8)


def write_corpus(folder: str, images: int) -> None:
    """Write `images` generated images as masks/{expert}/{image}.png and truth/{image}.png, keeping existing files."""
    for index in range(images):
        truth, masks = generate(index)
        by_subfolder = {"truth": truth} | {f"masks/{name}": mask for name, mask in masks.items()}
        for subfolder, mask in by_subfolder.items():
            save_new_picture(f"{folder}/{subfolder}/field{index:02}.png", mask)


def write_tutorial(folder: str) -> None:
    """Write the corpus with photos/{image}.png, and with one slip: a mask that was saved before it was finished."""
    unfinished = generate(9)[1]["careful"]
    unfinished[~np.isin(unfinished, unfinished[: CELL_SPACING // 2])] = 0
    save_new_picture(f"{folder}/masks/careful/field09.png", unfinished)
    write_corpus(folder, N_IMAGES)
    for index in range(N_IMAGES):
        save_new_picture(f"{folder}/photos/field{index:02}.png", _photograph(generate(index)[0], index))


def _photograph(truth: Array, seed: int) -> Array:
    """Return a grainy picture of the true cells, each of which is dim towards its outline."""
    is_inside = (truth > 0) & ~np.any(np.gradient(truth.astype(float)), axis=0)
    brightness = 30 + 130 * np.tanh(np.asarray(distance_transform_edt(is_inside)) / 4)
    return np.asarray(np.random.default_rng(seed).normal(brightness, 10).clip(0, 255), np.uint8)
