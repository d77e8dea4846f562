"""From the text of a table's cells to labels, which stay text, or to features, which are numbers."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from consensus_dask.core.grouping import group_first_index
from consensus_dask.core.types import Array, Bools, Floats
from consensus_dask.ensemble.table.conventions import DECIMAL_COMMA, MIN_ROWS
from consensus_dask.errors import InputError

# Words in at most this share of a column's cells are slips among numbers, not labels. It is a judgement, not tuned.
MAX_STRAY_SHARE = 0.1
MISSING = frozenset([*pyarrow.csv.ConvertOptions().null_values, "<NA>"])
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)$"
DECIMAL = re.compile(r"(?i)(?=.*([.+]|e-))[-+]?[\d.]+(e[-+]\d{1,3})?")  # a number that can't be a name, as 07 can
MIN_ROUNDED = 10**11  # from which spreadsheets save only a number's first digits
THOUSANDS_COMMA = r"^-?[1-9]\d{0,2},\d{3}$"
MISWRITTEN = re.compile(r"\([\d.,]+\)|[\d.,]+-|#[A-Z/0]+[!?]")  # an accountant's negative; a spreadsheet's error


def as_labels(column: pd.Series[Any], delimiter: str) -> pd.Categorical:
    """Return a column of text as labels, by the rules of `labels_of_texts`."""
    codes, distinct = pd.factorize(column)
    first_rows = pd.Series(distinct, group_first_index(codes, len(distinct)), name=column.name)
    merged, categories = pd.factorize(labels_of_texts(first_rows, np.bincount(codes), delimiter))
    return pd.Categorical.from_codes(merged[codes], pd.Index(categories, dtype="object"))


def labels_of_texts(distinct: pd.Series[Any], sizes: Array, delimiter: str) -> Array:
    """Return the label of each of a column's `distinct` texts.

    The texts are indexed by their first rows, and occur `sizes` times. Labels stay text, except that in a column
    without words a decimal such as 7.0 is read as a number.

    A cell that can't be meant raises InputError: a miswritten or rounded number, a unit, or a lone word among numbers.
    """
    texts = [normalize("NFKC", text).replace("−", "-") for text in distinct.tolist()]
    # Where commas don't end cells, 5,1 may be a decimal or a name. Names recur, and measurements hardly do.
    are_shares = all(re.fullmatch(r"0,\d+|[01]|", text) for text in texts)
    if delimiter == ";" or len(texts) > max(sizes.sum(), MIN_ROWS) / 2 or "-1,0" in texts or are_shares:
        texts = [text.replace(".", "").replace(",", ".") if re.match(DECIMAL_COMMA, text) else text for text in texts]
    is_filled = np.array([text not in MISSING for text in texts], bool)
    is_word = is_filled & np.array([not re.match(NUMBER, text) for text in texts], bool)
    n_filled, n_words = sizes[is_filled].sum(), sizes[is_word].sum()
    are_stray = n_filled >= MIN_ROWS and n_words <= MAX_STRAY_SHARE * n_filled
    labels = list[object]()
    for code, text in enumerate(texts):
        number = Decimal(text) if DECIMAL.fullmatch(text) and not n_words else None
        is_lone = is_word[code] and sizes[code] == 1 and (are_stray or (code == 0 and n_words == 1 < n_filled - 1))
        if is_word[code] and are_stray and text == distinct.name:
            raise _bad_cell(distinct, code, "its headings recur there, so remove them where files were joined")
        if is_lone or MISWRITTEN.fullmatch(text) or (number and number >= MIN_ROUNDED and "E" in str(number)):
            raise _bad_cell(distinct, code, "correct or empty that cell, or remove a row of units")
        exact = text if number is None else int(number) if number == int(number) else float(number)
        labels.append(exact if is_filled[code] else None)
    return np.array(labels, object)


def _all_cells(text: pd.DataFrame) -> pa.ChunkedArray:
    """Return the cells of a frame of text, column after column."""
    columns = (pa.chunked_array(pa.array(column.array, pa.string())) for _, column in text.items())
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())


def shows_decimal_commas(text: pd.DataFrame, delimiter: str) -> bool:
    """Tell whether some number in a frame of text has a comma that can't be one between thousands."""
    if delimiter == ",":
        return False
    cells = _all_cells(text)
    cells = pc.replace_substring(pc.utf8_normalize(cells.filter(pc.match_substring(cells, ",")), "NFKC"), "−", "-")
    commas = cells.filter(pc.match_substring_regex(cells, DECIMAL_COMMA))
    return bool(pc.any(pc.invert(pc.match_substring_regex(commas, THOUSANDS_COMMA))).as_py())


def as_features(
    text: pd.DataFrame, delimiter: str, may_drop: bool, has_decimal_commas: bool | None = None
) -> tuple[Floats, Bools]:
    """Return a frame of text as numbers, and which columns to keep: if it `may_drop` any, not those of only words.

    If `has_decimal_commas` is None, it is detected from these rows.
    """
    cells, numbers = _all_cells(text), None
    is_word = np.zeros(len(cells), bool)
    with suppress(pa.ArrowInvalid):
        numbers = None if has_decimal_commas else cells.cast(pa.float64())
    if numbers is None:
        cells = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), "−", "-")
        if shows_decimal_commas(text, delimiter) if has_decimal_commas is None else has_decimal_commas:
            cells = pc.replace_substring_regex(cells, r"\.(\d{3})\b" if delimiter == ";" else r"\.(\d{3},)", r"\1")
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")  # a point is no number now
        cells = pc.if_else(pc.equal(cells, "true"), "1", pc.if_else(pc.equal(cells, "false"), "0", cells))
        is_number = pc.match_substring_regex(cells, NUMBER)
        is_missing = pc.is_in(cells, pa.array([each.lower() for each in MISSING]))
        is_word = pc.fill_null(pc.invert(pc.or_(is_number, is_missing)), False).to_numpy()
        numbers = pc.utf8_ltrim(pc.if_else(is_number, cells, None), "+").cast(pa.float64())
    is_word = is_word.reshape(text.shape[::-1]).T
    for at in np.flatnonzero(is_word.any(axis=0)).tolist():
        if not may_drop or text.iloc[:, at].str.match(r"(?i)\W*\d|(true|false)$").any():
            raise _bad_cell(text.iloc[:, at], int(is_word[:, at].argmax()), "correct that, or --exclude the column")
    return numbers.to_numpy().reshape(text.shape[::-1]).T, ~is_word.any(axis=0)


def _bad_cell(column: pd.Series[Any], at: int, advice: str) -> InputError:
    """Return the error for the cell at a position in a column, whose index numbers the file's rows from 0."""
    return InputError(f"the column {column.name!r} holds {column.iloc[at]!r} in row {column.index[at] + 1:,}: {advice}")
