"""Pascal VOC's XML: one expert's boxes on one image.

Coordinates are taken as they stand, as CVAT, Label Studio and LabelImg do, though the challenge counted pixels from 1.
"""

import math
from xml.etree.ElementTree import Element, SubElement

from consensus_dask.errors import InputError
from consensus_dask.io.shapes.markup import add_fields, as_xml, from_text
from consensus_dask.io.shapes.output import ShapeOutput, photo_name
from consensus_dask.io.shapes.source import FileBuilder
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.items import SUPPORT, Entry

FLAGS = ("truncated", "occluded", "difficult")
SIDES = ("xmin", "ymin", "xmax", "ymax")
NO_POSE = "Unspecified"


def read(root: Element, file: FileBuilder) -> None:
    """Enter a file's objects. A rotation is read as CVAT and as roLabelImg write it."""
    size = root.findtext("size/width"), root.findtext("size/height")
    reading = file.reading(file.image(file_name=(root.findtext("filename") or "").strip(), size=size))
    for entry in root.iterfind("object"):
        more = entry.iterfind("attributes/attribute")
        attributes: Entry = {each.findtext("name") or "": from_text(each.findtext("value")) for each in more}
        degrees = float(attributes.pop("rotation", 0) or 0)
        attributes = {name: value for name, value in attributes.items() if name not in SUPPORT}
        attributes |= {name: True for name in FLAGS if (entry.findtext(name) or "").strip() == "1"}
        if (pose := (entry.findtext("pose") or NO_POSE).strip()) != NO_POSE:
            attributes["pose"] = pose
        tag = file.tag(reading, entry.findtext("name"), attributes)
        for _ in entry.iterfind("part"):
            file.leave_out(reading, "parts of objects")
        if entry.find("robndbox") is None:
            file.turned_box(tag, _numbers(entry, "bndbox", SIDES), degrees)
        else:
            x, y, width, height, angle = _numbers(entry, "robndbox", ("cx", "cy", "w", "h", "angle"))
            file.turned_box(tag, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle))


def _numbers(entry: Element, box: str, names: tuple[str, ...]) -> list[float]:
    """Return the numbers of an object's box."""
    texts = [entry.findtext(f"{box}/{name}") or "" for name in names]
    if not all(texts):
        raise InputError(f"an object lacks its <{box}> with {', '.join(names)}")
    return list(map(float, texts))


def write(output: ShapeOutput) -> bytes:
    """Return the file of one image. An outline becomes its bounds."""
    [(image, items)] = output.by_image()
    root = Element("annotation")
    width, height = output.size_of(image, items)
    SubElement(root, "filename").text = photo_name(image)
    add_fields(root, "size", width=width, height=height, depth=3)
    for item in items:
        attributes, bounds = item.attributes | item.support, item.bounds
        if item.form == Form.ROTATED_BOX:
            bounds, attributes["rotation"] = item.upright_box()
        flags = {name: int(bool(attributes.pop(name, False))) for name in FLAGS}
        entry = add_fields(root, "object", name=item.name, pose=attributes.pop("pose", NO_POSE), **flags)
        add_fields(entry, "bndbox", **dict(zip(SIDES, bounds, strict=True)))
        more = SubElement(entry, "attributes")
        for name, value in attributes.items():
            add_fields(more, "attribute", name=name, value=value)
    return as_xml(root)
