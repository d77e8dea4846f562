"""What each expert made of each object: drew it, missed it, split it, or merged it with another.

The table of objects by experts is ragged, so it is held flat, object by object. A place in it is a *slot*.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.geometry.edges import areas_of, edges_of, shared_area
from consensus_dask.objects.geometry.overlaps import box_overlap, layers, touching_bounds
from consensus_dask.objects.geometry.shapes import NO_CLASS, Outlines, Readings, are_alike, starts
from consensus_dask.objects.method.boxes import median_in_place
from consensus_dask.objects.method.members import Members
from consensus_dask.segmentation.scores.objects import Drawing

# A whole has parts if each lies this far within it, none covers more than this share of it, and together they fill this
# share. Looser limits take a box between two objects, a loose box with a small missed object in it, or a lazy box round
# the whole image for a merger. They were not tuned.
MIN_SHARE_INSIDE, MAX_SHARE_OF_PART, MIN_SHARE_FILLED = 0.75, 2 / 3, 0.15
NO_SHAPE = -1
NOT_DRAWN, DRAWN, SPLIT, MERGED = map(int, (Drawing.NOT_DRAWN, Drawing.DRAWN, Drawing.SPLIT, Drawing.MERGED))


class Drawings(NamedTuple):
    """The experts' drawings of the objects.

    Attributes
    ----------
    start : (n_objects + 1,) array
        Where each object's slots start.
    n_votes : (n_objects,) array
        How many experts drew each object in any way, but for those whose drawing of it is a merger of others.
    member : (n_slots,) array
        The expert's shape that was matched to the object, or NO_SHAPE.
    drawing, given : (n_slots,) arrays
        The expert's `Drawing`, and the class that they gave, or NO_CLASS.
    is_merger, is_piece : (n_shapes,) arrays
        Whether each shape covers several objects, and whether it is one of several in one object.
    """

    start: Ints
    n_votes: Ints
    member: Ints
    drawing: Ints
    given: Ints
    is_merger: Bools
    is_piece: Bools


class Matched(NamedTuple):
    """The objects as the matching leaves them.

    `object_of` has each shape's object. Each object has its `members`, its image, rough `bounds` and its class, and it
    `has_quorum` if enough drawings were matched to keep it.
    """

    object_of: Ints
    members: Members
    image: Ints
    bounds: Floats
    label: Ints
    has_quorum: Bools


class Nested(NamedTuple):
    """Pairs of a shape and an object of its class that it was not matched to, of which one lies mostly in the other.

    `shares` has a row for each pair: the share of the shape, and that of the object, which the two have in common.
    """

    shape: Ints
    object: Ints
    shares: Floats


def find_drawings(readings: Readings, n_experts: Ints, matched: Matched) -> Drawings:
    """Return what each expert made of each object. `n_experts` has the number of experts for each image."""
    shapes, members = readings.shapes, matched.members
    column = _columns(readings.image, readings.is_correction)[readings.reading]
    drawings = _as_matched(starts(n_experts[matched.image]), matched.object_of, column, shapes.label)
    if shapes.count == len(drawings.member) and matched.has_quorum.all():  # everyone drew everything
        return drawings
    bounds = np.concatenate([shapes.bounds, matched.bounds])
    layer = layers(readings.image[readings.reading], shapes.plane)
    is_object = np.zeros(len(bounds), np.int64)
    is_object[shapes.count :] = 1
    touching = touching_bounds(bounds, np.concatenate([layer, layer[members.shape[members.start[:-1]]]]), is_object)
    _mark_parts(drawings, matched, shapes.outlines, shapes.label, column, *touching)
    return drawings


@kernel
def _columns(image: Ints, is_correction: Bools) -> Ints:
    """Return each reading's place among those of its image, or −1 for a correction."""
    column = np.empty(len(image), np.int64)
    for reading in range(len(image)):
        is_first = reading == 0 or image[reading] != image[reading - 1]
        column[reading] = -1 if is_correction[reading] else 0 if is_first else column[reading - 1] + 1
    return column


