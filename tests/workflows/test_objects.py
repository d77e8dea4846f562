"""A corpus of objects, from its files to the store, and on to scores, exports and corrections."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from drawn import box, team, write_coco, write_labelme
from helpers import DAMAGES, contents, disc, invoke, save
from pycocotools.coco import COCO

import consensus_dask as cd
from consensus_dask.workflows.fusing import objects as fuse_objects

pytestmark = pytest.mark.filterwarnings("ignore:__array__")
CAT, DOG = box(10, 10, 30, 30), box(100, 100, 40, 30, "dog")


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Generated boxes on eight images, as LabelMe's files and in several parts."""
    monkeypatch.setattr(fuse_objects, "WORK_PER_PART", 128)
    by_image = {f"p{seed}": team(seed) for seed in range(8)}
    for name, drawn in by_image.items():
        for expert, boxes in drawn.items():
            write_labelme(tmp_path / f"in/{expert}/{name}.json", boxes)
    return tmp_path / "in/{expert}/{image}.json", by_image


def fuse(source, *options):
    return invoke("fuse", source, source.parent / "out.zarr", *options)


def test_a_corpus_has_each_images_own_result_in_any_layout(corpus, tmp_path, scheduler):
    pattern, by_image = corpus
    results = cd.fuse_corpus(pattern, tmp_path / "out.zarr")
    assert len(results.records) > 1
    for name, drawn in by_image.items():
        alone = cd.fuse_objects(drawn)
        for table in ("objects", "experts", "pairs", "class_scores"):
            pd.testing.assert_frame_equal(getattr(results[name], table), getattr(alone, table))
        pd.testing.assert_frame_equal(results.objects.loc[name], alone.objects)
        assert results.images["dispute"][name] == pytest.approx(alone.dispute)
    one_file = cd.fuse_corpus(write_coco(tmp_path / "all.json", by_image), tmp_path / "coco.zarr", scheduler=scheduler)
    for table in ("objects", "experts", "pairs", "class_scores", "suspects"):
        pd.testing.assert_frame_equal(getattr(one_file, table), getattr(results, table))
    cd.fuse_corpus(pattern, tmp_path / "workers.zarr", scheduler=scheduler)
    assert contents(tmp_path / "workers.zarr") == contents(tmp_path / "out.zarr")


def test_plain_zarr_reads_the_objects(corpus, tmp_path):
    results, images = (
        cd.fuse_corpus(corpus[0], tmp_path / "out.zarr"),
        zarr.open_group(tmp_path / "out.zarr/images", mode="r"),
    )
    parts = [images[name] for name in images.attrs["consensus_dask"]["catalogue"]["parts"]]
    assert np.concatenate([part["bounds"][:, 0] for part in parts]).tolist() == results.objects["x"].tolist()
    names = [part.attrs["consensus_dask"]["classes"][label] for part in parts for label in part["class"][:]]
    assert names == results.objects["class"].tolist()


def test_a_resume_redoes_only_the_parts_that_changed_or_are_damaged(corpus, tmp_path):
    pattern, store = corpus[0], tmp_path / "out.zarr"
    invoke("fuse", pattern, store)
    assert "Fused 0 images, 8 already finished" in invoke("fuse", pattern, store).output
    write_labelme(tmp_path / "in/e0/p3.json", [CAT])
    assert "already finished" in (ran := invoke("fuse", pattern, store)).output and "Fused 0" not in ran.output
    assert cd.open_results(store).suspects.index[0] == ("p3", "e0")
    for key, how in (("bounds/c/0/0", "zeroed"), ("zarr.json", "missing")):
        DAMAGES[how](next(store.glob("images/part-*")) / key)
        with pytest.raises(cd.InputError, match="damaged"):
            _ = cd.open_results(store).objects
        assert "already finished" in invoke("fuse", pattern, store).output
    invoke("fuse", pattern, tmp_path / "fresh.zarr")
    assert contents(store) == contents(tmp_path / "fresh.zarr")


