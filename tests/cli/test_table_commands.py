"""The commands combine and cluster: their inputs and their store."""

import gzip

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from dying import dies
from helpers import contents, full_coassociation, invoke, noisy_members, run, same_partition, write_corpus
from scipy import sparse
from scipy.io import mmwrite, savemat
from sklearn.datasets import make_blobs

import consensus_dask as cd

TRUTH = np.arange(90) % 3
IDS = [f"{item:03}" for item in range(90)]
LABELS = noisy_members(TRUTH, members=6, noise=0.1)
FEATURES = np.random.default_rng(0).normal(np.eye(3, 6)[TRUTH] * 14).round(3)


def write_anndata(path, values, **parts):
    anndata = pytest.importorskip("anndata", reason="the extra 'anndata' is not installed")
    obs = pd.DataFrame(LABELS, IDS).add_prefix("leiden").astype(str).astype("category").assign(depth=0.5, batch=1)
    content = anndata.AnnData(values, obs, **parts)
    content.write_h5ad(path) if path.suffix == ".h5ad" else content.write_zarr(path)


def write_group(path, values):
    zarr.create_array(path, name="a/values", data=values, chunks=(16, 2))
    zarr.create_array(path, name="truth", data=TRUTH)


WRITERS = {
    "a.csv": lambda path, values: pd.DataFrame(values).to_csv(path),
    "bare.csv": lambda path, values: pd.DataFrame(values).to_csv(path, index=False),
    "a.tsv.gz": lambda path, values: pd.DataFrame(values).add_prefix("k").to_csv(path, sep="\t", index=False),
    "excel.csv": lambda path, values: pd.DataFrame(values).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "r.txt": lambda path, values: pd.DataFrame(values).add_prefix("V").to_csv(path, sep=" ", index_label=False),
    "a.txt": np.savetxt,
    "a.parquet": lambda path, values: pd.DataFrame(values).add_prefix("k").to_parquet(path),
    "parts.parquet": lambda path, values: dd.from_pandas(pd.DataFrame(values).add_prefix("k"), 13).to_parquet(
        path, write_index=False
    ),
    "a.npy": np.save,
    "a.npz": lambda path, values: np.savez(path, values=values, truth=TRUTH),
    "a.mat": lambda path, values: savemat(path, {"values": values, "gt": TRUTH[:, None]}),
    "a.zarr": lambda path, values: zarr.create_array(path, data=values),
    "group.zarr": write_group,
}
SPARSE_WRITERS = {
    "sparse.npz": lambda path, values: sparse.save_npz(path, sparse.csc_array(values)),
    "a.mtx": lambda path, values: mmwrite(path, sparse.coo_array(values)),
    "sparse.h5ad": lambda path, values: write_anndata(path, sparse.csr_matrix(values)),
    "embedded.h5ad": lambda path, values: write_anndata(path, np.zeros((90, 1)), obsm={"X_pca": values}),
    "cells.zarr": write_anndata,
}


def combined(tmp_path, text, *options):
    (tmp_path / "a.csv").write_text(text)
    done = invoke("combine", tmp_path / "a.csv", tmp_path / "out.zarr", "--overwrite", *options)
    return cd.open_results(tmp_path / "out.zarr") if done.exit_code == 0 else done.output


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_of_labels_gives_the_same(name, tmp_path):
    WRITERS[name](tmp_path / name, LABELS)
    done = invoke("combine", tmp_path / name, tmp_path / "out.zarr")
    assert "Found 3 clusters" in done.output
    stored, expected = cd.open_results(tmp_path / "out.zarr"), cd.combine(LABELS)
    assert np.array_equal(zarr.open_array(tmp_path / "out.zarr/labels")[:], expected.labels)
    assert np.array_equal(stored.confidence, expected.confidence) and stored.clusters.equals(expected.clusters)
    assert stored.experts.to_numpy() == pytest.approx(expected.experts.to_numpy())


