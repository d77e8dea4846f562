"""What is done with a stored clustering by reading its input again: cutting it at another k, and scoring it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import msgspec
import numpy as np
import pandas as pd

from consensus_dask.core.types import Array
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table.groups import in_unseen_group
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.errors import InputError
from consensus_dask.execution.rows import load_rows
from consensus_dask.features.labelling import EnsembleEstimator
from consensus_dask.io import files
from consensus_dask.io.exports.anndata import add_to_obs
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.io.tables import Matrix, TableSource, read_matrix
from consensus_dask.io.urls import absolute
from consensus_dask.options import CombineOptions
from consensus_dask.options.formats import TABLE_FORMAT_OF, suffix_of
from consensus_dask.store.clusterings import load_consensus
from consensus_dask.store.layout import Store
from consensus_dask.store.lock import locked
from consensus_dask.store.schema import ClusteringHeader
from consensus_dask.workflows.cluster import plan_clustering
from consensus_dask.workflows.clustering import TableFiles
from consensus_dask.workflows.combine import as_table, plan_combining

CONSENSUS = "(consensus)"
MAX_CELLS_AT_ONCE = 2**25  # of the members that are read in one pass over the table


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
    """Return a store's `consensus` with the way to another k. `estimator_for` makes a method's estimator."""
    if consensus.names or consensus.method == "fbes":
        return consensus
    return replace(consensus, recut=partial(_recut, store, estimator_for))


def _recut(store: Store, estimator_for: Callable[[str], EnsembleEstimator], k: int) -> Consensus:
    """Return what the store's run would have given for `k` clusters."""
    header = cast(ClusteringHeader, store.header())
    source, matrix = _read_again(header)
    if header.job == "combine":
        plan = plan_combining(replace(_combine_options(header), k=k).checked(), None, matrix)
    else:
        method, settings = str(header.options["method"]), header.options | {"n_clusters": k}
        estimator = estimator_for(method)
        estimator.set_params(**{name: settings[name] for name in estimator.get_params() if name in settings})
        plan = plan_clustering(estimator, method, source.features_in, matrix)
    return plan.compute()[0]


def _combine_options(header: ClusteringHeader) -> CombineOptions:
    return msgspec.convert(header.options | {"time_limit": None}, CombineOptions)


def _read_again(header: ClusteringHeader) -> tuple[TableSource, Matrix]:
    """Return a store's input, once it is sure that it is as it was."""
    table = TableFiles.of(header)
    if table.stamp != header.stamp:
        raise InputError(
            f"{header.source} has changed since it was read, or that was by an earlier version: run {header.job} again"
        )
    return table.source, table.read()


def evaluate_clustering(store: Store, reference: str | None) -> ClusteringEvaluation:
    """Score a clustering against its members, or against a `reference`: a column of its input, or a file with one."""
    header, consensus = cast(ClusteringHeader, store.header()), load_consensus(store)
    if header.job == "cluster" and reference is None:
        raise InputError("the members of `cluster` are not kept, so give a column to score against: --reference")
    compared = {} if reference is None else {CONSENSUS: consensus.labels + 1}
    against = consensus.labels + 1 if reference is None else _read_reference(header, reference, consensus)
    scores = {name: _agreement(labels, against) for name, labels in compared.items()}
    if header.job == "combine":
        options = _combine_options(header)
        rows = load_rows(as_table(_read_again(header)[1], options.members_in), options.noise)
        step = max(MAX_CELLS_AT_ONCE // len(rows), 1)
        for first in range(0, len(rows.names), step):
            members = slice(first, first + step)
            columns = rows.map_items(partial(_labels_of, members))
            for name, labels in zip(rows.names[members], columns, strict=True):
                scores[str(name)] = _agreement(labels, against)
    return ClusteringEvaluation(pd.DataFrame.from_dict(scores, "index").rename_axis("expert"), reference)


def _labels_of(members: slice, row_groups: Array) -> list[Array]:
    """Return the groups of some members, with -1 for the items that one did not see."""
    return list(np.where(in_unseen_group(row_groups)[:, members], -1, row_groups[:, members].astype(np.int32)).T)


def _read_reference(header: ClusteringHeader, reference: str, consensus: Consensus) -> Array:
    """Return the reference's group for each item, or -1 if it has none."""
    if suffix_of(reference.removesuffix(".gz")) in TABLE_FORMAT_OF and files.exists(url := absolute(reference)):
        matrix = read_matrix(TableSource(url, features=False))
    else:
        own = TableFiles.of(header).source
        matrix = read_matrix(TableSource(own.source, False, (reference,), (), own.id_column, own.header))
    if matrix.values.shape[1] != 1:
        raise InputError(f"a reference is one column of labels, but {reference} has {matrix.values.shape[1]}")
    [labels] = load_rows(Table.of(matrix.values, find_ids=False), None).map_items(partial(_labels_of, slice(1)))
    ids = None if matrix.ids is None else matrix.ids.astype(str)
    if ids is None or consensus.ids is None or ids.equals(own_ids := consensus.ids.astype(str)):
        if len(labels) != len(consensus.labels):
            raise InputError(
                f"{reference} has {len(labels):,} labels for {len(consensus.labels):,} items, and no ids to match"
            )
        return labels
    if ids.has_duplicates or not ids.isin(own_ids).any():
        raise InputError(f"the ids of {reference} can't be matched with the items', which are such as {own_ids[0]!r}")
    return np.asarray(np.append(labels, -1)[ids.get_indexer(own_ids)])


def _agreement(first: Array, second: Array) -> dict[str, float]:
    """Return the scores of two labellings, over the items to which neither gives -1."""
    from sklearn import metrics

    both = (first >= 0) & (second >= 0)
    scores = {
        "ari": metrics.adjusted_rand_score,
        "nmi": metrics.normalized_mutual_info_score,
        "ami": metrics.adjusted_mutual_info_score,
    }
    found = {name: float(score(first[both], second[both])) if both.any() else np.nan for name, score in scores.items()}
    return found | {"items": int(both.sum())}


def export_to_anndata(store: Store, consensus: Consensus, url: str, overwrite: bool) -> list[str]:
    """Add a clustering to the `obs` of a file, and return the new columns. A store of that file stays current."""
    if consensus.ids is None:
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
