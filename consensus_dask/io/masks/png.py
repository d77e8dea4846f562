"""PNG: grey levels, palette indices or colours."""

import math
import struct
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile, putchunk

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks import Mask, Output, Palette, check_promise, check_size
from consensus_dask.io.masks.colours import colours_from_labels, labels_from_colours, palette_of
from consensus_dask.io.masks.grids import MILLIMETRES_IN, Axis, Grid
from consensus_dask.io.masks.placement import upright

BIT_DEPTH, COLOUR_TYPE = 24, 25  # the byte offsets of those fields in every PNG
HEADER_END = 33
MAX_METRES = 0.01  # a larger pixel in sCAL is from ITK, which writes its spacing there whatever the unit
GREY, INDEXED = 0, 3  # colour types
METRES, PIXELS = 1, 0  # the unit of the chunk sCAL, and of the chunk oFFs


def read(url: str) -> list[Mask]:
    """Return the file's grey levels or palette indices, or a label for each of its colours, as viewers turn them."""
    content = files.read(url)
    # Unlike Image.open, PngImageFile does not refuse a large mask as a decompression bomb.
    image, chunks = PngImageFile(BytesIO(content)), _chunks(content)
    check_size(image.size)
    check_promise(math.prod(image.size) * content[BIT_DEPTH] // 8, content)
    if image.n_frames > 1:
        raise InputError(f"it is animated (acTL), with {image.n_frames} frames: save a stack as TIFF")
    if b"pCAL" in chunks:
        raise InputError("its values stand for measurements (pCAL), not labels")
    palette = None
    if content[COLOUR_TYPE] == INDEXED:
        pixels, palette = np.asarray(image), _palette(image, chunks)
    elif b"tRNS" in chunks or (content[BIT_DEPTH] == 16 and content[COLOUR_TYPE] != GREY):
        from imagecodecs import png_decode  # Pillow keeps only 8 bits of a colour; libpng also turns tRNS into alpha

        pixels = png_decode(content)
    else:
        pixels = np.asarray(image.convert("L") if image.mode == "1" else image)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if b"eXIf" in chunks else 1
    labels, grid = upright(labels_from_colours(pixels) if pixels.ndim == 3 else pixels, _grid(chunks), orientation or 1)
    return [Mask(labels, grid, palette=palette)]


def has_palette(url: str) -> bool:
    """Tell whether the file's pixels are indices."""
    with files.opened(url) as stream:
        return bool(stream.read(COLOUR_TYPE + 1)[COLOUR_TYPE] == INDEXED)


def _chunks(content: bytes) -> dict[bytes, memoryview]:
    """Return the data of each type of chunk. Pillow passes over some that place or scale the pixels."""
    chunks, start = {}, 8
    while start + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, start)
        chunks[name] = memoryview(content)[start + 8 : start + 8 + length]
        start += length + 12
    return chunks


def _palette(image: PngImageFile, chunks: dict[bytes, memoryview]) -> Palette:
    """Return the colours, with their opacity. A palette that is too short goes on in black, as viewers show it."""
    colours: Array = np.tile(np.array([0, 0, 0, 255], np.uint8), (256, 1))
    stated, opacity = np.reshape(chunks.get(b"PLTE", ()), (-1, 3)), chunks.get(b"tRNS", ())
    colours[: len(stated), :3], colours[: len(opacity), 3] = stated, opacity
    return palette_of(colours, np.array(image.histogram()))


def _grid(chunks: dict[bytes, memoryview]) -> Grid:
    """Return the pixel size of sCAL and the offset of oFFs. The resolution in pHYs is that of a print."""
    left, top, offset_unit = struct.unpack(">iiB", chunks[b"oFFs"]) if b"oFFs" in chunks else (0, 0, PIXELS)
    if offset_unit != PIXELS and (left or top):
        raise InputError("it has an offset on a printed page (oFFs), which can't be placed: save it without")
    scale = bytes(chunks.get(b"sCAL", b""))
    sizes = [float(size) for size in scale[1:].split(b"\0")][::-1] if scale and scale[0] == METRES else [1.0, 1.0]
    unit = "meter" if max(sizes) < MAX_METRES else None
    axes = tuple(Axis(size, unit, size * offset) for size, offset in zip(sizes, (top, left), strict=True))
    return Grid(None, axes, has_origin=bool(left or top)) if sizes != [1, 1] or left or top else Grid()


def write(output: Output) -> bytes:
    """Return a PNG that keeps the input's colours or palette, its 16 bits and its resolution."""
    if output.labels.ndim != 2:
        raise InputError("it is a volume, which PNG can't hold: choose another --format")
    content = files.read(output.like) if output.like else b""
    like = PngImageFile(BytesIO(content)) if content else None
    is_transparent = like is not None and like.mode == "RGBA" and like.getchannel("A").histogram()[0] > 0
    pixels = colours_from_labels(output, is_transparent)
    if pixels is None:
        pixels = output.labels_as(np.uint16 if like and like.mode == "I;16" else np.uint8, np.uint16)
    image, stream, transparency = Image.fromarray(pixels), BytesIO(), None
    palette = (like.getpalette() or []) if like and like.mode == "P" and output.are_indices else []
    if like and image.mode == "L" and 3 * int(pixels.max()) < len(palette):
        image.putpalette(palette)
        transparency = like.info.get("transparency")
    image.save(stream, "PNG", transparency=transparency)
    with_header = BytesIO()
    with_header.write(stream.getvalue()[:HEADER_END])
    for name, data in _geometry_chunks(output.grid, _chunks(content)).items():  # which Pillow would not save
        putchunk(with_header, name, data)
    return with_header.getvalue() + stream.getvalue()[HEADER_END:]


def _geometry_chunks(grid: Grid, like: dict[bytes, memoryview]) -> dict[bytes, bytes]:
    """Return the chunks that give the pixel size and the offset, and any others of that sort that the input has."""
    chunks = {name: bytes(data) for name, data in like.items() if name in (b"pHYs", b"sCAL")}
    axes = grid.last_axes(2)[::-1]
    metres = [abs(axis.scale) * MILLIMETRES_IN.get(str(axis.unit), 0) / 1000 for axis in axes]
    if min(metres) > 0 and max(metres) < MAX_METRES:
        chunks[b"sCAL"] = bytes([METRES]) + "{:.9g}\0{:.9g}".format(*metres).encode()
    if b"oFFs" in like:
        chunks[b"oFFs"] = struct.pack(">iiB", *(round(axis.origin / axis.scale) for axis in axes), PIXELS)
    return chunks
