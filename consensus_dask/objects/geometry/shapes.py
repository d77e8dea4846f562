"""The table of shapes that every step works on, and the table that says who drew them on which image.

Coordinates are pixels, with x to the right and y down. The first pixel spans 0 to 1 along both.
"""

from collections.abc import Hashable, Sequence
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.grouping import HASH_MULTIPLIER
from consensus_dask.core.jit import kernel
from consensus_dask.core.names import class_key
from consensus_dask.core.types import Bools, Floats, Ints

NO_CLASS = -1
NO_ATTRIBUTES = "{}"
SLICES_PER_FRAME = 2**20  # a plane's number is its slice, plus its frame of time times this


class Form(IntEnum):
    """How a shape was drawn, from what says least about an outline to what says most. The numbers are stored."""

    POINT = 0
    BOX = 1
    ROTATED_BOX = 2
    MASK = 3
    POLYGON = 4


class Shapes(NamedTuple):
    """A row for each shape.

    All but points and boxes have *rings*: closed lines that cross neither themselves nor each other, though they may
    touch. An outer ring runs clockwise on the screen, so that its area is positive, and a hole's the other way.

    Attributes
    ----------
    form, plane : (n_shapes,) arrays
        Each shape's `Form`, and the plane of a stack that it lies on.
    label, attribute : (n_shapes,) arrays
        Its index in `classes`, or NO_CLASS; and its index in `attributes`.
    bounds : (n_shapes, 4) array
        Its left, top, right and bottom.
    rings : (n_shapes, 2) array
        The number of its first ring, and one more than that of its last.
    ring_start : (n_rings + 1,) array
        Ring r has the vertices `vertices[ring_start[r]:ring_start[r + 1]]`. The first is not repeated.
    vertices : (n_vertices, 2) array
        Each vertex's x and y.
    classes, attributes : list
        The distinct classes, and the distinct sets of attributes as JSON.
    """

    form: Ints
    plane: Ints
    label: Ints
    attribute: Ints
    bounds: Floats
    rings: Ints
    ring_start: Ints
    vertices: Floats
    classes: list[Hashable]
    attributes: list[str]

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of shapes."""
        return len(self.form)

    @property
    def n_points(self) -> int:
        """The number of shapes that are points, whose form is 0."""
        return len(self.form) - int(np.count_nonzero(self.form))

    @property
    def outlines(self) -> Outlines:
        """The geometry alone, as compiled functions take it."""
        return Outlines(self.bounds, self.rings, self.ring_start, self.vertices)

    def take(self, rows: Ints) -> Shapes:
        """Return these rows. They share their vertices with this table."""
        columns = self.form[rows], self.plane[rows], self.label[rows], self.attribute[rows]
        return Shapes(*columns, self.bounds.take(rows, axis=0), self.rings.take(rows, axis=0), *self[6:])

    def compacted(self) -> Shapes:
        """Return the same shapes without unused classes and attributes, and without unused vertices if many are."""
        used_labels, label = np.unique(np.append(self.label, NO_CLASS), return_inverse=True)
        used_attributes, attribute = np.unique(self.attribute, return_inverse=True)
        shapes = self._replace(
            label=label[:-1] - 1,
            classes=[self.classes[each] for each in used_labels[1:].tolist()],
            attribute=attribute,
            attributes=[self.attributes[each] for each in used_attributes.tolist()],
        )
        ring, first_ring = ranges(*self.rings.T)
        if 10 * len(ring) > 9 * (len(self.ring_start) - 1):  # a copy would take more memory than it frees
            return shapes
        vertex, ring_start = ranges(self.ring_start[ring], self.ring_start[ring + 1])
        return shapes._replace(rings=as_spans(first_ring), ring_start=ring_start, vertices=self.vertices[vertex])

    def rings_of(self, row: int) -> list[Floats]:
        """Return the vertices of each of a shape's rings. A box has one of its four corners, and a point has none."""
        if self.form[row] == Form.BOX:
            return [self.bounds[row][[[0, 1], [2, 1], [2, 3], [0, 3]]]]
        return [self.vertices[self.ring_start[ring] : self.ring_start[ring + 1]] for ring in range(*self.rings[row])]

    def with_rings(self, rows: Sequence[int], new_rings: Sequence[Sequence[Floats]]) -> Shapes:
        """Return the table with other rings, and their bounds, for the shapes in `rows`."""
        if not len(rows):
            return self
        flat = [ring for rings in new_rings for ring in rings]
        rings, bounds, chosen = self.rings.copy(), self.bounds.copy(), np.asarray(rows)
        rings[chosen] = as_spans(starts([len(each) for each in new_rings]) + len(self.ring_start) - 1)
        ring_start = np.append(self.ring_start[:-1], self.ring_start[-1] + starts([len(ring) for ring in flat]))
        shapes = self._replace(
            bounds=bounds, rings=rings, ring_start=ring_start, vertices=np.concatenate([self.vertices, *flat])
        )
        measure_bounds(shapes.outlines, chosen)
        return shapes

    def renamed(self, names: Sequence[Hashable]) -> Shapes:
        """Return the table with a new name for each of its classes. Those that then have the same name become one."""
        classes: dict[str, tuple[int, Hashable]] = {}
        new = [classes.setdefault(class_key(name), (len(classes), name))[0] for name in names]
        label = np.array([*new, NO_CLASS])[self.label]
        return self._replace(label=label, classes=[name for _, name in classes.values()])

    def hashes(self, decimals: int) -> Ints:
        """Return a 64-bit hash of each shape, which is the same in any table. Coordinates count to `decimals`."""
        of_classes = np.array([*(text_hash(class_key(name)) for name in self.classes), 0])
        of_attributes = np.array([*map(text_hash, self.attributes), 0])
        seeds = of_classes[self.label], of_attributes[self.attribute], self.plane, self.form
        return _hash_outlines(self.outlines, seeds, 10.0**decimals)


