"""Superpixels, from the masks themselves or from a photograph.

Without them the slivers between nearly equal outlines swamp EM's counts, and it returns a copy of one expert.
"""

import numpy as np
from numpy.typing import ArrayLike

from consensus_dask.core.grouping import group_sums
from consensus_dask.core.jit import inlined, kernel
from consensus_dask.core.types import Array, Ints
from consensus_dask.errors import InputError
from consensus_dask.model.atoms import NO_VOTE
from consensus_dask.segmentation.regions.cells import Cells
from consensus_dask.solver.graph import Graph

# The area over perimeter from which a cell seeds a superpixel: a band of about three pixels, or a square of four by
# four. A lower value lets more slivers into EM's counts, and a higher one absorbs thin parts that some experts drew.
# It was chosen on the training images of BSDS500.
MIN_SEED_THICKNESS = 1.0
# The default size for SLIC. Smaller superpixels follow outlines more closely, and give the solver a larger graph.
PIXELS_PER_SUPERPIXEL = 150

# Seeds grow by so many levels of disagreement for each expert. More matter only where some experts did not look.
LEVELS_PER_EXPERT = 4
SETTLED = -1  # the level of a cell whose seed is final


def superpixels(image: ArrayLike, count: int | None = None, *, colour: bool | None = None) -> Ints:
    """Divide a photograph or volume into SLIC superpixels, to pass to `fuse`.

    Parameters
    ----------
    image : array_like
        A 2D or 3D image, with colours along one more, last axis if it has any. Only the first three are used.
    count : int, optional
        About how many superpixels to make. More follow the outlines more closely, and take longer to fuse. The default
        is one for every 150 pixels.
    colour : bool, optional
        Whether the last axis holds colours. By default it does if there are over two axes and it has length 3 or 4.

    Returns
    -------
    numpy.ndarray of int64
        The superpixel of each pixel, numbered from 1, in the image's shape without the colours.

    Raises
    ------
    InputError
        If the image is not 2D or 3D, apart from its colours.

    References
    ----------
    Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods", IEEE Transactions on Pattern
    Analysis and Machine Intelligence 34, 2012. The implementation is scikit-image's.

    Examples
    --------
    >>> import numpy as np
    >>> import consensus_dask as cd
    >>> photo = np.zeros((20, 20, 3))
    >>> photo[:, 10:] = 1
    >>> regions = cd.superpixels(photo, 4)
    >>> regions.shape, np.unique(regions).tolist()
    ((20, 20), [1, 2, 3, 4])
    """
    from skimage.segmentation import slic

    pixels = np.asarray(image)
    if colour is None:
        colour = pixels.ndim > 2 and pixels.shape[-1] in (3, 4)
    shape = pixels.shape[:-1] if colour else pixels.shape
    if len(shape) not in (2, 3):
        raise InputError(f"an image must be 2D or 3D, apart from its colours, but this one has shape {pixels.shape}")
    count = count or int(np.prod(shape)) // PIXELS_PER_SUPERPIXEL + 1
    pixels = pixels[..., :3] if colour else pixels[..., None]
    # SLIC compares three colours on the Lab scale of 0 to 100, and anything else on a scale of 0 to 1.
    compactness = 10 if pixels.shape[-1] == 3 else 0.1
    return np.asarray(slic(pixels, count, compactness=compactness, channel_axis=-1), np.int64)


