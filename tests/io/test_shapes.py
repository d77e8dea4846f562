"""The formats of shapes: the tools' own samples, conversions, and what independent readers make of the exports."""

import json
import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
import roifile
import shapely
from drawn import as_geometry, box, iou, outline, write_coco
from helpers import invoke, save
from pycocotools import mask as rle
from pycocotools.coco import COCO

import consensus_dask as cd
from consensus_dask.io.shapes import open_shapes
from consensus_dask.objects.geometry.edges import areas_of
from consensus_dask.options.formats import SHAPE_FORMATS

pytestmark = pytest.mark.filterwarnings("ignore:__array__")
RING = np.zeros((150, 200), bool, order="F")
RING[100:140, 20:60], RING[110:130, 30:50] = True, False
EVERY_FORM = [
    box(10.5, 20.25, 30, 40, "a <b> & c", attributes={"occluded": True}),
    box(100, 20, 60, 20, "turned", attributes={"rotation": 30}),
    outline(shapely.Polygon([(100, 100), (150, 90), (160, 140), (120, 120)]), "名"),
    {"segmentation": {"size": [150, 200], "counts": rle.encode(RING)["counts"].decode()}, "category": "ring"},
]
# Each sample's number of shapes that can be fused, and what is left out.
SAMPLES = {
    "cvat/images_train.xml": (5, {"lines": 1, "keypoint skeletons": 2}),
    "cvat/project_export.xml": (15, {"lines": 3}),
    "labelstudio/polygons.json": (1, {}),
    "labelstudio/rotated_boxes.json": (25, {}),
    "labelstudio/brush_and_other_tools.json": (10, {}),
    "labelstudio/magicwand_rle.json": (2, {}),
    "labelme/2011_000003.json": (4, {}),
    "labelme/boxes_2011_000003.json": (2, {}),
    "labelme/primitives.json": (6, {"lines": 2}),
    "qupath/annotated_regions.geojson": (5, {}),
    "qupath/bare_multipolygon.geojson": (1, {}),
    "imagej/RoiSet.zip": (2, {}),
    **{
        f"imagej/{name}.roi": (1, {})
        for name in (
            "composite-brush-donut",
            "composite-two-ovals",
            "ellipse",
            "freehand",
            "oval",
            "polygon",
            "rectangle",
        )
    },
}


def objects_in(path):
    """A file's objects by image, class and place, each with its geometry and its attributes."""
    file = open_shapes(str(path))
    shapes, found = file.shapes, []
    for image, readings in zip(file.images, file.readings, strict=True):
        for row in (row for reading in readings.values() for row in range(*file.start[reading : reading + 2])):
            key = image.name, [*shapes.classes, "object"][shapes.label[row]], *shapes.bounds[row].round(1)
            found.append((key, as_geometry(shapes, row), shapes.attributes[shapes.attribute[row]]))
    return sorted(found, key=lambda each: each[0])


def exported_file(folder):
    [path] = [path for path in folder.glob("masks*/**/*.*") if path.name != "classes.txt"] or [folder / "masks.json"]
    return path


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_tools_sample_given_as_three_experts_comes_back(data, tmp_path, sample):
    source = data / "formats" / sample
    for expert in "abc":
        shutil.copy(source, tmp_path / f"{expert}{source.suffix}")
    results = cd.fuse_corpus(tmp_path / f"{{expert}}{source.suffix}", tmp_path / "out.zarr", radius=1)
    n_shapes, left_out = SAMPLES[sample]
    assert len(results.objects) == n_shapes and (results.objects["votes"] == 3).all()
    assert results.not_fused == {what: 3 * number for what, number in left_out.items()}
    cd.export(results, tmp_path / "fused")
    for (key, before, attributes), (new_key, after, new_attributes) in zip(
        objects_in(source), objects_in(exported_file(tmp_path / "fused")), strict=True
    ):
        assert key[:2] == new_key[:2] and attributes == new_attributes
        assert iou(before, after) > 0.98 if before.area else before.distance(after) < 0.01


@pytest.fixture(scope="module")
def every_form(tmp_path_factory):
    """A store of one image with a shape of each form, exported in every format."""
    folder = tmp_path_factory.mktemp("forms")
    source = write_coco(folder / "all.json", {"p.jpg": {"ann": EVERY_FORM, "bob": EVERY_FORM}}, size=(200, 150))
    results = cd.fuse_corpus(source, folder / "out.zarr")
    for option in SHAPE_FORMATS:
        assert cd.export(results, folder / option, format=option).masks == 1
    return folder


