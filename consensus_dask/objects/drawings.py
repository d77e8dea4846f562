"""What each expert made of each object: drew it, missed it, split it, or merged it with another.

The results are held in *slots*: one for each object and each expert who read its image, object by object.
Mergers and splits are told from bounds alone, among shapes of one class.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.members import Members
from consensus_dask.objects.overlaps import box_overlap, layers, touching_bounds
from consensus_dask.objects.shapes import NO_CLASS, Readings, are_alike, starts
from consensus_dask.segmentation.scores.objects import MIN_SHARE_COVERED, Drawing

# A shape merges objects, and an object is split into shapes, if the largest part covers at most this share of the
# whole. A higher share takes a loose box with a small missed object in it for a merger. It was not tuned.
MAX_SHARE_OF_PART = 2 / 3
MIN_SHARE_INSIDE = 0.75  # of a part, in the whole; at a half, a box that lies between two objects would merge them
NO_SHAPE = -1
NOT_DRAWN, DRAWN, SPLIT, MERGED = map(int, (Drawing.NOT_DRAWN, Drawing.DRAWN, Drawing.SPLIT, Drawing.MERGED))


class Slots(NamedTuple):
    """The experts' drawings of the objects.

    Attributes
    ----------
    start : (n_objects + 1,) array
        Where each object's slots start.
    n_votes : (n_objects,) array
        How many experts drew each object in any way.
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


def fill_slots(
    readings: Readings,
    n_experts: Ints,
    object_of: Ints,
    members: Members,
    image: Ints,
    bounds: Floats,
    label: Ints,
    has_quorum: Bools,
) -> Slots:
    """Return the slots of the objects. The last four arguments describe those: `bounds` may be rough, and `has_quorum`
    says whether enough drawings were matched to keep one.
    """
    shapes, start = readings.shapes, starts(n_experts[image])
    column = _columns(readings.image, readings.is_correction)[readings.reading]
    slots = _slots_of_members(start, object_of, column, shapes.label)
    if shapes.count == len(slots.member) and has_quorum.all():  # everyone drew everything
        return slots
    bounds, label = np.concatenate([shapes.bounds, bounds]), np.concatenate([shapes.label, label])
    layer, is_object = layers(readings.image[readings.reading], shapes.plane), np.zeros(len(bounds), np.int64)
    is_object[shapes.count :] = 1
    pairs = touching_bounds(bounds, np.concatenate([layer, layer[members.shape[members.start[:-1]]]]), is_object)
    _mark_mergers_and_splits(slots, bounds, label, object_of, column, has_quorum, members, *pairs)
    return slots


@kernel
def _columns(image: Ints, is_correction: Bools) -> Ints:
    """Return each reading's place among those of its image, or −1 for a correction."""
    column = np.empty(len(image), np.int64)
    for reading in range(len(image)):
        is_first = reading == 0 or image[reading] != image[reading - 1]
        column[reading] = -1 if is_correction[reading] else 0 if is_first else column[reading - 1] + 1
    return column


@kernel
def _slots_of_members(start: Ints, object_of: Ints, column: Ints, label: Ints) -> Slots:
    """Return the slots as the matching alone fills them. `column` is each shape's expert's place in its image."""
    member, drawing, given = np.full(start[-1], NO_SHAPE), np.full(start[-1], NOT_DRAWN), np.full(start[-1], NO_CLASS)
    n_votes = np.zeros(len(start) - 1, np.int64)
    for row in range(len(object_of)):
        if column[row] >= 0:
            slot = start[object_of[row]] + column[row]
            member[slot], drawing[slot], given[slot] = row, DRAWN, label[row]
            n_votes[object_of[row]] += 1
    return Slots(start, n_votes, member, drawing, given, np.zeros(len(label), np.bool_), np.zeros(len(label), np.bool_))


