"""The methods that the pivot paper compares with: linkages and PAM, on the distances 1 - C between all atoms."""

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.coassociation import coassociation, strips
from consensus_dask.ensemble.labels import Groups
from consensus_dask.ensemble.tree import average_linkage, best_cut, cuts, library_linkage

MOST_ATOMS = 20_000
GAIN = 1e-9  # a swap must lower the cost by more than rounding could


def by_linkage(said: Array, mass: Floats, groups: Groups, k: int | None, method: str) -> Ints:
    if method == "average":
        tree = average_linkage(_matrix(said), mass)
    else:
        distances, filled = np.empty(len(said) * (len(said) - 1) // 2), 0
        for strip in strips(len(said), len(said)):
            block = coassociation(said[strip], said[strip.start :])
            upper = block[~np.tri(len(block), block.shape[1], dtype=bool)]
            distances[filled : filled + len(upper)], filled = 1 - upper, filled + len(upper)
        tree = library_linkage(distances, method)
    return best_cut(list(cuts(tree, k, said, mass, groups, np.ones(groups.members)))).labels


def by_medoids(said: Array, mass: Floats, k: int) -> Ints:
    """PAM with masses, which no library takes: a greedy start, then swaps until none gains (Schubert and Rousseeuw)."""
    similarity = _matrix(said)
    medoids = _swap(similarity, mass, _build(similarity, mass, k))
    labels: Ints = similarity[medoids].argmax(axis=0)
    labels[medoids] = np.arange(k)
    return labels


def _matrix(said: Array) -> Array:
    matrix = np.empty((len(said), len(said)), np.float32)
    for strip in strips(len(said), len(said)):
        matrix[strip] = coassociation(said[strip], said)
    np.fill_diagonal(matrix, 1)
    return matrix


@kernel
def _build(similarity: Array, mass: Floats, k: int) -> Ints:
    """Gains only shrink as medoids are added, so one is worked out again only when it seems the largest."""
    n = len(mass)
    medoids, nearest, gain, stamp = np.empty(k, np.int64), np.zeros(n), np.full(n, np.inf), np.full(n, -1)
    for step in range(k):
        best = gain.argmax()
        while stamp[best] != step:
            gain[best], stamp[best] = 0.0, step
            for atom in range(n):
                gain[best] += mass[atom] * max(similarity[best, atom] - nearest[atom], 0.0)
            best = gain.argmax()
        medoids[step], gain[best] = best, -1.0
        for atom in range(n):
            nearest[atom] = max(nearest[atom], similarity[best, atom])
    return medoids


@kernel
def _swap(similarity: Array, mass: Floats, medoids: Ints) -> Ints:
    """Try each atom in turn in the place of every medoid at once, and take any swap that gains."""
    n, candidate, untried = len(mass), 0, 0
    owner, first, second, loss = np.empty(n, np.int64), np.empty(n), np.empty(n), np.empty(len(medoids))
    while untried < n:
        if not untried:
            first[:], second[:] = -1.0, -1.0
            for place in range(len(medoids)):
                for atom in range(n):
                    value = similarity[medoids[place], atom]
                    second[atom] = max(second[atom], min(first[atom], value))
                    if value > first[atom]:
                        owner[atom], first[atom] = place, value
        loss[:], gain = 0.0, 0.0
        for atom in range(n):
            value = similarity[candidate, atom]
            if value > first[atom]:
                gain += mass[atom] * (value - first[atom])
            else:
                loss[owner[atom]] += mass[atom] * (first[atom] - max(value, second[atom]))
        place, untried = int(loss.argmin()), untried + 1
        if gain - loss[place] > GAIN * gain:
            medoids[place], untried = candidate, 0
        candidate = (candidate + 1) % n
    return medoids
