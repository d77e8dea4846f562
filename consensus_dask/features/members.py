"""Making members with the user's clusterers or with k-means, in tasks that run side by side.

A task depends on nothing but its arguments, and every seed is drawn beforehand, so the workers change no result.
"""

import inspect
from collections.abc import Sequence
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.parts import BlockMap
from consensus_dask.features.families.kmeans import run_kmeans
from consensus_dask.features.projection import Features
from consensus_dask.features.threads import one_thread, run_tasks

# The multiplications in one iteration of a task's k-means runs: enough to outweigh a task's fixed cost.
KMEANS_PRODUCTS_PER_TASK = 2e7


def make_resampled_members(
    features: Features,
    clusterers: Sequence[BaseEstimator],
    k: int | None,
    n_members: int,
    row_fraction: float,
    feature_fraction: float,
    random: np.random.Generator,
    parallel_map: BlockMap,
) -> Array:
    """Build an ensemble by fitting scikit-learn `clusterers`, in turn, on random subsets of the rows and features.

    Each run gets the share `row_fraction` of the rows and `feature_fraction` of the columns. There are `n_members`
    runs, or one for each clusterer if that is more. Return the labels in the shape (n_rows, n_runs), with NaN for a row
    that a run did not get.
    """
    clusterers = [_with_k(clusterer, k) for clusterer in clusterers]
    turns = [clusterers[turn % len(clusterers)] for turn in range(max(n_members, len(clusterers)))]
    seeds = random.integers(2**31, size=len(turns)).tolist()
    fit_member = partial(_resampled_member, features, row_fraction, feature_fraction)
    return np.stack(run_tasks(parallel_map, fit_member, turns, seeds), axis=1)


def _with_k(clusterer: BaseEstimator, k: int | None) -> BaseEstimator:
    """Return a copy of a clusterer or pipeline in which a number of clusters that was left at its default is `k`."""
    copy = clone(clusterer)
    last = copy[-1] if isinstance(copy, Pipeline) else copy
    parameters = inspect.signature(type(last)).parameters
    name = next((name for name in ("n_clusters", "n_components") if name in parameters), None)
    if k is not None and name is not None and getattr(last, name) == parameters[name].default:
        last.set_params(**{name: k})
    return copy


def _resampled_member(
    features: Features, row_fraction: float, feature_fraction: float, clusterer: BaseEstimator, seed: int
) -> Array:
    """Return the labels that a copy of the clusterer gives on random rows and columns, with NaN for the other rows."""
    random = np.random.default_rng(seed)
    n_rows, n_features = features.shape
    rows = _random_subset(n_rows, row_fraction, random)
    columns = _random_subset(n_features, feature_fraction, random)
    clusterer = clone(clusterer)
    clusterer.set_params(**{name: seed for name in clusterer.get_params() if name.endswith("random_state")})
    labels = np.full(n_rows, np.nan)
    with one_thread():
        labels[rows] = clusterer.fit_predict(features[rows][:, columns])
    return labels


def _random_subset(n: int, fraction: float, random: np.random.Generator) -> Ints:
    """Return a random fraction of the indices below n, sorted, and at least one."""
    return np.sort(random.permutation(n)[: max(round(fraction * n), 1)])


def make_kmeans_members(
    points: Array, k: int, n_members: int, random: np.random.Generator, parallel_map: BlockMap
) -> tuple[Array, Floats]:
    """Run k-means `n_members` times from random starts. Return the labels, as (n_points, n_members), and inertias."""
    starts = np.array([random.choice(len(points), k, replace=False) for _ in range(n_members)])
    n_tasks = min(int(len(starts) * k * points.size / KMEANS_PRODUCTS_PER_TASK) + 1, len(starts))
    results = run_tasks(parallel_map, partial(_kmeans_members, points), np.array_split(starts, n_tasks))
    labels, inertias = (np.concatenate(parts) for parts in zip(*results, strict=True))
    return labels.T, inertias


def _kmeans_members(points: Array, starts: Ints) -> tuple[Array, Floats]:
    """Return the labels, as (n_runs, n_points), and the inertias of one k-means run for each row of `starts`.

    A row of `starts` holds the indices of the points that are that run's initial centres.
    """
    with one_thread():
        labels, inertias, _ = run_kmeans(points, starts, max_iterations=100)
    return labels, inertias
