"""Classes with names or colours, which may overlap, from the files to the tables and the export."""

import json

import nibabel
import nrrd
import numpy as np
import pandas as pd
import pytest
import slicerio
import zarr
from helpers import disc, invoke, save
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image

import consensus_dask as cd

pytestmark = pytest.mark.filterwarnings("ignore:.*failed")
SHAPE, SPACING = (16, 14, 8), np.diag([0.5, 0.5, 2.0])
COLOURS = {"liver": "0.8 0.4 0.2", "tumour": "0 1 0"}


def box(*bounds):
    inside = np.zeros(SHAPE, bool)
    inside[tuple(slice(*pair) for pair in bounds)] = True
    return inside


LIVER, TUMOUR, CYST = box((2, 10), (2, 10), (1, 6)), box((4, 7), (4, 7), (2, 4)), box((12, 15), (3, 6), (5, 7))
FLAT = {"liver": LIVER & ~TUMOUR, "tumour": TUMOUR, "cyst": CYST}
NESTED = FLAT | {"liver": LIVER}


def write_slicer(path, segments, crop=(slice(0, None),) * 3, **more):
    """Write the segments in their order, each in the first layer that has room, as Slicer does."""
    layers, header = [np.zeros(SHAPE, np.uint8)], {}
    for number, (name, inside) in enumerate(segments.items()):
        if layers[-1][inside].any():
            layers.append(np.zeros(SHAPE, np.uint8))
        value = int(layers[-1].max()) + 1 if inside.any() else 99
        layers[-1][inside] = value
        fields = {"Name": name, "LabelValue": value, "Layer": len(layers) - 1, "Color": COLOURS.get(name, "0 0 1")}
        header |= {f"Segment{number}_{key}": str(text) for key, text in fields.items()}
    voxels, origin = np.stack([layer[crop] for layer in layers]), SPACING @ [part.start for part in crop] + 10
    header |= {"space": "left-posterior-superior", "space origin": origin, "space directions": SPACING}
    if len(layers) > 1:
        header |= {"space directions": np.vstack([[np.nan] * 3, SPACING]), "kinds": ["list", *["domain"] * 3]}
    path.parent.mkdir(parents=True, exist_ok=True)
    nrrd.write(str(path), voxels if len(layers) > 1 else voxels[0], header | more)


def read_slicer(path):
    content = slicerio.read_segmentation(str(path))
    layers = content["voxels"].reshape(-1, *content["voxels"].shape[-3:])
    return {each["name"]: layers[each["layer"]] == each["labelValue"] for each in content["segments"]}, content


