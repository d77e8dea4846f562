"""Telling the shades that an editor blends into a mask's edges from labels.

Antialiasing, a soft brush, resizing and lossy compression all leave values that occur only as specks: one pixel between
two unlike others. A label has an inside, or else stands alone on the background, as a point or a thin line does.
"""

import numpy as np

from consensus_dask.core.grouping import group_sums, renumber
from consensus_dask.core.types import Array

# Values that lie closer together have no room for many shades between them, and are read as they stand.
MIN_CONTRAST = 32
# Fewer may be slivers of real objects. Drawing at twice the size and halving leaves three shades.
MIN_SHADES, MIN_SPECKS = 3, 16
MAX_MEAN_RUN = 8  # pixels. A shade runs along a level edge, but a value with longer runs on average has an inside.
# Regions are taken to be numbered one by one if they use most numbers in their range, unless their specks lie between
# their neighbours' values twice as often as by chance. With these, no mask in the benchmarks' data is refused.
MIN_SHARE_OF_NUMBERS, MIN_SHARE_BETWEEN = 0.9, 2 / 3
MIN_SHARE_SOLID = 0.05  # of all paint, for a value below half strength to be a stroke of its own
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
    is_numbering = len(values) > MIN_SHARE_OF_NUMBERS * np.ptp(values) and values.max() != WHITE
    shades: Array = values[is_shade]
    return shades[:0] if is_numbering and is_between.mean() < MIN_SHARE_BETWEEN else shades


def is_blended(strength: Array) -> bool:
    """Tell whether an opacity or a binary mask has shades: at its edges, or in a tiny one beside white."""
    paint = strength.ravel("K")[strength.ravel("K") != 0]
    if not len(paint) or paint.min() == paint.max():
        return False
    return bool(len(find_shades(strength)) or (paint.max() == WHITE and len(np.unique(paint)) > MIN_SHADES))


def is_painted(strength: Array) -> Array:
    """Tell where an opacity or a binary mask has paint. A blended edge lies at half of the full strength."""
    if not is_blended(strength):
        return np.asarray(strength != 0)
    values, sizes = np.unique(strength[strength >= MIN_PAINT], return_counts=True)
    is_solid = (sizes >= MIN_SHARE_SOLID * sizes.sum()) & ~np.isin(values, find_shades(strength))  # a lighter stroke
    return np.asarray((2.0 * strength >= strength.max()) | np.isin(strength, values[is_solid & (sizes >= MIN_SPECKS)]))
