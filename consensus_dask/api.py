from numpy.typing import ArrayLike

from consensus_dask.jobs.spread import on_workers
from consensus_dask.solver import Budget, Solution, checked_graph, solve_graph


def solve(edges: ArrayLike, weights: ArrayLike, *, n: int | None = None, time_limit: float | None = None) -> Solution:
    budget = Budget.of(time_limit)
    return solve_graph(checked_graph(edges, weights, n), budget, on_workers)
