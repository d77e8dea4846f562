"""Which shapes overlap, and by how much, in time that follows the shapes and their overlaps."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.model.matching import best_matching
from consensus_dask.objects.geometry.edges import areas_of, edges_of, shared_area
from consensus_dask.objects.geometry.shapes import Form, Outlines, Readings, are_alike
from consensus_dask.objects.geometry.sorting import sorted_by

MATCH_IOU = 0.5  # at which two objects count as the same in a score, as in the PASCAL and COCO challenges
# Pairs take about 100 bytes each. Beyond this many, and this many for each shape, shapes must lie in absurd heaps.
MAX_PAIRS, MAX_PAIRS_PER_SHAPE = 2 * 10**7, 100
LEAF_SIZE = 8  # boxes in a leaf of the search tree
CURVE_BITS = 16  # for each axis, in a box's place along the curve that orders the tree


class Overlaps(NamedTuple):
    """Pairs of shapes from two readings of one image, with their IoU, which is above 0.

    A box is compared with the bounds of an outline. Two points at a distance d within the radius have an "IoU" of
    1 − d / (3 radius), so that they match whatever their classes. A point overlaps nothing else.
    """

    first: Ints
    second: Ints
    iou: Floats


def find_overlaps(readings: Readings, radius: float | None) -> Overlaps:
    """Return each pair of overlapping shapes once. Without a `radius`, points overlap nothing."""
    shapes, bounds = readings.shapes, readings.shapes.bounds
    if radius:
        bounds = bounds + np.outer(shapes.form == Form.POINT, [-radius, -radius, radius, radius]) * 0.501
    first, second = touching_bounds(bounds, layers(readings.image[readings.reading], shapes.plane), readings.reading)
    iou = _measure_iou(shapes.outlines, shapes.form, first, second, radius or 0.0)
    if np.count_nonzero(iou) == len(iou):  # as for boxes
        return Overlaps(first, second, iou)
    overlap = iou.nonzero()[0]
    return Overlaps(first[overlap], second[overlap], iou[overlap])


def layers(image: Ints, plane: Ints) -> Ints:
    """Return a number for each shape that is the same only on one plane of one image."""
    return renumber(image * (plane.max() + 1) + plane)[0] if np.count_nonzero(plane) else image


def match_readings(readings: Readings, overlaps: Overlaps) -> Bools:
    """Return which overlaps are matches: one to one between each two readings, of one class, at MATCH_IOU or more."""
    label, n_readings = readings.shapes.label, len(readings.image)
    is_match: Bools = (overlaps.iou >= MATCH_IOU) & are_alike(label[overlaps.first], label[overlaps.second])
    first, second = overlaps.first[is_match], overlaps.second[is_match]
    is_swapped = readings.reading[first] > readings.reading[second]
    first, second = np.where(is_swapped, second, first), np.where(is_swapped, first, second)
    # A shape is numbered anew for each other reading. As many as possible are matched, and then the closest.
    sides = first * n_readings + readings.reading[second], second * n_readings + readings.reading[first]
    is_match[is_match] = best_matching(*sides, overlaps.iou[is_match] + 1000)
    return is_match


def touching_bounds(bounds: Floats, layer: Ints, owner: Ints) -> tuple[Ints, Ints]:
    """Return the pairs of boxes that overlap, lie on one layer and have different owners.

    Shapely's STRtree would need a Python object for each box, which takes more time and memory than all else.
    """
    limit = max(MAX_PAIRS, MAX_PAIRS_PER_SHAPE * len(bounds))
    first, second, is_too_many = _search_tree(bounds, layer, owner, limit)
    if is_too_many:
        raise InputError(f"its shapes lie in such heaps that over {limit:,} pairs of them overlap")
    return first, second


@kernel
def _curve_places(bounds: Floats) -> Ints:
    """Return keys that sort boxes along Morton's curve, on which neighbours lie close together."""
    low, high = np.inf, -np.inf
    for row in range(len(bounds)):
        low, high = min(low, bounds[row, 0], bounds[row, 1]), max(high, bounds[row, 2], bounds[row, 3])
    places, scale = np.empty(len(bounds), np.int64), (2**CURVE_BITS - 1) / (high - low + 1)
    for row in range(len(bounds)):
        x = int(((bounds[row, 0] + bounds[row, 2]) / 2 - low) * scale)
        y = int(((bounds[row, 1] + bounds[row, 3]) / 2 - low) * scale)
        places[row] = 0
        for bit in range(CURVE_BITS - 1, -1, -1):
            places[row] = 4 * places[row] + 2 * (y >> bit & 1) + (x >> bit & 1)
    return places


