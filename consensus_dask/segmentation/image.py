"""One image's masks, whether in memory or in tiles."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from consensus_dask.core.types import Array, LazyOrArray
from consensus_dask.core.views import LazySlice
from consensus_dask.errors import InputError
from consensus_dask.segmentation.layers import arrange_layers
from consensus_dask.segmentation.legend import Segment
from consensus_dask.segmentation.regions.cells import Regions, RegionsInMemory
from consensus_dask.segmentation.regions.runs import find_runs

# Comparing the experts with each other takes time and memory in the square of their number.
MAX_EXPERTS = 1_000

MasksLike = Iterable[LazyOrArray] | Mapping[Any, LazyOrArray] | LazyOrArray
"""One mask for each expert: a sequence, a mapping from their names, or an array with the experts along axis 0."""


@dataclass(frozen=True)
class Masks:
    """The masks of one image, all of one shape.

    Attributes
    ----------
    arrays : list of arrays
        One mask for each expert, and last the superpixels or a correction, if there is either.
    sources : list of str
        What to call each array in an error message, such as its file.
    experts : list
        The experts' names.
    has_object_ids : bool
        Whether each id is known to be one object, even in a mask that looks binary.
    spacing : tuple of float, optional
        A pixel's size along each axis.
    has_correction : bool
        Whether the last array is a curator's own mask, which is final.
    layers : list of lists of arrays
        Where classes overlap, each layer of each mask. `arrays` then has the smallest class on top.
    legend : tuple of Segment
        What the files say of the classes, with the values that these have here.
    """

    arrays: list[LazyOrArray]
    sources: list[str]
    experts: list[object]
    has_object_ids: bool = False
    spacing: tuple[float, ...] | None = None
    has_correction: bool = False
    layers: list[list[Array]] = field(default_factory=list)
    legend: tuple[Segment, ...] = ()

    def __post_init__(self) -> None:
        """Raise InputError unless there are 1 to MAX_EXPERTS masks, all of the same usable shape."""
        if not 0 < len(self.experts) <= MAX_EXPERTS:
            raise InputError(f"there must be 1 to {MAX_EXPERTS:,} masks, one an expert, not {len(self.experts):,}")
        shape = self.arrays[0].shape
        if not 1 <= len(shape) <= 3 or not all(size > 0 for size in shape):
            raise InputError(f"{self.sources[0]} has shape {shape}, but a mask must be 2D or 3D, with some pixels")
        for array, source in zip(self.arrays, self.sources, strict=True):
            if array.shape != shape:
                raise InputError(f"the shapes differ: {self.sources[0]} is {shape}, but {source} is {array.shape}")

    @classmethod
    def from_input(cls, masks: MasksLike, superpixels: LazyOrArray | None = None) -> Masks:
        """Check and wrap the masks that a user passed. Experts without names are numbered from 0."""
        if isinstance(masks, str | bytes) or not np.iterable(masks):
            raise InputError(f"masks must be arrays, one an expert, not {masks!r}; for files, use fuse_corpus")
        is_stored_stack = hasattr(masks, "chunks") and not hasattr(masks, "dask")
        if is_stored_stack:  # iterating over a Zarr array would read each mask whole
            masks = [LazySlice(masks, (expert,)) for expert in range(cast(LazyOrArray, masks).shape[0])]
        by_expert = dict(masks) if isinstance(masks, Mapping) else dict(enumerate(masks))
        given = list(by_expert.values())
        sources = [f"mask {name!r}" for name in by_expert]
        if superpixels is not None:
            given.append(superpixels)
            sources.append("superpixels")
        arrays = [_as_array(array, source) for array, source in zip(given, sources, strict=True)]
        return cls(arrays, sources, list(by_expert))

    def with_layers(self, own_layers: Sequence[Sequence[Array]], ignore: int | None) -> Masks:
        """Return the masks with their `layers`, if classes overlap in the layers that each mask has of its own."""
        layers = arrange_layers(own_layers, ignore) if any(len(own) > 1 for own in own_layers) else []
        return replace(self, layers=layers) if len(layers) > 1 else self

    def by_layer(self) -> list[Masks]:
        """Return the masks of each layer. Where no classes overlap, there is one."""
        return [replace(self, arrays=list(layer), layers=[]) for layer in self.layers] or [self]

    @property
    def is_chunked(self) -> bool:
        """Whether any array is stored or computed in chunks, as Zarr and Dask arrays are."""
        return any(hasattr(array, "chunks") for array in self.arrays)

    @property
    def pixel_spacing(self) -> tuple[float, ...]:
        """A pixel's size along each axis, which is 1 where it is not known."""
        return self.spacing or (1.0,) * len(self.arrays[0].shape)

    def find_regions(self, connected: bool) -> Regions:
        """Return the regions on which every mask is constant.

        Unless `connected`, all pixels with the same values form one region, wherever they lie.
        """
        return RegionsInMemory(find_runs([np.asarray(array) for array in self.arrays], self.sources), connected)


def _as_array(array: LazyOrArray, source: str) -> LazyOrArray:
    """Return a chunked array unread, and anything else as a NumPy array. An InputError calls the array `source`."""
    if isinstance(array, str | os.PathLike):
        raise InputError(f"{source} must be an array, not {array!r}; fuse_corpus reads files, superpixels() runs SLIC")
    if np.ma.is_masked(array):
        raise InputError(f"{source} is a masked array: fill the masked pixels with a value, and `ignore` that")
    try:
        return array if hasattr(array, "chunks") and hasattr(array, "shape") else np.asarray(array)
    except ValueError as error:
        raise InputError(f"{source} is not an array: {error}") from None
