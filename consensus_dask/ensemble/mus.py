"""Maxima units search (MUS): pivots that are as well separated as possible.

The pivot of a cluster is the candidate i that maximises

    the number of sets S with i in S, one item from each cluster, and C[a, b] = 0 for all a ≠ b in S.

A cluster's candidates are its items with the most zeros in their row of C. The other items of S range over whole
clusters up to k = 3, and over the candidates from k = 4.

It follows Egidi, Pappadà, Pauli and Torelli, "Maxima Units Search (MUS) algorithm: methodology and applications"
(2018), as their R package pivmet does it.
"""

from collections import Counter
from functools import partial

import numpy as np

from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.ensemble.table.atoms import AtomIndex, find_row_atoms
from consensus_dask.ensemble.table.coassociation import row_strips, sum_over_shared_groups
from consensus_dask.ensemble.table.groups import in_real_group
from consensus_dask.ensemble.table.rows import Block, Rows
from consensus_dask.errors import InputError

# The candidates of each cluster, as in pivmet.
MAX_CANDIDATES = 10
# These three limits change no result. They refuse an input at once that would otherwise run for very long.
MAX_ATOMS = 100_000
MAX_COMPARISONS = 2e11  # of labels: rows² × members
MAX_COUNTING_STEPS = 2_000_000  # of the count among candidates, which can grow exponentially with k
ALTERNATIVES = "The criteria maxsumint, minsumnoint and maxsumdiff take linear time."


def find_mus_pivots(rows: Rows, labels: Ints, k: int) -> Ints:
    """Return the index of one representative item (pivot) for each of `k` clusters, by maxima units search (MUS).

    A pivot is the candidate that lies in most sets of one item from each cluster in which no two items are ever
    clustered together in the table `rows`. `labels` holds each item's cluster, or k for none. Ties go to the item with
    more zeros in its row of the co-association, and then to the first.
    """
    max_atoms = min(int((MAX_COMPARISONS / rows.groups.n_members) ** 0.5), MAX_ATOMS)
    atoms = find_row_atoms(rows, max_atoms, labels)
    if atoms is None:
        raise InputError(
            f"MUS compares all pairs of distinct rows, and there are more than {max_atoms:,}. {ALTERNATIVES}"
        )
    row_groups, atom_labels, sizes, _ = atoms
    index = AtomIndex.of(np.column_stack([row_groups, atom_labels]), np.arange(len(sizes)))
    atom_of_item = rows.for_each_item(partial(_find_atoms_of, index), labels)[:]
    strips = list(row_strips(len(sizes), len(sizes)))
    n_zeros = np.concatenate(rows.parallel_map(partial(_count_zeros, row_groups, sizes), strips))
    candidates = _pick_candidates(labels, k, n_zeros[atom_of_item])
    candidate_groups = row_groups[atom_of_item[candidates]]

    if k > 3:
        n_sets = _count_sets_among_candidates(candidate_groups)
    else:
        clusters = [(row_groups[atom_labels == cluster], sizes[atom_labels == cluster]) for cluster in range(k)]
        n_sets = [
            _count_sets_among_clusters(candidate_groups[own], clusters[:own] + clusters[own + 1 :]).tolist()
            for own in range(k)
        ]
    return np.array([items[counts.index(max(counts))] for items, counts in zip(candidates, n_sets, strict=True)])


def _find_atoms_of(index: AtomIndex, block: Block) -> Ints:
    return index.find(np.column_stack([block.row_groups, block.labels]))


def _pick_candidates(labels: Ints, k: int, n_zeros: Floats) -> Ints:
    """Return the indices of each cluster's candidates for its pivot, best first, in the shape (k, n_candidates).

    They are the items with the largest `n_zeros`, the number of items with which an item is never clustered. All
    clusters get the same number of candidates, so the smallest cluster may lower it.
    """
    cluster_sizes = np.bincount(labels, minlength=k)[:k]
    ranked_items = np.lexsort((-n_zeros, labels))
    cluster_starts = np.cumsum(cluster_sizes) - cluster_sizes
    candidates: Ints = ranked_items[cluster_starts[:, None] + np.arange(min(MAX_CANDIDATES, int(cluster_sizes.min())))]
    return candidates


def _never_together(first: Array, second: Array) -> Bools:
    """Return a boolean matrix of the rows of `first` × `second`, true where no input clustering joins the two.

    Both arguments hold each row's group in each input clustering.
    """
    never: Bools = sum_over_shared_groups(first, second, in_real_group(first).astype(np.float32)) == 0
    return never


