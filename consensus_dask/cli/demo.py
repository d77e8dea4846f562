"""The command that generates files to try the others on."""

import shlex
from importlib import import_module

import click

from consensus_dask.cli.masks import fuse
from consensus_dask.cli.options import where_it_runs
from consensus_dask.cli.terminal import say
from consensus_dask.options import WorkerOptions

# Each tutorial's files are written by the module of its name in `demo`.
TUTORIALS = {
    "masks": "24 images of cells, each outlined by five simulated experts",
    "boxes": "40 street scenes, boxed by five simulated annotators",
    "cells": "1,500 cells with twelve clusterings",
}


@click.command()
@click.argument("folder", default="consensus-demo")
@click.option(
    "--tutorial", type=click.Choice(list(TUTORIALS)), help="Only write the files for this tutorial of the manual."
)
@where_it_runs
@click.pass_context
def demo(context: click.Context, folder: str, tutorial: str | None, worker_options: WorkerOptions) -> None:
    """Generate a small corpus in FOLDER, fuse it, and say what to look at."""
    from consensus_dask.demo.masks import N_IMAGES, write_corpus
    from consensus_dask.io.urls import absolute

    if tutorial:
        import_module(f"consensus_dask.demo.{tutorial}").write_tutorial(absolute(folder))
        say(f"Generated {TUTORIALS[tutorial]}, in {folder}.")
        return
    source, out = f"{folder}/masks/{{expert}}/{{image}}.png", f"{folder}/fused.zarr"
    write_corpus(absolute(folder), N_IMAGES)
    say(f"Generated {TUTORIALS['masks']}, in {folder}. Now running:")
    say(f"  consensus-dask fuse {shlex.join([source, out])}\n")
    context.invoke(fuse, source=source, out=out, **worker_options._asdict())
    say(
        "\nWhat to look at:\n"
        "  The table finds each expert's habit: 'splitter' has the highest fineness and 'lumper' the lowest, while\n"
        "  'careful' and 'steady' are the most reliable.\n"
        "  The consensus is closer to the generated truth than the experts are:\n"
        f"    consensus-dask evaluate {shlex.join([out, '--reference', f'{folder}/truth'])}\n"
        "  A page shows the masks to look at again, and the experts' scores and habits:\n"
        f"    consensus-dask report {shlex.join([out, f'{folder}/report.html'])}\n"
        "  In Python, one image's result has .labels, .confidence and .experts:\n"
        f"    consensus_dask.open_results({out!r})['field00']"
    )


COMMANDS = [demo]
