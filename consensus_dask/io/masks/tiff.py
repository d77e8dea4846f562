"""TIFF: images and stacks, with the pixel size that ImageJ or OME gives them."""

from fractions import Fraction
from io import BytesIO
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks import WHOLE_TYPES, Mask, Output, Palette, check_size
from consensus_dask.io.masks.colours import colours_from_labels, labels_from_colours, palette_of
from consensus_dask.io.masks.grids import MILLIMETRES_IN, UNITS, Axis, Grid, unit_named
from consensus_dask.io.masks.placement import upright

READABLE = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.MASK)
MIN_INVERTED_BORDER = 0.9  # a mask with this share of its border marked is more likely inverted than so large


def read(url: str) -> list[Mask]:
    """Return the file's one image or stack, as viewers turn it."""
    content = files.read(url)
    with TiffFile(BytesIO(content)) as tiff:
        series = _only_stack(tiff)
        first, page = series[0], series[0].keyframe
        for each in series:
            _check_lossless(each.keyframe, content)
        _check_are_labels(tiff, first)
        check_size((len(series), *first.shape))
        every_page = tiff.pages if tiff.is_imagej else (each for one in series for each in one.pages)
        pages = [each.aspage() for each in every_page if each]
        # tifffile takes ImageJ's pages to lie end to end, which they don't once another program has saved them.
        if len(series) > 1 or (tiff.is_imagej and len(pages) * page.size == first.size):
            shape = (len(series), *first.shape) if len(series) > 1 else first.shape
            pixels = np.stack([each.asarray() for each in pages]).reshape(shape)
        else:
            pixels = first.asarray()
        pixels = _labels_from_samples(pixels, first) if "S" in first.axes else pixels
        if page.photometric == PHOTOMETRIC.MINISWHITE and not tiff.is_imagej:
            _check_not_inverted(pixels)
        if len({np.asarray(each.colormap).tobytes() for each in pages}) > 1:
            raise InputError("its pages differ in their ColorMap")
        if len(orientations := {each.tags.valueof("Orientation") or 1 for each in pages}) > 1:
            raise InputError("its pages differ in their Orientation")
        labels, grid = upright(
            pixels * np.uint8(255) if pixels.dtype == bool else pixels, _grid(tiff), min(orientations)
        )
        if page.photometric != PHOTOMETRIC.PALETTE:
            return [Mask(labels, grid)]
        indices = (labels > 0).astype(np.uint8) if pixels.dtype == bool else labels
        return [Mask(indices, grid, palette=_palette(page, indices))]


def has_palette(url: str) -> bool:
    """Tell whether the file's pixels are indices."""
    with files.opened(url) as stream, TiffFile(stream, name="mask.tif") as tiff:
        return tiff.pages.first.photometric == PHOTOMETRIC.PALETTE


def _only_stack(tiff: TiffFile) -> list[TiffPageSeries]:
    """Return the file's one series, or its pages if each is a series of one shape. Thumbnails don't count."""
    series = [each for each in tiff.series if not each.keyframe.is_reduced] or list(tiff.series)
    if any(each.keyframe.is_mask for each in series[1:]):
        raise InputError("one of its pages is a transparency mask (NewSubfileType): save the labels alone")
    is_stack = not tiff.is_ome and all(each.ndim == 2 and each.shape == series[0].shape for each in series)
    if len(series) > 1 and not is_stack:
        raise InputError(f"it holds {len(series)} series, and a mask is one: save the one that is meant alone")
    pages = series[0].pages if tiff.is_ome else ()
    if any(page is None for page in pages):
        raise InputError("some planes that its OME-XML lists (TiffData) are missing, or lie in other files")
    if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 0) > series[0].size // series[0].keyframe.size:
        raise InputError("some images that its ImageJ description lists are missing")
    return series


def _check_lossless(page: TiffPage, content: bytes) -> None:
    """Refuse a compression that changes pixels. Of those that may, only WebP says in its data whether it did."""
    name = COMPRESSION(page.compression).name
    is_lossy_webp = "WEBP" in name and b"VP8L" not in content[page.dataoffsets[0] : page.dataoffsets[0] + 64]
    if is_lossy_webp or any(codec in name for codec in ("JPEG", "JP2000", "JXR", "LERC")):
        raise InputError(f"its Compression is {name}, which may be lossy and blur labels: save it with LZW or Deflate")


