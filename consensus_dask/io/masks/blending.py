"""Telling the shades that an editor blends into a mask's edges from labels.

Antialiasing, a soft brush, resizing and lossy compression all leave values that occur only as specks: one pixel between
two unlike others. A label has an inside, or else stands alone on its ground, as a point or a thin line does.
"""

import numpy as np

from consensus_dask.core.grouping import group_sums, renumber
from consensus_dask.core.types import Array

# Values that lie closer together have no room for many shades between them, and are read as they stand.
MIN_CONTRAST = 32
# Fewer may be slivers of real objects. Drawing at twice the size and halving leaves three shades.
MIN_SHADES, MIN_SPECKS = 3, 16
MAX_MEAN_RUN = 8  # pixels. A shade runs along a level edge, but a value with longer runs on average has an inside.
WHITE = 255
MIN_PAINT = 16  # of 255. A fainter opacity is the fringe of a soft brush, however wide it is.


def find_shades(labels: Array) -> Array:
    """Return the values that are blends, if most of a mask's values are; and otherwise none."""
    pixels = labels.ravel("K")
    if (
        pixels.dtype.kind not in "iuf"
        or not pixels.size
        or not float(pixels.max()) - float(pixels.min()) >= MIN_CONTRAST
    ):
        return pixels[:0]
    changes = pixels[1:] != pixels[:-1]
    if np.count_nonzero(changes[1:] & changes[:-1]) < MIN_SPECKS:
        return pixels[:0]
    start = np.flatnonzero(np.r_[True, changes, True])
    of_run, length = pixels[start[:-1]], np.diff(start)
    is_speck = np.r_[False, (length[1:-1] == 1) & (of_run[:-2] != of_run[2:]), False]
    if np.count_nonzero(is_speck) < MIN_SPECKS:
        return pixels[:0]
    number, values = renumber(of_run.astype(np.int64))
    n_runs = np.bincount(number)
    is_shade = (2 * group_sums(number, is_speck) >= n_runs) & (group_sums(number, length) <= MAX_MEAN_RUN * n_runs)
    are_edges = 2 * length[is_shade[number]].sum() < pixels.size  # unlike pure noise
    if not are_edges or is_shade.sum() < max(MIN_SHADES, len(values) / 2):
        return pixels[:0]
    # Regions that are numbered one by one may be slivers too, but their numbers seldom lie between their neighbours'.
    rises = of_run[1:] > of_run[:-1]
    is_between = (rises[1:] == rises[:-1])[is_speck[1:-1]]
    are_numbered = len(values) > 0.9 * np.ptp(values) and values.max() != WHITE and is_between.mean() < 2 / 3
    shades: Array = values[is_shade & (not are_numbered)]
    return shades


def is_painted(strength: Array) -> Array:
    """Tell where an opacity or a binary mask has paint. A blended edge lies where that is half as strong as usual."""
    has_paint: Array = strength != 0
    if len(shades := find_shades(strength)):
        paint = strength[has_paint]
        has_paint[has_paint] = (2.0 * paint >= np.median(paint)) | ((paint >= MIN_PAINT) & ~np.isin(paint, shades))
    return has_paint