def test_a_stopped_run_keeps_its_parts_and_a_lost_disk_costs_nothing(corpus, tmp_path):
    def stop(done, total):
        raise KeyboardInterrupt

    pattern, store = corpus[0], tmp_path / "out.zarr"
    with pytest.raises(KeyboardInterrupt):
        cd.fuse_corpus(pattern, store, progress=stop)
    n_done = len(partly := cd.open_results(store))
    assert (
        0 < n_done < 8 and not partly.finished and f"{n_done} already finished" in invoke("fuse", pattern, store).output
    )
    before = contents(store)
    shutil.rmtree(tmp_path / "in/e1")
    assert (
        "all files of the expert e1 are missing" in invoke("fuse", pattern, store).output and contents(store) == before
    )


def test_a_bad_file_fails_its_image_alone(corpus, tmp_path):
    (tmp_path / "in/e0/p0.json").write_text("{")
    write_labelme(tmp_path / "in/e1/p1.json", [CAT], size=(400, 400))
    with pytest.warns(cd.PartlyFailed):
        results = cd.fuse_corpus(corpus[0], tmp_path / "out.zarr")
    assert "e0/p0.json" in results.failures["p0"] and "400 × 400" in results.failures["p1"] and len(results) == 6
    assert cd.export(results, tmp_path / "fused").unfused == ["p0", "p1"]


def test_classes_are_matched_by_name_whatever_their_ids(tmp_path):
    write_coco(tmp_path / "a.json", {"p.png": [CAT, DOG]}, first_id=0)
    write_coco(tmp_path / "b.json", {"p.png": [DOG, CAT]}, first_id=0)
    assert fuse(tmp_path / "{expert}.json").exit_code == 0
    cd.export(tmp_path / "out.zarr", tmp_path / "fused")
    coco = COCO(tmp_path / "fused/masks.json")
    assert [(each["category_id"], each["agreement"]) for each in coco.anns.values()] == [(0, 1), (1, 1)]
    labels = cd.fuse_corpus(tmp_path / "{expert}.json", tmp_path / "classes.zarr", kind="classes")["p"].labels
    assert (labels[20, 20], labels[110, 110], (labels > 0).sum()) == (2, 1, 900 + 1200)


def test_the_names_that_tools_give_uploads_are_one_image(tmp_path):
    for expert, name in {"a": "images/1a2b3c4d__frame.png", "b": "9f2b3c4d-frame.png"}.items():
        write_coco(tmp_path / f"{expert}.json", {name: [CAT]}, size=(None, None))
    write_coco(tmp_path / "c.json", {"frame_png.rf.0f3a9b.jpg": [CAT]})
    results = cd.fuse_corpus(tmp_path / "{expert}.json", tmp_path / "out.zarr")
    assert (
        list(results) == ["frame"] and results.objects["votes"].tolist() == [3] and results["frame"].size == (200, 200)
    )


def test_experts_who_are_blank_on_most_images_raise_a_question(tmp_path):
    for expert, n_done in {"ann": 6, "bob": 2, "cem": 2}.items():
        write_coco(tmp_path / f"{expert}.json", {f"p{n}.png": [CAT] * (n < n_done) for n in range(6)})
    source = tmp_path / "{expert}.json"
    for ran in (fuse(source), fuse(source, "--dry-run")):
        assert ran.exit_code == 1 and "bob, cem have no shapes" in ran.output and "--blank" in ran.output
    for blank, n_kept in (("unseen", 6), ("empty", 2)):
        assert "As asked" in fuse(source, "--blank", blank).output
        assert cd.open_results(tmp_path / "out.zarr").objects["kept"].sum() == n_kept


