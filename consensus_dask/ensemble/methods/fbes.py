"""FBES over all pairs of items: the likeliest partition, with each member's error rates learned by EM.

Each round of EM maximises, over the partitions that keep equal rows together,

    Σ w[i, j] over the pairs of items i < j in one cluster, where
    w[i, j] = log(p / (1 - p)) + Σ log(θ1 / (1 - θ0)) over the members that join i and j
                               + Σ log((1 - θ1) / θ0) over the members that split them.

p is the prior that a pair belongs together. θ0 is a member's chance to split a pair that belongs apart, and θ1 its
chance to join one that belongs together. The model is that of the paper on Fineness Based Ensemble Segmentation, and
the EM loop is shared with images.

A local search gives a first partition. No edge between two connected components of the positive edges is positive, so
the components then go to the exact solver one by one.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from consensus_dask.core.components import components
from consensus_dask.core.grouping import group_first_index, group_sums, renumber
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.methods import Partition, cluster_by_atoms
from consensus_dask.ensemble.methods.local_search import search_locally
from consensus_dask.ensemble.methods.log_odds import PairLogOdds
from consensus_dask.ensemble.table.counts import count_table, pair_votes
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.model import em
from consensus_dask.options import CombineOptions
from consensus_dask.solver import Budget, ParallelMap, Solution, solve_graph, start_budget

# These constants bound time and memory, and each follows from what a step costs.
# The local search holds all atoms in one process.
MAX_ATOMS = 2_000_000
# A proof visits every pair of atoms. Past either limit there is only the local search, and a loose bound.
MAX_PROOF_ATOMS = 40_000
MAX_PROOF_COMPARISONS = 4e10  # of labels: atoms² × members
# The side of a block of pairs, which is one task and holds 32 MB of weights.
BLOCK_ATOMS = 2_000
# The solver gets a complete graph, here of up to 720,000 edges. A larger component is divided, and loses its proof.
MAX_PART_ATOMS = 1_200
# Small components are packed into parts of this size: fewer tasks, against more needless edges between components.
PACKED_PART_ATOMS = 200
# Past so many atoms a round with the solver is costly, so EM first converges with the local search alone.
MAX_COLD_START_ATOMS = 300
# The share of the solver's budget that one round of EM may spend. More proves more, and leaves less for later rounds.
ROUND_BUDGET_SHARE = 0.25


def cluster(rows: Rows, options: CombineOptions) -> Partition:
    """Return the likeliest partition of the items, learning each input clustering's error rates by EM.

    This is the method "fbes", on the table of labels `rows`. The result also holds the solver's relative optimality
    gap, and whether EM converged.
    """

    def cluster_atoms(row_groups: Array, sizes: Floats) -> Partition:
        """Run EM on the table's distinct rows, which stand for `sizes` items each, and return their partition."""
        budget = start_budget(options.time_limit)
        pairs = AllPairs(row_groups, sizes, rows.groups, budget, rows.parallel_map)
        start = None
        if len(sizes) > MAX_COLD_START_ATOMS:
            start = em.fit(replace(pairs, use_solver=False), prior=options.prior).labels
        fit = em.fit(pairs, prior=options.prior, start=start)
        return Partition(fit.labels, float(fit.gap), fit.converged)

    return cluster_by_atoms(rows, options, MAX_ATOMS, cluster_atoms)


class Subproblem(NamedTuple):
    """A part of the correlation clustering problem, as it is sent to a worker to be solved.

    `log_odds` defines the edge weights among some distinct rows, `start` holds labels to start from, and `budget`
    limits the effort. The worker builds the graph itself, since that is far larger.
    """

    log_odds: PairLogOdds
    start: Ints
    budget: Budget


