"""Each field of DICOM SEG that changes what a voxel means, where it lies or how large it is."""

from functools import partial

import imagecodecs
import numpy as np
import pytest
from format_tables import (
    AXIAL,
    LAYERS,
    OBLIQUE,
    SAGITTAL,
    SHEARED,
    VOXELS,
    Reads,
    check_exports,
    check_row,
    each_export,
    each_row,
    fused,
    placed,
)
from format_writers import dicom_seg
from pydicom import uid

PLAIN = Reads(VOXELS)
GAPPED = np.insert(VOXELS, [1, 2, 2], 0, axis=2)  # marked on the slices 0, 2 and 5
ALTERNATE = np.insert(VOXELS, [1, 2], 0, axis=2)
NAMES = {1: ("liver", ""), 2: ("tumour", ""), 3: ("cyst", "")}
NO_SPACING = {"SpacingBetweenSlices": None}
TABLE = {
    "SegmentationType BINARY": (dicom_seg(VOXELS, AXIAL), placed(AXIAL, "nii", classes=NAMES)),
    "SegmentationType LABELMAP": (dicom_seg(VOXELS, AXIAL, "LABELMAP"), placed(AXIAL, classes=NAMES)),
    "SegmentationType FRACTIONAL of all or nothing": (dicom_seg(VOXELS, AXIAL, "FRACTIONAL"), placed(AXIAL)),
    "SegmentationType FRACTIONAL": (
        dicom_seg(VOXELS, AXIAL, "FRACTIONAL", top=99, MaximumFractionalValue=255),
        "FRACTIONAL",
    ),
    "MaximumFractionalValue": (dicom_seg(VOXELS, AXIAL, "FRACTIONAL", top=100), PLAIN),
    "PixelPaddingValue": (dicom_seg(VOXELS, AXIAL, "LABELMAP", PixelPaddingValue=3), "PixelPaddingValue"),
    "SegmentsOverlap": (
        dicom_seg([LAYERS[0], LAYERS[1] * 2], AXIAL, SegmentsOverlap="YES"),
        Reads(LAYERS[0], more_layers=(LAYERS[1] * 2,)),
    ),
    "a segment without frames": (
        dicom_seg(VOXELS % 3, AXIAL, order=lambda frames: frames[:6]),
        Reads(VOXELS % 3, classes=NAMES),
    ),
    "SpecificCharacterSet": (
        dicom_seg(LAYERS[0], AXIAL, names=["Läsion"], SpecificCharacterSet="ISO_IR 100"),
        Reads(LAYERS[0], classes={1: ("Läsion", "")}),
    ),
    "frames in another order": (dicom_seg(VOXELS, AXIAL, order=lambda frames: frames[::-1]), placed(AXIAL)),
    "one slice": (dicom_seg(VOXELS[..., :1], AXIAL), Reads(VOXELS[..., :1], affine=AXIAL)),
    "skipped slices": (dicom_seg(GAPPED, AXIAL, slices=[0, 2, 5]), Reads(GAPPED, affine=AXIAL, exports=("nrrd",))),
    "skipped slices with only SliceThickness": (
        dicom_seg(ALTERNATE, AXIAL, slices=[0, 2, 4], measures=NO_SPACING),
        Reads(ALTERNATE, affine=AXIAL),
    ),
    "SliceThickness above SpacingBetweenSlices": (
        dicom_seg(VOXELS, AXIAL, measures={"SliceThickness": 5}),
        placed(AXIAL),
    ),
    "SliceThickness that fits no step": (
        dicom_seg(VOXELS, AXIAL, measures=NO_SPACING | {"SliceThickness": 5}),
        placed(AXIAL),
    ),
    "SpacingBetweenSlices that is negative": (
        dicom_seg(VOXELS, AXIAL, measures={"SpacingBetweenSlices": -2}),
        placed(AXIAL),
    ),
    "ImageOrientationPatient oblique": (dicom_seg(VOXELS, OBLIQUE), placed(OBLIQUE, "nrrd")),
    "ImageOrientationPatient sagittal": (dicom_seg(VOXELS, SAGITTAL), placed(SAGITTAL, "mha")),
    "ImagePositionPatient of a tilted gantry": (
        dicom_seg(VOXELS, SHEARED),
        placed(SHEARED, or_refused="PlanePosition"),
    ),
    "ImagePositionPatient off the spacing": (
        dicom_seg(GAPPED, AXIAL, slices=[0, 2, 5], measures={"SpacingBetweenSlices": 4}),
        "PlanePosition",
    ),
    "geometry in each frame": (dicom_seg(VOXELS, OBLIQUE, per_frame=True), placed(OBLIQUE)),
    "geometry in each frame with skipped slices": (
        dicom_seg(ALTERNATE, AXIAL, slices=[0, 2, 4], per_frame=True, measures=NO_SPACING),
        Reads(ALTERNATE, affine=AXIAL),
    ),
    "TransferSyntaxUID implicit": (dicom_seg(VOXELS, AXIAL, syntax=uid.ImplicitVRLittleEndian), PLAIN),
    "TransferSyntaxUID deflated": (dicom_seg(VOXELS, AXIAL, syntax=uid.DeflatedExplicitVRLittleEndian), PLAIN),
    "TransferSyntaxUID RLE": (dicom_seg(VOXELS, AXIAL, "LABELMAP", syntax=uid.RLELossless), PLAIN),
    "TransferSyntaxUID lossless JPEG 2000": (
        dicom_seg(
            VOXELS,
            AXIAL,
            "LABELMAP",
            syntax=uid.JPEG2000Lossless,
            encode=partial(imagecodecs.jpeg2k_encode, codecformat="j2k"),
        ),
        PLAIN,
    ),
    "TransferSyntaxUID lossless JPEG-LS": (
        dicom_seg(VOXELS, AXIAL, "LABELMAP", syntax=uid.JPEGLSLossless, encode=imagecodecs.jpegls_encode),
        PLAIN,
    ),
    "TransferSyntaxUID lossy JPEG": (
        dicom_seg(
            VOXELS,
            AXIAL,
            "FRACTIONAL",
            syntax=uid.JPEGBaseline8Bit,
            encode=imagecodecs.jpeg8_encode,
            LossyImageCompression="01",
        ),
        "lossy",
    ),
    # The standard sets this wherever a source image was lossy, whatever the segmentation's own compression.
    "LossyImageCompression of the scan": (dicom_seg(VOXELS, AXIAL, LossyImageCompression="01"), PLAIN),
    "LossyImageCompression of the scan with RLE": (
        dicom_seg(VOXELS, AXIAL, "LABELMAP", syntax=uid.RLELossless, LossyImageCompression="01"),
        PLAIN,
    ),
}


@each_row(TABLE)
def test_a_field_is_honoured_or_refused_by_name(write, expected, tmp_path):
    check_row(write(tmp_path), expected)


@each_export(TABLE)
def test_an_export_keeps_the_size_and_place(write, expected, tmp_path):
    check_exports(write(tmp_path), expected)


def test_another_frame_of_reference_is_refused_by_name(tmp_path):
    first = dicom_seg(VOXELS, AXIAL)(tmp_path).rename(tmp_path / "first.dcm")
    with pytest.warns(match="FrameOfReferenceUID"):
        results = fused(tmp_path, first, dicom_seg(VOXELS, AXIAL, FrameOfReferenceUID="2.25.9")(tmp_path))
    assert list(results.failures) == ["scan"]
