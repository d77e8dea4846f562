"""Numbering and counting, in time and memory that follow the number of items and not the size of their ids."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints

# A large odd number: multiplying by it, with wrap-around, spreads a key's low bits over the high ones.
HASH_MULTIPLIER = 0x5851F42D4C957F2D
STRIP_CELLS = 2**16  # which fit in a processor's cache


class Contingency(NamedTuple):
    """A sparse contingency table of two labellings: the pairs of labels that occur, in order of first appearance.

    Attributes
    ----------
    first, second : ndarray of shape (n_pairs,)
        Each pair's label in the first labelling and in the second.
    weight : ndarray of shape (n_pairs,)
        The total weight of the items that have the pair.
    pair : ndarray of shape (n_items,)
        The index of each item's pair.
    """

    first: Ints
    second: Ints
    weight: Floats
    pair: Ints


def renumber(values: Ints) -> tuple[Ints, Ints]:
    """Return `values` relabelled as 0, 1, ... in order of first appearance, and the original value of each new label.

    >>> renumber(np.array([7, 3, 7]))
    (array([0, 1, 0]), array([7, 3]))
    """
    wide = np.ascontiguousarray(values, np.int64)
    labels, first_index = _label_small_values(wide)
    if len(labels) < len(wide):
        labels, first_index = label_rows(wide.reshape(-1, 1))
    return labels, values[first_index]


@kernel
def _label_small_values(values: Ints) -> tuple[Ints, Ints]:
    """Do what `label_rows` does for one column, without hashing; or return nothing if its values lie far apart."""
    lowest = highest = 0
    for value in values:
        lowest, highest = min(lowest, value), max(highest, value)
    is_small = -len(values) <= lowest and highest <= 2 * len(values)
    label_of = np.empty((highest - lowest + 1) if is_small else 0, np.int64)
    labels, first_index = np.empty(len(values) * is_small, np.int64), np.empty(len(label_of), np.int64)
    label_of[:], n_labels = -1, 0
    for index in range(len(labels)):
        at = np.uint64(values[index] - lowest)
        if label_of[at] < 0:
            label_of[at], first_index[n_labels] = n_labels, index
            n_labels += 1
        labels[index] = label_of[at]
    return labels, first_index[:n_labels]


def group_sums(group: Ints, weights: Array, n_groups: int = 0) -> Floats:
    """Return the sum of the items' `weights` in each group, as floats.

    `group` holds each item's group, numbered from 0. The result is padded with zeros to a length of `n_groups`.
    """
    return np.bincount(group, weights, n_groups).astype(np.float64, copy=False)


def safe_divide(numerator: Array, denominator: Array, otherwise: float) -> Floats:
    """Return `numerator / denominator` where the denominator is positive, and `otherwise` elsewhere."""
    quotient: Floats = np.full(np.shape(numerator), otherwise)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0)
    return quotient


def contingency(first: Ints, second: Ints, weights: Array) -> Contingency:
    """Return the sparse contingency table of two labellings of the same items, each item counted by its weight.

    `first` and `second` hold labels of 0 or more. All three arguments have shape (n_items,).
    """
    n_columns = int(second.max(initial=0)) + 1
    pair, flat_index = renumber(np.multiply(first, n_columns, dtype=np.int64) + second)
    rows = flat_index // n_columns
    return Contingency(rows, flat_index - rows * n_columns, group_sums(pair, weights), pair)


def distinct_rows(table: Ints) -> tuple[Ints, Ints]:
    """Return each row's index among the distinct rows of a 2-D table, and those rows in order of first appearance."""
    table = np.ascontiguousarray(table, np.int32 if table.dtype == np.int32 else np.int64)
    labels, first_row = label_rows(table)
    return labels, table if len(first_row) == len(table) else table.take(first_row, axis=0)


