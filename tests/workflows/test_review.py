"""A corpus's scores, which a curator acts on, and what `evaluate` makes of it."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from helpers import disc, invoke, save, save_masks, scaled

import consensus_dask as cd


def outlined(n_images, experts=("ann", "bob", "cy", "dee"), seed=0):
    """Discs of all sizes and places, which equal experts draw with a little error."""
    random = np.random.default_rng(seed)
    discs = zip(random.uniform(8, 20, n_images), random.uniform(25, 75, (n_images, 2)), strict=True)
    return {
        f"i{index}": {name: disc(radius + random.normal(0, 0.5), random.normal(centre, 0.7)) for name in experts}
        for index, (radius, centre) in enumerate(discs)
    }


def fused(tmp_path, corpus, **options):
    return cd.fuse_corpus(save_masks(tmp_path / "in", corpus), tmp_path / "out.zarr", **options)


@pytest.mark.parametrize("options", [{}, {"kind": "segments"}, {"slots": True}])
def test_a_misfiled_mask_heads_the_suspects_before_a_poor_expert_and_a_speck(tmp_path, options):
    corpus = outlined(12)
    corpus["i3"]["bob"] = corpus["i4"]["bob"]
    corpus["speck"] = {name: disc(1) * (name == "cy") for name in corpus["i0"]}
    for masks in corpus.values():
        masks["poor"] = np.roll(masks["ann"], 6, axis=0)
    results = fused(tmp_path, corpus, **options)
    assert results.suspects.index[0] == ("i3", "bob") and len(results.suspects) == 65
    assert results.images.index.drop("speck")[0] == "i3"


def test_an_expert_who_never_marks_anything_is_not_reliable(tmp_path):
    corpus = {f"i{n}": {name: disc(9) * (n < 5 and name != "lazy") for name in ("a", "b", "lazy")} for n in range(100)}
    experts = fused(tmp_path, corpus).experts
    assert experts["reliability"].tolist() == [1, 1, 0] and experts["standing"].tolist() == ["level", "level", "below"]
    assert experts["misses"].tolist() == [0, 0, 5]


def test_the_corpus_pools_its_images_counts(tmp_path):
    corpus = outlined(5)
    del corpus["i0"]["bob"]
    results = fused(tmp_path, corpus)
    both = [(masks["ann"], masks["bob"]) for masks in corpus.values() if "bob" in masks]
    pixels = sum(int(ann.sum() + bob.sum()) for ann, bob in both)
    expected = [2 * sum((ann & bob).sum() for ann, bob in both) / pixels, 4, pixels / 2]
    assert results.pairs.loc["ann", "bob"].tolist() == pytest.approx(expected)
    assert results.class_scores["dice"].tolist() == pytest.approx(results.experts["reliability"].tolist())
    assert results.objects.loc["i2"].equals(results["i2"].objects)
    assert results["i2"].pairs.equals(cd.fuse(corpus["i2"]).pairs)


def test_equal_experts_are_said_to_be_level_and_a_lone_mask_unchecked(tmp_path):
    pattern = save_masks(tmp_path / "in", outlined(10) | {"lone": {"ann": disc(5)}})
    printed = invoke("fuse", pattern, tmp_path / "out.zarr").output
    assert "can't tell the experts apart" in printed and "Unchecked by any second expert, 1 image: lone" in printed
    images = cd.open_results(tmp_path / "out.zarr").images
    assert images.index[images["unchecked"]].tolist() == images.index[images["dispute"].isna()].tolist() == ["lone"]
    assert "optimal" not in printed and not images["optimal"].any()


@pytest.mark.parametrize("options", [{}, {"kind": "classes"}])
def test_masks_of_1_and_of_255_give_one_foreground_value(tmp_path, options):
    corpus = {f"i{n}": dict.fromkeys("ab", disc(9) * np.uint8(255 if n % 2 else 1)) for n in range(40)}
    results = fused(tmp_path, corpus, **options)
    assert {results[name].labels.max() for name in results} == {255}


def test_evaluate_scores_each_expert_against_the_consensus_of_the_others(tmp_path):
    corpus = outlined(4)
    evaluation = cd.evaluate(fused(tmp_path, corpus))
    pairs = [
        (masks["ann"], cd.fuse([masks[name] for name in ("bob", "cy", "dee")]).labels) for masks in corpus.values()
    ]
    by_image = pd.concat([cd.metrics.by_class(*pair) for pair in pairs])
    pooled = cd.metrics.by_class(*np.concatenate(pairs, axis=1))
    expected = [*pooled.loc[1, ["dice", "iou"]], *by_image[["hd95", "mean_surface_distance"]].mean()]
    assert evaluation.classes.loc["ann", 1][:4].tolist() == pytest.approx(expected)
    assert evaluation.experts.loc["ann", by_image.columns].tolist() == pytest.approx(expected)
    side_by_side = [np.hstack([masks[name] for masks in corpus.values()]) for name in corpus["i0"]]
    assert [evaluation.fleiss_kappa, evaluation.krippendorff_alpha] == pytest.approx(
        list(cd.metrics.agreement(side_by_side).values())
    )


@pytest.mark.parametrize(("shift", "verdict"), [(0, "can't tell the reference's masks"), (4, "are worse than")])
def test_a_model_is_scored_beside_the_experts(tmp_path, shift, verdict):
    corpus = outlined(20, ("ann", "bob", "cy", "model"))
    for name, masks in corpus.items():
        save(tmp_path / f"model/{name}.png", np.roll(masks.pop("model"), shift, axis=0))
    fused(tmp_path, corpus)
    command = "evaluate", tmp_path / "out.zarr", "--reference", tmp_path / "model"
    assert verdict in invoke(*command).output
    rows = json.loads(invoke(*command, "--json").stdout)["by_expert"]
    assert [row["expert"] for row in rows] == ["ann", "bob", "cy", "(experts)", "(reference)"]


def test_distances_and_sizes_are_in_the_files_units(tmp_path):
    for expert, first_slice in {"a": 2, "b": 4}.items():
        volume = np.zeros((9, 9, 9), np.uint8)
        volume[3:6, 3:6, first_slice] = 1
        nibabel.Nifti1Image(volume, np.diag([0.5, 0.5, 3, 1])).to_filename(tmp_path / f"scan_{expert}.nii")
    results = cd.fuse_corpus(tmp_path / "{image}_{expert}.nii", tmp_path / "out.zarr")
    evaluation = cd.evaluate(results)
    assert evaluation.experts.loc["a", "hd95"] == 6 and evaluation.unit == "millimeters"
    assert results.objects["size"].tolist() == [9 * 0.75] * 2


@pytest.mark.parametrize("ids", [(1, 2, 3), (5, 7, 9), (7, 7, 7), (1, 255, 1)])
def test_an_object_in_two_pieces_that_all_drew_has_an_f1_of_1(tmp_path, ids):
    masks = {f"e{expert}": scaled(np.uint8([0, value, 0, value, 0])) for expert, value in enumerate(ids)}
    evaluation = cd.evaluate(fused(tmp_path, {"x": masks}, kind="segments"))
    assert evaluation.means["object_f1"].tolist() == [1, 1] and (evaluation.experts["object_f1"] == 1).all()


def test_the_export_has_the_tables_the_legend_and_an_account(tmp_path):
    red = np.dstack([disc(9) * 255, 0 * disc(9), 0 * disc(9)])
    fused(tmp_path, {"x": {"a": red, "b": red, "c": 0 * red}}, quorum="60%")
    cd.export(tmp_path / "out.zarr", dest := tmp_path / "dest")
    tables = {path.stem: pd.read_csv(path) for path in dest.glob("*.csv")}
    assert tables["suspects"]["expert"][0] == "c" and tables["pairs"]["agreement"].tolist() == [1, 0, 0]
    assert tables["objects"].loc[0, ["drawn_by", "missed_by"]].tolist() == ["a; b", "c"]
    assert tables["classes"]["colour"][1] == "#ff0000" and tables["class_scores"]["dice"].tolist() == [1, 1, 0]
    account = " ".join((dest / "provenance.txt").read_text().split())
    assert all(words in account for words in ("'majority'", "60% or more", "Shape-based averaging", "{expert}"))


@pytest.mark.parametrize("suffix", ["png", "tif", "npy", "nii.gz", "nrrd", "zarr", "ome.zarr", "coco"])
def test_soft_labels_are_exported_in_a_format_that_holds_them(tmp_path, suffix):
    from consensus_dask.io.masks import read_mask_file

    masks = {"a": disc(9) + disc(4), "b": disc(7), "c": disc(9)}
    results = fused(tmp_path, {"x": masks, "y": dict.fromkeys(masks, disc(5))}, kind="classes")
    assert cd.export(results, tmp_path / "dest", format=suffix, soft=True).soft_labels == 4
    written = "tif" if suffix in ("png", "coco") else suffix
    for image, value in [("x", 1), ("x", 2), ("y", 2)]:
        [(shares, *_)] = read_mask_file(str(tmp_path / f"dest/soft/{value}/{image}.{written}"))
        assert np.allclose(shares, np.mean([mask == value for mask in masks.values()], axis=0) * (image == "x"))


def test_distances_in_different_units_are_not_averaged(tmp_path):
    for expert, radius in {"a": 9, "b": 11}.items():
        nibabel.Nifti1Image(disc(radius), np.eye(4)).to_filename(tmp_path / f"scan_{expert}.nii")
        np.save(tmp_path / f"photo_{expert}.npy", disc(radius))
    evaluation = cd.evaluate(cd.fuse_corpus(tmp_path / "{image}_{expert}.n*", tmp_path / "out.zarr"))
    assert evaluation.images == 2 and evaluation.unit is None and evaluation.experts["hd95"].isna().all()


def test_one_careless_expert_of_three_neither_sinks_the_others_nor_flatters_a_model(tmp_path):
    corpus = {f"i{n}": {"a": disc(15), "b": disc(15, (50, 51)), "c": disc(30 + n)} for n in range(8)}
    save_masks(tmp_path, {name: {"model": disc(22)} for name in corpus})
    evaluation = cd.evaluate(fused(tmp_path, corpus), tmp_path / "model")
    assert evaluation.experts["dice"][["a", "b"]].min() > 0.95 and evaluation.reference_lead[2] < 0


def test_a_poor_worker_is_told_from_a_real_crowd(data, tmp_path):
    results = cd.fuse_corpus(data / "crowd/photos/annotations.json", tmp_path / "out.zarr", kind="classes")
    assert results.experts["standing"]["w147"] == "below" and (results.experts["standing"] == "level").mean() > 0.8
