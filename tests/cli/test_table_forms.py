"""Tables in the forms in which other tools keep them."""

import numpy as np
import pandas as pd
import pytest
from helpers import invoke, noisy_members, same_partition
from scipy import sparse

import consensus_dask as cd

TRUTH = np.arange(60) % 3
WIDE = pd.DataFrame(noisy_members(TRUTH, 5, 0.1), [f"i{item}" for item in range(60)], list("abcde"))
LONG = (
    WIDE.rename_axis(index="task", columns="worker").stack().rename("label").reset_index().sample(280, random_state=0)
)
LARGE = 720575940621039145


def run(tmp_path, name, *options, text=None, command="combine"):
    if text is not None:
        (tmp_path / name).write_text(text)
    ran = invoke(command, tmp_path / name, tmp_path / "out.zarr", "--overwrite", *options)
    return cd.open_results(tmp_path / "out.zarr") if ran.exit_code == 0 else None, ran.output


def is_the_truth(result):
    return same_partition(result.items["label"][WIDE.index], TRUTH)


def test_large_labels_beside_a_missing_one_stay_apart(tmp_path):
    labels = [LARGE, LARGE, LARGE + 1, LARGE + 1, None]
    frame = pd.DataFrame({"a": pd.array(labels, "Int64"), "b": pd.array(labels, "Int64")})
    frame.to_csv(tmp_path / "a.csv", index=False), frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text(frame.to_csv(index=False).replace("5,", "5.0,").replace("6,", "6.0,"))
    results = [run(tmp_path, name)[0] for name in ("a.csv", "b.csv", "a.parquet")] + [cd.combine({"a": labels})]
    for result in results:
        assert result.labels.tolist() == [0, 0, 1, 1, -1] and (result.experts["groups"] == 2).all()
    series = {"a": pd.Series(labels[:4]), "b": pd.Series([0, 0, 1, 1, 1])}
    assert cd.combine(series).experts["groups"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("5,1 5,1 5,10 5,10", [0, 0, 1, 1]),
        ("01 01 1 1", [0, 0, 1, 1]),
        ("1e3 1e3 1000 1000", [0, 0, 1, 1]),
        ("7 7.0 7.00 -1.0", [0, 0, 0, -1]),
        ("1.1 1.1 1.10 1.10", "holds 1.1"),
        ("7.20576E+17 7.20576E+17 1 1", "'7.20576E+17' in row 1"),
        (" ".join(f"0,{cents}" for cents in range(11, 40)), "holds 0.11"),
    ],
)
def test_a_label_is_text(cells, labels, tmp_path):
    result, output = run(tmp_path, "a.tsv", text="a\tb\n" + "".join(f"{cell}\t{cell}\n" for cell in cells.split()))
    assert labels in output if result is None else result.labels.tolist() == labels


def test_numbers_as_headings_raise_a_question_and_any_name_may_be_an_item(tmp_path):
    text = WIDE.iloc[:, :3].set_axis([42, 7, 123], axis=1).to_csv(index=False)
    assert "--header or --no-header" in run(tmp_path, "a.csv", text=text)[1]
    assert run(tmp_path, "a.csv", "--header")[0].experts.index.tolist() == ["42", "7", "123"]
    for name in ("average", "total"):
        assert run(tmp_path, "a.csv", text=WIDE.rename({"i59": name}).to_csv())[0].ids[-1] == name
    for row in (WIDE.sum().rename("Total"), WIDE.mean().round(2).rename("average")):
        assert "summary" in run(tmp_path, "a.csv", text=pd.concat([WIDE, row.to_frame().T]).to_csv())[1]
    assert "units" in run(tmp_path, "a.csv", text="id,a,b\n-,group,group\np,1,1\nq,1,1\nr,2,2\n")[1]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_long_table_is_its_wide_one(name, tmp_path):
    table = LONG.assign(seconds=np.linspace(1, 9, 280))[["seconds", "label", "worker", "task"]]
    table.to_csv(tmp_path / "a.csv", index=False), table.to_parquet(tmp_path / "a.parquet")
    result, output = run(tmp_path, name)
    assert is_the_truth(result) and sorted(result.experts.index) == list("abcde")
    assert "Ids: 'task'. Members' names: 'worker'. Labels: 'label'. Neither: 'seconds'" in output


def test_a_long_table_in_doubt_raises_a_question(tmp_path):
    assert "--long" in run(tmp_path, "a.csv", text=LONG.to_csv(index=False, header=["Bild", "Person", "Wahl"]))[1]
    assert is_the_truth(run(tmp_path, "a.csv", "--long", "Bild,Person,Wahl")[0])
    assert "--long" in run(tmp_path, "a.csv", text=LONG.to_csv(index=False, header=False))[1]
    assert is_the_truth(run(tmp_path, "a.csv", "--long", "0,1,2")[0])
    assert "ann gives the item 'p' several" in run(tmp_path, "a.csv", text="task,worker,label\np,ann,1\np,ann,2\n")[1]
    assert "row 2 has a label, but no worker" in run(tmp_path, "a.csv", text="task,worker,label\np,ann,1\np,,2\n")[1]