def transposed(table: Array, dtype: DTypeLike | None = None) -> Array:
    """Return `table.T` in C order. It is copied in strips, since NumPy would miss the cache at every cell."""
    turned = np.empty(table.shape[::-1], dtype or table.dtype)
    step = max(STRIP_CELLS // max(min(table.shape), 1), 1)
    source, target = (table, turned.T) if len(table) > len(turned) else (table.T, turned)
    for start in range(0, len(source), step):
        target[start : start + step] = source[start : start + step]
    return turned


def weighted_mode(group: Ints, labels: Ints, weights: Floats) -> Ints:
    """Return, for each group of items, the label that has the largest total weight among its items.

    The arguments hold each item's group (numbered from 0), label and weight, and all have shape (n_items,).
    """
    some_label = np.zeros(int(group.max()) + 1, np.int64)
    some_label[group] = labels
    is_mixed = np.zeros(len(some_label), bool)  # Most groups have one label, and need no counting.
    is_mixed[group[some_label[group] != labels]] = True
    mixed = np.flatnonzero(is_mixed[group])
    table = contingency(group[mixed], labels[mixed], weights[mixed])
    some_label[is_mixed] = table.second[group_argmax(table.first, table.weight, len(some_label))[is_mixed]]
    return some_label


def group_first_index(group: Ints, n_groups: int) -> Ints:
    """Return the index of the first item in each group, or -1 for an empty group. `group` has each item's group."""
    return group_argmax(group, np.zeros(len(group)), n_groups)


@kernel
def group_argmax(group: Ints, values: Floats, n_groups: int) -> Ints:
    """Return, for each of `n_groups` groups, the index of its item with the largest value, or -1 if it is empty.

    `group` and `values` hold each item's group and value. Of equal values, the first wins.
    """
    best = np.empty(n_groups, np.int64)
    best[:] = -1
    for item in range(len(group)):
        if best[group[item]] < 0 or values[item] > values[best[group[item]]]:
            best[group[item]] = item
    return best


@kernel
def label_rows(table: Ints) -> tuple[Ints, Ints]:
    """Label equal rows alike, as 0, 1, ... in order of first appearance. Return the labels and each label's first row.

    A hash table with linear probing holds the labels, and is never more than a third full. It starts small, since most
    tables have few distinct rows, and is made anew, larger, when it fills up.
    """
    n_rows, n_columns = table.shape
    labels, first_row, keys = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    multipliers, multiplier = np.empty(n_columns, np.int64), np.int64(1)
    for column in range(n_columns):
        multipliers[column] = multiplier
        multiplier = ((multiplier ^ (multiplier >> 29)) * HASH_MULTIPLIER) | 1
    capacity, n_labels, row = min(n_rows, 2**13), 0, 0
    while row < n_rows:
        slots = np.empty(3 * capacity, np.int32)
        slots[:] = -1
        for label in range(n_labels):
            slot = first_slot(keys[label], len(slots))
            while slots[slot] >= 0:
                slot = slot + 1 if slot + 1 < len(slots) else 0
            slots[slot] = label
        while row < n_rows and n_labels < capacity:
            key = 0
            for column in range(n_columns):
                key += table[row, column] * multipliers[column]
            slot = first_slot(key, len(slots))
            while slots[slot] >= 0 and not (
                keys[slots[slot]] == key and (n_columns == 1 or equal_rows(table, row, first_row[slots[slot]]))
            ):
                slot = slot + 1 if slot + 1 < len(slots) else 0
            if slots[slot] < 0:
                slots[slot], first_row[n_labels], keys[n_labels] = n_labels, row, key
                n_labels += 1
            labels[row] = slots[slot]
            row += 1
        capacity = min(n_rows, 8 * capacity)
    return labels, first_row[:n_labels]


@kernel
def first_slot(key: int, n_slots: int) -> int:
    """Return the slot at which a hash table of `n_slots` slots starts to probe for an integer key."""
    hash_31_bits = (((key ^ (key >> 32)) * HASH_MULTIPLIER) >> 33) & 0x7FFFFFFF
    return (hash_31_bits * n_slots) >> 31  # scales it to the table without a division


@kernel
def equal_rows(table: Ints, first: int, second: int) -> bool:
    """Return whether the rows `first` and `second` of a 2-D integer table are equal."""
    differences = 0
    for column in range(table.shape[1]):
        differences |= table[first, column] ^ table[second, column]
    return differences == 0
