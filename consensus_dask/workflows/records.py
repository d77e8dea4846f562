"""Reading a corpus's records on the workers, for the jobs that begin with a store."""

from collections.abc import Iterator
from contextlib import contextmanager

from consensus_dask.execution.images import FEW_IMAGES
from consensus_dask.execution.maps import in_order_on_workers
from consensus_dask.io.urls import is_remote
from consensus_dask.options import WorkerOptions
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.workflows.lifecycle import workers_for

MANY_RECORDS = 10_000  # take this process as long to read from a disk as local workers take to start


@contextmanager
def records_read(results: object, worker_options: WorkerOptions | None) -> Iterator[WorkerOptions | None]:
    """Have workers read the records of a large corpus of masks. Yield the options with which the job goes on.

    It yields None if it has started the workers, so that the job does not start them again. A small corpus is left to
    be read in this process, so that a mistake shows without a wait in a queue.
    """
    if isinstance(results, MaskResults):
        is_asked_for = worker_options is None or any(worker_options) or is_remote(results.store.url)
        if results.header.images > (FEW_IMAGES if is_asked_for else MANY_RECORDS):
            with workers_for(worker_options, True, [results.store.url]):
                results.read_records(in_order_on_workers)
                yield None
            return
    yield worker_options
