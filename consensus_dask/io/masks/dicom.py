"""DICOM SEG, through highdicom. A volume's axes are as in NIfTI, and a slide is rows and columns."""

from collections import Counter
from importlib.metadata import version
from io import BytesIO
from types import ModuleType
from typing import Any

import numpy as np
from msgspec.structs import replace

from consensus_dask.core.types import Array, Floats
from consensus_dask.errors import InputError, from_extra
from consensus_dask.io import files
from consensus_dask.io.masks import Mask, Output, check_size
from consensus_dask.io.masks.grids import FLIP_WORLD, Grid
from consensus_dask.segmentation.layers import add_class, class_mask
from consensus_dask.segmentation.legend import Segment, channels_of, hex_colour

TISSUE = "SCT^85756007^Tissue"  # the code of a class that has none, as 3D Slicer gives it
# Where a segment's description has the codes that follow each list's name in a TerminologyEntry.
CODES = {
    "Segmentation category and type - DICOM master list": (
        ["SegmentedPropertyCategoryCodeSequence"],
        ["SegmentedPropertyTypeCodeSequence"],
        ["SegmentedPropertyTypeCodeSequence", "SegmentedPropertyTypeModifierCodeSequence"],
    ),
    "Anatomic codes - DICOM master list": (
        ["AnatomicRegionSequence"],
        ["AnatomicRegionSequence", "AnatomicRegionModifierSequence"],
    ),
}
REFERENCES = ("ReferencedSeriesSequence", "SourceImageSequence", "StudiesContainingOtherReferencedInstancesSequence")
MAX_LABEL_LENGTH = 64  # of DICOM's type LO
Dataset = Any  # pydicom's datasets have their attributes only at run time


def read(url: str) -> list[Mask]:
    """Return the segments on the slices from the first that the file holds to the last. Any between are background."""
    dataset = _open(url)
    # LossyImageCompression may describe the scan that was segmented, so the file's own transfer syntax must agree.
    syntax = dataset.file_meta.TransferSyntaxUID
    if dataset.get("LossyImageCompression") == "01" and "JPEG" in syntax.name and " Lossless" not in syntax.name:
        raise InputError(f"its LossyImageCompression is 01, by {syntax.name}, and lossy files blur labels")
    _state_slice_spacing(dataset)
    image = _highdicom().seg.Segmentation.from_dataset(dataset, copy=False)
    segments = list(_segments(dataset))
    if (geometry := image.get_volume_geometry()) is None:
        raise InputError("its frames are no evenly spaced, parallel slices (PlanePositionSequence)")
    check_size(geometry.spatial_shape)
    layers = list[Array]()
    if dataset.SegmentationType == "LABELMAP":
        layers = [image.get_volume(combine_segments=True).array]
    for at, segment in enumerate(() if layers else segments):
        shares = image.get_volume(segment_numbers=[segment.value]).array[..., 0]
        if dataset.SegmentationType == "FRACTIONAL" and (shares % 1).any():
            raise InputError("its SegmentationType is FRACTIONAL, with shares between 0 and 1: threshold it first")
        segments[at] = replace(segment, layer=add_class(layers, shares > 0, segment.value))

    if _is_slide(dataset) and len(layers[0]) == 1:
        layers, affine = [layer[0] for layer in layers], geometry.affine[:, [1, 2, 0, 3]]
    else:
        layers, affine = [layer.T for layer in layers], geometry.affine[:, [2, 1, 0, 3]]
        if np.linalg.det(affine) < 0:  # ITK and dcmqi stack the slices along their normal
            layers, affine = [layer[..., ::-1] for layer in layers], _reversed(affine, 2, layers[0].shape[2])
    grid = Grid.from_affine(FLIP_WORLD @ affine, layers[0].ndim)._replace(space=dataset.get("FrameOfReferenceUID"))
    return [Mask(layers[0], grid, tuple(segments), tuple(layers[1:]))]


