"""Pooling the images' measures into an `Evaluation`."""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import safe_divide
from consensus_dask.core.types import Floats, Ints
from consensus_dask.segmentation.scores.evaluation import (
    ALL_EXPERTS,
    CONSENSUS,
    DISTANCES,
    OBJECT_SUMS,
    PIXEL_SUMS,
    REFERENCE,
    Evaluation,
    ImageEvaluation,
    Measures,
    mean_score_names,
)
from consensus_dask.segmentation.scores.kappa import Ratings
from consensus_dask.segmentation.scores.overlaps import OBJECT_SCORES, ObjectCounts, PixelCounts
from consensus_dask.segmentation.scores.pooling import PooledRatio


class _Rows:
    """A growing table of numbers, in which each row has an image's number, some keys, and some values."""

    def __init__(self, keys: list[str], values: list[str]) -> None:
        self._numbers_of = {name: dict[Any, int]() for name in keys}
        self._columns, self._cells = ["image", *keys, *values], array("d")

    def add(self, image: int, keys: tuple[Any, ...], values: list[float]) -> None:
        by_key = zip(self._numbers_of.values(), keys, strict=True)
        self._cells.extend([image, *(numbers.setdefault(key, len(numbers)) for numbers, key in by_key), *values])

    def frame(self, rank_of_image: Ints) -> pd.DataFrame:
        """Return the table with each image's rank for its number, and in that order."""
        cells: Floats = np.frombuffer(self._cells).reshape(-1, len(self._columns))
        rank = rank_of_image[cells[:, 0].astype(int)]
        table = pd.DataFrame(cells[np.argsort(rank, kind="stable")], columns=self._columns, copy=False)
        keys = {
            name: pd.Index(list(numbers)).take(table[name].to_numpy(int)) for name, numbers in self._numbers_of.items()
        }
        return table.assign(image=np.sort(rank), **keys)


class _MeasureRows:
    """The `Measures` of each image and row of a table of experts."""

    def __init__(self) -> None:
        self.overall = _Rows(["expert"], [*PIXEL_SUMS, *OBJECT_SUMS])
        self.by_class = _Rows(["expert", "class"], [*PIXEL_SUMS, *DISTANCES])

    def add(self, image: int, rows: Mapping[str | int, Measures], has_names: bool) -> None:
        for row, measures in rows.items():
            if has_names or row in (ALL_EXPERTS, CONSENSUS, REFERENCE):
                self.overall.add(image, (str(row),), measures.overall.tolist())
                for value, sums in measures.by_class.items():
                    self.by_class.add(image, (str(row), value), sums.tolist())


