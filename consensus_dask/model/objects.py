"""Rules for masks of objects on a background, which the models of partitions treat as just another segment."""

import numpy as np

from consensus_dask.core.grouping import group_sums
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms
from consensus_dask.model.median import find_median_partition

# A restored object must cover this share of the experts' objects that it comes from, on average. A lower value keeps
# objects with looser outlines, but also takes a chance overlap of different objects for one.
MIN_COVERAGE = 0.25


def is_background(atoms: Atoms, groups: Ints, sizes: Floats, labels: Ints) -> Bools:
    """Return, for each segment of `labels`, whether most of the experts' votes on its pixels are for background.

    A row stands for `sizes[row]` pixels that lie in the segment `labels[row]`. `groups` (n_rows, n_experts) holds the
    experts' labels for the rows, and `atoms` tells which of those labels mean background.
    """
    return group_sums(labels, sizes * atoms.foreground_margin(groups)) < 0


def restore_lost_objects(atoms: Atoms, labels: Ints) -> Ints:
    """Add to a consensus segmentation the objects that at least half of the experts drew, but that it left out.

    `labels` holds the segment of each atom (a set of pixels that no expert tells apart). It is returned with a new
    segment for each such object. The median partition can lose one because its cost with and without the object all but
    ties, and slight differences between the experts' outlines then leave it in the background.
    """
    if atoms.is_foreground.all():
        return labels
    in_background = is_background(atoms, atoms.groups, atoms.sizes, labels)[labels]
    group_sizes = atoms.sum_by_group(atoms.sizes)

    # An expert's object is lost if most of it lies in the consensus's background.
    is_lost = atoms.is_foreground & (2 * atoms.sum_by_group(atoms.sizes * in_background) > group_sizes)
    if not is_lost.any():
        return labels
    is_lost_vote = np.append(is_lost, False)[atoms.groups]
    n_votes = (atoms.groups != NO_VOTE).sum(axis=1)
    lost_atoms = np.flatnonzero(in_background & (2 * is_lost_vote.sum(axis=1) >= np.maximum(n_votes, 1)))
    if not len(lost_atoms):
        return labels

    # Divide those atoms into objects by the votes for lost objects alone.
    lost_groups = np.where(is_lost_vote[lost_atoms], atoms.groups[lost_atoms], NO_VOTE)
    lost = atoms._replace(groups=lost_groups, sizes=atoms.sizes[lost_atoms])
    objects = find_median_partition(lost, np.arange(len(lost_atoms)))

    # An object's coverage is the share that it holds of each expert's object, averaged with the overlaps as weights.
    owner, group, shared = lost.overlaps_with(objects)
    coverage = group_sums(owner, shared**2 / group_sizes[group]) / group_sums(owner, shared)
    restored = labels.copy()
    restored[lost_atoms] = np.where(coverage[objects] >= MIN_COVERAGE, labels.max() + 1 + objects, labels[lost_atoms])
    return restored
