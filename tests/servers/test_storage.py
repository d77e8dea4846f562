import os
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import COMMAND, CRASH, contents, invoke, noisy_members, run, started, until, without_sources, write_corpus

import consensus_dask as cd


def fetched(s3, store):
    return {path.removeprefix(f"{store}/"): content for path, content in s3.files.cat(s3.files.find(store)).items()}


def begun(s3, store, images):
    return s3.files.exists(f"{store}/images") and len(s3.files.ls(f"{store}/images")) > images


def test_from_s3_to_s3_through_an_outage_and_a_second_run(s3, bsds, bsds_in_s3, tmp_path):
    with started(COMMAND, "fuse", bsds_in_s3, "s3://test/out.zarr") as command:
        until(lambda: begun(s3, "test/out.zarr", 10))
        s3.stop()
        time.sleep(4)
        assert command.poll() is None
        s3.start()
        assert "another run is writing" in invoke("fuse", bsds_in_s3, "s3://test/out.zarr", "--overwrite").output
        assert command.wait(240) == 0 and CRASH not in command.said() and s3.SECRET not in command.said()
    stored = fetched(s3, "test/out.zarr")
    assert without_sources(stored) == without_sources(contents(bsds[1]))
    assert invoke("report", "s3://test/out.zarr", "s3://test/page.html", "--top", 1).exit_code == 0
    for content in (*stored.values(), s3.files.cat("test/page.html")):
        assert s3.SECRET.encode() not in content and s3.KEY.encode() not in content


def test_a_longer_outage_stops_the_run_and_fails_no_image(s3, tmp_path):
    cd.fuse_corpus(write_corpus(tmp_path / "in", 40), tmp_path / "local.zarr")
    s3.files.put(f"{tmp_path}/in/", "test/cells/", recursive=True)
    arguments = "fuse", "s3://test/cells/{expert}/{image}.png", "s3://test/cut [1].zarr"
    with started(COMMAND, *arguments, env=os.environ | {"AWS_MAX_ATTEMPTS": "1"}) as command:
        until(lambda: begun(s3, "test/cut [1].zarr", 3))
        s3.stop()
        assert command.wait(120) == 1 and "same command resumes" in command.said() and CRASH not in command.said()
    s3.start()
    results = cd.open_results(arguments[2])
    assert not results.finished and not results.failures and run(*arguments).returncode == 0
    stored = {key: s3.files.cat_file(f"test/cut [1].zarr/{key}") for key in contents(tmp_path / "local.zarr")}
    assert without_sources(stored) == without_sources(contents(tmp_path / "local.zarr"))
    assert len(s3.files.find("test/cut [1].zarr")) == len(stored)
    assert "Wrote 40 masks" in invoke("export", arguments[2], "s3://test/fused", "--workers", 1).output


@pytest.mark.parametrize(("command", "name"), [("combine", "t.zarr"), ("combine", "t.parquet"), ("cluster", "t.csv")])
def test_tables_from_s3_to_s3(s3, tmp_path, command, name):
    table = pd.DataFrame(noisy_members(np.arange(300) % 3)).add_prefix("m")
    zarr.create_array(tmp_path / "t.zarr", data=table.to_numpy(), chunks=(100, 20))
    table.to_parquet(tmp_path / "t.parquet"), table.to_csv(tmp_path / "t.csv")
    s3.files.put(f"{tmp_path}/", f"test/{name}-in/", recursive=True)
    more = ["--workers", 1, "--coassociation"] * (name == "t.zarr")
    ran = run(command, f"s3://test/{name}-in/{name}", f"s3://test/{name}-out", *more)
    assert ran.returncode == 0 and not ran.stderr
    invoke(command, tmp_path / name, tmp_path / "out.zarr", *more[2:])
    assert without_sources(fetched(s3, f"test/{name}-out")) == without_sources(contents(tmp_path / "out.zarr"))


@pytest.mark.parametrize(
    ("source", "changed", "message"),
    [
        ("s3://nowhere/masks", {}, "no bucket"),
        ("s3://test/masks", {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "can't be reached"),
        ("s3://test/masks", {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "s3://test"),
        ("s3://key:a-wrong/secret@test/masks", {}, "must not hold a password"),
        ("https://127.0.0.1/masks.csv?token=a-wrong-secret", {}, "must not hold a password"),
    ],
)
def test_a_wrong_address_or_key_is_named_and_no_secret_is(s3, tmp_path, monkeypatch, source, changed, message):
    for name, value in changed.items():
        monkeypatch.setenv(name, value)
    ran = run("fuse", source, tmp_path / "out.zarr")
    assert (
        ran.returncode == 1 and message in ran.stderr and "a-wrong" not in ran.stderr and "Traceback" not in ran.stderr
    )


def test_a_full_disk_stops_the_run_and_a_resume_ends_it(tmp_path):
    pattern, disk = write_corpus(tmp_path / "in", 40), tmp_path / "disk"
    cd.fuse_corpus(pattern, tmp_path / "clean.zarr")
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400k", "small", disk], check=True)
    ran, results = run("fuse", pattern, disk / "out.zarr", "--workers", 2), cd.open_results(disk / "out.zarr")
    assert ran.returncode == 1 and "No space left" in ran.stderr and "Traceback" not in ran.stderr
    assert 0 < len(results) < 40 and not results.finished and not results.failures
    subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
    assert invoke("fuse", pattern, disk / "out.zarr").exit_code == 0
    assert contents(disk / "out.zarr") == contents(tmp_path / "clean.zarr")
    subprocess.run(["umount", disk], check=True)
