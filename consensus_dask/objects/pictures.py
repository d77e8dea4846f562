"""One image's objects as pictures: each expert's shapes, the consensus with what was voted out, and the agreement."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from consensus_dask.core.names import class_key
from consensus_dask.core.types import Array, Floats
from consensus_dask.errors import InputError
from consensus_dask.objects.geometry.pixels import Size, size_that_holds
from consensus_dask.objects.geometry.shapes import NO_CLASS, Shapes, text_hash
from consensus_dask.objects.table import FusedObjects
from consensus_dask.plotting.scenes import BACKDROP_RGB, CONFIDENCE_COLORMAP, Scene, dim_photo, label_colours
from consensus_dask.plotting.views import PICTURE_SIDE

MIN_OBJECT_SIDE = 12  # pixels of the picture that the usual object gets; a part of the image is shown to allow that
POINT_SIDE = 16  # pixels of the image that a point counts as
POINT_RADIUS, DASH, FONT_SIZE = 3, 4, 12  # in pixels of the picture
MAX_NAMED = 25  # objects in a picture that still get their class written on them
VOTED_OUT_RGB = (248, 113, 113)


class Window:
    """The part of an image that is shown: all of it, or the surroundings of the most disputed objects."""

    def __init__(self, objects: FusedObjects, agreement: Floats, size: Size) -> None:
        bounds = objects.shapes.bounds
        sides = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        usual = np.median(np.where(sides > 0, sides, POINT_SIDE)) if len(bounds) else max(size)
        extent = np.minimum(size, math.ceil(usual * PICTURE_SIDE / MIN_OBJECT_SIDE))
        self.corner, self.plane = np.zeros(2, int), 0
        if len(bounds):
            centres = (bounds[:, :2] + bounds[:, 2:]) / 2
            tiles = np.column_stack([centres // (extent / 2), objects.shapes.plane])
            tile = np.unique(tiles, axis=0, return_inverse=True)[1]
            chosen = tile == np.bincount(tile, 1.001 - agreement).argmax()
            self.corner = (centres[chosen].mean(axis=0) - extent / 2).clip(0, size - extent).astype(int)
            self.plane = int(objects.shapes.plane[chosen][0])
        self.end, self.scale = self.corner + extent, PICTURE_SIDE / extent.max()
        self.picture_size: Size = tuple((extent * self.scale).round().clip(1).astype(int).tolist())
        parts = [f"plane {self.plane}"] if objects.shapes.plane.any() else []
        if tuple(extent) != size:
            parts.append(f"x {self.corner[0]:,}–{self.end[0]:,}, y {self.corner[1]:,}–{self.end[1]:,}")
        self.caption = ", ".join(parts)

    def visible(self, shapes: Shapes) -> Iterator[tuple[int, list[Floats]]]:
        """Yield each shape that shows, the largest first, with its closed rings in the picture's pixels."""
        low, high = shapes.bounds[:, :2], shapes.bounds[:, 2:]
        rows = np.flatnonzero(
            (high >= self.corner).all(axis=1) & (low <= self.end).all(axis=1) & (shapes.plane == self.plane)
        )
        angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)]) * POINT_RADIUS / self.scale
        for row in rows[(low - high)[rows].prod(axis=1).argsort()[::-1]].tolist():
            rings = shapes.rings_of(row) or [low[row] + circle]
            # Far outside the picture, a line's true course does not show, and would only take long to draw.
            yield row, [((np.vstack([ring, ring[:1]]) - self.corner) * self.scale).clip(-1e4, 1e4) for ring in rings]

    def backdrop(self, photo: Array | None) -> Image.Image:
        """Return the dimmed photograph's part, or a plain dark picture."""
        if photo is None:
            return Image.new("RGB", self.picture_size, BACKDROP_RGB)
        (left, top), (right, bottom), step = self.corner, self.end, max(int(0.5 / self.scale), 1)
        return Image.fromarray(dim_photo(photo[top:bottom:step, left:right:step])).resize(self.picture_size)


def draw_objects(objects: FusedObjects, readings: Sequence[Shapes], size: Size | None, photo: Array | None) -> Scene:
    """Return the pictures of one image. `readings` has the shapes of each expert whose outlines are wanted."""
    from matplotlib import colormaps

    if photo is not None:
        if size not in (None, photo.shape[1::-1]):
            raise InputError(
                f"the photograph is {photo.shape[1]} × {photo.shape[0]}, but the shapes' image is {size[0]} × {size[1]}"
            )
        size = photo.shape[1], photo.shape[0]
    shapes, agreement = objects.shapes, objects.tally().agreement
    window = Window(objects, agreement, size or size_that_holds(shapes))
    backdrop, colormap = window.backdrop(photo), colormaps[CONFIDENCE_COLORMAP]
    consensus = backdrop.copy()
    confidence = Image.new("RGB", window.picture_size, colormap(1.0, bytes=True)[:3])
    colours = label_colours(np.array([text_hash(class_key(name)) % 997 for name in (*shapes.classes, "")]))
    on_consensus = ImageDraw.Draw(consensus)
    on_confidence = ImageDraw.Draw(confidence)
    shown = list(window.visible(shapes))
    for row, rings in shown:
        for ring in rings:
            on_confidence.line(ring.ravel().tolist(), colormap(agreement[row], bytes=True)[:3], 3)
            if objects.kept[row]:
                on_consensus.line(ring.ravel().tolist(), tuple(colours[shapes.label[row]]), 2)
            else:
                for dash in _dashes(ring):
                    on_consensus.line(dash.ravel().tolist(), VOTED_OUT_RGB)
    named = [(row, rings) for row, rings in shown if objects.kept[row] and shapes.label[row] != NO_CLASS]
    for row, rings in named if len(named) <= MAX_NAMED else ():
        corner = (rings[0].min(axis=0).clip(0) + 2).tolist()
        text = " ".join(str(shapes.classes[shapes.label[row]]).split())[:24]
        colour = tuple(colours[shapes.label[row]])
        on_consensus.text(
            corner, text, colour, ImageFont.load_default(FONT_SIZE), stroke_width=1, stroke_fill=BACKDROP_RGB
        )
    outlines = [_stencil(window, each) for each in readings]
    return Scene(np.asarray(backdrop), outlines, np.asarray(consensus), np.asarray(confidence), window.caption)


def _dashes(ring: Floats) -> Floats:
    """Return the two ends of each dash along a closed ring."""
    line = shapely.LineString(ring)
    places = np.arange(0, line.length, 2 * DASH)[:, None] + [0, DASH]
    dashes: Floats = shapely.get_coordinates(shapely.line_interpolate_point(line, places)).reshape(-1, 2, 2)
    return dashes


def _stencil(window: Window, shapes: Shapes) -> Array:
    """Return a picture that is true on the outlines of some shapes."""
    picture = Image.new("1", window.picture_size)
    for _, rings in window.visible(shapes):
        for ring in rings:
            ImageDraw.Draw(picture).line(ring.ravel().tolist(), 1, 2)
    return np.asarray(picture)
