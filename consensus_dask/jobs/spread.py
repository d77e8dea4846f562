"""The `map` that lower layers are handed: the caller's Dask client where there is one."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from typing import Any

from consensus_dask.segmentation.image import Masks
from consensus_dask.solver import in_place


def in_task() -> bool:
    return "distributed" in sys.modules and hasattr(sys.modules["distributed.worker"].thread_state, "key")


def current_client() -> Any:
    """The caller's client, or None. A task gets None too: waiting there for other tasks could block every worker."""
    if "distributed" not in sys.modules or in_task():  # without the module no client exists, and the import is slow
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def tiled(masks: Masks) -> Masks:
    """Chunked masks as tiles on the workers; others as they are."""
    if not masks.chunked:
        return masks
    from consensus_dask.jobs.tiles import TiledMasks  # dask.array is slow to import

    return TiledMasks(masks.arrays, masks.sources, masks.experts)


def on_workers(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` over `items`, earlier items first, with the same results as in place."""
    if len(items) < 2 or current_client() is None:
        return in_place(function, items)
    return side_by_side([function] * len(items), items)


def side_by_side(functions: Sequence[Callable[[Any], Any]], inputs: Sequence[Any]) -> list[Any]:
    """Each function on its own input, which may be a future: on the caller's client, or else in threads."""
    client = current_client()
    if client is None:
        return in_threads(functions, inputs)
    futures = []
    for rank, (function, given) in enumerate(zip(functions, inputs, strict=True)):
        # Inside a partial an input is opaque to Dask, and unlike scattered data it survives the loss of a worker.
        task = (
            (function, given) if isinstance(given, sys.modules["distributed"].Future) else (partial(function, given),)
        )
        futures.append(client.submit(*task, priority=-rank, pure=False))
    return list(client.gather(futures))


def in_threads(functions: Sequence[Callable[[Any], Any]], inputs: Sequence[Any]) -> list[Any]:
    """A task keeps to its own thread, since its worker has shared the cores out already."""
    if len(inputs) < 2 or in_task():
        return list(map(call, functions, inputs))
    from dask.system import CPU_COUNT

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return list(pool.map(call, functions, inputs))
