"""Joining small groups into clusters of any shape, wherever the density has no valley between them.

The points of two neighbouring groups are laid out by their signed distance from the boundary, and counted in a sliding
window. With the count `low` near the boundary, and the lower of the highest counts on its two sides `peak`,

    depth = √2 × (√(VALLEY_RATIO × peak + 3/8) − √(low + 3/8)),

which is by how many standard deviations of a Poisson count the valley is lower than `VALLEY_RATIO` times the peak. The
pair with the least depth is joined first. Testing pairs for a dip follows Magland and Barnett, "Unimodal clustering
using isotonic regression: ISO-SPLIT" (2015). Here the boundary is made of the planes between the first groups'
centroids, so that it can bend.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from consensus_dask.core.components import components
from consensus_dask.core.grouping import group_sums
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.features.families.graph import MIN_LINK_WEIGHT, Graph, centroids
from consensus_dask.features.nearest import squared_distances

# These were set on the sets that docs/explanation/benchmarks.md calls the tuning half, and on generated ones.
# A valley must be this much lower than the peaks. A higher ratio takes the slight dips of large samples for gaps.
VALLEY_RATIO = 0.7
# Among m groups with d neighbours each, chance makes valleys √(2 log m) + CHAIN_PENALTY / d − CHANCE_ALLOWANCE deep.
# The penalty is there because one chance gap cuts a thin shape in two. A higher allowance gives more clusters.
CHAIN_PENALTY, CHANCE_ALLOWANCE = 2.0, 2.0
# A large cluster fills its valleys with points from afar. So the mean depth between the first groups along a boundary
# counts too, less this. A lower discount parts overlapping clusters more often, and rings too.
LOCAL_DISCOUNT = 0.5
MAX_LOCAL_DEPTH = 2.5  # Groups that barely touch have a deep valley, which other groups may well fill.
# The widest window spans the distance between the groups' medians, and each further one is 1.5 times narrower.
N_WINDOWS, BINS_PER_WINDOW = 4, 4
BRIDGE_WEIGHT = 1e-9  # far below that of any link
MAX_DEPTH = 5.0  # A valley so deep is beyond doubt.


class ValleyTree(NamedTuple):
    """The order in which the groups of `labels` are joined, as a group from either side for each of the `merges`.

    `depths[k]` is how much deeper than by chance the shallowest valley is, when k clusters are left. It never rises
    with k, and is infinite at 0 and 1. `n_clusters` is the largest k at which it is positive, and `n_neighbours` is the
    mean number of groups that a group is linked to.
    """

    labels: Ints
    merges: Ints
    depths: Floats
    n_clusters: int
    n_neighbours: float

    def cut(self, k: int) -> Ints:
        """Return each point's cluster when `k` are left, or as many as there are. A label of -1 stays."""
        n_groups = len(self.merges) + 1
        cluster_of_group = components(n_groups, self.merges, np.arange(n_groups - 1) < n_groups - k)[0]
        return np.append(cluster_of_group, -1)[self.labels]


def join_at_valleys(points: Array, graph: Graph, labels: Ints) -> ValleyTree:
    """Join the groups of `labels` two at a time until one is left. Groups are neighbours if the graph links them."""
    clusters = _Clusters(points, labels)
    n_groups = len(clusters.points_of)
    links = graph.coarsen(labels).as_matrix().toarray()
    np.fill_diagonal(links, 0)
    n_neighbours = max(np.count_nonzero(links) / n_groups, 1)
    by_chance = np.sqrt(2 * np.log(n_groups)) + CHAIN_PENALTY / n_neighbours - CHANCE_ALLOWANCE
    links += BRIDGE_WEIGHT * _bridges(links, clusters.to_centres)
    # Pairs that only a bridge links come last. An entry is out of date once either cluster has grown.
    last_grown = dict.fromkeys(range(n_groups), 0)
    local_sums = np.zeros_like(links)  # the depths between the first groups along each boundary, times their links
    queue: list[tuple[bool, float, int, int, int]] = []
    for first, second in np.argwhere(np.triu(links)).tolist():
        depth = clusters.depth_between(first, second)
        local_sums[first, second] = local_sums[second, first] = min(depth, MAX_LOCAL_DEPTH) * links[first, second]
        heappush(queue, (links[first, second] < MIN_LINK_WEIGHT, depth, first, second, 0))
    merges: list[tuple[int, int]] = []
    depths = []
    while len(last_grown) > 1:
        _, depth, kept, absorbed, made_at = heappop(queue)
        if max(last_grown.get(kept, np.inf), last_grown.get(absorbed, np.inf)) > made_at:
            continue
        merges.append((kept, absorbed))
        depths.append(min(depth, MAX_DEPTH))
        last_grown[kept] = len(merges)
        del last_grown[absorbed]
        clusters.join(kept, absorbed)
        for table in (links, local_sums):
            table[kept] = table[:, kept] = table[kept] + table[absorbed]
            table[absorbed] = table[:, absorbed] = table[kept, kept] = 0
        for other in np.flatnonzero(links[kept]).tolist():
            local = local_sums[kept, other] / links[kept, other] - LOCAL_DISCOUNT
            depth = max(clusters.depth_between(kept, other), local)
            heappush(queue, (links[kept, other] < MIN_LINK_WEIGHT, depth, kept, other, len(merges)))
    beyond_chance = np.r_[np.inf, np.inf, np.maximum.accumulate(depths)[::-1] - by_chance]
    n_clusters = int(np.count_nonzero(beyond_chance > 0)) - 1
    return ValleyTree(labels, np.array(merges, np.int64).reshape(-1, 2), beyond_chance, n_clusters, n_neighbours)


