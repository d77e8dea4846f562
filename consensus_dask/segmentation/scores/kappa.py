"""Agreement beyond chance among all experts at once, with each pixel as an item: Fleiss's κ and Krippendorff's α.

Both are 1 − observed disagreement / the disagreement expected by chance. κ gives each pixel the same weight, and α each
rating. Pixels that fewer than two experts saw are left out.

Fleiss, "Measuring nominal scale agreement among many raters", Psychological Bulletin 76, 1971.
Krippendorff, "Content analysis: an introduction to its methodology", 1980.
"""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from consensus_dask.core.grouping import group_sums
from consensus_dask.core.types import Floats, Ints
from consensus_dask.model.classes import ClassVotes


class Ratings:
    """For each class's value, four sums over pixels from which κ and α follow. Those of many images can be added."""

    def __init__(self) -> None:
        # Each image's four sums are kept, so that their order of arrival changes no rounding.
        self._sums = dict[Any, "array[float]"]()

    @classmethod
    def of(cls, votes: ClassVotes) -> Ratings:
        """Count the ratings of one image."""
        n_raters = votes.count_marks(votes.labels)[0][votes.candidate_atom]
        sizes = votes.atoms.sizes[votes.candidate_atom]
        return cls.from_counts(votes.values.tolist(), votes.candidate_class, votes.candidate_votes, n_raters, sizes)

    @classmethod
    def from_counts(
        cls, classes: Sequence[Any], label: Ints, n_alike: Floats, n_raters: Ints, sizes: Floats
    ) -> Ratings:
        """Sum rows in each of which `n_alike` of `n_raters` gave the class `classes[label]` to `sizes` items."""
        is_rated = n_raters > 1
        n_raters, n_alike = n_raters[is_rated], n_alike[is_rated]
        ratings = n_alike * sizes[is_rated]
        confirmed = ratings * (n_alike - 1) / (n_raters - 1)  # by another rater of the pixel, drawn at random
        terms = ratings, confirmed, ratings / n_raters, confirmed / n_raters
        sums = np.column_stack([group_sums(label[is_rated], term, len(classes)) for term in terms])
        counted = cls()
        counted._sums = {name: array("d", row) for name, row in zip(classes, sums, strict=True) if row.any()}
        return counted

    def add(self, other: Ratings) -> None:
        """Add another image's ratings to these."""
        for value, sums in other._sums.items():
            self._sums.setdefault(value, array("d")).extend(sums)

    @property
    def fleiss_kappa(self) -> float:
        """Fleiss's κ, or NaN if all pixels got one class."""
        _, _, pixels, confirmed = self._columns()
        return _beyond_chance(pixels, confirmed, n_drawn_from=pixels.sum())

    @property
    def krippendorff_alpha(self) -> float:
        """Krippendorff's α for nominal data, or NaN if all pixels got one class."""
        ratings, confirmed, _, _ = self._columns()
        return _beyond_chance(ratings, confirmed, n_drawn_from=ratings.sum() - 1)

    def _columns(self) -> Floats:
        """Return the four sums as rows, with a column for each class."""
        sums = [math.fsum(self._sums[value][at::4]) for value in sorted(self._sums) for at in range(4)]
        return np.array(sums).reshape(-1, 4).T


def _beyond_chance(given: Floats, confirmed: Floats, n_drawn_from: float) -> float:
    """Return 1 − observed / expected disagreement, from how often each class was given, and how often confirmed."""
    if np.count_nonzero(given) < 2:
        return math.nan
    expected = (given * (given.sum() - given)).sum() / n_drawn_from
    return float(1 - (given - confirmed).sum() / expected)
