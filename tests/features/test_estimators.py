"""The two estimators, and the k-means and the neighbour search that they build on."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream
from helpers import same_partition, three_gaussians
from scipy import sparse
from scipy.io import loadmat
from scipy.spatial import KDTree
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.utils.estimator_checks import check_estimator

import consensus_dask as cd
from consensus_dask.features.families.kmeans import run_kmeans
from consensus_dask.features.nearest import NeighbourIndex
from consensus_dask.options import PIVOT_CRITERIA, PIVOT_REFERENCES


def blobs(n=300, width=2):
    """Return n points in three well separated blobs, and their true labels."""
    return make_blobs(n, centers=np.eye(3, width) * 14, random_state=0)


def mean_score(model, samples=20):
    """Return the model's mean adjusted Rand index over samples of the pivot paper's simulation."""
    return np.mean([adjusted_rand_score(y, model.fit_predict(x)) for x, y in map(three_gaussians, range(samples))])


@pytest.mark.parametrize(
    "model",
    [
        cd.PivotKMeans(3, n_members=10),
        cd.PivotKMeans(2, n_members=10, last_step="mixture", criterion="mus", reference="kmeans"),
        cd.ConsensusClustering(3, n_members=6),
        cd.ConsensusClustering(n_members=6),
    ],
    ids=str,
)
def test_scikit_learns_checks_pass(model):
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("n", [50, 2_500])
def test_lloyd_is_scikit_learns(n):
    points = np.random.default_rng(n).normal(1e4, size=(n, 3)) + np.arange(n)[:, None] % 4 * 3
    [labels], [inertia], [centres] = run_kmeans(points, np.array([[0, 1, 2, 3]]), 300)
    expected = KMeans(4, init=points[:4], tol=0).fit(points)
    assert np.array_equal(labels, expected.labels_) and inertia == pytest.approx(expected.inertia_, rel=1e-4)
    assert centres == pytest.approx(expected.cluster_centers_, abs=1e-4)


@pytest.mark.parametrize("criterion", PIVOT_CRITERIA)
def test_pivots_beat_plain_kmeans_on_the_papers_simulation(criterion):
    assert mean_score(cd.PivotKMeans(3, criterion=criterion, random_state=0)) > 0.75
    assert mean_score(KMeans(3, init="random", n_init=1, random_state=0)) < 0.7


def test_a_mixture_and_the_consensus_beat_the_paper():
    assert mean_score(cd.PivotKMeans(3, last_step="mixture", random_state=0)) > 0.95
    assert mean_score(cd.ConsensusClustering(3, random_state=0), 10) > 0.95


@pytest.mark.parametrize("reference", PIVOT_REFERENCES)
def test_each_pivot_starts_its_own_cluster(reference):
    points, truth = blobs()
    model = cd.PivotKMeans(3, reference=reference, max_samples=100, random_state=0).fit(points)
    assert same_partition(model.labels_, truth) and model.labels_[model.pivots_].tolist() == [0, 1, 2]


def test_the_published_score_of_u_senc_is_reached(data):
    table = loadmat(data / "features/PenDigits.mat")
    labels = cd.ConsensusClustering(10, random_state=0).fit_predict(table["fea"])
    assert normalized_mutual_info_score(table["gt"].ravel(), labels, average_method="max") > 0.8534


@pytest.mark.parametrize("n", [60, 3_000])
def test_three_clear_blobs_are_found_and_every_row_is_labelled(n):
    points, truth = blobs(n)
    model = cd.ConsensusClustering(max_samples=500, random_state=0).fit(points + 1e9)
    assert same_partition(model.labels_, truth) and np.array_equal(model.predict(points + 1e9), model.labels_)


@pytest.mark.parametrize("kind", [cd.PivotKMeans, cd.ConsensusClustering])
def test_wide_sparse_features(kind):
    random, truth = np.random.default_rng(0), np.arange(300) % 3
    words = sparse.csr_array(random.random((300, 900)) < 0.01 + 0.2 * (np.arange(900) % 3 == truth[:, None]))
    assert same_partition(kind(3, random_state=0).fit_predict(words), truth)


def rings():
    truth = np.repeat([0, 1, 2], [300, 700, 1000])
    angle, offset = np.random.default_rng(0).uniform([[0], [-0.2]], [[2 * np.pi], [0.2]], (2, 2000))
    return (1 + truth + offset)[:, None] * np.c_[np.cos(angle), np.sin(angle)], truth


def stripes():
    truth = np.arange(1500) % 3
    return np.random.default_rng(0).uniform([0, 0], [20, 1], (1500, 2)) + np.c_[0 * truth, 2 * truth], truth


def unequal():
    centres = [[0, 0], [10, 0], [40, 0], [40, 30]]
    return make_blobs([1000, 1000, 40, 25], centers=centres, cluster_std=[1, 1, 3, 3], random_state=0)


@pytest.mark.parametrize("make", [rings, stripes, unequal])
def test_shapes_come_back_whole_with_or_without_k(make):
    points, truth = make()
    result = cd.ConsensusClustering(random_state=0).fit(points).consensus_
    assert same_partition(result.labels, truth) and result.confidence.mean() > 0.8
    assert same_partition(cd.ConsensusClustering(truth.max() + 1, random_state=0).fit_predict(points), truth)
    by_k, k = result.by_k, truth.max() + 1
    assert (
        by_k["score"].idxmax() == k and by_k.loc[k, "valley"] > by_k.loc[k, "null_valley"] > by_k.loc[k + 2, "valley"]
    )
    assert len(result.cut(k + 5).clusters) == k + 5


@pytest.mark.parametrize("shape", [(1, 2), (40, 500), (500, 2), (3000, 8)])
def test_noise_is_one_cluster_with_a_remark(shape):
    model = cd.ConsensusClustering(n_members=30, random_state=0).fit(np.random.default_rng(0).normal(size=shape))
    assert not model.labels_.any() and "No structure was found" in model.consensus_.remarks()[0]


def misleading_inputs():
    """Yield features that tempt a method to split or to merge, each with its true labels."""
    random, thirds, is_far = np.random.default_rng(0), np.arange(300) // 100, np.arange(1005) >= 1000
    yield pytest.param(random.normal(size=(1005, 10)) + 5 * is_far[:, None], is_far, id="a few far rows")
    yield pytest.param(random.normal(size=(100, 10)).repeat(3, axis=0), 0 * thirds, id="repeated noise")
    yield pytest.param(random.poisson(1, (300, 4)), 0 * thirds, id="counts of noise")
    yield pytest.param((100 * thirds + random.normal(size=300))[:, None], thirds, id="one dimension")
    points = random.normal(size=(300, 3)) + 12 * np.eye(3)[thirds]
    points[0, 0] = 9999
    yield pytest.param(points, thirds, id="an outlier")


@pytest.mark.parametrize(("points", "truth"), list(misleading_inputs()))
def test_the_number_of_clusters_is_not_misled(points, truth):
    assert same_partition(cd.ConsensusClustering(n_members=30, random_state=0).fit_predict(points)[1:], truth[1:])


def test_equal_rows_share_a_cluster():
    points = np.repeat([[0, 0], [0, 1], [9, 9]], 60, axis=0)
    assert same_partition(cd.ConsensusClustering(3, random_state=0).fit_predict(points), points @ [1, 10])
    assert same_partition(cd.ConsensusClustering(2, random_state=0).fit_predict(points), points[:, 0])


@pytest.mark.parametrize(("width", "form"), [(20, np.asarray), (150, np.asarray), (150, sparse.csr_array)])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_a_metric_ignores_what_it_should(metric, width, form):
    random, truth = np.random.default_rng(0), np.arange(210) % 3
    profiles = random.normal(size=(3, width))[truth] + random.normal(size=(210, width)) / 3
    rows = profiles * random.lognormal(0, 3, (210, 1)) + (metric == "correlation") * random.normal(0, 50, (210, 1))
    model = cd.ConsensusClustering(3, metric=metric, random_state=0).fit(form(rows))
    assert same_partition(model.labels_, truth) and np.array_equal(model.predict(form(profiles)), model.labels_)
    assert not model.consensus_.predict(form(profiles))["unfamiliar"].any()
    assert not same_partition(cd.ConsensusClustering(3, random_state=0).fit_predict(form(rows)), truth)


def test_every_parameter_takes_effect():
    points = np.random.default_rng(0).random((200, 2))

    def members(**parameters):
        return cd.ConsensusClustering(5, random_state=0, **parameters).fit(points).members_

    assert np.nanmax(members(members=[KMeans(), KMeans(12)], n_members=2), axis=0).tolist() == [4, 11]
    assert members(n_members=7).shape == (200, 7) and not np.array_equal(members(row_fraction=0.5), members())


def test_any_clusterer_can_be_a_member():
    points, truth = make_moons(400, noise=0.04, random_state=0)
    kinds = [DBSCAN(0.2), AgglomerativeClustering(2, linkage="single"), KMeans(12)]
    model = cd.ConsensusClustering(2, members=kinds, n_members=12, random_state=0).fit(points)
    assert same_partition(model.labels_, truth) and np.isnan(model.members_).mean(axis=0) == pytest.approx(0.2)


def test_members_see_different_features():
    points = np.array([[x, y] for x in (0, 9) for y in (0, 9)] * 10)
    model = cd.ConsensusClustering(4, members=KMeans(2), feature_fraction=0.5, row_fraction=1, random_state=0)
    assert same_partition(model.fit_predict(points), points @ [1, 10])


@pytest.mark.parametrize("kind", [cd.PivotKMeans, cd.ConsensusClustering])
def test_one_seed_gives_one_result_on_any_workers(kind, scheduler):
    points, state = np.random.default_rng(0).random((1_500, 30)), np.random.get_state()[1].copy()  # noqa: NPY002
    alone = kind(9, random_state=4).fit(points)
    kind(9, n_members=3).fit(points)
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    with Client(scheduler), get_task_stream() as tasks:
        spread = kind(9, random_state=4).fit(points)
    assert len({task["worker"] for task in tasks.data}) == 2
    assert np.array_equal(alone.members_, spread.members_) and np.array_equal(alone.labels_, spread.labels_)
    assert not same_partition(alone.members_[:, 0], alone.members_[:, 3])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (cd.PivotKMeans(3, reference="best"), "reference must be"),
        (cd.PivotKMeans(3), "fewer distinct"),
        (cd.ConsensusClustering(3), "only 2 distinct"),
        (cd.ConsensusClustering(2, feature_fraction=0.5), "feature_fraction needs"),
        (cd.ConsensusClustering(2, metric="l1"), "metric must be"),
        (cd.ConsensusClustering(11), "n_samples=10"),
        (cd.ConsensusClustering(2, members="kmeans"), "clusterer"),
        (cd.ConsensusClustering(2, members=KMeans(2), row_fraction=2), "row_fraction"),
    ],
)
def test_mistakes_are_named(model, message):
    with pytest.raises(cd.InputError, match=message):
        model.fit([[0, 0], [1, 1]] * 5)


def test_a_column_of_ids_is_not_clustered():
    with pytest.raises(cd.InputError, match="'Unnamed: 0' looks like ids"):
        cd.ConsensusClustering(2).fit(pd.DataFrame({"Unnamed: 0": range(9), "x": range(9)}))


def test_the_neighbour_index_finds_each_point_itself_and_mostly_the_nearest():
    points, queries = np.random.default_rng(0).normal(size=(2, 4_000, 3))
    index = NeighbourIndex.build(points)
    assert np.array_equal(index.find(points), np.arange(4_000))
    assert np.mean(index.find(queries) == KDTree(points).query(queries)[1]) > 0.9
