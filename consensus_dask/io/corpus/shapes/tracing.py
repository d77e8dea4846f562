"""A consensus mask as shapes, so that it can be exported in their formats."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from consensus_dask.core.grouping import contingency
from consensus_dask.core.types import Array, Ints
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.shapes.gather import ShapeFiles
from consensus_dask.io.corpus.shapes.painting import paint_files
from consensus_dask.io.shapes.output import UNNAMED, ShapeOutput
from consensus_dask.io.shapes.source import ImageEntry
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.objects.builder import ShapeBuilder
from consensus_dask.objects.geometry.pixels import trace_labels
from consensus_dask.objects.geometry.shapes import NO_ATTRIBUTES, Form, starts
from consensus_dask.options import Options
from consensus_dask.options.formats import holds_shapes, stem_of, suffix_of
from consensus_dask.segmentation.regions.runs import find_runs


def trace_consensus(layers: Sequence[Array], image: Image, options: Options) -> ShapeOutput:
    """Return each segment, or each connected piece of a class, as an object. Only classes may have several `layers`.

    A segment gets the class and the attributes that the experts' files of shapes gave most of its pixels, or that a
    correction in such a file gave it.
    """
    from skimage.measure import label as number_pieces

    if layers[0].ndim != 2:
        raise InputError("it is a volume, which files of shapes can't hold: choose another --format")
    builder, names = ShapeBuilder(), class_names(options)
    for labels in layers:
        values, codes = np.unique(labels, return_inverse=True)
        is_object = np.array([value not in (options.background, options.ignore) for value in values.tolist()])
        objects = np.where(is_object[codes], codes + 1, 0)
        tags: dict[int, tuple[Hashable, str]]
        if options.kind == "classes":
            objects = number_pieces(objects, connectivity=2)
            pieces = zip(*(each.tolist() for each in _value_of_each(objects, labels)), strict=True)
            tags = {number: (names.get(int(value), str(int(value))), NO_ATTRIBUTES) for number, value in pieces}
        else:
            tags = _voted_tags(objects, image, options)
        for number, rings in trace_labels(objects):
            name, attributes = tags.get(number, (UNNAMED, NO_ATTRIBUTES))
            builder.rings(builder.tag(0, name, json.loads(attributes)), rings, form=Form.MASK)
    shapes = builder.finish().shapes
    return ShapeOutput(
        [_entry_of(image, layers[0])], starts([shapes.count]), shapes, np.empty((shapes.count, 0)), Vocabulary()
    )


def class_names(options: Options) -> dict[int, str]:
    """Return the names that a corpus's classes have, by their values. Mere foreground is no class."""
    unnamed = [options.foreground] if options.foreground else [] if options.distinct_1_and_255 else [255]
    return dict.fromkeys(unnamed, UNNAMED) | options.class_names


def _value_of_each(objects: Array, labels: Array) -> tuple[Array, Array]:
    """Return the number of each object, and its value in `labels`."""
    numbers, first_pixel = np.unique(objects, return_index=True)
    return numbers, labels.ravel()[first_pixel]


def _voted_tags(objects: Ints, image: Image, options: Options) -> dict[int, tuple[Hashable, str]]:
    """Return the class and attributes that the files of shapes gave most pixels of each object that they cover."""
    corrected = [MaskFile(None, image.correction)] if holds_shapes(image.correction or "") and image.correction else []
    sources = corrected or [source for source in image.masks if holds_shapes(source.url)]
    votes = defaultdict[int, Counter[tuple[Hashable, str]]](Counter)
    for source, painted in (paint_files(image, sources, options, objects.shape) if sources else {}).items():
        for mask, shapes in painted:
            names = [*shapes.classes, UNNAMED]
            runs = find_runs([objects, mask], [image.name, source.url])
            overlaps = contingency(runs.values[:, 0], runs.values[:, 1], runs.length)
            for number, value, pixels in zip(*(column.tolist() for column in overlaps[:3]), strict=True):
                if value:
                    tag = names[shapes.label[value - 1]], shapes.attributes[shapes.attribute[value - 1]]
                    votes[number][tag] += pixels
    return {number: counts.most_common(1)[0][0] for number, counts in votes.items()}


def _entry_of(image: Image, labels: Array) -> ImageEntry:
    """Return an image's entry: that in its first file of shapes, or else a new one."""
    height, width = labels.shape
    for url in filter(holds_shapes, (mask.url for mask in image.masks)):
        file = ShapeFiles()[url]
        return file.images[file.image(image.name)]._replace(
            name=image.name, width=width, height=height, is_relative=False
        )
    has_suffix = stem_of(image.name) != image.name
    return ImageEntry(image.name, image.name + suffix_of(image.masks[0].url) * (not has_suffix), width, height, "")
