"""A writer for each format of masks. Where an input of that format is given, the output keeps its look and geometry."""

import gzip
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.formats import COLOUR, open_nifti, read_file, simple_itk
from consensus_dask.io.grids import LPS, Grid


class Output(NamedTuple):
    """`like` is an input in the same format, if there is one. Only `classes` can be colours."""

    labels: Array
    suffix: str
    classes: bool
    grid: Grid
    like: str | None

    def fitted(self, *types: Any) -> Array:
        """The labels in the first type that holds them all."""
        lowest, highest = int(self.labels.min()), int(self.labels.max())
        for dtype in map(np.dtype, types):
            if dtype.kind in "iu" and np.iinfo(dtype.name).min <= lowest and highest <= np.iinfo(dtype.name).max:
                return self.labels.astype(dtype)
        raise InputError(f"its labels, from {lowest} to {highest}, don't fit in {self.suffix}: choose another --format")

    def colours(self, clear: bool = False) -> Array | None:
        """The pixels of labels that were read from colours. Black is a label only on a transparent ground."""
        if not (self.classes and self.labels.min() >= 0 and COLOUR <= self.labels.max() < 2 * COLOUR):
            return None
        labels = self.labels.astype(np.uint32)
        if ((labels > 255) & (labels < COLOUR)).any():
            return None
        planes = [np.where(labels < COLOUR, labels, labels >> shift & 255) for shift in (16, 8, 0)]
        return np.stack(planes + [255 * (labels > 0)] * bool(clear or (labels == COLOUR).any()), axis=-1).astype(
            np.uint8
        )


WIDENING = (np.uint8, np.uint16, np.int32, np.int64, np.uint64)


def _png(output: Output) -> bytes:
    from PIL import Image
    from PIL.PngImagePlugin import PngImageFile

    if output.labels.ndim != 2:
        raise InputError("it is a volume, which PNG can't hold: choose another --format")
    like = PngImageFile(BytesIO(files.read(output.like))) if output.like else None
    pixels = output.colours(clear=like is not None and like.mode == "RGBA" and like.getchannel("A").histogram()[0] > 0)
    if pixels is None:
        pixels = output.fitted(np.uint16 if like and like.mode == "I;16" else np.uint8, np.uint16)
    image, kept = Image.fromarray(pixels), ["dpi"]
    if like and like.mode == "P" and image.mode == "L" and 3 * int(pixels.max()) < len(like.getpalette() or []):
        image.putpalette(like.getpalette() or [])
        kept.append("transparency")
    image.save(content := BytesIO(), "PNG", **{key: like.info[key] for key in kept if like and key in like.info})
    return content.getvalue()


def _tiff(output: Output) -> bytes:
    import tifffile

    look, dtype, palette, imagej = dict[str, Any](), None, None, {}
    if output.like:
        with tifffile.TiffFile(BytesIO(files.read(output.like))) as tiff:
            page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
            dtype, palette = page.dtype, page.colormap
            look = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    colours = output.colours()
    pixels = output.fitted(dtype or np.uint8, *WIDENING) if colours is None else colours
    look["photometric"] = "minisblack" if colours is None else "rgb"
    if colours is None and palette is not None and pixels.dtype == dtype:
        look |= {"photometric": "palette", "colormap": palette}
    axes = {"axes": "ZYX"[-output.labels.ndim :] + "S" * (colours is not None)}
    spacing = {key: imagej[key] for key in ("spacing", "unit") if key in imagej}
    if spacing and pixels.dtype in (np.uint8, np.uint16):  # ImageJ has no wider whole numbers
        look |= {"imagej": True, "metadata": spacing | axes}
    elif sizes := output.grid.as_ome_sizes(output.labels.ndim):
        look |= {"ome": True, "metadata": sizes | axes}
    tifffile.imwrite(content := BytesIO(), pixels, compression="zlib", **look)
    return content.getvalue()


def _nifti(output: Output) -> bytes:
    import nibabel

    like = open_nifti(output.like)[0] if output.like else None
    voxels = output.fitted(like.get_data_dtype() if like else np.uint8, *WIDENING)
    affine = output.grid.as_affine(voxels.ndim)
    kind: Any = type(like) if like else nibabel.Nifti1Image
    content: bytes = kind(voxels, affine, like.header if like else None, dtype=voxels.dtype).to_bytes()
    return gzip.compress(content, 3, mtime=0) if output.suffix.endswith(".gz") else content


def _itk(output: Output) -> bytes:
    itk, affine = simple_itk(), LPS @ output.grid.as_affine(output.labels.ndim)
    voxels = output.fitted(*(mask.array.dtype for mask in read_file(output.like)) if output.like else (), *WIDENING)
    voxels = np.atleast_3d(voxels) if affine[2, :2].any() else voxels  # a slice that is not axial needs a third axis
    image, axes = itk.GetImageFromArray(voxels.T, isVector=False), voxels.ndim
    spacing = np.linalg.norm(affine[:axes, :axes], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:axes, :axes] / spacing).ravel().tolist())
    image.SetOrigin(affine[:axes, 3].tolist())
    with TemporaryDirectory() as folder:
        itk.WriteImage(image, path := f"{folder}/mask{output.suffix}", useCompression=True)
        return Path(path).read_bytes()


def _npy(output: Output) -> bytes:
    np.save(content := BytesIO(), output.labels)
    return content.getvalue()


def _bsds(output: Output) -> bytes:
    from scipy.io import savemat

    content: Any = BytesIO()
    cell: Any = np.array([[{"Segmentation": output.fitted(*WIDENING[1:])}]], object)
    savemat(content, {"groundTruth": cell}, do_compression=True)
    return bytes(content.getvalue())


WRITERS: dict[str, Callable[[Output], bytes]] = {
    ".png": _png,
    ".tif": _tiff,
    ".tiff": _tiff,
    ".nii": _nifti,
    ".nii.gz": _nifti,
    ".nrrd": _itk,
    ".mha": _itk,
    ".npy": _npy,
    ".mat": _bsds,
}
