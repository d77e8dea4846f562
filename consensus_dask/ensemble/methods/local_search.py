"""A local search for the objective of `fbes.py` that visits no pair of atoms.

The summed log odds between an atom and a cluster follow from the cluster's size, its bias, and its overlap with each of
the atom's groups. So the search keeps those up to date, and tries only the clusters that share a group with the atom.
"""

import numpy as np

from consensus_dask.core.components import singletons
from consensus_dask.core.grouping import renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.methods.log_odds import PairLogOdds, complete_graph
from consensus_dask.solver.search import local_search

# These constants trade the search's time against how near it comes to a local optimum.
# Bounds both the rounds of moving and merging, and the sweeps over the atoms in a round.
MAX_SWEEPS = 5
# Merging builds the complete graph of the clusters, so it is skipped past this many.
MAX_CLUSTERS_TO_MERGE = 1_000
# The overlaps that a sweep may read, shared evenly between the atoms, before lone atoms stop starting clusters.
MAX_READS_PER_SWEEP = 3e8
# However many atoms there are, each may read so many overlaps for each member.
MIN_READS_PER_MEMBER = 30


def search_locally(log_odds: PairLogOdds, start: Ints | None) -> Ints:
    """Return a cluster for each distinct row, from a local search that maximises the log odds inside clusters.

    It moves single rows and merges whole clusters in turn, for as long as merging gains. It begins at the labels
    `start`, or with every row alone if that is None.
    """
    row_groups, sizes, bias, gain = log_odds
    n_atoms, n_members = row_groups.shape
    # A group can overlap as many clusters as it has atoms. One without gain needs no list of them.
    n_slots = np.bincount(row_groups.ravel(), minlength=len(gain)) * (gain != 0)
    first_slot = np.cumsum(np.append(0, n_slots))
    max_reads = max(MAX_READS_PER_SWEEP / n_atoms, MIN_READS_PER_MEMBER * n_members)

    labels = singletons(n_atoms) if start is None else start
    for _ in range(MAX_SWEEPS):
        has_company = np.bincount(labels)[labels] > 1
        labels = _move_atoms(row_groups, sizes, bias, gain, first_slot, np.where(has_company, labels, -1), max_reads)
        labels = renumber(np.where(labels < 0, -1 - np.arange(n_atoms), labels))[0]  # a cluster for each lone atom
        merged = _merge_clusters(log_odds, labels)
        if merged is None:
            break
        labels = merged
    return labels


def _merge_clusters(log_odds: PairLogOdds, labels: Ints) -> Ints | None:
    """Merge whole clusters of `labels` where that raises the sum of the pairs' log odds inside clusters.

    Return the new labels, or None if no merge gains or there are too many clusters to try.
    """
    counts, sizes, bias = log_odds.sum_by_cluster(labels)
    n_clusters = len(sizes)
    if n_clusters > MAX_CLUSTERS_TO_MERGE:
        return None
    shared_gains = (counts * log_odds.gain) @ counts.T
    weights = shared_gains.toarray() + np.outer(sizes, bias) + np.outer(bias, sizes)
    new_cluster = local_search(complete_graph(weights), singletons(n_clusters), 0)
    if new_cluster.max() + 1 == n_clusters:
        return None
    merged = new_cluster[labels]
    return None if log_odds.objective(merged) <= log_odds.objective(labels) else merged


