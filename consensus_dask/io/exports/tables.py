"""Writing tables as Parquet, or as CSV in which users' text stays text when a spreadsheet opens it."""

import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

NEEDS_QUOTES = re.compile(r'[,"\r\n]')
FORMULA = re.compile(r"^(?![-+]?\d+(\.\d+)?$)(?=[-+=@\t\r])")  # the start of text that a spreadsheet would run
NEEDS_CARE = r'^[-+=@\t]|[,"\r\n]'  # all text that either of those may match
ROWS_AT_ONCE = 2**16  # bounds the memory that the encoded cells take
ArrowColumn = Any  # Arrow's arrays have no types


def encode_table(table: pd.DataFrame, suffix: str) -> bytes:
    """Return the bytes of a file that holds `table`, index first, in the format of ".csv" or ".parquet"."""
    return b"".join(encode_pieces([table], suffix))


def encode_pieces(pieces: Iterable[pd.DataFrame], suffix: str) -> Iterator[bytes]:
    """Yield what `encode_table` gives for a table that comes in pieces, of which only one is held at a time."""
    tables = (piece.reset_index(allow_duplicates=True) for piece in pieces)
    return _as_parquet(tables) if suffix == ".parquet" else _as_csv(tables)


def _as_parquet(tables: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    import pyarrow.parquet

    content, writer = BytesIO(), None
    for table in tables:
        columns = pa.Table.from_pandas(table, preserve_index=False)
        if writer is None:  # A column that has no value yet to show its type is one of text.
            fields = [each.with_type(pa.string()) if each.type == pa.null() else each for each in columns.schema]
            writer = pyarrow.parquet.ParquetWriter(content, pa.schema(fields, columns.schema.metadata))
        writer.write_table(columns.cast(writer.schema))
        yield content.getvalue()
        content.seek(0)  # Arrow counts the bytes that it has written by itself
        content.truncate()
    if writer:
        writer.close()
    yield content.getvalue()


def _as_csv(tables: Iterable[pd.DataFrame]) -> Iterator[bytes]:
    """Yield a CSV file as pandas would write it, but several times as fast."""
    for at, table in enumerate(tables):
        if at == 0:
            yield b",".join(map(_as_cell, table.columns)) + b"\n"
        for first in range(0, len(table), ROWS_AT_ONCE):
            columns = [_as_cells(column) for _, column in table.iloc[first : first + ROWS_AT_ONCE].items()]
            lines = pc.binary_join_element_wise(*columns, b",", null_handling="replace")
            yield pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"\n")[0].as_py() + b"\n"


def _as_cells(column: pd.Series[Any]) -> ArrowColumn:
    """Return a column's cells as bytes, with null for a missing value."""
    if column.dtype == "str" and not column.str.contains(NEEDS_CARE).any():  # such as millions of distinct ids
        return pa.chunked_array(pa.array(column)).combine_chunks().cast(pa.binary())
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
