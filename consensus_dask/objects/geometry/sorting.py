"""Sorting within compiled functions. numba's own sort takes seconds to compile, and NumPy's a call from Python."""

import numpy as np

from consensus_dask.core.components import singletons
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Ints


@kernel
def sorted_by(keys: Ints, then_by: Ints) -> Ints:
    """Return the order of some rows by their `keys`, and where those are equal by `then_by`, and then as they came.

    This is a merge sort: each pass merges the sorted runs of `width` rows in pairs.
    """
    order, merged, width = singletons(len(keys)), np.empty(len(keys), np.int64), 1
    while width < len(keys):
        for first in range(0, len(keys), 2 * width):
            middle, stop = min(first + width, len(keys)), min(first + 2 * width, len(keys))
            left, right = first, middle
            for place in range(first, stop):
                if right == stop or (left < middle and _is_in_order(keys, then_by, order[left], order[right])):
                    merged[place], left = order[left], left + 1
                else:
                    merged[place], right = order[right], right + 1
        order, merged, width = merged, order, 2 * width
    return order


@kernel
def _is_in_order(keys: Ints, then_by: Ints, row: int, other: int) -> bool:
    return bool(keys[row] < keys[other] or (keys[row] == keys[other] and then_by[row] <= then_by[other]))
