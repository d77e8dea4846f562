"""Compilation of the whole solver at once, so that no rarely needed kernel eats into a later time limit."""

from functools import cache

import numpy as np

from consensus_dask.core.components import components
from consensus_dask.solver.budget import Budget
from consensus_dask.solver.cuts import violated_cycles, violated_stars
from consensus_dask.solver.graph import disagreeing_edges, make_graph, objective, positive_components
from consensus_dask.solver.packing import pack_cycles
from consensus_dask.solver.pool import CutPool
from consensus_dask.solver.reduce import group_inseparable_nodes, reduce_graph
from consensus_dask.solver.search import local_search


def start_budget(time_limit: float | None) -> Budget:
    """Return the budget for a time limit, whose clock starts now. Without one, only needed kernels are compiled."""
    if time_limit is not None:
        _warm_up()
    return Budget.from_time_limit(time_limit)


@cache
def _warm_up() -> None:
    """Compile the solver's numba functions, or load them from disk, so that this does not use up a time limit.

    It calls each of them on a graph of three nodes, once in each process.
    """
    graph = make_graph(3, np.array([[0, 1], [1, 2], [0, 2]]), np.array([1.0, 1.0, -1.0]))
    _, labels = reduce_graph(graph, Budget())
    labels, _ = positive_components(graph, local_search(graph, labels, 1))
    disagrees = disagreeing_edges(graph, labels)
    objective(graph, labels)
    components(graph.n, graph.ends, disagrees)
    packing = pack_cycles(graph, labels, np.flatnonzero(disagrees), 100)
    group_inseparable_nodes(graph, labels, packing.residual, 0.0)
    pool, disagreement = CutPool(graph.weights, 1.0), np.zeros(3)
    for separate in (violated_cycles, violated_stars):
        cuts, _ = separate(graph, disagreement, 100)
        pool.add(cuts)
    pool.solve_approximately(disagreement, Budget(work=1))
