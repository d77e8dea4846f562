"""The cluster that a command runs on."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from consensus_dask.core.words import count
from consensus_dask.errors import InputError, Stopped
from consensus_dask.options import QUEUED_WORKERS, WorkerOptions

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "1GB",  # a tile's task carries its share of the answer
    # Dask has workers hand freed memory back at once, so each image or block would fault all of its pages in anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",  # these watchers only feed a dashboard
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# By default Dask looks for a worker 15 s after its death, and gives it up for good if it happens to be restarting then.
LOCAL_SETTINGS = {"distributed.deploy.lost-worker-timeout": "365d"}
PRELOAD_SETTINGS = ("distributed.nanny.preload", "distributed.worker.preload")
LOCAL_WORKER = """
import gc, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to answer
gc.set_threshold(50_000)
"""
FIRST_WARNING_SECONDS = 15  # without a worker: longer than local ones take to start
SCHEDULER_WAIT_SECONDS = 600  # for a scheduler that Kubernetes starts, perhaps after pulling its image
log = logging.getLogger(__name__)


@contextmanager
def cluster(worker_options: WorkerOptions, worthwhile: bool = True) -> Iterator[str]:
    """Start or join the Dask cluster that `worker_options` asks for, and make its client the default in this context.

    Yield a phrase for the log, such as "on 4 local workers". `worthwhile` says whether the job is large enough to repay
    the seconds that local workers take to start. If it is not, and neither the options nor Dask's configuration ask for
    workers, no client is made and the work runs in this process.
    """
    import dask

    inherited = None if any(worker_options) else dask.config.get("scheduler-address", None)
    if not (worthwhile or any(worker_options) or inherited):
        yield "in this process"
        return
    from distributed import Client, KilledWorker
    from distributed.comm.core import CommClosedError
    from distributed.utils import silence_logging_cmgr

    from consensus_dask.execution import tls  # importing it mends this process, whatever cluster it joins

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(SETTINGS))
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # what goes wrong is said once, by the command
        describe_jobs: Callable[[], str] = str
        if address := worker_options.scheduler or inherited:
            client, where = _join_scheduler(address, may_wait=bool(inherited)), f"on the scheduler at {address}"
        elif worker_options.cluster:
            from consensus_dask.execution.queues import queue_cluster

            workers = worker_options.workers or QUEUED_WORKERS
            preloads = {key: [*dask.config.get(key), tls.__name__] for key in PRELOAD_SETTINGS}
            jobs, describe_jobs = stack.enter_context(
                queue_cluster(worker_options.cluster, workers, SETTINGS | preloads)
            )
            client, where = Client(jobs), "on " + count(workers, f"{worker_options.cluster} worker")
        else:
            stack.enter_context(dask.config.set(LOCAL_SETTINGS))
            local = stack.enter_context(_start_local_cluster(worker_options.workers))
            client, where = Client(local), "on " + count(len(local.workers), "local worker")
        stack.enter_context(client)
        ended = threading.Event()
        stack.callback(ended.set)
        threading.Thread(target=_warn_while_no_workers, args=(client, describe_jobs, ended), daemon=True).start()
        scheduler = str(client.scheduler and client.scheduler.address)
        try:
            yield where
        except KilledWorker as error:
            raise Stopped("a task killed its worker each time, perhaps for lack of memory") from error
        except Exception as error:
            if (
                isinstance(error, CancelledError | CommClosedError)
                or scheduler in str(error)
                or client.status != "running"
            ):
                raise Stopped(f"the scheduler was lost ({scheduler})") from error
            raise


def _join_scheduler(address: str, may_wait: bool) -> Client:
    """Return a Dask client of the scheduler at `address`, or raise `InputError` if none answers.

    With `may_wait`, keep trying for `SCHEDULER_WAIT_SECONDS`, since Kubernetes starts a job's pod before its scheduler.
    """
    from distributed import Client

    deadline = time.monotonic() + (SCHEDULER_WAIT_SECONDS if may_wait else 0)
    while True:
        try:
            return Client(address)
        except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last is for tcp:// where TLS is required
            if time.monotonic() > deadline or not isinstance(error, OSError):
                raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
            log.warning("Waiting for the scheduler at %s.", address)
            time.sleep(1)


def _start_local_cluster(workers: int | None) -> LocalCluster:
    """Return a local Dask cluster of `workers` single-threaded processes, or one for each core, on loopback only."""
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers or CPU_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        preload=[LOCAL_WORKER],
        silence_logs=logging.CRITICAL,
    )


def _warn_while_no_workers(client: Client, describe_jobs: Callable[[], str], ended: threading.Event) -> None:
    """Log a warning, at growing intervals, whenever the Dask client has no worker. Return once `ended` is set.

    `describe_jobs` returns text on the state of the queued jobs, which is added to the warning.
    """
    since, due = time.monotonic(), FIRST_WARNING_SECONDS
    while not ended.wait(1):
        with suppress(Exception):  # if the scheduler is gone, the run says so
            if client.nthreads():
                since, due = time.monotonic(), FIRST_WARNING_SECONDS
            elif (waited := time.monotonic() - since) >= due:
                log.warning("No worker for %.0f s; still waiting, and Ctrl-C stops. %s", waited, describe_jobs())
                due += min(due, 600)