def _count_zeros(row_groups: Array, sizes: Floats, strip: slice) -> Floats:
    """Return, for each distinct row in the slice `strip`, the number of other items never clustered with it.

    `row_groups` holds every distinct row's group in each input clustering, and `sizes` its number of items.
    """
    never = _never_together(row_groups[strip], row_groups)
    with_itself = never.diagonal(strip.start)  # an item in no group must not count itself
    n_zeros: Floats = np.einsum("ij,j->i", never, sizes) - with_itself
    return n_zeros


def _count_sets_among_clusters(candidate_groups: Array, other_clusters: list[tuple[Array, Floats]]) -> Floats:
    """Score one cluster's candidate pivots for maxima units search, where there are at most three clusters.

    Return, for each candidate, the number of ways to add one item of each other cluster so that no two of the items are
    ever clustered together. `candidate_groups` holds each candidate's group in each input clustering. Each of
    `other_clusters` is given as the same array for its distinct rows, and their numbers of items.
    """
    n_compatible = [_never_together(candidate_groups, row_groups) * sizes for row_groups, sizes in other_clusters]
    n_sets = np.zeros(len(candidate_groups))
    if len(other_clusters) == 1:
        n_sets += n_compatible[0].sum(axis=1)
    elif len(other_clusters) == 2:
        (first, _), (second, _) = other_clusters
        for strip in row_strips(len(first), len(second)):
            paths_to_second = n_compatible[0][:, strip] @ _never_together(first[strip], second)
            n_sets += (paths_to_second * n_compatible[1]).sum(axis=1)
    return n_sets


def _count_sets_among_candidates(candidate_groups: Array) -> list[list[int]]:
    """Score all clusters' candidate pivots for maxima units search, where there are four or more clusters.

    Return, for each candidate, the number of ways to add one candidate of each other cluster so that no two are ever
    clustered together. Raise `InputError` if counting would take too long.

    `candidate_groups` has the shape (k, n_candidates, n_members), and the result (k, n_candidates).

    This is a forward and backward pass over the clusters. A *state* is the set of the remaining clusters' candidates
    that are compatible with all picks so far, as the bits of an integer with the next cluster's in the lowest places.
    The sets through a pick number the ways to reach the state before it, times the ways to finish from the one after.
    """
    k, n_candidates, n_members = candidate_groups.shape
    too_long = InputError(
        f"MUS would take too long for these {k} clusters: its work grows exponentially. {ALTERNATIVES}"
    )
    if (k * n_candidates) ** 2 * n_members > MAX_COMPARISONS:
        raise too_long
    compatible = _compatible_bit_sets(candidate_groups.reshape(k * n_candidates, n_members))

    def picks(cluster: int, state: int) -> list[tuple[int, int]]:
        """Return each candidate of the cluster that the state allows, with the state that picking it leads to."""
        offset = cluster * n_candidates
        return [
            (candidate, (state & (compatible[offset + candidate] >> offset)) >> n_candidates)
            for candidate in range(n_candidates)
            if (state >> candidate) & 1
        ]

    all_candidates = 2 ** (k * n_candidates) - 1
    ways_to_reach, n_steps = [Counter({all_candidates: 1})], 0
    for cluster in range(k):
        n_steps += n_candidates * len(ways_to_reach[cluster])
        if n_steps > MAX_COUNTING_STEPS:
            raise too_long
        reached: Counter[int] = Counter()
        for state, ways in ways_to_reach[cluster].items():
            for _, next_state in picks(cluster, state):
                reached[next_state] += ways
        ways_to_reach.append(reached)

    n_sets = [[0] * n_candidates for _ in range(k)]
    ways_to_finish = Counter({0: 1})
    for cluster in reversed(range(k)):
        ways_from_next, ways_to_finish = ways_to_finish, Counter()
        for state, ways in ways_to_reach[cluster].items():
            for candidate, next_state in picks(cluster, state):
                n_sets[cluster][candidate] += ways * ways_from_next[next_state]
                ways_to_finish[state] += ways_from_next[next_state]
    return n_sets


def _compatible_bit_sets(row_groups: Array) -> list[int]:
    """Return a bit set for each row, as an integer whose bit j is set if the row is never clustered with row j.

    `row_groups` holds each row's group in each input clustering.
    """
    return [
        int.from_bytes(packed.tobytes(), "little")
        for strip in row_strips(len(row_groups), len(row_groups))
        for packed in np.packbits(_never_together(row_groups[strip], row_groups), axis=1, bitorder="little")
    ]
