"""Stores of every format keep opening."""

import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import zarr
from helpers import COMMAND, DAMAGES, contents, invoke, small_corpus, visible

import consensus_dask as cd

STORES = Path(__file__).with_name("stores")
FORMAT_1 = "f82cb85"  # the last commit that wrote it


@pytest.mark.parametrize("number", [1, 2])
def test_a_corpus_opens_whole(number):
    results = cd.open_results(STORES / f"format-{number}.zarr")
    assert results["a"].labels.tolist() == [[0, 1, 2]] and results["a"].confusion.shape == (3, 3, 3)
    assert results["a"].confidence[0].tolist() == pytest.approx([1, 1, 2 / 3])
    assert results.experts["images"].tolist() == [1, 1, 1] and list(results.failures) == ["b"]
    assert zarr.open_group(STORES / f"format-{number}.zarr", mode="r")["images/a/0"][...].tolist() == [[0, 1, 2]]


def test_format_1_has_the_figures_that_it_holds_and_says_what_it_lacks():
    results = cd.open_results(STORES / "format-1.zarr")
    assert results.experts["reliability"].tolist() == pytest.approx([1, 1, 1 / 3])
    assert results["a"].dispute == results.images["dispute"]["a"] == pytest.approx(1 / 6)
    for holder, name in [*product([results, results["a"]], ["objects", "pairs"]), (results, "suspects")]:
        with pytest.raises(cd.InputError, match="format 1 holds no"):
            getattr(holder, name)


def test_format_2_holds_the_tables_and_the_soft_labels():
    results = cd.open_results(STORES / "format-2.zarr")
    assert results.suspects.index[0] == ("a", "cy") and results.pairs["agreement"].tolist() == [1, 0.5, 0.5]
    assert results.objects["votes"].tolist() == [3, 2] and results.class_scores.loc[("cy", 2), "confused_with"] == 1
    assert results["a"].soft_labels[:, 0, 2] == pytest.approx([0, 1 / 3, 2 / 3])


def test_format_2_holds_named_classes_that_overlap():
    results = cd.open_results(STORES / "format-2-layers.zarr")
    layers = {name: mask.tolist() for name, mask in results["x"].layers.items()}
    assert layers == {"liver": [[1, 1, 1, 0]], "tumour": [[0, 1, 0, 0]]} and results["x"].labels.tolist() == [
        [1, 2, 1, 0]
    ]
    assert results["x"].soft_labels[1:, 0, 1].tolist() == [1, 1] and results.objects["class"].tolist() == [*layers]


def test_format_2_holds_objects(tmp_path):
    results = cd.open_results(STORES / "format-2-objects.zarr")
    assert results.objects[["class", "form", "votes", "kept", "size"]].to_numpy().tolist() == [
        ["cat", "box", 3, True, 100],
        ["dog", "polygon", 1, False, 50],
    ]
    assert results.experts["extras"].tolist() == [0, 0, 1] and results["p"].labels.sum() == 100
    assert cd.export(results, tmp_path / "fused").masks == 1


@pytest.mark.parametrize("number", [1, 2])
def test_a_clustering_opens_whole(number):
    result = cd.open_results(store := STORES / f"format-{number}-clustering.zarr")
    assert zarr.open_group(store, mode="r").attrs["consensus_dask"]["format"] == number
    assert result.items["label"].to_dict() == {"p": 0, "q": 0, "r": 1, "s": 1, "t": -1} and result.ids.name == "id"
    assert result.confidence == pytest.approx([1, 1, 2 / 3, 1, 0]) and result.optimal
    assert result.clusters["pivot"].tolist() == zarr.open(store, mode="r")["clusters/pivot"][...].tolist()
    assert result.experts["groups"].to_dict() == dict.fromkeys("abc", 2)


@pytest.mark.parametrize(
    ("store", "key", "how"),
    [
        *[("format-1.zarr", "images/a/0/c/0/0", how) for how in ("missing", "empty", "short", "zeroed")],
        *[("format-1.zarr", "images/a/zarr.json", how) for how in ("missing", "empty")],
        *[("format-1-clustering.zarr", "labels/c/0", how) for how in ("missing", "zeroed")],
        ("format-1-clustering.zarr", "zarr.json", "empty"),
        ("format-1.zarr", "zarr.json", "empty"),
    ],
)
def test_damage_to_format_1_is_seen_without_checksums(tmp_path, store, key, how):
    DAMAGES[how](shutil.copytree(STORES / store, tmp_path / store) / key)
    ran = invoke("export", tmp_path / store, tmp_path / "dest", *["--format", "npy"] * ("clustering" not in store))
    assert ran.exit_code == 1 and "is damaged" in ran.output and key.partition("/c/")[0] in ran.output


def test_a_store_that_the_last_release_of_format_1_made_is_scored_exported_and_resumed(tmp_path):
    archive = subprocess.run(["git", "archive", FORMAT_1, "consensus_dask"], cwd=STORES.parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("it needs the project's git history")
    subprocess.run(["tar", "--extract", "--directory", tmp_path], input=archive.stdout, check=True)
    pattern, old, new = small_corpus(tmp_path / "in", ["a", "CON"]), tmp_path / "old.zarr", tmp_path / "new.zarr"
    command = [sys.executable, COMMAND, "fuse", pattern, old, "--method", "vote"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True, capture_output=True)
    assert zarr.open_group(old).attrs["consensus_dask"]["format"] == 1
    cd.fuse_corpus(pattern, new, method="vote")
    assert invoke("evaluate", old, "--json").output == invoke("evaluate", new, "--json").output
    invoke("export", old, tmp_path / "from old"), invoke("export", new, tmp_path / "from new")
    assert visible(tmp_path / "from old/masks") == visible(tmp_path / "from new/masks") != {}
    assert invoke("report", old, tmp_path / "page.html").exit_code == 0
    assert "another version" in invoke("fuse", pattern, old, "--method", "vote").output
    assert contents(new).items() <= contents(old).items() and list(cd.open_results(old)) == ["CON", "a"]


def test_format_2_holds_evidence_for_k_and_names():
    result = cd.open_results(STORES / "format-2-evidence.zarr")
    assert result.by_k["score"].idxmax() == 2 and result.heat_map(1)[1].tolist() == [0] * 4
    assert result.second_best.tolist() == [1, 1, 0, -1] and result.margin.min() > 0
    named = cd.open_results(STORES / "format-2-names.zarr")
    assert named.items["name"].tolist() == list("BBTT") and named.confusion[2].tolist() == [[1, 0], [0.5, 0.5]]


def test_format_2_holds_a_model_for_new_rows():
    result = cd.open_results(STORES / "format-2-model.zarr")
    found = result.predict(pd.DataFrame({"y": [0.4, 9.1, 50], "x": [0.1, 9.4, 50]}))
    assert found["label"].tolist() == [0, 1, 1] and found["unfamiliar"].tolist() == [False, False, True]
