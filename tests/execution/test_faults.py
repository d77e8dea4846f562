"""Things die on real clusters of several processes, and the store ends as a clean run's does."""

import json
import os
import pickle
import shutil
import signal
import socket
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from distributed import WorkerPlugin, default_client
from helpers import COMMAND, CRASH, contents, finished_images, invoke, noisy_members, run, started, until, write_corpus

import consensus_dask as cd
from consensus_dask.execution import batches
from consensus_dask.execution.clusters import cluster
from consensus_dask.io.corpus.find import find_corpus
from consensus_dask.io.corpus.images import Inputs
from consensus_dask.options import Options, WorkerOptions
from consensus_dask.store import lock
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import as_settings
from consensus_dask.workflows.fusing.image_worker import ImageWorker
from consensus_dask.workflows.lifecycle import Start

IMAGES = 120  # so that a run has two seconds of work left when it is disturbed after 20
DASK = Path(sys.executable).with_name("dask")
LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("masks"), IMAGES)


@pytest.fixture(scope="module")
def clean(pattern, tmp_path_factory):
    cd.fuse_corpus(pattern, out := tmp_path_factory.mktemp("clean"))
    return contents(out)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def start():
    with ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(started(*command, **options))


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


def start_scheduler(start, address):
    return start(DASK, "scheduler", "--port", address.rpartition(":")[2], *LOOPBACK)


def start_worker(start, address, **options):
    return start(DASK, "worker", address, "--nthreads", 1, "--no-nanny", *LOOPBACK, **options)


def test_a_worker_is_killed_mid_task(pattern, out, clean, start):
    command = start(COMMAND, "fuse", pattern, out, "--workers", 2)
    until(lambda: finished_images(out) > 20)
    max(command.children(), key=lambda child: child.memory_info().rss).kill()
    assert finished_images(out) < IMAGES and command.wait() == 0 and contents(out) == clean


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_the_command_is_killed_and_resumed(pattern, out, clean, start, stop, status):
    command = start(COMMAND, "fuse", pattern, out, "--workers", 2)
    until(lambda: finished_images(out) > 20)
    os.killpg(command.pid, stop)
    assert command.wait() == status and not cd.open_results(out).finished and CRASH not in command.said()
    assert "already finished" in invoke("fuse", pattern, out).output and contents(out) == clean


