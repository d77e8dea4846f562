"""Each field of NIfTI, NRRD and MHA that changes what a voxel means, where it lies or how large it is."""

import numpy as np
import pytest
import SimpleITK as sitk
from format_tables import (
    AXIAL,
    COLOUR_LABELS,
    FLAT,
    LAYERS,
    OBLIQUE,
    RGB,
    SAGITTAL,
    SHEARED,
    VOXELS,
    Reads,
    assert_same_places,
    check_exports,
    check_row,
    each_export,
    each_row,
    exported,
    file_of,
    fused,
    placed,
    places,
    volume_by_itk,
)
from format_writers import nifti_file, nrrd_file, nrrd_space
from numpy.lib.recfunctions import unstructured_to_structured

WIDE, PLAIN, AS_COLOURS = VOXELS * np.uint16(1000), Reads(VOXELS), Reads(COLOUR_LABELS[VOXELS])
PIXDIM, SIZE = (1, 0.5, 0.75, 2), (0.5, 0.75, 2)
# The quaternion is that of OBLIQUE's turn about z, whose cosine is 0.6.
QFORM = {"qform_code": 1, "quatern": (0, 0, 0.2**0.5, 10, -20, 30), "pixdim": PIXDIM}
SFORM = {"sform_code": 1, "srow": AXIAL[:3], "pixdim": PIXDIM}
LABEL_TABLE = """<?xml version="1.0" encoding="UTF-8"?><CaretExtension><VolumeInformation Index="0"><LabelTable>
<Label Key="1" Red="1" Green="0" Blue="0.2" Alpha="1"><![CDATA[Läsion]]></Label>
<Label Key="3" Red="0" Green="1" Blue="0" Alpha="1">cyst</Label>
</LabelTable></VolumeInformation></CaretExtension>""".encode()
CLASSES = {1: ("Läsion", "#ff0033"), 3: ("cyst", "#00ff00")}


def scaled(factor, affine=AXIAL):
    return np.diag([*np.broadcast_to(factor, 3), 1]) @ affine


