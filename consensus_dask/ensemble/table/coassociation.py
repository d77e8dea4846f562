"""Blocks of the co-association matrix: for two items, the share of those who saw both that group them together."""

from collections.abc import Iterator

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.table.groups import in_real_group, in_unseen_group

# Bounds the memory of one strip of a matrix: 16 MB in float32. Smaller strips mean more calls.
STRIP_CELLS = 2**22
# Bounds the memory of the methods that hold the full matrix: 1.6 GB in float32.
MAX_MATRIX_ATOMS = 20_000
# The columns that are compared with all rows at a time, so that they stay in the processor's cache.
TILE_COLUMNS = 1024
ALL = slice(None)


def row_strips(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Return slices that divide a matrix's rows into strips of at most `STRIP_CELLS` cells, or of one row."""
    step = max(STRIP_CELLS // max(n_columns, 1), 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def sum_over_shared_groups(first: Array, second: Array, values: Array) -> Array:
    """Return a matrix that sums `values[i, m]` over the members m that put `first[i]` and `second[j]` in one group.

    `first` and `second` hold rows' group in each member (input clustering), and `values` has the shape of `first`. The
    result has the shape (len(first), len(second)) and the type of `values`.
    """
    sums = np.zeros((len(first), len(second)), values.dtype)
    _add_shared_values(np.ascontiguousarray(first), np.ascontiguousarray(second.T), np.ascontiguousarray(values), sums)
    return sums


def coassociation(first: Array, second: Array, dtype: type = np.float32, members: Ints | slice = ALL) -> Array:
    """Return the co-association of each row of `first` with each row of `second`, as a matrix.

    Both hold rows' group in each member (input clustering). An entry is the share of the `members` who labelled both
    rows that put them in one group, or 0 if none labelled both.
    """
    together = sum_over_shared_groups(
        first[:, members], second[:, members], in_real_group(first)[:, members].astype(dtype)
    )
    together /= count_common_voters(first, second, members)
    return together


def count_common_voters(first: Array, second: Array, members: Ints | slice = ALL, at_least: int = 1) -> Array:
    """Return how many of the `members` labelled both rows, for each row of `first` with each row of `second`.

    Counts below `at_least` are raised to it. If no label is missing, the result is a scalar: the number of members.
    """
    first_unseen, second_unseen = in_unseen_group(first)[:, members], in_unseen_group(second)[:, members]
    if not (first_unseen.any() or second_unseen.any()):
        return np.array(first_unseen.shape[1], np.float32)
    n_voters = (~first_unseen).astype(np.float32) @ (~second_unseen).astype(np.float32).T
    return np.asarray(np.maximum(n_voters, at_least, out=n_voters))


def full_coassociation(row_groups: Array) -> Array:
    """Return the square co-association matrix of some rows, in float32 and with 1 on the diagonal.

    `row_groups` holds each row's group in each input clustering.
    """
    n_rows = len(row_groups)
    matrix = np.empty((n_rows, n_rows), np.float32)
    for strip in row_strips(n_rows, n_rows):
        matrix[strip] = coassociation(row_groups[strip], row_groups)
    np.fill_diagonal(matrix, 1)
    return matrix


@kernel
def _add_shared_values(first: Array, second_by_member: Array, values: Array, sums: Array) -> None:
    """Add `values[i, member]` to `sums[i, j]` wherever `first[i, member]` equals `second_by_member[member, j]`.

    The innermost loop runs over contiguous memory and has no branch, so that it compiles to vector instructions.
    """
    zero = sums.dtype.type(0)
    for start in range(0, second_by_member.shape[1], TILE_COLUMNS):
        for row in range(len(first)):
            tile_sums = sums[row, start : start + TILE_COLUMNS]
            for member in range(len(second_by_member)):
                group, value = first[row, member], values[row, member]
                tile_groups = second_by_member[member, start : start + TILE_COLUMNS]
                if value != 0:
                    for column in range(len(tile_sums)):
                        tile_sums[column] += value if tile_groups[column] == group else zero
