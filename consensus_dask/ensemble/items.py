"""Each item's consensus with its own cluster and with the next best, in time linear in the items.

    consensus(i, c) = the votes that join i to the other items of c / the votes that were cast on those pairs.

Without missing labels, that is the mean co-association: the item consensus of Monti et al., "Consensus clustering"
(Machine Learning, 2003).
"""

from functools import partial

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.ensemble.table.counts import CountTable, cluster_sizes
from consensus_dask.ensemble.table.rows import Rows


def score_items(rows: Rows, labels: Ints, counts: CountTable) -> list[Array]:
    """Return each item's confidence, its second-best cluster or -1, and its margin over that one.

    `counts` is the table of the k clusters × groups, and the label k is for items in no cluster.
    """
    groups = rows.groups
    n_seen = cluster_sizes(counts, groups)[:, None] - counts[:, : groups.n_members].toarray()
    by_group = counts.tocsc()
    tables = by_group.indptr.astype(np.uint32), by_group.indices.astype(np.uint32), by_group.data
    return rows.map_items(partial(_score_rows, *tables, n_seen, groups.size.astype(np.float64)), labels)


def _score_rows(*arguments: Array) -> tuple[Array, Array, Array]:
    """Call the kernel. Unlike it, this function can be sent to a worker by its name."""
    return _item_consensus(*arguments)


@kernel
def _item_consensus(
    first_entry: Array,
    entry_cluster: Array,
    entry_count: Floats,
    n_seen: Floats,
    group_size: Floats,
    row_groups: Array,
    labels: Ints,
) -> tuple[Array, Array, Array]:
    """Return the three arrays of `score_items` for one block of rows.

    The first three arguments are a sorted CSC table of clusters × groups, and `n_seen` has the items of each cluster
    that each member saw. `votes` is zero between rows. Within one, `met` lists the clusters that have votes, unless all
    have.
    """
    n_rows, n_members = row_groups.shape
    k, all_votes = len(n_seen), n_seen.sum(axis=1)
    confidence, margin = np.zeros(n_rows, np.float32), np.zeros(n_rows, np.float32)
    second_best, votes, met = np.full(n_rows, -1, np.int32), np.zeros(k), np.empty(k + 1, np.uint32)
    every_cluster = np.arange(k).astype(np.uint32)
    for row in range(n_rows):
        own, n_met, n_voters, n_grouped, n_alone = labels[row], 0, 0, 0, 0
        has_met_all = False
        for group in row_groups[row]:
            n_voters += group >= n_members
            if group >= 2 * n_members:
                n_grouped += 1
                n_alone += group_size[group] == 1
                start, stop = first_entry[group], first_entry[group + 1]
                if stop - start == k:  # A noisy group meets every cluster, and this loop is several times faster.
                    has_met_all = True
                    for cluster in range(np.uint32(k)):
                        votes[cluster] += entry_count[start + cluster]
                    continue
                for entry in range(start, stop):
                    cluster = entry_cluster[entry]
                    met[n_met] = cluster
                    n_met += votes[cluster] == 0
                    votes[cluster] += entry_count[entry]
        best = 0.0
        for cluster in every_cluster if has_met_all else met[:n_met]:
            cast = all_votes[cluster]
            if n_voters < n_members:
                for member in range(n_members):
                    cast -= n_seen[cluster, member] * (row_groups[row, member] < n_members)
            share = votes[cluster] / cast
            if cluster == own:  # without the item's votes for itself; or, if it is alone, those that leave it so
                is_alone = cast == n_voters
                alone_share = (n_alone + n_voters - n_grouped) / n_voters
                confidence[row] = alone_share if is_alone else (votes[cluster] - n_grouped) / (cast - n_voters)
            elif share > best or (share == best and cluster < second_best[row]):
                best, second_best[row] = share, cluster
            votes[cluster] = 0
        margin[row] = confidence[row] - best
    return confidence, second_best, margin
