"""The cells of a huge image, put together from the cells of its tiles across the seams between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.components import components
from consensus_dask.core.grouping import distinct_rows, group_first_index, group_sums, renumber
from consensus_dask.core.types import Array, Floats, Ints, Shape
from consensus_dask.segmentation.regions.cells import Cells, cells_from_runs, merge_borders
from consensus_dask.segmentation.regions.runs import Runs, find_runs

TileIndex = tuple[int, ...]
"""A tile's position in the grid of tiles."""


class Tile(NamedTuple):
    """What stitching needs to know about one tile.

    Attributes
    ----------
    cells : Cells
        The cells of the tile alone, with their positions in the whole image.
    first_pixel : (n_cells,) array
        The flat index in the whole image of each cell's first pixel.
    sides : list of (Runs, Runs)
        For each axis, the cell of each pixel on the tile's low and high side. It is empty if cells are not connected.
    checksum : int
        The checksum of the tile's masks.
    """

    cells: Cells
    first_pixel: Ints
    sides: list[tuple[Runs, Runs]]
    checksum: int

    @classmethod
    def of_lists(cls, fields: Sequence[Any]) -> Tile:
        """Return a tile whose tuples, however deep, may have been stored as lists."""
        cells, first_pixel, sides, checksum = fields
        runs = [[Runs(tuple(shape), *arrays) for shape, *arrays in pair] for pair in sides]
        return cls(Cells(*cells), first_pixel, [(low, high) for low, high in runs], checksum)


def find_tile_cells(
    masks: Sequence[Array], sources: Sequence[str], origin: tuple[int, ...], image_shape: Shape, connected: bool
) -> Tile:
    """Find the regions of one tile on which every mask is constant, and note which of them reach each of its sides.

    `masks` are the tile's part of each mask, and `sources` their names for error messages. The tile begins at the pixel
    `origin` of an image of shape `image_shape`. Unless `connected`, a region need not be in one piece.
    """
    runs = find_runs(masks, sources)
    cells, cell_of_run = cells_from_runs(runs, connected)
    cells = cells._replace(position_sums=cells.position_sums + cells.area[:, None] * origin)
    first_run = group_first_index(cell_of_run, len(cells.row))
    in_tile = np.unravel_index(runs.start[first_run], runs.shape)
    in_image = [index + offset for index, offset in zip(in_tile, origin, strict=True)]
    first_pixel = np.ravel_multi_index(in_image, image_shape)
    if not connected:
        return Tile(cells, first_pixel, [], runs.checksum())

    # Every tile's borders are held at once, so they get the smallest signed type that holds three faces a pixel.
    small_dtype = np.min_scalar_type(-3 * runs.start[-1])
    cells = cells._replace(ends=cells.ends.astype(small_dtype), faces=cells.faces.astype(small_dtype))
    cell_of_pixel = runs.paint(cell_of_run.astype(np.int32))
    sides = []
    for axis in range(len(image_shape)):
        low, high = (find_runs([cell_of_pixel.take(end, axis).ravel()], sources[:1]) for end in (0, -1))
        sides.append((low, high))
    return Tile(cells, first_pixel, sides, runs.checksum())


def stitch_tiles(tiles: dict[TileIndex, Tile], connected: bool) -> tuple[Cells, dict[TileIndex, Ints]]:
    """Return exactly the cells that the whole image has, and for each tile the image's cell for each of its own.

    A tile's cell is called a fragment here, since a seam may have cut it off. `tiles` is emptied to free its memory.
    """
    fragments_per_tile = [len(tile.first_pixel) for tile in tiles.values()]
    tile_stops = np.cumsum(fragments_per_tile)
    offsets = dict(zip(tiles, tile_stops - fragments_per_tile, strict=True))
    # Numbering the fragments by their first pixel gives the cells the order that they have without tiles.
    order = np.argsort(np.concatenate([tile.first_pixel for tile in tiles.values()]), kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    values, row = _merge_values([tile.cells for tile in tiles.values()], order)
    area = np.concatenate([tile.cells.area for tile in tiles.values()])[order]
    position_sums = np.concatenate([tile.cells.position_sums for tile in tiles.values()])
    ends, faces = _collect_borders(tiles, offsets, rank)
    if connected:
        cell_of_fragment, n_cells = components(len(row), ends, row[ends[:, 0]] == row[ends[:, 1]])
    else:
        cell_of_fragment, n_cells = row, len(values)
    ends, faces = merge_borders(ends, faces, cell_of_fragment, n_cells)
    row_of_cell = row[group_first_index(cell_of_fragment, n_cells)]
    position_sums = np.column_stack([group_sums(cell_of_fragment, sums[order]) for sums in position_sums.T])
    cells = Cells(values, row_of_cell, group_sums(cell_of_fragment, area), position_sums, ends, faces)
    cells_by_tile = np.split(cell_of_fragment[rank], tile_stops[:-1])
    return cells, dict(zip(offsets, cells_by_tile, strict=True))


def _merge_values(tile_cells: list[Cells], order: Ints) -> tuple[Ints, Ints]:
    """Merge the tiles' tables of values into one, in order of first pixel. Return it, and each fragment's row in it.

    `order` sorts the concatenated cells of all tiles by their first pixel, and the fragments come in that order.
    """
    merged_row, values = distinct_rows(np.concatenate([cells.values for cells in tile_cells]))
    offsets = np.cumsum([0] + [len(cells.values) for cells in tile_cells[:-1]])
    row = np.concatenate([merged_row[cells.row + offset] for cells, offset in zip(tile_cells, offsets, strict=True)])
    row = row[order]
    row, rows_in_order = renumber(row)
    return values[rows_in_order], row


def _collect_borders(tiles: dict[TileIndex, Tile], offsets: dict[TileIndex, int], rank: Ints) -> tuple[Ints, Floats]:
    """Return all pairs of fragments that touch, within tiles and across seams, and the faces that they share.

    Cell c of a tile is the fragment `rank[offsets[tile] + c]`. Each tile is removed from `tiles` as it is done, which
    is safe because they come in rising order and each looks only at its successors.
    """
    ends, faces = [], []
    for index, offset in offsets.items():
        tile = tiles.pop(index)
        ends.append(rank[tile.cells.ends + offset])
        faces.append(tile.cells.faces)
        for axis in range(len(tile.sides)):
            next_index = (*index[:axis], index[axis] + 1, *index[axis + 1 :])
            if next_index in tiles:
                seam_ends, seam_faces = _seam_borders(tile, tiles[next_index], axis)
                ends.append(rank[seam_ends + np.array([offset, offsets[next_index]])])
                faces.append(seam_faces)
    return np.concatenate(ends), np.concatenate(faces, dtype=np.float64)


def _seam_borders(tile: Tile, next_tile: Tile, axis: int) -> tuple[Ints, Floats]:
    """Return the pairs (cell of `tile`, cell of `next_tile`) that touch across a seam, and their shared faces."""
    _, high_side = tile.sides[axis]
    low_side, _ = next_tile.sides[axis]
    # While equal pairs are merged, the next tile's cells are numbered after this tile's.
    shift = len(tile.first_pixel)
    n_cells = shift + len(next_tile.first_pixel)
    facing = np.c_[high_side.paint(high_side.values[:, 0]), low_side.paint(low_side.values[:, 0] + shift)]
    ends, faces = merge_borders(facing, np.ones(len(facing)), np.arange(n_cells), n_cells)
    return ends - np.array([0, shift]), faces
