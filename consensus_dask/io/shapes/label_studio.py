"""Label Studio's JSON: a list of tasks, each an image with every annotator's work on it.

Coordinates are percentages of the image's sides. A region is one result, or several with the same id: its shape, its
label, and its choices. Drafts, predictions and cancelled work are nobody's vote.
"""

import base64
import json
from collections import defaultdict
from io import BytesIO
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from msgspec import Raw
from msgspec.json import decode, encode
from PIL import Image

from consensus_dask.errors import InputError
from consensus_dask.io.shapes.brushes import decode_brush, encode_brush
from consensus_dask.io.shapes.markup import as_xml
from consensus_dask.io.shapes.output import ShapeOutput, own_fields, photo_name
from consensus_dask.io.shapes.source import FileBuilder, ImageEntry, original_names
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.io.stamps import checksum
from consensus_dask.objects.builder import LINES, TRACKS, Tag
from consensus_dask.objects.geometry.pixels import Size, trace_mask
from consensus_dask.objects.geometry.polygons import Fill
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.items import Entry, Item, rounded
from consensus_dask.options.formats import stem_of

KINDS = ("rectangle", "polygon", "brush", "keypoint")  # of the regions that are written
# The tag in a project's configuration for each type of result.
TAGS = {
    tag.lower(): tag
    for shape in ("Rectangle", "Polygon", "Brush", "KeyPoint")
    for tag in (shape, f"{shape}Labels", "Labels", "Magicwand", "Choices", "TextArea", "Number", "Rating", "Taxonomy")
}
ATTRIBUTE_TYPES = {
    "choices": "choices",
    "textarea": "text",
    "number": "number",
    "rating": "rating",
    "taxonomy": "taxonomy",
}
SHAPE_KEYS = {"x", "points", "rle", "imageDataURL", "vertices", "sequence"}  # of which a region's value has one


def read(content: list[Raw] | dict[str, Raw], file: FileBuilder) -> None:
    """Enter each task that someone has finished. Of one person's annotations of an image, the last counts."""
    tasks = list(map(decode, content if isinstance(content, list) else [encode(content)]))
    paths, latest = list(map(_path_of, tasks)), dict[tuple[int, str | None], Entry]()
    for task, path, name in zip(tasks, paths, _names(tasks, paths), strict=True):
        finished = _finished(task)
        results = [result for each in finished for result in each.get("result") or [] if "original_width" in result]
        if len({(result.get("to_name"), result.get("item_index")) for result in results}) > 1:
            raise InputError(f"task {task.get('id')} has shapes on several images, and only one a task can be fused")
        size = (results[0]["original_width"], results[0]["original_height"]) if results else (None, None)
        image = file.image(name, path.rpartition("/")[2], size, task.get("data"), lists_experts=True)
        for annotation in finished:
            key = image, _annotator(annotation)
            latest[key] = max(annotation, latest.get(key, annotation), key=lambda each: each.get("updated_at") or "")
    if tasks and (data_key := _image_key(tasks[0])):
        file.settings["data_key"] = data_key
    for (image, expert), annotation in latest.items():
        reading, regions = file.reading(image, expert), defaultdict[object, list[Entry]](list)
        for at, result in enumerate(annotation.get("result") or []):
            regions[result.get("id", at)].append(result)
        try:
            for results in regions.values():
                _enter_region(file, reading, results)
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            file.problems[reading] = f"annotation {annotation.get('id')} can't be read: {error}"


def _finished(task: Entry) -> list[Entry]:
    """Return the annotations of a task that were submitted."""
    return [each for each in task.get("annotations") or [] if not (each.get("was_cancelled") or each.get("skipped"))]


def _image_key(task: Entry) -> str | None:
    """Return the key of a task's data that holds its image: `image`, or else the first that looks like a path."""
    texts = {key: value for key, value in (task.get("data") or {}).items() if isinstance(value, str)}
    return min(texts, key=lambda key: (key != "image", "/" not in texts[key]), default=None)


def _path_of(task: Entry) -> str:
    """Return the path of a task's image, without a URL's signature."""
    if (key := _image_key(task)) is None:
        return f"task {task.get('id')}"
    parts = urlsplit(task["data"][key])
    query = parse_qs(parts.query)
    if "fileuri" in query:  # how it serves a file from cloud storage
        return base64.urlsafe_b64decode(query["fileuri"][0] + "==").decode()
    return query["d"][0] if "d" in query else unquote(parts.path)


