"""The solver on a caller's graph."""

from numpy.typing import ArrayLike

from consensus_dask.execution.maps import on_workers
from consensus_dask.options.checks import checked_time_limit
from consensus_dask.solver import Solution, checked_graph, solve_graph, start_budget


def solve(edges: ArrayLike, weights: ArrayLike, *, n: int | None = None, time_limit: float | None = None) -> Solution:
    """Find the partition of a graph with the largest sum of weights inside clusters.

    This is correlation clustering, also called multicut or clique partitioning. The number of clusters follows from the
    weights. With a Dask client, independent parts of the graph are solved on its workers.

    Parameters
    ----------
    edges : array-like of shape (n_edges, 2)
        Pairs of node indices, from 0. Repeated or reversed edges add up, and loops count for nothing.
    weights : array-like of shape (n_edges,)
        For each edge, above zero to pull its ends together and below zero to push them apart.
    n : int, optional
        The number of nodes. By default one more than the largest index.
    time_limit : float, optional
        Seconds after which to return the best partition so far, with a bound; `inf` waits for the proof.
        The default is a fixed amount of work, under a minute's, which gives the same result on every machine.

    Returns
    -------
    Solution
        Each node's cluster, the objective, an upper bound on it, and whether the partition is proven optimal.

    Raises
    ------
    InputError
        If the shapes do not match, an index is not a whole number from 0 to below `n` (at most 10**9), the weights or
        their sum are not finite, or `time_limit` is negative.

    References
    ----------
    .. [1] M. Grötschel and Y. Wakabayashi, "A cutting plane algorithm for a clustering problem", Mathematical
       Programming 45, 59-96, 1989.

    Examples
    --------
    Node 1 attracts both others, but they repel each other more than it attracts node 2.

    >>> import consensus_dask as cd
    >>> solution = cd.solve([(0, 1), (1, 2), (0, 2)], [3, 1, -2])
    >>> solution.labels.tolist(), solution.objective, solution.optimal
    ([0, 0, 1], 3.0, True)
    """
    seconds = checked_time_limit(time_limit)
    graph = checked_graph(edges, weights, n)
    return solve_graph(graph, start_budget(seconds), on_workers)
