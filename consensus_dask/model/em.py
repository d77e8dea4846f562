"""The EM loop of fineness based ensemble segmentation (FBES), and of its predecessor AMUS.

Expert l splits a pair that belongs apart with probability θ0[l], and keeps a pair that belongs together with
probability θ1[l]. A pair belongs together with prior probability p. The E-step finds the partition that maximises

    Σ s[i, j] (log(p / (1 - p)) + Σ_l w[l, i, j])    over the pairs (i, j) that it joins,

    w[l, i, j] = log(θ1[l] / (1 - θ0[l]))    if expert l keeps the pair together,
                 log((1 - θ1[l]) / θ0[l])    if expert l splits it,

where s[i, j] is the pair's weight. That is correlation clustering, which the solver does. The M-step sets θ and p to
their frequencies in that partition. These are equations 6 to 9 of the FBES paper (see docs/reference/papers.md), but
for the one that is added to each count to keep the logarithms finite.
"""

from typing import NamedTuple, Protocol

import numpy as np

from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.model.agreement import scores_from_pair_counts
from consensus_dask.model.atoms import NO_VOTE
from consensus_dask.solver import Budget, ParallelMap, make_graph, solve_graph
from consensus_dask.solver.budget import DEFAULT_WORK

# With equal θ above one half and a prior of one half, the first round is a vote in which all experts count the same.
INITIAL_THETA = 0.8
# Added to every pair's log odds, so that a tie joins the pair. It is far above rounding and far below a vote.
TIE_BREAK = 1e-6
# EM usually stops because the partition repeats. These two limits bound its time where that does not happen: the
# second one counts the rounds in which the solver used up its budget without a proof, which are the slow ones.
MAX_ROUNDS = 30
MAX_UNPROVEN_ROUNDS = 3
# The solver's budget for one round, in edge visits, is a fixed part plus a part that grows with the graph. More work
# proves more partitions optimal, and makes a hopeless image take longer.
WORK_PER_ROUND = DEFAULT_WORK / 10
WORK_PER_EDGE = 2_000


class PairVotes(NamedTuple):
    """The experts' votes on whether pairs of nodes belong together.

    Attributes
    ----------
    n_nodes : int
        The number of nodes, which for an image are its ultrapixels.
    ends : (n_pairs, 2) array
        The two nodes of each pair.
    together, apart : (n_pairs, n_experts) arrays
        1 where the expert keeps the pair together, or splits it. Both are 0 if the expert did not see both nodes.
    """

    n_nodes: int
    ends: Ints
    together: Floats
    apart: Floats

    @classmethod
    def from_groups(cls, groups: Ints, ends: Ints) -> PairVotes:
        """Return the experts' votes on the pairs of nodes `ends` (n_pairs, 2), without the pairs that nobody saw.

        `groups` (n_nodes, n_experts) holds each expert's label for each node, or NO_VOTE. An expert votes to keep a
        pair together by giving both nodes the same label.
        """
        first, second = groups[ends[:, 0]], groups[ends[:, 1]]
        saw_both = (first != NO_VOTE) & (second != NO_VOTE)
        has_votes = saw_both.any(axis=1)
        together = (saw_both & (first == second))[has_votes].astype(np.float64)
        apart = (saw_both & (first != second))[has_votes].astype(np.float64)
        return cls(len(groups), ends[has_votes], together, apart)

    def joined_by(self, labels: Ints) -> Bools:
        """Return, for each pair, whether `labels` (n_nodes,) gives its two nodes the same label."""
        is_joined: Bools = labels[self.ends[:, 0]] == labels[self.ends[:, 1]]
        return is_joined

    def count_agreement(self, is_joined: Bools) -> tuple[Floats, Floats]:
        """Return how many of each expert's votes on pairs agree with a partition, and how many the expert cast.

        `is_joined` (n_pairs,) says which pairs the partition keeps together. Both results have shape (2, n_experts):
        row 0 counts the pairs that it splits, and row 1 those that it joins.
        """
        split_and_joined = np.array([~is_joined, is_joined], np.float64)
        votes_apart = split_and_joined @ self.apart
        votes_together = split_and_joined @ self.together
        return np.array([votes_apart[0], votes_together[1]]), votes_apart + votes_together


class AgreementCounts(NamedTuple):
    """Counts of the experts' agreement with a partition, from which EM's M-step estimates their error rates.

    Attributes
    ----------
    agreeing, total : (2, n_experts) arrays
        Each expert's votes that agree with the partition, and all the expert's votes. Row 0 counts the pairs that the
        partition splits, and row 1 those that it joins.
    n_joined, n_pairs : float
        The number of pairs that the partition joins, and of all pairs.
    """

    agreeing: Floats
    total: Floats
    n_joined: float
    n_pairs: float


class Pairs(Protocol):
    """What the EM loop needs of its data: pairs of nodes that each expert keeps together or splits.

    They are an image's neighbouring regions, or all pairs of a table's items.
    """

    @property
    def experts(self) -> int:
        """The number of experts."""

    def partition(self, together: Floats, apart: Floats, prior: float, start: Ints | None) -> tuple[Ints, float]:
        """Do the E-step: return the likeliest partition, numbered by first appearance, and the relative gap.

        A pair's log odds are `prior`, plus `together[expert]` or `apart[expert]` for each expert's vote on it. The
        search begins at the partition `start`, if there is one. The gap is 0 if the result is proven optimal.
        """

    def counts(self, labels: Ints) -> AgreementCounts:
        """Count how the experts' votes agree with the partition `labels`, for the M-step."""


