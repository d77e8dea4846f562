"""From a file's named columns to the items' ids and their labels or features, with a note of each column's role."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from consensus_dask.core.words import listed
from consensus_dask.ensemble.table import conventions
from consensus_dask.errors import InputError
from consensus_dask.io.tables import Matrix, TableSource, describe_roles
from consensus_dask.io.tables.answers import pivot_answers
from consensus_dask.io.tables.cells import as_features, as_labels


def matrix_from_frame(
    source: TableSource, frame: pd.DataFrame, delimiter: str | None = None, partitions: Collection[str] = ()
) -> Matrix:
    """Return the ids and values of a file's frame, which is text if it has a `delimiter`.

    The columns that are `partitions` only say in which part of a folder a row lay.
    """
    filled = frame[(frame != "").any(axis=1)] if delimiter and (frame.iloc[:, :1] == "").any(axis=None) else frame
    head = filled.iloc[: conventions.MAX_ROWS_INSPECTED]
    given = matching_columns(frame, [source.id_column] if source.id_column else [])[:1]
    excluded, chosen = matching_columns(frame, source.exclude), matching_columns(frame, source.key)
    if source.long or not (source.features or source.key or given or source.is_one_member):
        named = matching_columns(frame, [source.long]) if source.long else conventions.find_long_columns(head)
        if named is not None and (source.long or set(named).isdisjoint(excluded)):
            return _from_long(frame, named, delimiter)
    by_name = matching_columns(frame, (*source.key, *source.exclude, *partitions), exactly=True)
    id_columns = given + conventions.find_id_columns(head, source.features, True, by_name + given)
    if source.is_one_member and not id_columns and frame.shape[1] > 1:
        id_columns = given = [0]
    if id_columns and filled is not frame:  # without ids, an empty row is an item that keeps its place
        frame = filled.reset_index(drop=True)
    ids = conventions.split_off_ids(frame, id_columns, *given)[1]

    unwanted = {*id_columns, *excluded}
    used = [at for at in chosen or range(frame.shape[1]) if at not in unwanted]
    if not source.key:
        names = frame.columns.astype(str)
        used = [at for at in used if not (conventions.REMARKS.fullmatch(names[at]) or names[at] in partitions)] or used
    values = frame.iloc[:, used].reset_index(drop=True)
    if ids is not None and delimiter:
        conventions.check_last_rows(ids, values)
    if source.features:
        values, is_kept = _features(values, delimiter, may_drop=not source.key)
        used = np.compress(is_kept, used).tolist()
    elif delimiter:
        labels = [as_labels(column, delimiter) for _, column in values.items()]
        values = pd.DataFrame(dict(enumerate(labels))).set_axis(values.columns, axis=1)
    id_names = [] if ids is None else [ids.name or "the index"]
    neither = [name for name in np.delete(frame.columns, used) if ids is None or name != (ids.name or "")]
    role = "Items" if source.features_in == "rows" else "Features" if source.features else "Members"
    roles: dict[str, Iterable[object]] = {"Ids": id_names, role: values.columns, "Neither": neither}
    return Matrix(values, ids, describe_roles(roles))


def _features(frame: pd.DataFrame, delimiter: str | None, may_drop: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a frame's columns as numbers, without those of words if it `may_drop` them, and which are kept."""
    is_text, values = np.array([dtype.kind not in "biuf" for dtype in frame.dtypes], bool), np.empty(frame.shape)
    values[:, ~is_text] = frame.iloc[:, ~is_text].to_numpy(float, na_value=np.nan)
    text, is_kept = frame if delimiter else frame.iloc[:, is_text].astype(str), ~is_text
    values[:, is_text], is_kept[is_text] = as_features(text, delimiter or ",", may_drop)
    return pd.DataFrame(values[:, is_kept], columns=frame.columns[is_kept], copy=False), is_kept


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
