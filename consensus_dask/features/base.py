"""What the two estimators share: checking features, drawing the sample, and relating other rows to it."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table.conventions import find_id_columns
from consensus_dask.ensemble.table.rows import BlockMap
from consensus_dask.errors import InputError
from consensus_dask.features.members import run_tasks
from consensus_dask.features.nearest import NeighbourIndex
from consensus_dask.features.projection import Features, fit_projection
from consensus_dask.features.threads import one_thread
from consensus_dask.options.checks import checked_count

if TYPE_CHECKING:
    from sklearn.utils import Tags

type FeaturesLike = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix
"""Features as a caller may give them, of shape (n_samples, n_features)."""
type Seed = int | np.random.RandomState | None


class SampledEnsemble(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """The base of clusterers whose members are fitted on a random sample of at most `max_samples` rows.

    A subclass's `fit` calls `_draw_sample`, and sets `consensus_` for the sampled rows.
    """

    n_clusters: int | None
    n_members: int
    max_samples: int
    random_state: Seed
    sample_indices_: Ints
    consensus_: Consensus

    def __sklearn_tags__(self) -> Tags:
        """Tell scikit-learn that sparse features are accepted."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def assess(self, X: FeaturesLike) -> tuple[Array, Array]:
        """Return the predicted label and the confidence of each row of `X`, both of shape (n_samples,).

        The confidence is that of a near sampled row, or 0 if that row has another label.
        """
        labels, confidence, _, _ = self.score_rows(X)
        return labels, confidence

    def score_rows(self, X: FeaturesLike) -> tuple[Array, ...]:
        """Return the same as `assess`, and then each row's second-best cluster and its margin over that."""
        nearest, sampled = self._nearest_sampled(self._validate_features(X)), self.consensus_
        labels, near_labels = self._predict_given_nearest(X, nearest), sampled.labels[nearest]
        second_best, margin = (np.asarray(each)[nearest] for each in (sampled.second_best, sampled.margin))
        agrees = near_labels == labels
        return labels, sampled.confidence[nearest] * agrees, np.where(agrees, second_best, near_labels), margin * agrees

    def _predict_given_nearest(self, X: FeaturesLike, nearest: Ints) -> Array:
        """Return `predict(X)`, given the position of each row's `nearest` row in the fitted sample.

        This version ignores `nearest`. A subclass that predicts by nearest neighbour overrides it to save a search.
        """
        labels: Array = self.predict(X)
        return labels

    def _validate_features(self, X: FeaturesLike, reset: bool = False) -> Features:
        """Return `X` as a dense or CSR array of floats, or raise if it cannot be clustered.

        With `reset`, as in `fit`, the number and names of the features are recorded. Without it they must match those.
        """
        if not reset:
            check_is_fitted(self)
        if hasattr(X, "obsm"):
            raise InputError("of an AnnData, give the features, as in adata.obsm['X_pca']")
        whole = X.select_dtypes("integer") if reset and isinstance(X, pd.DataFrame) else pd.DataFrame()
        for name in whole.columns[find_id_columns(whole, features=True)].tolist():
            raise InputError(f"the column {name!r} looks like ids, not a feature: drop it, or make it the index")
        features: Features = validate_data(self, X, accept_sparse="csr", dtype=[np.float64, np.float32], reset=reset)
        if isinstance(features, np.ndarray) or features.indices.dtype == np.int32:
            return features
        narrow = sparse.safely_cast_index_arrays(features, np.int32)  # scikit-learn's k-means takes no others
        return sparse.csr_array((features.data, *narrow), features.shape)

    def _draw_sample(self, features: Features, allow_pca: bool) -> tuple[Array, np.random.Generator]:
        """Choose the random rows that the ensemble is fitted on, and store their indices as `sample_indices_`.

        Return those rows, centred and, with `allow_pca`, reduced by PCA if they are wide; and the random generator for
        the rest of this fit. It also checks the integer parameters, and stores the projection and a neighbour index of
        the sample, by which other rows are labelled.
        """
        checked_count("n_members", self.n_members)
        size = min(checked_count("max_samples", self.max_samples), features.shape[0])
        if self.n_clusters is not None and checked_count("n_clusters", self.n_clusters) > size:
            raise InputError(f"n_clusters is {self.n_clusters}, but there are only n_samples={size} rows to cluster")
        # Without a seed, check_random_state would draw from NumPy's global state, and so change it.
        seed = None if self.random_state is None else check_random_state(self.random_state).randint(2**31)
        random = np.random.default_rng(seed)
        self.sample_indices_ = np.sort(random.choice(features.shape[0], size, replace=False))
        self._projection, points = fit_projection(features[self.sample_indices_], allow_pca, random)
        with one_thread():
            self._neighbour_index = NeighbourIndex.build(points)
        return points, random

    def _nearest_sampled(self, features: Features) -> Ints:
        """Return, for each row, the position in the sample of its approximately nearest sampled row."""
        with one_thread():
            return self._neighbour_index.find(self._projection.transform(features))

    def _nearest_sampled_in_fit(self, features: Features, parallel_map: BlockMap) -> Ints:
        """Return, for each row given to `fit`, the position in the sample of its approximately nearest sampled row.

        A sampled row gets itself. The rows are searched in blocks, which `parallel_map` runs.
        """
        n_rows, n_sampled = features.shape[0], len(self.sample_indices_)
        if n_rows == n_sampled:
            return np.arange(n_sampled)
        blocks = [features[start : start + self.max_samples] for start in range(0, n_rows, self.max_samples)]
        # A partial is sent once to each worker, where a bound method would be sent with every block.
        nearest = np.concatenate(run_tasks(parallel_map, partial(self._nearest_sampled), blocks))
        nearest[self.sample_indices_] = np.arange(n_sampled)
        return nearest
