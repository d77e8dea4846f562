"""The `map` that lower layers are handed: on the caller's Dask client where there is one."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from consensus_dask.core.dask_client import current_client, in_task
from consensus_dask.ensemble.table.parts import Merge, merge_in_tree
from consensus_dask.segmentation.image import Masks
from consensus_dask.solver import serial_map

if TYPE_CHECKING:
    from distributed import Client, Future

    from consensus_dask.execution.checkpoints import Checkpoints


def tiled(masks: Masks, checkpoints: Checkpoints | None = None) -> Masks:
    """Return chunked masks in a form whose passes run tile by tile on the workers, and other masks as they are."""
    if not masks.is_chunked:
        return masks
    from consensus_dask.execution.tiles import TiledMasks  # dask.array is slow to import

    return TiledMasks(**{field.name: getattr(masks, field.name) for field in fields(Masks)}, checkpoints=checkpoints)


def on_workers[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a function over items on the caller's client, earlier items first; without a client, here and in turn."""
    if len(items) < 2 or current_client() is None:
        return serial_map(function, items)
    return side_by_side(function, items)


def side_by_side[Result](function: Callable[..., Result], inputs: Sequence[Any], *more: Sequence[Any]) -> list[Result]:
    """Map a function as `map` does, on the caller's client or else in threads. Each of `inputs` may be a future."""
    if (client := current_client()) is None:
        return in_threads(function, inputs, *more)
    return list(client.gather(list(_submitted(client, function, inputs, *more))))


def kept_on_workers[Item](function: Callable[[Item], object], items: Sequence[Item]) -> Sequence[object]:
    """Map a function as `side_by_side` does, but on a client return futures, so that the results stay there."""
    return list(_submitted(client, function, items)) if (client := current_client()) else in_threads(function, items)


def fold[Summary](
    function: Callable[..., Summary], merge: Merge[Summary], inputs: Sequence[Any], *more: Sequence[Any]
) -> Summary:
    """Map a function as `side_by_side` does, and merge the results where they lie, so that only one comes back."""
    if (client := current_client()) is None:
        return merge_in_tree(merge, in_threads(function, inputs, *more))
    futures = list(_submitted(client, function, inputs, *more))
    merged = merge_in_tree(partial(client.submit, merge, pure=False), futures)
    futures.clear()  # so that workers forget each result once it is merged
    return merged.result()


def in_order[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map a function as `side_by_side` does, but only a little ahead of the caller, who gets one result at a time."""
    if (client := current_client()) is None:
        from dask.system import CPU_COUNT

        with ThreadPoolExecutor(CPU_COUNT) as pool:
            yield from pool.map(function, items, buffersize=CPU_COUNT)
        return
    waiting = _submitted(client, function, items)
    running = deque(islice(waiting, 2 * max(sum(client.nthreads().values()), 1)))
    while running:
        running.extend(islice(waiting, 1))
        yield running.popleft().result()


def in_order_on_workers[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Map a function that threads don't speed up: as `in_order` does on a client, and otherwise here, in turn."""
    return in_order(function, items) if len(items) > 1 and current_client() else map(function, items)


def _submitted[Result](
    client: Client, function: Callable[..., Result], inputs: Sequence[Any], *more: Sequence[Any]
) -> Iterator[Future[Result]]:
    """Submit a task for each input as it is asked for. A partial may hold much data, so it is sent once a worker."""
    # Inside a partial data is opaque to Dask, and unlike scattered data it survives the loss of a worker.
    copies = min(len(inputs), len(client.nthreads()) or 1) if isinstance(function, partial) else 0
    sent: list[Any] = [client.submit(partial(_identity, function), pure=False) for _ in range(copies)]
    sent = sent or [function]
    name = getattr(function, "func", function).__name__.strip("_")
    future_type = sys.modules["distributed"].Future
    # Left alone, Dask would often move an input to a worker with a slightly shorter queue.
    futures = [each for each in inputs if isinstance(each, future_type)]
    holders = client.who_has(futures) if futures else {}
    for rank, (first, *rest) in enumerate(zip(inputs, *more, strict=True)):
        is_future = isinstance(first, future_type)
        where = (
            {"workers": holders[first.key], "allow_other_workers": True} if is_future and holders.get(first.key) else {}
        )
        seen_by_dask, opaque = ([first], rest) if is_future else ([], [first, *rest])
        arguments = sent[rank % len(sent)], *seen_by_dask
        yield client.submit(partial(_call, opaque), *arguments, priority=-rank, key=f"{name}-{uuid4().hex}", **where)


def _identity[Item](value: Item) -> Item:
    """Return the value. As a task, this puts it into a worker's memory."""
    return value


def _call[Result](last_arguments: list[Any], function: Callable[..., Result], *first_arguments: Any) -> Result:
    """Call a function with the arguments that Dask has fetched, and then those that travelled inside the task."""
    return function(*first_arguments, *last_arguments)


def in_threads[Result](function: Callable[..., Result], inputs: Sequence[Any], *more: Sequence[Any]) -> list[Result]:
    """Map a function in a thread for each core; but serially inside a Dask task, since other tasks use those cores."""
    if len(inputs) < 2 or in_task():
        return list(map(function, inputs, *more, strict=True))
    from dask.system import CPU_COUNT

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return list(pool.map(function, inputs, *more))