@pytest.mark.parametrize("option", SHAPE_FORMATS)
def test_every_format_converts_to_coco_and_back(every_form, tmp_path, option):
    written = exported_file(every_form / option)
    for expert in "ab":
        shutil.copytree(written.parent, tmp_path / expert, ignore=shutil.ignore_patterns(".*"))
    save(tmp_path / "photos/p.png", np.zeros((150, 200), np.uint8))
    name = written.name if SHAPE_FORMATS[option].holds_corpus else "{image}" + written.suffix
    results = cd.fuse_corpus(tmp_path / "{expert}" / name, tmp_path / "out.zarr", images=tmp_path / "photos")
    cd.export(results, tmp_path / "fused", format="coco")
    for (key, before, _), (new_key, after, _) in zip(
        objects_in(every_form / "coco/masks.json"), objects_in(tmp_path / "fused/masks.json"), strict=True
    ):
        expected = before.envelope if option == "voc" and key[1] != "turned" else before
        assert key[:2] == new_key[:2] and iou(expected, after) > 0.995
    assert option == "yolo" or b"agreement" in written.read_bytes() or option == "imagej"


def test_pycocotools_shapely_and_roifile_read_the_exports(every_form):
    coco = COCO(every_form / "coco/masks.json")
    by_class = {coco.cats[each["category_id"]]["name"]: each for each in coco.anns.values()}
    assert np.array_equal(coco.annToMask(by_class["ring"]), RING) and by_class["a <b> & c"]["bbox"] == [
        10.5,
        20.25,
        30,
        40,
    ]
    assert coco.annToMask(by_class["名"]).sum() == pytest.approx(by_class["名"]["area"], rel=0.02)
    features = json.loads((every_form / "geojson/masks/p.geojson").read_text())["features"]
    areas = {
        each["properties"]["classification"]["name"]: shapely.from_geojson(json.dumps(each)).area for each in features
    }
    assert areas == pytest.approx({name: each["area"] for name, each in by_class.items()}, rel=1e-3)
    rois = {roi.properties["class"]: roi for roi in roifile.roiread(every_form / "imagej/masks/p.zip")}
    assert rois["ring"].properties["votes"] == 2 and len(rois["ring"].coordinates(multi=True)) == 2
    assert shapely.Polygon(rois["名"].coordinates()).area == by_class["名"]["area"]


DATUMARO = """
import json, sys, datumaro
items = datumaro.Dataset.import_from(*sys.argv[1:])
names = items.categories()[datumaro.AnnotationType.label]
shapes = [each for item in items for each in item.annotations if hasattr(each, "get_bbox")]
print(json.dumps({names[each.label].name: list(map(float, each.get_bbox())) for each in shapes}))
"""
# Datumaro's name for each format, and where it wants the file and the photograph.
LAYOUTS = {
    "coco": ("coco_instances", "annotations/instances_train.json", "images/train/p.jpg"),
    "cvat": ("cvat", "train.xml", "images/p.jpg"),
    "voc": ("voc_detection", "Annotations/p.xml", "JPEGImages/p.jpg"),
    "yolo": ("yolo", "obj_train_data/p.txt", "obj_train_data/p.jpg"),
}
LISTS = {
    "voc": {"ImageSets/Main/train.txt": "p", "labelmap.txt": "cat:0,0,1::\ndog:0,0,2::"},
    "yolo": {"obj.data": "classes = 2\nnames = obj.names\ntrain = train.txt", "train.txt": "obj_train_data/p.jpg"},
}


