"""Each field of PNG that changes what a pixel means, where it lies or how large it is."""

import struct
from io import BytesIO

import numpy as np
import png
import pytest
from format_tables import (
    COLOUR_LABELS,
    FLAT,
    LARGE,
    RGB,
    STACK,
    STORED,
    Reads,
    check_exports,
    check_row,
    each_export,
    each_row,
    exported,
    file_of,
    fused,
)
from format_writers import exif, png_file
from PIL import Image

from consensus_dask.io.masks import read_mask_file

COLOURS, AS_COLOURS, PLAIN = RGB[FLAT], Reads(COLOUR_LABELS[FLAT]), Reads(FLAT, size=())
ALPHA, BINARY, WIDE = np.uint8(255) * (FLAT > 0), (FLAT > 0).astype(np.uint8), FLAT * np.uint16(1000)
ON_WHITE = np.where(ALPHA[..., None], COLOURS, 255).astype(np.uint8)
PALETTE = list(map(tuple, RGB.tolist()))
SCALE = b"\x012e-6\x005e-7"  # in metres, across and down


def animated_png():
    first, *more = map(Image.fromarray, STACK)
    first.save(stream := BytesIO(), "PNG", save_all=True, append_images=more)
    return file_of("mask.png", stream.getvalue())


TABLE = {
    "bit depth 1": (png_file(BINARY, bitdepth=1), Reads(ALPHA)),
    "bit depth 2": (png_file(FLAT, bitdepth=2), Reads(FLAT * 85)),
    "bit depth 4": (png_file(FLAT, bitdepth=4), Reads(FLAT * 17)),
    "bit depth 8": (png_file(FLAT), PLAIN),
    "bit depth 16": (png_file(WIDE, bitdepth=16), Reads(WIDE)),
    "truecolour": (png_file(COLOURS), AS_COLOURS),
    "truecolour of greys": (png_file(np.dstack([FLAT] * 3)), PLAIN),
    "truecolour of 16 bits": (png_file(COLOURS * np.uint16(257), bitdepth=16), AS_COLOURS),
    "truecolour of small 16-bit greys": (png_file(np.dstack([FLAT] * 3), bitdepth=16), PLAIN),
    "truecolour that differs in the low byte": (
        png_file(np.dstack([FLAT + np.uint16(514), WIDE * 0, WIDE * 0]), bitdepth=16),
        "bit depth",
    ),
    "grey with alpha": (png_file(np.dstack([np.where(FLAT, FLAT, 9), ALPHA])), PLAIN),
    "grey with alpha of 16 bits": (png_file(np.dstack([WIDE, ALPHA * np.uint16(257)]), bitdepth=16), Reads(WIDE)),
    "truecolour with alpha": (png_file(np.dstack([ON_WHITE, ALPHA])), AS_COLOURS),
    "alpha alone": (png_file(np.dstack([COLOURS * 0, ALPHA])), Reads(BINARY * np.int64(2**24))),
    **{f"PLTE of {bits} bits": (png_file(FLAT, palette=PALETTE, bitdepth=bits), PLAIN) for bits in (2, 4, 8)},
    "PLTE as a suggestion for truecolour": (png_file(COLOURS, {"PLTE": bytes(range(12))}), AS_COLOURS),
    "tRNS of grey": (png_file(np.where(FLAT, FLAT, 9), transparent=9), PLAIN),
    "tRNS of 4-bit grey": (png_file(np.where(FLAT, FLAT, 9), transparent=9, bitdepth=4), Reads(FLAT * 17)),
    "tRNS of 16-bit grey": (png_file(np.where(FLAT, WIDE, 9), transparent=9, bitdepth=16), Reads(WIDE)),
    "tRNS beside the 16-bit label 257": (
        png_file(BINARY * np.uint16(257), transparent=0, bitdepth=16),
        Reads(BINARY * np.uint16(257)),
    ),
    "tRNS of truecolour": (png_file(ON_WHITE, transparent=(255, 255, 255)), AS_COLOURS),
    "tRNS of a colour that is not used": (png_file(COLOURS, transparent=(1, 2, 3)), AS_COLOURS),
    "interlace": (png_file(LARGE, interlace=True), Reads(LARGE)),
    **{f"eXIf orientation {at}": (png_file(STORED[at](FLAT), {"eXIf": exif(at)}), PLAIN) for at in STORED},
    "eXIf after the pixels": (png_file(STORED[6](FLAT), after={"eXIf": exif(6, "<")}), PLAIN),
    "eXIf orientation 9": (png_file(FLAT, {"eXIf": exif(9)}), "Orientation"),
    "eXIf with sCAL": (png_file(STORED[6](FLAT), {"eXIf": exif(6), "sCAL": SCALE}), Reads(FLAT, (2e-3, 5e-4))),
    "acTL": (animated_png(), "acTL"),
    "oFFs in pixels": (
        png_file(FLAT, {"oFFs": struct.pack(">iiB", 7, -2, 0)}),
        Reads(FLAT, origin=(-2, 7), exports=("ome.zarr", "png")),
    ),
    "oFFs in micrometres": (png_file(FLAT, {"oFFs": struct.pack(">iiB", 7, 2, 1)}), "oFFs"),
    "sCAL in metres": (png_file(FLAT, {"sCAL": SCALE}), Reads(FLAT, (5e-4, 2e-3), exports=("tif", "nii", "png"))),
    "sCAL in radians": (png_file(FLAT, {"sCAL": b"\x020.5\x000.5"}), PLAIN),
    "pCAL": (png_file(FLAT, {"pCAL": b"depth\0" + struct.pack(">iiBB", 0, 255, 0, 2) + b"m\x000\x009"}), "pCAL"),
    # These say how to print or show the samples, and leave them as they are.
    "pHYs": (png_file(FLAT, {"pHYs": struct.pack(">IIB", 2835, 2835, 1)}), PLAIN),
    "sBIT": (png_file(FLAT * 17, {"sBIT": b"\4"}), Reads(FLAT * 17)),
    "gAMA": (png_file(COLOURS, gamma=0.3), AS_COLOURS),
    "gAMA with tRNS": (png_file(ON_WHITE, gamma=0.3, transparent=(255, 255, 255)), AS_COLOURS),
    "sRGB": (png_file(COLOURS, {"sRGB": b"\0"}), AS_COLOURS),
    "cICP": (png_file(COLOURS, {"cICP": bytes([9, 16, 0, 1])}), AS_COLOURS),
    "bKGD": (png_file(np.dstack([ON_WHITE, ALPHA]), background=(255, 0, 0)), AS_COLOURS),
}