def _names(tasks: list[Entry], paths: list[str]) -> list[str]:
    """Return each task's name for its image: that of its file, or its whole path if several folders have such a file.

    A picture may have been uploaded once for each annotator, so uploads of one name are one image. But if one person
    has annotated two of them, they are different pictures, and a digest of the URL tells them apart.
    """
    names = [original_names([path.rpartition("/")[2]], "upload/" in path)[0] for path in paths]
    stored = {path: name for path, name in zip(paths, names, strict=True) if "upload/" not in path}
    if len(set(stored.values())) < len(stored):
        names = [stem_of(path.strip("/")) if path in stored else name for path, name in zip(paths, names, strict=True)]
    urls = [(task.get("data") or {}).get(_image_key(task), "") for task in tasks]
    done = defaultdict[tuple[str, object], set[str]](set)
    for task, name, url in zip(tasks, names, urls, strict=True):
        for annotation in _finished(task):
            done[name, _annotator(annotation)].add(url)
    shared = {name for (name, _), own in done.items() if len(own) > 1}
    return [
        f"{name} ({checksum(url.encode())[:8]})" if name in shared else name
        for name, url in zip(names, urls, strict=True)
    ]


def _annotator(annotation: Entry) -> str | None:
    """Return who made an annotation: their e-mail address if the export has it, or else their number."""
    who = annotation.get("completed_by")
    who = who.get("email") or who.get("id") if isinstance(who, dict) else who
    return None if who is None else str(who)


def _enter_region(file: FileBuilder, reading: int, results: list[Entry]) -> None:
    """Enter the region that some results with one id describe, and note which controls of the project made them."""
    drawn = [result for result in results if not SHAPE_KEYS.isdisjoint(result.get("value") or ())]
    if not drawn:  # a relation, or a choice for the whole image
        return
    attributes, names, controls = dict[str, object](), list[str](), dict[str, str]()
    for result in drawn:
        kind, value = result["type"], result["value"]
        if key := ATTRIBUTE_TYPES.get(kind):
            attributes[result["from_name"]] = value.get(key)
            setting = file.settings.setdefault(f"attribute {result['from_name']}", {"type": kind, "choices": {}})
            setting["choices"] |= dict.fromkeys(map(str, value.get("choices") or []))
        else:
            controls[kind] = result.get("from_name", "label")
            names += value.get(kind) or [] if kind.endswith("labels") else []
    names = sorted(set(names))
    if len(names) > 1:  # several labels make one class, which an export splits into them again
        file.settings[f"labels {', '.join(names)}"] = names
    value, tag = drawn[0]["value"], file.tag(reading, ", ".join(names), attributes)
    if "sequence" in value or "vertices" in value or value.get("closed") is False:
        file.leave_out(reading, TRACKS if "sequence" in value else LINES)
    elif kind := _enter_shape(file, tag, value, (drawn[0]["original_width"], drawn[0]["original_height"])):
        file.settings.setdefault(kind if names else f"unlabelled {kind}", controls)
    file.settings.setdefault("to_name", drawn[0].get("to_name", "image"))


def _enter_shape(file: FileBuilder, tag: Tag, value: Entry, size: Size) -> str | None:
    """Enter a region's shape. Return which of the KINDS it is, if any."""
    scale = np.array(size) / 100
    if "rle" in value:
        file.rings(tag, decode_brush(value["rle"], size), form=Form.MASK)
        return "brush"
    if "imageDataURL" in value:
        picture = Image.open(BytesIO(base64.b64decode(value["imageDataURL"].partition(",")[2])))
        file.rings(tag, trace_mask(np.asarray(picture.convert("RGBA"))[..., 3] > 0), form=Form.MASK)
        return None
    if "points" in value:
        file.rings(tag, [np.reshape(value["points"], (-1, 2)) * scale], Fill.NONZERO)
        return "polygon"
    corner, degrees = scale * [value["x"], value["y"]], value.get("rotation") or 0
    if "radiusX" in value:
        file.ellipse(tag, corner, scale * [value["radiusX"], value["radiusY"]], degrees)
        return None
    if "height" not in value:
        file.point(tag, *corner)
        return "keypoint"
    file.turned_box(tag, [*corner, *corner + scale * [value["width"], value["height"]]], degrees, pivot=corner)
    return "rectangle"


