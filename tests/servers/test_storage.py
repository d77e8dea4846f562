import os
import subprocess
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import (
    COMMAND,
    CRASH,
    contents,
    invoke,
    noisy_members,
    run,
    small_corpus,
    started,
    until,
    without_sources,
    write_corpus,
)

import consensus_dask as cd

ONE_WORKER = "--workers", 1


def fetched(s3, store):
    return {path.removeprefix(f"{store}/"): content for path, content in s3.files.cat(s3.files.find(store)).items()}


def begun(s3, store, images):
    return s3.files.exists(f"{store}/images") and len(s3.files.ls(f"{store}/images")) > images


def test_from_s3_to_s3_through_an_outage_and_a_second_run(s3, bsds, bsds_in_s3, tmp_path):
    with started(COMMAND, "fuse", bsds_in_s3, "s3://test/out.zarr") as command:
        until(lambda: s3.files.exists("test/out.zarr/.lock"))
        assert "another run is writing" in invoke("fuse", bsds_in_s3, "s3://test/out.zarr", "--overwrite").output
        until(lambda: begun(s3, "test/out.zarr", 10))
        s3.stop()
        time.sleep(4)
        assert command.poll() is None
        s3.start()
        assert command.wait(240) == 0 and CRASH not in command.said(), command.said()
        assert s3.SECRET not in command.said()
    stored = fetched(s3, "test/out.zarr")
    assert without_sources(stored) == without_sources(contents(bsds[1]))
    assert invoke("report", "s3://test/out.zarr", "s3://test/page.html", "--top", 1).exit_code == 0
    for content in (*stored.values(), s3.files.cat("test/page.html")):
        assert s3.SECRET.encode() not in content and s3.KEY.encode() not in content


def test_objects_from_s3_to_s3(s3):
    for expert in ("ann", "bob"):
        s3.files.pipe(f"test/yolo/{expert}/classes.txt", b"cat\ndog\n")
        s3.files.pipe(f"test/yolo/{expert}/labels/p.txt", b"1 0.5 0.5 0.2 0.4\n")
    arguments = "fuse", "s3://test/yolo/{expert}/labels/{image}.txt", "s3://test/objects.zarr"
    assert "Fused 1 image" in invoke(*arguments).output and "1 already finished" in invoke(*arguments).output
    assert cd.open_results(arguments[2]).objects["class"].tolist() == ["dog"]
    assert cd.export(arguments[2], "s3://test/yolo-fused").masks == 1
    assert s3.files.cat("test/yolo-fused/masks/p.txt") == b"1 0.500000 0.500000 0.200000 0.400000\n"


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
    assert "Wrote 40 masks" in invoke("export", arguments[2], "s3://test/fused", *ONE_WORKER).output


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


@pytest.fixture
def refusing(s3, monkeypatch):
    """A gate before the real server. Each rule in the list may answer a request with an S3 error in its place."""
    rules = []

    class Gate(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := next(filter(None, (rule(self) for rule in rules)), None):
                status, code = refusal
                content = f"<Error><Key>any</Key><Code>{code}</Code><Message>{code}</Message></Error>"
                content = content.encode() if status != 200 else f"<DeleteResult>{content}</DeleteResult>".encode()
                headers = [("Content-Length", len(content))]
            else:
                (server := HTTPConnection("127.0.0.1", s3.PORT)).request(self.command, self.path, body, self.headers)
                response = server.getresponse()
                status, content = response.status, response.read()
                headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
                headers += [("Content-Length", len(content))] * (response.getheader("Content-Length") is None)
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as gate:
        threading.Thread(target=gate.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{gate.server_port}")
        yield rules
        gate.shutdown()


@pytest.fixture
def fusing(s3, tmp_path):
    """The command that fuses a small corpus from S3 to S3."""
    small_corpus(tmp_path / "in")
    folder = f"test/{tmp_path.name}"
    s3.files.put(f"{tmp_path}/in/", f"{folder}/in/", recursive=True)
    return "fuse", f"s3://{folder}/in/{{expert}}/{{image}}.png", f"s3://{folder}/out", "--method", "vote"


@pytest.mark.parametrize(
    ("refusal", "refused"),
    [((403, "AccessDenied"), "/in/"), ((403, "AccessDenied"), "bob/b.png"), ((400, "ExpiredToken"), "/in/")],
)
def test_a_refusal_by_s3_stops_a_resume_and_changes_nothing(s3, refusing, fusing, refusal, refused):
    assert run(*fusing).returncode == 0
    before = fetched(s3, fusing[2].removeprefix("s3://"))
    refusing.append(lambda request: refused in request.path and refusal)
    ran = run(*fusing)
    assert ran.returncode == 1 and "can't be read" in ran.stderr and "Traceback" not in ran.stderr
    assert fetched(s3, fusing[2].removeprefix("s3://")) == before


def test_without_conditional_writes_results_are_made_replaced_and_mended(s3, refusing, fusing, tmp_path):
    refusing.append(lambda request: "If-None-Match" in request.headers and (501, "NotImplemented"))
    assert run(*fusing).returncode == 0
    local, store = small_corpus(tmp_path / "in", "a", seed=1), fusing[2].removeprefix("s3://")
    s3.files.put(f"{tmp_path}/in/", store.replace("/out", "/in/"), recursive=True)
    s3.files.rm_file(f"{store}/images/c/0/c/0/0")
    assert "Fused 2 images, 1 already finished" in run(*fusing, "--verify").stdout
    cd.fuse_corpus(local, tmp_path / "local.zarr", method="vote")
    assert without_sources(fetched(s3, store)) == without_sources(contents(tmp_path / "local.zarr"))
    for _ in range(2):
        ran = run("export", fusing[2], f"{fusing[2]}-masks", "--format", "zarr", "--overwrite")
        assert ran.returncode == 0


def test_credentials_that_may_not_delete_fill_a_new_store_and_stop_at_once_on_an_old_one(s3, refusing, fusing):
    refusing.append(lambda request: request.command == "DELETE" and (403, "AccessDenied"))
    refusing.append(lambda request: request.path.endswith("?delete") and (200, "AccessDenied"))
    assert run(*fusing).returncode == 0 and run("export", fusing[2], f"{fusing[2]}-masks").returncode == 0
    for options in ([], ["--overwrite"]):
        ran = run(*fusing, *options)
        assert ran.returncode == 1 and "can't be removed" in ran.stderr and "AccessDenied" in ran.stderr
    assert [result.labels.shape for result in cd.open_results(fusing[2]).values()] == [(12, 12)] * 3


def test_inputs_on_a_disk_that_is_unmounted_cost_no_result(tmp_path):
    (disk := tmp_path / "in/bob").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "bobs", disk], check=True)
    cd.fuse_corpus(pattern := small_corpus(tmp_path / "in"), tmp_path / "out.zarr", method="vote")
    before = contents(tmp_path / "out.zarr")
    subprocess.run(["umount", disk], check=True)
    assert "not mounted" in invoke("fuse", pattern, tmp_path / "out.zarr").output
    assert contents(tmp_path / "out.zarr") == before