RGB24 = unstructured_to_structured(RGB[VOXELS])
RGBA32 = unstructured_to_structured(np.column_stack([RGB, [0, 255, 255, 255]]).astype("u1")[VOXELS])
NIFTI = {
    "sform": (nifti_file(VOXELS, **SFORM), placed(AXIAL, "nii", "tif")),
    "sform with a shear": (nifti_file(VOXELS, sform_code=2, srow=SHEARED[:3]), placed(SHEARED)),
    "qform": (nifti_file(VOXELS, **QFORM), placed(OBLIQUE, "nii.gz", "nrrd", "mha")),
    "qfac": (nifti_file(VOXELS, **QFORM | {"pixdim": (-1, *SIZE)}), placed(OBLIQUE * [1, 1, -1, 1], "nii", "seg.nrrd")),
    "qfac of 0": (nifti_file(VOXELS, **QFORM | {"pixdim": (0, *SIZE)}), placed(OBLIQUE)),
    "sform before qform": (nifti_file(VOXELS, **QFORM | SFORM), placed(AXIAL, "nii", "nrrd")),
    "sform_code 0 beside rows": (nifti_file(VOXELS, **QFORM, srow=AXIAL[:3]), placed(OBLIQUE)),
    "neither form": (nifti_file(VOXELS, pixdim=PIXDIM), Reads(VOXELS, SIZE, exports=("nii", "nrrd"))),
    "neither form in micrometres": (
        nifti_file(VOXELS, pixdim=PIXDIM, xyzt_units=3),
        Reads(VOXELS, (5e-4, 7.5e-4, 2e-3), exports=("nii", "mha")),
    ),
    "xyzt_units metre": (nifti_file(VOXELS, **SFORM, xyzt_units=1), placed(scaled(1e3), "nii", "mha")),
    "xyzt_units millimetre and second": (nifti_file(VOXELS, **SFORM, xyzt_units=2 + 8), placed(AXIAL)),
    "xyzt_units micrometre": (
        nifti_file(VOXELS, **SFORM, xyzt_units=3 + 16),
        placed(scaled(1e-3), "nii", "nrrd", "ome.zarr"),
    ),
    "scl_slope and scl_inter": (nifti_file(VOXELS + 1, scl_slope=2, scl_inter=-2), Reads(VOXELS * 2, exports=("nii",))),
    "scl_slope of 0": (nifti_file(VOXELS, scl_slope=0, scl_inter=5), PLAIN),
    "scl_slope of NaN": (nifti_file(VOXELS, scl_slope=np.nan, scl_inter=np.nan), PLAIN),
    "scl_slope is ignored for RGB": (nifti_file(RGB24, datatype=128, scl_slope=2), AS_COLOURS),
    **{
        f"datatype {name}": (nifti_file(VOXELS.astype(name)), PLAIN)
        for name in ("int8", "int16", "uint32", "int64", "float32", "float64")
    },
    "datatype RGB24": (nifti_file(RGB24, datatype=128), AS_COLOURS),
    "datatype RGBA32": (nifti_file(RGBA32, datatype=2304), AS_COLOURS),
    "datatype complex": (nifti_file(VOXELS.astype("c8")), "datatype"),
    "datatype binary": (nifti_file(VOXELS, datatype=1, bitpix=1), "datatype"),
    "dim of 2": (nifti_file(FLAT, **SFORM), Reads(FLAT, SIZE[:2], exports=("nii", "png"))),
    "dim of 4 with one time": (nifti_file(VOXELS[..., None], **SFORM), placed(AXIAL, "nii")),
    "dim of 4": (nifti_file(np.stack([VOXELS] * 2, -1)), "dim"),
    "dim of 5": (nifti_file(np.stack([VOXELS] * 3, -1)[:, :, :, None], intent_code=1007), "dim"),
    "intent_code label": (nifti_file(VOXELS, intent_code=1002), PLAIN),
    "byte order": (nifti_file(WIDE, order=">", **SFORM), Reads(WIDE, affine=AXIAL, exports=("nii", "mha"))),
    "vox_offset": (nifti_file(VOXELS, gap=160), PLAIN),
    "gzip": (nifti_file(VOXELS, name="mask.nii.gz"), PLAIN),
    "magic of a pair of files": (nifti_file(VOXELS, magic=b"ni1\0", vox_offset=0), "magic"),
    "extension with a label table": (nifti_file(VOXELS, extension=LABEL_TABLE), Reads(VOXELS, classes=CLASSES)),
    "extension of another kind": (nifti_file(VOXELS, extension=b"a remark"), Reads(VOXELS, classes={})),
    "version 2 sform": (nifti_file(VOXELS, 2, **SFORM, xyzt_units=3), placed(scaled(1e-3), "nrrd")),
    "version 2 qform and byte order": (nifti_file(WIDE, 2, ">", **QFORM), Reads(WIDE, affine=OBLIQUE)),
    "version 2 scl_slope": (nifti_file(VOXELS, 2, name="mask.nii.gz", scl_slope=3), Reads(VOXELS * 3)),
    "version 2 extension": (nifti_file(VOXELS, 2, extension=LABEL_TABLE), Reads(VOXELS, classes=CLASSES)),
}


def slicer(voxels, segments, affine=AXIAL, **keys):
    """A file of 3D Slicer, whose voxels may have layers along their first axis."""
    has_layers = voxels.ndim == 4
    keys = {f"Segmentation_{key}": text for key, text in keys.items()}
    keys |= {f"Segment{at}_{key}": text for at, each in enumerate(segments) for key, text in each.items()}
    space = nrrd_space(affine, before="none " * has_layers)
    return nrrd_file(voxels, keys, "mask.seg.nrrd", kinds="list " * has_layers + "domain domain domain", **space)


def reference(affine, shape):
    numbers = [*affine.ravel().tolist(), *(end for size in shape for end in (0, size - 1))]
    return f"Smoothing factor|0.5|Some words.&Reference image geometry|{';'.join(map(str, numbers))};|More words.&"


def moved(*index):
    return np.column_stack([AXIAL[:, :3], AXIAL @ [*index, 1]])


