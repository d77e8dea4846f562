"""The result of combining a table of labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.core.words import count
from consensus_dask.ensemble.table.coassociation import coassociation
from consensus_dask.ensemble.table.parts import MAX_PART_ROWS, ItemArrays, ItemIds
from consensus_dask.errors import InputError
from consensus_dask.model.agreement import TWO_EXPERTS_NOTE
from consensus_dask.options.checks import checked_count
from consensus_dask.plotting import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The arrays that have an element for each item, and their columns in the table `items`.
COLUMNS = {"labels": "label", "confidence": "confidence", "second_best": "second_best", "margin": "margin"}
NO_MODEL = "new rows can be labelled only by a clustering of features that this version made: run `cluster`"


class HeatMapSample(NamedTuple):
    """The sample of items that is drawn in the heat map of the co-association matrix.

    `items` holds their indices. `groups`, of shape (n_items, n_members), holds the group that each member (input
    clustering) puts them in, and `labels` their clusters. The names of the fields are keys in a store.
    """

    items: Ints
    groups: Array
    labels: Array


class EvidenceForK(NamedTuple):
    """The table `by_k`, and for each item of the heat map's sample its cluster at each k: (n_items, n_rows)."""

    table: pd.DataFrame
    sample_labels: Array


class RowModel(Protocol):
    """What labels new rows, for a consensus that was made from features."""

    def predict(self, X: Any) -> pd.DataFrame:
        """Return the table of `Consensus.predict`."""

    def arrays(self) -> dict[str, Array]:
        """Return the whole model as named arrays."""


