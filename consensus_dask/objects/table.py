"""The fused objects of some images, as they are stored; and as the table `.objects`."""

import json
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from consensus_dask.core.grouping import label_rows
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.objects.geometry.edges import areas_of
from consensus_dask.objects.geometry.shapes import (
    NO_ATTRIBUTES,
    NO_CLASS,
    Form,
    Shapes,
    are_alike,
    mix,
    ranges,
    starts,
)
from consensus_dask.objects.items import Entry
from consensus_dask.objects.method.drawings import DRAWN, MERGED, NOT_DRAWN, SPLIT

FORM_NAMES = np.array([form.name.lower().replace("_", " ") for form in Form], object)
COLUMNS = (
    *("votes", "kept", "class", "label", "agreement", "iou", "class_tied", "other_classes"),
    *("form", "x", "y", "width", "height", "plane", "size", "attributes"),
    *("drawn_by", "missed_by", "split_by", "merged_by"),
)
# The columns by type, in the order in which `FusedObjects.table` makes them.
COLUMNS_BY_TYPE = (
    ("votes", "plane", "label"),
    ("kept", "class_tied"),
    ("x", "y", "width", "height", "size", "agreement", "iou"),
    ("drawn_by", "missed_by", "split_by", "merged_by", "other_classes", "class", "form", "attributes"),
)
# For each column of experts, a table for `bytes.translate` that is true for the drawings that it names.
DRAWINGS_BY_COLUMN = [
    bytes(drawing in named for drawing in range(256))
    for named in ((DRAWN, SPLIT, MERGED), (NOT_DRAWN,), (SPLIT,), (MERGED,))
]


class FusedObjects(NamedTuple):
    """A row for each object that any expert drew, by image, and there those that most experts drew first.

    Attributes
    ----------
    shapes : Shapes
        Each object's merged shape, class and attributes.
    image, kept, is_tied : (n_objects,) arrays
        Its image, whether it is in the consensus, and whether another class had as many votes.
    iou : (n_objects,) array
        The mean IoU of each two of its drawings, or NaN if it has only one.
    drawing, given : (n_slots,) arrays
        For each object in turn, what each expert of its image made of it (a `Drawing`), and which class they gave.
    n_experts : (n_images,) array
        How many experts read each image. Their readings are numbered through all images.
    """

    shapes: Shapes
    image: Ints
    kept: Bools
    is_tied: Bools
    iou: Floats
    drawing: Ints
    given: Ints
    n_experts: Ints

    def slots(self) -> tuple[Ints, Ints, Ints]:
        """Return each slot's object and reading, and where each object's slots start."""
        first_reading, n_slots = starts(self.n_experts)[self.image], self.n_experts[self.image]
        reading, start = ranges(first_reading, first_reading + n_slots)
        return np.arange(len(n_slots)).repeat(n_slots), reading, start

    def tally(self, expert_of_reading: Ints | None = None) -> Tally:
        """Count the votes on each object. Only the `pattern` depends on who the readings' experts are."""
        experts = np.arange(self.n_experts.sum()) if expert_of_reading is None else expert_of_reading
        return _tally(self.image, self.kept, self.shapes.label, self.drawing, self.given, self.n_experts, experts)

    def consensus(self) -> tuple[Shapes, Floats]:
        """Return the kept objects' shapes, and a row for each with its votes and its agreement."""
        rows, tally = np.flatnonzero(self.kept), self.tally()
        return self.shapes.take(rows), np.array([tally.votes[rows], tally.agreement[rows]], float).T

    def of_image(self, image: int) -> FusedObjects:
        """Return the objects of one image."""
        rows = slice(*np.searchsorted(self.image, [image, image + 1]))
        first_slot = int(self.n_experts[self.image[: rows.start]].sum())
        slots = slice(first_slot, first_slot + (rows.stop - rows.start) * int(self.n_experts[image]))
        shapes, n_experts = self.shapes.take(np.arange(rows.start, rows.stop)), self.n_experts[image : image + 1]
        by_object = self.image[rows] * 0, self.kept[rows], self.is_tied[rows], self.iou[rows]
        return FusedObjects(shapes, *by_object, self.drawing[slots], self.given[slots], n_experts)

    def numbers(self) -> Ints:
        """Return each object's number within its image, from 0."""
        return np.arange(len(self.image)) - self.image.searchsorted(self.image)

    def table(self, experts: Sequence[Hashable], expert_of_reading: Ints, index: pd.Index[Any]) -> pd.DataFrame:
        """Return the table `.objects`.

        It is made from blocks, since pandas takes longer to sort a few columns by type than an image takes to fuse.
        """
        shapes, tally = self.shapes, self.tally(expert_of_reading)
        numbers = np.empty((7, shapes.count))
        numbers[:4], numbers[4] = shapes.bounds.T, areas_of(shapes.outlines)
        numbers[5], numbers[6] = tally.agreement, self.iou
        numbers[2:4] -= numbers[:2]
        others = np.empty((8, shapes.count), object)
        others[:5] = self._names(experts, expert_of_reading, tally).T
        others[5] = _as_objects([*shapes.classes, None])[shapes.label]
        others[6] = FORM_NAMES[shapes.form]
        attributes: list[Entry] = [{} if text == NO_ATTRIBUTES else json.loads(text) for text in shapes.attributes]
        others[7] = [attributes[each].copy() for each in shapes.attribute.tolist()]
        whole_numbers, flags = np.array([tally.votes, shapes.plane, tally.label]), np.array([self.kept, self.is_tied])
        columns, places = _layout()
        blocks = list(zip((whole_numbers, flags, numbers, others), places, strict=True))
        table: pd.DataFrame = create_dataframe_from_blocks(blocks, index, columns.view())
        return table

    def _names(self, experts: Sequence[Hashable], expert_of_reading: Ints, tally: Tally) -> Array:
        """Return a row an object with five tuples: who drew, missed, split and merged it, and its other classes."""
        # Objects far outnumber the distinct patterns of votes, so each pattern's tuples are made once.
        pattern, examples = label_rows(tally.pattern)
        names, classes = [experts[each] for each in expert_of_reading.tolist()], self.shapes.classes
        drawing = self.drawing.astype(np.uint8).tobytes()
        tuples: list[tuple[Hashable, ...]] = []
        for first, stop, reading, label, is_disputed in tally.slots[examples].tolist():
            who, made = names[reading : reading + stop - first], drawing[first:stop]
            if made.count(DRAWN) == len(made):  # as on most objects
                tuples += tuple(who), (), (), ()
            else:
                tuples += [tuple(compress(who, made.translate(chosen))) for chosen in DRAWINGS_BY_COLUMN]
            others = dict.fromkeys(self.given[first:stop].tolist()) if is_disputed else ()
            tuples.append(tuple(classes[each] for each in others if each not in (label, NO_CLASS)) if others else ())
        return _as_objects(tuples).reshape(-1, 5)[pattern]


