"""The boundary displacement error. A full distance transform would cost ten times as much as the distances it needs."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints

FAR = 2**30


class Boundary(NamedTuple):
    """Its pixels, by flat index; every pixel's distance to it along the first of three axes; and the pixels seen."""

    pixels: Ints
    depth: Array
    seen: Bools

    @classmethod
    def of(cls, mask: Array, ignore: int | None) -> "Boundary":
        """The pixels where `np.gradient` is not zero, or else the frame."""
        mask = np.ascontiguousarray(np.rint(mask) if mask.dtype.kind == "f" else mask)
        seen = np.ones(mask.shape, bool) if ignore is None else mask != ignore
        edge = np.zeros(mask.shape, bool)
        for axis in np.flatnonzero(np.array(mask.shape) > 1).tolist():
            labels, saw, marked = (np.moveaxis(each, axis, 0) for each in (mask, seen, edge))
            for at, before, after in ((np.s_[1:-1], np.s_[:-2], np.s_[2:]), (0, 0, 1), (-1, -2, -1)):
                marked[at] |= (labels[before] != labels[after]) & saw[before] & saw[after]
        for axis in range(0 if edge.any() else mask.ndim):
            np.moveaxis(edge, axis, 0)[[0, -1]] = True
        depth = _depths(edge.reshape(len(edge), -1)).reshape(len(edge), -1, (1, *mask.shape[1:])[-1])
        return cls(np.flatnonzero(edge), depth, seen.ravel())


def displacement(first: Boundary, second: Boundary) -> float:
    ways = [
        _distances(one.pixels[other.seen[one.pixels]], other.depth) for one, other in ((first, second), (second, first))
    ]
    return float(np.mean([way.mean() for way in ways if len(way)] or 0.0))


@kernel
def _depths(edge: Bools) -> Array:
    depth = np.empty(edge.shape, np.int32)
    for layer in range(len(edge)):
        for at in range(edge.shape[1]):
            depth[layer, at] = 0 if edge[layer, at] else depth[layer - 1, at] + 1 if layer else FAR
    for layer in range(len(edge) - 2, -1, -1):
        for at in range(edge.shape[1]):
            depth[layer, at] = min(depth[layer, at], depth[layer + 1, at] + 1)
    return depth


@kernel
def _distances(pixels: Ints, depth: Array) -> Floats:
    """Each pixel's layer is searched outwards, until no place further off could be nearer to the boundary."""
    distances, (_, rows, columns) = np.empty(len(pixels), np.float64), depth.shape
    for item, pixel in enumerate(pixels):
        layer, row, column = depth[pixel // (rows * columns)], pixel // columns % rows, pixel % columns
        best, down = FAR**2, 0
        while down < rows and down**2 < best:
            for y in range(row - down, row + down + 1, max(2 * down, 1)):
                across = 0
                while 0 <= y < rows and across < columns and down**2 + across**2 < best:
                    near = min(layer[y, max(column - across, 0)], layer[y, min(column + across, columns - 1)])
                    best, across = min(best, int(near) ** 2 + down**2 + across**2), across + 1
            down += 1
        distances[item] = np.sqrt(best)
    return distances
