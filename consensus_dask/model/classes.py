"""The experts' votes for classes, on atoms, and the confusion matrices and scores that follow from them."""

import numpy as np

from consensus_dask.core.grouping import group_argmax, safe_divide
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.model.agreement import votes_needed
from consensus_dask.model.atoms import NO_VOTE, Atoms
from consensus_dask.options.quorum import Quorum

# Each expert's confusion matrix grows with the square of the number of classes: 8 MB at this limit.
MAX_CLASSES = 1_000
# Scores this close are a tie, so that the stated rule and not rounding picks the class.
TIE_TOLERANCE = 1e-9


class ClassVotes:
    """The class that each expert gives each atom, with classes numbered from 0 in rising order of their values.

    A *candidate* is an atom with a class that at least one expert gave it. Methods score only the candidates, so
    their work does not grow with the number of classes.

    Attributes
    ----------
    atoms : Atoms
        The table from which the votes come.
    labels : (n_atoms, n_experts) array
        The class that each expert gives each atom, or NO_VOTE.
    values, is_foreground : (n_classes,) arrays
        Each class's value in the masks, and whether it is something other than background.
    background_class : int
        The class that is background, or NO_VOTE if there is none.
    candidate_atom, candidate_class, candidate_votes : (n_candidates,) arrays
        Each candidate's atom, its class, and the number of experts who gave that atom that class.
    """

    def __init__(self, atoms: Atoms, background: int | None = None) -> None:
        """Number the classes and list the candidates. Raise InputError if there are more than MAX_CLASSES.

        If a `background` is given, it is among the classes even if no mask holds it.
        """
        self.atoms = atoms
        self.values = np.unique(atoms.group_value if background is None else np.append(atoms.group_value, background))
        class_of_group = np.searchsorted(self.values, atoms.group_value)
        self.is_foreground = np.bincount(class_of_group[atoms.is_foreground], minlength=len(self.values)) > 0
        self.background_class = NO_VOTE if self.is_foreground.all() else int(self.is_foreground.argmin())
        self.n_classes = len(self.values)
        if self.n_classes > MAX_CLASSES:
            raise InputError(
                f"the masks hold {self.n_classes:,} different values, and classes are limited to {MAX_CLASSES:,}: "
                "if these are the ids of objects, give the kind 'segments'"
            )
        self.labels = np.ascontiguousarray(np.append(class_of_group, NO_VOTE).astype(np.int16)[atoms.groups])
        self.candidate_atom, self.candidate_class, self.candidate_votes = list_candidates(self.labels, self.n_classes)

    def is_marked(self, labels: Array) -> Bools:
        """Tell, for each of some classes, whether it is neither background nor NO_VOTE."""
        is_marked: Bools = (labels != NO_VOTE) & (labels != self.background_class)
        return is_marked

    def count_marks(self, labels: Array) -> tuple[Ints, Ints]:
        """Return, for each row of `labels` (n_rows, n_experts), how many experts saw it, and how many marked it."""
        return _count_marks(labels, self.background_class)

    def best_classes(self, scores: Floats, quorum: Quorum | None = None) -> Ints:
        """Return the class with the highest of `scores` (n_candidates,) for each atom, or NO_VOTE if nobody saw it.

        A tie goes to a class other than background, and then to the lowest value. With a `quorum`, that alone
        decides what is background, and the scores choose among the other classes.
        """
        atom, label, n_atoms = self.candidate_atom, self.candidate_class, len(self.labels)
        if quorum is not None:
            n_seen, n_marked = self.count_marks(self.labels)
            best = self.best_classes(np.where(self.is_foreground[label], scores, -np.inf))
            return np.where((n_marked < votes_needed(quorum, n_seen)) & (n_seen > 0), self.background_class, best)
        best_score = scores[group_argmax(atom, scores, n_atoms)[atom]]
        preference = self.n_classes * (1.0 + self.is_foreground[label]) - label  # always above 0
        preference_if_best = np.where(scores >= best_score - TIE_TOLERANCE, preference, 0.0)
        return np.append(label, NO_VOTE)[group_argmax(atom, preference_if_best, n_atoms)]

    def confusion_counts(self, atom: Ints, true_class: Ints, weight: Floats) -> Floats:
        """Return the experts' confusion counts, of shape (n_experts, n true classes, n given classes).

        They take `weight[i]` pixels of `atom[i]` to be of `true_class[i]`. An atom may occur with several classes.
        """
        counts = np.zeros((self.n_classes, self.atoms.n_experts, self.n_classes + 1))
        _add_confusion_counts(self.labels, atom, true_class, weight, counts)
        return np.ascontiguousarray(counts.transpose(1, 0, 2)[:, :, 1:])


@kernel
def _count_marks(labels: Array, background_class: int) -> tuple[Ints, Ints]:
    """Count, in each row of `labels`, the votes, and those that are not for background."""
    n_seen, n_marked = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64)
    for row in range(len(labels)):
        seen = marked = 0
        for label in labels[row]:
            seen += label != NO_VOTE
            marked += (label != NO_VOTE) & (label != background_class)
        n_seen[row], n_marked[row] = seen, marked
    return n_seen, n_marked


@kernel
def list_candidates(labels: Array, n_classes: int) -> tuple[Ints, Ints, Floats]:
    """Return (atom, class, number of votes) for every class that occurs in a row of `labels` (n_atoms, n_experts).

    An atom's candidates are consecutive, so `candidate_of[label]` is the current atom's if it is at least
    `first_candidate`, and is otherwise left over from an earlier atom.
    """
    max_candidates = len(labels) * min(labels.shape[1], n_classes)
    atoms = np.empty(max_candidates, np.int64)
    classes = np.empty(max_candidates, np.int64)
    n_votes = np.empty(max_candidates, np.float64)
    candidate_of = np.empty(n_classes, np.int64)
    candidate_of[:] = -1
    n_candidates = 0
    for atom in range(len(labels)):
        first_candidate = n_candidates
        for label in labels[atom]:
            if label != NO_VOTE:
                if candidate_of[label] < first_candidate:
                    candidate_of[label] = n_candidates
                    atoms[n_candidates] = atom
                    classes[n_candidates] = label
                    n_votes[n_candidates] = 0.0
                    n_candidates += 1
                n_votes[candidate_of[label]] += 1
    return atoms[:n_candidates], classes[:n_candidates], n_votes[:n_candidates]


@kernel
def _add_confusion_counts(labels: Array, atom: Ints, true_class: Ints, weight: Floats, counts: Floats) -> None:
    """Add `weight[i]` to `counts[true_class[i], expert, label + 1]` for the label that each expert gave `atom[i]`.

    The shift by one sends NO_VOTE to index 0, so the inner loop needs no branch.
    """
    for item in range(len(atom)):
        given = labels[atom[item]]
        table = counts[true_class[item]]
        for expert in range(len(given)):
            table[expert, np.uint32(given[expert] + 1)] += weight[item]  # unsigned: no check for a negative index


def normalise_confusion(counts: Floats) -> Floats:
    """Turn confusion counts (n_experts, n_classes, n_classes) into P(given class | true class). Empty rows stay 0."""
    return safe_divide(counts, counts.sum(axis=2, keepdims=True), 0.0)
