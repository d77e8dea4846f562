"""A latent class model of a table of labels: given an item's cluster, each member picks a group independently.

    P(g | c) = (1 - SMOOTHING) × p[c, g] + SMOOTHING × q[g],

where p[c, g] is the share of cluster c that g's member puts in group g, and q[g] is that share among all items. A
cluster's *profile* is its row of p. Noise and missing labels are no evidence for any cluster.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.grouping import group_sums, safe_divide
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.ensemble.table.counts import CountTable, cluster_of_entries, count_table, sum_entries_by_row
from consensus_dask.ensemble.table.groups import Groups, in_real_group
from consensus_dask.ensemble.table.rows import gets_cluster
from consensus_dask.ensemble.table.sample import AtomSample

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
    shares : sparse array of shape (n_clusters, n_groups)
        The profiles p.
    evidence : sparse array of shape (n_clusters, n_groups), stored by columns
        What being in a group adds to a cluster's score: the member's weight times log(P(g | c) / (SMOOTHING × q[g])).
        The divisor is the same for all clusters, and makes the array sparse.
    log_sizes : array of shape (n_clusters,)
        The logarithm of each cluster's size, which serves as its prior.
    mean_fit : array of shape (n_clusters,)
        The mean `goodness_of_fit` of each cluster's own items.
    """

    shares: CountTable
    evidence: sparse.csc_array[np.float64]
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
        return cls(shares, evidence.tocsc(), np.log(cluster_sizes), mean_fit)

    def predict(self, row_groups: Array) -> Ints:
        """Return each row's likeliest cluster, given its group in each member as an array (n_rows, n_members)."""
        first_entry, entry_cluster = self.evidence.indptr.astype(np.uint32), self.evidence.indices.astype(np.uint32)
        return _likeliest_clusters(row_groups, first_entry, entry_cluster, self.evidence.data, self.log_sizes)

    def goodness_of_fit(self, row_groups: Array, labels: Ints) -> Floats:
        """Return how typical each row is of its cluster in `labels`, from 0 to 1.

        `row_groups` holds each row's group in each member (input clustering). The fit is the share of the row's cluster
        that is in the same group as the row, averaged over the members that put the row in a group.
        """
        [summed_shares] = sum_entries_by_row(row_groups, labels, self.shares, self.shares.data[:, None])
        return safe_divide(summed_shares, in_real_group(row_groups).sum(axis=1), 0.0)

    def label_rows(self, row_groups: Array) -> tuple[Ints, Bools]:
        """Return each row's likeliest cluster, and a mask of the rows that fit that cluster badly (outliers).

        `row_groups` holds each row's group in each member (input clustering). A row that no member labelled, or that
        most call noise, gets the cluster -1 and is no outlier.
        """
        labels, is_clustered = self.predict(row_groups), gets_cluster(row_groups)
        fits_badly = self.goodness_of_fit(row_groups, labels) < OUTLIER_FIT_SHARE * self.mean_fit[labels]
        return np.where(is_clustered, labels, -1), is_clustered & fits_badly


@kernel
def _likeliest_clusters(
    row_groups: Array, first_entry: Array, entry_cluster: Array, evidence: Floats, log_sizes: Floats
) -> Ints:
    """Return each row's likeliest cluster: the one with the largest log prior plus evidence from the row's groups.

    `row_groups` holds each row's group in each member (input clustering), and `log_sizes` the clusters' log priors.
    `first_entry`, `entry_cluster` and `evidence` are the `indptr`, `indices` and `data` of a CSC matrix of clusters ×
    groups, which says what being in a group adds to a cluster's score. Ties go to the first cluster.
    """
    n_clusters = len(log_sizes)
    labels, score = np.empty(len(row_groups), np.int64), np.empty(n_clusters, np.float64)
    for row in range(len(row_groups)):
        for cluster in range(n_clusters):
            score[cluster] = log_sizes[cluster]
        for group in row_groups[row]:
            for entry in range(first_entry[group], first_entry[group + 1]):
                score[entry_cluster[entry]] += evidence[entry]
        best = 0
        for cluster in range(n_clusters):
            if score[cluster] > score[best] + 1e-9:  # so that rounding settles no tie
                best = cluster
        labels[row] = best
    return labels
