"""From labels of any type to numbered groups.

In a table of H members, group h is "member h did not see the item" and group H + h is "it called the item noise". The
groups from 2H on are real, and no two members share one.

Numbering takes two steps. `encode_block` turns each block of rows into codes of its own, and `number_groups` numbers
the groups of the whole table from the blocks' vocabularies. Its `Numbering` then decodes any block.
"""

from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import group_first_index, group_sums, renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.ensemble.table.parts import joined
from consensus_dask.errors import InputError

# Label numbers that come before the real labels, in the order of the groups that they lead to.
UNSEEN, NOISE = 0, 1
# Integers that span less than this index a table directly. That saves hashing them, and the table stays small.
MAX_DIRECT_RANGE = 2**16

NoiseLabel = int | str | None
"""The label that puts an item in no group, or None if there is no such label."""


class Vocabulary(NamedTuple):
    """The labels that occur in some rows of a table.

    The arrays have an element for each pair of a column (`member`) and a `label`, which is in its canonical form, with
    the number of rows that have it (`size`).
    """

    member: Ints
    label: Array
    size: Floats

    @classmethod
    def merged(cls, vocabularies: Sequence[Vocabulary]) -> Vocabulary:
        """Return the vocabulary of all the rows, in order of first appearance."""
        member, label, size = joined(vocabularies)
        entry, distinct = renumber(pd.factorize(label)[0] * (member.max() + 1) + member)
        first = group_first_index(entry, len(distinct))
        return cls(member[first], label[first], group_sums(entry, size))


class EncodedBlock(NamedTuple):
    """Some rows of a table of labels as narrow integers, which mean nothing outside this block.

    A cell's key is its element of `codes` plus its column's element of `offsets`. `keys` has the key of each entry of
    the `vocabulary`, in rising order.
    """

    codes: Array
    offsets: Array
    keys: Ints
    vocabulary: Vocabulary


class Numbering(NamedTuple):
    """The map from each member's labels to its groups.

    `number_of` has a number for each label. With H members, label number n of member h has the key n H + h. `keys` are
    those that occur, in rising order, and `groups` are their groups.
    """

    number_of: dict[Hashable, int]
    keys: Ints
    groups: Array

    def decode(self, block: EncodedBlock) -> Array:
        """Return the group of each cell of a block, in the shape (n_rows, n_members)."""
        member, label, _ = block.vocabulary
        keys = np.array([self.number_of[each] for each in label.tolist()]) * len(block.offsets) + member
        lookup = np.zeros(block.keys[-1] + 1, np.int32)
        lookup[block.keys] = self.groups[np.searchsorted(self.keys, keys)]
        row_groups = np.empty(block.codes.shape, np.int32)
        _look_up(block.codes, block.offsets, lookup, row_groups)
        return row_groups


@kernel
def _look_up(codes: Array, offsets: Array, lookup: Array, found: Array) -> None:
    """Set `found` to `lookup[codes + offsets]`, without the copies."""
    for row in range(len(codes)):
        for member in range(len(offsets)):
            found[row, member] = lookup[codes[row, member] + offsets[member]]


class Groups(NamedTuple):
    """The groups of a table of labels. A group is the items to which one member (input clustering) gave one label.

    Each member also has a group for the items that it did not label (unseen), and one for those that it calls noise.

    Attributes
    ----------
    n_members : int
    member : array of shape (n_groups,)
        The member to which each group belongs.
    size : array of shape (n_groups,)
        The number of items in each group.
    label : array of shape (n_groups,)
        The label that each group has in the table, or None for the unseen and for noise.
    are_tiles : bool
        Whether the members are known to tile the data, which `methods/weights.py` otherwise judges from their groups.
    """

    n_members: int
    member: Ints
    size: Array
    label: Array
    are_tiles: bool = False

    @property
    def n_groups(self) -> int:
        """The number of groups of all members, including each member's groups for unlabelled and noise items."""
        return len(self.member)

    @property
    def is_real(self) -> Bools:
        """For each group, whether it is a cluster of an input clustering, and not its noise or unlabelled items."""
        return np.arange(self.n_groups) >= 2 * self.n_members

    @property
    def is_unseen(self) -> Bools:
        """For each group, whether it is the one that holds the items that an input clustering left unlabelled."""
        return np.arange(self.n_groups) < self.n_members

    @property
    def groups_per_member(self) -> Ints:
        """The number of clusters in each member (input clustering), not counting noise and unlabelled items."""
        return np.bincount(self.member[self.is_real], minlength=self.n_members)

    def sum_by_member(self, values: Array) -> Array:
        """Sum `values`, which has a number for each group, over the groups of each member (input clustering)."""
        return np.bincount(self.member, values, self.n_members)