@dataclass(frozen=True)
class AllPairs:
    """The E-step and the M-step's counts for a table of labels, in which every pair of items is voted on.

    It implements `em.Pairs` on the table's distinct rows (atoms). `row_groups` holds each atom's group in each member
    (input clustering), and `sizes` its number of items. Without `use_solver`, partitions come from the local search
    alone, and not from the exact solver.
    """

    row_groups: Array
    sizes: Floats
    groups: Groups
    budget: Budget
    parallel_map: ParallelMap
    use_solver: bool = True

    @property
    def experts(self) -> int:
        """The number of members (input clusterings), which the EM loop calls experts."""
        return self.groups.n_members

    def counts(self, labels: Ints) -> em.AgreementCounts:
        """Count how often each member agrees with a partition on whether two items belong together.

        `labels` holds the cluster of each distinct row. The M-step estimates the members' error rates from the result.
        """
        cluster_sizes = group_sums(labels, self.sizes)
        table = count_table((len(cluster_sizes), self.groups.n_groups), self.row_groups, labels, self.sizes)
        n_agreeing, n_cast = pair_votes(table, self.groups)
        n_items = cluster_sizes.sum()
        n_joined_pairs = float(cluster_sizes @ (cluster_sizes - 1)) / 2
        return em.AgreementCounts(n_agreeing, n_cast, n_joined_pairs, n_items * (n_items - 1) / 2)

    def partition(self, together: Floats, apart: Floats, prior: float, start: Ints | None) -> tuple[Ints, float]:
        """Do the E-step: return the likeliest cluster of each distinct row, and the relative optimality gap.

        A pair's log odds of belonging together are `prior`, plus `together[m]` for each member m that joins the pair
        and `apart[m]` for each that splits it. The search begins at the labels `start`, if given. The gap is 0 if the
        result is proven optimal, and also without `use_solver`.
        """
        log_odds = PairLogOdds.from_votes(self.row_groups, self.sizes, self.groups, together, apart, prior)
        labels = search_locally(log_odds, start)
        if not self.use_solver:
            return labels, 0.0
        n_atoms = len(self.sizes)
        if n_atoms > MAX_PROOF_ATOMS or n_atoms**2 * self.groups.n_members > MAX_PROOF_COMPARISONS:
            bound, is_proven = log_odds.loose_bound(self.groups), False
        else:
            labels, bound, is_proven = self._solve_components(log_odds, labels)
        if is_proven:
            return labels, 0.0
        gap = (bound - log_odds.objective(labels)) / max(bound, 1e-300)
        return labels, max(gap, 1e-12)  # a gap of 0 would claim a proof

    def _solve_components(self, log_odds: PairLogOdds, labels: Ints) -> tuple[Ints, float, bool]:
        """Improve the distinct rows' `labels` by solving each component of the positive edges exactly.

        Return the new labels, an upper bound on the sum of the weights inside clusters, and whether the labels are
        proven optimal. The bound is the sum of all positive weights, less what the solver proves that each part must
        lose.
        """
        component, n_positive_edges, bound = _positive_components(log_odds, self.parallel_map)
        component_sizes = np.bincount(component)
        is_clique = group_sums(component, n_positive_edges) == component_sizes * (component_sizes - 1) / 2
        # A component whose edges are all positive is one cluster, and needs no solver.
        in_clique = is_clique[component]
        labels = renumber(component * len(labels) + np.where(in_clique, 0, labels))[0]

        parts, is_proven = _divide_into_parts(component, labels, np.flatnonzero(~in_clique))
        n_pairs = sum(len(atoms) ** 2 for atoms in parts)
        subproblems = []
        for atoms in parts:
            budget = self.budget.share(ROUND_BUDGET_SHARE * len(atoms) ** 2 / n_pairs)
            subproblems.append(Subproblem(log_odds.subset(atoms), renumber(labels[atoms])[0], budget))
        for atoms, (solution, positive_sum) in zip(parts, self.parallel_map(_solve_part, subproblems), strict=True):
            labels[atoms] = len(labels) + atoms[solution.labels]  # numbers that no other part uses
            bound -= positive_sum - solution.bound
            is_proven = is_proven and solution.optimal
        return renumber(labels)[0], bound, is_proven


