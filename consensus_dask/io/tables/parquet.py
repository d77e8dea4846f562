"""Parquet: one file, or a folder of parts, which may be partitioned into subfolders such as `part=3`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from consensus_dask.core.types import Array, Floats
from consensus_dask.ensemble.table.conventions import MAX_ROWS_INSPECTED
from consensus_dask.ensemble.table.parts import MIN_BLOCK_ROWS, Division, ItemIds
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.io.tables.columns import matrix_from_frame, numeric_columns, roles_from_head
from consensus_dask.io.tables.pieces import ColumnsOnDisk, IdsOnDisk
from consensus_dask.io.urls import is_remote

PART = re.compile(r"(?i)\.(parquet|parq|pq)$|(^|/)[^./]*\d$")
HIDDEN = re.compile(r"(^|/)[._][^=/]*(/|$)")
PARTITION = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
HEAD_CELLS = 2**25  # of a long table, which decide its columns' roles
READ_BYTES = 2**20  # of a column at a time
PATTERN_ADVICE = "For a file for each clustering, give a pattern such as '{expert}.parquet'."


def read(source: TableSource) -> Matrix:
    """Return the columns that `source` selects from a Parquet file or folder, with the items' ids split off."""
    url, keys = source.source, _keys_of_files(source.source)
    parts = [_read_part(url, key) for key in keys]
    if len({frozenset(part.column_names) for part in parts}) != 1:
        raise InputError(f"it has no Zarr, nor Parquet parts with the same columns. {PATTERN_ADVICE}")
    # Beside a missing label, integers would otherwise become floats, which can't tell large ones apart.
    frame = pa.concat_tables(parts, promote_options="permissive").to_pandas(integer_object_nulls=True)
    matrix = matrix_from_frame(source, frame, partitions=[name for name, _ in PARTITION.findall(keys[0])])
    if len(parts) > 1 and matrix.values.shape[1] == 1 and matrix.ids is not None and matrix.ids[:].has_duplicates:
        raise InputError(f"its parts repeat their items. {PATTERN_ADVICE}")
    return matrix


def _keys_of_files(url: str) -> list[str]:
    """Return what follows `url` in the path of each of a table's files, in the order of their rows."""
    if files.kind_of(url) != "directory":
        return [""]
    keys = [f"/{key}" for key in files.within(url) if PART.search(key) and not HIDDEN.search(key)]
    return sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(20), key))  # 2 comes before 10


def _read_part(url: str, key: str) -> pa.Table:
    with files.opened(url + key) as stream:
        return _with_partitions(pyarrow.parquet.read_table(stream), key)


def _with_partitions(table: pa.Table, key: str) -> pa.Table:
    """Return a file's table with a column of text for each partition that its `key` lies in."""
    for name, text in PARTITION.findall(key):
        if name not in table.column_names:
            value = None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


class File(NamedTuple):
    """One file as a `Piece`. `key` is its path within the table, and `schema` is that of all the table's files."""

    url: str
    key: str
    schema: pa.Schema

    def spans(self, field: str) -> Iterator[tuple[int | None, int | None, int]]:
        """Yield each row group's least and greatest value in a column, and its number of rows.

        The two values are None if the group has a null in that column, or no statistics.
        """
        with files.opened_for_ranges(self.url) as stream:
            footer = pyarrow.parquet.read_metadata(stream)
        at = [footer.schema.column(at).path for at in range(footer.num_columns)].index(field)
        for group in filter(attrgetter("num_rows"), map(footer.row_group, range(footer.num_row_groups))):
            known = group.column(at).statistics
            is_whole = known is not None and known.has_min_max and known.null_count == 0
            yield *((known.min, known.max) if is_whole else (None, None)), group.num_rows

    def read(self, fields: Sequence[str], rows: slice) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.schema.field, fields))
        with files.opened_for_ranges(self.url) as stream:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)
            starts = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))])
            groups = range(np.searchsorted(starts, rows.start, "right") - 1, np.searchsorted(starts, rows.stop))
            own = [name for name in fields if name in file.schema_arrow.names]
            at = int(starts[groups[0]])
            for batch in file.iter_batches(Division.of(rows.stop, len(fields)).block_rows, groups, own, False):
                wanted = pa.Table.from_batches([batch])[max(rows.start - at, 0) : rows.stop - at]
                yield _with_partitions(wanted, self.key).select(fields).cast(schema)
                if (at := at + len(batch)) >= rows.stop:
                    return