@pytest.mark.parametrize("header", [False, ["contig", "bin"]])
def test_a_file_for_each_clustering_is_joined_by_item(header, tmp_path):
    (tmp_path / "bins").mkdir()
    for worker, rows in LONG.groupby("worker"):
        named = rows.assign(label=rows["label"].map(f"{worker}.{{}}".format))[["task", "label"]]
        named.to_csv(tmp_path / f"bins/{worker}.tsv", sep="\t", index=False, header=header)
    result, _ = run(tmp_path, "bins/{expert}.tsv")
    assert is_the_truth(result) and len(result.ids) == 60 and result.experts.index.tolist() == list("abcde")
    assert "is an input" in invoke("export", tmp_path / "out.zarr", tmp_path / "bins/a.tsv/x", "--overwrite").output
    (tmp_path / "bins/f.tsv").write_text("1\t1\n2\t1\n3\t2\n")
    assert "Found" in invoke("combine", tmp_path / "bins/{expert}.tsv", tmp_path / "out.zarr").output
    assert len(cd.open_results(tmp_path / "out.zarr").ids) == 63


def test_real_bins_are_read_whole(data, tmp_path):
    invoke("combine", data / "bins/{expert}.tsv", tmp_path / "out.zarr")
    tables = {path.stem: pd.read_table(path, header=None) for path in (data / "bins").glob("*.tsv")}
    result = cd.open_results(tmp_path / "out.zarr")
    assert set(result.ids) == {item for table in tables.values() for item in table[0]}
    assert result.experts["groups"].to_dict() == {
        name: table.drop_duplicates(0, keep=False)[1].nunique() for name, table in tables.items()
    }


def test_very_wide_features_are_read_either_way_round(tmp_path):
    values = np.random.default_rng(0).normal(TRUTH[:30, None] * 3, size=(30, 12_000)).round(9)
    frame = pd.DataFrame(values, WIDE.index[:30]).add_prefix("gene")
    (
        frame.to_csv(tmp_path / "a.csv"),
        frame.T.to_csv(tmp_path / "genes.tsv", sep="\t"),
        np.save(tmp_path / "a.npy", values.T),
    )
    for name, *options in (["a.csv"], ["genes.tsv", "--features-in", "rows"], ["a.npy", "--features-in", "rows"]):
        result, output = run(tmp_path, name, "-k", 3, "--members", 3, *options, command="cluster")
        assert "30 items of 12,000 features" in output and same_partition(result.labels, TRUTH[:30])
        assert name == "a.npy" or list(result.ids) == list(frame.index)


def test_the_partition_column_casts_no_vote(tmp_path):
    WIDE.assign(part=np.arange(60) // 5).to_parquet(tmp_path / "runs", partition_cols=["part"])
    (tmp_path / "runs/_SUCCESS").touch()
    result, output = run(tmp_path, "runs")
    assert list(result.ids) == list(WIDE.index) and is_the_truth(result) and "Neither: 'part'" in output
    LONG.to_parquet(tmp_path / "answers", partition_cols=["worker"], index=False)
    assert is_the_truth(run(tmp_path, "answers")[0])


def test_sparse_features_may_have_64_bit_indices():
    features = sparse.csr_array(np.eye(3)[TRUTH] * np.random.default_rng(0).uniform(9, 10, (60, 1)))
    features.indices, features.indptr = features.indices.astype(np.int64), features.indptr.astype(np.int64)
    model = cd.PivotKMeans(3, n_members=10, random_state=0).fit(features)
    assert same_partition(model.labels_, TRUTH) and same_partition(model.predict(features), TRUTH)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cell,sample,method,group\nc1,s1,x,ko\nc2,s1,x,ko\nc3,s2,x,wt\nc4,s2,x,wt\n", [0, 0, 1, 1]),
        ("a,b\n1e+05,-1.\n100000,-1\n+2,3\n2,3\n", [0, 0, 1, 1]),
        ("a,b,c\n0,0,0,\n0,0,0,\n1,1,1,\n1,1,1,\n", [0, 0, 1, 1]),
        ("Results,\n,\nkmeans,ward\n0,0\n0,0\n1,1\n1,1\n", [0, 0, 1, 1]),
        ("Results\n0,0\n0,0\n1,1\n1,1\n", [0, 0, 1, 1]),
        ("id,42,7\n5,0,0\n6,0,0\n8,1,1\n9,1,1\n", [0, 0, 1, 1]),
        ("s9,,\ns1,0,0\ns2,0,0\ns3,1,1\n", [-1, 0, 0, 1]),
        ("@Version:0.9.1\n@SampleID:s\n@@SEQUENCEID\tBINID\np\t1\nq\t1\nr\t2\ns\t2\n", [0, 0, 1, 1]),
        ("HITId,WorkerId,Answer,Approve,Reject\np,a,x\nq,a,y\np,b,x\nq,b,y\n", [0, 1]),
        ("a,p\n1,1e-05\n1,2e-07\n2,1e-05\n", "holds 1e-05"),
        ("a,p\n1,.5\n1,.25\n2,.5\n", "holds 0.5"),
        ("a\tp\n1\t0,51\n1\t0,25\n2\t0,51\n", "holds 0.51"),
        ("a,b\n+1,+1\n+1,+1\n-1,-1\n", "--noise none"),
        ("a,b\n7E+17,1\n1,1\n", "'7E+17' in row 1"),
        ("id,a\np,1\nq,2\nTotal,3\nMean,2\n", "summary"),
        ("INPUT:image,OUTPUT:result,ASSIGNMENT:worker_id,seconds\np,x,a,1\nq,y,a,1\np,x,b,1\nq,y,b,1\n", "--long"),
    ],
)
def test_a_table_is_read_as_it_was_meant_or_refused(text, expected, tmp_path):
    result, output = run(tmp_path, "a.csv", text=text)
    assert expected in output if isinstance(expected, str) else result.labels.tolist() == expected, output