def _bridges(links: Floats, distances: Floats) -> Array:
    """Return a mask of the nearest pairs that would join the graph's components, since a gap too may be chance."""
    lengths = np.where(links > 0, 1.0, 2 + distances / (distances.max() or 1.0))
    is_bridge = csgraph.minimum_spanning_tree(lengths).toarray() >= 2
    return np.asarray(is_bridge | is_bridge.T)


class _Clusters:
    """Unions of the first groups, each of which knows its nearest centroid to every point and to every centroid."""

    def __init__(self, points: Array, labels: Ints) -> None:
        centres, sizes = centroids(points, labels), np.bincount(labels)
        self.to_points = _unbiased(squared_distances(centres, points), labels, sizes)
        self.to_centres = np.sqrt(squared_distances(centres, centres))
        self.points_of = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
        own = np.arange(len(sizes), dtype=np.int32)[:, None]
        self.nearest_to_point, self.nearest_to_centre = own.repeat(len(points), 1), own.repeat(len(sizes), 1)

    def join(self, kept: int, absorbed: int) -> None:
        """Make the cluster `absorbed` a part of `kept`."""
        self.points_of[kept] = np.concatenate([self.points_of[kept], self.points_of[absorbed]])
        _keep_nearer(self.to_points, self.nearest_to_point[kept], self.nearest_to_point[absorbed])
        _keep_nearer(self.to_centres, self.nearest_to_centre[kept], self.nearest_to_centre[absorbed])

    def depth_between(self, first: int, second: int) -> float:
        """Return the depth of the valley between two clusters."""
        tables = self.to_points, self.to_centres, self.nearest_to_point, self.nearest_to_centre
        left = _distances_to_boundary(*tables, self.points_of[first], first, second)
        right = _distances_to_boundary(*tables, self.points_of[second], second, first)
        left.sort()
        right.sort()
        return _deepest_valley(left, right)


def _unbiased(squared: Floats, labels: Ints, sizes: Ints) -> Floats:
    """Turn squared distances to centroids into estimates of those to the true means, each without the point itself.

    In many dimensions a point is much nearer to a centroid that it is part of, which would open a valley anywhere.
    """
    own = labels, np.arange(len(labels))
    to_own = squared[own]
    n_others = np.maximum(sizes - 1, 1)
    variance = group_sums(labels, to_own) / n_others
    squared -= (variance / sizes)[:, None]
    squared[own] = to_own * ((sizes / n_others) ** 2)[labels] - (variance / n_others)[labels]
    return squared


@kernel
def _keep_nearer(distances: Floats, kept: Array, offered: Array) -> None:
    """Replace each centroid in `kept` with that in `offered`, where that is nearer."""
    for column in range(len(kept)):
        if distances[offered[column], column] < distances[kept[column], column]:
            kept[column] = offered[column]


@kernel
def _distances_to_boundary(
    to_points: Floats,
    to_centres: Floats,
    nearest_to_point: Array,
    nearest_to_centre: Array,
    points: Ints,
    own: int,
    other: int,
) -> Floats:
    """Return how far each point of the cluster `own` lies from its boundary with `other`, below 0 if beyond it.

    That is the distance from the cell of the other's nearest centroid. Two planes stand for that cell: towards the own
    centroid that is nearest to the point, and towards the one that faces the cell.
    """
    distances = np.full(len(points), -np.inf)
    for position, point in enumerate(points):
        across = nearest_to_point[other, point]
        for centre in (nearest_to_point[own, point], nearest_to_centre[own, across]):
            to_plane = (to_points[across, point] - to_points[centre, point]) / (2 * to_centres[centre, across] + 1e-100)
            distances[position] = max(distances[position], to_plane)
    return distances


@kernel
def _deepest_valley(left: Floats, right: Floats) -> float:
    """Return the depth of the deepest valley in the middle half between two groups' medians.

    Each argument holds one group's sorted distances from the boundary. Peaks may lie beyond the medians.
    """
    left_median, deepest = left[len(left) // 2], -MAX_DEPTH
    width = between = left_median + right[len(right) // 2]
    if not between > 0:
        return deepest
    for _ in range(N_WINDOWS):
        step = width / BINS_PER_WINDOW
        n_between = int(between / step + 0.5)
        margin = n_between + BINS_PER_WINDOW
        counts = np.zeros(n_between + 2 * margin)  # of the windows that end with each bin
        for side, distances in ((-1.0, left), (1.0, right)):
            for distance in distances:
                place = (side * distance + left_median) / step + margin
                if 0 <= place < len(counts):
                    counts[int(place)] += 1
        for last in range(len(counts) - 1, 0, -1):
            for earlier in range(max(last - BINS_PER_WINDOW + 1, 0), last):
                counts[last] += counts[earlier]
        for last in range(margin + 1 + n_between // 4, margin + 2 + n_between - n_between // 4):
            peak = min(counts[: last - 1].max(), counts[last + 2 :].max())
            deepest = max(deepest, (2 * VALLEY_RATIO * peak + 0.75) ** 0.5 - (2 * counts[last] + 0.75) ** 0.5)
        width /= 1.5
    return deepest
