"""The scores that go with a consensus's labels: of items, clusters and members.

Here the clusters are numbered 0 to k - 1, and label k marks the items outside all clusters, so that labels can index
arrays. A `Consensus` has -1 in its place.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import safe_divide
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.ensemble.consensus import Consensus, HeatMapSample
from consensus_dask.ensemble.items import ItemScorer
from consensus_dask.ensemble.pivots import ClusterSums, sum_over_pairs
from consensus_dask.ensemble.table.counts import Clusters, CountTable, pair_votes
from consensus_dask.ensemble.table.parts import joined
from consensus_dask.ensemble.table.rows import Block, Rows
from consensus_dask.model.agreement import scores_from_pair_counts

# The random items in the heat map. More show finer detail, and take longer to order and more room to store.
MAX_HEAT_MAP_ITEMS = 400
# A heat map of many more clusters than this would be a bare diagonal.
MAX_HEAT_MAP_CLUSTERS = 50


class ScoreSummary(NamedTuple):
    """What scoring the items also yields: the clusters' sums, items for the heat map, and the summed confidence."""

    sums: ClusterSums
    drawn: HeatMapSample
    total_confidence: float

    @classmethod
    def merged(cls, summaries: Sequence[ScoreSummary]) -> ScoreSummary:
        sums, drawn, totals = zip(*summaries, strict=True)
        return cls(ClusterSums.merged(sums), HeatMapSample(*joined(drawn)), sum(totals))


def score_consensus(rows: Rows, clusters: Clusters, method: str) -> Consensus:
    """Score a partition's items, clusters and input clusterings, and return it all as a `Consensus`.

    `rows` is the table of input clusterings, and `method` is the name to record in the result. A cluster's stability is
    the mean co-association over the pairs inside it, and 1 if it has one item.
    """
    k, scorer = clusters.k, ItemScorer.of(clusters, rows.groups)
    sizes = scorer.sizes[:k]
    largest = np.argsort(-sizes, kind="stable")[:MAX_HEAT_MAP_CLUSTERS]
    candidates, is_shown = _draw_heat_map_items(scorer.sizes, largest)
    score_block = partial(_score_block, scorer, np.sort(candidates), is_shown)
    summary, item_arrays = rows.run(score_block, ScoreSummary.merged, clusters.labels, is_result=True)
    sums = (sum_over_pairs(rows, clusters, "maxsumdiff") or summary.sums).first(k)
    stability = safe_divide(sums.inside / rows.groups.n_members, sizes * (sizes - 1), 1.0).clip(0, 1)
    table = pd.DataFrame({"size": sizes.astype(np.int64), "stability": stability, "pivot": sums.item})

    items, row_groups, labels = joined([summary.drawn, (sums.item[largest], sums.row_groups[largest], largest)])
    first_drawn = candidates[np.isin(candidates, summary.drawn.items)][:MAX_HEAT_MAP_ITEMS]
    shown = np.unique(items, return_index=True)[1]
    shown = shown[np.isin(items[shown], np.append(first_drawn, sums.item[largest]))]
    return Consensus(
        item_arrays,
        _score_members(rows, clusters.counts[:k]),
        table.rename_axis("cluster"),
        method,
        sample=HeatMapSample(items[shown], row_groups[shown], labels[shown].astype(np.int32)),
        total_confidence=summary.total_confidence,
    )


def _score_block(
    scorer: ItemScorer, candidates: Ints, is_shown: Bools, block: Block
) -> tuple[ScoreSummary, dict[str, Array]]:
    """Score one block, and pick out those of the sorted `candidates` for the heat map whose label `is_shown`."""
    scores, k = scorer.score(block), len(is_shown) - 1
    labels = np.where(block.labels < k, block.labels, -1).astype(np.int32)
    drawn = candidates[slice(*np.searchsorted(candidates, [block.start, block.start + len(labels)]))] - block.start
    drawn = drawn[is_shown[block.labels[drawn]]]
    summary = ScoreSummary(
        ClusterSums.of_block(block, scores, "maxsumdiff"),
        HeatMapSample(block.start + drawn, block.row_groups[drawn], labels[drawn]),
        float(scores.confidence.sum(dtype=np.float64)),
    )
    confidence, second_best, margin, *_ = scores
    return summary, {"labels": labels, "confidence": confidence, "second_best": second_best, "margin": margin}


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


def _draw_heat_map_items(sizes: Floats, largest: Ints) -> tuple[Ints, Bools]:
    """Return random candidates for the heat map, and a mask of the labels that it shows.

    About `MAX_HEAT_MAP_ITEMS` of the candidates have such a label. `sizes` counts the items of each cluster, and last
    those in none. The `largest` clusters are shown, and the items in none only if no cluster is left out.
    """
    is_shown = np.full(len(sizes), len(largest) == len(sizes) - 1)
    is_shown[largest] = True
    n_items = int(sizes.sum())
    n_drawn = min(int(MAX_HEAT_MAP_ITEMS * n_items / sizes[is_shown].sum()), n_items)
    return np.random.default_rng(0).choice(n_items, n_drawn, replace=False), is_shown
