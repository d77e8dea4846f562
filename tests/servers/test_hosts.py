"""Every job with the caller, the scheduler and the workers on separate hosts, which share nothing but S3."""

import json
import os
import re
import sys
from contextlib import ExitStack
from io import BytesIO
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import COMMAND, cells, noisy_members, run, started, until, write_corpus
from network import Network

from conftest import object_store

WORKERS = "steady", "doomed"
# By default a silent worker is given up only after minutes.
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "15s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s"}


class Hosts:
    def __init__(self, network, s3):
        self.network, self.files, self.scheduler = network, s3.files, f"tcp://{network.address['scheduler']}:8786"
        self._environment = os.environ | IMPATIENT | {"HOME": "/mnt"}

    def start(self, host, *command):
        return started(*self.network.on(host, *command), env=self._environment)

    def dask(self, host, *arguments):
        return self.start(
            host, sys.executable, "-m", "dask", *arguments, "--host", self.network.address[host], "--no-dashboard"
        )

    def worker(self, host):
        return self.dask(host, "worker", self.scheduler, "--nthreads", 1, "--no-nanny")

    def run(self, *arguments, cut_when=None):
        """Run a command on the caller's host. Return what it printed, and the bytes that it sent and received."""
        self.network.cut_off.clear()
        with self.worker("doomed") as doomed:
            until(lambda: "Registered to" in doomed.said() or doomed.poll() is not None)
            assert doomed.poll() is None, doomed.said()
            before = self.network.bytes_of["caller"]
            with self.start("caller", COMMAND, *arguments, "--scheduler", self.scheduler) as command:
                if cut_when:
                    until(lambda: cut_when() or command.poll() is not None)
                    assert command.poll() is None, command.said()
                    self.network.cut_off.add("doomed")
                assert command.wait(400) == 0, command.said()
                said, n_bytes = command.said(), self.network.bytes_of["caller"] - before
            self.network.cut_off.clear()  # so that the scheduler sees the worker's end at once
        return said, n_bytes

    def worked(self, n_bytes):
        """Return the condition that the doomed worker has sent and received so many more bytes."""
        before = self.network.bytes_of["doomed"]
        return lambda: self.network.bytes_of["doomed"] - before > n_bytes

    def contents(self, folder):
        found = self.files.cat(self.files.find(f"test/{folder}"))
        return {path.removeprefix(f"test/{folder}/"): content for path, content in found.items()}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with ExitStack() as stack:
        network = Network("storage", "caller", "scheduler", *WORKERS)
        stack.callback(network.close)
        hosts = Hosts(
            network, stack.enter_context(object_store(tmp_path_factory.mktemp("s3"), network.address["storage"]))
        )
        stack.enter_context(hosts.dask("scheduler", "scheduler"))
        stack.enter_context(hosts.worker("steady"))
        yield hosts


def check_like_a_local_run(hosts, job, source, name, *options, cut_after):
    """Cut a worker off once it has moved so many bytes, and compare the store with that of a run on one host."""
    hosts.run(job, source, f"s3://test/{name}.zarr", *options, cut_when=hosts.worked(cut_after))
    assert run(job, source, f"s3://test/{name}-local.zarr", *options).returncode == 0
    assert hosts.contents(f"{name}.zarr") == hosts.contents(f"{name}-local.zarr")


def bytes_added(hosts, job, sources, *options):
    """Return how many more bytes pass through the caller for the last source, which is four times the first."""
    small, large = (hosts.run(job, source, f"s3://test/{uuid4().hex}.zarr", *options)[1] for source in sources)
    print(f"{job} {sources[0]}: {small:,} bytes through the caller, and {large:,} at four times the size")
    return large - small


def test_a_corpus_is_fused_scored_exported_and_reported_on(hosts, tmp_path):
    write_corpus(tmp_path / "in", 60)
    hosts.files.put(f"{tmp_path}/in/", "test/cells/", recursive=True)
    check_like_a_local_run(hosts, "fuse", "s3://test/cells/{expert}/{image}.png", "corpus", cut_after=400_000)
    store = "s3://test/corpus.zarr"
    scored, _ = hosts.run("evaluate", store, "--json", cut_when=hosts.worked(400_000))
    assert json.loads(re.search(r"(?s)\{.*\}", scored)[0]) == json.loads(run("evaluate", store, "--json").stdout)
    hosts.run("export", store, "s3://test/exported", cut_when=hosts.worked(200_000))
    hosts.run("report", store, "s3://test/page.html", cut_when=hosts.worked(100_000))
    run("export", store, "s3://test/exported-local")
    run("report", store, tmp_path / "page.html")
    assert hosts.contents("exported") == hosts.contents("exported-local")
    assert hosts.files.cat("test/page.html") == (tmp_path / "page.html").read_bytes()


