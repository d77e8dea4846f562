"""Deciding which of the experts' shapes are drawings of one object, for all experts at once.

    maximise  Σ (IoU(a, b) − threshold(a, b))  over all pairs of shapes a, b that are drawings of one object,

where no object has two shapes of one expert. This is correlation clustering, which the solver does exactly. No expert
comes first, and the order of the shapes does not matter.

The full graph would have an edge for every pair. Here it has only those between shapes that attract each other or a
common neighbour. All others repel, so a best partition of this graph that joins none of them is a best one of the full
graph. If it joins some, their edges are added, and it is solved again.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.components import components
from consensus_dask.core.grouping import renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.geometry.overlaps import Overlaps
from consensus_dask.objects.geometry.shapes import Readings, are_alike
from consensus_dask.solver import Budget, Graph, make_graph, solve_graph

# The IoU above which two shapes attract each other. A lower one joins loose drawings of small objects, and also
# neighbours that different experts drew. Shapes of different classes must be more alike, or else a person whom one
# expert drew would be joined with the coat that another did. Set on half of the public boxes: see
# docs/explanation/benchmarks.md.
MIN_IOU, MIN_IOU_ACROSS_CLASSES = 0.2, 0.6


class Matching(NamedTuple):
    """Each shape's object, numbered from 0; and for each image the gap left to a proof, as a share of its bound."""

    object: Ints
    gap: Floats


def match_shapes(readings: Readings, overlaps: Overlaps, time_limit: float | None) -> Matching:
    """Group the shapes into objects.

    `time_limit` is in seconds, and without it the solver has a fixed amount of work.
    """
    label = readings.shapes.label
    gap = np.zeros(readings.n_images)
    ends, weights, group, is_open = _attracting_groups(overlaps, label)
    if np.count_nonzero(is_open):
        graph = make_graph(len(label), ends, weights)
        image = readings.image[readings.reading]
        solved, joint_gap = _solve(graph, readings, is_open, time_limit)
        group[is_open] = len(label) + solved[is_open]  # above the number of any other group
        if joint_gap:  # an image must not go without its proof because others took the effort
            open_images = np.unique(image[is_open])
            gap[open_images] = joint_gap
            for each in open_images if len(open_images) > 1 else ():
                is_own = is_open & (image == each)
                solved, gap[each] = _solve(graph, readings, is_own, time_limit)
                group[is_own] = group.max() + 1 + solved[is_own]
        group = renumber(group)[0]
    return Matching(group, gap)


@kernel
def _attracting_groups(overlaps: Overlaps, label: Ints) -> tuple[Ints, Floats, Ints, Bools]:
    """Return the overlaps' ends and weights, each shape's group that attracting edges connect, and if it is open.

    Most groups are shapes that all attract each other. They are objects as they stand, and the rest are open.
    """
    n_pairs = len(overlaps.iou)
    ends, weights, attracts = np.empty((n_pairs, 2), np.int64), np.empty(n_pairs), np.empty(n_pairs, np.bool_)
    for pair in range(n_pairs):
        ends[pair, 0], ends[pair, 1] = overlaps.first[pair], overlaps.second[pair]
        # A graph drops an edge of no weight, which would then pass for no overlap at all.
        weights[pair] = overlaps.iou[pair] - _threshold(label[ends[pair, 0]], label[ends[pair, 1]]) or -1e-12
        attracts[pair] = weights[pair] > 0
    group, n_groups = components(len(label), ends, attracts)
    is_clique, is_open = _are_cliques(group, n_groups, ends, attracts), np.empty(len(label), np.bool_)
    for row in range(len(label)):
        is_open[row] = not is_clique[group[row]]
    return ends, weights, group, is_open


@kernel
def _threshold(label: int, other: int) -> float:
    """Return the IoU above which shapes with these classes attract each other."""
    return MIN_IOU if are_alike(label, other) else MIN_IOU_ACROSS_CLASSES


