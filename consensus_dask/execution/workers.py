"""Checking that workers are fit for a run. One that can't see a Zarr array would read zeros, and say nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import cloudpickle

from consensus_dask.core.dask_client import current_client
from consensus_dask.errors import Stopped
from consensus_dask.execution import probe
from consensus_dask.io import files
from consensus_dask.store.lock import Lock


class Requirements(NamedTuple):
    """What Dask workers are checked for: the `urls` that each must see, and the addresses of those that `passed`."""

    urls: list[str]
    passed: set[str]


cloudpickle.register_pickle_by_value(probe)  # a worker with another version may not have it
own_build = cache(probe.build)
_requirements: ContextVar[Requirements] = ContextVar("requirements")


@contextmanager
def workers_that_see(urls: Sequence[str]) -> Iterator[None]:
    """Within this context, require every Dask worker to have this version of the package and to see `urls`.

    On entry it waits for a worker and checks all that are there, raising `Stopped` if one fails. `check_workers` checks
    those that join later. Without a Dask client it does nothing.
    """
    if (client := current_client()) is None:
        yield
        return
    client.submit(int, pure=False).result()  # unlike waiting, a task makes an adaptive cluster start a worker
    token = _requirements.set(Requirements(list(filter(files.exists, urls)), set()))
    try:
        check_workers()
        yield
    finally:
        _requirements.reset(token)


def check_workers() -> None:
    """Raise `Stopped` if a newly joined Dask worker has another version of the package or can't see the inputs.

    Call it before the workers' results are trusted. It does nothing outside the context `workers_that_see`.
    """
    if (client := current_client()) is None or (required := _requirements.get(None)) is None:
        return
    if not (new := list(client.nthreads().keys() - required.passed)):
        return
    answers: dict[str, str | None] = client.run(
        probe.why_unfit, own_build(), required.urls, workers=new, on_error="ignore"
    )
    for worker, cause in answers.items():
        if cause:
            raise Stopped(f"the worker at {worker} {cause}")
    required.passed.update(answers)


def check_can_write(lock: Lock) -> None:
    """Raise `Stopped` unless results may be stored now.

    Every Dask worker must have this version of the package and see the inputs, and this run must still hold the `lock`.
    """
    check_workers()
    lock.check()


def check_task(build: str, urls: list[str], lock: Lock | None) -> None:
    """In a task that has read from `urls`, raise `Stopped` unless its result may be written.

    A worker that joins late gets tasks before it is checked, and a task may outlive the run that holds the `lock`.
    """
    if build != own_build() or not all(map(files.exists, urls)):
        raise Stopped(f"a worker {probe.why_unfit(build, urls)}")
    if lock:
        lock.check()
