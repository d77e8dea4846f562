"""Limiting the numerical libraries to one thread, so that results are the same on every machine."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

from consensus_dask.ensemble.table.parts import BlockMap


@cache
def _controller() -> ThreadpoolController:
    """Return this process's one controller of thread pools, since making one searches all loaded libraries."""
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """Return a context in which BLAS and OpenMP use one thread.

    Members run side by side already, and a sum over several threads could round another way on another machine.
    """
    limit: AbstractContextManager[object] = _controller().limit(limits=1)
    return limit


def run_tasks[Result](
    parallel_map: BlockMap, function: Callable[..., Result], *inputs: Sequence[object]
) -> list[Result]:
    """Return `parallel_map(function, *inputs)`, with BLAS and OpenMP limited to one thread while it runs.

    Tasks in threads set and restore that limit in any order. Setting it here too makes each restore the same value.
    """
    with one_thread():
        return parallel_map(function, *inputs)