def in_real_group(row_groups: Array) -> Bools:
    """Return a mask that is true where a member (input clustering) put a row in a cluster.

    `row_groups` holds group numbers, in the shape (n_rows, n_members). The mask is false for noise and missing labels.
    """
    is_real: Bools = row_groups >= 2 * row_groups.shape[1]
    return is_real


def in_unseen_group(row_groups: Array) -> Bools:
    """Return a mask that is true where a member (input clustering) has no label for a row.

    `row_groups` holds group numbers, in the shape (n_rows, n_members).
    """
    is_unseen: Bools = row_groups < row_groups.shape[1]
    return is_unseen


def count_voters(row_groups: Array) -> Ints:
    """Return, for each row, the number of members (input clusterings) that labelled it, even if as noise.

    `row_groups` holds group numbers, in the shape (n_rows, n_members).
    """
    n_voters: Ints = (row_groups >= row_groups.shape[1]).sum(axis=1)
    return n_voters


class Factorized(NamedTuple):
    """Some rows of a table as `labels[codes]`. Missing values have a code like any label.

    If `n_own` is given, column c has `n_own[c]` labels of its own. `labels` then holds those of all columns end to end,
    and each column's codes count from its own first label.
    """

    codes: Array
    labels: Array
    n_own: Ints | None = None


def encode_block(block: Array | pd.DataFrame | Factorized) -> EncodedBlock:
    """Encode some rows of a table of labels as small integers."""
    codes, labels, n_own = block if isinstance(block, Factorized) else _factorize(block)
    n_members = codes.shape[1]
    if n_own is not None:
        member, label_index = np.repeat(np.arange(n_members), n_own), np.arange(len(labels))
        offsets = np.cumsum(n_own) - n_own
    elif len(labels) * n_members <= max(codes.size, MAX_DIRECT_RANGE):
        member, label_index = np.divmod(np.arange(len(labels) * n_members), len(labels))
        offsets = np.arange(n_members) * len(labels)
    else:  # Most members lack most labels, so only the pairs that occur get a key.
        flat_codes, pairs = renumber((codes.astype(np.int64) * n_members + np.arange(n_members)).ravel())
        label_index, member = np.divmod(pairs, n_members)
        codes, offsets = flat_codes.reshape(codes.shape), np.zeros(n_members, np.int64)
    codes = np.ascontiguousarray(codes, np.min_scalar_type(codes.max()) if codes.itemsize > 1 else np.uint8)
    offsets = offsets.astype(np.uint32)
    sizes = np.zeros(len(member))
    _count_keys(codes, offsets, sizes)
    keys = np.flatnonzero(sizes)
    used, index = np.unique(label_index[keys], return_inverse=True)
    canonical = np.fromiter(map(_canonical_label, labels[used].tolist()), object, len(used))
    return EncodedBlock(codes, offsets, keys, Vocabulary(member[keys], canonical[index], sizes[keys]))


@kernel
def _count_keys(codes: Array, offsets: Array, sizes: Floats) -> None:
    """Add 1 to `sizes` at each element of `codes + offsets`."""
    for row in range(len(codes)):
        for member in range(len(offsets)):
            sizes[codes[row, member] + offsets[member]] += 1


def _factorize(block: Array | pd.DataFrame) -> Factorized:
    """Factorize a block: at once if all of its columns have the same NumPy type, and otherwise column by column."""
    if isinstance(block, pd.DataFrame):
        if len(set(block.dtypes)) == 1 and isinstance(block.dtypes.iloc[0], np.dtype):
            return _factorize(block.to_numpy())
        codes_by_column, labels_by_column = zip(*(_factorize_column(each) for _, each in block.items()), strict=True)
        n_own = np.array(list(map(len, labels_by_column)))
        codes = np.array(codes_by_column, np.min_scalar_type(n_own.max())).T
        return Factorized(codes, np.concatenate(labels_by_column), n_own)
    if isinstance(block, np.ma.MaskedArray):
        block = np.where(np.ma.getmaskarray(block), np.array(None), block.data.astype(object))
    block = np.asarray(block)
    if block.dtype.kind in "biu":
        lowest, highest = int(block.min()), int(block.max())
        if highest - lowest < MAX_DIRECT_RANGE and highest < 2**62:
            narrow = np.min_scalar_type(highest - lowest)  # the difference is right even where its terms wrap around
            codes = block.astype(narrow, order="C")
            if lowest:
                codes -= np.array(lowest).astype(narrow)
            return Factorized(codes, np.arange(lowest, highest + 1))
    hashable_type = block.dtype.newbyteorder("=") if block.dtype.kind in "iuf" else object  # as pandas needs it
    codes, labels = pd.factorize(block.astype(hashable_type, copy=False).ravel(), use_na_sentinel=False)
    return Factorized(codes.reshape(block.shape), labels.astype(object))


