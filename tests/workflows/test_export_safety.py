"""An export touches only what exports wrote."""

import shutil
from itertools import count

import numpy as np
import pytest
import zarr
from dying import dies
from helpers import contents, invoke, save, small_corpus, visible

import consensus_dask as cd


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pattern(tmp_path):
    cd.fuse_corpus(pattern := small_corpus(tmp_path / "in"), "out.zarr", method="vote")
    return pattern


def export(dest="dest", *options, store="out.zarr"):
    return invoke("export", store, dest, "--overwrite", *options)


@pytest.mark.parametrize("dest", [".", "link", "masks/..", "other", "masks/scan.zarr/ann"])
def test_a_folder_that_holds_the_inputs_is_refused_by_any_spelling(tmp_path, dest):
    for expert in ("ann", "bob"):
        zarr.create_array(f"masks/scan.zarr/{expert}", data=np.eye(3, dtype=int))
    cd.fuse_corpus("masks/scan.zarr/{expert}", "out.zarr", method="vote")
    (tmp_path / "link").symlink_to(".")
    (tmp_path / "other").mkdir()
    (tmp_path / "other/masks").symlink_to("../masks")
    before = contents(tmp_path / "masks")
    ran = export(dest)
    assert ran.exit_code == 1 and "is an input" in ran.output and contents(tmp_path / "masks") == before


def test_a_store_is_never_replaced_by_its_own_export(tmp_path):
    cd.fuse_corpus(small_corpus(tmp_path / "in"), "dest/masks/a.zarr/deeper.zarr", method="vote")
    ran = export("dest", "--format", "zarr", store="dest/masks/a.zarr/deeper.zarr")
    assert "the store" in ran.output and len(cd.open_results("dest/masks/a.zarr/deeper.zarr")) == 3


@pytest.mark.parametrize(("mask_format", "part"), [("png", ""), ("zarr", "/c/0/0"), ("ome.zarr", "/0/c/0/0")])
def test_out_of_date_files_go_and_edited_and_foreign_ones_stay(tmp_path, mask_format, part):
    cd.fuse_corpus(pattern := small_corpus(tmp_path / "in", "abcd"), "out.zarr", method="vote")
    export("dest", "--format", mask_format)
    mine = [f"masks/c.{mask_format}{part}", f"masks/d.{mask_format}{part}", "masks/notes.txt", "experts.csv"]
    for key in mine:
        (tmp_path / "dest" / key).write_text("mine")
    small_corpus(tmp_path / "in", "abcd", seed=1)
    cd.fuse_corpus(pattern, "out.zarr", method="vote", exclude=["b", "d"])
    export("clean", "--format", mask_format)
    for _ in range(2):
        ran, now = export("dest", "--format", mask_format), visible(tmp_path / "dest")
        assert ran.exit_code == 0 and "Left 3 files alone" in ran.output and all(now[key] == b"mine" for key in mine)
        assert not (tmp_path / f"dest/masks/b.{mask_format}").exists()
        key = f"masks/a.{mask_format}{part}"
        assert now[key] == visible(tmp_path / "clean")[key]


def test_a_file_that_no_export_wrote_is_in_the_way_unless_it_is_the_same(pattern, tmp_path):
    export()
    (tmp_path / "dest/.consensus-dask-export.json").unlink()
    save(tmp_path / "dest/masks/b.png", [[9]])
    before = visible(tmp_path / "dest")
    ran = export()
    assert ran.exit_code == 1 and "Wrote 2 masks" in ran.output and "b.png exists, and no export wrote it" in ran.output
    assert visible(tmp_path / "dest") == before


def test_other_formats_and_other_corpora_stay_while_they_are_current(pattern, tmp_path):
    cd.fuse_corpus(small_corpus(tmp_path / "more", "x"), "more.zarr", method="vote")
    export("dest", "--format", "npy"), export("dest", store="more.zarr")
    small_corpus(tmp_path / "in", "a", seed=1)
    cd.fuse_corpus(pattern, "out.zarr", method="vote")
    assert "Removed 1 out-of-date file" in export().output
    assert set(contents(tmp_path / "dest/masks")) == {"a.png", "b.png", "c.png", "b.npy", "c.npy", "x.png"}


def test_a_list_cannot_lead_an_export_out_of_its_folder(pattern, tmp_path):
    export()
    shutil.copy("dest/masks/a.png", "mine.png")
    listing = tmp_path / "dest/.consensus-dask-export.json"
    listing.write_text(listing.read_text().replace("masks/a.png", "../mine.png"))
    cd.fuse_corpus(pattern, "out.zarr", method="vote", exclude="a")
    assert export().exit_code == 0 and (tmp_path / "mine.png").exists()


