"""What a format's writer is given: the consensus's objects on some images."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.json import decode

from consensus_dask.core.types import Floats, Ints
from consensus_dask.io.shapes.source import ImageEntry
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.objects.geometry.pixels import Size, size_that_holds
from consensus_dask.objects.geometry.shapes import Form, Shapes, concatenate, ranges, starts
from consensus_dask.objects.items import Entry, Item, items_of
from consensus_dask.options.formats import ShapeFormat, stem_of

UNNAMED = "object"  # the class of an object that has none, where a format needs one


class ShapeOutput(NamedTuple):
    """Image i has the shapes `start[i]:start[i + 1]`. `support` has their votes and agreement, or no columns."""

    images: list[ImageEntry]
    start: Ints
    shapes: Shapes
    support: Floats
    vocabulary: Vocabulary

    @classmethod
    def joined(cls, outputs: Sequence[ShapeOutput], vocabulary: Vocabulary) -> ShapeOutput:
        """Return one output of the images of one or more."""
        return cls(
            [image for output in outputs for image in output.images],
            starts(np.concatenate([np.diff(output.start) for output in outputs])),
            concatenate([output.shapes for output in outputs]),
            np.concatenate([output.support for output in outputs]),
            vocabulary,
        )

    def take(self, images: Sequence[int]) -> ShapeOutput:
        """Return the output of some of the images."""
        chosen = np.array(images, np.int64)
        rows, start = ranges(self.start[chosen], self.start[chosen + 1])
        entries, shapes = [self.images[each] for each in images], self.shapes.take(rows).compacted()
        return ShapeOutput(entries, start, shapes, self.support[rows], self.vocabulary)

    def by_image(self) -> Iterator[tuple[ImageEntry, list[Item]]]:
        """Yield each image with its objects."""
        items = items_of(self.shapes, [*map(self.vocabulary.spelling, self.shapes.classes), UNNAMED], self.support)
        for image, (first, stop) in zip(self.images, pairwise(self.start.tolist()), strict=True):
            yield image, [next(items) for _ in range(first, stop)]

    def size_of(self, image: ImageEntry, items: Sequence[Item]) -> Size:
        """Return an image's size; or if that is not known, the least that holds its objects."""
        return image.size or size_that_holds(self.shapes.take(np.array([item.row for item in items], np.int64)))

    def unwritable(self, row: ShapeFormat) -> dict[int, str]:
        """Return, for each image that a format can't hold, the reason."""
        image_of = np.arange(len(self.images)).repeat(np.diff(self.start))
        reasons = dict[int, str]()
        if not row.has_planes:
            reasons |= dict.fromkeys(image_of[self.shapes.plane > 0].tolist(), "can't tell the planes of a stack apart")
        if not row.has_points:
            reasons |= dict.fromkeys(image_of[self.shapes.form == Form.POINT].tolist(), "has no points")
        for number, image in enumerate(self.images):
            is_empty = self.start[number] == self.start[number + 1]
            if not (image.size or is_empty) and (image.format != row.option if image.is_relative else row.needs_size):
                reasons[number] = "needs the image's size, which `fuse --images` takes from its photograph"
        return {number: f"{row.name} {reason}: choose another --format" for number, reason in reasons.items()}


def photo_name(image: ImageEntry) -> str:
    """Return the name of an image's photograph: as its tool knows it, or else a guess."""
    name = image.file_name or (image.name if stem_of(image.name) != image.name else f"{image.name}.png")
    return name.encode(errors="replace").decode()  # a file's name need not be Unicode


def own_fields(image: ImageEntry, option: str) -> Entry:
    """Return the rest of an image's entry if it came from the format that is being written."""
    fields: Entry = decode(image.fields) if image.format == option else {}
    return fields
