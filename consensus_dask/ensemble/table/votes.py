"""Summing the votes that a row's groups give to each cluster, which is most of the work on a long table."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import inlined
from consensus_dask.core.types import Array, Floats
from consensus_dask.ensemble.table.counts import CountTable

# Up to so many clusters and cells, a dense table is quicker than a sparse one. Neither affects a result.
MAX_DENSE_CLUSTERS, MAX_DENSE_CELLS = 32, 2**20


class VoteTable(NamedTuple):
    """The vote, never negative, that each group gives to each of `n_clusters` clusters.

    The first three fields are the `indptr`, `indices` and `data` of a CSC matrix of clusters × groups. A small table is
    also `dense`, with `width` values for each group: a multiple of four, or 0 if there is no dense copy.
    """

    first_entry: Array
    entry_cluster: Array
    entry_value: Floats
    dense: Floats
    width: np.uint64
    n_clusters: np.uint64

    @classmethod
    def of(cls, table: CountTable) -> VoteTable:
        (n_clusters, n_groups), by_group = table.shape, table.tocsc()
        by_group.eliminate_zeros()
        width = -(-n_clusters // 4) * 4
        dense = np.zeros((n_groups, width * (width <= MAX_DENSE_CLUSTERS and width * n_groups <= MAX_DENSE_CELLS)))
        if dense.size:
            dense[:, :n_clusters] = by_group.toarray().T
        entries = by_group.indptr.astype(np.uint32), by_group.indices.astype(np.uint32), by_group.data
        return cls(*entries, dense.ravel(), np.uint64(dense.shape[1]), np.uint64(n_clusters))

    def scratch(self) -> tuple[Floats, Array]:
        """Return the arrays `votes` and `met` with which `sum_votes` begins."""
        length = int(self.n_clusters) + 4
        return np.zeros(length), np.arange(length, dtype=np.uint32)


@inlined
def sum_votes(table: VoteTable, row_groups: Array, row: int, votes: Floats, met: Array) -> int:
    """Sum the values of one row's groups into `votes`, and return n such that `met[:n]` has each cluster that got any.

    The caller must set those votes back to 0. Indices are unsigned, to skip the test for a negative one.
    """
    one, at, n_met, n_entries = np.uint64(1), np.uint64(0), 0, np.int64(0)
    while at < table.width:  # Four sums at a time stay in the processor's registers.
        first = second = third = fourth = 0.0
        for member in range(row_groups.shape[1]):
            cell = np.uint32(row_groups[row, member]) * table.width + at
            first += table.dense[cell]
            second += table.dense[cell + one]
            third += table.dense[cell + one + one]
            fourth += table.dense[cell + np.uint64(3)]
        votes[at], votes[at + one], votes[at + one + one], votes[at + np.uint64(3)] = first, second, third, fourth
        at += np.uint64(4)
    n_sparse = 0 if table.width else row_groups.shape[1]
    for member in range(n_sparse):
        group = np.uint32(row_groups[row, member])
        n_entries += np.int64(table.first_entry[group + one]) - np.int64(table.first_entry[group])
    # With this many entries, listing all clusters costs less than noting which of them have votes.
    has_met_all = n_entries >= np.int64(table.n_clusters)
    for member in range(n_sparse):
        group = np.uint32(row_groups[row, member])
        start, stop = table.first_entry[group], table.first_entry[group + one]
        if stop - start == table.n_clusters:  # A noisy group meets every cluster, and this loop is the fastest.
            for cluster in range(table.n_clusters):
                votes[cluster] += table.entry_value[start + cluster]
        elif has_met_all:
            for entry in range(start, stop):
                votes[table.entry_cluster[entry]] += table.entry_value[entry]
        else:
            for entry in range(start, stop):
                other = met[n_met] = table.entry_cluster[entry]
                n_met += votes[other] == 0
                votes[other] += table.entry_value[entry]
    for cluster in range(table.n_clusters * np.uint64(has_met_all)):
        met[cluster] = cluster
    return int(table.n_clusters) if has_met_all or table.width else n_met
