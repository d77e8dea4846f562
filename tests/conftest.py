import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The public data, which is not part of the project."""
    if "CONSENSUS_DATA" not in os.environ:
        pytest.skip("set CONSENSUS_DATA to the folder of public data; see docs/explanation/benchmarks.md")
    return Path(os.environ["CONSENSUS_DATA"])


@pytest.fixture(scope="session")
def scheduler():
    """The address of a real cluster with two worker processes."""
    import dask
    from distributed import LocalCluster

    from consensus_dask.execution.clusters import SETTINGS

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask.config.set(SETTINGS):  # Dask's monitors would otherwise take a tenth of a core while the cluster is idle
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs={"allowed_failures": 1}, **loopback)
    with cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(scheduler):
    from distributed import Client

    with Client(scheduler) as client:
        client.wait_for_workers(2)
        yield client
