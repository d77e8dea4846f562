"""Weights for the members and their groups, from how the members agree on the items that both saw.

    weight of a member         = min(2 × its nestedness / the best member's, 1) ³
    reproducibility of a group = the mean, over the other members, of (its IoU with their best match) ^ MATCH_POWER
    cohesion of a group        = the share of its pairs that the other members join too

Members differ in one of three ways. Graph and density methods return the same groups again and again, and split
a large cluster differently each time, so a group counts by its reproducibility. Runs of k-means *tile* the data with
groups that never recur, so a group counts by its cohesion, and a small one more, much as in Huang, Wang and Lai,
"Locally weighted ensemble clustering" (IEEE Transactions on Cybernetics, 2018). Where labels are only noisy,
as a crowd's are, no group is better than another, and all count alike.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.grouping import contingency, group_argmax, group_sums, safe_divide
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.groups import Groups, in_unseen_group

# These were set on the sets that docs/explanation/benchmarks.md calls the tuning half, and on generated ensembles.
# A higher power counts only nearly exact matches. From 4 to 16 the results differ little.
MATCH_POWER = 10
# Every group gets this share of the mean reproducibility besides its own, since noise spoils a rare cluster's.
BASE_SHARE = 0.1
# Below this mean reproducibility, groups seldom recur. Pools of k-means have under 0.08, and runs of Leiden over 0.15.
MIN_REPRODUCIBILITY = 0.11
# Below this share, only noise keeps groups from recurring. Pools of k-means have over 0.07, noisy copies under 0.02.
MIN_SPLIT_SHARE = 0.045
# A tile's weight is divided by its size to this power. More pushes harder towards clusters of one size.
TILE_SIZE_POWER = 1.5
# Each member is compared with peers who cast at most this many votes an item. All pairs would take quadratic time.
MAX_PEER_VOTES = 48
MIN_WEIGHT = 1e-6  # keeps a member or a group at chance level as a tie-breaker, and no more than that
# Members show structure if they are this nested on average, or exceed chance by so many standard deviations.
MIN_NESTEDNESS, MIN_Z_SCORE = 0.1, 4


class Weights(NamedTuple):
    """How far to trust each `member` (n_members,) and each `group` (n_groups,), whose weight includes its member's.

    `are_tiles` says that groups seldom recur, and `has_structure` that the members agree more than by chance.
    """

    member: Floats
    group: Floats
    are_tiles: bool = False
    has_structure: bool = True

    @classmethod
    def equal(cls, groups: Groups) -> Weights:
        """Return weights by which every member and group counts alike."""
        return cls(np.ones(groups.n_members), np.ones(groups.n_groups), are_tiles=True)


class Overlaps(NamedTuple):
    """An entry for each two groups of different members that share items, with the `size` of that overlap.

    `own_size` and `peer_size` are the groups' sizes among the items that both members saw.
    """

    group: Ints
    peer_group: Ints
    size: Floats
    own_size: Floats
    peer_size: Floats


def canonical_order(row_groups: Array, sizes: Floats) -> Ints:
    """Return an order of the members that follows from their content alone, so that their own order changes nothing."""
    group_size = group_sums(row_groups.ravel().astype(np.int64), sizes.repeat(row_groups.shape[1]))
    return np.argsort(np.random.default_rng(0).random(len(sizes)) @ group_size[row_groups], kind="stable")


def estimate_weights(row_groups: Array, sizes: Floats, groups: Groups) -> Weights:
    """Estimate the weights from some distinct rows (n_rows, n_members), which stand for `sizes` items each."""
    overlaps = _find_overlaps(row_groups, sizes, groups)
    nestedness, z_score = _compare_members(overlaps, groups)
    member = safe_divide(2 * nestedness, np.full(groups.n_members, nestedness.max()), 1.0).clip(0, 1) ** 3
    member = member.clip(MIN_WEIGHT)
    size = group_sums(row_groups.ravel().astype(np.int64), sizes.repeat(groups.n_members), groups.n_groups)
    of_member = member[groups.member]

    reproducibility, mean_reproducibility = _reproducibility(overlaps, groups, size * of_member * groups.is_real)
    do_recur = mean_reproducibility >= MIN_REPRODUCIBILITY
    if are_tiles := groups.are_tiles or (not do_recur and _split_share(overlaps, groups) >= MIN_SPLIT_SHARE):
        is_joined = groups.is_real[overlaps.peer_group]
        joined = group_sums(overlaps.group, overlaps.size * (overlaps.size - 1) * is_joined, groups.n_groups)
        seen = group_sums(overlaps.group, overlaps.size * (overlaps.own_size - 1), groups.n_groups)
        weight = ((joined + 1) / (seen + 1)) ** 2 / np.maximum(groups.size, 1) ** TILE_SIZE_POWER
    else:
        weight = reproducibility + BASE_SHARE * mean_reproducibility if do_recur else np.ones(groups.n_groups)
    has_structure = bool(nestedness.mean() >= MIN_NESTEDNESS or z_score >= MIN_Z_SCORE)
    return Weights(member, weight * of_member, are_tiles, has_structure)


def _find_overlaps(row_groups: Array, sizes: Floats, groups: Groups) -> Overlaps:
    """Count the overlaps of every member's groups with those of some peers. Noise counts as a group here."""
    is_seen, order = ~in_unseen_group(row_groups), canonical_order(row_groups, sizes)
    is_peer = np.zeros(groups.n_members, bool)
    is_peer[order] = np.cumsum(is_seen.mean(axis=0)[order]) <= MAX_PEER_VOTES

    def indicator(is_wanted: Array, values: Floats) -> sparse.csr_array[np.float64, tuple[int, int]]:
        row, member = np.nonzero(is_wanted)
        return sparse.csr_array((values[row], (row, row_groups[row, member])), (len(sizes), groups.n_groups))

    table = (indicator(is_seen, sizes).T @ indicator(is_seen & is_peer, np.ones(len(sizes)))).tocoo()
    is_other = groups.member[table.row] != groups.member[table.col]
    group = table.row[is_other].astype(np.int64)
    peer_group = table.col[is_other].astype(np.int64)
    size = table.data[is_other]
    own, peer = contingency(group, groups.member[peer_group], size), contingency(peer_group, groups.member[group], size)
    return Overlaps(group, peer_group, size, own.weight[own.pair], peer.weight[peer.pair])


