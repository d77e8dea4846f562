"""Damage to a store is named, never handed out, and mended by the next run."""

import shutil
import time

import dask.array as da
import numpy as np
import pytest
import zarr
from helpers import DAMAGES, contents, invoke, small_corpus, until, visible

import consensus_dask as cd
from consensus_dask.io.zarr_arrays import NewArray, write_arrays


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def fusing(tmp_path, out):
    """The command that made the store."""
    command = ("fuse", small_corpus(tmp_path / "in"), out, "--method", "vote")
    assert invoke(*command).exit_code == 0
    return command


@pytest.fixture
def combining(tmp_path, out):
    (tmp_path / "t.csv").write_text("id,a,b\nx,1,1\ny,1,1\nz,2,2\n")
    command = ("combine", tmp_path / "t.csv", out, "--coassociation")
    assert invoke(*command).exit_code == 0
    return command


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("key", ["zarr.json", "0/zarr.json", "0/c/0/0"])
@pytest.mark.parametrize("reader", ["export", "evaluate", "open_results", "verify"])
def test_a_reader_names_the_file_and_the_next_fuse_redoes_that_image_alone(fusing, out, tmp_path, reader, key, how):
    clean = contents(out)
    DAMAGES[how](out / "images/b" / key)
    if reader == "open_results":
        with pytest.raises(cd.InputError, match=f"image b is damaged: .*images/b/{key}"):
            dict(cd.open_results(out))
        assert cd.open_results(out)["c"].labels.any()
    elif reader != "verify":
        ran = invoke(reader, out, *[tmp_path / "dest"] * (reader == "export"))
        assert ran.exit_code == 1 and f"images/b/{key}" in ran.output and not (tmp_path / "dest/masks/b.png").exists()
    ran = invoke(*fusing, *["--verify"] * (reader == "verify"))
    assert "Fused 1 image, 2 already finished" in ran.output and contents(out) == clean


def test_a_plain_resume_of_a_finished_store_reads_no_array_until_a_reader_has_met_damage(fusing, out):
    (out / "images/b/confidence/c/0/0").unlink()
    assert "3 already finished" in invoke(*fusing).output
    ran = invoke("report", out, out.with_name("page.html"))
    assert ran.exit_code == 1 and "confidence/c/0/0 is missing" in ran.output
    assert "Fused 1 image" in invoke(*fusing).output


def test_an_image_whose_whole_group_is_gone_is_missed_by_nobody(fusing, out):
    shutil.rmtree(out / "images/b")
    results = cd.open_results(out)
    assert list(results) == ["a", "b", "c"] and "is missing" in results.failures["b"] and "damaged" in repr(results)
    with pytest.raises(cd.InputError, match="image b is damaged"):
        _ = results.experts


def test_a_record_of_another_image_is_not_believed(fusing, out):
    shutil.copytree(out / "images/a", out / "images/b", dirs_exist_ok=True)
    with pytest.raises(cd.InputError, match="another run or image"):
        cd.open_results(out)["b"]


def test_a_resume_checks_what_an_unfinished_run_wrote(tmp_path, out):
    def stop(done, _):
        if done == 2:
            raise KeyboardInterrupt

    pattern = small_corpus(tmp_path / "in")
    with pytest.raises(KeyboardInterrupt):
        cd.fuse_corpus(pattern, out, method="vote", progress=stop)
    DAMAGES["zeroed"](out / "images/a/0/c/0/0")
    for store in (out, tmp_path / "clean.zarr"):
        cd.fuse_corpus(pattern, store, method="vote")
    assert contents(out) == contents(tmp_path / "clean.zarr")


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("key", ["zarr.json", "images/zarr.json"])
def test_a_lost_header_or_index_costs_no_result(fusing, out, key, how):
    clean = contents(out)
    DAMAGES[how](out / key)
    with pytest.raises(cd.InputError, match=f"damaged: .*out.zarr/{key}"):
        list(cd.open_results(out))
    assert "was made with method" in invoke(*fusing[:-1], "staple").output
    assert "3 already finished" in invoke(*fusing).output and contents(out) == clean


