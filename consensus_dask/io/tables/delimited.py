"""CSV files and their kin, as people and programs write them: their delimiter, title lines and headings."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.io.tables.columns import matrix_from_frame

DELIMITERS = "\t;,|"  # of those that fit equally well, the first
HEAD_LINES = 200  # from which the layout is detected
MAX_COLUMNS = 200_000
MAX_LINE_BYTES = 2**24
MISSING = [*pyarrow.csv.ConvertOptions().null_values, "<NA>"]
DECIMAL_COMMA = re.compile(r"-?(?![1-9]\d{0,2},\d{3}$)[\d.]*,\d+([eE][-+]?\d+)?")  # but 1,234 could be a thousand
SPACED = re.compile(r'[-+.\deE\s]+|".*\s')  # a line of numbers or of quoted cells, but not one such as T cell
THOUSANDS = re.compile(r"-?\d{1,3}(\.\d{3})+(,\d+)?")
NEEDS_QUOTES = re.compile(r'[,"\r\n]')
WRITTEN_ROWS = 2**16  # at a time, which bounds the memory of their cells
FORMULA = re.compile(r"^(?![-+]?\d+(\.\d+)?$)(?=[-+=@\t\r])")  # the start of text that a spreadsheet would run
Row = list[str]
ArrowColumn = Any  # Arrow's arrays have no types


class CsvContent(NamedTuple):
    """The content of a CSV file, as two frames of the same shape.

    In `values`, each column that holds only numbers is numeric. In `text`, every cell is a string as it was typed, so
    that an id such as 007 keeps its spelling.
    """

    values: pd.DataFrame
    text: pd.DataFrame


class Layout(NamedTuple):
    """How a CSV file is laid out: its delimiter, its number of columns (`width`), decimal mark and headings.

    `headings` is None if it has none. The data begins after `skipped_lines` lines.
    """

    delimiter: str
    width: int
    has_decimal_comma: bool
    headings: Row | None
    skipped_lines: int


def read(source: TableSource) -> Matrix:
    """Return the labels or features that `source` selects from a CSV file, detecting its delimiter and headings."""
    return matrix_from_frame(source, *read_csv_content(source.source, source.header))


def write(table: pd.DataFrame) -> bytes:
    """Return the table as the bytes of a CSV file, as pandas would write it, but several times as fast."""
    content = [b",".join(map(_as_cell, table.columns)) + b"\n"]
    for first in range(0, len(table), WRITTEN_ROWS):
        columns = [_as_cells(column) for _, column in table.iloc[first : first + WRITTEN_ROWS].items()]
        lines = pc.binary_join_element_wise(*columns, b",", null_handling="replace")
        content += [pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"\n")[0].as_py(), b"\n"]
    return b"".join(content)


def _as_cells(column: pd.Series[Any]) -> ArrowColumn:
    """Return a column's cells as bytes, with null for a missing value."""
    if column.dtype.kind not in "iuf":
        codes, distinct = pd.factorize(column)
        return pa.array(list(map(_as_cell, distinct.tolist())), pa.binary()).take(pa.array(codes, mask=codes < 0))
    cells = pa.array(column).cast(pa.string())
    if column.dtype.kind == "f":  # a whole number keeps its point, so that the column is read back as floats
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))
        cells = pc.binary_join_element_wise(cells, pc.if_else(is_whole, ".0", ""), "")
    return cells.cast(pa.binary())


