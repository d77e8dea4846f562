"""The cuts found so far, the bound that prices on them prove, and a quick way to good prices."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.solver.budget import Budget
from consensus_dask.solver.cuts import Cuts

ANCHORS, SWEEPS, STRIDE = 10, 5, 2.0


class Relaxed(NamedTuple):
    """How far each edge is broken, a proven lower bound on the loss, and each edge's weight that it leaves spare."""

    broken: Floats
    bound: float
    spare: Floats


class Pool:
    """The problem: break the least cost such that `rows @ broken >= need`."""

    def __init__(self, weights: Floats, loss: float) -> None:
        self.costs = np.minimum(np.abs(weights), 2 * loss)  # no better partition breaks a heavier edge
        self.rows: Any = sparse.csr_array((0, len(weights)))
        self.need: Floats = np.empty(0)
        self.prices: Floats = np.empty(0)

    def add(self, cuts: Cuts) -> None:
        rows = sparse.csr_array((np.ones(len(cuts.edges)), cuts.edges, cuts.start), (len(cuts.need), len(self.costs)))
        self.rows, self.need = sparse.vstack([self.rows, rows], "csr"), np.r_[self.need, cuts.need]
        self.prices = np.r_[self.prices, np.zeros(len(cuts.need))]

    def keep(self, chosen: Bools) -> None:
        self.rows, self.need, self.prices = self.rows[chosen], self.need[chosen], self.prices[chosen]

    def priced(self, broken: Floats) -> Relaxed:
        """Any prices of at least zero prove a bound, so it rests on no solver's tolerance or convergence."""
        spare = self.costs - self.prices @ self.rows
        return Relaxed(broken, (self.prices * self.need).sum() + np.minimum(spare, 0).sum(), np.maximum(spare, 0))

    def project(self, broken: Floats, budget: Budget) -> Relaxed:
        """Move towards the LP's optimum. On dense graphs this gets close many times sooner than the simplex method."""
        broken, start, edges = broken.copy(), self.rows.indptr.astype(np.int64), self.rows.indices.astype(np.int64)
        spare = self.costs - self.prices @ self.rows
        for _ in range(ANCHORS):
            if not budget.expired():
                _project(start, edges, self.need, self.prices, spare, STRIDE / self.costs, broken)
                budget.work -= SWEEPS * len(edges) + len(broken)
        return self.priced(broken)


@kernel
def _project(
    start: Ints, edges: Ints, need: Floats, prices: Floats, spare: Floats, give: Floats, broken: Floats
) -> None:
    """One proximal step from `broken`, by Hildreth's method: each cut in turn sets the price at which it just holds."""
    for _ in range(SWEEPS):
        for cut in range(len(need)):
            missing, slope = need[cut], 0.0
            for slot in range(start[cut], start[cut + 1]):
                e = edges[slot]
                missing -= max(broken[e] - give[e] * spare[e], 0.0)
                slope += give[e]
            rise = max(missing / slope, -prices[cut])
            if rise != 0:
                prices[cut] += rise
                for slot in range(start[cut], start[cut + 1]):
                    spare[edges[slot]] -= rise
    for e in range(len(broken)):
        broken[e] = min(max(broken[e] - give[e] * spare[e], 0.0), 1.0)
