"""From a file's named columns to the items' ids and their labels or features, with a note of each column's role."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.types import Bools, Floats
from consensus_dask.core.words import listed
from consensus_dask.ensemble.table import conventions
from consensus_dask.errors import InputError
from consensus_dask.io.tables import Matrix, TableSource, describe_roles
from consensus_dask.io.tables.answers import pivot_answers
from consensus_dask.io.tables.cells import as_features, as_labels


class Roles(NamedTuple):
    """What a file's columns are for.

    `used` has the positions of the labels or features, and `id_at` that of the `ids`, unless they are the index or
    there are none. Blank rows are no items if it `has_id_columns`.
    """

    used: list[int]
    id_at: int | None
    ids: pd.Index[Any] | None
    has_id_columns: bool

    def describe(self, source: TableSource, columns: pd.Index[Any]) -> str:
        """Return the note that tells the user each column's role."""
        ids = self.ids
        role = "Items" if source.features_in == "rows" else "Features" if source.features else "Members"
        neither = [name for name in np.delete(columns, self.used) if ids is None or name != (ids.name or "")]
        id_names = [] if ids is None else [ids.name or "the index"]
        return describe_roles({"Ids": id_names, role: columns[self.used], "Neither": neither})


def matrix_from_frame(
    source: TableSource, frame: pd.DataFrame, delimiter: str | None = None, partitions: Collection[str] = ()
) -> Matrix:
    """Return the ids and values of a file's frame, which is text if it has a `delimiter`.

    The columns that are `partitions` only say in which part of a folder a row lay.
    """
    if (positions := answer_columns(source, frame, delimiter)) is not None:
        return _from_long(frame, positions, delimiter)
    frame, roles = find_roles(source, frame, delimiter, partitions)
    values = frame.iloc[:, roles.used].reset_index(drop=True)
    if roles.ids is not None and delimiter:
        conventions.check_last_rows(roles.ids, values)
    if source.features:
        numbers, is_kept = numeric_columns(values, delimiter, may_drop=not source.key)
        values = pd.DataFrame(numbers, columns=values.columns[is_kept], copy=False)
        roles = roles._replace(used=np.compress(is_kept, roles.used).tolist())
    elif delimiter:
        labels = [as_labels(column, delimiter) for _, column in values.items()]
        values = pd.DataFrame(dict(enumerate(labels))).set_axis(values.columns, axis=1)
    return Matrix(values, roles.ids, roles.describe(source, frame.columns))


def _without_blank_rows(frame: pd.DataFrame, delimiter: str | None) -> pd.DataFrame:
    return frame[(frame != "").any(axis=1)] if delimiter and (frame.iloc[:, :1] == "").any(axis=None) else frame


def answer_columns(source: TableSource, frame: pd.DataFrame, delimiter: str | None) -> list[int] | None:
    """Return the positions of item, expert and label if a file's frame has a row for each answer, or else None."""
    if source.long:
        return matching_columns(frame, [source.long])
    if source.features or source.key or source.id_column or source.is_one_member:
        return None
    named = conventions.find_long_columns(_without_blank_rows(frame, delimiter))
    return named if named and set(named).isdisjoint(matching_columns(frame, source.exclude)) else None


def find_roles(
    source: TableSource, frame: pd.DataFrame, delimiter: str | None, partitions: Collection[str] = ()
) -> tuple[pd.DataFrame, Roles]:
    """Return the rows of a file's frame that are items, and its columns' roles, which follow from its first rows."""
    filled = _without_blank_rows(frame, delimiter)
    head = filled.iloc[: conventions.MAX_ROWS_INSPECTED]
    given = matching_columns(frame, [source.id_column] if source.id_column else [])[:1]
    excluded, chosen = matching_columns(frame, source.exclude), matching_columns(frame, source.key)
    by_name = matching_columns(frame, (*source.key, *source.exclude, *partitions), exactly=True)
    id_columns = given + conventions.find_id_columns(head, source.features, True, by_name + given)
    if source.is_one_member and not id_columns and frame.shape[1] > 1:
        id_columns = given = [0]
    if id_columns and filled is not frame:  # without ids, an empty row is an item that keeps its place
        frame = filled.reset_index(drop=True)
    unwanted = {*id_columns, *excluded}
    used = [at for at in chosen or range(frame.shape[1]) if at not in unwanted]
    if not source.key:
        names = frame.columns.astype(str)
        used = [at for at in used if not (conventions.REMARKS.fullmatch(names[at]) or names[at] in partitions)] or used
    return frame, Roles(used, *conventions.choose_ids(frame, id_columns, *given), bool(id_columns))


