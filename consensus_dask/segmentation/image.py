"""One image's masks, whether in memory or in tiles, and the steps that fuse them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.core.views import Layer
from consensus_dask.errors import InputError
from consensus_dask.model.classes import has_two_whites
from consensus_dask.model.kind import Evidence, blurred_experts, decide_kind, evidence, is_binary
from consensus_dask.options import Options
from consensus_dask.segmentation.cells import Cells, find_cells
from consensus_dask.segmentation.classes import class_atoms, fuse_classes
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.runs import find_runs
from consensus_dask.segmentation.segments import fuse_segments
from consensus_dask.solver import Spread

MOST_EXPERTS = 1_000
Paint = Callable[[Array, Array], tuple[Any, Any]]
"""From a label and a confidence for each cell to the two images."""


@dataclass(frozen=True)
class Masks:
    """An array an expert, and last the superpixels if there are any. `sources` name the arrays in errors.

    Masks are `numbered` where each id is known to be one object, even in a mask that looks binary.
    """

    arrays: list[Any]
    sources: list[str]
    experts: list[object]
    numbered: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.experts) <= MOST_EXPERTS:
            raise InputError(f"there must be 1 to {MOST_EXPERTS:,} masks, one an expert, not {len(self.experts):,}")
        shape = self.arrays[0].shape
        if not 1 <= len(shape) <= 3 or not all(size > 0 for size in shape):
            raise InputError(f"{self.sources[0]} has shape {shape}, but a mask must be 2D or 3D, with some pixels")
        for array, source in zip(self.arrays, self.sources, strict=True):
            if array.shape != shape:
                raise InputError(f"the shapes differ: {self.sources[0]} is {shape}, but {source} is {array.shape}")

    @classmethod
    def of(cls, masks: Any, superpixels: Any = None) -> "Masks":
        """A caller's masks: a sequence, a mapping from names, or one array with the experts along its first axis."""
        if isinstance(masks, str | bytes) or not np.iterable(masks):
            raise InputError(f"masks must be arrays, one an expert, not {masks!r}; for files, use fuse_corpus")
        if hasattr(masks, "chunks") and not hasattr(masks, "dask"):
            masks = [Layer(masks, (expert,)) for expert in range(cast(Any, masks).shape[0])]
        named = dict(masks) if isinstance(masks, Mapping) else dict(enumerate(masks))
        sources = [f"mask {name!r}" for name in named] + ["superpixels"] * (superpixels is not None)
        arrays = zip([*named.values(), superpixels], sources, strict=False)
        return cls([_as_array(array, source) for array, source in arrays], sources, list(named))

    @property
    def chunked(self) -> bool:
        return any(hasattr(array, "chunks") for array in self.arrays)

    def cells(self, connected: bool) -> tuple[Cells, Paint]:
        runs = find_runs([np.asarray(array) for array in self.arrays], self.sources)
        cells, cell = find_cells(runs, connected)
        return cells, lambda labels, confidence: (runs.paint(labels[cell]), runs.paint(confidence[cell]))


def _as_array(array: Any, source: str) -> Any:
    if isinstance(array, str | os.PathLike):
        raise InputError(f"{source} must be an array, not {array!r}; fuse_corpus reads files, superpixels() runs SLIC")
    if np.ma.is_masked(array):
        raise InputError(f"{source} is a masked array: fill the masked pixels with a value, and `ignore` that")
    try:
        return array if hasattr(array, "chunks") and hasattr(array, "shape") else np.asarray(array)
    except ValueError as error:
        raise InputError(f"{source} is not an array: {error}") from None


class Clues(NamedTuple):
    """What an image says of its kind, and how many pixels on its border are background and how many are not."""

    ids: Evidence
    border: tuple[int, int]
    two_whites: bool


def find_clues(masks: Masks, options: Options) -> Clues:
    atoms, _ = class_atoms(masks.cells(connected=False)[0], options)
    if blurred := blurred_experts(atoms):
        raise InputError(
            f"{masks.sources[blurred[0]]} looks like a smoothed mask, with 255 and many greys: "
            "threshold it, or give the kind if each grey is a label"
        )
    ids, background, marked = evidence(atoms), 0, 0
    if is_binary([ids]) and not atoms.marked.all():
        for array in masks.arrays:
            for axis in np.flatnonzero(np.array(array.shape) > 2):
                for end in (0, -1):
                    side = np.rint(np.asarray(array[(slice(None),) * axis + (end,)]) * 1.0)
                    background += int((side == options.background).sum())
                    marked += int(((side != options.background) & (side != options.ignore)).sum())
    return Clues(ids, (background, marked), has_two_whites(atoms))


def settle_kind(sample: Sequence[Clues], options: Options) -> tuple[Options, str]:
    """The options with the kind that the sample shows, and the reason."""
    ids = [clues.ids for clues in sample]
    background, marked = np.sum([clues.border for clues in sample], axis=0)
    if is_binary(ids) and options.background == 0 and marked > background:
        value = max(value for image in ids for value in image.foreground)
        raise InputError(
            f"the masks are binary, and their border is mostly {value}, not 0. "
            f"If the background is {value}, give that as background; if it is 0, give the kind 'classes'."
        )
    kind, reason = decide_kind(ids)
    return options.of_kind(kind), reason


def fuse_masks(masks: Masks, options: Options, spread: Spread) -> Fusion:
    if options.kind is None:
        options, _ = settle_kind([find_clues(masks, options)], options)
    cells, paint = masks.cells(connected=options.kind == "segments")
    if options.kind == "segments":
        fusion = fuse_segments(cells, masks.experts, masks.numbered, options, spread)
    else:
        fusion = fuse_classes(cells, masks.experts, options, [np.dtype(array.dtype) for array in masks.arrays])
    labels, confidence = paint(fusion.labels, fusion.confidence)
    return replace(fusion, labels=labels, confidence=confidence, background=options.background, ignore=options.ignore)
