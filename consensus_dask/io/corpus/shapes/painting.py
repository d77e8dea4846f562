"""Painting files of shapes as masks, for the kinds `segments` and `classes`."""

from collections.abc import Iterable, Sequence

from consensus_dask.core.names import class_key
from consensus_dask.core.types import Array, Shape
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.shapes.gather import ShapeFiles, in_pixels
from consensus_dask.io.photos import photo_size
from consensus_dask.io.shapes.output import UNNAMED
from consensus_dask.io.shapes.source import ShapeFile
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.objects.geometry.pixels import paint, size_that_holds
from consensus_dask.objects.geometry.shapes import Shapes
from consensus_dask.options import Options

Painted = list[tuple[Array, Shapes]]
"""For each reading in a file, its mask and its shapes. As a segment, shape i has the value i + 1."""


def paint_files(
    image: Image, sources: Sequence[MaskFile], options: Options, like: Shape | None
) -> dict[MaskFile, Painted]:
    """Paint each file's shapes of an image as masks.

    A file that states no size gets that of the other files, of the mask whose shape is `like`, or of the photograph,
    and failing all these the least that holds every shape.
    """
    opened, drawn = ShapeFiles(), dict[MaskFile, list[Shapes]]()
    stated = {url: opened[url].images[opened[url].image(image.name)] for _, url in sources}
    size = next((entry.size for entry in stated.values() if entry.size), None) or (like and (like[-1], like[-2]))
    size = size or (image.photo and photo_size(image.photo)) or None
    for source in sources:
        file, entry = opened[source.url], stated[source.url]
        if entry.is_relative and not size:
            raise InputError(f"{source.url} has shares of an image whose size is not known: give --images")
        sized = entry._replace(width=size[0], height=size[1]) if size else entry
        readings = file.readings_by(file.image(image.name), source.expert)
        drawn[source] = [in_pixels(file.shapes_of(reading), file, sized) for reading in readings]
    every = [shapes for tables in drawn.values() for shapes in tables]
    width, height = size or map(max, zip((1, 1), *map(size_that_holds, every), strict=True))
    n_slices = max((int(shapes.plane.max(initial=0)) + 1 for shapes in every), default=1)
    if like and len(like) == 3:
        n_slices = max(n_slices, like[0])

    painted = {}
    for source, tables in drawn.items():
        with files.blaming(source.url):
            own_size = stated[source.url].size or (width, height)
            values = [_values(shapes, opened[source.url], options) for shapes in tables]
            painted[source] = [(paint(*pair, own_size, n_slices), pair[0]) for pair in zip(tables, values, strict=True)]
    return painted


def _values(shapes: Shapes, file: ShapeFile, options: Options) -> Sequence[int]:
    """Return the value that each shape is painted with. A class that the corpus lacks gets an unused value."""
    if options.kind != "classes":
        return range(1, shapes.count + 1)
    vocabulary = with_values(options.class_values)
    vocabulary.add(file.vocabulary)
    vocabulary.declare(ClassEntry(UNNAMED))
    numbers = vocabulary.numbers(lowest=1)
    of_label = [numbers[class_key(name)] for name in (*shapes.classes, UNNAMED)]
    return [of_label[label] for label in shapes.label.tolist()]


def with_values(class_values: Iterable[str]) -> Vocabulary:
    """Return the vocabulary that some `Options.class_values` describe."""
    pairs = (each.rpartition("=") for each in class_values)
    return Vocabulary({class_key(name): ClassEntry(name, int(value)) for name, _, value in pairs})


def find_class_values(earlier: Iterable[str], found: Vocabulary) -> tuple[str, ...]:
    """Return a corpus's `Options.class_values`: those of an earlier run, then the files' own numbers where free."""
    vocabulary = with_values(earlier)
    vocabulary.add(found)
    numbers = vocabulary.numbers(lowest=1)
    return tuple(f"{entry.name}={numbers[key]}" for key, entry in vocabulary.classes.items())
