"""Gathering one mask from a binary array for each of its classes."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.images import ClassFile
from consensus_dask.io.masks import Mask, in_memory, read_mask_file
from consensus_dask.io.masks.blending import is_blended, is_painted
from consensus_dask.io.masks.placement import on_one_grid
from consensus_dask.segmentation.layers import JointRows, add_class
from consensus_dask.segmentation.legend import Segment

ClassMask = tuple[str, str, Mask]
"""A class's name, the name of its source for error messages, and its binary mask."""


def read_class_files(files: Sequence[ClassFile]) -> Iterator[ClassMask]:
    """Read the files one at a time, since a scan may have a hundred."""
    for _, name, url in files:
        yield from ((name, url, mask) for mask in read_mask_file(url))


def gather_mask(classes: Iterable[ClassMask]) -> Mask:
    """Return one mask with a segment for each array. Arrays that share a name are the parts of one class."""
    gathered, segments, first = Mask(None), list[Segment](), None
    for value, (name, source, mask) in enumerate(classes, 1):
        inside = _where_class_is(mask, name, source)
        grid, layers = mask.grid, list[Array]()
        if first is not None:
            (gathered, placed), grid = on_one_grid([gathered, Mask(inside, grid)], [first, source])
            inside, layers = placed.array.astype(bool, copy=False), gathered.layers
            if inside.shape != layers[0].shape:
                raise InputError(f"the shapes differ: {first} is {layers[0].shape}, but {source} is {inside.shape}")
        segments.append(Segment(value, name, layer=add_class(layers, inside, value)))
        gathered = Mask(None, grid).with_layers(layers)
        first = first or source
    return gathered._replace(segments=tuple(segments))


def _where_class_is(mask: Mask, name: str, source: str) -> Array:
    """Return where a binary mask is not 0, or with a palette not black. Raise InputError if it has several labels."""
    pixels = in_memory(mask.array)
    if mask.palette and 0 in mask.palette.colours[mask.palette.used]:
        pixels = mask.palette.colours[pixels]
    if mask.more_layers or (np.count_nonzero(JointRows([pixels], source).rows) > 1 and not is_blended(pixels)):
        raise InputError(f"{source} is to be the class {name!r}, but is not binary: it has several labels")
    return is_painted(np.rint(pixels) if pixels.dtype.kind == "f" else pixels)
