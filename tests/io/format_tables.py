"""What a row in a table of a format's fields may expect, and readers of exports that share no code with ours."""

import shutil
import struct
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import png
import pytest
import SimpleITK as sitk
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import consensus_dask as cd
from consensus_dask.io.masks import read_mask_file

# No flip or turn leaves these as they are.
FLAT = np.array([[0, 0, 0, 0, 0], [0, 1, 1, 2, 0], [0, 3, 0, 0, 0], [0, 0, 0, 0, 0]], np.uint8)
STACK = np.stack([FLAT, FLAT[::-1], FLAT % 3])
VOXELS = STACK.T
LAYERS = np.stack([VOXELS > 0, VOXELS > 1]).astype(np.uint8)
LARGE = np.random.default_rng(0).integers(4, size=(11, 13), dtype=np.uint8).repeat(3, 0).repeat(3, 1)
AXIAL = np.array([[-0.5, 0, 0, 10], [0, -0.75, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
OBLIQUE = np.array([[0.3, -0.6, 0, 10], [0.4, 0.45, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
SAGITTAL = np.array([[0, 0, 2, 10], [-0.5, 0, 0, -20], [0, -0.75, 0, 30], [0, 0, 0, 1]])
SHEARED = np.array([[-0.5, 0, 0, 10], [0, -0.75, 0.5, -20], [0, 0, 2, 30], [0, 0, 0, 1]])
RGB = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 0], [10, 20, 250]], np.uint8)
COLOUR_LABELS = np.array([0, 0x1FF0000, 0x1008000, 0x10A14FA])  # a colour's label is 2²⁴ + 0xRRGGBB
MILLIMETRES = {
    **dict.fromkeys(("nm", "nanometer"), 1e-6),
    **dict.fromkeys(("um", "µm", "micron", "micrometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1),
    **dict.fromkeys(("cm", "centimeter"), 10),
    **dict.fromkeys(("m", "meter"), 1e3),
    **dict.fromkeys(("Å", "angstrom"), 1e-7),
    **dict.fromkeys(("in", "inch"), 25.4),
    **dict.fromkeys(("ft", "foot"), 304.8),
}
# How to store an image so that a viewer shows it upright, for each Orientation of TIFF 6.0 and Exif.
STORED = {
    1: lambda shown: shown,
    2: np.fliplr,
    3: lambda shown: np.rot90(shown, 2),
    4: np.flipud,
    5: lambda shown: shown.swapaxes(0, 1),
    6: np.rot90,
    7: lambda shown: np.rot90(shown, 2).swapaxes(0, 1),
    8: lambda shown: np.rot90(shown, -1),
}


@dataclass
class Reads:
    """The pixels, and what else a file states. Lengths are in millimetres, and `affine` leads to RAS.

    `size` and `origin` have a number for each axis of the pixels, and `size=()` says that none is known. `classes` has
    each value's name and colour. A refusal that says `or_refused` is as good. `exports` are the formats to try.
    """

    pixels: np.ndarray
    size: tuple | None = None
    origin: tuple | None = None
    affine: np.ndarray | None = None
    classes: dict | None = None
    more_layers: tuple = ()
    or_refused: str | None = None
    exports: tuple = ()


def placed(affine, *exports, **more):
    return Reads(VOXELS, affine=affine, exports=exports, **more)


def each_row(table):
    return pytest.mark.parametrize(("write", "expected"), table.values(), ids=list(table))


def each_export(table):
    rows = {name: row for name, row in table.items() if getattr(row[1], "exports", ())}
    return pytest.mark.parametrize(("write", "expected"), rows.values(), ids=list(rows))


def file_of(name, content):
    """A writer of these bytes. Every writer takes a folder, and returns the path of what it wrote there."""

    def write(folder):
        (folder / name).write_bytes(content)
        return folder / name

    return write


def read_or_cause(path):
    """The mask, or the words of its refusal without the path, which might hold any word."""
    try:
        (mask,) = read_mask_file(str(path))
    except cd.InputError as error:
        assert str(path) in str(error)
        return str(error).replace(str(path), "")
    return mask


def check_row(path, expected):
    """Hold a file to a `Reads`, or to the word that its refusal must have."""
    mask = read_or_cause(path)
    word = expected if isinstance(expected, str) else expected.or_refused
    if isinstance(mask, str):
        assert word and word.lower() in mask.lower(), f"it was refused with{mask}"
        return
    assert not isinstance(expected, str), f"it was read, and not refused for its {word}"
    assert_array_equal(
        np.array(mask.layers, float), np.array([expected.pixels, *expected.more_layers], float), strict=True
    )
    axes = mask.grid.last_axes(mask.array.ndim)
    if expected.size is not None:
        size = [axis.scale * MILLIMETRES[axis.unit] for axis in axes if axis.unit]
        assert_lengths(size, expected.size, "the size")
    if expected.origin is not None:
        origin = [axis.origin * MILLIMETRES.get(axis.unit, 1) for axis in axes]
        assert_lengths(origin, expected.origin, "the origin")
    if expected.affine is not None:
        assert mask.grid.affine is not None
        assert_allclose(mask.grid.affine, expected.affine, rtol=1e-5, atol=1e-6)
    if expected.classes is not None:
        assert {each.value: (each.name, each.colour) for each in mask.segments} == expected.classes, mask.segments


def fused(folder, *paths):
    """The results of a vote, with each file as an expert's. One file stands for three experts."""
    lines = ["image,expert,path"]
    for number, path in enumerate(paths * 3 if len(paths) == 1 else paths):
        copy = folder / "experts" / str(number) / f"scan{''.join(path.suffixes)}"
        copy.parent.mkdir(parents=True)
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
        lines.append(f"scan,expert{number},{copy}")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return cd.fuse_corpus(folder / "manifest.csv", folder / "fused.zarr", kind="classes", method="vote")


def exported(results, folder, format=None):
    """The path of the one mask of an export."""
    assert not results.failures
    assert not cd.export(results, folder / f"as-{format}", format=format).failures
    (path,) = (folder / f"as-{format}" / "masks").glob("scan.*")
    return path


def check_exports(path, expected):
    """Fuse three copies of a file, and hold each export to the size and place that the file states."""
    if expected.or_refused and isinstance(cause := read_or_cause(path), str):
        assert expected.or_refused.lower() in cause.lower()
        return
    results = fused(path.parent, path)
    for format in expected.exports:
        copy = exported(results, path.parent, format)
        pixels, size, origin = READERS.get(format, read_by_itk)(copy)
        if expected.affine is not None and format not in READERS:
            assert_same_places(places(*volume_by_itk(copy)), places(expected.pixels, expected.affine))
            continue
        assert pixels.tolist() == expected.pixels.tolist(), f"{format} has the pixels {pixels.tolist()}"
        stated = expected.size if expected.affine is None else np.linalg.norm(expected.affine[:3, :3], axis=0).tolist()
        if stated is not None:
            assert_lengths(size, stated, f"the size in {format}")
        if expected.origin is not None:
            assert_lengths(origin, expected.origin, f"the origin in {format}")


def assert_lengths(found, expected, what):
    assert found == pytest.approx(expected, rel=1e-5), f"{what} is {found}, and not {expected}"


def places(voxels, affine):
    """A row for each marked voxel, in a fixed order: where it lies, and its value."""
    voxels = np.atleast_3d(voxels)
    rows = np.column_stack([np.argwhere(voxels) @ affine[:3, :3].T + affine[:3, 3], voxels[voxels != 0]])
    return rows[np.argsort(rows @ [1, np.pi, np.e**3, 2**0.5])]


def assert_same_places(found, expected):
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def volume_by_itk(path):
    """The voxels with x first, and their affine to RAS."""
    image, affine = sitk.ReadImage(path), np.eye(4)
    ndim = image.GetDimension()
    affine[:ndim, :ndim] = np.reshape(image.GetDirection(), (ndim, ndim)) * image.GetSpacing()
    affine[:ndim, 3] = image.GetOrigin()
    return sitk.GetArrayFromImage(image).T, np.diag([-1, -1, 1, 1]) @ affine


def save_by_itk(path, voxels, affine, compress=False):
    image, to_lps = sitk.GetImageFromArray(voxels.T), np.diag([-1, -1, 1, 1]) @ affine
    image.SetSpacing(np.linalg.norm(to_lps[:3, :3], axis=0).tolist())
    image.SetDirection((to_lps[:3, :3] / image.GetSpacing()).ravel().tolist())
    image.SetOrigin(to_lps[:3, 3].tolist())
    sitk.WriteImage(image, path, compress)
    return path


def read_by_itk(path):
    """The pixels, with a size and an origin for each axis, as all of these readers return them."""
    voxels, affine = volume_by_itk(path)
    return voxels, np.linalg.norm(affine[:3, : voxels.ndim], axis=0).tolist(), affine[: voxels.ndim, 3].tolist()


def read_png(path):
    chunks = dict(png.Reader(bytes=path.read_bytes()).chunks())
    size = [1e3 * float(each) for each in chunks[b"sCAL"][1:].split(b"\0")][::-1] if b"sCAL" in chunks else []
    left, top, _ = struct.unpack(">iiB", chunks.get(b"oFFs", bytes(9)))
    pixels = np.array(list(png.Reader(bytes=path.read_bytes()).read()[2]))
    return pixels, size, np.multiply((top, left), size or 1).tolist()


def read_tiff(path):
    with Image.open(path) as image:
        tags = dict(image.tag_v2)
        pixels = np.squeeze([np.array(page) for page in ImageSequence.Iterator(image)])
    text, names = tags.get(270, "").encode("latin-1").decode(), "ZYX"[-pixels.ndim :]
    dots = {"X": float(tags.get(282, 1)), "Y": float(tags.get(283, 1))}
    if "<OME" in text:
        ome = ElementTree.fromstring(text).find(".//{*}Pixels")
        stated = ome.attrib | next((plane.attrib for plane in ome.iterfind("{*}Plane")), {})
        size, origin = (
            [float(stated.get(key + name, 0)) * MILLIMETRES[stated.get(f"{key}{name}Unit", "µm")] for name in names]
            for key in ("PhysicalSize", "Position")
        )
        return pixels, [each for each in size if each], origin
    if "unit=" in text:
        keys = dict(line.split("=") for line in text.splitlines())
        steps = {"Z": float(keys.get("spacing", 1)), "Y": 1 / dots["Y"], "X": 1 / dots["X"]}
        size = [steps[name] * MILLIMETRES[keys.get(f"{name.lower()}unit", keys["unit"])] for name in names]
        starts = [-float(keys.get(f"{name.lower()}origin", 0)) for name in names]
        return pixels, size, np.multiply(starts, size).tolist()
    return pixels, [], [float(tags.get(287, 0)) * dots["Y"], float(tags.get(286, 0)) * dots["X"]]


def read_ome_zarr(path):
    group = zarr.open_group(path, mode="r")
    (multiscale,) = group.attrs["ome"]["multiscales"]
    level, units = multiscale["datasets"][0], [axis.get("unit") for axis in multiscale["axes"]]
    steps = {step["type"]: step[step["type"]] for step in level["coordinateTransformations"]}
    factors = [MILLIMETRES[unit] if unit else 1 for unit in units]
    size = [scale * MILLIMETRES[unit] for scale, unit in zip(steps["scale"], units, strict=True) if unit]
    return group[level["path"]][...], size, np.multiply(steps.get("translation", 0), factors).tolist()


READERS = {"png": read_png, "tif": read_tiff, "ome.zarr": read_ome_zarr}