@pytest.mark.datumaro
@pytest.mark.parametrize("option", LAYOUTS)
def test_datumaro_reads_the_exports(tmp_path, option):
    if "DATUMARO_PYTHON" not in os.environ:
        pytest.skip("Datumaro needs older libraries, so it gets its own environment: make test-datumaro")
    drawn, folder = [box(10, 20, 30, 40), box(50, 60, 70, 20, "dog")], tmp_path / "set"
    expected = {each["category"]: each["bbox"] for each in drawn}
    if option in ("coco", "cvat"):
        drawn += EVERY_FORM[2:]
        expected |= {"名": [100, 90, 60, 50], "ring": [20, 100, 40, 40]}
    source = write_coco(tmp_path / "all.json", {"p.jpg": {"ann": drawn, "bob": drawn}}, size=(200, 150))
    cd.export(cd.fuse_corpus(source, tmp_path / "out.zarr"), tmp_path / "fused", format=option)
    written, (reader, place, photo) = exported_file(tmp_path / "fused"), LAYOUTS[option]
    save(folder / photo, np.zeros((150, 200), np.uint8))
    for path, text in (LISTS.get(option, {}) | {place: written.read_text()}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    if option == "yolo":
        shutil.copy(written.with_name("classes.txt"), folder / "obj.names")
    ran = subprocess.run(
        [os.environ["DATUMARO_PYTHON"], "-c", DATUMARO, folder, reader], capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout.splitlines()[-1])
    assert found.keys() == expected.keys()
    for name, bounds in expected.items():  # its bounds of a mask end at the last pixel's index
        assert found[name] == pytest.approx(bounds, abs=1 if name == "ring" else 0.01)


def region(value, kind="rectanglelabels", **more):
    return {
        "type": kind,
        "value": value,
        "from_name": "tag",
        "to_name": "photo",
        "original_width": 200,
        "original_height": 100,
    } | more


def test_label_studio_counts_only_finished_work_and_takes_the_export_back(tmp_path):
    turned = {"x": 10, "y": 20, "width": 20, "height": 10, "rotation": 90, "rectanglelabels": ["cat"]}
    result = [region(turned, id="r"), region(turned | {"choices": ["old"]}, "choices", id="r", from_name="age")]
    work = [
        {"completed_by": {"id": 1, "email": "ann@example.org"}, "result": result},
        {"completed_by": 2, "result": [], "updated_at": "2026-01-01"},
        {"completed_by": 2, "result": result, "updated_at": "2026-02-01"},
        {"completed_by": 3, "result": [], "was_cancelled": True},
    ]
    data = {"url": "/data/upload/1/1a2b3c4d-frame%201.png"}
    tasks = [
        {"data": data, "annotations": work, "predictions": work, "drafts": work},
        {"data": {"url": "/b.png"}, "annotations": []},
    ]
    (tmp_path / "all.json").write_text(json.dumps(tasks), "utf-8-sig")
    results = cd.fuse_corpus(tmp_path / "all.json", tmp_path / "out.zarr")
    assert list(results) == ["frame 1"] and list(results.experts.index) == ["2", "ann@example.org"]
    assert results.objects[["x", "y", "width", "height"]].iloc[0].tolist() == pytest.approx([10, 20, 10, 40])
    cd.export(results, tmp_path / "fused")
    [task] = json.loads((tmp_path / "fused/masks/label-studio.json").read_text())
    written = task["annotations"][0]["result"]
    assert task["data"] == data and [(each["from_name"], each["to_name"]) for each in written] == [
        ("tag", "photo"),
        ("age", "photo"),
    ]
    assert {
        key: np.round(value, 6) if key != "rectanglelabels" else value for key, value in written[0]["value"].items()
    } == turned and written[1]["value"]["choices"] == ["old"]


def test_label_studios_brushes_have_the_pixels_that_its_own_decoder_finds(data):
    """The areas are those of label-studio-sdk 2.1.6: (decode_rle(rle)[3::4] > 0).sum()."""
    shapes = open_shapes(str(data / "formats/labelstudio/magicwand_rle.json")).shapes
    assert areas_of(shapes.outlines).tolist() == [381_431, 261_525]


def test_objects_on_different_planes_of_a_slide_stay_apart(tmp_path):
    square = shapely.geometry.mapping(shapely.box(150_000, 120_000, 150_020, 120_020).buffer(3))
    features = [{"type": "Feature", "geometry": square | {"plane": {"z": z, "t": 0}}, "properties": {}} for z in (0, 3)]
    for expert in "ab":
        (tmp_path / f"{expert}.geojson").write_text(json.dumps(features))
    results = cd.fuse_corpus(tmp_path / "{expert}.geojson", tmp_path / "out.zarr")
    assert sorted(results.objects[["plane", "votes"]].to_numpy().tolist()) == [[0, 2], [3, 2]]
    for option in ("geojson", "imagej"):
        cd.export(results, tmp_path / option, format=option)
        shapes = open_shapes(str(exported_file(tmp_path / option))).shapes
        assert sorted(shapes.plane) == [0, 3] and shapes.bounds[0].tolist() == [149_997, 119_997, 150_023, 120_023]
    with pytest.warns(cd.PartlyFailed, match="planes"):
        cd.export(results, tmp_path / "coco", format="coco")


def test_yolo_is_matched_by_the_names_of_its_classes_and_needs_no_size(tmp_path):
    for expert, names, line in (
        ("a", "cat\ndog\n", "1 0.5 0.5 0.2 0.4\n"),
        ("b", "Dog\r\n", "\ufeff0 0.5 0.5 0.2 0.4 0.93\r\n\r\n"),
    ):
        (tmp_path / expert).mkdir()
        (tmp_path / expert / "classes.txt").write_text(names)
        (tmp_path / expert / ("p.txt" if expert == "a" else "p_jpg.rf.0a1b.txt")).write_text(line)
    results = cd.fuse_corpus(tmp_path / "{expert}/{image}.txt", tmp_path / "out.zarr")
    assert list(results) == ["p"] and results.objects[["class", "votes"]].to_numpy().tolist() == [["dog", 2]]
    cd.export(results, tmp_path / "fused")
    assert (tmp_path / "fused/masks/p.txt").read_text() == "1 0.500000 0.500000 0.200000 0.400000\n"
    with pytest.warns(cd.PartlyFailed, match="--images"):
        cd.export(results, tmp_path / "coco", format="coco")


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.roi", bytes(2**23))


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "XML entities"),
        (".xml", "<svg/>", "its root is <svg>"),
        (".xml", "<annotation><object><name>a</name></object></annotation>", "lacks its <bndbox>"),
        (".xml", "<annotations><track/></annotations>", "video tracks (1)"),
        (".zip", zip_bomb, "would unpack to"),
        (".zip", "no zip", "not a zip file"),
        (".txt", "0 120 80 30 40", "shares of the image"),
        (".txt", "0 0,5 0,5 0,1 0,1", "a point for decimals"),
        (".json", '{"a": 1}', "not of COCO"),
        (".json", '{"shapes": [', "can't be read"),
        (".geojson", '{"type": "Point", "coordinates": [1e300, 0]}', "nowhere near"),
        (".geojson", '{"type": "Point", "coordinates": [1, 0]}', "--radius"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, suffix, content, cause):
    path = tmp_path / f"ann{suffix}"
    content(path) if callable(content) else path.write_text(content)
    ran = invoke("fuse", tmp_path / f"{{expert}}{suffix}", tmp_path / "out.zarr")
    assert ran.exit_code == 1 and cause in ran.output and (path.name in ran.output or cause == "--radius")


