"""From labels of any type to numbered groups.

In a table of H members, group h is "member h did not see the item" and group H + h is "it called the item noise". The
groups from 2H on are real, and no two members share one.

Numbering takes two steps, so that the table is read only once. `encode_block` turns each block of rows into codes of
its own, and `number_groups` then gives each block a lookup table from its codes to the groups of the whole table.
"""

from collections.abc import Hashable, Sequence
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import renumber
from consensus_dask.core.types import Array, Bools, Ints
from consensus_dask.errors import InputError

# Label numbers that come before the real labels, in the order of the groups that they lead to.
UNSEEN = -2
NOISE = -1
# Integers that span less than this index a table directly. That saves hashing them, and the table stays small.
MAX_DIRECT_RANGE = 2**16

NoiseLabel = int | str | None
"""The label that puts an item in no group, or None if there is no such label."""


class Vocabulary(NamedTuple):
    """What the integer codes in one encoded block of a table of labels stand for.

    The arrays have an element for each `code` that occurs: its column (`member`), its original `label`, and the number
    of rows that have it (`size`).
    """

    code: Ints
    member: Ints
    label: Array
    size: Ints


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


def encode_block(block: Array | pd.DataFrame) -> tuple[Array, Vocabulary]:
    """Encode some rows of a table of labels as small integers. Return these codes, and what each stands for.

    Each pair of a column and a label gets a code of its own. The codes have the block's shape and the narrowest integer
    type, and mean nothing outside this block.
    """
    codes, labels = _factorize(block)
    n_members = codes.shape[1]
    codes *= n_members
    codes += np.arange(n_members)
    n_possible_codes = len(labels) * n_members
    if n_possible_codes <= max(codes.size, MAX_DIRECT_RANGE):
        key_of_code = np.arange(n_possible_codes)
    else:
        flat_codes, key_of_code = renumber(codes.ravel())
        codes = flat_codes.reshape(codes.shape)
    sizes = np.bincount(codes.ravel())
    used = np.flatnonzero(sizes)
    label_index, member = np.divmod(key_of_code[used], n_members)
    return codes.astype(np.min_scalar_type(len(sizes))), Vocabulary(used, member, labels[label_index], sizes[used])


def _factorize(block: Array | pd.DataFrame) -> tuple[Ints, Array]:
    """Return `(codes, labels)` such that `labels[codes]` is the block. Missing values get a code like any label."""
    if isinstance(block, pd.DataFrame):
        return _factorize_frame(block)
    if isinstance(block, np.ma.MaskedArray):
        block = np.where(np.ma.getmaskarray(block), np.array(None), block.data.astype(object))
    block = np.asarray(block)
    if block.dtype.kind in "biu":
        lowest, highest = int(block.min()), int(block.max())
        if highest - lowest < MAX_DIRECT_RANGE and highest < 2**62:
            return np.subtract(block, lowest, dtype=np.int64, order="C"), np.arange(lowest, highest + 1)
    hashable_type = block.dtype.newbyteorder("=") if block.dtype.kind in "iuf" else object  # as pandas needs it
    codes, labels = pd.factorize(block.astype(hashable_type, copy=False).ravel(), use_na_sentinel=False)
    return codes.astype(np.int64, copy=False).reshape(block.shape), labels.astype(object)


def _factorize_frame(frame: pd.DataFrame) -> tuple[Ints, Array]:
    """Return integer `codes` and an array of `labels` such that `labels[codes]` holds the frame's values.

    Columns are encoded one by one, unless all have the same NumPy type.
    """
    if len(set(frame.dtypes)) == 1 and isinstance(frame.dtypes.iloc[0], np.dtype):
        return _factorize(frame.to_numpy())
    columns = [pd.factorize(column, use_na_sentinel=False) for _, column in frame.items()]
    codes = np.stack([column_codes for column_codes, _ in columns], axis=1, dtype=np.int64)
    codes += np.cumsum([0, *(len(labels) for _, labels in columns[:-1])])
    return codes, np.concatenate([np.asarray(labels.astype(object)) for _, labels in columns])


def number_groups(
    vocabularies: Sequence[Vocabulary], names: Sequence[Hashable], noise: NoiseLabel
) -> tuple[Groups, list[Array]]:
    """Give each label of each member (input clustering) one group number that holds in all blocks of a table.

    `vocabularies` explains each block's own codes, as `encode_block` returns it. `names` has the members' names, for
    messages, and `noise` is the label that means no cluster. Return the description of the groups, and for each block a
    lookup array from its codes to group numbers.
    """
    n_members = len(names)
    _, member, label, size = (np.concatenate(parts) for parts in zip(*vocabularies, strict=True))
    label_number, labels = _number_labels(label, member, names, noise)

    # This puts the unseen and noise groups in their places. The real groups are then packed behind them.
    group = (label_number - UNSEEN) * n_members + member
    is_real = label_number >= 0
    group[is_real], real_keys = renumber(group[is_real])
    group[is_real] += 2 * n_members
    member_of_group = np.concatenate([np.arange(2 * n_members), real_keys]) % n_members

    lookups = []
    block_ends = np.cumsum([len(vocabulary.code) for vocabulary in vocabularies])
    for vocabulary, block_groups in zip(vocabularies, np.split(group, block_ends[:-1]), strict=True):
        lookup = np.zeros(vocabulary.code[-1] + 1, np.int32)
        lookup[vocabulary.code] = block_groups
        lookups.append(lookup)
    label_of_group = np.full(len(member_of_group), None)
    label_of_group[group[is_real]] = labels[is_real]
    return Groups(n_members, member_of_group, np.bincount(group, size, len(member_of_group)), label_of_group), lookups


def _number_labels(labels: Array, member: Ints, names: Sequence[Hashable], noise: NoiseLabel) -> tuple[Ints, Array]:
    """Return an integer for each raw label: UNSEEN if it is missing, NOISE if it is `noise`, and else a positive one.

    Spellings of one label, such as 7 and "7", get the same integer, and their one form is returned too. A fractional
    label raises `InputError`, which names its column: `member` holds each label's column, and `names` their names.
    """
    index, distinct = pd.factorize(labels, use_na_sentinel=False)
    canonical = [_canonical_label(label) for label in distinct.tolist()]
    fractions = np.flatnonzero([isinstance(label, float) for label in canonical])
    if fractions.size:
        name = names[member[np.argmax(index == fractions[0])]]
        raise InputError(
            f"member {name!r} holds {canonical[fractions[0]]}, but labels are whole numbers or text. "
            "Leave that column out, or, if these are features, cluster them first."
        )
    number_of = {_canonical_label(noise): NOISE, None: UNSEEN}
    numbers = np.array([number_of.setdefault(label, len(number_of)) for label in canonical], np.int64)
    _check_noise_is_not_a_class(canonical, noise)
    return numbers[index], np.fromiter(canonical, object, len(canonical))[index]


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
