"""Connected components by union-find. A root is always the lowest index of its set."""

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Ints


@kernel
def singletons(n: int) -> Ints:
    parent = np.empty(n, np.int64)
    for node in range(n):
        parent[node] = node
    return parent


@kernel
def unite(parent: Ints, a: int, b: int) -> None:
    while parent[a] != parent[b]:  # Rem's algorithm: climb from the higher side, and splice it onto the lower
        if parent[a] < parent[b]:
            a, b = b, a
        above = parent[a]
        parent[a] = parent[b]
        a = above


@kernel
def number_sets(parent: Ints) -> int:
    """Overwrite each parent with its set's number, counted in order of first appearance; return how many."""
    count = 0
    for node in range(len(parent)):
        if parent[node] == node:
            parent[node] = count
            count += 1
        else:
            parent[node] = parent[parent[node]]
    return count


@kernel
def components(n: int, ends: Ints, joined: Bools) -> tuple[Ints, int]:
    """Each node's component over the joined edges, in order of first appearance, and the number of components."""
    component = singletons(n)
    for edge in range(len(ends)):
        if joined[edge]:
            unite(component, ends[edge, 0], ends[edge, 1])
    return component, number_sets(component)
