"""The log odds that two items belong together, for all pairs at once and in memory linear in the atoms.

For an item of atom i and an item of atom j, the w of `fbes.py` is

    bias[i] + bias[j] + Σ gain[g] over the groups g that hold both.

Every member's vote is first counted as "apart", in the biases. Sharing a real group turns that vote into "together".
A member's not having seen an item takes its vote back, in that item's bias. If it saw neither item, that is once too
often, which the gain of sharing its unseen group makes up for.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import group_sums
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.coassociation import sum_over_shared_groups
from consensus_dask.ensemble.table.counts import CountTable, count_table
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.model.atoms import sum_over_votes
from consensus_dask.solver import Graph, make_graph


class PairLogOdds(NamedTuple):
    """The log odds that two items belong together, for all pairs, held without a matrix of pairs.

    It defines a complete graph on some distinct rows (atoms) of a table of labels, in which an edge's weight is the sum
    of the log odds over the two atoms' pairs of items. `row_groups` holds each atom's group in each member (input
    clustering), and `sizes` its number of items.

    Attributes
    ----------
    row_groups : array of shape (n_atoms, n_members)
    sizes : array of shape (n_atoms,)
    bias : array of shape (n_atoms,)
        What an item of each atom adds to the log odds of every pair that it is in.
    gain : array of shape (n_groups,)
        What each group adds to the log odds of a pair that it holds.
    """

    row_groups: Array
    sizes: Floats
    bias: Floats
    gain: Floats

    @classmethod
    def from_votes(
        cls, row_groups: Array, sizes: Floats, groups: Groups, together: Floats, apart: Floats, prior: float
    ) -> PairLogOdds:
        """Build the log odds of all pairs of some distinct rows, from the weight of each member's vote.

        A pair starts at the log odds `prior`. Member m adds `together[m]` if it puts the two in one group, `apart[m]`
        if it does not, and nothing if it did not see both. `row_groups` holds each row's group in each member, `sizes`
        each row's number of items, and `groups` describes the groups.
        """
        unseen_gain = apart[groups.member] * groups.is_unseen
        bias = (prior + apart.sum()) / 2 - sum_over_votes(row_groups, unseen_gain)
        gain = (together - apart)[groups.member] * groups.is_real + unseen_gain
        return cls(row_groups, sizes, bias, gain)

    def subset(self, atoms: Ints) -> PairLogOdds:
        """Return the log odds of the pairs among only the distinct rows at the indices `atoms`."""
        return PairLogOdds(self.row_groups[atoms], self.sizes[atoms], self.bias[atoms], self.gain)

    def edge_weights(self, other: PairLogOdds) -> Floats:
        """Return the matrix of summed log odds between each of these distinct rows and each row of `other`."""
        weights: Floats = sum_over_shared_groups(self.row_groups, other.row_groups, self.gain[self.row_groups])
        weights += self.bias[:, None] + other.bias
        weights *= self.sizes[:, None] * other.sizes
        return weights

    def graph(self) -> Graph:
        """Return the complete graph on the distinct rows, weighted by their summed log odds, for the solver."""
        return complete_graph(self.edge_weights(self))

    def objective(self, labels: Ints) -> float:
        """Return the sum of the edge weights inside clusters, where `labels` has each distinct row's cluster.

        It is computed from counts, without visiting any edge.
        """
        counts, cluster_sizes, cluster_bias = self.sum_by_cluster(labels)
        # This counts every edge from both ends, and every atom with itself.
        ordered_pairs = counts.power(2).sum(axis=0) @ self.gain + 2 * cluster_sizes @ cluster_bias
        self_pairs = self.sizes**2 @ (sum_over_votes(self.row_groups, self.gain) + 2 * self.bias)
        return float(ordered_pairs - self_pairs) / 2

    def loose_bound(self, groups: Groups) -> float:
        """Return an upper bound on the objective of any partition, in linear time, for tables too large to solve.

        It bounds the sum of all positive weights. `groups` tells which member each group belongs to.

        A pair's positive part, max(bias + gains, 0), is convex in its gains. So it lies below the chord between sharing
        no group and sharing the best group of every member, and a chord is linear and can be summed by groups.
        """
        gain = self.gain.clip(0)
        max_pair_bias = 2 * self.bias.max()
        max_member_gain = np.zeros(groups.n_members)
        np.maximum.at(max_member_gain, groups.member, gain)
        max_gain = max_member_gain.sum()
        slope = max(max_gain + min(max_pair_bias, 0), 0) / max(max_gain, 1e-300)
        n_atoms = len(self.sizes)
        chord = PairLogOdds(self.row_groups, self.sizes, np.full(n_atoms, max(max_pair_bias, 0) / 2), slope * gain)
        return chord.objective(np.zeros(n_atoms, np.int64))

    def sum_by_cluster(self, labels: Ints) -> tuple[CountTable, Floats, Floats]:
        """Sum over the items of each cluster, where `labels` has each distinct row's cluster.

        Return the sparse contingency table of clusters × groups, each cluster's number of items, and the sum of its
        items' biases.
        """
        cluster_sizes = group_sums(labels, self.sizes)
        counts = count_table((len(cluster_sizes), len(self.gain)), self.row_groups, labels, self.sizes)
        return counts, cluster_sizes, group_sums(labels, self.sizes * self.bias)


def complete_graph(weights: Floats) -> Graph:
    """Return the solver's graph whose edges are the upper triangle of a square matrix of weights."""
    is_upper = ~np.tri(len(weights), dtype=bool)
    return make_graph(len(weights), np.ascontiguousarray(np.argwhere(is_upper)), weights[is_upper])
