"""CSV files and their kin, as people and programs write them. Every cell is read as text."""

import csv
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from consensus_dask.ensemble.table.conventions import is_header, looks_like
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.io.tables.cells import MISSING, NUMBER
from consensus_dask.io.tables.columns import matrix_from_frame

DELIMITERS = "\t;,|"  # in order of preference, where several fit equally well
HEAD_LINES, HEAD_COLUMNS = 200, 50  # from which the layout is found
MAX_COLUMNS, MAX_LINE_BYTES = 500_000, 2**24
SPACED = re.compile(r'[-+.\deE\s]+|".*\s')  # a line of numbers or of quoted cells, but not one such as T cell


def read(source: TableSource) -> Matrix:
    """Return the labels or features that `source` selects from a CSV file."""
    return matrix_from_frame(source, *read_text(source.source, source.header, source.is_one_member))


def read_text(url: str, header: bool | None, must_be_sure: bool = False) -> tuple[pd.DataFrame, str]:
    """Return a CSV file's trimmed cells, and its delimiter. `header` says whether it has headings, if that is known."""
    dialect = Dialect.of(url, header, must_be_sure)
    with files.opened(url, "rb") as stream:
        return dialect.as_frame(dialect.parse(stream))[0], dialect.delimiter


class Dialect(NamedTuple):
    """How a CSV file is laid out: `width` cells a row, below `n_skipped` lines that may end in `headings`."""

    delimiter: str
    width: int
    headings: list[str] | None
    n_skipped: int

    @classmethod
    def of(cls, url: str, header: bool | None, must_be_sure: bool = False) -> Dialect:
        """Find the layout from the file's first lines."""
        try:
            with files.opened(url, "rt", encoding="utf-8-sig") as stream:
                head = list(islice(stream, HEAD_LINES))
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text: save it as CSV in UTF-8") from None
        may_be_spaced = url.lower().removesuffix(".gz").endswith(".txt") or (bool(head) and SPACED.fullmatch(head[-1]))
        delimiter, width = _best_delimiter(head, DELIMITERS + " " * bool(may_be_spaced))
        if width > MAX_COLUMNS:
            raise InputError(f"it has {width:,} columns, more than {MAX_COLUMNS:,}: save it as NPY or Zarr")
        return cls(delimiter, width, *_find_headings(head, delimiter, width, header, must_be_sure))

    def parse(self, stream: IO[bytes]) -> pa.Table:
        """Return the cells below the skipped lines as they are written, in columns that are named by their numbers."""

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            # An id may start with # too. Such a row, with a cell too many or too few, is no comment.
            may_be_item = re.match(r"#\d", row.text) and row.actual_columns > 1
            is_comment = row.text.startswith("#") and not may_be_item
            return "skip" if is_comment or not row.text.strip(f" {self.delimiter}") else "error"

        numbers = list(map(str, range(self.width)))
        table = pyarrow.csv.read_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=MAX_LINE_BYTES, skip_rows=self.n_skipped, column_names=numbers
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string())),
        )
        self._check_quotes_hide_no_rows(table)
        return table

    def _check_quotes_hide_no_rows(self, table: pa.Table) -> None:
        """Raise if a cell holds the rest of its row and whole further rows, as between two quotes that were not closed.

        In the last column no rest of a row shows that, so such a cell is taken for the valid text that it may be.
        """
        for at, column in enumerate(table.columns[: min(HEAD_COLUMNS, self.width - 1)]):
            for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
                first, *inner, _ = cell.split("\n")
                holds_rest_of_row = first.count(self.delimiter) == self.width - 1 - at
                if inner and holds_rest_of_row and all(line.count(self.delimiter) == self.width - 1 for line in inner):
                    raise InputError(f"the quote before {first[:40]!r} is not closed, and would hide the rows below it")

    def as_frame(self, table: pa.Table) -> tuple[pd.DataFrame, list[int]]:
        """Return what `parse` gave, trimmed and without the columns that hold nothing; and the others' positions."""
        headings, columns = self.headings, [pc.utf8_trim_whitespace(column) for column in table.columns]
        kept = [at for at in range(self.width) if (headings and headings[at]) or has_text(columns[at])]
        return text_frame([columns[at] for at in kept], [headings[at] for at in kept] if headings else kept), kept


