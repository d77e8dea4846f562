"""Zarr arrays and OME-Zarr images. Labels are written as an OME-Zarr 0.5 label image, with a pyramid."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import zarr

from consensus_dask.core.types import LazyOrArray, Shape
from consensus_dask.core.views import LazySlice
from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks import MAX_UNTILED_PIXELS, Mask, Output, in_memory
from consensus_dask.io.masks.grids import Axis, Grid, unit_named
from consensus_dask.io.stamps import Checksums, checksum
from consensus_dask.io.zarr_arrays import (
    METADATA,
    NewArray,
    StoredArray,
    WriteBlocks,
    group_metadata,
    open_zarr,
    write_arrays,
)
from consensus_dask.model.classes import MAX_CLASSES
from consensus_dask.segmentation.legend import Segment, channels_of, hex_colour

SMALLEST_LEVEL = 1024  # levels are added until no axis is longer, so that a viewer opens the last at once
SHORTEST_HALVED = 64  # a shorter axis, such as the depth of a thin stack, keeps its length
CHUNK_SIDE = {2: 1024, 3: 128}  # by the number of axes: one or two million pixels a chunk
LETTERS = {"time": "t", "channel": "c"}  # by an axis's type
NAME_KEYS = ("name", "label-name", "class")  # the standard leaves a label's properties free
OmeMetadata = dict[str, Any]
Node = Any  # an array or a group


def read(url: str) -> list[Mask]:
    """Return an array, or the finest level of an OME-Zarr's labels. A large one stays on disk."""
    return [read_node(_find_labels(open_zarr(url)))]


def read_segments(url: str) -> tuple[Segment, ...]:
    """Return the classes that an OME-Zarr's labels list."""
    return _segments(_ome(_find_labels(open_zarr(url))))


def _ome(node: Node) -> OmeMetadata:
    """Return a node's OME metadata, which before version 0.5 are its attributes themselves."""
    return cast(OmeMetadata, node.attrs.get("ome", node.attrs))


def _find_labels(node: Node) -> Node:
    """Return the node that has the mask: the one below `labels/` if there is one, and otherwise the node itself."""
    if isinstance(node, zarr.Array) or "image-label" in _ome(node):
        return node
    if "bioformats2raw.layout" in _ome(node) and "1" not in node:
        return _find_labels(node["0"])
    group = node if "labels" in _ome(node) else node.get("labels")
    if not isinstance(group, zarr.Group):
        return node
    names = _ome(group).get("labels") or sorted(group.group_keys())
    if len(names) > 1:
        raise InputError(f"it has several masks under labels/ ({listed(names)}): name one, or use labels/{{class}}")
    return group[names[0]] if names else node


def read_node(node: Node) -> Mask:
    """Return an array or an OME-Zarr image, with its axes in the order z, y, x, and without others of length 1."""
    ome = _ome(node) if isinstance(node, zarr.Group) else {}
    if isinstance(node, zarr.Group) and "multiscales" not in ome:
        raise InputError("it is a Zarr group, but not an OME-Zarr image: name an array in it")
    array = cast(LazyOrArray, node)[ome["multiscales"][0]["datasets"][0]["path"]] if ome else node
    names = _axis_names(ome, array.ndim)
    grid = grid_from_metadata(ome) if ome else Grid()
    for axis, length in zip(ome["multiscales"][0].get("axes", ()) if ome else (), array.shape, strict=False):
        if length > 1 and isinstance(axis, dict) and axis.get("type") not in (None, "space", *LETTERS):
            raise InputError(f"among its axes is {axis['name']!r}, of the type {axis['type']!r}, which a mask has not")
    if "c" in names and array.shape[names.index("c")] > 1:
        raise InputError(f"its axes have {array.shape[names.index('c')]} channels, so it is an image, and no label map")
    order = sorted(range(array.ndim), key=lambda at: "tczyx".index(names[at])) if names else list(range(array.ndim))
    if order != sorted(order):
        array = in_memory(array).transpose(order)
        grid = grid._replace(axes=tuple(grid.axes[at] for at in order if grid.axes))
    single_axes = 0
    while array.ndim - single_axes > 2 and array.shape[single_axes] == 1:  # OME's axes of time, channel and depth
        single_axes += 1
    if array.ndim - single_axes > 3:
        raise InputError(f"its axes have the lengths {array.shape}, but a mask is 2D or 3D: save each time point alone")
    layer = LazySlice(array, (0,) * single_axes)
    return Mask(layer if math.prod(array.shape) > MAX_UNTILED_PIXELS else layer[...], grid, _segments(ome))


def _axis_names(ome: OmeMetadata, ndim: int) -> list[str]:
    """Return a letter of "tczyx" for each axis, or none if they have other names. Before 0.3 there are five."""
    axes = ome["multiscales"][0].get("axes", "tczyx"[-ndim:] * (ndim == 5)) if ome else []
    names = [axis if isinstance(axis, str) else LETTERS.get(axis.get("type"), axis["name"].lower()) for axis in axes]
    if "c" in names and not set(names) <= set("tczyx"):
        spatial = iter("zyx"[-sum(name not in ("t", "c") for name in names) :])
        names = [name if name in ("t", "c") else next(spatial) for name in names]
    return names if len(names) == ndim and set(names) <= set("tczyx") else []


