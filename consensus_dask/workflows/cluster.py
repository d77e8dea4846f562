"""Clustering a file's features through an ensemble, into a store."""

from dataclasses import replace
from functools import partial

import pandas as pd

from consensus_dask.core.types import is_sparse
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.errors import InputError
from consensus_dask.execution.maps import side_by_side
from consensus_dask.features.labelling import EnsembleEstimator, as_numeric_rows, cluster_features
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.options import WorkerOptions
from consensus_dask.store.layout import Store
from consensus_dask.workflows.clustering import Clustered, Plan, cluster_into_store

# The last step of the method pivot is fitted on up to so many values, rows × features. More rows place its centres
# better, and all are held by the client: 134 MB in float64.
MAX_PIVOT_CELLS = 2**24


def cluster(
    source: TableSource,
    store: Store,
    estimator: EnsembleEstimator,
    method: str,
    overwrite: bool,
    worker_options: WorkerOptions | None,
) -> Clustered:
    """Fit an estimator on a sample of a file's rows, label all rows with it, and write the result to the store.

    `method` is the name under which the estimator is recorded: "consensus" or "pivot". `overwrite` replaces any earlier
    result, and `worker_options` says where the work runs. Return the consensus, and whether it was computed now or was
    already in the store.
    """
    settings = {"method": method, **estimator.get_params()}
    plan_for = partial(plan_clustering, estimator, method, source.features_in)
    return cluster_into_store(source, store, settings, plan_for, overwrite, worker_options)


def plan_clustering(estimator: EnsembleEstimator, method: str, features_in: str, matrix: Matrix) -> Plan:
    """Check that a table has at least k items, and return the `Plan` that clusters it."""
    matrix = _turned(matrix) if features_in == "rows" else matrix
    n_items, n_features = matrix.values.shape
    if estimator.n_clusters and estimator.n_clusters > n_items:
        raise InputError(f"-k is {estimator.n_clusters}, but it has only {n_items:,} rows")
    max_fit_rows = max(estimator.max_samples, MAX_PIVOT_CELLS // n_features if method == "pivot" else 0)

    def compute() -> tuple[Consensus, None]:
        consensus = cluster_features(as_numeric_rows(matrix.values), estimator, max_fit_rows, side_by_side)
        return replace(consensus, ids=matrix.ids, method=method), None

    return Plan(f"Clustering {n_items:,} items of {n_features:,} features", compute)


def _turned(matrix: Matrix) -> Matrix:
    """Return the transposed table, whose ids are the headings if there are any."""
    values = matrix.values
    if not isinstance(values, pd.DataFrame):
        return Matrix((values if is_sparse(values) else values[:]).T)
    return Matrix(values.to_numpy().T, None if values.columns.dtype.kind == "i" else values.columns)