def write_nifti(path, voxels, first_slice=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    affine = nibabel.affines.from_matvec(np.diag([-1, -1, 1]) @ SPACING, [-10, -10, 10 + 2 * first_slice])
    nibabel.Nifti1Image(voxels.astype(np.uint8), affine).to_filename(path)


def fuse(folder, pattern="{expert}/{image}.seg.nrrd", **options):
    return cd.fuse_corpus(folder / "in" / pattern, folder / "out.zarr", **options)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        assert np.array_equal(found[name], expected[name]), name


def test_segments_are_matched_by_name_and_come_back_with_their_colours(tmp_path):
    for expert, order in {"a": "liver tumour cyst", "b": "liver cyst tumour", "c": "cyst tumour Liver"}.items():
        write_slicer(tmp_path / f"in/{expert}/x.seg.nrrd", {name: FLAT[name.lower()] for name in order.split()})
    results = fuse(tmp_path)
    assert_same(results["x"].layers, FLAT)
    assert results["x"].dispute == 0 and set(results.objects["class"]) == set(FLAT)
    assert (
        set(results.class_scores.index.unique("class"))
        == set(cd.evaluate(results).classes.index.unique("class"))
        == set(FLAT)
    )
    cd.export(results, tmp_path / "fused"), cd.report(results, tmp_path / "page.html")
    found, content = read_slicer(tmp_path / "fused/masks/x.seg.nrrd")
    assert_same(found, FLAT)
    assert content["segments"][0]["color"] == pytest.approx([0.8, 0.4, 0.2])
    legend = pd.read_csv(tmp_path / "fused/classes.csv", index_col="name")
    assert legend.loc["tumour", ["value", "colour"]].tolist() == [2, "#00ff00"]
    assert '#00ff00"></i>tumour' in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("chosen", ["seg.nrrd", "nrrd", "nii.gz", "ome.zarr"])
def test_names_survive_in_every_format_that_has_them(chosen, tmp_path):
    write_slicer(tmp_path / "in/a/x.seg.nrrd", FLAT)
    results = fuse(tmp_path, rename={"cyst": "Zyste <ä>\n肝"})
    for copy in "ab":
        cd.export(results, tmp_path / f"again/in/{copy}", format=chosen)
    again = fuse(tmp_path / "again", f"{{expert}}/masks/{{image}}.{chosen}")["x"]
    assert [" ".join(name.split()) for name in again.layers] == ["liver", "tumour", "Zyste <ä> 肝"]


def test_layers_empty_segments_and_crops_are_placed_on_the_scans_grid(tmp_path):
    scan = "Reference image geometry|-0.5;0;0;-10;0;-0.5;0;-10;0;0;2;10;0;0;0;1;0;15;0;13;0;7;|Text.&"
    crop = slice(2, 15), slice(2, 10), slice(1, 7)
    write_slicer(
        tmp_path / "in/a/x.seg.nrrd", NESTED | {"stone": box((0, 0))}, crop, Segmentation_ConversionParameters=scan
    )
    write_slicer(tmp_path / "in/b/x.seg.nrrd", dict(reversed(NESTED.items())), crop)
    write_slicer(tmp_path / "in/c/x.seg.nrrd", {"liver": LIVER}, (slice(2, 10), slice(2, 10), slice(1, 6)))
    results = fuse(tmp_path)
    assert_same(results["x"].layers, NESTED)
    assert np.array_equal(
        np.vectorize(results["x"].names.get)(results["x"].labels, "") == "tumour", TUMOUR
    ) and results["x"].confidence[5, 5, 3] == pytest.approx(2 / 3)
    cd.export(results, tmp_path / "fused")
    found, content = read_slicer(tmp_path / "fused/masks/x.seg.nrrd")
    assert_same(found, NESTED | {"stone": box((0, 0))})
    assert content["ijkToLPS"][:3] == pytest.approx(np.column_stack([SPACING, [10] * 3]))


def test_volumes_that_hold_only_some_slices_are_padded(tmp_path):
    for expert, (first, stop) in {"a": (1, 6), "b": (2, 7), "c": (1, 5)}.items():
        write_nifti(tmp_path / f"in/{expert}/x.nii.gz", LIVER[..., first:stop], first)
    write_nifti(tmp_path / "truth/x.nii.gz", LIVER | CYST | box((0, 1), (0, 1), (0, 1)))
    write_nifti(tmp_path / "scans/x.nii.gz", LIVER * 200)
    results = fuse(tmp_path, "{expert}/{image}.nii.gz", images=tmp_path / "scans")
    assert np.array_equal(results["x"].labels, LIVER[..., 1:7])
    dice = cd.evaluate(results, tmp_path / "truth").reference_experts.loc["(consensus)", "dice"]
    assert dice == pytest.approx(2 * LIVER.sum() / (2 * LIVER.sum() + CYST.sum() + 1))
    cd.export(results, tmp_path / "fused"), cd.report(results, tmp_path / "page.html")
    assert nibabel.load(tmp_path / "fused/masks/x.nii.gz").affine[2, 3] == 12
    assert "left out" not in (tmp_path / "page.html").read_text()


def test_volumes_of_other_shapes_that_state_no_place_are_not_padded(tmp_path):
    (tmp_path / "in").mkdir()
    for expert, voxels in {"a": LIVER, "b": LIVER.T}.items():
        nibabel.Nifti1Image(voxels.astype(np.uint8), np.eye(4)).to_filename(tmp_path / f"in/{expert}.nii")
    assert "shapes differ" in fuse(tmp_path, "{expert}.nii", kind="classes").failures["in"]


def test_default_names_name_nothing_and_rename_mends_names(tmp_path):
    for expert, order in {"a": (0, 1, 2), "b": (1, 2, 0), "c": (2, 0, 1)}.items():
        masks = [[*FLAT.values()][at] for at in order]
        write_slicer(tmp_path / f"in/{expert}/x.seg.nrrd", {f"Segment_{at}": each for at, each in enumerate(masks, 1)})
    assert fuse(tmp_path).options["kind"] == "segments"
    write_slicer(tmp_path / "in/a/x.seg.nrrd", {"liver": LIVER, "cyst": CYST})
    write_slicer(tmp_path / "in/b/x.seg.nrrd", {"cyst": CYST, "Leber": LIVER})
    ran = invoke("fuse", tmp_path / "in/{expert}/{image}.seg.nrrd", tmp_path / "out.zarr", "--overwrite")
    assert "'Leber' (b)" in ran.output and "c/x.seg.nrrd does not name its classes" in ran.output
    write_slicer(tmp_path / "in/c/x.seg.nrrd", {"Segment_1": LIVER})
    result = fuse(tmp_path, rename={"leber": "liver", "Segment_1": "liver"}, overwrite=True)["x"]
    assert_same(result.layers, {"liver": LIVER, "cyst": CYST})


def test_a_binary_file_for_each_class_gives_one_map_with_its_legend(tmp_path):
    cat, dog = disc(15, (25, 25)) > 0, disc(20, (70, 70)) > 0
    halves = dog & (np.arange(100) < 70), dog & (np.arange(100) >= 70)
    for expert in "123":
        save(tmp_path / f"in/task-3-by-{expert}-tag-cat-0.png", np.uint8(cat * 255))
        for part, half in enumerate(halves * (expert != "3")):
            save(tmp_path / f"in/task-3-by-{expert}-tag-dog-{part}.png", np.uint8(half * 255))
    soft = Image.fromarray(np.uint8(255 * (disc(60, (101, 102), 400) > 0))).reduce(4)
    soft.save(tmp_path / "in/task-3-by-1-tag-cat-0.png")
    results = fuse(tmp_path, "task-{image}-by-{expert}-tag-{class}-*.png", method="vote")
    assert np.array_equal(results["3"].labels, cat + 2 * dog) and results.class_scores.loc[("1", "cat"), "dice"] > 0.95
    cd.export(results, tmp_path / "fused")
    assert np.array_equal(Image.open(tmp_path / "fused/masks/3.png"), cat + 2 * dog)
    assert pd.read_csv(tmp_path / "fused/classes.csv")["name"].tolist() == ["background", "cat", "dog"]
    save(tmp_path / "in/task-3-by-1-tag-cat-0.png", np.uint8(cat + 2 * dog))
    assert "is not binary" in fuse(tmp_path, "task-{image}-by-{expert}-tag-{class}-*.png", method="vote").failures["3"]


def test_overlapping_classes_are_exported_scored_and_corrected_whole(tmp_path, scheduler):
    rows = ["image,expert,class,path"]
    for expert in "abc":
        for name, inside in NESTED.items():
            write_nifti(tmp_path / f"in/{expert}/{name}.nii.gz", np.roll(inside, expert == "c", 0))
            rows.append(f"x,{expert},{name},{expert}/{name}.nii.gz")
    (tmp_path / "in/list.csv").write_text("\n".join(rows))
    results = fuse(tmp_path, "list.csv", scheduler=scheduler)
    assert cd.export(results, tmp_path / "fused").layers == 3

    def exported(name):
        return np.asarray(nibabel.load(tmp_path / f"fused/layers/{name}/x.nii.gz").dataobj)

    assert_same({name: exported(name) for name in NESTED}, NESTED)
    scores = cd.evaluate(results, tmp_path / "fused/layers/{class}/{image}.nii.gz").reference_classes["dice"]
    assert scores["(consensus)"].tolist() == [1, 1, 1] and scores["c", "liver"] == pytest.approx(7 / 8)

    write_nifti(tmp_path / "fused/layers/tumour/x.nii.gz", smaller := box((4, 6), (4, 7), (2, 4)))
    corrected = fuse(tmp_path, "list.csv", corrections=tmp_path / "fused")
    assert_same(corrected["x"].layers, NESTED | {"tumour": smaller})
    assert not cd.export(corrected, tmp_path / "fused", overwrite=True).failures
    assert fuse(tmp_path, "list.csv")["x"].corrected and np.array_equal(exported("tumour"), smaller)
    write_nifti(tmp_path / "flat/x.nii.gz", LIVER)
    assert "can't show" in fuse(tmp_path, "list.csv", corrections=tmp_path / "flat").failures["x"]


@settings(max_examples=25)
@given(arrays(bool, (3, 3, 4, 5)))
def test_overlapping_classes_are_each_fused_as_if_alone(drawn):
    drawn[0, :, 0, 0], drawn[0, :, 0, 1] = True, False  # so that all three overlap, and there is background
    result = cd.fuse([dict(zip("pqr", masks, strict=True)) for masks in drawn], method="vote")
    voted = drawn.sum(axis=0) >= 2
    assert_same(result.layers, dict(zip("pqr", voted, strict=True)))
    assert result.soft_labels[1:] == pytest.approx(drawn.mean(axis=0))
    assert result.soft_labels[0] == pytest.approx((~drawn.any(axis=1)).mean(axis=0))
    assert result.confidence == pytest.approx((drawn == voted).all(axis=1).mean(axis=0))
    totals = {(a, b): drawn[a].sum() + drawn[b].sum() for a, b in [(0, 1), (0, 2), (1, 2)]}
    dice = [2 * (drawn[a] & drawn[b]).sum() / total if total else 1 for (a, b), total in totals.items()]
    assert result.pairs["agreement"].tolist() == pytest.approx(dice) and result.dispute == pytest.approx(
        1 - np.mean(dice)
    )
    alone = cd.fuse(list(drawn[:, 1]), kind="classes", method="vote")
    assert result.class_scores.loc[(0, "q"), "dice"] == pytest.approx(alone.experts["reliability"][0])
    sizes = np.where(voted, voted.sum(axis=(1, 2))[:, None, None], 99)
    assert np.array_equal(np.where(result.labels, np.r_[0, voted.sum(axis=(1, 2))][result.labels], 99), sizes.min(0))


MAP = disc(15, (25, 25)) + 2 * disc(20, (70, 70))
BLACK, RED, GREEN = (0, 0, 0), (255, 0, 0), (0, 255, 0)


def write_indexed(path, indices, palette, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.ravel(palette).tolist())
    image.save(path, **settings)


def test_the_same_colours_at_other_indices_are_what_a_viewer_shows(tmp_path):
    write_indexed(tmp_path / "in/a/x.png", MAP, [BLACK, RED, GREEN])
    write_indexed(tmp_path / "in/b/x.tif", 2 - MAP, [GREEN, RED, BLACK])
    save(tmp_path / "in/c/x.png", np.uint8([BLACK, RED, GREEN])[MAP])
    results = fuse(tmp_path, "{expert}/{image}")
    assert results["x"].dispute == 0 and set(results["x"].layers) == {"#ff0000", "#00ff00"}
    cd.export(results, tmp_path / "fused")
    assert np.array_equal(Image.open(tmp_path / "fused/masks/x.png"), np.uint8([BLACK, RED, GREEN])[MAP])


def test_palettes_that_tell_another_story_than_the_indices_raise_a_question(tmp_path):
    write_indexed(tmp_path / "in/a/x.png", MAP, [BLACK, RED, GREEN])
    write_indexed(tmp_path / "in/b/x.png", MAP, [BLACK, GREEN, RED])
    with pytest.raises(cd.InputError, match="--palette indices or --palette colours"):
        fuse(tmp_path, "{expert}/{image}.png")
    assert fuse(tmp_path, "{expert}/{image}.png", palette="indices")["x"].dispute == 0
    assert fuse(tmp_path, "{expert}/{image}.png", palette="colours", kind="classes")["x"].dispute == 1
    assert fuse(tmp_path, "{expert}/{image}.png", kind="segments", overwrite=True)["x"].dispute == 0


def test_a_transparent_index_is_the_background(tmp_path):
    for expert in "ab":
        write_indexed(tmp_path / f"in/{expert}/x.png", 2 - MAP, [GREEN, RED, (9, 9, 9)], transparency=2)
    assert np.array_equal(fuse(tmp_path, "{expert}/{image}.png")["x"].labels > 0, MAP > 0)


def test_a_plain_mask_beside_one_named_class_is_that_class(tmp_path):
    write_slicer(tmp_path / "in/a.seg.nrrd", {"liver": LIVER})
    write_nifti(tmp_path / "in/b.nii.gz", LIVER * 255)
    zarr.create_array(tmp_path / "in/c.zarr", data=LIVER)
    result = fuse(tmp_path, "{expert}")["in"]
    assert result.dispute == 0 and list(result.layers) == ["liver"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,annotator,reader,path\nx,a,b,a.png\n", "columns annotator and reader"),
        ("image,annotator,path\nx,a,a.png\ny,a,a.png\nx,A,b.png\n", "rows 1 and 3"),
    ],
)
def test_a_manifest_in_doubt_names_its_columns_or_rows(text, cause, tmp_path):
    save(tmp_path / "a.png", MAP), save(tmp_path / "b.png", MAP)
    (tmp_path / "list.csv").write_text(text)
    ran = invoke("fuse", tmp_path / "list.csv", tmp_path / "out.zarr")
    assert ran.exit_code == 1 and cause in ran.output


