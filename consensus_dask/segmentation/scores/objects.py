"""Which of the experts' objects became which of the consensus's, and which were voted out.

For classes an object is a connected piece of one class, and for segments all the pixels with one id. An expert's object
is *linked* to one of the consensus if they share half of the smaller, or if each is the other's largest overlap.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.components import components
from consensus_dask.core.grouping import group_argmax, group_first_index, group_sums, renumber, safe_divide
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms, sum_over_votes
from consensus_dask.model.classes import ClassVotes
from consensus_dask.segmentation.regions.cells import Cells, connected_pieces

# Less than this share of an object is neither a drawing of it nor a part of a split. A lower share would credit stray
# specks, and a higher one would call a tight outline a miss. It was not tuned.
MIN_SHARE_COVERED = 0.1
# Voted-out drawings that overlap by this IoU are one object. A lower value chains neighbours together, and a higher one
# parts drawings of one small object. It was not tuned.
MIN_IOU_OF_EXTRAS = 0.25
NO_OBJECT = -1


class Drawing(IntEnum):
    """What one expert made of one object. The numbers are stored."""

    UNSEEN = 0
    NOT_DRAWN = 1
    DRAWN = 2
    SPLIT = 3
    MERGED = 4


class Objects(NamedTuple):
    """A row for each object, the consensus's first.

    Attributes
    ----------
    label : (n_objects,) array
        Its value in the consensus. One that was voted out has its class, or for segments 0.
    kept, pixels : (n_objects,) arrays
        Whether it is in the consensus; and its size there, or else the mean size of its drawings.
    position : (n_objects, n_axes) array
        The index of the pixel at its centroid.
    drawings : (n_objects, n_experts) array
        Each expert's `Drawing`.
    """

    label: Ints
    kept: Bools
    pixels: Ints
    position: Ints
    drawings: Array

    @property
    def votes(self) -> Ints:
        """The number of experts who drew each object."""
        n_drawn: Ints = (self.drawings >= Drawing.DRAWN).sum(axis=1)
        return n_drawn

    def as_matrix(self) -> Ints:
        """Return all fields side by side, as they are stored."""
        return np.column_stack(self).astype(np.int64, copy=False)

    @classmethod
    def from_matrix(cls, matrix: Ints, n_experts: int) -> Objects:
        """Undo `as_matrix`."""
        return cls(matrix[:, 0], matrix[:, 1] > 0, matrix[:, 2], matrix[:, 3:-n_experts], matrix[:, -n_experts:])

    def as_columns(self, experts: Sequence[object], kind: str, pixel_size: float) -> dict[str, Array]:
        """Return the columns of the table `.objects`, with None for what is missing."""
        # Objects outnumber the distinct sets of experts by far, so each set's names are put together once.
        distinct, row = np.unique(self.drawings, axis=0, return_inverse=True)

        def names(is_named: Bools) -> Array:
            tuples = (tuple(experts[index] for index in np.flatnonzero(each).tolist()) for each in is_named)
            return np.fromiter(tuples, object, len(is_named))[row]

        label = self.label.astype(object)
        return {
            "votes": self.votes,
            "kept": self.kept,
            "class": label if kind == "classes" else np.full(len(label), None),
            "label": np.where(self.kept, label, np.array(None)),
            **{f"position_{axis}": indices for axis, indices in enumerate(self.position.T)},
            "pixels": self.pixels,
            "size": self.pixels * pixel_size,
            "drawn_by": names(distinct >= Drawing.DRAWN),
            "missed_by": names(distinct == Drawing.NOT_DRAWN),
            "split_by": names(distinct == Drawing.SPLIT),
            "merged_by": names(distinct == Drawing.MERGED),
        }


def objects_table(columns: dict[str, Array], index: pd.Index[int] | pd.MultiIndex) -> pd.DataFrame:
    """Return the table `.objects`, from the columns that `Objects.as_columns` gives."""
    whole_or_missing = [name for name in columns if name in ("class", "label") or name.startswith("position")]
    return pd.DataFrame(columns | {name: pd.array(columns[name], "Int64") for name in whole_or_missing}, index)


def corpus_objects_table(by_image: Mapping[str, dict[str, Array]], n_axes: int) -> pd.DataFrame:
    """Return one table of many images' objects. An image with under `n_axes` axes lacks some positions."""
    no_objects = Objects.from_matrix(np.empty((0, 4 + n_axes), np.int64), 1).as_columns([""], "classes", 1.0)
    parts, counts = list(by_image.values()), [len(columns["kept"]) for columns in by_image.values()]
    columns = {
        name: np.concatenate(
            [part.get(name, np.full(n, None)) for part, n in zip(parts, counts, strict=True)] or [empty]
        )
        for name, empty in no_objects.items()
    }
    image = np.array(list(by_image), object).repeat(counts)
    number = np.concatenate([np.arange(n) for n in (0, *counts)])
    return objects_table(columns, pd.MultiIndex.from_arrays([image, number], names=["image", "object"]))


