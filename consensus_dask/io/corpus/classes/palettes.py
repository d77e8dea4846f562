"""Whether the classes of masks with a palette are its indices, or the colours that a viewer shows.

Indices are the usual labels. But an editor or an optimiser may renumber a palette, and keep only the colours.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from consensus_dask.errors import InputError
from consensus_dask.io.corpus.classes.names import ReadMask
from consensus_dask.io.masks import Mask, Palette
from consensus_dask.options import Options
from consensus_dask.segmentation.layers import JointRows
from consensus_dask.segmentation.legend import FIRST_COLOUR, Segment, colour_name, hex_colour

PALETTE_QUESTION = (
    "the palettes of {} and {} give other colours to the same index, or other indices to the same colour. "
    "Say which is the class: --palette indices or --palette colours."
)


class PaletteEvidence(NamedTuple):
    """What one image shows of whether indices or colours are the labels.

    `palettes` and `experts` are keyed by file. `lead_of_colours` is how many more pixels agree between the masks by
    colour than by index. `has_other_masks` says that some of the masks have no palette.
    """

    palettes: dict[str, Palette]
    experts: dict[str, str | None]
    lead_of_colours: int
    has_other_masks: bool


def in_colours(mask: Mask) -> Mask:
    """Return a mask with the label of each pixel's colour, in place of its index."""
    return mask if mask.palette is None else mask._replace(array=mask.palette.colours[mask.array], palette=None)


def with_one_palette(found: Sequence[ReadMask], options: Options) -> tuple[list[ReadMask], tuple[Segment, ...]]:
    """Return an image's masks as colours or as indices that mean the same in all, and the indices' colours.

    Raise InputError if the experts' palettes leave that in doubt.
    """
    if options.by_colour:
        return [each._replace(mask=in_colours(each.mask)) for each in found], ()
    palettes = {each.source: each.mask.palette for each in found if each.mask.palette and each.is_experts}
    if options.kind != "classes" or not palettes:
        return list(found), ()
    colours = {index: int(own.colours[index]) for own in reversed(palettes.values()) for index in own.used}
    legend = tuple(
        Segment(index, colour=colour_name(each) or hex_colour([each] * 3)) for index, each in colours.items()
    )
    if options.palette:
        return list(found), legend
    if not are_binary(palettes.values()) and (conflict := find_conflict(palettes, options.ignore)):
        raise InputError(PALETTE_QUESTION.format(*conflict))
    return [each if each.is_experts else _in_experts_indices(each, palettes) for each in found], legend


def _in_experts_indices(other: ReadMask, palettes: dict[str, Palette]) -> ReadMask:
    """Return a correction or a reference by the experts' indices, if an editor has kept only their colours."""
    own, usual = other.mask.palette, next(iter(palettes.values()))
    if find_conflict({**palettes, other.source: own}, None) if own else np.max(other.mask.array) >= FIRST_COLOUR:
        index_of = {int(usual.colours[index]): index for index in [*reversed(range(len(usual.colours))), *usual.used]}
        joint = JointRows([in_colours(other.mask).array], other.source)
        if (labels := joint.rows[:, 0].tolist()) and index_of.keys() >= set(labels):
            return other._replace(
                mask=Mask(joint.paint(np.array([index_of[each] for each in labels])), other.mask.grid)
            )
    return other


def find_palette_evidence(found: Sequence[ReadMask]) -> PaletteEvidence:
    """Compare each of an image's masks with the next, by index and by colour."""

    def n_equal(masks: Iterable[Mask]) -> int:
        pairs = pairwise(mask.array for mask in masks)
        return sum(int(np.count_nonzero(first == second)) for first, second in pairs if first.shape == second.shape)

    palettes = {each.source: each.mask.palette for each in found if each.mask.palette}
    lead = n_equal(in_colours(each.mask) for each in found) - n_equal(each.mask for each in found)
    return PaletteEvidence(palettes, {each.source: each.expert for each in found}, lead, len(palettes) < len(found))


def are_binary(palettes: Collection[Palette]) -> bool:
    """Tell whether masks have only the indices 0 and 1 and share the colour of 0, whatever colour the 1 has."""
    return all(max(each.used) <= 1 for each in palettes) and len({int(each.colours[0]) for each in palettes}) == 1


def find_conflict(palettes: dict[str, Palette], ignore: int | None) -> tuple[str, str] | None:
    """Return two files that give one index different colours, or one colour different indices, if there are any."""
    # Black is 0 on an opaque background and FIRST_COLOUR on a transparent one, which is no conflict.
    colours = {source: np.where(each.colours == FIRST_COLOUR, 0, each.colours) for source, each in palettes.items()}
    used = {
        tuple((at, int(colours[source][at])) for at in each.used if at != ignore): source
        for source, each in palettes.items()
    }
    for (pairs, source), (other_pairs, other_source) in combinations(used.items(), 2):
        colour_of, index_of = dict(pairs), {colour: index for index, colour in pairs}
        for index, colour in other_pairs:
            is_repeated = colour in colours[source][index : index + 1]  # a palette may have a colour twice
            if colour_of.get(index, colour) != colour or (index_of.get(colour, index) != index and not is_repeated):
                return source, other_source
    return None


def find_question(sample: Sequence[PaletteEvidence], ignore: int | None) -> str | None:
    """Return what to ask the user before a sample's indices are taken for classes, if anything."""
    palettes = {source: palette for image in sample for source, palette in image.palettes.items()}
    is_binary, groups = are_binary(palettes.values()), defaultdict[str | None, dict[str, Palette]](dict)
    for image in sample:
        for source, palette in image.palettes.items():
            groups[image.experts[source] if is_binary else None][source] = palette
    conflicts = filter(None, (find_conflict(group, ignore) for group in groups.values()))
    return next((PALETTE_QUESTION.format(*conflict) for conflict in conflicts), None)


def decide_by_colour(sample: Sequence[PaletteEvidence], options: Options) -> bool:
    """Tell whether a sample of images shows that colours, and not indices, are the labels."""
    palettes = {source: palette for image in sample for source, palette in image.palettes.items()}
    lead = sum(image.lead_of_colours for image in sample)
    if lead > 0:
        return any(image.has_other_masks for image in sample) or find_conflict(palettes, options.ignore) is not None
    # Where another index is transparent, and 0 has a colour, 0 is not the background.
    has_other_background = any(
        set(each.transparent) - {options.ignore} and 0 in each.used and each.colours[0] % FIRST_COLOUR
        for each in palettes.values()
    )
    return lead == 0 and options.background == 0 and has_other_background