@kernel
def _as_matched(start: Ints, object_of: Ints, column: Ints, label: Ints) -> Drawings:
    """Return the drawings that the matching alone gives. `column` is each shape's expert's place in its image."""
    member, drawing, given = np.full(start[-1], NO_SHAPE), np.full(start[-1], NOT_DRAWN), np.full(start[-1], NO_CLASS)
    n_votes = np.zeros(len(start) - 1, np.int64)
    for row in range(len(object_of)):
        if column[row] >= 0:
            slot = start[object_of[row]] + column[row]
            member[slot], drawing[slot], given[slot] = row, DRAWN, label[row]
            n_votes[object_of[row]] += 1
    return Drawings(
        start, n_votes, member, drawing, given, np.zeros(len(label), np.bool_), np.zeros(len(label), np.bool_)
    )


@kernel
def _mark_parts(
    drawings: Drawings, matched: Matched, outlines: Outlines, label: Ints, column: Ints, first: Ints, second: Ints
) -> None:
    """Mark the mergers and splits.

    `first` and `second` are the pairs of a shape and an object whose bounds touch, with objects numbered after shapes.
    """
    areas = areas_of(outlines)
    nested = Nested(np.empty_like(first), np.empty_like(first), np.empty((len(first), 2)))
    n_nested = 0
    for pair in range(len(first)):
        row, number = min(first[pair], second[pair]), max(first[pair], second[pair]) - len(label)
        if column[row] < 0 or matched.object_of[row] == number or not are_alike(label[row], matched.label[number]):
            continue
        smaller = min(
            box_overlap(outlines.bounds, row, outlines.bounds, row),
            box_overlap(matched.bounds, number, matched.bounds, number),
        )
        if 2 * box_overlap(outlines.bounds, row, matched.bounds, number) > smaller > 0:
            nested.shape[n_nested], nested.object[n_nested] = row, number
            nested.shares[n_nested, 0], nested.shares[n_nested, 1] = _shares(
                outlines, areas, row, matched.members, number
            )
            n_nested += 1
    if n_nested:
        nested = Nested(nested.shape[:n_nested], nested.object[:n_nested], nested.shares)
        own_shares = np.empty((len(label), 2))  # of a shape and its own object, for the shapes that need them
        for pair in range(n_nested):
            row = nested.shape[pair]
            for each in (row, drawings.member[drawings.start[nested.object[pair]] + column[row]]):
                if each != NO_SHAPE:
                    own_shares[each, 0], own_shares[each, 1] = _shares(
                        outlines, areas, each, matched.members, matched.object_of[each]
                    )
        _mark_mergers(drawings, matched, nested, own_shares, label, column)
        _mark_splits(drawings, matched, nested, own_shares, label, column)


@kernel
def _shares(outlines: Outlines, areas: Floats, row: int, members: Members, number: int) -> tuple[float, float]:
    """Return the share of a shape, and of an object, that the two have in common; or 1 and 1 if it is the only drawing.

    They are medians over the object's other drawings. A box is compared with an outline's bounds.
    """
    own = members.shape[members.start[number] : members.start[number + 1]]
    of_shape = np.ones(len(own) + 1)
    of_object = np.ones(len(own) + 1)
    n_others = 0
    bounds = outlines.bounds
    pair = np.full(2, row)
    for other in own:
        if other == row:
            continue
        shared = box_overlap(bounds, row, bounds, other)
        area, other_area = box_overlap(bounds, row, bounds, row), box_overlap(bounds, other, bounds, other)
        if outlines.rings[row, 0] < outlines.rings[row, 1] and outlines.rings[other, 0] < outlines.rings[other, 1]:
            pair[1] = other
            edges, start = edges_of(outlines, pair)
            shared, area, other_area = shared_area(edges, start[1]), areas[row], areas[other]
        of_shape[n_others], of_object[n_others] = shared / area, shared / other_area
        n_others += 1
    odd = n_others | 1  # a 1 is added to an even number, so that a tie says that they are alike
    return median_in_place(of_shape[:odd]), median_in_place(of_object[:odd])