@kernel
def _search_tree(given: Floats, given_layer: Ints, given_owner: Ints, limit: int) -> tuple[Ints, Ints, bool]:
    """Return the pairs of overlapping boxes, from a binary tree of their bounds, unless they pass the `limit`.

    Node k has the children 2k and 2k + 1, and the leaves hold the boxes by layer. Each box looks only to its right:
    from its own leaf, it passes over each subtree that it does not touch, until its layer ends.
    """
    order = sorted_by(given_layer, _curve_places(given))
    bounds, layer, owner = np.empty(given.shape), np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    for row in range(len(order)):
        layer[row], owner[row] = given_layer[order[row]], given_owner[order[row]]
        for side in range(4):
            bounds[row, side] = given[order[row], side]
    n_leaves = 1
    while n_leaves * LEAF_SIZE < len(bounds):
        n_leaves *= 2
    tree = np.empty((2 * n_leaves, 4))
    tree[:, :2], tree[:, 2:] = np.inf, -np.inf
    first_row = np.empty(2 * n_leaves, np.int64)
    for node in range(2 * n_leaves - 1, 0, -1):
        is_leaf = node >= n_leaves
        first_row[node] = (node - n_leaves) * LEAF_SIZE if is_leaf else first_row[2 * node]
        parts = bounds[first_row[node] : first_row[node] + LEAF_SIZE] if is_leaf else tree[2 * node : 2 * node + 2]
        for part in range(len(parts)):
            for axis in range(2):
                tree[node, axis] = min(tree[node, axis], parts[part, axis])
                tree[node, axis + 2] = max(tree[node, axis + 2], parts[part, axis + 2])

    first = second = np.empty(0, np.int64)
    for is_writing in (False, True):  # the first pass counts
        n_pairs = 0
        for row in range(len(bounds)):
            node = n_leaves + row // LEAF_SIZE
            while first_row[node] <= row or (first_row[node] < len(bounds) and layer[first_row[node]] == layer[row]):
                if _touch(bounds, row, tree, node):
                    if node < n_leaves:
                        node *= 2
                        continue
                    for other in range(max(first_row[node], row + 1), min(first_row[node] + LEAF_SIZE, len(bounds))):
                        if (
                            layer[other] == layer[row]
                            and owner[other] != owner[row]
                            and _touch(bounds, row, bounds, other)
                        ):
                            if is_writing:
                                first[n_pairs], second[n_pairs] = order[row], order[other]
                            n_pairs += 1
                while node % 2:
                    node //= 2
                if node == 0:
                    break
                node += 1
            if n_pairs >= limit:
                return first, second, True
        if not is_writing:
            first, second = np.empty(n_pairs, np.int64), np.empty(n_pairs, np.int64)
    return first, second, False


@kernel
def _touch(boxes: Floats, row: int, others: Floats, other: int) -> bool:
    """Tell whether two boxes share any area."""
    across: bool = boxes[row, 0] < others[other, 2] and others[other, 0] < boxes[row, 2]
    return across and boxes[row, 1] < others[other, 3] and others[other, 1] < boxes[row, 3]


@kernel
def box_overlap(boxes: Floats, row: int, others: Floats, other: int) -> float:
    """Return the area that two boxes share. That of a box with itself is its area."""
    width: float = min(boxes[row, 2], others[other, 2]) - max(boxes[row, 0], others[other, 0])
    height: float = min(boxes[row, 3], others[other, 3]) - max(boxes[row, 1], others[other, 1])
    return max(width, 0.0) * max(height, 0.0)


@kernel
def box_iou(boxes: Floats, row: int, others: Floats, other: int) -> float:
    """Return the IoU of two boxes, of which one at least has an area."""
    shared = box_overlap(boxes, row, others, other)
    return shared / (box_overlap(boxes, row, boxes, row) + box_overlap(others, other, others, other) - shared)


def _measure_iou(outlines: Outlines, form: Ints, first: Ints, second: Ints, radius: float) -> Floats:
    """Return the IoU of each pair of shapes."""
    iou = _iou_of_bounds(outlines.bounds, form, first, second, radius)
    if len(outlines.vertices):
        pairs = np.flatnonzero((form[first] > Form.BOX) & (form[second] > Form.BOX))
        iou[pairs] = iou_of_outlines(outlines, areas_of(outlines), np.column_stack([first[pairs], second[pairs]]))
    return iou


@kernel
def _iou_of_bounds(bounds: Floats, form: Ints, first: Ints, second: Ints, radius: float) -> Floats:
    """Return the IoU of each pair of shapes' bounds, or for points what stands for it."""
    iou = np.zeros(len(first))
    for pair in range(len(first)):
        one, other = first[pair], second[pair]
        if form[one] != Form.POINT and form[other] != Form.POINT:
            iou[pair] = box_iou(bounds, one, bounds, other)
        elif form[one] == form[other]:
            distance = np.hypot(bounds[one, 0] - bounds[other, 0], bounds[one, 1] - bounds[other, 1])
            iou[pair] = 1 - distance / (3 * radius) if distance <= radius else 0.0
    return iou


@kernel
def iou_of_outlines(outlines: Outlines, areas: Floats, pairs: Ints) -> Floats:
    """Return the IoU of each pair of shapes with rings. It is rounded, so that equal shapes have exactly 1."""
    iou = np.empty(len(pairs))
    for pair in range(len(pairs)):
        edges, start = edges_of(outlines, pairs[pair])
        shared = shared_area(edges, start[1])
        iou[pair] = max(np.rint(1e9 * shared / (areas[pairs[pair, 0]] + areas[pairs[pair, 1]] - shared)), 0.0) / 1e9
    return iou
