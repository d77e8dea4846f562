import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from helpers import cells, contents, run, save, scaled, write_corpus
from ome_zarr_models.v05.image_label import ImageLabel

import consensus_dask as cd


@pytest.fixture
def pattern(tmp_path):
    return write_corpus(tmp_path / "masks")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def written(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("images/*/zarr.json")}


@pytest.mark.parametrize("method", ["median", "staple"])
def test_the_store_holds_what_fuse_returns(pattern, out, method):
    results = cd.fuse_corpus(pattern, out, method=method)
    stored = cd.open_results(out)["1"]
    direct = cd.fuse(
        dict(zip(["careful", "steady", "splitter", "lumper", "hasty"], cells(1), strict=True)), method=method
    )
    assert list(results) == ["0", "1", "2"] and "1" in results and "3" not in results and results.finished
    assert np.array_equal(stored.labels, direct.labels) and np.array_equal(stored.confidence, direct.confidence)
    assert stored.experts.equals(direct.experts.sort_index()) and stored.dispute == direct.dispute
    assert method == "median" or np.array_equal(stored.confusion, direct.confusion[np.argsort(direct.experts.index)])
    if method == "median":
        pooled = np.mean([result.experts["fineness"] for result in results.values()], axis=0)
    else:
        drawn = np.sum([np.count_nonzero(cells(image), axis=(1, 2)) for image in range(3)], axis=0)
        there = sum(np.count_nonzero(result.labels) for result in results.values())
        pooled = ((drawn - there) / (drawn + there))[np.argsort(direct.experts.index)]
    assert results.experts["fineness"].tolist() == pytest.approx(pooled)


def test_plain_zarr_reads_it_and_it_is_valid_ome_zarr(pattern, out):
    results, root = cd.fuse_corpus(pattern, out), zarr.open_group(out, mode="r")
    header, image = root.attrs["consensus_dask"], root["images/0"]
    assert (header["format"], header["options"]["kind"], header["inputs"]["source"]) == (2, "segments", pattern)
    assert sorted(root["images"].group_keys()) == ["0", "1", "2"] and np.array_equal(image["0"], results["0"].labels)
    assert image.attrs["consensus_dask"]["optimal"] and image.attrs["consensus_dask"]["converged"]
    assert ImageLabel.from_zarr(image).ome_attributes.version == "0.5"


def test_a_later_format_is_refused(pattern, out):
    cd.fuse_corpus(pattern, out)
    (out / "zarr.json").write_text((out / "zarr.json").read_text().replace('"format": 2', '"format": 99'))
    with pytest.raises(cd.InputError, match="format 99"):
        cd.open_results(out)


def test_a_pyramid_invents_no_label(tmp_path, out):
    save(tmp_path / "in/a.png", scaled(np.uint8(np.eye(30) * 4), 71))
    cd.fuse_corpus(tmp_path / "in/{expert}.png", out)
    group = zarr.open_group(out / "images/in", mode="r")
    levels = ImageLabel.from_zarr(group).ome_attributes.multiscales[0].datasets
    assert [np.unique(group[level.path]).tolist() for level in levels] == [[0, 4]] * 3


def test_names_stay_text(tmp_path, out):
    names = ["zarr.json.png", "__x.png", "a%2F b..png", "größe\\[red].png", "x.\n.png"]
    for name in names:
        save(tmp_path / "in/ann" / name, [[0, 1]])
    results = cd.fuse_corpus(tmp_path / "in/{expert}/{image}.png", out, kind="classes")
    assert sorted(results) == sorted(name.removesuffix(".png") for name in names)
    assert all(result.labels.tolist() == [[0, 1]] for result in results.values())
    assert len(list(zarr.open_group(out / "images", mode="r").group_keys())) == len(names)


def test_a_resume_redoes_only_what_changed(tmp_path, pattern, out):
    cd.fuse_corpus(pattern, out)
    before = written(out)
    save(tmp_path / "masks/hasty/1.png", cells(5)[0])
    (tmp_path / "masks/hasty/2.png").unlink()
    cd.fuse_corpus(pattern, out)
    assert [name for name, when in sorted(written(out).items()) if when != before[name]] == ["1", "2"]
    cd.fuse_corpus(pattern, tmp_path / "clean.zarr")
    assert contents(out) == contents(tmp_path / "clean.zarr")


def test_a_result_whose_inputs_are_gone_is_kept_but_left_out(tmp_path, pattern, out):
    cd.fuse_corpus(pattern, out)
    for path in tmp_path.glob("masks/*/1.png"):
        path.unlink()
    results = cd.fuse_corpus(pattern, out)
    assert list(results) == ["0", "2"] and "1" not in results and (out / "images/1/0/c").exists()


def test_other_options_need_overwrite_which_removes_only_results(pattern, out):
    cd.fuse_corpus(pattern, out)
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(cd.InputError, match="method 'median', not 'fbes'"):
        cd.fuse_corpus(pattern, out, method="fbes")
    assert contents(out) == before
    assert cd.fuse_corpus(pattern, out, method="fbes", overwrite=True)["0"].method == "fbes"
    assert (out / "notes.txt").read_text() == "mine"


def test_a_kind_decided_from_one_expert_does_not_bind_later_ones(tmp_path, out):
    pattern = tmp_path / "in/{expert}.png"
    save(tmp_path / "in/a.png", cells()[0])
    assert cd.fuse_corpus(pattern, out).options["kind"] == "classes"
    save(tmp_path / "in/b.png", cells()[1])
    with pytest.raises(cd.InputError, match="kind 'classes', not 'segments'"):
        cd.fuse_corpus(pattern, out)


def test_what_is_not_our_store_is_never_touched(tmp_path, pattern):
    zarr.create_group(tmp_path / "theirs.zarr").create_array("images", data=np.ones(3))
    (tmp_path / "file").write_text("text")
    before = contents(tmp_path)
    for name in ("theirs.zarr", "masks", "file"):
        with pytest.raises(cd.InputError, match="not a consensus-dask store"):
            cd.fuse_corpus(pattern, tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before


def test_a_second_run_on_the_same_store_is_refused(pattern, out):
    def start_another(*_):
        with pytest.raises(cd.InputError, match="another run"):
            cd.fuse_corpus(pattern, out, overwrite=True)

    assert len(cd.fuse_corpus(pattern, out, progress=start_another)) == 3


def test_bad_images_fail_alone_and_are_tried_again(tmp_path, pattern, out):
    cut = tmp_path / "masks/steady/0.png"
    whole = cut.read_bytes()
    cut.write_bytes(whole[:200])
    save(tmp_path / "masks/hasty/2.png", [[1]])
    ran = run("fuse", pattern, out)
    results = cd.open_results(out)
    assert ran.returncode == 1 and "Traceback" not in ran.stderr and list(results) == ["1"]
    assert (
        "steady/0.png: it can't be read" in results.failures["0"] and "hasty/2.png is (1, 1)" in results.failures["2"]
    )
    assert all(cause in ran.stdout for cause in results.failures.values())
    cut.write_bytes(whole)
    with pytest.warns(UserWarning, match="failed"):
        assert list(cd.fuse_corpus(pattern, out)) == ["0", "1"]


def test_an_adaptive_cluster_starts_its_first_worker(pattern, out):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        assert len(cd.fuse_corpus(pattern, out)) == 3
