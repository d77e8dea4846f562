"""Labelling a file's rows by a stored clustering of features."""

import logging
from dataclasses import replace

import pandas as pd

from consensus_dask.errors import InputError
from consensus_dask.execution.maps import side_by_side
from consensus_dask.features.labelling import label_rows
from consensus_dask.features.model import FittedModel, as_numeric_rows, model_of, predictions
from consensus_dask.io import files
from consensus_dask.io.exports.anndata import add_to_obs
from consensus_dask.io.exports.tables import encode_table
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.io.tables import TableSource, read_matrix
from consensus_dask.options import WorkerOptions
from consensus_dask.options.formats import EXPORTED_TABLES, suffix_of
from consensus_dask.store.clusterings import load_consensus
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import ClusteringHeader
from consensus_dask.workflows.cluster import by_item
from consensus_dask.workflows.clustering import TableFiles, workers_for_table
from consensus_dask.workflows.outputs import check_targets

ANNDATA_SUFFIXES = {".h5ad", ".zarr"}
log = logging.getLogger(__name__)


def predict_file(
    store: Store,
    source: TableSource,
    features_in: str | None,
    dest: str,
    overwrite: bool,
    worker_options: WorkerOptions | None,
) -> pd.DataFrame:
    """Label the rows of `source`, write the table to `dest` or add it to that file's `obs`, and return it."""
    if not isinstance(header := store.header(), ClusteringHeader):
        raise InputError(f"{store.url} holds a corpus, but new rows are labelled by what `cluster` wrote")
    if (suffix := suffix_of(dest)) == ".h5ad":
        if ProtectedPaths([header.source]).containing(dest):
            raise InputError(f"{dest} is what was clustered: `export` adds its labels to it")
    elif suffix.removeprefix(".") in EXPORTED_TABLES:
        check_targets([dest], ProtectedPaths([store.url, header.source, source.source]), store, overwrite)
    else:
        raise InputError(f"{dest} must be a .csv, .parquet or .h5ad file")
    with files.blaming(store.url):
        model = model_of(load_consensus(store))
    table = _label_table(model, _with_stored_choices(header, source, features_in), worker_options)
    if suffix != ".h5ad":
        files.write(dest, encode_table(table.rename_axis(str(table.index.name or "item")), suffix))
    elif isinstance(table.index, pd.RangeIndex):
        raise InputError(f"the rows of {source.source} have no ids, by which they could be matched with {dest}")
    else:
        add_to_obs(dest, table, overwrite)
    return table


def _with_stored_choices(header: ClusteringHeader, source: TableSource, features_in: str | None) -> TableSource:
    """Fill in what the user left open from how the store's input was read: which array, and which way round."""
    fitted = TableFiles.source_of(header)
    suffixes = {suffix_of(each.source) for each in (source, fitted)}
    has_same_keys = len(suffixes) == 1 or suffixes <= ANNDATA_SUFFIXES
    is_turned_alike = len(suffixes) == 1 or suffix_of(source.source) not in ANNDATA_SUFFIXES
    return replace(
        source,
        key=source.key or (fitted.key if has_same_keys else ()),
        features_in=features_in or (fitted.features_in if is_turned_alike else "columns"),
    )


def _label_table(model: FittedModel, source: TableSource, worker_options: WorkerOptions | None) -> pd.DataFrame:
    """Read a table of features, and return its predictions."""
    matrix = read_matrix(source)
    if matrix.note:
        log.info("%s", matrix.note)
    with files.blaming(source.source):
        matrix = by_item(matrix, source.features_in)
        columns = model.match_columns(matrix.feature_names, matrix.values.shape[1])
        features = as_numeric_rows(matrix.values)
        with workers_for_table(worker_options, features, source.source):
            return predictions(label_rows(features, model, side_by_side, columns), matrix.ids)
