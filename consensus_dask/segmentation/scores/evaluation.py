"""`Evaluation`, what `evaluate` returns, and the measures of each image that it is pooled from."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.types import Floats
from consensus_dask.segmentation.scores.kappa import Ratings
from consensus_dask.segmentation.scores.masks import Comparison, MaskPair
from consensus_dask.segmentation.scores.overlaps import OBJECT_SCORES
from consensus_dask.segmentation.scores.surfaces import SurfaceDistances

# The rows that stand beside the experts' names.
REFERENCE, CONSENSUS, ALL_EXPERTS = "(reference)", "(consensus)", "(experts)"
PIXEL_SUMS = ["shared", "own", "other"]
OBJECT_SUMS = ["matches", "summed_iou", "own_objects", "other_objects"]
DISTANCES = list(SurfaceDistances._fields)
# An image is fused again without each of its experts. With more than this many, several are left out at a time, which
# bounds the time, while each consensus still has nine tenths of the experts.
MAX_CONSENSUSES = 10


def mean_score_names(kind: str) -> list[str]:
    """Return the columns of `Evaluation.means` for a kind of mask."""
    if kind == "objects":
        return list(OBJECT_SCORES)
    return ["pri", "voi", "gce", "bde", "dice" if kind == "classes" else "object_f1"]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well a store's consensus and its experts agree with each other, and with a reference.

    Attributes
    ----------
    means : DataFrame
        A row for the `consensus`, and one for the experts' `pairs` or, against a reference, the `experts`. A column a
        score, averaged within each image and then over the images.
    scores : DataFrame
        The same rows for each image.
    experts : DataFrame
        A row for each expert against the consensus of the others, pooled over the images: Dice with a 95% interval,
        IoU, the objects' scores and the surface distances. The row "(experts)" pools them all, and "(reference)" has
        the reference against the same consensuses. Where an image has a correction, that stands for the consensus.
    classes : DataFrame
        The same rows for each class, with Dice, IoU and the surface distances. It is empty for segments. For objects,
        this table and the one before have only the objects' scores, with F1 in the place of Dice.
    reference_experts, reference_classes : DataFrame
        Those two tables against the reference, with a row "(consensus)". Without a reference they are empty.
    reference_lead : tuple of float, or None
        By how much Dice the reference is closer to the others' consensus than the middle expert is, and the ends of
        the 95% interval of that. This says whether a model's masks are as good as a person's.
    fleiss_kappa, krippendorff_alpha : float
        The experts' agreement beyond chance, over all pixels; for segments, on what is foreground; for objects, on
        the class that each expert gave each object, if any.
    unit : str or None
        That of the surface distances. It is None, and they are missing, if the images differ in their units.
    failures : dict
        The cause for each image that could not be scored.
    kind, method : str
        What was fused, and the method that made the consensus.
    stored_images : int
        The number of finished images in the store, of which a reference may cover only some.
    finished : bool
        Whether the run that made the store came to its end.
    """

    means: pd.DataFrame
    scores: pd.DataFrame
    experts: pd.DataFrame
    classes: pd.DataFrame
    reference_experts: pd.DataFrame
    reference_classes: pd.DataFrame
    reference_lead: tuple[float, float, float] | None
    fleiss_kappa: float
    krippendorff_alpha: float
    unit: str | None
    failures: dict[str, str]
    kind: str
    method: str
    stored_images: int
    finished: bool

    @property
    def images(self) -> int:
        """The number of images that were scored."""
        return len(self.scores.index.unique("image"))

    def __repr__(self) -> str:
        return f"Means over {self.images:,} images, {len(self.failures):,} failed\n{self.means.round(4).to_string()}"