def test_the_results_outlive_both_copies_of_the_header(fusing, out):
    clean = contents(out)
    for key in ("zarr.json", "images/zarr.json"):
        DAMAGES["zeroed"](out / key)
    assert "3 already finished" in invoke(*fusing).output and contents(out) == clean


def test_attributes_that_a_user_adds_are_no_damage(fusing, out):
    zarr.open_group(out / "images/a").attrs["note"] = "looked at"
    with pytest.warns(UserWarning, match="onsolidated"):
        zarr.consolidate_metadata(out)
    assert cd.open_results(out)["a"].labels.any() and len(cd.open_results(out).images) == 3


@pytest.mark.parametrize("key", ["zarr.json", "0/c/0/0"])
@pytest.mark.parametrize("mask_format", ["png", "coco"])
def test_damage_costs_no_file_of_an_earlier_export(fusing, out, tmp_path, key, mask_format):
    invoke(*(exporting := ("export", out, tmp_path / "dest", "--overwrite", "--format", mask_format)))
    before = visible(tmp_path / "dest")
    (out / "images/b" / key).unlink()
    assert invoke(*exporting).exit_code == 1 and visible(tmp_path / "dest") == before


def test_a_lost_chunk_of_a_huge_image_is_not_read_as_zeros(tmp_path, out):
    mask = zarr.create_array(tmp_path / "in/a.zarr", shape=(6_000, 6_000), chunks=(2_000, 2_000), dtype="u1")
    mask[100:3_000, 300:3_500] = 1
    results = cd.fuse_corpus(tmp_path / "in/{expert}.zarr", out, method="vote")
    assert results["in"].labels.sum().compute() == 2_900 * 3_200
    (out / "images/in/0/c/1/1").unlink()
    with pytest.raises(cd.InputError, match="0/c/1/1 is missing"):
        results["in"].labels.sum().compute()
    ran = invoke("export", out, tmp_path / "dest", "--workers", 1)
    assert ran.exit_code == 1 and "0/c/1/1 is missing" in ran.output and not contents(tmp_path / "dest/masks")


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_block_that_fails_is_reported_only_when_no_other_is_under_way(request, tmp_path, on_cluster):
    def block(values):
        if values[0] == 0:
            until((tmp_path / "begun").exists)
            raise cd.InputError("a bad block")
        (tmp_path / "begun").touch()
        time.sleep(0.5)
        (tmp_path / "ended").touch()
        return values

    if on_cluster:
        request.getfixturevalue("client")
    values = da.arange(2, chunks=1).map_blocks(block, meta=np.empty(0, int))
    with pytest.raises(cd.InputError, match="a bad block"):
        write_arrays(str(tmp_path / "array"), {"": NewArray(values, 1)})
    assert (tmp_path / "ended").exists()


@pytest.mark.parametrize("how", DAMAGES)
@pytest.mark.parametrize("key", ["zarr.json", "labels/c/0", "ids/c/0", "clusters/size/zarr.json"])
def test_a_damaged_clustering_is_an_error_and_is_redone(combining, out, key, how):
    clean = contents(out)
    DAMAGES[how](out / key)
    ran = invoke("export", out, out.with_name("labels.csv"))
    assert ran.exit_code == 1 and f"out.zarr/{key}" in ran.output and not out.with_name("labels.csv").exists()
    assert invoke(*combining).exit_code == 0 and contents(out) == clean


def test_the_same_command_mends_a_coassociation_matrix(combining, out):
    (out / "coassociation/c/0/0").unlink()
    invoke(*combining)
    assert np.array_equal(zarr.open_array(out / "coassociation"), [[1, 1, 0], [1, 1, 0], [0, 0, 1]])


def test_a_store_that_is_gone_is_not_made_anew_by_a_note(fusing, out):
    results = cd.open_results(out)
    out.rename(out.with_name("elsewhere"))
    with pytest.raises(cd.Stopped, match="is gone"):
        results["a"]
    assert not out.exists()
