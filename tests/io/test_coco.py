"""COCO files painted as masks, and the faults that any such file may have."""

import json

import numpy as np
import pytest
from helpers import invoke, same_partition, write_corpus
from pycocotools.coco import COCO

import consensus_dask as cd
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.read import read_image
from consensus_dask.options import Options

pytestmark = pytest.mark.filterwarnings("ignore:.*failed", "ignore:__array__")
CATEGORIES = [{"id": 3, "name": "cat"}, {"id": 7, "name": "dog"}]


def square(low, high, **fields):
    return {"image_id": 1, "category_id": 3, "segmentation": [[low, low, high, low, high, high, low, high]]} | fields


def write(path, annotations, images=({},), categories=CATEGORIES):
    entries = [
        {"id": n, "file_name": f"p{n}.jpg", "height": 20, "width": 30} | more for n, more in enumerate(images, 1)
    ]
    annotations = [entry | {"id": key} for key, entry in enumerate(annotations)]
    path.write_text(json.dumps({"images": entries, "annotations": annotations, "categories": categories}))
    return path


def test_public_polygons_are_drawn_as_pycocotools_does(data):
    peer = COCO(url := str(data / "coco/lvis_twice.json"))
    for key, image in list(peer.imgs.items())[:30]:
        masks = [peer.annToMask(entry) for entry in peer.imgToAnns[key] if entry["rater_id"] == "r2"]
        expected = np.zeros((image["height"], image["width"]), int)
        for place in np.argsort([-int(mask.sum()) for mask in masks], kind="stable"):
            expected[masks[place] > 0] = place + 1
        [painted] = read_image(Image(image["file_name"][:-4], (MaskFile("r2", url),)), Options("segments"))[0].arrays
        assert np.array_equal(painted, expected)


def test_a_small_polygon_survives_the_large_one_round_it_and_keeps_its_category(tmp_path):
    for expert in ("ann", "bob"):
        write(tmp_path / f"{expert}.json", [square(8, 10, category_id=7), square(2, 16)])
    assert (
        "Kind: segments"
        in invoke("fuse", tmp_path / "{expert}.json", tmp_path / "out.zarr", "--kind", "segments").output
    )
    invoke("export", tmp_path / "out.zarr", tmp_path / "fused")
    written = COCO(tmp_path / "fused/masks.json")
    assert {a["category_id"]: written.annToMask(a).sum() for a in written.anns.values()} == {7: 4, 3: 14**2 - 4}
    assert written.imgs[1]["file_name"] == "p1.jpg" and written.cats[7]["name"] == "dog"
    scored = invoke("evaluate", tmp_path / "out.zarr", "--reference", tmp_path / "fused/masks.json", "--json")
    assert json.loads(scored.stdout)["consensus"]["object_f1"] == 1


def test_the_rater_list_tells_saw_nothing_from_did_not_look(tmp_path):
    drawn = [square(2, 9, rater_id=rater, image_id=image) for rater in "ab" for image in (1, 2)]
    source = write(tmp_path / "all.json", drawn, [{"rater_list": ["a", "b", "c"]}, {}, {}])
    results = cd.fuse_corpus(source, tmp_path / "out.zarr", kind="segments")
    assert {name: result.confidence.min() for name, result in results.items()} == pytest.approx({"p1": 2 / 3, "p2": 1})


def test_as_classes_the_categories_are_the_labels(tmp_path):
    write(tmp_path / "a.json", [square(2, 9, category_id=7, segmentation={"size": [20, 30], "counts": [5, 4, 591]})])
    labels = cd.fuse_corpus(tmp_path / "{expert}.json", tmp_path / "out.zarr", kind="classes")["p1"].labels
    assert np.argwhere(labels == 7).tolist() == [[5, 0], [6, 0], [7, 0], [8, 0]]


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        ([square(1, 5)], "doesn't say who drew what"),
        ([square(1, 5), square(1, 5, rater_id="a")], "some don't"),
        ([square(1, 5, rater_id="a", image_id=9)], "not listed"),
        ([square(1, 5, rater_id="a", segmentation=[])], "no bbox"),
        ([square(1, 1e12, rater_id="a")], "near its image"),
        ([square(1, 5, rater_id="a", segmentation={"size": [20, 30], "counts": "52"})], "don't cover"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, annotations, cause):
    ran = invoke("fuse", write(tmp_path / "a.json", annotations), tmp_path / "out.zarr")
    assert ran.exit_code == 1 and cause in ran.output and "a.json" in ran.output


def test_other_masks_can_be_exported_as_coco(tmp_path, scheduler):
    results = cd.fuse_corpus(write_corpus(tmp_path / "in", 2), tmp_path / "out.zarr")
    invoke("export", tmp_path / "out.zarr", tmp_path / "fused", "--format", "coco", "--scheduler", scheduler)
    written = COCO(tmp_path / "fused/masks.json")
    for key, image in written.imgs.items():
        labels = sum(place * written.annToMask(a).astype(int) for place, a in enumerate(written.imgToAnns[key], 1))
        assert same_partition(labels, results[image["file_name"].removesuffix(".png")].labels)


def test_files_of_two_tools_are_matched_and_a_lone_object_stays_whole(tmp_path):
    parts = {"segmentation": square(1, 5)["segmentation"] + square(9, 14)["segmentation"], "iscrowd": 1}
    write(tmp_path / "a.json", [square(0, 0, **parts)], [{"file_name": "x_jpg.rf.1f.jpg", "extra": {"name": "x.jpg"}}])
    write(
        tmp_path / "b.json",
        [square(0, 0, **parts, category_id=0)],
        [{"file_name": "images/1a2b3c4d-x.jpg"}],
        [{"id": 0, "name": "Cat"}, {"id": 3, "name": "eel"}],
    )
    (tmp_path / "b.json").write_text(
        '{"info": {"contributor": "Label Studio"}, ' + (tmp_path / "b.json").read_text()[1:]
    )
    result = cd.fuse_corpus(tmp_path / "{expert}.json", tmp_path / "out.zarr", kind="segments")["x"]
    assert result.labels.max() == 1 and len(result.experts) == 2
    invoke("export", tmp_path / "out.zarr", tmp_path / "fused")
    written = COCO(tmp_path / "fused/masks.json")
    assert [(written.cats[a["category_id"]]["name"], a["iscrowd"]) for a in written.anns.values()] == [("cat", 1)]


def test_images_without_sizes_keep_the_dates_in_their_names(tmp_path):
    images = [{"id": day, "file_name": f"2024010{day}-a.jpg"} for day in (1, 2)]
    boxes = [{"id": day, "image_id": day, "category_id": 1, "bbox": [1, 1, 9, 9]} for day in (1, 2)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]}
    (tmp_path / "ann.json").write_text(json.dumps(content))
    assert list(cd.fuse_corpus(tmp_path / "{expert}.json", tmp_path / "out.zarr")) == ["20240101-a", "20240102-a"]