def read_segments(url: str) -> tuple[Segment, ...]:
    """Return the segments that the file describes."""
    return _segments(_open(url, with_pixels=False))


def _open(url: str, with_pixels: bool = True) -> Dataset:
    """Return the dataset in a file, which must be a segmentation."""
    _highdicom()
    from pydicom import dcmread

    with files.opened(url) as stream:
        dataset = dcmread(stream, stop_before_pixels=not with_pixels)
    if "SegmentSequence" not in dataset:
        raise InputError(f"its Modality is {dataset.get('Modality')}, and masks are read only from DICOM SEG")
    return dataset


def _segments(dataset: Dataset) -> tuple[Segment, ...]:
    """Return the segments but background. Those that share a label, as two lungs may, get their modifier added."""
    background = dataset.get("PixelPaddingValue", 0)
    n_with_label = Counter(each.SegmentLabel for each in dataset.SegmentSequence)
    segments = []
    for item in (each for each in dataset.SegmentSequence if each.SegmentNumber != background):
        if not item.SegmentNumber:
            raise InputError(f"its PixelPaddingValue makes {background} the background, and not 0")
        terms = [term for name, paths in CODES.items() for term in (name, *(_code(item, path) for path in paths))]
        modifier = terms[3].rpartition("^")[2] * (n_with_label[item.SegmentLabel] > 1)
        lab = item.get("RecommendedDisplayCIELabValue")
        colour = hex_colour(_highdicom().color.CIELabColor.from_dicom_value(list(lab)).to_rgb(clip=True)) if lab else ""
        segments.append(
            Segment(int(item.SegmentNumber), f"{item.SegmentLabel} {modifier}".strip(), colour, "~".join(terms))
        )
    return tuple(segments)


def _code(item: Dataset, path: list[str]) -> str:
    """Return the code in some nested sequences as scheme^value^meaning, each empty if there is none."""
    for keyword in path:
        item = (item.get(keyword) or [{}])[0]
    return "^".join(str(item.get(name) or "") for name in ("CodingSchemeDesignator", "CodeValue", "CodeMeaning"))


def _state_slice_spacing(dataset: Dataset) -> None:
    """Take the slices' thickness for their spacing if none is stated, since the file may skip every other slice."""
    frames = dataset.get("PerFrameFunctionalGroupsSequence", [])
    positions = np.array(list(map(_position, frames)), float).reshape(-1, 3)
    distances = np.linalg.norm(positions - positions[:1], axis=1)
    for group in (*dataset.SharedFunctionalGroupsSequence, *frames):
        for measures in group.get("PixelMeasuresSequence", ()):
            if measures.get("SliceThickness") and not measures.get("SpacingBetweenSlices"):
                steps = distances / float(measures.SliceThickness)
                if np.allclose(steps, np.rint(steps), atol=0.01):
                    measures.SpacingBetweenSlices = measures.SliceThickness
            dataset.SharedFunctionalGroupsSequence[0].setdefault("PixelMeasuresSequence", [measures])


def _position(frame: Dataset) -> tuple[float, ...]:
    """Return where a frame lies in the patient, to a hundredth of a millimetre. That of a slide is NaN."""
    planes = frame.get("PlanePositionSequence")
    return tuple(round(float(each), 2) for each in planes[0].ImagePositionPatient) if planes else (np.nan,) * 3


def _is_slide(dataset: Dataset) -> bool:
    return "TotalPixelMatrixRows" in dataset


def _reversed(affine: Floats, axis: int, size: int) -> Floats:
    """Return the affine of the same voxels in the opposite order along one axis."""
    turned = affine.copy()
    turned[:, 3] += (size - 1) * affine[:, axis]
    turned[:, axis] *= -1
    return turned


