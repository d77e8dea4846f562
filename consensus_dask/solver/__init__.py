"""Correlation clustering (multicut) on a weighted graph. This layer knows nothing of images, experts or files.

Start with solve.py, which states the problem and calls the steps in order. docs/explanation/solver.md has a map of the
files.
"""

from consensus_dask.solver.budget import Budget
from consensus_dask.solver.graph import Graph, checked_graph, make_graph
from consensus_dask.solver.solve import ParallelMap, Solution, serial_map, solve_graph
from consensus_dask.solver.warm_up import start_budget

__all__ = [
    "Budget",
    "Graph",
    "ParallelMap",
    "Solution",
    "checked_graph",
    "make_graph",
    "serial_map",
    "solve_graph",
    "start_budget",
]
