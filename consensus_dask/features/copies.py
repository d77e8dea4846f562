"""Rows that are equal, which would be infinitely dense spots with a valley around each."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Ints

EQUAL_WITHIN = 1e-12  # of the largest value, which is more than scaling for a metric can round differently
MAX_GRID_STEPS = 200  # Features whose usual column spans no more of its smallest step count as rounded.


class Distinct(NamedTuple):
    """Some `points` to cluster, and for each of the given rows the `position` of the point that stands for it."""

    points: Array
    position: Ints


def with_copies(points: Array) -> Distinct:
    """Return all points, and let the first of some equal rows stand for them, so that they get one label."""
    grain = EQUAL_WITHIN * np.abs(points).max() or 1.0
    _, first, distinct = np.unique(np.round(points / grain) + 0.0, axis=0, return_index=True, return_inverse=True)
    return Distinct(points, first[distinct])


def without_copies(given: Distinct, random: np.random.Generator) -> Distinct:
    """Return points of which no two are equal.

    Where the features are counts or were rounded, how often a row occurs is its density. So its copies are spread over
    their cell of the grid. Otherwise a copy is an empty, imputed or repeated row, and counts once.
    """
    points, is_first = given.points, given.position == np.arange(len(given.position))
    if is_first.all():
        return given
    gaps = np.diff(np.sort(points[is_first], axis=0), axis=0)
    steps = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    varies = np.isfinite(steps)
    if not varies.any() or np.median(np.ptp(points, axis=0)[varies] / steps[varies]) > MAX_GRID_STEPS:
        return Distinct(points[is_first], (np.cumsum(is_first) - 1)[given.position])
    offsets = random.uniform(-0.5, 0.5, points.shape) * np.where(varies, steps, 0) * ~is_first[:, None]
    return Distinct(points + offsets, given.position)
