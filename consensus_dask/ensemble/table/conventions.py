"""The rules that give a table's rows and columns their roles: headings, ids, remarks, answers and totals.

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
ITEM, EXPERT, LABEL = (
    re.compile(rf"(?i)({words})([ ._-]?(id|name))?")
    for words in (
        "id|item|task|hit|question|subject|sample|cell|barcode|contig|image|document|example",
        "expert|worker|annotator|rater|reader|coder|judge|user|member|clustering|method|tool|run",
        "label|answer|response|annotation|rating|class|category|cluster|group|bin",
    )
)
DECIMAL_COMMA = r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"
Frame = Any
"""A pandas or Dask frame. The two share no type."""


def is_header(first: Sequence[str], rows: Sequence[Sequence[str]], must_be_sure: bool = False) -> bool | None:
    """Tell whether a `first` row is headings, being unlike the `rows` below; or None if it could be either.

    A word above other words proves little, since it may be a rare label. With `must_be_sure`, that is not enough.
    """
    is_id_heading = ITEM.fullmatch(first[0]) or LIKELY_IDS.fullmatch(first[0]) or (must_be_sure and not first[0])
    if is_id_heading and all(row[0] != first[0] for row in rows):
        return True
    is_unlike: list[bool] = []
    numbers: list[tuple[float, np.ndarray]] = []  # each numeric column's first value, and those below it
    is_sure = False
    for cell, *column in zip(first, *rows, strict=True):
        if not cell or not (below := list(filter(None, column))):
            continue
        value, values = as_floats([cell])[0], as_floats(below)
        if not np.isnan(values).any():
            numbers.append((value, values))
            is_unlike.append(np.isnan(value) or bool(value % 1 and not (values % 1).any()))
        elif looks_like(cell, below) or len(set(below)) < len(below):  # other ids say nothing, since none recurs
            is_unlike.append(not looks_like(cell, below))
        is_sure |= bool(LABEL.fullmatch(cell) or (numbers and np.isnan(numbers[-1][0])))
    if 2 * sum(is_unlike) >= len(is_unlike):
        return True if (is_sure and all(is_unlike)) or not must_be_sure else None
    top = np.array([value for value, _ in numbers])  # which may be headings if they are distinct whole numbers
    if len(set(top)) < max(len(top), 2) or (top % 1).any():
        return False
    if top[0] in (0, 1) and (np.diff(top) == 1).all():  # as pandas heads an array. Few labels may do so by chance.
        return True if len(top) > 4 or not first[0] or any(value not in below for value, below in numbers) else None
    n_odd = sum(not below.min() - 1 <= value <= below.max() or (below % 1).all() for value, below in numbers)
    is_rising_k = (np.diff(top) > 0).all() and all(value >= below.max() for value, below in numbers)
    return None if 3 * n_odd >= len(top) or is_rising_k else False


def looks_like(cell: str, others: Sequence[str]) -> bool:
    """Tell whether a cell recurs among others, or differs from them all only in digits, as bin_1 does from bin_2."""
    return cell in others or len({re.sub(r"\d+", "0", each) for each in (cell, *others)}) == 1


def _by_heading(frame: pd.DataFrame) -> list[list[int]]:
    """Return the positions of the columns that are headed like items, like experts, and like labels."""
    return [[at for at, name in enumerate(frame) if each.fullmatch(str(name))] for each in (ITEM, EXPERT, LABEL)]


def is_headed_like_answers(frame: pd.DataFrame) -> bool:
    """Tell whether the headings suggest a row for each answer. It then takes all of the rows to decide."""
    item, expert, label = _by_heading(frame)
    return bool(item) and len(expert) == len(label) == 1


def find_long_columns(frame: pd.DataFrame) -> list[int] | None:
    """Return the positions of item, expert and label if a table has a row for each answer, or else None."""

    def are_answers(item: int, expert: int) -> bool:
        pairs = frame.iloc[:, [item, expert]]
        return bool(pairs.duplicated().mean() < 0.1 and pairs.nunique().max() <= 0.9 * len(frame))

    names = list(map(str, frame.columns))
    item, expert, label = _by_heading(frame)
    if not is_headed_like_answers(frame):  # If it is sorted by expert, no item may repeat in its first rows.
        frame = frame.iloc[:MAX_ROWS_INSPECTED]
    item = [at for at in item if frame.iloc[:, at].duplicated().any()][:1]
    if len(item) == len(expert) == len(label) == 1 and (len(names) == 3 or are_answers(*item, *expert)):
        return item + expert + label
    expert = expert or [at for at, name in enumerate(names) if re.search("(?i)worker|annotator|rater", name)]
    candidates = [(at, expert[0]) for at in range(len(names))] if len(expert) == 1 else []
    for first, second in candidates + [(0, 1)] * (len(names) == 3 and len(frame) >= MIN_ROWS):
        if are_answers(first, second):
            raise InputError(
                f"hardly any pair of {names[first]!r} and {names[second]!r} repeats, so it may have a row for each "
                "answer. If so, name its columns by --long ITEM,EXPERT,LABEL; if all are clusterings, give --key '*'."
            )
    return None


def find_id_columns(
    frame: pd.DataFrame, features: bool = False, in_file: bool = False, apart_from: Collection[int] = ()
) -> list[int]:
    """Return the positions of the columns that name the items, and hold neither labels nor `features`.

    A table that is `in_file` has no index, so its first column may be one. Positions in `apart_from` are left out.
    """
    found: list[int] = []
    n_rows = len(frame)
    n_distinct = None if features else frame.nunique().to_numpy()
    has_groups = n_distinct is not None and n_rows >= MIN_ROWS and n_distinct.min(initial=n_rows) <= n_rows / 2
    for at, name in enumerate(map(str, frame.columns)):
        is_first = in_file and at == (1 if frame.columns[0] == "" else 0) and at < frame.shape[1] - 1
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


def check_last_rows(ids: pd.Index[Any], values: pd.DataFrame) -> None:
    """Raise if a table ends in a summary: a row so called that adds up as one, or a row of sums with no id."""
    if len(ids) > 2 and _are_blank(values[-1:]).all():  # notes below the table have an id and nothing else
        n_rows, is_blank_row = len(ids), _are_blank(values)
        while n_rows > 2 and is_blank_row[n_rows - 1] and not SUMMARY.fullmatch(str(ids[n_rows - 1])):
            n_rows -= 1
        ids, values = ids[:n_rows], values[:n_rows]
    if len(ids) < 2 or not (SUMMARY.fullmatch(str(ids[-1])) or (len(ids) > 2 and ids[-1] == "")):
        return
    cells = as_floats(values.to_numpy().ravel()).reshape(values.shape)
    above = np.nan_to_num(cells[:-1])
    fits = np.isclose(cells[-1], [above.sum(0), above.mean(0), [len(above)] * above.shape[1]], 0.01, 0.05)
    if ids[-1] == "":
        is_summary = fits[0].all()
    else:
        is_blank = np.isnan(cells[-1]) & ~values[:-1].eq(values.iloc[-1]).any()
        is_summary = (fits.any(0) | is_blank).mean() >= 0.5 or SUMMARY.fullmatch(str(ids[-2]))
    if is_summary:
        raise InputError(f"its last row, {ids[-1]!r}, looks like a summary and not an item: remove it")


def _are_blank(rows: pd.DataFrame) -> np.ndarray:
    return (rows.isna() | (rows == "")).all(axis=1).to_numpy(bool)


def split_off_ids(frame: Frame, id_columns: list[int]) -> tuple[Frame, pd.Index[Any] | None]:
    """Return a pandas or Dask frame without the columns at the positions `id_columns`, and the items' ids."""
    rest = frame.iloc[:, np.delete(np.arange(len(frame.columns)), id_columns)] if id_columns else frame
    ids = choose_ids(frame, id_columns)[1]
    if ids is None and isinstance(frame, pd.DataFrame) and not frame.index.equals(pd.RangeIndex(len(frame))):
        ids = frame.index  # even if it only counts rows, results must line up with the frame that they are assigned to
    return rest, ids


