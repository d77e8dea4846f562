"""Which Dask client, if any, the calling thread may use. Dask is slow to import, so asking never imports it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from distributed import Client

_lent_client: ContextVar[Client | None] = ContextVar("lent_client", default=None)


@contextmanager
def acting_as_caller() -> Iterator[None]:
    """Let a task spread work as the calling process would. Meanwhile its worker runs other tasks in its place."""
    from distributed import worker_client

    with worker_client() as client, _lent_client.set(client):
        yield


def in_task() -> bool:
    """Tell whether this thread is running a task for a Dask worker, and is not acting as the caller."""
    if _lent_client.get() is not None:
        return False
    return "distributed" in sys.modules and hasattr(sys.modules["distributed.worker"].thread_state, "key")


def current_client() -> Client | None:
    """Return the caller's client, if any. A task gets None: waiting there for other tasks could block every worker."""
    if "distributed" not in sys.modules or in_task():
        return None
    if lent := _lent_client.get():
        return lent
    try:
        client: Client = sys.modules["distributed"].default_client()
    except ValueError:
        return None
    return client


def workers_are_elsewhere() -> bool:
    """Tell whether any of the client's workers listens beyond loopback, and so may be on another machine."""
    client = current_client()
    addresses = [urlsplit(str(address)) for address in client.nthreads()] if client else []
    return any(each.scheme != "inproc" and each.hostname not in ("127.0.0.1", "::1", "localhost") for each in addresses)
