"""Distances between the surfaces of two masks' classes: HD95, and the mean surface distance.

A class's surface is its pixels that have a face on another value or on the image's edge. Each surface pixel of either
mask has a distance to the nearest one of the other mask, between their centres. HD95 is the 95th percentile of all
these distances, and the mean surface distance is their mean. MedPy defines `hd95` and `assd` in this way.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from consensus_dask.core.types import Array, Bools, Floats


class SurfaceDistances(NamedTuple):
    """How far two surfaces lie apart, in the units of the spacing."""

    hd95: float
    mean_surface_distance: float


class Surface:
    """The surface of the pixels that hold one value, prepared for measuring distances to it.

    A face on a pixel that holds `ignore` is no surface, since the class may go on there.
    """

    def __init__(self, mask: Array, value: int, ignore: int | None, spacing: Sequence[float]) -> None:
        self._mask, self._ignore = mask, ignore
        inside = mask == value
        box = _padded_bounding_box(inside)
        inside = inside[box]
        may_be_inside = np.pad(inside if ignore is None else inside | (mask[box] == ignore), 1)
        is_buried = inside.copy()
        for axis in range(mask.ndim):
            for neighbour in (np.s_[:-2], np.s_[2:]):
                is_buried &= may_be_inside[
                    tuple(neighbour if each == axis else np.s_[1:-1] for each in range(mask.ndim))
                ]
        self._pixels = np.argwhere(inside & ~is_buried) + [side.start for side in box]
        self._tree = KDTree(self._pixels * spacing, balanced_tree=False)

    def distances_to(self, other: Surface) -> Floats:
        """Return the distance to the other surface from each pixel of this one that the other mask does not ignore."""
        is_seen = other._mask[tuple(self._pixels.T)] != other._ignore
        return np.asarray(other._tree.query(self._tree.data[is_seen])[0])


def surface_distances(first: Surface, second: Surface) -> SurfaceDistances:
    """Return the distances between two surfaces, or NaN if either is empty."""
    distances = np.concatenate([first.distances_to(second), second.distances_to(first)])
    if not len(distances) or np.isinf(distances).any():
        return SurfaceDistances(np.nan, np.nan)
    return SurfaceDistances(float(np.percentile(distances, 95)), float(distances.mean()))


def _padded_bounding_box(inside: Bools) -> tuple[slice, ...]:
    """Return the slices that hold all true pixels, of which there must be some, and one more pixel all round."""
    axes = range(inside.ndim)
    occupied = (np.flatnonzero(inside.any(axis=tuple(other for other in axes if other != axis))) for axis in axes)
    return tuple(slice(max(indices[0] - 1, 0), indices[-1] + 2) for indices in occupied)