def test_cellposes_pickle_is_not_loaded(tmp_path):
    np.save(tmp_path / "a_seg.npy", {"masks": MAP})
    assert "_cp_masks.png" in invoke("fuse", tmp_path / "{expert}_seg.npy", tmp_path / "out.zarr").output


def test_an_edited_export_keeps_its_meaning_when_the_classes_are_numbered_anew(tmp_path):
    for expert in "ab":
        for name in ("cat", "dog"):
            save(tmp_path / f"in/{expert}/x/{name}-like-0.png", (1 + (name == "dog") == MAP) * np.uint8(255))
    pattern = "{expert}/{image}/{class}-*.png"
    cd.export(fuse(tmp_path, pattern), tmp_path / "fused")
    save(tmp_path / "fused/masks/x.png", edited := np.roll(MAP, 3, 0))
    save(tmp_path / "in/a/x/ant-0.png", 0 * MAP)
    settings = {"corrections": tmp_path / "fused", "rename": {"dog-like": "bee"}}
    result = cd.fuse_corpus(tmp_path / "in" / pattern, tmp_path / "new.zarr", **settings)["x"]
    assert result.names == {1: "ant", 2: "bee", 3: "cat-like"}
    assert_same(result.layers, {"bee": edited == 2, "cat-like": edited == 1})


