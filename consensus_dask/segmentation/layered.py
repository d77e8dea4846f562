"""Fusing classes that overlap: each layer alone, and then one result with the counts of all layers summed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import safe_divide
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE
from consensus_dask.model.classes import normalise_confusion
from consensus_dask.model.pairs import PairCounts
from consensus_dask.options import Options
from consensus_dask.segmentation.classes import fuse_classes
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.layers import JointRows, flatten
from consensus_dask.segmentation.scores.experts import COUNTED_SCORES, Counts
from consensus_dask.segmentation.scores.objects import Objects
from consensus_dask.segmentation.soft_labels import VotePatterns


def fuse_layers(masks: Masks, options: Options) -> Fusion:
    """Return the consensus of masks that have layers."""
    options = replace(options, distinct_1_and_255=True, foreground=None)  # a layer of one class is no binary mask
    parts = [fuse_classes(layer, options) for layer in masks.by_layer()]
    layers = tuple(part.labels for part in parts)
    classes = np.unique(np.concatenate([np.asarray(part.classes) for part in parts]))
    confusion = np.zeros((len(masks.experts), len(classes), len(classes)))
    for part in parts:
        own = np.searchsorted(classes, np.asarray(part.classes))
        confusion[:, own[:, None], own] += np.asarray(part.confusion)
    objects = Objects(*map(np.concatenate, zip(*(part.object_arrays or () for part in parts), strict=True)))
    kept_first = np.argsort(~objects.kept, kind="stable")
    experts, counts, dispute = _pool_scores(
        [part.experts for part in parts], [part.counts for part in parts if part.counts]
    )
    confidence, patterns = _count_votes(masks, layers, classes, options.ignore)
    return replace(
        parts[0],
        labels=flatten(layers),
        layer_labels=layers,
        confidence=confidence,
        vote_patterns=patterns,
        experts=experts,
        counts=counts,
        dispute=dispute,
        converged=all(part.converged for part in parts),
        classes=classes,
        confusion=normalise_confusion(confusion),
        object_arrays=Objects._make(field[kept_first] for field in objects),
    )


def _count_votes(
    masks: Masks, consensus: Sequence[Array], classes: Ints, ignore: int | None
) -> tuple[Array, VotePatterns]:
    """Return the share of the experts who agree with the consensus in every layer, and the votes on each pixel."""
    n_experts, n_layers = len(masks.experts), len(consensus)
    by_mask = [*list(zip(*masks.layers, strict=True))[:n_experts], consensus]
    joint = JointRows([layer for mask in by_mask for layer in mask])
    values = joint.rows.reshape(-1, n_experts + 1, n_layers)
    given, result = values[:, :-1], values[:, -1:]
    has_seen = (given != ignore).all(axis=2)
    confidence = safe_divide(((given == result).all(axis=2) & has_seen).sum(axis=1), has_seen.sum(axis=1), 0.0)
    voted = result if masks.has_correction else given
    is_vote = (voted != ignore) & ((voted != 0) | ~voted.any(axis=2, keepdims=True))  # background, if nothing else is
    votes = np.where(is_vote, np.searchsorted(classes, voted), NO_VOTE).astype(np.int16)
    return joint.paint(confidence.astype(np.float32)), VotePatterns(joint.paint(np.arange(len(votes))), votes)


def _pool_scores(tables: Sequence[pd.DataFrame], by_layer: Sequence[Counts]) -> tuple[pd.DataFrame, Counts, float]:
    """Return the experts' scores, the counts and the dispute of all layers together, pooled as images are."""

    def summed(field: str) -> Floats:
        total: Floats = np.sum([np.array(getattr(counts, field), float) for counts in by_layer], axis=0)
        return total

    table = sum(tables[1:], tables[0])
    weights: dict[str, list[float]] = {}
    table[table.columns.difference(list(COUNTED_SCORES))] /= len(tables)
    for name in by_layer[0].weights:
        weight, values = np.array([each.weights[name] for each in by_layer]), np.array([each[name] for each in tables])
        weights[name] = weight.sum(axis=0).tolist()
        pooled = safe_divide(np.nansum(weight * values, axis=0), weight.sum(axis=0), np.nan)
        table[name] = np.where(np.isnan(values).all(axis=0) | np.isnan(pooled), table[name], pooled)

    shared, total = np.zeros((2, len(table), len(table)))
    have_met = np.zeros(shared.shape, bool)
    above = np.triu_indices(len(table), 1)
    shared[above] = summed("shared")
    total[above] = np.nan_to_num(summed("total"))
    have_met[above] = ~np.isnan(summed("total"))
    pairs = PairCounts(shared + shared.T, total + total.T, have_met | have_met.T)
    table["dice"] = pairs.mean_by_expert()[0]
    counts = Counts(
        weights=weights,
        shared=shared[above].tolist(),
        total=np.where(have_met, total, np.array(None))[above].tolist(),
        confusions=[confusion for each in by_layer for confusion in each.confusions],
        objects_seen=summed("objects_seen").astype(int).tolist(),
        seen_log_size=summed("seen_log_size").tolist(),
        missed_log_size=summed("missed_log_size").tolist(),
        pixel_size=by_layer[0].pixel_size,
    )
    return table, counts, pairs.dispute