@kernel
def _move_atoms(
    row_groups: Array, sizes: Floats, bias: Floats, gain: Floats, first_slot: Ints, labels: Ints, max_reads: float
) -> Ints:
    """Move each distinct row (atom) in turn to the cluster with which its summed log odds are highest.

    `row_groups`, `sizes`, `bias` and `gain` are the fields of a `PairLogOdds`. `labels` holds each atom's cluster, and
    is changed in place and returned. Label -1 marks a lone atom, which no other atom can join until it starts a
    cluster. It starts none if it had to read more than `max_reads` overlaps, which keeps the time linear.

    `first_slot[g]` is where the list of the clusters that overlap group g begins in the working arrays. Throughout, the
    slots `first_slot[g]` to `end_slot[g]` hold those clusters, in `slot_cluster`, and the number of items that each
    shares with the group, in `slot_overlap`.
    """
    n_atoms = len(sizes)
    end_slot = first_slot.copy()
    slot_cluster = np.empty(first_slot[-1], np.int32)
    slot_overlap = np.empty(first_slot[-1], np.float64)
    cluster_size, cluster_bias = np.zeros(n_atoms), np.zeros(n_atoms)
    for atom in range(n_atoms):
        if labels[atom] >= 0:
            _add_overlap(row_groups[atom], labels[atom], sizes[atom], first_slot, end_slot, slot_cluster, slot_overlap)
            cluster_size[labels[atom]] += sizes[atom]
            cluster_bias[labels[atom]] += sizes[atom] * bias[atom]
    empty_clusters = [0][:0]  # an empty list whose type numba can infer
    for cluster in range(n_atoms):
        if cluster_size[cluster] == 0:
            empty_clusters.append(cluster)

    affinity = np.zeros(n_atoms)  # the summed log odds between one item of the current atom and each candidate
    candidates = np.empty(n_atoms, np.int64)
    last_visit = np.full(n_atoms, -1)  # tells which affinities are current, so that none needs clearing
    for sweep in range(MAX_SWEEPS):
        has_moved = False
        for atom in range(n_atoms):
            # Sum the affinity of each cluster that shares a group with the atom.
            current, visit = labels[atom], sweep * n_atoms + atom
            n_candidates, n_reads, self_log_odds = 0, 0, 2 * bias[atom]
            for group in row_groups[atom]:
                n_reads += end_slot[group] - first_slot[group]
                self_log_odds += gain[group]
                for slot in range(first_slot[group], end_slot[group]):
                    cluster = slot_cluster[slot]
                    if last_visit[cluster] != visit:
                        last_visit[cluster] = visit
                        candidates[n_candidates] = cluster
                        n_candidates += 1
                        affinity[cluster] = cluster_size[cluster] * bias[atom] + cluster_bias[cluster]
                    affinity[cluster] += gain[group] * slot_overlap[slot]
            if current >= 0 and not n_candidates:
                continue

            # Choose the best other cluster. Target -1 is a new one, whose affinity is 0.
            target, best_affinity = -1, 0.0
            for cluster in candidates[:n_candidates]:
                if cluster != current and affinity[cluster] > best_affinity:
                    target, best_affinity = cluster, affinity[cluster]
            if current < 0 and target < 0 and n_reads > max_reads:
                continue

            # Leave the current cluster, but only for a gain that rounding cannot explain.
            if current >= 0:
                has_company = cluster_size[current] > sizes[atom]
                current_affinity = affinity[current] - sizes[atom] * self_log_odds if has_company else 0.0
                if best_affinity <= current_affinity + 1e-9 * cluster_size[current]:
                    continue
                _add_overlap(row_groups[atom], current, -sizes[atom], first_slot, end_slot, slot_cluster, slot_overlap)
                cluster_size[current] -= sizes[atom]
                cluster_bias[current] -= sizes[atom] * bias[atom]
                if cluster_size[current] == 0:
                    empty_clusters.append(current)

            if target < 0:
                target = empty_clusters.pop()
            labels[atom] = target
            cluster_size[target] += sizes[atom]
            cluster_bias[target] += sizes[atom] * bias[atom]
            _add_overlap(row_groups[atom], target, sizes[atom], first_slot, end_slot, slot_cluster, slot_overlap)
            has_moved = True
        if not has_moved:
            break
    return labels


@kernel
def _add_overlap(
    groups: Array,
    cluster: int,
    n_items: float,
    first_slot: Ints,
    end_slot: Ints,
    slot_cluster: Array,
    slot_overlap: Floats,
) -> None:
    """Record that `n_items` items, which lie in all of `groups`, joined `cluster`, or left it if negative.

    The other arguments are a sparse table of groups × clusters, which is updated in place. The slots `first_slot[g]` to
    `end_slot[g]` hold the clusters that overlap group g, in `slot_cluster`, and the numbers of shared items, in
    `slot_overlap`. A group's used slots stay contiguous: its last slot fills the place of one that falls to 0.
    """
    for group in groups:
        if first_slot[group] < first_slot[group + 1]:
            slot = first_slot[group]
            while slot < end_slot[group] and slot_cluster[slot] != cluster:
                slot += 1
            if slot == end_slot[group]:
                slot_cluster[slot], slot_overlap[slot] = cluster, 0.0
                end_slot[group] = slot + 1
            slot_overlap[slot] += n_items
            if slot_overlap[slot] == 0:
                end_slot[group] -= 1
                last = end_slot[group]
                slot_cluster[slot], slot_overlap[slot] = slot_cluster[last], slot_overlap[last]
