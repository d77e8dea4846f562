"""From a file's named columns to the items' ids and their labels or features, with a note of each column's role."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from consensus_dask.core.words import listed
from consensus_dask.ensemble.table import conventions
from consensus_dask.errors import InputError
from consensus_dask.io.tables import Matrix, TableSource, describe_roles
from consensus_dask.io.tables.answers import pivot_answers
from consensus_dask.io.tables.cells import as_features, as_labels, bad_cell


def matrix_from_frame(
    source: TableSource, frame: pd.DataFrame, delimiter: str | None = None, partitions: Collection[str] = ()
) -> Matrix:
    """Return the ids and values of a file's frame, which is text if it has a `delimiter`.

    The columns that are `partitions` only say in which part of a folder a row lay.
    """
    head = frame.iloc[: conventions.MAX_ROWS_INSPECTED]
    head = head[~_is_blank(head)]
    given = matching_columns(frame, [source.id_column] if source.id_column else [])[:1]
    excluded, chosen = matching_columns(frame, source.exclude), matching_columns(frame, source.key)
    if source.long or not (source.features or source.key or source.is_one_member):
        named = matching_columns(frame, [source.long]) if source.long else conventions.find_long_columns(head)
        if named is not None and (source.long or set(named).isdisjoint(excluded)):
            return _from_long(frame, named, delimiter)
    by_name = matching_columns(frame, (*source.key, *source.exclude, *partitions), exactly=True)
    id_columns = given + conventions.find_id_columns(head, source.features, True, by_name + given)
    if source.is_one_member and not id_columns and frame.shape[1] > 1:
        id_columns = given = [0]
    if id_columns and delimiter and (frame.iloc[:, id_columns[0]] == "").any():
        frame = frame[~_is_blank(frame)].reset_index(drop=True)  # without ids, an empty row is an item in its place
    ids = conventions.split_off_ids(frame, id_columns, *given)[1]

    unwanted = {*id_columns, *excluded}
    used = [at for at in chosen or range(frame.shape[1]) if at not in unwanted]
    if not source.key:
        names = frame.columns.astype(str)
        used = [at for at in used if not (conventions.REMARKS.fullmatch(names[at]) or names[at] in partitions)] or used
    values = frame.iloc[:, used].reset_index(drop=True)
    if ids is not None and len(ids) and delimiter:
        conventions.check_last_row(ids[-1], values)
    if source.features:
        values, is_kept = _features(values, delimiter, may_drop=not source.key)
        used = np.compress(is_kept, used).tolist()
    elif delimiter:
        values = _labels(values, delimiter)
    neither = np.delete(frame.columns, [*used, *id_columns])
    id_names = frame.columns[id_columns] if id_columns or ids is None else ["the index"]
    roles = {"Ids": id_names, "Features" if source.features else "Members": values.columns, "Neither": neither}
    return Matrix(values, ids, describe_roles(roles))


def _is_blank(frame: pd.DataFrame) -> np.ndarray:
    """Tell which rows are empty, looking at each column only while some row may still be."""
    is_blank = np.ones(len(frame), bool)
    for _, column in frame.items():
        if not is_blank.any():
            break
        is_blank &= (column.isna() | (column.astype(str) == "")).to_numpy(bool)
    return is_blank


def _labels(text: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Return a frame of text as labels. Raise if its first row is one of units, with words above all the numbers."""
    labels = pd.DataFrame({at: as_labels(column, delimiter) for at, (_, column) in enumerate(text.items())})
    top = labels.iloc[:20, :50].astype(object)
    is_word = np.isnan(conventions.as_floats(top.to_numpy().ravel())).reshape(top.shape) & top.notna().to_numpy()
    is_numeric = ~is_word[1:].any(axis=0) & top.iloc[1:].notna().any().to_numpy()
    if len(top) > 2 and is_numeric.any() and is_word[0, is_numeric].all():
        raise bad_cell(text.iloc[:, int(is_numeric.argmax())], 0, "remove that row, if it holds units")
    return labels.set_axis(text.columns, axis=1)


def _features(frame: pd.DataFrame, delimiter: str | None, may_drop: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a frame's columns as numbers, without those of words if it `may_drop` them, and which are kept."""
    is_text, values = np.array([dtype.kind not in "biuf" for dtype in frame.dtypes], bool), np.empty(frame.shape)
    values[:, ~is_text] = frame.iloc[:, ~is_text].to_numpy(float, na_value=np.nan)
    text, is_kept = frame if delimiter else frame.iloc[:, is_text].astype(str), ~is_text
    values[:, is_text], has_words = as_features(text, delimiter or ",")
    if has_words.any() and not (may_drop and has_words.sum() < len(is_kept)):
        raise bad_cell(text.iloc[:, int(has_words.argmax())], 0, "features are numbers. --exclude leaves it out")
    is_kept[is_text] = ~has_words
    return pd.DataFrame(values[:, is_kept], columns=frame.columns[is_kept], copy=False), is_kept


def _from_long(frame: pd.DataFrame, positions: list[int], delimiter: str | None) -> Matrix:
    """Return the labels of a long table, whose columns at these `positions` are item, expert and label."""
    if len(positions) != 3:
        raise InputError(f"--long names three columns, as ITEM,EXPERT,LABEL, and not {len(positions)}")
    item, expert, label = (frame.iloc[:, at] for at in positions)
    values = pivot_answers(item, expert, pd.Series(as_labels(label, delimiter)) if delimiter else label)
    roles: dict[str, Any] = dict(
        zip(("Ids", "Members' names", "Labels"), frame.columns[positions].to_numpy()[:, None], strict=True)
    )
    note = f"It has a row for each answer. {describe_roles(roles | {'Neither': np.delete(frame.columns, positions)})}"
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
