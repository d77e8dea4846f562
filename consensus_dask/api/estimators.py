"""scikit-learn estimators that cluster features through an ensemble."""

from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from consensus_dask.core.types import Array, Ints, is_sparse
from consensus_dask.ensemble.combine import combine_rows
from consensus_dask.ensemble.pivots import find_pivots
from consensus_dask.ensemble.scores import score_consensus
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.errors import InputError
from consensus_dask.execution.maps import side_by_side
from consensus_dask.execution.rows import load_rows
from consensus_dask.features.base import FeaturesLike, SampledEnsemble, Seed
from consensus_dask.features.members import make_kmeans_members, make_resampled_members, make_spectral_members
from consensus_dask.features.pivot_kmeans import fit_kmeans_from_pivots, fit_mixture_from_pivots, reference_partition
from consensus_dask.features.projection import Features, to_dense
from consensus_dask.features.threads import one_thread
from consensus_dask.options import PIVOT_CRITERIA, PIVOT_LAST_STEPS, PIVOT_REFERENCES, CombineOptions
from consensus_dask.options.checks import check_choice, checked_count


class ConsensusClustering(SampledEnsemble):
    """Cluster features by the consensus of many clusterings of them.

    The members are fitted on the caller's Dask client, or else in threads, and merged by `combine`.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default it is found.
    members : scikit-learn clusterer or list of them, optional
        The clusterers that make the members, taking turns. Each fit gets a seed of its own. By default the members are
        spectral clusterings with several numbers of groups, through random landmarks and by Euclidean distance.
    n_members : int, default 30
        More members give a steadier result, in proportionally more time.
    row_fraction : float, default 0.8
        The share of the rows that each fit of the given `members` sees. Less makes the members more varied.
    feature_fraction : float, default 1.0
        The share of the columns that each fit of the given `members` sees.
    max_samples : int, default 20000
        The members are fitted on at most so many rows. Every other row gets the label of a near one of them.
    random_state : int or RandomState, optional
        A seed. The result does not depend on the workers.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster, or -1 where most members call it noise or none saw it.
    confidence_ : ndarray of shape (n_samples,)
        Each row's mean co-association with the other rows of its cluster.
    sample_indices_ : ndarray of shape (n_sampled,)
        The rows that the members were fitted on.
    members_ : ndarray of shape (n_sampled, n_members)
        The members' labels of those rows, with NaN where a member did not see one.
    consensus_ : Consensus
        What `combine` gave for `members_`, with the members' and the clusters' scores.

    Raises
    ------
    InputError
        From `fit`, if a parameter is out of range, a column looks like ids, or there are too few distinct rows.

    References
    ----------
    Huang, Wang, Wu, Lai and Kwoh, "Ultra-scalable spectral clustering and ensemble clustering", IEEE Transactions on
    Knowledge and Data Engineering, 2020. The default members follow its U-SENC.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.metrics import adjusted_rand_score
    >>> X, moon = make_moons(600, noise=0.05, random_state=0)
    >>> adjusted_rand_score(moon, cd.ConsensusClustering(2, random_state=0).fit_predict(X))
    1.0
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        members: BaseEstimator | list[BaseEstimator] | None = None,
        n_members: int = 30,
        row_fraction: float = 0.8,
        feature_fraction: float = 1.0,
        max_samples: int = 20_000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.members = members
        self.n_members = n_members
        self.row_fraction = row_fraction
        self.feature_fraction = feature_fraction
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Cluster the rows of `X`, dense or sparse and of shape (n_samples, n_features). `y` is ignored."""
        features = self._validate_features(X, reset=True)
        points, random = self._draw_sample(features, allow_pca=True)
        if self.members is None:
            self.members_ = make_spectral_members(points, self.n_clusters, self.n_members, random, side_by_side)
        else:
            sample, clusterers = features[self.sample_indices_], self._validate_clusterers()
            self.members_ = make_resampled_members(
                sample, clusterers, self.n_members, self.row_fraction, self.feature_fraction, random, side_by_side
            )
        rows = load_rows(Table.of(self.members_, "columns"), noise=-1)
        # The built-in members are finer than the clusters on purpose, even where their groups recur.
        rows = replace(rows, groups=rows.groups._replace(are_tiles=self.members is None))
        self.consensus_ = combine_rows(rows, CombineOptions(self.n_clusters).checked())
        nearest = self._nearest_sampled_in_fit(features, side_by_side)
        self.labels_, self.confidence_ = self.consensus_.labels[nearest], self.consensus_.confidence[nearest]
        return self

    def predict(self, X: FeaturesLike) -> Array:
        """Return, for each row of `X`, the cluster of a near row among those that the members were fitted on."""
        return self.assess(X)[0]

    def _predict_given_nearest(self, X: FeaturesLike, nearest: Ints) -> Array:
        """Return the labels of the `nearest` sampled rows, which are this estimator's prediction."""
        return self.consensus_.labels[nearest]

    def _validate_clusterers(self) -> list[BaseEstimator]:
        """Return `members` as a list, or raise if they are not clusterers or a fraction is out of range."""
        clusterers = list(self.members) if isinstance(self.members, list | tuple) else [self.members]
        if not clusterers or not all(hasattr(one, "fit_predict") and not isinstance(one, type) for one in clusterers):
            raise InputError(f"members must be a clusterer such as KMeans(8), or a list of them, not {self.members!r}")
        for name in ("row_fraction", "feature_fraction"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 < float(value) <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, not {value!r}")
        return clusterers


class PivotKMeans(SampledEnsemble):
    """k-means that starts from the pivots of an ensemble of random k-means runs.

    Each group of a reference partition gives one pivot, the row that the runs most clearly keep with that group. So a
    small cluster gets a centre of its own, which a random start would often not give it.

    Parameters
    ----------
    n_clusters : int, default 8
        The number of clusters, and of each member's groups.
    criterion : {"maxsumdiff", "maxsumint", "minsumnoint", "mus"}, default "maxsumdiff"
        How the pivots are chosen, as for `pivots`.
    n_members : int, default 100
        The number of k-means runs. More give steadier pivots, in proportionally more time. The paper has 1,000.
    reference : {"likeliest", "average", "single", "complete", "ward", "kmeans"}, default "likeliest"
        The groups that get a pivot each: those of a linkage of the features, or of the member with the least inertia.
        The paper has "average", which finds small clusters, but on real data often splits off outliers instead.
        "likeliest" takes that or "kmeans", whichever is likelier as a mixture of equal spheres.
    last_step : {"kmeans", "mixture"}, default "kmeans"
        What starts from the pivots. A Gaussian mixture suits clusters of unequal size or spread.
    max_samples : int, default 5000
        The members and the reference are fitted on at most so many rows, and the last step on all.
    random_state : int or RandomState, optional
        A seed. The result does not depend on the workers.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster.
    pivots_ : ndarray of shape (n_clusters,)
        The index of the row that each cluster started from.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Each cluster's mean.
    sample_indices_ : ndarray of shape (n_sampled,)
        The rows that the members were fitted on.
    members_ : ndarray of shape (n_sampled, n_members)
        The members' labels of those rows.
    consensus_ : Consensus
        The result for those rows, with its confidence and the members' and the clusters' scores.

    Raises
    ------
    InputError
        From `fit`, if a parameter is out of range, a column looks like ids, or there are too few distinct rows.

    References
    ----------
    Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal methods".

    Examples
    --------
    >>> import consensus_dask as cd
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 8]]
    >>> model = cd.PivotKMeans(2, random_state=0).fit(X)
    >>> model.labels_.tolist()
    [0, 0, 0, 1, 1]
    >>> model.predict([[8, 8]]).tolist()
    [1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        criterion: str = "maxsumdiff",
        n_members: int = 100,
        reference: str = "likeliest",
        last_step: str = "kmeans",
        max_samples: int = 5_000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.criterion = criterion
        self.n_members = n_members
        self.reference = reference
        self.last_step = last_step
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Cluster the rows of `X`, dense or sparse and of shape (n_samples, n_features). `y` is ignored."""
        check_choice("criterion", self.criterion, PIVOT_CRITERIA)
        check_choice("reference", self.reference, PIVOT_REFERENCES)
        check_choice("last_step", self.last_step, PIVOT_LAST_STEPS)
        features = self._validate_features(X, reset=True)
        k = checked_count("n_clusters", self.n_clusters)

        points, random = self._draw_sample(features, allow_pca=is_sparse(features))
        members, inertias = make_kmeans_members(points, k, self.n_members, random, side_by_side)
        reference = reference_partition(points, k, self.reference, members, inertias)
        self.members_ = members
        rows = load_rows(Table.of(members), noise=None)
        self.pivots_ = self.sample_indices_[find_pivots(rows, reference, k, self.criterion)]
        with one_thread():
            self._fit_last_step(features)

        # Scoring takes no empty cluster, and a cluster may have no row in the sample.
        present, labels = np.unique(self.labels_[self.sample_indices_], return_inverse=True)
        consensus = score_consensus(rows, labels, len(present), "pivot")
        clusters, second_best = consensus.clusters.set_axis(present), np.append(present, -1)[consensus.second_best]
        self.consensus_ = replace(consensus, labels=present[labels], clusters=clusters, second_best=second_best)
        return self

    def predict(self, X: FeaturesLike) -> Array:
        """Return, for each row of `X`, the cluster with the nearest centre, or the mixture's likeliest component."""
        features = self._validate_features(X)
        inputs = self._projection.transform(features) if self.last_step == "mixture" else features.astype(np.float64)
        labels: Array = self._last_model.predict(inputs)
        return labels

    def _fit_last_step(self, features: Features) -> None:
        """Fit k-means or the mixture to all rows, starting from `pivots_`, and set `labels_` and `cluster_centers_`."""
        pivot_features = to_dense(features[self.pivots_])
        if self.last_step == "kmeans":
            self._last_model = fit_kmeans_from_pivots(features, pivot_features)
            self.labels_, self.cluster_centers_ = self._last_model.labels_, self._last_model.cluster_centers_
        else:
            points, pivot_points = self._projection.transform(features), self._projection.transform(pivot_features)
            self._last_model, self.labels_ = fit_mixture_from_pivots(points, pivot_points)
            self.cluster_centers_ = self._projection.inverse_transform(self._last_model.means_)
