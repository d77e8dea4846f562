"""Clustering features of any size: an estimator is fitted on a sample, and workers label the rest block by block."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from consensus_dask.core.grouping import group_first_index, group_sums, renumber
from consensus_dask.core.types import Array, Floats, Ints, LazyOrArray, is_sparse
from consensus_dask.ensemble.consensus import COLUMNS, Consensus
from consensus_dask.ensemble.table.parts import (
    Division,
    ItemArrays,
    Part,
    Workspace,
    joined,
    joined_by_name,
    no_summary,
)
from consensus_dask.features.model import FittedModel, as_text, check_finite, model_of
from consensus_dask.features.projection import Features
from consensus_dask.features.threads import one_thread

# A narrower table is divided as if it had this many columns, so that it too makes tasks for several workers.
MIN_COLUMNS = 16


class EnsembleEstimator(Protocol):
    """What this module and the command `cluster` need of `ConsensusClustering` and `PivotKMeans`."""

    n_clusters: int | None
    max_samples: int
    random_state: int | np.random.RandomState | None
    sample_indices_: Ints
    consensus_: Consensus

    def get_params(self) -> dict[str, object]:
        """Return the constructor's arguments by name."""

    def set_params(self, **parameters: object) -> object:
        """Replace some of the constructor's arguments."""

    def fit(self, X: Features) -> object:
        """Cluster the rows, and set `sample_indices_` and `consensus_`."""


class LabelCounts(NamedTuple):
    """The labels of some rows in order of first appearance, each with its first row, size and summed confidence."""

    label: Ints
    first_row: Ints
    size: Floats
    confidence: Floats

    @classmethod
    def of(cls, start: int, scores: Mapping[str, Array]) -> LabelCounts:
        """Count the rows from `start` on, which have these `scores`."""
        labels = scores["labels"]
        return cls.merged([cls(labels, start + np.arange(len(labels)), np.ones(len(labels)), scores["confidence"])])

    @classmethod
    def merged(cls, counted: Sequence[LabelCounts]) -> LabelCounts:
        label, first_row, size, confidence = joined(counted)
        entry, labels = renumber(label)
        first = group_first_index(entry, len(labels))
        return cls(labels, first_row[first], group_sums(entry, size), group_sums(entry, confidence))


def divide_features(features: LazyOrArray) -> Division:
    """Divide a table of features. No result depends on its parts, so each is at least as long as a stored chunk."""
    division = Division.of(features.shape[0], max(features.shape[1], MIN_COLUMNS))
    chunk_rows = (getattr(features, "chunks", None) or [0])[0]
    return division._replace(part_rows=max(division.part_rows, chunk_rows))


def cluster_features(
    features: LazyOrArray,
    feature_names: Sequence[object] | None,
    estimator: EnsembleEstimator,
    max_fit_rows: int,
    workspace: Workspace,
) -> Consensus:
    """Cluster all rows of `features`: fit the estimator on at most `max_fit_rows` random rows, and predict the rest.

    The result has a label and a confidence for every row, but its scores of the ensemble's members and its clusters'
    stability are those of the estimator's own sample.
    """
    n_rows, division = features.shape[0], divide_features(features)
    fit_rows = np.arange(min(n_rows, max_fit_rows))
    if n_rows > max_fit_rows:
        fit_rows = np.sort(np.random.default_rng(estimator.random_state).choice(n_rows, max_fit_rows, replace=False))
    estimator.fit(workspace.run(partial(_check_and_take_rows, fit_rows), _stacked, division.parts(features))[0])

    sampled_rows, consensus = fit_rows[estimator.sample_indices_], estimator.consensus_
    model = replace(model_of(consensus), feature_names=as_text(feature_names))
    counts, by_row = label_rows(features, model, sampled_rows, workspace)
    cluster_counts = LabelCounts._make(values[counts.label >= 0] for values in counts)
    highest = max(
        each.max() for each in (counts.label, model.labels, model.second_best, model.cluster_of) if each is not None
    )
    new_number = np.full(int(highest) + 2, -1, np.int32)  # the last is for -1
    new_number[cluster_counts.label] = np.arange(len(cluster_counts.label))
    renumber_rows = partial(_renumber_rows, by_row, new_number)
    _, item_arrays = workspace.run(renumber_rows, no_summary, division.spans, division, is_result=True)
    sample = consensus.sample
    return replace(
        consensus,
        item_arrays=item_arrays,
        clusters=_clusters_of_all_rows(consensus.clusters, sampled_rows, cluster_counts),
        sample=sample and sample._replace(items=sampled_rows[sample.items], labels=new_number[sample.labels]),
        total_confidence=float(counts.confidence.sum()),
        recut=None,
        find_model=model.renumbered(new_number).itself,
    )