def _check_are_labels(tiff: TiffFile, series: TiffPageSeries) -> None:
    """Refuse pixels that are no grey levels, indices or RGB colours, and axes that are not a stack's."""
    if (photometric := PHOTOMETRIC(series.keyframe.photometric)) not in READABLE:
        name = "CMYK" if photometric == PHOTOMETRIC.SEPARATED else photometric.name
        raise InputError(f"its PhotometricInterpretation is {name}: save it as grey or RGB")
    if "C" in series.axes:
        raise InputError(
            f"it has {series.shape[series.axes.index('C')]} channels (SizeC): save each alone, and name them by "
            "{class}; or, if they are slices, save them as such (axes 'ZYX')"
        )
    if len(series.axes.replace("S", "")) > 3:
        raise InputError(f"it has the axes {series.axes}, but a mask is 2D or 3D: save each time point alone")
    if "cf" in (tiff.imagej_metadata or {}):
        raise InputError("ImageJ has calibrated its values (cf), so they are not as stored: remove the calibration")


def _labels_from_samples(pixels: Array, series: TiffPageSeries) -> Array:
    """Return the labels of pixels with several samples, which must be 8-bit grey or RGB, perhaps with alpha."""
    extra, is_rgb = series.keyframe.extrasamples, series.keyframe.photometric == PHOTOMETRIC.RGB
    if not series.axes.endswith("S") or pixels.dtype != np.uint8:
        raise InputError(
            "its samples could be colours or slices, being in planes (PlanarConfiguration) or not of 8 bits "
            "(BitsPerSample): save colours as 8-bit RGB, and a volume as grey pages (photometric='minisblack')"
        )
    n_extra = pixels.shape[-1] - (3 if is_rgb else 1)
    is_alpha = series.keyframe.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) and any(extra)
    if n_extra == 1 and not is_alpha and pixels[..., -1].min() == pixels[..., -1].max():  # mere padding
        return labels_from_colours(pixels[..., :3]) if is_rgb else pixels[..., 0]
    if n_extra > is_alpha:
        raise InputError("it has an extra sample (ExtraSamples) that is not alpha: save the labels alone")
    if EXTRASAMPLE.ASSOCALPHA in extra and (pixels[..., -1] % 255).any():
        raise InputError("its colours are multiplied by a partial alpha (ExtraSamples): save it opaque")
    return labels_from_colours(pixels)


def _check_not_inverted(pixels: Array) -> None:
    """Refuse a mask in which 0 is white, if its border is not 0. Writers differ on whether they then invert it."""
    border = np.concatenate([pixels[..., [0, -1], :].ravel(), pixels[..., [0, -1]].ravel()])
    if np.count_nonzero(border) >= MIN_INVERTED_BORDER * len(border):
        raise InputError(
            "its PhotometricInterpretation is MINISWHITE (WhiteIsZero), and its border is not 0, so it may be "
            "inverted: save it as MINISBLACK"
        )


def _palette(page: TiffPage, indices: Array) -> Palette:
    """Return a page's ColorMap, which has 16 bits a channel, though some writers fill only the lower 8."""
    wide = np.asarray(page.colormap).T
    colours = np.column_stack([wide >> 8 if wide.max() > 255 else wide, np.full(len(wide), 255)])
    return palette_of(colours.astype(np.uint8), np.bincount(indices.ravel()))


def _grid(tiff: TiffFile) -> Grid:
    """Return the pixel size and origin. A plain resolution is that of a print, so only OME's and ImageJ's count."""
    image = tifffile.xml2dict(tiff.ome_metadata or "")["OME"]["Image"] if tiff.is_ome else {"Pixels": {}}
    ome = (image[0] if isinstance(image, list) else image)["Pixels"]
    imagej = tiff.imagej_metadata or {}
    page = tiff.pages.first
    across, down = page.resolution
    if any(key.startswith("PhysicalSize") for key in ome):
        axes = [_ome_axis(ome, name) for name in "ZYX" if name != "Z" or "T" not in tiff.series[0].axes]
    elif imagej.keys() & {"unit", "xorigin", "yorigin", "zorigin"}:
        sizes = {"z": imagej.get("spacing", 1), "y": 1 / (down or 1), "x": 1 / (across or 1)}
        axes = [
            Axis(
                float(size),
                unit_named(imagej.get(f"{name}unit", imagej.get("unit"))),
                -float(size * imagej.get(f"{name}origin", 0)),
            )
            for name, size in sizes.items()
        ]
        if unit_named(imagej.get("unit")) == "inch":  # ImageJ takes that over from a print
            axes = []
    else:
        places = [page.tags.valueof(name, (0, 1)) for name in ("YPosition", "XPosition")]
        offsets = [
            round(top / (bottom or 1) * dots) for (top, bottom), dots in zip(places, (down, across), strict=True)
        ]
        axes = [Axis(origin=offset) for offset in offsets if any(offsets)]
    return Grid(None, tuple(axes), has_origin=any(axis.origin for axis in axes))


