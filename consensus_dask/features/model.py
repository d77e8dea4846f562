"""What labels new rows: a fitted sample with its results, all in plain arrays, so that a store needs no pickle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse

from consensus_dask.core.types import Array, Floats, Ints, is_sparse
from consensus_dask.core.words import count, listed
from consensus_dask.ensemble.consensus import COLUMNS, NO_MODEL, Consensus
from consensus_dask.errors import InputError
from consensus_dask.features.nearest import NeighbourIndex, squared_distances
from consensus_dask.features.projection import Features, Projection
from consensus_dask.features.threads import one_thread

# A row is unfamiliar if its distance from the nearest fitted row, in units of the median such distance in that row's
# cluster, is above this quantile of the fitted rows' own. A higher one flags fewer ordinary rows, and fewer new kinds.
FAMILIAR_QUANTILE = 0.99


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The rows that an estimator was fitted on, and how other rows are compared with them.

    Attributes
    ----------
    metric, mean, axes
        The `Projection` from features to points.
    points, residuals, regions
        The fitted rows' points, what the projection left out of them, and the centres of their `NeighbourIndex`.
    labels, confidence, second_best, margin
        The result for the fitted rows. Another row gets that of its nearest, unless one of the next two is given.
    centres : array of shape (k, n_features), or None
        A row's label is that of its nearest centre.
    mixture : array of shape (k, n_dimensions + 1, n_dimensions + 1), or None
        The label of a point x is that of the matrix Q with the highest (1, x)ᵀ Q (1, x).
    cluster_of : array of shape (k,), or None
        The label of each of those centres or matrices.
    feature_names : array of text, or None
        The columns that were fitted, where they have names.
    """

    metric: str
    mean: Floats
    points: Floats
    residuals: Floats
    regions: Floats
    labels: Array
    confidence: Array
    second_best: Array
    margin: Array
    axes: Floats | None = None
    centres: Floats | None = None
    mixture: Floats | None = None
    cluster_of: Ints | None = None
    feature_names: Array | None = None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> FittedModel:
        """Return the model that gave these `arrays`."""
        given: dict[str, Any] = {**arrays, "metric": str(arrays["metric"][0])}
        return cls(**given)

    def itself(self) -> FittedModel:
        """Return the model. This method serves as a `Consensus.find_model` that, unlike a lambda, can be pickled."""
        return self

    def arrays(self) -> dict[str, Array]:
        """Return the whole model as named arrays."""
        given = {field.name: getattr(self, field.name) for field in fields(self)} | {"metric": as_text([self.metric])}
        return {name: values for name, values in given.items() if values is not None}

    def renumbered(self, new_number: Array) -> FittedModel:
        """Return the model with each label l, even -1, replaced by `new_number[l]`."""
        cluster_of = None if self.cluster_of is None else new_number[self.cluster_of]
        labels, second_best = new_number[self.labels], new_number[self.second_best]
        return replace(self, labels=labels, second_best=second_best, cluster_of=cluster_of)

    @cached_property
    def _index(self) -> NeighbourIndex:
        return NeighbourIndex.with_centres(self.points, self.regions)

    @cached_property
    def _familiar_within(self) -> Floats:
        """For each fitted row, the distance up to which another row is like it."""
        rounding = 1e-6 * np.linalg.norm(self.points, axis=1)  # A fitted row is its own equal only up to that.
        _, rows = np.unique(self.points, axis=0, return_index=True)  # Copies would have the distance 0.
        if len(rows) < 2:
            return np.asarray(rounding)
        nearest = rows[NeighbourIndex.with_centres(self.points[rows], self.regions).nearest_other()]
        distances = pd.Series(self._distances(self.points[rows], self.residuals[rows], nearest))
        usual = distances.groupby(self.labels[rows]).median().reindex(self.labels).fillna(distances.median()).to_numpy()
        ratio = np.quantile(distances / usual[nearest], FAMILIAR_QUANTILE)
        if self.axes is not None:  # Principal axes fit new rows less well than these, so double the excess over 1.
            ratio += max(ratio - 1, 0)
        return np.asarray(ratio * usual + rounding)

    def _distances(self, points: Floats, residuals: Floats, nearest: Ints) -> Floats:
        """Return the distances to some fitted rows, as if the parts outside the projection were at right angles."""
        inside: Floats = np.square(points - self.points[nearest]).sum(axis=1)
        return np.sqrt(inside + residuals + self.residuals[nearest])

    def score_rows(self, features: Features, flag_unfamiliar: bool = False) -> dict[str, Array]:
        """Return each row's label, confidence, second-best cluster and margin, by their names in a `Consensus`.

        The scores are those of its nearest fitted row, or 0 if that has another label. With `flag_unfamiliar`, they are
        0 too for a row that is unlike any fitted one, and the further array `unfamiliar` says which those are.
        """
        with one_thread():
            points, residuals = Projection(self.metric, self.mean, self.axes).with_residuals(features)
            nearest = self._index.find(points)
            near_labels = self.labels[nearest]
            labels = near_labels if self.cluster_of is None else self.cluster_of[self._component(features, points)]
            flags = {}
            if flag_unfamiliar:
                flags["unfamiliar"] = self._distances(points, residuals, nearest) > self._familiar_within[nearest]
        agrees = near_labels == labels
        is_scored = agrees & ~flags.get("unfamiliar", np.False_)
        return {
            "labels": labels,
            "confidence": np.where(is_scored, self.confidence[nearest], 0),
            "second_best": np.where(agrees, self.second_best[nearest], near_labels),
            "margin": np.where(is_scored, self.margin[nearest], 0),
            **flags,
        }

    def _component(self, features: Features, points: Floats) -> Ints:
        """Return each row's nearest centre, or the mixture's likeliest component."""
        if self.mixture is not None:
            padded = np.column_stack([np.ones(len(points)), points])
            return np.argmax([(padded @ form * padded).sum(axis=1) for form in self.mixture], axis=0)
        assert self.centres is not None
        if self.axes is None:
            return squared_distances(points, self.centres - self.mean).argmin(axis=1)
        return np.argmax(features @ self.centres.T - np.square(self.centres).sum(axis=1) / 2, axis=1)

    def match_columns(self, names: Sequence[object] | None, n_columns: int) -> Ints | slice:
        """Return where the fitted features are among a table's columns: by their `names`, if both sides have any."""
        given = pd.Index([] if names is None else list(map(str, names)))
        own = self.feature_names
        if own is None or names is None or given.tolist() == own.tolist():
            if n_columns != len(self.mean):
                raise InputError(f"it has {count(n_columns, 'feature')}, but the clustering has {len(self.mean):,}")
            return slice(None)
        wanted = pd.Index(own.tolist())
        if missing := wanted.difference(given, sort=False).tolist():
            raise InputError(f"it lacks features that were clustered: {listed(missing)}")
        is_wanted = given.isin(wanted)
        if wanted.has_duplicates or given[is_wanted].has_duplicates:
            raise InputError("some features have the same name, so give all in the order in which they were clustered")
        return np.flatnonzero(is_wanted)[given[is_wanted].get_indexer(wanted)]

    def predict(self, X: Any) -> pd.DataFrame:
        """Return the table of `Consensus.predict` for a frame or an array in memory."""
        if hasattr(X, "obsm"):
            raise InputError("of an AnnData, give the features, as in adata.obsm['X_pca']")
        is_frame = isinstance(X, pd.DataFrame)
        values: Any = sparse.csr_array(X) if is_sparse(X) else X if is_frame else np.asarray(X)
        if values.ndim != 2:
            raise InputError(f"the features must have a row an item, but their shape is {values.shape}")
        columns = self.match_columns(names_of_columns(values), values.shape[1])
        features = as_numeric_rows(values.iloc[:, columns] if is_frame else values)
        check_finite(features, 0)
        return predictions(self.score_rows(features, flag_unfamiliar=True), X.index if is_frame else None)


