"""Merging clusters so as to lose the least information about the members' labels.

Each step merges the two clusters that lower Σ over the members of (its weight) × I(the cluster; its group) least. That
is the agglomerative information bottleneck of Slonim and Tishby (NIPS, 1999). Unlike a tree of similarities, it would
rather merge two small clusters that have nothing in common than two large ones that touch.
"""

import numpy as np
from scipy import sparse
from scipy.special import entr

from consensus_dask.core.grouping import group_sums, renumber
from consensus_dask.core.types import Floats, Ints
from consensus_dask.ensemble.table.counts import CountTable
from consensus_dask.ensemble.table.groups import Groups


def merge_by_information(counts: CountTable, groups: Groups, member_weights: Floats, k: int) -> Ints:
    """Return the new cluster, out of `k`, of each cluster in a table of clusters × groups."""
    entries, n_clusters = sparse.coo_array(counts), counts.shape[0]
    is_real = groups.is_real[entries.col]
    cluster, group = entries.row[is_real].astype(np.int64), entries.col[is_real].astype(np.int64)
    count, member = entries.data[is_real], groups.member[group]
    by_member = group_sums(cluster * groups.n_members + member, count, n_clusters * groups.n_members)
    by_member = by_member.reshape(n_clusters, -1)
    merged_into = np.arange(n_clusters)

    def loss_with(own: int) -> Floats:
        """Return the information that is lost by merging the cluster `own` with each other current cluster."""
        now = merged_into[cluster]
        in_own = group_sums(group, count * (now == own), groups.n_groups)
        is_shared = in_own[group] > 0
        cell, keys = renumber(now[is_shared] * groups.n_groups + group[is_shared])
        other, shared = np.divmod(keys, groups.n_groups)
        in_common = _mixing(in_own[shared], group_sums(cell, count[is_shared])) * member_weights[groups.member[shared]]
        information = _mixing(by_member[own], by_member) @ member_weights - group_sums(other, in_common, n_clusters)
        is_candidate = (merged_into == np.arange(n_clusters)) & (merged_into != own)
        # The loss is rounded so that the order of the members settles no tie.
        return np.where(is_candidate, information.round(6), np.inf)

    loss = np.array(list(map(loss_with, range(n_clusters))))
    for _ in range(n_clusters - k):
        kept, absorbed = divmod(int(loss.argmin()), n_clusters)
        merged_into[merged_into == absorbed] = kept
        by_member[kept] += by_member[absorbed]
        loss[absorbed] = loss[:, absorbed] = np.inf
        loss[kept] = loss[:, kept] = loss_with(kept)
    return renumber(merged_into)[0]


def _mixing(first: Floats, second: Floats) -> Floats:
    """Return the entropy, summed over the items, of which of two sets with these sizes an item is from."""
    return np.asarray(entr(first) + entr(second) - entr(first + second))