def write(output: ShapeOutput) -> bytes:
    """Return a task for each image, with the consensus as its annotation, made by the controls that the input used."""
    settings, tasks = output.vocabulary.settings.get("label-studio", {}), []
    for image, items in output.by_image():
        results = [result for item in items for result in _results(output, item, image, settings)]
        data = own_fields(image, "label-studio") or {settings.get("data_key", "image"): photo_name(image)}
        tasks.append({"data": data, "annotations": [{"result": results}]})
    return json.dumps(tasks).encode()


def _results(output: ShapeOutput, item: Item, image: ImageEntry, settings: Entry) -> list[Entry]:
    """Return the results that make up one object's region."""
    width, height = size = output.size_of(image, [item])
    kind, value = _shape_value(item, size)
    common = {"id": f"c{item.row}", "to_name": settings.get("to_name", "image")}
    common |= {"original_width": width, "original_height": height, "image_rotation": 0}
    if item.support:
        common["meta"] = {"text": [", ".join(f"{name} {number}" for name, number in item.support.items())]}
        common |= {"score": item.support["agreement"]} | item.support
    results = [
        common
        | {
            "type": control,
            "from_name": name,
            "value": value | {control: settings.get(f"labels {item.name}", [item.name])}
            if control.endswith("labels")
            else value,
        }
        for control, name in _controls(settings, kind, item.has_class).items()
    ]
    for name, given in item.attributes.items():
        if control := settings.get(f"attribute {name}", {}).get("type"):
            results.append(
                common | {"type": control, "from_name": name, "value": value | {ATTRIBUTE_TYPES[control]: given}}
            )
    return results


def _controls(settings: Entry, kind: str, has_class: bool) -> dict[str, str]:
    """Return the type and the name of each control that makes a kind of region: the input's, or else a new one."""
    labelled: dict[str, str] = settings.get(kind, {f"{kind}labels": kind})
    return labelled if has_class else settings.get(f"unlabelled {kind}", labelled)


def _shape_value(item: Item, size: Size) -> tuple[str, Entry]:
    """Return the kind of region that holds an object, and its value. An outline with holes or parts is a brush."""
    scale, corner = 100 / np.array(size), np.array(item.bounds[:2])
    if item.form == Form.POINT:
        return "keypoint", dict(zip("xy", (corner * scale).tolist(), strict=True)) | {"width": 0.5}
    if item.form <= Form.ROTATED_BOX:
        sides, degrees = item.bounds[2:] - corner, 0.0
        if item.form == Form.ROTATED_BOX:
            corner, sides, degrees = item.rotation()
        numbers = [*(corner * scale).tolist(), *(sides * scale).tolist(), degrees]
        return "rectangle", dict(zip(("x", "y", "width", "height", "rotation"), numbers, strict=True))
    if item.form == Form.POLYGON and len(rings := item.rings()) == 1:
        return "polygon", {"points": (rounded(rings[0]) * scale).tolist(), "closed": True}
    return "brush", {"format": "rle", "rle": encode_brush(item.rings(), size)}


def companions(vocabulary: Vocabulary) -> dict[str, bytes]:
    """Return the configuration of a new project that shows the export."""
    settings, view = vocabulary.settings.get("label-studio", {}), Element("View")
    image = settings.get("to_name", "image")
    SubElement(view, "Image", name=image, value=f"${settings.get('data_key', 'image')}")
    labels = [name for each in vocabulary.classes.values() for name in settings.get(f"labels {each.name}", [each.name])]
    used = (_controls(settings, kind, has_class) for kind in KINDS for has_class in (True, False))
    for name, control in {name: control for controls in used for control, name in controls.items()}.items():
        element = SubElement(view, TAGS.get(control, control), name=name, toName=image)
        for label in dict.fromkeys(labels) if control.endswith("labels") else ():
            SubElement(element, "Label", value=label)
    for key, about in settings.items():
        if key.startswith("attribute "):
            element = SubElement(view, TAGS[about["type"]], name=key.partition(" ")[2], toName=image, perRegion="true")
            for choice in about["choices"]:
                SubElement(element, "Choice", value=choice)
    return {"label-studio-config.xml": as_xml(view, declaration=False)}
