"""Whether the classes of masks with a palette are its indices, or the colours that a viewer shows.

Indices are the usual labels. But an editor or an optimiser may renumber a palette, and keep only the colours.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from consensus_dask.io.masks import Mask, Palette
from consensus_dask.options import Options
from consensus_dask.segmentation.legend import FIRST_COLOUR, Segment, colour_name, hex_colour

PALETTE_QUESTION = (
    "the palettes of {} and {} give other colours to the same index, or other indices to the same colour. "
    "Say which is the class: --palette indices or --palette colours."
)


class PaletteEvidence(NamedTuple):
    """One image's palettes by their files, and on how many more pixels the experts agree by colour than by index."""

    palettes: dict[str, Palette]
    lead_of_colours: int
    has_other_masks: bool


def in_colours(mask: Mask) -> Mask:
    """Return a mask with the label of each pixel's colour, in place of its index."""
    return mask if mask.palette is None else mask._replace(array=mask.palette.colours[mask.array], palette=None)


def palette_legend(masks: Iterable[Mask]) -> tuple[Segment, ...]:
    """Return the colour of each index that some masks use."""
    used = {index: int(each.palette.colours[index]) for each in masks if each.palette for index in each.palette.used}
    return tuple(Segment(index, colour=colour_name(label) or hex_colour([label] * 3)) for index, label in used.items())


def find_palette_evidence(masks: Sequence[Mask], sources: Sequence[str]) -> PaletteEvidence:
    """Compare each of an image's masks with the next, by index and by colour."""

    def n_equal(arrays: Iterable[Mask]) -> int:
        pairs = pairwise(mask.array for mask in arrays)
        return sum(int(np.count_nonzero(first == second)) for first, second in pairs if first.shape == second.shape)

    palettes = {source: mask.palette for source, mask in zip(sources, masks, strict=True) if mask.palette}
    return PaletteEvidence(palettes, n_equal(map(in_colours, masks)) - n_equal(masks), len(palettes) < len(masks))


def find_conflict(palettes: dict[str, Palette], ignore: int | None) -> tuple[str, str] | None:
    """Return two files whose indices and colours tell different stories, if there are any."""

    def colours(palette: Palette) -> tuple[tuple[int, int], ...]:
        labels = np.where(palette.colours == FIRST_COLOUR, 0, palette.colours)  # black, whether opaque or not
        return tuple((index, int(labels[index])) for index in palette.used if index != ignore)

    distinct = {colours(palette): source for source, palette in palettes.items()}
    for (first, one), (second, other) in combinations(distinct.items(), 2):
        own, index_of = palettes[one].colours % FIRST_COLOUR, {colour: index for index, colour in first}
        for index, colour in second:
            is_repeated = index < len(own) and own[index] == colour % FIRST_COLOUR  # a palette may have a colour twice
            if dict(first).get(index, colour) != colour or (index_of.get(colour, index) != index and not is_repeated):
                return one, other
    return None


def decide_by_colour(sample: Sequence[PaletteEvidence], options: Options) -> bool:
    """Tell whether a sample of images shows that colours, and not indices, are the labels."""
    palettes = {source: palette for image in sample for source, palette in image.palettes.items()}
    lead = sum(image.lead_of_colours for image in sample)
    if lead > 0:
        return any(image.has_other_masks for image in sample) or find_conflict(palettes, options.ignore) is not None
    # Where another index is transparent, and 0 has a colour, 0 is not the background.
    has_other_ground = any(
        set(each.transparent) - {options.ignore} and 0 in each.used and each.colours[0] % FIRST_COLOUR
        for each in palettes.values()
    )
    return lead == 0 and options.background == 0 and has_other_ground
