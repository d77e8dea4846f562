"""A result goes only when its replacement is whole, and trouble with the inputs costs none."""

import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from dying import dies
from fsspec.implementations.memory import MemoryFileSystem
from helpers import COMMAND, contents, invoke, save, small_corpus

import consensus_dask as cd
from consensus_dask.workflows.fusing import image_worker


@pytest.fixture
def pattern(tmp_path):
    return small_corpus(tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def manifest(tmp_path, pattern):
    rows = [f"{path.stem},{path.parent.name},{path}" for path in sorted(tmp_path.glob("in/*/*.png"))]
    (tmp_path / "list.csv").write_text("\n".join(["image,expert,path", *rows]))
    return tmp_path / "list.csv"


def fuse(source, out, *options):
    return invoke("fuse", source, out, "--method", "vote", *options)


def results_of(out):
    return {key: content for key, content in contents(out / "images").items() if key != "zarr.json"}


def test_whenever_a_run_dies_an_image_has_its_old_result_or_its_new_one(tmp_path, out):
    old = cd.fuse_corpus(pattern := small_corpus(tmp_path / "in", "a"), tmp_path / "old.zarr", method="vote")["a"]
    small_corpus(tmp_path / "in", "a", seed=1)
    new, seen = cd.fuse_corpus(pattern, tmp_path / "new.zarr", method="vote")["a"], []
    for step in count(1):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old.zarr", out)
        if not dies(step, "fuse", pattern, out, "--method", "vote"):
            break
        [found] = cd.open_results(out).values()
        seen.append(np.array_equal(found.labels, new.labels))
        right = new if seen[-1] else old
        assert np.array_equal(found.labels, right.labels) and np.array_equal(found.confidence, right.confidence)
        assert fuse(pattern, out).exit_code == 0 and contents(out) == contents(tmp_path / "new.zarr")
    assert seen == sorted(seen) and seen.count(False) > 5 < seen.count(True)


def test_whenever_a_run_dies_a_clustering_is_the_old_one_or_the_new_one(tmp_path, out):
    (table := tmp_path / "t.csv").write_text("id,a,b\nx,1,1\ny,1,1\nz,2,2\n")
    invoke("combine", table, tmp_path / "old.zarr")
    table.write_text("a,b\n1,1\n2,2\n2,2\n2,2\n")
    invoke("combine", table, tmp_path / "new.zarr")
    for step in count(1, 2):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(tmp_path / "old.zarr", out)
        if not dies(step, "combine", table, out):
            break
        found = cd.open_results(out)
        assert found.labels.tolist() == ([0, 1, 1, 1] if found.ids is None else [0, 0, 1])
        assert invoke("combine", table, out).exit_code == 0 and contents(out) == contents(tmp_path / "new.zarr")
    assert step > 30


def test_whenever_an_overwriting_run_dies_the_store_holds_one_methods_results(tmp_path, out):
    pattern = small_corpus(tmp_path / "in", "a")
    right = {method: cd.fuse_corpus(pattern, tmp_path / method, method=method)["a"] for method in ("staple", "vote")}
    for step in count(1, 2):
        cd.fuse_corpus(pattern, out, method="staple", overwrite=True)
        if not dies(step, "fuse", pattern, out, "--method", "vote", "--overwrite"):
            break
        if "options" in zarr.open_group(out).attrs["consensus_dask"]:
            assert all(
                np.array_equal(one.confusion, right[one.method].confusion) for one in cd.open_results(out).values()
            )
        assert fuse(pattern, out, *["--overwrite"] * (step == 1)).exit_code == 0
        assert contents(out) == contents(tmp_path / "vote")


@pytest.mark.parametrize("trouble", ["unreadable", "missing"])
def test_a_failed_image_keeps_its_arrays_which_count_again_with_their_inputs(tmp_path, manifest, out, trouble):
    fuse(manifest, out)
    before, chunk, mask = results_of(out), out / "images/b/0/c/0/0", tmp_path / "in/bob/b.png"
    written, content = chunk.stat().st_mtime_ns, mask.read_bytes()
    mask.unlink() if trouble == "missing" else mask.write_bytes(b"junk")
    for _ in range(2):
        assert fuse(manifest, out).exit_code == 1 and list(cd.open_results(out).failures) == ["b"]
    invoke("export", out, tmp_path / "dest")
    assert list(cd.open_results(out)) == ["a", "c"] and not (tmp_path / "dest/masks/b.png").exists()
    mask.write_bytes(content)
    assert "3 already finished" in fuse(manifest, out).output
    assert results_of(out) == before and chunk.stat().st_mtime_ns == written


@pytest.mark.parametrize("options", [(), ("--verify",)])
@pytest.mark.parametrize("gone", ["in", "in/bob"])
@pytest.mark.parametrize("source", ["pattern", "manifest"])
def test_a_disk_that_is_gone_stops_the_run_and_changes_nothing(tmp_path, out, source, gone, options, request):
    fuse(source := request.getfixturevalue(source), out)
    before = contents(out)
    (tmp_path / gone).rename(tmp_path / "away")
    (tmp_path / gone).mkdir()
    ran = fuse(source, out, *options)
    assert ran.exit_code == 1 and str(tmp_path / gone) in ran.output and contents(out) == before


@pytest.mark.parametrize("source", ["pattern", "manifest"])
def test_an_expert_who_has_left_is_dropped_on_request(tmp_path, out, source, request):
    fuse(source := request.getfixturevalue(source), out)
    shutil.rmtree(tmp_path / "in/bob")
    assert "--exclude" in fuse(source, out).output
    for _ in range(2):
        assert fuse(source, out, "--exclude", "bob").exit_code == 0
        assert list(cd.open_results(out).experts.index) == ["ann", "cy"]


def test_a_disk_that_goes_in_mid_run_fails_no_image(tmp_path, pattern, out):
    with pytest.raises(cd.Stopped, match="all files of the expert bob are missing"):
        cd.fuse_corpus(pattern, out, method="vote", progress=lambda *_: shutil.rmtree(tmp_path / "in/bob"))
    assert list(cd.open_results(out)) == ["a"] and not cd.open_results(out).failures


@pytest.mark.parametrize("kind", [(), ("--kind", "segments"), ("--kind", "classes")])
def test_overwrite_clears_nothing_until_the_inputs_have_been_read(tmp_path, pattern, out, kind):
    fuse(pattern, out)
    before = contents(out)
    for path in tmp_path.glob("in/*/*.png"):
        path.write_text("a pointer to a file that was never fetched")
    for source in (pattern, tmp_path / "typo/{expert}/{image}.png"):
        assert invoke("fuse", source, out, "--overwrite", *kind).exit_code == 1 and contents(out) == before


def test_inputs_in_the_store_are_refused_by_any_spelling(tmp_path, pattern, out):
    fuse(pattern, out)
    small_corpus(out / "labels")
    (tmp_path / "link").symlink_to(out / "labels")
    before = contents(out)
    assert "inside the store" in fuse(tmp_path / "link/{expert}/{image}.png", out, "--overwrite").output
    assert contents(out) == before


def test_a_file_that_may_not_be_read_stops_the_run(tmp_path, pattern, out):
    fuse(pattern, out)
    before = contents(out)
    (tmp_path / "in/bob/b.png").chmod(0)
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    ran = subprocess.run(
        [*as_a_user, COMMAND, "fuse", pattern, out, "--method", "vote"], capture_output=True, text=True
    )
    assert ran.returncode == 1 and "b.png can't be read: Permission denied" in ran.stderr and contents(out) == before


def test_only_a_change_of_content_redoes_an_image(tmp_path, out):
    for image in "abc":
        np.save(tmp_path / f"{image}_ann.npy", np.eye(3, dtype=int))
    fuse(pattern := tmp_path / "{image}_{expert}.npy", out)
    (tmp_path / "a_ann.npy").chmod(0o600)
    (tmp_path / "b_ann.npy").touch()
    assert "3 already finished" in fuse(pattern, out).output
    status = (tmp_path / "c_ann.npy").stat()
    np.save(tmp_path / "c_ann.npy", 2 * np.eye(3, dtype=int))
    os.utime(tmp_path / "c_ann.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "Fused 1 image" in fuse(pattern, out).output and cd.open_results(out)["c"].labels.max() == 2


@pytest.mark.parametrize("tag", ["etag", "md5Hash", "generation", "last_modified", "updated", None])
def test_an_object_replaced_by_one_of_the_same_size_is_seen(tmp_path, out, tag):
    class Objects(MemoryFileSystem):
        """Says as little of a file as Azure, GCS or a plain web server may."""

        protocol, cachable = "objects", False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("objects://"))

        def info(self, path, **options):
            info = super().info(path, **options)
            mark = {tag: self.modified(path)} if tag and info["type"] == "file" else {}
            return {key: info[key] for key in ("name", "size", "type")} | mark

    fsspec.register_implementation("objects", Objects, clobber=True)
    for value in (1, 2):
        with Objects().open(f"/{tmp_path.name}/ann.npy", "wb") as stream:
            np.save(stream, value * np.eye(3, dtype=int))
        results = cd.fuse_corpus(f"objects://{tmp_path.name}/{{expert}}.npy", out, method="vote")
        assert [result.labels.max() for result in results.values()] == [value]


@pytest.mark.parametrize(
    ("change", "fails"), [(lambda path: save(path, [[1]]), True), (lambda path: path.chmod(0o600), False)]
)
def test_an_input_that_changes_while_it_is_fused_fails_its_image(tmp_path, pattern, out, monkeypatch, change, fails):
    def read_and_change(image, kind):
        masks = read_image(image, kind)
        change(tmp_path / "in/bob/b.png") if image.name == "b" else None
        return masks

    read_image = image_worker.read_image
    monkeypatch.setattr(image_worker, "read_image", read_and_change)
    ran = invoke("fuse", pattern, out, "--kind", "segments")
    assert ("b.png changed while" in ran.output) == fails == ("b" not in cd.open_results(out))


def test_a_mask_edited_between_two_passes_over_its_tiles_shifts_no_label(tmp_path):
    mask = zarr.create_array(tmp_path / "a.zarr", data=np.tile(np.uint8([0, 1, 1, 2]), (8, 2)), chunks=(4, 4))
    result = cd.fuse([mask], kind="classes")
    mask[:4, :4] = np.tile(np.uint8([2, 1, 1, 0]), (4, 1))
    with pytest.raises(cd.InputError, match="changed between two passes"):
        result.labels.compute()


def test_another_version_never_adds_to_a_store_without_redoing_it(tmp_path, pattern, out):
    fuse(pattern, out)
    other = shutil.copytree(Path(cd.__file__).parent, tmp_path / "other/consensus_dask")
    with (other / "errors.py").open("a") as source:
        source.write("# A change that could have been anywhere.\n")
    command = [sys.executable, COMMAND, "fuse", pattern, out, "--method", "vote"]
    ran = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(other.parent)}, capture_output=True, text=True)
    assert "another version" in ran.stderr and "Fused 3 images, in" in ran.stdout

    def stop(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cd.fuse_corpus(pattern, out, method="vote", progress=stop)
    assert list(cd.open_results(out)) == ["a"] and "b" not in cd.open_results(out)


def test_any_name_is_stored_under_one_that_every_system_allows(tmp_path, out):
    names = ["CON", "aux.1", "a:b", "x.", "y ", "é" * 200, "é" * 200 + "2", "?" * 100, "long/" * 60 + "end"]
    save(tmp_path / "a.png", [[0, 1]])
    (tmp_path / "list.csv").write_text("image,expert,path\n" + "".join(f"{name},ann,a.png\n" for name in names))
    assert fuse(tmp_path / "list.csv", out).exit_code == 0 and "9 already" in fuse(tmp_path / "list.csv", out).output
    results = cd.open_results(out)
    assert set(results) == {name.strip() for name in names} and all(one.labels.any() for one in results.values())
    for key in os.listdir(out / "images"):  # noqa: PTH208
        assert len(key.encode()) <= 255 and key[-1] not in ". " and not set(key) & set('<>:"/\\|?*')
        assert key.partition(".")[0].upper() not in ("CON", "AUX")
    assert "Wrote 9 masks" in invoke("export", out, tmp_path / "dest").output


def test_a_users_files_in_a_store_outlast_its_results(tmp_path, pattern, out):
    table = tmp_path / "labels.csv"
    table.write_text("a,b\n" + "1,1\n2,2\n" * 3)
    invoke("combine", table, out)
    own = {"images/umap.png": b"1", "clusters/names.csv": b"2", "labels/notes/c1.txt": b"3"}
    for key, content in own.items():
        (out / key).parent.mkdir(exist_ok=True)
        (out / key).write_bytes(content)
    table.write_text("a,b\n" + "1,1\n2,2\n" * 4)
    assert invoke("combine", table, out).exit_code == 0 and len(cd.open_results(out).labels) == 8
    assert fuse(pattern, out, "--overwrite").exit_code == 0 and not (out / "labels/zarr.json").exists()
    zarr.create_array(out / "labels/mine", data=np.eye(2))
    assert fuse(pattern, out, "--overwrite").exit_code == 0 and zarr.open(out / "labels/mine")[1, 1] == 1
    assert own.items() <= contents(out).items()


@pytest.mark.parametrize("folder", ["0", "0/c", "0/c/0"])
def test_a_file_in_place_of_a_folder_is_mended(pattern, out, folder):
    fuse(pattern, out)
    before = contents(out)
    shutil.rmtree(out / "images/a" / folder)
    (out / "images/a" / folder).touch()
    assert fuse(pattern, out, "--verify").exit_code == 0 and contents(out) == before


def test_results_that_lose_an_expert_say_so(tmp_path, pattern, out):
    fuse(pattern, out)
    (tmp_path / "in/bob/a.png").unlink()
    assert "Redid 1 image without bob" in fuse(pattern, out).output
    shutil.rmtree(tmp_path / "in/bob")
    assert "No file is left of bob" in fuse(pattern, out, "--overwrite").output
