"""Each expert against a vote of the others, which that expert has no part in.

Only the `is_voter` experts vote, so that outliers don't lower the others' scores. A tie is shared equally between the
tied answers, which makes an even number of others no stricter and no kinder than an odd one.
"""

import numpy as np

from consensus_dask.core.grouping import safe_divide
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms
from consensus_dask.model.classes import ClassVotes
from consensus_dask.model.pairs import NO_PARTNER


def confusions_with_others(votes: ClassVotes, is_voter: Bools) -> Floats:
    """Return pixel counts as [expert, the class that the others vote for, the class that the expert gives]."""
    counts = np.zeros((votes.atoms.n_experts, votes.n_classes, votes.n_classes))
    first_candidate = np.searchsorted(votes.candidate_atom, np.arange(len(votes.labels) + 1))
    _add_confusions(votes.labels, votes.atoms.sizes, is_voter, first_candidate, votes.candidate_class, counts)
    return counts


@kernel
def _add_confusions(
    labels: Array, sizes: Floats, is_voter: Bools, first_candidate: Ints, candidate_class: Ints, counts: Floats
) -> None:
    """Add each atom's pixels to `counts[expert, the others' commonest class, the expert's class]`, for every expert.

    `n_votes` has the voters' votes on the current atom, and is zero for every class between atoms.
    """
    n_votes = np.zeros(counts.shape[1], np.int64)
    for atom in range(len(labels)):
        classes = candidate_class[first_candidate[atom] : first_candidate[atom + 1]]
        for expert, given in enumerate(labels[atom]):
            if given != NO_VOTE:
                n_votes[given] += is_voter[expert]
        for expert, given in enumerate(labels[atom]):
            if given == NO_VOTE:
                continue
            n_votes[given] -= is_voter[expert]
            most, n_tied = 0, 0
            for label in classes:
                if n_votes[label] > most:
                    most, n_tied = n_votes[label], 0
                n_tied += n_votes[label] == most
            for label in classes:
                if n_votes[label] == most and most > 0:
                    counts[expert, label, given] += sizes[atom] / n_tied
            n_votes[given] += is_voter[expert]
        for label in classes:
            n_votes[label] = 0


def segment_overlaps_with_others(atoms: Atoms, partner: Array, is_voter: Bools) -> Floats:
    """Return three rows with a column for each expert: the pixels that are `shared`, the `total`, and those compared.

    The first two are as in `PairCounts`. A pixel is shared if most of the others put it in the group that is the
    `partner` of the expert's own.

    Dice leaves out the background, on which anyone would agree. Whole partitions have none, and even a mask of one
    segment would share much with them. There, what chance would give is taken off both counts, as in Cohen's κ.
    """
    partner = partner if is_voter.all() else np.where(is_voter, partner, NO_PARTNER)
    sums = _count_overlaps(np.ascontiguousarray(atoms.groups), atoms.sizes, atoms.is_foreground, partner, is_voter)
    if atoms.is_foreground.all():
        sums[:2] = (sums[:2] - sums[1] * _chance_agreement(atoms, is_voter)).clip(0)
    return sums


def _chance_agreement(atoms: Atoms, is_voter: Bools) -> Floats:
    """Return the share of the pixels that each expert would have in common with another voter, were they unrelated.

    The best matching would then pair their segments in order of size.
    """
    sizes = atoms.sum_by_group(atoms.sizes)
    shares = np.zeros((atoms.n_experts, np.bincount(atoms.group_column).max(initial=0)))
    for column, row in enumerate(shares):
        own = np.sort(sizes[atoms.group_column == column])[::-1]
        row[: len(own)] = own / own.sum()
    is_other = is_voter & shares.any(axis=1) & ~np.eye(atoms.n_experts, dtype=bool)
    return safe_divide((shares @ shares.T * is_other).sum(axis=1), is_other.sum(axis=1), 0.0)


@kernel
def _count_overlaps(groups: Ints, sizes: Floats, is_foreground: Bools, partner: Array, is_voter: Bools) -> Floats:
    """Sum the rows of `segment_overlaps_with_others` over the atoms."""
    n_experts = groups.shape[1]
    sums = np.zeros((3, n_experts))
    for atom in range(len(groups)):
        n_seen = n_foreground = 0
        for expert in range(n_experts):
            if is_voter[expert] and groups[atom, expert] != NO_VOTE:
                n_seen += 1
                n_foreground += is_foreground[groups[atom, expert]]
        for expert in range(n_experts):
            group, n_others = groups[atom, expert], n_seen - is_voter[expert]
            if group == NO_VOTE or n_others == 0:
                continue
            n_agreeing = np.int32(0)  # so narrow that many experts are compared at once
            for other in range(n_experts):
                n_agreeing = np.int32(n_agreeing + (partner[np.uint32(group), other] == groups[atom, other]))
            others_foreground = n_foreground - (is_voter[expert] & is_foreground[group])
            sums[0, expert] += sizes[atom] * 2 * _outcome(int(n_agreeing), n_others)
            sums[1, expert] += sizes[atom] * (is_foreground[group] + _outcome(others_foreground, n_others))
            sums[2, expert] += sizes[atom]
    return sums


@kernel
def _outcome(n_in_favour: int, n_voters: int) -> float:
    """Return 1 for a vote that is won, 0 for one that is lost, and one half for a tie."""
    return 0.5 * (2 * n_in_favour >= n_voters) + 0.5 * (2 * n_in_favour > n_voters)
