"""How far the experts agree with a consensus, and how many of them a quorum asks for."""

from fractions import Fraction

import numpy as np

from consensus_dask.core.grouping import group_argmax, group_sums, safe_divide
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms
from consensus_dask.options.quorum import Quorum

TWO_EXPERTS_NOTE = "Two experts alone can't be ranked: nothing tells which of them is right."


def segment_confidence(atoms: Atoms, groups: Ints, sizes: Floats, labels: Ints) -> Floats:
    """Return, for each row of `groups`, the share of its voting experts who agree with the consensus `labels`.

    An expert agrees where their group and the row's segment are each other's best match by IoU. Label 0 is background,
    and if the consensus has any, it matches the experts' background and nothing else. `groups` has shape
    (n_rows, n_experts), and `sizes`, `labels` and the result have shape (n_rows,).
    """
    segment, group, intersection = atoms._replace(groups=groups, sizes=sizes).overlaps_with(labels)
    # A segment is measured separately for each expert, since only the pixels that the expert saw count.
    segment_and_expert = segment * atoms.n_experts + atoms.group_column[group]
    segment_size = group_sums(segment_and_expert, intersection)[segment_and_expert]
    group_size = group_sums(group, intersection)[group]
    has_no_background = labels.all()
    is_match = ((segment > 0) == atoms.is_foreground[group]) | has_no_background
    iou = is_match * intersection / (segment_size + group_size - intersection)
    for side in (segment_and_expert, group):
        best_entry = group_argmax(side, iou, int(side.max(initial=0)) + 1)
        is_match &= best_entry[side] == np.arange(len(side))
    segment_of_group = np.full(atoms.n_groups + 1, -1)  # the last is for NO_VOTE
    segment_of_group[group[is_match]] = segment[is_match]
    return share_agreeing(np.ascontiguousarray(groups), segment_of_group, labels.astype(np.int64, copy=False))


@kernel
def share_agreeing(groups: Array, segment_of_group: Ints, labels: Ints) -> Floats:
    """Return the share of each row's votes that are for a group whose segment is the row's label, or 0 without any."""
    shares = np.empty(len(groups), np.float64)
    for row in range(len(groups)):
        n_votes = n_agreeing = 0
        for column in range(groups.shape[1]):
            n_votes += groups[row, column] != NO_VOTE
            n_agreeing += segment_of_group[groups[row, column]] == labels[row]
        shares[row] = n_agreeing / max(n_votes, 1)
    return shares


def count_pair_agreement(
    n_items: Floats, entry_squares: Floats, group_squares: Floats, segment_squares: Floats
) -> tuple[Floats, Floats]:
    """Return how many pairs of items each expert treats as the consensus does, and how many pairs the expert saw.

    Both results have shape (2, n_experts): row 0 counts the pairs that the consensus splits, and row 1 those that it
    keeps together. No pair is visited. The counts follow from each expert's contingency table with the consensus: from
    its total, and the summed squares of its entries, of the expert's group sizes and of the consensus's segment sizes.
    """
    agreeing = np.array([n_items**2 - group_squares - segment_squares + entry_squares, entry_squares - n_items])
    total = np.array(np.broadcast_arrays(n_items**2 - segment_squares, segment_squares - n_items))
    return agreeing / 2, total / 2  # the squares count each pair in both orders


def scores_from_pair_counts(agreeing: Floats, total: Floats) -> dict[str, Floats]:
    """Return each expert's reliability, fineness, theta0 and theta1, from the counts of `count_pair_agreement`.

    theta0 is the probability of splitting a pair that belongs apart, and theta1 of keeping one that belongs together.
    """
    theta0, theta1 = safe_divide(agreeing, total, 1.0)
    return {"reliability": theta0 + theta1 - 1, "fineness": theta0 - theta1, "theta0": theta0, "theta1": theta1}


def votes_needed(quorum: Quorum, n_looked: Ints) -> Ints:
    """Return the least number of votes that meets the quorum, for each number of experts who looked."""
    if isinstance(quorum, int):
        return n_looked * 0 + quorum
    share = Fraction(quorum.removesuffix("%")) / 100
    rounded_up: Ints = -(-n_looked * share.numerator // share.denominator)
    return rounded_up.clip(1)
