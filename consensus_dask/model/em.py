"""FBES and AMUS: alternate between the likeliest partition and each expert's chances of voting with it."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE
from consensus_dask.solver import Budget, Spread, make_graph, solve_graph
from consensus_dask.solver.budget import DEFAULT_WORK

FIRST_THETA = 0.8
TIE = 1e-6  # added to the log odds, so that a tie joins
MOST_ROUNDS, MOST_UNPROVEN_ROUNDS = 30, 3
ROUND_WORK, WORK_PER_EDGE = DEFAULT_WORK / 10, 2_000


class Ballot(NamedTuple):
    """Pairs of nodes, and for each pair and expert a 1 where the expert keeps it together, or splits it."""

    n: int
    ends: Ints
    together: Floats
    apart: Floats

    @classmethod
    def of(cls, said: Ints, ends: Ints) -> "Ballot":
        first, second = said[ends[:, 0]], said[ends[:, 1]]
        cast = (first != NO_VOTE) & (second != NO_VOTE)
        seen = cast.any(axis=1)
        together, apart = ((cast & votes)[seen].astype(np.float64) for votes in (first == second, first != second))
        return cls(len(said), ends[seen], together, apart)

    def joined(self, labels: Ints) -> Bools:
        joined: Bools = labels[self.ends[:, 0]] == labels[self.ends[:, 1]]
        return joined

    def counts(self, joined: Bools) -> tuple[Floats, Floats]:
        """Each expert's votes with the consensus, and all votes: row 0 on the pairs that it splits, row 1 the rest."""
        sides = np.array([~joined, joined], np.float64)
        apart, together = sides @ self.apart, sides @ self.together
        return np.array([apart[0], together[1]]), apart + together


class Fit(NamedTuple):
    """`gap` is the widest that a round's solve left, as a share of its bound."""

    labels: Ints
    gap: float
    converged: bool


def fit(ballot: Ballot, sizes: Floats, *, amus: bool, prior: float | None, budget: Budget, spread: Spread) -> Fit:
    """Run EM until the partition repeats. `sizes` weigh the pairs; a given `prior` stays fixed.

    theta[0] is an expert's chance to split a pair that belongs apart, and theta[1] to keep one that belongs together.
    AMUS has one chance for both, and neither prior nor sizes.
    """
    theta, share = np.full((2, ballot.together.shape[1]), FIRST_THETA), 0.5 if prior is None else prior
    labels: Ints | None = None
    joined: Bools | None = None
    gaps: list[float] = []
    for _ in range(MOST_ROUNDS):
        # einsum, unlike BLAS, sums in the same order on any number of threads
        odds = np.einsum("pe,e->p", ballot.together, np.log(theta[1] / (1 - theta[0])))
        odds += np.einsum("pe,e->p", ballot.apart, np.log((1 - theta[1]) / theta[0]))
        odds += np.log(share / (1 - share)) + TIE
        graph = make_graph(ballot.n, ballot.ends, odds if amus else odds * sizes)
        allowed = budget.share((ROUND_WORK + WORK_PER_EDGE * len(odds)) / DEFAULT_WORK)
        solution = solve_graph(graph, allowed, spread, labels)
        if not solution.optimal:
            gaps.append((solution.bound - solution.objective) / solution.bound)
        labels, before, joined = solution.labels, joined, ballot.joined(solution.labels)
        converged = before is not None and np.array_equal(joined, before)
        if converged or len(gaps) == MOST_UNPROVEN_ROUNDS:
            break
        right, cast = ballot.counts(joined)
        theta[:] = (right.sum(axis=0) + 1) / (cast.sum(axis=0) + 2) if amus else (right + 1) / (cast + 2)
        if prior is None and not amus:
            share = (joined.sum() + 1) / (len(joined) + 2)
    return Fit(solution.labels, max(gaps, default=0.0), converged)


def rates(ballot: Ballot, labels: Ints, seen: Bools) -> dict[str, Floats]:
    """Each expert's scores against a partition. `seen` is nodes × experts.

    A pair is on the ballot only because some expert splits it, so one stray object could be all that theta 1 rests on.
    Each segment's undisputed inside therefore counts as one more pair that is kept together.
    """
    right, cast = ballot.counts(ballot.joined(labels))
    insides = [np.count_nonzero(np.bincount(labels[saw])) for saw in seen.T]
    right[1] += insides
    cast[1] += insides
    theta0, theta1 = np.where(cast > 0, right / np.maximum(cast, 1), 1.0)
    return {"reliability": theta0 + theta1 - 1, "fineness": theta0 - theta1, "theta0": theta0, "theta1": theta1}
