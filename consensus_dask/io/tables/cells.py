"""From the text of a table's cells to labels, which stay text, or to features, which are numbers."""

import re
from decimal import Decimal
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from consensus_dask.core.types import Bools, Floats
from consensus_dask.ensemble.table.conventions import MIN_ROWS
from consensus_dask.errors import InputError

# Words in at most this share of a column's cells are slips among numbers, not labels. It is a judgement, not tuned.
MAX_STRAY_SHARE = 0.1
MISSING = frozenset([*pyarrow.csv.ConvertOptions().null_values, "<NA>"])
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)$"
DECIMAL = re.compile(r"-?\d+\.\d+([eE][-+]\d{1,3})?")
DECIMAL_COMMA = r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"
THOUSANDS_COMMA = r"^-?[1-9]\d{0,2},\d{3}$"
MISWRITTEN = re.compile(r"\([\d.,]+\)|[\d.,]+-|#[A-Z/0]+[!?]")  # an accountant's negative; a spreadsheet's error


def as_labels(column: pd.Series[Any], delimiter: str) -> pd.Categorical:
    """Return a column of text as labels. Only a column of decimals, such as 7.0, is read as numbers.

    A cell that can't be meant raises InputError: a miswritten or rounded number, or one word among many numbers.
    """
    codes, distinct = pd.factorize(column)
    texts = [normalize("NFKC", text).replace("−", "-") for text in distinct.tolist()]
    # Where commas don't end cells, 5,1 may be a decimal or a name. Names recur, and measurements hardly do.
    is_decimal = delimiter == ";" or len(texts) > max(len(column) / 2, MIN_ROWS / 2) or "-1,0" in texts
    numbers = {
        text: text.replace(".", "").replace(",", ".") if is_decimal and re.match(DECIMAL_COMMA, text) else text
        for text in texts
    }
    sizes = dict(zip(texts, np.bincount(codes).tolist(), strict=True))
    words = {text: size for text, size in sizes.items() if text not in MISSING and not re.match(NUMBER, numbers[text])}
    n_filled = sum(size for text, size in sizes.items() if text not in MISSING)
    are_rare = n_filled >= MIN_ROWS and sum(words.values()) <= MAX_STRAY_SHARE * n_filled
    labels = list[object]()
    for code, text in enumerate(texts):
        number = Decimal(numbers[text]) if DECIMAL.fullmatch(numbers[text]) and not words else None
        is_rounded = number is not None and int(number.as_tuple().exponent) > 0
        if is_rounded or MISWRITTEN.fullmatch(text) or (are_rare and words.get(text) == 1):
            raise bad_cell(column, int((codes == code).argmax()), "correct or empty that cell")
        labels.append(None if text in MISSING else text if number is None else _exactly(number))
    merged, categories = pd.factorize(np.array(labels, object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(categories, dtype="object"))


def _exactly(number: Decimal) -> int | float:
    """Return a whole number as an integer, of any size."""
    return int(number) if number == int(number) else float(number)


def as_features(text: pd.DataFrame, delimiter: str) -> tuple[Floats, Bools]:
    """Return a frame of text as numbers, and which of its columns hold only words. Any other word raises InputError."""
    cells = pa.chunked_array([pa.array(column, pa.string()) for _, column in text.items()], pa.string())
    is_word = np.zeros(len(cells), bool)
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        cells = pc.replace_substring(pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")), "−", "-")
        commas = cells.filter(pc.match_substring_regex(cells, DECIMAL_COMMA))
        if delimiter != "," and pc.any(pc.invert(pc.match_substring_regex(commas, THOUSANDS_COMMA))).as_py():
            cells = pc.replace_substring_regex(cells, r"\.(\d{3})\b", r"\1")
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        cells = pc.if_else(pc.equal(cells, "true"), "1", pc.if_else(pc.equal(cells, "false"), "0", cells))
        is_number = pc.match_substring_regex(cells, NUMBER)
        is_missing = pc.is_in(cells, pa.array([each.lower() for each in MISSING]))
        is_word = pc.fill_null(pc.invert(pc.or_(is_number, is_missing)), False).to_numpy()
        numbers = pc.utf8_ltrim(pc.if_else(is_number, cells, None), "+").cast(pa.float64())
    is_word = is_word.reshape(text.shape[::-1]).T
    for at in np.flatnonzero(is_word.any(axis=0)).tolist():
        if text.iloc[:, at].str.match(r"(?i)\W*\d|(true|false)$").any():
            raise bad_cell(
                text.iloc[:, at], int(is_word[:, at].argmax()), "features are numbers. --exclude leaves it out"
            )
    return numbers.to_numpy().reshape(text.shape[::-1]).T, is_word.any(axis=0)


def bad_cell(column: pd.Series[Any], position: int, advice: str) -> InputError:
    """Return the error for the cell at a position of a column."""
    return InputError(f"the column {column.name!r} holds {column.iloc[position]!r} in row {position + 1:,}: {advice}")
