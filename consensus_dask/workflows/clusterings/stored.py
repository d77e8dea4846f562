"""What is done with a stored clustering by reading its input again: cutting it at another k, and scoring it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import msgspec
import numpy as np
import pandas as pd

from consensus_dask.core.grouping import contingency
from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.comparison import compare_partitions
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table.counts import Tally
from consensus_dask.ensemble.table.groups import in_unseen_group
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.ensemble.table.parts import Workspace
from consensus_dask.ensemble.table.rows import Block
from consensus_dask.errors import InputError
from consensus_dask.execution.rows import load_rows
from consensus_dask.execution.workers import check_task, own_build
from consensus_dask.execution.workspaces import IN_MEMORY, InFolder
from consensus_dask.features.labelling import EnsembleEstimator
from consensus_dask.io import files
from consensus_dask.io.exports.anndata import add_to_obs
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.io.stamps import digest
from consensus_dask.io.tables import Matrix, TableSource, read_matrix
from consensus_dask.io.urls import absolute
from consensus_dask.options import CombineOptions, WorkerOptions
from consensus_dask.options.checks import checked_count
from consensus_dask.options.formats import TABLE_FORMAT_OF, suffix_of
from consensus_dask.store.clusterings import load_consensus
from consensus_dask.store.layout import Store
from consensus_dask.store.lock import locked
from consensus_dask.store.schema import ClusteringHeader
from consensus_dask.workflows.cluster import plan_clustering
from consensus_dask.workflows.clusterings.running import TableFiles, opened_table
from consensus_dask.workflows.combine import as_table, plan_combining

CONSENSUS = "(consensus)"


@dataclass(frozen=True, eq=False)
class ClusteringEvaluation:
    """How well a stored clustering agrees with its members, or it and they with a reference.

    Attributes
    ----------
    scores : DataFrame
        `ari`, `nmi` and `ami`, and the `items` that both sides label. Without a reference, each row is a member against
        the consensus. With one, each is against that, and the row "(consensus)" comes first. Noise counts as one group.
    reference : str or None
        The reference's column.
    """

    scores: pd.DataFrame
    reference: str | None


def with_recut(store: Store, consensus: Consensus, estimator_for: Callable[[str], EnsembleEstimator]) -> Consensus:
    """Return a store's `consensus`, able to `cut` at another k if its method can. `estimator_for` makes estimators."""
    if consensus.names or consensus.method == "fbes":
        return consensus
    return replace(consensus, recut=partial(_recut, store, estimator_for))


@contextmanager
def cut_for_export(
    store: Store,
    consensus: Consensus,
    estimator_for: Callable[[str], EnsembleEstimator],
    k: int,
    dest: str,
    worker_options: WorkerOptions | None,
) -> Iterator[Consensus]:
    """Yield a store's `consensus` with `k` clusters. Its arrays for each item lie beside `dest` for the time being."""
    if checked_count("k", k) == len(consensus.clusters) or consensus.recut is None:
        yield consensus.cut(k)
        return
    source = store.header().source
    folder = f"{dest.rpartition('/')[0]}/.{digest(dest)}.cut"
    try:
        files.remove(folder)  # which an export that was killed may have left
        files.write(marker := f"{folder}/.seen", b"")
        on_disk = InFolder(store, folder, partial(check_task, own_build(), [source], None))
        yield replace(_recut(store, estimator_for, k, on_disk, worker_options, marker), item_ids=consensus.item_ids)
    finally:
        files.remove(folder)


def _recut(
    store: Store,
    estimator_for: Callable[[str], EnsembleEstimator],
    k: int,
    on_disk: Workspace = IN_MEMORY,
    worker_options: WorkerOptions | None = None,
    output: str | None = None,
) -> Consensus:
    """Return what the store's run would have given for `k` clusters. The last arguments are for `opened_table`."""
    header = cast(ClusteringHeader, store.header())
    if header.job == "combine":
        plan_for = partial(plan_combining, replace(_combine_options(header), k=k).checked(), None)
    else:
        method, settings = str(header.options["method"]), header.options | {"n_clusters": k}
        estimator = estimator_for(method)
        estimator.set_params(**{name: settings[name] for name in estimator.get_params() if name in settings})
        plan_for = partial(plan_clustering, estimator, method, TableFiles.source_of(header).features_in)
    with _opened_again(header, on_disk, plan_for, worker_options, output) as (plan, workspace, _):
        return plan.compute(workspace)[0]


def _combine_options(header: ClusteringHeader) -> CombineOptions:
    return msgspec.convert(header.options | {"time_limit": None}, CombineOptions)