def write(output: Output) -> bytes:
    """Return a binary segmentation of the same patient, study and images as the inputs, in a series of its own."""
    if not output.like:
        raise InputError("a DICOM SEG belongs to a patient and a study, so one of the image's inputs must be one too")
    highdicom = _highdicom()
    inputs = [_open(url, with_pixels=False) for url in output.inputs]
    like = inputs[0]
    segments = output.segments() or [Segment(1, "Segment_1")]
    pixels = np.stack([class_mask(output.layers or [output.labels], each.value) for each in segments], axis=-1)
    affine = FLIP_WORLD @ output.grid.as_affine(output.labels.ndim)
    if output.labels.ndim == 2:
        pixels, affine = pixels[None], affine[:, [2, 0, 1, 3]]
    else:
        pixels, affine = pixels.transpose(2, 1, 0, 3), affine[:, [2, 1, 0, 3]]
    volume = highdicom.Volume(
        pixels,
        affine,
        coordinate_system="SLIDE" if _is_slide(like) else "PATIENT",
        frame_of_reference_uid=like.FrameOfReferenceUID,
        channels={"SegmentNumber": list(range(1, len(segments) + 1))},
    )
    result = highdicom.seg.Segmentation(
        [like],
        volume,
        "BINARY",
        [_describe(number, segment) for number, segment in enumerate(segments, 1)],
        series_instance_uid=highdicom.UID(),
        series_number=int(like.get("SeriesNumber") or 0) + 1,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="consensus-dask",
        manufacturer_model_name="consensus-dask",
        software_versions=version("consensus-dask"),
        device_serial_number="none",
        series_description="Consensus",
        omit_empty_frames=not _is_slide(like),
        tile_pixel_array=_is_slide(like),
        specific_character_set="ISO_IR 192",
    )
    _refer_to_scan(result, inputs)
    result.save_as(stream := BytesIO())
    return stream.getvalue()


def _describe(number: int, segment: Segment) -> Dataset:
    """Return the description of a segment, with its codes."""
    highdicom = _highdicom()
    tissue = highdicom.sr.CodedConcept(*np.take(TISSUE.split("^"), [1, 0, 2]).tolist())
    item = highdicom.seg.SegmentDescription(
        number,
        segment.name.replace("\\", "/")[:MAX_LABEL_LENGTH],
        tissue,
        tissue,
        "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(
            "consensus-dask", highdicom.sr.CodedConcept("123109", "DCM", "Manual Processing"), version("consensus-dask")
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*channels_of(segment.colour)) if segment.colour else None,
    )
    paths = [path for of_list in CODES.values() for path in ([], *of_list)]
    for path, term in zip(paths, segment.terminology.split("~"), strict=False):
        scheme, value, meaning = (*term.split("^"), "", "")[:3]
        if path and value and (len(path) == 1 or path[0] in item):
            setattr(
                item if len(path) == 1 else item[path[0]][0],
                path[-1],
                [highdicom.sr.CodedConcept(value, scheme, meaning)],
            )
    return item


def _refer_to_scan(result: Dataset, inputs: list[Dataset]) -> None:
    """Make a segmentation refer to the images that the experts drew on, and not to the first expert's file."""
    fullest = max(inputs, key=lambda each: len(each.get("SourceImageSequence", ())))
    for keyword in REFERENCES:
        result.pop(keyword, None)
        if keyword in fullest:
            result[keyword] = fullest[keyword]
    frames = [frame for each in inputs for frame in each.get("PerFrameFunctionalGroupsSequence", [])]
    derivations = {
        _position(frame): frame.DerivationImageSequence for frame in frames if frame.get("DerivationImageSequence")
    }
    for frame in (*result.SharedFunctionalGroupsSequence, *result.get("PerFrameFunctionalGroupsSequence", [])):
        if "DerivationImageSequence" in frame or "PlanePositionSequence" in frame:
            frame.DerivationImageSequence = (
                derivations.get(_position(frame), []) if "PlanePositionSequence" in frame else []
            )


def _highdicom() -> ModuleType:
    """Import highdicom, or say how to install it."""
    return from_extra("dicom", "highdicom", "DICOM files")
