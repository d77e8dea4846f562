"""A table of labels as blocks of rows, and passes over them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import distinct_rows
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints, LazyOrArray
from consensus_dask.ensemble.table.groups import Groups, count_voters, in_real_group
from consensus_dask.errors import InputError

# A block is one task. Larger blocks spread a task's fixed cost further, and smaller ones take less memory. The sample
# of the method profile is drawn block by block, so a change to either constant changes its results on large tables.
BLOCK_CELLS = 2**20
MIN_BLOCK_ROWS = 1024

BlockMap = Callable[..., list[Any]]
"""A `map` that may run on workers. Its first inputs may be Dask futures of data that lies there."""


def block_starts(n_rows: int, n_columns: int) -> list[int]:
    """Divide a table of this shape into blocks of rows, one for each task, and return the blocks' boundaries.

    The result is the first row of each block, followed by `n_rows`. It follows from the shape alone, so that the
    input's own chunks change no result.
    """
    if not n_rows:
        raise InputError("the table has no rows")
    return [*range(0, n_rows, max(BLOCK_CELLS // n_columns, MIN_BLOCK_ROWS)), n_rows]


def read_chunk_shape(array: LazyOrArray) -> tuple[int, int]:
    """Return the shape of the pieces in which to read a 2D array, such that no stored chunk is read twice.

    A piece is as many whole rows of chunks as fit in a block, or one chunk if that is longer than a block.
    """
    chunk_rows, chunk_columns = getattr(array, "chunks", None) or (1, array.shape[1])
    block_rows = block_starts(*array.shape)[1]
    if chunk_rows > block_rows:
        return chunk_rows, chunk_columns
    return block_rows // chunk_rows * chunk_rows, array.shape[1]


class RowAtoms(NamedTuple):
    """The distinct rows (atoms) of a table of labels, in order of first appearance.

    `row_groups` holds each atom's group in each member (input clustering), and `atom_of_item` each item's atom.

    Attributes
    ----------
    row_groups : array of shape (n_atoms, n_members)
    sizes : array of shape (n_atoms,)
        The number of items that have each row.
    atom_of_item : array of shape (n_items,)
    """

    row_groups: Array
    sizes: Floats
    atom_of_item: Ints


@dataclass(frozen=True)
class Rows:
    """A table of labels, items × members (input clusterings), as encoded blocks of rows here or on Dask workers.

    Attributes
    ----------
    blocks
        Each block's codes from `encode_block`, as an array or a Dask future of one.
    lookups
        For each block, the group of each of its codes.
    starts
        The first item of each block, followed by the number of items.
    groups
        The groups of the whole table.
    names
        The members' names.
    parallel_map
        The `map` that runs a function where the blocks lie.
    """

    blocks: Sequence[object]
    lookups: Sequence[Array]
    starts: Sequence[int]
    groups: Groups
    names: Sequence[Hashable]
    parallel_map: BlockMap

    def __len__(self) -> int:
        return self.starts[-1]

    def map_blocks[Result](self, function: Callable[..., Result], *item_arrays: Array | range) -> list[Result]:
        """Call `function(row_groups, *parts)` on each block of rows, in parallel, and return the results in order.

        `row_groups` holds the block's group numbers, in the shape (n_rows, n_members). Each of `item_arrays` has an
        element for each item of the table, and `parts` are their slices for the block.
        """
        parts = [[values[start:stop] for values in item_arrays] for start, stop in pairwise(self.starts)]
        return self.parallel_map(partial(_on_block, function), self.blocks, self.lookups, parts)

    def map_items(self, function: Callable[..., Sequence[Array]], *item_arrays: Array) -> list[Array]:
        """Compute arrays with an element for each item, block by block, and return them joined for the whole table.

        `function` is called as in `map_blocks`, with a block's group numbers and its slices of `item_arrays`. It must
        return a sequence of arrays that each have an element for each row of the block.
        """
        return [np.concatenate(parts) for parts in zip(*self.map_blocks(function, *item_arrays), strict=True)]

    def take(self, items: Ints) -> Array:
        """Return the table's rows at the indices `items`, as group numbers in the shape (len(items), n_members)."""
        order = np.argsort(items)
        items_by_block = np.split(items[order], np.searchsorted(items[order], self.starts[1:-1]))
        rows_by_block = [part - start for part, start in zip(items_by_block, self.starts, strict=False)]
        sorted_groups = np.concatenate(self.parallel_map(_take_rows, self.blocks, self.lookups, rows_by_block))
        row_groups: Array = sorted_groups[np.argsort(order)]
        return row_groups

    def with_labels(self, labels: Array) -> Rows:
        """Return the table with new `labels` for its real groups. A member's groups that get one label become one."""
        groups, n_special = self.groups, 2 * self.groups.n_members
        merged = pd.MultiIndex.from_arrays([groups.member[n_special:], labels]).factorize()[0]
        new_group = np.r_[:n_special, n_special + merged]
        first = np.unique(new_group, return_index=True)[1]
        size = np.bincount(new_group, groups.size).astype(groups.size.dtype)
        groups = Groups(groups.n_members, groups.member[first], size, np.r_[groups.label[:n_special], labels][first])
        return replace(self, groups=groups, lookups=[new_group[each].astype(each.dtype) for each in self.lookups])

    def find_atoms(self, max_atoms: int, labels: Ints | None = None) -> RowAtoms | None:
        """Return the table's distinct rows (atoms) with their counts, or None if there are over `max_atoms`.

        With `labels`, one for each item, equal rows that have different labels are different atoms.
        """
        if labels is None:
            labels = np.zeros(len(self), np.int8)
        block_rows, block_row_of_item, n_block_rows = [], [], 0
        for block in self.map_blocks(partial(_block_atoms, max_atoms), labels):
            if block is None:
                return None
            row_of_item, distinct = block
            block_rows.append(distinct)
            block_row_of_item.append(row_of_item + n_block_rows)
            n_block_rows += len(distinct)
        atom_of_block_row, distinct = distinct_rows(np.concatenate(block_rows))
        if len(distinct) > max_atoms:
            return None
        atom_of_item = atom_of_block_row[np.concatenate(block_row_of_item)]
        row_groups = distinct[:, :-1].astype(np.int32)
        return RowAtoms(row_groups, np.bincount(atom_of_item).astype(np.float64), atom_of_item)