LESION, CYST = {"Name": "Läsion", "Color": "1 0 0.2"}, {"Name": "cyst", "Color": "0 1 0"}
SEGMENTS = [LESION | {"LabelValue": 1, "Layer": 0}, CYST | {"LabelValue": 3, "Layer": 0}]
TWO = VOXELS * (VOXELS != 2)
SCAN, IN_LPS = reference(AXIAL, VOXELS.shape), nrrd_space(AXIAL)
NRRD = {
    "no geometry": (nrrd_file(VOXELS), Reads(VOXELS, ())),
    "space LPS": (nrrd_file(VOXELS, **nrrd_space(OBLIQUE)), placed(OBLIQUE, "nrrd", "nii")),
    "space RAS": (
        nrrd_file(VOXELS, **nrrd_space(SAGITTAL, "right-anterior-superior", 1)),
        placed(SAGITTAL, "nrrd", "mha"),
    ),
    "space RAS in short": (nrrd_file(VOXELS, **nrrd_space(OBLIQUE, "RAS", 1)), placed(OBLIQUE)),
    "space LAS": (nrrd_file(VOXELS, **nrrd_space(OBLIQUE, "left-anterior-superior", (-1, 1, 1))), placed(OBLIQUE)),
    "space of the scanner": (nrrd_file(VOXELS, **nrrd_space(AXIAL, "scanner-xyz")), Reads(VOXELS, SIZE)),
    "space with time": (nrrd_file(VOXELS, space="RAST", space_directions="(1,0,0,0) (0,1,0,0) (0,0,1,0)"), "time"),
    "space dimension 2": (
        nrrd_file(FLAT, space_dimension=2, space_directions="(0.5,0) (0,2)"),
        Reads(FLAT, (0.5, 2), exports=("nrrd", "tif")),
    ),
    "space directions of a sagittal slice": (
        nrrd_file(FLAT, space="RAS", space_directions="(0,-0.5,0) (0,0,-0.75)", space_origin="(10,-20,30)"),
        Reads(FLAT, affine=SAGITTAL * [1, 1, 0.5, 1], exports=("nrrd", "mha")),
    ),
    "space directions of an axial slice": (
        nrrd_file(FLAT, space="RAS", space_directions="(-0.5,0,0) (0,-0.75,0)", space_origin="(10,-20,30)"),
        Reads(FLAT, affine=AXIAL * [1, 1, 0.5, 1], exports=("nrrd", "mha")),
    ),
    "space directions with a shear": (nrrd_file(VOXELS, **nrrd_space(SHEARED)), placed(SHEARED, "nrrd")),
    "space units": (
        nrrd_file(VOXELS, **IN_LPS, space_units='"um" "um" "um"'),
        placed(scaled(1e-3), "nrrd", "nii", "tif"),
    ),
    "space units that differ": (
        nrrd_file(VOXELS, **IN_LPS, space_units='"microns" "mm" "cm"'),
        placed(scaled((1e-3, 1, 10))),
    ),
    "space units that are unknown": (nrrd_file(VOXELS, **IN_LPS, space_units='"ell" "ell" "ell"'), "space units"),
    "measurement frame": (nrrd_file(VOXELS, **IN_LPS, measurement_frame="(0,1,0) (1,0,0) (0,0,1)"), placed(AXIAL)),
    "spacings and units": (
        nrrd_file(VOXELS, spacings="5 7.5 2", units='"um" "um" "mm"'),
        Reads(VOXELS, (5e-3, 7.5e-3, 2), exports=("nrrd", "ome.zarr")),
    ),
    "units that are unknown": (
        nrrd_file(FLAT, spacings="1 2", units='"ft" "ft"'),
        Reads(FLAT, (304.8, 609.6), or_refused="units"),
    ),
    "axis mins of nodes": (
        nrrd_file(FLAT, spacings="2 4", axis_mins="10 20", centers="node node"),
        Reads(FLAT, origin=(10, 20)),
    ),
    "axis mins of cells": (
        nrrd_file(FLAT, spacings="2 4", axis_mins="10 20", centers="cell cell"),
        Reads(FLAT, origin=(11, 22), or_refused="centers"),
    ),
    "axis maxs": (
        nrrd_file(FLAT, axis_mins="0 0", axis_maxs="6 2", centers="node node", units='"mm" "mm"'),
        Reads(FLAT, (2, 0.5), or_refused="axis maxs"),
    ),
    "kinds with a list of one": (
        nrrd_file(VOXELS[None], kinds="list domain domain domain", **nrrd_space(AXIAL, before="none ")),
        placed(AXIAL),
    ),
    "kinds with a list": (nrrd_file(LAYERS, kinds="list domain domain domain"), "kinds"),
    "kinds with a vector": (nrrd_file(RGB[FLAT], kinds="domain domain vector"), "kinds"),
    "kinds with time": (nrrd_file(LAYERS, kinds="time space space space"), "kinds"),
    "kinds with a colour first": (
        nrrd_file(np.moveaxis(RGB[VOXELS], -1, 0), kinds="RGB-color space space space"),
        AS_COLOURS,
    ),
    "kinds with a colour last": (nrrd_file(RGB[FLAT], kinds="space space RGB-color"), Reads(COLOUR_LABELS[FLAT])),
    "kinds with HSV": (nrrd_file(RGB[FLAT], kinds="space space HSV-color"), "kinds"),
    "kinds that are unknown": (nrrd_file(VOXELS, kinds="??? none domain"), PLAIN),
    **{
        f"encoding {name}": (nrrd_file(WIDE, encoding=name), Reads(WIDE))
        for name in ("raw", "ascii", "text", "txt", "gzip", "gz", "bzip2", "bz2")
    },
    "encoding hex": (nrrd_file(WIDE, encoding="hex"), Reads(WIDE, or_refused="encoding")),
    "encoding in capitals": (nrrd_file(WIDE, encoding="GZIP"), Reads(WIDE, or_refused="encoding")),
    "endian": (nrrd_file(WIDE, endian="big", encoding="gzip"), Reads(WIDE)),
    "type signed": (nrrd_file(-VOXELS.astype("i1")), Reads(-VOXELS.astype("i1"))),
    "type float": (nrrd_file(VOXELS.astype("f4")), PLAIN),
    "type block": (nrrd_file(VOXELS, type="block", block_size=1), "block"),
    "line skip": (nrrd_file(VOXELS, skipped=b"one\ntwo\n", line_skip=2), PLAIN),
    "byte skip": (nrrd_file(VOXELS, skipped=b"12345", byte_skip=5), PLAIN),
    "byte skip from the end": (nrrd_file(VOXELS, skipped=b"12345", byte_skip=-1), PLAIN),
    "lines that end as on Windows": (nrrd_file(VOXELS, newline="\r\n", **IN_LPS), placed(AXIAL)),
    "data file": (nrrd_file(VOXELS, data_file="mask.raw"), "data file"),
    "a field's name in capitals": (
        nrrd_file(VOXELS, **IN_LPS, Space_Units='"um" "um" "um"'),
        placed(scaled(1e-3), or_refused="space units"),
    ),
    "Slicer's names and colours": (
        slicer(TWO, SEGMENTS),
        Reads(TWO, affine=AXIAL, classes=CLASSES, exports=("seg.nrrd", "nii")),
    ),
    "Slicer's empty segment": (slicer(TWO % 3, SEGMENTS), Reads(TWO % 3, classes=CLASSES)),
    "Slicer's Layer": (
        slicer(np.stack([LAYERS[0], LAYERS[1] * 3]), [SEGMENTS[0], SEGMENTS[1] | {"Layer": 1}]),
        Reads(LAYERS[0], affine=AXIAL, classes=CLASSES, more_layers=(LAYERS[1] * 3,)),
    ),
    "Slicer's Layer that is not there": (slicer(TWO, [SEGMENTS[0], SEGMENTS[1] | {"Layer": 1}]), "Layer"),
    "Slicer's layers before 4.11": (slicer(LAYERS, [LESION, CYST]), Reads(LAYERS[0], more_layers=(LAYERS[1],))),
    **{
        f"Slicer's fractional {key}": (slicer(TWO, SEGMENTS, **{key: "Fractional labelmap"}), "fractional")
        for key in ("MasterRepresentation", "SourceRepresentation")
    },
    "Slicer's reference geometry": (
        slicer(TWO[1:4, 1:3], SEGMENTS, moved(1, 1, 0), ConversionParameters=SCAN, ReferenceImageExtentOffset="1 1 0"),
        Reads(TWO, affine=AXIAL, exports=("seg.nrrd", "mha")),
    ),
    "Slicer's reference geometry on another lattice": (
        slicer(TWO, SEGMENTS, OBLIQUE, ConversionParameters=SCAN),
        Reads(TWO, affine=OBLIQUE),
    ),
    "Slicer's reference geometry that is too small": (
        slicer(TWO, SEGMENTS, ConversionParameters=reference(AXIAL, (2, 2, 2))),
        Reads(TWO, affine=AXIAL),
    ),
}


