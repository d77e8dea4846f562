"""The cluster that a command runs on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from consensus_dask.errors import InputError

SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "1GB",  # a tile's task carries its share of the answer
    # Dask has workers hand freed memory back at once, so each image would fault all of its pages in anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**24,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**20,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def cluster(workers: int | None, scheduler: str | None, worthwhile: bool = True) -> Iterator[str]:
    """Make a client current, on the given scheduler or on new local workers, and say where it runs.

    A job that is not worth the workers' start runs in threads, unless they are asked for.
    """
    import dask
    from dask.system import CPU_COUNT

    if not (worthwhile or workers or scheduler):
        yield "in this process"
        return
    from distributed import Client, LocalCluster

    if scheduler is not None:
        try:
            client = Client(scheduler)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        with client, dask.config.set(SETTINGS):
            yield f"on the scheduler at {scheduler}" + ("" if client.nthreads() else ", as soon as it has workers")
        return
    count = workers or CPU_COUNT
    with (
        dask.config.set(SETTINGS),
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as local,
        Client(local),
    ):
        yield f"on {count} local worker{'s' * (count > 1)}"
