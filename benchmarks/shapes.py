"""Objects at scale, through the commands: a slide of generated outlines, and a corpus of generated boxes."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
from common import command, row

import consensus_dask as cd

EXPERTS, VERTICES, SPACING = 5, 24, 20
BOXES_AN_IMAGE, RATERS_AN_IMAGE, RATERS = 5, 3, 50


def write_slide(folder, n_cells):
    """QuPath's GeoJSON for each expert: cells of radius 6 to 10 that often touch, each drawn with its own errors."""
    random, side = np.random.default_rng(0), int(n_cells**0.5) + 1
    centres = SPACING * (np.column_stack(np.divmod(np.arange(n_cells), side)) + 1) + random.normal(0, 2, (n_cells, 2))
    radii, names = random.uniform(6, 10, (n_cells, 1, 1)), random.integers(3, size=n_cells)
    angles = np.linspace(0, 2 * np.pi, VERTICES, endpoint=False)[np.arange(VERTICES + 1) % VERTICES]
    for expert in range(EXPERTS):
        wobble = (
            1 + 0.1 * np.sin(3 * angles + random.uniform(0, 7, (n_cells, 1))) + random.normal(0, 0.08, (n_cells, 1))
        )
        rings = radii * wobble[..., None] * np.column_stack([np.cos(angles), np.sin(angles)])
        rings += (centres + random.normal(0, 1, centres.shape))[:, None]
        given = np.where(random.random(n_cells) < 0.1, random.integers(3, size=n_cells), names)
        features = (
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring.round(2).tolist()]},
                "properties": {"objectType": "detection", "classification": {"name": f"type {name}"}},
            }
            for ring, name in zip(rings, given, strict=True)
        )
        with (folder / f"expert{expert}.geojson").open("w") as file:
            file.write('{"type": "FeatureCollection", "features": [' + ",".join(map(json.dumps, features)) + "]}")


def slide(_data):
    row("outlines an expert", "objects kept", "parsing the JSON, s", "fuse, s", "peak GB", "export, s", "peak GB")
    for n_cells in (100, 20_000, 200_000):  # the first compiles, if need be
        with tempfile.TemporaryDirectory() as name:
            write_slide(folder := Path(name), n_cells)
            started = time.perf_counter()
            for path in folder.glob("*.geojson"):
                json.loads(path.read_bytes())
            parsing = time.perf_counter() - started
            fused = command("fuse", folder / "{expert}.geojson", folder / "out.zarr")
            exported = command("export", folder / "out.zarr", folder / "fused")
            n_kept = int(cd.open_results(folder / "out.zarr").objects["kept"].sum())
            row(n_cells, n_kept, parsing, *fused[:2], *exported[:2])


def write_boxes(path, n_images):
    """One COCO file in which each image has its own few raters, who miss a tenth of its boxes and misname a tenth."""
    random, shape = np.random.default_rng(0), (n_images, RATERS_AN_IMAGE, BOXES_AN_IMAGE)
    truth = random.uniform((20, 20, 30, 30), (480, 320, 140, 140), (n_images, 1, BOXES_AN_IMAGE, 4))
    boxes = (truth + random.normal(0, 3, (*shape, 4))).round(1)
    names = np.where(
        random.random(shape) < 0.1, random.integers(10, size=shape), random.integers(10, size=shape)[:, :1]
    )
    raters = random.random((n_images, RATERS)).argsort(axis=1)[:, :RATERS_AN_IMAGE]
    drawn = np.nonzero(random.random(shape) > 0.1)
    columns = drawn[0].tolist(), raters[drawn[:2]].tolist(), names[drawn].tolist(), boxes[drawn].tolist()
    content = {
        "images": [
            {
                "id": n,
                "file_name": f"{n:06}.jpg",
                "width": 640,
                "height": 480,
                "rater_list": [f"r{each}" for each in own],
            }
            for n, own in enumerate(raters.tolist())
        ],
        "annotations": [
            {"id": n, "image_id": image, "category_id": name, "bbox": box, "area": round(box[2] * box[3], 2)}
            | {"iscrowd": 0, "rater_id": f"r{rater}"}
            for n, (image, rater, name, box) in enumerate(zip(*columns, strict=True))
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(10)],
    }
    path.write_text(json.dumps(content))
    return len(content["annotations"])


def boxes(_data):
    row("images", "boxes", "parsing and writing, s", "fuse, s", "export, s", "both, times that", "peak GB")
    for n_images in (100, 100_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            n_boxes = write_boxes(folder / "all.json", n_images)
            fused = command("fuse", folder / "all.json", folder / "out.zarr")
            exported = command("export", folder / "out.zarr", folder / "fused")
            result = json.loads((folder / "fused/masks.json").read_bytes())
            started = time.perf_counter()
            json.loads((folder / "all.json").read_bytes())
            (folder / "again.json").write_text(json.dumps(result))
            floor, both = time.perf_counter() - started, fused.seconds + exported.seconds
            row(n_images, n_boxes, floor, fused.seconds, exported.seconds, both / floor, max(fused.peak, exported.peak))
