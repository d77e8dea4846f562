"""The steps of `PivotKMeans` before and after the pivots are found.

The last step minimises the inertia, Σ over the rows x of |x - the centre nearest x|², with the pivots as the first
centres (Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal methods"). Or it maximises the likelihood
of a Gaussian mixture from the same start, which is not in the paper.
"""

import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

from consensus_dask.core.grouping import renumber
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.features.families.graph import centroids
from consensus_dask.features.projection import Features


def reference_partition(points: Array, k: int, method: str, members: Array, inertias: Floats) -> Ints:
    """Return a first clustering of the points into `k` clusters, from each of which a pivot will be chosen.

    A pivot is a representative point that becomes an initial centre. `method` is a SciPy linkage; "kmeans" to take
    the best of the k-means runs whose labels are the columns of `members` and whose inertias are `inertias`; or
    "likeliest". Raise `InputError` if there are fewer than k distinct clusters or points.
    """
    best_member = members[:, inertias.argmin()]
    if method == "likeliest":
        candidates = _linkage_labels(points, k, "average"), best_member
        labels = max(candidates, key=lambda each: (len(np.unique(each)), _log_likelihood(points, each)))
    else:
        labels = best_member if method == "kmeans" else _linkage_labels(points, k, method)
    if len(np.unique(labels)) < k or len(np.unique(points, axis=0)) < k:
        raise InputError(f"n_clusters is {k}, but the reference has fewer distinct groups")
    return renumber(labels)[0]


def _log_likelihood(points: Array, labels: Array) -> float:
    """Return a partition's log-likelihood, up to a constant, if clusters are spherical Gaussians of one variance."""
    cluster, n_points = renumber(labels.astype(np.int64))[0], len(points)
    sizes = np.bincount(cluster)
    inertia = np.square(points - centroids(points, cluster)[cluster]).sum()
    return float(sizes @ np.log(sizes / n_points) - points.size / 2 * np.log(inertia + 1e-300))


def _linkage_labels(points: Array, k: int, method: str) -> Array:
    """Return the labels of exactly k groups, from SciPy's hierarchical clustering of the points by this linkage."""
    if k == 1:
        return np.zeros(len(points), int)
    tree = hierarchy.linkage(points, method)  # type: ignore[arg-type]
    tree[:, 2] = np.arange(len(tree))  # tied heights would give fewer than k groups
    return hierarchy.fcluster(tree, k, "maxclust")


def fit_kmeans_from_pivots(features: Features, pivot_features: Array) -> KMeans:
    """Return scikit-learn's k-means, fitted to `features` with the rows of `pivot_features` as its initial centres."""
    kmeans = KMeans(len(pivot_features), init=pivot_features, n_init=1, random_state=0)
    return kmeans.fit(features.astype(np.float64, copy=False))


def fit_mixture_from_pivots(points: Array, pivot_points: Array) -> tuple[GaussianMixture, Array]:
    """Fit a Gaussian mixture to `points`, with `pivot_points` as its initial means. Return it and the points' labels.

    A component's first weight is the share of the points nearest to its pivot. All start as spheres of one variance,
    which follows from the points' distances to their nearest pivots.
    """
    (n_points, n_features), k = points.shape, len(pivot_points)
    distances, nearest = NearestNeighbors(n_neighbors=1).fit(pivot_points).kneighbors(points)
    precision = np.eye(n_features) * n_features / (np.mean(distances**2) or 1)
    mixture = GaussianMixture(
        k,
        init_params="random_from_data",  # the cheapest choice, since the three starts below replace its result
        means_init=pivot_points,
        weights_init=(np.bincount(nearest[:, 0], minlength=k) + 1) / (n_points + k),
        precisions_init=np.tile(precision, (k, 1, 1)),
        reg_covar=1e-6 * (points.var() or 1),  # scikit-learn's default, in the units of the data
        random_state=0,
    )
    return mixture, mixture.fit_predict(points)