class EvaluationBuilder:
    """Keeps a few measures of each image and expert, and pools them at the end.

    Unless experts are `pooled` by name, the tables have only their common row.
    """

    def __init__(self, kind: str, pooled: bool) -> None:
        self._kind, self._pooled = kind, pooled
        self._names: list[str] = []  # of the images
        self._means = _Rows(["compared"], mean_score_names(kind))
        self._has_score: set[str] = set()  # the names of the scores that some image has
        self._with_others, self._with_reference = _MeasureRows(), _MeasureRows()
        self._ratings = Ratings()
        self._units: set[str] = set()

    def add(self, name: str, image: ImageEvaluation) -> None:
        """Take in one image's measures."""
        number = len(self._names)
        self._names.append(name)
        for row, scores in image.means.items():
            self._means.add(number, (row,), [scores.get(score, np.nan) for score in mean_score_names(self._kind)])
            self._has_score.update(scores)
        self._with_others.add(number, image.with_others, self._pooled)
        self._with_reference.add(number, image.with_reference, self._pooled)
        self._ratings.add(image.ratings)
        self._units.add(f"{image.unit or 'pixel'}s")

    def evaluation(self, failures: dict[str, str], method: str, stored_images: int, finished: bool) -> Evaluation:
        """Pool the images, in order of name, so that the result does not depend on which was finished first."""
        names, rank = np.unique(np.array(self._names, object), return_inverse=True)
        units = set(self._units)
        scores = self._means.frame(rank)
        scores = scores.assign(image=names[scores["image"]]).set_index(["image", "compared"])
        scores = scores[[name for name in scores if name in self._has_score or not self._names]]
        experts, classes, lead = self._tables(self._with_others, rank)
        reference_experts, reference_classes, _ = self._tables(self._with_reference, rank)
        if len(units) > 1:  # a mean of micrometres and pixels would be neither
            for table in (experts, classes, reference_experts, reference_classes):
                table[table.columns.intersection(DISTANCES)] = np.nan
        return Evaluation(
            means=scores.groupby("compared", sort=False).mean(),
            scores=scores,
            experts=experts,
            classes=classes,
            reference_experts=reference_experts,
            reference_classes=reference_classes,
            reference_lead=lead,
            fleiss_kappa=self._ratings.fleiss_kappa,
            krippendorff_alpha=self._ratings.krippendorff_alpha,
            unit=units.pop() if len(units) == 1 else None,
            failures=failures,
            kind=self._kind,
            method=method,
            stored_images=stored_images,
            finished=finished,
        )

    def _tables(
        self, rows: _MeasureRows, rank: Ints
    ) -> tuple[pd.DataFrame, pd.DataFrame, tuple[float, float, float] | None]:
        """Return the table of experts, that of their classes, and the reference's lead if it is among the rows."""
        special = [ALL_EXPERTS, CONSENSUS, REFERENCE]
        overall = rows.overall.frame(rank)
        by_class = rows.by_class.frame(rank)
        found = set(overall["expert"].unique())
        names = [*sorted(found - set(special)), *(row for row in special if row in found)]
        number = {name: index for index, name in enumerate(names)}
        for table in (overall, by_class):
            table["expert"] = pd.Index(names).get_indexer(pd.Index(table["expert"]))

        total = (overall["own"] + overall["other"]).to_numpy()
        dice = safe_divide(2 * overall["shared"].to_numpy(), total, 1.0)
        pooled = PooledRatio.of(
            dice, total, overall["expert"].to_numpy(int), overall["image"].to_numpy(int), len(names)
        )
        lead = None
        if REFERENCE in number and ALL_EXPERTS in number:
            n_named = number[ALL_EXPERTS]  # one careless expert would make the average easy to beat
            typical = pooled.middle_expert(n_named) if n_named else number[ALL_EXPERTS]
            difference, margin = (each[number[REFERENCE]].item() for each in pooled.differences_from(typical))
            lead = difference, max(difference - margin, -1.0), min(difference + margin, 1.0)
        experts = _experts_table(overall, pooled, by_class if self._kind == "classes" else None)
        classes = _classes_table(by_class).rename(index=dict(enumerate(names)), level="expert")
        if self._kind == "objects":  # they were counted in place of pixels, so their Dice is their F1
            experts = experts.rename(columns={"dice_low": "object_f1_low", "dice_high": "object_f1_high"})
            experts = experts[
                list(dict.fromkeys(["object_f1", "object_f1_low", "object_f1_high", *OBJECT_SCORES, "images"]))
            ]
            classes = classes[["dice", "images"]].rename(columns={"dice": "object_f1"})
        return experts.set_axis(pd.Index(names, name="expert")), classes, lead


def _experts_table(overall: pd.DataFrame, dice: PooledRatio, by_class: pd.DataFrame | None) -> pd.DataFrame:
    """Return a row for each expert's number, from a row for each of their images."""
    sums = overall.groupby("expert").sum()
    low, high = dice.interval()
    table = pd.DataFrame({"dice": dice.value, "dice_low": low, "dice_high": high})
    table["iou"] = [PixelCounts(*row).iou for row in sums[PIXEL_SUMS].to_numpy()]
    for name, score in OBJECT_SCORES.items():
        table[name] = [score(ObjectCounts(*row)) for row in sums[OBJECT_SUMS].to_numpy()]
    if by_class is not None:
        table[DISTANCES] = by_class.groupby("expert")[DISTANCES].mean().reindex(table.index)
    return table.assign(images=np.bincount(dice.expert))


def _classes_table(by_class: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each expert's number and class. Distances are means over the images where both masks have it."""
    groups = by_class.groupby(["expert", "class"])
    counts = [PixelCounts(*row) for row in groups[PIXEL_SUMS].sum().to_numpy()]
    table = groups[DISTANCES].mean().assign(dice=[each.dice for each in counts], iou=[each.iou for each in counts])
    return table[["dice", "iou", *DISTANCES]].assign(images=groups.size())
