"""Gathering shapes as a file lists them, and making a sound table of them: as their tool shows them, on the image."""

import json
import math
from array import array
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from consensus_dask.core.jit import kernel
from consensus_dask.core.names import class_key
from consensus_dask.core.types import Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.objects.geometry.edges import areas_of, ring_area
from consensus_dask.objects.geometry.polygons import Fill, are_simple, clipped, filled, parts_of
from consensus_dask.objects.geometry.shapes import (
    NO_ATTRIBUTES,
    NO_CLASS,
    SLICES_PER_FRAME,
    Form,
    Outlines,
    Shapes,
    measure_bounds,
)

MAX_COORDINATE = 1e8  # a whole slide is about 200,000 pixels wide
MAX_OVERHANG = 10  # times its image's longer side that a shape may reach; further out, its units must be wrong
ROUNDING = 0.025  # pixels, by which four corners that were rounded to two decimals can miss a parallelogram
ELLIPSE_VERTICES = 64  # which lose 0.2% of its area
# What the summary calls the things that are left out.
EMPTY, OFF_IMAGE, NO_RADIUS = "shapes with no area", "shapes outside their image", "points with no radius"
LINES, SKELETONS, TRACKS = "lines", "keypoint skeletons", "video tracks"
Attributes = Mapping[str, object]
LeftOut = Counter[tuple[int, str]]
"""How many things of each sort each reading has that can't be fused."""


class Tag(NamedTuple):
    """What a shape has besides its geometry. `ShapeBuilder.tag` makes one."""

    reading: int
    label: int
    attribute: int
    plane: int


class Built(NamedTuple):
    """Sound shapes with their readings, in the order in which they came; and for each reading that is unsound, why."""

    shapes: Shapes
    reading: Ints
    left_out: LeftOut
    problems: dict[int, str]


