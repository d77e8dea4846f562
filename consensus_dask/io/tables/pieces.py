"""A long table that stays in its files, of which each task reads only its own rows."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from consensus_dask.core.types import Ints, LazyOrArray
from consensus_dask.errors import InputError
from consensus_dask.io import files


class Piece(Protocol):
    """Some consecutive rows of a table: a Parquet file, or a stretch of a CSV file."""

    @property
    def url(self) -> str: ...

    def read(self, fields: Sequence[str], rows: slice) -> Iterator[pa.Table]:
        """Yield some columns of some of the piece's rows, in any number of tables that have the same schema."""


@dataclass(frozen=True)
class ColumnsOnDisk:
    """Some columns of a table in pieces, which can be sliced by rows as an array can.

    Attributes
    ----------
    pieces, starts
        The pieces; and the first row of each, followed by the row after the last.
    fields, columns
        The columns' names in the pieces, and for the user.
    convert
        Takes the columns of some rows and the number of the first, and returns them as labels, features or ids.
    """

    pieces: Sequence[Piece]
    starts: Ints
    fields: Sequence[str]
    columns: Sequence[Hashable]
    convert: Callable[[pa.Table, int], LazyOrArray]

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), len(self.fields)

    def narrowed(self, rows: slice) -> ColumnsOnDisk:
        """Return the table without the pieces that hold none of these rows, to be sent to the task that reads them."""
        first, last = np.searchsorted(self.starts, rows.start, "right") - 1, np.searchsorted(self.starts, rows.stop)
        return replace(self, pieces=self.pieces[first:last], starts=self.starts[first : last + 1])

    def __getitem__(self, rows: slice) -> LazyOrArray:
        return next(self.read_blocks(rows, self.shape[0]))

    def read_blocks(self, rows: slice, block_rows: int) -> Iterator[LazyOrArray]:
        """Yield some rows, converted, in blocks of `block_rows`."""
        start, stop, _ = rows.indices(self.shape[0])
        held = None
        for table in self._tables(start, stop):
            held = table if held is None else pa.concat_tables([held, table])
            while start < stop and len(held) >= (length := min(block_rows, stop - start)):
                yield self.convert(held.slice(0, length), start)
                start, held = start + length, held.slice(length)
        if start < stop:
            raise InputError("it changed while it was being read")

    def _tables(self, start: int, stop: int) -> Iterator[pa.Table]:
        for piece, first, end in zip(self.pieces, self.starts.tolist(), self.starts[1:].tolist(), strict=False):
            if max(first, start) < min(end, stop):
                with files.reading(piece.url):
                    yield from piece.read(self.fields, slice(max(first, start) - first, min(end, stop) - first))


@dataclass(frozen=True)
class IdsOnDisk:
    """The `ItemIds` in a table in pieces."""

    values: ColumnsOnDisk
    name: Hashable

    @classmethod
    def of(cls, table: ColumnsOnDisk, fields: Sequence[str], name: Hashable) -> IdsOnDisk:
        """Return the ids that other `fields` of a table hold."""
        return cls(replace(table, fields=fields, columns=fields, convert=_as_index), name)

    def __getitem__(self, rows: slice) -> pd.Index[Any]:
        ids: pd.Index[Any] = self.values[rows]
        return ids if ids.nlevels > 1 else ids.rename(self.name)

    def take(self, indices: Ints) -> pd.Index[Any]:
        return self[:].take(indices)


def _as_index(table: pa.Table, _: int) -> pd.Index[Any]:
    """Return some columns of ids as an index."""
    levels = [column.to_pandas() for column in table.columns]
    return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])
