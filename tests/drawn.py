"""Generated shapes, and files of them, for the tests on objects."""

import json

import numpy as np
import shapely

from consensus_dask.objects.builder import ShapeBuilder
from consensus_dask.objects.geometry.shapes import Readings


def box(x, y, width, height, name="cat", **fields):
    return {"bbox": [x, y, width, height], "category": name} | fields


def outline(geometry, name="cat", **fields):
    return {"segmentation": [shapely.get_coordinates(geometry).ravel().tolist()], "category": name} | fields


def blob(random, centre, radius, n_vertices=12):
    """A polygon that is seen whole from its centre, so it never crosses itself."""
    angles = (np.arange(n_vertices) + random.uniform(0, 0.8, n_vertices)) * 2 * np.pi / n_vertices
    reach = radius * random.uniform(0.7, 1.3, (n_vertices, 1))
    return shapely.Polygon(centre + reach * np.column_stack([np.cos(angles), np.sin(angles)]))


def team(seed, n_experts=4, n_objects=12, jitter=2.0, side=200):
    """Each expert's boxes round the same objects, of which they miss some and misname others."""
    random = np.random.default_rng(seed)
    truth = np.hstack([random.uniform(10, side - 50, (n_objects, 2)), random.uniform(15, 35, (n_objects, 2))])
    names = random.choice(["cat", "dog"], n_objects)
    return {
        f"e{expert}": [
            box(*(row + random.normal(0, jitter, 4)).tolist(), "eel" if random.random() < 0.1 else str(name))
            for row, name in zip(truth, names, strict=True)
            if random.random() < 0.85
        ]
        for expert in range(n_experts)
    }


def readings_of(enter, n_readings):
    """One image's readings, whose shapes `enter(builder)` adds."""
    enter(builder := ShapeBuilder())
    built = builder.finish()
    return Readings(built.shapes, built.reading, np.zeros(n_readings, int), np.zeros(n_readings, bool), 1)


def as_geometry(shapes, row):
    """A shape by Shapely's own reckoning: its outer rings less its holes."""
    rings = [shapely.make_valid(shapely.Polygon(ring)) for ring in shapes.rings_of(row)]
    geometry = rings[0] if rings else shapely.Point(shapes.bounds[row, :2])
    for ring in rings[1:]:
        geometry = geometry.symmetric_difference(ring)
    return geometry


def iou(first, second):
    return first.intersection(second).area / first.union(second).area


def write_coco(path, by_image, size=(200, 200), first_id=1, **image_fields):
    """Write annotations by image, or by image and rater. Categories are numbered in the order in which they come."""
    numbers, annotations, images = {}, [], []
    for number, (name, drawn) in enumerate(by_image.items(), 1):
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]} | image_fields)
        for rater, entries in drawn.items() if isinstance(drawn, dict) else [(None, drawn)]:
            for entry in entries:
                category = numbers.setdefault(entry["category"], first_id + len(numbers))
                ids = {"id": len(annotations), "image_id": number, "category_id": category, "rater_id": rater}
                annotations.append({key: value for key, value in entry.items() if key != "category"} | ids)
    categories = [{"id": number, "name": name} for name, number in numbers.items()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def write_labelme(path, boxes, size=(200, 200)):
    shapes = [
        {"label": entry["category"], "shape_type": "rectangle", "points": [[x, y], [x + width, y + height]]}
        for entry in boxes
        for x, y, width, height in [entry["bbox"]]
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    about = {"imagePath": f"{path.stem}.jpg", "imageWidth": size[0], "imageHeight": size[1]}
    path.write_text(json.dumps({"shapes": shapes} | about))
    return path