def read_in_pieces(source: TableSource) -> Matrix | None:
    """Return what `read` does as columns on disk, or None if the table is short or must be read whole."""
    url, keys = source.source, _keys_of_files(source.source)
    schemas, lengths = (
        zip(*files.map_requests(partial(_read_footer, url), keys, is_remote(url)), strict=True) if keys else ((), ())
    )
    if len({frozenset(each.names) for each in schemas}) != 1 or len(set(schemas[0].names)) < len(schemas[0]):
        return None
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    starts = np.cumsum([0, *lengths])
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    n_head = min(MAX_ROWS_INSPECTED, max(HEAD_CELLS // len(schema), MIN_BLOCK_ROWS))
    if starts[-1] <= 2 * n_head:
        return None
    pieces = [File(url + key, key, schema.remove_metadata()) for key in keys]
    table = ColumnsOnDisk(pieces, starts, schema.names, schema.names, lambda cells, _: cells)
    head = table[:n_head].replace_schema_metadata(schema.metadata).to_pandas(integer_object_nulls=True)
    ids: ItemIds | None = None
    if len(keys) == 1 and index and isinstance(about := index[0], dict):  # a range, which is in no column
        ids = pd.RangeIndex(about["start"], about["stop"], about["step"], name=about["name"])
        head.index = ids[:n_head]
    roles = roles_from_head(source, head, None, [name for name, _ in PARTITION.findall(keys[0])])
    if roles is None or len(roles.used) < 2:  # With one member, only all of the ids show whether each file is another.
        return None
    own_fields, names = [name for name in schema.names if name not in index], list(head.columns[roles.used])
    convert = _as_features if source.features else _as_labels
    values = replace(table, fields=[own_fields[at] for at in roles.used], columns=names, convert=convert)
    id_fields = [each for each in index if isinstance(each, str)] if roles.id_at is None else [own_fields[roles.id_at]]
    if id_fields and pa.types.is_integer(schema.field(id_fields[0]).type):
        spans = pd.DataFrame([span for piece in pieces for span in piece.spans(id_fields[0])], dtype=object)
        if spans.isna().any(axis=None):  # Some ids may be missing, and then all must be stored as text.
            return None
        if roles.ids is None and not _are_row_numbers(*spans.to_numpy().T):
            roles = roles._replace(ids=head.index)
    if id_fields and roles.ids is not None:
        ids = IdsOnDisk.of(values, id_fields, roles.ids.name)
    return Matrix(values, None if roles.ids is None else ids, roles.describe(source, head.columns))


def _are_row_numbers(lowest: Array, highest: Array, n_rows: Array) -> bool:
    """Tell whether numbers with these spans in their row groups merely count the rows, perhaps from 0 in each file."""
    return bool((highest - lowest + 1 == n_rows).all() and ((lowest[1:] == highest[:-1] + 1) | (lowest[1:] == 0)).all())


def _read_footer(url: str, key: str) -> tuple[pa.Schema, int]:
    """Return a file's schema and its number of rows."""
    with files.opened_for_ranges(url + key) as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        return _with_partitions(file.schema_arrow.empty_table(), key).schema, file.metadata.num_rows


def _as_labels(table: pa.Table, _: int) -> pd.DataFrame:
    # Beside a missing label, integers would otherwise become floats, which can't tell large ones apart.
    columns = [
        each.dictionary_encode() if each.null_count and pa.types.is_integer(each.type) else each
        for each in table.columns
    ]
    frame: pd.DataFrame = pa.table(columns, table.column_names).to_pandas(use_threads=False)
    return frame


def _as_features(table: pa.Table, start: int) -> Floats:
    frame = table.to_pandas(use_threads=False).set_axis(range(start, start + len(table)))
    return numeric_columns(frame, None, may_drop=False)[0]
