"""What `evaluate` measures on objects: any two sets of an image's objects, matched one to one at an IoU of one half."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from consensus_dask.core.grouping import contingency
from consensus_dask.core.types import Bools
from consensus_dask.objects.fuse import fuse_readings
from consensus_dask.objects.geometry.overlaps import find_overlaps, match_readings
from consensus_dask.objects.geometry.shapes import NO_CLASS, Form, Readings, concatenate, starts
from consensus_dask.objects.method.drawings import NOT_DRAWN
from consensus_dask.objects.scoring.sums import NO_CLASS_NAME, summed_by
from consensus_dask.objects.table import FusedObjects
from consensus_dask.options import Options
from consensus_dask.segmentation.scores.evaluation import (
    MAX_CONSENSUSES,
    ImageEvaluation,
    Measures,
    comparison_rows,
)
from consensus_dask.segmentation.scores.kappa import Ratings
from consensus_dask.segmentation.scores.masks import MaskPair
from consensus_dask.segmentation.scores.overlaps import OBJECT_SCORES, ObjectCounts


class SetComparison:
    """The matches between each two readings of an image, whether those are people's or consensuses."""

    def __init__(self, readings: Readings, radius: float | None) -> None:
        label, reading = readings.shapes.label, readings.reading
        overlaps = find_overlaps(readings, radius)
        self._names = [*map(str, readings.shapes.classes), NO_CLASS_NAME]
        is_match = match_readings(readings, overlaps)
        first, second, iou = overlaps.first[is_match], overlaps.second[is_match], overlaps.iou[is_match]
        # A shape without a class counts as that of its partner.
        keys = np.column_stack(
            [*np.sort([reading[first], reading[second]], axis=0), np.maximum(label[first], label[second])]
        )
        # For each two readings and each class: the summed IoU of their matches, and the number of those.
        self._matches = defaultdict[MaskPair, dict[int, list[float]]](dict)
        for (low, high, own), sums in zip(*(each.tolist() for each in summed_by(keys, iou[:, None])), strict=True):
            self._matches[low, high][own] = sums
        self._counts = defaultdict[int, dict[int, float]](dict)
        table = contingency(reading, label - NO_CLASS, np.ones(len(label)))
        for number, own, n_objects in zip(*(column.tolist() for column in table[:3]), strict=True):
            self._counts[number][own + NO_CLASS] = n_objects

    def counts(self, pair: MaskPair) -> ObjectCounts:
        """Return the counts of one reading against another."""
        matches = self._matches.get((min(pair), max(pair)), {}).values()
        n_own, n_other = (sum(self._counts[each].values()) for each in pair)
        return ObjectCounts(sum(n for _, n in matches), sum(iou for iou, _ in matches), n_own, n_other)

    def measures(self, pair: MaskPair) -> Measures:
        """Return the counts as `Measures`, with objects in the place of pixels too."""
        counts, matches = self.counts(pair), self._matches.get((min(pair), max(pair)), {})
        own, other = (self._counts[each] for each in pair)
        by_class = {}
        for label in own.keys() | other.keys():
            n_matched = matches.get(label, (0, 0))[1]
            sizes = (max(side.get(label, 0), n_matched) for side in (own, other))
            by_class[self._names[label]] = np.array([n_matched, *sizes, np.nan, np.nan])
        return Measures(np.array([counts.matches, counts.own, counts.other, *counts], float), by_class)

    def mean_scores(self, pairs: Sequence[MaskPair]) -> dict[str, float]:
        """Return each of the objects' scores, averaged over some pairs."""
        counts = list(map(self.counts, pairs))
        return {
            name: sum(map(score, counts)) / len(counts) if counts else np.nan for name, score in OBJECT_SCORES.items()
        }


def evaluate_readings(readings: Readings, experts: Sequence[str | None], options: Options) -> Iterator[ImageEvaluation]:
    """Yield the measures of each image.

    `experts` has each reading's expert, or None for a reference. An image's references come after its experts.
    """
    n_images, n_readings = readings.n_images, len(experts)
    is_reference = np.array([expert is None for expert in experts], bool)
    is_expert = ~is_reference & ~readings.is_correction
    first_reading = starts(np.bincount(readings.image, minlength=n_images))
    # The experts who share a turn are left out of the same consensus.
    turn = (np.arange(n_readings) - first_reading[readings.image]) % MAX_CONSENSUSES
    fused = fuse_readings(readings.only(~is_reference), options).objects
    of_others = [
        _fuse_some(readings, is_expert & (turn != each), options) for each in np.unique(turn[is_expert]).tolist()
    ]

    # Each consensus of each image becomes a reading too: first all images' own, and then those of each turn.
    consensuses = [(objects.consensus()[0], objects.image[objects.kept]) for objects in (fused, *of_others)]
    if options.radius is None:
        readings = readings.take_shapes(np.flatnonzero(readings.shapes.form != Form.POINT))
    every = Readings(
        concatenate([readings.shapes, *(shapes for shapes, _ in consensuses)]),
        np.concatenate(
            [readings.reading, *(n_readings + at * n_images + image for at, (_, image) in enumerate(consensuses))]
        ),
        np.concatenate([readings.image, np.tile(np.arange(n_images), len(consensuses))]),
        np.zeros(n_readings + len(consensuses) * n_images, bool),
        n_images,
    )
    comparison = SetComparison(every, options.radius)
    for image, ((first, stop), ratings) in enumerate(
        zip(pairwise(first_reading.tolist()), _ratings(fused), strict=True)
    ):
        own, references = ([at for at in range(first, stop) if is_it[at]] for is_it in (is_expert, is_reference))
        consensus = n_readings + image
        # Each expert is scored against the correction, or else against a consensus that they had no part in.
        targets = {at: consensus + (1 + int(turn[at])) * n_images for at in own if len(own) > 1}
        targets = dict.fromkeys(own, consensus) if readings.is_correction[stop - 1] else targets
        rows = comparison_rows({at: str(experts[at]) for at in own}, targets, references, consensus)
        means = {row: comparison.mean_scores(pairs) for row, pairs in rows.means.items()}
        with_others, with_reference = (Measures.by_row(comparison.measures, each) for each in rows[1:])
        yield ImageEvaluation(means, with_others, with_reference, ratings, None)


def _fuse_some(readings: Readings, is_voter: Bools, options: Options) -> FusedObjects:
    """Fuse some of the readings. No quorum is applied, since they may be too few to meet it."""
    return fuse_readings(readings.only(is_voter), replace(options, quorum=None)).objects


def _ratings(objects: FusedObjects) -> Iterator[Ratings]:
    """Yield each image's ratings. Each expert rates each object that anyone drew: with a class, or as absent."""
    names = ["", NO_CLASS_NAME, *map(str, objects.shapes.classes)]  # the first stands for absent
    slot_object = objects.slots()[0]
    given = np.where(objects.given == NO_CLASS, objects.shapes.label[slot_object], objects.given)
    table = contingency(slot_object, np.where(objects.drawing == NOT_DRAWN, 0, given + 2), np.ones(len(given)))
    image = objects.image[table.first]
    for first, stop in pairwise(image.searchsorted(np.arange(len(objects.n_experts) + 1)).tolist()):
        used, label = np.unique(table.second[first:stop], return_inverse=True)
        classes, n_raters = [names[each] for each in used.tolist()], objects.n_experts[image[first:stop]]
        yield Ratings.from_counts(classes, label, table.weight[first:stop], n_raters, np.ones(stop - first))
