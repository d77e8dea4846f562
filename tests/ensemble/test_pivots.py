"""The co-association matrix and the pivots, against slow versions that compare all pairs."""

import json
from itertools import combinations, product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import full_coassociation, label_tables, noisy_members
from hypothesis import given
from hypothesis import strategies as st

import consensus_dask as cd
from consensus_dask.ensemble import pivots
from consensus_dask.options import PIVOT_CRITERIA


def scores_from_matrix(table, reference, criterion):
    """Return each item's score by a criterion of sums, from the full co-association matrix."""
    matrix, same = full_coassociation(table), reference[:, None] == reference
    inside, outside = (matrix * same).sum(axis=1), (matrix * ~same).sum(axis=1)
    return {"maxsumint": inside, "minsumnoint": -outside, "maxsumdiff": inside - outside}[criterion]


def slow_mus(table, reference):
    """Return the MUS pivots by listing every set of one item from each group."""
    zero = full_coassociation(table) == 0
    groups = [np.flatnonzero(reference == label) for label in np.unique(reference)]
    candidates = [sorted(group, key=lambda i: -zero[i].sum())[: min(10, *map(len, groups))] for group in groups]
    pools = groups if len(groups) <= 3 else candidates

    def ways(own, item):
        others = product(*pools[:own], *pools[own + 1 :])
        return sum(all(zero[a, b] for a, b in combinations((item, *picked), 2)) for picked in others)

    return [max(items, key=lambda item: ways(own, item)) for own, items in enumerate(candidates)]


@given(label_tables())
def test_coassociation_is_the_full_matrix(table):
    assert cd.coassociation(table).compute() == pytest.approx(full_coassociation(table))


def test_shares_are_of_the_members_that_saw_both():
    matrix = cd.coassociation({"a": [0, 0, None], "b": [None, 0, 0]}).compute()
    assert matrix.tolist() == [[1, 1, 0], [1, 1, 1], [0, 1, 1]]


def test_noise_gets_no_vote_together():
    assert cd.coassociation({"a": [0, 0, -1, -1]}).compute()[2:, 2:].tolist() == [[1, 0], [0, 1]]
    assert cd.coassociation({"a": [0, 0, -1, -1]}, noise=None).compute()[2, 3] == 1


def test_blocks_of_a_huge_matrix_are_computed_alone(client):
    table = noisy_members(np.arange(200_000) % 7, members=6)
    matrix = cd.coassociation(da.from_array(table, chunks=(30_001, 4)))
    items = np.r_[4_090:4_100, 174_755:174_770]
    assert matrix.shape == (200_000, 200_000)
    assert matrix[items][:, items].compute() == pytest.approx(full_coassociation(table[items]))


@given(label_tables(), st.sampled_from(PIVOT_CRITERIA[:3]), st.randoms())
def test_sums_pick_the_first_best_item(table, criterion, random):
    reference = np.array([random.choice([7, 3, 5, -1]) for _ in table])
    scores = scores_from_matrix(table, reference, criterion).round(9)
    groups = [np.flatnonzero(reference == label) for label in np.unique(reference[reference > 0])]
    assert cd.pivots(table, reference, criterion).tolist() == [group[scores[group].argmax()] for group in groups]


@pytest.mark.parametrize("criterion", PIVOT_CRITERIA[:3])
def test_the_estimate_for_missing_labels_picks_nearly_the_best(criterion, monkeypatch):
    truth = np.arange(600) % 3
    table = np.where(np.random.default_rng(0).random((600, 20)) < 0.2, np.nan, noisy_members(truth))
    monkeypatch.setattr(pivots, "MAX_EXACT_ATOMS", 0)
    scores = scores_from_matrix(table, truth, criterion)
    for label, pivot in enumerate(cd.pivots(table, truth, criterion)):
        assert scores[pivot] >= np.quantile(scores[truth == label], 0.95)


@pytest.mark.parametrize(("k", "seed"), list(product(range(1, 7), range(4))))
def test_mus_counts_every_way(k, seed):
    truth = np.arange(k * (13 if k < 5 else 4)) % k
    table = noisy_members(truth, members=3, noise=0.35, seed=seed) - (seed == 3) * (k > 2)
    assert cd.pivots(table, truth, "mus").tolist() == slow_mus(table, truth)


def test_mus_takes_many_clear_clusters():
    truth = np.arange(3_000) % 100
    assert cd.pivots(noisy_members(truth, noise=0), truth, "mus").tolist() == list(range(100))


@pytest.mark.parametrize(("items", "k", "noise"), [(120_000, 10, 0.4), (1_000, 100, 0.15)])
def test_mus_refuses_too_much_work(items, k, noise):
    truth = np.arange(items) % k
    with pytest.raises(cd.InputError, match=r"MUS.*maxsumdiff"):
        cd.pivots(noisy_members(truth, noise=noise), truth, "mus")


def test_the_answers_are_pivmets(data):
    for case in map(json.loads, (data / "pivots.jsonl").read_text().splitlines()):
        for criterion, expected in case["pivots"].items():
            assert cd.pivots(case["members"], case["reference"], criterion).tolist() == expected


def test_groups_come_in_sorted_order():
    assert cd.pivots([[0], [1], [2]], ["b", "c", "a"]).tolist() == [2, 0, 1]


def test_mistakes_are_named():
    with pytest.raises(cd.InputError, match="one label for each of 2 items"):
        cd.pivots([[0], [1]], [0])
    with pytest.raises(cd.InputError, match="criterion must be"):
        cd.pivots([[0], [1]], [0, 1], "best")


@pytest.mark.parametrize("criterion", PIVOT_CRITERIA)
@pytest.mark.parametrize("gap", [np.nan, None, ""])
def test_items_that_the_reference_leaves_out_get_no_pivot(gap, criterion):
    assert cd.pivots([[0], [0], [1], [1], [2]], ["a", "a", "b", "b", gap], criterion).tolist() == [0, 2]
    assert cd.pivots([[0]], [gap], criterion).tolist() == []


def test_a_reference_that_lacks_an_id_is_not_matched_by_position():
    members = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 0, 1, 1]}, list("pqrs"))
    assert cd.pivots(members, pd.Series([1, 0, 1, 0], list("rpsq"))).tolist() == [0, 2]
    with pytest.raises(cd.InputError, match="lacks or repeats"):
        cd.pivots(members, pd.Series([1, 0, 1, 0], list("rpsx")))
