"""Parquet: one file, or a folder of parts, which may be partitioned into subfolders such as `part=3`."""

import re
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.io.tables.columns import matrix_from_frame

PART, HIDDEN = re.compile(r"(?i)\.(parquet|parq|pq)$|(^|/)[^./]*\d$"), re.compile(r"(^|/)[._][^=/]*(/|$)")
PARTITION = re.compile(r"/([^/=]+)=([^/]*)(?=/)")
ONE_EACH = "For a file for each clustering, give a pattern such as '{expert}.parquet'."


def read(source: TableSource) -> Matrix:
    """Return the columns that `source` selects from a Parquet file or folder, with the items' ids split off."""
    url, keys = source.source, [""]
    if files.kind_of(url) == "directory":
        keys = [f"/{key}" for key in files.within(url) if PART.search(key) and not HIDDEN.search(key)]
        keys.sort(key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(20), key))  # so 2 comes before 10
    parts = [_read_part(url, key) for key in keys]
    if len({frozenset(part.column_names) for part in parts}) != 1:
        raise InputError(f"it has no Zarr, nor Parquet parts with the same columns. {ONE_EACH}")
    # Beside a missing label, integers would otherwise become floats, which can't tell large ones apart.
    frame = pa.concat_tables(parts, promote_options="permissive").to_pandas(integer_object_nulls=True)
    matrix = matrix_from_frame(source, frame, partitions=[name for name, _ in PARTITION.findall(keys[0])])
    if len(parts) > 1 and matrix.values.shape[1] == 1 and matrix.ids is not None and matrix.ids.has_duplicates:
        raise InputError(f"its parts repeat their items. {ONE_EACH}")
    return matrix


def _read_part(url: str, key: str) -> pa.Table:
    """Return a file's table, with a column of text for each partition that its `key` lies in."""
    with files.opened(url + key) as stream:
        table = pyarrow.parquet.read_table(stream)
    for name, text in PARTITION.findall(key):
        value = None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text)
        table = (
            table
            if name in table.column_names
            else table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        )
    return table
