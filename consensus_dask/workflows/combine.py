"""Combining a file's table of labels into one clustering in a store."""

from dataclasses import asdict, replace
from functools import partial

from consensus_dask.core.types import LazyOrArray
from consensus_dask.ensemble.combine import combine_rows
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.ensemble.table.parts import Workspace
from consensus_dask.errors import InputError
from consensus_dask.execution.rows import lazy_coassociation, load_rows
from consensus_dask.io.tables import Matrix, TableSource
from consensus_dask.options import CombineOptions, WorkerOptions
from consensus_dask.store.clusterings import check_room
from consensus_dask.store.layout import Store
from consensus_dask.workflows.clusterings.running import Clustered, Plan, cluster_into_store


def combine(
    source: TableSource,
    store: Store,
    options: CombineOptions,
    coassociation: bool,
    overwrite: bool,
    worker_options: WorkerOptions | None,
) -> Clustered:
    """Combine the clusterings in the file that `source` names into one, and write that consensus to the store.

    With `coassociation`, the matrix of items × items is stored too. `overwrite` replaces any earlier result, and
    `worker_options` says where the work runs. Return the consensus, and whether it was computed now or was already in
    the store.
    """
    settings = asdict(options) | {"coassociation": coassociation}
    plan_for = partial(plan_combining, options, store if coassociation else None)
    return cluster_into_store(source, store, settings, plan_for, overwrite, worker_options)


def plan_combining(options: CombineOptions, matrix_store: Store | None, matrix: Matrix) -> Plan:
    """Return the `Plan` that combines a table. If a `matrix_store` is to get the co-association, check that it fits."""
    table = as_table(matrix, options.members_in)
    n_items, n_members = table.values.shape
    if matrix_store:
        check_room(matrix_store, n_items)

    def compute(workspace: Workspace) -> tuple[Consensus, LazyOrArray | None]:
        rows = load_rows(table, options.noise, workspace)
        consensus = replace(combine_rows(rows, options), item_ids=table.ids)
        return consensus, lazy_coassociation(rows) if matrix_store else None

    return Plan(f"Combining {n_members:,} members' labels of {n_items:,} items", compute)


def as_table(matrix: Matrix, members_in: str | None) -> Table:
    """Return a file's labels as a `Table`, with a row for each item and a column for each member (clustering).

    `members_in` says whether the members are the file's "columns" or "rows". If they are its rows, the table is
    transposed, and the file's row ids become the members' names.
    """
    if matrix.members_in and members_in == "rows":
        raise InputError("its members are named in it, so --members-in does not apply")
    table = Table.of(matrix.values, members_in or matrix.members_in, find_ids=False)
    if matrix.ids is None:
        return table
    return table._replace(names=list(matrix.ids[:])) if members_in == "rows" else table._replace(ids=matrix.ids)