class Outlines(NamedTuple):
    """The fields of `Shapes` that hold their geometry."""

    bounds: Floats
    rings: Ints
    ring_start: Ints
    vertices: Floats


class Readings(NamedTuple):
    """The shapes that experts drew on some images. A *reading* is one expert's work on one image, and may be empty.

    Attributes
    ----------
    shapes : Shapes
        All shapes of all readings.
    reading : (n_shapes,) array
        The reading to which each shape belongs.
    image : (n_readings,) array
        The image of each reading, in rising order.
    is_correction : (n_readings,) array
        Whether each reading is a curator's, and final. Such a one is the last of its image.
    n_images : int
        The number of images.
    """

    shapes: Shapes
    reading: Ints
    image: Ints
    is_correction: Bools
    n_images: int

    def take_shapes(self, rows: Ints) -> Readings:
        """Return the same readings with these shapes only, in this order."""
        return Readings(self.shapes.take(rows), self.reading[rows], *self[2:])

    def only(self, is_wanted: Bools) -> Readings:
        """Return the readings that are wanted, on the same images."""
        some = self.take_shapes(np.flatnonzero(is_wanted[self.reading]))
        reading = (np.cumsum(is_wanted) - 1)[some.reading]
        return Readings(some.shapes, reading, self.image[is_wanted], self.is_correction[is_wanted], self.n_images)


def concatenate(tables: Sequence[Shapes]) -> Shapes:
    """Return one table of the shapes in one or more, whose classes are matched by name."""
    if len(tables) == 1:
        return tables[0]
    first_class = starts([len(table.classes) for table in tables])
    first_attribute = starts([len(table.attributes) for table in tables])
    first_ring = starts([len(table.ring_start) - 1 for table in tables])
    first_vertex = starts([len(table.vertices) for table in tables])
    attributes: dict[str, int] = {}
    new_attribute = [attributes.setdefault(text, len(attributes)) for table in tables for text in table.attributes]
    shifted = [
        (
            table.form,
            table.plane,
            np.where(table.label == NO_CLASS, NO_CLASS, table.label + first_class[at]),
            table.attribute + first_attribute[at],
            table.bounds,
            table.rings + first_ring[at],
            table.ring_start[:-1] + first_vertex[at],
            table.vertices,
        )
        for at, table in enumerate(tables)
    ]
    form, plane, label, attribute, bounds, rings, ring_start, vertices = map(np.concatenate, zip(*shifted, strict=True))
    attribute, ring_start = np.array(new_attribute, np.int64)[attribute], np.append(ring_start, len(vertices))
    shapes = Shapes(form, plane, label, attribute, bounds, rings, ring_start, vertices, [], list(attributes))
    return shapes.renamed([name for table in tables for name in table.classes])


