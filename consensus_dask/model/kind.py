"""The rule that tells classes, whose ids mean the same to everyone, from segments, whose ids are arbitrary.

On the pixels that two experts both call foreground, it takes the ratio

    pixels with equal ids / pixels with equal ids after the best one-to-one matching of the ids.

Matching gains nothing for classes, so their ratio is near 1. Arbitrary ids are equal only by chance.

An expert who swaps or disputes classes lowers that ratio as arbitrary ids do. So masks are taken for segments only if,
besides, most of those who mark a pixel seldom give it the same id.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import contingency, group_sums, renumber
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.model.atoms import Atoms

# Between these two ratios the user is asked. A wider band asks more often, and guesses wrongly less often.
MIN_RATIO_FOR_CLASSES = 0.9
MAX_RATIO_FOR_SEGMENTS = 0.7
# A mask counts as smoothed if it has this many values between 0 and 255, and more than this share of its foreground
# is 255. Numbered objects also have many values, but the one numbered 255 seldom covers so much.
MIN_GREY_LEVELS = 16
MIN_WHITE_SHARE = 0.25
# The matching takes time in the square of the number of experts, and up to the cube of the number of ids. A sample
# is enough for a ratio, so it looks at this many experts, and at this many of each pair's largest overlaps.
MAX_EXPERTS_MATCHED = 12
MAX_OVERLAPS_MATCHED = 500


class IdAgreement(NamedTuple):
    """How far the experts' ids agree in one image.

    Attributes
    ----------
    n_equal : float
        The foreground pixels to which two experts give equal ids, summed over pairs of experts.
    n_matched : float
        The same after the best one-to-one matching of each pair's ids.
    n_marked, n_with_shared_id : float
        The pixels that at least two experts mark, and those to which at least half of them give the same id.
    foreground : frozenset of int
        Up to two of the values other than background, which is enough to tell whether the masks are binary.
    is_comparable : bool
        Whether at least two experts' masks have some foreground.
    """

    n_equal: float
    n_matched: float
    n_marked: float
    n_with_shared_id: float
    foreground: frozenset[int]
    is_comparable: bool


def measure_id_agreement(atoms: Atoms) -> IdAgreement:
    """Count the foreground pixels on which pairs of experts give equal ids, before and after matching their ids."""
    foreground = frozenset(np.unique(atoms.group_value[atoms.is_foreground])[:2].tolist())
    columns = np.unique(atoms.group_column[atoms.is_foreground])[:MAX_EXPERTS_MATCHED]  # those with any foreground
    if len(columns) < 2:
        return IdAgreement(0.0, 0.0, 0.0, 0.0, foreground, is_comparable=False)
    groups = atoms.groups[:, columns]

    first, second, shared = atoms._replace(groups=groups).overlaps(1, len(columns))
    expert_pair = atoms.group_column[first] * atoms.n_experts + atoms.group_column[second]
    # Overlaps with background get the number 0, which no pair of experts has. They sort first, and are dropped.
    expert_pair = np.where(atoms.is_foreground[first] & atoms.is_foreground[second], expert_pair, 0)
    order = np.lexsort((-shared, expert_pair))
    pair_starts = np.flatnonzero(np.diff(expert_pair[order], prepend=0))
    n_equal = n_matched = 0.0
    for overlaps in np.split(order, pair_starts)[1:]:
        largest = overlaps[:MAX_OVERLAPS_MATCHED]
        sizes = shared[largest]
        is_equal = atoms.group_value[first[largest]] == atoms.group_value[second[largest]]
        n_equal += sizes[is_equal].sum()
        n_matched += sizes.sum() if is_equal.all() else _best_matching_size(first[largest], second[largest], sizes)
    return IdAgreement(n_equal, n_matched, *_count_shared_ids(atoms, groups), foreground, is_comparable=True)


def _count_shared_ids(atoms: Atoms, groups: Ints) -> tuple[float, float]:
    """Return the pixels that two or more columns of `groups` mark, and those on which half of these share an id."""
    atom, column = np.nonzero(np.append(atoms.is_foreground, False)[groups])
    ids, _ = renumber(atoms.group_value[groups[atom, column]])
    n_marks = np.bincount(atom, minlength=len(groups))
    votes = contingency(atom, ids, np.ones(len(atom)))
    is_shared = (2 * votes.weight >= n_marks[votes.first]) & (votes.weight > 1)
    return float(atoms.sizes[n_marks > 1].sum()), float(atoms.sizes[np.unique(votes.first[is_shared])].sum())


def _best_matching_size(first: Ints, second: Ints, shared: Floats) -> float:
    """Return the most pixels that a one-to-one matching covers, where `first[i]` and `second[i]` share `shared[i]`."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and binary masks never need it

    row, first_groups = renumber(first)
    column, second_groups = renumber(second)
    table = np.zeros((len(first_groups), len(second_groups)))
    table[row, column] = shared
    return float(table[linear_sum_assignment(table, maximize=True)].sum())


def find_smoothed_masks(atoms: Atoms) -> list[int]:
    """Return the input positions of the masks that look like a blurred binary mask: much 255, and many greys."""

    def sum_by_expert(by_group: Floats | Bools) -> Floats:
        """Sum an array of shape (n_groups,) over each expert's groups."""
        return group_sums(atoms.group_column, by_group, atoms.n_experts)

    foreground_size = atoms.sum_by_group(atoms.sizes) * atoms.is_foreground
    value = atoms.group_value
    is_grey = (value > 0) & (value < 255)
    has_many_greys = sum_by_expert(is_grey) >= MIN_GREY_LEVELS
    fits_8_bits = sum_by_expert(~is_grey & (value % 255 != 0)) == 0
    has_much_white = sum_by_expert(foreground_size * (value == 255)) > MIN_WHITE_SHARE * sum_by_expert(foreground_size)
    return sorted(atoms.expert_of_column[has_many_greys & fits_8_bits & has_much_white].tolist())


def is_binary(sample: Iterable[IdAgreement]) -> bool:
    """Tell whether no image of the sample has more than one foreground value."""
    return all(len(image.foreground) < 2 for image in sample)


def decide_kind(sample: list[IdAgreement]) -> tuple[str, str]:
    """Return "classes" or "segments" for a sample of images, and the reason in words.

    Raise InputError, which asks the user for the kind, if the sample could be either.
    """
    if is_binary(sample):
        return "classes", "the masks are binary"
    if not any(image.is_comparable for image in sample):
        return "classes", "only one expert marks anything, so the values are kept"
    advice = "Give the kind: 'classes' if an id means the same to every expert, 'segments' if ids are arbitrary."
    n_matched = sum(image.n_matched for image in sample)
    if not n_matched:
        raise InputError(f"no two experts mark the same pixel, so their ids can't be compared. {advice}")
    ratio = sum(image.n_equal for image in sample) / n_matched
    reason = f"the experts' ids agree {ratio:.0%} as often as under their best matching"
    if MAX_RATIO_FOR_SEGMENTS < ratio < MIN_RATIO_FOR_CLASSES:
        raise InputError(f"{reason}, which could mean either kind of mask. {advice}")
    if ratio >= MIN_RATIO_FOR_CLASSES:
        return "classes", reason
    share = sum(image.n_with_shared_id for image in sample) / sum(image.n_marked for image in sample)
    if share > MAX_RATIO_FOR_SEGMENTS:
        raise InputError(
            f"at least half of the experts give the same id to {share:.0%} of the marked pixels, while some give "
            f"others, as they would if they swapped or disputed classes. {advice}"
        )
    return "segments", reason
