"""The graph that links each point to its nearest neighbours, and what a partition costs on it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.grouping import group_sums
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints

type Graph = "sparse.csr_array[np.float64, tuple[int, int]]"
"""The symmetric weights of the links between nodes, which are points or groups of them."""

MIN_LINK_WEIGHT = 1e-4  # keeps an outlier attached to its neighbours


class Neighbours(NamedTuple):
    """Each point's nearest other points, nearest first. Both arrays have the shape (n_points, n_neighbours)."""

    distances: Floats
    indices: Ints

    def graph_among(self, is_drawn: Bools, n_neighbours: int) -> Graph:
        """Return the graph that links each drawn point to so many drawn neighbours, with Gaussian weights."""
        starts, ends, lengths = _links_among(self.distances, self.indices, is_drawn, n_neighbours)
        width = lengths.mean() if lengths.any() else 1.0
        weights = np.exp(-((lengths / width) ** 2) / 2) + MIN_LINK_WEIGHT
        links = sparse.csr_array((weights, ends, starts), (len(starts) - 1,) * 2)
        return (links + links.T).tocsr()

    def nearest_drawn(self, is_drawn: Bools) -> Ints:
        """Return, for each point, the position among the drawn points of itself or its nearest one; or else -1."""
        nearest = np.where(is_drawn, np.cumsum(is_drawn) - 1, -1)
        if is_drawn.all():
            return nearest
        others = self.indices[~is_drawn]
        nearest[~is_drawn] = nearest[others[np.arange(len(others)), is_drawn[others].argmax(axis=1)]]
        return nearest


@kernel
def _links_among(distances: Floats, indices: Ints, is_drawn: Bools, n_neighbours: int) -> tuple[Array, Array, Floats]:
    """Return the rows of a CSR matrix of the drawn points: where each starts, its neighbours, and their distances."""
    position, n_drawn = np.empty(len(is_drawn), np.int32), 0
    for point in range(len(is_drawn)):
        position[point] = n_drawn
        n_drawn += is_drawn[point]
    starts = np.zeros(n_drawn + 1, np.int32)
    ends, lengths, n_links = np.empty(n_drawn * n_neighbours, np.int32), np.empty(n_drawn * n_neighbours), 0
    for point in range(len(is_drawn)):
        if is_drawn[point]:
            for rank in range(indices.shape[1]):
                if n_links == starts[position[point]] + n_neighbours:
                    break
                ends[n_links], lengths[n_links] = position[indices[point, rank]], distances[point, rank]
                n_links += is_drawn[indices[point, rank]]
            starts[position[point] + 1] = n_links
    return starts, ends[:n_links], lengths[:n_links]


def coarsen(graph: Graph, labels: Ints) -> Graph:
    """Return the graph whose nodes are the groups of `labels`. Links inside a group are on the diagonal."""
    n_groups = int(labels.max()) + 1
    by_group = np.argsort(labels, kind="stable")
    summed = _sum_links(graph.indptr, graph.indices, graph.data, labels, by_group, n_groups)
    return sparse.csr_array(summed, (n_groups, n_groups))


@kernel
def _sum_links(
    starts: Array, ends: Array, weights: Floats, labels: Ints, by_group: Ints, n_groups: int
) -> tuple[Floats, Array, Array]:
    """Return the CSR arrays of `coarsen`. `entry_of[g]` is in the current row only if that already has a link to g."""
    sums, groups = np.zeros(len(ends)), np.empty(len(ends), np.int32)
    new_starts, entry_of, n_entries = np.zeros(n_groups + 1, np.int32), np.full(n_groups, -1), 0
    for node in by_group:
        row_start = new_starts[labels[node]]
        for link in range(starts[node], starts[node + 1]):
            group = labels[ends[link]]
            if entry_of[group] < row_start:
                entry_of[group], groups[n_entries] = n_entries, group
                n_entries += 1
            sums[entry_of[group]] += weights[link]
        new_starts[labels[node] + 1] = n_entries
    return sums[:n_entries].copy(), groups[:n_entries].copy(), new_starts


def degrees(graph: Graph) -> Floats:
    """Return the summed weight of each node's links. It is never quite 0, so that one can divide by it."""
    return np.maximum(graph @ np.ones(graph.shape[0]), 1e-12)


def normalised_cut(graph: Graph, labels: Ints) -> float:
    """Return Σ over the groups of the share of their links' weight that leads out of them."""
    between = coarsen(graph, labels)
    return float(np.sum(1 - between.diagonal() / degrees(between)))


def centroids(points: Array, labels: Ints) -> Floats:
    """Return the mean point of each group, of which none may be empty."""
    sums = np.column_stack([group_sums(labels, column) for column in points.T])
    return sums / np.bincount(labels)[:, None]
