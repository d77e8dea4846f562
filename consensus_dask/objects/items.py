"""Objects one by one, in the terms in which files hold them."""

import json
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.types import Floats
from consensus_dask.objects.geometry.edges import areas_of
from consensus_dask.objects.geometry.polygons import are_simple, filled, parts_of
from consensus_dask.objects.geometry.shapes import NO_CLASS, Shapes

DECIMALS = 2  # of a pixel, to which annotation tools round too
SUPPORT = ("votes", "agreement")  # the fields that a fused object is written with, and that are ignored on reading
Entry = dict[str, Any]
"""An image, annotation or class as a file has it, with whatever fields its tool has added."""


class Item(NamedTuple):
    """The object in one `row` of `shapes`, with its class's `name` and rounded bounds.

    `support` holds its votes and agreement, or is empty. It `is_simple` if it is one ring, valid even when rounded.
    """

    shapes: Shapes
    row: int
    form: int
    name: Any
    has_class: bool
    bounds: list[float]
    area: float
    attributes: Entry
    support: Entry
    is_simple: bool

    def rings(self) -> list[Floats]:
        """Return the object's rings."""
        return self.shapes.rings_of(self.row)

    def polygons(self) -> list[list[Floats]]:
        """Return the object as valid polygons with rounded vertices, each with its outer ring and then its holes."""
        rings = list(map(rounded, self.rings()))
        return [rings] if self.is_simple else parts_of(filled(rings))

    def rotation(self) -> tuple[Floats, Floats, float]:
        """Return a rotated box's first corner, its width and height, and its angle in degrees clockwise."""
        [[first, second, _, last]] = self.rings()
        along, across = second - first, last - first
        return first, np.hypot(*np.array([along, across]).T), float(np.degrees(np.arctan2(along[1], along[0])) % 360)

    def upright_box(self) -> tuple[list[float], float]:
        """Return the bounds of a rotated box before it is turned round its centre, and the angle."""
        _, sides, degrees = self.rotation()
        centre = self.rings()[0].mean(axis=0)
        return rounded(np.concatenate([centre - sides / 2, centre + sides / 2])).tolist(), round(degrees, DECIMALS)


def items_of(shapes: Shapes, names: Sequence[Hashable], support: Floats) -> Iterator[Item]:
    """Yield each shape. `names` has that of each class, and last that for no class; `support` may have no columns."""
    attributes = [json.loads(text) for text in shapes.attributes]
    columns = shapes.form, shapes.label, rounded(shapes.bounds), rounded(areas_of(shapes.outlines)), shapes.attribute
    is_simple = shapes.rings[:, 1] - shapes.rings[:, 0] == 1
    is_simple[is_simple] = are_simple(shapes._replace(vertices=rounded(shapes.vertices)), shapes.rings[is_simple, 0])
    rows = zip(*(column.tolist() for column in (*columns, support.round(3), is_simple)), strict=True)
    for row, (form, label, bounds, area, attribute, numbers, simple) in enumerate(rows):
        votes = {"votes": int(numbers[0]), "agreement": numbers[1]} if numbers else {}
        yield Item(
            shapes, row, form, names[label], label != NO_CLASS, bounds, area, attributes[attribute], votes, simple
        )


def rounded(coordinates: Floats) -> Floats:
    """Return coordinates as they are written."""
    return coordinates.round(DECIMALS)
