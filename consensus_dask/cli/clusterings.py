"""The commands on tables: combine, cluster and predict.

A command's docstring is its help. The numerical layers are imported inside the commands, so that --help is quick.
"""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from consensus_dask.cli.options import overwriting, stacked, store_at, time_limited, where_it_runs, with_prior
from consensus_dask.errors import InputError
from consensus_dask.options import (
    METRICS,
    PIVOT_CRITERIA,
    PIVOT_LAST_STEPS,
    PIVOT_REFERENCES,
    TABLE_KINDS,
    CombineOptions,
)
from consensus_dask.options.methods import COMBINE_METHODS, DEFAULT_COMBINE_METHOD

if TYPE_CHECKING:
    from consensus_dask.io.tables import TableSource

column_options = stacked(
    click.option(
        "--key",
        multiple=True,
        metavar="NAME",
        help="An array in a .mat, .npz, .h5ad or Zarr group; or columns, where * stands for any text. May be repeated.",
    ),
    click.option("--exclude", multiple=True, metavar="COLUMN", help="Leave out these columns. May be repeated."),
    click.option("--id", "id_column", metavar="COLUMN", help="The column of the items' ids. [default: found]"),
    click.option("--header/--no-header", default=None, help="Whether a CSV's first row is headings. [default: found]"),
)
table_options = stacked(
    click.argument("out", metavar="OUT.zarr"),
    click.option("-k", type=click.IntRange(1), metavar="K", help="The number of clusters. [default: found]"),
    column_options,
    click.option(
        "--seed",
        "random_state",
        type=click.IntRange(0, 2**32 - 1),
        default=0,
        metavar="N",
        help="The seed of all that is drawn at random. [default: 0]",
    ),
)


def _table_source(path: str, options: dict[str, Any], *, has_features: bool) -> TableSource:
    """Return the description of an input file and of the array or columns to read from it.

    `options` holds the command's parsed options, of which --key, --exclude, --id and --header are used. `has_features`
    is true for a file of features, and false for one of cluster labels.
    """
    from consensus_dask.io.tables import TableSource
    from consensus_dask.io.urls import absolute

    key, exclude, id_column, header = (options[name] for name in ("key", "exclude", "id_column", "header"))
    return TableSource(
        absolute(path),
        has_features,
        key,
        exclude,
        id_column,
        header,
        options.get("long"),
        options.get("features_in", "columns"),
    )


@click.command()
@click.argument("table")
@table_options
@click.option(
    "--method", type=click.Choice(list(COMBINE_METHODS)), help=f"How to merge. [default: {DEFAULT_COMBINE_METHOD}]"
)
@click.option(
    "--kind",
    type=click.Choice(TABLE_KINDS),
    help="Labels that are arbitrary, or names that mean the same to all. [default: from the labels]",
)
@click.option(
    "--rename", multiple=True, metavar="OLD=NEW", help="Rename a class; * stands for any text. May be repeated."
)
@with_prior
@click.option("--noise", default="-1", metavar="LABEL|none", help="The label that means no group. [default: -1]")
@click.option("--members-in", type=click.Choice(["columns", "rows"]), help="Where the members are. [default: columns]")
@click.option(
    "--long", metavar="ITEM,EXPERT,LABEL", help="The columns of a table with a row for each answer. [default: found]"
)
@click.option("--coassociation", is_flag=True, help="Also store the matrix of items × items, if it fits.")
@time_limited
@overwriting
@where_it_runs
def combine(table: str, noise: str, coassociation: bool, **given: Any) -> None:
    """Merge many clusterings into one. The labels are the array OUT.zarr/labels.

    TABLE has a row an item and a column a clustering, as CSV, Parquet, NPY, .mat, Zarr or AnnData. It may
    also have a row for each answer, or be a pattern such as 'bins/{expert}.tsv' with a file for each clustering.
    """
    from consensus_dask.cli import display
    from consensus_dask.workflows import combine as workflow

    started = time.monotonic()
    chosen = {name: given[name] for name in asdict(CombineOptions()) if name in given}
    options = CombineOptions(noise=None if noise.lower() == "none" else noise, **chosen).checked()
    source, store = _table_source(table, given, has_features=False), store_at(given["out"])
    clustered = workflow.combine(source, store, options, coassociation, given["overwrite"], given["worker_options"])
    display.clustering(clustered, given["out"], time.monotonic() - started)


