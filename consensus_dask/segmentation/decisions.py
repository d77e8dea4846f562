"""Options that are inferred from the masks: their kind, and for a corpus whether 1 and 255 are different classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from consensus_dask.errors import InputError
from consensus_dask.model.binary_masks import FOREGROUND_VALUES, holds_1_and_255
from consensus_dask.model.kind import IdAgreement, decide_kind, find_smoothed_masks, is_binary, measure_id_agreement
from consensus_dask.options import Options
from consensus_dask.segmentation.classes import class_atoms
from consensus_dask.segmentation.image import Masks


class KindEvidence(NamedTuple):
    """All that one image shows about how its masks should be read.

    Attributes
    ----------
    ids : IdAgreement
        How far the experts' ids agree, which tells classes from segments.
    frame_counts : (int, int)
        The numbers of background and of foreground pixels on the masks' outer faces. Only binary masks are counted.
    usual_values : frozenset of int
        Which of the values that usually just mean foreground occur.
    holds_1_and_255 : bool
        Whether one mask holds two of the values that usually just mean foreground.
    """

    ids: IdAgreement
    frame_counts: tuple[int, int]
    usual_values: frozenset[int]
    holds_1_and_255: bool


def find_kind_evidence(masks: Masks, options: Options) -> KindEvidence:
    """Measure what one image shows about the kind of its masks. Raise InputError if a mask looks smoothed."""
    atoms, _ = class_atoms(masks.find_regions(connected=False).cells, replace(options, foreground=None))
    if smoothed := find_smoothed_masks(atoms):
        raise InputError(
            f"{masks.sources[smoothed[0]]} looks like a smoothed mask, with 255 and many greys: "
            "threshold it, or give the kind if each grey is a label"
        )
    ids = measure_id_agreement(atoms)
    could_be_inverted = is_binary([ids]) and not atoms.is_foreground.all()
    frame_counts = _count_frame_pixels(masks, options) if could_be_inverted else (0, 0)
    usual_values = FOREGROUND_VALUES.intersection(atoms.group_value[atoms.is_foreground].tolist())
    return KindEvidence(ids, frame_counts, usual_values, holds_1_and_255(atoms))


def _count_frame_pixels(masks: Masks, options: Options) -> tuple[int, int]:
    """Return the numbers of background and of foreground pixels on the outer faces of all the masks."""
    n_background = n_foreground = 0
    for array in masks.arrays:
        for axis in np.flatnonzero(np.array(array.shape) > 2):  # along a shorter axis, the faces are the whole image
            for end in (0, -1):
                index = (slice(None),) * axis + (end,)
                face = np.rint(np.asarray(array[index]) * 1.0)
                n_background += int((face == options.background).sum())
                n_foreground += int(((face != options.background) & (face != options.ignore)).sum())
    return n_background, n_foreground


def infer_kind(sample: Sequence[KindEvidence], options: Options) -> tuple[Options, str]:
    """Return the options with the kind of mask that a sample of images shows, and the reason in words.

    Raise InputError if the kind is ambiguous, or if binary masks look inverted, with a frame that is mostly foreground.
    """
    ids = [image.ids for image in sample]
    n_background, n_foreground = np.sum([image.frame_counts for image in sample], axis=0)
    if is_binary(ids) and options.background == 0 and n_foreground > n_background:
        value = max(value for image in ids for value in image.foreground)
        raise InputError(
            f"the masks are binary, and their border is mostly {value}, not 0. "
            f"If the background is {value}, give --background {value}; if it is 0, give --kind classes."
        )
    kind, reason = decide_kind(ids)
    return options.of_kind(kind), reason


def infer_foreground_values(sample: Sequence[KindEvidence], options: Options) -> Options:
    """Return the options for a corpus, in which 1 and 255 are two classes if any sampled mask holds both.

    If the sampled masks are binary, all results get one foreground value: that of an earlier run, or else the largest.
    """
    if options.kind != "classes":
        return options
    if options.distinct_1_and_255 or any(image.holds_1_and_255 for image in sample):
        return replace(options, distinct_1_and_255=True, foreground=None)
    usual_values = {value for image in sample for value in image.usual_values}
    if all(image.ids.foreground <= image.usual_values for image in sample):
        return replace(options, foreground=options.foreground or max(usual_values, default=None))
    # Beside other classes, an earlier run's value can stay only if it changes no mask of the sample.
    return options if usual_values <= {options.foreground} else replace(options, foreground=None)