@pytest.mark.parametrize("name", WRITERS | SPARSE_WRITERS)
def test_every_format_of_features_gives_the_same(name, tmp_path):
    (WRITERS | SPARSE_WRITERS)[name](tmp_path / name, FEATURES)
    done = invoke("cluster", tmp_path / name, tmp_path / "out.zarr")
    assert "90 items of 6 features" in done.output
    assert cd.open_results(tmp_path / "out.zarr").labels.tolist() == TRUTH.tolist()


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_anndata_asks_for_its_columns(name, tmp_path):
    write_anndata(tmp_path / name, FEATURES)
    assert "leiden5, batch" in invoke("combine", tmp_path / name, tmp_path / "out.zarr").output
    invoke("combine", tmp_path / name, tmp_path / "out.zarr", "--key", "leiden*")
    result = cd.open_results(tmp_path / "out.zarr")
    assert list(result.ids) == IDS and len(result.experts) == 6 and same_partition(result.labels, TRUTH)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,a,b\n007,1,x\nNA,1,x\n3,2,y\n", ["007", "NA", "3"]),
        (",a,b\n0,1,x\n1,1,x\n2,2,y\n", ["0", "1", "2"]),
        ('"","a","b"\n"1",1,"x"\n"2",1,"x"\n"3",2,"y"\n', ["1", "2", "3"]),
        ("a,b,cell_id\n1,x,p\n1,x,q\n2,y,r\n", ["p", "q", "r"]),
        (",gene,a,b\n0,p,1,x\n1,q,1,x\n2,r,2,y\n", ["p", "q", "r"]),
        ("Runs of May,,,\n\ngene,a,b,\np, 1,x ,\nq,1.0,x,\n,,,\nr,2,y,\n", ["p", "q", "r"]),
        ("About,Runs,\nid,a,b\np,1,x y\nq,1,x\u00a0y\nr,2,z\n", ["p", "q", "r"]),
        ("May,,\n,,\nid,a,b\np,1,x\nq,1,x\nr,2,z\n", ["p", "q", "r"]),
        ("id;a;b\np;1.000,0;x\nq;1000;x\nr;1;z\n", ["p", "q", "r"]),
        ("p,1,x\nq,1,x\nr,2,y\n", ["p", "q", "r"]),
    ],
)
def test_ids_are_carried_and_cast_no_vote(text, ids, tmp_path):
    result = combined(tmp_path, text)
    assert list(result.ids) == ids and result.labels.tolist() == [0, 0, 1] and len(result.experts) == 2


def test_empty_cells_are_unseen_and_an_empty_row_keeps_its_place(tmp_path):
    assert combined(tmp_path, "a,b\n1,\n,\n1,NA\n-1,-1\n2,2\n").labels.tolist() == [0, -1, 0, -1, 1]


def test_options_settle_what_is_in_doubt(tmp_path):
    assert "--no-header" in combined(tmp_path, "0,1\n0,1\n1,0\n")
    assert combined(tmp_path, "0,1\n0,1\n1,0\n", "--no-header").labels.tolist() == [0, 0, 1]
    assert "--noise none" in combined(tmp_path, "a,b\n1,1\n-1,-1\n")
    assert combined(tmp_path, "a,b\n1,1\n-1,-1\n", "--noise", "none").labels.tolist() == [0, 1]
    assert combined(tmp_path, "a,b\nx,x\nodd,odd\n", "--noise", "odd").labels.tolist() == [0, -1]
    wide = pd.DataFrame(noisy_members(np.arange(500) % 2, 10).T, list("abcdefghij")).add_prefix("i").to_csv()
    assert "--members-in" in combined(tmp_path, wide)
    result = combined(tmp_path, wide, "--members-in", "rows")
    assert (result.ids[499], result.experts.index[9], len(result.clusters)) == ("i499", "j", 2)


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("combine", b"", "no table"),
        ("combine", b"a,b\n", "shape is (0, 2)"),
        ("combine", b"a,b\n1,1\n1,1\n2", "Expected 2 columns"),
        ("combine", "a,b\n1,1\n".encode("utf-16"), "UTF-8"),
        ("combine", gzip.compress(b"a,b\n1,1\n"), "UTF-8"),
        ("combine", b"a,b\n1,0.25\n1,1\n", "member 'b' holds 0.25"),
        ("combine", b"id,a\np,1\nq,2\nTotal,3\n", "summary"),
        ("combine", b"a,b\nkg,kg\n" + b"1,1\n" * 30, "'kg' in row 1"),
        ("combine", b"a,b\n1,1\n(1),1\n", "'(1)' in row 2"),
        ("cluster", b"a,b\n1.5,2\n2.5,3\nabout 4,4\n", "'about 4' in row 3"),
        ("cluster", b"a\tb\n1,234\t2\n7\t3\n", "'1,234' in row 1"),
        ("cluster", b"a,b\n1,2\n3,\n", "row 2, feature 2 is missing"),
        ("cluster", b"a,b\n1,2\n3,high\n", "'high' in row 2"),
    ],
)
def test_bad_files_are_named_with_the_cause(command, content, cause, tmp_path):
    (tmp_path / "bad.csv").write_bytes(content)
    done = invoke(command, tmp_path / "bad.csv", tmp_path / "out.zarr")
    assert done.exit_code == 1 and "bad.csv" in done.output and cause in done.output
    assert not (tmp_path / "out.zarr").exists()


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, 1]] * 2, object))
    assert "can't be read" in invoke("combine", tmp_path / "a.npy", tmp_path / "out.zarr").output


def test_a_store_is_kept_redone_or_refused(tmp_path):
    table, out = tmp_path / "a.npy", tmp_path / "out.zarr"
    np.save(table, LABELS)
    invoke("combine", table, out, "--coassociation")
    first = contents(out)
    assert zarr.open_array(out / "coassociation")[:] == pytest.approx(full_coassociation(LABELS))
    assert "Already finished" in invoke("combine", table, out, "--coassociation").output
    assert "k unset, not 2" in invoke("combine", table, out, "-k", 2).output
    assert "distinct rows" in invoke("combine", table, out, "-k", 90, "--overwrite").output
    assert "inside the store" in invoke("combine", out / "coassociation", out, "--overwrite").output
    assert "results of combine" in invoke("fuse", write_corpus(tmp_path / "masks", 1), out).output
    assert "ARI" in invoke("evaluate", out).output
    assert "not a consensus-dask store" in invoke("combine", table, tmp_path / "masks", "--overwrite").output
    assert contents(out) == first
    np.save(table, LABELS[:30])
    assert "Found" in invoke("combine", table, out, "--coassociation").output
    invoke("combine", table, out, "--overwrite")
    assert len(cd.open_results(out).labels) == 30 and not (out / "coassociation").exists()


