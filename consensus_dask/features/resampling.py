"""The built-in members. Each *round* draws a random share of the points, and makes three members from them.

With k, the families each cut the points into k groups, and the two with the lowest normalised cut on the neighbour
graph become members. So centroids, which would outvote the others on rings, count only where they are right. The third
member has as many groups as the density shows, if those are more than k.

Without k, communities, k-means and a mixture each cut the points into many small groups, which `valleys.py` joins.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.neighbors import NearestNeighbors

from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.table.parts import BlockMap
from consensus_dask.errors import InputError
from consensus_dask.features.copies import Distinct
from consensus_dask.features.families.communities import find_communities, merge_communities
from consensus_dask.features.families.graph import Graph, Neighbours
from consensus_dask.features.families.kmeans import kmeans_labels
from consensus_dask.features.families.mixture import mixture_labels
from consensus_dask.features.families.spectral import spectral_labels
from consensus_dask.features.families.valleys import ValleyTree, join_at_valleys
from consensus_dask.features.threads import one_thread, run_tasks

MEMBERS_PER_ROUND = 3
# The rounds' graphs have from half this many neighbours to all: 0.4 √n within these limits, and at most √n. Fewer
# follow thin shapes, and more keep small islands attached.
NEIGHBOUR_LIMITS = 10, 40
MAX_TREE_DIMENSIONS = 8  # above which a k-d tree is slower than comparing all pairs
# The furthest point may lie this many times further out than 95% of them. Beyond that, rounding hides their distances.
MAX_REACH = 1e7
QUERIES_PER_TASK = 2_500
# These set the resolution of the patches. Finer ones follow the shapes better, in a time that grows with their cube.
POINTS_PER_RESOLUTION, MIN_RESOLUTION, MAX_FIRST_RESOLUTION = 150, 8, 80
MAX_JOINED_GROUPS = 300  # with k given; more take a time that grows with their square


class Round(NamedTuple):
    """What makes one round differ: its `seed`, and its `scale` from 0 to 1, from few neighbours to many."""

    seed: int
    scale: float


class Draw(NamedTuple):
    """The `points` that a round drew, their `graph`, and the position among them of each point's `stand_in`, or -1."""

    points: Array
    graph: Graph
    stand_in: Ints
    random: np.random.Generator

    def extend(self, labels: Ints) -> Array:
        """Return a label for every row, from those of the drawn ones. It is -1 if no neighbour was drawn."""
        return np.append(labels, -1).astype(np.int32)[self.stand_in]


