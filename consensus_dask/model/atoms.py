"""The table of atoms, which is the experts' masks with the duplicate pixels merged.

An *atom* is the set of all pixels that no expert tells apart, so it has one label from each expert and a size.
A *group* is one label of one expert: a segment, an object or a class in that expert's mask.
A *vote* is one entry of the table: the group in which one expert puts one atom.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import distinct_rows, group_argmax, group_sums, renumber, transposed
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints

# Stands where an expert gave the value `ignore`. As an index it picks an array's last element, so
# `np.append(by_group, default)[groups]` looks up every vote and gives `default` where there is none.
NO_VOTE = -1


class Atoms(NamedTuple):
    """The experts' labels, with one row for each atom and one column for each expert.

    Groups are numbered by first appearance and the columns are sorted by their content, so that no result can depend
    on the experts' ids or on their order.

    Attributes
    ----------
    groups : (n_atoms, n_experts) array of int32
        The group in which each expert puts each atom, or NO_VOTE. No two experts share a group number.
    sizes : (n_atoms,) array
        The number of pixels in each atom.
    group_value : (n_groups,) array
        The value that each group has in its expert's mask.
    group_column : (n_groups,) array
        The column of `groups` to which each group belongs.
    is_foreground : (n_groups,) array
        Whether each group is something other than background.
    expert_of_column : (n_experts,) array
        The position in the input of each column's expert.
    """

    groups: Array
    sizes: Floats
    group_value: Ints
    group_column: Ints
    is_foreground: Bools
    expert_of_column: Ints

    @property
    def n_experts(self) -> int:
        return len(self.expert_of_column)

    @property
    def n_groups(self) -> int:
        return len(self.group_value)

    def in_input_order(self, by_column: Floats) -> Floats:
        """Reorder an array's first axis from the order of this table's columns to that of the input's experts."""
        return by_column[np.argsort(self.expert_of_column)]

    @property
    def has_gaps(self) -> bool:
        """Whether some expert did not see some atom."""
        return bool(self.groups.min(initial=0) == NO_VOTE)

    def foreground_margin(self, groups: Array) -> Floats:
        """Return the votes for foreground minus those for background, for each row of `groups` (n_rows, n_experts)."""
        return sum_over_votes(groups, np.where(self.is_foreground, 1, -1))

    def sum_by_group(self, by_atom: Floats) -> Floats:
        """Return each group's sum of a value of its atoms."""
        sums = np.zeros(self.n_groups + 1)  # the last is for NO_VOTE
        _add_to_groups(np.ascontiguousarray(self.groups), by_atom, sums)
        return sums[:-1]

    def overlaps_with(self, labels: Array, is_wanted: Bools | None = None) -> tuple[Ints, Ints, Floats]:
        """Return each label, group and number of shared pixels that occur, for `labels` (n_atoms,) from 0 up.

        An atom with the label NO_VOTE is left out. The mask `is_wanted` may pick columns, for all labels (1, n_experts)
        or for each (n_labels, n_experts).
        """
        is_wanted = np.ones((1, self.groups.shape[1]), bool) if is_wanted is None else is_wanted
        n_labels = int(labels.max(initial=0)) + 1
        groups, labels = np.ascontiguousarray(self.groups), labels.astype(np.int64)
        return _find_overlaps(groups, self.sizes, labels, n_labels, self.n_groups, is_wanted)

    def overlaps(self, start: int, stop: int) -> tuple[Ints, Ints, Floats]:
        """Return the sparse contingency tables of each column in `range(start, stop)` with every earlier column.

        The three arrays have an entry for each two groups that overlap: the group of the later column, the group of
        the earlier column, and the number of pixels that they share.
        """
        columns = np.arange(self.groups.shape[1])
        tables = [self.overlaps_with(self.groups[:, column], columns[None] < column) for column in columns[start:stop]]
        later, earlier, shared = map(np.concatenate, zip(*tables, strict=True))
        return later, earlier, shared


def sum_over_votes(groups: Array, by_group: Array) -> Floats:
    """Return each row's sum of a value of its `groups` (n_rows, n_experts), to which NO_VOTE adds nothing."""
    return _sum_over_votes(np.ascontiguousarray(groups), np.append(0.0, by_group))


@kernel
def _sum_over_votes(groups: Array, values: Floats) -> Floats:
    """Sum `values[group + 1]` over each row. The shift sends NO_VOTE to 0, so no index needs a test for its sign."""
    sums = np.empty(len(groups), np.float64)
    for row in range(len(groups)):
        total = 0.0
        for column in range(groups.shape[1]):
            total += values[np.uint32(groups[row, column] - NO_VOTE)]
        sums[row] = total
    return sums


@kernel
def _add_to_groups(groups: Array, by_row: Floats, sums: Floats) -> None:
    for row in range(len(groups)):
        for column in range(groups.shape[1]):
            sums[groups[row, column]] += by_row[row]