@contextmanager
def _opened_again[Prepared](
    header: ClusteringHeader,
    on_disk: Workspace,
    prepare: Callable[[Matrix], Prepared],
    worker_options: WorkerOptions | None,
    output: str | None = None,
) -> Iterator[tuple[Prepared, Workspace, str]]:
    """Open a store's input as `opened_table` does, once it is sure that it is as it was."""
    table = TableFiles.of(header)
    _check_is_unchanged(table, header)
    with table.snapshot.explaining_errors(), opened_table(table, on_disk, prepare, worker_options, output) as opened:
        yield opened
    table.snapshot.check_unchanged()


def _check_is_unchanged(table: TableFiles, header: ClusteringHeader) -> None:
    if table.stamp != header.stamp:
        raise InputError(
            f"{header.source} has changed since it was read, or that was by an earlier version: run {header.job} again"
        )


def evaluate_clustering(
    store: Store, reference: str | None, worker_options: WorkerOptions | None
) -> ClusteringEvaluation:
    """Score a clustering against its members, or against a `reference`: a column of its input, or a file with one."""
    header, consensus = cast(ClusteringHeader, store.header()), load_consensus(store)
    if header.job == "cluster" and reference is None:
        raise InputError("the members of `cluster` are not kept, so give a column to score against: --reference")
    against, scores = consensus.item_arrays["labels"], {}
    if reference is not None:
        against = _read_reference(header, reference, consensus)
        has_reference = against >= 0
        table = contingency(against[has_reference], consensus.labels[has_reference] + 1, np.ones(has_reference.sum()))
        scores[CONSENSUS] = compare_partitions(*table[:3])
    if header.job == "combine":
        options = _combine_options(header)
        prepare = partial(as_table, members_in=options.members_in)
        with _opened_again(header, IN_MEMORY, prepare, worker_options, store.url) as (members, _, _):
            rows = load_rows(members, options.noise)
            label, group, count = Tally.of(rows, against)
        is_compared = ~rows.groups.is_unseen[group] & ((label >= 0) | (reference is None))
        by_member = pd.Series(np.flatnonzero(is_compared)).groupby(rows.groups.member[group[is_compared]]).agg(list)
        for member, name in enumerate(rows.names):
            own = np.array(by_member.get(member, []), np.int64)
            scores[str(name)] = compare_partitions(label[own], group[own], count[own])
    return ClusteringEvaluation(pd.DataFrame.from_dict(scores, "index").rename_axis("expert"), reference)


def _groups_of_only_member(block: Block) -> Ints:
    """Return each row's group, or -1 if it has no label."""
    return np.where(in_unseen_group(block.row_groups), -1, block.row_groups)[:, 0].astype(np.int64)


def _read_reference(header: ClusteringHeader, reference: str, consensus: Consensus) -> Array:
    """Return the reference's group for each item, or -1 if it has none."""
    if suffix_of(reference.removesuffix(".gz")) in TABLE_FORMAT_OF and files.exists(url := absolute(reference)):
        matrix = read_matrix(TableSource(url, features=False))
    else:
        table = TableFiles.of(header)
        if consensus.item_ids is None:  # only their order then says which row is which item
            _check_is_unchanged(table, header)
        own = table.source
        matrix = read_matrix(TableSource(own.source, False, (reference,), (), own.id_column, own.header))
    if matrix.values.shape[1] != 1:
        raise InputError(f"a reference is one column of labels, but {reference} has {matrix.values.shape[1]}")
    labels: Array = load_rows(Table.of(matrix.values, find_ids=False), None).for_each_item(_groups_of_only_member)
    ids = None if matrix.ids is None else matrix.ids[:].astype(str)
    if ids is None or consensus.ids is None or ids.equals(own_ids := consensus.ids.astype(str)):
        if len(labels) != len(consensus.labels):
            raise InputError(
                f"{reference} has {len(labels):,} labels for {len(consensus.labels):,} items, and no ids to match"
            )
        return labels
    if ids.has_duplicates or not ids.isin(own_ids).any():
        raise InputError(f"the ids of {reference} can't be matched with the items', which are such as {own_ids[0]!r}")
    return np.asarray(np.append(labels, -1)[ids.get_indexer(own_ids)])


def export_to_anndata(store: Store, consensus: Consensus, url: str, overwrite: bool) -> list[str]:
    """Add a clustering to the `obs` of a file, and return the new columns. A store of that file stays current."""
    if consensus.item_ids is None:
        raise InputError(f"the items of {store.url} have no ids, by which they could be matched with {url}")
    header = cast(ClusteringHeader, store.header())
    if not ProtectedPaths([header.source]).containing(url):
        return add_to_obs(url, consensus.items, overwrite)
    with locked(store.url):
        header = cast(ClusteringHeader, store.header())
        was_current = TableFiles.of(header).stamp == header.stamp
        columns = add_to_obs(url, consensus.items, overwrite)
        if was_current:
            store.write_header(msgspec.structs.replace(header, stamp=TableFiles.of(header).stamp))
    return columns
