"""A function over many images, in batches on the workers, with a bounded number of tasks in flight."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import cloudpickle

from consensus_dask.core.dask_client import current_client
from consensus_dask.errors import Stopped
from consensus_dask.execution.workers import check_workers, own_build

if TYPE_CHECKING:
    from distributed import Client, Future

BATCH_SECONDS = 1.0  # long beside the millisecond that a task costs, and short enough to show progress
FIRST_BATCH = 4  # items, before any has been timed
MAX_BATCH = 256  # items, which are redone if their worker dies
TASKS_PER_THREAD = 3  # in flight: fewer leave a worker idle between tasks, and more only hold memory
MIN_IN_FLIGHT = 8  # tasks, so that an adaptive cluster without workers sees that there is work


class WorkerDied:
    """A marker that replaces the result for an item whose Dask worker died on every try, even when it ran alone."""


def in_batches[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], n_threads: int = 1
) -> Iterator[tuple[Item, Outcome | WorkerDied]]:
    """Run `function` on each item, in batches on the Dask workers, and yield `(item, result)` as they finish.

    An item that keeps killing its worker gets a `WorkerDied` as its result. Without a Dask client, the items run in
    this process, in order, and in `n_threads`.
    """
    client = current_client()
    if client is None and min(n_threads, len(items)) > 1:
        with ThreadPoolExecutor(n_threads) as pool:
            yield from zip(items, pool.map(function, items, buffersize=n_threads), strict=True)
        return
    if client is None:
        yield from ((item, function(item)) for item in items)
        return
    on_dead_workers: list[Item] = []
    yield from _run_batches(client, function, items, on_dead_workers)
    # Dask blames every task that a dying worker held, so each of these gets a last run with no other beside it.
    for item in on_dead_workers:
        died_again: list[Item] = []
        yield from _run_batches(client, function, [item], died_again)
        if died_again:
            yield item, WorkerDied()


def _run_batches[Item, Outcome](
    client: Client, function: Callable[[Item], Outcome], items: Sequence[Item], on_dead_workers: list[Item]
) -> Iterator[tuple[Item, Outcome]]:
    """Submit the items to Dask in batches of about `BATCH_SECONDS`, and yield `(item, function(item))` as they end.

    A batch whose worker dies is tried again item by item. An item whose worker dies then is not yielded, but appended
    to the list `on_dead_workers`.
    """
    from distributed import KilledWorker, as_completed

    running = as_completed(loop=client.loop)
    batches: dict[Future[tuple[list[Outcome], float]], list[Item]] = {}
    waiting, left, batch_size = iter(items), len(items), FIRST_BATCH

    def submit(batch: list[Item]) -> None:
        """Start a task for one batch of items, and keep track of its future."""
        future = client.submit(partial(_run_one_batch, own_build(), cloudpickle.dumps((function, batch))), pure=False)
        batches[future] = batch
        running.add(future)

    try:
        while left or batches:
            max_in_flight = max(TASKS_PER_THREAD * sum(client.nthreads().values()), MIN_IN_FLIGHT)
            while left and len(batches) < max_in_flight:
                size = min(left // (2 * max_in_flight) + 1, batch_size)  # smaller at the end, so all finish together
                submit(list(islice(waiting, size)))
                left -= size
            done = running.next_batch()
            check_workers()
            for future in done:
                batch = batches.pop(future)
                try:
                    outcomes, seconds = future.result()
                except KilledWorker:
                    if len(batch) == 1:
                        on_dead_workers += batch
                    else:
                        for item in batch:
                            submit([item])
                    continue
                batch_size = min(int(len(batch) * BATCH_SECONDS / (seconds + 1e-6)) + 1, 2 * batch_size, MAX_BATCH)
                yield from zip(batch, outcomes, strict=True)
    finally:
        if batches and client.status == "running":
            client.cancel(list(batches))


def _run_one_batch(build: str, packed: bytes) -> tuple[list[Any], float]:
    """On a worker, apply a function to a batch of items. Return the results, and the seconds that they took.

    `packed` is the pickled pair `(function, items)`, so that the scheduler does not unpack and pack every item again.
    `build` identifies the client's version of this package: `Stopped` is raised if the worker's differs.
    """
    if build != own_build():  # a worker that joins late gets batches before it is checked
        raise Stopped(f"a worker has {own_build()}, but the run has {build}: install the same version everywhere")
    function, batch = cloudpickle.loads(packed)
    started = time.perf_counter()
    return [function(item) for item in batch], time.perf_counter() - started
