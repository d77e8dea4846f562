"""What makes a clustering defensible: awkward ensembles, each item's confidence, and the evidence for k."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import invoke, label_tables, noisy_members, same_partition
from hypothesis import given
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

import consensus_dask as cd


def combine(table, k=None, **options):
    return cd.combine(table, k, members_in="columns", **options)


def six_or_two():
    """Ten members find six groups, and two find two."""
    truth = np.arange(300) % 6
    return np.c_[np.tile(truth[:, None], 10), truth // 3, truth // 3], truth


def test_members_that_saw_different_items_keep_their_groups():
    truth = np.arange(120) // 20
    table = np.transpose(
        [np.where(np.isin(truth, seen), truth, np.nan) for seen in ([0, 1, 2], [2, 3], [4, 5], [4, 5])]
    )
    assert same_partition(combine(table).labels, truth)


def test_hundreds_of_members_that_each_saw_little():
    truth = np.arange(2_000) % 10
    table = noisy_members(truth, 500, noise=0.05).astype(float)
    table[np.random.default_rng(1).random(table.shape) > 0.02] = np.nan
    assert adjusted_rand_score(truth, combine(table).labels) > 0.9


@pytest.mark.parametrize("k", [3, 8])
def test_three_noisy_members_do_as_well_as_a_vote_on_matched_labels(k):
    truth = np.arange(3_000) % k
    table = noisy_members(truth, 3, noise=0.15)
    a, b, c = (linear_sum_assignment(-pd.crosstab(each, truth).to_numpy())[1][each] for each in table.T)
    vote = np.where(b == c, b, a)
    assert adjusted_rand_score(truth, combine(table).labels) > adjusted_rand_score(truth, vote) - 0.01


@pytest.mark.parametrize("n_items", [40, 5_000])
def test_the_order_of_the_members_changes_nothing(n_items):
    table = noisy_members(np.arange(n_items) % 4, 45, noise=0.7)
    assert same_partition(combine(table).labels, combine(table[:, np.random.default_rng(0).permutation(45)]).labels)


def test_members_that_agree_by_chance_give_one_cluster_and_a_remark():
    result = combine(np.random.default_rng(0).integers(5, size=(1_000, 20)))
    assert len(result.clusters) == 1 and not result.has_structure
    assert "No structure was found" in result.remarks()[0]


@given(label_tables(items=(2, 9)))
def test_confidence_and_margin_equal_the_votes_counted_pair_by_pair(table):
    table = np.array(table, float)
    table[table >= 0] += 2  # since -1 beside 1 alone is refused as ambiguous
    result, is_seen = combine(table), ~np.isnan(table)
    others = ~np.eye(len(table), dtype=bool)
    joined = ((table[:, None] == table) & (table != -1)).sum(axis=2) * others
    cast = (is_seen[:, None] & is_seen).sum(axis=2) * others
    in_cluster = result.labels[:, None] == np.arange(len(result.clusters))
    consensus = (joined @ in_cluster) / np.maximum(cast @ in_cluster, 1)
    for item in np.flatnonzero(((cast @ in_cluster) * in_cluster).any(axis=1)):
        own, second = consensus[item, result.labels[item]], consensus[item, ~in_cluster[item]].max(initial=0)
        assert (result.confidence[item], result.margin[item]) == pytest.approx((own, own - second), abs=1e-6)
        assert result.second_best[item] == -1 if second == 0 else consensus[item, result.second_best[item]] == second


def test_clear_groups_that_are_forced_together_have_low_confidence():
    assert combine(np.tile(np.arange(400)[:, None] % 8, 5), 2).confidence.mean() < 0.5


def test_both_levels_of_a_hierarchy_are_found():
    table, truth = six_or_two()
    result = combine(table)
    assert same_partition(result.labels, truth) and same_partition(result.cut(2).labels, truth // 3)
    assert result.by_k["score"].idxmax() == 6 and result.by_k.loc[[2, 6], "pac"].tolist() == [0, 0]
    # Of an item's 299 others, 49 are with it among six groups, and 149 among two.
    assert result.by_k.loc[[2, 6], "cdf_area"].tolist() == pytest.approx([150 / 299, 250 / 299])


def test_a_method_without_a_tree_says_that_it_has_no_other_k():
    result = combine(six_or_two()[0], method="fbes")
    with pytest.raises(cd.InputError, match="no evidence"):
        result.by_k  # noqa: B018
    with pytest.raises(cd.InputError, match="can't be cut"):
        result.cut(2)


def test_a_lazy_table_is_cut_anew_after_its_workers_are_gone(scheduler):
    table, truth = six_or_two()
    with Client(scheduler):
        result = combine(da.from_array(table, 100))
    assert same_partition(result.cut(2).labels, truth // 3)


def test_small_islands_do_not_use_up_a_k_below_every_members():
    truth = np.repeat(range(7), [300, 300, 300, 10, 10, 10, 10])
    table = np.tile(truth[:, None], 8)
    for member, stray in enumerate(range(0, 800, 100)):  # Stray votes link only the three large groups.
        table[stray, member] = (truth[stray] + 1) % 3
    labels = combine(table, 3).labels
    assert adjusted_rand_score(truth[:900], labels[:900]) == 1


def test_four_tools_bins_of_a_metagenome_stay_apart(data, tmp_path):
    assert invoke("combine", data / "bins/{expert}.tsv", tmp_path / "out.zarr").exit_code == 0
    labels = cd.open_results(tmp_path / "out.zarr").items["label"]
    for path in (data / "bins").glob("*.tsv"):
        contigs, bins = pd.read_csv(path, sep="\t", header=None).to_numpy().T
        assert adjusted_rand_score(bins, labels[contigs]) > 0.6
    assert labels.value_counts(normalize=True).max() < 0.5


@pytest.mark.parametrize("noise", [0.15, 0.3])
def test_noisy_members_are_not_taken_for_tiles_and_keep_their_rare_clusters(noise):
    truth = np.repeat(range(6), [3_000] * 3 + [30] * 3)
    assert adjusted_rand_score(truth[9_000:], combine(noisy_members(truth, 15, noise)).labels[9_000:]) > 0.9


@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_many_clusters_are_scored_as_by_the_full_matrix(noise):
    members = noisy_members(np.arange(600) % 60, 8, noise)
    result = cd.combine(members, 60)
    together, inside = (members[:, None] == members).mean(axis=2), np.eye(60)[result.labels]
    means = (together @ inside - inside) / np.maximum(inside.sum(axis=0) - inside, 1)
    assert np.allclose(result.confidence, means[inside > 0], atol=1e-6)
    assert np.allclose(result.confidence - result.margin, (means * (1 - inside)).max(axis=1), atol=1e-6)
