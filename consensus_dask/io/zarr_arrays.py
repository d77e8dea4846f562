"""Zarr arrays at a path or URL. Every array that the package writes goes through `write_arrays`.

Chunks are encoded and decoded in memory, and the files pass through this module. That gives each file a checksum as it
is written, and lets a reader check it, where Zarr alone would read a lost chunk as zeros. The codecs of numbers and of
text are called directly, since Zarr spends 2 ms on any array, however small.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import zarr
from numcodecs import VLenUTF8, Zstd
from zarr.codecs import ZstdCodec
from zarr.core.buffer.cpu import Buffer
from zarr.storage import MemoryStore, StorePath

from consensus_dask.core.dask_client import current_client
from consensus_dask.core.types import Array, LazyOrArray, Shape
from consensus_dask.io import files
from consensus_dask.io.stamps import Checksums, checksum
from consensus_dask.io.urls import is_storage_trouble, storage_options

METADATA = "zarr.json"
NUMBER_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}
ZSTD_LEVEL = 1  # the quickest; label images shrink well at any level


class NewArray(NamedTuple):
    """A NumPy or Dask array to be written to Zarr, with its chunk size and the names of its `axes`.

    A NumPy array is cut into chunks of at most `max_chunk_side` along each axis. A Dask array keeps its own chunks, so
    that no two tasks write to one file.
    """

    values: LazyOrArray
    max_chunk_side: int
    axes: tuple[str, ...] | None = None


def open_zarr(url: str) -> Any:
    """Open a user's Zarr array or group for reading."""
    return zarr.open(url, mode="r", storage_options=storage_options(url) or None)


type WriteBlocks = Callable[[Sequence[Any]], Sequence[Checksums]]
"""Computes the Dask tasks that each write a block, and returns their results."""


def compute_writes[Result](tasks: Sequence[Any]) -> list[Result]:
    """Compute Dask tasks that write files. An error is raised only once no task writes, so the caller can clear up.

    Trouble with the storage is raised at once, since every task would wait for it in turn. It ends the run, and the
    next run clears up.
    """
    if (client := current_client()) is None:
        from dask.base import compute
        from dask.system import CPU_COUNT

        with ThreadPoolExecutor(CPU_COUNT) as pool:
            return list(compute(*tasks, pool=pool))
    from distributed import wait

    futures = client.compute(list(tasks))
    try:
        return list(client.gather(futures))
    except Exception as error:
        if not is_storage_trouble(error):
            wait(futures)  # cancelling would not stop those that are running
        raise
    finally:
        for future in futures:
            future.release()


def write_arrays(folder: str, arrays: Mapping[str, NewArray], write_blocks: WriteBlocks | None = None) -> Checksums:
    """Write each of `arrays` as a Zarr array, at the path within `folder` that is its key.

    Return the checksum of every file written, by its path within `folder`. All Dask arrays are computed in one pass.
    """
    contents, tasks = dict[str, bytes](), []
    for name, (values, max_chunk_side, axes) in arrays.items():
        prefix = f"{name}/" * bool(name)
        if isinstance(values, np.ndarray):
            chunks = tuple(min(size, max_chunk_side) or 1 for size in values.shape)
            metadata = _metadata(values.shape, values.dtype, chunks, axes)
            contents |= _encode_chunks(prefix, metadata, (0,) * values.ndim, values)
        else:
            metadata = _metadata(values.shape, values.dtype, values.chunksize, axes)
            tasks += _block_tasks(folder, prefix, metadata, values)
        contents[prefix + METADATA] = metadata
    checksums = _write(folder, contents)
    if tasks:
        for written in (write_blocks or compute_writes)(tasks):
            checksums |= written
    return dict(sorted(checksums.items()))


def write_rows(folder: str, arrays: Mapping[str, Array], n_rows: int, chunk_rows: int, chunk: int) -> Checksums:
    """Write chunk number `chunk` of each 1D array, and with chunk 0 its metadata. Return the files' checksums."""
    contents = dict[str, bytes]()
    for name, values in arrays.items():
        metadata = _metadata((n_rows,), values.dtype, (min(chunk_rows, n_rows),), None)
        contents |= _encode_chunks(f"{name}/", metadata, (chunk * chunk_rows,), values)
        if chunk == 0:
            contents[f"{name}/{METADATA}"] = metadata
    return _write(folder, contents)


