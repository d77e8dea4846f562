"""Which Dask client, if any, the calling thread may use. Dask is slow to import, so asking never imports it."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client


def in_task() -> bool:
    """Tell whether this thread is running a task for a Dask worker."""
    return "distributed" in sys.modules and hasattr(sys.modules["distributed.worker"].thread_state, "key")


def current_client() -> Client | None:
    """Return the caller's client, if any. A task gets None: waiting there for other tasks could block every worker."""
    if "distributed" not in sys.modules or in_task():
        return None
    try:
        client: Client = sys.modules["distributed"].default_client()
    except ValueError:
        return None
    return client
