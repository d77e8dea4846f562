"""Files that 3D Slicer and highdicom saved come back equal from a vote of three copies, by independent readers."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicerio
from format_tables import assert_same_places, exported, fused, places, volume_by_itk
from format_writers import dicom_seg, item
from pydicom.uid import UID

SLICER = ["Segmentation.seg.nrrd", "SegmentationOverlapping.seg.nrrd"]
DICOM = ["seg_image_ct_binary.dcm", "seg_image_ct_binary_overlap.dcm", "seg_image_sm_control_labelmap.dcm"]


def segments_by_slicerio(path):
    """Each segment's description and voxels, by its name."""
    file = slicerio.read_segmentation(str(path))
    layers = np.array(file["voxels"], ndmin=4)
    return {each["name"]: (each, layers[each["layer"]] == each["labelValue"]) for each in file["segments"]}


def group(dataset, frame, name):
    """The item of a functional group that holds for a frame."""
    return (frame.get(name) or dataset.SharedFunctionalGroupsSequence[0].get(name) or [None])[0]


def pixels_by_pydicom(dataset):
    """Where each marked pixel lies, in the patient (as RAS) or on the slide, by its segment's label."""
    labels, found = {each.SegmentNumber: each.SegmentLabel for each in dataset.SegmentSequence}, {}
    frames = np.array(dataset.pixel_array, ndmin=3)
    for frame, pixels in zip(dataset.PerFrameFunctionalGroupsSequence, frames, strict=True):
        if slide := group(dataset, frame, "PlanePositionSlideSequence"):
            origin = [slide[f"{name}OffsetInSlideCoordinateSystem"].value for name in "XYZ"]
            cosines, signs = dataset.ImageOrientationSlide, 1
        else:
            origin = group(dataset, frame, "PlanePositionSequence").ImagePositionPatient
            cosines, signs = group(dataset, frame, "PlaneOrientationSequence").ImageOrientationPatient, (-1, -1, 1)
        spacing = np.array(group(dataset, frame, "PixelMeasuresSequence").PixelSpacing, float)
        steps = np.array(cosines, float).reshape(2, 3)[::-1] * spacing[:, None]
        segment = group(dataset, frame, "SegmentIdentificationSequence")
        for value in np.unique(pixels[pixels > 0]).tolist():
            points = (np.argwhere(pixels == value) @ steps + np.array(origin, float)) * signs
            found.setdefault(labels[segment.ReferencedSegmentNumber if segment else value], []).extend(points)
    return {label: in_order(np.array(points)) for label, points in found.items()}


def in_order(points):
    return points[np.argsort(points @ [1, np.pi, np.e**3])]


def assert_same_pixels(found, expected):
    assert found.keys() == expected.keys()
    for label, points in expected.items():
        np.testing.assert_allclose(found[label], points, atol=5e-5, err_msg=label)


def descriptions(dataset):
    """Each segment's codes and colour, by its label."""
    keywords = ("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence")
    return {
        each.SegmentLabel: [
            *((code.CodingSchemeDesignator, code.CodeValue) for keyword in keywords for code in each[keyword]),
            each.get("RecommendedDisplayCIELabValue"),
        ]
        for each in dataset.SegmentSequence
        if each.SegmentNumber
    }


def references(dataset):
    """Every image that a dataset refers to, however deep."""
    return {each.value for each in dataset.iterall() if each.keyword == "ReferencedSOPInstanceUID"}


def sources_by_position(dataset):
    return {
        tuple(np.round(np.array(frame.PlanePositionSequence[0].ImagePositionPatient, float), 3)): references(frame)
        for frame in dataset.PerFrameFunctionalGroupsSequence
        if "PlanePositionSequence" in frame
    }