@kernel
def _mark_mergers_and_splits(
    slots: Slots,
    bounds: Floats,
    label: Ints,
    object_of: Ints,
    column: Ints,
    has_quorum: Bools,
    members: Members,
    first: Ints,
    second: Ints,
) -> None:
    """Update the slots from the pairs of a shape and an object that overlap. In `bounds`, the shapes come first.

    A shape's parts are the objects that lie mostly in it, that its expert has not drawn otherwise, and that have a
    quorum or two drawings. The parts of an object with a quorum are one expert's shapes that lie mostly in it and
    belong to no other such object. The first pass counts the parts and finds the largest, and the second marks those
    whose whole has several and no dominant one. A stray shape with just one part is a loose drawing of that.
    """
    n_shapes = len(object_of)
    objects_in_shape, shapes_in_slot = np.zeros(n_shapes, np.int64), np.zeros(len(slots.member), np.int64)
    largest_in_shape, largest_in_slot = np.zeros(n_shapes), np.zeros(len(slots.member))
    for is_marking in (False, True):
        for pair in range(len(first)):
            row, other = min(first[pair], second[pair]), max(first[pair], second[pair])
            number = other - n_shapes
            is_member, shared = object_of[row] == number, box_overlap(bounds, row, bounds, other)
            is_confirmed = has_quorum[number] or members.start[number + 1] - members.start[number] > 1
            if not (
                is_confirmed and column[row] >= 0 and shared > 0 and (is_member or are_alike(label[row], label[other]))
            ):
                continue
            slot = slots.start[number] + column[row]
            of_shape = shared / box_overlap(bounds, row, bounds, row)
            of_object = shared / box_overlap(bounds, other, bounds, other)
            in_shape = is_member or (of_object >= MIN_SHARE_INSIDE and slots.member[slot] == NO_SHAPE)
            in_object = has_quorum[number] and (
                is_member or (of_shape >= MIN_SHARE_INSIDE and not has_quorum[object_of[row]])
            )
            if not is_marking:
                if is_member:  # the object's bounds are partly this shape's doing
                    of_shape, of_object = _shares_with_other_drawings(bounds, row, members, number)
                if in_shape:
                    objects_in_shape[row] += 1
                    largest_in_shape[row] = max(largest_in_shape[row], of_shape)
                if in_object:
                    shapes_in_slot[slot] += 1
                    largest_in_slot[slot] = max(largest_in_slot[slot], of_object)
            elif in_shape and objects_in_shape[row] > 1 and largest_in_shape[row] <= MAX_SHARE_OF_PART:
                slots.n_votes[number] += slots.drawing[slot] == NOT_DRAWN
                slots.drawing[slot], slots.given[slot], slots.is_merger[row] = MERGED, label[row], True
            elif in_object and shapes_in_slot[slot] > 1 and largest_in_slot[slot] <= MAX_SHARE_OF_PART:
                slots.n_votes[number] += slots.drawing[slot] == NOT_DRAWN
                slots.drawing[slot], slots.given[slot], slots.is_piece[row] = SPLIT, label[row], True
            elif in_shape and not is_member and not has_quorum[object_of[row]] and of_shape >= MIN_SHARE_COVERED:
                slots.n_votes[number] += slots.drawing[slot] == NOT_DRAWN
                slots.drawing[slot], slots.given[slot] = DRAWN, label[row]


@kernel
def _shares_with_other_drawings(bounds: Floats, row: int, members: Members, number: int) -> tuple[float, float]:
    """Return the mean share of a shape that the object's other drawings cover, and of them that it covers; or 1
    and 1.
    """
    n_others = members.start[number + 1] - members.start[number] - 1
    of_shape = of_others = 0.0
    for other in members.shape[members.start[number] : members.start[number + 1]]:
        if other != row:
            shared = box_overlap(bounds, row, bounds, other)
            of_shape += shared / box_overlap(bounds, row, bounds, row)
            of_others += shared / box_overlap(bounds, other, bounds, other)
    return (of_shape / n_others, of_others / n_others) if n_others else (1.0, 1.0)
