"""The algorithms behind the built-in members, each against a peer or the slow obvious version."""

import networkx as nx
import numpy as np
import pytest
from helpers import same_partition
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.cluster import SpectralClustering
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from consensus_dask.features.copies import with_copies
from consensus_dask.features.families.communities import find_communities
from consensus_dask.features.families.mixture import mixture_labels
from consensus_dask.features.families.spectral import spectral_labels
from consensus_dask.features.families.valleys import join_at_valleys
from consensus_dask.features.resampling import Resampler, Round
from consensus_dask.features.structure import adjusted_rand_index


def resampler_of(points, row_fraction=1):
    return Resampler.of(with_copies(points), row_fraction, lambda function, blocks: list(map(function, blocks)))


def drawn(points):
    """Return all points on their principal axes, their graph, and a random generator."""
    points, graph, _, random = resampler_of(points).draw(Round(seed=0, scale=1))
    return points, graph, random


@given(st.integers(0, 1000))
def test_a_graph_links_the_nearest_drawn_points_and_its_cuts_are_those_of_the_matrix(seed):
    random = np.random.default_rng(seed)
    points, is_drawn, labels = random.normal(size=(40, 3)), random.permutation(40) < 37, np.arange(37) % 4
    graph = resampler_of(points, 0.8).neighbours.graph_among(is_drawn, 4)
    is_near = cdist(points[is_drawn], points[is_drawn]).argsort().argsort() <= 4
    matrix, member = graph.as_matrix().toarray(), np.eye(4)[labels]
    assert np.array_equal(matrix > 0, (is_near | is_near.T) & ~np.eye(37, dtype=bool))
    between = member.T @ matrix @ member
    assert graph.coarsen(labels).as_matrix().toarray() == pytest.approx(between)
    assert graph.normalised_cut(labels) == pytest.approx(np.sum(1 - between.diagonal() / between.sum(axis=1)))


@pytest.mark.parametrize("resolution", [0.5, 2])
def test_communities_have_the_modularity_of_networkx(resolution):
    _, graph, random = drawn(np.random.default_rng(0).normal(size=(600, 4)))
    labels, peer = find_communities(graph, resolution, random), nx.from_scipy_sparse_array(graph.as_matrix())
    ours = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    theirs = nx.community.louvain_communities(peer, resolution=resolution, seed=0)
    ours, theirs = (nx.community.modularity(peer, each, resolution=resolution) for each in (ours, theirs))
    assert ours > theirs - 0.01


def test_spectral_labels_are_scikit_learns():
    _, graph, random = drawn(make_blobs(600, centers=[[0, 0], [5, 0], [0, 5], [5, 5]], random_state=0)[0])
    ours = spectral_labels(graph, find_communities(graph, 8, random), 4)
    theirs = SpectralClustering(4, affinity="precomputed", random_state=0).fit_predict(graph.as_matrix().toarray())
    assert adjusted_rand_score(ours, theirs) > 0.97


def test_the_mixture_is_scikit_learns():
    points, truth = make_blobs([900, 100], centers=[[0, 0], [4, 0]], cluster_std=[1, 0.4], random_state=0)
    points = points @ [[1, 0.5], [0, 2]]
    start = np.where(np.arange(1000) % 20, truth, 1 - truth)
    theirs = GaussianMixture(2, means_init=[[0, 0], [4, 2]], random_state=0).fit_predict(points)
    assert np.mean(mixture_labels(points, start) == theirs) > 0.99


def test_valleys_part_rings_and_leave_each_whole():
    points, truth = make_circles(1500, factor=0.6, noise=0.06, random_state=0)
    points, graph, random = drawn(points)
    tree = join_at_valleys(points, graph, find_communities(graph, 1, random))
    assert len(tree.merges) > 10 and tree.n_clusters == 2 and adjusted_rand_score(tree.cut(2), truth) > 0.98
    assert np.all(np.diff(tree.depths[2:]) <= 0) and same_partition(tree.cut(99), tree.labels)


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1, max_size=30))
def test_the_adjusted_rand_index_is_scikit_learns(pairs):
    assert adjusted_rand_index(*np.transpose(pairs)) == pytest.approx(adjusted_rand_score(*np.transpose(pairs)))
