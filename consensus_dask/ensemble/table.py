"""A table of labels as callers give it: its members, its items' ids, and which way round it lies."""

import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.types import is_sparse
from consensus_dask.errors import InputError

MOST_MEMBERS = 100_000
WIDE, WIDE_FACTOR = 100, 10  # more columns than the first, and than so many times the rows, look transposed
LOOKED_AT, ENOUGH_ROWS = 100_000, 20
ALWAYS_IDS = re.compile(r"|unnamed: \d+|index|ids?|row[ ._]?names?|__index_level_\d+__", re.IGNORECASE)
LIKELY_IDS = re.compile(r".*[ ._-]id|.*names?|x|(cell|sample|item|barcode|patient|subject|row)s?(id)?", re.IGNORECASE)


class Table(NamedTuple):
    """`values` is items × members: a NumPy, Zarr or Dask array, or a pandas or Dask frame."""

    values: Any
    names: list[Hashable]
    ids: Any = None

    @classmethod
    def of(cls, members: Any, members_in: str | None = "columns", find_ids: bool = True) -> "Table":
        """With `members_in` None, the members are the columns unless the table looks transposed."""
        values, ids = _as_table(members), None
        if hasattr(values, "columns"):
            head = values.iloc[:LOOKED_AT] if isinstance(values, pd.DataFrame) else values.head(LOOKED_AT, -1)
            values, ids = without_ids(values, id_columns(head) if find_ids else [])
            if members_in == "rows" and not isinstance(values, pd.DataFrame):
                raise InputError("a Dask frame must have its members in its columns")
        if members_in == "rows":
            values = values.T if hasattr(values, "T") else np.asarray(values).T
            if isinstance(values, pd.DataFrame):
                values, ids = without_ids(values if ids is None else values.set_axis(ids, axis=1), [])
        items, count = values.shape
        if isinstance(items, int) and members_in is None and count > WIDE and count >= WIDE_FACTOR * items > 0:
            raise InputError(
                f"the table has {items:,} rows and {count:,} columns, so it looks transposed. Say where the members "
                "are: members_in='rows' or 'columns' (--members-in)."
            )
        if not 0 < count <= MOST_MEMBERS:
            raise InputError(f"there must be 1 to {MOST_MEMBERS:,} members, not {count:,}")
        return cls(values, list(getattr(values, "columns", range(count))), ids)


def _as_table(members: Any) -> Any:
    try:
        if isinstance(members, Mapping | pd.Series):
            return pd.DataFrame(members)
        if hasattr(members, "to_pandas"):
            return members.to_pandas()
        values = members if hasattr(members, "shape") else np.array(members, object)
    except ValueError as error:
        raise InputError(f"the members must all label the same number of items: {error}") from None
    if len(values.shape) != 2 or is_sparse(values):
        raise InputError(
            f"members must be a dense table of items × members, with rows of one length, not this "
            f"{type(members).__name__} of shape {values.shape}"
        )
    return values


def id_columns(frame: pd.DataFrame) -> list[int]:
    """The places of the columns that name the items: by their heading, or by telling every one of them apart."""
    rows = len(frame)
    distinct = np.array([column.nunique() for _, column in frame.items()])
    unique = (distinct == rows) & (rows >= ENOUGH_ROWS) & (distinct.min(initial=rows) <= rows / 2)
    return [
        place
        for place, name in enumerate(frame.columns)
        if is_id_heading(name, distinct[place] == rows) or (unique[place] and frame.dtypes.iloc[place].kind != "f")
    ]


def is_id_heading(name: Hashable, distinct: bool) -> bool:
    return bool(ALWAYS_IDS.fullmatch(str(name)) or (distinct and LIKELY_IDS.fullmatch(str(name))))


def without_ids(frame: Any, places: list[int]) -> tuple[Any, Any]:
    """The other columns, and the ids: the first id column with a heading, or else an index that does not just count."""
    named = [place for place in places if not re.match(r"$|Unnamed: |__index", str(frame.columns[place]))]
    ids = frame.iloc[:, [(named or places)[0]]] if places else frame.index
    ids = ids.compute() if hasattr(ids, "compute") else ids
    ids = pd.Index(ids.iloc[:, 0], name=ids.columns[0] if named else None) if places else ids
    counting = not places and ids.dtype.kind in "iu" and ids.name is None and ids.equals(pd.RangeIndex(len(ids)))
    others = [place for place in range(len(frame.columns)) if place not in places]
    return frame.iloc[:, others] if places else frame, None if counting else ids
