"""Every rule by which a table's rows and columns get their roles. docs/combining.md states them in five lines.

A rule decides only where an ordinary table leaves no doubt. Otherwise it raises an InputError that asks the user.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from consensus_dask.errors import InputError

MAX_ROWS_INSPECTED = 100_000  # bounds the time of the search in a large table
# In fewer rows, labels may be all distinct, or count up, by chance. Both are judgements, not tuned.
MIN_ROWS, MIN_COUNTED_ROWS = 20, 8
UNNAMED = re.compile(r"(?i:|unnamed: \d+|__index_level_\d+__)")  # as pandas and Arrow head an index without a name
ALWAYS_IDS = re.compile(rf"{UNNAMED.pattern}|(?i:index|ids?|row[ ._]?names?)")
LIKELY_IDS = re.compile(
    r".*[a-z]I[dD]|(?i:.*[ ._-]id|.*names?|n[or]\.?|(cell|sample|item|barcode|patient|subject|row)s?(id)?)"
)
REMARKS = re.compile(r"(?i)(note|remark|comment|description)s?")
SUMMARY = re.compile(r"(?i)(grand )?totals?:?|sum|mean|average")
LONG_HEADINGS = [
    re.compile(rf"(?i)({words})([ ._-]?(id|name))?")
    for words in (
        "id|item|task|hit|question|subject|sample|cell|barcode|contig|image|document|example",
        "expert|worker|annotator|rater|reader|coder|judge|user|member|clustering|method|tool|run",
        "label|answer|response|annotation|rating|class|category|cluster|group|bin",
    )
]
Frame = Any
"""A pandas or Dask frame. The two share no type."""


def is_header(first: Sequence[str], rows: Sequence[Sequence[str]], must_be_sure: bool = False) -> bool | None:
    """Tell whether a `first` row is headings, being unlike the `rows` below; or None if it could be either.

    A word above other words proves little, since it may be a rare label. With `must_be_sure`, that is not enough.
    """
    votes, is_sure, numbers = list[bool](), bool(LIKELY_IDS.fullmatch(first[0])), []
    for cell, *column in zip(first, *rows, strict=True):
        if not cell or not (below := list(filter(None, column))):
            continue
        value, values = as_floats([cell])[0], as_floats(below)
        if not np.isnan(values).any():
            votes.append(np.isnan(value) or bool(value % 1 and not (values % 1).any()))
            is_unlike = not values.min() <= value <= values.max() or (values % 1).all()
            numbers.append((value, values.max(), is_unlike, value in values))
            is_sure |= votes[-1]
        elif (forms := {re.sub(r"\d+", "0", each) for each in below}) == {re.sub(r"\d+", "0", cell)} or cell in below:
            votes.append(False)  # as bin_1 is above bin_2
        elif len(set(below)) < len(below):  # ids say nothing, since none of them recurs
            votes.append(True)
            is_sure |= len(forms) == 1 or bool(LONG_HEADINGS[2].fullmatch(cell))
    if 2 * sum(votes) >= len(votes):
        return True if is_sure or not must_be_sure else None
    value, largest, is_unlike, recurs = np.array(numbers).reshape(-1, 4).T
    if len(set(value)) < max(len(value), 2) or (value % 1).any():
        return False
    if value[0] in (0, 1) and (np.diff(value) == 1).all():  # the headings that pandas gives an array's columns
        return True if len(value) > 4 or not recurs.all() or not first[0] else None
    return None if is_unlike.mean() >= 1 / 3 or ((np.diff(value) > 0).all() and (value >= largest).all()) else False


def find_long_columns(frame: pd.DataFrame) -> list[int] | None:
    """Return the positions of item, expert and label if a table has a row for each answer, or else None."""
    headed = [[at for at, name in enumerate(frame.columns) if each.fullmatch(str(name))] for each in LONG_HEADINGS]
    item = next((at for at in headed[0] if frame.iloc[:, at].duplicated().any()), None)
    if item is not None and len(headed[1]) == len(headed[2]) == 1:
        return [item, *headed[1], *headed[2]]
    pairs = frame.iloc[:, [item, headed[1][0]] if item is not None and headed[1] else slice(2)]
    could_be = (item is not None and bool(headed[1])) or (frame.shape[1] == 3 and len(frame) >= MIN_ROWS)
    if could_be and pairs.duplicated().mean() < 0.1 and (pairs.nunique() <= 0.9 * len(frame)).all():
        raise InputError(
            f"hardly any pair of {pairs.columns[0]!r} and {pairs.columns[1]!r} repeats, so it may have a row for each "
            "answer. If so, name its columns by --long ITEM,EXPERT,LABEL; if all are clusterings, give --key '*'."
        )
    return None


def find_id_columns(
    frame: pd.DataFrame, features: bool = False, in_file: bool = False, apart_from: Collection[int] = ()
) -> list[int]:
    """Return the positions of the columns that name the items, and hold neither labels nor `features`.

    A table that is `in_file` has no index, so its first column may be one. Those `apart_from` are never returned.
    """
    found, n_rows = list[int](), len(frame)
    n_distinct = None if features else frame.nunique().to_numpy()
    has_groups = n_distinct is not None and n_rows >= MIN_ROWS and n_distinct.min(initial=n_rows) <= n_rows / 2
    for at, name in enumerate(map(str, frame.columns)):
        is_first = in_file and at == (frame.columns[0] == "") and at < frame.shape[1] - 1
        stands_out = has_groups and n_distinct is not None and n_distinct[at] == n_rows
        is_headed = ALWAYS_IDS.fullmatch(name) or (LIKELY_IDS.fullmatch(name) and frame.iloc[:, at].is_unique)
        if at in apart_from or not (is_first or is_headed or stands_out):
            continue
        numbers, is_distinct = as_floats(frame.iloc[:, at]), frame.iloc[:, at].is_unique
        is_whole = not (numbers % 1 > 0).any()
        counts_up = n_rows >= MIN_COUNTED_ROWS and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
        is_index = is_first and (counts_up or (is_distinct and 2 * np.isnan(numbers).sum() > n_rows))
        if is_index or not name or (is_headed and not features) or (is_whole and (is_headed or stands_out)):
            found.append(at)
        elif features and is_first and is_whole and is_distinct and n_rows >= MIN_ROWS and not found:
            raise InputError(
                f"the column {name!r} has another whole number in every row, so it could be ids or a feature. "
                f"Give --id {name}, or --key '{name},*' to keep it."
            )
    return found


def check_last_row(name: object, numbers: pd.DataFrame) -> None:
    """Raise if the last row of a table, whose item has this `name`, is called a summary and adds up as one."""
    if SUMMARY.fullmatch(str(name)) and len(numbers) > 1:
        cells = as_floats(numbers.to_numpy().ravel()).reshape(numbers.shape)
        above = np.nan_to_num(cells[:-1])
        fits = np.isclose(cells[-1], [above.sum(0), above.mean(0), [len(above)] * above.shape[1]], 0.01, 0.05).any(0)
        if (fits | np.isnan(cells[-1]) & ~numbers.iloc[:-1].eq(numbers.iloc[-1]).any()).mean() >= 0.5:
            raise InputError(f"its last row, {name!r}, looks like a summary and not an item: remove it")


def split_off_ids(frame: Frame, id_columns: list[int], chosen: int | None = None) -> tuple[Frame, pd.Index[Any] | None]:
    """Return a pandas or Dask frame without the columns at the positions `id_columns`, and the items' ids.

    These are the first that exists of: the column `chosen`, one headed like ids, an unnamed one, the frame's index, and
    any other. An index that only counts the rows is passed over.
    """

    def as_index(at: int) -> pd.Index[Any]:
        name = frame.columns[at]
        ids: pd.Index[Any] = pd.Index(_computed(frame.iloc[:, [at]]).iloc[:, 0])
        return ids.rename(None if UNNAMED.fullmatch(str(name)) else name)

    names = {at: str(frame.columns[at]) for at in id_columns}
    named = [at for at in names if not UNNAMED.fullmatch(names[at])]
    headed = [at for at in named if ALWAYS_IDS.fullmatch(names[at]) or LIKELY_IDS.fullmatch(names[at])]
    best = [chosen] if chosen is not None else headed or [at for at in names if at not in named]
    ids = as_index(best[0]) if best else _computed(frame.index)
    numbers = as_floats(ids[:MAX_ROWS_INSPECTED].to_flat_index())  # each Dask partition may count from 0 again
    if ids.name is None and (numbers[:1] <= 1).all() and ((np.diff(numbers) == 1) | (numbers[1:] == 0)).all():
        ids = as_index(named[0]) if named and chosen is None else ids if best else None
    return frame.iloc[:, np.delete(np.arange(len(frame.columns)), id_columns)] if id_columns else frame, ids


def as_floats(cells: Any) -> np.ndarray:
    """Return some cells as numbers, with NaN for those that are none."""
    return np.asarray(pd.to_numeric(pd.Series(cells).astype(str), errors="coerce"), float)


def _computed(values: Frame) -> Frame:
    """Return a Dask frame or index as its pandas counterpart, and a pandas one as it is."""
    return values.compute() if hasattr(values, "compute") else values
