"""The tables `.pairs` and `.class_scores` for objects. They are those of masks, with objects in place of pixels."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import distinct_rows, group_sums
from consensus_dask.core.types import Floats, Ints
from consensus_dask.objects.geometry.shapes import NO_CLASS
from consensus_dask.objects.scoring.experts import NOTHING, Scores
from consensus_dask.segmentation.scores.tables import CountSums, Key

NO_CLASS_NAME = "(no class)"


class ObjectSums:
    """Sums of readings' counts by expert, or with `by_image` by image and expert."""

    def __init__(self, by_image: bool = False) -> None:
        self._sums, self._number_of_class = CountSums(by_image), dict[Hashable, int]()

    def add(self, scores: Scores, keys: Sequence[Key], key_of_reading: Ints, classes: Sequence[Hashable]) -> None:
        """Add some readings' counts. A key is a tuple of the expert's name, after the image's if sums are by image."""
        known = self._number_of_class
        number = np.array([*(known.setdefault(name, len(known)) for name in classes), NOTHING, NO_CLASS])
        pairs, sums = summed_by(key_of_reading[scores.pairs[:, :2]], scores.pairs[:, 2:])
        for (first, second), counts in zip(pairs.tolist(), sums.tolist(), strict=True):
            self._sums.add_pair(keys[first] + keys[second][-1:], *counts)
        reading, true, given, times = scores.confusions.T
        rows, sums = summed_by(np.column_stack([key_of_reading[reading], number[true], number[given]]), times[:, None])
        for (key, *both), (amount, _) in zip(rows.tolist(), sums.tolist(), strict=True):
            self._sums.add_confusion((*keys[key], *both), amount)

    def pairs(self) -> pd.DataFrame:
        """Return a row for each two experts who met: their `agreement`, and the `images` and `objects` behind it."""
        return self._sums.pairs().rename(columns={"pixels": "objects"})

    def class_scores(self) -> pd.DataFrame:
        """Return a row for each expert and each class that they or the others' vote gave an object."""
        names = dict(enumerate(self._number_of_class)) | {NO_CLASS: NO_CLASS_NAME}
        table = (
            self._sums.class_scores(NOTHING)
            .drop(columns="iou")
            .rename(columns={"dice": "object_f1", "pixels": "objects"})
        )
        table["confused_with"] = pd.Series([names.get(each) for each in table["confused_with"]], table.index, object)
        table = table.astype({"objects": int}).rename(index=names, level="class")
        return table.sort_index(key=lambda level: level.astype(str) if level.name == "class" else level)


def summed_by(keys: Ints, values: Ints | Floats) -> tuple[Ints, Floats]:
    """Return the distinct rows of `keys`; and for each the sums of the columns of `values`, and its number of rows."""
    row, distinct = distinct_rows(keys)
    return distinct, np.column_stack([*(group_sums(row, column) for column in values.T), np.bincount(row)])