def test_a_matrix_that_cannot_fit_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((600_000, 1), np.uint8))
    assert "1,440.0 GB" in invoke("combine", tmp_path / "a.npy", tmp_path / "out.zarr", "--coassociation").output


def test_an_unfinished_store_does_not_open_and_is_redone(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,1\n2,2\n")
    assert dies(5, "combine", tmp_path / "a.csv", tmp_path / "out.zarr")
    with pytest.raises(cd.InputError, match="did not finish"):
        cd.open_results(tmp_path / "out.zarr")
    assert "Found" in invoke("combine", tmp_path / "a.csv", tmp_path / "out.zarr").output


@pytest.mark.parametrize("method", ["consensus", "pivot"])
def test_stored_features_past_the_sample_are_labelled_on_the_workers(method, tmp_path, scheduler):
    points, truth = make_blobs([150_000, 20_000, 3_000], centers=np.eye(3, 8) * 16, random_state=0)
    zarr.create_array(tmp_path / "a.zarr", data=points, chunks=(50_000, 8))
    options = "-k", 3, "--method", method, "--members", 6, "--scheduler", scheduler
    done = run("cluster", tmp_path / "a.zarr", tmp_path / "out.zarr", *options)
    result = cd.open_results(tmp_path / "out.zarr")
    assert done.returncode == 0 and same_partition(result.labels, truth) and result.margin.min() > 0
    assert result.labels[result.clusters["pivot"]].tolist() == [0, 1, 2] and result.clusters["size"].sum() == len(truth)


def test_local_workers_give_the_same_store(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=noisy_members(np.arange(120_000) % 5, noise=0.6).astype(np.uint8))
    invoke("combine", tmp_path / "a.zarr", tmp_path / "threads.zarr")
    assert "4 local workers" in run("combine", tmp_path / "a.zarr", tmp_path / "workers.zarr", "--workers", 4).stdout
    assert contents(tmp_path / "threads.zarr") == contents(tmp_path / "workers.zarr")


def test_no_item_is_taken_for_a_title_nor_a_label_for_two(tmp_path):
    assert combined(tmp_path, ",,\nT,,\nT,1,1\nB,2,2\n", "--no-header").labels.tolist() == [-1, 0, 0, 1]
    assert combined(tmp_path, "type\nT cell\nT cell\nB cell\nB cell\n").labels.tolist() == [0, 0, 1, 1]
    assert len(combined(tmp_path, "0,0,1,1\n1,1,0,0\n2,2,5,5\n", "--members-in", "rows", "--no-header").labels) == 4
    assert len(combined(tmp_path, "a,index\n1,1\n1,1\n2,2\n", "--key", "a,index").experts) == 2


def test_ids_of_several_levels_are_joined(tmp_path):
    pd.DataFrame({"plate": ["p", "q"], "well": [1, 2], "a": [0, 1]}).set_index(["plate", "well"]).to_parquet(
        tmp_path / "a.parquet"
    )
    invoke("combine", tmp_path / "a.parquet", tmp_path / "out.zarr")
    assert list(cd.open_results(tmp_path / "out.zarr").ids) == ["p/1", "q/2"]


def test_numbers_that_name_items_are_no_features(tmp_path):
    table, out = tmp_path / "a.csv", tmp_path / "out.zarr"
    frame = pd.DataFrame(FEATURES, np.arange(90) * 997 % 1009).add_prefix("f").assign(kind="leaf")
    frame.to_csv(table, index_label="CustomerID")
    assert "Neither: 'kind'" in invoke("cluster", table, tmp_path / "plain.zarr").output
    assert "Ids: 'CustomerID'. Features: 'f0'," in invoke("cluster", table, out, "--exclude", "kind").output
    frame.to_csv(table, index_label="code")
    again = "cluster", table, out, "--exclude", "kind", "--overwrite"
    assert "could be ids or a feature" in invoke(*again).output
    assert "6 features" in invoke(*again, "--id", "code").output
    assert "7 features" in invoke(*again, "--key", "code,*").output
    assert "not a .csv file" in invoke("cluster", table, tmp_path / "out.csv").output


def test_remarks_cast_no_vote_and_words_are_no_features(tmp_path):
    assert list(combined(tmp_path, "a,b,Notes\n1,T,ok\n1,T,\n2,B,ok\n").experts.index) == ["a", "b"]
    (tmp_path / "f.csv").write_text("x,y,species\n" + "0.5,1.5,setosa\n9.5,7.5,virginica\n" * 9)
    ran = invoke("cluster", tmp_path / "f.csv", tmp_path / "f.zarr", "-k", 2, "--method", "pivot")
    assert "Features: 'x', 'y'. Neither: 'species'" in ran.output and ran.exit_code == 0