@pytest.mark.parametrize("name", SLICER)
def test_a_slicer_sample_comes_back_equal(name, data, tmp_path):
    path = data / "formats" / "slicer" / name
    copy = exported(fused(tmp_path, path), tmp_path)
    found, expected = segments_by_slicerio(copy), segments_by_slicerio(path)
    assert list(found) == list(expected)
    for (own, voxels), (original, original_voxels) in zip(found.values(), expected.values(), strict=True):
        assert np.array_equal(voxels, original_voxels) and voxels.any()
        assert own["color"] == pytest.approx(original["color"], abs=0.5 / 255)
        assert own["terminology"] == original["terminology"]
    images = sitk.ReadImage(copy), sitk.ReadImage(path)
    for measure in (sitk.Image.GetSize, sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        assert measure(images[0]) == pytest.approx(measure(images[1]))


def test_a_slicer_sample_lies_at_the_same_place_as_nifti(data, tmp_path):
    path = data / "formats" / "slicer" / SLICER[0]
    (voxels, affine), original = volume_by_itk(exported(fused(tmp_path, path), tmp_path, "nii")), volume_by_itk(path)
    assert np.array_equal(voxels, original[0])
    np.testing.assert_allclose(affine, original[1], atol=1e-4)


@pytest.mark.parametrize("name", DICOM)
def test_a_dicom_sample_comes_back_equal(name, data, tmp_path):
    path = data / "formats" / "dicom" / name
    found, original = pydicom.dcmread(exported(fused(tmp_path, path), tmp_path)), pydicom.dcmread(path)
    assert_same_pixels(pixels_by_pydicom(found), pixels_by_pydicom(original))
    assert descriptions(found) == descriptions(original)
    for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert found[keyword] == original[keyword]
    for keyword in ("TotalPixelMatrixRows", "TotalPixelMatrixColumns", "ContainerIdentifier"):
        assert found.get(keyword) == original.get(keyword)
    for keyword in ("SeriesInstanceUID", "SOPInstanceUID"):
        assert found[keyword] != original[keyword] and UID(found[keyword].value).is_valid
    assert references(found) == references(original)
    assert sources_by_position(found) == sources_by_position(original)


@pytest.mark.parametrize("name", DICOM[:2])
def test_a_dicom_sample_lies_at_the_same_place_for_slicer(name, data, tmp_path):
    path = data / "formats" / "dicom" / name
    copy = exported(fused(tmp_path, path), tmp_path, "seg.nrrd")
    affine = volume_by_itk(copy)[1]
    found = {label: places(voxels, affine)[:, :3] for label, (_, voxels) in segments_by_slicerio(copy).items()}
    assert_same_pixels(found, pixels_by_pydicom(pydicom.dcmread(path)))


def test_the_fractional_sample_is_refused_with_a_true_reason(data, tmp_path):
    path = data / "formats" / "dicom" / "seg_image_ct_true_fractional.dcm"
    dataset = pydicom.dcmread(path)
    assert (dataset.pixel_array % dataset.MaximumFractionalValue).any()
    with pytest.warns(match="SegmentationType is FRACTIONAL"):
        assert list(fused(tmp_path, path).failures) == ["scan"]


def test_every_sample_is_tested(data):
    names = {path.name for tool in ("slicer", "dicom") for path in (data / "formats" / tool).iterdir()}
    assert names == {*SLICER, *DICOM, "seg_image_ct_true_fractional.dcm"}


def test_an_oblique_dicom_seg_comes_back_with_its_colours(tmp_path):
    """None of the samples is oblique, has pixels that are not square, or recommends a colour."""
    voxels = np.random.default_rng(0).integers(4, size=(5, 4, 3))
    affine = np.array([[0.3, -0.6, 0, 10], [0.4, 0.45, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
    original = pydicom.dcmread(path := dicom_seg(voxels, affine)(tmp_path))
    # Muted red, green and blue in CIELab. Pure ones lie at the edge of sRGB, which depends on the white point.
    colours = [[32768, 43176, 39321], [42598, 25186, 40606], [29491, 35466, 22616]]
    for segment, colour in zip(original.SegmentSequence, colours, strict=True):
        segment.update(item(RecommendedDisplayCIELabValue=colour))
    original.save_as(path)
    found = pydicom.dcmread(exported(fused(tmp_path, path), tmp_path))
    assert_same_pixels(pixels_by_pydicom(found), pixels_by_pydicom(original))
    assert_same_places(pixels_by_pydicom(found)["liver"], places(voxels == 1, affine)[:, :3])
    shown = [each.RecommendedDisplayCIELabValue for each in found.SegmentSequence]
    np.testing.assert_allclose(shown, colours, atol=257)  # one unit of a* and b*
