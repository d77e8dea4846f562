"""How a long table is divided, and how a pass over it is run.

A *part* is the rows of one task. The task works on one *block* of them at a time, which bounds its memory. Both follow
from the table's shape alone, so that neither the input's own chunks nor the workers change a result.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array, Ints, LazyOrArray, is_sparse
from consensus_dask.errors import InputError

# The sample of the method profile is drawn block by block and merged part by part, so a change to any of these
# constants changes its results on large tables.
BLOCK_CELLS, MIN_BLOCK_ROWS = 2**20, 1024
# Longer parts read fewer of the input's chunks twice, and shorter ones keep more workers busy.
MAX_PART_CELLS, MAX_PART_ROWS, MIN_PARTS = 2**25, 2**21, 16
MERGED_AT_ONCE = 8

BlockMap = Callable[..., list[Any]]
"""A `map` that may run on workers. Its first inputs may be Dask futures of data that lies there."""
ItemArrays = Mapping[str, LazyOrArray]
"""Named arrays with an element for each item, in memory or in a store."""


class ItemIds(Protocol):
    """The items' names: an `Index`, or what reads them from a file as they are asked for."""

    @property
    def name(self) -> Hashable: ...

    def __getitem__(self, rows: slice, /) -> pd.Index[Any]: ...

    def take(self, indices: Ints, /) -> pd.Index[Any]: ...


class Division(NamedTuple):
    """The lengths of a table, of its blocks and of its parts. A part is a whole number of blocks."""

    n_rows: int
    block_rows: int
    part_rows: int

    @classmethod
    def of(cls, n_rows: int, n_columns: int) -> Division:
        """Divide a table of this shape."""
        if not n_rows:
            raise InputError("the table has no rows")
        block_rows = max(BLOCK_CELLS // n_columns, MIN_BLOCK_ROWS)
        longest = min(MAX_PART_CELLS // n_columns, MAX_PART_ROWS, n_rows // MIN_PARTS)
        return cls(n_rows, block_rows, max(longest // block_rows, 1) * block_rows)

    @property
    def spans(self) -> list[slice]:
        """The rows of each part."""
        starts = range(0, self.n_rows, self.part_rows)
        return [slice(start, min(start + self.part_rows, self.n_rows)) for start in starts]

    def parts(self, values: LazyOrArray) -> list[Part]:
        """Return the parts of a table. Each carries no more of it than its task needs."""
        if isinstance(values, np.ndarray | pd.DataFrame) or is_sparse(values):
            return [Part(_by_position(values)[span], slice(None), span.start, self.block_rows) for span in self.spans]
        narrowed = getattr(values, "narrowed", lambda _: values)
        return [Part(narrowed(span), span, span.start, self.block_rows) for span in self.spans]


class Part(NamedTuple):
    """The `rows` of a `source`, which a task reads where it runs. In the whole table they begin at `start`."""

    source: LazyOrArray
    rows: slice
    start: int
    block_rows: int

    def blocks(self) -> Iterator[LazyOrArray]:
        """Read the rows, and yield them block by block."""
        if hasattr(self.source, "read_blocks"):
            yield from self.source.read_blocks(self.rows, self.block_rows)
            return
        values = _by_position(self.source)[self.rows]
        for start in range(0, values.shape[0], self.block_rows):
            yield _by_position(values)[start : start + self.block_rows]


def _by_position(values: LazyOrArray) -> LazyOrArray:
    return values.iloc if isinstance(values, pd.DataFrame) else values


type Task[Summary] = Callable[[Any], tuple[Summary, Mapping[str, Array]]]
"""Takes a part, and returns a summary of it and any named arrays that have an element for each of its rows."""
type Merge[Summary] = Callable[[Sequence[Summary]], Summary]
"""Takes the summaries of consecutive rows, and returns one for them all. It may get plain tuples for named ones."""


class Workspace(Protocol):
    """Where passes over a table run, and where what they make for each row is kept."""

    def run[Summary](
        self,
        task: Task[Summary],
        merge: Merge[Summary],
        parts: Sequence[object],
        division: Division | None = None,
        is_result: bool = False,
    ) -> tuple[Summary, ItemArrays]:
        """Run a task on each part. Return the merged summary, and the joined arrays, which need the `division`.

        Unless the arrays are part of the result (`is_result`), they serve only later passes. A summary is made of
        tuples, arrays and numbers, so that it can be saved for a run that resumes.
        """


def merge_in_tree[Summary](merge: Merge[Summary], summaries: Sequence[Summary]) -> Summary:
    """Merge summaries a few at a time, so that no step holds many. Even a single one goes through `merge`."""
    merged = [merge(summaries[at : at + MERGED_AT_ONCE]) for at in range(0, len(summaries), MERGED_AT_ONCE)]
    return merged[0] if len(merged) == 1 else merge_in_tree(merge, merged)


def joined(summaries: Sequence[Sequence[Array]]) -> list[Array]:
    """Lay the first arrays of all summaries end to end, then the second ones, and so on."""
    return [np.concatenate(arrays) for arrays in zip(*summaries, strict=True)]


def joined_by_name(arrays: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Lay the arrays that have the same name end to end."""
    return {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}


def no_summary(_: Sequence[None]) -> None:
    """Merge the summaries of a pass that has none."""
