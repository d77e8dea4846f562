"""`combine` by every method, against slow versions, SciPy, and ensembles whose answer is known."""

from itertools import product

import baseline
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, get_task_stream
from helpers import full_coassociation, label_tables, noisy_members, pair_votes, same_partition
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.io import loadmat
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import consensus_dask as cd
from consensus_dask.ensemble.methods.trees import average_linkage
from consensus_dask.options.methods import COMBINE_METHODS

WITH_K = [method for method in COMBINE_METHODS if method != "fbes"]
WITHOUT_K = [method for method in COMBINE_METHODS if method != "pam"]


def assert_same(first, second):
    """Assert that two results have equal labels, confidence and scores, whatever the members are called."""
    assert np.array_equal(first.labels, second.labels) and np.array_equal(first.confidence, second.confidence)
    assert np.array_equal(first.experts, second.experts) and first.clusters.equals(second.clusters)


def blob_members(seed=0):
    """Return the labels of k-means with k from 2 to 11 on three clear blobs, and the true labels."""
    points, truth = make_blobs(300, centers=[[0, 0], [12, 0], [0, 12]], random_state=seed)
    return np.stack([KMeans(k, random_state=k).fit_predict(points) for k in range(2, 12)], axis=1), truth


def test_labels_of_any_type_mean_the_same():
    assert_same(cd.combine({"a": ["T", "T", "B"], "b": [7, 7, 1_000_000]}), cd.combine([[0, 0], [0, 0], [1, 1]]))


@pytest.mark.parametrize("dtype", ["u8", ">i4", "f4", "U3", "S3", "O", "category", "Int64", "string"])
def test_the_type_of_the_labels_changes_nothing(dtype):
    table = noisy_members(np.arange(60) % 4, members=5) - (dtype != "u8")
    typed = pd.DataFrame(table).astype(dtype) if len(dtype) > 3 else table.astype(dtype)
    assert_same(cd.combine(typed), cd.combine(table))


@pytest.mark.parametrize("method", COMBINE_METHODS)
def test_equal_members_give_their_split(method):
    split = np.repeat([0, 1], [90, 10])
    for k in [2] * (method in WITH_K) + [None] * (method in WITHOUT_K):
        result = cd.combine(np.tile(split, (5, 1)).T, k, method=method)
        assert result.labels.tolist() == split.tolist() and (result.confidence == 1).all()
        assert result.experts["reliability"].tolist() == [1] * 5


@given(label_tables(), st.sampled_from(WITH_K), st.integers(1, 5))
def test_exactly_k_clusters_or_an_error(table, method, k):
    real = (table >= 0).sum(axis=1)
    kept = (real > 0) & (real >= (table == -1).sum(axis=1))
    if k > len(np.unique(np.nan_to_num(table[kept], nan=9), axis=0)):
        with pytest.raises(cd.InputError, match="distinct row"):
            cd.combine(table, k, method=method)
        return
    labels = cd.combine(table, k, method=method).labels
    assert pd.unique(labels[kept]).tolist() == list(range(k)) and (labels[~kept] == -1).all()


@given(label_tables(), st.sampled_from(WITHOUT_K))
def test_the_scores_are_those_of_all_pairs(table, method):
    result = cd.combine(table, method=method)
    labels, matrix = result.labels, full_coassociation(table)
    for cluster, (size, stability, pivot) in enumerate(result.clusters.itertuples(index=False)):
        inside = labels == cluster
        mean = (matrix[inside][:, inside].sum() - size) / (size * (size - 1)) if size > 1 else 1
        score = np.where(inside, matrix @ np.where(inside, 1, -1), -np.inf)
        assert (size, stability, pivot) == (inside.sum(), pytest.approx(mean), score.round(9).argmax())
    saw, together = pair_votes(table)
    saw &= np.triu(np.outer(labels >= 0, labels >= 0), 1)[..., None]
    joined = (labels[:, None] == labels)[..., None]
    for name, side in (("theta0", ~joined), ("theta1", joined)):
        cast, right = ((saw & side & votes).sum(axis=(0, 1)) for votes in (True, together == joined))
        expected = np.where(np.isnan(table).all(axis=0), np.nan, np.where(cast, right / np.maximum(cast, 1), 1))
        assert result.experts[name].to_numpy() == pytest.approx(expected, nan_ok=True)
    assert ((result.confidence >= 0) & (result.confidence <= 1)).all()


def test_noise_lowers_confidence_and_unseen_does_not():
    members = {"a": [0, 0, 1, 1, -1, None], "b": [0, None, -1, 1, -1, None], "c": [5, 5, 6, 6, 6, None]}
    result = cd.combine(members, 2)
    assert result.labels.tolist() == [0, 0, 1, 1, -1, -1]
    assert result.confidence == pytest.approx([1, 1, 2 / 3, 2 / 3, 0, 0])


