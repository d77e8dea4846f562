"""Rings as Shapely's polygons: repairing what a person drew, clipping it, and sorting holes to their outer rings."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import shapely

from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.geometry.edges import winding_numbers
from consensus_dask.objects.geometry.shapes import Shapes, ranges

Geometry = Any
"""A Shapely geometry. Its functions take one or an array of them, which their type stubs don't follow well."""
RINGS_AT_ONCE = 2**14  # bounds the memory of Shapely's copies


class Fill(IntEnum):
    """Which side of some rings a tool shows as the inside, which matters where they cross or nest."""

    EVEN_ODD = 0  # what lies inside an odd number of turns
    NONZERO = 1  # what the rings wind round at all
    UNION = 2  # what lies inside any one ring, by the even-odd rule


def filled(rings: Sequence[Floats], fill: Fill = Fill.EVEN_ODD) -> Geometry:
    """Return the valid geometry of what any rings enclose by a rule."""
    if fill is Fill.UNION and len(rings) > 1:
        return shapely.union_all([filled([ring]) for ring in rings])
    if fill is not Fill.NONZERO and (polygon := shapely.Polygon(rings[0], rings[1:])).is_valid:
        return polygon
    lines = shapely.union_all([shapely.LineString(np.vstack([ring, ring[:1]])) for ring in rings])
    faces = shapely.get_parts(shapely.polygonize([lines]))
    edges = np.concatenate([np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in rings])
    turns = winding_numbers(edges, shapely.get_coordinates(shapely.point_on_surface(faces)))
    return shapely.union_all(faces[turns != 0 if fill is Fill.NONZERO else turns % 2 == 1])


def clipped(geometry: Geometry, width: float, height: float) -> Geometry:
    """Return the part of a geometry that lies on an image, or all of it if the size is 0, for unknown."""
    left, top, right, bottom = geometry.bounds
    if width > 0 and (left < 0 or top < 0 or right > width or bottom > height):
        return geometry.intersection(shapely.box(0, 0, width, height))
    return geometry


def parts_of(geometry: Geometry) -> list[list[Floats]]:
    """Return each polygon of a geometry as its outer ring and then its holes, which run as `Shapes` has them."""
    polygons = [part for part in shapely.get_parts(shapely.get_parts(geometry)) if part.area > 0]
    return [
        [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(shapely.orient_polygons(polygon))]
        for polygon in polygons
    ]


def are_simple(shapes: Shapes, rings: Ints) -> Bools:
    """Tell for each of these rings whether it neither crosses nor touches itself."""
    is_simple = np.empty(len(rings), bool)
    for first in range(0, len(rings), RINGS_AT_ONCE):
        some = rings[first : first + RINGS_AT_ONCE]
        vertex, start = ranges(shapes.ring_start[some], shapes.ring_start[some + 1])
        owner = np.arange(len(some)).repeat(np.diff(start))
        is_simple[first : first + RINGS_AT_ONCE] = shapely.is_simple(
            shapely.linearrings(shapes.vertices[vertex], indices=owner)
        )
    return is_simple


def simplified(rings: Sequence[Floats], tolerances: Floats) -> list[Floats]:
    """Return each ring with as few of its vertices as keep it within its tolerance. A speck keeps them all."""
    owner = np.arange(len(rings)).repeat([len(ring) + 1 for ring in rings])
    lines = shapely.linestrings(np.concatenate([part for ring in rings for part in (ring, ring[:1])]), indices=owner)
    lines = shapely.simplify(lines, tolerances, preserve_topology=False)
    fewer = np.split(shapely.get_coordinates(lines), np.cumsum(shapely.get_num_coordinates(lines))[:-1])
    return [line[:-1] if len(line) > 3 else ring for line, ring in zip(fewer, rings, strict=True)]


def as_one_ring(rings: Sequence[Floats]) -> Floats:
    """Join rings by bridges of no width between near vertices, for a format that has neither holes nor parts."""
    from scipy.spatial import KDTree

    joined = rings[0]
    for ring in rings[1:]:
        distance, nearest = KDTree(joined).query(ring)
        own = int(np.argmin(distance))
        other = int(np.asarray(nearest)[own])
        joined = np.vstack([joined[: other + 1], ring[own:], ring[: own + 1], joined[other:]])
    return joined
