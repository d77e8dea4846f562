"""The consensus of the built-in members, with the evidence for each number of clusters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array
from consensus_dask.ensemble.combine import combine_rows
from consensus_dask.ensemble.consensus import Consensus, EvidenceForK
from consensus_dask.ensemble.methods.cuts import ALL_K_UP_TO, ambiguity
from consensus_dask.ensemble.methods.trees import average_linkage
from consensus_dask.ensemble.table.parts import BlockMap
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.errors import InputError
from consensus_dask.features.copies import Distinct, with_copies, without_copies
from consensus_dask.features.families.valleys import ValleyTree
from consensus_dask.features.recurring import cut_trees
from consensus_dask.features.resampling import (
    MEMBERS_PER_ROUND,
    Resampler,
    Round,
    default_n_members,
    members_with_k,
    plan_rounds,
    valley_trees,
)
from consensus_dask.features.structure import MIN_VALLEY, clearest_valley, null_valley, valley_at
from consensus_dask.features.threads import run_tasks
from consensus_dask.options import CombineOptions

MORE_GROUPS_THAN_K = 1.1  # times k; a few members find one more by chance
MIN_SCORE = 0.45  # Members that divide one Gaussian reach up to 0.35, and those of real clusters over 0.5.
MIN_TREES = 2 * MEMBERS_PER_ROUND  # since the test for structure compares rounds with each other
MIN_K_SHOWN = 10


@dataclass(frozen=True, eq=False)
class BuiltInEnsemble:
    """The built-in members of some centred `points`, which are made when they are first needed.

    `parallel_map` runs the rounds, and `load_rows` turns a table of members into what `combine_rows` takes.
    """

    points: Array
    n_members: int | None
    row_fraction: float
    seed: int
    parallel_map: BlockMap
    load_rows: Callable[[Array], Rows]

    def fit(self, k: int | None) -> tuple[Array, Consensus]:
        """Return the members (n_points, n_members) and their consensus, with `k` clusters or as many as are found."""
        members, consensus = self._without_k if k is None else self._with_k(k)
        return members, replace(consensus, recut=self._cut, find_evidence=partial(self._evidence, consensus))

    def _cut(self, k: int) -> Consensus:
        return self.fit(k)[1]

    def _n_members(self, k: int | None) -> int:
        return self.n_members or default_n_members(len(self.points), k)

    def _run_rounds[Member](self, make: Callable[[Round], list[Member]], n_members: int) -> list[Member]:
        """Call `make` for enough rounds, and return the first `n_members` members that it gives."""
        rounds = plan_rounds(n_members, np.random.default_rng(self.seed))
        return [member for members in run_tasks(self.parallel_map, make, rounds) for member in members][:n_members]

    @cached_property
    def _all_rows(self) -> Distinct:
        return with_copies(self.points)

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler.of(self._all_rows, self.row_fraction, self.parallel_map)

    @cached_property
    def _resampler_without_copies(self) -> Resampler:
        rows = without_copies(self._all_rows, np.random.default_rng(self.seed))
        return self._resampler if rows is self._all_rows else Resampler.of(rows, self.row_fraction, self.parallel_map)

    def _with_k(self, k: int) -> tuple[Array, Consensus]:
        """Return the members that are made for `k` clusters, and their consensus."""
        if k > (n_distinct := len(np.unique(self._all_rows.position))):
            raise InputError(f"k is {k}, but there are only {n_distinct:,} distinct rows")
        members = self._run_rounds(partial(members_with_k, self._resampler, k), self._n_members(k))
        # Where the members by density find more groups than k, small islands could use up the clusters. Weighing groups
        # as tiles, which `ensemble/methods/weights.py` explains, favours clusters of like size instead.
        n_natural = [labels.max() + 1 for labels in members[MEMBERS_PER_ROUND - 1 :: MEMBERS_PER_ROUND]]
        return self._combine(members, k, are_tiles=bool(sum(n_natural) > MORE_GROUPS_THAN_K * k * len(n_natural)))

    @cached_property
    def _without_k(self) -> tuple[Array, Consensus]:
        """The members that each choose their own number of clusters, and their consensus."""
        clearest_k, valley = clearest_valley(self._trees)
        trees = self._trees[: self._n_members(None)]
        if valley <= MIN_VALLEY or valley <= self._null_valley:  # The first test may save the second.
            table, consensus = self._combine([tree.cut(tree.n_clusters) for tree in trees], 1)
            return table, replace(consensus, has_structure=False)
        members = cut_trees(self._trees, lambda members: self._combine(members, None)[1].labels)
        table, consensus = self._combine(members[: len(trees)], None)
        if consensus.by_k["score"].max() < MIN_SCORE or len(consensus.clusters) == 1:
            # The members divide most rows at random, as when there is one cluster and a few far rows.
            return self._combine([tree.cut(clearest_k) for tree in trees], None)
        return table, consensus

    def _combine(self, members: list[Array], k: int | None, are_tiles: bool = False) -> tuple[Array, Consensus]:
        """Return the table of the members, with NaN for no label, and its consensus."""
        table = np.column_stack(members).astype(np.float64)
        table[table < 0] = np.nan
        rows = self.load_rows(table)
        rows = replace(rows, groups=rows.groups._replace(are_tiles=are_tiles))
        return table, combine_rows(rows, CombineOptions(k, kind="clusters").checked())

    @cached_property
    def _trees(self) -> list[ValleyTree]:
        return self._run_rounds(
            partial(valley_trees, self._resampler_without_copies), max(self._n_members(None), MIN_TREES)
        )

    @cached_property
    def _null_valley(self) -> float:
        return null_valley(self._resampler_without_copies, len(self._trees), self.parallel_map)

    def _evidence(self, result: Consensus) -> EvidenceForK:
        """Return the evidence for k, which is the same whether or not the `result` was made for a given k.

        Each k's consensus matrix is that of all members' trees, cut at k, on the items of the result's heat map.
        """
        assert result.sample is not None
        without_k = self._without_k[1]
        items, chosen_k = result.sample.items, len(result.clusters)
        largest = min(max(MIN_K_SHOWN, 2 * len(without_k.clusters)), ALL_K_UP_TO, len(items))
        every_k = sorted({*range(1, largest + 1), chosen_k, *without_k.by_k.index})
        table = without_k.by_k.reindex(pd.Index(every_k, name="k"))
        trees = [tree._replace(labels=tree.labels[items]) for tree in self._trees]
        sample_labels = []
        for k in every_k:
            matrix = _consensus_matrix(np.array([tree.cut(k) for tree in trees]))
            labels = average_linkage(matrix.copy(), np.ones(len(items))).cut(k)
            sample_labels.append(result.labels[items] if k == chosen_k else labels)
            is_pair = ~np.eye(len(items), dtype=bool)
            inside = matrix[is_pair & (sample_labels[-1][:, None] == sample_labels[-1])]
            table.loc[k, ["pac", "cdf_area"]] = ambiguity(matrix, is_pair)
            table.loc[k, "stability"] = float(inside.mean()) if len(inside) else 1.0
        table["valley"] = [valley_at(self._trees, k) for k in every_k]
        table["null_valley"] = self._null_valley
        return EvidenceForK(table, np.column_stack(sample_labels))


def _consensus_matrix(members: Array) -> Array:
    """Return the share of the members (n_members, n_items) who label both of two items that put them together."""
    together = sum((labels[:, None] == labels) & (labels >= 0) for labels in members)
    is_seen = (members >= 0).astype(np.float32)
    return np.asarray(together / np.maximum(is_seen.T @ is_seen, 1), np.float32)
