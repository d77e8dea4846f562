"""Each item joins the pivot that it co-occurs with most:

    label[i] = the cluster c that maximises C[i, pivot[c]].

The pivots are those of the criterion maxsumdiff (Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal
methods"), with the clusters of the method profile as the reference partition.
"""

from functools import partial

import numpy as np

from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.methods import Partition, profile
from consensus_dask.ensemble.pivots import find_pivots
from consensus_dask.ensemble.scores import number_clusters
from consensus_dask.ensemble.table.coassociation import coassociation, row_strips
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.options import CombineOptions


def cluster(rows: Rows, options: CombineOptions) -> Partition:
    """Return the consensus partition in which each item joins the pivot with which it is most often clustered.

    A pivot is the item that best represents a cluster. The method "profile" first clusters the table of labels `rows`,
    and each of its clusters gives one pivot.
    """
    profile_labels, _, _, hierarchy = profile.cluster(rows, options)
    reference, k = number_clusters(profile_labels)
    if k == 0:
        return Partition(profile_labels)
    pivots = find_pivots(rows, reference, k, "maxsumdiff")
    [labels] = rows.map_items(partial(_nearest_pivot, rows.take(pivots)), reference)
    labels[pivots] = np.arange(k)
    return Partition(np.where(profile_labels >= 0, labels, -1), hierarchy=hierarchy)


def _nearest_pivot(pivot_groups: Array, row_groups: Array, reference: Ints) -> list[Ints]:
    """Assign each row to the pivot (a cluster's representative item) with which its co-association is highest.

    `pivot_groups` and `row_groups` hold the pivots' and the rows' group in each member (input clustering). A row keeps
    its current label, from `reference`, if that cluster's pivot ties for the highest, or if the label is k, which means
    no cluster. The labels are returned in a list of one array, as `Rows.map_items` needs.
    """
    k = len(pivot_groups)
    labels, clustered_items = reference.copy(), np.flatnonzero(reference < k)
    for strip in row_strips(len(clustered_items), k):
        items = clustered_items[strip]
        similarity = coassociation(pivot_groups, row_groups[items])
        stays = similarity[reference[items], np.arange(len(items))] == similarity.max(axis=0)
        labels[items] = np.where(stays, reference[items], similarity.argmax(axis=0))
    return [labels]
