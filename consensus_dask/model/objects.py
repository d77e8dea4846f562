"""What changes where masks have a background."""

import numpy as np

from consensus_dask.core.tables import totals
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms, votes


def is_background(atoms: Atoms, said: Ints, mass: Floats, labels: Ints) -> Bools:
    """For each segment, whether most of the votes in it are for background."""
    row, group = votes(said)
    return totals(labels[row], np.where(atoms.marked[group], -mass[row], mass[row]), labels.max() + 1) > 0


def keep_ties(atoms: Atoms, labels: Ints) -> Ints:
    """Lift out of the background each object that half of the experts drew.

    The cost of such an object all but ties, and slight differences between its outlines would decide against it. It is
    the atom that half of its voters mark, and that on average makes up most of their objects.
    """
    if atoms.marked.all():
        return labels
    atom, group = votes(atoms.said)
    marked, count = atoms.marked[group], len(labels)
    drawn = totals(atom, marked, count)
    filled = totals(atom, marked * atoms.mass[atom] / totals(group, atoms.mass[atom])[group], count)
    kept = (2 * drawn >= (atoms.said != NO_VOTE).sum(axis=1)) & (2 * filled > drawn)
    kept &= is_background(atoms, atoms.said, atoms.mass, labels)[labels]
    return np.where(kept, labels.max() + np.cumsum(kept), labels)
