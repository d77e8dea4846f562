"""Pivots: for each cluster G, the item that best stands for it.

With inside(i) = Σ C[i, j] over j in G, and outside(i) = Σ C[i, j] over j not in G, the pivot is the i in G that

    maxsumint    maximises inside(i),
    minsumnoint  minimises outside(i),
    maxsumdiff   maximises inside(i) - outside(i).

These are the criteria (a) to (c) of Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal methods".
Their fourth criterion is in `mus.py`.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import group_argmax, group_sums
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.items import ItemScorer, ItemScores
from consensus_dask.ensemble.mus import find_mus_pivots
from consensus_dask.ensemble.table.atoms import find_row_atoms
from consensus_dask.ensemble.table.coassociation import coassociation, row_strips
from consensus_dask.ensemble.table.counts import Clusters
from consensus_dask.ensemble.table.parts import joined
from consensus_dask.ensemble.table.rows import Block, Rows

# The factors of inside(i) and outside(i) in the score that each criterion maximises.
CRITERION_FACTORS = {"maxsumint": (1, 0), "minsumnoint": (0, -1), "maxsumdiff": (1, -1)}
# With missing labels, exact sums take time quadratic in the atoms. Past this many they are estimated in linear time.
MAX_EXACT_ATOMS = 10_000
# Scores that agree to so many decimals are tied, so that rounding in sums of fractions picks no pivot.
TIE_DECIMALS = 7


class ClusterSums(NamedTuple):
    """The sum of inside(i) and the best pivot among some rows, for each cluster that occurs there, in rising order.

    The pivot is the row `item`, which has the highest `score` and the groups `row_groups`. Ties go to the first. Sums
    of the co-association are multiplied by the number of members, so they are whole numbers if no label is missing.
    """

    cluster: Ints
    inside: Floats
    score: Floats
    item: Ints
    row_groups: Array

    @classmethod
    def of_block(cls, block: Block, scores: ItemScores, criterion: str) -> ClusterSums:
        score = _score(scores.inside, scores.outside, criterion)
        items = block.start + np.arange(len(block.labels))
        return cls(block.labels, scores.inside, score, items, block.row_groups).by_cluster()

    @classmethod
    def merged(cls, sums: Sequence[ClusterSums]) -> ClusterSums:
        return cls(*joined(sums)).by_cluster()

    def by_cluster(self) -> ClusterSums:
        """Reduce the entries of each cluster to one."""
        best = group_argmax(self.cluster, self.score, int(self.cluster.max()) + 1)
        best, inside = best[best >= 0], group_sums(self.cluster, self.inside)[best >= 0]
        return ClusterSums(self.cluster[best], inside, self.score[best], self.item[best], self.row_groups[best])

    def first(self, k: int) -> ClusterSums:
        """Return the `k` clusters alone, without the entry for the items that are in none."""
        return ClusterSums._make(values[:k] for values in self)


def _score(inside: Floats, outside: Floats, criterion: str) -> Floats:
    """Return what a criterion maximises."""
    inside_factor, outside_factor = CRITERION_FACTORS[criterion]
    return (inside_factor * inside + outside_factor * outside).round(TIE_DECIMALS)


def find_pivots(rows: Rows, labels: Ints, k: int, criterion: str) -> Ints:
    """Return the index of the item that best represents each of `k` clusters, which is called its pivot.

    `rows` is the table of input clusterings, and `labels` holds each item's cluster, or k for none. `criterion` is
    "maxsumint", "minsumnoint", "maxsumdiff" or "mus", as the module's docstring defines them.
    """
    if criterion == "mus":
        return find_mus_pivots(rows, labels, k)
    clusters = Clusters.of(rows, np.where(labels < k, labels, -1), order=np.arange(k))
    return summarise_clusters(rows, clusters, criterion).item


def summarise_clusters(rows: Rows, clusters: Clusters, criterion: str) -> ClusterSums:
    """Return each cluster's summed co-association, and its pivot by a criterion other than "mus"."""
    sum_block = partial(_sum_block, ItemScorer.of(clusters, rows.groups), criterion)
    sums = sum_over_pairs(rows, clusters, criterion) or rows.summarise(sum_block, ClusterSums.merged, clusters.labels)
    return sums.first(clusters.k)


def _sum_block(scorer: ItemScorer, criterion: str, block: Block) -> ClusterSums:
    return ClusterSums.of_block(block, scorer.score(block), criterion)


def sum_over_pairs(rows: Rows, clusters: Clusters, criterion: str) -> ClusterSums | None:
    """Return the exact sums of a table with missing labels. Return None if it has none, or too many distinct rows."""
    groups = rows.groups
    atoms = find_row_atoms(rows, MAX_EXACT_ATOMS, clusters.labels) if groups.size[groups.is_unseen].any() else None
    if atoms is None:
        return None
    row_groups, labels, sizes, first_item = atoms
    sum_strip = partial(_sums_from_pairs, row_groups, sizes, labels)
    strips = list(row_strips(len(sizes), len(sizes)))
    inside, outside = np.hstack(rows.parallel_map(sum_strip, strips)) * groups.n_members
    return ClusterSums(labels, inside * sizes, _score(inside, outside, criterion), first_item, row_groups).by_cluster()


def _sums_from_pairs(row_groups: Array, sizes: Floats, labels: Ints, strip: slice) -> Floats:
    """Sum the co-association of some distinct rows with their own cluster and with the rest, over all pairs.

    `row_groups`, `sizes` and `labels` hold every distinct row's group in each input clustering, its number of items and
    its cluster. The result has a column for each row in the slice `strip`: the inside sum above the outside sum.
    """
    block = coassociation(row_groups[strip], row_groups, dtype=np.float64)
    with_itself = block.diagonal(strip.start).copy()
    block *= sizes
    same_cluster = labels[strip, None] == labels
    return np.array([block.sum(axis=1, where=same_cluster) - with_itself, block.sum(axis=1, where=~same_cluster)])
