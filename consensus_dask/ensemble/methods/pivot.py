"""Each item joins the pivot that it co-occurs with most:

    label[i] = the cluster c that maximises C[i, pivot[c]].

The pivots are those of the criterion maxsumdiff (Egidi, Pappadà, Pauli and Torelli, "Consensus clustering via pivotal
methods"), with the clusters of the method profile as the reference partition.
"""

from functools import partial

import numpy as np

from consensus_dask.core.types import Array, Ints
from consensus_dask.ensemble.methods import Partition, profile
from consensus_dask.ensemble.pivots import summarise_clusters
from consensus_dask.ensemble.table.coassociation import coassociation, row_strips
from consensus_dask.ensemble.table.counts import Clusters, label_items
from consensus_dask.ensemble.table.rows import Block, Rows
from consensus_dask.options import CombineOptions


def cluster(rows: Rows, options: CombineOptions) -> Partition:
    """Return the consensus partition in which each item joins the pivot with which it is most often clustered.

    A pivot is the item that best represents a cluster. The method "profile" first clusters the table of labels `rows`,
    and each of its clusters gives one pivot.
    """
    found = profile.cluster(rows, options)
    reference = Clusters.of(rows, found.labels, found.tally)
    if reference.k == 0:
        return found
    pivot_groups = summarise_clusters(rows, reference, "maxsumdiff").row_groups
    labels, tally = label_items(rows, partial(_nearest_pivot, pivot_groups), reference.labels)
    return found._replace(labels=labels, tally=tally)


def _nearest_pivot(pivot_groups: Array, block: Block) -> Ints:
    """Assign each row to the pivot (a cluster's representative item) with which its co-association is highest.

    `pivot_groups` holds the pivots' group in each member (input clustering). A row keeps its label in the block if that
    cluster's pivot ties for the highest. A row with the label k, which means no cluster, gets -1.
    """
    k = len(pivot_groups)
    _, row_groups, reference = block
    labels, clustered_items = np.full(len(reference), -1), np.flatnonzero(reference < k)
    for strip in row_strips(len(clustered_items), k):
        items = clustered_items[strip]
        similarity = coassociation(pivot_groups, row_groups[items])
        stays = similarity[reference[items], np.arange(len(items))] == similarity.max(axis=0)
        labels[items] = np.where(stays, reference[items], similarity.argmax(axis=0))
    return profile.with_exemplars(pivot_groups, block._replace(labels=labels))
