"""NumPy's NPY. Nothing in it is ever unpickled."""

from io import BytesIO

import numpy as np
from numpy.lib import format as npy

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks import Mask, Output, check_size


def read(url: str) -> list[Mask]:
    """Return the file's array as one mask."""
    stream = BytesIO(files.read(url))
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        is_cellpose = url.endswith("_seg.npy")
        advice = " From Cellpose, use the _cp_masks.png or .tif that --save_png or --save_tif writes." * is_cellpose
        raise InputError(f"it holds pickled objects, which are never loaded, since they can run any code.{advice}")
    check_size(shape)
    stream.seek(0)
    return [Mask(np.load(stream, allow_pickle=False))]


def write(output: Output) -> bytes:
    """Return an NPY file of the labels."""
    stream = BytesIO()
    np.save(stream, output.labels)
    return stream.getvalue()
