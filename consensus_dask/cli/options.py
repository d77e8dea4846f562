"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypedDict

import click

from consensus_dask.errors import InputError
from consensus_dask.options import QUEUED_WORKERS, QUEUES, WorkerOptions, Workers

if TYPE_CHECKING:
    from consensus_dask.store.layout import Store

Command = Callable[..., None]


class WorkerKeywords(TypedDict):
    workers: Workers
    scheduler: str | None
    cluster: str | None


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator that adds all of these options to a command."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def store_at(out: str) -> Store:
    """Return the store that a command's argument names."""
    from consensus_dask.store.layout import Store

    return Store.at(out)


def where_it_runs(command: Command) -> Command:
    """Add `--workers`, `--scheduler` and `--cluster` to a command, which gets all three as `worker_options`."""

    @click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help=f"How many Dask workers to start. [default: one a core, or {QUEUED_WORKERS} in a queue]",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Join this Dask scheduler. [default: $DASK_SCHEDULER_ADDRESS]")
    @click.option("--cluster", type=click.Choice(QUEUES), help="Submit the workers to this queue.")
    @wraps(command)
    def with_worker_options(
        *arguments: Any, workers: int | None, scheduler: str | None, cluster: str | None, **given: Any
    ) -> None:
        try:
            worker_options = WorkerOptions.of(workers or "auto", scheduler, cluster)
        except InputError as error:
            raise click.UsageError(str(error)) from None
        command(*arguments, worker_options=worker_options, **given)

    return with_worker_options


def as_keywords(worker_options: WorkerOptions) -> WorkerKeywords:
    """Return the keyword arguments `workers`, `scheduler` and `cluster`, with which a command calls its function."""
    return {
        "workers": worker_options.workers or "auto",
        "scheduler": worker_options.scheduler,
        "cluster": worker_options.cluster,
    }


overwriting = click.option("--overwrite", is_flag=True, help="Start afresh, replacing the results in OUT.zarr.")
time_limited = click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help="For the integer programs of each image or table. [default: a fixed amount of work]",
)
with_prior = click.option(
    "--prior", type=float, metavar="P", help="Fix FBES's prior, from near 0 (fine) to near 1 (coarse)."
)
