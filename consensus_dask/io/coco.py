"""COCO files, which hold many images' outlines: by one expert, or by several with a rater field."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.tables import contingency
from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.formats import check_size
from consensus_dask.io.outlines import Outline, painted, traced
from consensus_dask.io.patterns import Match, folded
from consensus_dask.segmentation.runs import find_runs

RATER_FIELDS = ("rater_id", "rater", "annotator_id", "annotator", "expert")
PHOTO_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|bmp|gif|webp)$", re.IGNORECASE)
Drawn = Sequence[tuple[str | None, str]]  # experts and their files


@dataclass
class Sheet:
    """One image: its entry in the file, and the outlines of each rater who looked, who is None in a file without."""

    name: str
    entry: dict[str, Any]
    outlines: dict[str | None, list[Outline]] = field(default_factory=dict)


class Coco(NamedTuple):
    """`sheets` are by folded name, and `categories` by id."""

    sheets: dict[str, Sheet]
    categories: dict[Any, dict[str, Any]]
    raters: set[str | None]
    licenses: list[Any]


def open_coco(url: str) -> Coco:
    return _parsed(url, files.digest([url]))


@lru_cache(64)  # a worker parses each file once
def _parsed(url: str, version: str) -> Coco:
    with files.reading(url):
        content = json.loads(files.read(url), object_hook=_compact)
        if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
            raise InputError("it is not a COCO file, which has the lists 'images' and 'annotations'")
        try:
            sheets = _sheets(content["images"], content["annotations"])
            categories = {category["id"]: category for category in content.get("categories", [])}
        except KeyError as error:
            raise InputError(f"one of its entries lacks the field {error}") from None
    return Coco(
        sheets,
        categories,
        {rater for sheet in sheets.values() for rater in sheet.outlines},
        content.get("licenses", []),
    )


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python numbers, polygons would take ten times the file's size."""
    if isinstance(entry.get("segmentation"), list):
        entry["segmentation"] = [np.array(polygon, float).ravel() for polygon in entry["segmentation"]]
    return entry