def _factorize_column(column: pd.Series[Any]) -> tuple[Array, Array]:
    """Return `(codes, labels)` such that `labels[codes]` is the column."""
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) <= len(column):
        return column.cat.codes.to_numpy() + 1, np.append(np.array(None), column.dtype.categories.astype(object))
    codes, labels = pd.factorize(column, use_na_sentinel=False)
    return codes, np.asarray(labels.astype(object))


def number_groups(vocabulary: Vocabulary, names: Sequence[Hashable], noise: NoiseLabel) -> tuple[Groups, Numbering]:
    """Give each label of each member (input clustering) one group number that holds in all blocks of a table.

    `vocabulary` is that of the whole table. `names` has the members' names, for messages, and `noise` is the label that
    means no cluster. A fractional label raises `InputError`.
    """
    n_members = len(names)
    member, label, size = vocabulary
    labels = label.tolist()
    if (at := next((at for at, each in enumerate(labels) if isinstance(each, float)), None)) is not None:
        raise InputError(
            f"member {names[member[at]]!r} holds {labels[at]}, but labels are whole numbers or text. "
            "Leave that column out, or, if these are features, cluster them first."
        )
    _check_noise_is_not_a_class(labels, noise)
    number_of = {_canonical_label(noise): NOISE, None: UNSEEN}
    label_number = np.array([number_of.setdefault(each, len(number_of) + 1) for each in labels], np.int64)

    # The keys of the unseen and of noise are their groups. The real groups are packed behind them.
    key, is_real = label_number * n_members + member, label_number > NOISE
    group = key.copy()
    group[is_real], real_keys = renumber(key[is_real])
    group[is_real] += 2 * n_members
    member_of_group = np.concatenate([np.arange(2 * n_members), real_keys]) % n_members
    label_of_group = np.full(len(member_of_group), None)
    label_of_group[group[is_real]] = label[is_real]
    groups = Groups(n_members, member_of_group, group_sums(group, size, len(member_of_group)), label_of_group)
    order = np.argsort(key)
    return groups, Numbering(number_of, key[order], group[order].astype(np.int32))


def is_noise_or_missing(labels: Array, noise: NoiseLabel) -> Bools:
    """Return, for each of some original labels, whether it is the noise label or a missing value."""
    canonical = [_canonical_label(label) for label in labels.tolist()]
    _check_noise_is_not_a_class(canonical, noise)
    return np.array([label in (None, _canonical_label(noise)) for label in canonical], bool)


def _check_noise_is_not_a_class(canonical_labels: list[Hashable], noise: NoiseLabel) -> None:
    """Raise `InputError` if -1 is the noise label and the only other label is 1, since those may be two classes."""
    if _canonical_label(noise) == -1 and set(canonical_labels) - {None} == {-1, 1}:
        raise InputError(
            "the only labels are -1 and 1, and -1 is read as noise. If it is a label, give noise=None "
            "(--noise none); if it is noise, rename the label 1 to 0."
        )


def _canonical_label(label: Hashable) -> Hashable:
    """Return one form for all spellings of a label, such as 7 for 7, 7.0 and "7".

    A missing or empty label gives None. Only a number that is not whole gives a float.
    """
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        text = label.strip()
        digits = text.removesuffix(".0")
        is_integer = digits.removeprefix("-").isdecimal() and len(digits) < 20 and str(int(digits)) == digits
        return int(digits) if is_integer else text or None
    if pd.isna(label) is True:
        return None
    if isinstance(label, Real) and not isinstance(label, Integral):
        return int(float(label)) if float(label).is_integer() else float(label)
    return label
