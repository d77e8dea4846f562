"""One outline from an object's drawings: where the median of the signed distances to them is 0.

So a place is inside if most drawings cover it, and where exactly half do, the outline runs midway between theirs, as
with `majority` for masks. That method is not called, since it takes a millisecond for an image of any size, and gives a
staircase of pixels. Here the drawings are counted on a grid round the object, and distances are measured only where
the count is tied or the outline passes.
"""

import math

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Floats, Ints
from consensus_dask.objects.geometry.edges import block_bounds, edges_of, height_at, signed_distance
from consensus_dask.objects.geometry.pixels import trace_runs
from consensus_dask.objects.geometry.shapes import Outlines
from consensus_dask.objects.method.boxes import median_in_place

# The grid's step is a pixel, but finer for polygons that are thin, and coarser for shapes that are huge.
STEPS_ACROSS = 8  # at least, over the drawings' mean thickness; more keep sharper corners, at the square in time
MAX_CELLS, MAX_CELLS_OF_MASK = 2**21, 2**24  # which bound an object's time and memory
SIMPLIFIED_WITHIN = 0.25  # steps, of the traced outline: at this, no cell of the grid changes sides


@kernel
def merge_outlines(outlines: Outlines, areas: Floats, rows: Ints, is_mask: bool) -> tuple[Floats, Ints, float]:
    """Return the vertices of the merged outline of some shapes, where each of its rings starts, and the grid's step.

    With `is_mask`, the outline follows the edges of the grid's cells, which are whole pixels.
    """
    edges, start = edges_of(outlines, rows)
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    area, length = 0.0, 0.0
    for row in rows:
        area += areas[row]
    for edge in range(len(edges)):
        x, y = edges[edge, 0], edges[edge, 1]
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        length += ((edges[edge, 2] - x) ** 2 + (edges[edge, 3] - y) ** 2) ** 0.5
    step = 1.0
    while not is_mask and step * STEPS_ACROSS > 2 * area / length:
        step /= 2
    while ((right - left) / step + 3) * ((bottom - top) / step + 3) > (MAX_CELLS_OF_MASK if is_mask else MAX_CELLS):
        step *= 2

    # From here on, the unit is the step, and the grid has an empty cell all round.
    origin = (math.floor(left / step) - 1, math.floor(top / step) - 1)
    for edge in range(len(edges)):
        for side in range(4):
            edges[edge, side] = edges[edge, side] / step - origin[side % 2]
    blocks = block_bounds(edges)
    scratch = np.empty(len(rows))  # room for one distance to each drawing
    n_columns, n_rows = math.ceil(right / step) - origin[0] + 1, math.ceil(bottom / step) - origin[1] + 1
    corners, ring_start = trace_runs(_runs_inside(edges, blocks, start, n_columns, n_rows, scratch))
    vertices = corners.astype(np.float64)
    if not is_mask:
        vertices = _crossings(edges, blocks, start, corners, ring_start, scratch)
    for vertex in range(len(vertices)):
        for axis in range(2):
            vertices[vertex, axis] = (vertices[vertex, axis] + origin[axis]) * step
    return vertices, ring_start, step


@kernel
def _depth(edges: Floats, blocks: Floats, start: Ints, x: float, y: float, scratch: Floats) -> float:
    """Return the median of a point's signed distances to the drawings. Drawing d has `edges[start[d]:start[d + 1]]`."""
    for drawing in range(len(scratch)):
        scratch[drawing] = signed_distance(edges, blocks, start[drawing], start[drawing + 1], x, y)
    return median_in_place(scratch)


@kernel
def _runs_inside(edges: Floats, blocks: Floats, start: Ints, n_columns: int, n_rows: int, scratch: Floats) -> Ints:
    """Return the runs, as `trace_runs` takes them, of the cells whose centres lie within the merged outline."""
    # Going down a column, each edge that leads right begins a drawing, and each that leads left ends one.
    change = np.zeros((n_columns, n_rows), np.int32)
    for edge in range(len(edges)):
        low, high = min(edges[edge, 0], edges[edge, 2]), max(edges[edge, 0], edges[edge, 2])
        for column in range(math.ceil(low - 0.5), math.ceil(high - 0.5)):
            row = math.ceil(height_at(edges, edge, column + 0.5) - 0.5)
            change[column, row] += 1 if edges[edge, 0] < edges[edge, 2] else -1
    runs, n_runs = np.empty((n_columns * (n_rows // 2), 3), np.int64), 0
    for column in range(n_columns):
        n_covering, was_inside = 0, False
        for row in range(n_rows):
            n_covering += change[column, row]
            is_inside = 2 * n_covering > len(scratch) or (
                2 * n_covering == len(scratch) and _depth(edges, blocks, start, column + 0.5, row + 0.5, scratch) >= 0
            )
            if is_inside and not was_inside:
                runs[n_runs, 0], runs[n_runs, 1] = column, row
            elif was_inside and not is_inside:
                runs[n_runs, 2] = row
                n_runs += 1
            was_inside = is_inside
    return runs[:n_runs]


@kernel
def _crossings(edges: Floats, blocks: Floats, start: Ints, corners: Ints, ring_start: Ints, scratch: Floats) -> Floats:
    """Return a vertex for each cell's side along some rings, where the depth between the two cells passes 0.

    `ring_start` is changed to point into the new vertices.
    """
    n_sides = 0
    for corner in range(0, len(corners), 2):  # the rings' upright sides, of which each has two corners
        n_sides += abs(corners[corner + 1, 1] - corners[corner, 1])
    for ring in range(len(ring_start) - 1):
        for corner in range(ring_start[ring], ring_start[ring + 1], 2):
            n_sides += abs(
                corners[corner, 0] - corners[corner - 1 if corner > ring_start[ring] else ring_start[ring + 1] - 1, 0]
            )
    vertices, vertex, first = np.empty((n_sides, 2)), 0, 0
    for ring in range(len(ring_start) - 1):
        stop = ring_start[ring + 1]
        for corner in range(first, stop):
            following = corner + 1 if corner + 1 < stop else first
            along_x, along_y = corners[following, 0] - corners[corner, 0], corners[following, 1] - corners[corner, 1]
            length = abs(along_x) + abs(along_y)
            to_x, to_y = along_x / length, along_y / length  # the inside lies to the right, at (−to_y, to_x)
            for side in range(length):
                x, y = corners[corner, 0] + (side + 0.5) * to_x, corners[corner, 1] + (side + 0.5) * to_y
                inner = abs(_depth(edges, blocks, start, x - to_y / 2, y + to_x / 2, scratch))
                outer = abs(_depth(edges, blocks, start, x + to_y / 2, y - to_x / 2, scratch))
                outwards = inner / (inner + outer) - 0.5 if inner + outer else 0.0
                vertices[vertex, 0], vertices[vertex, 1] = x + outwards * to_y, y - outwards * to_x
                vertex += 1
        ring_start[ring + 1], first = vertex, stop
    return vertices
