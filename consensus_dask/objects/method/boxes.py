"""One box from an object's drawings: a robust, weighted mean of each side.

    minimise  Σ_d w_d · √(1 + ((side − side_d) / (TOLERANCE · size))²)

over the drawings d. This is a mean of the sides that lie near each other, and a median where one strays (Charbonnier's
loss). The weight w_d is higher for an expert whose other boxes on this image are close to everyone else's.
"""

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.method.members import Members

# All were set on half of the public boxes: see docs/explanation/benchmarks.md.
TOLERANCE = 0.1  # as a share of the box's size: less acts as a median, which is noisy, and more lets a slip pull
REWEIGHTINGS = 2  # from the median; more change nothing that can be measured
WEIGHT_POWER = 4  # of 1 / (1 − an expert's mean IoU); a higher one leaves nearly all to the best expert
USUAL_IOU = 0.7  # which every expert is credited with for one object, so that a few lucky boxes count for little


@kernel
def precision_weights(reading: Ints, summed_iou: Floats, members: Members, is_kept: Bools) -> Floats:
    """Return each shape's weight, from how close its reading's drawings of kept objects are to the other drawings."""
    n_readings = reading.max() + 1 if len(reading) else 0
    closeness, n_objects = np.zeros(n_readings), np.zeros(n_readings)
    for number in range(len(is_kept)):
        own = members.shape[members.start[number] : members.start[number + 1]]
        if is_kept[number] and len(own) > 1:
            for row in own:
                closeness[reading[row]] += summed_iou[row] / (len(own) - 1)
                n_objects[reading[row]] += 1
    weights = np.empty(len(reading))
    for row in range(len(reading)):
        weights[row] = (1 - (closeness[reading[row]] + USUAL_IOU) / (n_objects[reading[row]] + 1)) ** -WEIGHT_POWER
    return weights


@kernel
def merge_boxes(bounds: Floats, weights: Floats, members: Members) -> Floats:
    """Return the merged bounds of each object's members."""
    merged, size = np.empty((len(members.start) - 1, 4)), np.empty(2)
    values, own_weights = np.empty(len(members.shape)), np.empty(len(members.shape))
    for number in range(len(merged)):
        own = members.shape[members.start[number] : members.start[number + 1]]
        for is_refining in (False, True):
            for side in range(4):
                for at in range(len(own)):
                    values[at], own_weights[at] = bounds[own[at], side], weights[own[at]]
                if is_refining:
                    merged[number, side] = robust_mean(
                        values[: len(own)], own_weights, merged[number, side], size[side % 2]
                    )
                else:
                    merged[number, side] = median_in_place(values[: len(own)])
            size[0], size[1] = merged[number, 2] - merged[number, 0], merged[number, 3] - merged[number, 1]
    return merged


@kernel
def median_in_place(values: Floats) -> float:
    """Return the median of a few values, which it sorts. numba's own takes seconds to compile."""
    for end in range(1, len(values)):
        value, at = values[end], end
        while at and values[at - 1] > value:
            values[at] = values[at - 1]
            at -= 1
        values[at] = value
    median: float = (values[(len(values) - 1) // 2] + values[len(values) // 2]) / 2
    return median


@kernel
def robust_mean(values: Floats, weights: Floats, median: float, size: float) -> float:
    """Return the value that minimises the loss, for an object of this size. Points have none, and get a plain mean."""
    mean = median
    for _ in range(REWEIGHTINGS):
        shift = total = 0.0
        for at in range(len(values)):
            weight = weights[at] / (1 + ((values[at] - mean) / (TOLERANCE * size)) ** 2) ** 0.5 if size else 1.0
            shift, total = shift + weight * (values[at] - mean), total + weight
        mean += shift / total
    return mean


def merge_rotated_boxes(corners: Floats, weights: Floats) -> Floats:
    """Return the four corners of one box from those of several, of shape (n_boxes, 4, 2), which all run clockwise."""
    turns = np.stack([np.roll(corners, -turn, axis=1) for turn in range(4)], axis=1)
    nearest = ((turns - corners[weights.argmax()]) ** 2).sum(axis=(2, 3)).argmin(axis=1)
    aligned = turns[np.arange(len(corners)), nearest]
    along, across = aligned[:, 1] - aligned[:, 0], aligned[:, 3] - aligned[:, 0]
    size = float(np.median(np.sqrt(np.hypot(*along.T) * np.hypot(*across.T))))
    # The centre and the two sides are merged, since merged corners would not make a parallelogram.
    columns = np.hstack([aligned.mean(axis=1), along, across]).T.copy()
    merged = [robust_mean(column, weights, median_in_place(column.copy()), size) for column in columns]
    centre, width, height = np.reshape(merged, (3, 2))
    # The corners keep their usual angle, which is not a right one where the image's proportions are unknown.
    height += width * (np.median((along * across).sum(axis=1)) - width @ height) / (width @ width)
    box: Floats = centre + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ np.array([width, height]) / 2
    return box
