"""A table of labels as callers give it: its members, its items' ids, and which way round it lies."""

import os
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.types import LazyOrArray, is_sparse
from consensus_dask.ensemble.table.conventions import MAX_ROWS_INSPECTED, find_id_columns, split_off_ids
from consensus_dask.ensemble.table.parts import ItemIds
from consensus_dask.errors import InputError

# A table with more columns than this is far more likely to be transposed than to be an ensemble.
MAX_MEMBERS = 100_000
# A table looks transposed if it has over WIDE_COLUMNS columns, and WIDE_FACTOR times as many as rows. Lower values
# catch more mistakes, and question more tables that are right. Both are judgements, not tuned.
WIDE_COLUMNS = 100
WIDE_FACTOR = 10


class Table(NamedTuple):
    """A table of cluster labels, with a row for each item and a column for each member (input clustering).

    `values` is a NumPy, Zarr or Dask array, a pandas or Dask frame, or a file's columns. `names` are the members'
    names, and `ids` are the items' names if the input has any.
    """

    values: LazyOrArray
    names: list[Hashable]
    ids: ItemIds | None = None

    @classmethod
    def of(cls, members: object, members_in: str | None = "columns", find_ids: bool = True) -> Table:
        """Convert the clusterings that a user gave, as an array, frame, list or dict, to a checked `Table`.

        `members_in` says whether the members are the input's "columns" or "rows". With None they are the columns, but
        an input that looks transposed is refused. With `find_ids`, a frame's id columns are split off as the ids.
        """
        values, ids = _as_table(members), None
        if hasattr(values, "iloc"):
            head = (
                values.iloc[:MAX_ROWS_INSPECTED]
                if isinstance(values, pd.DataFrame)
                else values.head(MAX_ROWS_INSPECTED, -1)
            )
            values, ids = split_off_ids(values, find_id_columns(head) if find_ids else [])
            if members_in == "rows" and not isinstance(values, pd.DataFrame):
                raise InputError("a Dask frame must have its members in its columns")
        if members_in == "rows":
            values = values.T if hasattr(values, "T") else np.asarray(values).T
            if isinstance(values, pd.DataFrame):
                values, ids = split_off_ids(values if ids is None else values.set_axis(ids, axis=1), [])
        n_items, n_members = values.shape
        if members_in is None and _looks_transposed(members, n_items, n_members):
            raise InputError(
                f"the table has {n_items:,} rows and {n_members:,} columns, so it looks transposed. Say where the "
                "members are: members_in='rows' or 'columns' (--members-in)."
            )
        if not 0 < n_members <= MAX_MEMBERS:
            raise InputError(f"there must be 1 to {MAX_MEMBERS:,} members, not {n_members:,}")
        return cls(values, list(getattr(values, "columns", range(n_members))), ids)


def _looks_transposed(members: object, rows: object, columns: int) -> bool:
    """Tell whether a table of labels has so many more `columns` than `rows` that its clusterings seem to be rows.

    `members` is the user's input: a list of arrays is suspect as soon as it is wider than long. The answer is false
    where `rows` is not a known number, as for a Dask frame.
    """
    if not isinstance(rows, int) or rows == 0:
        return False
    is_list_of_arrays = isinstance(members, list | tuple) and all(hasattr(member, "shape") for member in members)
    return columns > (rows if is_list_of_arrays else max(WIDE_COLUMNS, WIDE_FACTOR * rows - 1))


def _as_table(members: object) -> LazyOrArray:
    """Return the clusterings that a user gave as a frame or a 2D array, or raise `InputError` if they are no table."""
    if isinstance(members, str | os.PathLike):
        raise InputError(f"members must be a table, not {members!r}; the command `consensus-dask combine` reads files")
    if hasattr(members, "obsm"):
        raise InputError("of an AnnData, say which columns of obs are clusterings, as in combine(adata, key='leiden*')")
    try:
        if isinstance(members, Mapping) and members and all(isinstance(one, pd.Series) for one in members.values()):
            # Beside a missing label, plain integers would become floats, which can't tell large ones apart.
            nullable = {name: one.convert_dtypes() if one.dtype.kind in "iu" else one for name, one in members.items()}
            return pd.concat(nullable, axis=1, sort=False)
        if isinstance(members, Mapping | pd.Series):
            has_lists = isinstance(members, Mapping) and any(
                isinstance(one, list | tuple | dict) for one in members.values()
            )
            return pd.DataFrame(members, dtype=object if has_lists else None)
        if hasattr(members, "to_pandas"):
            return members.to_pandas(**{"integer_object_nulls": True} if hasattr(members, "schema") else {})
        values = members if hasattr(members, "shape") else np.array(members, object)
    except ValueError as error:
        raise InputError(f"the members must all label the same number of items: {error}") from None
    if len(values.shape) != 2 or is_sparse(values):
        raise InputError(
            f"members must be a dense table of items × members, with rows of one length, not this "
            f"{type(members).__name__} of shape {values.shape}"
        )
    return values
