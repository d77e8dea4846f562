"""Writing NumPy and Dask arrays to Zarr."""

from typing import Any

import numpy as np
import zarr


def store_arrays(arrays: dict[str, Any], **settings: Any) -> None:
    """Dask arrays by URL, which the workers store in one pass, in the first's chunks, so no two tasks share a chunk."""
    import dask.array as da

    settings |= {"chunks": next(iter(arrays.values())).chunksize, "zarr_format": 3, "overwrite": True}
    stored: Any = [
        zarr.create_array(url, shape=array.shape, dtype=array.dtype, **settings) for url, array in arrays.items()
    ]
    da.store([array.rechunk(settings["chunks"]) for array in arrays.values()], stored, lock=False)


def store_array(url: str, array: Any) -> None:
    if isinstance(array, np.ndarray):
        zarr.create_array(url, data=array, zarr_format=3, overwrite=True)
    else:
        store_arrays({url: array})
