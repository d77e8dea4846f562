"""Agreement between each two experts, and what follows from it alone: an image's dispute, and its outliers.

Two masks agree by the Dice coefficient 2 |A ∩ B| / (|A| + |B|), from pixel counts that are summed over all classes but
background. The ids of segments are first matched one to one. Only pixels that both experts saw count.
"""

import math
from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import safe_divide
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms
from consensus_dask.model.classes import ClassVotes
from consensus_dask.model.matching import best_matching

# An expert is an outlier below this share of the median expert's IoU with the closer half of the others. A higher share
# drops careless masks more surely, and more often a sound one. Set on crowd workers' outlines: see
# docs/explanation/benchmarks.md.
MIN_SHARE_OF_MEDIAN = 0.75
# Both bound the memory of one step, at the cost of more steps. Neither affects the result.
ATOMS_PER_BATCH = 2**12
VOTES_PER_BATCH = 2**18
NO_PARTNER = -2  # which is no group, and not NO_VOTE


class PairCounts(NamedTuple):
    """The counts behind the agreement of each two experts, as symmetric arrays of shape (n_experts, n_experts).

    `shared` is twice the size of their intersection, and `total` the sum of their sizes. `have_met` tells
    whether two different experts saw any of the same pixels.
    """

    shared: Floats
    total: Floats
    have_met: Bools

    @property
    def agreement(self) -> Floats:
        """The share that each two experts have in common: 1 if neither has anything, and NaN if they never met."""
        return np.where(self.have_met, safe_divide(self.shared, self.total, 1.0), np.nan)

    def among(self, columns: Ints) -> PairCounts:
        """Return the counts of these experts only, in this order."""
        chosen = columns[:, None], columns
        return PairCounts(self.shared[chosen], self.total[chosen], self.have_met[chosen])

    def without(self, is_left_out: Bools) -> PairCounts:
        """Return the same counts, as if some experts had met nobody."""
        return self._replace(have_met=self.have_met & ~is_left_out & ~is_left_out[:, None])

    def mean_by_expert(self) -> tuple[Floats, Floats]:
        """Return each expert's mean agreement with those they met, and the summed `total` that lies behind it."""
        summed = np.nansum(self.agreement, axis=1)
        return safe_divide(summed, self.have_met.sum(axis=1), np.nan), (self.total * self.have_met).sum(axis=1)

    @property
    def dispute(self) -> float:
        """One minus the mean agreement of all pairs, or NaN if no two experts met."""
        n_pairs = int(self.have_met.sum())
        return 1 - math.fsum(self.agreement[self.have_met]) / n_pairs if n_pairs else np.nan


def _have_met(atoms: Atoms) -> Bools:
    """Return, for each two different experts, whether they saw any of the same pixels."""
    are_different = ~np.eye(atoms.n_experts, dtype=bool)
    if not atoms.has_gaps:
        return are_different
    votes = (atoms.groups != NO_VOTE).astype(np.float32)
    have_met: Bools = (votes.T @ votes > 0) & are_different
    return have_met


def count_class_pairs(votes: ClassVotes) -> PairCounts:
    """Count, for each two experts, the pixels to which they give the same class other than background."""
    shape = (votes.atoms.n_experts, votes.atoms.n_experts)
    intersection = np.zeros(shape)
    size = np.zeros(shape)  # size[a, b] is how much of a's foreground b saw
    in_foreground = np.flatnonzero(votes.is_foreground[votes.candidate_class])
    for start in range(0, len(in_foreground), ATOMS_PER_BATCH):
        batch = in_foreground[start : start + ATOMS_PER_BATCH]
        atom = votes.candidate_atom[batch]
        given = votes.labels[atom]
        gives_class = (given == votes.candidate_class[batch, None]).astype(float)
        pixels = (gives_class * votes.atoms.sizes[atom, None]).T
        intersection += pixels @ gives_class
        size += pixels @ (given != NO_VOTE).astype(float)
    return PairCounts(2 * intersection, size + size.T, _have_met(votes.atoms))


class SegmentPairs(NamedTuple):
    """How each two experts' segments correspond.

    Attributes
    ----------
    pixels : PairCounts
        The pixels that they share after the best one-to-one matching of their ids.
    objects : PairCounts
        The objects that match at an IoU above one half, whose `agreement` is the object F1.
    partner : (n_groups, n_experts) array
        The group of each expert that a group is matched with, or NO_PARTNER.
    """

    pixels: PairCounts
    objects: PairCounts
    partner: Array


