"""The members for an unknown number of clusters, where the points fill many dimensions.

There valleys are shallow, and joining groups at them can chain distinct clusters into one. What tells such a chain from
a true cluster is whether the communities inside it recur from round to round. Those that merely divide one cluster do
not. In a plane even those recur, at chance gaps, so there only valleys count.
"""

from collections.abc import Callable, Sequence

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.features.families.valleys import ValleyTree
from consensus_dask.features.resampling import MEMBERS_PER_ROUND
from consensus_dask.features.structure import MAX_COMPARISONS, adjusted_rand_index

COMMUNITIES, CENTROIDS, MIXTURE = range(MEMBERS_PER_ROUND)  # the order of a round's trees
NEIGHBOURS_IN_A_PLANE = 5  # Groups that have more on average fill more than two dimensions.
MIN_RECURRENCE = 0.55  # as an adjusted Rand index; the communities of one long Gaussian reach about 0.5


def cut_trees(trees: Sequence[ValleyTree], consensus_of: Callable[[list[Array]], Array]) -> list[Array]:
    """Return each tree's labels, with at least two clusters. `consensus_of` returns the labels that members agree on.

    In many dimensions the communities stay apart, and so do the mixture's components wherever the communities recur.
    """
    members = [tree.cut(max(tree.n_clusters, 2)) for tree in trees]
    communities = trees[COMMUNITIES::MEMBERS_PER_ROUND]
    if np.mean([tree.n_neighbours for tree in communities]) <= NEIGHBOURS_IN_A_PLANE:
        return members
    clusters = consensus_of(members)
    do_recur = np.zeros(len(clusters), bool)
    for cluster in range(clusters.max() + 1):
        inside = [tree.labels[clusters == cluster] for tree in communities[:MAX_COMPARISONS]]
        recurrence = np.mean([adjusted_rand_index(labels, inside[turn - 1]) for turn, labels in enumerate(inside)])
        do_recur[clusters == cluster] = recurrence > MIN_RECURRENCE
    for turn, tree in enumerate(trees):
        if turn % MEMBERS_PER_ROUND == COMMUNITIES:
            members[turn] = tree.labels
        elif turn % MEMBERS_PER_ROUND == MIXTURE:
            is_apart = do_recur & (tree.labels >= 0)
            members[turn] = np.where(is_apart, members[turn].max() + 1 + tree.labels, members[turn])
    return members
