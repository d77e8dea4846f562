"""Each item's consensus with its own cluster and with the next best, in time linear in the items.

    consensus(i, c) = the votes that join i to the other items of c / the votes that were cast on those pairs.

Without missing labels, that is the mean co-association: the item consensus of Monti et al., "Consensus clustering"
(Machine Learning, 2003).
"""

from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.counts import Clusters, add_full_columns, cluster_sizes
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.ensemble.table.rows import Block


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
    """What scores any row against k clusters.

    The first three fields are a sorted CSC table of clusters × groups. `n_seen` has the items of each cluster that each
    member saw, and `sizes` the items of each cluster and, last, those in none.
    """

    first_entry: Array
    entry_cluster: Array
    entry_count: Floats
    n_seen: Floats
    sizes: Floats
    group_size: Floats

    @classmethod
    def of(cls, clusters: Clusters, groups: Groups) -> ItemScorer:
        sizes, counts = cluster_sizes(clusters.counts, groups), clusters.counts[: clusters.k]
        n_seen, by_group = sizes[:-1, None] - counts[:, : groups.n_members].toarray(), counts.tocsc()
        entries = by_group.indptr.astype(np.uint32), by_group.indices.astype(np.uint32), by_group.data
        return cls(*entries, n_seen, sizes, groups.size)

    def score(self, block: Block) -> ItemScores:
        """Score a block's rows, whose label is k if they are in no cluster."""
        n_rows, n_items = len(block.labels), self.sizes.sum()
        types = np.float32, np.int32, np.float32, np.float64, np.float64
        scores = ItemScores._make(np.zeros(n_rows, each) for each in types)
        _score_rows(*self, self.n_seen.sum(axis=1), n_items, block.row_groups, block.labels, *scores)
        return scores


@kernel
def _score_rows(
    first_entry: Array,
    entry_cluster: Array,
    entry_count: Floats,
    n_seen: Floats,
    sizes: Floats,
    group_size: Floats,
    all_votes: Floats,
    n_items: float,
    row_groups: Array,
    labels: Ints,
    confidence: Array,
    second_best: Array,
    margin: Array,
    inside: Floats,
    outside: Floats,
) -> None:
    """Fill the last five arrays, which begin as zeros, with the `ItemScores` of some rows.

    `all_votes` has the labels that each cluster's items were given. `votes` is zero between rows. Within one, `met`
    lists the clusters that have votes, unless all have.
    """
    (n_rows, n_members), k = row_groups.shape, np.uint32(len(n_seen))
    votes, met, full_starts = np.empty(k, np.float64), np.empty(k + 1, np.uint32), np.empty(n_members, np.uint32)
    for cluster in range(k):
        votes[cluster] = 0.0
    for row in range(n_rows):
        own, n_met, n_voters, n_grouped, n_alone = labels[row], 0, 0, 0, 0
        n_full, joining_any, cast_on_any = 0, 0.0, 0.0
        for member in range(n_members):
            group = np.uint32(row_groups[row, member])
            if group >= n_members:
                n_voters += 1
                cast_on_any += n_items - 1 - group_size[member]
            if group >= 2 * n_members:
                n_grouped += 1
                n_alone += group_size[group] == 1
                joining_any += group_size[group] - 1
                start, stop = first_entry[group], first_entry[group + np.uint32(1)]
                if stop - start == k:
                    full_starts[n_full] = start
                    n_full += 1
                    continue
                for entry in range(start, stop):
                    cluster = entry_cluster[entry]
                    met[n_met] = cluster
                    n_met += votes[cluster] == 0
                    votes[cluster] += entry_count[entry]
        if n_full:
            add_full_columns(votes, entry_count, full_starts, n_full)

        if own < k and n_voters:  # without the item's votes for itself; or, if it is alone, those that leave it so
            joining, cast = votes[own] - n_grouped, all_votes[own] - n_voters
            if n_voters < n_members:
                cast -= _votes_lost(n_seen, own, row_groups, row)
            confidence[row] = joining / cast if cast else (n_alone + n_voters - n_grouped) / n_voters
            inside[row] = joining * (n_members * (sizes[own] - 1) / cast) if cast else 0.0
            if cast_on_any > cast:
                outside[row] = (joining_any - joining) * (n_members * (n_items - sizes[own]) / (cast_on_any - cast))
        best, second = 0.0, -1
        for index in range(k if n_full else n_met):
            other: Any = np.uint32(index) if n_full else met[index]
            cast = all_votes[other] - (_votes_lost(n_seen, other, row_groups, row) if n_voters < n_members else 0.0)
            share = votes[other] / cast * (other != own)
            if share > best or (share == best and other < second):
                best, second = share, int(other)
            votes[other] = 0
        second_best[row], margin[row] = second, confidence[row] - best


@kernel
def _votes_lost(n_seen: Floats, cluster: int, row_groups: Array, row: int) -> float:
    """Return how many of the labels of a cluster's items are by members who did not see one row."""
    lost, n_members = 0.0, row_groups.shape[1]
    for member in range(n_members):
        lost += n_seen[cluster, member] * (row_groups[row, member] < n_members)
    return lost
