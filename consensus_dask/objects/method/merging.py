"""Each object's shape, from its drawings. It has the form that at least half of them reach: see `Form`."""

from itertools import batched, pairwise

import numpy as np

from consensus_dask.core.grouping import group_argmax
from consensus_dask.core.types import Floats, Ints
from consensus_dask.objects.geometry.edges import areas_of
from consensus_dask.objects.geometry.overlaps import MATCH_IOU, box_iou, iou_of_outlines
from consensus_dask.objects.geometry.polygons import simplified
from consensus_dask.objects.geometry.shapes import Form, Shapes, concatenate
from consensus_dask.objects.method.boxes import merge_rotated_boxes
from consensus_dask.objects.method.members import Members
from consensus_dask.objects.method.outlines import SIMPLIFIED_WITHIN, merge_outlines

OBJECTS_AT_ONCE = 2**13  # whose traced outlines are held before they are simplified


def merge_shapes(shapes: Shapes, members: Members, bounds: Floats, weights: Floats, summed_iou: Floats) -> Shapes:
    """Return a shape for each object, whose merged `bounds` are known.

    `summed_iou` has each drawing's summed IoU with the object's other drawings, and the highest is the most typical.
    The classes and attributes that are returned are still those of some drawing.
    """
    if not len(shapes.vertices):  # only boxes and points, which are never matched with each other
        first = members.shape[members.start[:-1]]
        columns = shapes.form[first], shapes.plane[first], shapes.label[first], shapes.attribute[first]
        return Shapes(*columns, bounds, np.zeros((len(first), 2), np.int64), *shapes[6:])

    n_members = np.diff(members.start)
    object_of, forms = np.arange(len(bounds)).repeat(n_members), shapes.form[members.shape]
    form = forms[np.lexsort((forms, object_of))][members.start[:-1] + n_members // 2]
    # A box says nothing of an outline, so only drawings as detailed as the result have a say in it.
    has_say = np.minimum(forms, Form.MASK) == np.minimum(form, Form.MASK)[object_of]
    members = Members(members.shape[has_say], np.searchsorted(object_of[has_say], np.arange(len(form) + 1)))
    typical = members.shape[group_argmax(object_of[has_say], summed_iou[members.shape], len(form))]
    merged = shapes.take(typical)
    merged.bounds[form <= Form.BOX] = bounds[form <= Form.BOX]

    # Where most drawings are the same, that is the result, down to its vertices.
    hashes = shapes._replace(label=shapes.label * 0 - 1, attribute=shapes.attribute * 0).hashes(decimals=6)
    n_same = np.bincount(object_of[has_say], hashes[members.shape] == hashes[typical][object_of[has_say]])
    is_settled = (form <= Form.BOX) | (2 * n_same > np.diff(members.start))
    areas = areas_of(shapes.outlines)
    tables = [merged.compacted()]
    row_of_object = np.arange(len(form))  # in all the `tables`, once they are concatenated
    for some in batched(np.flatnonzero(~is_settled).tolist(), OBJECTS_AT_ONCE, strict=False):
        row_of_object[list(some)] = sum(table.count for table in tables) + np.arange(len(some))
        drawings = [members.of_object(number) for number in some]
        tables.append(_merge_rings(shapes, areas, weights, drawings, typical[list(some)], form[list(some)]))
    return concatenate(tables).take(row_of_object).compacted()


def _merge_rings(
    shapes: Shapes, areas: Floats, weights: Floats, drawings: list[Ints], typical: Ints, form: Ints
) -> Shapes:
    """Return the merged shapes of some objects with rings.

    Where a merged shape has an IoU under MATCH_IOU with the object's `typical` drawing, that drawing replaces it.
    """
    outlines = shapes.outlines
    rings: list[list[Floats]] = []  # of each object
    traced: list[tuple[int, int, float]] = []  # the object, the ring and the grid's step, for each ring to simplify
    is_coarse = np.zeros(len(form), bool)
    for rows, own_form in zip(drawings, form.tolist(), strict=True):
        if own_form == Form.ROTATED_BOX:
            corners = np.array([shapes.rings_of(row)[0] for row in rows])
            rings.append([merge_rotated_boxes(corners, weights[rows])])
            continue
        vertices, ring_start, step = merge_outlines(outlines, areas, rows, own_form == Form.MASK)
        rings.append([vertices[first:stop] for first, stop in pairwise(ring_start.tolist())])
        is_coarse[len(rings) - 1] = step > 1
        if own_form == Form.POLYGON:
            traced += [(len(rings) - 1, ring, step) for ring in range(len(rings[-1]))]
    if traced:
        tolerances = SIMPLIFIED_WITHIN * np.array([step for *_, step in traced])
        fewer = simplified([rings[at][ring] for at, ring, _ in traced], tolerances)
        for (at, ring, _), vertices in zip(traced, fewer, strict=True):
            rings[at][ring] = vertices

    # The table has each object twice: as merged, and as its typical drawing.
    own = np.arange(len(form))
    both = shapes.take(typical).compacted().take(np.tile(own, 2)).with_rings(own.tolist(), rings)
    both.form[own] = form
    iou = iou_of_outlines(both.outlines, areas_of(both.outlines), np.column_stack([own, own + len(own)]))
    for at in np.flatnonzero(is_coarse).tolist():  # a thin or small part may have fallen through a coarse grid
        iou[at] *= box_iou(both.bounds, at, both.bounds, at + len(own)) >= MATCH_IOU
    return both.take(np.where(iou >= MATCH_IOU, own, own + len(own))).compacted()
