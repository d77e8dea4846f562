"""Notes on the finished tasks of a pass over a table or an image, by which a run that was stopped resumes.

A note is a checksum and then compressed MessagePack. It holds only numbers, text and arrays, so reading one runs no
code.
"""

import json
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.msgpack import Ext
from numcodecs import Zstd
from scipy import sparse

from consensus_dask.core.types import is_sparse
from consensus_dask.io import files
from consensus_dask.io.stamps import Checksums, checksum
from consensus_dask.io.zarr_arrays import ZSTD_LEVEL
from consensus_dask.store.drafts import CheckedFiles
from consensus_dask.store.layout import Store

NUMBERS, LABELS, SPARSE = range(3)  # the kinds of array


class Progress(NamedTuple):
    """A pass whose tasks write their notes into the folder `notes`, and their chunks into `folder`."""

    store: Store
    notes: str
    folder: str

    def note(self, task: int, summary: object, written: Checksums) -> None:
        """Note that a task has ended with this summary, and has `written` these files."""
        with suppress(TypeError):  # labels such as dates can't be noted, so their task would be run again
            content = bytes(Zstd(ZSTD_LEVEL).encode(msgspec.msgpack.encode((summary, written), enc_hook=_encode_array)))
            files.write(self._url(task), checksum(content).encode() + b"\n" + content)

    def recall(self, task: int) -> tuple[Any, Checksums] | None:
        """Return a task's summary and checksums, or None if its note or any of its files is missing or damaged.

        Tuples in the summary come back as lists.
        """
        expected, _, content = (files.read_if_there(self._url(task)) or b"").partition(b"\n")
        if checksum(content).encode() != expected:
            return None
        summary, written = msgspec.msgpack.decode(Zstd().decode(content), ext_hook=_decode_array)
        return (summary, written) if CheckedFiles(self.store, None, (self.folder,), written).are_whole() else None

    def _url(self, task: int) -> str:
        return f"{self.notes}/{task}"


def _encode_array(values: Any) -> object:
    if isinstance(values, np.generic):
        return values.item()
    content = BytesIO()
    if is_sparse(values):
        sparse.save_npz(content, values, compressed=False)
    elif values.dtype == object:
        return Ext(LABELS, json.dumps(values.tolist()).encode())
    else:
        np.save(content, values, allow_pickle=False)
    return Ext(SPARSE if is_sparse(values) else NUMBERS, content.getvalue())


def _decode_array(kind: int, content: memoryview) -> Any:
    if kind == LABELS:
        return np.fromiter(json.loads(bytes(content)), object)
    return sparse.load_npz(BytesIO(content)) if kind == SPARSE else np.load(BytesIO(content), allow_pickle=False)
