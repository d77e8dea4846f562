"""Lloyd's k-means, which finds a local minimum of the inertia, Σ over the points x of |x - the centre nearest x|².

It is written here because an ensemble makes many runs, and on small data a library's cost for each call would be many
times that of the fit.
"""

import numpy as np

from consensus_dask.core.grouping import renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints

# The points that are scored against all centres at a time, so that their scores stay in the processor's cache.
TILE_POINTS = 1024
MAX_ITERATIONS = 30  # of a run from well spread starts, after which only a few points still move


def kmeans_labels(points: Array, k: int, random: np.random.Generator) -> Ints:
    """Return each point's group of at most `k`, from k-means++ starts."""
    columns = np.ascontiguousarray(points.T, np.float32)
    n_trials = 2 + int(np.log(k))
    return kmeans_from(points, _spread_starts(columns, random.random((k, n_trials))))


def kmeans_from(points: Array, starts: Ints) -> Ints:
    """Return each point's group, numbered without gaps, where the points at `starts` are the first centres."""
    [labels], _, _ = run_kmeans(points, starts[None], MAX_ITERATIONS)
    return renumber(labels.astype(np.int64))[0]


@kernel
def _spread_starts(columns: Array, uniform: Floats) -> Ints:
    """Return the indices of k starts by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    `columns` holds the transposed points. For each start, `uniform` has a row of random numbers. Each draws a point by
    its squared distance from the earlier starts, and the one that lowers the inertia most is kept.
    """
    n_points = columns.shape[1]
    starts, to_start = np.zeros(len(uniform), np.int64), np.full(n_points, np.inf, np.float32)
    best, trial = np.empty(n_points, np.float32), np.empty(n_points, np.float32)
    cumulative = np.arange(1.0, n_points + 1)
    for start in range(len(uniform)):
        least_inertia = np.inf
        for draw in uniform[start]:
            candidate = min(np.searchsorted(cumulative, draw * cumulative[-1]), n_points - 1)
            trial[:] = 0
            for column in columns:
                centre = column[candidate]
                for point in range(n_points):
                    trial[point] += (column[point] - centre) ** 2
            inertia = 0.0
            for point in range(n_points):
                trial[point] = min(trial[point], to_start[point])
                inertia += trial[point]
            if inertia < least_inertia:
                least_inertia, starts[start], best, trial = inertia, candidate, trial, best
        total = 0.0
        for point in range(n_points):
            to_start[point] = best[point]
            total += best[point]
            cumulative[point] = total
    return starts


def run_kmeans(points: Array, starts: Ints, max_iterations: int) -> tuple[Array, Floats, Array]:
    """Run k-means once for each row of `starts`, which holds the indices of the k points that are its first centres.

    Return the labels (n_runs, n_points), the inertias (n_runs,) and the centres (n_runs, k, n_features).
    """
    mean = points.mean(axis=0, dtype=np.float64)
    centred = np.ascontiguousarray(points - mean, np.float32)  # float32 loses the fewest digits about the mean
    tiles = _transposed_tiles(centred)
    labels = np.full((len(starts), len(points)), -1, np.int32)
    centres = centred[starts]
    between_clusters = np.array(
        [_lloyd(centred, tiles, centres[run], labels[run], max_iterations) for run in range(len(starts))]
    )
    inertias = np.square(centred, dtype=np.float64).sum() - between_clusters
    return labels, inertias, centres + mean


def _transposed_tiles(points: Array) -> Array:
    """Cut the points into tiles that fit the processor's cache, and transpose each for k-means' matrix products.

    The result has the shape (n_tiles, n_features, points in a tile), with the last tile padded by zeros.
    """
    n_points, n_features = points.shape
    tile_starts = range(0, n_points, TILE_POINTS)
    tiles = np.zeros((len(tile_starts), n_features, min(TILE_POINTS, n_points)), np.float32)
    for tile, start in zip(tiles, tile_starts, strict=True):
        tile[:, : n_points - start] = points[start : start + TILE_POINTS].T
    return tiles


@kernel
def _lloyd(points: Array, tiles: Array, centres: Array, labels: Array, max_iterations: int) -> float:
    """Run Lloyd's k-means on centred `points`, and return the between-cluster sum of squares.

    `tiles` holds the same points, from `_transposed_tiles`. `centres` holds the initial centres and `labels` must be
    all -1. Both are updated in place. The running sums and sizes always match `labels`, so an iteration adds up only
    the points that moved.
    """
    k, n_features = centres.shape
    tile_size = tiles.shape[2]
    sums, sizes = np.zeros((k, n_features)), np.zeros(k)
    half_squared_norms = np.empty(k, np.float32)
    products = np.empty((k, tile_size), np.float32)
    best_score, nearest = np.empty(tile_size, np.float32), np.empty(tile_size, np.int32)
    for _ in range(max_iterations):
        has_moved = False
        for cluster in range(k):
            half_squared_norms[cluster] = 0
            for feature in range(n_features):
                half_squared_norms[cluster] += centres[cluster, feature] ** 2 / 2

        for tile in range(len(tiles)):
            # The centre c nearest to x has the largest x·c - |c|² / 2. These loops compile to vector instructions.
            np.dot(centres, tiles[tile], products)
            for column in range(tile_size):
                best_score[column], nearest[column] = products[0, column] - half_squared_norms[0], 0
            for cluster in range(1, k):
                cluster_products, offset, label = products[cluster], half_squared_norms[cluster], np.int32(cluster)
                for column in range(tile_size):
                    score = cluster_products[column] - offset
                    nearest[column] = label if score > best_score[column] else nearest[column]
                    best_score[column] = max(best_score[column], score)

            # Move each point whose nearest centre has changed. Unsigned indices skip the test for a negative index.
            for column in range(min(tile_size, len(points) - tile * tile_size)):
                point = np.uint32(tile * tile_size + column)
                old, new = labels[point], nearest[np.uint32(column)]
                if old != new:
                    labels[point], has_moved = new, True
                    sizes[new] += 1
                    for feature in range(n_features):
                        sums[new, feature] += points[point, feature]
                    if old >= 0:
                        sizes[old] -= 1
                        for feature in range(n_features):
                            sums[old, feature] -= points[point, feature]

        for cluster in range(k):
            if sizes[cluster]:  # an empty cluster keeps its centre
                for feature in range(n_features):
                    centres[cluster, feature] = sums[cluster, feature] / sizes[cluster]
        if not has_moved:
            break

    between_clusters = 0.0
    for cluster in range(k):
        for feature in range(n_features):
            between_clusters += sums[cluster, feature] * centres[cluster, feature]
    return between_clusters
