"""Choosing where to cut a tree, and the evidence for each number of clusters k. The cut maximises

    score = agreement × separation ^ SEPARATION_POWER × (1 + gap) ^ GAP_POWER / k ^ TILE_PENALTY.

Agreement is the members' mean normalised mutual information with the cut (Strehl and Ghosh, "Cluster ensembles",
Journal of Machine Learning Research, 2002). Alone it would not do, since members that share out one cluster in
different ways agree most with a cut as fine as their own. So separation asks how unlike each cluster is to its nearest:
it is 1 − the cosine of their mean similarities, averaged over the items. Neither notices a rare cluster, but the gap
does: the logarithm of the factor by which similarity falls at the next merge. Members that tile the data say
nothing of k by their own numbers of groups, so only they get the penalty, and a higher power of the gap.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import entr

from consensus_dask.core.grouping import group_sums, safe_divide
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.consensus import EvidenceForK
from consensus_dask.ensemble.methods.bottleneck import merge_by_information
from consensus_dask.ensemble.methods.latent_classes import Profiles
from consensus_dask.ensemble.methods.trees import Tree, average_linkage
from consensus_dask.ensemble.methods.weights import Weights, canonical_order, estimate_weights
from consensus_dask.ensemble.table.coassociation import coassociation, count_common_voters, sum_over_shared_groups
from consensus_dask.ensemble.table.counts import CountTable, cluster_of_entries, count_table
from consensus_dask.ensemble.table.groups import Groups, in_real_group
from consensus_dask.ensemble.table.sample import AtomSample

# These were set on the sets that docs/explanation/benchmarks.md calls the tuning half, and on generated ensembles. Each
# favours fewer clusters than the members agree with most: distinct ones, those at a wide gap, and few where members
# tile.
SEPARATION_POWER = 0.5
GAP_POWER, TILE_GAP_POWER, TILE_PENALTY = 0.05, 0.3, 0.1
MAX_GAP = 2  # A wider gap is no clearer, and where similarity falls to 0 it would be endless.
# Every k up to the first number is tried; then those at the widest gaps, and a geometric series.
ALL_K_UP_TO, N_GAP_CUTS, N_SPACED_CUTS = 20, 8, 12
AMBIGUOUS = 0.1, 0.9  # the co-associations that PAC counts, as Şenbabaoğlu et al. (2014) define it
MIN_MEMBERS_AT_K = 4  # of fewer, a consensus matrix could show hardly any doubt
MAX_MERGED_CLUSTERS = 200  # by information, in a time that grows with their square
MAX_PAC_ATOMS = 400  # in the sample from which PAC is estimated


class Rating(NamedTuple):
    """The figure that k is chosen by, its two parts, and the mean co-association within clusters."""

    score: float
    agreement: float
    separation: float
    stability: float


@dataclass(frozen=True)
class Hierarchy:
    """A `tree` over a `sample` of distinct rows, with the `weights` that it was built on.

    The similarity of two rows is the summed weight of the groups that they share, times both their `row_scales`.
    """

    sample: AtomSample
    groups: Groups
    weights: Weights
    tree: Tree
    row_scales: Floats

    @classmethod
    def weighted(cls, sample: AtomSample, groups: Groups) -> Hierarchy:
        """Weigh the members and their groups, and link the sample's rows by average linkage."""
        weights = estimate_weights(sample.row_groups, sample.observed_sizes, groups)
        # The members are put in a fixed order, since the rounding of their sums could otherwise settle ties.
        row_groups = sample.row_groups[:, canonical_order(sample.row_groups, sample.observed_sizes)]
        votes = in_real_group(row_groups) * weights.group[row_groups]
        # Except for tiles, the similarity is a cosine, so that a row whose groups all weigh little has neighbours too.
        scales = (np.full(len(votes), votes.max()) if weights.are_tiles else votes.sum(axis=1)) ** -0.5
        similarity = sum_over_shared_groups(row_groups, row_groups, (votes * scales[:, None]).astype(np.float32))
        similarity *= scales.astype(np.float32)
        if weights.are_tiles:
            similarity /= count_common_voters(row_groups, row_groups)
        return cls(sample, groups, weights, average_linkage(similarity, sample.sizes), scales)

    @cached_property
    def best_k(self) -> int:
        """The number of clusters with the highest score, or 1 if the members agree no more than by chance."""
        return max(self.candidates(), key=lambda k: round(self.rate(k).score, 9)) if self.weights.has_structure else 1

    def candidates(self) -> list[int]:
        """Return the numbers of clusters that are tried, in rising order.

        They begin where rows would be joined that no member links, and end at twice the groups of the finest member,
        as if it had seen every item.
        """
        groups, n_atoms = self.groups, len(self.sample.sizes)
        share_seen = 1 - groups.size[groups.is_unseen] * groups.n_members / groups.size.sum()
        finest = min(safe_divide(groups.groups_per_member, share_seen, 0.0).max(), groups.is_real.sum())
        lowest = 1 + np.count_nonzero(self.tree.similarities[1:] <= 0)
        highest = int(np.clip(2 * finest, lowest, n_atoms))
        at_gaps = np.argsort(-self.tree.gaps()[:highest], kind="stable")[:N_GAP_CUTS] + 1
        tried = np.r_[1 : ALL_K_UP_TO + 1, at_gaps, np.geomspace(lowest, highest, N_SPACED_CUTS).round()]
        return [int(k) for k in np.unique(tried.clip(lowest, highest))]

    def rate(self, k: int) -> Rating:
        """Return the figures of the cut into `k` clusters."""
        sample, groups, labels = self.sample, self.groups, self.tree.cut(k)
        shares = group_sums(labels, sample.sizes) / sample.sizes.sum()
        counts = count_table((k, groups.n_groups), sample.row_groups, labels, sample.sizes)
        n_seen = groups.sum_by_member(counts.sum(axis=0) * groups.is_real)
        agreement = np.average(_normalised_mutual_information(counts, groups), weights=self.weights.member * n_seen)

        scaled = count_table(counts.shape, sample.row_groups, labels, sample.sizes * self.row_scales)
        between = ((scaled @ sparse.diags_array(self.weights.group * groups.is_real)) @ scaled.T).tocoo()
        norms, nearest = np.sqrt(between.diagonal()), np.zeros(k)
        cosines = between.data / (norms[between.row] * norms[between.col]) * (between.row != between.col)
        np.maximum.at(nearest, between.row, cosines)
        separation = max(1 - float(nearest @ shares), 0.0)

        cluster, is_real = cluster_of_entries(counts), groups.is_real[counts.indices]
        n_seen_in_cluster = group_sums(
            cluster * groups.n_members + groups.member[counts.indices],
            counts.data * ~groups.is_unseen[counts.indices],
            k * groups.n_members,
        )
        joined = group_sums(cluster, counts.data * (counts.data - 1) * is_real, k)
        n_pairs = (n_seen_in_cluster * (n_seen_in_cluster - 1)).reshape(k, -1).sum(axis=1)
        within = safe_divide(joined, n_pairs, 1.0)
        gap_power, penalty = (TILE_GAP_POWER, TILE_PENALTY) if self.weights.are_tiles else (GAP_POWER, 0.0)
        gap = min(float(self.tree.gaps()[k - 1]), MAX_GAP)
        score = agreement * separation**SEPARATION_POWER * (1 + gap) ** gap_power / k**penalty
        return Rating(*map(float, (score, agreement, separation, within @ shares)))

    def cut(self, k: int) -> Ints:
        """Return the cluster, out of `k`, of each row of the sample.

        If the members and the best cut all have more clusters than that, the top of the tree rests on stray votes: it
        keeps small islands, and lumps the rest together. So the best cut's clusters are merged by information instead.
        """
        n_groups = self.groups.groups_per_member
        are_finer = not self.weights.are_tiles and not np.any((n_groups > 1) & (n_groups <= k))
        if k == 1 or not are_finer or (n_natural := min(self.best_k, MAX_MERGED_CLUSTERS)) <= k:
            return self.tree.cut(k)
        labels = self.tree.cut(n_natural)
        counts = count_table((n_natural, self.groups.n_groups), self.sample.row_groups, labels, self.sample.sizes)
        return merge_by_information(counts, self.groups, self.weights.member, k)[labels]

    def profiles(self, labels: Ints) -> Profiles:
        """Return the latent class model of the sample's rows in these clusters."""
        return Profiles.fit(self.sample, labels, self.groups, self.weights.member)

    def evidence(self, chosen_k: int, row_groups: Array) -> EvidenceForK:
        """Return the figures for each k from 1 up, and the cluster that each of some rows would get at each."""
        candidates = self.candidates()
        every_k = sorted(
            {*range(1, min(candidates[-1], ALL_K_UP_TO) + 1), *candidates, min(chosen_k, len(self.row_scales))}
        )
        table = pd.DataFrame(map(self.rate, every_k), pd.Index(every_k, name="k"))
        few = self.sample.subsample(MAX_PAC_ATOMS, [0])
        table[["pac", "cdf_area"]] = [
            _ambiguity_among(few, members_near(self.groups.groups_per_member, k)) for k in every_k
        ]
        return EvidenceForK(table, np.column_stack([self.profiles(self.cut(k)).predict(row_groups) for k in every_k]))


