"""Shapes to and from pixels. Pixels are held as runs down the columns, so that no step needs a whole image.

*Run lengths* are those of COCO: of the background and the object in turn, through the columns from the left.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from pycocotools import mask as rle

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.objects.geometry.shapes import SLICES_PER_FRAME, Form, Shapes, ranges

MAX_PIXELS = 2**31  # of an image that is painted, or whose objects are given as runs
Size = tuple[int, int]
"""A width and a height."""


def check_paintable(*sides: float) -> None:
    """Refuse an image that has too many pixels to be painted or run-length encoded."""
    if np.prod(sides, dtype=float) > MAX_PIXELS:
        raise InputError(f"at {' × '.join(f'{side:,.0f}' for side in sides)}, it has too many pixels to be painted")


def trace_run_lengths(lengths: Ints, size: Size) -> list[Floats]:
    """Return the rings round a mask's pixels, along their edges. Raise unless its runs cover an image of this size."""
    width, height = size
    check_paintable(width, height)
    if lengths.sum() != width * height or lengths.min(initial=0) < 0 or lengths.max(initial=0) > width * height:
        raise InputError(f"its runs don't cover its {width} × {height} pixels")
    switches = _odd_ones(np.cumsum(lengths)[: len(lengths) // 2 * 2])
    first, stop = switches[::2], switches[1::2]
    column, start = ranges(first // height, (stop - 1) // height + 1)
    first, stop = first.repeat(np.diff(start)) - column * height, stop.repeat(np.diff(start)) - column * height
    corners, ring_start = trace_runs(np.column_stack([column, first.clip(0), stop.clip(max=height)]))
    return np.split(corners.astype(float), ring_start[1:-1]) if len(corners) else []


def trace_mask(mask: Bools) -> list[Floats]:
    """Return the rings round the true pixels of a 2D array."""
    pixels = mask.ravel("F")
    switches = np.flatnonzero(np.diff(pixels, prepend=False))
    return trace_run_lengths(np.diff(switches, prepend=0, append=len(pixels)), (mask.shape[1], mask.shape[0]))


def trace_labels(labels: Array) -> Iterator[tuple[int, list[Floats]]]:
    """Yield each value of a 2D image but 0, with the rings round its pixels."""
    pixels, size = labels.ravel("F"), (labels.shape[1], labels.shape[0])
    switches = np.flatnonzero(np.concatenate([[True], pixels[1:] != pixels[:-1], [True]]))
    order = np.argsort(pixels[switches[:-1]], kind="stable")
    values, firsts = np.unique(pixels[switches[order]], return_index=True)
    for value, runs in zip(values.tolist(), np.split(order, firsts[1:]), strict=True):
        if value:
            bounds = np.column_stack([switches[runs], switches[runs + 1]]).ravel()
            yield value, trace_run_lengths(np.diff(bounds, prepend=0, append=len(pixels)), size)


def _odd_ones(positions: Ints) -> Ints:
    """Return, sorted, the positions that occur an odd number of times: where a mask really switches."""
    distinct, times = np.unique(positions, return_counts=True)
    odd: Ints = distinct[times % 2 == 1]
    return odd


@kernel
def trace_runs(runs: Ints) -> tuple[Ints, Ints]:
    """Return the corners of the rings round some pixels, and the index of each ring's first corner.

    `runs` has rows of a column, a first row and one past a last row, sorted, and no two in a column touch. Run r has a
    top edge 2r, which leads right, and a bottom edge 2r + 1, which leads left. Down each line between two columns,
    the edges that arrive and those that leave pair off in order, joined by upright edges.
    """
    n_edges = 2 * len(runs)
    following, line_start = np.empty(n_edges, np.int64), 0
    while line_start < len(runs):  # the lines on both sides of this column, unless the left one is done
        column, stop = runs[line_start, 0], line_start
        while stop < len(runs) and runs[stop, 0] == column:
            stop += 1
        if line_start == 0 or runs[line_start - 1, 0] < column - 1:
            _join_along_line(runs, line_start, line_start, stop, following)
        next_stop = stop
        while next_stop < len(runs) and runs[next_stop, 0] == column + 1:
            next_stop += 1
        _join_along_line(runs, line_start, stop, next_stop, following)
        line_start = stop

    corners, ring_start = np.empty((2 * n_edges, 2), np.int64), np.zeros(n_edges + 1, np.int64)
    n_corners = n_rings = 0
    for edge in range(n_edges):
        while following[edge] >= 0:
            after, following[edge] = following[edge], -1
            y, next_y = runs[edge // 2, 1 + edge % 2], runs[after // 2, 1 + after % 2]
            if y != next_y:
                corners[n_corners, 0] = corners[n_corners + 1, 0] = runs[edge // 2, 0] + 1 - edge % 2
                corners[n_corners, 1], corners[n_corners + 1, 1] = y, next_y
                n_corners += 2
            edge = after
        if n_corners > ring_start[n_rings]:
            n_rings += 1
            ring_start[n_rings] = n_corners
    return corners[:n_corners], ring_start[: n_rings + 1]


@kernel
def _join_along_line(runs: Ints, first: int, middle: int, stop: int, following: Ints) -> None:
    """Pair off the edges that end on a line, which has `runs[first:middle]` on its left and the rest on its right."""
    left, right, waiting = 2 * first, 2 * middle, -1
    while left < 2 * middle or right < 2 * stop:
        # At the same height, a bottom comes before a top, so that pixels which touch at a corner stay apart.
        is_left = right == 2 * stop or (
            left < 2 * middle
            and 2 * runs[left // 2, 1 + left % 2] - left % 2 <= 2 * runs[right // 2, 1 + right % 2] - right % 2
        )
        edge = left if is_left else right
        left, right = left + is_left, right + (not is_left)
        if waiting < 0:
            waiting = edge
        elif is_left == (edge % 2 == 0):  # this edge arrives at the line
            following[edge], waiting = waiting, -1
        else:
            following[waiting], waiting = edge, -1


def run_lengths_of(rings: Sequence[Floats], size: Size) -> Ints:
    """Return the run lengths of the pixels within some rings. They are those that pycocotools gives a polygon."""
    width, height = size
    check_paintable(width, height)
    encoded = rle.frPyObjects([ring.ravel().tolist() for ring in rings], height, width)
    switches = _odd_ones(np.concatenate([np.cumsum(decode_run_lengths(each["counts"]))[:-1] for each in encoded]))
    return np.trim_zeros(np.diff(switches, prepend=0, append=width * height), "b")


def crop_of(shapes: Shapes, row: int) -> tuple[int, int, Bools]:
    """Return the left and top of the pixels that a shape's bounds touch, and which of those pixels it covers."""
    corner = np.floor(shapes.bounds[row, :2])
    width, height = (np.ceil(shapes.bounds[row, 2:]) - corner).astype(int).tolist()
    lengths = run_lengths_of([ring - corner for ring in shapes.rings_of(row)], (width, height))
    pixels = (np.arange(len(lengths)) % 2 == 1).repeat(lengths)
    return int(corner[0]), int(corner[1]), pixels.reshape((height, width), order="F")


def decode_run_lengths(text: str | bytes) -> Ints:
    """Decode the compressed `counts` of COCO's run-length encoding.

    The text holds signed numbers in 5-bit digits. From the fourth on, each is the difference from the length two
    places before it. pycocotools is not used, since it decodes only to a whole image for each object, and leaves stray
    memory in the pixels that the runs do not reach.
    """
    digits = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8).astype(np.int64) - ord("0")
    last = np.flatnonzero(digits & 32 == 0)  # the sixth bit says that another digit follows
    digit_counts = np.diff(last, prepend=-1)
    lengths = (digits[last] & 15) - (digits[last] & 16)
    for back in range(1, min(digit_counts.max(initial=0), 8)):
        lengths = np.where(digit_counts > back, lengths << 5 | digits[last - back] & 31, lengths)
    lengths[1::2], lengths[2::2] = np.cumsum(lengths[1::2]), np.cumsum(lengths[2::2])
    return lengths


def size_that_holds(shapes: Shapes) -> Size:
    """Return the size of the smallest image on which all of some shapes fit."""
    width, height = np.ceil(shapes.bounds[:, 2:] + (shapes.form == Form.POINT)[:, None]).max(axis=0, initial=1)
    return int(width), int(height)


def paint(shapes: Shapes, values: Sequence[int], size: Size, n_slices: int | None = None) -> Array:
    """Return an image in which each shape's pixels have its value, and the rest 0. A point is one pixel.

    The largest is painted first, so an object inside another survives. Shapes on several slices give a volume, of
    `n_slices` or else as many as they need.
    """
    width, height = size
    if shapes.plane.max(initial=0) >= SLICES_PER_FRAME:
        raise InputError("its shapes lie on several frames of time, which one mask can't hold")
    n_slices = n_slices or int(shapes.plane.max(initial=0)) + 1
    check_paintable(width, height, n_slices)
    pixels = np.zeros((n_slices, width * height), np.min_scalar_type(max(values, default=0)))
    runs = [run_lengths_of(shapes.rings_of(row) or [_pixel_at(shapes, row)], size) for row in range(shapes.count)]
    for row in sorted(range(shapes.count), key=lambda row: -runs[row][1::2].sum()):
        ends = np.cumsum(runs[row])
        pixels[shapes.plane[row], ranges(ends[1::2] - runs[row][1::2], ends[1::2])[0]] = values[row]
    volume = pixels.reshape(n_slices, width, height).transpose(0, 2, 1)
    return volume if n_slices > 1 else volume[0]


def _pixel_at(shapes: Shapes, row: int) -> Floats:
    """Return the ring round the pixel in which a point lies."""
    corners: Floats = np.floor(shapes.bounds[row, :2]) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return corners