def has_text(trimmed: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.not_equal(trimmed, "")).as_py())


def text_frame(columns: Sequence[pa.ChunkedArray], names: Sequence[Hashable]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), copy=False)
    return frame.set_axis(list(names), axis=1)


def _best_delimiter(head: list[str], delimiters: str) -> tuple[str, int]:
    """Return the one of `delimiters` that splits most lines of `head` into equally many cells, and that number."""
    unquoted = re.sub(r'(?<!\w)"[^"]*"', "_", "".join(head))
    lines = [line for line in unquoted.split("\n") if line and not line.startswith("#")]
    fits = Counter((each, line.count(each) + 1) for line in lines for each in delimiters)
    # Any wrong delimiter gives one cell a line, so that counts for less.
    scores = {fit: (n / (1 if fit[1] > 1 else 3), -delimiters.index(fit[0]), fit[1]) for fit, n in fits.items()}
    return max(scores, key=scores.__getitem__, default=(",", 1))


def _find_headings(
    head: list[str], delimiter: str, width: int, header: bool | None, must_be_sure: bool
) -> tuple[list[str] | None, int]:
    """Return the headings, if there are any, and the number of lines above the data, which may include a title."""
    reader = csv.reader(head, delimiter=delimiter)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]  # a quoted cell may span lines

    def is_header_at(at: int, must_be_sure: bool = False) -> bool | None:
        plain = [["" if cell in MISSING else cell for cell in row[:HEAD_COLUMNS]] for row in full_rows(at)]
        others = [row for row in plain[1:] if row != plain[0]]
        # Words above columns of numbers are headings, even if they recur where several files were joined.
        recurs = 0 < len(plain) - 1 - len(others) < len(others) / 4 and len(set(plain[0])) == len(plain[0]) > 1
        if recurs and not re.match(NUMBER, plain[0][-1]) and all(re.match(NUMBER, row[-1] or "0") for row in others):
            raise InputError(f"its headings, {plain[0][:4]}, recur further down: remove them where files were joined")
        return is_header(plain[0], plain[1:], must_be_sure)

    def full_rows(start: int) -> list[list[str]]:
        return [row for row, _ in rows[start:] if len(row) == width and any(row)]

    for at, (row, line) in enumerate(rows):
        n_filled, below = sum(map(bool, row)), full_rows(at + 1)
        is_note = not n_filled or len(row) < width - 1 or (row[0].startswith(("#", "@", "sep=")) and len(row) != width)
        has_ids = len({each[0] for each in below}) == len(below)
        is_lone_word = (width > 2 or not has_ids) and n_filled == 1 < width and any(map(str.isalpha, row[0]))
        has_gaps = (len(row) == 1 or not all(row[1:])) and bool(below) and n_filled < sum(map(bool, below[0]))
        is_title = is_note or (has_gaps and is_header_at(at + 1) is not False)
        is_title = is_title or (is_lone_word and not looks_like(row[0], [each[0] for each in below]))
        if is_title and (header is not False or len(row) != width):
            continue
        if len(row) == width - 1 and header is not False:  # R leaves out the heading of its row names
            return ["", *row] if any(each[-1] for each in below) else [*row, ""], line
        if row[width:] == ["Approve", "Reject"]:  # Mechanical Turk heads these, and leaves out their cells
            return row, line
        if len(row) != width:
            raise InputError(f"line {line} has {len(row)} cells, but most lines have {width}")
        if header is None and (header := is_header_at(at, must_be_sure)) is None:
            raise InputError(f"its first row, {row[:4]}, could be headings or data: give --header or --no-header")
        return (row, line) if header else (None, rows[at - 1][1] if at else 0)
    raise InputError("it holds no table")