def _sheets(images: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> dict[str, Sheet]:
    drawn: dict[Any, dict[str | None, list[Outline]]] = {entry["id"]: defaultdict(list) for entry in images}
    if len(drawn) < len(images):
        raise InputError("two of its images have the same id")
    for entry in annotations:
        if entry["image_id"] not in drawn:
            raise InputError(f"annotation {entry.get('id')} is of the image {entry['image_id']!r}, which is not listed")
        fields = entry | entry["attributes"] if isinstance(entry.get("attributes"), dict) else entry
        rater = next((str(fields[name]) for name in RATER_FIELDS if fields.get(name) not in (None, "")), None)
        drawn[entry["image_id"]][rater].append(
            Outline(entry.get("id"), entry.get("category_id"), entry.get("segmentation"))
        )
    raters = {rater for outlines in drawn.values() for rater in outlines}
    if None in raters and len(raters) > 1:
        raise InputError("some of its annotations name a rater, and some don't")
    sheets: dict[str, Sheet] = {}
    for entry in images:
        path = entry.get("file_name") or entry.get("coco_url", "").rpartition("/")[2] or str(entry["id"])
        name = PHOTO_SUFFIX.sub("", path.replace("\\", "/"))
        listed = [] if None in raters else list(map(str, entry.get("rater_list", [])))
        looked = listed or ([*raters] or [None]) * (len(raters) < 2)  # a file's only rater saw all its images
        outlines = {rater: list[Outline]() for rater in looked} | drawn[entry["id"]]
        sheet = sheets.setdefault(folded(name), Sheet(name, entry))
        if sheet.outlines.keys() & outlines.keys() or _shape(sheet.entry) != _shape(entry):
            raise InputError(f"it lists the image {name} twice")
        sheet.outlines |= outlines
    return sheets


def _shape(entry: dict[str, Any]) -> tuple[int, int]:
    return int(entry["height"]), int(entry["width"])


def coco_masks(found: Match) -> list[Match]:
    """A match for each image and rater in a file. A pattern's {expert} names a file's only rater."""
    coco = open_coco(found.url)
    if found.expert and len(coco.raters) > 1:
        raise InputError(f"{found.url} has several raters, so it is not one expert's: give the file without {{expert}}")
    return [
        Match(found.url, sheet.name, found.expert or rater, found.folders)
        for sheet in coco.sheets.values()
        for rater in sheet.outlines
    ]


def categories_of(urls: list[str]) -> dict[Any, dict[str, Any]]:
    """The files' categories by id, which must agree."""
    merged: dict[Any, tuple[dict[str, Any], str]] = {}
    for url in urls:
        for key, category in open_coco(url).categories.items():
            first, source = merged.setdefault(key, (category, url))
            if folded(str(first.get("name"))) != folded(str(category.get("name"))):
                raise InputError(
                    f"category {key} is {first.get('name')!r} in {source}, but {category.get('name')!r} in {url}"
                )
    return {key: category for key, (category, _) in merged.items()}


def sheet_of(url: str, image: str) -> Sheet:
    """An image's name may begin with the folders that tell files apart."""
    sheets, parts = open_coco(url).sheets, folded(image).split("/")
    for start in range(len(parts)):
        if sheet := sheets.get("/".join(parts[start:])):
            return sheet
    raise InputError(f"{url} no longer has the image {image}")


def outlines_of(url: str, image: str, expert: str | None) -> list[list[Outline]]:
    """Those of one expert, or for None those of each."""
    anyone = expert is None or len(open_coco(url).raters) == 1
    return [
        each
        for rater, each in sheet_of(url, image).outlines.items()
        if anyone or folded(str(rater)) == folded(str(expert))
    ]


def read_coco(url: str, image: str, expert: str | None, classes: bool) -> list[Array]:
    """Masks that hold each outline's category, or else its place in the list, counted from 1."""
    shape, experts = _shape(sheet_of(url, image).entry), outlines_of(url, image, expert)
    with files.reading(url):
        check_size(shape)
        return [painted(outlines, _labels(outlines, classes), shape) for outlines in experts]


def _labels(outlines: list[Outline], classes: bool) -> list[int]:
    labels = [outline.category for outline in outlines] if classes else list(range(1, len(outlines) + 1))
    if not all(isinstance(label, int) and label > 0 for label in labels):
        raise InputError("as classes, its categories need whole ids from 1, since 0 is the background")
    return labels


class Traced(NamedTuple):
    """An image's entry in a COCO file, and its annotations. Both still lack their ids."""

    image: dict[str, Any]
    annotations: list[dict[str, Any]]


def trace(labels: Array, image: str, drawn: Drawn, classes: bool, *unmarked: int | None) -> Traced:
    """A segment gets the category that the experts in `drawn` gave most of its pixels, and a class its own value."""
    if labels.ndim != 2:
        raise InputError("it is a volume, which COCO can't hold: choose another --format")
    entry = {"file_name": image, "height": labels.shape[0], "width": labels.shape[1]}
    entry |= {key: value for _, url in drawn[:1] for key, value in sheet_of(url, image).entry.items()}
    entry.pop("rater_list", None)
    votes: dict[int, Counter[Any]] = defaultdict(Counter)
    for expert, url in [] if classes else drawn:
        [outlines], [mask] = outlines_of(url, image, expert), read_coco(url, image, expert, classes=False)
        runs = find_runs([labels, mask], [image, url])
        table = contingency(runs.values[:, 0], runs.values[:, 1], runs.length)
        for label, place, mass in zip(table.first.tolist(), table.second, table.mass, strict=True):
            votes[label].update({outlines[place - 1].category: mass} if place else {})
    annotations = [
        shape
        | {
            "iscrowd": 0,
            "category_id": label if classes else max(votes[label], key=votes[label].__getitem__, default=1),
        }
        for label, shape in traced(labels, unmarked)
    ]
    return Traced(entry, annotations)


def encoded(images: list[Traced], sources: list[str]) -> dict[str, Any]:
    """One file's content. Images keep their ids, if those are distinct."""
    ids = [each.image.get("id") for each in images]
    ids = ids if len({*ids} - {None}) == len(ids) else list(range(1, len(ids) + 1))
    annotations = [a | {"image_id": key} for key, each in zip(ids, images, strict=True) for a in each.annotations]
    categories = {
        entry["category_id"]: {"id": entry["category_id"], "name": str(entry["category_id"])} for entry in annotations
    }
    return {
        "info": {"description": "The consensus of several experts' outlines"},
        "licenses": open_coco(sources[0]).licenses if sources else [],
        "images": [each.image | {"id": key} for key, each in zip(ids, images, strict=True)],
        "annotations": [entry | {"id": key} for key, entry in enumerate(annotations, 1)],
        "categories": list((categories | categories_of(sources)).values()),
    }