@pytest.mark.parametrize("mask_format", ["png", "ome.zarr"])
def test_whenever_an_export_dies_the_next_knows_its_files(tmp_path, mask_format):
    for seed in range(3):
        cd.fuse_corpus(small_corpus(tmp_path / "in", "ab"[: 2 - bool(seed)], seed), f"{seed}.zarr", method="vote")
        for path in tmp_path.glob("in/*/b.png"):
            path.unlink()
    export("clean", "--format", mask_format, store="2.zarr")
    export("dest", "--format", mask_format, store="0.zarr")
    shutil.copytree("dest", "first")
    for step in count(1):
        shutil.rmtree("dest")
        shutil.copytree("first", "dest")
        if not dies(step, "export", tmp_path / "1.zarr", tmp_path / "dest", "--overwrite", "--format", mask_format):
            break
        assert export("dest", "--format", mask_format, store="2.zarr").exit_code == 0
        assert contents(tmp_path / "dest") == contents(tmp_path / "clean"), step
    assert step > 10


@pytest.mark.parametrize(("source", "dest"), [("in/{expert}/{image}.png", "in"), ("in/{expert}/{image}.png", "link")])
def test_the_consensus_never_comes_back_as_an_expert(pattern, tmp_path, source, dest):
    (tmp_path / "link").symlink_to("in")
    assert export(dest).exit_code == 0
    save(tmp_path / "in/masks/a.png", np.ones((12, 12), np.uint8))
    for store, spelled in [("out.zarr", source), ("new.zarr", source.replace("in/", "link/"))]:
        assert list(cd.fuse_corpus(spelled, store, method="vote").experts.index) == ["ann", "bob", "cy"]


def test_neither_does_a_coco_file_or_the_store_itself(pattern, tmp_path):
    export("coco", "--format", "coco")
    shutil.copy("coco/masks.json", "coco/ann.json")
    assert list(cd.fuse_corpus("coco/{expert}.json", "coco.zarr").experts.index) == ["ann"]
    zarr.create_array("arrays/ann.zarr", data=np.eye(3, dtype=int))
    for _ in range(2):
        assert list(cd.fuse_corpus("arrays/{expert}.zarr", "arrays/all.zarr", method="vote").experts.index) == ["ann"]


def test_several_exports_can_be_fused_on_purpose(pattern):
    export("teams/one"), export("teams/two")
    assert list(cd.fuse_corpus("teams/{expert}/masks/{image}.png", "both.zarr").experts.index) == ["one", "two"]


def test_one_file_of_labels_is_replaced_only_while_it_is_as_exported(tmp_path):
    for labels in ("1,1\n1,1\n2,2", "1,1\n2,2\n2,2"):
        (tmp_path / "t.csv").write_text(f"a,b\n{labels}\n")
        invoke("combine", "t.csv", "out.zarr")
        assert export("labels.csv").exit_code == 0
    assert (tmp_path / "labels.csv").read_text() == (
        "item,label,confidence,second_best,margin\n0,0,1.0,-1,1.0\n1,1,1.0,-1,1.0\n2,1,1.0,-1,1.0\n"
    )
    for name in ("labels.csv", "thesis.csv"):
        (tmp_path / name).write_text("mine")
        assert export(name).exit_code == 1 and (tmp_path / name).read_text() == "mine"


def test_an_edited_export_stays_no_expert_after_its_list_is_damaged(tmp_path):
    for expert in ("ann", "bob"):
        save(tmp_path / f"work/{expert}/masks/a.png", np.eye(4, dtype=np.uint8))
    cd.fuse_corpus(pattern := "work/{expert}/masks/{image}.png", "out.zarr", method="vote")
    export("work/fused")
    save(tmp_path / "work/fused/masks/a.png", np.ones((4, 4), np.uint8))
    (tmp_path / "work/fused/.consensus-dask-export.json").write_bytes(b"")
    assert export("work/fused").exit_code == 1
    assert cd.fuse_corpus(pattern, "out.zarr", method="vote").experts.index.tolist() == ["ann", "bob"]


def test_a_current_file_stays_when_only_the_photographs_are_new(tmp_path, pattern):
    export("dest", "--format", "coco")
    cd.fuse_corpus(pattern, "out.zarr", method="vote", images="in/ann")
    assert export().exit_code == 0 and (tmp_path / "dest/masks.json").exists()


def test_images_that_failed_are_named(tmp_path, pattern):
    (tmp_path / "in/bob/b.png").write_bytes(b"")
    invoke("fuse", pattern, "out.zarr", "--method", "vote")
    assert "No mask for 1 image on which fuse failed: b." in export().output