def mha(voxels=VOXELS, kind="MET_UCHAR", **fields):
    fields = (
        {"ObjectType": "Image", "NDims": 3, "BinaryData": True} | fields | {"DimSize": "5 4 3", "ElementType": kind}
    )
    header = "".join(f"{name} = {text}\n" for name, text in fields.items())
    return file_of("mask.mha", f"{header}ElementDataFile = LOCAL\n".encode() + voxels.tobytes("F"))


MHA = {
    "TransformMatrix, Offset and ElementSpacing": (
        mha(TransformMatrix="-0.6 -0.8 0 0.8 -0.6 0 0 0 1", Offset="-10 20 30", ElementSpacing="0.5 0.75 2"),
        placed(OBLIQUE, "mha", "nii"),
    ),
    "BinaryDataByteOrderMSB": (mha(WIDE.astype(">u2"), "MET_USHORT", BinaryDataByteOrderMSB=True), Reads(WIDE)),
    "ElementNumberOfChannels": (mha(LAYERS, ElementNumberOfChannels=2), "values a voxel"),
}

TABLE = {
    f"{name}: {field}": row
    for name, rows in {"NIfTI": NIFTI, "NRRD": NRRD, "MHA": MHA}.items()
    for field, row in rows.items()
}


@each_row(TABLE)
def test_a_field_is_honoured_or_refused_by_name(write, expected, tmp_path):
    check_row(write(tmp_path), expected)


