"""Each field of TIFF and OME-TIFF that changes what a pixel means, where it lies or how large it is.

A row has a file, and what must be read from it or the word that its refusal must have. The other formats' tables are in
test_png_fields.py, test_volume_fields.py, test_zarr_fields.py and test_dicom_fields.py.
"""

from functools import partial

import imagecodecs
import numpy as np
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
)
from format_writers import element, ome_tiff, pillow_tiff, tiff_file

from consensus_dask.io.masks import read_mask_file

COLOURS, AS_COLOURS, PLAIN = RGB[FLAT], Reads(COLOUR_LABELS[FLAT]), Reads(FLAT, size=())
ALPHA, BINARY, WIDE = np.uint8(255) * (FLAT > 0), (FLAT > 0).astype(np.uint8), FLAT * np.uint16(1000)
ON_WHITE = np.where(ALPHA[..., None], COLOURS, 255).astype(np.uint8)


def compressed(code, encode, pixels=LARGE * 60, **options):
    return tiff_file(pixels, Compression=code, encode=partial(encode, **options))


def imagej(pages, tags=None, **keys):
    """A file as ImageJ saves it, with 4 pixels a unit across and 2 down."""
    text = "".join(f"{key}={value}\n" for key, value in ({"ImageJ": "1.54f", "images": len(pages)} | keys).items())
    return tiff_file(*pages, ImageDescription=text, XResolution=4.0, YResolution=2.0, ResolutionUnit=1, **tags or {})


def colour_map(colours):
    return np.pad(colours, [(0, 256 - len(colours)), (0, 0)]).T * np.uint16(257)


