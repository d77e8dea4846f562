"""ARI, NMI and AMI of two partitions from their contingency table, in time that hardly grows with the items.

They are as scikit-learn defines them, with the arithmetic mean of the entropies. See Vinh, Epps and Bailey,
"Information theoretic measures for clusterings comparison" (Journal of Machine Learning Research, 2010).
"""

import numpy as np

from consensus_dask.core.grouping import group_sums, renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Floats, Ints

NEGLIGIBLE = 1e-18  # the chance of an overlap, relative to that of the likeliest


def compare_partitions(first: Ints, second: Ints, count: Floats) -> dict[str, float]:
    """Return `ari`, `nmi`, `ami` and `items`, where `count` items have the label `first` and the label `second`."""
    n_items = count.sum()
    if not n_items:
        return {"ari": np.nan, "nmi": np.nan, "ami": np.nan, "items": 0}
    rows, columns = (group_sums(renumber(labels)[0], count) for labels in (first, second))
    if len(rows) == len(columns) == len(count):  # equal partitions, for which the formulas may give 0 / 0
        return {"ari": 1.0, "nmi": 1.0, "ami": 1.0, "items": int(n_items)}
    both, in_first, in_second = ((sizes * (sizes - 1)).sum() for sizes in (count, rows, columns))
    by_chance = in_first * in_second / (n_items * (n_items - 1))
    joint, of_first, of_second = (
        -(sizes * np.log(sizes / n_items)).sum() / n_items for sizes in (count, rows, columns)
    )
    mutual = max(of_first + of_second - joint, 0)
    mean_entropy = (of_first + of_second) / 2
    expected = _expected_information(
        *np.unique(rows, return_counts=True), *np.unique(columns, return_counts=True), n_items
    )
    return {
        "ari": float((both - by_chance) / ((in_first + in_second) / 2 - by_chance)),
        "nmi": float(mutual / mean_entropy),
        "ami": float((mutual - expected) / (mean_entropy - expected)),
        "items": int(n_items),
    }


@kernel
def _expected_information(sizes: Floats, n_of_size: Ints, others: Floats, n_of_other: Ints, n_items: float) -> float:
    """Return the mean mutual information of two random partitions with given cluster sizes.

    The first has `n_of_size[i]` clusters of size `sizes[i]`, and the second `n_of_other[j]` of size `others[j]`. The
    overlap of two clusters is hypergeometric. Its probabilities follow by recurrence, outwards from the mode.
    """
    information = 0.0
    for row, size in enumerate(sizes):
        for column, other in enumerate(others):
            rest, likeliest = n_items - size - other, np.floor((size + 1) * (other + 1) / (n_items + 2))
            total, summed = 0.0, 0.0
            for step in (1, -1):
                overlap, chance = likeliest, 1.0
                while chance > NEGLIGIBLE:
                    if step == 1 or overlap != likeliest:
                        total += chance
                        summed += chance * overlap * np.log(n_items * max(overlap, 1.0) / (size * other))
                    if step == 1:
                        chance *= (size - overlap) * (other - overlap) / ((overlap + 1) * (rest + overlap + 1))
                    else:
                        chance *= overlap * (rest + overlap) / ((size - overlap + 1) * (other - overlap + 1))
                    overlap += step
            information += n_of_size[row] * n_of_other[column] * summed / total
    return information / n_items