def _positive_components(log_odds: PairLogOdds, parallel_map: ParallelMap) -> tuple[Ints, Floats, float]:
    """Find the connected components of the graph that links two distinct rows if their log odds are positive.

    Return each row's component, each row's number of positive edges to later rows, and the total weight of all positive
    edges. The pairs are visited in blocks, which `parallel_map` runs.
    """
    n_atoms = len(log_odds.sizes)
    runs = [np.arange(start, stop) for start, stop in pairwise([*range(0, n_atoms, BLOCK_ATOMS), n_atoms])]
    run_pairs = list(combinations_with_replacement(runs, 2))
    blocks = [(log_odds.subset(first), log_odds.subset(second), first is second) for first, second in run_pairs]
    results = parallel_map(_positive_block, blocks)

    links, n_positive_edges, positive_sum = [], np.zeros(n_atoms), 0.0
    for (first, second), (root, block_edges, block_sum) in zip(run_pairs, results, strict=True):
        atoms = np.concatenate([first, second])
        links.append(np.stack([atoms, atoms[root]], axis=1))
        n_positive_edges[first] += block_edges
        positive_sum += block_sum
    edges = np.concatenate(links)
    return components(n_atoms, edges, np.ones(len(edges), bool))[0], n_positive_edges, positive_sum


def _positive_block(block: tuple[PairLogOdds, PairLogOdds, bool]) -> tuple[Ints, Ints, float]:
    """Summarise the positive edges in one block of the weight matrix, since the edges themselves may be millions.

    `block` holds two sets of distinct rows, and whether they are the same set. Return three things: for each row of the
    two sets laid end to end, the index of the first row of its connected component; for each row of the first set, its
    number of positive edges; and the total weight of those edges.
    """
    first, second, is_diagonal = block
    weights = first.edge_weights(second)
    is_positive = np.triu(weights > 0, 1) if is_diagonal else weights > 0
    edges = np.ascontiguousarray(np.argwhere(is_positive)) + np.array([0, len(weights)])
    component, n_components = components(sum(weights.shape), edges, np.ones(len(edges), bool))
    root = group_first_index(component, n_components)[component]
    return root, is_positive.sum(axis=1), float(weights[is_positive].sum())


def _divide_into_parts(component: Ints, labels: Ints, atoms: Ints) -> tuple[list[Ints], bool]:
    """Divide some distinct rows into parts that are small enough for the exact solver.

    `atoms` holds the indices of the rows to divide. `component` and `labels` hold every row's connected component and
    current cluster. Small components share a part. One that is too large is divided between its clusters, and a cluster
    that is too large is left out.

    Return the row indices of each part, largest part first, and whether every component stayed whole.
    """
    stays_whole = np.bincount(component)[component[atoms]] <= MAX_PART_ATOMS
    # A unit is what must go into one part: a whole component, or else a cluster.
    unit = renumber(np.where(stays_whole, component[atoms], len(labels) + labels[atoms]))[0]
    order = np.lexsort((unit, component[atoms]))
    parts: list[list[Ints]] = []
    last_part_size = 0
    for positions in np.split(order, np.flatnonzero(np.diff(unit[order])) + 1):
        if not 0 < len(positions) <= MAX_PART_ATOMS:
            continue
        capacity = PACKED_PART_ATOMS if stays_whole[positions[0]] else MAX_PART_ATOMS
        if not parts or last_part_size + len(positions) > capacity:
            parts.append([])
            last_part_size = 0
        parts[-1].append(atoms[positions])
        last_part_size += len(positions)
    return sorted(map(np.concatenate, parts), key=len, reverse=True), bool(stays_whole.all())


def _solve_part(subproblem: Subproblem) -> tuple[Solution, float]:
    """Build and solve one correlation clustering problem. Return its solution and the sum of its positive weights."""
    graph = subproblem.log_odds.graph()
    solution = solve_graph(graph, subproblem.budget.share(1), start=subproblem.start)
    return solution, float(graph.weights.clip(0).sum())