def test_objects(hosts):
    random = np.random.default_rng(0)
    for image, centres in enumerate(random.uniform(0.2, 0.8, (600, 5, 2))):
        lines = {
            expert: "".join(f"0 {x:.3f} {y:.3f} 0.1 0.1\n" for x, y in random.normal(centres, 0.005))
            for expert in "abc"
        }
        hosts.files.pipe({f"test/yolo/{expert}/labels/{image}.txt": text.encode() for expert, text in lines.items()})
    check_like_a_local_run(hosts, "fuse", "s3://test/yolo/{expert}/labels/{image}.txt", "boxes", cut_after=100_000)


def test_a_huge_image(hosts, tmp_path):
    for factor in (32, 64):
        for index, mask in enumerate(cells()[:3]):
            scaled = mask.astype(np.uint8).repeat(factor, 0).repeat(factor, 1)
            zarr.create_array(tmp_path / f"{factor}/{index}.zarr", data=scaled, chunks=(2048, 2048))
        hosts.files.put(f"{tmp_path}/{factor}/", f"test/s{factor}/", recursive=True)
    sources = [f"s3://test/s{factor}/{{expert}}.zarr" for factor in (32, 64)]
    check_like_a_local_run(hosts, "fuse", sources[0], "slide", "--kind", "segments", cut_after=150_000)
    # The 27 more tiles have 340 MB of pixels. They cost the caller only the signs of life of a longer run.
    assert bytes_added(hosts, "fuse", sources, "--kind", "segments") < 150_000


def save_table(hosts, values, name, tmp_path):
    if name.endswith(".zarr"):
        zarr.create_array(tmp_path / name, data=values, chunks=(200_000, values.shape[1]))
        hosts.files.put(f"{tmp_path}/{name}/", f"test/{name}/", recursive=True)
    else:
        frame = pd.DataFrame(values).add_prefix("m").assign(id="cell-" + pd.RangeIndex(len(values)).astype(str))
        content = (
            frame.to_csv(index=False).encode() if name.endswith(".csv") else frame.to_parquet(row_group_size=200_000)
        )
        hosts.files.pipe(f"test/{name}", content)
    return f"s3://test/{name}"


@pytest.mark.parametrize("suffix", ["zarr", "parquet", "csv"])
def test_combine(hosts, suffix, tmp_path):
    members = noisy_members(np.arange(4_000_000) % 7).astype(np.uint8)
    sources = [save_table(hosts, members[: n * 10**6], f"m{suffix[0]}{n}.{suffix}", tmp_path) for n in (1, 4)]
    check_like_a_local_run(hosts, "combine", sources[0], f"labels-{suffix}", cut_after=6_000_000)
    assert bytes_added(hosts, "combine", sources) < 1_000_000  # for three million more rows, of 20 labels each
    if suffix == "parquet":
        hosts.run("export", "s3://test/labels-parquet.zarr", "s3://test/three.parquet", "-k", 3)
        assert pd.read_parquet(BytesIO(hosts.files.cat("test/three.parquet")))["label"].nunique() == 3


def test_cluster_and_predict(hosts, tmp_path):
    points = np.random.default_rng(0).normal(8 * np.eye(4, 16)[np.arange(2_400_000) % 4]).astype(np.float32)
    sources = [save_table(hosts, points[: n * 600_000], f"x{n}.zarr", tmp_path) for n in (1, 4)]
    check_like_a_local_run(hosts, "cluster", sources[0], "clusters", "-k", 4, cut_after=10_000_000)
    assert bytes_added(hosts, "cluster", sources, "-k", 4) < 600_000
    hosts.run("predict", "s3://test/clusters.zarr", sources[0], "s3://test/new.csv", cut_when=hosts.worked(8_000_000))
    run("predict", "s3://test/clusters.zarr", sources[0], tmp_path / "new.csv")
    assert hosts.files.cat("test/new.csv") == (tmp_path / "new.csv").read_bytes()
