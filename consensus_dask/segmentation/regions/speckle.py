"""Removing the specks that a pixel-exact consensus has where the experts' outlines cross."""

import numpy as np

from consensus_dask.core.grouping import group_argmax, group_sums
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE
from consensus_dask.segmentation.regions.cells import Cells, connected_pieces, merge_borders
from consensus_dask.solver.graph import Graph

# A piece with fewer pixels is a speck, unless experts drew it. A larger value gives smoother results, and removes more
# real detail. It was chosen on the training images of BSDS500.
SPECK_AREA = 40
# An expert drew a small piece if it is at least this share of one of their connected regions. A lower value keeps tiny
# objects with looser outlines, but also the fragments at their edges.
MIN_SHARE_OF_REGION = 0.3


def remove_specks(
    cells: Cells, graph: Graph, groups: Array, atom_of_cell: Ints, labels: Ints, min_support: float
) -> Ints:
    """Merge each speck of a segmentation into the neighbour that it shares most border with. Return the new labels.

    `labels` has an element for each of the `cells`, the connected regions on which every expert's mask is constant, and
    `graph` is that of their borders. The experts' labels for cell c are `groups[atom_of_cell[c]]`.

    A speck is a connected piece of one label with under `SPECK_AREA` pixels. It stays if experts drew it: at least one,
    and at least the share `min_support` of those who saw it.
    """
    piece_of_cell, n_pieces = connected_pieces(cells, labels)
    is_small = group_sums(piece_of_cell, cells.area) < SPECK_AREA
    if not is_small.any():
        return labels
    small_cells = np.flatnonzero(is_small[piece_of_cell])
    small_cells = small_cells[np.argsort(piece_of_cell[small_cells], kind="stable")]
    n_saw, n_drew = np.zeros((2, n_pieces))
    _count_support(graph, cells.area, groups, atom_of_cell, piece_of_cell, small_cells, n_saw, n_drew)
    is_speck = is_small & (n_drew < np.maximum(min_support * n_saw, 1)) & (n_saw > 0)

    borders = _borders_of(graph, small_cells[is_speck[piece_of_cell[small_cells]]])
    ends, faces = merge_borders(cells.ends[borders], cells.faces[borders], piece_of_cell, n_pieces)
    piece, neighbour, faces = ends.T.ravel(), ends[:, ::-1].T.ravel(), np.r_[faces, faces]  # each border, both ways
    piece_labels = np.empty(n_pieces, np.int64)
    piece_labels[piece_of_cell] = labels
    # A speck takes no label from another speck, so a clump of them is absorbed from the outside in.
    while len(outer_borders := np.flatnonzero(is_speck[piece] & ~is_speck[neighbour])):
        longest = group_argmax(piece[outer_borders], faces[outer_borders], n_pieces)
        longest = outer_borders[longest[longest >= 0]]
        piece_labels[piece[longest]] = piece_labels[neighbour[longest]]
        is_speck[piece[longest]] = False
        remaining = is_speck[piece]
        piece, neighbour, faces = piece[remaining], neighbour[remaining], faces[remaining]
    return piece_labels[piece_of_cell]


def _borders_of(graph: Graph, cells: Ints) -> Ints:
    """Return the index of each border that any of some cells has, once."""
    n_slots = graph.start[cells + 1] - graph.start[cells]
    slots = np.repeat(graph.start[cells] - (np.cumsum(n_slots) - n_slots), n_slots) + np.arange(n_slots.sum())
    return np.unique(graph.edge[slots])


@kernel
def _count_support(
    graph: Graph,
    area: Floats,
    groups: Array,
    atom_of_cell: Ints,
    piece_of_cell: Ints,
    small_cells: Ints,
    n_saw: Floats,
    n_drew: Floats,
) -> None:
    """Add to `n_saw` the experts who saw each small piece, and to `n_drew` each region of theirs that it stands for.

    That is a connected region of an expert's mask, of which the piece makes up MIN_SHARE_OF_REGION. `small_cells` are
    the pieces' cells, piece after piece. Only a small region can count, so the search for one stops at a limit, or at a
    cell from which an earlier search did. `region[cell]` is left over from another expert if it is below
    `first_region`.
    """
    limit = SPECK_AREA / MIN_SHARE_OF_REGION
    region, queue = np.empty(graph.n, np.int64), np.empty(int(limit) + 2, np.int64)
    region_area, overlap = np.empty(len(small_cells), np.float64), np.zeros(len(small_cells))
    region[:] = -1
    for expert in range(groups.shape[1]):
        first_region, piece_start = expert * len(small_cells), 0
        for index in range(len(small_cells)):
            cell = small_cells[index]
            group = groups[atom_of_cell[cell], expert]
            if region[cell] < first_region:
                region[cell] = first_region + index
                queue[0], n_done, n_found = cell, 0, 1
                total = area[cell]
                while n_done < n_found and total <= limit:
                    for slot in range(graph.start[queue[n_done]], graph.start[queue[n_done] + 1]):
                        other = graph.neighbour[slot]
                        if (
                            total <= limit
                            and region[other] != region[cell]
                            and groups[atom_of_cell[other], expert] == group
                        ):
                            if region[other] >= first_region:
                                total = np.inf
                            else:
                                region[other] = region[cell]
                                total += area[other]
                                queue[n_found] = other
                                n_found += 1
                    n_done += 1
                region_area[index] = total
            overlap[region[cell] - first_region] += area[cell] * (group != NO_VOTE)
            piece = piece_of_cell[cell]
            if index + 1 == len(small_cells) or piece_of_cell[small_cells[index + 1]] != piece:
                has_seen = False
                for done in range(piece_start, index + 1):
                    own = region[small_cells[done]] - first_region
                    has_seen |= overlap[own] > 0
                    n_drew[piece] += overlap[own] >= MIN_SHARE_OF_REGION * region_area[own]
                    overlap[own] = 0.0
                n_saw[piece] += has_seen
                piece_start = index + 1
