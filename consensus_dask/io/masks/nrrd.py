"""NRRD, with the segments of 3D Slicer. Axes and affine are given as in NIfTI, so that the formats can be mixed."""

import gzip
import math
import re
from collections.abc import Iterable
from io import BytesIO
from typing import Any

import nrrd
import numpy as np

from consensus_dask.core.types import Floats
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.masks import WHOLE_TYPES, Mask, Output, check_promise, check_size, slicer
from consensus_dask.io.masks.colours import labels_from_colours
from consensus_dask.io.masks.grids import FLIP_WORLD, MILLIMETRES_IN, Axis, Grid, unit_named
from consensus_dask.options.formats import MASK_FORMAT_OF
from consensus_dask.segmentation.legend import Segment

# The signs that take each anatomical space to RAS. Any other is taken for LPS, as ITK does.
SIGNS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1, 1)),
}
SPATIAL_KINDS = ("domain", "space", "time", "none", "???")
COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color", "4-color")
FIELD_NAME = re.compile(r"^[^:]+: ")  # a field's name is case-insensitive, unlike a key's
Header = dict[str, Any]


def read(url: str) -> list[Mask]:
    """Return the file's label map, or its segments' layers, with the affine in millimetres."""
    content = files.read(url)
    header = _read_header(stream := BytesIO(content))
    if "data file" in header or "datafile" in header:
        raise InputError("its voxels lie in another file (data file): save it as one .nrrd")
    if header["type"] == "block":
        raise InputError("its type is block, which is no number")
    check_size(header["sizes"])
    if header["encoding"] not in ("bzip2", "bz2"):  # bzip2's ratio has no useful bound
        check_promise(math.prod(header["sizes"].tolist()), content, header["encoding"] in ("gzip", "gz"))
    voxels = nrrd.read_data(header, stream)
    segments = slicer.parse_segments(header)
    voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)

    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * voxels.ndim)]
    directions = header.get("space directions", np.zeros((voxels.ndim, 1)))
    spatial = [at for at, kind in enumerate(kinds) if kind in SPATIAL_KINDS and not np.isnan(directions[at]).any()]
    others = [at for at in range(voxels.ndim) if at not in spatial]
    layers = voxels.transpose(*others, *spatial).reshape(-1, *(voxels.shape[at] for at in spatial), order="F")
    if len(others) == 1 and kinds[others[0]] in COLOUR_KINDS and voxels.dtype == np.uint8:
        layers = labels_from_colours(np.moveaxis(layers, 0, -1))[None]
    if (len(layers) > 1 and not segments) or len(spatial) > 3:
        raise InputError(
            f"it has several layers or values a voxel (kinds: {' '.join(kinds)}): export it as one label map"
        )
    mask = Mask(layers[0], _grid(header, spatial), segments, tuple(layers[1:]))
    return [slicer.on_reference_grid(mask, header) if segments else mask]


def read_segments(url: str) -> tuple[Segment, ...]:
    """Return the segments that the header lists."""
    with files.opened(url) as stream:
        return slicer.parse_segments(_read_header(stream))


def _read_header(lines: Iterable[bytes]) -> Header:
    """Parse the lines before the voxels. Left to itself, pynrrd would drop the letters of a name that are not ASCII."""
    texts = (line.decode(errors="replace") for line in lines)
    return dict(nrrd.read_header(FIELD_NAME.sub(lambda name: name[0].lower(), text) for text in texts))