def test_finer_coarser_and_wrong_members_are_told_apart():
    truth = np.arange(120) // 30
    wrong = np.where(np.arange(120) == 0, 3, truth)
    result = cd.combine({"a": truth, "b": truth, "fine": np.arange(120) // 10, "coarse": truth // 2, "wrong": wrong}, 4)
    assert result.labels.tolist() == truth.tolist()
    assert result.confidence.argmin() == result.margin.argmin() == 0
    assert result.experts["fineness"].agg(["idxmax", "idxmin"]).tolist() == ["fine", "coarse"]


def test_minus_one_and_one_ask_what_is_meant():
    with pytest.raises(cd.InputError, match="noise=None"):
        cd.combine([[-1, -1], [1, 1]])
    assert cd.combine([[-1, -1], [1, 1]], noise=None).labels.tolist() == [0, 1]


@pytest.mark.parametrize(("method", "seed"), list(product(["profile", "pivot", "average"], range(3))))
def test_three_clear_blobs_are_found(method, seed):
    members, truth = blob_members(seed)
    assert same_partition(cd.combine(members, method=method).labels, truth)


@pytest.mark.parametrize("k", [1, 2, 7, 50])
def test_k_is_found_through_noise(k):
    truth = np.arange(3_000) % k
    assert adjusted_rand_score(truth, cd.combine(noisy_members(truth)).labels) > 0.999


def test_random_members_are_outvoted_and_ranked_last():
    truth, random = np.arange(1_500) % 5, np.random.default_rng(1)
    table = np.c_[noisy_members(truth, 6), np.transpose([random.integers(k, size=1_500) for k in (2, 5, 30, 100, 500)])]
    result = cd.combine(table, 5)
    assert adjusted_rand_score(truth, result.labels) > 0.97
    assert result.experts["reliability"][6:].max() < 0.05 < 0.5 < result.experts["reliability"][:6].min()


@pytest.mark.parametrize("k", [None, 9])
def test_rare_clusters_survive_in_a_large_noisy_table(k):
    truth = np.random.default_rng(0).permutation(np.repeat(range(9), [100_000] * 6 + [600, 60, 15]))
    labels = cd.combine(noisy_members(truth, noise=0.15), k).labels
    assert labels.min() == 0 and labels.max() == 8
    for cluster in range(9):
        found = labels == np.bincount(labels[truth == cluster]).argmax()
        assert (found & (truth == cluster)).sum() > 0.9 * (found | (truth == cluster)).sum()


def test_very_many_small_clusters_go_to_fbes():
    truth = np.arange(7_500) // 3
    result = cd.combine(noisy_members(truth, 7, noise=0.02))
    assert result.method == "fbes" and adjusted_rand_score(truth, result.labels) > 0.99


def test_workers_chunks_and_containers_change_nothing(scheduler, tmp_path):
    table = noisy_members(np.arange(130_000) % 6, noise=0.6)
    stored = zarr.create_array(tmp_path / "table.zarr", data=table, chunks=(7_000, 3))
    frame, state = pd.DataFrame(table).rename(columns="m{}".format), np.random.get_state()[1].copy()  # noqa: NPY002
    forms = [frame, stored, da.from_array(table, chunks=(70_001, 7)), dd.from_pandas(frame, npartitions=7)]
    expected = cd.combine(table, 6)
    for form in forms:
        assert_same(cd.combine(form, 6), expected)
    for form in forms:
        with Client(scheduler), get_task_stream() as tasks:
            assert_same(cd.combine(form, 6), expected)
        assert tasks.data
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_one_item_cluster_has_scores():
    result = cd.combine([[0], [0], [0], [1]])
    assert result.clusters.to_numpy().tolist() == [[3, 1, 0], [1, 1, 3]] and result.experts.notna().all(axis=None)


@given(st.integers(2, 30), st.integers(0, 999))
def test_linkage_with_sizes_is_scipys_on_repeated_rows(n, seed):
    random = np.random.default_rng(seed)
    similarity, sizes = 1 - squareform(random.random(n * (n - 1) // 2)), random.integers(1, 4, n)
    item = np.repeat(range(n), sizes)
    expected = linkage(squareform(1 - similarity[item][:, item]), "average")
    tree = average_linkage(similarity.astype(np.float32), sizes.astype(float))
    assert 1 - tree.similarities[1:] == pytest.approx(expected[len(item) - n :, 2], abs=1e-5)
    assert same_partition(tree.cut(n // 2)[item], fcluster(expected, n // 2, "maxclust"))


@pytest.mark.parametrize("method", ["average", "single", "complete"])
def test_linkages_are_scipys(method):
    table = noisy_members(np.arange(40) % 5, members=900, noise=0.5)
    expected = fcluster(linkage(squareform(1 - full_coassociation(table)), method), 5, "maxclust")
    assert same_partition(cd.combine(table, 5, method=method, members_in="columns").labels, expected)


@pytest.mark.parametrize("seed", range(5))
def test_no_swap_improves_on_pam(seed):
    table = noisy_members(np.arange(40) % 3, members=4, noise=0.5, seed=seed)
    matrix, labels = full_coassociation(table), cd.combine(table, 3, method="pam").labels
    best = [np.flatnonzero(labels == c)[matrix[labels == c][:, labels == c].sum(axis=0).argmax()] for c in range(3)]
    swaps = [
        matrix[[*best[:place], item, *best[place + 1 :]]].max(axis=0).sum() for place in range(3) for item in range(40)
    ]
    assert matrix[best].max(axis=0).sum() == pytest.approx(max(swaps))


def test_items_join_the_pivot_that_they_meet_most():
    table = noisy_members(np.arange(200) % 4, members=7, noise=0.5)
    pivots, labels = cd.pivots(table, cd.combine(table, 4).labels), cd.combine(table, 4, method="pivot").labels
    near = full_coassociation(table)[:, pivots]
    assert np.array_equal(near[labels[:, None] == labels[pivots]], near.max(axis=1))


def test_the_default_beats_lwea_on_the_published_pools(data):
    scores = []
    for path in sorted((data / "pools").glob("*.mat")):
        pool, random = loadmat(path), np.random.default_rng(5)
        items = random.permutation(len(pool["gt"]))[:2_000]
        truth = pool["gt"].ravel()[items]
        for _ in range(3):
            members, k = pool["members"][items][:, random.permutation(100)[:10]], len(set(truth))
            found = cd.combine(members, k).labels, baseline.lwea(members, k)
            scores.append([normalized_mutual_info_score(truth, labels, average_method="max") for labels in found])
    ours, theirs = np.mean(scores, axis=0)
    assert ours > theirs + 0.005


def test_ids_are_kept_and_cast_no_vote():
    frame = pd.DataFrame({"id": ["p", "q", "r"], "a": [0, 0, 1], "b": [0, 0, 1]})
    for form in (frame, frame.set_index("id"), dd.from_pandas(frame, 2)):
        result = cd.combine(form)
        assert result.items["label"].to_dict() == {"p": 0, "q": 0, "r": 1} and list(result.experts.index) == ["a", "b"]


def test_a_wide_table_asks_which_way_round_it_lies():
    table = noisy_members(np.arange(5_000) % 3, members=10).T
    with pytest.raises(cd.InputError, match=r"transposed.*members_in"):
        cd.combine(table)
    assert_same(cd.combine(table, members_in="rows"), cd.combine(table.T))


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ([np.arange(9) % 2] * 3, {}, "members_in"),
        ("labels.csv", {}, "reads files"),
        ([0, 1, 1], {}, "items × members"),
        ([[0, 1], [1]], {}, "rows of one length"),
        ({"a": [0], "b": [0, 1]}, {}, "same number of items"),
        (np.zeros((0, 3)), {}, "no rows"),
        ({"a": [0, 1], "b": [0.5, 1]}, {}, "member 'b' holds 0.5"),
        ([[0], [np.inf]], {}, "holds inf"),
        ([[0], [1]], {"k": 0}, "k must be"),
        ([[0], [1]], {"k": 2, "method": "fbes"}, "finds k itself"),
        ([[0], [1]], {"method": "pam"}, "needs k"),
        ([[0], [1]], {"method": "average", "prior": 0.5}, "has none"),
        (np.arange(20_001)[:, None], {"method": "single"}, "at most 20,000 distinct rows"),
    ],
)
def test_mistakes_are_named(members, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.combine(members, **options)


def test_members_with_nearly_a_group_an_item_are_no_ids():
    fine = np.r_[0, 0, 2, 2, 4:100]
    result = cd.combine(pd.DataFrame({"a": fine, "b": fine, "c": fine, "d": np.arange(100) // 10}))
    assert len(result.experts) == 4 and same_partition(result.labels, fine)


def test_huge_labels_stay_apart():
    assert cd.combine([[np.int64(2**60)], [np.int64(2**60 + 1)]]).labels.tolist() == [0, 1]


def test_series_are_aligned_and_an_index_outranks_a_count():
    first = pd.Series(np.arange(30) % 3, [f"c{item}" for item in range(30)])
    assert cd.combine({"a": first, "b": first[::-1]}).items["label"].equals(first.astype("i4"))
    frame = pd.DataFrame({"a": first, "genes": np.arange(30) * 7})
    assert cd.combine(frame).ids.equals(first.index) and cd.pivots(frame, first[::-1]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("index", [[1, 2, 3, 4], [0, 1, 0, 1], [0, 1, 2, 3]])
def test_the_items_line_up_with_the_frame(index):
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": [5, 5, 7, 7]}, index)
    assert frame.assign(label=cd.combine(frame).items["label"])["label"].tolist() == [0, 0, 1, 1]