class NeighbourPairs(NamedTuple):
    """The pairs of touching regions in an image, with the experts' `votes` on them, as input to the EM loop.

    Each pair's log odds are multiplied by its entry of `weights`. `budget` limits the solver's effort, and
    `parallel_map` runs its subproblems.
    """

    votes: PairVotes
    weights: Floats | float
    budget: Budget
    parallel_map: ParallelMap

    @property
    def experts(self) -> int:
        """The number of experts."""
        return len(self.votes.together.T)

    def partition(self, together: Floats, apart: Floats, prior: float, start: Ints | None) -> tuple[Ints, float]:
        """Do the E-step: return the likeliest segment of each region, and the solver's relative optimality gap.

        A pair's log odds of belonging together are `prior`, plus `together[e]` for each expert e who joins the pair and
        `apart[e]` for each who splits it. The search begins at the labels `start`, if given.
        """
        # einsum, unlike BLAS, sums in the same order on any number of threads
        log_odds = np.einsum("pe,e->p", self.votes.together, together)
        log_odds += np.einsum("pe,e->p", self.votes.apart, apart)
        log_odds += prior
        budget = self.budget.share((WORK_PER_ROUND + WORK_PER_EDGE * len(log_odds)) / DEFAULT_WORK)
        graph = make_graph(self.votes.n_nodes, self.votes.ends, log_odds * self.weights)
        solution = solve_graph(graph, budget, self.parallel_map, start)
        gap = 0.0 if solution.optimal else (solution.bound - solution.objective) / solution.bound
        return solution.labels, gap

    def counts(self, labels: Ints) -> AgreementCounts:
        """Count how the experts' votes agree with the partition `labels`. Every pair counts once, unweighted."""
        is_joined = self.votes.joined_by(labels)
        agreeing, total = self.votes.count_agreement(is_joined)
        return AgreementCounts(agreeing, total, int(is_joined.sum()), len(is_joined))


class EMResult(NamedTuple):
    """The result of the EM loop: the final partition's `labels`, and whether EM `converged`.

    `gap` is the largest relative optimality gap that the solver left in any round, and 0 if it proved them all.
    """

    labels: Ints
    gap: float
    converged: bool


def fit(pairs: Pairs, *, prior: float | None, amus: bool = False, start: Ints | None = None) -> EMResult:
    """Return the consensus partition by EM, alternating between the experts' accuracies and the likeliest partition.

    An expert's accuracies are θ0, the chance to split a pair that belongs apart, and θ1, the chance to join one that
    belongs together. `prior` is the probability that a pair belongs together, which is learned if it is None. With
    `amus`, the simpler AMUS model is used: θ0 = θ1, and the prior is not learned. If a partition `start` is given, the
    first θ are estimated from it. The loop ends when the partition repeats, or at a limit on the rounds.
    """
    theta = np.full((2, pairs.experts), INITIAL_THETA)
    p_together = 0.5 if prior is None else prior
    previous = start
    unproven_gaps: list[float] = []
    for _ in range(MAX_ROUNDS):
        if previous is not None:
            agreeing, total, n_joined, n_pairs = pairs.counts(previous)
            if amus:
                theta[:] = (agreeing.sum(axis=0) + 1) / (total.sum(axis=0) + 2)
            else:
                theta[:] = (agreeing + 1) / (total + 2)
                if prior is None:
                    p_together = (n_joined + 1) / (n_pairs + 2)
        log_odds_together = np.log(theta[1] / (1 - theta[0]))
        log_odds_apart = np.log((1 - theta[1]) / theta[0])
        prior_log_odds = np.log(p_together / (1 - p_together)) + TIE_BREAK
        labels, gap = pairs.partition(log_odds_together, log_odds_apart, prior_log_odds, previous)
        if gap:
            unproven_gaps.append(gap)
        converged = previous is not None and np.array_equal(labels, previous)
        if converged or len(unproven_gaps) == MAX_UNPROVEN_ROUNDS:
            break
        previous = labels
    return EMResult(labels, max(unproven_gaps, default=0.0), converged)


def score_experts(votes: PairVotes, labels: Ints, has_vote: Bools) -> dict[str, Floats]:
    """Score each expert's `votes` on pairs of regions against the consensus `labels` (n_nodes,).

    Return arrays of shape (n_experts,) under the keys "reliability", "fineness", "theta0" (how often the expert splits
    a pair that the consensus splits) and "theta1" (how often the expert joins a pair that it joins).

    `has_vote` (n_nodes, n_experts) tells which regions each expert saw. Two regions form a pair only because some
    expert splits them, so one stray object could be all that theta1 rests on. The undisputed inside of each segment
    therefore counts as one more pair that the expert rightly keeps together.
    """
    agreeing, total = votes.count_agreement(votes.joined_by(labels))
    n_segments_seen = [np.count_nonzero(np.bincount(labels[is_seen])) for is_seen in has_vote.T]
    agreeing[1] += n_segments_seen
    total[1] += n_segments_seen
    return scores_from_pair_counts(agreeing, total)
