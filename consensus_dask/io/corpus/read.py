"""Reading one image's files onto one grid."""

from collections.abc import Sequence
from dataclasses import replace

from consensus_dask.core.types import Floats, LazyOrArray
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.images import SLIC, Image, MaskFile
from consensus_dask.io.corpus.painting import paint_files
from consensus_dask.io.masks import Mask, read_mask_file
from consensus_dask.io.masks.grids import Grid, reoriented
from consensus_dask.io.photos import read_photo
from consensus_dask.io.shapes import open_shapes
from consensus_dask.io.stamps import Snapshot, digest
from consensus_dask.options import Options
from consensus_dask.options.formats import holds_shapes
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.regions.superpixels import superpixels


def read_image(image: Image, options: Options) -> tuple[Masks, Grid]:
    """Return an image's masks, with its correction or else its superpixels if it has either, and their grid."""
    if image.problem:
        raise InputError(image.problem)
    if image.correction:
        masks, grid = read_masks(image, (*image.masks, MaskFile("", image.correction)), options)
        return replace(masks, experts=masks.experts[:-1], has_correction=True), grid
    masks, grid = read_masks(image, image.masks, options)
    if image.superpixels is None:
        return masks, grid
    url = image.urls[-1]
    if image.superpixels == SLIC:
        regions = superpixels(read_photo(url, masks.arrays[0].shape))
    else:
        regions = read_onto_grid(url, image, grid)
    return replace(masks, arrays=[*masks.arrays, regions], sources=[*masks.sources, url]), grid


def stamp_of(image: Image, snapshot: Snapshot) -> str:
    """Return a digest that changes when an image gets other files, or their content changes.

    Of a file of shapes, only what it says of this image counts, so that adding to the file redoes no other image.
    """
    stamps = snapshot.stamps
    return digest(image, [_drawn_on(image.name, url) if holds_shapes(url) else stamps[url] for url in stamps])


def _drawn_on(name: str, url: str) -> tuple[object, str]:
    """Return an image's size in a file of shapes, and a digest of what was drawn on it."""
    file = open_shapes(url)
    return file.images[file.image(name)].size, file.digest(file.image(name))


def read_onto_grid(url: str, image: Image, grid: Grid) -> LazyOrArray:
    """Return the one array in a file, such as an image's superpixels or its scan, turned to the masks' grid."""
    return read_masks(image, [MaskFile("", url)], Options(), grid.affine)[0].arrays[0]


def read_masks(
    image: Image, mask_files: Sequence[MaskFile], options: Options, affine: Floats | None = None
) -> tuple[Masks, Grid]:
    """Return an image's masks in these files. Volumes are turned to `affine`, or else to the first file's affine."""
    arrays, sources, experts = [], [], list[object]()
    grid, grid_source = Grid.from_affine(affine), "the other masks"
    for (expert, url), masks in zip(mask_files, _read_files(image, mask_files, options), strict=True):
        if not masks or (expert is not None and len(masks) > 1):
            raise InputError(f"{url} holds {len(masks)} masks; only a file that no {{expert}} names may hold several")
        for array, own in masks:
            if grid.affine is None and (own.affine is not None or not grid.axes):
                grid, grid_source = own, url
            if grid.affine is not None and own.affine is not None:
                array = reoriented(array, own.affine, grid.affine)
            if array is None:
                advice = "their affines differ, so resample one to the other"
                raise InputError(f"{url} lies on another grid than {grid_source}: {advice}")
            arrays.append(array)
            sources.append(url)
            experts.append(len(experts) if expert is None else expert)
    if arrays[0].ndim < 2:
        raise InputError(f"{sources[0]} has shape {arrays[0].shape}, but a mask must be 2D or 3D")
    return Masks(arrays, sources, experts, holds_shapes(sources[0]), grid.spacing(arrays[0].ndim)), grid


def _read_files(image: Image, mask_files: Sequence[MaskFile], options: Options) -> list[list[Mask]]:
    """Return the masks in each file, or for a file of shapes, what it has of this image and expert, painted."""
    masks = {each: read_mask_file(each.url) for each in mask_files if not holds_shapes(each.url)}
    if of_shapes := [each for each in mask_files if each not in masks]:
        like = next((mask.array.shape for found in masks.values() for mask in found if mask.array.ndim > 1), None)
        painted = paint_files(image, of_shapes, options, like)
        masks |= {each: [Mask(array) for array, _ in painted[each]] for each in of_shapes}
    return [masks[each] for each in mask_files]
