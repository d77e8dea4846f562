"""Closing the loop: a curator excludes or corrects a mask, or adds an expert, and only those images are redone."""

import json
import shutil

import numpy as np
import pytest
from helpers import contents, disc, invoke, save, save_masks
from PIL import Image
from scipy.ndimage import gaussian_filter

import consensus_dask as cd

RADII = {"ann": 10, "bob": 11, "cy": 14}


@pytest.fixture
def fuse(tmp_path):
    """Runs the command on a corpus of the images x, y and z, which is fused already, and returns what it printed."""
    pattern = save_masks(tmp_path / "in", {name: {who: disc(r) for who, r in RADII.items()} for name in "xyz"})

    def run(*options, exit_code=0):
        ran = invoke("fuse", pattern, tmp_path / "out.zarr", *options)
        assert ran.exit_code == exit_code, ran.output
        return ran.output

    run.results = lambda: cd.open_results(tmp_path / "out.zarr")
    run.corrected = lambda: sorted(run.results().images.query("corrected").index)
    run()
    return run


def test_one_mask_is_excluded_and_an_expert_added_without_redoing_the_rest(fuse, tmp_path):
    printed = fuse("--exclude", "cy/y")
    assert "Fused 1 image, 2 already" in printed and "gone" not in printed
    assert fuse.results().images["experts"].to_dict() == {"x": 3, "y": 2, "z": 3}
    save(tmp_path / "in/dee/z.png", disc(12) * 255)
    assert "Fused 1 image, 2 already" in fuse("--exclude", "cy/y") and fuse.results()["z"].labels.max() == 1
    assert "no mask is that EXPERT/IMAGE" in fuse("--exclude", "dee/x", exit_code=1)


def test_an_images_own_name_wins_over_a_mask(tmp_path):
    rows = [f"{image},{expert},m.png" for image in ("ann/x", "x") for expert in ("ann", "bob")]
    save(tmp_path / "m.png", disc(5))
    (tmp_path / "masks.csv").write_text("\n".join(["image,expert,path", *rows]))
    results = cd.fuse_corpus(tmp_path / "masks.csv", tmp_path / "out.zarr", exclude="ann/x")
    assert results.images["experts"].to_dict() == {"x": 2}


def test_adding_to_a_coco_file_redoes_only_that_image(tmp_path):
    def fuse_with(raters_of_second):
        drawn = [(1, "a"), (1, "b"), *((2, rater) for rater in raters_of_second)]
        outline = {"category_id": 1, "segmentation": [[1, 1, 8, 1, 8, 8]]}
        annotations = [outline | {"id": n, "image_id": i, "rater_id": r} for n, (i, r) in enumerate(drawn[::-1])]
        images = [{"id": n, "file_name": f"{n}.jpg", "height": 9, "width": 9} for n in (1, 2)]
        (tmp_path / "all.json").write_text(json.dumps({"images": images, "annotations": annotations}))
        return invoke("fuse", tmp_path / "all.json", tmp_path / "out.zarr", "--kind", "segments").output

    assert "Fused 2 images" in fuse_with("ab") and "Fused 1 image, 1 already" in fuse_with("abc")


def test_a_correction_is_final_scores_the_experts_and_stays_until_it_is_withdrawn(fuse, tmp_path):
    before = contents(tmp_path / "out.zarr/images/y")
    save(tmp_path / "fixes/y.png", disc(14))
    assert "Fused 1 image, 2 already" in fuse("--corrections", tmp_path / "fixes")
    result = fuse.results()["y"]
    assert np.array_equal(result.labels, disc(14)) and np.array_equal(result.soft_labels[1], disc(14))
    expected = [cd.metrics.dice(disc(radius), disc(14)) for radius in RADII.values()]
    assert result.experts["reliability"].tolist() == pytest.approx(expected) and result.corrected
    assert result.dispute == fuse.results()["x"].dispute and fuse.results().suspects.index[-1][0] == "y"
    assert cd.evaluate(fuse.results(), workers=None).experts["dice"]["cy"] > fuse.results()["x"].experts["dice"]["cy"]

    assert "3 already finished" in fuse() and fuse.corrected() == ["y"]
    assert "Fused 3 images" in fuse("--overwrite") and fuse.corrected() == ["y"]
    (tmp_path / "fixes").rename(tmp_path / "away")
    assert "which holds corrections, does not exist" in fuse(exit_code=1) and fuse.corrected() == ["y"]
    (tmp_path / "fixes").mkdir()
    assert "Fused 1 image, 2 already" in fuse() and contents(tmp_path / "out.zarr/images/y") == before