class Resampler(NamedTuple):
    """The `points` on their principal axes, their `neighbours`, and the `position` among them of each row."""

    points: Array
    neighbours: Neighbours
    position: Ints
    row_fraction: float

    @classmethod
    def of(cls, given: Distinct, row_fraction: float, parallel_map: BlockMap) -> Resampler:
        """Find the neighbours of some points, once for all rounds."""
        points = given.points - given.points.mean(axis=0)
        reach = np.abs(points - np.median(points, axis=0)).max(axis=1)
        if reach.max() > MAX_REACH * (np.quantile(reach, 0.95) or np.inf):
            raise InputError("a few rows lie ten million times further out than the rest: mend any codes such as 1e9")
        points /= np.abs(points).max() or 1.0  # so that their squares fit into float32
        with one_thread():
            points = points @ np.linalg.svd(np.linalg.qr(points, "r"), full_matrices=False)[2].T
        n_listed = min(round(_max_neighbours(len(points)) / row_fraction), 5 * NEIGHBOUR_LIMITS[1]) + 1
        algorithm = "kd_tree" if points.shape[1] <= MAX_TREE_DIMENSIONS else "brute"
        search = NearestNeighbors(n_neighbors=min(n_listed, len(points)), algorithm=algorithm).fit(points)
        blocks = np.array_split(np.arange(len(points)), 1 + len(points) // QUERIES_PER_TASK)
        found = run_tasks(parallel_map, partial(_find_neighbours, search, points), blocks)
        return cls(points, Neighbours(*map(np.concatenate, zip(*found, strict=True))), given.position, row_fraction)

    def draw(self, round_: Round, at_least: int = 2) -> Draw:
        """Draw a round's points, and link them."""
        random, n_points = np.random.default_rng(round_.seed), len(self.points)
        is_drawn = random.permutation(n_points) < max(round(self.row_fraction * n_points), at_least)
        n_neighbours = max(round(_max_neighbours(n_points) * 2 ** (round_.scale - 1)), 3)
        graph = self.neighbours.graph_among(is_drawn, n_neighbours)
        return Draw(self.points[is_drawn], graph, self.neighbours.nearest_drawn(is_drawn)[self.position], random)


def _max_neighbours(n_points: int) -> float:
    return float(min(np.clip(0.4 * n_points**0.5, *NEIGHBOUR_LIMITS), n_points**0.5))


def _find_neighbours(search: NearestNeighbors, points: Array, queries: Ints) -> Neighbours:
    """Return the neighbours of some points. Each point is left out of its own list, or else the last of its equals."""
    with one_thread():
        distances, indices = search.kneighbors(points[queries])
    is_self = indices == queries[:, None]
    is_self[:, -1] |= ~is_self.any(axis=1)
    return Neighbours(*(each[~is_self].reshape(len(queries), -1) for each in (distances, indices)))


def default_n_members(n_points: int, k: int | None) -> int:
    """Return how many members make a steady result. Those of a small cohort differ more, as do those that choose k."""
    # Without k, two seeds agree at an ARI of about 0.9 with so many, and each doubling adds about 0.03.
    n_rounds = np.clip(1_200 / n_points**0.5, 6, 120) if k is None else np.clip(2_000 / n_points, 6, 50)
    return MEMBERS_PER_ROUND * int(n_rounds)


def plan_rounds(n_members: int, random: np.random.Generator) -> list[Round]:
    """Return enough rounds for so many members, with evenly spread scales."""
    n_rounds = -(-n_members // MEMBERS_PER_ROUND)
    seeds = random.integers(2**31, size=n_rounds).tolist()
    return [Round(seed, turn / (n_rounds - 1) if n_rounds > 1 else 0.5) for turn, seed in enumerate(seeds)]


def members_with_k(resampler: Resampler, k: int, round_: Round) -> list[Array]:
    """Return a round's members for a given number of clusters: the two with k groups, and then that by density."""
    with one_thread():
        points, graph, _, random = drawn = resampler.draw(round_, at_least=2 * k)
        # Spectral clustering works on small patches, and the communities are unions of those. About two for each
        # cluster leave room to join them well; a resolution of k / 4 usually gives that many at the first try.
        resolution = max(len(points) / POINTS_PER_RESOLUTION, min(2 * k, MAX_FIRST_RESOLUTION), MIN_RESOLUTION)
        patches = find_communities(graph, resolution, random, at_least=min(3 * k, len(points)))
        enough = min(2 * k, int(patches.max()) + 1, max(len(points) // 3, k))
        communities = find_communities(graph.coarsen(patches), max(k / 4, 1), random, enough)[patches]
        spectral = spectral_labels(graph, patches, k)
        candidates = [  # Where cuts tie, as between far groups, the first is taken, which heeds their distances.
            kmeans_labels(points, k, random),
            merge_communities(points, graph, communities, k),
            mixture_labels(points, spectral),
            spectral,
        ]
        candidates.sort(key=lambda labels: (-labels.max(), round(graph.normalised_cut(labels), 9)))
        by_density = communities
        if communities.max() < MAX_JOINED_GROUPS:
            tree = join_at_valleys(points, graph, communities)
            by_density = tree.cut(max(tree.n_clusters, k))
        return [drawn.extend(labels) for labels in (*candidates[:2], by_density)]


def valley_trees(resampler: Resampler, round_: Round) -> list[ValleyTree]:
    """Return a round's members for an unknown number of clusters, as trees over all points."""
    with one_thread():
        points, graph, _, random = drawn = resampler.draw(round_)
        communities = find_communities(graph, random.uniform(1, 2), random)
        by_centroids = kmeans_labels(points, int(communities.max()) + 1, random)
        starts = communities, by_centroids, mixture_labels(points, communities)
        trees = [join_at_valleys(points, graph, labels) for labels in starts]
        return [tree._replace(labels=drawn.extend(tree.labels)) for tree in trees]
