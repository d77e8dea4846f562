"""Each item's consensus with its own cluster and with the next best, in time linear in the items.

    consensus(i, c) = the votes that join i to the other items of c / the votes that were cast on those pairs.

Without missing labels, that is the mean co-association: the item consensus of Monti et al., "Consensus clustering"
(Machine Learning, 2003).
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.counts import Clusters, cluster_sizes
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.ensemble.table.rows import Block
from consensus_dask.ensemble.table.votes import VoteTable, sum_votes


class ItemScores(NamedTuple):
    """For each of some rows: its confidence, its second-best cluster or -1, and its margin over that one.

    `inside` and `outside` are its summed co-association with the other items of its cluster, and with all the rest,
    times the number of members. They are exact, and whole numbers, if no label is missing. Otherwise its mean
    co-association with a set of items is estimated as the votes that join it to them, over all that were cast.
    """

    confidence: Array
    second_best: Array
    margin: Array
    inside: Floats
    outside: Floats


class ItemScorer(NamedTuple):
    """The counts from which any row is scored against k clusters.

    Attributes
    ----------
    counts
        The items that each real group shares with each cluster and, last, with the items that are in none.
    n_seen : array of shape (k + 1, n_members)
        The number of those items that each member saw.
    sizes, n_labels : arrays of shape (k + 1,)
        The number of those items, and of all the labels that they were given.
    group_size : array of shape (n_groups,)
    """

    counts: VoteTable
    n_seen: Floats
    sizes: Floats
    n_labels: Floats
    group_size: Floats

    @classmethod
    def of(cls, clusters: Clusters, groups: Groups) -> ItemScorer:
        sizes, counts = cluster_sizes(clusters.counts, groups), clusters.counts.copy()
        n_seen = sizes[:, None] - counts[:, : groups.n_members].toarray()
        counts.data *= groups.is_real[counts.indices]
        # An empty last row is left out, so that `sum_votes` can take its fast path for a group that meets every row.
        n_rows = len(sizes) - (sizes[-1] == 0)
        return cls(VoteTable.of(counts[:n_rows]), n_seen, sizes, n_seen.sum(axis=1), groups.size)

    def score(self, block: Block) -> ItemScores:
        """Score a block's rows, whose label is k if they are in no cluster."""
        types = np.float32, np.int32, np.float32, np.float64, np.float64
        scores = ItemScores._make(np.zeros(len(block.labels), each) for each in types)
        totals = self.sizes.sum(), self.n_seen.sum(axis=0)
        _score_rows(*self, *totals, *self.counts.scratch(), block.row_groups, block.labels, scores)
        return scores


@kernel
def _score_rows(
    counts: VoteTable,
    n_seen: Floats,
    sizes: Floats,
    n_labels: Floats,
    group_size: Floats,
    n_items: float,
    n_seen_in_all: Floats,
    votes: Floats,
    met: Array,
    row_groups: Array,
    labels: Ints,
    scores: ItemScores,
) -> None:
    """Fill the `scores` of some rows, which begin as zeros. The first five arguments are an `ItemScorer`.

    Votes `joining` an item to others are counted against those `cast` on the same pairs, without its votes for itself.
    """
    (n_rows, n_members), k, all_labels = row_groups.shape, len(sizes) - 1, 0.0
    cast_on = np.empty(k + 1, np.float64)
    for member in range(n_members):
        all_labels += n_seen_in_all[member]
    for row in range(n_rows):
        own, n_voters, n_grouped = labels[row], 0, 0
        for member in range(n_members):
            n_voters += row_groups[row, member] >= n_members
            n_grouped += row_groups[row, member] >= 2 * n_members
        n_met, n_unseen = sum_votes(counts, row_groups, row, votes, met), n_members - n_voters
        joining = votes[own] - n_grouped
        cast, cast_on_rest = n_labels[own] - n_voters, all_labels - n_labels[own]
        for member in range(n_members if n_unseen else 0):
            if row_groups[row, member] < n_members:
                cast -= n_seen[own, member]
                cast_on_rest -= n_seen_in_all[member] - n_seen[own, member]

        votes[own] = joining_rest = best = 0.0
        for index in range(n_met):
            joining_rest += votes[met[index]]
        votes[k] = 0.0
        for index in range(n_met if n_unseen else 0):  # Those who did not see the row cast no votes.
            other, lost = met[index], 0.0
            for member in range(n_members):
                lost += n_seen[other, member] * (row_groups[row, member] < n_members)
            cast_on[other] = max(n_labels[other] - lost, 1.0)
        for index in range(n_met):  # This turns each other cluster's votes into its share.
            other = met[index]
            votes[other] = share = votes[other] / (cast_on[other] if n_unseen else n_labels[other])
            best = share if share > best else best
        second = k
        for index in range(n_met):
            second = min(second, int(met[index]) if votes[met[index]] == best else k)
            votes[met[index]] = 0.0

        if own < k and cast:
            scores.confidence[row] = joining / cast
            scores.inside[row] = joining * (n_members * (sizes[own] - 1) / cast)
        elif own < k and n_voters:  # An item that is alone has the share of the members who leave it so.
            n_alone = n_voters - n_grouped
            for member in range(n_members):
                n_alone += row_groups[row, member] >= 2 * n_members and group_size[row_groups[row, member]] == 1
            scores.confidence[row] = n_alone / n_voters
        if cast_on_rest:
            scores.outside[row] = joining_rest * (n_members * (n_items - sizes[own]) / cast_on_rest)
        scores.second_best[row] = second if best else -1
        scores.margin[row] = scores.confidence[row] - best
