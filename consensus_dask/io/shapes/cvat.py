"""CVAT's XML for images, version 1.1: one expert's work on many images."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from consensus_dask.core.types import Floats
from consensus_dask.io.shapes.markup import add_fields, as_text, as_xml, from_text
from consensus_dask.io.shapes.output import ShapeOutput, photo_name
from consensus_dask.io.shapes.source import WHOLE_FILE, FileBuilder, original_names
from consensus_dask.objects.builder import LINES, SKELETONS, TRACKS
from consensus_dask.objects.geometry.pixels import crop_of, trace_run_lengths
from consensus_dask.objects.geometry.polygons import Fill
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.items import SUPPORT, Entry, Item, rounded

LEFT_OUT = {"polyline": LINES, "skeleton": SKELETONS, "cuboid": "cuboids", "tag": "tags of whole images"}
SIDES = ("xtl", "ytl", "xbr", "ybr")


def read(root: Element, file: FileBuilder) -> None:
    """Enter the labels, and each image's shapes. Where a project's subsets repeat a name, the subset is part of it."""
    for label in root.iterfind("meta/*/labels/label"):
        if label.findtext("type") != "skeleton" and not label.findtext("parent"):
            file.declare(label.findtext("name") or "", fields={"color": label.findtext("color")})
    for _ in root.iterfind("track"):
        file.leave_out(WHOLE_FILE, TRACKS)
    images = root.findall("image")
    paths = [image.attrib["name"] for image in images]
    repeats = len(set(paths)) < len(paths)
    for image, path, name in zip(images, paths, original_names(paths), strict=True):
        subset = f"{image.get('subset', image.get('task_id'))}/" * repeats
        reading = file.reading(file.image(subset + name, subset + path, (image.get("width"), image.get("height"))))
        try:
            _enter_shapes(file, reading, image)
        except (ValueError, KeyError, OverflowError) as error:
            file.problems[reading] = f"a shape on {path} can't be read: {error}"


def _enter_shapes(file: FileBuilder, reading: int, image: Element) -> None:
    """Enter an image's shapes. Polygons that share a group and a label are the parts of one object."""
    groups = defaultdict[object, list[Element]](list)
    for at, shape in enumerate(image):
        is_part = shape.tag == "polygon" and shape.get("group_id", "0") != "0"
        groups[(shape.get("group_id"), shape.get("label")) if is_part else at].append(shape)
    for shape, *parts in groups.values():
        attributes = {each.attrib["name"]: from_text(each.text) for each in shape.iterfind("attribute")}
        attributes = {name: value for name, value in attributes.items() if name not in SUPPORT}
        if shape.get("occluded") == "1":
            attributes["occluded"] = True
        if shape.tag not in ("box", "ellipse", "polygon", "points", "mask"):
            file.leave_out(reading, LEFT_OUT.get(shape.tag, f"shapes of the type {shape.tag}"))
            continue
        tag, degrees = file.tag(reading, shape.get("label"), attributes), float(shape.get("rotation", 0))
        if shape.tag == "box":
            file.turned_box(tag, _numbers(shape, *SIDES), degrees)
        elif shape.tag == "ellipse":
            file.ellipse(tag, _numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"), degrees)
        elif shape.tag == "polygon":
            file.rings(tag, [_points(each) for each in (shape, *parts)], Fill.UNION if parts else Fill.NONZERO)
        elif shape.tag == "points":
            for x, y in _points(shape):
                file.point(tag, x, y)
        else:  # its runs go along the rows of its own box
            left, top, width, height = map(int, _numbers(shape, "left", "top", "width", "height"))
            rings = trace_run_lengths(np.array(shape.attrib["rle"].split(","), np.int64), (height, width))
            file.rings(tag, [ring[::-1, ::-1] + (left, top) for ring in rings], form=Form.MASK)


def _numbers(shape: Element, *names: str) -> list[float]:
    """Return some of an element's attributes as numbers."""
    return [float(shape.attrib[name]) for name in names]


def _points(shape: Element) -> Floats:
    """Return the vertices of a polygon or a set of points."""
    return np.array([point.split(",") for point in shape.attrib["points"].split(";")], float)


def write(output: ShapeOutput) -> bytes:
    """Return one file of all images.

    CVAT keeps the votes and the agreement if the task's labels have such attributes.
    """
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = add_fields(SubElement(root, "meta"), "task", size=len(output.images), mode="annotation")
    labels = SubElement(task, "labels")
    types = defaultdict[str, dict[str, str]](dict)
    for number, (image, items) in enumerate(output.by_image()):
        width, height = map(str, output.size_of(image, items))
        element = SubElement(root, "image", id=str(number), name=photo_name(image), width=width, height=height)
        for item in items:
            tag, geometry = _geometry(item)
            attributes = item.attributes | item.support
            fields = {"label": item.name, "source": "auto", "occluded": int(bool(attributes.pop("occluded", False)))}
            shape = SubElement(element, tag, {name: as_text(value) for name, value in (fields | geometry).items()})
            for name, value in attributes.items():
                SubElement(shape, "attribute", name=name).text = as_text(value)
                types[item.name][name] = "checkbox" if isinstance(value, bool) else "text"
    for entry in output.vocabulary.classes.values():
        colour = entry.fields.get("cvat", {}).get("color")
        label = add_fields(labels, "label", name=entry.name, **{"color": colour} if colour else {})
        declared = SubElement(label, "attributes")
        for name, kind in types[entry.name].items():
            default = "false" * (kind == "checkbox")
            add_fields(
                declared,
                "attribute",
                name=name,
                mutable="False",
                input_type=kind,
                default_value=default,
                values=default,
            )
    return as_xml(root)


def _geometry(item: Item) -> tuple[str, Entry]:
    """Return an object's element and its coordinates. An outline with holes or parts is a mask."""
    if item.form == Form.POINT:
        return "points", {"points": "{},{}".format(*item.bounds)}
    if item.form == Form.BOX:
        return "box", dict(zip(SIDES, item.bounds, strict=True))
    if item.form == Form.ROTATED_BOX:
        bounds, degrees = item.upright_box()
        return "box", dict(zip(SIDES, bounds, strict=True)) | {"rotation": degrees}
    if item.form == Form.POLYGON and len(rings := item.rings()) == 1:
        return "polygon", {"points": ";".join(f"{x},{y}" for x, y in rounded(rings[0]).tolist())}
    left, top, pixels = crop_of(item.shapes, item.row)
    lengths = np.diff(np.flatnonzero(np.diff(pixels.ravel(), prepend=False)), prepend=0, append=pixels.size)
    box = {"left": left, "top": top, "width": pixels.shape[1], "height": pixels.shape[0]}
    return "mask", {"rle": ", ".join(map(str, lengths.tolist()))} | box
