"""Approximate nearest neighbours among a sample, found in a small part of the time that exact ones would take."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.table.coassociation import row_strips
from consensus_dask.features.families.kmeans import run_kmeans

# The mean number of points in a region. Larger regions hold the true nearest point more often, and take longer to
# search. The tests ask that 90% of queries find it, among Gaussian points in three dimensions.
REGION_POINTS = 600
# The regions need only be compact, so k-means need not converge.
KMEANS_ITERATIONS = 10


class NeighbourIndex(NamedTuple):
    """An index for approximate nearest neighbours, which divides the `points` into regions by k-means.

    A query searches only the region with the nearest of the `centres`. `regions` holds the indices of each region's
    points. A query that is one of the points finds itself or its equal.
    """

    points: Array
    centres: Array
    regions: list[Ints]

    @classmethod
    def build(cls, points: Array) -> NeighbourIndex:
        """Build and return the neighbour index of points of shape (n_points, n_features), with no empty region."""
        starts = np.arange(0, len(points), REGION_POINTS)
        _, _, [centres] = run_kmeans(points, starts[None], KMEANS_ITERATIONS)
        return cls.with_centres(points, centres)

    @classmethod
    def with_centres(cls, points: Array, centres: Array) -> NeighbourIndex:
        """Return the index whose regions lie around those of the `centres` that are nearest to any point."""
        used_centres, region_of_point = np.unique(_exact_nearest(points, centres), return_inverse=True)
        regions = [np.flatnonzero(region_of_point == region) for region in range(len(used_centres))]
        return cls(points, centres[used_centres], regions)

    def find(self, queries: Array) -> Ints:
        """Return, for each row of `queries`, the index of its approximately nearest point.

        Only the region with the nearest centre is searched.
        """
        region_of_query = _exact_nearest(queries, self.centres)
        neighbours = np.empty(len(queries), np.int64)
        for region, indices in enumerate(self.regions):
            is_here = region_of_query == region
            neighbours[is_here] = indices[_exact_nearest(queries[is_here], self.points[indices])]
        return neighbours

    def nearest_other(self) -> Ints:
        """Return each point's nearest other one in its region, or among all if it is alone there."""
        neighbours = np.empty(len(self.points), np.int64)
        for region in self.regions:
            among = region if len(region) > 1 else np.arange(len(self.points))
            for strip in row_strips(len(region), len(among)):
                distances = squared_distances(self.points[region[strip]], self.points[among])
                distances[region[strip, None] == among] = np.inf
                neighbours[region[strip]] = among[distances.argmin(axis=1)]
        return neighbours


def _exact_nearest(queries: Array, points: Array) -> Ints:
    """Return, for each query q, the index of the nearest point p, which has the largest q·p - |p|² / 2."""
    nearest = np.empty(len(queries), np.int64)
    half_squared_norms = np.square(points).sum(axis=1) / 2
    for strip in row_strips(len(queries), 16 * len(points)):  # a sixteenth of the usual strip, to stay in the cache
        scores = queries[strip] @ points.T
        scores -= half_squared_norms
        nearest[strip] = scores.argmax(axis=1)
    return nearest


def squared_distances(first: Array, second: Array) -> Array:
    """Return the squared distance of each of the `first` points from each of the `second`."""
    squared: Array = first @ (-2 * second.T)
    squared += np.square(first).sum(axis=1)[:, None]
    squared += np.square(second).sum(axis=1)
    return squared.clip(0, out=squared)
