"""The experts' scores on objects, for many images at once. Each is an F1 of the objects that match and agree in class.

Two experts are compared with each other directly. For reliability, an expert is compared with a vote of the *others*:
an object is there if most of them drew it, and has the class that most of them gave. The expert has found it if their
drawing matches at least half of the others'. People miss far more than they invent, so what the expert drew is also
there if a third of the others did, while leaving it out is no miss. Of tied classes, either is right. So what a
minority invents or leaves out does not count against the rest.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import distinct_rows, group_sums, safe_divide
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.fuse import Fused
from consensus_dask.objects.geometry.edges import areas_of
from consensus_dask.objects.geometry.overlaps import MATCH_IOU, match_readings
from consensus_dask.objects.geometry.shapes import NO_CLASS, Form, ranges, starts
from consensus_dask.objects.method.drawings import DRAWN, NO_SHAPE, NOT_DRAWN, SPLIT
from consensus_dask.segmentation.scores.experts import Score

NOTHING = -2  # in place of a class, on the side of a confusion that has no object
RATIOS = ("reliability", "fineness", "precision", "recall", "object_f1", "size_ratio")
SCORES = (*RATIOS, "misses", "extras", "splits", "mergers")


class Scores(NamedTuple):
    """The scores of the experts' readings, which are numbered through all images, and the counts behind them.

    Attributes
    ----------
    values, weights : (n_readings, n_scores) and (n_readings, n_ratios) arrays
        The SCORES, and the denominators of the RATIOS, by which they are pooled.
    size_sums : (n_readings, 3) array
        The number of kept objects, the summed logarithms of their sizes, and the same of those that were missed.
    pairs : (n_pairs, 4) array
        Each two readings of an image, twice the number of their objects that match, and the number that both have.
    confusions : (n_confusions, 4) array
        A reading, the class that the others vote for, the class that it gives, and how often. Either may be NOTHING.
    dispute : (n_images,) array
        One minus the mean F1 of the image's pairs.
    """

    values: Floats
    weights: Floats
    size_sums: Floats
    pairs: Ints
    confusions: Ints
    dispute: Floats

    def of_image(self, image: int, readings: range) -> Scores:
        """Return the scores of one image, which has these readings."""
        first, own = readings.start, slice(readings.start, readings.stop)
        pairs, confusions = (
            rows[(first <= rows[:, 0]) & (rows[:, 0] < own.stop)] for rows in (self.pairs, self.confusions)
        )
        pairs[:, :2] -= first
        confusions[:, 0] -= first
        return Scores(
            self.values[own], self.weights[own], self.size_sums[own], pairs, confusions, self.dispute[[image]]
        )


def score_readings(fused: Fused) -> Scores:
    """Score every reading but the corrections, against which the others of their images are measured."""
    objects, readings, drawings = fused.objects, fused.readings, fused.drawings
    slot_object, slot_reading, _ = objects.slots()
    n_readings = int(objects.n_experts.sum())
    image = readings.image[~readings.is_correction]
    is_corrected = np.bincount(readings.image[readings.is_correction], minlength=readings.n_images) > 0
    # A correction's shapes get the number after the last reading, and are cut off from every sum.
    reading = np.where(readings.is_correction, n_readings, np.cumsum(~readings.is_correction) - 1)[readings.reading]

    def by_reading(values: Floats | Bools, owner: Ints = slot_reading) -> Floats:
        return group_sums(owner, values, n_readings + 1)[:n_readings]

    pairs = _count_pairs(fused, reading, image)
    f1 = safe_divide(pairs[:, 2], pairs[:, 3], 1.0)
    n_met = objects.n_experts[image] - 1
    ends = pairs[:, :2].ravel()
    mean_f1 = safe_divide(by_reading(f1.repeat(2), ends), n_met, np.nan)
    summed_f1, n_pairs = (group_sums(image[pairs[:, 0]], each, readings.n_images) for each in (f1, np.ones(len(f1))))

    confusions = _confusions(fused, is_corrected, slot_object, slot_reading)
    whose, true, given, times = confusions.T
    n_hits, n_true, n_given = (
        by_reading(times * is_in, whose) for is_in in (true == given, true > NOTHING, given > NOTHING)
    )
    is_compared = (n_met > 0) | is_corrected[image]

    shapes = readings.shapes
    size = areas_of(objects.shapes.outlines)[slot_object]
    log_size = np.log(size + (size == 0))
    is_kept = objects.kept[slot_object]
    is_missed = is_kept & (drawings.drawing == NOT_DRAWN)
    own_form, own_size = (np.append(each, 0)[drawings.member] for each in (shapes.form, areas_of(shapes.outlines)))
    is_comparable = (own_form > Form.BOX) == (objects.shapes.form[slot_object] > Form.BOX)
    is_sized = is_kept & (drawings.drawing == DRAWN) & (drawings.member != NO_SHAPE) & is_comparable
    kept_size = by_reading(size * is_sized)
    is_extra = ~(objects.kept[fused.object_of] | drawings.is_merger | drawings.is_piece)
    scores = {
        "reliability": Score.of(2 * n_hits, n_true + n_given, is_compared),
        "fineness": Score(
            np.where(is_compared, safe_divide(n_given - n_true, n_true + n_given, 0.0), np.nan), n_true + n_given
        ),
        "precision": Score.of(n_hits, n_given, is_compared),
        "recall": Score.of(n_hits, n_true, is_compared),
        "object_f1": Score(mean_f1, by_reading(pairs[:, 3].repeat(2).astype(float), ends)),
        "size_ratio": Score(safe_divide(by_reading(own_size * is_sized), kept_size, np.nan), kept_size),
        "misses": Score(by_reading(is_missed)),
        "extras": Score(by_reading(is_extra, reading)),
        "splits": Score(by_reading(drawings.drawing == SPLIT)),
        "mergers": Score(by_reading(drawings.is_merger, reading)),
    }
    return Scores(
        values=np.column_stack([scores[name].value for name in SCORES]),
        weights=np.array([scores[name].weight for name in RATIOS]).T,
        size_sums=np.column_stack([by_reading(each) for each in (is_kept, log_size * is_kept, log_size * is_missed)]),
        pairs=pairs,
        confusions=confusions,
        dispute=1 - safe_divide(summed_f1, n_pairs, np.nan),
    )


def _count_pairs(fused: Fused, reading: Ints, image: Ints) -> Ints:
    """Return `Scores.pairs`. `reading` has each shape's reading, and `image` each reading's image."""
    own = np.arange(len(image))
    second, first_pair = ranges(own + 1, starts(fused.objects.n_experts)[image + 1])
    first = own.repeat(np.diff(first_pair))
    is_match = match_readings(fused.readings, fused.overlaps)
    low, high = np.sort([reading[fused.overlaps.first[is_match]], reading[fused.overlaps.second[is_match]]], axis=0)
    pair = (first_pair[low] + high - low - 1)[high < len(image)]
    n_shapes = np.bincount(reading, minlength=len(image))
    return np.column_stack(
        [first, second, 2 * np.bincount(pair, minlength=len(first)), n_shapes[first] + n_shapes[second]]
    )


def _confusions(fused: Fused, is_corrected: Bools, slot_object: Ints, slot_reading: Ints) -> Ints:
    """Return `Scores.confusions`, from each expert's drawing of each object beside the vote of the others."""
    objects, overlaps, object_of, vote = fused.objects, fused.overlaps, fused.object_of, fused.classes
    member, image = fused.drawings.member, objects.image[slot_object]
    has_drawn = member != NO_SHAPE
    by_curator = is_corrected[image]
    is_voter = fused.readings.is_correction[fused.readings.reading] | ~is_corrected[objects.image[object_of]]
    n_drew = group_sums(object_of, is_voter, len(objects.kept))[slot_object] - (has_drawn & ~by_curator)
    n_looked = np.where(by_curator, 1, objects.n_experts[image] - 1)

    is_close = (object_of[overlaps.first] == object_of[overlaps.second]) & (overlaps.iou >= MATCH_IOU)
    n_close = np.zeros(len(object_of) + 1)
    for own, other in (overlaps[:2], overlaps[1::-1]):
        n_close += group_sums(own, is_close & is_voter[other], len(n_close))
    is_placed = (n_drew > 0) & (2 * n_close[member] >= n_drew)
    is_there = (2 * n_drew > n_looked) | ((3 * n_drew >= n_looked) & ((has_drawn & (n_drew > 1)) | is_placed))

    given = np.append(fused.readings.shapes.label, NO_CLASS)[member]
    true = vote.label[slot_object]
    true = np.where((given == true) & vote.is_tied[slot_object], vote.runner_up[slot_object], true)
    is_found = is_there & is_placed
    given = np.where(is_found & (given == NO_CLASS), true, given)
    true = np.where(is_found & (true == NO_CLASS), given, true)
    nothing = np.full(len(true), NOTHING)
    is_compared = n_looked > 0
    rows = np.concatenate(
        [
            np.column_stack([slot_reading, true, np.where(is_found, given, NOTHING)])[is_there],
            np.column_stack([slot_reading, nothing, given])[has_drawn & ~is_found & is_compared],
        ]
    )
    row, distinct = distinct_rows(rows)
    return np.column_stack([distinct, np.bincount(row)])
