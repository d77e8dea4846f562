"""Experts' scores over a corpus: pooled ratios, their intervals, who can be told apart, and the likeliest mistakes.

A ratio is pooled by summing its counts over the images and then dividing. That is the mean of its values, weighted by
its denominators. Intervals come from the jackknife, which leaves out each image in turn. Unlike the bootstrap it needs
no random numbers, and with Student's t it stays wide enough for a handful of images.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from consensus_dask.core.grouping import group_sums, safe_divide
from consensus_dask.core.types import Floats, Ints
from consensus_dask.core.words import listed

ERROR_RATE = 0.05  # of an interval, and of all comparisons between a corpus's experts together
MIN_DEGREES_OF_FREEDOM = 0.05  # below this, the t quantile is astronomical, and soon overflows
MIN_DIFFERENCE = 1e-9  # anything less is rounding
# A mask counts half if it and the others' vote have this share of the pixels that is usual in the corpus.
# A larger share lets misfiled small masks sink in the list, and a smaller one lets specks rise. It was not tuned.
SMALL_MASK_SHARE = 0.1
ABOVE, LEVEL, BELOW = "above", "level", "below"


class PooledRatio(NamedTuple):
    """A ratio for each of several experts, and how it changes when one of the expert's images is left out.

    Attributes
    ----------
    value, degrees_of_freedom : (n_experts,) arrays
        The pooled ratio; and one less than the effective number of images, since a few large ones may decide it.
    deviation : (n_rows,) array
        For each row of the input, what leaving it out does to its expert's ratio, scaled as the jackknife asks.
    expert, image : (n_rows,) arrays
        Whose each row is, and of which image.
    """

    value: Floats
    degrees_of_freedom: Floats
    deviation: Floats
    expert: Ints
    image: Ints

    @classmethod
    def of(cls, values: Floats, weights: Floats, expert: Ints, image: Ints, n_experts: int) -> PooledRatio:
        """Pool rows that each hold one expert's ratio on one image, with its denominator. NaN is left out."""
        known = ~np.isnan(values)
        values, weights, expert, image = values[known], weights[known], expert[known], image[known]
        weights = weights + (group_sums(expert, weights)[expert] == 0)  # one who saw only empty images has a plain mean
        total, n_rows = group_sums(expert, weights, n_experts), np.bincount(expert, minlength=n_experts)
        pooled = safe_divide(group_sums(expert, values * weights, n_experts), total, np.nan)
        deviation = safe_divide(weights * (pooled[expert] - values), total[expert] - weights, 0.0)
        n_effective = safe_divide(total**2, group_sums(expert, weights**2, n_experts), 0.0)
        return cls(pooled, n_effective - 1, deviation * np.sqrt(1 - 1 / n_rows[expert]), expert, image)

    def interval(self) -> tuple[Floats, Floats]:
        """Return the ends of each expert's 95% interval, within 0 and 1. With one image, it is all of that range."""
        margin = _margin(self._variance(), self.degrees_of_freedom, ERROR_RATE)
        return (self.value - margin).clip(0, 1), (self.value + margin).clip(0, 1)

    def differences_from(self, baseline: int, error_rate: float = ERROR_RATE) -> tuple[Floats, Floats]:
        """Return how far each expert lies above the `baseline` expert, and the margin of error of that.

        Images that are hard for both move both ratios alike, so they add little to the margin.
        """
        baseline_deviation = np.zeros(self.image.max(initial=0) + 1)
        baseline_deviation[self.image[self.expert == baseline]] = self.deviation[self.expert == baseline]
        covariance = group_sums(self.expert, self.deviation * baseline_deviation[self.image], len(self.value))
        variance = (self._variance() + self._variance()[baseline] - 2 * covariance).clip(0)
        degrees = np.minimum(self.degrees_of_freedom, self.degrees_of_freedom[baseline])
        return self.value - self.value[baseline], _margin(variance, degrees, error_rate) + MIN_DIFFERENCE

    def middle_expert(self, n_candidates: int) -> int:
        """Return a typical one of the first `n_candidates` experts, of whom some must have a row.

        The rows are ranked by their expert's ratio. Of the experts in the middle third, the one with most rows is
        taken, whose ratio is the best known.
        """
        experts = self.expert[self.expert < n_candidates]
        ranked = experts[np.lexsort((experts, self.value[experts]))]
        from_middle = np.abs(np.arange(len(ranked)) - len(ranked) // 2)
        near = ranked[np.argsort(from_middle, kind="stable")[: len(ranked) // 3 + 1]]
        return int(near[np.bincount(experts)[near].argmax()])

    def _variance(self) -> Floats:
        """Return the jackknife's variance of each expert's ratio."""
        return group_sums(self.expert, self.deviation**2, len(self.value))


def _margin(variance: Floats, degrees_of_freedom: Floats, error_rate: float) -> Floats:
    """Return the half width of Student's interval. It is infinite where in effect there is only one image."""
    has_spread = degrees_of_freedom > MIN_DEGREES_OF_FREEDOM
    margin = stdtrit(np.where(has_spread, degrees_of_freedom, 1), 1 - error_rate / 2) * np.sqrt(variance)
    return np.where(has_spread, margin, np.inf)


def describe_standings(standings: pd.Series[str]) -> str:
    """Say in plain words which experts a corpus tells apart, from the column `standing` of its experts' table."""

    def names(standing: str) -> list[str]:
        found: list[Hashable] = standings.index[standings == standing].tolist()
        return list(map(str, found))

    if not names(ABOVE) and not names(BELOW):
        return "These images can't tell the experts apart: the differences in reliability could be chance."
    sentences = [
        f"{words} than the middle expert: {listed(names(standing))}."
        for standing, words in ((ABOVE, "More reliable"), (BELOW, "Less reliable"))
        if names(standing)
    ]
    if len(names(LEVEL)) > 1:
        sentences.append(f"These images can't tell the rest from the middle: {listed(names(LEVEL))}.")
    return " ".join(sentences)


def find_standings(reliability: Floats, weights: Floats, expert: Ints, image: Ints, n_experts: int) -> list[str]:
    """Say of each expert whether they are ABOVE or BELOW the one in the middle, or LEVEL as far as can be told.

    The arrays have an element for each mask. Each mask is set against the others of its image, so it does not matter
    who got the hard images. Its lead over them shows an expert who is now and then far worse, and its rank among them
    one who is nearly always a little worse.
    """
    rank = np.asarray(pd.Series(reliability.round(9)).groupby(image).rank(), np.float64)
    importance = _importance(weights)
    leads, ranks = (
        PooledRatio.of(lead, importance, expert, image, n_experts)
        for lead in (reliability - _peers(reliability, image), (rank - _peers(rank, image)) / np.bincount(image)[image])
    )
    if not len(leads.expert):
        return [LEVEL] * n_experts
    middle = leads.middle_expert(n_experts)
    n_comparisons = 2 * max(len(np.unique(leads.expert)) - 1, 1)  # each other expert, by lead and by rank
    lead, lead_margin = leads.differences_from(middle, ERROR_RATE / n_comparisons)
    rank_lead, rank_margin = ranks.differences_from(middle, ERROR_RATE / n_comparisons)
    is_clear = (np.abs(lead) > lead_margin) | ((np.abs(rank_lead) > rank_margin) & (rank_lead * lead > 0))
    standings: list[str] = np.where(is_clear, np.where(lead > 0, ABOVE, BELOW), LEVEL).tolist()
    return standings


def rank_suspects(reliability: Floats, weights: Floats, usual: Floats, image: Ints) -> dict[str, Floats]:
    """Return the columns of `.suspects` for masks with this reliability, whose experts have the `usual` one.

    A mask is suspect as far as it falls short of both its expert's habit and the other masks of its image. So a slip
    comes before an expert who is always poor, and before an image that is hard for everyone.
    """
    peers = _peers(reliability, image)
    shortfall = np.where(np.isnan(peers), usual, (usual + peers) / 2) - reliability
    suspicion = shortfall * _importance(weights) + 0.0  # adding 0 turns −0 into 0
    return {"suspicion": suspicion, "reliability": reliability, "usual": usual, "peers": peers}


def _peers(reliability: Floats, image: Ints) -> Floats:
    """Return, for each mask, the mean reliability of the other masks of its image, or NaN if there are none."""
    is_known = ~np.isnan(reliability)
    known = np.where(is_known, reliability, 0)
    return safe_divide(group_sums(image, known)[image] - known, group_sums(image, is_known)[image] - is_known, np.nan)


def _importance(weights: Floats) -> Floats:
    """Return how much masks with these numbers of pixels count: nearly 1 for most, and little for specks."""
    small = SMALL_MASK_SHARE * np.median(weights[weights > 0]) if (weights > 0).any() else 1.0
    return weights / (weights + small)
