"""The formats that hold a row an item: labels or features. Each is one file, and one row of `TABLE_FORMATS`.

A format's file has `read(source)`, which returns a `Matrix`.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import LazyOrArray, is_sparse
from consensus_dask.core.words import listed
from consensus_dask.ensemble.table.parts import ItemIds, Workspace
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.options.formats import TABLE_FORMAT_OF, suffix_of

MIN_SURVEYED_BYTES = 2**24


@dataclass(frozen=True)
class TableSource:
    """An input file with a row for each item, and the user's options on what to read from it.

    `source` is its path or URL, and `features` is true if it holds features and false for cluster labels. `key` names
    the array or the columns to read, `exclude` the columns to leave out, and `id_column` the column of the items' ids.
    `header` says whether a CSV file's first row holds headings, and None means to detect that. `long` names the
    columns of a table with a row for each answer. A file that `is_one_member` has only items and their groups.
    """

    source: str
    features: bool
    key: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    id_column: str | None = None
    header: bool | None = None
    long: str | None = None
    features_in: str = "columns"
    is_one_member: bool = False


class Matrix(NamedTuple):
    """A table that was read from a file, with a row for each item.

    `values` is a frame, a NumPy or sparse array, or an array that is still on disk. `ids` holds the items' names, if
    the file has any. `note` tells the user which array or columns were picked. `members_in` is set where the
    file's form leaves no doubt about it, and `feature_names` where the columns of an array have names.
    """

    values: LazyOrArray
    ids: ItemIds | None = None
    note: str = ""
    members_in: str | None = None
    feature_names: list[str] | None = None


def read_matrix(source: TableSource, workspace: Workspace | None = None) -> Matrix:
    """Return the table of labels or features that `source` selects, read by the format of its file's suffix.

    A folder with no known suffix is Zarr or Parquet. Bad content raises an `InputError` that names the file. With a
    `workspace` for a survey, a long Parquet or CSV table stays on disk.
    """
    url = source.source
    suffix = suffix_of(url.removesuffix(".gz"))
    if suffix not in TABLE_FORMAT_OF and files.kind_of(url) != "directory":
        raise InputError(f"{url} is in no format that tables are read from: {', '.join(TABLE_FORMAT_OF)}")
    if suffix not in TABLE_FORMAT_OF:
        suffix = ".zarr" if {"zarr.json", ".zarray", ".zgroup"} & {*files.children(url)} else ".parquet"
    with files.reading(url):
        reader = import_module(f"{__name__}.{TABLE_FORMAT_OF[suffix].module}")
        matrix: Matrix | None = None
        if workspace and (n_bytes := bytes_to_survey(source)):
            matrix = import_module(f"{__name__}.delimited_pieces").read(source, n_bytes, workspace)
        elif workspace and hasattr(reader, "read_in_pieces") and not url.endswith(".gz"):
            matrix = reader.read_in_pieces(source)
        matrix = matrix or reader.read(source)
        if (source.exclude or source.id_column or source.long) and not hasattr(matrix.values, "columns"):
            raise InputError("its columns have no names, so --exclude, --id and --long have nothing to pick")
        if len(matrix.values.shape) != 2 or not all(matrix.values.shape):
            raise InputError(f"it must hold a table with a row an item, but the shape is {matrix.values.shape}")
    return matrix


def bytes_to_survey(source: TableSource) -> int:
    """Return the size of a CSV file that is long enough to be read in pieces, and 0 for any other table."""
    table_format = TABLE_FORMAT_OF.get(suffix_of(source.source))
    is_text = table_format and table_format.module == "delimited" and not source.source.endswith(".gz")
    n_bytes = files.size_of(source.source) if is_text and files.kind_of(source.source) == "file" else 0
    return n_bytes if n_bytes >= MIN_SURVEYED_BYTES else 0


def describe_roles(columns_by_role: Mapping[str, Iterable[object]]) -> str:
    """Return a sentence for each role that names its columns, such as "Ids: 'cell'. Members: 'a', 'b'."."""
    named = {role: [f"'{name}'" for name in names] for role, names in columns_by_role.items()}
    return " ".join(f"{role}: {listed(names)}." for role, names in named.items())


def only_array(source: TableSource, array: LazyOrArray) -> Matrix:
    """Wrap the `array` of a file that holds just one, such as NPY, as a `Matrix`. Raise if the user gave a --key."""
    if source.key:
        raise InputError("it holds one array without names, so --key has nothing to pick")
    return Matrix(array)


def pick_array(source: TableSource, arrays: Mapping[str, object]) -> Matrix:
    """Choose one of a file's named `arrays`, and return it as a `Matrix`.

    It is the one that `source.key` names, or else the only one with several rows and columns. If that does not settle
    it, raise an `InputError` that lists the names.
    """
    shapes = {name: getattr(array, "shape", ()) for name, array in arrays.items()}
    tables = [name for name, shape in shapes.items() if len(shape) == 2 and min(shape) > 1]
    chosen = list(source.key) or tables
    if len(chosen) != 1 or chosen[0] not in arrays:
        raise InputError(f"--key must name one of its arrays: {listed(tables or list(arrays))}")
    return Matrix(arrays[chosen[0]], None, f"It is the array {chosen[0]!r}.")


class ArrayOnDisk:
    """A lazy array that opens its file anew for each slice that is read, so that it can be pickled for a worker."""

    def __init__(self, open_array: Callable[[], AbstractContextManager[LazyOrArray]]) -> None:
        with open_array() as array:
            self.open, self.shape, self.dtype, self.ndim = open_array, tuple(array.shape), array.dtype, 2

    def __getitem__(self, region: slice | tuple[slice, ...]) -> LazyOrArray:
        with self.open() as array:
            part = array[region]
            return part if is_sparse(part) else np.array(part)
