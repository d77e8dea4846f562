"""The formats of masks. Each is one file, and one row of `options.formats.MASK_FORMATS`.

A format's file has `read(url)`, which returns a list of `Mask`, and `write(output)`, which returns the file's content.
A format that is a folder has `write_folder(output, folder)` in its place, which returns the files' checksums.
"""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple, Protocol, cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import DTypeLike

from consensus_dask.core.types import Array, LazyOrArray
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks.grids import Grid
from consensus_dask.io.stamps import Checksums, checksum
from consensus_dask.options.formats import MASK_FORMAT_OF, ZARR_MASKS, Format, suffix_of
from consensus_dask.segmentation.legend import Segment, colour_name
from consensus_dask.segmentation.regions.runs import find_runs

MAX_PIXELS = 2**31  # of a mask that is read or written whole
# A larger Zarr array stays on disk and is fused in tiles. Tiles bound the memory, and cost a second pass.
MAX_UNTILED_PIXELS = 2**25
MAX_DEFLATE_RATIO = 1032  # the most that gzip's and PNG's compression can shrink anything
WHOLE_TYPES = (np.uint8, np.uint16, np.int32, np.int64, np.uint64)  # in the order in which a writer tries them


class Palette(NamedTuple):
    """The label of each index's colour, as `colours` numbers them, and the indices that a mask has."""

    colours: Array
    used: list[int]
    transparent: list[int]


class Mask(NamedTuple):
    """One expert's labels, where their pixels lie, and what their file says that the values stand for.

    Where classes overlap, `array` is the first layer, and `more_layers` has the others.
    """

    array: LazyOrArray
    grid: Grid = Grid()
    segments: tuple[Segment, ...] = ()
    more_layers: tuple[Array, ...] = ()
    palette: Palette | None = None

    @property
    def layers(self) -> list[LazyOrArray]:
        return [self.array, *self.more_layers]

    def with_layers(self, layers: Sequence[LazyOrArray]) -> Mask:
        """Return the same mask with other pixels."""
        return self._replace(array=layers[0], more_layers=tuple(layers[1:]))


class Output(NamedTuple):
    """A consensus that is to be written, or as float32 its soft labels for one class.

    `inputs` are those in the same format, and the output keeps the look of the first. Only the labels of classes can
    stand for colours, and only those that `are_indices` keep a palette. `legend` has what is known of the classes, and
    `layers` the consensus where they overlap.
    """

    name: str
    labels: LazyOrArray
    suffix: str
    is_classes: bool
    grid: Grid
    inputs: Sequence[str] = ()
    are_indices: bool = True
    legend: Sequence[Segment] = ()
    layers: Sequence[Array] = ()

    @property
    def like(self) -> str | None:
        """The input file whose type, palette and header the output copies, if there is one."""
        return next(iter(self.inputs), None)

    def segments(self) -> list[Segment]:
        """Return a named segment for each class of the legend, and for each other value in the layers but 0."""
        found = {segment.value: segment for segment in self.legend if segment.value}
        for number, layer in enumerate(self.layers or [self.labels]):
            for value in filter(None, np.unique(find_runs([layer], [self.name]).values).tolist()):
                found[value] = replace(found.get(value, Segment(value)), layer=number)
        default = "{}" if self.is_classes else "Segment_{}"
        return [
            replace(
                each,
                name=each.name or colour_name(value) or default.format(value),
                colour=each.colour or colour_name(value),
            )
            for value, each in sorted(found.items())
        ]

    def labels_as(self, *types: DTypeLike) -> Array:
        """Return the labels in the first of these whole-number types that holds them all. Soft labels stay float32."""
        if self.labels.dtype.kind == "f":
            return np.asarray(self.labels)
        lowest, highest = int(self.labels.min()), int(self.labels.max())
        for dtype in (np.dtype(each) for each in types):
            if dtype.kind in "iu" and np.iinfo(dtype.name).min <= lowest and highest <= np.iinfo(dtype.name).max:
                return np.asarray(self.labels).astype(dtype)
        raise InputError(f"its labels, from {lowest} to {highest}, don't fit in {self.suffix}: choose another --format")


class MaskFormat(Protocol):
    """What a format's file offers."""

    def read(self, url: str) -> list[Mask]: ...

    def read_segments(self, url: str) -> Sequence[Segment]: ...

    def has_palette(self, url: str) -> bool: ...

    def write(self, output: Output) -> bytes: ...

    def write_folder(self, output: Output, folder: str) -> Checksums: ...


def load_format(row: Format) -> MaskFormat:
    """Import a format's file, and with it the library that it needs."""
    return cast(MaskFormat, import_module(f"{__name__}.{row.module}"))


def read_mask_file(url: str) -> list[Mask]:
    """Return the masks in a file. A folder with no known suffix is taken for Zarr. Any error names the file."""
    suffix = suffix_of(url)
    if suffix in (".jpg", ".jpeg"):
        raise InputError(f"{url} is a JPEG, and lossy files blur labels: save masks as PNG")
    if suffix not in MASK_FORMAT_OF and files.kind_of(url) != "directory":
        raise InputError(f"{url} is in no format that masks are read from: {', '.join(MASK_FORMAT_OF)}")
    reader = load_format(MASK_FORMAT_OF.get(suffix, ZARR_MASKS))
    with files.reading(url):
        return reader.read(url)


def read_segments(url: str) -> Sequence[Segment]:
    """Return the classes that a file declares, without reading its pixels."""
    reader = load_format(MASK_FORMAT_OF.get(suffix_of(url), ZARR_MASKS))
    with files.reading(url):
        is_readable = suffix_of(url) in MASK_FORMAT_OF or files.kind_of(url) == "directory"
        return reader.read_segments(url) if is_readable and hasattr(reader, "read_segments") else ()


def has_palette(url: str) -> bool:
    """Tell whether a file's pixels are indices of colours, without reading them."""
    reader = load_format(MASK_FORMAT_OF.get(suffix_of(url), ZARR_MASKS))
    with files.reading(url):
        return hasattr(reader, "has_palette") and reader.has_palette(url)


def labels_digest(labels: Array) -> str:
    """Return a digest of a mask's values, whatever their type and however its file is compressed."""
    runs = find_runs([labels], ["the mask"])
    return checksum(runs.start.tobytes() + runs.values.astype(np.int64).tobytes())


def check_size(shape: Sequence[int]) -> None:
    """Refuse a shape that is too large to read whole."""
    if math.prod(map(int, shape)) > MAX_PIXELS:
        raise InputError(f"it declares the shape {shape}, too large to read whole; as Zarr it would be fused in tiles")


def in_memory(array: LazyOrArray) -> Array:
    """Return an array that may be on disk as a NumPy array, unless it is too large."""
    check_size(array.shape)
    return np.asarray(array)


def check_promise(pixel_bytes: int, content: bytes, deflated: bool = True) -> None:
    """Refuse a header that promises more than its file can hold, before a library makes room for it all."""
    if pixel_bytes > len(content) * (MAX_DEFLATE_RATIO if deflated else 1):
        raise InputError(f"its header promises {pixel_bytes:,} bytes of pixels, more than the file can hold")