def _solve(graph: Graph, readings: Readings, is_open: Bools, time_limit: float | None) -> tuple[Ints, float]:
    """Return the best partition of the open shapes, with every other shape alone, and the relative optimality gap."""
    n_shapes, label, reading = graph.n, readings.shapes.label, readings.reading
    ends = _near_pairs(graph, is_open)
    budget = Budget.from_time_limit(time_limit)
    # No shape gains this much from all other experts' shapes together, so it never joins one of its own expert's.
    veto = 2.0 * np.bincount(readings.image).max()
    while True:
        weights = _weights(graph, ends, label, reading, veto)
        solution = solve_graph(make_graph(n_shapes, ends, weights), budget)
        labels = solution.labels
        is_complete = _are_cliques(labels, n_shapes, ends, weights != 0)
        if np.count_nonzero(is_complete) == n_shapes:
            return labels, 0.0 if solution.optimal else 1 - solution.objective / solution.bound
        members = (np.flatnonzero(labels == each) for each in np.flatnonzero(~is_complete))
        more = [rows[np.column_stack(np.triu_indices(len(rows), 1))] for rows in members]
        ends = np.unique(np.concatenate([ends, *more]), axis=0)


@kernel
def _are_cliques(group: Ints, n_groups: int, ends: Ints, is_counted: Bools) -> Bools:
    """Tell for each group whether every two of its nodes share one of the edges that are counted."""
    size, missing = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int64)
    for node in range(len(group)):
        missing[group[node]] += size[group[node]]
        size[group[node]] += 1
    for edge in range(len(ends)):
        missing[group[ends[edge, 0]]] -= is_counted[edge] and group[ends[edge, 0]] == group[ends[edge, 1]]
    is_clique: Bools = missing == 0
    return is_clique


@kernel
def _near_pairs(graph: Graph, is_open: Bools) -> Ints:
    """Return the pairs of open nodes, the lower first, that one or two attracting edges connect."""
    pairs = np.empty((0, 2), np.int64)
    for is_writing in (False, True):  # the first pass counts
        n_pairs, paired_with = 0, np.full(graph.n, -1)
        for node in range(graph.n):
            for slot in range(graph.start[node], graph.start[node + 1] if is_open[node] else 0):
                if graph.weights[graph.edge[slot]] <= 0:
                    continue
                neighbour = graph.neighbour[slot]
                for onward in range(graph.start[neighbour], graph.start[neighbour + 1]):
                    # The way back to the node stands for the neighbour itself.
                    other = neighbour if graph.neighbour[onward] == node else graph.neighbour[onward]
                    if other > node and paired_with[other] != node and graph.weights[graph.edge[onward]] > 0:
                        paired_with[other] = node
                        if is_writing:
                            pairs[n_pairs, 0], pairs[n_pairs, 1] = node, other
                        n_pairs += 1
        if not is_writing:
            pairs = np.empty((n_pairs, 2), np.int64)
    return pairs


@kernel
def _weights(graph: Graph, ends: Ints, label: Ints, reading: Ints, veto: float) -> Floats:
    """Return the weight of each pair of shapes in `ends`, which is sorted by its first column.

    A pair that overlaps has its weight in `graph`. Any other has an IoU of 0, or gets `-veto` if one expert drew both.
    """
    weights, edge_to = np.empty(len(ends)), np.full(graph.n, -1)
    for pair in range(len(ends)):
        node, other = ends[pair, 0], ends[pair, 1]
        if pair == 0 or node != ends[pair - 1, 0]:
            for slot in range(graph.start[node], graph.start[node + 1]):
                edge_to[graph.neighbour[slot]] = slot
        if graph.start[node] <= edge_to[other] < graph.start[node + 1]:
            weights[pair] = graph.weights[graph.edge[edge_to[other]]]
        elif reading[node] == reading[other]:
            weights[pair] = -veto
        else:
            weights[pair] = -_threshold(label[node], label[other])
    return weights
