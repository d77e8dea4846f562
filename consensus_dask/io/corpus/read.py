"""Reading one image's files onto one grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from consensus_dask.core.types import LazyOrArray, Shape
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.corpus.classes.class_files import gather_mask, read_class_files
from consensus_dask.io.corpus.classes.names import ReadMask, class_entries, with_corpus_values
from consensus_dask.io.corpus.classes.palettes import in_colours, with_one_palette
from consensus_dask.io.corpus.images import SLIC, Image, MaskFile
from consensus_dask.io.corpus.shapes.gather import CURATOR
from consensus_dask.io.corpus.shapes.painting import paint_files, with_values
from consensus_dask.io.masks import Mask, read_mask_file
from consensus_dask.io.masks.blending import MIN_SHADES, find_shades
from consensus_dask.io.masks.grids import Grid
from consensus_dask.io.masks.placement import find_place, on_one_grid, put_in_place
from consensus_dask.io.masks.zarr import read_node
from consensus_dask.io.photos import read_photo
from consensus_dask.io.shapes import open_shapes
from consensus_dask.io.stamps import Snapshot, digest
from consensus_dask.io.zarr_arrays import open_zarr
from consensus_dask.options import Options
from consensus_dask.options.formats import MASK_FORMAT_OF, ZARR_MASKS, holds_shapes, suffix_of
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.layers import flatten
from consensus_dask.segmentation.legend import Segment
from consensus_dask.segmentation.regions.superpixels import superpixels


def read_image(image: Image, options: Options) -> tuple[Masks, Grid]:
    """Return an image's masks, with its correction or else its superpixels if it has either, and their grid."""
    if image.problem:
        raise InputError(image.problem)
    if image.correction:
        masks, grid = read_masks(image, (*image.masks, MaskFile(CURATOR, image.correction)), options)
        return replace(masks, experts=masks.experts[:-1], has_correction=True), grid
    masks, grid = read_masks(image, image.masks, options)
    if image.superpixels is None:
        return masks, grid
    url = image.urls[-1]
    if image.superpixels == SLIC:
        regions = superpixels(read_photo(url, masks.arrays[0].shape))
    else:
        regions = read_onto_grid(url, grid, masks.arrays[0].shape)
    return replace(masks, arrays=[*masks.arrays, regions], sources=[*masks.sources, url]), grid


def stamp_of(image: Image, snapshot: Snapshot) -> str:
    """Return a digest that changes when an image gets other files, or their content changes.

    Of a file of shapes, only what it says of this image counts, so that adding to the file redoes no other image.
    """
    stamps = snapshot.stamps
    return digest(image, [_size_and_digest(image.name, url) if holds_shapes(url) else stamps[url] for url in stamps])


def _size_and_digest(name: str, url: str) -> tuple[object, str]:
    """Return an image's size in a file of shapes, and a digest of what was drawn on it."""
    file = open_shapes(url)
    return file.images[file.image(name)].size, file.digest(file.image(name))


def read_onto_grid(url: str, grid: Grid, shape: Shape, is_scan: bool = False) -> LazyOrArray:
    """Return the one array in a file, such as an image's superpixels or its scan, turned and cut to the masks' grid."""
    with files.reading(url):
        is_zarr_scan = is_scan and files.kind_of(url) == "directory"  # read its image, not its labels/
        found = [read_node(open_zarr(url))] if is_zarr_scan else None
    own, *more = found or read_mask_file(url)
    if more:
        raise InputError(f"{url} holds {1 + len(more)} masks, and one is needed")
    if grid.affine is None or own.grid.affine is None:
        return own.array
    place = find_place(own.array.shape, own.grid.affine, grid.affine)
    if place is None or (place.start > 0).any() or (place.start + place.shape < (*shape, 1)[:3]).any():
        raise InputError(f"{url} lies on another grid than the masks, or does not cover them: resample it to theirs")
    return put_in_place(own.array, place, shape)