def _compare_members(overlaps: Overlaps, groups: Groups) -> tuple[Floats, float]:
    """Return each member's nestedness with its peers, and by how many standard deviations all exceed chance.

    Nestedness is the share of the pairs joined by the finer of two members that the other joins too, adjusted for
    chance: 1 if one refines the other, and near 0 if they are independent. It is 1 for a member that met no peer.
    """
    comparisons = contingency(groups.member[overlaps.group], groups.member[overlaps.peer_group], overlaps.size)
    is_real, is_peer_real = groups.is_real[overlaps.group], groups.is_real[overlaps.peer_group]

    def n_pairs(partners: Floats) -> Floats:
        return group_sums(comparisons.pair, overlaps.size * partners, len(comparisons.weight)) / 2

    own, peer = n_pairs((overlaps.own_size - 1) * is_real), n_pairs((overlaps.peer_size - 1) * is_peer_real)
    by_chance = safe_divide(own * peer, comparisons.weight * (comparisons.weight - 1) / 2, 0.0)
    excess = n_pairs((overlaps.size - 1) * (is_real & is_peer_real)) - by_chance
    max_excess = np.minimum(own, peer) - by_chance
    # A comparison counts by its items, so that few shared ones decide nothing.
    weight = comparisons.weight * (max_excess > 1e-9)
    nestedness = group_sums(comparisons.first, weight * safe_divide(excess, max_excess, 0.0), groups.n_members)
    nestedness = safe_divide(nestedness, group_sums(comparisons.first, weight, groups.n_members), 1.0)
    return nestedness, float(excess.sum() / np.sqrt(2 * by_chance.sum() + 1))  # each comparison is made from both sides


def _reproducibility(overlaps: Overlaps, groups: Groups, importance: Floats) -> tuple[Floats, float]:
    """Return each group's reproducibility, and their mean by `importance`. A group that no peer saw gets that mean."""
    comparisons = contingency(overlaps.group, groups.member[overlaps.peer_group], overlaps.size)
    # One shared item shows nothing, so each size counts the items besides one; unless a member left that item alone.
    is_alone = groups.size == 1
    iou = safe_divide(overlaps.size - 1, overlaps.own_size + overlaps.peer_size - overlaps.size - 1, 0.0)
    iou[is_alone[overlaps.group] & is_alone[overlaps.peer_group]] = 1
    weight = comparisons.weight - 1 + is_alone[comparisons.first]
    best = np.zeros(len(comparisons.weight))
    np.maximum.at(best, comparisons.pair, iou * groups.is_real[overlaps.peer_group])
    matched = group_sums(comparisons.first, weight * best**MATCH_POWER, groups.n_groups)
    compared = group_sums(comparisons.first, weight, groups.n_groups)
    importance = importance * (compared > 0)
    reproducibility = safe_divide(matched, compared, 0.0)
    mean = float(reproducibility @ importance / importance.sum()) if importance.any() else 1.0
    return np.where(compared > 0, reproducibility, mean), mean


def _split_share(overlaps: Overlaps, groups: Groups) -> float:
    """Return the share of the pairs that two members join, beyond chance, outside each group's best match.

    A peer that tiles the data cuts a group into a few large parts, where noise would scatter it over all groups.
    """
    matches = contingency(overlaps.group, groups.member[overlaps.peer_group], overlaps.size)
    members = contingency(groups.member[overlaps.group], groups.member[overlaps.peer_group], overlaps.size)
    joined_by_peer = group_sums(members.pair, overlaps.size * (overlaps.peer_size - 1))
    chance = safe_divide(joined_by_peer, members.weight * (members.weight - 1), 0.0)[members.pair]
    best = group_argmax(matches.pair, overlaps.size, len(matches.weight))
    joined = group_sums(matches.pair, overlaps.size * (overlaps.size - 1))
    in_best = overlaps.size[best] * (overlaps.size[best] - 1)
    rest = matches.weight - overlaps.size[best]
    # A large group counts by its items, and not by its pairs.
    per_item = groups.is_real[matches.first] / matches.weight
    excess = joined - in_best - rest * (rest - 1) * chance[best]
    return float(excess @ per_item) / max(float(joined @ per_item), 1e-300)
