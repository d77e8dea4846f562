"""Spectral clustering, which approximately minimises the normalised cut of the neighbour graph.

It runs k-means on the leading eigenvectors of the random walk on that graph, as in Ng, Jordan and Weiss, "On spectral
clustering" (NIPS, 2001). They are found on a coarser graph, whose nodes are small groups of points, and then smoothed
by a few steps of the walk, so the time is nearly linear in the points.
"""

import numpy as np
from scipy import linalg

from consensus_dask.core.grouping import group_argmax
from consensus_dask.core.types import Ints
from consensus_dask.features.families.graph import Graph
from consensus_dask.features.families.kmeans import kmeans_from

# Weak links between all nodes keep stray handfuls of points from becoming groups. Stronger ones would blur true gaps.
UNIFORM_LINK_SHARE = 1e-4
N_SMOOTHING_STEPS = 3


def spectral_labels(graph: Graph, patches: Ints, k: int) -> Ints:
    """Return each point's group of at most `k`. `patches` holds each point's node in the coarser graph."""
    links = graph.coarsen(patches).as_matrix().toarray()
    links += UNIFORM_LINK_SHARE * links.mean() + 1e-12
    scale, n_patches = links.sum(axis=1) ** -0.5, len(links)
    vectors = linalg.eigh(links * scale * scale[:, None], subset_by_index=(max(n_patches - k, 0), n_patches - 1))[1]
    embedding, matrix = (vectors * scale[:, None])[patches], graph.as_matrix()
    for _ in range(N_SMOOTHING_STEPS):
        embedding = matrix @ embedding / graph.degrees[:, None]
    directions = embedding / np.linalg.norm(embedding, axis=1, keepdims=True).clip(1e-30)
    # k-means starts from patches whose directions are as near to right angles as can be, which a pivoted QR finds.
    central = group_argmax(patches, graph.degrees, n_patches)
    pivots = linalg.qr(directions[central].T, mode="r", pivoting=True)[1]
    return kmeans_from(directions, central[pivots[:k]])
