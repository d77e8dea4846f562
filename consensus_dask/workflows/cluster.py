"""Clustering a file's features through an ensemble, into a store."""

from dataclasses import replace
from functools import partial

import pandas as pd

from consensus_dask.core.types import is_sparse
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table.parts import Workspace
from consensus_dask.errors import InputError
from consensus_dask.features.labelling import EnsembleEstimator, cluster_features
from consensus_dask.features.model import as_numeric_rows, names_of_columns
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.options import WorkerOptions
from consensus_dask.store.layout import Store
from consensus_dask.workflows.clusterings.running import Clustered, Plan, cluster_into_store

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
    matrix = by_item(matrix, features_in)
    n_items, n_features = matrix.values.shape
    if estimator.n_clusters and estimator.n_clusters > n_items:
        raise InputError(f"-k is {estimator.n_clusters}, but it has only {n_items:,} rows")
    max_fit_rows = max(estimator.max_samples, MAX_PIVOT_CELLS // n_features if method == "pivot" else 0)

    def compute(workspace: Workspace) -> tuple[Consensus, None]:
        consensus = cluster_features(
            as_numeric_rows(matrix.values), matrix.feature_names, estimator, max_fit_rows, workspace
        )
        return replace(consensus, item_ids=matrix.ids, method=method), None

    return Plan(f"Clustering {n_items:,} items of {n_features:,} features", compute)


def by_item(matrix: Matrix, features_in: str) -> Matrix:
    """Return the table with a row for each item, and with its features' names if it has any."""
    values, headings = matrix.values, names_of_columns(matrix.values) or matrix.feature_names
    if features_in == "columns":
        return matrix._replace(feature_names=headings)
    transposed = (
        as_numeric_rows(values).T
        if isinstance(values, pd.DataFrame)
        else (values if is_sparse(values) else values[:]).T
    )
    ids = None if headings is None else pd.Index(headings)
    names = None if matrix.ids is None else matrix.ids[:].tolist()
    return Matrix(transposed, ids, feature_names=names)