@kernel
def _mark_mergers(
    drawings: Drawings, matched: Matched, nested: Nested, own_shares: Floats, label: Ints, column: Ints
) -> None:
    """Mark the shapes that have several objects as parts, and the loose drawings, which are stray shapes with just one.

    A part has a quorum or two drawings, and none by the shape's expert. The shape's own object is a part too if it is
    much smaller than the shape. If it is not, the others must have been drawn at least as often as it.
    """
    n_parts, filled, largest = np.zeros(len(label), np.int64), np.zeros(len(label)), np.zeros(len(label))
    is_part = np.zeros(len(nested.shape), np.bool_)
    for pair in range(len(is_part)):
        row, number, own = nested.shape[pair], nested.object[pair], matched.object_of[nested.shape[pair]]
        n_drawings, n_own = _n_drawings(matched, number), _n_drawings(matched, own)
        is_part[pair] = (
            nested.shares[pair, 1] >= MIN_SHARE_INSIDE
            and drawings.member[drawings.start[number] + column[row]] == NO_SHAPE
            and (matched.has_quorum[number] or n_drawings > 1)
            and (own_shares[row, 0] <= MAX_SHARE_OF_PART or n_drawings >= n_own)
        )
        if is_part[pair]:
            if n_parts[row] == 0 and own_shares[row, 0] <= MAX_SHARE_OF_PART:
                n_parts[row], filled[row] = 1, own_shares[row, 0]
            n_parts[row] += 1
            filled[row], largest[row] = filled[row] + nested.shares[pair, 0], max(largest[row], nested.shares[pair, 0])

    for pair in range(len(is_part)):
        row, number, own = nested.shape[pair], nested.object[pair], matched.object_of[nested.shape[pair]]
        if not is_part[pair] or filled[row] < MIN_SHARE_FILLED:
            continue
        if n_parts[row] > 1 and largest[row] <= MAX_SHARE_OF_PART:
            _vote(drawings, number, column[row], MERGED, label[row])
            if own_shares[row, 0] <= MAX_SHARE_OF_PART:
                _vote(drawings, own, column[row], MERGED, label[row])
            elif not drawings.is_merger[row]:  # a vote for the parts is none for the whole
                drawings.n_votes[own] -= 1
            drawings.is_merger[row] = True
        elif not matched.has_quorum[own] and nested.shares[pair, 0] >= MIN_SHARE_FILLED:
            _vote(drawings, number, column[row], DRAWN, label[row])


@kernel
def _mark_splits(
    drawings: Drawings, matched: Matched, nested: Nested, own_shares: Floats, label: Ints, column: Ints
) -> None:
    """Mark the objects with a quorum in which one expert has several shapes, none of which is another such object's."""
    n_parts = np.zeros(len(drawings.member), np.int64)
    filled = np.zeros(len(drawings.member))
    largest = np.zeros(len(drawings.member))
    for is_marking in (False, True):  # the first pass measures
        for pair in range(len(nested.shape)):
            row, number = nested.shape[pair], nested.object[pair]
            slot = drawings.start[number] + column[row]
            is_stray = not matched.has_quorum[matched.object_of[row]]
            member = drawings.member[slot]
            if not (matched.has_quorum[number] and is_stray and nested.shares[pair, 0] >= MIN_SHARE_INSIDE):
                continue
            if not is_marking:
                if n_parts[slot] == 0 and member != NO_SHAPE:
                    n_parts[slot], filled[slot], largest[slot] = 1, own_shares[member, 1], own_shares[member, 1]
                n_parts[slot] += 1
                filled[slot] = filled[slot] + nested.shares[pair, 1]
                largest[slot] = max(largest[slot], nested.shares[pair, 1])
            elif n_parts[slot] > 1 and largest[slot] <= MAX_SHARE_OF_PART and filled[slot] >= MIN_SHARE_FILLED:
                _vote(drawings, number, column[row], SPLIT, label[row])
                drawings.is_piece[row] = drawings.is_piece[row if member == NO_SHAPE else member] = True


@kernel
def _n_drawings(matched: Matched, number: int) -> int:
    """Return how many shapes were matched to an object."""
    return int(matched.members.start[number + 1] - matched.members.start[number])


@kernel
def _vote(drawings: Drawings, number: int, column: int, drawing: int, label: int) -> None:
    """Note what an expert made of an object, and count that as a vote unless they have one."""
    slot = drawings.start[number] + column
    drawings.n_votes[number] += drawings.drawing[slot] == NOT_DRAWN
    drawings.drawing[slot], drawings.given[slot] = drawing, label
