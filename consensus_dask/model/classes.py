"""Voting and multi-label STAPLE (Warfield, Zou and Wells; Rohlfing, Russakoff and Maurer), on atoms."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.tables import heaviest, totals
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.model.agreement import expert_scores, mean_over_others, pair_counts, share
from consensus_dask.model.atoms import NO_VOTE, Atoms

MOST_CLASSES = 1_000
MOST_ROUNDS, SETTLED = 1_000, 1e-5
TIED, ROWS_AT_ONCE = 1e-9, 2**12
WHITES = frozenset({1, 255, 65535})


class Classes:
    """The experts' votes as class numbers. An atom's candidates are only the classes that it got votes for."""

    def __init__(self, atoms: Atoms) -> None:
        self.atoms, (self.values, first, self.of_group) = atoms, np.unique(atoms.value, True, True)
        self.marked, self.count = atoms.marked[first], len(self.values)
        if self.count > MOST_CLASSES:
            raise InputError(
                f"the masks hold {self.count:,} different values, and classes are limited to {MOST_CLASSES:,}: "
                "if these are the ids of objects, give the kind 'segments'"
            )
        self.said = np.ascontiguousarray(np.append(self.of_group, NO_VOTE).astype(np.int16)[atoms.said])
        self.atom, self.candidate, self.support = _candidates(self.said, self.count)

    def winners(self, score: Floats) -> Ints:
        """Each atom's best candidate. A tie goes to a class other than background, and then to the lowest value."""
        count = len(self.said)
        top = score >= score[heaviest(self.atom, score, count)[self.atom]] - TIED
        rank = np.where(top, self.count * (1.0 + self.marked[self.candidate]) - self.candidate, 0.0)
        return np.append(self.candidate, NO_VOTE)[heaviest(self.atom, rank, count)]

    def counts(self, rows: Ints, truth: Ints, mass: Floats) -> Floats:
        """Experts × true classes × said classes: the mass of some atoms, each taken to be of some class."""
        counts = np.zeros((self.count, self.atoms.experts, self.count + 1))
        _add_answers(self.said, rows, truth, mass, counts)
        return np.ascontiguousarray(counts.transpose(1, 0, 2)[:, :, 1:])

    def counts_against(self, labels: Ints) -> Floats:
        seen = np.flatnonzero(labels != NO_VOTE)
        return self.counts(seen, labels[seen].astype(np.int64), self.atoms.mass[seen])


class Verdict(NamedTuple):
    """Each atom's class; and for each expert and true class, the chance of each answer."""

    labels: Ints
    confusion: Floats
    converged: bool


def vote(classes: Classes) -> Verdict:
    labels = classes.winners(classes.support)
    return Verdict(labels, _chances(classes.counts_against(labels)), True)


def staple(classes: Classes) -> Verdict:
    """EM from the vote's shares, with each class's share of all votes as its fixed prior."""
    atom, candidate, mass = classes.atom, classes.candidate, classes.atoms.mass[classes.atom]
    log_prior = np.log(totals(candidate, classes.support * mass))[candidate]
    belief = classes.support / totals(atom, classes.support)[atom]
    confusion = _chances(classes.counts(atom, candidate, belief * mass))
    for _ in range(MOST_ROUNDS):
        logs = np.pad(np.log(confusion + 1e-300).transpose(1, 0, 2), ((0, 0), (0, 0), (1, 0)))
        score = _with_answers(classes.said, atom, candidate, np.ascontiguousarray(logs), log_prior.copy())
        belief = np.exp(score - score[heaviest(atom, score, len(classes.said))[atom]])
        belief /= totals(atom, belief)[atom]
        confusion, before = _chances(classes.counts(atom, candidate, belief * mass)), confusion
        if converged := bool(np.abs(confusion - before).max(initial=0) < SETTLED):
            break
    return Verdict(classes.winners(belief), confusion, converged)


@kernel
def _candidates(said: Array, classes: int) -> tuple[Ints, Ints, Floats]:
    """Each atom with each class that it got votes for, and how many."""
    most = len(said) * min(said.shape[1], classes)
    atom, candidate, support = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.float64)
    place, count = np.empty(classes, np.int64), 0
    place[:] = -1
    for row in range(len(said)):
        first = count
        for answer in said[row]:
            if answer != NO_VOTE:
                if place[answer] < first:
                    place[answer], atom[count], candidate[count], support[count] = count, row, answer, 0.0
                    count += 1
                support[place[answer]] += 1
    return atom[:count], candidate[:count], support[:count]


