"""Fusing one huge image in tiles, with Dask.

A first pass finds each tile's cells, which are stitched into the table that the whole image would
give. Once a method has labelled that table, a second, lazy pass paints the result tile by tile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.base import compute
from dask.delayed import delayed

from consensus_dask.core.types import Array, Ints, LazyOrArray
from consensus_dask.errors import InputError
from consensus_dask.execution.checkpoints import Checkpoints
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.regions.cells import PixelRule, Regions, cells_from_runs
from consensus_dask.segmentation.regions.runs import find_runs
from consensus_dask.segmentation.regions.seams import Tile, TileIndex, find_tile_cells, stitch_tiles

# The size of a tile, 2048 × 2048 in 2D, unless the input is a Dask array. Larger tiles mean fewer tasks and seams, and
# more memory for each task. The value does not affect the result.
TILE_PIXELS = 2**22


@dataclass(frozen=True)
class TiledMasks(Masks):
    """Masks that are read a tile at a time, by the caller's Dask client or else by threads.

    With `checkpoints`, a pass goes on where an earlier run's was stopped.
    """

    checkpoints: Checkpoints | None = None

    @cached_property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The tiles' lengths along each axis, in the form of Dask's `chunks`.

        They are the first Dask array's own chunks. Without one, tiles have about TILE_PIXELS pixels, and are made of
        whole stored chunks if possible.
        """
        shape = self.arrays[0].shape
        chunked = [array for array in self.arrays if hasattr(array, "chunks")]
        for array in chunked:
            if isinstance(array, da.Array):
                return tuple(tuple(length for length in lengths if length) for lengths in array.chunks)
        stored_chunks = chunked[0].chunks if chunked else None
        # Dask's limit is in bytes, which for uint8 are pixels.
        suggested = normalize_chunks("auto", shape, TILE_PIXELS, np.dtype(np.uint8), stored_chunks)
        tile_shape = tuple(lengths[0] for lengths in suggested)
        return tuple(normalize_chunks(tile_shape, shape))

    def find_regions(self, connected: bool) -> Regions:
        """Return the regions on which every mask is constant, found tile by tile."""
        arrays = [self._as_dask(array).rechunk(self.chunks) for array in self.arrays]
        return RegionsInTiles(arrays, self.sources, connected, self.checkpoints)

    def _as_dask(self, array: LazyOrArray) -> da.Array:
        """Wrap a mask for Dask. A stored chunk that is larger than a tile is decoded once, and not for each tile."""
        if isinstance(array, da.Array):
            return array
        stored = normalize_chunks(getattr(array, "chunks", None) or self.chunks, array.shape)
        blocks = stored if math.prod(map(max, stored)) > TILE_PIXELS else self.chunks
        return cast(da.Array, da.from_array(array, blocks, name=False))


class RegionsInTiles:
    """The `Regions` of Dask arrays that have the same chunks. Their cells are in memory, and their pixels never."""

    def __init__(
        self, arrays: list[da.Array], sources: list[str], connected: bool, checkpoints: Checkpoints | None
    ) -> None:
        self._arrays, self._sources, self._connected, self._checkpoints = arrays, sources, connected, checkpoints
        self._chunks, self._grid_shape, image_shape = arrays[0].chunks, arrays[0].numblocks, arrays[0].shape
        grids = [array.to_delayed(optimize_graph=False) for array in arrays]  # so that they share the tasks that read
        self._masks_by_tile = {index: [grid[index] for grid in grids] for index in np.ndindex(self._grid_shape)}
        origins = [np.cumsum((0, *lengths)).tolist() for lengths in self._chunks]
        tasks = [
            delayed(find_tile_cells)(masks, sources, _select_per_axis(origins, index), image_shape, connected)
            for index, masks in self._masks_by_tile.items()
        ]
        found = map(Tile.of_lists, checkpoints.compute(tasks)) if checkpoints else compute(*tasks)
        tiles = dict(zip(self._masks_by_tile, found, strict=True))
        self._checksums = {index: tile.checksum for index, tile in tiles.items()}
        self.cells, self._cells_by_tile = stitch_tiles(tiles, connected)

    def paint(self, *by_cell: Array) -> list[LazyOrArray]:
        """Return a lazy image for each array that has a value for each cell. One task paints them all for a tile."""
        if self._checkpoints:
            self._checkpoints.mention(by_cell)
        blocks = [np.empty(self._grid_shape, object) for _ in by_cell]
        for index, tile_cells in self._cells_by_tile.items():
            in_tile = [values[tile_cells] for values in by_cell]
            masks, checksum = self._masks_by_tile[index], self._checksums[index]
            painted = delayed(_paint_tile)(masks, self._sources, self._connected, checksum, *in_tile)
            for image, values in enumerate(by_cell):
                tile_shape = _select_per_axis(self._chunks, index)
                blocks[image][index] = da.from_delayed(painted[image], tile_shape, values.dtype)
        return [da.block(image.tolist()) for image in blocks]

    def with_mask(self, codes: Ints, rule: PixelRule, reach: Sequence[int]) -> RegionsInTiles:
        """Apply `rule` to each tile with a margin of `reach` from its neighbours, which gives the untiled result."""
        codes = codes.astype(np.min_scalar_type(-1 - codes.max()))
        sources = [*self._sources, "the consensus"]
        if self._checkpoints:
            self._checkpoints.mention(rule)
        depth = {axis: min(reach[axis], sum(lengths)) * (len(lengths) > 1) for axis, lengths in enumerate(self._chunks)}
        mask = da.map_overlap(
            partial(_apply_rule, rule, sources),
            *self._arrays,
            *self.paint(codes),
            depth=depth,
            boundary="none",
            meta=np.empty((0,) * len(depth), codes.dtype),
        )
        return RegionsInTiles([*self._arrays, mask.rechunk(self._chunks)], sources, True, self._checkpoints)


def _apply_rule(rule: PixelRule, sources: list[str], *images: Array) -> Array:
    """Return the mask that `rule` makes of one tile. `images` has the tile's masks, and last its codes."""
    runs = find_runs(images, sources)
    result = rule(runs._replace(values=runs.values[:, :-1]), runs.values[:, -1].astype(np.int64))
    return result.paint(result.values[:, -1].astype(images[-1].dtype))


def _select_per_axis(by_axis: Sequence[Sequence[int]], index: TileIndex) -> tuple[int, ...]:
    """Return `by_axis[axis][index[axis]]` for each axis: for example a tile's shape, from Dask's `chunks`."""
    return tuple(values[position] for values, position in zip(by_axis, index, strict=True))


def _paint_tile(masks: list[Array], sources: list[str], connected: bool, checksum: int, *by_cell: Array) -> list[Array]:
    """Return an image of one tile for each array in `by_cell`, which has a value for each of the tile's cells.

    The cells are found again from `masks`, which costs less than keeping them. Raise InputError if the masks no longer
    have the `checksum` of the first pass.
    """
    runs = find_runs(masks, sources)
    if runs.checksum() != checksum:
        raise InputError(f"a mask changed between two passes over its tiles, so fuse again ({', '.join(sources)})")
    _, cell_of_run = cells_from_runs(runs, connected)
    return [runs.paint(values[cell_of_run]) for values in by_cell]
