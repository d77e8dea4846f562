"""One image's files, read onto one grid."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from consensus_dask.core.types import Floats
from consensus_dask.errors import InputError
from consensus_dask.io.corpus import SLIC, Image, MaskFile
from consensus_dask.io.formats import read_file, read_photo
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.superpixels import superpixels

MOST_SHIFT = 0.1  # voxels by which two grids may differ anywhere


def read_image(image: Image) -> tuple[Masks, Floats | None]:
    """The masks with their superpixels, and the affine of the grid, if they have one."""
    if image.problem:
        raise InputError(image.problem)
    masks, affine = read_masks(image.masks)
    if image.superpixels == SLIC:
        regions, source = superpixels(read_photo(str(image.photo))), str(image.photo)
    elif image.superpixels:
        regions, source = read_masks([MaskFile("", image.superpixels)], affine)[0].arrays[0], image.superpixels
    else:
        return masks, affine
    return Masks([*masks.arrays, regions], [*masks.sources, source], masks.experts), affine


def read_masks(files: Iterable[MaskFile], affine: Floats | None = None) -> tuple[Masks, Floats | None]:
    """Volumes are turned to the grid of `affine`, or else of the first that has one."""
    arrays, sources, grid = [], [], "the other masks"
    experts: list[object] = []
    for expert, url in files:
        masks = read_file(url)
        if not masks or (expert is not None and len(masks) > 1):
            raise InputError(f"{url} holds {len(masks)} masks; only a file that no {{expert}} names may hold several")
        for mask in masks:
            if affine is None and mask.affine is not None:
                affine, grid = mask.affine, url
            arrays.append(mask.array)
            if affine is not None and mask.affine is not None:
                arrays[-1] = _on_grid(mask.array, mask.affine, affine, url, grid)
            sources.append(url)
            experts.append(len(experts) if expert is None else expert)
    if arrays[0].ndim < 2:
        raise InputError(f"{sources[0]} has shape {arrays[0].shape}, but a mask must be 2D or 3D")
    return Masks(arrays, sources, experts), affine


def _on_grid(voxels: Any, own: Floats, affine: Floats, url: str, grid: str) -> Any:
    """The voxels, with their axes flipped and swapped to lie as `affine` says."""
    from nibabel import orientations

    if np.array_equal(own, affine):
        return voxels
    shape = (*voxels.shape, 1, 1)[:3]
    to_grid = np.linalg.pinv(affine) @ own
    turn = orientations.io_orientation(to_grid)
    if not np.isnan(turn).any():
        turned = orientations.apply_orientation(voxels.reshape(shape), turn)
        corners = np.array([(*corner, 1) for corner in product(*((0, size) for size in turned.shape))]).T
        if np.abs(to_grid @ orientations.inv_ornt_aff(turn, shape) @ corners - corners).max() <= MOST_SHIFT:
            return turned[..., 0] if voxels.ndim == 2 and turned.shape[2] == 1 else turned
    raise InputError(f"{url} lies on another grid than {grid}: their affines differ, so resample one to the other")
