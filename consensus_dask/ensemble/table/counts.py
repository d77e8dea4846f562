"""The count table of clusters against groups.

Every sum of the co-association over clusters follows from this table, in time linear in the number of items.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.grouping import contingency, renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints, LazyOrArray
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.ensemble.table.parts import joined
from consensus_dask.ensemble.table.rows import Block, Rows
from consensus_dask.model.agreement import count_pair_agreement

type CountTable = "sparse.csr_array[np.float64, tuple[int, int]]"
"""The number of items that each cluster shares with each group, of shape (n_clusters, n_groups).

Its *entries* are the cells that it stores, in the order of `.data`. `.indices` has the group of each entry.
"""


def count_table(shape: tuple[int, int], row_groups: Array, labels: Ints, sizes: Floats | None = None) -> CountTable:
    """Return the sparse contingency table of consensus clusters × groups of the members (input clusterings).

    `shape` is (n_clusters, n_groups). `row_groups` holds each row's group in each member, and `labels` each row's
    cluster. Row i counts as `sizes[i]` items, or as one if `sizes` is None.
    """
    (n_clusters, n_groups), (n_rows, n_members) = shape, row_groups.shape
    weights = np.ones(n_rows) if sizes is None else sizes
    if n_clusters * n_groups <= row_groups.size:
        dense = np.zeros(shape)
        _add_to_counts(row_groups, labels, weights, dense)
        return sparse.csr_array(dense)
    pointers = np.arange(n_rows + 1, dtype=np.int32 if row_groups.size < 2**31 else np.int64)
    clusters_by_rows = sparse.csc_array((weights, labels.astype(pointers.dtype), pointers), (n_clusters, n_rows))
    rows_by_groups = sparse.csr_array(
        (np.ones(row_groups.size), row_groups.ravel(), pointers * n_members), (n_rows, n_groups)
    )
    counts: CountTable = clusters_by_rows.tocsr() @ rows_by_groups
    return counts


@kernel
def _add_to_counts(row_groups: Array, labels: Ints, weights: Floats, counts: Floats) -> None:
    """Add each row's weight to the dense table `counts` of clusters × groups, once for each of the row's groups."""
    for row in range(len(row_groups)):
        cluster, weight = np.uint32(labels[row]), weights[row]
        for member in range(row_groups.shape[1]):
            counts[cluster, np.uint32(row_groups[row, member])] += weight


class Tally(NamedTuple):
    """A sparse contingency table of a labelling, in which -1 means no cluster, against the members' groups.

    `size[i]` items have the label `label[i]` and lie in the group `group[i]`. The labels come in order of first
    appearance.
    """

    label: Ints
    group: Ints
    size: Floats

    @classmethod
    def of(cls, rows: Rows, labels: LazyOrArray) -> Tally:
        """Make a pass over a table, and count its labels against its groups."""
        return rows.summarise(partial(cls.of_block, rows.groups.n_groups), cls.merged, labels)

    @classmethod
    def of_block(cls, n_groups: int, block: Block) -> Tally:
        rank, present = renumber(block.labels)
        table = count_table((len(present), n_groups), block.row_groups, rank)
        return cls(present[cluster_of_entries(table)], table.indices.astype(np.int64), table.data)

    @classmethod
    def merged(cls, tallies: Sequence[Tally]) -> Tally:
        label, group, size = joined(tallies)
        table = contingency(label + 1, group, size)
        return cls(table.first - 1, table.second, table.weight)

    def clusters(self) -> Ints:
        """Return the labels that occur, other than -1, in order of first appearance."""
        return renumber(self.label[self.label >= 0])[1]


def label_items(
    rows: Rows, labelling: Callable[[Block], Ints], labels: LazyOrArray = None
) -> tuple[LazyOrArray, Tally]:
    """Label a table block by block, perhaps from earlier `labels`. Return the workspace's array, and its tally."""
    tally, arrays = rows.run(partial(_label_block, labelling, rows.groups.n_groups), Tally.merged, labels)
    return arrays["labels"], tally


def _label_block(labelling: Callable[[Block], Ints], n_groups: int, block: Block) -> tuple[Tally, dict[str, Array]]:
    labels = labelling(block)
    return Tally.of_block(n_groups, block._replace(labels=labels)), {"labels": labels.astype(np.int32)}


@dataclass(frozen=True)
class Renumbered:
    """An array of `labels` in which each label l, even -1, reads as `number[l]`."""

    labels: LazyOrArray
    number: Ints

    def __getitem__(self, rows: slice) -> Ints:
        return np.asarray(self.number.take(self.labels[rows]))


class Clusters(NamedTuple):
    """A partition of a table's items into k clusters, none of them empty.

    The `labels` are 0 to k - 1, or k for none, so that they can index arrays. `counts` has a row for each of these, and
    a column for each group.
    """

    labels: Renumbered
    counts: CountTable

    @classmethod
    def of(cls, rows: Rows, labels: LazyOrArray, tally: Tally | None = None, order: Ints | None = None) -> Clusters:
        """Number the clusters of some labels in which -1 means none, by first appearance or else in a given `order`."""
        tally = tally or Tally.of(rows, labels)
        order = tally.clusters() if order is None else order
        number = np.full(tally.label.max(initial=0) + 2, len(order))  # the last is for -1
        number[order] = np.arange(len(order))
        shape = (len(order) + 1, rows.groups.n_groups)
        counts = sparse.csr_array((tally.size, (number[tally.label], tally.group)), shape)
        return cls(Renumbered(labels, number), counts)

    @property
    def k(self) -> int:
        return self.counts.shape[0] - 1


def cluster_of_entries(counts: CountTable) -> Ints:
    """Return the row index, which is the cluster, of each stored entry of a CSR table of clusters × groups."""
    return np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))


def cluster_sizes(counts: CountTable, groups: Groups) -> Floats:
    """Return each cluster's number of items, from the contingency table of clusters × the input clusterings' groups.

    The table counts every item once for each input clustering.
    """
    sizes: Floats = counts.sum(axis=1) / groups.n_members
    return sizes


def pair_votes(counts: CountTable, groups: Groups) -> tuple[Floats, Floats]:
    """Count the pairs of items on which each member (input clustering) agrees with the consensus, and all it saw.

    `counts` is the contingency table of the consensus clusters × the members' groups. Both results have the shape (2,
    n_members): row 0 is for the pairs that the consensus splits, and row 1 for those that it joins. Each item that a
    member calls noise counts as a group of one.
    """
    n_members = groups.n_members
    sizes = cluster_sizes(counts, groups)
    group_sizes: Floats = counts.sum(axis=0)
    unseen_counts = counts[:, :n_members]
    n_noise = group_sizes[n_members : 2 * n_members]
    n_seen = sizes.sum() - group_sizes[:n_members]
    squared_cells = groups.sum_by_member(counts.power(2).sum(axis=0) * groups.is_real) + n_noise
    squared_groups = groups.sum_by_member(group_sizes**2 * groups.is_real) + n_noise
    # The sum of (size - unseen)² over the clusters, expanded so that the table stays sparse.
    squared_clusters = (sizes**2).sum() - 2 * (unseen_counts.T @ sizes) + unseen_counts.power(2).sum(axis=0)
    return count_pair_agreement(n_seen, squared_cells, squared_groups, squared_clusters)
