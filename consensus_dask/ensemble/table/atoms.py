"""The distinct rows (atoms) of a table of labels, and the way back from a row to its atom."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import group_sums, label_rows
from consensus_dask.core.types import Array, Floats, Ints, LazyOrArray
from consensus_dask.ensemble.table.parts import joined
from consensus_dask.ensemble.table.rows import Block, Rows


class RowAtoms(NamedTuple):
    """The distinct rows (atoms) of a table of labels, in order of first appearance.

    Attributes
    ----------
    row_groups : array of shape (n_atoms, n_members)
        Each atom's group in each member (input clustering).
    labels : array of shape (n_atoms,)
        Each atom's label. Equal rows with different labels are different atoms.
    sizes, first_item : arrays of shape (n_atoms,)
        The number of items that have each row, and the index of the first.
    """

    row_groups: Array
    labels: Ints
    sizes: Floats
    first_item: Ints


def find_row_atoms(rows: Rows, max_atoms: int, labels: LazyOrArray = None) -> RowAtoms | None:
    """Return a table's distinct rows (atoms), or None if there are over `max_atoms`."""
    found: RowAtoms | None = rows.summarise(partial(_block_atoms, max_atoms), partial(_merge_atoms, max_atoms), labels)
    return found


def _block_atoms(max_atoms: int, block: Block) -> RowAtoms | None:
    start, row_groups, labels = block
    return _merge_atoms(max_atoms, [RowAtoms(row_groups, labels, np.ones(len(labels)), start + np.arange(len(labels)))])


def _merge_atoms(max_atoms: int, found: Sequence[RowAtoms | None]) -> RowAtoms | None:
    """Merge the equal rows among some atoms. None stands for more than `max_atoms`."""
    if len(within_limit := [atoms for atoms in found if atoms is not None]) < len(found):
        return None
    row_groups, labels, sizes, first_item = joined(within_limit)
    atom, first = label_rows(np.column_stack([row_groups, labels.astype(np.int32)]))
    if len(first) > max_atoms:
        return None
    return RowAtoms(row_groups[first], labels[first], group_sums(atom, sizes), first_item[first])


class AtomIndex(NamedTuple):
    """A map from distinct rows to values, by a hash without collisions. Only those rows may be looked up."""

    multipliers: Array
    hashes: Array
    values: Ints

    @classmethod
    def of(cls, distinct: Array, values: Ints) -> AtomIndex:
        """Index some `distinct` rows, each of which has an element of `values`."""
        for seed in count():
            multipliers = np.random.default_rng(seed).integers(np.full(distinct.shape[1], 2**62))
            hashes, order = np.unique(distinct @ multipliers, return_index=True)
            if len(hashes) == len(distinct):
                break
        return cls(multipliers, hashes, values[order])

    def find(self, table: Array) -> Ints:
        """Return the value of each row of a table."""
        return self.values[np.searchsorted(self.hashes, table @ self.multipliers)]
