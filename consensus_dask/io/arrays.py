"""Zarr arrays at a path or URL, from NumPy and Dask."""

from typing import Any

import numpy as np
import zarr

from consensus_dask.io.urls import settings


def open_zarr(url: str) -> Any:
    return zarr.open(url, mode="r", storage_options=settings(url) or None)


def create_array(url: str, **form: Any) -> Any:
    form |= {"zarr_format": 3, "overwrite": True, "storage_options": settings(url) or None}
    return zarr.create_array(url, **form)


def store_arrays(arrays: dict[str, Any], **form: Any) -> None:
    """Dask arrays by URL, which the workers store in one pass, in the first's chunks, so no two tasks share a chunk."""
    import dask.array as da

    chunks = next(iter(arrays.values())).chunksize
    stored: Any = [create_array(url, shape=a.shape, dtype=a.dtype, chunks=chunks, **form) for url, a in arrays.items()]
    da.store([array.rechunk(chunks) for array in arrays.values()], stored, lock=False)


def store_array(url: str, array: Any) -> None:
    create_array(url, data=array) if isinstance(array, np.ndarray) else store_arrays({url: array})
