"""Making members from features. Each function is one task, and depends on nothing but its arguments."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.base import clone
from sklearn.cluster import kmeans_plusplus
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import ThreadpoolController

from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.kmeans import lloyd

LANDMARKS, NEIGHBOURS, POINTS_A_LANDMARK = 1_000, 5, 10
FINEST, ITEMS_A_GROUP = 60, 100
LEAST_LINK = 1e-3  # so that an outlier is not cut off, to become a cluster


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """Members run side by side, and a sum over several threads could round another way on another machine."""
    return _threads().limit(limits=1)


def random_kmeans(points: Array, seeds: Ints) -> tuple[Array, Floats]:
    """The paper's members, a row each, and their inertias."""
    with one_thread():
        return lloyd(points, seeds, 100)[:2]


def granularities(k: int | None, items: int, members: int, random: np.random.Generator) -> list[int]:
    """How many groups each member makes. A third make k, and the rest more, as far as the items bear it."""
    finest = min(FINEST, items // ITEMS_A_GROUP)
    if k is None:
        sizes = np.exp(random.uniform(np.log(2), np.log(max(finest, min(items**0.5, FINEST / 2), 3) + 1), members))
    else:
        finest = max(min(3 * k, k + FINEST), finest)
        sizes = np.where(np.arange(members) % 3, random.integers(max(k, finest // 3), finest + 1, members), k)
    return np.minimum(sizes, items).astype(int).tolist()  # type: ignore[no-any-return]


def spectral(points: Array, task: tuple[Sequence[int], int]) -> list[Array]:
    """Spectral clusterings of several sizes, through one random set of landmarks (as in U-SPEC, by Huang et al.)."""
    sizes, seed = task
    random, members = np.random.default_rng(seed), []
    with one_thread():
        embedding = _embedding(points, max(sizes), random)
        for size in sizes:
            directions = embedding[:, :size] / np.linalg.norm(embedding[:, :size], axis=1, keepdims=True).clip(1e-30)
            seeds = kmeans_plusplus(directions, size, random_state=int(random.integers(2**31)))[1]
            members.append(lloyd(directions, seeds[None], 20)[0][0])
    return members


def _embedding(points: Array, width: int, random: np.random.Generator) -> Array:
    """The leading eigenvectors of a random walk from points to their nearest landmarks and back."""
    count = min(max(min(LANDMARKS, len(points) // 3), 3 * width), len(points))
    chosen = points[random.permutation(len(points))[: POINTS_A_LANDMARK * count]]
    landmarks = np.unique(lloyd(chosen, np.arange(count)[None], 3)[2][0].astype(points.dtype), axis=0)
    count, near = len(landmarks), min(NEIGHBOURS, -(-len(landmarks) // width))
    distance, landmark = NearestNeighbors(n_neighbors=near).fit(landmarks).kneighbors(points)
    weights = np.exp(-((distance / max(distance.mean(), 1e-30)) ** 2) / 2) + LEAST_LINK
    links = sparse.csr_array(
        (weights.ravel(), landmark.ravel(), np.arange(len(points) + 1) * near), (len(points), count)
    )
    steps = sparse.diags_array(1 / weights.sum(axis=1)) @ links
    affinity = (links.T @ steps).toarray()
    scale = 1 / np.sqrt(affinity.sum(axis=1) + 1e-12)
    normalised = (affinity * scale * scale[:, None]).astype(np.float32)
    vectors = linalg.eigh(normalised, subset_by_index=(max(count - width, 0), count - 1))[1]
    embedding: Array = (steps @ (vectors[:, ::-1] * scale[:, None])).astype(np.float32)
    return embedding


def resampled(features: Any, rows: float, columns: float, task: tuple[Any, int]) -> list[Array]:
    """A caller's clusterer on a share of the rows and columns. It does not see the other rows."""
    estimator, seed = clone(task[0]), task[1]
    random = np.random.default_rng(seed)
    seen, used = (
        np.sort(random.permutation(size)[: max(round(part * size), 1)])
        for size, part in zip(features.shape, (rows, columns), strict=True)
    )
    estimator.set_params(**{name: seed for name in estimator.get_params() if name.endswith("random_state")})
    labels = np.full(features.shape[0], np.nan)
    with one_thread():
        labels[seen] = estimator.fit_predict(features[seen][:, used])
    return [labels]
