"""Masks that a caller gives as a binary array for each class's name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from consensus_dask.errors import InputError
from consensus_dask.io.corpus.classes.class_files import gather_mask
from consensus_dask.io.corpus.classes.names import ReadMask, class_entries, with_corpus_values
from consensus_dask.io.masks import Mask
from consensus_dask.options import Options
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.layers import flatten
from consensus_dask.workflows.fusing.class_names import with_named_classes


def masks_of_named_classes(by_expert: Mapping[Any, Any], options: Options) -> tuple[Masks, Options]:
    """Check the masks, and return them with options that give their classes values, as class files would get."""
    if options.kind == "segments" or options.background != 0 or options.ignore is not None:
        raise InputError("a mask for each class implies the kind 'classes', with no value to ignore or for background")
    if not all(isinstance(mask, Mapping) for mask in by_expert.values()) or not any(by_expert.values()):
        raise InputError("if one expert's mask is a mapping of classes, each expert's must be, and not all empty")
    found = []
    for expert, classes in by_expert.items():
        own = Masks.from_input({(expert, name): array for name, array in classes.items()}) if classes else None
        parts = zip(map(str, classes), own.sources, map(Mask, own.arrays), strict=True) if own else ()
        found.append(ReadMask(gather_mask(parts), f"mask {expert!r}", None, is_gathered=True))
    empty = Mask(np.zeros(next(each.mask.array.shape for each in found if each.mask.segments), np.uint8))
    found = [each if each.mask.segments else each._replace(mask=empty) for each in found]
    options = with_named_classes(
        options, [entry for each in found for entry in class_entries(each.mask.segments, (), False)]
    )
    masks, _ = with_corpus_values(found, options)
    flat = Masks.from_input({expert: flatten(mask.layers) for expert, mask in zip(by_expert, masks, strict=True)})
    return flat.with_layers([mask.layers for mask in masks], None), options
