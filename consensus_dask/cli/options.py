"""Options that several commands share."""

from collections.abc import Callable

import click

Command = Callable[..., None]


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


where_it_runs = stacked(
    click.option("--workers", type=click.IntRange(1), metavar="N", help="Local workers. [default: one a core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Join this Dask scheduler instead."),
)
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
