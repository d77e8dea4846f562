"""Average, single and complete linkage on the co-association C.

Each step merges the two clusters A and B that maximise, over the items i in A and j in B,

    average   the mean of C[i, j],
    single    the largest C[i, j],
    complete  the smallest C[i, j].

This is evidence accumulation (Fred and Jain, 2005). Without k, `cuts.py` chooses where the tree is cut.
"""

import numpy as np

from consensus_dask.core.types import Array, Floats
from consensus_dask.ensemble.methods import Partition, cluster_by_atoms
from consensus_dask.ensemble.methods.cuts import Hierarchy
from consensus_dask.ensemble.methods.trees import average_linkage, scipy_linkage
from consensus_dask.ensemble.methods.weights import Weights
from consensus_dask.ensemble.table.coassociation import MAX_MATRIX_ATOMS, coassociation, full_coassociation, row_strips
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.ensemble.table.sample import AtomSample
from consensus_dask.options import CombineOptions


def cluster(rows: Rows, options: CombineOptions) -> Partition:
    """Return the consensus partition from hierarchical clustering of the co-association matrix of `rows`.

    `options.method` names the linkage: "average", "single" or "complete". The tree is cut into `options.k` clusters,
    or, without k, where it scores best.
    """

    def cluster_atoms(row_groups: Array, sizes: Floats) -> Partition:
        """Build and cut the tree of the table's distinct rows, which stand for `sizes` items each."""
        if options.method == "average":
            tree = average_linkage(full_coassociation(row_groups), sizes)
        else:
            tree = scipy_linkage(_condensed_distances(row_groups), str(options.method))
        atoms = AtomSample(row_groups, sizes, sizes, sizes)
        hierarchy = Hierarchy(atoms, rows.groups, Weights.equal(rows.groups), tree, np.ones(len(sizes)))
        return Partition(tree.cut(options.k or hierarchy.best_k), hierarchy=hierarchy)

    return cluster_by_atoms(rows, options, MAX_MATRIX_ATOMS, cluster_atoms)


def _condensed_distances(row_groups: Array) -> Floats:
    """Return 1 minus the co-association of each pair of rows, as a condensed distance matrix for SciPy.

    `row_groups` holds each row's group in each member (input clustering). The square matrix is never held whole.
    """
    n_rows = len(row_groups)
    distances, n_filled = np.empty(n_rows * (n_rows - 1) // 2), 0
    for strip in row_strips(n_rows, n_rows):
        block = coassociation(row_groups[strip], row_groups[strip.start :])
        above_diagonal = block[~np.tri(len(block), block.shape[1], dtype=bool)]
        distances[n_filled : n_filled + len(above_diagonal)] = 1 - above_diagonal
        n_filled += len(above_diagonal)
    return distances
