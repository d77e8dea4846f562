"""Each field of OME-Zarr 0.4 and 0.5 that changes what a pixel means, where it lies or how large it is."""

from functools import partial

import numpy as np
import pytest
import zarr
from format_tables import FLAT, STACK, Reads, check_exports, check_row, each_export, each_row, exported, fused
from format_writers import ome_zarr

SCALE, SIZE = (3, 0.5, 0.25), (3e-3, 5e-4, 2.5e-4)
DESCRIBED = {
    "colors": [{"label-value": 1, "rgba": [255, 0, 51, 255]}, {"label-value": 3, "rgba": [0, 255, 0, 128]}],
    "properties": [{"label-value": 1, "name": "Läsion"}, {"label-value": 3, "name": "cyst"}],
}


def space(name, unit):
    return {"name": name, "type": "space", "unit": unit}


def rows(version):
    """Exports are tried from the later version alone, since both are read into one form."""
    image = partial(ome_zarr, version=version, unit="micrometer")

    def formats(*names):
        return names if version == "0.5" else ()

    doubled = [{"type": "scale", "scale": [2, 2]}, {"type": "translation", "translation": [100, 0]}]
    from_path = [{"path": "0", "coordinateTransformations": [{"type": "scale", "path": "scales"}]}]
    return {
        "labels": (image(FLAT, "yx", under=["cells"]), Reads(FLAT)),
        "labels in a deeper group": (image(FLAT, "yx", under=["first/cells"]), Reads(FLAT)),
        "several labels": (image(FLAT, "yx", under=["cells", "nuclei"]), "labels"),
        "path of a level": (image(FLAT, "yx", path="full/s0"), Reads(FLAT)),
        "scale": (image(STACK, "zyx", scale=SCALE), Reads(STACK, SIZE, exports=formats("ome.zarr", "tif"))),
        "scale with no unit": (image(FLAT, "yx", unit=None, scale=(2, 3)), Reads(FLAT, ())),
        "scale in a file": (image(FLAT, "yx", multiscale={"datasets": from_path}), "coordinateTransformations"),
        "translation": (
            image(STACK, "zyx", scale=SCALE, translation=(6, -40, 100), under=["cells"]),
            Reads(STACK, SIZE, (6e-3, -0.04, 0.1), exports=formats("ome.zarr", "tif", "nrrd")),
        ),
        "transformations of all levels": (
            image(FLAT, "yx", scale=(1, 3), translation=(5, 7), multiscale={"coordinateTransformations": doubled}),
            Reads(FLAT, (2e-3, 6e-3), (0.11, 0.014)),
        ),
        "transformation of another type": (
            image(
                FLAT,
                "yx",
                multiscale={"coordinateTransformations": [{"type": "affine", "affine": [[0, 1, 0], [1, 0, 0]]}]},
            ),
            "coordinateTransformations",
        ),
        "units that differ": (
            image(STACK, [space("z", "millimeter"), space("y", "nanometer"), space("x", "micrometer")], scale=SCALE),
            Reads(STACK, (3, 5e-7, 2.5e-4), exports=formats("ome.zarr", "mha")),
        ),
        "unit foot": (
            image(FLAT, "yx", unit="foot", scale=(1, 2)),
            Reads(FLAT, (304.8, 609.6), or_refused="unit", exports=formats("ome.zarr", "nii")),
        ),
        "axes in the order x, y, z": (
            image(STACK.T, "xyz", scale=SCALE[::-1]),
            Reads(STACK, SIZE, exports=formats("ome.zarr")),
        ),
        "axes of time and channel of length 1": (
            image(STACK[None, None], "tczyx", scale=(9, 1, *SCALE)),
            Reads(STACK, SIZE, exports=formats("ome.zarr")),
        ),
        "axis of depth of length 1": (
            image(FLAT[None, None, None], "tczyx", scale=(9, 1, *SCALE)),
            Reads(FLAT, SIZE[1:]),
        ),
        "axis of channels": (image(STACK, "cyx"), "channels"),
        "axis of channels with another name": (
            image(STACK, [{"name": "stain", "type": "channel"}, "y", "x"]),
            "channels",
        ),
        "axis of channels beside other names": (image(STACK, ["c", "row", "column"]), "channels"),
        "axis of a type of its own": (image(STACK, [{"name": "angle", "type": "view"}, "y", "x"]), "axes"),
        "axis of time beside volumes": (image(np.stack([STACK] * 2), "tzyx"), "time"),
        "axis of time is no depth": (image(STACK, "tyx", scale=SCALE), Reads(STACK, SIZE[1:], or_refused="time")),
        "axis of time before one channel": (
            image(STACK[:, None], "tcyx", scale=(3, 1, 0.5, 0.25)),
            Reads(STACK, SIZE[1:], or_refused="time"),
        ),
        "axes with other names": (image(FLAT, ["row", "column"], scale=SCALE[1:]), Reads(FLAT, SIZE[1:])),
        "image-label": (
            image(FLAT, "yx", label=DESCRIBED),
            Reads(FLAT, classes={1: ("Läsion", "#ff0033"), 3: ("cyst", "#00ff00")}),
        ),
        "fill_value": (image(FLAT + 1, "yx", array={"fill_value": 1, "chunks": (1, 5)}), Reads(FLAT + 1)),
    }