@each_row(TABLE)
def test_a_field_is_honoured_or_refused_by_name(write, expected, tmp_path):
    check_row(write(tmp_path), expected)


@each_export(TABLE)
def test_an_export_keeps_the_size_and_place(write, expected, tmp_path):
    check_exports(write(tmp_path), expected)


def test_a_palette_gives_each_index_its_colour(tmp_path):
    (mask,) = read_mask_file(str(TABLE["PLTE of 4 bits"][0](tmp_path)))
    assert mask.palette.colours[mask.array].tolist() == COLOUR_LABELS[FLAT].tolist()


def test_a_transparent_index_is_the_ground(tmp_path):
    path = png_file((FLAT + 1) % 4, palette=[(9, 9, 200, 255), (255, 255, 255, 0), (1, 2, 3, 255), (4, 5, 6, 255)])
    labels = fused(tmp_path, path(tmp_path))["scan"].labels
    assert np.array_equal(labels > 0, FLAT > 0) and len(np.unique(labels)) == 4


@pytest.mark.parametrize("unit", [0, 1], ids=["as an aspect ratio", "in metres"])
def test_an_export_keeps_the_chunk_phys(unit, tmp_path):
    stated = struct.pack(">IIB", 2000, 1000, unit)
    path = exported(fused(tmp_path, png_file(FLAT, {"pHYs": stated})(tmp_path)), tmp_path)
    assert dict(png.Reader(bytes=path.read_bytes()).chunks()).get(b"pHYs") == stated