def choose_ids(
    frame: Frame, id_columns: list[int], chosen: int | None = None
) -> tuple[int | None, pd.Index[Any] | None]:
    """Return the position of the column that holds the items' ids, or None if no column does; and the ids.

    These are the first that exists of: the column `chosen`, one headed like ids, an unnamed one, the frame's index, and
    any other of the `id_columns`. Row numbers give way to any names.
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
    numbers = as_floats(ids[:MAX_ROWS_INSPECTED].to_flat_index()) if ids.name is None else np.array([np.nan])
    if named and chosen is None and not np.isnan(numbers).any():
        return named[0], as_index(named[0])
    numbers = ids.to_numpy() if len(numbers) == MAX_ROWS_INSPECTED and ids.dtype == np.int64 else numbers
    if not best and (numbers[:1] == 0).all() and ((np.diff(numbers) == 1) | (numbers[1:] == 0)).all():
        return None, None  # each Dask partition may count from 0 again
    return best[0] if best else None, ids


def as_floats(cells: Any) -> np.ndarray:
    """Return some cells as numbers, perhaps with a decimal comma, and NaN for those that are none."""
    text = pd.Series(cells).astype(str)
    text = text.mask(text.str.match(DECIMAL_COMMA), text.str.replace(".", "").str.replace(",", "."))
    return np.asarray(pd.to_numeric(text, errors="coerce"), float)


def _computed(values: Frame) -> Frame:
    """Return a Dask frame or index as its pandas counterpart, and a pandas one as it is."""
    return values.compute() if hasattr(values, "compute") else values
