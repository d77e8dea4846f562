"""A table of labels in parts for the workers, and its co-association matrix as a lazy array.

Dask is imported inside the functions that need it, since the import is slow and most tables do without.
"""

from collections.abc import Sequence
from functools import partial
from itertools import batched, pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from consensus_dask.core.dask_client import current_client
from consensus_dask.core.types import Array, LazyOrArray
from consensus_dask.ensemble.table.coassociation import coassociation
from consensus_dask.ensemble.table.conventions import Frame
from consensus_dask.ensemble.table.groups import NoiseLabel, Vocabulary, encode_block, number_groups
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.ensemble.table.parts import Division, Workspace
from consensus_dask.ensemble.table.rows import EncodedPart, Rows, decode_part, read_vocabulary
from consensus_dask.execution.maps import in_threads, kept_on_workers, side_by_side
from consensus_dask.execution.spool import SpooledPart
from consensus_dask.execution.workspaces import IN_MEMORY

if TYPE_CHECKING:
    import dask.array as da
    from dask.delayed import Delayed

# Of a table on a disk, each worker spools up to so many parts, each an open file. Every pass reads the rest anew.
MAX_SPOOLED_PARTS = 128
# An array whose chunks span more parts than this is held in memory, since each part would decode a whole chunk.
MAX_PARTS_IN_CHUNK = 4
# The side of a chunk of the co-association matrix, which is one task and takes 67 MB.
MATRIX_CHUNK_ITEMS = 4_096


def load_rows(table: Table, noise: NoiseLabel, workspace: Workspace = IN_MEMORY) -> Rows:
    """Find the groups of a table of cluster labels, and return it ready for the passes of the consensus methods.

    `noise` is the label that means no cluster, if there is one. The passes run in the `workspace`.
    """
    division, parts = _divide(table.values)
    vocabulary, _ = workspace.run(read_vocabulary, Vocabulary.merged, parts)
    groups, numbering = number_groups(vocabulary, table.names, noise)
    return Rows(parts, division, groups, numbering, table.names, workspace, side_by_side)


def _divide(values: LazyOrArray) -> tuple[Division, Sequence[object]]:
    """Return a table's parts. They lie here if the table does, and otherwise on any workers."""
    if hasattr(values, "dask"):  # it may be costly to compute, or come out differently each time
        return _hold(*(_split_dask_frame(values) if hasattr(values, "columns") else _split_dask_array(values)))
    division = Division.of(*values.shape)
    if isinstance(values, np.ndarray | pd.DataFrame):
        return division, in_threads(EncodedPart.of, division.parts(values))
    if (chunks := getattr(values, "chunks", None)) and chunks[0] > MAX_PARTS_IN_CHUNK * division.part_rows:
        import dask.array as da

        return _hold(*_split_dask_array(da.from_array(values, chunks, name=False)))
    n_workers = len(client.nthreads()) if (client := current_client()) else 1
    parts = division.parts(values)
    n_spooled = n_workers * MAX_SPOOLED_PARTS
    return division, [*kept_on_workers(SpooledPart.if_room, parts[:n_spooled]), *parts[n_spooled:]]


def _block_bounds(division: Division) -> list[int]:
    """Return the first row of each block, followed by the number of rows."""
    return [*range(0, division.n_rows, division.block_rows), division.n_rows]


def _split_dask_frame(frame: Frame) -> tuple[Division, list[Delayed]]:
    """Divide a Dask frame whatever its partitions are, and return a delayed pandas frame for each block."""
    from dask.delayed import delayed

    partition_starts = np.cumsum([0, *frame.map_partitions(len).compute()]).tolist()
    division = Division.of(partition_starts[-1], len(frame.columns))
    partitions, blocks = frame.to_delayed(), []
    for start, stop in pairwise(_block_bounds(division)):
        spanned = range(np.searchsorted(partition_starts, start, "right") - 1, np.searchsorted(partition_starts, stop))
        offset = partition_starts[spanned[0]]
        blocks.append(delayed(_join_partitions)([partitions[i] for i in spanned], start - offset, stop - offset))
    return division, blocks


def _join_partitions(partitions: list[pd.DataFrame], start: int, stop: int) -> pd.DataFrame:
    """Return the rows `start` to `stop` of some frames laid end to end."""
    return pd.concat(partitions).iloc[start:stop]


def _split_dask_array(array: LazyOrArray) -> tuple[Division, list[Delayed]]:
    """Divide a 2D Dask array whatever its chunks are, and return a delayed array for each block."""
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()  # on a copy, since this changes the array
    division = Division.of(*array.shape)
    in_blocks = array.rechunk((division.block_rows, -1), method="tasks")
    return division, in_blocks.to_delayed().ravel().tolist()


def _hold(division: Division, blocks: list[Delayed]) -> tuple[Division, Sequence[object]]:
    """Compute and encode delayed blocks, and return them as parts, which are futures if there is a client."""
    from dask.base import compute
    from dask.delayed import delayed

    encoded = batched(map(delayed(encode_block), blocks), division.part_rows // division.block_rows, strict=False)
    parts = [delayed(EncodedPart)(span.start, list(own)) for span, own in zip(division.spans, encoded, strict=True)]
    return division, client.compute(parts) if (client := current_client()) else compute(*parts, scheduler="threads")


def lazy_coassociation(rows: Rows) -> da.Array:
    """Return the co-association as a float32 Dask array of items × items, whose chunks are computed when asked for."""
    import dask.array as da
    from dask.delayed import delayed

    decode, n_members = partial(decode_part, rows.numbering), rows.groups.n_members
    decoded = [
        delayed(decode)(part) if hasattr(part, "key") else delayed(partial(decode, part))() for part in rows.parts
    ]
    shapes = [(span.stop - span.start, n_members) for span in rows.division.spans]
    by_part = [da.from_delayed(values, shape, np.int32) for values, shape in zip(decoded, shapes, strict=True)]
    row_groups = da.concatenate(by_part).rechunk((MATRIX_CHUNK_ITEMS, -1), method="tasks")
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