def count_segment_pairs(atoms: Atoms) -> SegmentPairs:
    """Match the segments of each two experts, and count the pixels and the objects that they share.

    Two objects with an IoU above one half belong to a best matching, and most are found by a guess: that an object's
    partners are those that hold its largest atom. Only the objects that this leaves need all their overlaps counted.
    """
    n_experts, column_of, is_object = atoms.n_experts, atoms.group_column, atoms.is_foreground
    groups = np.ascontiguousarray(atoms.groups)
    seen = np.broadcast_to(atoms.sum_by_group(atoms.sizes)[:, None], (atoms.n_groups, n_experts))
    if atoms.has_gaps:  # For each group and other expert, only the pixels that this expert saw count.
        seen = seen - _overlaps_with_guesses(groups, atoms.sizes, np.full(seen.shape, NO_VOTE, np.int32), False)
    guess = groups[_largest_atoms(groups, atoms.sizes, atoms.n_groups)]
    partner = np.full(guess.shape, NO_PARTNER, np.int32)
    # Four tables: shared pixels, all pixels, shared objects and all objects. Each is added to its transpose at the end.
    sums = np.zeros((4, n_experts, n_experts))
    with_guess = _overlaps_with_guesses(groups, atoms.sizes, guess, True)
    is_open = _match_guesses(guess, with_guess, seen, column_of, is_object, partner, sums)

    columns = np.unique(column_of[is_open.any(axis=1)])
    batch_size = VOTES_PER_BATCH // groups.size + 1
    for start in range(0, len(columns), batch_size):
        tables = [atoms.overlaps_with(groups[:, column], is_open) for column in columns[start : start + batch_size]]
        first, second, shared = map(np.concatenate, zip(*tables, strict=True))
        is_edge = is_object[second] & (partner[second, column_of[first]] == NO_PARTNER)
        first, second, shared = first[is_edge], second[is_edge], shared[is_edge]
        is_matched = best_matching(first * n_experts + column_of[second], second * n_experts + column_of[first], shared)
        partner[first[is_matched], column_of[second[is_matched]]] = second[is_matched]
        partner[second[is_matched], column_of[first[is_matched]]] = first[is_matched]
        is_close = 3 * shared > seen[first, column_of[second]] + seen[second, column_of[first]]  # I / (A + B - I) > 1/2
        for total, values in ((sums[0], 2 * shared * is_matched), (sums[2], 2.0 * is_close)):
            np.add.at(total, (column_of[first], column_of[second]), values)
    shared_pixels, pixels, shared_objects, objects = sums + sums.transpose(0, 2, 1)
    have_met = _have_met(atoms)
    return SegmentPairs(
        PairCounts(shared_pixels, pixels, have_met), PairCounts(shared_objects, objects, have_met), partner
    )


@kernel
def _largest_atoms(groups: Array, sizes: Floats, n_groups: int) -> Ints:
    """Return the index of each group's largest atom."""
    largest, size = np.zeros(n_groups + 1, np.int64), np.zeros(n_groups + 1)  # the last is for NO_VOTE
    for atom in range(len(groups)):
        for column in range(groups.shape[1]):
            if sizes[atom] > size[groups[atom, column]]:
                largest[groups[atom, column]], size[groups[atom, column]] = atom, sizes[atom]
    return largest[:-1]


@kernel
def _overlaps_with_guesses(groups: Array, sizes: Floats, guess: Array, only_earlier: bool) -> Floats:
    """Return how many of a group's pixels have `guess[group, column]` in each column, or `only_earlier` ones."""
    shared = np.zeros(guess.shape)
    for atom in range(len(groups)):
        size = sizes[atom]
        for own in range(groups.shape[1]):
            if groups[atom, own] != NO_VOTE:
                group = np.uint32(groups[atom, own])
                for column in range(own if only_earlier else groups.shape[1]):
                    shared[group, column] += size if groups[atom, column] == guess[group, column] else 0.0
    return shared


@kernel
def _match_guesses(
    guess: Array, shared: Floats, seen: Floats, column_of: Ints, is_object: Bools, partner: Array, sums: Floats
) -> Bools:
    """Make `partner`s of each object and its `guess` in an earlier column if their IoU is above one half.

    Add these matches and all objects to the `sums` of `count_segment_pairs`. Return a mask of the objects and earlier
    columns that have no match yet.
    """
    is_open = np.zeros(guess.shape, np.bool_)
    for group in range(len(guess)):
        own = column_of[group]
        for column in range(guess.shape[1] * is_object[group]):
            if column == own or seen[group, column] == 0:
                continue
            sums[1, own, column] += seen[group, column]
            sums[3, own, column] += 1
            if column < own:
                other = guess[group, column]
                is_pair = other != NO_VOTE and is_object[other]
                if is_pair and 3 * shared[group, column] > seen[group, column] + seen[other, own]:
                    partner[group, column], partner[other, own] = other, group
                    sums[0, own, column] += 2 * shared[group, column]
                    sums[2, own, column] += 2
                else:
                    is_open[group, column] = True
    return is_open


def find_inliers(pairs: PairCounts) -> Bools:
    """Return, for each expert, whether their mask is close enough to most of the others' to take part in a vote.

    An expert's closeness is the IoU that they reach with enough others to make half of all experts. So a minority that
    agrees only with itself is no closer for that. Empty masks are close to each other only if they are a majority,
    since what half of the experts drew is kept. At least half of the experts always remain.
    """
    dice, n_met = pairs.agreement, pairs.have_met.sum(axis=1)
    if n_met.max() < 2:
        return np.ones(len(dice), bool)
    are_empty = pairs.have_met & (pairs.total == 0)
    dice[are_empty & (2 * are_empty.sum(axis=1) < n_met)[:, None]] = 0
    falling_iou = -np.sort(-dice / (2 - dice), axis=1)  # NaN comes last
    closeness = falling_iou[np.arange(len(dice)), np.maximum(n_met // 2 - 1, 0)]
    is_inlier: Bools = ~(closeness < MIN_SHARE_OF_MEDIAN * np.median(closeness[n_met > 0]))
    return is_inlier
