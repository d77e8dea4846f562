"""Keeping a part of a table of labels on a worker's own disk, so that later passes neither parse nor hold it."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from consensus_dask.core.dask_client import in_task
from consensus_dask.ensemble.table.groups import EncodedBlock, encode_block
from consensus_dask.ensemble.table.parts import Part


class SpooledPart:
    """Stands for an `EncodedPart`, with its codes in a temporary file that has no name and ends with this object."""

    def __init__(self, part: Part) -> None:
        self.start, self._part, self._lock = part.start, part, threading.Lock()
        self._file = tempfile.TemporaryFile(dir=_local_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, int, EncodedBlock]] = []  # file offset, row count, block without its codes
        self._n_bytes = 0
        for block in map(encode_block, part.blocks()):
            self._blocks.append((self._n_bytes, len(block.codes), block._replace(codes=block.codes[:0].copy())))
            self._n_bytes += self._file.write(block.codes.data)
        self._file.flush()

    @classmethod
    def if_room(cls, part: Part) -> SpooledPart | Part:
        """Spool a part. If that fails, return the part itself, and any fault of the input shows when it is read."""
        try:
            return cls(part)
        except OSError:
            return part

    @property
    def blocks(self) -> Iterator[EncodedBlock]:
        for offset, n_rows, block in self._blocks:
            codes = np.empty((n_rows, block.codes.shape[1]), block.codes.dtype)
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(codes.data)
            yield block._replace(codes=codes)

    def __sizeof__(self) -> int:
        # Reporting the file's size makes Dask run tasks where their parts are, and drop parts before a temporary
        # folder that lives in RAM could use up the memory.
        return self._n_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrive in another process as the part itself, which reads the input again."""
        return Part, tuple(self._part)


def _local_folder() -> str | None:
    """Return the folder that this Dask worker spills to, or None for the system's own."""
    if not in_task():
        return None
    from distributed import get_worker

    return str(get_worker().local_directory)