def test_label_studios_tasks_of_one_name_stay_apart_and_an_empty_one_is_exported(tmp_path):
    def task(url, names):
        value = {"x": 10, "y": 20, "width": 20, "height": 10, "rectanglelabels": names}
        return {
            "data": {"img": url},
            "annotations": [{"completed_by": n, "result": [region(value)] * bool(names)} for n in (1, 2)],
        }

    tasks = [
        task("/data/upload/1/ab12cd34-a.jpg", ["cat"]),
        task("/data/upload/1/99ffee00-a.jpg", ["big", "dog"]),
        task("/b.jpg", []),
    ]
    (source := tmp_path / "all.json").write_text(json.dumps(tasks))
    assert cd.export(cd.fuse_corpus(source, tmp_path / "out.zarr"), tmp_path / "review").masks == 3
    written = json.loads((tmp_path / "review/masks/label-studio.json").read_text())
    labels = {
        each["data"]["img"][-14:]: [one["value"]["rectanglelabels"] for one in each["annotations"][0]["result"]]
        for each in written
    }
    assert labels == {"ab12cd34-a.jpg": [["cat"]], "99ffee00-a.jpg": [["big", "dog"]], "/b.jpg": []}
    assert 'value="$img"' in (tmp_path / "review/label-studio-config.xml").read_text()
    # The curator edits one task, and saves all under the tool's own name.
    written[2]["annotations"] = task("", ["eel"])["annotations"][:1]
    (tmp_path / "review/project-2.json").write_text(json.dumps(written))
    results = cd.fuse_corpus(source, tmp_path / "out.zarr", corrections=tmp_path / "review")
    assert results.images.query("corrected").index.tolist() == ["b"]