def _ome_axis(pixels: dict[str, Any], name: str) -> Axis:
    """Return one axis of OME's element Pixels. The origin is the first plane's, if that is in a unit of length."""
    if f"PhysicalSize{name}" not in pixels:
        return Axis()
    symbol, planes = pixels.get(f"PhysicalSize{name}Unit", "um"), pixels.get("Plane") or {}
    if (unit := unit_named(symbol)) is None and symbol not in ("pixel", "reference frame"):
        raise InputError(f"its PhysicalSize{name}Unit is {symbol!r}, which is not among {', '.join(UNITS)}")
    planes = sorted(planes, key=lambda each: each.get("TheZ", 0)) if isinstance(planes, list) else [planes]
    plane, scale = planes[0], float(pixels[f"PhysicalSize{name}"])
    factor = MILLIMETRES_IN.get(str(unit_named(plane.get(f"Position{name}Unit"))), 0) / MILLIMETRES_IN.get(str(unit), 1)
    places = np.array([each.get(f"Position{name}", 0) * factor for each in planes])
    if name == "Z" and np.ptp(places) and abs(abs(places - places[0]) / scale - np.arange(len(places))).max() > 0.5:
        raise InputError("its planes' PositionZ are not PhysicalSizeZ apart")
    return Axis(scale, unit, float(places[0]))


def write(output: Output) -> bytes:
    """Return a TIFF that keeps the input's type, colours or palette, resolution and pixel size."""
    settings: dict[str, Any] = {}
    dtype, palette, imagej = None, None, {}
    if output.like:
        with TiffFile(BytesIO(files.read(output.like))) as tiff:
            page = tiff.pages.first
            dtype, palette, imagej = page.dtype, page.colormap, tiff.imagej_metadata or {}
            settings = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    names = "ZYX"[-output.labels.ndim :]
    axes = dict(zip(names, output.grid.last_axes(len(names)), strict=True))
    if (pixels := colours_from_labels(output)) is not None:
        settings["photometric"] = "rgb"
        names += "S"
    else:
        pixels = output.labels_as(dtype or np.uint8, *WHOLE_TYPES)
        keeps_palette = palette is not None and palette.shape[1] == 256**pixels.itemsize and output.are_indices
        settings |= {"photometric": "palette", "colormap": palette} if keeps_palette else {"photometric": "minisblack"}
    if "unit" in imagej and pixels.dtype in (np.uint8, np.uint16, np.float32):  # ImageJ has no wider whole numbers
        settings |= {"imagej": True, "metadata": _imagej_sizes(axes, imagej) | {"axes": names}}
        if axes["X"].unit:
            settings["resolution"] = 1 / axes["X"].scale, 1 / axes["Y"].scale
    elif sizes := _ome_sizes(axes, len(pixels) if "Z" in axes else 1):
        settings |= {"ome": True, "metadata": sizes | {"axes": names}}
    elif output.like and output.grid.has_origin:
        offsets = zip((286, 287), (axes["X"], axes["Y"]), settings["resolution"], strict=True)  # XPosition, YPosition
        fractions = {tag: Fraction(axis.origin / dots).limit_denominator(10**6) for tag, axis, dots in offsets}
        settings["extratags"] = [(tag, "2I", 1, each.as_integer_ratio()) for tag, each in fractions.items() if each > 0]
    stream = BytesIO()
    tifffile.imwrite(stream, pixels, compression="zlib", **settings)
    return stream.getvalue()


def _imagej_sizes(axes: dict[str, Axis], like: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of an ImageJ description that give the units, the slices' distance and the origin."""
    sizes: dict[str, Any] = {key: like[key] for key in ("spacing", "unit") if key in like}
    for name, (scale, unit, origin) in axes.items():
        key = "unit" if name == "X" else f"{name.lower()}unit"
        if unit and (unit != unit_named(like["unit"]) or unit != axes["X"].unit):
            sizes[key] = UNITS[unit][1].replace("µ", "u") if unit != "angstrom" else unit  # the description is ASCII
        sizes |= {f"{name.lower()}origin": -origin / scale} if origin else {}
    return sizes | ({"spacing": axes["Z"].scale} if "Z" in axes else {})


def _ome_sizes(axes: dict[str, Axis], n_planes: int) -> dict[str, Any]:
    """Return the keys of an OME-TIFF's metadata that give the pixel size and origin, for the axes that have a unit."""
    sizes, plane = dict[str, Any](), dict[str, list[object]]()
    for name, (scale, unit, origin) in axes.items():
        if unit in UNITS:
            sizes |= {f"PhysicalSize{name}": abs(scale), f"PhysicalSize{name}Unit": UNITS[unit][1]}
            places = origin + (name == "Z") * scale * np.arange(n_planes)
            plane |= {f"Position{name}": places.tolist(), f"Position{name}Unit": [UNITS[unit][1]] * n_planes}
    return sizes | ({"Plane": plane} if plane and any(axis.origin for axis in axes.values()) else {})
