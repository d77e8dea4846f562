"""The commands on masks: fuse and evaluate."""

import time
from typing import Any

import click

import consensus_dask as cd
from consensus_dask.cli.options import as_keywords, overwriting, store_at, time_limited, where_it_runs, with_prior
from consensus_dask.options import BLANKS, PALETTES, Options, WorkerOptions
from consensus_dask.options.methods import FUSE_METHODS, KINDS, methods_for

DEFAULT_METHODS = ", ".join(f"{methods_for(kind)[0]} for {kind}" for kind in KINDS)


def label_or_none(text: str) -> int | None:
    """Parse an option that is a whole number or the word none."""
    return None if str(text).lower() == "none" else int(text)


@click.command()
@click.argument("source", metavar="INPUT")
@click.argument("out", metavar="OUT.zarr")
@click.option(
    "--kind",
    type=click.Choice(KINDS),
    help="Ids that are arbitrary, ids that mean the same to all, or shapes that may overlap. [default: from the files]",
)
@click.option("--method", type=click.Choice(list(FUSE_METHODS)), help=f"How to merge. [default: {DEFAULT_METHODS}]")
@click.option(
    "--superpixels",
    metavar="FILES|slic",
    help="A folder or pattern of superpixels, or slic to make them from --images. [default: from the masks]",
)
@click.option(
    "--images",
    metavar="FILES",
    help="A folder or pattern of the photographs, for the report and for --superpixels slic.",
)
@with_prior
@click.option(
    "--background",
    type=label_or_none,
    default="0",
    metavar="VALUE|none",
    help="The value that marks no object. [default: 0]",
)
@click.option("--ignore", type=int, metavar="VALUE", help="The value with which an expert casts no vote.")
@click.option(
    "--quorum",
    metavar="N|P%",
    help="Keep what at least so many of the experts who looked have drawn. [default: the method decides]",
)
@click.option(
    "--radius", type=float, metavar="PIXELS", help="For objects: points this near each other are of one object."
)
@click.option(
    "--blank",
    type=click.Choice(BLANKS),
    help="For objects: what no shapes, or no file, for an image means. [default: no shapes are empty, no file unseen]",
)
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    help="Rename a class of objects or of masks; * stands for any text. May be repeated.",
)
@click.option(
    "--palette",
    type=click.Choice(PALETTES),
    help="What the labels are in masks with a palette. [default: indices, unless the experts agree better by colour]",
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="NAME",
    help="Leave out this expert, this image, or one mask as EXPERT/IMAGE; * stands for any text. May be repeated.",
)
@click.option(
    "--corrections",
    metavar="FILES",
    help="Take these masks or shapes as final, in later runs too: a folder, a pattern, or an edited export.",
)
@click.option("--slots", is_flag=True, help="Experts' names are only slots, so don't pool their scores.")
@click.option("--dry-run", is_flag=True, help="Show who has which image and what looks wrong, and write nothing.")
@click.option("--verify", is_flag=True, help="Read every input and stored file again, and redo what differs.")
@time_limited
@overwriting
@where_it_runs
def fuse(
    source: str,
    out: str,
    superpixels: str | None,
    images: str | None,
    exclude: tuple[str, ...],
    corrections: str | None,
    blank: str | None,
    rename: tuple[str, ...],
    slots: bool,
    overwrite: bool,
    dry_run: bool,
    verify: bool,
    worker_options: WorkerOptions,
    **options: Any,
) -> None:
    """Fuse each image's masks or shapes into a Zarr store. The same command again resumes.

    INPUT is a pattern such as 'masks/{expert}/{image}.png' or 'cvat/{expert}.xml', a CSV manifest with the columns
    image, expert and path, a Label Studio export, a COCO file with a rater field, or a folder of BSDS .mat files.
    With {class} in a pattern, each file is the binary mask of one class.
    """
    from consensus_dask.cli import display
    from consensus_dask.io.corpus.images import Inputs
    from consensus_dask.workflows import fuse as workflow
    from consensus_dask.workflows.fusing.preview import preview
    from consensus_dask.workflows.fusing.request import FuseRequest

    started = time.monotonic()
    inputs = Inputs.of(source, superpixels, images, exclude, corrections, blank, rename)
    request = FuseRequest(inputs, store_at(out), Options(**options), slots, overwrite, verify)
    if dry_run:
        display.preview(found := preview(request))
        raise SystemExit(0 if found.is_sound else 1)
    with display.progress_bar("Fusing") as progress:
        overview = workflow.fuse(request, worker_options, progress)
    display.summary(overview, out, time.monotonic() - started)
    if overview.tables.failures:
        raise SystemExit(1)


@click.command()
@click.argument("out", metavar="OUT.zarr")
@click.option(
    "--reference",
    metavar="FILES",
    help="True masks or shapes to score against, or a model's to score beside the experts: a folder or pattern. "
    "For a clustering, a column of its input, or a table with one.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@where_it_runs
def evaluate(out: str, reference: str | None, as_json: bool, worker_options: WorkerOptions) -> None:
    """Score the consensus against the experts, and each expert against the consensus of the others."""
    from consensus_dask.cli import display

    with display.progress_bar("Scoring") as progress:
        evaluation = cd.evaluate(out, reference, progress=progress, **as_keywords(worker_options))
    if not isinstance(evaluation, cd.Evaluation):
        display.clustering_evaluation(evaluation, as_json)
        return
    (display.evaluation_as_json if as_json else display.evaluation)(evaluation)
    if evaluation.failures:
        raise SystemExit(1)


COMMANDS = [fuse, evaluate]
