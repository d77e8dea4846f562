"""A table of labels, and passes over its rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array, Bools, Ints, LazyOrArray
from consensus_dask.ensemble.table.groups import (
    EncodedBlock,
    Groups,
    Numbering,
    Vocabulary,
    count_voters,
    encode_block,
    in_real_group,
)
from consensus_dask.ensemble.table.parts import (
    BlockMap,
    Division,
    ItemArrays,
    Merge,
    Part,
    Workspace,
    joined_by_name,
    no_summary,
)


class Block(NamedTuple):
    """Some rows of a table of labels: the index of the first, each one's group in each member, and each one's label."""

    start: int
    row_groups: Array
    labels: Ints


class EncodedPart(NamedTuple):
    """The rows of one task, read and encoded already. The first is the table's row `start`."""

    start: int
    blocks: Iterable[EncodedBlock]

    @classmethod
    def of(cls, part: Part) -> EncodedPart:
        return cls(part.start, list(_encoded_blocks(part)))


def _encoded_blocks(part: Part | EncodedPart) -> Iterator[EncodedBlock]:
    return map(encode_block, part.blocks()) if isinstance(part, Part) else iter(part.blocks)


def read_vocabulary(part: Part | EncodedPart) -> tuple[Vocabulary, Mapping[str, Array]]:
    """The task of a table's first pass, which finds the labels that occur."""
    return Vocabulary.merged([block.vocabulary for block in _encoded_blocks(part)]), {}


def decode_part(numbering: Numbering, part: Part | EncodedPart) -> Array:
    """Return the group of each cell of a part, in the shape (n_rows, n_members)."""
    return np.concatenate([numbering.decode(block) for block in _encoded_blocks(part)])


@dataclass(frozen=True)
class Rows:
    """A table of labels, items × members (input clusterings), on which passes run part by part.

    Attributes
    ----------
    parts
        Each is an `EncodedPart`, a Dask future of one, or a `Part` that every pass reads anew.
    division
        The lengths of the table and of its parts.
    groups, numbering
        The groups of the whole table, and what gives each cell its group.
    names
        The members' names.
    workspace
        Where the passes run, and where their results for each item go.
    parallel_map
        The `map` for other work.
    """

    parts: Sequence[object]
    division: Division
    groups: Groups
    numbering: Numbering
    names: Sequence[Hashable]
    workspace: Workspace
    parallel_map: BlockMap

    def __len__(self) -> int:
        return self.division.n_rows

    def run[Summary](
        self,
        function: Callable[[Block], tuple[Summary, Mapping[str, Array]]],
        merge: Merge[Summary],
        labels: LazyOrArray = None,
        is_result: bool = False,
    ) -> tuple[Summary, ItemArrays]:
        """Call a function on each block, in parallel. Return the blocks' summaries merged, and their arrays joined.

        The function returns a summary, and named arrays with an element for each row, as a task of the workspace does.
        Each block has its slice of `labels`, or else zeros.
        """
        task = partial(_run_on_part, function, merge, self.numbering, labels, self.division.part_rows)
        return self.workspace.run(task, merge, self.parts, self.division, is_result)

    def summarise[Summary](
        self, function: Callable[[Block], Summary], merge: Merge[Summary], labels: LazyOrArray = None
    ) -> Summary:
        """Return the merged summary of a pass that makes nothing for each item."""
        return self.run(partial(_without_arrays, function), merge, labels)[0]

    def for_each_item(self, function: Callable[[Block], Array], labels: LazyOrArray = None) -> LazyOrArray:
        """Call a function on each block, and return its results joined into one array in the workspace."""
        return self.run(partial(_without_summary, function), no_summary, labels)[1]["values"]

    def with_labels(self, labels: Array) -> Rows:
        """Return the table with new `labels` for its real groups. A member's groups that get one label become one."""
        groups, n_special = self.groups, 2 * self.groups.n_members
        merged = pd.MultiIndex.from_arrays([groups.member[n_special:], labels]).factorize()[0]
        new_group = np.r_[:n_special, n_special + merged].astype(np.int32)
        first = np.unique(new_group, return_index=True)[1]
        size = np.bincount(new_group, groups.size).astype(groups.size.dtype)
        groups = Groups(groups.n_members, groups.member[first], size, np.r_[groups.label[:n_special], labels][first])
        return replace(self, groups=groups, numbering=self.numbering._replace(groups=new_group[self.numbering.groups]))


def _run_on_part[Summary](
    function: Callable[[Block], tuple[Summary, Mapping[str, Array]]],
    merge: Merge[Summary],
    numbering: Numbering,
    labels: LazyOrArray,
    part_rows: int,
    part: Part | EncodedPart,
) -> tuple[Summary, Mapping[str, Array]]:
    """Call the function of `Rows.run` on each block of one part. Return the merged summary and the joined arrays."""
    given = np.broadcast_to(0, part_rows) if labels is None else labels[part.start : part.start + part_rows]
    n_done, summaries, arrays = 0, [], []
    for row_groups in map(numbering.decode, _encoded_blocks(part)):
        own_labels = given[n_done : n_done + len(row_groups)].astype(np.int64)
        summary, by_row = function(Block(part.start + n_done, row_groups, own_labels))
        summaries.append(summary)
        arrays.append(by_row)
        n_done += len(row_groups)
    return merge(summaries) if len(summaries) > 1 else summaries[0], joined_by_name(arrays)


def _without_arrays[Summary](function: Callable[[Block], Summary], block: Block) -> tuple[Summary, dict[str, Array]]:
    return function(block), {}


def _without_summary(function: Callable[[Block], Array], block: Block) -> tuple[None, dict[str, Array]]:
    return None, {"values": function(block)}


def gets_cluster(row_groups: Array) -> Bools:
    """Return a mask of the rows that belong in some consensus cluster, as opposed to noise and unlabelled rows.

    `row_groups` holds each row's group in each member (input clustering). A row qualifies if some member labelled it,
    and no more than half of those who did call it noise.
    """
    first_real_group = 2 * row_groups.shape[1]
    if row_groups.min(initial=first_real_group) >= first_real_group:
        return np.ones(len(row_groups), bool)
    n_real = in_real_group(row_groups).sum(axis=1)
    is_clustered: Bools = (n_real > 0) & (2 * n_real >= count_voters(row_groups))
    return is_clustered