def test_the_scheduler_comes_late_and_is_killed(pattern, out, clean, start, address):
    impatient = {"DASK_SCHEDULER_ADDRESS": address, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    command = start(COMMAND, "fuse", pattern, out, env=os.environ | impatient)
    until(lambda: "Waiting for the scheduler" in command.said())
    scheduler, _ = start_scheduler(start, address), start_worker(start, address)
    until(lambda: finished_images(out) > 20)
    scheduler.kill()
    assert command.wait(90) == 1 and "scheduler was lost" in command.said() and CRASH not in command.said()
    assert not cd.open_results(out).finished and invoke("fuse", pattern, out).exit_code == 0 and contents(out) == clean


def image_worker(pattern, out, lock):
    options = Options("segments").checked()
    recipe = Start.of(Store(str(out)), "fuse", False).recipe(as_settings(options))
    images = find_corpus(Inputs.of(pattern, None, None, (), None, None, ()), str(out), ())
    return ImageWorker(Store(str(out)), lock, options, recipe), list(images)


@pytest.mark.parametrize("replaces", [False, True])
def test_every_task_runs_twice_at_once(pattern, out, clean, client, replaces):
    cd.fuse_corpus(pattern, out)
    for group in out.glob("images/*/"):
        (group / "0/c/0/0").unlink() if replaces else shutil.rmtree(group)
    with lock.locked(str(out)) as held:
        worker, images = image_worker(pattern, out, held)
        task = partial(batches._run_one_batch, batches.own_build(), pickle.dumps((worker.fuse, images)))
        twins = client.gather([client.submit(task, workers=each, pure=False) for each in client.nthreads()])
    assert all(any(stored.is_new for stored in outcomes) for outcomes, _ in twins)
    assert f"{IMAGES} already finished" in invoke("fuse", pattern, out, "--verify").output and contents(out) == clean


def test_a_task_that_outlives_its_run_writes_nothing(pattern, out):
    with lock.locked(str(out)) as held:
        worker, images = image_worker(pattern, out, held)
    with pytest.raises(cd.Stopped, match="no longer holds"):
        worker.fuse(images[0])
    assert not out.exists()


def test_a_second_run_is_refused_and_harms_nothing(pattern, out, clean, client):
    def start_another(done, _):
        if done == 20:
            second = run("fuse", pattern, out, "--method", "fbes", "--overwrite")
            assert second.returncode == 1 and "another run is writing" in second.stderr

    cd.fuse_corpus(pattern, out, progress=start_another)
    assert contents(out) == clean


@pytest.mark.parametrize(
    "content", [json.dumps({"host": "elsewhere", "space": "other", "pid": 1}), "\0" * 99, "", "[]"]
)
def test_the_lock_of_a_run_that_died_elsewhere_lapses(tmp_path, out, monkeypatch, content):
    cd.fuse_corpus(pattern := write_corpus(tmp_path / "in"), clean := tmp_path / "clean.zarr")
    monkeypatch.setattr(lock, "MAX_SILENCE_SECONDS", 1)
    out.mkdir()
    (out / lock.LOCK).write_text(content)
    assert cd.fuse_corpus(pattern, out).finished and contents(out) == contents(clean)


def test_an_image_that_kills_its_worker_fails_alone(pattern, out, clean, client):
    class Allergy(WorkerPlugin):
        def setup(self, worker):
            self.active = True
            sys.addaudithook(
                lambda event, given: event == "open" and self.active and "hasty/77." in str(given[0]) and os._exit(1)
            )

        def teardown(self, worker):
            self.active = False

    client.register_plugin(Allergy(), "allergy")
    try:
        with pytest.warns(UserWarning, match="77: its worker died"):
            results = cd.fuse_corpus(pattern, out)
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("allergy")
    assert list(results.failures) == ["77"] and len(results) == IMAGES - 1
    assert not cd.fuse_corpus(pattern, out).failures and contents(out) == clean


@pytest.mark.parametrize("job", ["combine", "tiles"])
def test_a_long_run_that_is_killed_does_not_look_finished(tmp_path, out, start, job, scheduler):
    if job == "combine":
        np.save(tmp_path / "table.npy", noisy_members(np.arange(8_200) % 5, 3))
        arguments, late = ("combine", tmp_path / "table.npy", "--coassociation"), "coassociation/c"
    else:
        mask = zarr.create_array(tmp_path / "in/a.zarr", shape=(6_000, 6_000), chunks=(1_000, 1_000), dtype="u1")
        mask[100:5_000, 300:5_500] = 1
        arguments, late = ("fuse", tmp_path / "in/{expert}.zarr", "--kind", "classes"), "0/c"
    command = start(COMMAND, *arguments, out, "--workers", 1)
    until(lambda: list(out.glob(f".staged/*/{late}")))
    os.killpg(command.pid, signal.SIGKILL)
    command.wait()
    assert not (out / "zarr.json").exists() or not zarr.open_group(out).attrs["consensus_dask"]["finished"]
    assert not (out / "images/in/zarr.json").exists()
    assert invoke("export", out, tmp_path / "dest").exit_code == 1
    for store in (out, tmp_path / "clean.zarr"):
        assert invoke(*arguments, store, "--scheduler", scheduler).exit_code == 0
    assert contents(out) == contents(tmp_path / "clean.zarr")


@pytest.mark.skipif(
    not Path("/proc/self/cwd").exists(), reason="it needs a path that means another place to each process"
)
def test_workers_that_cannot_see_the_files_stop_the_run(pattern, tmp_path, scheduler, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "in", 1)
    zarr.create_array("table.zarr", data=np.eye(3, dtype=int))
    for command, source, store in [
        ("fuse", "/proc/self/cwd/in/{expert}/{image}.png", "out.zarr"),
        ("fuse", pattern, "/proc/self/cwd/out.zarr"),
        ("combine", "/proc/self/cwd/table.zarr", "out.zarr"),
        ("cluster", "/proc/self/cwd/table.zarr", "out.zarr"),
    ]:
        ran = invoke(command, source, store, "--scheduler", scheduler)
        assert ran.exit_code == 1 and "can't see /proc/self/cwd" in ran.output and not Path("out.zarr").exists()


def test_a_worker_of_another_version_stops_the_run(pattern, out, tmp_path, start, address):
    other = shutil.copytree(
        Path(cd.__file__).parent, tmp_path / "other/consensus_dask", ignore=shutil.ignore_patterns("__py*")
    )
    (other / "execution/probe.py").unlink()
    start_scheduler(start, address), start_worker(start, address, env=os.environ | {"PYTHONPATH": str(other.parent)})
    ran = invoke("fuse", pattern, out, "--scheduler", address)
    assert ran.exit_code == 1 and "install the same version" in ran.output and not out.exists()


def test_few_tasks_are_in_flight(client):
    counts = [
        client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        for item, _ in batches.in_batches(abs, range(20_000))
        if item % 200 == 0
    ]
    assert len(counts) == 100 and max(counts) <= 3 * batches.MIN_IN_FLIGHT


def test_a_late_worker_of_another_version_does_no_work():
    with pytest.raises(cd.Stopped, match="same version"):
        batches._run_one_batch("consensus-dask 0.0.1", pickle.dumps((pytest.fail, ["it ran"])))


def test_a_local_worker_that_keeps_dying_is_never_given_up():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"}), cluster(WorkerOptions(workers=1)):
        client = default_client()
        client.run(os._exit, 1, on_error="ignore")
        assert client.submit(abs, -1).result(timeout=60) == 1
