"""Compiling the whole solver at once, so that no rarely needed kernel eats into a later time limit."""

from functools import cache

import numpy as np

from consensus_dask.core.components import components
from consensus_dask.solver.budget import Budget
from consensus_dask.solver.cuts import violated_cycles, violated_stars
from consensus_dask.solver.graph import broken_edges, make_graph, objective, positive_pieces
from consensus_dask.solver.packing import pack
from consensus_dask.solver.pool import Pool
from consensus_dask.solver.reduce import joins_from_gap, reduce
from consensus_dask.solver.search import improve


@cache
def warm_up() -> None:
    graph, point = make_graph(3, np.array([[0, 1], [1, 2], [0, 2]]), np.array([1.0, 1.0, -1.0])), np.zeros(3)
    labels = positive_pieces(graph, improve(graph, reduce(graph, Budget())[1], 1))[0]
    broken = broken_edges(graph, labels)
    objective(graph, components(graph.n, graph.ends, broken)[0])
    joins_from_gap(graph, labels, pack(graph, labels, np.flatnonzero(broken), 100).spare, 0.0)
    pool = Pool(graph.weights, 1.0)
    for find in (violated_cycles, violated_stars):
        pool.add(find(graph, point, 100)[0])
    pool.project(point, Budget(work=1))
