"""Labelling a file's rows by a stored clustering of features."""

from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from consensus_dask.core.types import Ints, LazyOrArray
from consensus_dask.ensemble.table.parts import ItemIds
from consensus_dask.errors import InputError
from consensus_dask.execution.maps import in_order
from consensus_dask.execution.workspaces import IN_MEMORY
from consensus_dask.features.labelling import divide_features, predict_part
from consensus_dask.features.model import FittedModel, as_numeric_rows, model_of, predictions
from consensus_dask.features.threads import one_thread
from consensus_dask.io import files
from consensus_dask.io.exports.anndata import add_to_obs
from consensus_dask.io.exports.tables import encode_pieces
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.options import WorkerOptions
from consensus_dask.options.formats import EXPORTED_TABLES, suffix_of
from consensus_dask.store.clusterings import load_consensus
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import ClusteringHeader
from consensus_dask.workflows.cluster import by_item
from consensus_dask.workflows.clusterings.running import TableFiles, opened_table
from consensus_dask.workflows.outputs import check_targets

ANNDATA_SUFFIXES = {".h5ad", ".zarr"}


def predict_file(
    store: Store,
    source: TableSource,
    features_in: str | None,
    dest: str,
    overwrite: bool,
    worker_options: WorkerOptions | None,
) -> tuple[int, int]:
    """Label the rows of `source`, and write the table to `dest` or add it to that file's `obs`.

    Return the number of rows, and of those that are unfamiliar.
    """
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
    counts = Counter[str]()

    def counted(table: pd.DataFrame) -> pd.DataFrame:
        counts.update(rows=len(table), unfamiliar=int(table["unfamiliar"].sum()))
        return table

    with closing(_predictions(model, _with_stored_choices(header, source, features_in), worker_options)) as parts:
        if suffix != ".h5ad":
            tables = (counted(table).rename_axis(str(table.index.name or "item")) for table in parts)
            with files.local_draft(dest, encode_pieces(tables, suffix)) as draft:
                files.publish(draft, dest)
        elif isinstance((table := counted(pd.concat(parts))).index, pd.RangeIndex):
            raise InputError(f"the rows of {source.source} have no ids, by which they could be matched with {dest}")
        else:
            add_to_obs(dest, table, overwrite)
    return counts["rows"], counts["unfamiliar"]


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


class Features(NamedTuple):
    """New rows, with their ids, and the `columns` of them that a model was fitted on."""

    values: LazyOrArray
    ids: ItemIds | None
    columns: Ints | slice

    @classmethod
    def of(cls, model: FittedModel, features_in: str, matrix: Matrix) -> Features:
        matrix = by_item(matrix, features_in)
        columns = model.match_columns(matrix.feature_names, matrix.values.shape[1])
        return cls(as_numeric_rows(matrix.values), matrix.ids, columns)


def _predictions(
    model: FittedModel, source: TableSource, worker_options: WorkerOptions | None
) -> Generator[pd.DataFrame]:
    """Read a table of features, and yield its predictions part by part."""
    table, prepare = TableFiles(source), partial(Features.of, model, source.features_in)
    with (
        opened_table(table, IN_MEMORY, prepare, worker_options) as opened,
        files.blaming(source.source),
        one_thread(),
    ):
        values, ids, columns = opened[0]
        division = divide_features(values)
        scores = in_order(partial(predict_part, model, columns), division.parts(values))
        for rows, scored in zip(division.spans, scores, strict=True):
            yield predictions(scored, pd.RangeIndex(rows.start, rows.stop) if ids is None else ids[rows])