def test_plain_numbers_are_refused_in_any_image_once_named_files_number_differently(tmp_path):
    write_slicer(tmp_path / "in/a/x.seg.nrrd", {"liver": LIVER, "cyst": CYST})
    write_slicer(tmp_path / "in/a/y.seg.nrrd", {"cyst": CYST, "liver": LIVER})
    write_nifti(tmp_path / "in/a/z.nii", CYST + 2 * LIVER)
    assert "does not name its classes" in fuse(tmp_path, "{expert}/{image}").failures["z"]


def test_a_volume_that_has_lost_its_affine_is_not_laid_beside_the_others(tmp_path):
    (tmp_path / "in").mkdir()
    for expert, affine in {"a": nibabel.affines.from_matvec(np.diag([-1, -1, 1]), [0, 13, 0]), "b": np.eye(4)}.items():
        nibabel.Nifti1Image(np.uint8(LIVER), affine.astype(float)).to_filename(tmp_path / f"in/{expert}.nii")
    assert "lost its affine" in fuse(tmp_path, "{expert}.nii", kind="classes").failures["in"]


def test_a_correction_in_the_experts_colours_gets_their_indices(tmp_path):
    for image in "xy":
        write_indexed(tmp_path / f"in/a/{image}.png", MAP, [BLACK, RED, GREEN])
    write_indexed(tmp_path / "fixes/x.png", np.uint8([0, 2, 1])[MAP], [BLACK, GREEN, RED])
    save(tmp_path / "fixes/y.png", np.uint8([BLACK, RED, GREEN])[MAP])
    results = fuse(tmp_path, "{expert}/{image}.png", corrections=tmp_path / "fixes")
    assert all(np.array_equal(results[image].labels, MAP) and results[image].corrected for image in "xy")


