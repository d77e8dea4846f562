"""The `map` that lower layers are handed: the caller's Dask client where there is one."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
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
    client = current_client() if len(items) > 1 else None
    if client is None:
        return in_place(function, items)
    # Inside a partial an item is opaque to Dask, and unlike scattered data it survives the loss of a worker.
    futures = [client.submit(partial(function, item), priority=-rank, pure=False) for rank, item in enumerate(items)]
    return list(client.gather(futures))
