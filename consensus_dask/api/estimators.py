"""scikit-learn estimators that cluster features through an ensemble."""

from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from consensus_dask.core.types import Array, is_sparse
from consensus_dask.ensemble.combine import combine_rows
from consensus_dask.ensemble.pivots import find_pivots
from consensus_dask.ensemble.scores import score_consensus
from consensus_dask.ensemble.table.counts import Clusters
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.errors import InputError
from consensus_dask.execution.maps import side_by_side
from consensus_dask.execution.rows import load_rows
from consensus_dask.execution.workspaces import IN_MEMORY
from consensus_dask.features.base import FeaturesLike, SampledEnsemble, Seed
from consensus_dask.features.consensus import BuiltInEnsemble
from consensus_dask.features.families.mixture import quadratic_forms
from consensus_dask.features.labelling import label_rows
from consensus_dask.features.members import make_kmeans_members, make_resampled_members
from consensus_dask.features.model import names_of_columns
from consensus_dask.features.pivot_kmeans import fit_kmeans_from_pivots, fit_mixture_from_pivots, reference_partition
from consensus_dask.features.projection import Features, Projection, scale_rows, to_dense
from consensus_dask.features.threads import one_thread
from consensus_dask.options import METRICS, PIVOT_CRITERIA, PIVOT_LAST_STEPS, PIVOT_REFERENCES, CombineOptions
from consensus_dask.options.checks import check_choice, checked_count

N_GIVEN_MEMBERS = 30