def test_yolos_numbers_stay_under_an_edited_file_and_all_lines_have_one_layout(tmp_path):
    cat, dog, review = box(10, 10, 30, 30), box(50, 50, 30, 30, "dog"), tmp_path / "review"
    source = write_coco(tmp_path / "all.json", {"a.png": {"x": [cat], "y": [cat]}, "b.png": {"x": [dog], "y": [dog]}})
    cd.export(cd.fuse_corpus(source, tmp_path / "out.zarr"), review, format="yolo")
    (review / "masks/b.txt").write_text("1 0.3 0.3 0.15 0.15\n")
    drawn = [EVERY_FORM[1], cat]  # a new class comes first, and is no upright box
    write_coco(source, {"c.png": {"x": drawn}, "a.png": {"x": [cat]}, "b.png": {"x": [dog]}})
    for _ in range(2):
        results = cd.fuse_corpus(source, tmp_path / "out.zarr", corrections=review)
        cd.export(results, review, format="yolo", overwrite=True)
        assert results["b"].objects.query("kept")["class"].tolist() == ["dog"]
    assert (review / "masks/classes.txt").read_text().split() == ["cat", "dog", "turned"]
    assert len((review / "masks/a.txt").read_text().split()) == 9


def test_imagejs_names_counters_and_slices(tmp_path):
    names = ["tumour", "tumour-1", "grade-1", "grade-3", "0012-0034"]
    rois = [roifile.ImagejRoi.frompoints(np.array([[0, 0], [9, 0], [0, 9]]), name=name) for name in names]
    points = roifile.ImagejRoi.frompoints(np.array([[1, 1], [5, 5]]), name="0001-0001")
    points.roitype, points.counters, points.counter_positions = (
        roifile.ROI_TYPE.POINT,
        np.uint8([0, 1]),
        np.uint32([1, 5]),
    )
    roifile.roiwrite(tmp_path / "set.zip", [*rois, points])
    shapes = open_shapes(str(tmp_path / "set.zip")).shapes
    classes = [[*shapes.classes, None][label] for label in shapes.label]
    assert classes == ["tumour", "tumour", "grade-1", "grade-3", None, "counter 0", "counter 1"]
    assert shapes.plane[-2:].tolist() == [0, 4]


def test_imagejs_channel_and_first_slice_come_back(tmp_path):
    for image, places in {"stack": {"position": 1}, "channels": {"c_position": 2}}.items():
        roi = roifile.ImagejRoi.frompoints([[5, 5], [30, 5], [20, 40]], name="cell")
        for name, value in places.items():
            setattr(roi, name, value)
        for expert in ("ann", "bob"):
            (folder := tmp_path / image / expert).mkdir(parents=True)
            roi.tofile(folder / "p.zip")
        cd.fuse_corpus(tmp_path / image / "{expert}/{image}.zip", tmp_path / f"{image}.zarr")
        cd.export(tmp_path / f"{image}.zarr", tmp_path / f"{image}-fused")
        [back] = roifile.roiread(tmp_path / f"{image}-fused/masks/p.zip")
        assert {name: getattr(back, name) for name in places} == places


@pytest.mark.parametrize("visibility", ["", " 0.9"])
def test_yolos_poses_are_not_taken_for_polygons(tmp_path, visibility):
    keypoints = "".join(f" {point}{visibility}" for point in ("0.6 0.4", "0.55 0.6", "0 0", "0.65 0.6"))
    (tmp_path / "ann").mkdir()
    (tmp_path / "ann/p.txt").write_text(f"0 0.6 0.5 0.2 0.4{keypoints}\n")
    arguments = "fuse", tmp_path / "{expert}/{image}.txt", tmp_path / "out.zarr"
    assert "looks like a box with keypoints" in invoke(*arguments).output
    (tmp_path / "data.yaml").write_text("names: [person]\nkpt_shape: [4, 2]\n")
    assert invoke(*arguments).exit_code == 0
    assert cd.open_results(tmp_path / "out.zarr").objects["form"].tolist() == ["box"]
