"""Fineness based ensemble segmentation (FBES), as in section 3 of its paper (see docs/reference/papers.md).

Expert l splits a pair that belongs apart with probability θ0[l], and keeps one that belongs together with probability
θ1[l]. EM alternates between these, with the prior p, and the partition of the ultrapixels that maximises

    Σ (area[i] + area[j]) (log(p / (1 - p)) + Σ_l w[l, i, j])    over the neighbours (i, j) that it joins,

where w is log(θ1[l] / (1 - θ0[l])) if expert l keeps them together, and log((1 - θ1[l]) / θ0[l]) if l splits them.
The loop itself is in `model/em.py`.
"""

from consensus_dask.model import em
from consensus_dask.segmentation.methods import SegmentProblem, SegmentResult
from consensus_dask.solver import start_budget


def fuse(problem: SegmentProblem) -> SegmentResult:
    """Return the partition of the ultrapixels that EM finds with two error rates for each expert."""
    ultrapixels, options = problem.ultrapixels, problem.options
    weights = ultrapixels.pair_areas
    if options.prior is not None:  # a coarse prior merges objects with each other, never with the background
        is_background = problem.atoms.foreground_margin(ultrapixels.groups) < 0
        first, second = ultrapixels.votes.ends.T
        weights = weights * (is_background[first] == is_background[second])
    pairs = em.NeighbourPairs(ultrapixels.votes, weights, start_budget(options.time_limit), problem.parallel_map)
    fit = em.fit(pairs, prior=options.prior)
    return SegmentResult(fit.labels[ultrapixels.of_cell], fit.labels, fit.gap, fit.converged)
