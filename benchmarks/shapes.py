"""Objects: the public boxes and outlines against their references, and generated ones at scale."""

import json
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from common import command, over, row
from pycocotools import mask as rle
from scipy.optimize import linear_sum_assignment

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


def by_image(path):
    """Each image's entry with its annotations, in the file's order."""
    content, drawn = json.loads(path.read_text()), defaultdict(list)
    for annotation in content["annotations"]:
        drawn[annotation["image_id"]].append(annotation)
    return {image["file_name"]: (image, drawn[image["id"]]) for image in content["images"]}


def random_team(image, drawn, size, random):
    raters = random.permutation(image.get("rater_list") or sorted({each["rater_id"] for each in drawn}))[:size]
    return {rater: [each for each in drawn if each["rater_id"] == rater] for rater in raters.tolist()}


def weighted_boxes(team, threshold):
    """The package ensemble-boxes' fusion, keeping what half of the experts drew. It needs coordinates from 0 to 1."""
    from ensemble_boxes import weighted_boxes_fusion

    given = [np.array([each["bbox"] for each in drawn], float).reshape(-1, 4) for drawn in team.values()]
    corners = [(np.hstack([each[:, :2], each[:, :2] + each[:, 2:]]) + 100) / 1e4 for each in given]
    labels = [[each["category_id"] for each in drawn] for drawn in team.values()]
    found = weighted_boxes_fusion(corners, [np.ones(len(each)) for each in given], labels, iou_thr=threshold)
    return [
        {"bbox": np.r_[1e4 * box[:2] - 100, 1e4 * (box[2:] - box[:2])], "category_id": label}
        for box, share, label in zip(*found, strict=True)
        if share > 0.499
    ]


def f1_and_quality(found, truths):
    """F1 at an IoU of one half and panoptic quality, with pycocotools' IoU and SciPy's assignment."""
    n_matches = summed_iou = n_boxes = 0
    for own, truth in zip(found, truths, strict=True):
        n_boxes += len(own) + len(truth)
        if own and truth:
            iou = rle.iou(
                *(np.array([each["bbox"] for each in side], float) for side in (own, truth)), [0] * len(truth)
            )
            iou *= (iou >= 0.5) & np.equal.outer(*([each["category_id"] for each in side] for side in (own, truth)))
            matched = iou[linear_sum_assignment(iou, maximize=True)]
            n_matches, summed_iou = n_matches + np.count_nonzero(matched), summed_iou + matched.sum()
    return np.array([n_matches, summed_iou]) * 2 / n_boxes


def matching(data):
    """Boxes against references: on the half of the images that the constants were set on, and on the other half."""
    row("set", "half", "F1", "the peer's", "PQ", "the peer's", "times the peer's speed")
    cd.fuse_objects([[{"bbox": [0, 0, 9, 9]}]] * 2)
    for folder, (half, first) in product(sorted((data / "boxes").iterdir()), {"tuning": 0, "other": 1}.items()):
        images, references = (
            list(by_image(folder / "annotations.json").items())[first::2],
            by_image(folder / "reference.json"),
        )
        ours, theirs, seconds, random = [], [], np.zeros(2), np.random.default_rng(5)
        for size in (3, 3, 5, 5, 100):
            teams, truths = (
                [random_team(*each, size, random) for _, each in images],
                [references[name][1] for name, _ in images],
            )
            peers = [over(partial(weighted_boxes, threshold=threshold), teams) for threshold in (0.3, 0.55)]
            theirs.append(np.max([f1_and_quality(found, truths) for found, _ in peers], axis=0))
            ours.append(f1_and_quality([cd.fuse_objects(team).annotations for team in teams], truths))
            seconds += peers[1][1], over(lambda team: cd.fuse_objects(team).objects, teams)[1]
        (f1, quality), (peer_f1, peer_quality) = np.mean(ours, axis=0), np.mean(theirs, axis=0)
        row(folder.name, half, f1, peer_f1, quality, peer_quality, seconds[0] / seconds[1])


def outlines(data):
    """Crowd workers' outlines against references: as objects, beside the same outlines painted and fused as masks."""
    row("experts", "IoU as objects", "as masks, majority", "as masks, vote")
    for size in (2, 3, 4, 5, 7):
        scores, random = [], np.random.default_rng(0)
        for folder in sorted((data / "crowd").iterdir()):
            references = by_image(folder / "reference.json")
            for name, (image, drawn) in by_image(folder / "annotations.json").items():
                team, truth = random_team(image, drawn, size, random), painted(references[name][1], image)
                masks = np.array([painted(own, image) for own in team.values()], np.uint8)
                found = painted(cd.fuse_objects(team).annotations, image), cd.fuse(masks, kind="classes").labels > 0
                scores.append(
                    [(each & truth).sum() / (each | truth).sum() for each in (*found, masks.mean(axis=0) >= 0.5)]
                )
        row(size, *np.mean(scores, axis=0))


def painted(annotations, image):
    """All of some annotations in one binary mask, as pycocotools paints them."""
    mask = np.zeros((image["height"], image["width"]), bool)
    for outline in (each["segmentation"] for each in annotations):
        is_encoded = isinstance(outline, dict) and not isinstance(outline["counts"], list)
        pixels = np.atleast_3d(rle.decode(outline if is_encoded else rle.frPyObjects(outline, *mask.shape))).any(axis=2)
        mask[: pixels.shape[0], : pixels.shape[1]] |= pixels[: mask.shape[0], : mask.shape[1]]
    return mask
