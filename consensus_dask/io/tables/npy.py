"""NumPy's NPY, which on a local disk is read in blocks. Nothing in it is ever unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.io import files
from consensus_dask.io.tables import ArrayOnDisk, Matrix, TableSource, only_array
from consensus_dask.io.urls import is_remote


def read(source: TableSource) -> Matrix:
    """Return the array in the NPY file that `source` names. A local one is read lazily, and a remote one at once."""
    if not is_remote(source.source):
        return only_array(source, ArrayOnDisk(partial(_memory_mapped, source.source)))
    with files.opened(source.source) as stream:
        return only_array(source, np.load(stream, allow_pickle=False))


@contextmanager
def _memory_mapped(path: str) -> Iterator[Array]:
    """Yield the array in a local NPY file as a read-only memory map."""
    yield np.load(path, mmap_mode="r", allow_pickle=False)
