"""A long CSV file as pieces that end where lines do.

The first rows decide the columns' roles. A survey of all pieces then counts their rows and their labels, so that each
cell gets the value that it would have if the file were read whole. Where that is in doubt, the file is read whole.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from io import BytesIO
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import read_block

from consensus_dask.core.grouping import group_first_index, group_sums
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.conventions import MAX_ROWS_INSPECTED, SUMMARY
from consensus_dask.ensemble.table.groups import Factorized
from consensus_dask.ensemble.table.parts import Workspace, joined
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.io.tables.cells import labels_of_texts, shows_decimal_commas
from consensus_dask.io.tables.columns import numeric_columns, roles_from_head
from consensus_dask.io.tables.delimited import Dialect, has_text, text_frame
from consensus_dask.io.tables.pieces import ColumnsOnDisk, IdsOnDisk

PIECE_BYTES = 2**22  # Shorter pieces make more tasks, and longer ones more rows that two parts both parse.
# The first rows, by which the columns are judged, take up to so many bytes. If those hold too few rows, the file is
# read whole.
MAX_HEAD_BYTES, MIN_HEAD_ROWS = 2**26, 1_000
LAST_ROWS = 8  # among which a row of totals is looked for, since notes may follow it


class Lines(NamedTuple):
    """The `Piece` of a CSV file that has `length` bytes from `offset` on, with both ends moved to a line's end."""

    url: str
    offset: int
    length: int
    dialect: Dialect
    drops_blank_rows: bool = False
    id_field: str | None = None

    def content(self) -> bytes:
        with files.opened_for_ranges(self.url) as stream:
            return bytes(read_block(stream, self.offset, self.length, b"\n"))

    def parse(self, content: bytes) -> pa.Table:
        """Return the piece's cells, of which only the ids are trimmed."""
        dialect = self.dialect._replace(n_skipped=0) if self.offset else self.dialect
        table = dialect.parse(BytesIO(content or b"\n"))
        if self.drops_blank_rows and pc.any(pc.equal(pc.utf8_trim_whitespace(table[0]), "")).as_py():
            table = table.filter(pc.not_equal(pc.utf8_trim_whitespace(pc.binary_join_element_wise(*table, "")), ""))
        if self.id_field is None:
            return table
        return table.set_column(int(self.id_field), self.id_field, pc.utf8_trim_whitespace(table[self.id_field]))

    def read(self, fields: Sequence[str], rows: slice) -> Iterator[pa.Table]:
        yield self.parse(self.content()).select(fields)[rows]


class Survey(NamedTuple):
    """What some consecutive pieces hold.

    `n_rows` has each piece's rows, and `may_end_in_summary` says that a last id is empty or like Total. `must_be_whole`
    says that the pieces can't be read apart. The other arrays have an element for each distinct `text` of each `column`
    of labels.
    """

    n_rows: Ints
    may_end_in_summary: bool
    must_be_whole: bool
    column: Ints
    text: Array
    first_row: Ints
    size: Floats

    @classmethod
    def merged(cls, surveys: Sequence[Survey]) -> Survey:
        surveys = [cls(*survey) for survey in surveys]
        starts = np.cumsum([0, *(survey.n_rows.sum() for survey in surveys)])
        shifted = [
            (each.column, each.text, each.first_row + at, each.size) for each, at in zip(surveys, starts, strict=False)
        ]
        column, text, first_row, size = joined(shifted)
        entry, distinct = pd.factorize(column * len(text) + pd.factorize(text)[0])
        first = group_first_index(entry, len(distinct))
        return cls(
            np.concatenate([survey.n_rows for survey in surveys]),
            next((survey.may_end_in_summary for survey in reversed(surveys) if survey.n_rows.any()), False),
            any(survey.must_be_whole for survey in surveys),
            *(column[first], text[first], first_row[first], group_sums(entry, size)),
        )


