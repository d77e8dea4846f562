"""A table of labels in blocks on the workers, and its co-association matrix as a lazy array.

Dask is imported inside the functions that need it, since the import is slow and a table in memory does without.
"""

from collections.abc import Sequence
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array, LazyOrArray
from consensus_dask.ensemble.table.coassociation import coassociation
from consensus_dask.ensemble.table.conventions import Frame
from consensus_dask.ensemble.table.groups import NoiseLabel, Vocabulary, encode_block, number_groups
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.ensemble.table.rows import Rows, block_starts, read_chunk_shape
from consensus_dask.execution.maps import current_client, in_threads, side_by_side

if TYPE_CHECKING:
    import dask.array as da
    from dask.delayed import Delayed

# The side of a chunk of the co-association matrix, which is one task and takes 67 MB.
MATRIX_CHUNK_ITEMS = 4_096


def load_rows(table: Table, noise: NoiseLabel) -> Rows:
    """Read a table of cluster labels once, and return it as blocks of integer codes for the consensus methods.

    `noise` is the label that means no cluster, if there is one. The blocks of a Dask or Zarr table stay on the workers
    that read them, if there is a client. Other blocks are held in this process.
    """
    values = table.values
    blocks: Sequence[object]
    vocabularies: Sequence[Vocabulary]
    if isinstance(values, np.ndarray | pd.DataFrame):
        starts = block_starts(*values.shape)
        by_position = values.iloc if isinstance(values, pd.DataFrame) else values
        raw_blocks = [by_position[start:stop] for start, stop in pairwise(starts)]
        blocks, vocabularies = zip(*in_threads(encode_block, raw_blocks), strict=True)
    else:
        starts, lazy_blocks = _split_lazy_frame(values) if hasattr(values, "columns") else _split_lazy_array(values)
        blocks, vocabularies = _encode_lazy_blocks(lazy_blocks)
    groups, lookups = number_groups(vocabularies, table.names, noise)
    return Rows(blocks, lookups, starts, groups, table.names, side_by_side)


def _split_lazy_frame(frame: Frame) -> tuple[list[int], list[Delayed]]:
    """Divide a Dask frame into blocks of rows that do not depend on its partitions.

    Return the blocks' boundaries (each one's first row, then the number of rows), and a delayed pandas frame for each.
    """
    from dask.delayed import delayed

    partition_starts = np.cumsum([0, *frame.map_partitions(len).compute()]).tolist()
    starts = block_starts(partition_starts[-1], len(frame.columns))
    partitions, blocks = frame.to_delayed(), []
    for start, stop in pairwise(starts):
        spanned = range(np.searchsorted(partition_starts, start, "right") - 1, np.searchsorted(partition_starts, stop))
        offset = partition_starts[spanned[0]]
        blocks.append(delayed(_join_partitions)([partitions[i] for i in spanned], start - offset, stop - offset))
    return starts, blocks


def _join_partitions(partitions: list[pd.DataFrame], start: int, stop: int) -> pd.DataFrame:
    """Return the rows `start` to `stop` of some frames laid end to end."""
    return pd.concat(partitions).iloc[start:stop]


def _split_lazy_array(values: LazyOrArray) -> tuple[list[int], list[Delayed]]:
    """Divide a 2D Dask or Zarr array into blocks of rows that do not depend on its chunks.

    Return the blocks' boundaries (each one's first row, then the number of rows), and a delayed array for each.
    """
    import dask.array as da

    array = values if isinstance(values, da.Array) else da.from_array(values, read_chunk_shape(values), name=False)
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()  # on a copy, since this changes the array
    starts = block_starts(*array.shape)
    in_blocks = array.rechunk((tuple(np.diff(starts).tolist()), -1), method="tasks")
    return starts, in_blocks.to_delayed().ravel().tolist()


def _encode_lazy_blocks(lazy_blocks: list[Delayed]) -> tuple[Sequence[object], Sequence[Vocabulary]]:
    """Compute delayed blocks of a table of labels, and encode each as integers with `encode_block`.

    Return each block's codes, which stay on the workers as futures if there is a client, and each block's `Vocabulary`,
    which says what its codes stand for.
    """
    from dask.base import compute
    from dask.delayed import delayed

    encoded = [delayed(encode_block, nout=2)(block) for block in lazy_blocks]
    client = current_client()
    if client is None:
        blocks, vocabularies = zip(*compute(*encoded, scheduler="threads"), strict=True)
        return blocks, vocabularies
    # One call for the codes and the vocabularies, so that each block is read once.
    futures = client.compute([delayed(itemgetter(part))(pair) for part in (0, 1) for pair in encoded])
    n_blocks = len(lazy_blocks)
    return futures[:n_blocks], client.gather(futures[n_blocks:])


def lazy_coassociation(rows: Rows) -> da.Array:
    """Return the co-association as a float32 Dask array of items × items, whose chunks are computed when asked for."""
    import dask.array as da
    from dask.delayed import delayed

    n_members = rows.groups.n_members
    decoded_blocks = [
        da.from_delayed(delayed(lookup.take)(delayed(block, traverse=False)), (stop - start, n_members), np.int32)
        for block, lookup, (start, stop) in zip(rows.blocks, rows.lookups, pairwise(rows.starts), strict=True)
    ]
    row_groups = da.concatenate(decoded_blocks).rechunk((MATRIX_CHUNK_ITEMS, -1), method="tasks")
    items = da.arange(len(rows), chunks=MATRIX_CHUNK_ITEMS)
    # The indices i and j run over the matrix's rows and columns, and m over the members.
    inputs = (row_groups, "im", items, "i", row_groups, "jm", items, "j")
    meta = np.empty((0, 0), np.float32)
    matrix: da.Array = da.blockwise(_matrix_chunk, "ij", *inputs, concatenate=True, align_arrays=False, meta=meta)
    return matrix


def _matrix_chunk(first_groups: Array, first_items: Array, second_groups: Array, second_items: Array) -> Array:
    """Return one chunk of the co-association matrix, between two ranges of items.

    For each range, `*_items` holds the items' indices and `*_groups` their group in each input clustering. If the two
    ranges are the same, the diagonal is set to 1.
    """
    chunk = coassociation(first_groups, second_groups)
    if first_items[0] == second_items[0]:
        np.fill_diagonal(chunk, 1)
    return chunk