def label_rows(
    features: LazyOrArray, model: FittedModel, sampled_rows: Ints, workspace: Workspace
) -> tuple[LabelCounts, ItemArrays]:
    """Label all rows by a model that was fitted on the sorted `sampled_rows`. Those keep their own results."""
    division = divide_features(features)
    if len(sampled_rows) == division.n_rows:
        by_row = {name: getattr(model, name) for name in COLUMNS}
        return LabelCounts.of(0, by_row), by_row
    with one_thread():  # Tasks in threads set and restore this limit in any order, so each must restore the same.
        task = partial(_label_part, model, sampled_rows)
        return workspace.run(task, LabelCounts.merged, division.parts(features), division)


def predict_part(model: FittedModel, columns: Ints | slice, part: Part) -> dict[str, Array]:
    """Return the scores of some new rows, of which the model's features are these `columns`."""
    scores, start = [], part.start
    for block in part.blocks():
        check_finite(values := block[:, columns], start)
        scores.append(model.score_rows(values, flag_unfamiliar=True))
        start += values.shape[0]
    return joined_by_name(scores)


def _clusters_of_all_rows(clusters: pd.DataFrame, sampled_rows: Ints, counts: LabelCounts) -> pd.DataFrame:
    """Return a sample's `clusters` in the order of the `counts`, with sizes and pivots that refer to all rows.

    A cluster that has no row in the sample gets its first row as its pivot (its representative).
    """
    clusters = clusters.assign(pivot=sampled_rows[clusters["pivot"]]).reindex(counts.label)
    clusters["size"] = counts.size.astype(np.int64)
    clusters["pivot"] = np.where(clusters["pivot"].isna(), counts.first_row, clusters["pivot"]).astype(np.int64)
    return clusters.set_axis(pd.RangeIndex(len(clusters), name="cluster"))


def _check_and_take_rows(rows: Ints, part: Part) -> tuple[Features, dict[str, Array]]:
    """Check all values of a part, and return those of the table's sorted `rows` that lie in it."""
    taken, start = [], part.start
    for block in part.blocks():
        check_finite(block, start)
        taken.append(block[rows[_between(rows, start, block.shape[0])] - start])
        start += block.shape[0]
    return _stacked(taken), {}


def _between(rows: Ints, start: int, length: int) -> slice:
    """Return where the rows from `start` to `start + length` are among some sorted `rows`."""
    return slice(*np.searchsorted(rows, [start, start + length]))


def _stacked(blocks: Sequence[LazyOrArray]) -> Features:
    stacked: Features = sparse.vstack(blocks) if is_sparse(blocks[0]) else np.concatenate(blocks)
    return stacked


def _label_part(model: FittedModel, sampled_rows: Ints, part: Part) -> tuple[LabelCounts, dict[str, Array]]:
    """Label and count the rows of one part. Those among the `sampled_rows` keep their fitted results."""
    scores = joined_by_name([model.score_rows(block) for block in part.blocks()])
    own = _between(sampled_rows, part.start, len(scores["labels"]))
    for name, values in scores.items():
        values[sampled_rows[own] - part.start] = getattr(model, name)[own]
    return LabelCounts.of(part.start, scores), scores


def _renumber_rows(by_row: ItemArrays, new_number: Array, rows: slice) -> tuple[None, dict[str, Array]]:
    """Return the results of some rows with each label l, even -1, replaced by `new_number[l]`."""
    scores = {name: values[rows] for name, values in by_row.items()}
    return None, scores | {name: new_number[scores[name]] for name in ("labels", "second_best")}