class Tally(NamedTuple):
    """The votes on each object.

    Attributes
    ----------
    votes, agreement : (n_objects,) arrays
        How many experts drew it, and the share of all its image's experts who drew it with its class.
    label : (n_objects,) array
        Its number among its image's kept objects, from 1, or 0 if it is not kept.
    pattern : (n_objects, 1) array
        A hash of which expert made what of it.
    slots : (n_objects, 5) array
        Where its slots start and end, its first reading, its class, and whether anyone gave another.
    """

    votes: Ints
    agreement: Floats
    label: Ints
    pattern: Ints
    slots: Ints


@kernel
def _tally(image: Ints, kept: Bools, label: Ints, drawing: Ints, given: Ints, n_experts: Ints, expert: Ints) -> Tally:
    """Count the votes in one pass over the slots. `at` is the current image, and `reading` its first reading."""
    n_objects = len(image)
    slot, at, reading, n_kept = 0, 0, 0, 0
    votes = np.zeros(n_objects, np.int64)
    number = np.zeros(n_objects, np.int64)
    pattern = np.zeros((n_objects, 1), np.int64)
    tally = Tally(votes, np.zeros(n_objects), number, pattern, np.zeros((n_objects, 5), np.int64))
    for row in range(n_objects):
        while at < image[row]:
            at, reading, n_kept = at + 1, reading + n_experts[at], 0
        n_kept += kept[row]
        number[row] = n_kept * kept[row]
        n_agreeing = 0
        for column in range(n_experts[at]):
            agrees = are_alike(given[slot], label[row])
            votes[row] += drawing[slot] >= DRAWN
            n_agreeing += drawing[slot] >= DRAWN and agrees
            pattern[row, 0] += mix(mix(expert[reading + column], drawing[slot]), NO_CLASS if agrees else given[slot])
            slot += 1
        tally.agreement[row] = n_agreeing / n_experts[at]
        for field, value in enumerate(
            (slot - n_experts[at], slot, reading, label[row], np.int64(n_agreeing < votes[row]))
        ):
            tally.slots[row, field] = value
    return tally


def _as_objects(values: Sequence[object]) -> Array:
    """Return an array of Python objects, which NumPy does not unpack even if they are tuples."""
    return np.fromiter(values, object, len(values))


@lru_cache(1)
def _layout() -> tuple[pd.Index[str], list[Ints]]:
    """Return the index of the table's columns, and the places in it of each block's."""
    return pd.Index(COLUMNS), [np.array([COLUMNS.index(name) for name in names]) for names in COLUMNS_BY_TYPE]
