"""Parquet: one file, or a folder of parts, which may be partitioned into subfolders such as `part=3`."""

import re

import pyarrow.dataset

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.io.tables.columns import matrix_from_frame
from consensus_dask.io.urls import filesystem, is_remote


def read(source: TableSource) -> Matrix:
    """Return the columns that `source` selects from a Parquet file or folder, with the items' ids split off."""
    url, keys = source.source, [""]
    if files.kind_of(url) == "directory":
        keys = [f"/{key}" for key in files.within(url) if not re.search(r"(^|/)[._][^=/]*(/|$)", key)]
        # Part 2 comes before part 10.
        keys.sort(key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(20), key))
    if not keys:
        raise InputError("it is a folder with neither Zarr nor Parquet in it")
    root, storage = (files.bare_path(url), filesystem(url)) if is_remote(url) else (url, None)
    partitioning = {"partitioning": "hive", "partition_base_dir": root} if keys[0] else {}
    parts = pyarrow.dataset.dataset([root + key for key in keys], filesystem=storage, **partitioning)
    if len({tuple(part.physical_schema.names) for part in parts.get_fragments()}) > 1:
        raise InputError("its parts have different columns; for a file for each clustering, give '{expert}.parquet'")
    partitions = {name for key in keys for name in re.findall(r"/([^/=]+)=[^/]*(?=/)", key)}
    # Beside a missing label, integers would otherwise become floats, which can't tell large ones apart.
    return matrix_from_frame(source, parts.to_table().to_pandas(integer_object_nulls=True), partitions=partitions)