def read(source: TableSource, n_bytes: int, workspace: Workspace) -> Matrix | None:
    """Return a CSV file's labels or features as columns on disk, or None if it must be read whole."""
    url, dialect = source.source, Dialect.of(source.source, source.header)
    content, n_head = b"", dialect.n_skipped + MAX_ROWS_INSPECTED
    with files.opened_for_ranges(url) as stream:
        while content.count(b"\n") <= n_head and len(content) < MAX_HEAD_BYTES and (more := stream.read(PIECE_BYTES)):
            content += more
    content = content.rpartition(b"\n")[0]
    if content[:PIECE_BYTES].count(b"\n") <= dialect.n_skipped or content.count(b'"') % 2:
        return None
    head, kept = dialect.as_frame(dialect.parse(BytesIO(content)))
    if len(head) < MIN_HEAD_ROWS or (roles := roles_from_head(source, head, dialect.delimiter)) is None:
        return None
    fields, names = [str(kept[at]) for at in roles.used], list(head.columns[roles.used])
    id_field = None if roles.id_at is None else str(kept[roles.id_at])
    offsets = range(0, n_bytes, PIECE_BYTES)
    pieces = [Lines(url, offset, PIECE_BYTES, dialect, roles.has_id_columns, id_field) for offset in offsets]

    empty_fields = [str(at) for at in sorted({*range(dialect.width)} - {*kept})]
    has_commas = source.features and shows_decimal_commas(head.iloc[:, roles.used], dialect.delimiter)
    label_fields = [] if source.features else fields
    fields_without_commas = fields if source.features and not has_commas else []
    survey_piece = partial(_survey, label_fields, empty_fields, fields_without_commas)
    survey, _ = workspace.run(survey_piece, Survey.merged, pieces)
    if survey.must_be_whole or survey.may_end_in_summary or not fields:
        return None
    if source.features:
        convert: partial[Any] = partial(_as_features, names, dialect.delimiter, has_commas)
    else:
        convert = partial(_as_labels, *_read_labels(survey, names, dialect.delimiter))
    values = ColumnsOnDisk(pieces, np.cumsum([0, *survey.n_rows]), fields, names, convert)
    ids = None if roles.ids is None else IdsOnDisk.of(values, [str(id_field)], roles.ids.name)
    return Matrix(values, ids, roles.describe(source, head.columns))


def _survey(
    label_fields: list[str], empty_fields: list[str], fields_without_commas: list[str], piece: Lines
) -> tuple[Survey, Mapping[str, Array]]:
    """Count one piece's rows and labels, and check that columns that began empty or without decimal commas stay so."""
    content = piece.content()
    is_cut_in_a_cell = content.count(b'"') % 2 == 1
    try:
        table = piece.parse(b"\n" * piece.dialect.n_skipped + b"\n" if is_cut_in_a_cell else content)
    except pa.ArrowInvalid:
        # An earlier piece may have been cut in a cell. If not, reading the file whole stops here, and names the row.
        table, is_cut_in_a_cell = piece.parse(b"\n" * piece.dialect.n_skipped + b"\n"), True
    found: list[Sequence[Array]] = [(np.empty(0, np.int64), np.empty(0, object), np.empty(0, np.int64), np.empty(0))]
    for at, field in enumerate(label_fields):
        encoded = table[field].combine_chunks().dictionary_encode()
        codes, texts = encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_numpy(zero_copy_only=False)
        found.append((np.full(len(texts), at), texts, group_first_index(codes, len(texts)), np.bincount(codes) * 1.0))
    last_ids = table[piece.id_field][-LAST_ROWS:].to_pylist() if piece.id_field else []
    may_end_in_summary = any(not each or SUMMARY.fullmatch(each) for each in last_ids)
    must_be_whole = is_cut_in_a_cell or any(has_text(pc.utf8_trim_whitespace(table[field])) for field in empty_fields)
    if fields_without_commas and piece.dialect.delimiter != "," and b"," in content:
        cells = text_frame([pc.utf8_trim_whitespace(table[at]) for at in fields_without_commas], fields_without_commas)
        must_be_whole |= shows_decimal_commas(cells, piece.dialect.delimiter)
    return Survey(np.array([len(table)]), may_end_in_summary, must_be_whole, *joined(found)), {}


def _read_labels(survey: Survey, names: Sequence[Hashable], delimiter: str) -> tuple[list[pa.Array], Array]:
    """Return each column's distinct texts as they are written, and all their labels, end to end."""
    order = np.argsort(survey.column, kind="stable")
    bounds = np.searchsorted(survey.column[order], range(len(names) + 1))
    texts, labels = [], []
    for name, (start, stop) in zip(names, pairwise(bounds), strict=True):
        own = order[start:stop]
        texts.append(pa.array(survey.text[own], pa.string()))
        codes, trimmed = pd.factorize(pc.utf8_trim_whitespace(texts[-1]).to_numpy(zero_copy_only=False))
        distinct = pd.Series(trimmed, survey.first_row[own][group_first_index(codes, len(trimmed))], name=name)
        labels.append(labels_of_texts(distinct, group_sums(codes, survey.size[own]), delimiter)[codes])
    return texts, np.concatenate(labels)


def _as_labels(texts: Sequence[pa.Array], labels: Array, table: pa.Table, _: int) -> Factorized:
    n_own = np.array(list(map(len, texts)))
    codes = list(map(pc.index_in, table.columns, texts, strict=True))
    if any(column.null_count for column in codes):
        raise InputError("it changed while it was being read")
    return Factorized(
        np.array([column.to_numpy() for column in codes], np.min_scalar_type(n_own.max())).T, labels, n_own
    )


def _as_features(names: Sequence[Hashable], delimiter: str, has_commas: bool, table: pa.Table, start: int) -> Floats:
    text = text_frame([pc.utf8_trim_whitespace(column) for column in table.columns], names)
    return numeric_columns(text.set_axis(range(start, start + len(text))), delimiter, False, has_commas)[0]
