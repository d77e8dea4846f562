"""Communities of a graph by the Louvain method, which finds a local maximum of the modularity

    Σ over the groups of (the weight of their inner links − resolution × their volume² / the graph's volume).

It follows Blondel, Guillaume, Lambiotte and Lefebvre, "Fast unfolding of communities in large networks" (Journal of
Statistical Mechanics, 2008).
"""

import numpy as np

from consensus_dask.core.grouping import renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.methods.trees import average_linkage
from consensus_dask.features.families.graph import Graph, centroids
from consensus_dask.features.nearest import squared_distances

MAX_SWEEPS = 10  # Later sweeps move only a few nodes, which the next level would carry along anyway.
MAX_RETRIES = 12  # each with twice the resolution


def find_communities(graph: Graph, resolution: float, random: np.random.Generator, at_least: int = 1) -> Ints:
    """Return each node's community. The resolution is raised until there are `at_least` communities."""
    for _ in range(MAX_RETRIES):
        labels, level = np.arange(graph.n_nodes), graph
        while (moved := move_nodes(level, np.arange(level.n_nodes), resolution, random)).max() + 1 < len(moved):
            labels, level = moved[labels], level.coarsen(moved)
        labels = move_nodes(graph, labels, resolution, random)
        if labels.max() + 1 >= at_least:
            return labels
        resolution *= 2
    return np.arange(graph.n_nodes)


def move_nodes(graph: Graph, labels: Ints, resolution: float, random: np.random.Generator) -> Ints:
    """Return the labels after single nodes have moved, in random order, to wherever the modularity gains most."""
    labels, order = labels.copy(), random.permutation(len(labels))
    _move_nodes(*graph, resolution / graph.degrees.sum(), order, labels)
    return renumber(labels)[0]


@kernel
def _move_nodes(
    starts: Array, ends: Array, weights: Floats, degree: Floats, penalty: float, order: Ints, labels: Ints
) -> None:
    """Change `labels` in place. A node is looked at again only after one of its neighbours has moved."""
    n_nodes = len(labels)
    volume, link_to = np.zeros(n_nodes), np.zeros(n_nodes)
    met, is_settled = np.empty(n_nodes + 1, np.uint32), np.zeros(n_nodes, np.bool_)
    for node in range(n_nodes):
        volume[labels[node]] += degree[node]
    for _ in range(MAX_SWEEPS):
        for node in order:
            if is_settled[node]:
                continue
            own, n_met = labels[node], 0
            links = range(np.uint32(starts[node]), np.uint32(starts[node + 1]))  # unsigned indices are faster
            for link in links:
                if ends[link] != node:
                    group = np.uint32(labels[np.uint32(ends[link])])
                    met[n_met] = group
                    n_met += link_to[group] == 0
                    link_to[group] += weights[link]
            volume[own] -= degree[node]
            best, best_gain = own, link_to[own] - penalty * degree[node] * volume[own] + 1e-12
            for group in met[:n_met]:
                gain = link_to[group] - penalty * degree[node] * volume[group]
                if gain > best_gain:
                    best, best_gain = np.int64(group), gain
                link_to[group] = 0
            volume[best] += degree[node]
            labels[node] = best
            if best != own:
                for link in links:
                    is_settled[np.uint32(ends[link])] = False
            is_settled[node] = True


def merge_communities(points: Array, graph: Graph, labels: Ints, k: int) -> Ints:
    """Join communities by average linkage on the graph's links until `k` are left, and return each point's group.

    Those without any link between them come last, and the nearer of them first.
    """
    between = graph.coarsen(labels)
    volume, centres = between.degrees, centroids(points, labels)
    similarity = between.as_matrix().toarray() / np.outer(volume, volume) * volume.sum()
    distances = squared_distances(centres, centres)
    similarity += 1e-12 * (1 - distances / (2 * distances.max() + 1e-300))
    return average_linkage(similarity.astype(np.float32), volume).cut(k)[labels]