class Matches(NamedTuple):
    """The objects, with the experts in the order of the atoms' columns, and how the experts' groups relate to them.

    `voted_out_of_group` is the row of `objects` for each group that is an extra, and otherwise NO_OBJECT. Of the
    consensus's objects that an expert drew, `own_size` has the size as drawn, and `kept_size` as kept.
    """

    objects: Objects
    voted_out_of_group: Ints
    n_extras: Floats
    n_mergers: Floats
    own_size: Floats
    kept_size: Floats


def class_objects(cells: Cells, votes: ClassVotes, atom_of_cell: Ints) -> Atoms:
    """Return a table with a row for each cell, whose groups are the connected pieces of each expert's classes."""
    labels = votes.labels[atom_of_cell]
    groups, piece_classes = np.empty(labels.shape, np.int32, order="F"), []
    n_groups = 0
    for column, given in enumerate(np.ascontiguousarray(labels.T)):
        piece, n_pieces = connected_pieces(cells, given)
        groups[:, column] = np.where(given == NO_VOTE, NO_VOTE, n_groups + piece)
        piece_classes.append(np.empty(n_pieces, np.int64))
        piece_classes[-1][piece] = given
        n_groups += n_pieces
    label = np.concatenate(piece_classes)
    group_column = np.repeat(np.arange(labels.shape[1]), list(map(len, piece_classes)))
    values = np.append(votes.values, 0)[label]
    groups = np.ascontiguousarray(groups)  # filled column by column, but read row by row
    return Atoms(groups, cells.area, values, group_column, votes.is_marked(label), votes.atoms.expert_of_column)


def match_objects(drawn: Atoms, position_sums: Floats, kept: Ints, kept_label: Ints, by_class: bool) -> Matches:
    """Link the experts' objects, which are the foreground groups of `drawn`, to those of the consensus.

    `kept` has the consensus's object for each row of `drawn`, or NO_OBJECT, and `position_sums` the summed indices of
    the row's pixels. `by_class` links only objects whose value is the consensus's `kept_label`.
    """
    n_experts, n_kept = drawn.n_experts, len(kept_label)
    kept_object, group, shared = drawn.overlaps_with(kept + 1)  # so that NO_OBJECT is 0
    group_size = group_sums(group, shared, drawn.n_groups)
    in_object = kept_object > 0
    kept_object, group, shared = kept_object[in_object] - 1, group[in_object], shared[in_object]
    object_and_expert = kept_object * n_experts + drawn.group_column[group]

    def sum_by_object_and_expert(values: Array) -> Floats:
        return group_sums(object_and_expert, values, n_kept * n_experts)

    seen = sum_by_object_and_expert(shared)
    shared = shared * drawn.is_foreground[group]
    if by_class:
        shared = shared * (drawn.group_value[group] == kept_label[kept_object])
    entry = np.arange(len(shared))
    is_mutual_best = (group_argmax(group, shared, drawn.n_groups)[group] == entry) & (
        group_argmax(object_and_expert, shared, len(seen))[object_and_expert] == entry
    )
    is_inside, holds_most = 2 * shared >= group_size[group], 2 * shared >= seen[object_and_expert]
    is_linked = (shared > 0) & (is_inside | holds_most | is_mutual_best)
    is_drawn = (seen > 0) & (sum_by_object_and_expert(shared * is_linked) >= MIN_SHARE_COVERED * seen)
    is_linked &= is_drawn[object_and_expert]
    is_merger = group_sums(group, holds_most, drawn.n_groups) > 1

    pixels, position = _measure(kept[kept >= 0], np.flatnonzero(kept >= 0), drawn.sizes, position_sums, n_kept)
    drawings = np.where(2 * seen >= pixels.repeat(n_experts), Drawing.NOT_DRAWN, Drawing.UNSEEN)
    drawings[is_drawn] = Drawing.DRAWN
    is_piece = is_inside & (shared >= MIN_SHARE_COVERED * seen[object_and_expert])
    drawings[sum_by_object_and_expert(is_piece) > 1] = Drawing.SPLIT
    drawings[object_and_expert[holds_most & is_merger[group]]] = Drawing.MERGED
    in_consensus = Objects(
        kept_label, np.ones(n_kept, bool), pixels.astype(np.int64), position, drawings.reshape(n_kept, n_experts)
    )

    has_link = group_sums(group, is_linked, drawn.n_groups) > 0
    is_extra = drawn.is_foreground & ~has_link & (group_size > 0)
    voted_out, voted_out_of_group = _group_extras(drawn, position_sums, is_extra, group_size, by_class)
    return Matches(
        objects=Objects(*map(np.concatenate, zip(in_consensus, voted_out, strict=True))),
        voted_out_of_group=np.where(is_extra, n_kept + voted_out_of_group, NO_OBJECT),
        n_extras=group_sums(drawn.group_column, is_extra, n_experts),
        n_mergers=group_sums(drawn.group_column, is_merger, n_experts),
        own_size=group_sums(drawn.group_column, group_size * has_link, n_experts),
        kept_size=(seen * is_drawn).reshape(n_kept, n_experts).sum(axis=0),
    )