class Layout(NamedTuple):
    """How an array is stored. `elements` is its dtype (object for text), or None if only Zarr can decode it."""

    shape: Shape
    chunks: Shape
    elements: np.dtype | None

    @property
    def is_text(self) -> bool:
        return self.elements == np.dtype(object)

    def blank(self, shape: Sequence[int]) -> Array:
        """Return an array of the fill value."""
        return np.full(shape, "", object) if self.is_text else np.zeros(shape, self.elements)

    def chunks_in(self, region: tuple[slice, ...]) -> Iterator[tuple[str, tuple[slice, ...], tuple[slice, ...]]]:
        """Yield each chunk that a region touches: its path, and the overlap as slices of it and of the region."""
        by_axis = []
        for part, size, side in zip(region, self.shape, self.chunks, strict=True):
            first, stop, _ = part.indices(size)
            spans = [
                (at, max(first, at * side), min(stop, (at + 1) * side)) for at in range(first // side, -(-stop // side))
            ]
            by_axis.append(
                [(f"/{at}", slice(a - at * side, b - at * side), slice(a - first, b - first)) for at, a, b in spans]
            )
        for places in product(*by_axis):
            indices, in_chunk, in_region = zip(*places, strict=True)
            yield "c" + "".join(indices), in_chunk, in_region


@lru_cache(256)
def _layout(metadata: bytes) -> Layout:
    """Return the layout that the content of an array's `zarr.json` describes."""
    about = json.loads(metadata)
    shape, chunks = tuple(about["shape"]), tuple(about["chunk_grid"]["configuration"]["chunk_shape"])
    if (codecs := [codec["name"] for codec in about["codecs"]]) == ["vlen-utf8", "zstd"]:
        return Layout(shape, chunks, np.dtype(object))
    is_plain = codecs == ["bytes", "zstd"] and about["data_type"] in NUMBER_TYPES
    return Layout(shape, chunks, np.dtype(about["data_type"]).newbyteorder("<") if is_plain else None)


def _metadata(shape: Shape, dtype: np.dtype, chunks: Shape, axes: tuple[str, ...] | None) -> bytes:
    """Return the content of `zarr.json` for a new Zstandard-compressed array. `axes` names its dimensions."""
    grid = {"name": "regular", "configuration": {"chunk_shape": list(map(int, chunks))}}
    return json.dumps(
        _metadata_like(len(shape), dtype, axes) | {"shape": list(map(int, shape)), "chunk_grid": grid}, indent=2
    ).encode()


@lru_cache(256)
def _metadata_like(n_axes: int, dtype: np.dtype, axes: tuple[str, ...] | None) -> dict[str, Any]:
    """Return the metadata that Zarr gives an array of one element."""
    memory: dict[str, Any] = {}
    compressor = ZstdCodec(level=ZSTD_LEVEL)
    dtype = np.dtypes.StringDType() if dtype.kind == "O" else dtype
    zarr.create_array(
        memory, shape=(1,) * n_axes, dtype=dtype, compressors=compressor, dimension_names=axes, zarr_format=3
    )
    return dict(json.loads(memory[METADATA].to_bytes()))


@lru_cache(256)
def _parse_metadata(metadata: bytes) -> Any:
    """Parse the content of an array's `zarr.json`, and return Zarr's metadata object for it."""
    return zarr.Array.from_dict(StorePath(MemoryStore()), json.loads(metadata)).metadata


def _in_memory(metadata: bytes, chunks: dict[str, Any]) -> Any:
    """Return a Zarr array of these encoded `chunks`, keyed by their paths. `metadata` is its `zarr.json`."""
    return zarr.Array(zarr.AsyncArray(_parse_metadata(metadata), StorePath(MemoryStore(chunks))))


def _encode_chunks(prefix: str, metadata: bytes, corner: Shape, block: Array) -> dict[str, bytes]:
    """Encode a `block` of an array as Zarr chunks, and return each chunk file's bytes by its path.

    `metadata` is the array's `zarr.json`, and `corner` is the index of the block's first element in the array. `prefix`
    is put before each path.
    """
    layout, chunks = _layout(metadata), dict[str, bytes]()
    assert layout.elements is not None, "only numbers and text are written"
    region = tuple(slice(at, at + n) for at, n in zip(corner, block.shape, strict=True))
    for key, in_chunk, in_block in layout.chunks_in(region):
        chunk = layout.blank(layout.chunks)
        chunk[in_chunk] = block[in_block]
        chunks[prefix + key] = bytes(Zstd(ZSTD_LEVEL).encode(VLenUTF8().encode(chunk) if layout.is_text else chunk))
    return chunks


def _write(folder: str, contents: Mapping[str, bytes]) -> Checksums:
    """Write `contents`, a mapping from relative paths to bytes, into a folder. Return the checksum of each path."""
    files.write_all(folder, contents)
    return {key: checksum(content) for key, content in contents.items()}


def _write_block(folder: str, prefix: str, metadata: bytes, corner: Shape, block: Array) -> Checksums:
    """Write one `block` of a Dask array as Zarr chunk files under `folder`/`prefix`, and return their checksums.

    `metadata` is the array's `zarr.json`, and `corner` is the index of the block's first element in the array.
    """
    return _write(folder, _encode_chunks(prefix, metadata, corner, block))


def _block_tasks(folder: str, prefix: str, metadata: bytes, values: Any) -> list[Any]:
    """Return a delayed task for each block of the Dask array `values`, which writes it and returns its checksums.

    The chunk files go under `folder`/`prefix`, encoded as `metadata`, the array's `zarr.json`, says.
    """
    from dask.delayed import delayed

    # An optimised graph would compute a tile once for each array that is made from it.
    blocks = values.rechunk(values.chunksize).to_delayed(optimize_graph=False)
    return [
        delayed(_write_block)(folder, prefix, metadata, tuple(np.multiply(place, values.chunksize).tolist()), block)
        for place, block in np.ndenumerate(blocks)
    ]


@dataclass(frozen=True)
class StoredArray:
    """A read-only Zarr array whose files are fetched through a function, which may verify their checksums.

    `name` is the array's path in its group, and `metadata` the content of its `zarr.json`. `read` takes paths within
    the group, and returns each file's bytes, or None if it is missing.
    """

    name: str
    read: Callable[[Sequence[str]], Sequence[bytes | None]]
    metadata: bytes

    @classmethod
    def open(cls, name: str, read: Callable[[Sequence[str]], Sequence[bytes | None]]) -> StoredArray:
        """Open the Zarr array at the path `name`, reading only its metadata. `read` maps files' paths to bytes."""
        return cls(name, read, read([f"{name}/{METADATA}"])[0] or b"")

    @property
    def shape(self) -> Shape:
        """The shape of the array."""
        return _layout(self.metadata).shape

    @property
    def chunks(self) -> Shape:
        """The shape of one stored chunk."""
        return _layout(self.metadata).chunks

    def __getitem__(self, region: slice | tuple[slice, ...]) -> Array:
        layout = _layout(self.metadata)
        region = region if isinstance(region, tuple) else (region,)
        places = list(layout.chunks_in(region))
        contents = zip(places, self.read([f"{self.name}/{key}" for key, _, _ in places]), strict=True)
        found = [(place, content) for place, content in contents if content is not None]
        if layout.elements is None:
            chunks = {key: Buffer.from_bytes(content) for (key, _, _), content in found}
            return np.asarray(_in_memory(self.metadata, chunks)[region])
        values = layout.blank([len(range(size)[part]) for part, size in zip(region, layout.shape, strict=True)])
        for (_, in_chunk, in_region), content in found:
            plain = Zstd().decode(content)
            chunk = VLenUTF8().decode(plain) if layout.is_text else np.frombuffer(plain, layout.elements)
            values[in_region] = chunk.reshape(layout.chunks)[in_chunk]
        return values

    def in_memory(self) -> Array:
        """Read the whole array."""
        return self[(slice(None),) * len(self.shape)]

    def lazy(self, stored_chunks_a_side: int = 1) -> Any:
        """Return the array as a Dask array, each of whose chunks spans `stored_chunks_a_side` Zarr chunks per axis."""
        import dask.array as da
        from dask.array.core import normalize_chunks

        blocks = normalize_chunks([side * stored_chunks_a_side for side in self.chunks], self.shape)
        meta = np.empty((0,) * len(blocks), _in_memory(self.metadata, {}).dtype)
        return da.map_blocks(self._read_block, chunks=blocks, meta=meta, name=f"stored-{uuid4().hex}")

    def _read_block(self, block_info: Any = None) -> Array:
        """Read one chunk of the Dask array from `lazy`, at the location that `map_blocks` gives in `block_info`."""
        return self[tuple(slice(*bounds) for bounds in block_info[None]["array-location"])]


def group_metadata(attributes: Mapping[str, object]) -> bytes:
    """Return the content of the `zarr.json` of a Zarr group that has these attributes."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, allow_nan=False).encode()
