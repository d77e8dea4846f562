"""Fusing the readings of some images: match the shapes, keep what the quorum drew, and merge each object's drawings."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Floats, Ints
from consensus_dask.model.agreement import votes_needed
from consensus_dask.objects.geometry.overlaps import Overlaps, find_overlaps
from consensus_dask.objects.geometry.shapes import Form, Readings, Shapes
from consensus_dask.objects.geometry.sorting import sorted_by
from consensus_dask.objects.method.boxes import merge_boxes, precision_weights
from consensus_dask.objects.method.drawings import Drawings, Matched, find_drawings
from consensus_dask.objects.method.matching import match_shapes
from consensus_dask.objects.method.members import (
    ClassVote,
    Members,
    summed_inner_iou,
    vote_on_attributes,
    vote_on_classes,
)
from consensus_dask.objects.method.merging import merge_shapes
from consensus_dask.objects.table import FusedObjects
from consensus_dask.options import Options

MAX_DRAWINGS = 2**20  # of one object, far above the limit on experts
NEVER = 2**62  # the votes that an object needs if a correction lacks it


class Fused(NamedTuple):
    """The objects of some images, and what the experts' scores need besides.

    `readings` has the shapes in the order that `overlaps`, `object_of` and `drawings` refer to. `gap` is each image's.
    """

    objects: FusedObjects
    gap: Floats
    readings: Readings
    overlaps: Overlaps
    object_of: Ints
    drawings: Drawings
    classes: ClassVote


def fuse_readings(readings: Readings, options: Options) -> Fused:
    """Return every object that anyone drew. Where an image has a correction, the objects that are kept are its own."""
    readings = _in_fixed_order(readings, keeps_points=options.radius is not None)
    shapes = readings.shapes
    overlaps = find_overlaps(readings, options.radius)
    matching = match_shapes(readings, overlaps, options.time_limit)

    n_experts = np.bincount(readings.image[~readings.is_correction], minlength=readings.n_images)
    rows, start, object_of, image = _number_objects(shapes.bounds, readings.image[readings.reading], matching.object)
    members = Members(rows, start)
    n_drawings = start[1:] - start[:-1]
    summed_iou = summed_inner_iou(overlaps, object_of)
    needed = ((n_experts + 1) // 2 if options.quorum is None else votes_needed(options.quorum, n_experts))[image]
    voters = members
    if np.count_nonzero(readings.is_correction):
        is_final = readings.is_correction[readings.reading]
        needed[np.isin(image, readings.image[readings.is_correction])] = NEVER
        needed[object_of[is_final]] = 0
        voters = members.preferring(is_final)

    has_quorum = n_drawings >= needed
    weights = precision_weights(readings.reading, summed_iou, members, has_quorum)
    classes = vote_on_classes(shapes, voters)
    bounds = merge_boxes(shapes.bounds, weights, voters)
    drawings = find_drawings(readings, n_experts, Matched(object_of, members, image, bounds, classes.label, has_quorum))
    # A merger or a piece is a vote that an object is there, but does not say where it ends.
    kept = drawings.n_votes >= needed
    whole = voters
    if np.count_nonzero(is_partial := drawings.is_merger | drawings.is_piece):
        whole = voters.preferring(~is_partial)
        bounds = merge_boxes(shapes.bounds, weights, whole)
    merged = merge_shapes(shapes, whole, bounds, weights, summed_iou)
    attribute, attributes = vote_on_attributes(shapes, voters)
    objects = FusedObjects(
        shapes=Shapes(
            merged.form, merged.plane, classes.label, attribute, *merged.outlines, shapes.classes, attributes
        ),
        image=image,
        kept=kept,
        is_tied=classes.is_tied,
        iou=np.bincount(object_of, summed_iou) / np.where(n_drawings > 1, n_drawings * (n_drawings - 1), np.nan),
        drawing=drawings.drawing,
        given=drawings.given,
        n_experts=n_experts,
    )
    return Fused(objects, matching.gap, readings, overlaps, object_of, drawings, classes)


def _in_fixed_order(readings: Readings, keeps_points: bool) -> Readings:
    """Sort each image's shapes by their hashes, so that the input's order does not even settle a tie."""
    order = sorted_by(readings.image[readings.reading], readings.shapes.hashes(decimals=6))
    if not keeps_points and readings.shapes.n_points:  # but a correction is final
        order = order[((readings.shapes.form != Form.POINT) | readings.is_correction[readings.reading])[order]]
    return readings.take_shapes(order)


@kernel
def _number_objects(bounds: Floats, image: Ints, group: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Return the objects' `Members`, each shape's object, and each object's image. `image` and `group` are the shapes'.

    Objects are numbered by image, those that most experts drew first, and then from the top of the image down.
    """
    n_objects = group.max() + 1 if len(group) else 0
    n_drawings = np.zeros(n_objects, np.int64)
    rank = np.zeros(n_objects, np.int64)
    place = np.zeros(n_objects, np.int64)
    for row in range(len(group)):
        n_drawings[group[row]] += 1
        rank[group[row]] = (image[row] + 1) * MAX_DRAWINGS - n_drawings[group[row]]
        place[group[row]] += int(bounds[row, 1] * 2**20 + bounds[row, 0])  # by rows of pixels, and along each
    order = sorted_by(rank, place)
    number, start = np.empty(n_objects, np.int64), np.zeros(n_objects + 1, np.int64)
    own_image, object_of, members = np.empty(n_objects, np.int64), np.empty(len(group), np.int64), group.copy()
    for at in range(n_objects):
        number[order[at]], own_image[at] = at, rank[order[at]] // MAX_DRAWINGS
        start[at + 1] = start[at] + n_drawings[order[at]]
    filled = start.copy()
    for row in range(len(group)):
        object_of[row] = number[group[row]]
        members[filled[object_of[row]]] = row
        filled[object_of[row]] += 1
    return members, start, object_of, own_image
