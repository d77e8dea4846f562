"""Telling "saw nothing" from "has not looked yet", for an expert who has no shapes on an image."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

from consensus_dask.core.words import count, listed
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.find import is_mask_excluded
from consensus_dask.io.corpus.images import NO_FILE, Image, Inputs, MaskFile
from consensus_dask.io.corpus.shapes.survey import Survey

log = logging.getLogger(__name__)


def with_blanks_settled(
    images: Sequence[Image], survey: Survey, experts: Collection[str], inputs: Inputs
) -> list[Image]:
    """Return the images that could be read, each with the readings that count as votes, and log what was assumed.

    Unless the user says otherwise, a reading with no shapes is a vote for nothing, and a missing one is no vote.
    """
    images = [image for image in images if image.name in survey.images]
    n_blank = sum(len(each.blank) for each in survey.images.values())
    # Where a file says who looked at an image, the others did not.
    incomplete = [
        each for each in images if len(each.masks) < len(experts) and not survey.images[each.name].entry.lists_experts
    ]
    n_missing = sum(len(experts) - len(image.masks) for image in incomplete)
    if inputs.blank is None:
        _check_blanks_are_votes(images, survey)
    if n_blank or n_missing:
        log.info("%s", _assumption(inputs.blank, n_blank, n_missing))

    if inputs.blank == "empty":
        filled = {image.name: _with_all_experts(image, experts, inputs.exclude) for image in incomplete}
        return [filled.get(image.name, image) for image in images]
    if inputs.blank == "unseen":
        images = [_without_experts(image, survey.images[image.name].blank) for image in images]
        if unseen := [image.name for image in images if not image.masks]:
            log.warning(
                "Nobody has looked at %s, which are left out: %s.", count(len(unseen), "image"), listed(unseen, 5)
            )
    return [image for image in images if image.masks]


def _check_blanks_are_votes(images: Sequence[Image], survey: Survey) -> None:
    """Raise InputError if an expert has no shapes on most images that others marked, and so may not be done yet."""
    n_blank, n_marked = Counter[str | None](), Counter[str | None]()
    if not any(each.blank for each in survey.images.values()):
        return
    for image in images:
        entry, _, _, blank = survey.images[image.name]
        if not entry.lists_experts and len(blank) < len(image.masks):
            n_blank.update(blank)
            if len(image.masks) - len(blank) > 1:
                n_marked.update(expert for expert, _ in image.masks)
            else:  # the only one who drew anything has no others to be set against
                n_marked.update(blank)
    if idle := sorted(str(expert) for expert, number in n_blank.items() if 2 * number > n_marked[expert]):
        raise InputError(
            f"{listed(idle)} {'has' if len(idle) == 1 else 'have'} no shapes on most of the images that others marked "
            f"({idle[0]}: {n_blank[idle[0]]:,} of {n_marked[idle[0]]:,}). If they have not looked at those yet, "
            "give --blank unseen; if they saw nothing there, give --blank empty."
        )


def _assumption(blank: str | None, n_blank: int, n_missing: int) -> str:
    """Return the sentence that says how readings with no shapes, and missing ones, are taken."""
    saw_nothing, has_not_looked = '"saw nothing"', '"has not looked"'
    cases = [
        (n_blank, "has no shapes", has_not_looked if blank == "unseen" else saw_nothing),
        (n_missing, "has no file or entry", saw_nothing if blank == "empty" else has_not_looked),
    ]
    parts = [
        f"where an expert {case} for an image ({count(n, 'time')}), that means {meaning}"
        for n, case, meaning in cases
        if n
    ]
    sentence = "; ".join(parts)
    return f"Assumed: {sentence}. --blank changes this." if blank is None else f"As asked: {sentence}."


def _with_all_experts(image: Image, experts: Collection[str], exclude: Collection[str]) -> Image:
    """Return an image with an empty reading for each expert who has none, and is not excluded from it."""
    absent = set(experts) - {expert for expert, _ in image.masks}
    empty = (MaskFile(expert, NO_FILE) for expert in absent if not is_mask_excluded(expert, image.name, exclude))
    return image._replace(masks=tuple(sorted([*image.masks, *empty])))


def _without_experts(image: Image, experts: Collection[str]) -> Image:
    """Return an image without the readings of some experts."""
    return image._replace(masks=tuple(mask for mask in image.masks if mask.expert not in experts)) if experts else image