def test_a_missing_file_is_no_vote_unless_blanks_are_empty(tmp_path):
    for expert, name in ("ap", "bp", "cp", "aq"):
        write_labelme(tmp_path / f"in/{expert}/{name}.json", [CAT])
    arguments = "fuse", tmp_path / "in/{expert}/{image}.json", tmp_path / "out.zarr"
    for options, meaning, is_kept in (((), "has not looked", True), (("--blank", "empty"), "saw nothing", False)):
        assert f'(2 times), that means "{meaning}"' in invoke(*arguments, *options).output
        assert cd.open_results(tmp_path / "out.zarr")["q"].objects["kept"].tolist() == [is_kept]
    assert cd.evaluate(tmp_path / "out.zarr").images == 2


def test_a_name_that_only_one_expert_uses_is_pointed_out_and_can_be_renamed(tmp_path):
    for expert, name in {"a": "Car", "b": "car", "c": "automobile"}.items():
        write_coco(tmp_path / f"{expert}.json", {"p.png": [box(0, 0, 9, 9, name)]})
    source = tmp_path / "{expert}.json"
    assert "only one expert uses: 'automobile' (c)" in fuse(source).output
    assert "fits no class" in fuse(source, "--rename", "auto=car").output
    assert "only one" not in fuse(source, "--rename", "auto*=car").output
    assert cd.open_results(tmp_path / "out.zarr").objects[["class", "agreement"]].to_numpy().tolist() == [["Car", 1]]


@pytest.mark.parametrize("option", ["coco", "labelme"])
def test_an_edit_to_an_export_is_a_correction_and_saving_again_is_not(tmp_path, option):
    drawn = {"ann": [CAT], "bob": [CAT], "cem": [CAT, DOG]}
    source, review = write_coco(tmp_path / "all.json", {"p.png": drawn, "q.png": drawn}), tmp_path / "review"
    cd.export(cd.fuse_corpus(source, tmp_path / "out.zarr"), review, format=option)
    if option == "coco":
        write_coco(review / "masks.json", {"p.png": [DOG], "q.png": [CAT]}, first_id=5)
    else:
        write_labelme(review / "masks/p.json", [DOG])
        write_labelme(review / "masks/q.json", [CAT])
    results = cd.fuse_corpus(source, tmp_path / "out.zarr", corrections=review)
    assert results.images["corrected"].to_dict() == {"p": True, "q": False}
    assert results["p"].objects[["class", "kept", "votes"]].to_numpy().tolist() == [["cat", False, 3], ["dog", True, 1]]
    assert results["p"].experts["reliability"].tolist() == pytest.approx([0, 0, 2 / 3])
    assert cd.evaluate(results).experts["object_f1"]["ann"] == pytest.approx(2 / 5)  # in q, the other two keep the dog
    assert cd.export(results, review, format=option, overwrite=True).edited


def test_evaluate_scores_against_the_others_and_against_a_reference(corpus, tmp_path):
    pattern, by_image = corpus
    results = cd.fuse_corpus(pattern, tmp_path / "out.zarr")
    truth = {name: team(seed, n_experts=1, jitter=0)["e0"] for seed, name in enumerate(by_image)}
    scored = cd.evaluate(results, write_coco(tmp_path / "truth.json", truth))

    def pooled_f1(pairs):
        counts = [cd.fuse_objects(pair).pairs.iloc[0] for pair in pairs]
        return np.average([each["agreement"] for each in counts], weights=[each["objects"] for each in counts])

    def consensus(drawn, without=None):
        found = cd.fuse_objects({name: boxes for name, boxes in drawn.items() if name != without}).objects.query("kept")
        return [box(*row) for row in found[["x", "y", "width", "height", "class"]].to_numpy()]

    assert scored.experts["object_f1"]["e1"] == pytest.approx(
        pooled_f1((drawn["e1"], consensus(drawn, "e1")) for drawn in by_image.values())
    )
    expected = pooled_f1((consensus(drawn), truth[name]) for name, drawn in by_image.items())
    assert scored.reference_experts["object_f1"]["(consensus)"] == pytest.approx(expected)
    assert expected > scored.reference_experts["object_f1"]["(experts)"] and 0 < scored.fleiss_kappa < 1
    assert cd.evaluate(results).means["object_f1"]["pairs"] == pytest.approx(1 - results.images["dispute"].mean())
    write_labelme(tmp_path / "in/e0/p3.json", [CAT])
    ran = invoke("evaluate", tmp_path / "out.zarr", "--json")
    assert ran.exit_code == 1 and list(json.loads(ran.stdout)["failures"]) == ["p3"]


