"""AMUS, the predecessor of FBES, in which expert l votes rightly on any pair with one probability θ[l].

EM alternates between θ and the partition of the ultrapixels that maximises

    Σ Σ_l ± log(θ[l] / (1 - θ[l]))    over the neighbours that it joins,

with + where expert l keeps them together and - where l splits them. There is no prior, and areas do not count.

The method is by Alush et al. This reading is inferred from their abstract and from the FBES paper, and is not checked
against their code.
"""

from consensus_dask.model import em
from consensus_dask.segmentation.methods import SegmentProblem, SegmentResult
from consensus_dask.solver import start_budget


def fuse(problem: SegmentProblem) -> SegmentResult:
    """Return the partition of the ultrapixels that EM finds with one error rate for each expert."""
    ultrapixels = problem.ultrapixels
    budget = start_budget(problem.options.time_limit)
    pairs = em.NeighbourPairs(ultrapixels.votes, 1.0, budget, problem.parallel_map)
    fit = em.fit(pairs, prior=None, amus=True)
    return SegmentResult(fit.labels[ultrapixels.of_cell], fit.labels, fit.gap, fit.converged)
