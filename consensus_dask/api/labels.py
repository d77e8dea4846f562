"""Combining a table of labels, and its co-association matrix and pivots."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from consensus_dask.core.types import Ints, LazyOrArray
from consensus_dask.ensemble.combine import combine_rows
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.pivots import find_pivots
from consensus_dask.ensemble.table.groups import is_noise_or_missing
from consensus_dask.ensemble.table.inputs import Table
from consensus_dask.errors import InputError
from consensus_dask.execution.rows import lazy_coassociation, load_rows
from consensus_dask.options import PIVOT_CRITERIA, CombineOptions
from consensus_dask.options.checks import check_choice, checked_renames

if TYPE_CHECKING:
    import dask.array as da


def combine(
    members: LazyOrArray,
    k: int | None = None,
    *,
    method: str | None = None,
    kind: str | None = None,
    key: str | Sequence[str] = (),
    rename: Mapping[str, str] | Iterable[str] = (),
    noise: int | str | None = -1,
    prior: float | None = None,
    members_in: str | None = None,
    time_limit: float | None = None,
    random_state: int = 0,
) -> Consensus:
    """Merge many clusterings of the same items into one, and score them.

    Parameters
    ----------
    members : table of shape (n_items, n_members)
        A NumPy, Zarr or Dask array, a pandas or Dask frame, or a dict of columns. Labels are whole numbers or text, and
        NaN or None means that the member did not see the item. A frame's index or id column is kept as the items' ids.
        It may also be an AnnData, with a `key`.
    k : int, optional
        The number of clusters. By default it is found.
    method : str, optional
        A name from the reference's table of methods for clusterings. The default takes time linear in the items.
    kind : {"clusters", "classes"}, optional
        "classes" if the labels are names that mean the same to every member. That is assumed if they are words, no `k`
        or `method` is given, and the members agree by name about as well as under their best matching.
    key : str or list of str
        The columns of a frame, or of an AnnData's `obs`, that are members; `*` stands for any text.
    rename : mapping or list of str
        New names for classes, as {old: new} or "OLD=NEW". It implies that kind.
    noise : int, str or None, default -1
        The label that puts an item in no group, as -1 does in DBSCAN. With None, every label is a group.
    prior : float, optional
        The chance that two items belong together, from near 0 for fine clusters to near 1 for coarse ones. By default
        it is learned. Giving it implies the method fbes.
    members_in : {"columns", "rows"}, optional
        Where the members are. By default they are the columns, but a table that looks transposed is refused.
    time_limit : float, optional
        Seconds for the integer programs of fbes, in place of the default budget of work.
    random_state : int, default 0
        The seed of the sample, for the methods that draw one from a large table.

    Returns
    -------
    Consensus
        Each item's cluster and confidence, and the scores of the clusters and the members.

    Raises
    ------
    InputError
        If `members` is no table of labels or looks transposed, if the options contradict each other, if there are fewer
        than `k` distinct rows, or if the table is too large for the method.

    References
    ----------
    Huang, Wang and Lai, "Locally weighted ensemble clustering", IEEE Transactions on Cybernetics, 2018. The default
    method weighs the members' groups as it does.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> cd.combine({"a": ["T", "T", "B", "B"], "b": [7, 7, 3, 3], "c": [1, 2, 3, 3]}).labels.tolist()
    [0, 0, 1, 1]
    """
    renames = checked_renames(rename)
    options = CombineOptions(k, method, prior, noise, members_in, time_limit, random_state, kind, renames).checked()
    table = Table.of(_picked(members, [key] if isinstance(key, str) else key), members_in, find_ids=not key)
    return _combine_table(table, options, options.k)


def _combine_table(table: Table, options: CombineOptions, k: int | None) -> Consensus:
    """Return the consensus with `k` clusters. Another cut reads a lazy table again, so that workers need keep none."""
    consensus = combine_rows(load_rows(table, options.noise), replace(options, k=k))
    if consensus.recut and not isinstance(table.values, np.ndarray | pd.DataFrame):
        consensus = replace(consensus, recut=partial(_combine_table, table, options))
    return replace(consensus, item_ids=table.ids)


def _picked(members: LazyOrArray, key: Sequence[str]) -> LazyOrArray:
    """Return the columns of a frame or an AnnData that match a `key`, or without one the members as they are."""
    if not key:
        return members
    from consensus_dask.io.tables.anndata import members_of_obs  # it loads Arrow's readers, which are slow to import

    if not isinstance(frame := members.obs if hasattr(members, "obsm") else members, pd.DataFrame):
        raise InputError("a key picks columns of a pandas frame or an AnnData")
    return members_of_obs(frame, key, ())


def coassociation(members: LazyOrArray, *, noise: int | str | None = -1) -> "da.Array":
    """Return the co-association matrix: for two items, the share of the members who saw both that group them together.

    The labels are read at once, and a block of the matrix is computed when it is asked for.

    Parameters
    ----------
    members : table of shape (n_items, n_members)
        As for `combine`.
    noise : int, str or None, default -1
        The label that puts an item in no group. Two items with this label are not together.

    Returns
    -------
    dask.array.Array of shape (n_items, n_items)
        The shares, in float32. It is 1 on the diagonal, and 0 where no member saw both items.

    Raises
    ------
    InputError
        If `members` is no table of labels.

    References
    ----------
    Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal methods", equation 1.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> cd.coassociation([[0, 0], [0, 1], [1, 1]]).compute().tolist()
    [[1.0, 0.5, 0.0], [0.5, 1.0, 0.5], [0.0, 0.5, 1.0]]
    """
    return lazy_coassociation(load_rows(Table.of(members), noise))


def pivots(
    members: LazyOrArray, reference: ArrayLike, criterion: str = "maxsumdiff", *, noise: int | str | None = -1
) -> Ints:
    """Return the item that best stands for each group of a reference clustering.

    Parameters
    ----------
    members : table of shape (n_items, n_members)
        As for `combine`.
    reference : array-like of shape (n_items,)
        A label for each item. A Series is aligned with a frame of members. Noise and missing labels make no group.
    criterion : {"maxsumdiff", "maxsumint", "minsumnoint", "mus"}, default "maxsumdiff"
        "maxsumint" picks the item with the most co-association inside its group, "minsumnoint" the one with the least
        outside it, and "maxsumdiff" the one with the largest difference. "mus" is the maxima units search, which
        compares all pairs of distinct rows. Ties go to the first item.
    noise : int, str or None, default -1
        The label that puts an item in no group, in the members and in the reference.

    Returns
    -------
    ndarray of shape (n_groups,)
        The index of each group's pivot, in the sorted order of the reference's labels.

    Raises
    ------
    InputError
        If `members` is no table of labels, `reference` has another length, the criterion is unknown, or "mus" would
        take too long.

    References
    ----------
    Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal methods", and their R package pivmet.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> cd.pivots([[0, 1], [0, 0], [0, 0], [1, 1], [1, 2]], ["a", "a", "a", "b", "b"]).tolist()
    [1, 4]
    """
    check_choice("criterion", criterion, PIVOT_CRITERIA)
    if isinstance(reference, pd.Series) and isinstance(members, pd.DataFrame):
        reference = _aligned(reference, members.index)
    rows = load_rows(Table.of(members), noise)
    labels, k = _number_reference(reference, len(rows), noise)
    return find_pivots(rows, labels, k, criterion) if k else np.empty(0, np.int64)


def _aligned(reference: "pd.Series[Any]", ids: "pd.Index[Any]") -> "pd.Series[Any]":
    """Return a reference in the order of `ids`. One that has none of them is taken to be in that order."""
    is_found = ids.isin(reference.index)
    if reference.index.equals(ids) or not is_found.any():
        return reference
    if not (is_found.all() and reference.index.is_unique):
        raise InputError("the reference's index lacks or repeats some of the members' ids: mend it, or give an array")
    return reference.loc[ids]


def _number_reference(reference: ArrayLike, n_items: int, noise: int | str | None) -> tuple[Ints, int]:
    """Return a reference's labels numbered 0 to k - 1 in sorted order, with k for noise and missing labels; and k."""
    values = np.asarray(reference, None if hasattr(reference, "dtype") else object)
    if values.shape != (n_items,):
        raise InputError(f"reference must have one label for each of {n_items:,} items, not shape {values.shape}")
    codes, distinct = pd.factorize(values, sort=True)
    is_group = np.append(~is_noise_or_missing(distinct, noise), False)  # the last is for code -1, a missing label
    k = int(is_group.sum())
    return np.where(is_group, np.cumsum(is_group) - 1, k)[codes], k