@kernel
def _add_answers(said: Array, rows: Ints, truth: Ints, mass: Floats, counts: Floats) -> None:
    """`counts` is true classes × experts × answers, where answer 0 is no vote."""
    for item in range(len(rows)):
        answers, table = said[rows[item]], counts[truth[item]]
        for expert in range(len(answers)):
            table[expert, np.uint32(answers[expert] + 1)] += mass[item]


@kernel
def _with_answers(said: Array, rows: Ints, truth: Ints, logs: Floats, score: Floats) -> Floats:
    """Add to each score what `logs`, which lies as the counts above, has for each expert's answer."""
    for item in range(len(rows)):
        answers, table, total = said[rows[item]], logs[truth[item]], score[item]
        for expert in range(len(answers)):
            total += table[expert, np.uint32(answers[expert] + 1)]
        score[item] = total
    return score


def _chances(counts: Floats) -> Floats:
    return share(counts, counts.sum(axis=2, keepdims=True), 0.0)


def scores(classes: Classes, labels: Ints) -> dict[str, Floats]:
    """Each expert against the consensus, and by Dice against the others."""
    counts, marked, experts = classes.counts_against(labels), classes.marked, classes.atoms.experts
    sizes = counts.sum(axis=1), counts.sum(axis=2)
    squares = ((x**2).reshape(experts, -1).sum(axis=1) for x in (counts, *sizes))
    on_pairs = expert_scores(*pair_counts(counts.sum(axis=(1, 2)), *squares))
    return {
        "reliability": mean_dice(counts, marked),
        "fineness": on_pairs["fineness"],
        "sensitivity": share(counts[:, marked][:, :, marked].sum(axis=(1, 2)), sizes[1][:, marked].sum(axis=1), 1.0),
        "specificity": share(counts[:, ~marked][:, :, ~marked].sum(axis=(1, 2)), sizes[1][:, ~marked].sum(axis=1), 1.0),
        "dice": mean_over_others(classes.atoms, pairwise_dice(classes)),
    }


def pairwise_dice(classes: Classes) -> Floats:
    """Experts × experts: the mean Dice, on what both saw, over the classes that either uses, background aside."""
    experts, order = classes.atoms.experts, np.argsort(classes.candidate.astype(np.int16), kind="stable")
    starts = np.searchsorted(classes.candidate[order], range(classes.count + 1))
    total, used = np.zeros((2, experts, experts))
    for value in np.flatnonzero(classes.marked):
        both, own = np.zeros((2, experts, experts))
        for start in range(starts[value], starts[value + 1], ROWS_AT_ONCE):
            rows = classes.atom[order[start : min(start + ROWS_AT_ONCE, starts[value + 1])]]
            said = classes.said[rows]
            marks = ((said == value) * classes.atoms.mass[rows, None]).T
            both += marks @ (said == value).astype(float)
            own += marks @ (said != NO_VOTE).astype(float)
        total += share(2 * both, own + own.T, 0.0)
        used += own + own.T > 0
    return share(total, used, 1.0)


def mean_dice(counts: Floats, marked: Bools) -> Floats:
    """For each count table, the mean Dice over the classes that either side uses, background aside."""
    sizes = (counts.sum(axis=1) + counts.sum(axis=2))[:, marked]
    dice = share(2 * np.diagonal(counts, axis1=1, axis2=2)[:, marked], sizes, 0.0)
    return share(dice.sum(axis=1), (sizes > 0).sum(axis=1), 1.0)


def has_two_whites(atoms: Atoms) -> bool:
    """Whether one mask holds two of the values that programs save a binary mask's foreground as."""
    return bool((np.bincount(atoms.column[atoms.marked & np.isin(atoms.value, list(WHITES))]) > 1).any())


def one_white(atoms: Atoms) -> Atoms:
    """The same atoms, where binary masks saved as 0/1 and as 0/255 have one foreground value: the largest."""
    whites = atoms.sole_foregrounds().values()
    if len(whites) < atoms.marked.sum() or not set(whites) <= WHITES or atoms.value[~atoms.marked].any():
        return atoms
    return atoms._replace(value=atoms.marked * max(whites, default=0))
