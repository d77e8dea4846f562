"""MHA, through SimpleITK. Axes and affine are given as in NIfTI, so that the formats can be mixed."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np

from consensus_dask.errors import InputError, from_extra
from consensus_dask.io import files
from consensus_dask.io.masks import WHOLE_TYPES, Mask, Output, check_promise, check_size
from consensus_dask.io.masks.grids import FLIP_WORLD, Grid


def read(url: str) -> list[Mask]:
    """Return the file's one label map, with its affine."""
    itk, content = _simple_itk(), files.read(url)
    reader = itk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    with TemporaryDirectory() as folder:  # ITK reads only local files
        path = Path(folder, "mask.mha")
        path.write_bytes(content)
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        ndim = reader.GetDimension()
        if ndim > 3 or reader.GetNumberOfComponents() > 1:
            raise InputError("it has several layers or values a voxel: export it as one label map")
        check_size(reader.GetSize())
        voxel_bytes = itk.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
        check_promise(math.prod(reader.GetSize()) * voxel_bytes, content)
        image = reader.Execute()
    affine = np.eye(4)
    affine[:ndim, :ndim] = np.reshape(image.GetDirection(), (ndim, ndim)) * image.GetSpacing()
    affine[:ndim, 3] = image.GetOrigin()
    return [Mask(itk.GetArrayFromImage(image).T, Grid.from_affine(FLIP_WORLD @ affine, ndim))]


def write(output: Output) -> bytes:
    """Return a file that keeps the input's type, origin, spacing and direction."""
    itk, affine = _simple_itk(), FLIP_WORLD @ output.grid.as_affine(output.labels.ndim)
    input_types = [mask.array.dtype for mask in read(output.like)] if output.like else []
    voxels = output.labels_as(*input_types, *WHOLE_TYPES)
    if affine[2, [0, 1, 3]].any():  # a slice that has a place needs a third axis
        voxels = np.atleast_3d(voxels)
    image, ndim = itk.GetImageFromArray(voxels.T, isVector=False), voxels.ndim
    spacing = np.linalg.norm(affine[:ndim, :ndim], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:ndim, :ndim] / spacing).ravel().tolist())
    image.SetOrigin(affine[:ndim, 3].tolist())
    with TemporaryDirectory() as folder:
        path = Path(folder, "mask.mha")
        itk.WriteImage(image, str(path), useCompression=True)
        return path.read_bytes()


def _simple_itk() -> ModuleType:
    """Import SimpleITK, or say how to install it."""
    return from_extra("itk", "SimpleITK", "MHA files")