def _measure(owner: Ints, row: Ints, sizes: Floats, position_sums: Floats, n_owners: int) -> tuple[Floats, Ints]:
    """Return each object's size in pixels and its centroid, where the object `owner[i]` has the pixels of `row[i]`."""
    pixels = group_sums(owner, sizes[row], n_owners)
    centroids = [safe_divide(group_sums(owner, sums[row], n_owners), pixels, 0.0) for sums in position_sums.T]
    return pixels, np.rint(np.column_stack(centroids)).astype(np.int64)


def _group_extras(
    drawn: Atoms, position_sums: Floats, is_extra: Bools, group_size: Floats, by_class: bool
) -> tuple[Objects, Ints]:
    """Join the extras that different experts drew in one place. Return these objects, and each extra group's object."""
    rows = np.flatnonzero(sum_over_votes(drawn.groups, is_extra))
    drawn, position_sums = drawn._replace(groups=drawn.groups[rows], sizes=drawn.sizes[rows]), position_sums[rows]
    is_extra_vote = np.append(is_extra, False)[drawn.groups]
    crowded = is_extra_vote.sum(axis=1) > 1
    object_of_group, n_objects = np.cumsum(is_extra) - 1, int(is_extra.sum())
    if crowded.any():
        extras = drawn._replace(
            groups=np.where(is_extra_vote, drawn.groups, NO_VOTE)[crowded], sizes=drawn.sizes[crowded]
        )
        ends = []
        for column in range(1, drawn.n_experts):
            first, second, shared = extras.overlaps(column, column + 1)
            are_one = shared >= MIN_IOU_OF_EXTRAS * (group_size[first] + group_size[second] - shared)
            if by_class:
                are_one &= drawn.group_value[first] == drawn.group_value[second]
            ends.append(object_of_group[np.column_stack([first, second])[are_one]])
        edges = np.concatenate(ends)
        joined, n_objects = components(n_objects, edges, np.ones(len(edges), bool))
        object_of_group = joined[object_of_group]

    row, column_of_vote = np.nonzero(is_extra_vote)
    group = drawn.groups[row, column_of_vote]
    owner = object_of_group[group]
    summed_pixels, position = _measure(owner, row, drawn.sizes, position_sums, n_objects)
    largest = group_argmax(owner, drawn.sizes[row], n_objects)
    drawings = np.where(drawn.groups[row[largest]] == NO_VOTE, Drawing.UNSEEN, Drawing.NOT_DRAWN)
    drawings[owner, column_of_vote] = Drawing.DRAWN
    pixels = np.rint(summed_pixels / (drawings == Drawing.DRAWN).sum(axis=1)).astype(np.int64)
    label = drawn.group_value[group[largest]] * by_class
    return Objects(label, np.zeros(n_objects, bool), pixels, position, drawings), object_of_group


def number_kept_objects(labels: Ints, is_object: Bools) -> tuple[Ints, Ints]:
    """Return each row's object, numbered from 0 or NO_OBJECT, and the first row of each object."""
    rows = np.flatnonzero(is_object)
    numbers, distinct = renumber(labels[rows])
    kept = np.full(len(labels), NO_OBJECT)
    kept[rows] = numbers
    return kept, rows[group_first_index(numbers, len(distinct))]