def test_objects_can_be_exported_as_masks_and_masks_as_objects(tmp_path):
    cd.fuse_corpus(
        write_coco(tmp_path / "all.json", {"p.png": {"a": [CAT, DOG], "b": [CAT, DOG]}}), tmp_path / "out.zarr"
    )
    cd.export(tmp_path / "out.zarr", tmp_path / "painted", format="npy")
    assert np.bincount(np.load(tmp_path / "painted/masks/p.npy").ravel())[1:].tolist() == [900, 1200]
    mask = (disc(10, (20, 20)) | disc(8, (70, 70))).astype(np.uint8) * 255
    for expert in "ab":
        save(tmp_path / f"masks/{expert}/p.png", mask)
    results = cd.fuse_corpus(tmp_path / "masks/{expert}/{image}.png", tmp_path / "masks.zarr")
    cd.export(results, tmp_path / "coco", format="coco")
    coco = COCO(tmp_path / "coco/masks.json")
    assert [each["name"] for each in coco.cats.values()] == ["object"] and len(coco.anns) == 2
    assert np.array_equal(sum(map(coco.annToMask, coco.anns.values())), mask > 0)
    cd.export(results, tmp_path / "qupath", format="geojson")
    assert len(json.loads((tmp_path / "qupath/masks/p.geojson").read_text())["features"]) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--kind", "objects"), "these are masks"),
        (("--blank", "empty"), "apply to the kind 'objects'"),
        (("--kind", "classes", "--radius", "3"), "a radius applies"),
        (("--rename", "cat"), "OLD=NEW"),
    ],
)
def test_options_for_objects_are_refused_for_masks(tmp_path, options, cause):
    save(tmp_path / "a.png", np.zeros((4, 4), np.uint8))
    assert cause in fuse(tmp_path / "{expert}.png", *options).output


def test_an_image_that_fails_keeps_its_earlier_part_and_fails_alone_in_evaluate(corpus, tmp_path):
    store, path = tmp_path / "out.zarr", tmp_path / "in/e0/p3.json"
    cd.fuse_corpus(corpus[0], store)
    before, content = contents(store), path.read_bytes()
    path.unlink()
    assert list(json.loads(invoke("evaluate", store, "--json").stdout)["failures"]) == ["p3"]
    path.write_bytes(content[:20])
    assert invoke("fuse", corpus[0], store).exit_code == 1 and before.keys() <= contents(store).keys()
    path.write_bytes(content)
    assert "Fused 0 images" in invoke("fuse", corpus[0], store).output and contents(store) == before


def test_a_correction_is_not_renamed_twice_and_an_unfit_reference_is_named(tmp_path):
    source = write_coco(tmp_path / "all.json", {"p.png": {"a": [CAT, DOG], "b": [CAT, DOG]}})
    fixed = write_coco(tmp_path / "fixed.json", {"p.png": [CAT | {"category": "dog"}]})
    results = cd.fuse_corpus(source, tmp_path / "out.zarr", rename={"cat": "dog", "dog": "cat"}, corrections=fixed)
    assert results.objects.query("kept")[["class", "agreement"]].to_numpy().tolist() == [["dog", 1]]
    for drawn, words in ((box(20, 20, 0, 0), "--radius"), (box(10, 10, 30, 30, "lynx"), "classes lynx")):
        assert (
            words
            in invoke(
                "evaluate",
                tmp_path / "out.zarr",
                "--reference",
                write_coco(tmp_path / "truth.json", {"p.png": [drawn]}),
            ).output
        )
