"""The formats of shapes. Each is one file, and one row of `options.formats.SHAPE_FORMATS`.

A format's file has `read(content, file)`, which enters what a file holds into a `FileBuilder`, and `write(output)`,
which returns a file's content. One whose tool needs more files to import that has `companions(vocabulary)` too,
and if those number the classes, `continued(vocabulary, folder)`.
"""

import gc
import json
import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from importlib import import_module
from threading import Lock
from typing import Any, Protocol, cast

from cachetools import LRUCache
from msgspec import Raw
from msgspec.json import decode

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.source import FileBuilder, ShapeFile
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.io.stamps import Snapshot
from consensus_dask.options.formats import SHAPE_FORMATS, ShapeFormat, suffix_of

# Parsed files are kept up to this many bytes, since one may be an input of thousands of images, and is read for the
# survey and again for the fusion. A larger one is kept alone.
CACHED_BYTES = 2**29
_cache = LRUCache[tuple[str, str], ShapeFile](CACHED_BYTES, lambda file: min(file.n_bytes, CACHED_BYTES))
_cache_lock = Lock()
TEXT_OR_NOT_A_NUMBER = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|-?Infinity')
Memo = dict[str, Any]
"""What readers have found in files beside their own, such as YOLO's names of classes, so that they look only once."""


class ShapeModule(Protocol):
    """What a format's file offers. `content` is as `_parse_json` gives it, an XML root, or else bytes."""

    def read(self, content: Any, file: FileBuilder) -> None: ...

    def write(self, output: ShapeOutput) -> bytes: ...

    def companions(self, vocabulary: Vocabulary) -> dict[str, bytes]: ...

    def continued(self, vocabulary: Vocabulary, folder: str) -> Vocabulary: ...


def load_shape_format(row: ShapeFormat) -> ShapeModule:
    """Import a format's file, and with it the library that it needs."""
    return cast(ShapeModule, import_module(f"{__name__}.{row.module}"))


def open_shapes(url: str, memo: Memo | None = None) -> ShapeFile:
    """Return a parsed file of shapes. It is parsed again only if it has changed, or depends on other files."""
    key = url, Snapshot([url]).signature
    with _cache_lock:
        file = _cache.get(key)
    if file is None:
        with files.reading(url):
            file = parse_shapes(files.read(url), url, memo)
        if file.format.module != "yolo":
            with _cache_lock:
                _cache[key] = file
    return file


def forget_single_images() -> None:
    """Drop the files of single images from the cache, when they have been read for the last time."""
    with _cache_lock:
        for key in [key for key, file in list(_cache.items()) if not file.format.holds_corpus]:
            del _cache[key]


def parse_shapes(content: bytes, url: str, memo: Memo | None = None) -> ShapeFile:
    """Parse the content of a file, whose format its suffix and then its structure tell."""
    suffix = suffix_of(url)
    with _without_garbage_collection():
        parsed: Any = content
        if suffix in (".json", ".geojson"):
            module, parsed = _parse_json(content)
        elif suffix == ".xml":
            parsed = _parse_xml(content)
            module = {"annotations": "cvat", "annotation": "voc"}[parsed.tag]
        else:
            module = next(row.module for row in SHAPE_FORMATS.values() if suffix in row.suffixes)
        row = next(row for row in SHAPE_FORMATS.values() if row.module == module)
        builder = FileBuilder(url, row, {} if memo is None else memo)
        try:
            load_shape_format(row).read(parsed, builder)
        except KeyError as error:
            raise InputError(f"one of its entries lacks the field {error}, which {row.name} needs") from None
        del content, parsed  # a slide's file is large
        return builder.file()


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the search for cycles, which otherwise takes half of the time while millions of objects are made."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _parse_json(content: bytes) -> tuple[str, dict[str, Raw] | list[Raw]]:
    """Return the module that reads some JSON, and its outermost object or list.

    What lies within stays unparsed, so that a reader can take a slide's million shapes one at a time.
    """
    if (encoding := json.detect_encoding(content)) != "utf-8":
        content = content.decode(encoding).encode()
    if b"NaN" in content or b"Infinity" in content:  # which are no JSON, but which Python and QuPath write
        content = TEXT_OR_NOT_A_NUMBER.sub(lambda found: found[1] or b"null", content)
    parsed: dict[str, Raw] | list[Raw] = decode(content, type=dict[str, Raw] | list[Raw])
    if isinstance(parsed, dict):
        return _json_format(parsed.keys()), parsed
    return _json_format(decode(parsed[0], type=dict[str, Raw]).keys() if parsed else {"type"}), parsed


def _json_format(keys: Set[str]) -> str:
    """Return the module that reads JSON whose first object has these keys."""
    if {"images", "annotations"} <= keys:
        return "coco"
    if "shapes" in keys:
        return "labelme"
    if "type" in keys:
        return "geojson"
    if "annotations" in keys or "data" in keys:
        return "label_studio"
    if "annotation_id" in keys:
        raise InputError("it is Label Studio's JSON-MIN, which lacks what was skipped: export as JSON")
    raise InputError("it is JSON, but not of COCO (with 'images' and 'annotations'), Label Studio, LabelMe or GeoJSON")


def _parse_xml(content: bytes) -> Any:
    """Return the root of CVAT's or Pascal VOC's XML."""
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise InputError("it declares XML entities, which no annotation tool does, so it is not read") from None
    if root.tag not in ("annotations", "annotation"):
        raise InputError(f"its root is <{root.tag}>, not CVAT's <annotations> or Pascal VOC's <annotation>")
    return root