def test_binary_masks_may_have_a_colour_for_each_expert_and_a_diagnosis(tmp_path):
    (
        write_indexed(tmp_path / "in/a.png", MAP > 0, [BLACK, RED]),
        write_indexed(tmp_path / "in/b.png", MAP > 0, [BLACK, GREEN]),
    )
    (tmp_path / "in/list.csv").write_text("image,expert,path,class\nx,a,a.png,benign\nx,b,b.png,malignant\n")
    assert fuse(tmp_path, "list.csv")["x"].dispute == 0


def test_overlapping_classes_are_whole_as_shapes_and_may_be_added_to_an_export(tmp_path):
    for name, radius in {"liver": 30, "tumour": 10}.items():
        save(tmp_path / f"in/a/x/{name}.png", disc(radius))
    results = fuse(tmp_path, pattern := "{expert}/{image}/{class}.png")
    cd.export(results, tmp_path / "shapes", format="coco"), cd.export(results, tmp_path / "fused")
    areas = [each["area"] for each in json.loads((tmp_path / "shapes/masks.json").read_text())["annotations"]]
    assert areas == [disc(30).sum(), disc(10).sum()]
    save(tmp_path / "fused/layers/cyst/x.png", disc(3))
    layers = fuse(tmp_path, pattern, corrections=tmp_path / "fused")["x"].layers
    assert_same(layers, {"liver": disc(30), "tumour": disc(10), "cyst": disc(3)})


def test_arrays_match_their_names_as_files_do():
    inside = [[1, 0]]
    assert list(cd.fuse([{"Liver": inside}, {"liver ": inside}, {}]).layers) == ["Liver"]
    assert cd.fuse([{2: inside, 10: [[0, 1]]}]).labels.tolist() == [[2, 10]]
    with pytest.raises(cd.InputError, match="not an array"):
        cd.fuse([{"x": inside, "y": [[1], [1, 2]]}])


def test_layers_leave_the_store_when_classes_no_longer_overlap(tmp_path):
    for tumour_centre, has_layers in (((30, 30), True), ((80, 80), False)):
        for expert in ("ann", "bob"):
            save(tmp_path / f"in/{expert}/x/liver.png", disc(20, (30, 30)))
            save(tmp_path / f"in/{expert}/x/tumour.png", disc(5, tumour_centre))
        cd.fuse_corpus(tmp_path / "in/{expert}/{image}/{class}.png", tmp_path / "out.zarr")
        assert (tmp_path / "out.zarr/images/x/layer_0").exists() == has_layers
