"""One fused image as an OME-Zarr 0.5 label image, with its confidence beside the pyramid."""

import json
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from numcodecs import Zstd
from zarr.codecs import BytesCodec, ZstdCodec

from consensus_dask.core.types import Array
from consensus_dask.io import files
from consensus_dask.io.arrays import open_zarr, store_arrays
from consensus_dask.io.formats import TILED_FROM
from consensus_dask.io.grids import Grid, ome_grid
from consensus_dask.segmentation.fusion import Fusion

SMALLEST_LEVEL, SHORTEST_HALVED = 1024, 64  # halve until no axis is longer than the first; leave the short axes
CHUNK_SIDE = {2: 1024, 3: 128}
COMPRESSION = 1
Shape = tuple[int, ...]


def encoded(fusion: Fusion) -> dict[str, bytes]:
    """The files of a result in memory. Going through Zarr for each small array would cost more than fusing it."""
    level = _storable(fusion.labels)
    contents = _encoded("0", level) | _encoded("confidence", fusion.confidence)
    for index, steps in enumerate(_halvings(level.shape), 1):
        level = _thinned(level, steps)
        contents |= _encoded(str(index), level)
    if fusion.confusion is not None:
        contents |= _encoded("confusion", fusion.confusion, spatial=False)
    return contents


def write_tiles(url: str, fusion: Fusion) -> dict[str, bytes]:
    """Write a lazy result's images from the workers, and return the files that are left to write."""
    level = _stored(url, {"0": _storable(fusion.labels), "confidence": fusion.confidence})
    for index, steps in enumerate(_halvings(level.shape), 1):
        level = _stored(url, {str(index): _thinned(level, steps)})
    return {} if fusion.confusion is None else _encoded("confusion", fusion.confusion, spatial=False)


def _storable(labels: Any) -> Any:
    return labels.astype(np.uint8) if labels.dtype == bool else labels


def _thinned(labels: Any, steps: list[int]) -> Any:
    return labels[tuple(slice(None, None, step) for step in steps)]  # labels can't be averaged


def _settings(ndim: int, spatial: bool = True) -> dict[str, Any]:
    codecs = {"serializer": BytesCodec(endian="little"), "compressors": ZstdCodec(level=COMPRESSION)}
    return codecs | {"dimension_names": _axes(ndim) if spatial else ["expert", "true", "said"], "zarr_format": 3}


@lru_cache(256)
def _array_metadata(shape: Shape, dtype: np.dtype, chunks: Shape, spatial: bool) -> bytes:
    memory: dict[str, Any] = {}
    zarr.create_array(memory, shape=shape, dtype=dtype, chunks=chunks, **_settings(len(shape), spatial))
    return bytes(memory["zarr.json"].to_bytes())


def _encoded(name: str, array: Array, spatial: bool = True) -> dict[str, bytes]:
    chunks = tuple(min(size, CHUNK_SIDE[array.ndim]) or 1 for size in array.shape)
    contents = {f"{name}/zarr.json": _array_metadata(array.shape, array.dtype, chunks, spatial)}
    for key, part in _chunks(array.shape, chunks):
        chunk = array[part]
        if chunk.shape != chunks:
            chunk = np.pad(chunk, [(0, side - size) for side, size in zip(chunks, chunk.shape, strict=True)])
        little = np.ascontiguousarray(chunk, array.dtype.newbyteorder("<"))
        contents[f"{name}/{key}"] = bytes(Zstd(COMPRESSION).encode(little))
    return contents


def _chunks(shape: Shape, chunks: Shape) -> Iterator[tuple[str, tuple[slice, ...]]]:
    for place in np.ndindex(*(math.ceil(size / side) for size, side in zip(shape, chunks, strict=True))):
        part = tuple(slice(at * side, (at + 1) * side) for at, side in zip(place, chunks, strict=True))
        yield "/".join(["c", *map(str, place)]), part


def stored_array(url: str) -> Any:
    """A Dask array where it is large. A small one is read as `encoded` wrote it, ten times as quickly as by Zarr."""
    with files.reading(url):
        form = json.loads(files.read(f"{url}/zarr.json"))
        shape, chunks = form["shape"], form["chunk_grid"]["configuration"]["chunk_shape"]
        if math.prod(shape) > TILED_FROM:
            import dask.array as da

            return da.from_array(open_zarr(url), chunks, name=False)
        array = np.zeros(shape, np.dtype(form["data_type"]).newbyteorder("<"))
        for key, part in _chunks(shape, chunks):
            chunk = np.frombuffer(Zstd().decode(files.read(f"{url}/{key}")), array.dtype).reshape(chunks)
            array[part] = chunk[tuple(map(slice, array[part].shape))]
        return array


def _stored(url: str, images: dict[str, Any]) -> Any:
    """Returns the first, reopened."""
    import dask.array as da

    name, first = next(iter(images.items()))
    store_arrays({f"{url}/{name}": image for name, image in images.items()}, **_settings(first.ndim))
    return da.from_array(open_zarr(f"{url}/{name}"), [2 * n for n in first.chunksize], name=False)


def is_group(url: str) -> bool:
    with files.reading(url):
        return isinstance(open_zarr(url), zarr.Group)


def stored_grid(image: str, affine: Any) -> Grid:
    multiscale = json.loads(files.read(f"{image}/zarr.json"))["attributes"]["ome"]["multiscales"][0]
    return ome_grid(multiscale)._replace(affine=affine and np.array(affine))


def copy_labels(image: str, url: str) -> None:
    """A stored image's pyramid as an OME-Zarr of its own. The group's metadata comes last."""
    files.remove(url)
    for key in files.within(image):
        if key.partition("/")[0].isdigit():
            files.write(f"{url}/{key}", files.read(f"{image}/{key}"))
    group = json.loads(files.read(f"{image}/zarr.json"))
    files.write(f"{url}/zarr.json", json.dumps(group | {"attributes": {"ome": group["attributes"]["ome"]}}).encode())


def metadata(name: str, shape: Shape, grid: Grid) -> dict[str, Any]:
    """The `ome` attribute of the image's group."""
    spacing, units, origin = zip(*grid.last_axes(len(shape)), strict=True)
    shift = [{"type": "translation", "translation": origin}] * any(origin)
    multiscale = {
        "name": name,
        "axes": [
            {"name": axis, "type": "space"} | ({"unit": unit} if unit else {})
            for axis, unit in zip(_axes(len(shape)), units, strict=True)
        ],
        "datasets": [
            {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale.tolist()}, *shift]}
            for level, scale in enumerate(np.cumprod([spacing, *_halvings(shape)], axis=0))
        ],
    }
    return {"version": "0.5", "multiscales": [multiscale], "image-label": {"version": "0.5"}}


def _axes(ndim: int) -> list[str]:
    return ["z", "y", "x"][-ndim:]


def _halvings(shape: tuple[int, ...]) -> list[list[int]]:
    """For each level past the first, the step along each axis from the level before."""
    if max(shape) <= SMALLEST_LEVEL:
        return []
    steps = [2 if size >= SHORTEST_HALVED else 1 for size in shape]
    return [steps, *_halvings(tuple(math.ceil(size / step) for size, step in zip(shape, steps, strict=True)))]
