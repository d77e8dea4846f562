"""A joint run-length encoding of an image's masks. Fusing touches every pixel only in this module.

A *run* is a stretch of one row of pixels along which no mask changes.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from consensus_dask.core.components import label_sets, singletons, unite
from consensus_dask.core.grouping import equal_rows, transposed
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints, Shape
from consensus_dask.errors import InputError

# How far from a whole number a label may be. Scaled integers, as in NIfTI files, come back a little off, but a larger
# tolerance would let more probability maps pass as labels.
MAX_ROUNDING_ERROR = 0.1

MemoryOrder = Literal["C", "F"]


class Runs(NamedTuple):
    """The runs of an image's masks.

    Attributes
    ----------
    shape : tuple of int
        The image's shape.
    start : (n_runs + 1,) array
        Run r covers the flat indices `start[r]:start[r + 1]`, in C order.
    values : (n_runs, n_masks) array
        The value of each mask along each run, as int32 if all fit.
    """

    shape: Shape
    start: Ints
    values: Ints

    @property
    def length(self) -> Ints:
        """The number of pixels in each run."""
        return self.start[1:] - self.start[:-1]

    def checksum(self) -> int:
        """Return a number by which a second reading of the masks shows whether they have changed."""
        return zlib.crc32(np.ascontiguousarray(self.values).data, zlib.crc32(self.start.data))

    def paint(self, by_run: Array) -> Array:
        """Return an image in which the pixels of each run hold that run's element of `by_run` (n_runs,)."""
        image = np.empty(self.shape, by_run.dtype)
        unsigned = f"u{image.itemsize}"  # so that one compiled kernel serves all types of a size
        _fill_runs(image.ravel().view(unsigned), self.start, by_run.view(unsigned))
        return image

    def position_sums(self, region_of_run: Ints, n_regions: int) -> Floats:
        """Return the summed indices of each region's pixels, with shape (n_regions, n_axes)."""
        _, height, width = (1, 1, *self.shape)[-3:]
        return _sum_positions(self.start, region_of_run, n_regions, height, width)[:, 3 - len(self.shape) :]

    def with_mask(self, by_run: Ints, divided: Ints, by_pixel: Ints) -> Runs:
        """Return the runs of these masks and one more, which has a value `by_run`.

        In the runs whose indices are `divided`, it has a value for each pixel instead, in the order of `by_pixel`.
        """
        start, source, values = _divide_runs(self.start, by_run, divided, by_pixel)
        return Runs(
            self.shape, start, np.column_stack([self.values.take(source, axis=0), values.astype(self.values.dtype)])
        )

    def connect(self) -> tuple[Ints, int, Ints, Floats]:
        """Join the runs that touch and have equal values into connected regions.

        Return the region of each run, the number of regions, the pairs of runs that touch but differ (n_pairs, 2), and
        the number of pixel faces that each such pair shares.
        """
        _, height, width = (1, 1, *self.shape)[-3:]
        return _connect_runs(self.start, self.values, height, width, max(len(self.shape), 2))


def find_runs(masks: Sequence[Array], sources: Sequence[str]) -> Runs:
    """Return the runs of masks that have the same shape.

    Raise InputError, naming the mask by its element of `sources`, if one holds anything but whole numbers.
    """
    shape = masks[0].shape
    # MATLAB and NIfTI arrays lie column by column. Reading each mask as it lies saves transposing it.
    orders: list[MemoryOrder] = ["F" if np.isfortran(mask) else "C" for mask in masks]
    flat_masks = [mask.ravel(order) for mask, order in zip(masks, orders, strict=True)]
    start = _find_run_starts(flat_masks, orders, shape)
    first_pixels = {"C": start[:-1]}
    if "F" in orders:
        first_pixels["F"] = _to_fortran_indices(start[:-1], shape)
    columns = [
        _as_whole_numbers(mask.take(first_pixels[order]), source)
        for mask, order, source in zip(flat_masks, orders, sources, strict=True)
    ]
    # Narrow values halve the work on a table that is far larger than any cache.
    is_narrow = all(
        np.can_cast(each.dtype, np.int32) or max(-float(each.min()), each.max()) < 2**31 for each in columns
    )
    dtype = np.int32 if is_narrow else np.int64
    common = np.result_type(*columns)
    by_mask = np.stack(columns, dtype=common if common.kind != "f" else dtype, casting="unsafe")
    return Runs(shape, start, transposed(by_mask, dtype))  # interleaving is quicker before widening


def _find_run_starts(flat_masks: list[Array], orders: list[MemoryOrder], shape: Shape) -> Ints:
    """Return the flat indices, in C order, at which a row begins or any mask changes, and last the number of pixels.

    Each of `flat_masks` was flattened in its element of `orders`.
    """
    n_pixels, width = len(flat_masks[0]), shape[-1]
    is_start = {order: np.zeros(n_pixels + 1, bool) for order in {"C", *orders}}
    scratch = np.empty(n_pixels, bool)
    for mask, order in zip(flat_masks, orders, strict=True):
        stride = 1 if order == "C" else n_pixels // width  # from a pixel to the next in its row
        is_start[order][stride:-1] |= np.not_equal(mask[stride:], mask[:-stride], out=scratch[stride:])
    is_start["C"][::width] = True
    if "F" in orders:
        is_start["C"][:-1] |= is_start["F"][:-1].reshape(shape, order="F").ravel()
    return np.flatnonzero(is_start["C"])


