"""Agglomerative trees over atoms. `cuts.py` chooses where to cut them."""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.components import components
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints


class Tree(NamedTuple):
    """A dendrogram whose leaves are the distinct rows (atoms) of a table of labels.

    Attributes
    ----------
    merges : array of shape (n_atoms - 1, 2)
        For each merge, in order, an atom from either side.
    similarities : array of shape (n_atoms,)
        The similarity of an atom with itself, followed by the falling similarities at which the merges happen.
    """

    merges: Ints
    similarities: Floats

    def cut(self, k: int) -> Ints:
        """Cut the dendrogram into `k` clusters, and return each leaf's cluster."""
        n_atoms = len(self.similarities)
        is_merged = np.arange(n_atoms - 1) < n_atoms - k
        return components(n_atoms, self.merges, is_merged)[0]

    def gaps(self) -> Floats:
        """Return how well separated the cut into k clusters is, at index k - 1, for every k.

        This gap is the logarithm of the factor by which similarity falls from the last merge made to the next one.
        """
        log_similarities = np.log(np.maximum(self.similarities, 1e-300))[::-1]
        return np.append(0, np.diff(log_similarities))


def average_linkage(similarity: Array, sizes: Floats) -> Tree:
    """Return the average linkage tree of a square float32 matrix of similarities, which it overwrites.

    Unlike in SciPy, leaf i counts as `sizes[i]` items, so that equal rows need not be repeated.
    """
    self_similarity = similarity.diagonal().mean()
    merges, similarities = _nearest_neighbour_chain(similarity, sizes.copy())
    order = np.argsort(-similarities, kind="stable")
    return Tree(merges[order], np.append(self_similarity, similarities[order]))


def scipy_linkage(distances: Floats, method: str) -> Tree:
    """Run SciPy's hierarchical clustering on condensed distances from 0 to 1, and return the result as a `Tree`.

    The leaves have no weights, so `method` must be one that repeated points do not change: "single" or "complete".
    """
    from scipy.cluster.hierarchy import linkage

    steps = linkage(distances, method) if len(distances) else np.empty((0, 4))  # type: ignore[arg-type]
    merged_nodes = steps[:, :2].astype(np.int64)
    # SciPy gives each merged cluster a new number, where a Tree names one of its atoms.
    atom_of_node = list(range(len(steps) + 1))
    for node in merged_nodes[:, 0].tolist():
        atom_of_node.append(atom_of_node[node])
    return Tree(np.array(atom_of_node)[merged_nodes], np.append(1, 1 - steps[:, 2]))


@kernel
def _nearest_neighbour_chain(similarity: Array, sizes: Floats) -> tuple[Ints, Floats]:
    """Run average linkage on a square `similarity` matrix of points with the weights `sizes`, overwriting both.

    Return the merges, as a point from either side in the shape (n_points - 1, 2), and the similarity at which each
    happens. They are not sorted by similarity.

    It follows nearest neighbours until two clusters are each other's, and merges those. A cluster that was merged into
    another has size 0 and similarity -1.

    Writing a merged cluster's column would miss the cache at every step. So only its row is written, and row r reflects
    the first `n_applied[r]` merges, and is brought up to date when it is next read.
    """
    n_atoms = len(sizes)
    merges = np.empty((n_atoms - 1, 2), np.int64)
    merge_similarities = np.empty(n_atoms - 1, np.float64)
    absorbed_shares = np.empty(n_atoms - 1, np.float64)
    n_applied = np.empty(n_atoms, np.int64)
    chain, chain_length, first_active = np.empty(n_atoms + 1, np.int64), 0, 0
    for atom in range(n_atoms):
        similarity[atom, atom], n_applied[atom] = -1, 0

    for step in range(n_atoms - 1):
        if not chain_length:
            while sizes[first_active] == 0:
                first_active += 1
            chain[0], chain_length = first_active, 1
        while True:
            tip = chain[chain_length - 1]
            _apply_merges(similarity[tip], merges, absorbed_shares, n_applied[tip], step)
            n_applied[tip] = step
            neighbour = _argmax(similarity[tip])
            if chain_length > 1 and similarity[tip, chain[chain_length - 2]] >= similarity[tip, neighbour]:
                neighbour = chain[chain_length - 2]
                break
            position = chain_length - 1
            while position >= 0 and chain[position] != neighbour:
                position -= 1
            if position >= 0:  # rounding has closed a loop
                chain_length = position + 2
                break
            chain[chain_length] = neighbour
            chain_length += 1

        # Merge the tip into its neighbour, whose row becomes the mean of the two, weighted by size.
        _apply_merges(similarity[neighbour], merges, absorbed_shares, n_applied[neighbour], step)
        share = sizes[tip] / (sizes[tip] + sizes[neighbour])
        kept_row, absorbed_row = similarity[neighbour], similarity[tip]
        merges[step, 0], merges[step, 1] = tip, neighbour
        merge_similarities[step], absorbed_shares[step] = absorbed_row[neighbour], share
        for other in range(n_atoms):
            kept_row[other] += share * (absorbed_row[other] - kept_row[other])
        kept_row[tip] = kept_row[neighbour] = -1
        sizes[neighbour], sizes[tip] = sizes[tip] + sizes[neighbour], 0.0
        n_applied[neighbour] = step + 1
        chain_length -= 2
    return merges, merge_similarities


@kernel
def _apply_merges(row: Array, merges: Ints, absorbed_shares: Floats, start: int, stop: int) -> None:
    """Update one row of average linkage's similarity matrix, in place, for the merges from `start` up to `stop`.

    Each row of `merges` names an absorbed cluster and the kept one, and `absorbed_shares` holds the absorbed cluster's
    share of their joint size. The kept cluster's entry becomes the weighted mean of the two, and the other becomes -1.
    """
    for step in range(start, stop):
        absorbed, kept = np.uint32(merges[step, 0]), np.uint32(merges[step, 1])
        row[kept] += absorbed_shares[step] * (row[absorbed] - row[kept])
        row[absorbed] = -1


@kernel
def _argmax(row: Array) -> int:
    """Return the index of the first largest value of a float32 row, which must hold a value of at least 0.

    Such floats are ordered as their bits are, and a maximum of integers compiles to vector instructions.
    """
    bits, largest = row.view(np.int32), np.int32(-1)
    for index in range(len(bits)):
        largest = max(largest, bits[index])
    index = 0
    while bits[index] != largest:
        index += 1
    return index
