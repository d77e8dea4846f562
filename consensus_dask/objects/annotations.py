"""Annotations as COCO has them, to and from shapes. Both `fuse_objects` and COCO's files use them."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from itertools import chain, compress
from typing import Any

import numpy as np
from msgspec import Raw, Struct
from msgspec.json import decode
from pycocotools import mask as rle

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.objects.builder import SKELETONS, ShapeBuilder
from consensus_dask.objects.geometry.pixels import (
    MAX_PIXELS,
    Size,
    decode_run_lengths,
    run_lengths_of,
    trace_run_lengths,
)
from consensus_dask.objects.geometry.polygons import Fill, as_one_ring
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.items import SUPPORT, Entry, Item

RATER_FIELDS = ("rater_id", "rater", "annotator_id", "annotator", "expert")
NOT_ATTRIBUTES = frozenset([*RATER_FIELDS, *SUPPORT, "rotation"])


class Annotation(Struct, gc=False):
    """The fields of an annotation that are used. They are checked as it is entered, so that a bad one fails alone."""

    id: Any = None
    image_id: Any = None
    category: Any = None
    category_id: Any = None
    bbox: Any = None
    segmentation: Any = None
    keypoints: Any = None
    iscrowd: Any = None
    attributes: Any = None


def enter_annotations(
    shapes: ShapeBuilder, annotations: Sequence[Annotation], readings: list[int], names: Sequence[Hashable]
) -> dict[int, str]:
    """Enter COCO's annotations, each with its reading and its class. Return what is wrong with any reading."""
    others: Sequence[int] = range(len(annotations))
    with suppress(ValueError, TypeError):  # then the boxes are entered one by one, which finds the bad ones
        is_plain = [
            not (each.segmentation or each.iscrowd or each.attributes) and each.keypoints is None
            for each in annotations
        ]
        given = [each.bbox for each in compress(annotations, is_plain)]
        boxes = np.fromiter(chain.from_iterable(given), float).reshape(-1, 4)
        if set(map(len, given)) == {4} and np.count_nonzero(boxes[:, 2] + abs(boxes[:, 3])) == len(boxes):  # no points
            boxes[:, 2:] += boxes[:, :2]
            labels = {name: shapes.label_of(name) for name in dict.fromkeys(names)}
            shapes.boxes(
                list(compress(readings, is_plain)), list(map(labels.__getitem__, compress(names, is_plain))), boxes
            )
            others = [] if len(boxes) == len(is_plain) else [at for at in others if not is_plain[at]]
    problems = {}
    for at in others:
        try:
            _enter_annotation(shapes, annotations[at], readings[at], names[at])
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            problems[readings[at]] = f"annotation {annotations[at].id or at} can't be read: {error}"
    return problems


def _enter_annotation(shapes: ShapeBuilder, entry: Annotation, reading: int, name: Hashable) -> None:
    """Enter one annotation: as its outline if it has one, and otherwise as a point or a box."""
    given = entry.attributes if isinstance(entry.attributes, dict) else {}
    attributes = {key: value for key, value in given.items() if key not in NOT_ATTRIBUTES}
    if int(entry.iscrowd or 0):
        attributes["iscrowd"] = 1
    if attributes.get("occluded") is False:  # which CVAT gives every shape
        del attributes["occluded"]
    tag = shapes.tag(reading, name, attributes)
    keypoints = [] if entry.keypoints is None else list(entry.keypoints)
    outline = decode(entry.segmentation or b"null") if isinstance(entry.segmentation, Raw) else entry.segmentation
    if isinstance(outline, np.ndarray):
        outline = rle.encode(np.asfortranarray(outline > 0)) if _is_mask(outline) else outline.tolist()
    if len(keypoints) > 3:
        shapes.leave_out(reading, SKELETONS)
    if isinstance(outline, dict):
        counts, (height, width) = outline["counts"], outline["size"]
        lengths = decode_run_lengths(counts) if isinstance(counts, str | bytes) else np.array(counts, np.int64)
        shapes.rings(tag, trace_run_lengths(lengths, (int(width), int(height))), form=Form.MASK)
        shapes.mask_sizes.add((reading, (int(width), int(height))))
    elif outline and any(not isinstance(part, list) or part for part in outline):
        is_one_ring = not np.iterable(outline[0]) or all(len(part) == 2 for part in outline)  # flat, or as [x, y]
        shapes.rings(tag, [outline] if is_one_ring else outline, Fill.UNION)
    elif len(keypoints) == 3 and keypoints[2]:  # a visibility of 0 means that it was not placed
        shapes.point(tag, *map(float, keypoints[:2]))
    elif len(box := () if entry.bbox is None else entry.bbox) != 4:
        if not keypoints:
            raise InputError("it has no segmentation, and no bbox [x, y, width, height]")
    else:
        x, y, width, height = map(float, box)
        if width or height:
            shapes.turned_box(tag, (x, y, x + width, y + height), float(given.get("rotation") or 0))
        else:
            shapes.point(tag, x, y)


def _is_mask(array: Array) -> bool:
    """Tell a mask from an array of coordinates. A mask has one value beside 0, and several rows and columns."""
    if array.dtype in (bool, np.uint8):
        return True
    return array.ndim == 2 and min(array.shape) > 2 and len(np.unique(array[array != 0])) <= 1


def as_annotation(item: Item, size: Size) -> Entry:
    """Return an object's annotation, but for its ids.

    A mask, a crowd and an outline with holes are run-length encoded.
    """
    attributes, bounds = dict(item.attributes), item.bounds
    entry: Entry = {"segmentation": [], "area": item.area, "iscrowd": attributes.pop("iscrowd", 0)}
    if item.form == Form.POINT:
        entry |= {"keypoints": [*bounds[:2], 2], "num_keypoints": 1}
    elif item.form == Form.ROTATED_BOX:  # as CVAT writes and reads it
        bounds, attributes["rotation"] = item.upright_box()
    elif item.form > Form.BOX:
        entry |= _outline(item, size, entry["iscrowd"])
    left, top, right, bottom = bounds
    entry["bbox"] = [left, top, round(100 * (right - left)) / 100, round(100 * (bottom - top)) / 100]
    return entry | item.support | ({"attributes": attributes} if attributes else {})


def _outline(item: Item, size: Size, is_crowd: bool) -> Entry:
    """Return the `segmentation` of a mask or a polygon, and its `area` if that is then a count of pixels."""
    width, height = size
    can_be_runs = width * height <= MAX_PIXELS
    if not (can_be_runs and (item.form == Form.MASK or is_crowd)):
        polygons = item.polygons()
        if not can_be_runs or all(len(rings) == 1 for rings in polygons):
            return {"segmentation": [as_one_ring(rings).ravel().tolist() for rings in polygons]}
    lengths = run_lengths_of(item.rings(), size)
    counts = rle.frPyObjects({"size": (height, width), "counts": lengths.tolist()}, height, width)["counts"]
    return {"segmentation": {"size": [height, width], "counts": counts.decode()}, "area": int(lengths[1::2].sum())}
