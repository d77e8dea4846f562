"""Measures of outlines, from their edges. An edge is a row of four numbers: the x and y of its start and of its end.

Shapely gives the same values, but takes 10 to 30 times as long for a cell's outline, of which a slide has a million.
"""

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Floats, Ints
from consensus_dask.objects.geometry.shapes import Outlines

EDGES_PER_BLOCK = 16  # consecutive edges lie close together, so the bounds of such a block let a search skip it


@kernel
def edges_of(outlines: Outlines, rows: Ints) -> tuple[Floats, Ints]:
    """Return the edges of some shapes, one shape after the other, and the index of each shape's first edge."""
    start = np.zeros(len(rows) + 1, np.int64)
    for at in range(len(rows)):
        rings = outlines.rings[rows[at]]
        start[at + 1] = start[at] + outlines.ring_start[rings[1]] - outlines.ring_start[rings[0]]
    edges, edge = np.empty((start[-1], 4)), 0
    for row in rows:
        for ring in range(outlines.rings[row, 0], outlines.rings[row, 1]):
            first, stop = outlines.ring_start[ring], outlines.ring_start[ring + 1]
            for vertex in range(first, stop):
                following = vertex + 1 if vertex + 1 < stop else first
                for axis in range(2):
                    edges[edge, axis] = outlines.vertices[vertex, axis]
                    edges[edge, axis + 2] = outlines.vertices[following, axis]
                edge += 1
    return edges, start


@kernel
def block_bounds(edges: Floats) -> Floats:
    """Return the left, top, right and bottom of each block of edges."""
    bounds = np.empty((len(edges) // EDGES_PER_BLOCK + 1, 4))
    for edge in range(len(edges)):
        block, is_first = edge // EDGES_PER_BLOCK, edge % EDGES_PER_BLOCK == 0
        for axis in range(2):
            low, high = min(edges[edge, axis], edges[edge, axis + 2]), max(edges[edge, axis], edges[edge, axis + 2])
            bounds[block, axis] = low if is_first else min(low, bounds[block, axis])
            bounds[block, axis + 2] = high if is_first else max(high, bounds[block, axis + 2])
    return bounds


@kernel
def ring_area(vertices: Floats, first: int, stop: int) -> float:
    """Return the area within the ring `vertices[first:stop]`, which is negative if it runs anticlockwise."""
    x, y, doubled = vertices[first, 0], vertices[first, 1], 0.0
    for at in range(first + 1, stop - 1):
        doubled += (vertices[at, 0] - x) * (vertices[at + 1, 1] - y) - (vertices[at + 1, 0] - x) * (vertices[at, 1] - y)
    return doubled / 2


@kernel
def areas_of(outlines: Outlines) -> Floats:
    """Return each shape's area: that within its rings, or that of its bounds if it has none."""
    areas, bounds = np.zeros(len(outlines.bounds)), outlines.bounds
    for row in range(len(areas)):
        if outlines.rings[row, 0] == outlines.rings[row, 1]:
            areas[row] = (bounds[row, 2] - bounds[row, 0]) * (bounds[row, 3] - bounds[row, 1])
        for ring in range(outlines.rings[row, 0], outlines.rings[row, 1]):
            areas[row] += ring_area(outlines.vertices, outlines.ring_start[ring], outlines.ring_start[ring + 1])
    return areas


@kernel
def height_at(edges: Floats, edge: int, x: float) -> float:
    """Return the y of an edge, which is not upright, at this x."""
    slope = (edges[edge, 3] - edges[edge, 1]) / (edges[edge, 2] - edges[edge, 0])
    y: float = edges[edge, 1] + slope * (x - edges[edge, 0])
    return y


@kernel
def shared_area(edges: Floats, split: int) -> float:
    """Return the area that two shapes share, of which the first has `edges[:split]` and the second the rest.

    Along a line of constant x, a shape's indicator is a sum of steps, one at each edge, up or down by the edge's
    direction s. Integrating the product of two such sums gives −½ Σ s_e s_f ∫ |y_e(x) − y_f(x)| dx over their edges.
    """
    blocks, total = block_bounds(edges), 0.0
    for own in range(split):
        left, right = min(edges[own, 0], edges[own, 2]), max(edges[own, 0], edges[own, 2])
        for block in range(split // EDGES_PER_BLOCK, (len(edges) - 1) // EDGES_PER_BLOCK + 1 if left < right else 0):
            if blocks[block, 0] >= right or blocks[block, 2] <= left:
                continue
            for other in range(max(block * EDGES_PER_BLOCK, split), min((block + 1) * EDGES_PER_BLOCK, len(edges))):
                start = max(left, min(edges[other, 0], edges[other, 2]))
                end = min(right, max(edges[other, 0], edges[other, 2]))
                if start < end:
                    before = height_at(edges, own, start) - height_at(edges, other, start)
                    after = height_at(edges, own, end) - height_at(edges, other, end)
                    apart = abs(before) + abs(after)
                    between = (end - start) / 2 * ((before**2 + after**2) / apart if before * after < 0 else apart)
                    run_alike = (edges[own, 0] < edges[own, 2]) == (edges[other, 0] < edges[other, 2])
                    total += -between if run_alike else between
    return total / 2


@kernel
def turn_at(edges: Floats, edge: int, x: float, y: float) -> int:
    """Return what an edge adds to the number of times that its ring winds round a point: 1, −1 or 0."""
    if (edges[edge, 0] <= x) == (edges[edge, 2] <= x) or height_at(edges, edge, x) > y:
        return 0
    return 1 if edges[edge, 0] < edges[edge, 2] else -1


@kernel
def winding_numbers(edges: Floats, points: Floats) -> Ints:
    """Return how often some closed rings wind round each point."""
    turns = np.zeros(len(points), np.int64)
    for point in range(len(points)):
        for edge in range(len(edges)):
            turns[point] += turn_at(edges, edge, points[point, 0], points[point, 1])
    return turns


@kernel
def signed_distance(edges: Floats, blocks: Floats, first: int, stop: int, x: float, y: float) -> float:
    """Return how deep a point lies in the shape that has `edges[first:stop]`, or minus how far it lies outside."""
    nearest, turns = np.inf, 0  # the distance is squared
    for block in range(first // EDGES_PER_BLOCK, (stop - 1) // EDGES_PER_BLOCK + 1):
        beside = max(blocks[block, 0] - x, x - blocks[block, 2], 0.0)
        if beside > 0 and beside**2 + max(blocks[block, 1] - y, y - blocks[block, 3], 0.0) ** 2 >= nearest:
            continue
        for edge in range(max(block * EDGES_PER_BLOCK, first), min((block + 1) * EDGES_PER_BLOCK, stop)):
            to_x, to_y = x - edges[edge, 0], y - edges[edge, 1]
            along_x, along_y = edges[edge, 2] - edges[edge, 0], edges[edge, 3] - edges[edge, 1]
            reach, length = to_x * along_x + to_y * along_y, along_x**2 + along_y**2
            share = 0.0 if reach <= 0 else 1.0 if reach >= length else reach / length
            nearest = min(nearest, (to_x - share * along_x) ** 2 + (to_y - share * along_y) ** 2)
            turns += turn_at(edges, edge, x, y)
    return nearest**0.5 if turns else -(nearest**0.5)  # type: ignore[no-any-return]
