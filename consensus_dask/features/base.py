"""What the two estimators share: checking features, drawing the sample, and relating other rows to it."""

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
from consensus_dask.errors import InputError
from consensus_dask.features.model import Sample, as_text, model_of, with_model
from consensus_dask.features.nearest import NeighbourIndex
from consensus_dask.features.projection import Features, fit_projection
from consensus_dask.features.threads import one_thread
from consensus_dask.options.checks import checked_count

if TYPE_CHECKING:
    from sklearn.utils import Tags

type FeaturesLike = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix
"""Features as a caller may give them, of shape (n_samples, n_features)."""
type Seed = int | np.random.RandomState | None
MAX_VALUE = 1e100  # Sums of the squares of larger ones could overflow.


class SampledEnsemble(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """The base of clusterers whose members are fitted on a random sample of at most `max_samples` rows.

    A subclass's `fit` calls `_draw_sample`, and then `_keep` with the result for the sampled rows.
    """

    n_clusters: int | None
    max_samples: int
    random_state: Seed
    sample_indices_: Ints
    consensus_: Consensus

    def __sklearn_tags__(self) -> Tags:
        """Tell scikit-learn that sparse features are accepted."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def predict(self, X: FeaturesLike) -> Array:
        """Return the cluster of each row of `X`."""
        return self.assess(X)[0]

    def assess(self, X: FeaturesLike) -> tuple[Array, Array]:
        """Return the predicted label and the confidence of each row of `X`, both of shape (n_samples,).

        The confidence is that of a near sampled row, or 0 if that row has another label. `consensus_.predict` gives
        more, and also flags the rows that are unlike any sampled one.
        """
        features = self._validate_features(X)
        scores = self._model.score_rows(features)
        return scores["labels"], scores["confidence"]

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
        if max(float(features.max()), -float(features.min())) > MAX_VALUE:
            raise InputError(f"some features are beyond ±{MAX_VALUE:g}, which may stand for missing values: mend them")
        if isinstance(features, np.ndarray) or features.indices.dtype == np.int32:
            return features
        narrow = sparse.safely_cast_index_arrays(features, np.int32)  # scikit-learn's k-means takes no others
        return sparse.csr_array((features.data, *narrow), features.shape)

    def _draw_sample(
        self, features: Features, names: list[str] | None, metric: str, allow_pca: bool
    ) -> tuple[Sample, np.random.Generator]:
        """Choose the random rows that the ensemble is fitted on, and store their indices as `sample_indices_`.

        Return those rows as points, which with `allow_pca` are reduced by PCA if they are wide; and the random
        generator for the rest of this fit.
        """
        size = min(checked_count("max_samples", self.max_samples), features.shape[0])
        if self.n_clusters is not None and checked_count("n_clusters", self.n_clusters) > size:
            raise InputError(f"n_clusters is {self.n_clusters}, but there are only n_samples={size} rows to cluster")
        # Without a seed, check_random_state would draw from NumPy's global state, and so change it.
        seed = None if self.random_state is None else check_random_state(self.random_state).randint(2**31)
        random = np.random.default_rng(seed)
        self.sample_indices_ = np.sort(random.choice(features.shape[0], size, replace=False))
        rows = features[self.sample_indices_]
        projection = fit_projection(rows, metric, allow_pca, random)
        with one_thread():
            points, residuals = projection.with_residuals(rows)
            return Sample(projection, points, residuals, NeighbourIndex.build(points).centres, as_text(names)), random

    def _keep(self, consensus: Consensus, sample: Sample, **rule: Array) -> None:
        """Set `consensus_`, and the model that labels other rows.

        `rule` may hold the `centres` or the `mixture` of a `FittedModel`, with its `cluster_of`.
        """
        self.consensus_ = with_model(consensus, sample, **rule)
        self._model = model_of(self.consensus_)
