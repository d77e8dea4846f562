"""Whether features hold clusters at all, by comparing their valleys with those of Gaussian noise.

    valley(k) = the members' median depth of the shallowest valley among k clusters × their mean adjusted Rand index.

Noise has valleys by chance, but they are shallow or lie elsewhere for each member. The null has the covariance of the
features, as in Liu, Hayes, Nobel and Marron, "Statistical significance of clustering" (JASA, 2008).
"""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from consensus_dask.core.types import Floats, Ints
from consensus_dask.ensemble.table.parts import BlockMap
from consensus_dask.features.copies import with_copies
from consensus_dask.features.families.valleys import ValleyTree
from consensus_dask.features.resampling import (
    MEMBERS_PER_ROUND,
    Resampler,
    plan_rounds,
    valley_trees,
)
from consensus_dask.features.threads import run_tasks
from consensus_dask.solver import serial_map

N_NULL_SAMPLES = 16  # of Gaussian noise
# To save time, each has fewer points and members than the data. Chance makes steadier valleys among fewer points, and
# the figures of fewer members vary more, so both savings err towards one cluster.
MAX_NULL_POINTS = 500
NULL_MEMBER_SHARE, MIN_NULL_MEMBERS = 1 / 14, 6
NULL_DEVIATIONS = 2.5  # above the null's mean; about one sample of noise in fifty passes that
MIN_VALLEY = 0.05  # for where the null has no valleys at all
MAX_COMPARISONS = 24  # of one member with another, for each k
FEW_CLUSTERS = 2, 3, 4


def valley_at(trees: Sequence[ValleyTree], k: int) -> float:
    """Return valley(k), or NaN if k is 1 or most members have fewer groups."""
    depth = np.median([tree.depths[k] if k < len(tree.depths) else -np.inf for tree in trees])
    if not np.isfinite(depth):
        return np.nan
    cuts = [tree.cut(k) for tree in trees[:MAX_COMPARISONS]]
    others = np.roll(np.arange(len(cuts)), MEMBERS_PER_ROUND + 1)  # of another round and another family
    return float(depth * max(np.mean([adjusted_rand_index(cuts[a], cuts[b]) for a, b in enumerate(others)]), 0))


def adjusted_rand_index(first: Ints, second: Ints) -> float:
    """Return the ARI of two labellings. scikit-learn's checks of its input would take longer than the whole null."""
    first, second = first + 1, second + 1
    both, in_first, in_second = (
        float(sizes @ (sizes - 1)) for sizes in map(np.bincount, (first * (second.max() + 1) + second, first, second))
    )
    by_chance = in_first * in_second / max(len(first) * (len(first) - 1), 1)
    max_excess = (in_first + in_second) / 2 - by_chance
    return (both - by_chance) / max_excess if max_excess else 1.0


def clearest_valley(trees: Sequence[ValleyTree]) -> tuple[int, float]:
    """Return the k with the highest valley(k), and that value. It tries the members' median k, and small k below it."""
    usual_k = int(np.median([tree.n_clusters for tree in trees]))
    valleys = {1: 0.0} | {k: valley_at(trees, k) for k in (*FEW_CLUSTERS, usual_k) if 1 < k <= usual_k}
    return max(valleys.items(), key=itemgetter(1))


def null_valley(resampler: Resampler, n_members: int, parallel_map: BlockMap) -> float:
    """Return the `clearest_valley` that noise with the covariance of these points seldom passes."""
    # The points lie on their principal axes, so these spreads are their covariance, but for the pull of a few outliers.
    points, n_points = resampler.points, min(len(resampler.points), MAX_NULL_POINTS)
    spreads = points.clip(*np.quantile(points, [0.01, 0.99], axis=0, method="nearest")).std(axis=0)
    of_noise = partial(
        _clearest_in_noise,
        n_points,
        spreads,
        resampler.row_fraction,
        max(round(NULL_MEMBER_SHARE * n_members), MIN_NULL_MEMBERS),
    )
    valleys = run_tasks(parallel_map, of_noise, range(N_NULL_SAMPLES))
    return max(float(np.mean(valleys) + NULL_DEVIATIONS * np.std(valleys, ddof=1)), MIN_VALLEY)


def _clearest_in_noise(n_points: int, spreads: Floats, row_fraction: float, n_members: int, seed: int) -> float:
    """Return the `clearest_valley` of a Gaussian sample with these standard deviations along its axes."""
    random = np.random.default_rng(seed)
    points = random.normal(size=(n_points, len(spreads))) * spreads
    resampler = Resampler.of(with_copies(points), row_fraction, serial_map)
    rounds = plan_rounds(n_members, random)
    return clearest_valley([tree for round_ in rounds for tree in valley_trees(resampler, round_)])[1]