@kernel
def _find_overlaps(
    groups: Array, sizes: Floats, labels: Ints, n_labels: int, n_groups: int, is_wanted: Bools
) -> tuple[Ints, Ints, Floats]:
    """Return what `Atoms.overlaps_with` does, with the labels in order of first appearance.

    All atoms of a label are visited in one go, so its entries are consecutive: `entry_of[group]` is its entry with that
    group if that is at least `first_entry`, and is otherwise left over from an earlier label.
    """
    max_entries = min(groups.size, n_labels * n_groups)
    entry_label, entry_group = np.empty(max_entries, np.int64), np.empty(max_entries, np.int64)
    shared, entry_of = np.empty(max_entries, np.float64), np.empty(n_groups, np.int64)
    first_atom = np.empty(n_labels + 1, np.int64)  # with `next_atom`, a linked list of each label's atoms
    next_atom, columns = np.empty(len(groups), np.int64), np.empty(groups.shape[1], np.uint32)
    first_atom[:], entry_of[:] = -1, -1
    for atom in range(len(groups) - 1, -1, -1):
        next_atom[atom] = first_atom[labels[atom]]
        first_atom[labels[atom]] = atom
    n_entries = 0
    for head in range(len(groups)):  # a label's list is walked only when `head` is its first atom
        label = labels[head]
        if label == NO_VOTE or first_atom[label] != head:
            continue
        atom, first_entry, n_columns = head, n_entries, 0
        for column in range(groups.shape[1]):
            columns[n_columns] = column
            n_columns += is_wanted[min(label, len(is_wanted) - 1), column]
        while atom >= 0 and n_columns:
            for index in range(n_columns):
                if groups[atom, columns[index]] != NO_VOTE:
                    group = np.uint32(groups[atom, columns[index]])
                    if entry_of[group] < first_entry:
                        entry_of[group], entry_label[n_entries], entry_group[n_entries] = n_entries, label, group
                        shared[n_entries] = 0.0
                        n_entries += 1
                    shared[np.uint64(entry_of[group])] += sizes[atom]
            atom = next_atom[atom]
    return entry_label[:n_entries], entry_group[:n_entries], shared[:n_entries]


def find_atoms(
    values: Ints, sizes: Floats, background: int | None, ignore: int | None, are_distinct: bool = False
) -> tuple[Atoms, Ints]:
    """Merge the equal rows of a table of mask values into atoms. Return the atoms, and the atom of each row.

    `values` has shape (n_rows, n_experts), and `sizes` holds the number of pixels that each row stands for. It
    saves time to know that the rows `are_distinct`.
    """
    atom_of_row, distinct = (np.arange(len(values)), values) if are_distinct else distinct_rows(values)
    numbered = [_number_groups(column, ignore) for column in transposed(distinct)]
    # The ids come last in the key, so they order only experts who are otherwise interchangeable.
    sort_keys = [(numbers.tobytes(), _differs(ids, background).tobytes(), ids.tobytes()) for numbers, ids in numbered]
    expert_of_column = np.array(sorted(range(len(sort_keys)), key=sort_keys.__getitem__))
    columns, ids_by_column = zip(*(numbered[expert] for expert in expert_of_column), strict=True)

    groups_per_column = [len(ids) for ids in ids_by_column]
    first_group = np.cumsum(groups_per_column) - groups_per_column
    for numbers, first in zip(columns, first_group.tolist(), strict=True):
        np.add(numbers, first, out=numbers, where=True if ignore is None else numbers != NO_VOTE)
    group_value = np.concatenate(ids_by_column, dtype=np.int64)
    atoms = Atoms(
        groups=transposed(np.stack(columns)),
        sizes=group_sums(atom_of_row, sizes),
        group_value=group_value,
        group_column=np.repeat(np.arange(len(columns)), groups_per_column),
        is_foreground=_differs(group_value, background),
        expert_of_column=expert_of_column,
    )
    return atoms, atom_of_row


def _differs(values: Ints, value: int | None) -> Bools:
    """Return `values != value`, which is true everywhere if `value` is None."""
    return np.ones(values.shape, bool) if value is None else np.not_equal(values, value)


def _number_groups(values: Ints, ignore: int | None) -> tuple[Array, Ints]:
    """Number one expert's values by first appearance, with NO_VOTE for `ignore`. Also return each number's value."""
    if ignore is None:
        wide, ids = renumber(values)
        return wide.astype(np.int32), ids
    numbers = np.full(len(values), NO_VOTE, np.int32)
    has_vote = values != ignore
    numbers[has_vote], ids = renumber(values[has_vote])
    return numbers, ids


def list_votes(groups: Ints) -> tuple[Ints, Ints]:
    """Return the row and the group of every entry of `groups` (n_rows, n_experts) that is not NO_VOTE."""
    row = np.arange(len(groups)).repeat(groups.shape[1])
    group = groups.ravel()
    if group.min(initial=0) != NO_VOTE:
        return row, group
    has_vote = group != NO_VOTE
    return row[has_vote], group[has_vote]


def majority_groups(atoms: Atoms, groups: Array, sizes: Floats, labels: Ints) -> Array:
    """Return, for each label and expert, the expert's group that covers the most pixels of that label.

    `groups` has shape (n_rows, n_experts), and `sizes` and `labels` have shape (n_rows,). The result has shape
    (n_labels, n_experts), with NO_VOTE where the expert saw none of the label's pixels.
    """
    label, group, shared = atoms._replace(groups=groups, sizes=sizes).overlaps_with(labels)
    n_labels = int(labels.max()) + 1
    largest_entry = group_argmax(
        label * atoms.n_experts + atoms.group_column[group], shared, n_labels * atoms.n_experts
    )
    return np.append(group, NO_VOTE).astype(np.int32)[largest_entry].reshape(n_labels, atoms.n_experts)
