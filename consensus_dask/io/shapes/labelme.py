"""LabelMe's JSON: one expert's shapes on one image."""

import base64
import json
import math
from collections import defaultdict
from io import BytesIO

import numpy as np
from msgspec import Raw
from msgspec.json import decode
from PIL import Image

from consensus_dask.errors import InputError
from consensus_dask.io.shapes.output import ShapeOutput, photo_name
from consensus_dask.io.shapes.source import FileBuilder
from consensus_dask.objects.builder import LINES
from consensus_dask.objects.geometry.pixels import crop_of, trace_mask
from consensus_dask.objects.geometry.polygons import Fill
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.items import Entry, Item, rounded

N_POINTS = {"point": 1, "mask": 1, "rectangle": 2, "circle": 2, "oriented_rectangle": 4}
VERSION = "5.5.0"  # the oldest LabelMe whose files have all of the fields that are written


def read(fields: dict[str, Raw], file: FileBuilder) -> None:
    """Enter a file's shapes. Polygons that share a group and a label are the parts of one object."""
    content = {key: decode(text) for key, text in fields.items() if key != "imageData"}
    path = str(content.get("imagePath") or "").replace("\\", "/").rpartition("/")[2]
    reading = file.reading(file.image(file_name=path, size=(content.get("imageWidth"), content.get("imageHeight"))))
    groups = defaultdict[object, list[Entry]](list)
    for at, shape in enumerate(content["shapes"]):
        is_part = shape.get("shape_type") in (None, "polygon") and shape.get("group_id") is not None
        groups[(shape["group_id"], shape["label"]) if is_part else at].append(shape)
    for shape, *parts in groups.values():
        kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float).reshape(-1, 2)
        attributes = {name: True for name, is_set in (shape.get("flags") or {}).items() if is_set}
        attributes |= shape.get("attributes") or {}
        if shape.get("description"):
            attributes["description"] = shape["description"]
        if kind in ("line", "linestrip"):
            file.leave_out(reading, LINES)
            continue
        if len(points) < N_POINTS.get(kind, 0):
            raise InputError(
                f"its {kind} {shape['label']!r} has {len(points)} of the {N_POINTS[kind]} points that it needs"
            )
        tag = file.tag(reading, shape["label"], attributes)
        if kind == "polygon":
            file.rings(tag, [each["points"] for each in (shape, *parts)], Fill.UNION)
        elif kind == "rectangle":
            file.box(tag, *points.min(axis=0), *points.max(axis=0))
        elif kind == "oriented_rectangle":
            file.quadrilateral(tag, points)
        elif kind == "circle":
            file.ellipse(tag, points[0], [math.dist(*points)] * 2)
        elif kind == "point":
            file.point(tag, *points[0])
        elif kind == "mask":
            pixels = np.asarray(Image.open(BytesIO(base64.b64decode(shape["mask"]))).convert("L")) > 0
            file.rings(tag, [ring + np.trunc(points[0]) for ring in trace_mask(pixels)], form=Form.MASK)
        else:
            file.leave_out(reading, f"shapes of the type {kind}")


def write(output: ShapeOutput) -> bytes:
    """Return the file of one image. LabelMe looks for the photograph beside it."""
    [(image, items)] = output.by_image()
    shapes = list[Entry]()
    for number, item in enumerate(items):
        attributes, parts = dict(item.attributes), _geometries(item)
        flags = {name: attributes.pop(name) for name, value in item.attributes.items() if value is True}
        about = {"group_id": number if len(parts) > 1 else None, "description": attributes.pop("description", "")}
        about |= {"flags": flags} | item.support | ({"attributes": attributes} if attributes else {})
        shapes += [{"label": item.name} | geometry | about for geometry in parts]
    width, height = output.size_of(image, items)
    photo = {
        "imagePath": photo_name(image).rpartition("/")[2],
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    return json.dumps({"version": VERSION, "flags": {}, "shapes": shapes} | photo).encode()


def _geometries(item: Item) -> list[Entry]:
    """Return the type and the points of each of an object's shapes. An outline with holes is a mask."""
    if item.form == Form.POINT:
        return [{"shape_type": "point", "points": [item.bounds[:2]]}]
    if item.form == Form.BOX:
        return [{"shape_type": "rectangle", "points": [item.bounds[:2], item.bounds[2:]]}]
    if item.form == Form.ROTATED_BOX:
        return [{"shape_type": "oriented_rectangle", "points": rounded(item.rings()[0]).tolist()}]
    if item.form == Form.POLYGON and all(len(rings) == 1 for rings in item.polygons()):
        return [{"shape_type": "polygon", "points": ring.tolist()} for [ring] in item.polygons()]
    left, top, pixels = crop_of(item.shapes, item.row)
    content = BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(content, "PNG")
    points = [[left, top], [left + pixels.shape[1] - 1, top + pixels.shape[0] - 1]]
    return [{"shape_type": "mask", "points": points, "mask": base64.b64encode(content.getvalue()).decode()}]
