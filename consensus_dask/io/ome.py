"""One fused image as an OME-Zarr 0.5 label image, with its confidence beside the pyramid."""

import math
from typing import Any

import numpy as np
import zarr

from consensus_dask.core.types import Floats
from consensus_dask.segmentation.fusion import Fusion

SMALLEST_LEVEL, SHORTEST_HALVED = 1024, 64  # halve until no axis is longer than the first; leave the short axes
CHUNK_SIDE = {2: 1024, 3: 128}


def write_arrays(store: Any, fusion: Fusion) -> None:
    """Write to a dict or a URL. Dask arrays are written by their own chunks, so no two tasks share a stored one."""
    labels = fusion.labels.view(np.uint8) if fusion.labels.dtype == bool else fusion.labels
    level = _write(store, {"0": labels, "confidence": fusion.confidence})[0]
    for index, steps in enumerate(_halvings(labels.shape), 1):
        every = tuple(slice(None, None, step) for step in steps)  # a label can't be averaged
        level = _write(store, {str(index): level[every]})[0]
    if fusion.confusion is not None and fusion.confusion.size:
        zarr.create_array(store, name="confusion", data=fusion.confusion, chunks=fusion.confusion.shape)


def _write(store: Any, images: dict[str, Any]) -> list[Any]:
    """Store images of one shape in one pass, and return them in the form that is now cheapest to read."""
    first = next(iter(images.values()))
    lazy = not isinstance(first, np.ndarray)
    chunks = first.chunksize if lazy else tuple(min(size, CHUNK_SIDE[first.ndim]) for size in first.shape)
    layout: dict[str, Any] = {"shape": first.shape, "chunks": chunks, "dimension_names": _axes(first.ndim)}
    stored = [zarr.create_array(store, name=name, dtype=image.dtype, **layout) for name, image in images.items()]
    if lazy:
        import dask.array as da

        da.store([image.rechunk(chunks) for image in images.values()], stored, lock=False)  # type: ignore[arg-type]
        return [da.from_array(array, tuple(2 * size for size in chunks), name=False) for array in stored]
    for array, image in zip(stored, images.values(), strict=True):
        array[...] = image
    return list(images.values())


def metadata(name: str, shape: tuple[int, ...], affine: Floats | None) -> dict[str, Any]:
    """The `ome` attribute of the image's group."""
    spacing = np.ones(len(shape)) if affine is None else np.linalg.norm(affine[:3, : len(shape)], axis=0)
    scales = np.cumprod([spacing, *_halvings(shape)], axis=0)
    unit = {} if affine is None else {"unit": "millimeter"}
    multiscale = {
        "name": name,
        "axes": [{"name": axis, "type": "space", **unit} for axis in _axes(len(shape))],
        "datasets": [
            {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale.tolist()}]}
            for level, scale in enumerate(scales)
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
