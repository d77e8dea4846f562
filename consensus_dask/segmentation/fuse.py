"""Fusing one image: from its masks to the table of cells, through a method, and back to pixels."""

from consensus_dask.model.classes import ClassVotes
from consensus_dask.model.pairs import count_class_pairs, count_segment_pairs, find_inliers
from consensus_dask.options import Options
from consensus_dask.segmentation.classes import class_atoms, fuse_classes
from consensus_dask.segmentation.decisions import find_kind_evidence, infer_kind
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.layered import fuse_layers
from consensus_dask.segmentation.segments import fuse_segments, maybe_binary_sets, segment_atoms
from consensus_dask.solver import ParallelMap


def fuse_masks(masks: Masks, options: Options, parallel_map: ParallelMap) -> Fusion:
    """Return the consensus of one image's masks, first inferring their kind if the options do not give it."""
    if options.kind is None:
        options, _ = infer_kind([find_kind_evidence(masks, options)], options)
    if options.kind == "segments":
        return fuse_segments(masks, options, parallel_map)
    return fuse_layers(masks, options) if masks.layers else fuse_classes(masks, options)


def find_voters(masks: Masks, options: Options) -> list[int]:
    """Return the positions of the experts whose masks are no outliers. The options must give the kind."""
    cells = masks.find_regions(connected=options.kind == "segments").cells
    if options.kind == "segments":
        atoms, _ = segment_atoms(cells, len(masks.experts), maybe_binary_sets(masks, cells), options)
        pairs = count_segment_pairs(atoms).pixels
    else:
        atoms, _ = class_atoms(cells, options)
        pairs = count_class_pairs(ClassVotes(atoms))
    return sorted(atoms.expert_of_column[find_inliers(pairs)].tolist())