def _as_cell(value: object) -> bytes:
    """Return a value as a cell. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = FORMULA.sub("'", str(value))
    return ('"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text).encode(errors="replace")


def read_csv_content(url: str, header: bool | None) -> CsvContent:
    """Read a CSV or similar file, and return its table both with numbers parsed and as the original text.

    `header` says whether the first row holds the columns' headings. If it is None, that is detected from the content,
    as the delimiter always is. Columns that have neither a heading nor any value are dropped.
    """
    layout = _find_layout(url, header)
    columns = _read_columns(url, layout)
    names: Sequence[str | int] = layout.headings or range(layout.width)
    kept = [
        i for i in range(layout.width) if (layout.headings and names[i]) or pc.any(pc.not_equal(columns[i], "")).as_py()
    ]
    headings = [names[index] for index in kept]
    values = [_as_numbers_if_all_are(columns[index], layout.has_decimal_comma) for index in kept]
    return CsvContent(_as_frame(values, headings), _as_frame([columns[index] for index in kept], headings))


def _find_layout(url: str, header: bool | None) -> Layout:
    """Detect a CSV file's delimiter, decimal mark, title lines and headings from its first lines, and return them.

    `header` says whether the table's first row holds headings. If it is None, that is detected too.
    """
    try:
        with files.opened(url, "rt", encoding="utf-8-sig") as stream:
            head = list(islice(stream, HEAD_LINES))
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text: save it as CSV in UTF-8") from None
    may_be_spaced = url.lower().removesuffix(".gz").endswith(".txt") or (bool(head) and SPACED.fullmatch(head[-1]))
    delimiter, width = _best_delimiter(head, DELIMITERS + " " if may_be_spaced else DELIMITERS)
    if width > MAX_COLUMNS:
        raise InputError(f"it has {width:,} columns, more than {MAX_COLUMNS:,}: save it as NPY or Zarr")
    reader = csv.reader(head, delimiter=delimiter)
    rows, lines_before = list[Row](), [0]  # a quoted cell may span lines
    for row in reader:
        rows.append([cell.strip() for cell in row])
        lines_before.append(reader.line_num)
    comma = delimiter != "," and any(DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row)
    start = 0
    while start < len(rows) and _is_title(rows[start], rows[start + 1 :], width, comma):
        if header is False and len(rows[start]) == width:
            break
        start += 1
    if start == len(rows):
        raise InputError("it holds no table")
    first = rows[start]
    if len(first) == width - 1 and header is not False:  # R leaves out the heading of its row names
        first, header = ["", *first], True
    if len(first) != width:
        raise InputError(f"line {lines_before[start + 1]} has {len(first)} cells, but most lines have {width}")
    if header is None:
        header = _is_header(first, rows[start + 1 :], comma)
    return Layout(delimiter, width, comma, first if header else None, lines_before[start + 1 if header else start])


def _best_delimiter(head: list[str], delimiters: str) -> tuple[str, int]:
    """Return the one of `delimiters` that splits most lines of `head` into equally many cells, and that number."""
    fits = []
    for delimiter in delimiters:
        rows = [row for row in csv.reader(head, delimiter=delimiter) if row and not row[0].startswith("#")]
        lines_of_width = Counter(map(len, rows))
        lines, width = max(((lines, width) for width, lines in lines_of_width.items()), default=(0, 1))
        fits.append((lines if width > 1 else lines / 3, delimiter, width))  # any wrong delimiter gives one cell a line
    return max(fits, key=itemgetter(0))[1:]


def _is_title(row: Row, below: list[Row], width: int, comma: bool) -> bool:
    """Tell whether a `row` at the top of a CSV file comes before the table proper, and should be skipped.

    Such a row is blank, a title, a comment, or a line of headings that each span several columns. `below` holds the
    rows after it, `width` is the table's number of columns, and `comma` says that the decimal mark is a comma.
    """
    filled = list(filter(None, row))
    if not filled or row[0].startswith("sep=") or (row[0].startswith("#") and len(row) != width):
        return True
    if len(row) < width - 1 or (width > 2 and len(filled) == 1 and row[0] and np.isnan(_number_or_nan(row[0], comma))):
        return True
    if not below or all(row[1:]) or len(filled) >= len(list(filter(None, below[0]))) or len(below[0]) != width:
        return False
    words = all(np.isnan(_number_or_nan(cell, comma)) for cell in (*row, *below[0]))
    return words and not any(cell and cell in column for cell, *column in zip(*below, strict=False))


def _is_header(first: Row, rows: list[Row], comma: bool) -> bool:
    """Tell whether the `first` row of a CSV table holds headings, by comparing it with the `rows` below it.

    A column votes for headings if its first cell is unlike those below. `comma` says that the decimal mark is a comma.
    If the row could be headings or data, raise an `InputError` that asks for --header or --no-header.
    """
    votes, numbers, largest, recurs_below = [], [], [], True
    for cell, *column in zip(first, *(row for row in rows if len(row) == len(first)), strict=True):
        cells = [other for other in column if other not in MISSING]
        values, value = np.array([_number_or_nan(other, comma) for other in cells]), _number_or_nan(cell, comma)
        if cell in MISSING or not cells:
            continue
        if np.isnan(values).any():  # text: ids say nothing, since none of them recurs
            votes += [cell not in cells] if len(set(cells)) < len(cells) or cell in cells else []
        else:
            votes.append(bool(np.isnan(value) or (value % 1 and not (values % 1).any())))
            numbers.append(value)
            largest.append(values.max())
            recurs_below &= value in values
    if not votes or 2 * sum(votes) >= len(votes):
        return True
    steps = np.diff(numbers)
    if len(numbers) < 2 or (steps <= 0).any() or (np.array(numbers) % 1 != 0).any():
        return False
    counts_up = (steps == 1).all() and numbers[0] in (0, 1)  # the headings that pandas gives an array's columns
    if counts_up and (len(numbers) > 4 or not recurs_below or not first[0]):
        return True
    if not counts_up and (np.array(numbers) < largest).any():
        return False
    raise InputError(f"its first row, {' '.join(first[:6])}, could be headings or data: give --header or --no-header")


def _number_or_nan(cell: str, comma: bool) -> float:
    """Return the number in a cell, or NaN. `comma` says that the decimal mark is a comma."""
    try:
        return float(_with_decimal_point(cell) if comma else cell)
    except ValueError:
        return np.nan


def _with_decimal_point(cell: str) -> str:
    """Rewrite a number that has a decimal comma, such as 1.234,5, in the form that Python parses: 1234.5.

    A point that does not separate thousands becomes "?", so that the cell does not parse as a number.
    """
    return cell.replace(".", "" if THOUSANDS.fullmatch(cell) else "?").replace(",", ".")


def _read_columns(url: str, layout: Layout) -> list[ArrowColumn]:
    """Read the data rows of a CSV file with this layout, and return each column as an Arrow array of trimmed text."""
    delimiter, width, skipped = layout.delimiter, layout.width, layout.skipped_lines

    def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        """Tell Arrow to skip a row with the wrong number of cells if it is a comment or blank, and else to fail."""
        return "skip" if row.text.startswith("#") or not row.text.strip(f" {delimiter}") else "error"

    names = list(map(str, range(width)))
    with files.opened(url, "rb") as stream:
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=skipped, block_size=MAX_LINE_BYTES, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    return [pc.utf8_trim_whitespace(column) for column in table.columns]


def _as_numbers_if_all_are(column: ArrowColumn, comma: bool) -> ArrowColumn:
    """Convert an Arrow column of text to numbers if all its cells are numbers, and otherwise return it as text.

    Missing cells become nulls either way. `comma` says that the decimal mark is a comma.
    """
    coded = pc.dictionary_encode(column).combine_chunks()
    cells = pc.utf8_normalize(coded.dictionary, "NFKC")
    cells = pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
    numbers = (
        pa.array([cell and _with_decimal_point(cell) for cell in cells.to_pylist()], pa.string()) if comma else cells
    )
    numbers = pc.utf8_ltrim(pc.replace_substring(numbers, "−", "-"), "+")
    for kind in (pa.int8(), pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return numbers.cast(kind).take(coded.indices)
    return cells.take(coded.indices)


def _as_frame(columns: list[ArrowColumn], headings: list[str | int]) -> pd.DataFrame:
    """Return Arrow's columns as a frame, in which text stays in Arrow's compact form."""
    table = pa.table(columns, list(map(str, range(len(columns)))))
    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get, split_blocks=True)
    frame.columns = pd.Index(headings)
    return frame