def superpixels_from_masks(cells: Cells, graph: Graph, groups: Array, atom_of_cell: Ints) -> Ints:
    """Make superpixels from the experts' masks alone. Return, for each cell, the seed cell of its superpixel.

    The `cells` are the connected regions on which every mask is constant, and `graph` is that of their borders. The
    experts' labels for cell c are `groups[atom_of_cell[c]]`. Each thick cell seeds a superpixel, and each thin one
    joins the nearby seed that most experts put it with. Whatever no seed reaches is a thin or tiny object that the
    experts agree on, so its largest cell becomes a seed too.
    """
    n_cells = len(cells.area)
    perimeter = group_sums(cells.ends[:, 0], cells.faces, n_cells) + group_sums(cells.ends[:, 1], cells.faces, n_cells)
    seed_of_cell = np.full(n_cells, -1)
    level = np.full(n_cells, LEVELS_PER_EXPERT * groups.shape[1], np.int32)
    thick = np.flatnonzero(cells.area >= MIN_SEED_THICKNESS * perimeter)
    _grow_seeds(graph, groups, atom_of_cell, thick, len(thick), seed_of_cell, level)
    left = np.flatnonzero(seed_of_cell < 0)
    _grow_seeds(graph, groups, atom_of_cell, left[np.argsort(-cells.area[left], kind="stable")], 1, seed_of_cell, level)
    return seed_of_cell


@kernel
def _grow_seeds(
    graph: Graph, groups: Array, atom_of_cell: Ints, seeds: Ints, n_at_once: int, seed_of_cell: Ints, level: Array
) -> None:
    """Grow superpixels from those `seeds` that none has reached, `n_at_once` at a time, and fill in `seed_of_cell`.

    A cell's `level` is its disagreement with its seed: the share of the experts who separate the two. The cell with the
    least is settled first and never changes again, and no cell joins at over one half. Each level has a queue, which
    is a linked list of entries, so a cell that finds a better seed leaves a stale entry behind.
    """
    n_levels = LEVELS_PER_EXPERT * groups.shape[1]
    first, last = np.empty(n_levels, np.int64), np.empty(n_levels, np.int64)
    max_entries = len(seeds) + len(graph.neighbour)
    entry_cell, next_entry = np.empty(max_entries, np.int64), np.empty(max_entries, np.int64)
    first[:] = -1
    n_entries, n_waiting, lowest, n_begun = 0, 0, 0, 0
    while n_waiting or n_begun < len(seeds):
        if not n_waiting:
            n_entries, lowest = 0, 0
            for seed in seeds[n_begun : n_begun + n_at_once]:
                if seed_of_cell[seed] < 0:
                    seed_of_cell[seed], level[seed] = seed, 0
                    _enqueue(first, last, entry_cell, next_entry, n_entries, 0, seed)
                    n_entries += 1
            n_waiting, n_begun = n_entries, n_begun + n_at_once
            continue
        while first[lowest] < 0:
            lowest += 1
        cell = entry_cell[first[lowest]]
        first[lowest] = next_entry[first[lowest]]
        n_waiting -= 1
        if level[cell] == SETTLED:
            continue
        level[cell] = SETTLED
        seed = seed_of_cell[cell]
        seed_atom = np.uint64(atom_of_cell[seed])
        for slot in range(graph.start[cell], graph.start[cell + 1]):
            neighbour = np.uint64(graph.neighbour[slot])
            if level[neighbour] <= 0 or seed_of_cell[neighbour] == seed:
                continue
            n_votes, n_apart, atom = 0, 0, np.uint64(atom_of_cell[neighbour])
            for expert in range(groups.shape[1]):
                saw_both = (groups[seed_atom, expert] != NO_VOTE) & (groups[atom, expert] != NO_VOTE)
                n_votes += saw_both
                n_apart += saw_both & (groups[seed_atom, expert] != groups[atom, expert])
            own = int(n_levels * n_apart / max(n_votes, 1))
            if n_votes and 2 * n_apart <= n_votes and own < level[neighbour]:
                seed_of_cell[neighbour], level[neighbour], lowest = seed, own, min(lowest, own)
                _enqueue(first, last, entry_cell, next_entry, n_entries, own, int(neighbour))
                n_entries, n_waiting = n_entries + 1, n_waiting + 1


@inlined
def _enqueue(first: Ints, last: Ints, entry_cell: Ints, next_entry: Ints, entry: int, level: int, cell: int) -> None:
    """Append a new `entry` for a cell to the queue of a level."""
    entry_cell[entry], next_entry[entry] = cell, -1
    if first[level] < 0:
        first[level] = entry
    else:
        next_entry[last[level]] = entry
    last[level] = entry
