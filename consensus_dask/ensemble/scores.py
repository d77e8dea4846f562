"""The scores that go with a consensus's labels: of items, clusters and members.

Here the clusters are numbered 0 to k - 1, and label k marks the items outside all clusters, so that labels can index
arrays. A `Consensus` has -1 in its place.
"""

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import group_sums, renumber, safe_divide
from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.consensus import Consensus, HeatMapSample
from consensus_dask.ensemble.items import score_items
from consensus_dask.ensemble.pivots import coassociation_sums, pivots_from_sums
from consensus_dask.ensemble.table.counts import CountTable, count_table_in_blocks, pair_votes
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.model.agreement import scores_from_pair_counts

# The random items in the heat map. More show finer detail, and take longer to order and more room to store.
MAX_HEAT_MAP_ITEMS = 400
# A heat map of many more clusters than this would be a bare diagonal.
MAX_HEAT_MAP_CLUSTERS = 50


def number_clusters(labels: Ints) -> tuple[Ints, int]:
    """Renumber cluster labels as 0 to k - 1 by first appearance, and return them with the number of clusters k.

    Negative labels, which mean no cluster, become k, so that all labels can index an array.
    """
    is_clustered = labels >= 0
    numbers, distinct = renumber(labels[is_clustered])
    k = len(distinct)
    numbered = np.full(len(labels), k)
    numbered[is_clustered] = numbers
    return numbered, k


def mark_noise(labels: Ints, k: int) -> Array:
    """Return the labels as int32, with the label `k`, which marks items in no cluster, replaced by -1."""
    return np.append(np.arange(k, dtype=np.int32), np.int32(-1))[labels]


def score_consensus(rows: Rows, labels: Ints, k: int, method: str) -> Consensus:
    """Score a partition's items, clusters and input clusterings, and return it all as a `Consensus`.

    `rows` is the table of input clusterings. `labels` holds each item's cluster from 0 to k - 1, or k for none, and no
    cluster may be empty. `method` is the name to record in the result.
    """
    counts = count_table_in_blocks(rows, labels, k + 1)
    clusters = _score_clusters(rows, labels, k, counts)
    confidence, second_best, margin = score_items(rows, labels, counts[:k])
    experts = _score_members(rows, counts[:k])
    items = _pick_heat_map_items(labels, clusters["size"].to_numpy(), clusters["pivot"].to_numpy())
    sample = HeatMapSample(items, rows.take(items))
    return Consensus(
        mark_noise(labels, k),
        confidence,
        experts,
        clusters,
        method,
        sample=sample,
        second_best=second_best,
        margin=margin,
    )


def _score_clusters(rows: Rows, labels: Ints, k: int, counts: CountTable) -> pd.DataFrame:
    """Return a frame of the `k` clusters' size, stability and pivot (the index of the most representative item).

    Stability is the mean co-association over the pairs inside the cluster, and 1 for a cluster of one item. `counts` is
    the contingency table of `labels` with the groups of the input clusterings in `rows`.
    """
    inside, outside = coassociation_sums(rows, labels, counts)
    sizes = np.bincount(labels, minlength=k)[:k]
    summed_inside = group_sums(labels, inside, k)[:k] / rows.groups.n_members
    stability = safe_divide(summed_inside, sizes * (sizes - 1.0), 1.0).clip(0, 1)
    pivots = pivots_from_sums(labels, k, inside, outside)
    return pd.DataFrame({"size": sizes, "stability": stability, "pivot": pivots}).rename_axis("cluster")


def _score_members(rows: Rows, counts: CountTable) -> pd.DataFrame:
    """Return a frame that scores each member (input clustering) against the consensus, with its number of groups.

    `counts` is the contingency table of the consensus clusters × the members' groups. A member that labelled no item
    gets NaN scores.
    """
    groups = rows.groups
    names = pd.Index(list(rows.names), name="expert", tupleize_cols=False)
    scores = pd.DataFrame(scores_from_pair_counts(*pair_votes(counts, groups)), names)
    saw_nothing = groups.size[groups.is_unseen] == len(rows)
    scores[saw_nothing] = np.nan
    scores["groups"] = groups.groups_per_member
    return scores


def _pick_heat_map_items(labels: Ints, sizes: Array, pivots: Array) -> Ints:
    """Return the sorted indices of the items to draw in the heat map of the co-association matrix.

    They are a random sample of the items of the largest clusters, and those clusters' representatives. `sizes` and
    `pivots` hold each cluster's number of items and the index of its representative.
    """
    largest = np.argsort(-sizes, kind="stable")[:MAX_HEAT_MAP_CLUSTERS]
    eligible = np.flatnonzero(np.isin(labels, largest)) if len(largest) < len(sizes) else None  # None is all items
    n_eligible = len(labels if eligible is None else eligible)
    drawn = np.random.default_rng(0).choice(n_eligible, min(n_eligible, MAX_HEAT_MAP_ITEMS), replace=False)
    return np.union1d(drawn if eligible is None else eligible[drawn], pivots[largest])
