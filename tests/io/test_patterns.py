"""Patterns mean what they mean in a shell."""

import glob
import tempfile
from pathlib import Path

import pytest
from helpers import disc, invoke, save
from hypothesis import given, settings
from hypothesis import strategies as st

import consensus_dask as cd
from consensus_dask.io.corpus.patterns import matches

FOLDERS = st.lists(st.sampled_from(["a", "b1", "b2", "ab", ".h"]), max_size=3)
PATHS = st.tuples(FOLDERS, st.sampled_from(["a.png", "b1.png", "b2.tif", "c-1.png"]))
PARTS = st.lists(st.sampled_from(["*", "**", "?", "a", "b?", "b[12]", "[!b]*", "[a-b]*", "a**"]), max_size=3)
NAMES = st.sampled_from(["*.png", "?.png", "b[0-9].*", "*[!1].png", "c[-x]1.png"])


@settings(max_examples=150)
@given(st.lists(PATHS, min_size=4, max_size=12), PARTS, NAMES)
def test_a_pattern_finds_what_glob_finds(paths, parts, name):
    with tempfile.TemporaryDirectory() as root:
        for folders, last in paths:
            Path(root, *folders).mkdir(parents=True, exist_ok=True)
            Path(root, *folders, last).touch()
        pattern = "/".join([root, *parts, name])
        assert sorted(match.url for match in matches(pattern)) == sorted(set(glob.glob(pattern, recursive=True)))  # noqa: PTH207


def write(folder, *paths):
    for path in paths:
        save(folder / path, disc(3, (8, 8), 16))


def test_real_names_with_brackets_mean_themselves(tmp_path):
    root = tmp_path / "scans [2024]"
    write(root, "ann/set [a]/x [1].png", "bob/set [a]/x [1].png", "bob/set a/y [1].png")
    write(tmp_path / "scans 2", "cy/set [a]/x [1].png")
    results = cd.fuse_corpus(root / "{expert}/set [a]/{image} [1].png", root / "out.zarr")
    assert list(results) == ["x"] and results.experts.index.tolist() == ["ann", "bob"]
    (root / "list.csv").write_text("image,expert,path\nx,ann,ann/set [a]/x [1].png\n")
    assert list(cd.fuse_corpus(root / "list.csv", root / "listed.zarr")) == ["x"]
    assert cd.export(results, root / "fused").masks == 1 and not cd.evaluate(results, root / "fused/masks").failures


def test_two_stars_span_any_depth_and_follow_no_loop(tmp_path):
    write(tmp_path / "in", "ann/x.png", "bob/x.png", "lab/2024/ann/y.png", "lab/2024/bob/y.png")
    (tmp_path / "in/lab/again").symlink_to(tmp_path / "in")
    results = cd.fuse_corpus(tmp_path / "in/**/{expert}/{image}.png", tmp_path / "in/out.zarr")
    assert results.images["experts"].to_dict() == {"x": 2, "y": 2}


@pytest.mark.parametrize(
    "path",
    [
        "bob/masks/y_mask.tif",
        "bob/masks/y_mask.jpg",
        "bob/masks/y-mask.png",
        "bob/masks/y_msk.png",
        "bob/masks/y_mask (1).png",
        "bob/masks/redone/y_mask.png",
        "cy/mask/x_mask.png",
        "cy/x_mask.png",
    ],
)
def test_a_file_that_nearly_matches_is_mentioned(path, tmp_path):
    write(tmp_path / "in", "ann/masks/x_mask.png", "bob/masks/x_mask.png", path)
    ran = invoke("fuse", tmp_path / "in/{expert}/masks/{image}_mask.png", tmp_path / "out.zarr")
    named = ran.output.partition("nearly match")[2].partition("\n")[0].rpartition("/in/")[2]
    assert ran.exit_code == 0 and named.count("/") and path.startswith(named)


def test_photographs_notes_and_exports_are_not_mentioned(tmp_path):
    write(tmp_path, "ann/x_mask.png", "ann/x.png", "ann/x.jpg", "bob/x_mask.png")
    (tmp_path / "bob/x_mask.json").write_text("{}")
    command = "fuse", tmp_path / "{expert}/{image}_mask.png", tmp_path / "out.zarr"
    invoke(*command), invoke("export", tmp_path / "out.zarr", tmp_path / "fused")
    assert "nearly" not in invoke(*command).output


@pytest.mark.parametrize(
    ("pattern", "fitting", "other", "is_near"),
    [
        ("{expert}/{image}.png", "b/case.01.png", "b/case.02.tif", True),
        ("rater_{expert}/{image}.png", "rater_a/x.png", "rater-c/x.png", True),
        ("{expert}/{image}_v?.png", "a/1_v1.png", "a/2_v1.tif", True),
        ("{expert}/{image}_v[12].png", "a/1_v1.png", "a/1_v3.png", False),
        ("{image}/{expert}/mask.png", "1/a/mask.png", "3/mask.png", True),
        ("{image}_{expert}.png", "1_a.png", "1.jpg", False),
        ("{expert}/{image}_seg.png", "a/case_1_seg.png", "a/case_1_img.png", False),
        ("{expert}/{image}_gt.png", "a/right_1_gt.png", "a/right_1.png", False),
        ("*/scans [2024]/{image}.png", "x/scans [2024]/1.png", "y/scans 2/1.png", True),
    ],
)
def test_near_matches_are_told_from_other_files(pattern, fitting, other, is_near, tmp_path):
    write(tmp_path, fitting, other)
    near = []
    assert [match.url for match in matches(f"{tmp_path}/{pattern}", near.append)] == [f"{tmp_path}/{fitting}"]
    assert bool(near) == is_near