@dataclass(frozen=True, eq=False, repr=False)
class Consensus:
    """One clustering that stands for many, with scores for its items, its clusters and the members.

    `combine` returns it, and so does `open_results` for a store of a clustering. From a store, each attribute that has
    an element for each item is read when it is first asked for.

    Attributes
    ----------
    labels : ndarray of shape (n_items,)
        Each item's cluster, numbered from 0 in order of first appearance. It is -1 for noise and for unseen items.
    confidence : ndarray of shape (n_items,)
        For each item, its mean co-association with the other items of its cluster. For one that is alone there, it is
        the share of the members that leave it alone too.
    second_best, margin : ndarray of shape (n_items,), or None
        The other cluster with which each item has the highest mean co-association, or -1 if no member links it to any;
        and by how much its confidence is higher than that. A store of format 1 has neither.
    experts : DataFrame
        A row for each member, in the input's order: `reliability`, `fineness`, `theta0`, `theta1` and its number of
        `groups`.
    clusters : DataFrame
        A row for each cluster: its `size`, its `stability`, and its `pivot`, which is the index of the item that best
        stands for it.
    method : str
        The method that was used.
    ids : Index or None
        The items' names, where the input has any.
    gap : float or None
        For fbes, the share of the upper bound that the partition does not reach. Other methods prove nothing.
    converged : bool
        Whether the EM loop of fbes converged. It is True for other methods.
    sample : tuple or None
        The items whose co-association `plot` and the report draw, and their groups.
    optimal : bool
        Whether fbes proved its partition the best of those that keep equal rows together.
    items : DataFrame
        A row for each item, indexed by its id: `label`, `confidence`, `second_best` and `margin`.
    names : list of str, or None
        Each cluster's name, where the members' labels are names. `items` then has the column `name` too.
    classes, confusion : list of str and ndarray of shape (n_members, n_classes, n_classes), or None
        All names that the members use; and `confusion[member, true, given]`, the share of the items of one name to
        which a member gives the other.
    has_structure : bool
        Whether there are clusters beyond chance. If not, and no k was given, there is one cluster.
    by_k : DataFrame
        The evidence for each number of clusters, which docs/explanation/scores.md explains. The choice is made on
        `score`.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> result = cd.combine({"a": [0, 0, 0, 1, 1], "b": [5, 5, 5, 7, 7], "c": [0, 0, 1, 1, 1]}, k=2)
    >>> result.labels.tolist()
    [0, 0, 0, 1, 1]
    >>> result.clusters["size"].tolist()
    [3, 2]
    >>> result.experts["reliability"].idxmin()
    'c'
    """

    item_arrays: ItemArrays
    experts: pd.DataFrame
    clusters: pd.DataFrame
    method: str
    item_ids: ItemIds | None = None
    gap: float | None = None
    converged: bool = True
    sample: HeatMapSample | None = None
    has_structure: bool = True
    names: list[str] | None = None
    classes: list[str] | None = None
    confusion: Floats | None = None
    # Where these two are known, a summary need not read every item.
    total_confidence: float | None = None
    pivot_ids: "pd.Index[Any] | None" = None
    # These are called only on request. They give the model for new rows, the evidence, and the result at another k.
    find_model: Callable[[], RowModel] | None = None
    find_evidence: Callable[[], EvidenceForK] | None = None
    recut: Callable[[int], Consensus] | None = None

    @property
    def optimal(self) -> bool:
        """Whether fbes proved its partition the best of those that keep equal rows together."""
        return self.gap == 0

    @property
    def n_items(self) -> int:
        return int(self.item_arrays["labels"].shape[0])

    @cached_property
    def labels(self) -> Array:
        return np.asarray(self.item_arrays["labels"][:])

    @cached_property
    def confidence(self) -> Array:
        return np.asarray(self.item_arrays["confidence"][:])

    @cached_property
    def second_best(self) -> Array | None:
        return np.asarray(self.item_arrays["second_best"][:]) if "second_best" in self.item_arrays else None

    @cached_property
    def margin(self) -> Array | None:
        return np.asarray(self.item_arrays["margin"][:]) if "margin" in self.item_arrays else None

    @cached_property
    def ids(self) -> "pd.Index[Any] | None":
        return None if self.item_ids is None else self.item_ids[:]

    @property
    def items(self) -> pd.DataFrame:
        """A row for each item, indexed by its id, with `label`, `confidence`, `second_best` and `margin`."""
        return self._table_of({name: getattr(self, name) for name in self.item_arrays}, self.ids)

    def items_in_pieces(self) -> Iterator[pd.DataFrame]:
        """Yield `items` a million or so rows at a time, so that a table of any length can be written out."""
        step = getattr(self.item_arrays["labels"], "chunks", [MAX_PART_ROWS])[0]
        for start in range(0, self.n_items, step):
            rows = slice(start, min(start + step, self.n_items))
            ids = pd.RangeIndex(rows.start, rows.stop) if self.item_ids is None else self.item_ids[rows]
            yield self._table_of({name: values[rows] for name, values in self.item_arrays.items()}, ids)

    def _table_of(self, arrays: dict[str, Array], ids: "pd.Index[Any] | None") -> pd.DataFrame:
        table = pd.DataFrame({COLUMNS[name]: arrays[name] for name in COLUMNS if name in arrays}, ids, copy=False)
        if not self.names:
            return table
        return table.assign(name=pd.Categorical.from_codes(arrays["labels"], pd.Index(self.names)))

    def summed_confidence(self) -> float:
        """Return the sum of the items' confidence, to which those in no cluster add nothing."""
        return float(self.confidence.sum(dtype=float)) if self.total_confidence is None else self.total_confidence

    def mean_confidence(self) -> float:
        """Return the mean confidence of the items that are in a cluster."""
        return self.summed_confidence() / max(int(self.clusters["size"].sum()), 1)

    def named_clusters(self) -> pd.DataFrame:
        """Return `clusters` for people to read: with any names, and with each pivot's id."""
        table = self.clusters
        if self.item_ids is not None:
            pivots = self.item_ids.take(table["pivot"].to_numpy()) if self.pivot_ids is None else self.pivot_ids
            table = table.assign(pivot=pivots)
        return table.assign(name=self.names) if self.names else table

    @cached_property
    def evidence(self) -> EvidenceForK | None:
        """What `by_k` and the report show, or None if the method cuts no tree."""
        return self.find_evidence() if self.find_evidence else None

    @property
    def by_k(self) -> pd.DataFrame:
        """The evidence for each number of clusters. The choice is made on `score`."""
        if self.evidence is None:
            raise InputError(f"this result, by the method {self.method}, has no evidence for other k: use the default")
        return self.evidence.table

    def cut(self, k: int) -> "Consensus":
        """Return the result of the same members with `k` clusters. For a store, its input is read once more."""
        if checked_count("k", k) == len(self.clusters):
            return self
        if self.recut is None:
            raise InputError(f"this result, by the method {self.method}, can't be cut at another k")
        return replace(self.recut(k), item_ids=self.item_ids)

    def predict(self, X: Any) -> pd.DataFrame:
        """Label new rows of features, if the result was made from features. A frame's columns are matched by name.

        The table has the columns of `items`, and `unfamiliar`: whether a row is unlike any that was clustered.
        """
        if self.find_model is None:
            raise InputError(NO_MODEL)
        return self.find_model().predict(X)

    def remarks(self) -> list[str]:
        """Return the caveats that a reader should know before relying on the result, one sentence each."""
        remarks = []
        if not self.has_structure:
            remarks.append("No structure was found: no split is clearer than chance would make it.")
        if n_noise := self.n_items - self.clusters["size"].sum():
            remarks.append(f"Items labelled -1, being noise to most members or seen by none: {n_noise:,}.")
        if self.gap:
            remarks.append(f"Not proven optimal: a gap of {100 * self.gap:.2g}% is left.")
        if not self.converged:
            remarks.append("EM did not converge.")
        if len(self.experts) == 2:
            remarks.append(TWO_EXPERTS_NOTE)
        return remarks

    def heat_map(self, k: int | None = None) -> tuple[Array, Ints]:
        """Return the co-association matrix of the sampled items and their labels, both in the order for drawing.

        With a `k` from `by_k`, the labels are those at that k. The largest cluster comes first, and within a cluster
        similar items lie side by side.
        """
        from scipy.cluster.hierarchy import leaves_list, linkage

        if self.sample is None:
            raise InputError("this store has no sample of the co-association: make it again with --overwrite")
        matrix = coassociation(self.sample.groups, self.sample.groups)
        np.fill_diagonal(matrix, 1)
        labels, sizes = self.sample.labels, self.clusters["size"]
        if k is not None and self.evidence is not None:
            labels = np.where(labels < 0, -1, self.evidence.sample_labels[:, self.by_k.index.get_loc(k)])
            sizes = pd.Series(labels[labels >= 0]).value_counts()
        cluster_size = sizes.reindex(labels, fill_value=0).to_numpy()
        distances = 1.0 - matrix[np.triu_indices(len(matrix), 1)]
        leaves = leaves_list(linkage(distances, "average", optimal_ordering=True)) if len(distances) else [0]
        order = np.lexsort((np.argsort(leaves), labels, -cluster_size))
        return matrix[np.ix_(order, order)], labels[order]

    def plot(self) -> "Figure":
        """Return a matplotlib figure of the co-association, the clusters' scores and the members' scores."""
        figure: Figure = figures.clustering_figure(*self.heat_map(), self.clusters, self.experts)
        return figure

    def __repr__(self) -> str:
        members, items = count(len(self.experts), "member"), count(self.n_items, "item")
        counts = f"{members} on {items}: {count(len(self.clusters), 'cluster')}"
        tables = [table.round(3).to_string(max_rows=12) for table in (self.clusters, self.experts)]
        return "\n".join([f"Consensus ({self.method}) of {counts}", *tables, *self.remarks()])