NESTED = {"chunks": (2, 2), "chunk_key_encoding": {"name": "v2", "separator": "/"}, "order": "F"}
TABLE = {f"{version}: {field}": row for version in ("0.4", "0.5") for field, row in rows(version).items()} | {
    "0.4: dimension_separator, order and byte order": (
        ome_zarr(FLAT.astype(">u2"), "yx", "0.4", array=NESTED),
        Reads(FLAT),
    ),
    "0.5: shards": (ome_zarr(FLAT, "yx", array={"chunks": (2, 2), "shards": (4, 4)}), Reads(FLAT)),
    "0.2: five axes without names": (
        ome_zarr(STACK[None, None], "tczyx", "0.2", multiscale={"axes": None, "datasets": [{"path": "0"}]}),
        Reads(STACK, ()),
    ),
}


@each_row(TABLE)
def test_a_field_is_honoured_or_refused_by_name(write, expected, tmp_path):
    check_row(write(tmp_path), expected)


@each_export(TABLE)
def test_an_export_keeps_the_size_and_place(write, expected, tmp_path):
    check_exports(write(tmp_path), expected)


def test_an_export_keeps_the_names_and_colours(tmp_path):
    path = exported(fused(tmp_path, ome_zarr(FLAT * (FLAT != 2), "yx", label=DESCRIBED)(tmp_path)), tmp_path)
    described = zarr.open_group(path, mode="r").attrs["ome"]["image-label"]
    assert described["properties"] == DESCRIBED["properties"]
    assert {each["label-value"]: each["rgba"][:3] for each in described["colors"]} == {1: [255, 0, 51], 3: [0, 255, 0]}


def test_the_same_scale_in_another_unit_matches(tmp_path):
    first = ome_zarr(FLAT, "yx", unit="micrometer", scale=(2, 1), translation=(8, 4))(tmp_path / "first")
    second = ome_zarr(FLAT, "yx", "0.4", "nanometer", (2000, 1000), (8000, 4000))(tmp_path / "second")
    assert fused(tmp_path, first, second)["scan"].labels.tolist() == FLAT.tolist()


def test_scales_that_differ_between_experts_are_refused(tmp_path):
    paths = [ome_zarr(FLAT, "yx", unit="micrometer", scale=(size, size))(tmp_path / str(size)) for size in (2, 3)]
    with pytest.warns(match="scales or translations differ"):
        assert list(fused(tmp_path, *paths).failures) == ["scan"]
