"""NIfTI 1 and 2, plain or packed by gzip, with the table of labels that TotalSegmentator and Workbench add."""

import gzip
import math
from io import BufferedIOBase, BytesIO
from typing import cast
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from defusedxml.ElementTree import fromstring
from nibabel import Nifti1Image, Nifti2Header, Nifti2Image
from nibabel.arrayproxy import ArrayProxy
from nibabel.nifti1 import Nifti1Extension
from nibabel.spatialimages import HeaderDataError
from numpy.lib.recfunctions import structured_to_unstructured

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks import WHOLE_TYPES, Mask, Output, check_promise, check_size
from consensus_dask.io.masks.colours import labels_from_colours
from consensus_dask.io.masks.grids import MILLIMETRES_IN, Grid, unit_named
from consensus_dask.segmentation.legend import Segment, channels_of, hex_colour

CHANNELS = ("Red", "Green", "Blue")
LABEL_TABLE = b"<LabelTable"


def read(url: str) -> list[Mask]:
    """Return the file's volume, with its affine in millimetres."""
    image, stream = _open(url)
    if math.prod(image.shape[3:]) > 1:
        raise InputError(
            f"its dim is {image.shape}, with several values a voxel: save one label map, or a file a class"
        )
    is_rgb = bool(image.get_data_dtype().names)  # to which no scaling applies
    voxels = np.asarray(cast(ArrayProxy, image.dataobj).get_unscaled() if is_rgb else image.dataobj)
    voxels = voxels.reshape(image.shape[:3], order="F")
    stream.read(1)  # gzip checks its sum only at the end
    if is_rgb:
        voxels = labels_from_colours(structured_to_unstructured(voxels))
    elif voxels.dtype.kind == "c":
        raise InputError("its datatype is complex, but labels are whole numbers")
    return [Mask(voxels, _grid(image, voxels.ndim), _segments(image))]


def read_segments(url: str) -> tuple[Segment, ...]:
    """Return the classes in the file's table of labels, if it has one."""
    return _segments(_open(url)[0])


def _grid(image: Nifti1Image, ndim: int) -> Grid:
    """Return the grid of the sform, or else the qform. With neither, the standard gives only the voxels' size."""
    millimetres, header = _millimetres(image), image.header
    if not (header["sform_code"] or header["qform_code"]):
        return Grid(None, Grid.from_affine(np.diag([*header["pixdim"][1:4], 1]), ndim, millimetres).axes)
    grid = Grid.from_affine(image.affine, ndim, millimetres)
    if header["sform_code"] and header["qform_code"]:  # ITK may go by the qform
        qform = Grid.from_affine(header.get_qform(), ndim, millimetres).as_affine(3)
        return grid._replace(aliases=(*grid.aliases, qform))
    return grid


def _millimetres(image: Nifti1Image) -> float:
    """Return the millimetres in the unit of xyzt_units, which is 1 if none is stated."""
    return MILLIMETRES_IN[unit_named({1: "m", 3: "um"}.get(int(image.header["xyzt_units"]) % 8)) or "millimeter"]


def _segments(image: Nifti1Image) -> tuple[Segment, ...]:
    """Return the classes that an extension lists, with their colours."""
    tables = [each.content.rstrip(b"\0").strip() for each in image.header.extensions if LABEL_TABLE in each.content]
    return tuple(
        Segment(
            int(label.attrib["Key"]),
            (label.text or "").strip(),
            hex_colour(255 * float(label.get(name, 0)) for name in CHANNELS) if "Red" in label.attrib else "",
        )
        for table in tables[:1]
        for label in fromstring(table).iter("Label")
    )


def write(output: Output) -> bytes:
    """Return a NIfTI file that keeps the affine, and the input's header, unit and whole-number type."""
    like = _open(output.like)[0] if output.like else None
    ndim = output.labels.ndim
    voxels = output.labels_as(like.get_data_dtype() if like else np.uint8, *WHOLE_TYPES)
    affine = output.grid.as_affine(ndim) / np.append([_millimetres(like) if like else 1] * 3, 1)[:, None]
    if like and output.grid.affine is None and _grid(like, ndim).affine is None:
        affine = like.affine  # so that the file still claims no place
    image = (type(like) if like else Nifti1Image)(voxels, affine, like.header if like else None, dtype=voxels.dtype)
    if not like and any(axis.unit for axis in output.grid.axes):
        image.header.set_xyzt_units("mm")
    extensions = image.header.extensions
    extensions[:] = [each for each in extensions if LABEL_TABLE not in each.content]  # it may number them otherwise
    if any(segment.name for segment in output.legend):
        extensions.append(Nifti1Extension("caret", _label_table(output)))
    content = image.to_bytes()
    return gzip.compress(content, 3, mtime=0) if output.suffix.endswith(".gz") else content


def _label_table(output: Output) -> bytes:
    """Return the XML that names the classes."""
    root = Element("CaretExtension")
    table = SubElement(SubElement(root, "VolumeInformation", Index="0"), "LabelTable")
    for segment in output.segments():
        colour = {
            name: f"{level / 255:.6g}" for name, level in zip(CHANNELS, channels_of(segment.colour), strict=False)
        }
        SubElement(table, "Label", {"Key": str(segment.value), **colour, "Alpha": "1"}).text = segment.name
    return bytes(tostring(root, "utf-8"))


def _open(url: str) -> tuple[Nifti1Image, BufferedIOBase]:
    """Return the image with its voxels unread, and the stream that they will come from."""
    content, is_packed = files.read(url), url.lower().endswith(".gz")
    stream = gzip.GzipFile(fileobj=BytesIO(content)) if is_packed else BytesIO(content)
    is_version_2 = Nifti2Header.may_contain_header(stream.read(Nifti2Header.sizeof_hdr))
    stream.seek(0)
    image_class = Nifti2Image if is_version_2 else Nifti1Image
    if image_class.header_class.from_fileobj(stream, check=False)["magic"].item().startswith(b"ni"):
        raise InputError("its magic is that of a header whose voxels lie in another file: save it as one .nii")
    stream.seek(0)
    try:
        image = image_class.from_stream(stream)
    except HeaderDataError as error:
        raise InputError(f"its header can't be used: {str(error).replace('data code', 'datatype')}") from None
    check_size(image.shape)
    check_promise(math.prod(map(int, image.shape)) * image.get_data_dtype().itemsize, content, is_packed)
    return image, stream