def _to_fortran_indices(indices: Ints, shape: Shape) -> Ints:
    """Convert flat indices in C order to those of the same pixels in Fortran order."""
    width, n_rows = shape[-1], math.prod(shape[:-1])
    row = indices // width
    column = indices - row * width
    fortran_row = np.arange(n_rows).reshape(shape[:-1], order="F").ravel()
    return fortran_row[row] + column * n_rows


def _as_whole_numbers(values: Array, source: str) -> Array:
    """Return a mask's values, rounded if they are floats. Raise InputError unless all are nearly whole numbers."""
    if values.dtype.kind in "biu":
        return values
    if values.dtype.kind != "f":
        raise InputError(f"{source} holds {values.dtype} values, but labels must be whole numbers")
    if not (np.abs(values) < np.float64(2**63)).all():
        raise InputError(f"{source} holds NaN or infinite values; give such pixels a whole number, and `ignore` that")
    rounded = np.rint(values)
    error = np.abs(values - rounded)
    if error.max() > MAX_ROUNDING_ERROR:
        raise InputError(
            f"{source} holds the value {values[error.argmax()]:g}: it looks like a probability map, "
            "but labels must be whole numbers, so threshold it first"
        )
    return rounded


@kernel
def _fill_runs(pixels: Array, start: Ints, by_run: Array) -> None:
    """Set `pixels[start[run]:start[run + 1]]` to `by_run[run]` for every run."""
    for run in range(len(by_run)):
        value = by_run[run]
        for pixel in range(np.uint64(start[run]), np.uint64(start[run + 1])):  # unsigned, so that it is vectorised
            pixels[pixel] = value


@kernel
def _sum_positions(start: Ints, region_of_run: Ints, n_regions: int, height: int, width: int) -> Floats:
    """Sum the plane, the row and the column of every pixel of each region. Each row begins with a run of its own."""
    sums = np.zeros((n_regions, 3))
    plane = row = column = 0
    for run in range(len(region_of_run)):
        region, length = region_of_run[run], start[run + 1] - start[run]
        sums[region, 0] += plane * length
        sums[region, 1] += row * length
        sums[region, 2] += column * length + length * (length - 1) // 2
        column += length
        if column == width:
            row, column = row + 1, 0
            if row == height:
                plane, row = plane + 1, 0
    return sums


@kernel
def _divide_runs(start: Ints, by_run: Ints, divided: Ints, by_pixel: Ints) -> tuple[Ints, Ints, Ints]:
    """Cut the `divided` runs wherever `by_pixel` changes. Return each new run's start, its old run, and its value."""
    new_start = np.empty(len(start) + len(by_pixel), np.int64)
    source, values = np.empty_like(new_start), np.empty_like(new_start)
    n_runs = n_divided = n_pixels = 0
    for run in range(len(by_run)):
        if n_divided < len(divided) and divided[n_divided] == run:
            n_divided += 1
            for pixel in range(start[run], start[run + 1]):
                if pixel == start[run] or by_pixel[n_pixels] != by_pixel[n_pixels - 1]:
                    new_start[n_runs], source[n_runs], values[n_runs] = pixel, run, by_pixel[n_pixels]
                    n_runs += 1
                n_pixels += 1
        else:
            new_start[n_runs], source[n_runs], values[n_runs] = start[run], run, by_run[run]
            n_runs += 1
    new_start[n_runs] = start[-1]
    return new_start[: n_runs + 1], source[:n_runs], values[:n_runs]


@kernel
def _connect_runs(start: Ints, values: Ints, height: int, width: int, n_axes: int) -> tuple[Ints, int, Ints, Floats]:
    """Return each run's connected region, the number of regions, the unequal runs that touch, and their shared faces.

    Along each axis, a run's neighbours are the runs that cover its pixels shifted one step back. That range only moves
    forward from run to run, so `neighbour` never goes back, and an axis takes linear time.
    """
    n_runs = len(start) - 1
    max_borders = (2 * n_axes - 1) * n_runs
    ends = np.empty((max_borders, 2), np.int64)
    faces = np.empty(max_borders, np.float64)
    region = singletons(n_runs)
    n_borders = 0
    for axis in range(n_axes):
        # A step back must stay within the current slab: a row, a plane or the whole volume.
        if axis == 0:  # the pixel to the left
            stride, slab_size = 1, width
        elif axis == 1:  # the row above
            stride, slab_size = width, width * height
        else:  # the plane behind
            stride, slab_size = width * height, start[n_runs]
        neighbour = 0
        slab_start = 0
        for run in range(n_runs):
            if start[run] == slab_start + slab_size:
                slab_start = start[run]
            low = start[run] - stride  # the neighbouring pixels are low:high
            high = start[run] if axis == 0 else start[run + 1] - stride
            if low < slab_start:
                continue
            while start[neighbour + 1] <= low:
                neighbour += 1
            while True:
                if equal_rows(values, neighbour, run):
                    unite(region, neighbour, run)
                else:
                    ends[n_borders, 0] = neighbour
                    ends[n_borders, 1] = run
                    faces[n_borders] = min(high, start[neighbour + 1]) - max(low, start[neighbour])
                    n_borders += 1
                if start[neighbour + 1] >= high:
                    break
                neighbour += 1
    n_regions = label_sets(region)
    return region, n_regions, ends[:n_borders], faces[:n_borders]