def _on_block[Result](
    function: Callable[..., Result], codes: Array, lookup: Array, parts: list[Array | range]
) -> Result:
    """Decode one block of a table of labels, and return `function(row_groups, *parts)`.

    `lookup` maps the block's `codes` to the group numbers `row_groups`. `parts` are further arguments for this block.
    """
    return function(lookup.take(codes), *parts)


def _take_rows(codes: Array, lookup: Array, rows: Ints) -> Array:
    """Return the group numbers of some `rows` of an encoded block, where `lookup` maps its `codes` to groups."""
    return lookup.take(codes[rows])


def _block_atoms(max_atoms: int, row_groups: Array, labels: Array) -> tuple[Ints, Array] | None:
    """Find the distinct rows (atoms) of one block of `row_groups`, telling apart rows with different `labels`.

    Return each row's atom, and the atoms with their label as a last column. Return None if there are over `max_atoms`.
    """
    atom_of_row, distinct = distinct_rows(np.column_stack([row_groups, labels]))
    return None if len(distinct) > max_atoms else (atom_of_row, distinct.astype(np.int32))


def gets_cluster(row_groups: Array) -> Bools:
    """Return a mask of the rows that belong in some consensus cluster, as opposed to noise and unlabelled rows.

    `row_groups` holds each row's group in each member (input clustering). A row qualifies if some member labelled it,
    and no more than half of those who did call it noise.
    """
    first_real_group = 2 * row_groups.shape[1]
    if row_groups.min(initial=first_real_group) >= first_real_group:
        return np.ones(len(row_groups), bool)
    n_real = in_real_group(row_groups).sum(axis=1)
    is_clustered: Bools = (n_real > 0) & (2 * n_real >= count_voters(row_groups))
    return is_clustered


@kernel
def sum_over_groups(row_groups: Array, group_values: Floats) -> Floats:
    """Return each row's sum of the values of its groups: `group_values[row_groups].sum(axis=1)` without the copy."""
    sums = np.empty(len(row_groups), np.float64)
    for row in range(len(row_groups)):
        total = 0.0
        for member in range(row_groups.shape[1]):
            total += group_values[np.uint32(row_groups[row, member])]  # unsigned, to skip the test for a negative index
        sums[row] = total
    return sums
