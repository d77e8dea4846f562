"""Ultrapixels: neighbouring superpixels on which all experts agree, merged. They are the nodes that EM partitions.

The term is from section 3.1 of the FBES paper.
"""

from typing import NamedTuple

from consensus_dask.core.grouping import distinct_rows, group_first_index, group_sums, renumber
from consensus_dask.core.types import Floats, Ints
from consensus_dask.model.atoms import Atoms, majority_groups
from consensus_dask.model.em import PairVotes
from consensus_dask.segmentation.regions.cells import Cells, connected_pieces, merge_borders
from consensus_dask.segmentation.regions.speckle import remove_specks
from consensus_dask.segmentation.regions.superpixels import superpixels_from_masks
from consensus_dask.solver.graph import Graph


class Ultrapixels(NamedTuple):
    """The ultrapixels of an image, and the experts' votes on them.

    Attributes
    ----------
    of_cell : (n_cells,) array
        The ultrapixel to which each cell belongs.
    groups : (n_ultrapixels, n_experts) array
        The group in which each expert puts each ultrapixel, or NO_VOTE.
    votes : PairVotes
        The experts' votes on each two ultrapixels that touch.
    pair_areas : (n_pairs,) array
        The summed area of each such pair.
    """

    of_cell: Ints
    groups: Ints
    votes: PairVotes
    pair_areas: Floats


def find_ultrapixels(
    cells: Cells, graph: Graph, atoms: Atoms, atom_of_cell: Ints, superpixel_of_cell: Ints | None
) -> Ultrapixels:
    """Merge an image's cells into ultrapixels, the larger regions that FBES partitions, and list the votes on them.

    The cells are first grouped into superpixels, each with one label from each expert. A superpixel that the user gave
    takes each expert's majority label. If `superpixel_of_cell` is None, superpixels grow from the cells that are more
    than slivers, and take their labels. Neighbouring superpixels whose labels are all equal then form one ultrapixel.
    `graph` is that of the cells' borders.
    """
    # Either way, each cell gets a row of a table of the experts' groups in which no two rows are equal.
    if superpixel_of_cell is None:
        seed_of_cell = superpixels_from_masks(cells, graph, atoms.groups, atom_of_cell)
        table = atoms.groups
        row_of_cell = remove_specks(cells, graph, atoms.groups, atom_of_cell, atom_of_cell[seed_of_cell], min_support=0)
    else:
        superpixel_of_cell, _ = renumber(superpixel_of_cell)
        majorities = majority_groups(atoms, atoms.groups[atom_of_cell], cells.area, superpixel_of_cell)
        row_of_superpixel, table = distinct_rows(majorities)
        row_of_cell = row_of_superpixel[superpixel_of_cell]
    ultrapixel_of_cell, n_ultrapixels = connected_pieces(cells, row_of_cell)
    groups = table[row_of_cell[group_first_index(ultrapixel_of_cell, n_ultrapixels)]]
    ends, _ = merge_borders(cells.ends, cells.faces, ultrapixel_of_cell, n_ultrapixels)
    votes = PairVotes.from_groups(groups, ends)
    areas = group_sums(ultrapixel_of_cell, cells.area)
    return Ultrapixels(ultrapixel_of_cell, groups, votes, areas[votes.ends].sum(axis=1))
