"""Real Slurm and S3 servers, and the local result that every other way of running must equal."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from helpers import started, until

import consensus_dask as cd


@pytest.fixture(scope="session", autouse=True)
def isolation():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("these servers listen on every interface: run them through tests/servers/isolated")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


@pytest.fixture(scope="session")
def n_bsds_images():
    """Enough images that a run has several seconds of work left when a test disturbs it."""
    return 100


@pytest.fixture(scope="session")
def bsds(data, n_bsds_images, tmp_path_factory):
    """A folder with the first images of BSDS, and its store from a run in this process."""
    corpus = tmp_path_factory.mktemp("bsds")
    for path in sorted(data.glob("bsds/annotations/*.mat"))[:n_bsds_images]:
        shutil.copy(path, corpus)
    cd.fuse_corpus(corpus, out := tmp_path_factory.mktemp("local"))
    return corpus, out


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    """One node of eight processors. The partition `closed` takes jobs and never runs them."""
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "AuthInfo": f"socket={folder}/munge",
        **dict.fromkeys(("StateSaveLocation", "SlurmdSpoolDir"), folder),
        **{f"{daemon}PidFile": folder / f"{daemon}.pid" for daemon in ("Slurmctld", "Slurmd")},
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000",
    }
    lines = [f"{key}={value}" for key, value in settings.items()]
    lines += ["PartitionName=open Nodes=ALL Default=YES", "PartitionName=closed Nodes=ALL State=DOWN", ""]
    (folder / "slurm.conf").write_text("\n".join(lines))
    subprocess.run(["mungekey", "--keyfile", folder / "key"], check=True)
    with ExitStack() as stack:
        environment = stack.enter_context(pytest.MonkeyPatch.context())
        environment.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        places = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(started("munged", "--foreground", "--force", f"--socket={folder}/munge", *places))
        until((folder / "munge").exists)
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(started(daemon, "-D"))
        until(lambda: "idle" in subprocess.getoutput("sinfo"))
        yield


class ObjectStore:
    """SeaweedFS, which can be stopped and started again on the same data."""

    KEY, SECRET, PORT = "test-key", "a-secret-for-tests", 8333

    def __init__(self, folder, address):
        self.folder, self.address, self.running = folder, address, ExitStack()
        user = {
            "name": "test",
            "credentials": [{"accessKey": self.KEY, "secretKey": self.SECRET}],
            "actions": ["Admin"],
        }
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        self.environment = {
            "AWS_ACCESS_KEY_ID": self.KEY,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_ENDPOINT_URL": f"http://{address}:{self.PORT}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": address,
        }
        self.storage = (
            "weed",
            "server",
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-master.telemetry=false",
            "-volume.max=30",
            "-master.volumeSizeLimitMB=64",
            "-filer",
        )

    def start(self):
        self.running.enter_context(
            started("weed", "s3", f"-ip.bind={self.address}", f"-config={self.folder}/users.json")
        )
        until(self._answers)

    def stop(self):
        self.running.close()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, self.PORT)) == 0


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with object_store(tmp_path_factory.mktemp("s3"), "127.0.0.1") as server:
        yield server


@contextmanager
def object_store(folder, address):
    """The server, with the bucket `test`, and its `files`."""
    from s3fs import S3FileSystem

    server = ObjectStore(folder, address)
    with pytest.MonkeyPatch.context() as environment, started(*server.storage, cwd=server.folder):
        for name, value in server.environment.items():
            environment.setenv(name, value)
        server.start()
        server.files = S3FileSystem(use_listings_cache=False)
        server.files.mkdir("test")
        yield server
        server.stop()


@pytest.fixture(scope="session")
def bsds_in_s3(s3, bsds):
    s3.files.put(f"{bsds[0]}/", "test/bsds/", recursive=True)
    return "s3://test/bsds"