def test_corrections_from_several_rounds_add_up_and_the_later_wins(fuse, tmp_path):
    save_masks(tmp_path, {"x": {"first": disc(3)}, "y": {"first": disc(4), "second": disc(5)}})
    fuse("--corrections", tmp_path / "first"), fuse("--corrections", tmp_path / "second")
    assert [fuse.results()[name].labels.sum() for name in "xy"] == [disc(3).sum(), disc(5).sum()]


@pytest.mark.parametrize("given", ["dest", "dest/masks", "dest/masks/{image}.png"])
def test_of_an_export_only_the_edited_masks_count_and_they_are_never_replaced(fuse, tmp_path, given):
    cd.export(fuse.results(), tmp_path / "dest")
    fuse("--corrections", tmp_path / given)
    assert fuse.corrected() == []
    save(edited := tmp_path / "dest/masks/z.png", disc(3))
    content = edited.read_bytes()
    assert "Fused 1 image" in fuse() and fuse.corrected() == ["z"]
    summary = cd.export(fuse.results(), tmp_path / "dest", overwrite=True)
    assert (summary.masks, summary.edited, edited.read_bytes()) == (2, ["masks/z.png"], content)
    assert "3 already finished" in fuse() and fuse.corrected() == ["z"]
    cd.export(fuse.results(), tmp_path / "other")
    assert np.array_equal(Image.open(tmp_path / "other/masks/z.png"), disc(3))
    assert "a curator's correction" in " ".join((tmp_path / "other/provenance.txt").read_text().split())
    edited.unlink()
    assert "Fused 1 image" in fuse() and fuse.corrected() == []


def test_of_a_coco_export_only_the_edited_images_count(fuse, tmp_path):
    cd.export(fuse.results(), tmp_path / "dest", format="coco")
    content = json.loads((path := tmp_path / "dest/masks.json").read_text())
    del content["annotations"][1]
    path.write_text(json.dumps(content, indent=1))
    fuse("--corrections", tmp_path / "dest")
    assert fuse.corrected() == ["y"] and not fuse.results()["y"].labels.any()
    assert cd.export(fuse.results(), tmp_path / "dest", format="coco", overwrite=True).edited == ["masks.json"]
    assert json.loads(path.read_text()) == content


def test_a_correction_of_segments_keeps_its_ids(tmp_path):
    drawn = disc(9, (20, 20)) + disc(9, (70, 70)) * 2
    pattern = save_masks(tmp_path / "in", {"x": {"a": drawn, "b": drawn * 3}})
    save(tmp_path / "fixes/x.png", joined := np.sign(drawn) * 7)
    result = cd.fuse_corpus(pattern, tmp_path / "out.zarr", kind="segments", corrections=tmp_path / "fixes")["x"]
    assert np.array_equal(result.labels, joined) and result.experts["splits"].tolist() == [1, 1] and not result.optimal


def test_a_correction_among_the_experts_folders_is_no_expert(fuse, tmp_path):
    save(tmp_path / "in/senior/x.png", disc(3))
    fuse("--corrections", tmp_path / "in/senior")
    assert fuse.corrected() == ["x"] and fuse.results().experts.index.tolist() == list(RADII)


def test_a_correction_that_cannot_be_used_is_never_passed_over_in_silence(fuse, tmp_path):
    save(tmp_path / "fixes/typo.png", disc(3))
    assert "typo.png" in fuse("--corrections", tmp_path / "fixes", exit_code=1)
    save(tmp_path / "fixes/x.png", disc(3)[:50])
    printed = fuse("--corrections", tmp_path / "fixes", exit_code=1)
    assert "typo.png" in printed and "the shapes differ" in fuse.results().failures["x"]
    shutil.copy(tmp_path / "fixes/x.png", tmp_path / "fixes/x.tif")
    assert "several corrections" in fuse(exit_code=1)


