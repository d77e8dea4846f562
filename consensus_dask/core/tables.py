"""Numbering and counting, in time and memory that follow the number of items and not the size of their ids."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints


class Contingency(NamedTuple):
    """The pairs of labels that occur, in order of first appearance; the mass of each; and each item's pair."""

    first: Ints
    second: Ints
    mass: Floats
    pair: Ints


def numbered(values: Array) -> tuple[Ints, Array]:
    """Each value's number, counted in order of first appearance, and the value of each number."""
    return pd.factorize(values)


def totals(group: Ints, mass: Array, count: int = 0) -> Floats:
    return np.bincount(group, mass, count).astype(np.float64, copy=False)


def contingency(first: Ints, second: Ints, mass: Array) -> Contingency:
    """The sparse count table of two numberings."""
    width = int(second.max(initial=0)) + 1
    pair, keys = numbered(first * width + second)
    return Contingency(keys // width, keys % width, totals(pair, mass), pair)


def distinct_rows(table: Ints) -> tuple[Ints, Ints]:
    """Each row's number in order of first appearance, and the distinct rows."""
    key, span = np.zeros(len(table), np.int64), 1
    for column in table.T:
        code, values = numbered(column)
        if span * len(values) >= 2**63:
            key, keys = numbered(key)
            span = len(keys)
        key, span = key * len(values) + code, span * len(values)
    row, keys = numbered(key)
    return row, table[examples(row, len(keys))]


def examples(group: Ints, count: int) -> Ints:
    """The first item of each group."""
    return heaviest(group, np.zeros(len(group)), count)


@kernel
def heaviest(group: Ints, mass: Floats, count: int) -> Ints:
    """The item of each group with the most mass: the first of equals, and -1 for an empty group."""
    best = np.empty(count, np.int64)
    best[:] = -1
    for item in range(len(group)):
        if best[group[item]] < 0 or mass[item] > mass[best[group[item]]]:
            best[group[item]] = item
    return best


@kernel
def equal_rows(table: Ints, pairs: Ints) -> Bools:
    equal = np.empty(len(pairs), np.bool_)
    for pair in range(len(pairs)):
        column = 0
        while column < table.shape[1] and table[pairs[pair, 0], column] == table[pairs[pair, 1], column]:
            column += 1
        equal[pair] = column == table.shape[1]
    return equal