@kernel
def are_alike[Labels: (int, Ints)](first: Labels, second: Labels) -> Any:
    """Tell whether two labels agree, or each two of two arrays. A shape without a class agrees with any."""
    return (first == second) | (first == NO_CLASS) | (second == NO_CLASS)


@lru_cache(4096)
def text_hash(text: str) -> int:
    """Return a 64-bit hash of a text, which is the same in every process."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), signed=True)


def starts(counts: Sequence[int] | Ints | Bools) -> Ints:
    """Return where each of some consecutive groups with these sizes starts, and last where they all end."""
    return _starts(np.asarray(counts, np.int64))


@kernel
def _starts(counts: Ints) -> Ints:
    first = np.zeros(len(counts) + 1, np.int64)
    for group in range(len(counts)):
        first[group + 1] = first[group] + counts[group]
    return first


def as_spans(first: Ints) -> Ints:
    """Turn what `starts` returns into a row for each group, with its start and its end."""
    return np.column_stack([first[:-1], first[1:]])


def ranges(first: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Return the numbers of all the ranges `first[i]:stop[i]` in one array, and the `starts` of the ranges in it."""
    start = starts(stop - first)
    return np.arange(start[-1]) + (first - start[:-1]).repeat(stop - first), start


@kernel
def mix(state: int, value: int) -> int:
    """Return a 64-bit hash of a hash and one more number."""
    mixed = (np.int64(state) * HASH_MULTIPLIER + value + 1) * HASH_MULTIPLIER
    return int((mixed ^ (mixed >> 29)) * HASH_MULTIPLIER)


@kernel
def _hash_outlines(outlines: Outlines, seeds: tuple[Ints, Ints, Ints, Ints], scale: float) -> Ints:
    """Hash each shape's seeds with its rounded coordinates. It does not matter at which vertex a ring starts."""
    hashes = np.empty(len(outlines.bounds), np.int64)
    for row in range(len(hashes)):
        state = 0
        for side in range(4):
            state = mix(mix(state, seeds[side][row]), int(np.rint(outlines.bounds[row, side] * scale)))
        hashes[row] = state
        for vertex in range(outlines.ring_start[outlines.rings[row, 0]], outlines.ring_start[outlines.rings[row, 1]]):
            x, y = outlines.vertices[vertex, 0] * scale, outlines.vertices[vertex, 1] * scale
            hashes[row] += mix(mix(1, int(np.rint(x))), int(np.rint(y)))
    return hashes


@kernel
def measure_bounds(outlines: Outlines, rows: Ints) -> None:
    """Set the bounds of these shapes to those of their rings. One without rings gets bounds of no size."""
    for row in rows:
        first, stop = outlines.ring_start[outlines.rings[row, 0]], outlines.ring_start[outlines.rings[row, 1]]
        for axis in range(2):
            low = high = outlines.vertices[first, axis] if first < stop else 0.0
            for vertex in range(first, stop):
                value = outlines.vertices[vertex, axis]
                low, high = min(low, value), max(high, value)
                if value != value:  # NaN must show in the bounds, by which it is refused
                    low = high = np.inf
                    break
            outlines.bounds[row, axis], outlines.bounds[row, axis + 2] = low, high


def sums_by_span(hashes: Ints, start: Ints) -> Ints:
    """Return the sum, wrapping round, of each span `hashes[start[i]:start[i + 1]]`. An empty span's is 0."""
    return np.diff(starts(hashes)[start])
