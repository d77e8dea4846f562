"""Clustering features of any size: an estimator is fitted on a sample, and workers label the rest block by block."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from consensus_dask.core.grouping import group_first_index
from consensus_dask.core.types import Array, Ints, LazyOrArray, is_sparse
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.scores import mark_noise, number_clusters
from consensus_dask.ensemble.table.coassociation import ALL
from consensus_dask.ensemble.table.rows import BlockMap, read_chunk_shape
from consensus_dask.features.model import FittedModel, as_text, check_finite, model_of
from consensus_dask.features.projection import Features
from consensus_dask.features.threads import run_tasks

# Bounds the rows in a block of an input without chunks, so that narrow features too make tasks for several workers.
MAX_BLOCK_ROWS = 2**16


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


class FeatureBlock(NamedTuple):
    """A reference to the slice `rows` of the feature array `source`, which a task reads where it runs."""

    source: LazyOrArray
    rows: slice

    def read(self) -> LazyOrArray:
        """Return the block's rows, as a NumPy or sparse array."""
        return self.source[self.rows]


def cluster_features(
    features: LazyOrArray,
    feature_names: Sequence[object] | None,
    estimator: EnsembleEstimator,
    max_fit_rows: int,
    parallel_map: BlockMap,
) -> Consensus:
    """Cluster all rows of `features`: fit the estimator on at most `max_fit_rows` random rows, and predict the rest.

    `parallel_map` reads and labels the blocks of rows. The result has a label and a confidence for every row, but its
    scores of the ensemble's members and its clusters' stability are those of the estimator's own sample.
    """
    n_rows, (blocks, starts) = features.shape[0], _split_into_blocks(features)
    fit_rows = np.arange(min(n_rows, max_fit_rows))
    if n_rows > max_fit_rows:
        fit_rows = np.sort(np.random.default_rng(estimator.random_state).choice(n_rows, max_fit_rows, replace=False))
    fit_rows_by_block = np.split(fit_rows % starts.step, np.searchsorted(fit_rows, starts[1:]))
    parts = parallel_map(_check_and_take_rows, blocks, starts, fit_rows_by_block)
    estimator.fit(sparse.vstack(parts) if is_sparse(parts[0]) else np.concatenate(parts))

    sampled_rows, consensus = fit_rows[estimator.sample_indices_], estimator.consensus_
    model = replace(model_of(consensus), feature_names=as_text(feature_names))
    by_row = of_sample = [consensus.labels, consensus.confidence, consensus.second_best, consensus.margin]
    if len(sampled_rows) < n_rows:
        by_row = [*label_rows(features, model, parallel_map)[: len(of_sample)]]
        for values, known in zip(by_row, of_sample, strict=True):
            np.asarray(values)[sampled_rows] = known
    return _extend_consensus(replace(consensus, find_model=model.itself), sampled_rows, *map(np.asarray, by_row))


def label_rows(
    features: LazyOrArray, model: FittedModel, parallel_map: BlockMap, columns: Ints | slice = ALL
) -> list[Array]:
    """Return what `FittedModel.score_rows` gives for some `columns` of all rows, which are read in blocks."""
    results = run_tasks(parallel_map, partial(_label_block, model, columns), *_split_into_blocks(features))
    return [np.concatenate(part) for part in zip(*results, strict=True)]


def _split_into_blocks(features: LazyOrArray) -> tuple[list[FeatureBlock], range]:
    """Return blocks that cover the rows, and the row at which each starts."""
    block_rows = read_chunk_shape(features)[0]
    starts = range(0, features.shape[0], block_rows if hasattr(features, "chunks") else min(block_rows, MAX_BLOCK_ROWS))
    return [_make_block(features, start, stop) for start, stop in pairwise([*starts, features.shape[0]])], starts


def _extend_consensus(
    consensus: Consensus, sampled_rows: Ints, labels: Array, confidence: Array, second_best: Array, margin: Array
) -> Consensus:
    """Extend the `consensus` of a sample of rows to all rows, and return the new `Consensus`.

    `sampled_rows` holds the sample's indices among all rows, and the other arrays cover all rows. Clusters are
    numbered again by first appearance, and sizes and indices then refer to all rows. A cluster that has no row in the
    sample gets its first row as its pivot (its representative).
    """
    numbered, k = number_clusters(labels)
    first_rows = group_first_index(numbered, k + 1)[:k]
    clusters = consensus.clusters.assign(pivot=sampled_rows[consensus.clusters["pivot"]]).reindex(labels[first_rows])
    clusters["size"] = np.bincount(numbered, minlength=k)[:k]
    clusters["pivot"] = np.where(clusters["pivot"].isna(), first_rows, clusters["pivot"]).astype(np.int64)
    clusters.index = pd.RangeIndex(k, name="cluster")
    sample = consensus.sample and consensus.sample._replace(items=sampled_rows[consensus.sample.items])
    model = model_of(consensus)
    highest = max(each.max() for each in (labels, second_best, model.cluster_of) if each is not None)
    new_number = np.full(int(highest) + 2, -1, np.int32)  # the last is for -1
    new_number[labels[first_rows]] = np.arange(k)
    return replace(
        consensus,
        labels=mark_noise(numbered, k),
        clusters=clusters,
        sample=sample,
        confidence=confidence,
        second_best=new_number[second_best],
        margin=margin,
        recut=None,
        find_model=model.renumbered(new_number).itself,
    )


def _make_block(features: LazyOrArray, start: int, stop: int) -> FeatureBlock:
    """Return the block of the rows `start` to `stop`. Features in memory are sliced here, so only that part is sent."""
    if isinstance(features, np.ndarray) or is_sparse(features):
        return FeatureBlock(features[start:stop], slice(None))
    return FeatureBlock(features, slice(start, stop))


def _check_and_take_rows(block: FeatureBlock, start: int, rows: Ints) -> LazyOrArray:
    """Check a whole block, which begins at the input's row `start`, and return the `rows` at these positions in it."""
    check_finite(values := block.read(), start)
    return values[rows]


def _label_block(model: FittedModel, columns: Ints | slice, block: FeatureBlock, start: int) -> tuple[Array, ...]:
    """Read some `columns` of the block that begins at the row `start`, and return what the model gives its rows."""
    check_finite(values := block.read()[:, columns], start)
    return model.score_rows(values)
