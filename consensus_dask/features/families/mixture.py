"""A Gaussian mixture with full covariances, fitted by EM from a given partition.

It raises Σ over the points x of log Σ over the components c of weight[c] × N(x | mean[c], covariance[c]). Both steps
are one matrix product with the points' second moments, which is many times faster than a loop over the components.
"""

import numpy as np

from consensus_dask.core.grouping import renumber
from consensus_dask.core.types import Array, Floats, Ints

MAX_DIMENSIONS = 10  # the leading principal components; the parameters grow with the square of their number
N_ITERATIONS = 6  # The start is good, and a member need not converge.


def mixture_labels(points: Array, start: Ints) -> Ints:
    """Return each point's likeliest component, starting from the groups `start`. The points are on principal axes."""
    padded = np.column_stack([np.ones(len(points)), points[:, :MAX_DIMENSIONS]])
    width = padded.shape[1]
    first, second = np.triu_indices(width)
    products = padded[:, first] * padded[:, second]
    responsibility = (np.arange(start.max() + 1)[:, None] == start).astype(np.float64)
    moments = np.empty((len(responsibility), width, width))
    for _ in range(N_ITERATIONS):
        moments[:, first, second] = moments[:, second, first] = responsibility @ products
        coefficients = _log_density(moments)[:, first, second] * np.where(first == second, 1, 2)
        log_density = coefficients @ products.T
        log_density -= log_density.max(axis=0)
        # Beyond this limit the result is as good as 0, and much slower to compute with.
        responsibility = np.exp(log_density.clip(-50, out=log_density), out=log_density)
        responsibility /= responsibility.sum(axis=0)
    return renumber(responsibility.argmax(axis=0))[0]


def _log_density(moments: Floats) -> Floats:
    """Return the `quadratic_forms` of the components whose weighted sums of (1, x)(1, x)ᵀ are `moments`.

    Each covariance is drawn towards a sphere of the pooled variance, by a prior that weighs half a point for each
    dimension, so that a small component keeps some width.
    """
    size, n_dimensions = moments[:, 0, 0] + 1e-9, moments.shape[1] - 1
    mean = moments[:, 0, 1:] / size[:, None]
    scatter = moments[:, 1:, 1:] - size[:, None, None] * mean[:, :, None] * mean[:, None]
    pooled = np.trace(scatter.sum(axis=0)) / size.sum() / n_dimensions
    pooled = max(pooled, 1e-10 * np.square(mean).max(), 1e-100)  # which is above the rounding error of the scatter
    prior = n_dimensions / 2
    precision = np.linalg.inv((scatter + prior * pooled * np.eye(n_dimensions)) / (size + prior)[:, None, None])
    return quadratic_forms(size, mean, precision)


def quadratic_forms(weight: Floats, mean: Floats, precision: Floats) -> Floats:
    """Return for each component the matrix Q for which (1, x)ᵀ Q (1, x) is log(its weight × its density at x) + c."""
    pull = np.einsum("cij,cj->ci", precision, mean)
    form = np.empty((len(mean), mean.shape[1] + 1, mean.shape[1] + 1))
    form[:, 1:, 1:] = -precision / 2
    form[:, 0, 1:] = form[:, 1:, 0] = pull / 2
    form[:, 0, 0] = np.log(weight) + (np.linalg.slogdet(precision)[1] - (pull * mean).sum(axis=1)) / 2
    return form