class Sample(NamedTuple):
    """The parts of a `FittedModel` that do not depend on the clusters."""

    projection: Projection
    points: Floats
    residuals: Floats
    regions: Floats
    feature_names: Array | None


def with_model(consensus: Consensus, sample: Sample, **rule: Array) -> Consensus:
    """Return the consensus of a `sample` with a model that labels new rows. Its cuts at another k get one too."""
    projection, points, residuals, regions, names = sample
    model = FittedModel(
        projection.metric,
        projection.mean,
        points,
        residuals,
        regions,
        consensus.labels,
        consensus.confidence,
        np.asarray(consensus.second_best),
        np.asarray(consensus.margin),
        axes=projection.axes,
        feature_names=names,
        **rule,
    )
    recut = consensus.recut and partial(_recut_with_model, consensus.recut, sample)
    return replace(consensus, find_model=model.itself, recut=recut)


def _recut_with_model(recut: Callable[[int], Consensus], sample: Sample, k: int) -> Consensus:
    return with_model(recut(k), sample)


def model_of(consensus: Consensus) -> FittedModel:
    """Return the model by which a consensus labels new rows, or raise if it has none."""
    if consensus.find_model is None:
        raise InputError(NO_MODEL)
    return cast(FittedModel, consensus.find_model())


def predictions(scores: Mapping[str, Array], ids: pd.Index[Any] | None) -> pd.DataFrame:
    """Return what `FittedModel.score_rows` gave as a table."""
    return pd.DataFrame(dict(scores), ids).rename(columns=COLUMNS)


def names_of_columns(values: Any) -> list[str] | None:
    """Return the headings of a frame, or None if they merely count its columns, from 0 or from after the ids."""
    if not (isinstance(values, pd.DataFrame) or hasattr(values, "read_blocks")):
        return None
    names: list[object] = list(values.columns)
    return None if any(names == list(range(at, at + len(names))) for at in (0, 1)) else list(map(str, names))


def as_text(words: Sequence[object] | None) -> Array | None:
    """Return some words as an array that a store can hold."""
    return None if words is None else np.array(list(map(str, words)), np.dtypes.StringDType())


def as_numeric_rows(values: Any) -> Any:
    """Return a frame or an array of features as an array whose rows can be sliced, or raise if it is not numeric."""
    if isinstance(values, pd.DataFrame):
        if words := [str(name) for name, dtype in values.dtypes.items() if dtype.kind not in "biuf"]:
            raise InputError(f"features must be numbers, which these are not: {listed(words)}")
        return values.to_numpy(np.float64, na_value=np.nan)
    if not hasattr(values, "read_blocks") and values.dtype.kind not in "biuf":
        raise InputError(f"features must be numbers, not {values.dtype}")
    return sparse.csr_array(values) if is_sparse(values) else values


def check_finite(values: Features, first_row: int) -> None:
    """Raise `InputError` if a value is missing or infinite. `first_row` is where these rows begin in the input."""
    if not np.isfinite(values if isinstance(values, np.ndarray) else values.data).all():
        cells = sparse.coo_array(values)
        bad = np.argmin(np.isfinite(cells.data))
        place = f"row {first_row + cells.row[bad] + 1:,}, feature {cells.col[bad] + 1:,}"
        problem = "missing" if np.isnan(cells.data[bad]) else "infinite"
        raise InputError(f"{place} is {problem}: fill it in or drop the row")
