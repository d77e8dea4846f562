"""Settling tied pixels by their signed distances to the experts' outlines.

An expert's signed distance at a pixel is how deep the pixel lies in a set that they drew, or minus how far it lies
outside. Where experts' summed distances change sign runs the outline between theirs (Rohlfing and Maurer, "Shape-based
averaging", IEEE Transactions on Image Processing 16, 2007).
"""

import math
from dataclasses import dataclass

import numpy as np

from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.segmentation.regions.distances import RunDistances
from consensus_dask.segmentation.regions.runs import Runs

# Distances count up to this many pixels of the finest axis. A longer reach puts the outline midway between outlines
# that lie further apart, but lets an expert who left out a whole part erase more of it, and costs time. Set on crowd
# workers' outlines: see docs/explanation/benchmarks.md.
MAX_DISTANCE_PIXELS = 32
TIE_TOLERANCE = 1e-9  # of the limit: sums this close are equal, so that the stated rule and not rounding decides


@dataclass(frozen=True)
class TieBreaker:
    """Gives each pixel a class, from a code that says how its cell stands.

    A code below `n_classes` is a class that is settled, or NO_VOTE. The code `n_classes + i` stands for tie i.

    Attributes
    ----------
    voters : (n_ties, n_experts) array
        The experts whose outlines count in each tie, in the order of `expert_of_column`.
    candidates : (n_ties, n_classes) array
        The classes, other than background, between which each tie is decided.
    may_be_background : (n_ties,) array
        Whether the votes for foreground and for background are tied too.
    """

    voters: Bools
    candidates: Bools
    may_be_background: Bools
    expert_of_column: Ints
    class_values: Ints
    background: int | None
    ignore: int | None
    spacing: tuple[float, ...]

    @property
    def limit(self) -> float:
        """The distance at which distances are clipped."""
        return MAX_DISTANCE_PIXELS * min(self.spacing)

    @property
    def reach(self) -> list[int]:
        """How many pixels away, along each axis, a mask can bear on a tie."""
        return [math.ceil(self.limit / step) for step in self.spacing]

    def __call__(self, runs: Runs, codes: Ints) -> Runs:
        """Return the runs with one more mask, which holds the classes. `codes` has an element for each run."""
        n_classes = len(self.class_values)
        tied_runs = np.flatnonzero(codes >= n_classes)
        tie, lengths = codes[tied_runs] - n_classes, runs.length[tied_runs]
        distances = RunDistances(runs, self.spacing, self.limit)
        masks = np.ascontiguousarray(runs.values.T[self.expert_of_column])
        has_vote = np.ones(masks.shape, bool) if self.ignore is None else masks != self.ignore

        def summed_distances(is_inside: Bools, is_asked: Bools) -> Floats:
            """Sum the voters' signed distances to a set, for each pixel of the tied runs that are asked about."""
            asked, n_pixels = tied_runs[is_asked], lengths[is_asked]
            sums = np.zeros(n_pixels.sum())
            for inside, votes, counts in zip(is_inside, has_vote, self.voters[tie[is_asked]].T, strict=True):
                for sign, targets in ((1, votes & ~inside), (-1, inside)):
                    on_this_side = counts & ~targets[asked]
                    if on_this_side.any():
                        sums[on_this_side.repeat(n_pixels)] += sign * distances.to(targets, asked[on_this_side])
            return sums

        tolerance = TIE_TOLERANCE * self.limit
        labels = self.candidates.argmax(axis=1)[tie].repeat(lengths)
        best_sums = np.full(len(labels), -np.inf)
        is_contested = (self.candidates.sum(axis=1) > 1)[:, None] & self.candidates
        for label in np.flatnonzero(is_contested.any(axis=0)):  # in rising order, so equal sums go to the lowest
            is_asked = is_contested[tie, label]
            sums = summed_distances(masks == self.class_values[label], is_asked)
            pixels = np.flatnonzero(is_asked.repeat(lengths))
            is_better = sums > best_sums[pixels] + tolerance
            labels[pixels[is_better]], best_sums[pixels[is_better]] = label, sums[is_better]
        if (is_asked := self.may_be_background[tie]).any():
            sums = summed_distances(has_vote & (masks != self.background), is_asked)
            outside = np.flatnonzero(is_asked.repeat(lengths))[sums < -tolerance]
            labels[outside] = np.flatnonzero(self.class_values == self.background)[0]
        return runs.with_mask(codes, tied_runs, labels)
