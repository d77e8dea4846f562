"""A lower bound on the loss, from packing conflicted cycles.

A cycle with exactly one negative edge has a broken edge in every partition. Cycles may each claim some weight from all
of their edges; the claims add up to a bound, and what no cycle claimed of an edge is *spare*.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Floats, Ints
from consensus_dask.solver.graph import Graph

LONGEST_SEARCH = 50_000  # edges looked at for one cycle


class Packing(NamedTuple):
    """Cycle c has the edges cycles[start[c]:start[c + 1]]."""

    spare: Floats
    start: Ints
    cycles: Ints


@kernel
def pack(graph: Graph, labels: Ints, order: Ints, work: int) -> Packing:
    """Route the weight of each broken edge in `order` round cycles whose other edges `labels` keeps, shortest first.

    Such a cycle claims exactly what it explains of the partition's loss. So the spare weight left on the broken edges
    is the gap between the loss and the bound, and where none is left the partition is optimal.
    """
    start, neighbour, edge, weights = graph.start, graph.neighbour, graph.edge, graph.weights
    spare = np.empty(len(weights), np.float64)
    for e in range(len(weights)):
        spare[e] = abs(weights[e])
    seen, via, queue = np.empty(graph.n, np.int64), np.empty(graph.n, np.int64), np.empty(graph.n, np.int64)
    closing, depth = np.empty(graph.n, np.int64), np.empty(graph.n, np.int64)
    seen[:], closing[:] = -1, -1
    cycle_start, cycles, search = [0], [0], 0
    cycles.pop()
    for deepest in (1, 2, 4, graph.n):
        for broken in order:
            if spare[broken] == 0 or work < 0:
                continue
            source, sink = graph.ends[broken, 0], graph.ends[broken, 1]
            if start[source + 1] - start[source] > start[sink + 1] - start[sink]:
                source, sink = sink, source
            goal = labels[sink]
            for slot in range(start[sink], start[sink + 1]):
                if _leads_on(labels[neighbour[slot]], goal, goal, weights[edge[slot]]):
                    closing[neighbour[slot]] = edge[slot]
            work -= start[sink + 1] - start[sink]
            found = True
            while found and spare[broken] > 0:  # one search tree serves every path that it still has room for
                found, search, give_up = False, search + 1, work - LONGEST_SEARCH
                seen[source], seen[sink], via[source], depth[source], queue[0] = search, search, broken, 0, source
                head, tail = 0, 1
                while head < tail and depth[queue[head]] < deepest and spare[broken] > 0 and work > give_up:
                    u = queue[head]
                    head += 1
                    work -= start[u + 1] - start[u]
                    for slot in range(start[u], start[u + 1]):
                        v, e = neighbour[slot], edge[slot]
                        if seen[v] == search or spare[e] == 0 or not _leads_on(labels[u], labels[v], goal, weights[e]):
                            continue
                        seen[v], via[v], depth[v], queue[tail] = search, e, depth[u] + 1, v
                        tail += 1
                        if closing[v] >= 0 and _claim(graph.ends, spare, via, source, v, closing[v], cycles):
                            cycle_start.append(len(cycles))
                            found = True
                            if spare[broken] == 0:
                                break
            for slot in range(start[sink], start[sink + 1]):
                closing[neighbour[slot]] = -1
    return Packing(spare, as_array(cycle_start), as_array(cycles))


@kernel
def _leads_on(here: int, there: int, goal: int, weight: float) -> bool:
    """Whether a path may take an edge: a positive one inside a cluster, or a negative one into the goal's cluster."""
    return (here == there and weight > 0) or (here != there and there == goal and weight < 0)


@kernel
def _claim(ends: Ints, spare: Floats, via: Ints, source: int, last: int, closing: int, cycles: list[int]) -> bool:
    """Claim all that is spare round the cycle that the search tree and `closing` make, and record it if any is."""
    amount, u = min(spare[closing], spare[via[source]]), last
    while u != source:
        amount = min(amount, spare[via[u]])
        u = ends[via[u], 0] + ends[via[u], 1] - u
    if amount == 0:
        return False
    spare[closing] -= amount
    cycles.append(closing)
    while True:
        spare[via[last]] -= amount
        cycles.append(via[last])
        if last == source:
            return True
        last = ends[via[last], 0] + ends[via[last], 1] - last


@kernel
def as_array(values: list[int]) -> Ints:
    array = np.empty(len(values), np.int64)
    for i in range(len(values)):
        array[i] = values[i]
    return array