class Measures(NamedTuple):
    """One mask against another, or the mean of several such comparisons.

    `overall` has PIXEL_SUMS and OBJECT_SUMS, and `by_class` PIXEL_SUMS and DISTANCES for each class's value.
    """

    overall: Floats
    by_class: dict[Any, Floats]

    @classmethod
    def of_each(
        cls, comparison: Comparison, rows: Mapping[str | int, Sequence[MaskPair]], has_surfaces: bool
    ) -> dict[str | int, Measures]:
        """Return each row's mean measures over its pairs of masks, and those of all experts together."""
        return cls.by_row(partial(cls._of_pair, comparison, has_surfaces), rows)

    @classmethod
    def by_row(
        cls, measure_pair: Callable[[MaskPair], Measures | None], rows: Mapping[str | int, Sequence[MaskPair]]
    ) -> dict[str | int, Measures]:
        """Return each row's mean of `measure_pair` over its pairs, and a row for all experts together."""
        measure = cache(measure_pair)
        of_experts = [pair for row, pairs in rows.items() if row not in (REFERENCE, CONSENSUS) for pair in pairs]
        found = {
            row: list(filter(None, map(measure, pairs))) for row, pairs in {**rows, ALL_EXPERTS: of_experts}.items()
        }
        return {row: cls._mean(measures) for row, measures in found.items() if measures}

    @classmethod
    def _of_pair(cls, comparison: Comparison, has_surfaces: bool, pair: MaskPair) -> Measures | None:
        """Measure two masks, or return None if no pixel was seen by both."""
        if (overlap := comparison.overlap(pair)) is None:
            return None
        distances = comparison.distances(pair) if has_surfaces else {}
        by_class = {
            value: np.array([*counts, *distances.get(value, (np.nan, np.nan))])
            for value, counts in overlap.classes.items()
        }
        return cls(np.array([*overlap.pixels, *overlap.objects], float), by_class)

    @classmethod
    def _mean(cls, several: Sequence[Measures]) -> Measures:
        """Average several measures. A class that one lacks counts there with no pixels, and with no distances."""
        by_class = {}
        for value in {value for measures in several for value in measures.by_class}:
            rows = np.array([measures.by_class[value] for measures in several if value in measures.by_class])
            counts, distances = np.hsplit(rows, [len(PIXEL_SUMS)])
            distances = distances[~np.isnan(distances[:, 0])]
            by_class[value] = np.r_[counts.sum(0) / len(several), distances.mean(0) if len(distances) else [np.nan] * 2]
        return cls(np.mean([measures.overall for measures in several], axis=0), by_class)


class ComparisonRows(NamedTuple):
    """Which two of an image's masks are compared for each row of `means`, and of the two tables of experts."""

    means: dict[str, list[MaskPair]]
    with_others: dict[str | int, list[MaskPair]]
    with_reference: dict[str | int, list[MaskPair]]


def comparison_rows(
    experts: Mapping[int, str | int], targets: Mapping[int, int], references: Sequence[int], consensus: int
) -> ComparisonRows:
    """Return the pairs of masks to compare for each row of the tables.

    Masks are given by their positions. `targets` maps each expert's mask to the one that it is scored against.
    """
    with_others: dict[str | int, list[MaskPair]] = {experts[at]: [(at, target)] for at, target in targets.items()}
    if not references:
        means = {"pairs": [*combinations(experts, 2)], "consensus": [*product([consensus], experts)]}
        return ComparisonRows(means, with_others, {})
    means = {"experts": [*product(experts, references)], "consensus": [*product([consensus], references)]}
    with_reference = {name: [*product([at], references)] for at, name in experts.items()}
    with_others[REFERENCE] = [*product(references, targets.values())]
    return ComparisonRows(means, with_others, with_reference | {CONSENSUS: means["consensus"]})


class ImageEvaluation(NamedTuple):
    """All that is measured on one image. `unit` is that of its pixel size, if it has one."""

    means: dict[str, dict[str, float]]
    with_others: dict[str | int, Measures]
    with_reference: dict[str | int, Measures]
    ratings: Ratings
    unit: str | None

    @classmethod
    def of_layers(cls, layers: Sequence[ImageEvaluation]) -> ImageEvaluation:
        """Join what was measured on each layer of an image: counts are summed, and the `means` averaged."""
        if len(layers) == 1:
            return layers[0]

        def summed(tables: list[dict[str | int, Measures]]) -> dict[str | int, Measures]:
            rows = {row: [table[row] for table in tables if row in table] for table in tables for row in table}
            return {
                row: Measures(
                    np.sum([each.overall for each in parts], axis=0), dict(ChainMap(*(each.by_class for each in parts)))
                )
                for row, parts in rows.items()
            }

        ratings = Ratings()
        for layer in layers:
            ratings.add(layer.ratings)
        means = {row: dict(pd.DataFrame([each.means[row] for each in layers]).mean()) for row in layers[0].means}
        with_others, with_reference = [each.with_others for each in layers], [each.with_reference for each in layers]
        return cls(means, summed(with_others), summed(with_reference), ratings, layers[0].unit)
