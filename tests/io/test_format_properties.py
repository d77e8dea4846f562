"""One mask, written in every way that its format allows by an independent writer, reads the same.

Where a way is one that we refuse, the refusal must name the field.
"""

from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from format_tables import (
    COLOUR_LABELS,
    MILLIMETRES,
    RGB,
    STORED,
    Reads,
    assert_same_places,
    check_row,
    places,
    read_or_cause,
    save_by_itk,
)
from format_writers import (
    NRRD_ENCODERS,
    dicom_seg,
    element,
    exif,
    nifti_file,
    nrrd_file,
    nrrd_space,
    ome_tiff,
    ome_zarr,
    png_file,
    tiff_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydicom import uid
from scipy.spatial.transform import Rotation

SIZES = st.sampled_from([0.25, 0.7, 1.0, 3.0])


@st.composite
def masks(draw, ndim, max_side=5):
    """Labels from 0 to 3, with at least one pixel of background and one that is marked."""
    shape = draw(st.tuples(*[st.integers(2, max_side)] * ndim))
    mask = draw(arrays(np.uint8, shape, elements=st.integers(0, 3)))
    mask.flat[:2] = 0, 1
    return mask


@st.composite
def volumes(draw):
    """The places of a mask's voxels, then the mask with its axes flipped and swapped, and the affine of that."""
    mask, affine = draw(masks(3, 4)), np.eye(4)
    turn = Rotation.from_euler("xyz", draw(st.tuples(*[st.sampled_from([0, 20, 75])] * 3)), degrees=True)
    affine[:3, :3] = turn.as_matrix() * draw(st.tuples(SIZES, SIZES, SIZES))
    affine[:3, 3] = draw(st.tuples(*[st.integers(-50, 50)] * 3))
    expected = places(mask, affine)
    for axis in draw(st.sets(st.integers(0, 2))):
        affine[:, 3] += affine[:, axis] * (mask.shape[axis] - 1)
        affine[:, axis] *= -1
        mask = np.flip(mask, axis)
    order = draw(st.sampled_from(list(permutations(range(3)))))
    return expected, mask.transpose(order), affine[:, [*order, 3]]


def read(write):
    with TemporaryDirectory() as folder:
        mask = read_or_cause(write(Path(folder)))
    assert not isinstance(mask, str), mask
    return mask


def check(write, expected):
    with TemporaryDirectory() as folder:
        check_row(write(Path(folder)), expected)


def assert_lies_at(write, expected):
    mask = read(write)
    assert_same_places(places(mask.array, mask.grid.affine), expected)


def chooser(data):
    return lambda *options: data.draw(st.sampled_from(options))


@given(masks(2, 9), st.data())
def test_a_png_reads_as_a_viewer_shows_it(mask, data):
    choose = chooser(data)
    kind, ground = choose("grey", "colour", "palette"), choose("black", "tRNS", "alpha")
    orientation, options = choose(*STORED), {"interlace": choose(False, True), "gamma": choose(None, 0.45)}
    stored = STORED[orientation](mask).astype(np.int64)
    if kind == "palette":
        order = np.array(data.draw(st.permutations(range(4))))
        colours = np.column_stack([RGB, [0, 255, 255, 255]])[order, : 3 if ground == "black" else 4]
        pixels, expected = np.argsort(order)[stored], COLOUR_LABELS[mask]
        options |= {"palette": list(map(tuple, colours.tolist())), "bitdepth": choose(2, 4, 8)}
    else:
        bits = choose(8, 16) if kind == "colour" or ground == "alpha" else choose(4, 8, 16)
        samples = RGB.astype(int) * (257 if bits == 16 else 1) if kind == "colour" else np.arange(4)[:, None]
        if ground != "black":
            samples[0] = 9
        if ground == "alpha":
            samples = np.column_stack([samples, (np.arange(4) > 0) * (2**bits - 1)])
        options |= {"bitdepth": bits, "transparent": tuple(samples[0].tolist()) if ground == "tRNS" else None}
        pixels, expected = samples[stored], COLOUR_LABELS[mask] if kind == "colour" else mask * (17 if bits == 4 else 1)
    found = read(png_file(pixels, **{choose("before", "after"): {"eXIf": exif(orientation, choose(*"<>"))}}, **options))
    assert (found.palette.colours[found.array] if found.palette else found.array).tolist() == expected.tolist()


@given(masks(2, 20) | masks(3), st.data())
def test_a_tiff_reads_as_a_viewer_shows_it(mask, data):
    choose = chooser(data)
    kind, orientation = choose("grey", "packed", "palette", "colour", "alpha"), choose(*STORED)
    tags = {"Orientation": orientation, "Compression": choose(1, 8, 32946)}
    tags |= choose({}, {"RowsPerStrip": 1}, {"RowsPerStrip": 3}, {"TileWidth": 16, "TileLength": 16})
    samples, expected = np.arange(4, dtype=np.uint8), Reads(mask)
    if kind == "grey":
        samples = samples.astype(choose("u1", "i1", "u2", "i2", "u4", "i8", "f4", "f8"))
    elif kind == "packed":
        tags["BitsPerSample"] = choose(2, 4)
    elif kind == "palette":
        tags |= {"Photometric": 3, "ColorMap": np.pad(RGB, [(0, 252), (0, 0)]).T * np.uint16(257)}
    else:
        samples = RGB if kind == "colour" else np.column_stack([RGB, np.uint8([0, 255, 255, 255])])
        tags |= {"PlanarConfiguration": choose(1, 2)} | ({"ExtraSamples": choose(1, 2)} if kind == "alpha" else {})
        refusal = "PlanarConfiguration" if tags["PlanarConfiguration"] == 2 else None
        expected = Reads(COLOUR_LABELS[mask], or_refused=refusal)
    if tags["Compression"] != 1 and kind != "packed" and samples.dtype.kind != "f":
        tags["Predictor"] = choose(1, 2)
    pages = [samples[STORED[orientation](page)] for page in np.array(mask, ndmin=3)]
    check(tiff_file(*pages, order=choose(*"<>"), big=choose(False, True), **tags), expected)


@given(masks(3), st.tuples(SIZES, SIZES, SIZES), st.data())
@settings(max_examples=50)
def test_an_ome_tiff_reads_the_same_in_any_unit_and_order_of_planes(mask, size, data):
    choose = chooser(data)
    attributes = {"DimensionOrder": choose("XYZCT", "XYZTC", "XYCTZ", "XYCZT", "XYTCZ", "XYTZC"), "SizeZ": len(mask)}
    for name, millimetres in zip("ZYX", size, strict=True):
        unit = choose(None, "µm", "nm", "mm", "cm", "m", "Å")
        attributes[f"PhysicalSize{name}"] = millimetres / MILLIMETRES[unit or "µm"]
        attributes |= {f"PhysicalSize{name}Unit": unit} if unit else {}
    lacks_one = choose(False, False, False, True)
    order = data.draw(st.permutations(range(len(mask))))[lacks_one:]
    inside = "".join(element("TiffData", IFD=at, FirstZ=z, PlaneCount=1) for at, z in enumerate(order))
    tags = {"order": choose(*"<>"), "big": choose(False, True), "Compression": choose(1, 8)}
    pages = mask[order].astype(choose("u1", "i2", "u2", "u4"))
    check(ome_tiff(pages, inside, tags=tags, **attributes), "missing" if lacks_one else Reads(mask, size))


@given(volumes(), st.data())
@settings(max_examples=60)
def test_a_nifti_file_puts_each_voxel_at_the_same_place(volume, data):
    (expected, voxels, affine), choose = volume, chooser(data)
    voxels, name = voxels.astype(choose("u1", "i2", "u2", "i4", "f4", "f8")), choose("mask.nii", "mask.nii.gz")
    if choose("by SimpleITK", "by hand") == "by SimpleITK":
        assert_lies_at(lambda folder: save_by_itk(folder / name, voxels, affine), expected)
        return
    (code, millimetres), shift = choose((0, 1), (1, 1e3), (2, 1), (3, 1e-3)), choose(0, 5)
    fields = {"sform_code": choose(1, 2, 3, 4), "srow": affine[:3] / millimetres, "qform_code": choose(0, 1)}
    fields |= {"xyzt_units": code + choose(0, 8), "scl_slope": 0.5, "scl_inter": -shift, "gap": choose(0, 32)}
    stored = (2 * (voxels + shift)).reshape(voxels.shape + (1,) * choose(0, 1, 2))
    assert_lies_at(nifti_file(stored, choose(1, 2), choose(*"<>"), name, **fields), expected)


@given(volumes(), st.data())
@settings(max_examples=60)
def test_a_nrrd_file_puts_each_voxel_at_the_same_place(volume, data):
    (expected, voxels, affine), choose = volume, chooser(data)
    voxels = voxels.astype(choose("u1", "i1", "i2", "u2", "i4", "f4"))
    if choose("by SimpleITK", "by hand") == "by SimpleITK":
        compress = choose(False, True)
        assert_lies_at(lambda folder: save_by_itk(folder / "mask.nrrd", voxels, affine, compress), expected)
        return
    space, signs = choose(("RAS", 1), ("left-anterior-superior", (-1, 1, 1)), ("LPS", (-1, -1, 1)))
    unit, (before, after) = choose("mm", "um", "cm"), choose((0, 0), (1, 0), (0, 1))
    fields = nrrd_space(affine / MILLIMETRES[unit], space, signs, "none " * before, " none" * after)
    fields |= {"space_units": f'"{unit}" "{unit}" "{unit}"', "endian": choose("little", "big")}
    fields |= {"kinds": "list " * before + "space space space" + " list" * after}
    fields |= {"encoding": choose(*(name for name in NRRD_ENCODERS if name != "hex"))}
    assert_lies_at(nrrd_file(voxels.reshape((1,) * before + voxels.shape + (1,) * after), **fields), expected)


@given(volumes(), st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u8", "f4"]), st.booleans())
@settings(max_examples=30)
def test_an_mha_file_puts_each_voxel_at_the_same_place(volume, dtype, compress):
    expected, voxels, affine = volume
    assert_lies_at(lambda folder: save_by_itk(folder / "mask.mha", voxels.astype(dtype), affine, compress), expected)


@given(masks(2) | masks(3, 3), st.data())
@settings(max_examples=30)
def test_an_ome_zarr_reads_the_same_in_any_version_unit_and_order_of_axes(mask, data):
    choose = chooser(data)
    size, origin = (np.array([data.draw(SIZES) for _ in mask.shape]) for _ in range(2))
    leading, order = choose("", "t", "c", "tc"), data.draw(st.permutations(range(mask.ndim)))
    unit, shared = choose("micrometer", "nanometer", "millimeter"), choose(1, 4)
    stored = mask.transpose(order).astype(choose("u1", "i2", "u4", "i8"))[(None,) * len(leading)]
    write = ome_zarr(
        stored,
        [*leading, *("zyx"[-mask.ndim :][at] for at in order)],
        choose("0.4", "0.5"),
        unit,
        [1] * len(leading) + (size[order] / MILLIMETRES[unit] / shared).tolist(),
        [0] * len(leading) + (origin[order] / MILLIMETRES[unit] / shared).tolist(),
        choose((), ["cells"]),
        path=choose("0", "s0"),
        multiscale={"coordinateTransformations": [{"type": "scale", "scale": [shared] * stored.ndim}]},
        array={"chunks": choose(stored.shape, (2,) * stored.ndim)},
    )
    check(write, Reads(mask, tuple(size), tuple(origin)))


@given(volumes(), st.data())
@settings(max_examples=30)
def test_a_dicom_seg_puts_each_voxel_at_the_same_place(volume, data):
    (expected, voxels, affine), choose = volume, chooser(data)
    kind = choose("BINARY", "FRACTIONAL", "LABELMAP")
    syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian] + [uid.RLELossless] * (kind != "BINARY")
    write = dicom_seg(
        voxels,
        affine,
        kind,
        choose(None, np.flatnonzero(voxels.any((0, 1))).tolist()),
        order=lambda frames: data.draw(st.permutations(frames)),
        top=choose(1, 255),
        syntax=choose(*syntaxes),
        per_frame=choose(False, True),
        measures=choose({}, {"SpacingBetweenSlices": None}),
    )
    assert_lies_at(write, expected)