def read_masks(
    image: Image, mask_files: Sequence[MaskFile], options: Options, consensus: Mask | None = None
) -> tuple[Masks, Grid]:
    """Return an image's masks in these files, with one meaning for each value and on one grid.

    A stored `consensus` is added as the last mask, so that it is padded and divided into layers as they are.
    """
    found = read_files(image, mask_files, options)
    for each in found:
        _check_is_mask(each.mask, each.source)
    found, legend = with_one_palette(found, options)
    masks, sources = [each.mask for each in found], [each.source for each in found]
    if options.numbers_differ or any(mask.segments for mask in masks):
        masks, named = with_corpus_values(found, options)
        legend = named or legend
    if consensus is not None:
        masks, sources = [*masks, consensus], [*sources, "the consensus"]
    masks, grid = on_one_grid(masks, sources, options.background or 0)
    experts = [at if each.expert is None else each.expert for at, each in enumerate(found)]
    arrays = [flatten(mask.layers) for mask in masks]
    spacing = grid.spacing(masks[0].array.ndim)
    read = Masks(arrays, sources, list[object](experts), holds_shapes(sources[0]), spacing, legend=legend)
    if options.kind == "classes":
        read = read.with_layers([mask.layers for mask in masks], options.ignore)
    if read.layers and found[-1].expert == CURATOR and not (found[-1].is_gathered or may_overlap(sources[-1])):
        raise InputError(
            f"its classes overlap, which the correction {sources[-1]} can't show: edit the export's folder layers/ "
            "instead, or give a file for each class by {class}"
        )
    return read, grid


def may_overlap(url: str) -> bool:
    """Tell whether a file's format can show classes that overlap."""
    return MASK_FORMAT_OF.get(suffix_of(url), ZARR_MASKS).holds_layers


def _check_is_mask(mask: Mask, source: str) -> None:
    """Refuse an array that has too few axes, or whose edges an editor has blended."""
    if mask.array.ndim < 2:
        raise InputError(f"{source} has shape {mask.array.shape}, but a mask must be 2D or 3D")
    if mask.segments or holds_shapes(source) or not isinstance(mask.array, np.ndarray):
        return
    is_plain = mask.palette is None or len(mask.palette.used) <= MIN_SHADES
    if n_shades := len(find_shades(mask.array if is_plain else in_colours(mask).array)):
        raise InputError(
            f"{source} looks like a smoothed mask: {n_shades:,} of its greys or colours occur only as specks at edges, "
            "as antialiasing, resizing or JPEG leaves them. Threshold it, or paint it with a hard brush."
        )


def read_files(image: Image, mask_files: Sequence[MaskFile], options: Options) -> list[ReadMask]:
    """Return each mask as its file has it: gathered if that is one of its class files, and painted if it has shapes."""
    masks = dict[MaskFile, list[Mask]]()
    for each in (each for each in mask_files if not holds_shapes(each.url)):
        class_files = [file for file in image.class_files if file.expert == each.expert]
        masks[each] = [gather_mask(read_class_files(class_files))] if class_files else read_mask_file(each.url)
        if each.expert == CURATOR and image.correction_names and not class_entries(masks[each][0].segments, ()):
            names = with_values(image.correction_names).classes.values()
            segments = tuple(Segment(name.number or 0, name.name) for name in names)
            masks[each] = [masks[each][0]._replace(segments=segments)]
    if of_shapes := [each for each in mask_files if each not in masks]:
        like = next((mask.array.shape for found in masks.values() for mask in found if mask.array.ndim > 1), None)
        painted = paint_files(image, of_shapes, options, like)
        masks |= {each: [Mask(array) for array, _ in painted[each]] for each in of_shapes}
    for (expert, url), found in masks.items():
        if not found or (expert is not None and len(found) > 1):
            raise InputError(f"{url} holds {len(found)} masks; only a file that no {{expert}} names may hold several")
    gathered = {file.expert for file in image.class_files}
    return [
        ReadMask(mask, each.url, each.expert, each in image.masks, each.expert in gathered)
        for each in mask_files
        for mask in masks[each]
    ]
