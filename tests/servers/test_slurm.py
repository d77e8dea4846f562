import os
import re
import signal
import ssl
import subprocess
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from helpers import COMMAND, CRASH, contents, finished_images, invoke, noisy_members, run, started, until, write_corpus

pytestmark = pytest.mark.usefixtures("slurm")
SCRIPT = Path(__file__).parents[2] / "deploy/slurm/one-allocation.sbatch"


@pytest.fixture(autouse=True)
def configuration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__SHARED_TEMP_DIRECTORY", str(tmp_path / "shared"))
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "3s")
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__INTERFACE", "lo")
    yield
    until(lambda: not jobs(), 60)
    assert not list(tmp_path.rglob("*key*"))


def jobs():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def test_the_only_job_is_cancelled_mid_run_and_replaced(bsds, n_bsds_images, tmp_path):
    with started(COMMAND, "fuse", bsds[0], "out.zarr", "--cluster", "slurm", "--workers", 1) as command:
        until(lambda: finished_images(tmp_path / "out.zarr") > 20)
        first = jobs()
        script = subprocess.check_output(["scontrol", "write", "batch_script", first[0], "-"], text=True)
        subprocess.run(["scancel", *first], check=True)
        assert len(first) == 1 and finished_images(tmp_path / "out.zarr") < n_bsds_images
        with pytest.raises((OSError, ssl.SSLError)):
            Client(re.search(r"tls://(\S+:\d+)", script)[1], timeout=2)
        assert command.wait(120) == 0 and CRASH not in command.said()
    assert contents(tmp_path / "out.zarr") == contents(bsds[1]) and not os.listdir("shared")  # noqa: PTH208


def test_inside_one_allocation(bsds, tmp_path):
    subprocess.run(["sbatch", "--ntasks=2", "--output=log", SCRIPT, "fuse", bsds[0], "out.zarr"], check=True)
    until(lambda: not jobs())
    assert "on the scheduler at tls://" in Path("log").read_text() and CRASH not in Path("log").read_text()
    assert contents(tmp_path / "out.zarr") == contents(bsds[1])


def test_combine_on_a_job_of_two_workers(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__CORES", "2")
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__JOB_SCRIPT_PROLOGUE", "['touch prepared']")
    np.save("table.npy", noisy_members(np.arange(200_000) % 7))
    ran = run("combine", "table.npy", "queued.zarr", "--cluster", "slurm", "--workers", 2)
    assert "on 2 slurm workers" in ran.stdout and not ran.stderr and invoke("combine", "table.npy", "local.zarr")
    assert contents(tmp_path / "queued.zarr") == contents(tmp_path / "local.zarr") and Path("prepared").exists()


def test_a_queue_that_grants_nothing_gives_a_message_and_ctrl_c_cancels(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__QUEUE", "closed")
    with started(COMMAND, "fuse", write_corpus(tmp_path / "in"), "out.zarr", "--cluster", "slurm") as command:
        until(lambda: "none has started" in command.said())
        assert len(jobs()) == 4
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait(60) == 130 and not jobs() and not Path("out.zarr").exists()


def test_a_refused_job_gives_the_queues_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__QUEUE", "misspelt")
    ran = run("fuse", write_corpus(tmp_path / "in"), "out.zarr", "--cluster", "slurm")
    assert ran.returncode == 1 and "invalid partition" in ran.stderr and "Traceback" not in ran.stderr


def test_jobs_that_die_as_they_start_stop_the_run(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__PYTHON", "/no/python")
    ran = run("fuse", write_corpus(tmp_path / "in"), "out.zarr", "--cluster", "slurm", "--workers", 3)
    assert ran.returncode == 1 and "/no/python: No such file" in ran.stderr and "Traceback" not in ran.stderr