@pytest.mark.parametrize("kind", ["classes", "segments"])
def test_what_a_correction_ignores_counts_against_nobody(tmp_path, kind):
    drawn = disc(9, (20, 20)) * 2 + disc(9, (50, 70)) * 3
    pattern = save_masks(tmp_path / "in", {"x": dict.fromkeys("abc", drawn)})
    save(tmp_path / "fixes/x.png", np.where(np.arange(100)[:, None] < 50, np.uint8(9), drawn))
    results = cd.fuse_corpus(pattern, tmp_path / "out.zarr", kind=kind, ignore=9, corrections=tmp_path / "fixes")
    assert results.experts.loc["a", ["reliability", "size_ratio", "extras"]].tolist() == [1, 1, 0]


def test_a_mask_is_never_scored_against_itself(fuse, tmp_path):
    save(tmp_path / "in/cy/alone.png", disc(40))
    before = fuse.results().experts["reliability"]
    fuse("--corrections", tmp_path / "in/cy/alone.png")
    assert fuse.results().experts["reliability"].equals(before) and fuse.results()["alone"].labels.any()


@pytest.mark.parametrize("value", [1, 255])
def test_a_binary_correction_of_segments_has_its_pieces_as_objects(tmp_path, value):
    drawn = disc(9, (20, 20)) + disc(9, (70, 70)) * 2
    pattern = save_masks(tmp_path / "in", {"x": {"a": drawn, "b": drawn * 3}})
    save(tmp_path / "fixes/x.png", np.sign(drawn) * value)
    results = cd.fuse_corpus(pattern, tmp_path / "out.zarr", kind="segments", corrections=tmp_path / "fixes")
    assert np.array_equal(results["x"].labels, drawn)


def test_an_export_into_the_folder_of_corrections_loses_none(fuse, tmp_path):
    save(tmp_path / "fixes/x.png", disc(3))
    fuse("--corrections", tmp_path / "fixes")
    cd.export(fuse.results(), tmp_path / "fixes")
    assert "3 already finished" in fuse() and fuse.corrected() == ["x"]


def test_saving_an_exported_mask_again_is_no_correction(fuse, tmp_path):
    cd.export(fuse.results(), tmp_path / "dest")
    Image.open(path := tmp_path / "dest/masks/x.png").convert("RGB").save(path, compress_level=0)
    assert "3 already finished" in fuse("--corrections", tmp_path / "dest")
    (tmp_path / "dest/.consensus-dask-export.json").unlink()
    assert "has no list of an export" in fuse(exit_code=1)


@pytest.mark.parametrize(
    ("drawn", "correction", "is_taken"),
    [
        (disc(9) * 255, gaussian_filter(disc(12) * 255, 1), False),
        (disc(9) * 255, np.dstack([disc(9) * 255, disc(9) * 0, disc(9) * 0]), False),
        (disc(9) + disc(4), disc(9) * 255, False),
        (disc(9) * 2, disc(9) + 3, False),
        (disc(9) * 2, disc(9) * 3, True),
        (disc(9) * 0, disc(9) * 255, True),
        (disc(9) * 255, disc(9) * 0, True),
    ],
)
def test_a_correction_may_change_a_class_but_not_by_a_slip(tmp_path, drawn, correction, is_taken):
    pattern = save_masks(tmp_path / "in", {name: dict.fromkeys("ab", drawn) for name in "xy"})
    save(tmp_path / "fixes/x.png", correction)
    ran = invoke("fuse", pattern, tmp_path / "out.zarr", "--kind", "classes", "--corrections", tmp_path / "fixes")
    assert (ran.exit_code == 0) == is_taken != ("hard brush" in ran.output)


@pytest.mark.parametrize("kind", ["segments", "objects"])
def test_a_category_that_is_corrected_in_coco_is_exported(tmp_path, kind):
    outline = {"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 8, 1, 8, 8]]}
    content = {
        "images": [{"id": 1, "file_name": "x.jpg", "height": 9, "width": 9}],
        "annotations": [outline | {"id": n, "rater_id": n} for n in (1, 2)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    (source := tmp_path / "all.json").write_text(json.dumps(content))
    cd.export(cd.fuse_corpus(source, tmp_path / "out.zarr", kind=kind), tmp_path / "first")
    exported = json.loads((path := tmp_path / "first/masks.json").read_text())
    exported["annotations"][0]["category_id"] = 2
    path.write_text(json.dumps(exported))
    cd.export(cd.fuse_corpus(source, tmp_path / "out.zarr", corrections=tmp_path / "first"), tmp_path / "second")
    if kind == "objects":  # no expert gave it that class
        exported["annotations"][0]["agreement"] = 0
    assert json.loads((tmp_path / "second/masks.json").read_text()) == exported