LOSSLESS = Reads(LARGE * 60)
TIFF = {
    **{f"Orientation {at}": (tiff_file(STORED[at](FLAT), Orientation=at), PLAIN) for at in STORED},
    "Orientation of colours": (tiff_file(STORED[6](COLOURS), Orientation=6), AS_COLOURS),
    "Orientation of a stack": (tiff_file(*map(STORED[8], STACK), Orientation=8), Reads(STACK)),
    "Orientation of the last page alone": (
        tiff_file(*STACK[:2], (STORED[3](STACK[2]), {"Orientation": 3})),
        Reads(STACK, or_refused="Orientation"),
    ),
    "Orientation 9": (tiff_file(FLAT, Orientation=9), "Orientation"),
    "BitsPerSample 1": (tiff_file(BINARY, BitsPerSample=1), Reads(ALPHA)),
    "BitsPerSample 4": (tiff_file(FLAT, BitsPerSample=4), PLAIN),
    "BitsPerSample 16": (tiff_file(WIDE), Reads(WIDE)),
    "BitsPerSample 16 of colours": (
        tiff_file(COLOURS * np.uint16(257)),
        Reads(AS_COLOURS.pixels, or_refused="BitsPerSample"),
    ),
    "FillOrder 2": (tiff_file(BINARY, BitsPerSample=1, FillOrder=2), Reads(ALPHA)),
    "SampleFormat signed": (tiff_file(-FLAT.astype("i2")), Reads(-FLAT.astype("i2"))),
    "SampleFormat float": (tiff_file(FLAT.astype("f4")), PLAIN),
    "Photometric WhiteIsZero on a ground of 0": (tiff_file(FLAT, Photometric=0), PLAIN),
    "Photometric WhiteIsZero on a black ground": (
        tiff_file(255 - FLAT, Photometric=0),
        Reads(FLAT, or_refused="Photometric"),
    ),
    "Photometric RGB": (tiff_file(COLOURS), AS_COLOURS),
    "Photometric palette": (tiff_file(FLAT, Photometric=3, ColorMap=colour_map(RGB)), PLAIN),
    "ColorMap that differs between pages": (
        tiff_file(FLAT, (3 - FLAT, {"ColorMap": colour_map(RGB[::-1])}), Photometric=3, ColorMap=colour_map(RGB)),
        Reads(np.stack([FLAT, FLAT]), or_refused="ColorMap"),
    ),
    "Photometric mask": (tiff_file(BINARY, BitsPerSample=1, Photometric=4, NewSubfileType=4), Reads(ALPHA)),
    "Photometric CMYK": (tiff_file(np.dstack([COLOURS, ALPHA]), Photometric=5), "CMYK"),
    "Photometric YCbCr": (tiff_file(COLOURS, Photometric=6), "YCbCr"),
    "Photometric CIELab": (tiff_file(COLOURS, Photometric=8), "CIELab"),
    "ExtraSamples unspecified": (tiff_file(np.dstack([COLOURS, FLAT]), ExtraSamples=0), "ExtraSamples"),
    "ExtraSamples as padding": (tiff_file(np.dstack([COLOURS, FLAT * 0]), ExtraSamples=0), AS_COLOURS),
    "ExtraSamples associated alpha": (tiff_file(np.dstack([COLOURS, ALPHA]), ExtraSamples=1), AS_COLOURS),
    "ExtraSamples partial associated alpha": (
        tiff_file(np.dstack([COLOURS // 2, ALPHA // 2]), ExtraSamples=1),
        "ExtraSamples",
    ),
    "ExtraSamples unassociated alpha": (tiff_file(np.dstack([ON_WHITE, ALPHA]), ExtraSamples=2), AS_COLOURS),
    "ExtraSamples alpha of grey": (tiff_file(np.dstack([FLAT | ~ALPHA, ALPHA]), ExtraSamples=2), PLAIN),
    "ExtraSamples two beside grey": (tiff_file(COLOURS, Photometric=1, ExtraSamples=[0, 0]), "ExtraSamples"),
    **{
        f"Compression {name}": (pillow_tiff(LARGE, compression=name), Reads(LARGE))
        for name in ("packbits", "tiff_lzw", "tiff_adobe_deflate")
    },
    **{
        f"Compression {name}": (pillow_tiff(FLAT > 0, compression=name), Reads(ALPHA))
        for name in ("tiff_ccitt", "group3", "group4")
    },
    "Compression Zstandard": (compressed(50000, imagecodecs.zstd_encode), LOSSLESS),
    "Compression JPEG": (pillow_tiff(LARGE, compression="jpeg"), "JPEG"),
    "Compression lossless WebP": (
        compressed(50001, imagecodecs.webp_encode, RGB[LARGE], lossless=True),
        Reads(COLOUR_LABELS[LARGE]),
    ),
    "Compression lossy WebP": (
        compressed(50001, imagecodecs.webp_encode, RGB[LARGE], level=50, lossless=False),
        "WebP",
    ),
    "Compression lossless JPEG 2000": (compressed(34712, imagecodecs.jpeg2k_encode, reversible=True), "2000"),
    "Compression lossy JPEG 2000": (compressed(34712, imagecodecs.jpeg2k_encode, level=30, reversible=False), "2000"),
    "Compression reversible JPEG 2000 cut short": (
        compressed(34712, imagecodecs.jpeg2k_encode, LARGE, level=50, reversible=True),
        Reads(LARGE, or_refused="2000"),
    ),
    "Compression lossless JPEG XL": (
        compressed(50002, imagecodecs.jpegxl_encode, lossless=True),
        Reads(LARGE * 60, or_refused="Compression"),
    ),
    "Compression lossless LERC": (compressed(34887, imagecodecs.lerc_encode), Reads(LARGE * 60, or_refused="LERC")),
    "Compression lossy LERC": (compressed(34887, imagecodecs.lerc_encode, LARGE, level=1), "LERC"),
    "Compression that is unknown": (tiff_file(FLAT, Compression=12345), "Compression"),
    "Predictor": (tiff_file(WIDE, Compression=8, Predictor=2), Reads(WIDE)),
    "PlanarConfiguration 2": (
        tiff_file(COLOURS, PlanarConfiguration=2),
        Reads(AS_COLOURS.pixels, or_refused="PlanarConfiguration"),
    ),
    "RowsPerStrip": (tiff_file(LARGE, RowsPerStrip=5), Reads(LARGE)),
    "tiles": (tiff_file(LARGE, TileWidth=16, TileLength=16), Reads(LARGE)),
    "byte order": (tiff_file(WIDE, order=">"), Reads(WIDE)),
    "BigTIFF": (tiff_file(*STACK, big=True), Reads(STACK)),
    "pages": (pillow_tiff(*STACK), Reads(STACK)),
    "series of two shapes": (tiff_file(FLAT, LARGE), "series"),
    "pages of two compressions": (
        tiff_file(STACK[0], (STACK[1], {"Compression": 8}), STACK[2]),
        Reads(STACK, or_refused="series"),
    ),
    "NewSubfileType pyramid": (tiff_file(LARGE, (LARGE[::2, ::2], {"NewSubfileType": 1})), Reads(LARGE)),
    "NewSubfileType thumbnail first": (tiff_file((FLAT, {"NewSubfileType": 1}), LARGE), Reads(LARGE)),
    "NewSubfileType transparency mask": (
        tiff_file(FLAT, (BINARY, {"NewSubfileType": 4, "Photometric": 4, "BitsPerSample": 1})),
        Reads(FLAT, or_refused="SubfileType"),
    ),
    "XResolution of a print": (tiff_file(FLAT, XResolution=72.0, YResolution=72.0, ResolutionUnit=2), PLAIN),
    "XPosition and YPosition": (
        tiff_file(FLAT, XResolution=10.0, YResolution=20.0, XPosition=0.7, YPosition=0.1),
        Reads(FLAT, origin=(2, 7), exports=("ome.zarr", "tif")),
    ),
    "ImageJ unit": (imagej([FLAT], unit="micron"), Reads(FLAT, (5e-4, 2.5e-4), exports=("tif", "png"))),
    "ImageJ unit with an escape": (imagej([FLAT], unit=r"\u00B5m"), Reads(FLAT, (5e-4, 2.5e-4))),
    "ImageJ unit pixel": (imagej([FLAT], unit="pixel"), PLAIN),
    "ImageJ yunit": (imagej([FLAT], unit="um", yunit="mm"), Reads(FLAT, (0.5, 2.5e-4), exports=("tif", "nrrd"))),
    "ImageJ spacing": (imagej(STACK, slices=3, unit="um", spacing=3), Reads(STACK, (3e-3, 5e-4, 2.5e-4))),
    "ImageJ zunit": (
        imagej(STACK, slices=3, unit="um", zunit="nm", spacing=50),
        Reads(STACK, (5e-5, 5e-4, 2.5e-4), exports=("tif", "nii.gz", "ome.zarr")),
    ),
    "ImageJ origin": (
        imagej(STACK, slices=3, unit="mm", spacing=3, xorigin=8, yorigin=-2, zorigin=1),
        Reads(STACK, (3, 0.5, 0.25), (-3, 1, -2), exports=("tif", "mha")),
    ),
    "ImageJ origin with no unit": (
        imagej([FLAT], xorigin=8, yorigin=-2),
        Reads(FLAT, origin=(1, -2), or_refused="origin"),
    ),
    "ImageJ unit with Orientation": (
        imagej([STORED[6](FLAT)], {"Orientation": 6}, unit="mm"),
        Reads(FLAT, (0.25, 0.5), exports=("tif",)),
    ),
    "ImageJ inverting table": (imagej([255 - FLAT], {"Photometric": 0}), Reads(255 - FLAT)),
    "ImageJ description kept by another writer": (
        pillow_tiff(*STACK, description="ImageJ=1.54f\nimages=3\nslices=3\n"),
        Reads(STACK, or_refused="ImageJ"),
    ),
    "ImageJ pages that lie apart": (imagej(STACK, {"gap": b"\7" * 8}, slices=3), Reads(STACK, or_refused="ImageJ")),
    "ImageJ unit that is rare": (imagej([FLAT], unit="ft"), Reads(FLAT, (152.4, 76.2), or_refused="unit")),
    "ImageJ channels": (imagej(STACK, channels=3), "channels"),
    "ImageJ slices and frames": (imagej([*STACK, *STACK], slices=3, frames=2, hyperstack="true"), "time"),
    "ImageJ images that are missing": (imagej(STACK[:2], images=30, slices=30), "images"),
    "ImageJ calibration": (imagej([WIDE], cf=0, c0=-32768, c1=1), "cf"),
}


def planes(*depths, order=(0, 1, 2)):
    """Elements that put each slice at one of some depths, in micrometres."""
    where = {f"Position{name}Unit": "µm" for name in "XYZ"} | {"PositionX": 100, "PositionY": -40, "TheC": 0, "TheT": 0}
    return "<TiffData/>" + "".join(element("Plane", TheZ=at, PositionZ=depths[at], **where) for at in order)


def tiff_data(*slices):
    return "".join(element("TiffData", IFD=at, FirstZ=z, PlaneCount=1) for at, z in enumerate(slices))


SIZES, IN_MILLIMETRES = {"PhysicalSizeZ": 3, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}, (3e-3, 5e-4, 2.5e-4)
ELSEWHERE = element("TiffData", element("UUID", "urn:uuid:1", FileName="other.ome.tif"), FirstZ=2, IFD=0, PlaneCount=1)
OME_TIFF = {
    "no PhysicalSize": (ome_tiff(STACK), Reads(STACK, ())),
    "PhysicalSize": (ome_tiff(STACK, **SIZES), Reads(STACK, IN_MILLIMETRES, exports=("tif", "nrrd"))),
    "PhysicalSize of two axes in three": (
        ome_tiff(STACK, PhysicalSizeY=2, PhysicalSizeX=1),
        Reads(STACK, (2e-3, 1e-3), exports=("tif", "ome.zarr")),
    ),
    "PhysicalSizeUnit": (
        ome_tiff(STACK, **SIZES, PhysicalSizeZUnit="mm", PhysicalSizeYUnit="nm", PhysicalSizeXUnit="Å"),
        Reads(STACK, (3, 5e-7, 2.5e-8), exports=("tif", "ome.zarr")),
    ),
    **{
        f"PhysicalSizeUnit {unit}": (
            ome_tiff(FLAT[None], PhysicalSizeX=2, PhysicalSizeXUnit=unit),
            Reads(FLAT, (2 * size,), or_refused=word),
        )
        for unit, size, word in [
            ("cm", 10, None),
            ("m", 1e3, None),
            ("in", 25.4, None),
            ("ft", 304.8, "Unit"),
            ("Mm", 1e9, "Unit"),
        ]
    },
    "PhysicalSizeUnit pixel": (ome_tiff(FLAT[None], PhysicalSizeX=1, PhysicalSizeXUnit="pixel"), PLAIN),
    "Position": (
        ome_tiff(STACK, planes(6, 9, 12), **SIZES),
        Reads(STACK, IN_MILLIMETRES, (6e-3, -0.04, 0.1), exports=("tif", "ome.zarr", "nii")),
    ),
    "Position of planes listed backwards": (
        ome_tiff(STACK, planes(6, 9, 12, order=(2, 1, 0)), **SIZES),
        Reads(STACK, IN_MILLIMETRES, (6e-3, -0.04, 0.1)),
    ),
    "Position at uneven depths": (ome_tiff(STACK, planes(6, 9, 30), **SIZES), "Position"),
    "TiffData in another order": (ome_tiff(STACK[[2, 0, 1]], tiff_data(2, 0, 1)), Reads(STACK)),
    "TiffData that skips a plane": (ome_tiff(STACK[:2], tiff_data(0, 2), SizeZ=3), "missing"),
    "TiffData without the first plane": (ome_tiff(STACK[:2], tiff_data(1, 2), SizeZ=3), "missing"),
    "TiffData in another file": (ome_tiff(STACK[:2], tiff_data(0, 1) + ELSEWHERE, SizeZ=3), "TiffData"),
    "SizeZ past the last page": (ome_tiff(STACK[:2], SizeZ=3), "missing"),
    "several images": (ome_tiff(STACK[:2], tiff_data(0), n_images=2, SizeZ=1), "series"),
    "SizeC": (ome_tiff(STACK, SizeZ=1, SizeC=3), "SizeC"),
    "SizeC of colours": (ome_tiff(COLOURS[None], SizeC=3, Interleaved="true"), AS_COLOURS),
    "SizeT of volumes": (ome_tiff(np.tile(STACK, (2, 1, 1)), SizeZ=3, SizeT=2), "time"),
    "SizeT is no depth": (
        ome_tiff(STACK, SizeZ=1, SizeT=3, **SIZES),
        Reads(STACK, IN_MILLIMETRES[1:], or_refused="time"),
    ),
    "DimensionOrder": (ome_tiff(STACK, DimensionOrder="XYCTZ"), Reads(STACK)),
    "BigEndian": (ome_tiff(WIDE[None], tags={"order": ">"}, BigEndian="true"), Reads(WIDE)),
}
TABLE = {
    f"{name}: {field}": row
    for name, rows in {"TIFF": TIFF, "OME-TIFF": OME_TIFF}.items()
    for field, row in rows.items()
}


@each_row(TABLE)
def test_a_field_is_honoured_or_refused_by_name(write, expected, tmp_path):
    check_row(write(tmp_path), expected)


@each_export(TABLE)
def test_an_export_keeps_the_size_and_place(write, expected, tmp_path):
    check_exports(write(tmp_path), expected)


def test_a_palette_gives_each_index_its_colour(tmp_path):
    (mask,) = read_mask_file(str(TIFF["Photometric palette"][0](tmp_path)))
    assert mask.palette.colours[mask.array].tolist() == COLOUR_LABELS[FLAT].tolist()
