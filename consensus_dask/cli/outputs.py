"""The commands that turn a store into other files."""

import click

import consensus_dask as cd
from consensus_dask.cli.options import as_keywords, where_it_runs
from consensus_dask.options import DRAWN_IMAGES, MAX_DRAWN_IMAGES, WorkerOptions
from consensus_dask.options.formats import EXPORTED_FORMATS, EXPORTED_TABLES


@click.command()
@click.argument("out", metavar="OUT.zarr")
@click.argument("dest")
@click.option(
    "--format",
    "mask_format",
    metavar="|".join(EXPORTED_FORMATS),
    type=click.Choice(EXPORTED_FORMATS),
    help="The format of the masks or objects. [default: the input's]",
)
@click.option(
    "--tables", type=click.Choice(list(EXPORTED_TABLES)), default="csv", help="The format of the tables. [default: csv]"
)
@click.option("--soft", is_flag=True, help="Also write, for each class, the share of the experts who gave it.")
@click.option("-k", type=click.IntRange(1), metavar="K", help="Export a clustering with K clusters instead.")
@click.option(
    "--overwrite", is_flag=True, help="Bring an earlier export up to date. Edited files and others' files stay."
)
@where_it_runs
def export(
    out: str,
    dest: str,
    mask_format: str | None,
    tables: str,
    soft: bool,
    k: int | None,
    overwrite: bool,
    worker_options: WorkerOptions,
) -> None:
    """Write the masks or objects, and the tables, of a store into the folder DEST.

    For a clustering, DEST may also be one .csv or .parquet file, which gets the labels; or an .h5ad file that
    exists, to whose obs they are added.
    """
    from consensus_dask.cli import display

    with display.progress_bar("Writing") as progress:
        summary = cd.export(
            out,
            dest,
            format=mask_format,
            tables=tables,
            soft=soft,
            k=k,
            overwrite=overwrite,
            progress=progress,
            **as_keywords(worker_options),
        )
    display.exported(summary, dest)
    if summary.failures:
        raise SystemExit(1)


@click.command()
@click.argument("out", metavar="OUT.zarr")
@click.argument("page", metavar="PAGE.html")
@click.option(
    "--images", metavar="FILES", help="A folder or pattern of the photographs. [default: those given to fuse]"
)
@click.option(
    "--top",
    type=click.IntRange(0, MAX_DRAWN_IMAGES),
    default=DRAWN_IMAGES,
    metavar="N",
    help=f"Draw the N images with the likeliest mistakes. [default: {DRAWN_IMAGES}]",
)
@click.option("--overwrite", is_flag=True, help="Replace PAGE.html even if it is not an earlier report.")
@where_it_runs
def report(out: str, page: str, images: str | None, top: int, overwrite: bool, worker_options: WorkerOptions) -> None:
    """Write one page on a store, which opens offline in any browser."""
    from consensus_dask.cli import display

    damaged = cd.report(out, page, images=images, top=top, overwrite=overwrite, **as_keywords(worker_options))
    display.say(f"Wrote {page}.")
    display.failed(damaged, "could not be drawn")
    if damaged:
        raise SystemExit(1)


COMMANDS = [export, report]