def members_near(n_groups: Ints, k: int) -> Ints:
    """Return the members that have k groups. If those are too few, add those with the nearest numbers."""
    distance = np.abs(np.log(np.maximum(n_groups, 1) / k))
    enough = 2 if np.count_nonzero(n_groups == k) >= 2 else MIN_MEMBERS_AT_K
    return np.flatnonzero(distance <= np.sort(distance)[:enough][-1])


def _ambiguity_among(sample: AtomSample, members: Ints) -> tuple[float, float]:
    """Return the `ambiguity` of some members' consensus matrix."""
    matrix = coassociation(sample.row_groups, sample.row_groups, members=members)
    have_met = count_common_voters(sample.row_groups, sample.row_groups, members, at_least=0) > 0
    n_pairs = (np.outer(sample.sizes, sample.sizes) - np.diag(sample.sizes)) * have_met
    return ambiguity(matrix, n_pairs)


def ambiguity(matrix: Array, n_pairs: Array) -> tuple[float, float]:
    """Return the proportion of ambiguous pairs (PAC) in a consensus matrix, and the area under its CDF.

    `n_pairs` holds the number of pairs of items that each entry stands for.
    """
    if not n_pairs.any():
        return np.nan, np.nan
    is_ambiguous = (matrix > AMBIGUOUS[0]) & (matrix < AMBIGUOUS[1])
    return float(np.average(is_ambiguous, weights=n_pairs)), float(1 - np.average(matrix, weights=n_pairs))


def _normalised_mutual_information(counts: CountTable, groups: Groups) -> Floats:
    """Return each member's NMI with the clusters of `counts`, over the items that the member puts in a group.

    The normaliser is the mean of the two entropies, and the result is 1 if both are 0.
    """
    k, n_members = counts.shape[0], groups.n_members
    cluster, group = cluster_of_entries(counts), counts.indices
    member = groups.member[group]
    overlap = counts.data * groups.is_real[group]
    probability = overlap / np.maximum(np.bincount(member, overlap, n_members), 1e-300)[member]

    joint_entropy = np.bincount(member, entr(probability), n_members)
    group_entropy = groups.sum_by_member(entr(np.bincount(group, probability, groups.n_groups)))
    cluster_entropy = entr(np.bincount(member * k + cluster, probability, n_members * k)).reshape(-1, k).sum(axis=1)
    entropies = group_entropy + cluster_entropy
    return safe_divide(2 * (entropies - joint_entropy), entropies * (entropies > 1e-12), 1.0)