class ShapeBuilder:
    """Takes shapes one by one, and holds them in compact arrays. `finish` returns their table."""

    def __init__(self) -> None:
        self.left_out = LeftOut()
        # For each run-length encoded mask, its reading and the width and height that it gives the image.
        self.mask_sizes: set[tuple[int, tuple[int, int]]] = set()
        self._classes: list[Hashable] = []
        self._label_of_key: dict[str, int] = {"": NO_CLASS}
        self._attributes = {NO_ATTRIBUTES: 0}  # the number of each set of attributes, by its JSON
        self._attribute_of: dict[str, int] = {}  # the same by its `repr`, which is much quicker to make
        self._rows, self._bounds = array("q"), array("d")  # a row has a tag, a form, a fill, and a span of rings
        self._vertices, self._ring_start = array("d"), array("q", [0])

    def label_of(self, name: Hashable) -> int:
        """Return the number of a class. None, or a name of only spaces, is no class."""
        key = "" if name is None else class_key(name)
        if key not in self._label_of_key:
            self._label_of_key[key] = len(self._classes)
            self._classes.append(name.strip() if isinstance(name, str) else name)
        return self._label_of_key[key]

    def tag(self, reading: int, name: Hashable, attributes: Attributes | None = None, plane: int = 0) -> Tag:
        """Return the tag for a shape of a reading, with the class of this name."""
        if (spelling := repr(attributes or None)) not in self._attribute_of:
            text = json.dumps(attributes or {}, sort_keys=True, default=_as_plain_value)
            self._attribute_of[spelling] = self._attributes.setdefault(text, len(self._attributes))
        return Tag(reading, self.label_of(name), self._attribute_of[spelling], plane)

    def leave_out(self, reading: int, what: str) -> None:
        """Count something that can't be fused. `what` is its sort, in the plural."""
        self.left_out[reading, what] += 1

    def point(self, tag: Tag, x: float, y: float) -> None:
        """Add a point."""
        self._bounds.extend((x, y, x, y))
        self._rows.extend((*tag, Form.POINT, 0, 0, 0))

    def box(self, tag: Tag, left: float, top: float, right: float, bottom: float) -> None:
        """Add an upright box, which may have been drawn from any corner."""
        self._bounds.extend((left, top, right, bottom))
        self._rows.extend((*tag, Form.BOX, 0, 0, 0))

    def boxes(self, readings: ArrayLike, labels: ArrayLike, bounds: Floats) -> None:
        """Add many upright boxes that have no attributes, far quicker than one by one."""
        rows = np.zeros((len(bounds), 8), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 4] = readings, labels, int(Form.BOX)
        self._rows.frombytes(rows.data.cast("B"))
        self._bounds.frombytes(bounds.data.cast("B"))

    def turned_box(self, tag: Tag, bounds: Sequence[float], degrees: float, pivot: ArrayLike | None = None) -> None:
        """Add a box that is turned clockwise round a `pivot`, by default its centre."""
        left, top, right, bottom = bounds
        if degrees % 360 == 0:
            self.box(tag, left, top, right, bottom)
        else:
            corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
            self.rings(tag, [_turned(corners, degrees, pivot)], form=Form.ROTATED_BOX)

    def quadrilateral(self, tag: Tag, corners: Floats, may_be_rotated: bool = True) -> None:
        """Add four corners as what they are: an upright box, a rotated one, or else a polygon.

        Any parallelogram passes for a rotated box, since that is what one becomes in shares of an image's sides.
        """
        sides = np.abs(np.diff(corners, axis=0, append=corners[:1]))
        is_box = len(corners) == 4 and np.abs(corners[0] + corners[2] - corners[1] - corners[3]).max() <= ROUNDING
        if is_box and not sides.min(axis=1).any():
            self.box(tag, *corners.min(axis=0), *corners.max(axis=0))
        else:
            self.rings(tag, [corners], form=Form.ROTATED_BOX if is_box and may_be_rotated else Form.POLYGON)

    def ellipse(self, tag: Tag, centre: ArrayLike, radii: ArrayLike, degrees: float = 0) -> None:
        """Add an ellipse, turned clockwise round its centre, as a polygon."""
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
        upright = np.column_stack([np.cos(angles), np.sin(angles)]) * np.asarray(radii) + np.asarray(centre)
        self.rings(tag, [_turned(upright, degrees, centre)])

    def rings(
        self, tag: Tag, rings: Sequence[ArrayLike], fill: Fill = Fill.EVEN_ODD, form: Form = Form.POLYGON
    ) -> None:
        """Add one shape with these rings, each of which lists x and y in turn.

        A mask's rings are not checked, so they must already be as `Shapes` describes them.
        """
        first_ring = len(self._ring_start) - 1
        flat_rings = [np.asarray(ring, float).ravel() for ring in rings]
        if any(len(ring) % 2 for ring in flat_rings):
            raise InputError("a polygon needs an x and a y for each vertex")
        for ring in flat_rings:
            if len(ring) > 2 and ring[0] == ring[-2] and ring[1] == ring[-1]:
                ring = ring[:-2]
            if len(ring) >= 6:
                self._vertices.frombytes(ring.tobytes())
                self._ring_start.append(len(self._vertices) // 2)
        self._bounds.extend((0, 0, 0, 0))
        self._rows.extend((*tag, form, fill, first_ring, len(self._ring_start) - 1))

    def finish(self, sizes: Floats | None = None) -> Built:
        """Return the table. `sizes` has the width and height of each reading's image, or 0 where it is not known."""
        rows = np.frombuffer(self._rows, np.int64).reshape(-1, 8)
        reading, label, attribute, plane, form, fill = np.ascontiguousarray(rows[:, :6].T)
        geometry = Outlines(
            np.frombuffer(self._bounds).reshape(-1, 4),
            rows[:, 6:].copy(),
            np.frombuffer(self._ring_start, np.int64),
            np.frombuffer(self._vertices).reshape(-1, 2),
        )
        shapes = Shapes(form, plane, label, attribute, *geometry, self._classes, list(self._attributes))
        size = np.zeros((len(form), 2)) if sizes is None else sizes[reading]
        if len(shapes.vertices):
            measure_bounds(geometry, np.flatnonzero(form > Form.BOX))
        state = _check_and_clip(geometry, form, size)
        if len(shapes.vertices):
            shapes = _with_sound_rings(shapes, state, fill, size)
        if not np.count_nonzero(state):
            return Built(shapes, reading, self.left_out, {})
        problem = "it has a shape whose coordinates are not numbers, or are nowhere near its image"
        problems = dict.fromkeys(reading[state == ABSURD].tolist(), problem)
        for flaw, what in ((FLAT, EMPTY), (OUTSIDE, OFF_IMAGE)):
            self.left_out.update((each, what) for each in reading[state == flaw].tolist())
        sound = np.flatnonzero(state == SOUND)
        return Built(shapes.take(sound), reading[sound], self.left_out, problems)


# A shape's state: usable, with impossible coordinates, without area, wholly outside its image, or partly outside it.
SOUND, ABSURD, FLAT, OUTSIDE, OVERHANGING = range(5)


@kernel
def _check_and_clip(outlines: Outlines, form: Ints, size: Floats) -> Ints:
    """Return each shape's state. On the way, clip boxes to their image, and turn each lone ring clockwise."""
    state, bounds = np.zeros(len(form), np.int64), outlines.bounds
    for row in range(len(form)):
        has_size = size[row, 0] > 0
        reach = min(MAX_OVERHANG * max(size[row, 0], size[row, 1]), MAX_COORDINATE) if has_size else MAX_COORDINATE
        for axis in range(2):
            low, high = bounds[row, axis], bounds[row, axis + 2]
            if not (abs(low) <= reach and abs(high) <= reach):
                state[row] = ABSURD
                break
            low, high, side = min(low, high), max(low, high), size[row, axis]
            if low == high and form[row] != Form.POINT:
                state[row] = FLAT
            elif has_size and (low < 0 or high > side):
                if high <= 0 or low >= side:
                    state[row] = OUTSIDE
                elif form[row] == Form.BOX:
                    low, high = max(low, 0.0), min(high, side)
                elif form[row] != Form.ROTATED_BOX and state[row] == SOUND:  # clipped, that would be no box
                    state[row] = OVERHANGING
            bounds[row, axis], bounds[row, axis + 2] = low, high
        if outlines.rings[row, 1] - outlines.rings[row, 0] == 1:
            first, stop = outlines.ring_start[outlines.rings[row, 0]], outlines.ring_start[outlines.rings[row, 1]]
            if ring_area(outlines.vertices, first, stop) < 0:
                for step in range(1, (stop - first + 1) // 2):
                    for axis in range(2):
                        early, late = outlines.vertices[first + step, axis], outlines.vertices[stop - step, axis]
                        outlines.vertices[first + step, axis], outlines.vertices[stop - step, axis] = late, early
    return state


def _with_sound_rings(shapes: Shapes, state: Ints, fill: Ints, size: Floats) -> Shapes:
    """Repair the outlines that cross themselves, have several rings or leave their image, and update `state`."""
    is_drawn = (state == SOUND) & (shapes.form > Form.BOX) & (shapes.form != Form.MASK)
    is_sound = is_drawn & (np.diff(shapes.rings)[:, 0] == 1)
    is_sound[is_sound] = are_simple(shapes, shapes.rings[is_sound, 0])
    rows = np.flatnonzero((is_drawn & ~is_sound) | (state == OVERHANGING)).tolist()
    repaired = [clipped(filled(shapes.rings_of(row), Fill(fill[row])), *size[row]) for row in rows]
    shapes = shapes.with_rings(rows, [[ring for part in parts_of(each) for ring in part] for each in repaired])
    shapes.form[rows] = np.where(shapes.form[rows] == Form.MASK, Form.MASK, Form.POLYGON)
    state[rows] = SOUND
    state[(state == SOUND) & (shapes.form > Form.BOX) & (areas_of(shapes.outlines) <= 0)] = FLAT
    return shapes


def _as_plain_value(value: object) -> object:
    """Return a value that JSON lacks as one that it has: NumPy's as Python's own, and any other as text."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def points_left_out(n_points: int, n_shapes: int, option: str) -> Counter[str]:
    """Return the count of the points that no radius was given for. If there is nothing else, ask for that `option`."""
    if n_points == n_shapes > 0:
        raise InputError(
            f"there are only points: give {option}, the distance in pixels within which two are of one object"
        )
    return +Counter({NO_RADIUS: n_points})


def plane_number(depth: int, frame: int) -> int:
    """Return the number of a plane, from those of its slice and its frame of time, which count from 0."""
    if not (0 <= depth < SLICES_PER_FRAME and 0 <= frame < SLICES_PER_FRAME):
        raise InputError(f"it has a shape on slice {depth} of frame {frame}, which no stack has")
    return int(depth + SLICES_PER_FRAME * frame)


def _turned(points: Floats, degrees: float, pivot: ArrayLike | None) -> Floats:
    """Return points turned clockwise on the screen, round a pivot or else their mean."""
    centre = points.mean(axis=0) if pivot is None else np.asarray(pivot, float)
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turned: Floats = (points - centre) @ np.array([[cosine, sine], [-sine, cosine]]) + centre
    return turned
