"""A latent class model of a table of labels: given an item's cluster, each member picks a group independently.

    P(g | c) = (1 - SMOOTHING) × p[c, g] + SMOOTHING × q[g],

where p[c, g] is the share of cluster c that g's member puts in group g, and q[g] is that share among all items. A
cluster's *profile* is its row of p. Noise and missing labels are no evidence for any cluster.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import group_sums
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.ensemble.table.counts import cluster_of_entries, count_table
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.ensemble.table.rows import gets_cluster
from consensus_dask.ensemble.table.sample import AtomSample
from consensus_dask.ensemble.table.votes import VoteTable, sum_votes

# Both constants were set on generated ensembles.
# Less smoothing lets one unexpected group rule a cluster out, and more blurs the differences between profiles.
SMOOTHING = 0.1
# A row is an outlier if it fits its cluster less than this share of the cluster's mean fit. A higher share finds rare
# clusters more readily, and spends more of the next sample on rows that are only noisy.
OUTLIER_FIT_SHARE = 1 / 3


class Profiles(NamedTuple):
    """A fitted latent class model, which tells an item's cluster from the groups that the members put it in.

    A member is an input clustering, and a group is one of its clusters. The module's docstring defines p and q.

    Attributes
    ----------
    shares
        The profiles p.
    evidence
        What being in a group adds to a cluster's score: the member's weight times log(P(g | c) / (SMOOTHING × q[g])).
        The divisor is the same for all clusters, and makes the table sparse.
    log_sizes : array of shape (n_clusters,)
        The logarithm of each cluster's size, which serves as its prior.
    mean_fit : array of shape (n_clusters,)
        The mean `goodness_of_fit` of each cluster's own items.
    """

    shares: VoteTable
    evidence: VoteTable
    log_sizes: Floats
    mean_fit: Floats

    @classmethod
    def fit(cls, sample: AtomSample, labels: Ints, groups: Groups, member_weight: Floats) -> Profiles:
        """Estimate the model from a sample of distinct rows whose clusters are `labels`, and return it.

        `groups` describes the groups of all members (input clusterings). `member_weight` has the shape (n_members,).
        """
        cluster_sizes = group_sums(labels, sample.sizes)
        shares = count_table((len(cluster_sizes), groups.n_groups), sample.row_groups, labels, sample.sizes)
        shares.data *= groups.is_real[shares.indices]
        shares.eliminate_zeros()
        cluster, group, overlap = cluster_of_entries(shares), shares.indices, shares.data
        cluster_and_member = cluster * groups.n_members + groups.member[group]
        shares.data = overlap / group_sums(cluster_and_member, overlap)[cluster_and_member]

        overall_share = groups.size[group] / groups.sum_by_member(groups.size * groups.is_real)[groups.member[group]]
        evidence = shares.copy()
        evidence.data = member_weight[groups.member[group]] * np.log1p(
            (1 - SMOOTHING) / SMOOTHING * shares.data / overall_share
        )
        mean_fit = group_sums(cluster, overlap * shares.data) / group_sums(cluster, overlap)
        return cls(VoteTable.of(shares), VoteTable.of(evidence), np.log(cluster_sizes), mean_fit)

    def predict(self, row_groups: Array) -> Ints:
        """Return each row's likeliest cluster, given its group in each member as an array (n_rows, n_members)."""
        return _likeliest_clusters(
            row_groups, self.evidence, *self.evidence.scratch(), self.log_sizes, int(self.log_sizes.argmax())
        )

    def label_rows(self, row_groups: Array) -> Ints:
        """Return each row's likeliest cluster, or -1 if no member labelled it or most call it noise."""
        return np.where(gets_cluster(row_groups), self.predict(row_groups), -1)

    def goodness_of_fit(self, row_groups: Array, labels: Ints) -> Floats:
        """Return how typical each row is of its cluster in `labels`, from 0 to 1.

        `row_groups` holds each row's group in each member (input clustering). The fit is the share of the row's cluster
        that is in the same group as the row, averaged over the members that put the row in a group.
        """
        return _mean_shares(row_groups, labels, self.shares)

    def is_outlier(self, row_groups: Array, labels: Ints) -> Bools:
        """Return a mask of the rows that fit their cluster in `labels` badly. A row in no cluster is no outlier."""
        own = np.maximum(labels, 0)
        return (labels >= 0) & (self.goodness_of_fit(row_groups, own) < OUTLIER_FIT_SHARE * self.mean_fit[own])


@kernel
def _likeliest_clusters(
    row_groups: Array, evidence: VoteTable, votes: Floats, met: Array, log_sizes: Floats, largest: int
) -> Ints:
    """Return each row's likeliest cluster: the one with the largest log prior plus evidence from the row's groups.

    Of the clusters without any evidence, only the `largest` can be that. Ties go to the first cluster.
    """
    labels = np.empty(len(row_groups), np.int64)
    for row in range(len(row_groups)):
        n_met, highest = sum_votes(evidence, row_groups, row, votes, met), log_sizes[largest]
        for index in range(n_met):
            highest = max(highest, log_sizes[met[index]] + votes[met[index]])
        highest -= 1e-9  # so that rounding settles no tie
        best = largest if log_sizes[largest] >= highest else len(log_sizes)
        for index in range(n_met):
            cluster = met[index]
            best = min(best, int(cluster) if log_sizes[cluster] + votes[cluster] >= highest else best)
            votes[cluster] = 0.0
        labels[row] = best
    return labels


@kernel
def _mean_shares(row_groups: Array, labels: Ints, shares: VoteTable) -> Floats:
    """Return, for each row, the mean share of its cluster that is in the row's group, over its real groups."""
    fit, n_members = np.empty(len(row_groups), np.float64), row_groups.shape[1]
    for row in range(len(row_groups)):
        own, total, n_real = np.uint32(labels[row]), 0.0, 0
        for member in range(n_members):
            n_real += row_groups[row, member] >= 2 * n_members
        for member in range(n_members if shares.width else 0):
            total += shares.dense[np.uint32(row_groups[row, member]) * shares.width + own]
        for member in range(0 if shares.width else n_members):
            group = np.uint32(row_groups[row, member])
            for entry in range(shares.first_entry[group], shares.first_entry[group + np.uint32(1)]):
                total += shares.entry_value[entry] if shares.entry_cluster[entry] == own else 0.0
        fit[row] = total / max(n_real, 1)
    return fit
