"""The commands that turn a store into other files."""

import click


@click.command()
@click.argument("out", metavar="OUT.zarr")
@click.argument("dest")
@click.option(
    "--format",
    "mask_format",
    type=click.Choice(["png", "tif", "nii", "nii.gz", "nrrd", "mha", "npy", "mat", "zarr"]),
    help="The masks' format. [default: the input's]",
)
@click.option("--tables", type=click.Choice(["csv", "parquet"]), default="csv", help="[default: csv]")
@click.option("--overwrite", is_flag=True, help="Replace files that exist, unless they are inputs.")
def export(out: str, dest: str, mask_format: str | None, tables: str, overwrite: bool) -> None:
    """Write the masks and tables of a store into the folder DEST.

    For a clustering, DEST may also be one .csv or .parquet file, which gets the labels.
    """
    from consensus_dask.cli import display
    from consensus_dask.jobs import export as job

    done = job.export(out, dest, mask_format, tables, overwrite)
    written = [display.count(done.masks, "mask")] * bool(done.masks) + done.tables
    display.say(f"Wrote {', '.join(written)} to {dest}.")
    display.failed(done.failures, "could not be written")
    if done.failures:
        raise SystemExit(1)
