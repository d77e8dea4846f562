"""The median partition: the partition X of the pixels that minimises Σ_l VoI(X, Y_l) over the experts' masks Y_l.

VoI is the variation of information (Meilă, "Comparing clusterings: an information based distance", 2007). The search,
in `model/median.py`, is this package's own. It is local and starts from the FBES result, so it proves nothing.
"""

from consensus_dask.core.grouping import weighted_mode
from consensus_dask.model.median import find_median_partition
from consensus_dask.model.objects import restore_lost_objects
from consensus_dask.segmentation.methods import SegmentProblem, SegmentResult, fbes
from consensus_dask.segmentation.regions.speckle import remove_specks


def fuse(problem: SegmentProblem) -> SegmentResult:
    """Refine the FBES result towards the median partition, then restore lost objects and remove specks."""
    cells, atoms, atom_of_cell = problem.cells, problem.atoms, problem.atom_of_cell
    start = fbes.fuse(problem)
    atom_labels = weighted_mode(atom_of_cell, start.cell_labels, cells.area)
    atom_labels = find_median_partition(atoms, atom_labels)
    atom_labels = restore_lost_objects(atoms, atom_labels)
    cell_labels = remove_specks(
        cells, problem.graph, atoms.groups, atom_of_cell, atom_labels[atom_of_cell], min_support=0.5
    )
    ultrapixel_labels = weighted_mode(problem.ultrapixels.of_cell, cell_labels, cells.area)
    return SegmentResult(cell_labels, ultrapixel_labels, start.gap, start.converged, keeps_unanimous_ids=True)