def roles_from_head(
    source: TableSource, head: pd.DataFrame, delimiter: str | None, partitions: Collection[str] = ()
) -> Roles | None:
    """Return the roles of a long table's columns from its first rows, or None if only all of its rows can show them."""
    if answer_columns(source, head, delimiter) is not None:
        return None
    if not (source.features or source.key or source.id_column) and conventions.is_headed_like_answers(head):
        return None
    head, roles = find_roles(source, head, delimiter, partitions)
    if not source.features:
        return roles
    numbers, is_kept = numeric_columns(head.iloc[:, roles.used].reset_index(drop=True), delimiter, not source.key)
    may_be_words = np.isnan(numbers).all(axis=0).any()  # which a column that is empty so far has yet to show
    return None if may_be_words else roles._replace(used=np.compress(is_kept, roles.used).tolist())


def numeric_columns(
    frame: pd.DataFrame, delimiter: str | None, may_drop: bool, has_decimal_commas: bool | None = None
) -> tuple[Floats, Bools]:
    """Return a frame's columns as numbers, without those of words if it `may_drop` them, and which are kept."""
    is_text = np.array([dtype.kind not in "biuf" for dtype in frame.dtypes], bool)
    values = np.empty(frame.shape)
    values[:, ~is_text] = frame.iloc[:, ~is_text].to_numpy(float, na_value=np.nan)
    text = frame if delimiter else frame.iloc[:, is_text].astype(str)
    is_kept = ~is_text
    values[:, is_text], is_kept[is_text] = as_features(text, delimiter or ",", may_drop, has_decimal_commas)
    return values if is_kept.all() else values[:, is_kept], is_kept


def _from_long(frame: pd.DataFrame, positions: list[int], delimiter: str | None) -> Matrix:
    """Return the labels of a long table, whose columns at these `positions` are item, expert and label."""
    if len(positions) != 3:
        raise InputError(f"--long names three columns, as ITEM,EXPERT,LABEL, and not {len(positions)}")
    item, expert, label = (frame.iloc[:, at] for at in positions)
    values = pivot_answers(item, expert, pd.Series(as_labels(label, delimiter)) if delimiter else label)
    roles = {"Ids": [item.name], "Members' names": [expert.name], "Labels": [label.name]}
    note = f"It has a row for each answer. {describe_roles({**roles, 'Neither': np.delete(frame.columns, positions)})}"
    return Matrix(values.reset_index(drop=True), values.index, note, members_in="columns")


def matching_columns(frame: pd.DataFrame, patterns: Iterable[str], exactly: bool = False) -> list[int]:
    """Return the positions of the columns whose names match any of the glob `patterns`, which commas may separate.

    One that matches nothing raises InputError. With `exactly`, only whole names match, and none needs to.
    """
    names, chosen = list(map(str, frame.columns)), list[int]()
    for pattern in (part for key in patterns for part in ([key] if key in names else key.split(","))):
        hits = [i for i, name in enumerate(names) if name == pattern or (not exactly and fnmatchcase(name, pattern))]
        if not hits and not exactly:
            raise InputError(f"no column matches {pattern!r}; there are {listed(names)}")
        chosen += hits
    return list(dict.fromkeys(chosen))
