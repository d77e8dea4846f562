"""The graph that links each point to its nearest neighbours, and what a partition costs on it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints

MIN_LINK_WEIGHT = 1e-4  # keeps an outlier attached to its neighbours


class Graph(NamedTuple):
    """Symmetric links between nodes, which are points or groups of them, and each node's summed weight or `degree`.

    The first three arrays are those of a CSR matrix. A small SciPy matrix would take longer to make than to use.
    """

    starts: Array
    ends: Array
    weights: Floats
    degrees: Floats

    @property
    def n_nodes(self) -> int:
        return len(self.degrees)

    def as_matrix(self) -> sparse.csr_array[np.float64, tuple[int, int]]:
        """Return the weights as a sparse matrix of nodes × nodes."""
        return sparse.csr_array((self.weights, self.ends, self.starts), (self.n_nodes, self.n_nodes))

    def coarsen(self, labels: Ints) -> Graph:
        """Return the graph whose nodes are the groups of `labels`. Links inside a group lead from it to itself."""
        degrees = np.bincount(labels, self.degrees)
        return Graph(*_sum_links(*self[:3], labels, np.argsort(labels, kind="stable"), len(degrees)), degrees)

    def normalised_cut(self, labels: Ints) -> float:
        """Return Σ over the groups of the share of their links' weight that leads out of them."""
        leaving = np.bincount(labels, _weight_leaving(*self[:3], labels))
        return float(np.sum(leaving / np.bincount(labels, self.degrees)))


class Neighbours(NamedTuple):
    """Each point's nearest other points, nearest first. Both arrays have the shape (n_points, n_neighbours)."""

    distances: Floats
    indices: Ints

    def graph_among(self, is_drawn: Bools, n_neighbours: int) -> Graph:
        """Return the graph that links each drawn point to `n_neighbours` other drawn ones, with Gaussian weights."""
        starts, ends, lengths = _links_among(self.distances, self.indices, is_drawn, n_neighbours)
        width = lengths.mean() if lengths.any() else 1.0
        weights = np.exp(-((lengths / width) ** 2) / 2) + MIN_LINK_WEIGHT
        links = sparse.csr_array((weights, ends, starts), (len(starts) - 1,) * 2)
        both_ways = links + links.T.tocsr()
        degrees = np.maximum(both_ways @ np.ones(len(starts) - 1), 1e-12)  # never 0, so that one can divide by it
        return Graph(both_ways.indptr, both_ways.indices, both_ways.data, degrees)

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


@kernel
def _sum_links(
    starts: Array, ends: Array, weights: Floats, labels: Ints, by_group: Ints, n_groups: int
) -> tuple[Array, Array, Floats]:
    """Return the CSR arrays of a coarser graph. `entry_of[g]` is in the current row only if that has a link to g."""
    sums, groups = np.empty(len(ends)), np.empty(len(ends), np.int32)
    new_starts, entry_of, n_entries = np.zeros(n_groups + 1, np.int32), np.full(n_groups, -1), 0
    for node in by_group:
        row_start = new_starts[labels[node]]
        for link in range(np.uint32(starts[node]), np.uint32(starts[node + 1])):  # unsigned indices are faster
            group = np.uint32(labels[np.uint32(ends[link])])
            if entry_of[group] < row_start:
                entry_of[group], groups[n_entries], sums[n_entries] = n_entries, group, 0
                n_entries += 1
            sums[np.uint32(entry_of[group])] += weights[link]
        new_starts[labels[node] + 1] = n_entries
    return new_starts, groups[:n_entries], sums[:n_entries]


@kernel
def _weight_leaving(starts: Array, ends: Array, weights: Floats, labels: Ints) -> Floats:
    """Return the weight of each node's links to other groups."""
    leaving = np.empty(len(labels))
    for node in range(len(labels)):
        total = 0.0
        for link in range(np.uint32(starts[node]), np.uint32(starts[node + 1])):
            if labels[np.uint32(ends[link])] != labels[node]:
                total += weights[link]
        leaving[node] = total
    return leaving


def centroids(points: Array, labels: Ints) -> Floats:
    """Return the mean point of each group, of which none may be empty."""
    sizes = np.bincount(labels)
    membership = sparse.csc_array((1 / sizes[labels], labels, np.arange(len(labels) + 1)), (len(sizes), len(labels)))
    return np.asarray(membership @ points)
