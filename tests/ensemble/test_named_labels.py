"""Members whose labels are names, against a plain vote."""

from statistics import multimode

import numpy as np
import pandas as pd
import pytest
from helpers import noisy_members, same_partition

import consensus_dask as cd

TYPES = np.array(["B cell", "T cell", "NK cell", "monocyte", "mast cell"], object)


def cell_types(seed=0):
    """Three generated tools name cells. The last often says Unknown, and two cells are of a rare type."""
    random = np.random.default_rng(seed)
    truth = TYPES[np.r_[random.integers(4, size=998), 4, 4]]
    is_wrong = (random.random((3, 1_000)) < [[0.05], [0.1], [0.1]]) & (truth != "mast cell")
    table = pd.DataFrame(np.where(is_wrong, TYPES[random.integers(4, size=(3, 1_000))], truth).T, columns=list("abc"))
    table.loc[random.random(1_000) < 0.4, "c"] = "Unknown"
    return table, truth


def test_names_are_on_average_no_worse_than_a_vote():
    """In one table either may be ahead, by its luck where the tools tie."""
    cases = [cell_types(seed) for seed in range(20)]
    ours = [cd.combine(table).items["name"].to_numpy(object) == truth for table, truth in cases]
    voted = [[min(multimode(row)) for row in table.to_numpy()] == truth for table, truth in cases]
    assert np.mean(ours) >= np.mean(voted)


def test_names_come_back_with_the_rare_one_and_with_confusions():
    table, _ = cell_types()
    result = cd.combine(table)
    names = result.items["name"].to_numpy(object)
    assert result.method == "vote" and names[-2:].tolist() == ["mast cell"] * 2
    given = pd.crosstab(names, table["c"], normalize="index")
    confusion = pd.DataFrame(result.confusion[2], result.classes, result.classes)
    assert confusion.loc[given.index, given.columns].to_numpy() == pytest.approx(given.to_numpy())


def test_the_same_names_with_unrelated_meanings_are_clusters():
    truth = np.arange(500) % 5
    result = cd.combine(pd.DataFrame(noisy_members(truth, 6, noise=0.02)).map("cluster_{}".format))
    assert result.names is None and same_partition(result.labels, truth)


def test_names_match_whatever_their_case_and_can_be_renamed():
    table = {
        "a": ["T cell", "B cell", "T cell"],
        "b": ["t Cell", "B cell", "T cell"],
        "c": ["CD4 T", "B cell", "CD8 T"],
    }
    result = cd.combine(table, rename={"CD* T": "T cell"})
    assert result.items["name"].tolist() == table["a"] and result.confidence.tolist() == [1, 1, 1]
    with pytest.raises(cd.InputError, match="changes no label"):
        cd.combine(table, rename={"NK": "T cell"})


def test_numbers_are_classes_only_on_request_and_take_no_k():
    table = {"a": [3, 3, 7, 7], "b": [3, 3, 7, 7], "c": [3, 7, 7, 7]}
    assert cd.combine(table).names is None and cd.combine(table, kind="classes").names == ["3", "7"]
    with pytest.raises(cd.InputError, match="give no k"):
        cd.combine(table, 2, kind="classes")


def test_names_that_are_all_noise_or_missing_give_no_cluster():
    assert cd.combine({"a": [-1, None], "b": [-1, None]}, kind="classes").labels.tolist() == [-1, -1]