class ConsensusClustering(SampledEnsemble):
    """Cluster features by the consensus of many clusterings of them.

    The members are fitted on the caller's Dask client, or else in threads, and merged by `combine`. Another row gets
    the label of a near one among those that they were fitted on.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default it is found; with the built-in members, it is 1 for mere noise.
    members : scikit-learn clusterer or list of them, optional
        The clusterers that make the members, taking turns. Each fit gets a seed of its own, and one whose own number of
        clusters is at its default gets `n_clusters`. By default the members come from centroids, a neighbour graph,
        mixtures and density.
    n_members : int, optional
        More members give a steadier result, in proportionally more time. By default there are from 360 for a small
        cohort down to 18 for a large one, or 30 of the given `members`.
    metric : {"euclidean", "cosine", "correlation"}, default "euclidean"
        How rows are compared. For the last two, given `members` get rows that are scaled to match.
    row_fraction : float, default 0.8
        The share of the rows that each member is fitted on. Less makes the members more varied.
    feature_fraction : float, default 1.0
        The share of the columns that each fit of the given `members` sees. The built-in members see all.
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
        The members' labels of those rows, with NaN where a member did not see one. A built-in member gives such a row
        the label of its nearest neighbour instead.
    consensus_ : Consensus
        The result for those rows, with the members' and the clusters' scores, `by_k`, `cut` and `predict`.

    Raises
    ------
    InputError
        From `fit`, if a parameter is out of range, a column looks like ids, or there are too few distinct rows.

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
        n_members: int | None = None,
        metric: str = "euclidean",
        row_fraction: float = 0.8,
        feature_fraction: float = 1.0,
        max_samples: int = 20_000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.members = members
        self.n_members = n_members
        self.metric = metric
        self.row_fraction = row_fraction
        self.feature_fraction = feature_fraction
        self.max_samples = max_samples
        self.random_state = random_state

    def fit(self, X: FeaturesLike, y: object = None) -> Self:
        """Cluster the rows of `X`, dense or sparse and of shape (n_samples, n_features). `y` is ignored."""
        self._validate_parameters()
        features = self._validate_features(X, reset=True)
        sample, random = self._draw_sample(features, names_of_columns(X), self.metric, allow_pca=True)
        if self.members is None:
            seed = int(random.integers(2**31))
            ensemble = BuiltInEnsemble(sample.points, self.n_members, self.row_fraction, seed, side_by_side, _as_rows)
            self.members_, consensus = ensemble.fit(self.n_clusters)
        else:
            rows = features[self.sample_indices_]
            rows = scale_rows(to_dense(rows) if self.metric == "correlation" else rows, self.metric)
            self.members_ = make_resampled_members(
                rows,
                self._clusterers(),
                self.n_clusters,
                self.n_members or N_GIVEN_MEMBERS,
                self.row_fraction,
                self.feature_fraction,
                random,
                side_by_side,
            )
            consensus = combine_rows(_as_rows(self.members_), CombineOptions(self.n_clusters).checked())
        self._keep(consensus, sample)

        _, by_row = label_rows(features, self._model, self.sample_indices_, IN_MEMORY)
        self.labels_, self.confidence_ = by_row["labels"], by_row["confidence"]
        return self

    def _validate_parameters(self) -> None:
        """Raise if a parameter is out of range, or would have no effect."""
        check_choice("metric", self.metric, METRICS)
        if self.n_members is not None:
            checked_count("n_members", self.n_members)
        for name in ("row_fraction", "feature_fraction"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 < float(value) <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, not {value!r}")
        if self.members is None and self.feature_fraction != 1:
            raise InputError("feature_fraction needs `members`, since the built-in ones share one neighbour graph")

    def _clusterers(self) -> list[BaseEstimator]:
        """Return `members` as a list, or raise if they are not clusterers."""
        clusterers = list(self.members) if isinstance(self.members, list | tuple) else [self.members]
        if not clusterers or not all(hasattr(one, "fit_predict") and not isinstance(one, type) for one in clusterers):
            raise InputError(f"members must be a clusterer such as KMeans(), or a list of them, not {self.members!r}")
        return clusterers


def _as_rows(members: Array) -> Rows:
    """Return a table with a column for each member, in which -1 is noise, ready to be combined."""
    return load_rows(Table.of(members, "columns"), noise=-1)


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

        sample, random = self._draw_sample(features, names_of_columns(X), "euclidean", allow_pca=is_sparse(features))
        n_members = checked_count("n_members", self.n_members)
        self.members_, inertias = make_kmeans_members(sample.points, k, n_members, random, side_by_side)
        reference = reference_partition(sample.points, k, self.reference, self.members_, inertias)
        rows = _as_rows(self.members_)
        self.pivots_ = self.sample_indices_[find_pivots(rows, reference, k, self.criterion)]
        with one_thread():
            rule = self._fit_last_step(features, sample.projection)

        # Scoring takes no empty cluster, and a cluster may have no row in the sample.
        present, labels = np.unique(self.labels_[self.sample_indices_], return_inverse=True)
        consensus = score_consensus(rows, Clusters.of(rows, labels, order=np.arange(len(present))), "pivot")
        by_row = {"labels": present[labels], "second_best": np.append(present, -1)[consensus.second_best]}
        consensus = replace(
            consensus,
            item_arrays={**consensus.item_arrays, **by_row},
            clusters=consensus.clusters.set_axis(present),
            sample=consensus.sample and consensus.sample._replace(labels=present[consensus.sample.labels]),
        )
        self._keep(consensus, sample, cluster_of=np.arange(k, dtype=self.labels_.dtype), **rule)
        return self

    def _fit_last_step(self, features: Features, projection: Projection) -> dict[str, Array]:
        """Fit k-means or the mixture to all rows, starting from `pivots_`, and set `labels_` and `cluster_centers_`.

        Return what `FittedModel` needs to label other rows in the same way.
        """
        pivot_features = to_dense(features[self.pivots_])
        if self.last_step == "kmeans":
            kmeans = fit_kmeans_from_pivots(features, pivot_features)
            self.labels_, self.cluster_centers_ = kmeans.labels_, kmeans.cluster_centers_
            return {"centres": self.cluster_centers_}
        mixture, self.labels_ = fit_mixture_from_pivots(*map(projection.transform, (features, pivot_features)))
        self.cluster_centers_ = projection.inverse_transform(mixture.means_)
        return {"mixture": quadratic_forms(mixture.weights_, mixture.means_, mixture.precisions_)}
