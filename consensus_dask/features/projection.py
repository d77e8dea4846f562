"""From rows of features to *points*, which members are fitted on: dense, centred, and of modest width.

The Euclidean distance of two points stands for the chosen metric, since that of two rows of length 1 is a function of
their cosine, and after each row's mean is taken off, of their correlation.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.grouping import safe_divide
from consensus_dask.core.types import Array, Floats
from consensus_dask.features.threads import one_thread

# Wider features are reduced to so many principal components. More keep finer structure, and every distance costs more.
MAX_COMPONENTS = 100

type Features = "Array | sparse.csr_array[np.float64, tuple[int, int]]"
"""Numbers in memory, of shape (n_rows, n_features), dense or as sparse rows."""


class Projection(NamedTuple):
    """A map from features to points: scaling for the `metric`, a shift by a sample's `mean`, and any principal `axes`.

    The shift is needed because distances from dot products lose their digits far from the origin.
    """

    metric: str
    mean: Floats
    axes: Floats | None = None

    def transform(self, features: Features) -> Floats:
        """Return rows of features as points."""
        return self.with_residuals(features)[0]

    def with_residuals(self, features: Features) -> tuple[Floats, Floats]:
        """Return the points, and the squared length of what the axes leave out of each row."""
        if self.axes is None or isinstance(features, np.ndarray):
            points = scale_rows(to_dense(features), self.metric) - self.mean
            if self.axes is None:
                return points, np.zeros(len(points))
            lengths = np.einsum("ij,ij->i", points, points)
            points = points @ self.axes
        else:
            rows = scale_rows(features, self.metric)
            points = rows @ self.axes - self.mean @ self.axes
            lengths = _squared_lengths(rows, self.metric) - 2 * (rows @ self.mean) + self.mean @ self.mean
        return points, np.maximum(lengths - np.square(points).sum(axis=1), 0)

    def inverse_transform(self, points: Array) -> Array:
        """Map points back to the space of the scaled features."""
        features: Array = (points if self.axes is None else points @ self.axes.T) + self.mean
        return features


def fit_projection(sample: Features, metric: str, allow_pca: bool, random: np.random.Generator) -> Projection:
    """Return the projection that centres a sample of features.

    With `allow_pca`, a sample with more than `MAX_COMPONENTS` rows and features is also reduced to so many components.
    """
    from sklearn.decomposition import PCA  # Labelling rows from a store needs no scikit-learn, which is slow to import.

    if not allow_pca or min(sample.shape) <= MAX_COMPONENTS:
        return Projection(metric, np.mean(to_dense(scale_rows(to_dense(sample), metric)), axis=0, dtype=np.float64))
    with one_thread():
        pca = PCA(MAX_COMPONENTS, random_state=int(random.integers(2**31))).fit(scale_rows(sample, metric))
    mean, axes = np.ravel(pca.mean_).astype(np.float64), pca.components_.T.astype(np.float64)
    if metric == "correlation" and not isinstance(sample, np.ndarray):
        # Sparse rows still have their means, which these axes do not see.
        mean, axes = mean - mean.mean(), np.linalg.qr(axes - axes.mean(axis=0))[0]
    return Projection(metric, mean, axes)


def scale_rows(features: Features, metric: str) -> Features:
    """Return the rows at length 1 for "cosine", and also at mean 0 for "correlation". A row without a length is all 0.

    Sparse rows are scaled alike, but keep their mean, since taking it off would fill them.
    """
    if metric == "euclidean":
        return features
    features = features.astype(np.float64)
    if metric == "correlation" and isinstance(features, np.ndarray):
        features -= features[:, :1]  # which leaves a constant row at exactly 0
        features -= features.mean(axis=1, keepdims=True)
    factors = safe_divide(np.ones(features.shape[0]), np.sqrt(_squared_lengths(features, metric)), 0.0)
    scaled: Features = sparse.diags_array(factors, format="csr") @ features
    return scaled


def _squared_lengths(features: Features, metric: str) -> Floats:
    """Return each row's sum of squares, which for "correlation" is about its mean."""
    rows = features if isinstance(features, np.ndarray) else sparse.csr_array(features).astype(np.float64)
    of_mean = rows.sum(axis=1) ** 2 / rows.shape[1] if metric == "correlation" else 0
    return np.asarray((rows * rows).sum(axis=1) - of_mean).clip(0)


def to_dense(features: Features) -> Array:
    """Return sparse features as a NumPy array, and dense ones as they are."""
    return features if isinstance(features, np.ndarray) else features.toarray()