def _grid(header: Header, spatial: list[int]) -> Grid:
    """Return the grid of the `spatial` axes: by their directions, or else by their spacings, which give no place."""
    if "space directions" not in header:
        is_stated = not header.keys().isdisjoint(("spacings", "axis mins"))
        return Grid(None, tuple(_axis(header, at) for at in spatial if is_stated), has_origin="axis mins" in header)
    directions, affine = header["space directions"][spatial].T, np.eye(4)
    if len(directions) > 3:
        raise InputError("its space has an axis of time: save one time point")
    affine[: len(directions), : len(spatial)] = directions
    affine[: len(directions), 3] = np.nan_to_num(header.get("space origin", 0))
    if len(spatial) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    stated = [*header.get("space units", []), "", "", ""][:3]
    if unknown := [text for text in stated if text not in ("", "pixel", "pixels") and not unit_named(text)]:
        raise InputError(f"its space units are {unknown[0]!r}, which is no unit of length that is known")
    signs = np.diag(SIGNS.get(header.get("space", "").lower(), FLIP_WORLD.diagonal()))
    return Grid.from_affine(
        signs @ affine, len(spatial), [MILLIMETRES_IN.get(str(unit_named(text)), 1) for text in stated]
    )


def _axis(header: Header, at: int) -> Axis:
    """Return an axis of a file without directions. Its ends are the centres of nodes, or the outer faces of cells."""
    low, high, spacing = (
        float(header[name][at]) if name in header else np.nan for name in ("axis mins", "axis maxs", "spacings")
    )
    centres = header.get("centerings") or header.get("centers", "").split()
    is_cell = not centres or centres[at] != "node"
    if np.isnan(spacing):
        spacing = float(np.nan_to_num((high - low) / max(header["sizes"][at] - (not is_cell), 1), nan=1))
    unit = unit_named(header["units"][at]) if "units" in header else None
    return Axis(spacing, unit, float(np.nan_to_num(low + is_cell * spacing / 2)))


def write(output: Output) -> bytes:
    """Return a file that keeps the input's type and geometry, in millimetres, and lists the classes that have names."""
    holds_layers = MASK_FORMAT_OF[output.suffix].holds_layers
    output = output._replace(layers=output.layers if holds_layers else ())
    types = [*(mask.array.dtype for mask in (read(output.like) if output.like else ())), *WHOLE_TYPES]
    if output.like and output.grid.affine is None:  # ITK takes a file that states no space to be in its own
        output = output._replace(grid=Grid(FLIP_WORLD @ output.grid.as_affine(output.labels.ndim)))
    whole = np.stack(output.layers) if output.layers else output.labels[None]
    voxels = output._replace(labels=whole).labels_as(*types)
    affine = FLIP_WORLD @ output.grid.as_affine(output.labels.ndim)
    if voxels.ndim == 3 and (holds_layers or affine[2, [0, 1, 3]].any()):  # a slice that has a place needs a third axis
        voxels = voxels[..., None]
    ndim, is_list = voxels.ndim - 1, len(voxels) > 1
    fields = {
        "type": {"float32": "float"}.get(voxels.dtype.name, voxels.dtype.name),
        "dimension": ndim + is_list,
        **({"space": "left-posterior-superior"} if ndim == 3 else {"space dimension": ndim}),
        "sizes": " ".join(map(str, voxels.shape[1 - is_list :])),
        "space directions": "none " * is_list + " ".join(map(_vector, affine[:ndim, :ndim].T)),
        "kinds": "list " * is_list + " ".join(["domain"] * ndim),
        "endian": "little",
        "encoding": "gzip",
        "space origin": _vector(affine[:ndim, 3]),
    }
    has_segments = holds_layers or any(segment.name for segment in output.legend)
    keys = slicer.describe_segments(output, voxels.shape[1:]) if has_segments else {}
    # pynrrd writes only ASCII, and names may have any letter.
    lines = [
        "NRRD0004",
        *(f"{name}: {text}" for name, text in fields.items()),
        *(f"{key}:={text}" for key, text in keys.items()),
    ]
    packed = gzip.compress(voxels.astype(voxels.dtype.newbyteorder("<"), copy=False).tobytes("F"), 3, mtime=0)
    return "\n".join([*lines, "", ""]).encode() + packed


def _vector(numbers: Floats) -> str:
    """Return a vector as a header has it."""
    return str(nrrd.format_vector(numbers + 0.0))
