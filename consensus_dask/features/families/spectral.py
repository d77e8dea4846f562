"""Spectral clustering, which approximately minimises the normalised cut of the neighbour graph.

It runs k-means on the leading eigenvectors of the random walk on that graph, as in Ng, Jordan and Weiss, "On spectral
clustering" (NIPS, 2001). They are found on a coarser graph, whose nodes are small groups of points, and then smoothed
by a few steps of the walk, so the time is nearly linear in the points.
"""

import numpy as np
from scipy import linalg

from consensus_dask.core.types import Ints
from consensus_dask.features.families.graph import Graph, coarsen, degrees
from consensus_dask.features.families.kmeans import kmeans_labels

# Weak links between all nodes keep stray handfuls of points from becoming groups. Stronger ones would blur true gaps.
UNIFORM_LINK_SHARE = 1e-4
N_SMOOTHING_STEPS = 3
N_STARTS = 3


def spectral_labels(graph: Graph, patches: Ints, k: int, random: np.random.Generator) -> Ints:
    """Return each point's group of at most `k`. `patches` holds each point's node in the coarser graph."""
    links = coarsen(graph, patches).toarray()
    links += UNIFORM_LINK_SHARE * links.mean() + 1e-12
    scale, n_patches = links.sum(axis=1) ** -0.5, len(links)
    vectors = linalg.eigh(links * scale * scale[:, None], subset_by_index=(max(n_patches - k, 0), n_patches - 1))[1]
    embedding, degree = (vectors * scale[:, None])[patches], degrees(graph)[:, None]
    for _ in range(N_SMOOTHING_STEPS):
        embedding = graph @ embedding / degree
    directions = embedding / np.linalg.norm(embedding, axis=1, keepdims=True).clip(1e-30)
    return kmeans_labels(directions, k, random, N_STARTS)
