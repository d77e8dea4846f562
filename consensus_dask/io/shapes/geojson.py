"""GeoJSON as QuPath writes it: one expert's objects on one slide, in pixels, with no size of the image."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from msgspec import Raw
from msgspec.json import decode, encode

from consensus_dask.core.names import class_key
from consensus_dask.core.types import Floats
from consensus_dask.errors import InputError
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.source import FileBuilder
from consensus_dask.objects.builder import LINES, Tag, plane_number
from consensus_dask.objects.geometry.shapes import SLICES_PER_FRAME, Form
from consensus_dask.objects.items import Entry, Item

PROPERTIES = ("objectType", "name", "isLocked")  # that are voted on, like those under `metadata`
USUAL_TYPE = "annotation"


def read(content: dict[str, Raw] | list[Raw], file: FileBuilder) -> None:
    """Enter a collection or list of features, one feature, or one bare geometry."""
    reading, declared = file.reading(file.image()), set[str | None]()
    if isinstance(content, dict):
        content = decode(content["features"], type=list[Raw]) if "features" in content else [Raw(encode(content))]
    for feature in _with_children(map(decode, content)):
        geometry = feature["geometry"] if feature["type"] == "Feature" else feature
        if geometry is None:  # QuPath's root object, which stands for the whole image
            continue
        properties = feature.get("properties") or {}
        if "object_type" in properties:  # as before QuPath 0.4
            properties["objectType"] = properties["object_type"]
        classification = properties.get("classification") or {}
        classification = classification if isinstance(classification, dict) else {"name": classification}
        name = classification.get("name") or ": ".join(classification.get("names", []))
        if name not in declared:
            declared.add(name)
            file.declare(str(name), fields={key: classification[key] for key in classification.keys() & {"color"}})
        attributes = {key: properties[key] for key in PROPERTIES if properties.get(key, USUAL_TYPE) != USUAL_TYPE}
        plane = geometry.get("plane") or {}
        plane = plane_number(plane.get("z", 0), plane.get("t", 0)) if plane else 0
        _enter(file, file.tag(reading, name, attributes | (properties.get("metadata") or {}), plane), geometry)


def _with_children(features: Iterable[Entry]) -> Iterator[Entry]:
    """Yield each feature, and those that an export of QuPath's hierarchy nests within it."""
    for feature in features:
        yield feature
        if children := (feature.get("properties") or {}).get("childObjects"):
            yield from _with_children(children)


def _enter(file: FileBuilder, tag: Tag, geometry: Entry) -> None:
    """Enter a geometry. Each of several points is an object, while several polygons are the parts of one."""
    kind = geometry["type"]
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            _enter(file, tag, part)
    elif kind in ("LineString", "MultiLineString"):
        file.leave_out(tag.reading, LINES)
    elif kind in ("Point", "MultiPoint"):
        for x, y, *_ in geometry["coordinates"] if kind == "MultiPoint" else [geometry["coordinates"]]:
            file.point(tag, x, y)
    elif kind in ("Polygon", "MultiPolygon"):
        polygons = geometry["coordinates"] if kind == "MultiPolygon" else [geometry["coordinates"]]
        rings = [_vertices(ring) for polygon in polygons for ring in polygon if ring]
        if len(rings) == 1 and len(rings[0]) == 5 and (rings[0][0] == rings[0][4]).all():
            file.quadrilateral(tag, rings[0][:4], may_be_rotated=False)
        else:
            file.rings(tag, rings)
    else:
        raise InputError(f"{kind!r} is no type of GeoJSON's")


def _vertices(ring: list[list[float]]) -> Floats:
    """Return a ring's x and y. Any height is dropped."""
    numbers = np.fromiter(chain.from_iterable(ring), float)  # twice as fast as np.array
    return numbers.reshape(-1, 2) if len(numbers) == 2 * len(ring) else np.array([each[:2] for each in ring], float)


def write(output: ShapeOutput) -> bytes:
    """Return the features of one image. The votes and the agreement are measurements, which QuPath can map."""
    [(_, items)] = output.by_image()
    features = ",\n".join(json.dumps(_feature(output, item)) for item in items)
    return f'{{"type": "FeatureCollection", "features": [\n{features}\n]}}'.encode()


def _feature(output: ShapeOutput, item: Item) -> Entry:
    """Return one object's feature."""
    geometry: Entry = {"type": "Point", "coordinates": item.bounds[:2]}
    if item.form != Form.POINT:
        polygons = [list(map(_closed, rings)) for rings in item.polygons()]
        is_one = len(polygons) == 1
        geometry = {"type": "Polygon" if is_one else "MultiPolygon", "coordinates": polygons[0] if is_one else polygons}
    if plane := int(item.shapes.plane[item.row]):
        geometry["plane"] = {"c": -1, "z": plane % SLICES_PER_FRAME, "t": plane // SLICES_PER_FRAME}
    metadata = dict(item.attributes)
    properties = {"objectType": USUAL_TYPE} | {key: metadata.pop(key) for key in PROPERTIES if key in metadata}
    if item.has_class:
        entry = output.vocabulary.classes[class_key(item.name)]
        properties["classification"] = {"name": item.name} | entry.fields.get("geojson", {})
    properties |= {"measurements": item.support} | ({"metadata": metadata} if metadata else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def _closed(ring: Floats) -> list[list[float]]:
    """Return a ring's vertices with the first repeated, as GeoJSON has them."""
    vertices: list[list[float]] = ring.tolist()
    return vertices + vertices[:1]