def test_decimal_commas_make_no_ids_and_hide_no_totals(tmp_path):
    text = "x;y\n1,5;2,5\n1,6;2,4\n7,1;2,6\n7,3;2,3\n"
    assert "Features: 'x', 'y'" in run(tmp_path, "a.csv", "-k", 2, "--members", 2, text=text, command="cluster")[1]
    text = "id;x\na;1,5\nb;3,5\nc;7,0\nTotal;12\n"
    assert "summary" in run(tmp_path, "a.csv", text=text, command="cluster")[1]
    assert "'1.250'" in run(tmp_path, "a.tsv", text="x\ty\n0,5\t1.250\n1\t2.500\n", command="cluster")[1]


def test_files_are_joined_by_names_and_not_by_row_numbers(tmp_path):
    (tmp_path / "a.csv").write_text(",contig,bin\n1,x,1\n2,y,1\n4,z,2\n5,w,2\n")
    (tmp_path / "b.csv").write_text(",contig,bin\n1,x,1\n2,z,2\n4,y,1\n5,w,2\n")
    (tmp_path / "c.csv").write_text(",0\nx-1,5\ny-1,5\nz-1,6\n")
    result, output = run(tmp_path, "{expert}.csv")
    assert result.items["label"][list("xyzw")].tolist() == [0, 0, 1, 1] and "any item of c" in output
    (tmp_path / "c.csv").write_text("k0,unbinned\nk1,bin.1\nk2,bin.1\nk3,bin.2\n")
    assert "--no-header" in run(tmp_path, "{expert}.csv")[1]


def test_parts_may_differ_in_order_and_gaps_but_not_repeat_their_items(tmp_path):
    for name in ("runs", "each"):
        (tmp_path / name).mkdir()
    pd.DataFrame({"a": [0, 0], "b": [None, None]}).to_parquet(tmp_path / "runs/0.parquet")
    pd.DataFrame({"b": ["x", "x"], "a": [1, 1]}).to_parquet(tmp_path / "runs/1.parquet")
    (tmp_path / "runs/README.txt").write_text("Two runs.")
    assert run(tmp_path, "runs")[0].labels.tolist() == [0, 0, 1, 1]
    for name in ("km", "gmm"):
        pd.DataFrame({"id": list("pqr"), "cluster": [0, 0, 1]}).to_parquet(tmp_path / f"each/{name}.parquet")
    assert "{expert}.parquet" in run(tmp_path, "each")[1]
    assert run(tmp_path, "each/{expert}.parquet")[0].labels.tolist() == [0, 0, 1]


ROWS = [f"#{at},{at % 3},{at % 3 + 1},{at % 3}" for at in range(400)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([*ROWS[:150], "id,a,b,c", *ROWS[150:300], "id,a,b,c", *ROWS[300:]], "files were joined"),
        ([*ROWS[:250], "id,a,b,c", *ROWS[250:300], "id,a,b,c", *ROWS[300:]], "files were joined"),
        ([*ROWS, ",399,799,399"], "summary"),
        ([*ROWS, "Total,399,799,399", "Source: lab,,,"], "summary"),
        ([*ROWS[:300], '"x,0,1,0', *ROWS[300:310], '"y,0,1,0', *ROWS[310:]], "is not closed"),
        ([*ROWS, "#400,1,2,1,1"], "#400"),
    ],
)
def test_no_row_is_added_or_lost_in_silence(tmp_path, rows, cause):
    (tmp_path / "a.csv").write_text("\n".join(["id,a,b,c", *(row.replace("#", "n") for row in rows[:-1]), rows[-1]]))
    ran = invoke("combine", tmp_path / "a.csv", tmp_path / "out.zarr")
    assert ran.exit_code == 1 and cause in ran.output, ran.output
