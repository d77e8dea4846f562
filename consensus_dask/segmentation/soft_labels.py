"""Soft labels: for each class, the share of the experts who gave it to each pixel.

An image for each class would take much room, so they are kept as one image of numbers and a small table.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import distinct_rows, safe_divide
from consensus_dask.core.types import Array, LazyOrArray
from consensus_dask.model.atoms import NO_VOTE


class VotePatterns(NamedTuple):
    """The votes on each pixel, without who cast them.

    Attributes
    ----------
    pattern : array in the masks' shape
        Each pixel's row of `votes`.
    votes : (n_patterns, n_experts) array
        The distinct sets of votes, each in rising order: a class's index, or NO_VOTE. Where classes overlap, a third
        axis has each expert's vote in each layer, and the order is that of the experts.
    """

    pattern: LazyOrArray
    votes: Array

    def share_of(self, class_index: int) -> LazyOrArray:
        """Return a float32 image of the share of those who saw each pixel that gave it a class; 0 where nobody did."""
        votes = self.votes.reshape(*self.votes.shape[:2], -1)
        shares = safe_divide(
            (votes == class_index).any(axis=2).sum(axis=1), (votes != NO_VOTE).any(axis=2).sum(axis=1), 0.0
        )
        look_up = shares.astype(np.float32).take
        if isinstance(self.pattern, np.ndarray):
            return look_up(self.pattern)
        return self.pattern.map_blocks(look_up, meta=np.empty((0,) * self.pattern.ndim, np.float32))


def find_vote_patterns(labels: Array) -> VotePatterns:
    """Return the patterns of `labels` (n_rows, n_experts). They have a `pattern` for each row, yet to be painted."""
    pattern, votes = distinct_rows(np.sort(labels, axis=1))
    return VotePatterns(pattern.astype(np.min_scalar_type(len(votes))), votes.astype(labels.dtype))
