"""What an analyst does with a stored clustering: cut it anew, score it, and add it to an AnnData."""

import numpy as np
import pandas as pd
import pytest
from helpers import invoke, noisy_members, same_partition, three_gaussians
from sklearn import metrics
from sklearn.datasets import make_blobs

import consensus_dask as cd

TRUTH = np.arange(120) % 6
IDS = pd.Index([f"cell{item}" for item in range(120)], name="id")
RUNS = pd.DataFrame(np.c_[noisy_members(TRUTH, 10, noise=0.05), TRUTH // 3, TRUTH // 3], IDS).add_prefix("run")


@pytest.fixture
def store(tmp_path):
    RUNS.assign(truth=TRUTH).to_csv(tmp_path / "runs.csv")
    invoke("combine", tmp_path / "runs.csv", tmp_path / "out.zarr", "--key", "run*")
    return tmp_path / "out.zarr"


@pytest.fixture
def anndata():
    return pytest.importorskip("anndata", reason="the extra 'anndata' is not installed")


def test_a_store_has_the_evidence_and_is_cut_anew(store, tmp_path):
    stored, direct = cd.open_results(store), cd.combine(RUNS)
    pd.testing.assert_frame_equal(stored.by_k, direct.by_k)
    assert stored.items.to_numpy() == pytest.approx(direct.items.to_numpy())
    invoke("export", store, tmp_path / "two.csv", "-k", 2)
    assert same_partition(pd.read_csv(tmp_path / "two.csv")["label"], TRUTH // 3)
    RUNS[::-1].assign(truth=0).to_csv(tmp_path / "runs.csv")
    with pytest.raises(cd.InputError, match=r"runs\.csv has changed"):
        stored.cut(2)


@pytest.mark.parametrize("method", ["consensus", "pivot"])
def test_a_clustering_of_features_is_cut_anew_and_scored(method, tmp_path):
    points, truth = make_blobs(150, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    np.save(tmp_path / "x.npy", points)
    pd.DataFrame({"truth": truth}).to_csv(tmp_path / "truth.csv", index=False)
    invoke("cluster", tmp_path / "x.npy", store := tmp_path / "out.zarr", "-k", 3, "--method", method)
    assert cd.evaluate(store, tmp_path / "truth.csv").scores["ari"].to_dict() == {"(consensus)": 1}
    assert len(cd.open_results(store).cut(2).clusters) == 2


def test_scores_equal_those_of_scikit_learn(store, tmp_path):
    labels, scores = cd.open_results(store).labels, cd.evaluate(store).scores
    functions = metrics.adjusted_rand_score, metrics.normalized_mutual_info_score, metrics.adjusted_mutual_info_score
    assert scores.loc["run0"].tolist() == pytest.approx([*(each(RUNS["run0"], labels) for each in functions), 120])
    assert cd.evaluate(store, "truth").scores["ari"].iloc[0] == metrics.adjusted_rand_score(TRUTH, labels)
    pd.DataFrame({"truth": TRUTH}, IDS)[:20:-1].to_csv(tmp_path / "some.csv")
    assert cd.evaluate(store, tmp_path / "some.csv").scores.iloc[0].tolist() == pytest.approx([1, 1, 1, 99])
    assert "(consensus)" in invoke("evaluate", store, "--reference", "truth").output


def test_names_and_confusions_are_stored_exported_and_reported(tmp_path):
    names = pd.DataFrame(
        {"a": ["B", "T", "T", "<NK>"], "b": ["B", "T", "B", "<NK>"], "c": ["B", "T", "T", "T"]}, IDS[:4]
    )
    names.to_csv(tmp_path / "types.csv")
    invoke("combine", tmp_path / "types.csv", store := tmp_path / "out.zarr", "--kind", "classes")
    assert cd.open_results(store).confusion == pytest.approx(cd.combine(names, kind="classes").confusion, nan_ok=True)
    cd.export(store, tmp_path / "labels.csv")
    assert pd.read_csv(tmp_path / "labels.csv")["name"].tolist() == names["a"].tolist()
    invoke("report", store, tmp_path / "report.html")
    assert "&lt;NK&gt;" in (page := (tmp_path / "report.html").read_text()) and "<NK>" not in page


def test_labels_are_added_to_the_input_and_never_come_back_as_members(anndata, tmp_path):
    cells, store = tmp_path / "cells.h5ad", tmp_path / "out.zarr"
    anndata.AnnData(np.eye(120, 3), RUNS.astype(str).astype("category")).write_h5ad(cells)
    invoke("combine", cells, store, "--key", "*")
    invoke("export", store, cells)
    read, result = anndata.read_h5ad(cells), cd.open_results(store)
    assert (np.eye(120, 3) == read.X).all() and read.obs[RUNS.columns].astype(int).equals(RUNS)
    assert read.obs["consensus_label"].astype(int).tolist() == result.labels.tolist()
    assert read.obs["consensus_confidence"].tolist() == result.confidence.tolist()
    assert len(cd.combine(read, key="*").experts) == 12 and len(result.cut(2).experts) == 12

    before = cells.read_bytes()
    with pytest.raises(cd.InputError, match="--overwrite"):
        cd.export(store, cells, k=2)
    assert cells.read_bytes() == before and sorted(each.name for each in tmp_path.iterdir()) == [cells.name, store.name]
    cd.export(store, cells, k=2, overwrite=True)
    assert same_partition(anndata.read_h5ad(cells).obs["consensus_label"].astype(int), TRUTH // 3)


def test_another_file_is_matched_by_id_and_keeps_its_own_columns(anndata, store, tmp_path):
    cells = tmp_path / "cells.h5ad"
    with pytest.raises(cd.InputError, match="must be an AnnData file"):
        cd.export(store, cells)
    anndata.AnnData(obs=pd.DataFrame(index=["cell7", "other", "cell0"])).write_h5ad(cells)
    cd.export(store, cells)
    assert anndata.read_h5ad(cells).obs["consensus_label"].astype(object).fillna("").tolist() == ["1", "", "0"]
    anndata.AnnData(obs=pd.DataFrame({"consensus_label": [5]}, ["cell0"])).write_h5ad(cells)
    with pytest.raises(cd.InputError, match="which no export added"):
        cd.export(store, cells, overwrite=True)


def test_a_reference_is_not_read_from_reordered_rows_without_ids(tmp_path):
    points, truth = three_gaussians(0)
    table = pd.DataFrame(points).add_prefix("x").assign(truth=truth)
    table.to_csv(source := tmp_path / "features.csv", index=False)
    invoke("cluster", source, tmp_path / "out.zarr", "-k", 3, "--members", 3, "--exclude", "truth")
    assert invoke("evaluate", tmp_path / "out.zarr", "--reference", "truth").exit_code == 0
    table[::-1].to_csv(source, index=False)
    assert "has changed since" in invoke("evaluate", tmp_path / "out.zarr", "--reference", "truth").output