@click.command(name="cluster")
@click.argument("features")
@table_options
@click.option(
    "--method",
    type=click.Choice(["consensus", "pivot"]),
    default="consensus",
    help="ConsensusClustering, or PivotKMeans, which needs -k. [default: consensus]",
)
@click.option(
    "--features-in",
    type=click.Choice(["columns", "rows"]),
    default="columns",
    help="Give rows where each column is an item, as with genes × samples. [default: columns]",
)
@click.option(
    "--members",
    "n_members",
    type=click.IntRange(1),
    metavar="N",
    help="How many clusterings to make. [default: 18 to 360, by the rows; 100 for pivot]",
)
@click.option("--metric", type=click.Choice(METRICS), help="How rows are compared. [default: euclidean]")
@click.option(
    "--criterion", type=click.Choice(PIVOT_CRITERIA), help="For pivot: how pivots are picked. [default: maxsumdiff]"
)
@click.option(
    "--reference",
    type=click.Choice(PIVOT_REFERENCES),
    help="For pivot: the clustering in whose groups they are picked. [default: likeliest]",
)
@click.option(
    "--last-step", type=click.Choice(PIVOT_LAST_STEPS), help="For pivot: what is started from them. [default: kmeans]"
)
@overwriting
@where_it_runs
def cluster_command(features: str, k: int | None, method: str, **given: Any) -> None:
    """Cluster features through an ensemble. The labels are the array OUT.zarr/labels.

    FEATURES has a row an item, as CSV, Parquet, NPY, sparse .npz or .mtx, .mat, Zarr or AnnData.
    """
    from consensus_dask.api.estimators import ConsensusClustering, PivotKMeans
    from consensus_dask.cli import display
    from consensus_dask.workflows import cluster as workflow

    started = time.monotonic()
    pivot_options = ("criterion", "reference", "last_step")
    if method == "pivot" and k is None:
        raise InputError("the method pivot needs -k, the number of clusters")
    if method != "pivot" and any(given[name] for name in pivot_options):
        raise InputError("--criterion, --reference and --last-step belong to --method pivot")
    if method == "pivot" and given["metric"]:
        raise InputError("--metric belongs to --method consensus, since k-means is Euclidean")
    parameters = (*pivot_options, "metric", "n_members", "random_state")
    chosen = {name: given[name] for name in parameters if given[name] is not None}
    estimator = PivotKMeans(k, **chosen) if k and method == "pivot" else ConsensusClustering(k, **chosen)
    source, store = _table_source(features, given, has_features=True), store_at(given["out"])
    clustered = workflow.cluster(source, store, estimator, method, given["overwrite"], given["worker_options"])
    display.clustering(clustered, given["out"], time.monotonic() - started)


@click.command()
@click.argument("out", metavar="OUT.zarr")
@click.argument("features")
@click.argument("dest")
@column_options
@click.option(
    "--features-in",
    "chosen_features_in",
    metavar="columns|rows",
    type=click.Choice(["columns", "rows"]),
    help="Give rows where each column is an item. [default: as for cluster; for AnnData, columns]",
)
@click.option("--overwrite", is_flag=True, help="Replace DEST, or the columns that were added to it before.")
@where_it_runs
def predict(out: str, features: str, dest: str, chosen_features_in: str | None, **given: Any) -> None:
    """Label new rows by what `cluster` stored, and flag those that are unlike any that it clustered.

    FEATURES is read as the store's input was, and its columns are matched by name. DEST is a .csv or .parquet file; or
    an .h5ad file that exists, to whose obs the labels are added.
    """
    from consensus_dask.cli import display
    from consensus_dask.io.urls import absolute
    from consensus_dask.workflows.predict import predict_file

    source = _table_source(features, given, has_features=True)
    store = store_at(out)
    counts = predict_file(
        store, source, chosen_features_in, absolute(dest), given["overwrite"], given["worker_options"]
    )
    display.predicted(*counts, dest)


COMMANDS = [combine, cluster_command, predict]
