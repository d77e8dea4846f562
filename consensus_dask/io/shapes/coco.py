"""COCO files, which hold many images' boxes and outlines: by one expert, or by several with a rater field."""

import json
from collections import defaultdict
from operator import attrgetter
from typing import Any

from msgspec import Raw
from msgspec.json import decode, encode

from consensus_dask.core.names import class_key
from consensus_dask.errors import InputError
from consensus_dask.io.shapes.output import UNNAMED, ShapeOutput, own_fields, photo_name
from consensus_dask.io.shapes.source import FileBuilder, original_names
from consensus_dask.objects.annotations import RATER_FIELDS, Annotation, as_annotation, enter_annotations
from consensus_dask.objects.items import Entry

OWN_FIELDS = ("file_name", "width", "height", "rater_list")  # of an image, which are not kept as they are


class FileAnnotation(Annotation, gc=False):
    """An annotation in a file. Its outline stays text until it is entered, when it becomes a compact array."""

    segmentation: Raw = Raw()
    rater_id: Any = None
    rater: Any = None
    annotator_id: Any = None
    annotator: Any = None
    expert: Any = None


def read(parts: dict[str, Raw], file: FileBuilder) -> None:
    """Enter a file's categories, images and annotations. A bad annotation fails its image alone."""
    annotations = decode(parts.pop("annotations"), type=list[FileAnnotation])
    content = {key: decode(part) for key, part in parts.items()}
    names = {entry["id"]: str(entry.get("name", entry["id"])) for entry in content.get("categories") or []}
    for entry in content.get("categories") or []:
        file.declare(names[entry["id"]], entry["id"], entry)
    file.settings["licenses"] = content.get("licenses", [])
    for each in annotations:
        if 0 < len(each.segmentation) <= len("null"):  # such as [] or [[]]
            each.segmentation = Raw()
    keys = list(zip([each.image_id for each in annotations], _raters(annotations), strict=True))
    reading_of = _enter_images(content, dict.fromkeys(keys), file)
    categories = [each.category_id for each in annotations]
    by_text = {str(key): name for key, name in names.items()}
    names |= {each: by_text.get(str(each), str(each)) for each in set(categories) - names.keys() - {None}}
    readings = list(map(reading_of.__getitem__, keys))
    file.problems |= enter_annotations(file, annotations, readings, list(map(names.get, categories)))


def _raters(annotations: list[FileAnnotation]) -> list[str | None]:
    """Return who made each annotation, from its own fields or its `attributes`."""
    raters: list[str | None] = [None] * len(annotations)
    with_attributes = [(at, each.attributes) for at, each in enumerate(annotations) if type(each.attributes) is dict]
    for field in reversed(RATER_FIELDS):
        given = list(map(attrgetter(field), annotations))
        for at, attributes in with_attributes:
            given[at] = attributes.get(field, given[at])
        if given.count(None) < len(given):
            raters = [rater if new is None or new == "" else str(new) for rater, new in zip(raters, given, strict=True)]
    return raters


def _enter_images(
    content: Entry, drawn: dict[tuple[object, str | None], None], file: FileBuilder
) -> dict[tuple[object, str | None], int]:
    """Enter the images and who read each. `drawn` has each image's id with each rater who has an annotation on it.

    Return the reading of each such pair.
    """
    entries, raters_of = content["images"], defaultdict[object, list[str | None]](list)
    for image_id, rater in drawn:
        raters_of[image_id].append(rater)
    ids, raters = {entry["id"] for entry in entries}, {rater for _, rater in drawn}
    if len(ids) < len(entries):
        raise InputError("two of its images have the same id")
    for image_id in raters_of.keys() - ids:
        raise InputError(f"it has annotations of the image {image_id!r}, which is not listed")
    if None in raters and len(raters) > 1:
        raise InputError("some of its annotations name a rater, and some don't")
    sole_rater = [] if len(raters) > 1 else [*raters] or [None]  # a file's only rater saw all of its images

    has_null_sizes = all("width" in each and each["width"] is None for each in entries)  # as its empty tasks have
    is_label_studio = "Label Studio" in str(content.get("info")) or has_null_sizes
    reading_of = {}
    for entry, name in zip(entries, original_names(list(map(_path_of, entries)), is_label_studio), strict=True):
        listed = [] if None in raters else list(map(str, entry.get("rater_list", [])))
        fields = {key: value for key, value in entry.items() if key not in OWN_FIELDS}
        size = entry.get("width"), entry.get("height")
        image = file.image(name, str(entry.get("file_name") or ""), size, fields, lists_experts=bool(listed))
        for rater in dict.fromkeys([*(listed or sole_rater), *raters_of[entry["id"]]]):
            reading_of[entry["id"], rater] = file.reading(image, rater)
    return reading_of


def _path_of(entry: Entry) -> str:
    """Return an image's path. Roboflow keeps the original one in `extra`, and LVIS has only a URL."""
    given = (entry.get("extra") or {}).get("name") or entry.get("file_name")
    return str(given or entry.get("coco_url", "").rpartition("/")[2] or entry["id"])


def write(output: ShapeOutput) -> bytes:
    """Return one file of all images. They keep their ids if those are distinct, and categories keep theirs."""
    vocabulary, images, annotations = output.vocabulary, list[Entry](), list[Entry]()
    numbers = vocabulary.numbers()
    fields = [own_fields(image, "coco") for image in output.images]
    keeps_ids = len({each.get("id") for each in fields} - {None}) == len(fields)
    number_of = {
        name: numbers[class_key(name)]
        for name in (*map(vocabulary.spelling, output.shapes.classes), UNNAMED)
        if class_key(name) in numbers
    }
    for (image, items), own in zip(output.by_image(), fields, strict=True):
        image_id = own["id"] if keeps_ids else len(images) + 1
        size = output.size_of(image, items)
        images.append(own | {"id": image_id, "file_name": photo_name(image), "width": size[0], "height": size[1]})
        for item in items:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": number_of[item.name]}
            annotations.append(entry := ids | as_annotation(item, size))
            if "attributes" in entry:
                entry["attributes"] = _as_ascii(entry["attributes"])
    categories = [
        entry.fields.get("coco", {}) | {"id": numbers[key], "name": entry.name}
        for key, entry in vocabulary.classes.items()
    ]
    content = {
        "info": {"description": "The consensus of several experts' annotations"},
        "licenses": _as_ascii(vocabulary.settings.get("coco", {}).get("licenses", [])),
        "images": _as_ascii(images),
        "annotations": annotations,
        "categories": _as_ascii(categories),
    }
    return encode(content)  # msgspec writes numbers six times as fast as json


def _as_ascii(value: object) -> Raw:
    """Return JSON with only ASCII in it, since pycocotools reads a file in the system's encoding, and not as UTF-8."""
    return Raw(json.dumps(value))