def _segments(ome: OmeMetadata) -> tuple[Segment, ...]:
    """Return the labels that have a colour or a name. Names that repeat describe objects, and are no classes."""
    described = ome.get("image-label") or {}
    colours = {
        each["label-value"]: hex_colour(each["rgba"]) for each in described.get("colors") or () if each.get("rgba")
    }
    names = {
        each["label-value"]: str(name)
        for each in described.get("properties") or ()
        if (name := next(filter(None, map(each.get, NAME_KEYS)), None))
    }
    names = names if len(set(names.values())) == len(names) <= MAX_CLASSES else {}
    return tuple(Segment(int(value), names.get(value, ""), colours.get(value, "")) for value in names | colours)


def grid_from_metadata(ome: OmeMetadata) -> Grid:
    """Return the grid of an OME-Zarr's finest level. Versions before 0.4 have none."""
    multiscale = ome["multiscales"][0]
    steps = [
        step for part in (multiscale["datasets"][0], multiscale) for step in part.get("coordinateTransformations") or []
    ]
    if not steps:
        return Grid()
    if "axes" not in multiscale or any(
        step["type"] != "identity" and step["type"] not in step.keys() & {"scale", "translation"} for step in steps
    ):
        raise InputError("its coordinateTransformations are not a scale and a translation as in OME-Zarr 0.4 and 0.5")
    scale, origin = np.ones(len(multiscale["axes"])), np.zeros(len(multiscale["axes"]))
    for step in steps:
        scale, origin = scale * step.get("scale", 1), origin * step.get("scale", 1) + step.get("translation", 0)
    units = [axis.get("unit") if axis.get("type") == "space" else None for axis in multiscale["axes"]]
    axes = tuple(
        map(Axis, scale.tolist(), (unit and (unit_named(unit) or unit) for unit in units), origin.tolist(), strict=True)
    )
    return Grid(None, axes, has_origin=any(axis != Axis() for axis in axes))


def write_folder(output: Output, folder: str) -> Checksums:
    """Write an OME-Zarr where that is asked for or the input is one, and otherwise a plain array."""
    if output.suffix != ".ome.zarr" and not (output.like and _is_group(output.like)):
        return write_arrays(folder, {"": image_array(output.labels)})
    checksums = write_pyramid(folder, output.labels, {})
    ome = ome_metadata(output.name, output.labels.shape, output.grid, output.legend)
    if output.labels.dtype.kind == "f":  # a viewer must not take soft labels for ids
        del ome["image-label"]
    group = group_metadata({"ome": ome})
    files.write(f"{folder}/{METADATA}", group)
    return checksums | {METADATA: checksum(group)}


def _is_group(url: str) -> bool:
    """Tell whether a Zarr path holds a group, and not an array."""
    with files.reading(url):
        return isinstance(open_zarr(url), zarr.Group)


def image_array(values: LazyOrArray) -> NewArray:
    """Describe how a 2D or 3D image is stored."""
    return NewArray(values, CHUNK_SIDE[values.ndim], _axes(values.ndim))


def write_pyramid(
    folder: str, labels: LazyOrArray, beside: Mapping[str, NewArray], write_blocks: WriteBlocks | None = None
) -> Checksums:
    """Write the labels as the array "0", each smaller level as "1", "2" and so on, and the arrays `beside` them."""
    level = labels.astype(np.uint8) if labels.dtype == bool else labels
    checksums = write_arrays(folder, {"0": image_array(level), **beside}, write_blocks)
    for index, steps in enumerate(_halvings(level.shape), 1):
        if not isinstance(level, np.ndarray):  # reading the stored level costs less than computing it again
            level = StoredArray.open(str(index - 1), partial(_read_back, folder)).lazy(stored_chunks_a_side=2)
        level = level[tuple(slice(None, None, step) for step in steps)]  # labels can't be averaged
        checksums |= write_arrays(folder, {str(index): image_array(level)}, write_blocks)
    return checksums


def _read_back(folder: str, keys: Sequence[str]) -> list[bytes]:
    """Return the content of files that were just written to a folder."""
    return [files.read(f"{folder}/{key}") for key in keys]


def ome_metadata(name: str, shape: Shape, grid: Grid, legend: Sequence[Segment]) -> OmeMetadata:
    """Return the attribute `ome` of the image's group."""
    spacing, units, origin = zip(*grid.last_axes(len(shape)), strict=True)
    shift = [{"type": "translation", "translation": list(origin)}] * any(origin)
    multiscale = {
        "name": name,
        "axes": [
            {"name": axis, "type": "space"} | ({"unit": unit} if unit else {})
            for axis, unit in zip(_axes(len(shape)), units, strict=True)
        ],
        "datasets": [
            {"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale.tolist()}, *shift]}
            for level, scale in enumerate(np.cumprod([spacing, *_halvings(shape)], axis=0))
        ],
    }
    described = {
        "version": "0.5",
        "colors": [
            {"label-value": each.value, "rgba": [*channels_of(each.colour), 255]}
            for each in legend
            if each.colour and each.value
        ],
        "properties": [{"label-value": each.value, "name": each.name} for each in legend if each.name],
    }
    return {
        "version": "0.5",
        "multiscales": [multiscale],
        "image-label": {key: each for key, each in described.items() if each},
    }


def _axes(ndim: int) -> tuple[str, ...]:
    """Return OME's names for the axes of a 2D or 3D image."""
    return ("z", "y", "x")[-ndim:]


def _halvings(shape: Shape) -> list[list[int]]:
    """Return, for each level past the first, the step along each axis from the level before."""
    if max(shape) <= SMALLEST_LEVEL:
        return []
    steps = [2 if size >= SHORTEST_HALVED else 1 for size in shape]
    return [steps, *_halvings(tuple(math.ceil(size / step) for size, step in zip(shape, steps, strict=True)))]
