"""The `map` that lower layers are handed: the caller's Dask client where there is one."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from consensus_dask.solver import in_place


def current_client() -> Any:
    """The caller's client, or None. A task gets None too: waiting there for other tasks could block every worker."""
    if "distributed" not in sys.modules:  # no client can exist, and the import is slow
        return None
    from distributed import default_client
    from distributed.worker import thread_state

    try:
        return None if hasattr(thread_state, "key") else default_client()
    except ValueError:
        return None


def on_workers(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` over `items`, earlier items first, with the same results as in place."""
    client = current_client() if len(items) > 1 else None
    if client is None:
        return in_place(function, items)
    # Inside a partial an item is opaque to Dask, and unlike scattered data it survives the loss of a worker.
    futures = [client.submit(partial(function, item), priority=-rank, pure=False) for rank, item in enumerate(items)]
    return list(client.gather(futures))
