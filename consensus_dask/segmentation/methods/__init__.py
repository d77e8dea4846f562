"""The methods for masks. Each is one file with a function `fuse`, and one row of `options.methods.FUSE_METHODS`.

A method for segments is a `SegmentMethod`, and one for classes a `ClassMethod`. The output's values, the confidence
and the experts' scores are worked out in the same way for every method of a kind, and are not a method's concern.
"""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple, cast

from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.model.atoms import Atoms
from consensus_dask.model.classes import ClassVotes
from consensus_dask.options import Options
from consensus_dask.segmentation.regions.cells import Cells, Regions
from consensus_dask.segmentation.regions.ultrapixels import Ultrapixels
from consensus_dask.solver import ParallelMap
from consensus_dask.solver.graph import Graph


class SegmentProblem(NamedTuple):
    """What a method for segments is given: one image's masks, as tables.

    Attributes
    ----------
    cells : Cells
        The connected regions on which every mask is constant, with their areas and borders.
    graph : Graph
        Those borders, listed for each cell.
    atoms : Atoms
        The distinct combinations of the experts' labels.
    atom_of_cell : (n_cells,) array
        The atom to which each cell belongs.
    ultrapixels : Ultrapixels
        Larger regions without slivers, and the experts' votes on each two that touch.
    options : Options
        The user's options, checked.
    parallel_map : ParallelMap
        The `map` that runs the solver's subproblems.
    """

    cells: Cells
    graph: Graph
    atoms: Atoms
    atom_of_cell: Ints
    ultrapixels: Ultrapixels
    options: Options
    parallel_map: ParallelMap


class SegmentResult(NamedTuple):
    """What a method for segments returns.

    Attributes
    ----------
    cell_labels : (n_cells,) array
        The segment of each cell, which is the consensus.
    ultrapixel_labels : (n_ultrapixels,) array
        The segment of each ultrapixel, against which the experts are scored.
    gap : float, optional
        The widest gap that an integer program was left with, as a share of its bound, if any was solved.
    converged : bool
        Whether EM converged.
    keeps_unanimous_ids : bool
        Whether the output is the experts' mask itself where they all give the same. This suits a pixel-exact method.
    """

    cell_labels: Ints
    ultrapixel_labels: Ints
    gap: float | None = None
    converged: bool = True
    keeps_unanimous_ids: bool = False


class ClassProblem(NamedTuple):
    """What a method for classes is given: one image's masks, as tables.

    Attributes
    ----------
    regions : Regions
        The connected cells, on which every mask is constant.
    votes : ClassVotes
        The class that each expert gives each atom.
    atom_of_cell : (n_cells,) array
        The atom to which each cell belongs.
    is_inlier : (n_experts,) array
        Whether each expert's mask is close to most of the others', in the order of the atoms' columns.
    spacing : tuple of float
        A pixel's size along each axis.
    options : Options
        The user's options, checked.
    """

    regions: Regions
    votes: ClassVotes
    atom_of_cell: Ints
    is_inlier: Bools
    spacing: tuple[float, ...]
    options: Options


class ClassResult(NamedTuple):
    """What a method for classes returns.

    Attributes
    ----------
    regions : Regions
        Those of the problem, or finer ones where the consensus runs through a cell.
    cell_labels : (n_cells,) array
        The class of each of their cells, or NO_VOTE if nobody saw it.
    confusion : (n_experts, n_classes, n_classes) array, optional
        For each expert and true class, the probability of giving each class, if the method estimates that itself.
    converged : bool
        Whether EM converged.
    """

    regions: Regions
    cell_labels: Ints
    confusion: Floats | None = None
    converged: bool = True


SegmentMethod = Callable[[SegmentProblem], SegmentResult]
ClassMethod = Callable[[ClassProblem], ClassResult]


def load_segment_method(options: Options) -> SegmentMethod:
    """Import and return the function `fuse` of the method for segments that the options name."""
    return cast(SegmentMethod, import_module(f"{__name__}.{options.method}").fuse)


def load_class_method(options: Options) -> ClassMethod:
    """Import and return the function `fuse` of the method for classes that the options name."""
    return cast(ClassMethod, import_module(f"{__name__}.{options.method}").fuse)
