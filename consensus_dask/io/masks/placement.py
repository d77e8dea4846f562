"""Putting masks on one grid. Axes are flipped and swapped, and masks that lie on one lattice are padded to cover all.

Nothing is ever resampled, since that would change what the experts drew.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Floats, Ints, LazyOrArray, Shape
from consensus_dask.errors import InputError
from consensus_dask.io.masks import Mask, check_size, in_memory
from consensus_dask.io.masks.grids import MILLIMETRES_IN, Axis, Grid

MAX_SHIFT_VOXELS = 0.1  # by which two grids may differ anywhere: above a header's rounding, and far below a voxel
MAX_SIZE_ERROR = 1e-3  # by which pixel sizes that people type may differ, as a share


class Place(NamedTuple):
    """How a mask lies on a lattice: the `turn` of its axes as nibabel has it, then its first index and shape."""

    turn: Array | None
    start: Ints
    shape: Ints


def on_one_grid(masks: Sequence[Mask], sources: Sequence[str], fill: int = 0) -> tuple[list[Mask], Grid]:
    """Return the masks on one grid, which is turned as the first that has one. They are padded with `fill`.

    A mask that does not say where it lies is left as it is. Raise InputError if two lie on different lattices.
    """
    if not any(mask.grid.axes for mask in masks):
        return list(masks), Grid()
    spaces = {mask.grid.space: source for mask, source in zip(masks, sources, strict=True) if mask.grid.space}
    if len(spaces) > 1:
        raise InputError(
            f"{' and '.join(spaces.values())} have different FrameOfReferenceUIDs, so they are of other scans"
        )
    with_axes = [at for at, mask in enumerate(masks) if mask.grid.affine is None]
    if 1 < len(with_axes) < len(masks):  # they can be compared with each other, though not with an affine
        placed, _ = on_one_grid([masks[at] for at in with_axes], [sources[at] for at in with_axes], fill)
        masks = [placed[with_axes.index(at)] if at in with_axes else mask for at, mask in enumerate(masks)]
    is_blank = [len(masks) > 1 and np.prod(mask.array.shape) == 1 and not np.any(mask.layers) for mask in masks]
    grid, affines = _common_grid({at: mask for at, mask in enumerate(masks) if not is_blank[at] or all(is_blank)})
    first = min(affines, default=0)
    ndim = masks[first].array.ndim
    places = dict[int, Place]()
    for at, affine in affines.items():
        place = find_place(masks[at].array.shape, affine, grid.as_affine(ndim))
        if place is None or (ndim == 2 and place.start[2]):
            what = "affines" if grid.affine is not None else "scales or translations"
            raise InputError(
                f"{sources[at]} lies on another grid than {sources[first]}: their {what} differ, so resample one to "
                "the other"
            )
        if grid.affine is not None or masks[at].grid.has_origin:
            places[at] = place
    if not places or _may_lack_origins(places, affines):
        return list(masks), grid
    for at, other in product(places, places) if grid.affine is not None else ():
        is_alike = masks[at].array.shape == masks[other].array.shape and not affines[at][:3, 3].any()
        if is_alike and (places[at].start != places[other].start)[:2].any():
            raise InputError(
                f"{sources[at]} lies on another grid than {sources[other]}: it has that shape but the origin 0, so it "
                "has probably lost its affine"
            )
    start = np.array([place.start for place in places.values()], np.int64).min(axis=0)
    shape = tuple((np.max([place.start + place.shape for place in places.values()], axis=0) - start).tolist())
    shape = shape[:2] if ndim == 2 and shape[2] == 1 else shape
    moved = list(masks)
    for at, mask in enumerate(masks):
        if at in places:
            place = places[at]._replace(start=places[at].start - start)
            moved[at] = mask.with_layers([put_in_place(layer, place, shape, fill) for layer in mask.layers])
        elif is_blank[at]:  # 3D Slicer saves an empty segmentation as one voxel, anywhere
            moved[at] = mask.with_layers([np.full(shape, fill, np.min_scalar_type(fill)) for _ in mask.layers])
    return moved, grid.starting_at(start, ndim) if start.any() else grid


def _common_grid(masks: dict[int, Mask]) -> tuple[Grid, dict[int, Floats]]:
    """Return the grid that some masks are to be put on, and the affine of each that can be compared with it."""
    grids = {at: mask.grid for at, mask in masks.items() if mask.grid.affine is not None}
    if not grids:
        return _common_axes(masks)
    # A mask whose affine is another's alias is a copy that some program has saved, and lies where the original does.
    originals = [(masks[at].array.shape, grid, alias) for at, grid in grids.items() for alias in grid.aliases]
    for at, (shape, original, alias) in product(grids, originals):
        if masks[at].array.shape == shape and np.allclose(
            grids[at].as_affine(3), alias, atol=1e-4 * abs(alias[:3, :3]).max()
        ):
            grids[at] = original
    return grids[min(grids)], {at: grid.as_affine(3) for at, grid in grids.items()}


def _common_axes(masks: dict[int, Mask]) -> tuple[Grid, dict[int, Floats]]:
    """Return `_common_grid` for masks without affines. What a file omits, such as a unit, is taken from the others."""
    ndim = min(next(iter(masks.values())).array.ndim, 3)
    stated = {at: mask.grid for at, mask in masks.items() if mask.grid.axes and mask.array.ndim == ndim}
    if not stated:
        return Grid(), {}
    by_axis = zip(*(grid.last_axes(ndim) for grid in stated.values()), strict=True)
    best = [min(axes, key=lambda axis: (axis.unit is None, axis.scale == 1)) for axes in by_axis]

    def like_best(own: Axis, usual: Axis) -> Axis:
        factor = MILLIMETRES_IN.get(str(own.unit), 0) / MILLIMETRES_IN.get(str(usual.unit), 1) or 1.0
        is_same = (own.scale, own.unit) == (1, None) or np.isclose(own.scale * factor, usual.scale, MAX_SIZE_ERROR, 0)
        return Axis(usual.scale if is_same else own.scale * factor, usual.unit, own.origin * factor)

    axes = {at: tuple(map(like_best, grid.last_axes(ndim), best, strict=True)) for at, grid in stated.items()}
    placed = [at for at, grid in stated.items() if grid.has_origin]
    origin = [axis.origin for axis in axes[placed[0]]] if placed else [0.0] * ndim

    def at_origin(own: Sequence[Axis]) -> Grid:
        return Grid(None, tuple(axis._replace(origin=at) for axis, at in zip(own, origin, strict=True)), bool(placed))

    grids = {at: Grid(None, own) if at in placed else at_origin(own) for at, own in axes.items()}
    return at_origin(best), {at: grid.as_affine(ndim) for at, grid in grids.items()}


def _may_lack_origins(places: dict[int, Place], affines: dict[int, Floats]) -> bool:
    """Tell whether masks of different shapes all start at 0, as those do whose writer was not told where they lie."""
    shapes = np.array([place.shape for place in places.values()])
    n_differing = (shapes != shapes[0]).any(axis=0).sum()
    if not n_differing or any(affines[at][:3, 3].any() for at in places):
        return False
    return bool(n_differing > 1 or all(np.array_equal(abs(affines[at]), np.eye(4)) for at in places))


def find_place(shape: Shape, own: Floats, wanted: Floats) -> Place | None:
    """Return how voxels with the affine `own` lie on the lattice of `wanted`, or None if they are off it."""
    sizes = np.array((*shape, 1, 1)[:3])
    if np.array_equal(own, wanted):
        return Place(None, np.zeros(3, np.int64), sizes)
    from nibabel import orientations

    to_wanted = np.linalg.pinv(wanted) @ own
    if not np.isfinite(to_wanted).all() or np.isnan(turn := orientations.io_orientation(to_wanted)).any():
        return None
    turned = sizes[np.argsort(turn[:, 0])]
    corners = np.array([(*corner, 1) for corner in product(*((0, size * (size > 1)) for size in turned))]).T
    shifts = (to_wanted @ orientations.inv_ornt_aff(turn, sizes) @ corners - corners)[:3]
    start = np.rint(shifts[:, 0])
    if not abs(shifts - start[:, None]).max() <= MAX_SHIFT_VOXELS:
        return None
    return Place(None if (turn == [[0, 1], [1, 1], [2, 1]]).all() else turn, start.astype(np.int64), turned)


def put_in_place(voxels: LazyOrArray, place: Place, shape: Shape, fill: int = 0) -> LazyOrArray:
    """Return an array of a `shape` with the voxels at their place. What lies outside it is cut off."""
    if place.turn is None and not place.start.any() and voxels.shape == shape:
        return voxels
    from nibabel import orientations

    check_size(shape)
    voxels, sizes = np.atleast_3d(in_memory(voxels)), np.array((*shape, 1)[:3])
    voxels = voxels if place.turn is None else orientations.apply_orientation(voxels, place.turn)
    low, high = place.start.clip(0, sizes), (place.start + place.shape).clip(0, sizes)
    inside = voxels[tuple(map(slice, (low - place.start).clip(0), (high - place.start).clip(0), strict=True))]
    if inside.shape == tuple(sizes):
        return inside.reshape(shape)
    padded = np.full(
        sizes, fill, np.promote_types(voxels.dtype, np.min_scalar_type(fill)), "F" if np.isfortran(voxels) else "C"
    )
    padded[tuple(map(slice, low, high, strict=True))] = inside
    return padded.reshape(shape)


def upright(pixels: Array, grid: Grid, orientation: int) -> tuple[Array, Grid]:
    """Return rows and columns, the last two axes, as viewers show them by the Orientation of TIFF and Exif."""
    if not 1 <= orientation <= 8:
        raise InputError(f"its Orientation is {orientation}, which is none of 1 to 8")
    if orientation > 4:
        pixels, grid = pixels.swapaxes(-1, -2), grid._replace(axes=grid.axes[:-2] + grid.axes[-2:][::-1])
    return pixels[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1], grid
