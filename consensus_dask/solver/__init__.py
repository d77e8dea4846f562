"""Correlation clustering on a weighted graph. This layer knows nothing of images, experts or files."""

from consensus_dask.solver.budget import Budget
from consensus_dask.solver.graph import Graph, checked_graph, make_graph
from consensus_dask.solver.solve import Solution, Spread, in_place, solve_graph
from consensus_dask.solver.warm_up import warm_up

__all__ = ["Budget", "Graph", "Solution", "Spread", "checked_graph", "in_place", "make_graph", "solve_graph", "warm_up"]