@each_export(TABLE)
def test_an_export_keeps_the_size_and_place(write, expected, tmp_path):
    check_exports(write(tmp_path), expected)


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        pytest.param(NIFTI["qfac"][0], "nii.gz", id="qfac"),
        pytest.param(NIFTI["xyzt_units micrometre"][0], "nii", id="xyzt_units"),
        pytest.param(nifti_file(VOXELS, **QFORM | SFORM | {"sform_code": 2}), "nii", id="forms that differ"),
        pytest.param(NIFTI["neither form"][0], "nii", id="neither form"),
        pytest.param(NRRD["space units"][0], "nrrd", id="space units"),
        pytest.param(nrrd_file(VOXELS, spacings="0.5 0.75 2"), "nrrd", id="spacings"),
    ],
)
def test_a_copy_saved_again_by_itk_still_matches(write, suffix, tmp_path):
    path, copy = write(tmp_path), tmp_path / f"copy.{suffix}"
    sitk.WriteImage(sitk.ReadImage(path), copy)
    results = fused(tmp_path, copy, path, path)
    assert not results.failures
    assert results["scan"].labels.tolist() == VOXELS.tolist() and results["scan"].confidence.min() == 1


@pytest.mark.parametrize(
    "write",
    [NIFTI["neither form"][0], nrrd_file(VOXELS), nrrd_file(VOXELS, spacings="0.5 0.75 2")],
    ids=["NIfTI with neither form", "NRRD with no geometry", "NRRD with spacings"],
)
def test_itk_lays_the_export_over_an_input_that_states_no_place(write, tmp_path):
    path = write(tmp_path)
    copy = exported(fused(tmp_path, path), tmp_path)
    assert_same_places(places(*volume_by_itk(copy)), places(*volume_by_itk(path)))
