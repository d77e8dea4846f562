"""Tables that stay on disk: they give what the same table gives in memory, and a stopped run goes on where it was."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import zarr
from helpers import contents, invoke, noisy_members, run
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import metrics

import consensus_dask as cd
from consensus_dask.core.grouping import contingency
from consensus_dask.ensemble.comparison import compare_partitions
from consensus_dask.ensemble.table import parts
from consensus_dask.execution import rows, workspaces
from consensus_dask.io import tables
from consensus_dask.io.tables import delimited_pieces, parquet

N = 3000
TRUTH = np.random.default_rng(0).integers(4, size=N)
MEMBERS = pd.DataFrame(noisy_members(TRUTH, 6)).add_prefix("m")
IDS = [f"cell-{at}" for at in range(N)]
POINTS = pd.DataFrame(np.random.default_rng(0).normal(8 * np.eye(4)[TRUTH])).add_prefix("x").round(3)


@pytest.fixture
def short_parts(monkeypatch):
    """Parts of 128 rows, so that a small table has many."""
    for name, value in {"BLOCK_CELLS": 1, "MIN_BLOCK_ROWS": 64}.items():
        monkeypatch.setattr(parts, name, value)


def stream(monkeypatch):
    """Treat a small table as a long one."""
    monkeypatch.setattr(rows, "MAX_SPOOLED_PARTS", 5)
    monkeypatch.setattr(tables, "MIN_SURVEYED_BYTES", 1)
    monkeypatch.setattr(delimited_pieces, "PIECE_BYTES", 7001)
    monkeypatch.setattr(delimited_pieces, "MIN_HEAD_ROWS", 100)
    for module in (parquet, delimited_pieces):
        monkeypatch.setattr(module, "MAX_ROWS_INSPECTED", 200)


def in_folder(frame, path, partitioned=False):
    for at, start in enumerate([0, 700, 700, 1900]):
        part = frame.iloc[start : [700, 700, 1900, N][at]]
        (folder := path / f"batch={at}" if partitioned else path).mkdir(exist_ok=True, parents=True)
        part.to_parquet(folder / f"{at}.parquet", index=False, row_group_size=300)


def as_typed(path):
    """A title, semicolons, spaces, blank rows, a last empty column, decimals for labels, and Windows line ends."""
    lines = ["My runs", "id;" + ";".join(MEMBERS) + ";"]
    for at, (name, row) in enumerate(zip(IDS, MEMBERS.to_numpy().tolist(), strict=True)):
        cells = [f"{row[0]},0", f" {row[1]}" if at > 2000 else row[1], "NA" if at % 7 == 0 else row[2], *row[3:]]
        lines += [f'" {name}";' + ";".join(map(str, cells)) + ";", *[";" * 7] * (at % 500 == 499)]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))


WITH_GAPS = MEMBERS.astype("Int64").mask(np.random.default_rng(1).random(MEMBERS.shape) < 0.1)
NAMES = pd.DataFrame(
    {name: np.array(["T", "B", "NK", "DC"])[np.where(MEMBERS[name] > 0, TRUTH, 0)] for name in MEMBERS}
)
LABELS = {
    "plain.csv": lambda path: MEMBERS.to_csv(path, index=False),
    "ids.tsv": lambda path: WITH_GAPS.set_axis(IDS).to_csv(path, sep="\t"),
    "names.csv": lambda path: NAMES.assign(id=IDS).to_csv(path, index=False),
    "typed.csv": as_typed,
    "index.parquet": lambda path: WITH_GAPS.set_axis(IDS).rename_axis("cell").to_parquet(path, row_group_size=1000),
    "filtered.parquet": lambda path: MEMBERS.set_axis(np.delete(np.arange(N + 1), 2500)).to_parquet(path),
    "counted.parquet": lambda path: MEMBERS.to_parquet(path, index=True, row_group_size=1000),
    "range.parquet": lambda path: MEMBERS.rename_axis("cell").to_parquet(path),
    "levels.parquet": lambda path: MEMBERS.set_index([TRUTH, pd.Index(IDS)]).to_parquet(path),
    "numbers.parquet": lambda path: NAMES.astype("category").assign(id=np.arange(N) * 3).to_parquet(path),
    "folder.parquet": lambda path: in_folder(MEMBERS.assign(id=IDS), path),
    "partitions.parquet": lambda path: in_folder(MEMBERS, path, partitioned=True),
}
FEATURES = {
    "plain.csv": lambda path: POINTS.assign(id=IDS, kind="cell").to_csv(path, index=False),
    "commas.csv": lambda path: POINTS.set_axis(IDS).to_csv(path, sep=";", decimal=","),
    "folder.parquet": lambda path: in_folder(POINTS.assign(id=IDS, kind="cell"), path),
}


def test_decimal_commas_that_begin_late_are_read(tmp_path, monkeypatch, short_parts):
    points = POINTS.mask(POINTS.index.to_series() < 2000, POINTS.round(), axis=0).set_axis(IDS)
    points.to_csv(tmp_path / "clean.csv")
    points.to_csv(tmp_path / "typed.csv", sep=";", decimal=",", float_format="%g")
    stream(monkeypatch)
    monkeypatch.setattr(delimited_pieces, "MAX_HEAD_BYTES", 7001)
    for name in ("clean", "typed"):
        ran = invoke("cluster", tmp_path / f"{name}.csv", tmp_path / f"{name}.zarr", "-k", 4, "--members", 3)
        assert ran.exit_code == 0, ran.output
    check_equal(tmp_path / "clean.zarr", tmp_path / "typed.zarr")


def check_equal(first, second):
    first, second = cd.open_results(first), cd.open_results(second)
    pd.testing.assert_frame_equal(first.items, second.items)
    pd.testing.assert_frame_equal(first.named_clusters(), second.named_clusters())
    pd.testing.assert_frame_equal(first.experts, second.experts)
    assert metrics.adjusted_rand_score(TRUTH, first.labels) > 0.8


@pytest.mark.parametrize(
    ("job", "name", "write"),
    [(job, *each) for job, forms in (("combine", LABELS), ("cluster", FEATURES)) for each in forms.items()],
)
def test_a_table_in_pieces_gives_what_it_gives_whole(job, name, write, tmp_path, monkeypatch, short_parts):
    write(source := tmp_path / name)
    options = ["-k", 4, "--members", 3] * (job == "cluster")
    whole = invoke(job, source, tmp_path / "whole.zarr", *options)
    stream(monkeypatch)
    in_pieces = invoke(job, source, tmp_path / "pieces.zarr", *options)
    assert whole.exit_code == in_pieces.exit_code == 0, whole.output + in_pieces.output
    assert whole.stderr == in_pieces.stderr  # which tells each column's role
    check_equal(tmp_path / "whole.zarr", tmp_path / "pieces.zarr")
    stored = zarr.open_group(tmp_path / "pieces.zarr", mode="r")
    assert stored["labels"].nchunks > 10 and not (tmp_path / "pieces.zarr/.staged").exists()
    if "ids" in stored:
        assert stored["ids"][:].tolist() == cd.open_results(tmp_path / "whole.zarr").ids.tolist()

    for store in ("whole", "pieces"):
        if job == "cluster":
            invoke("predict", tmp_path / f"{store}.zarr", source, tmp_path / f"{store}.csv")
        else:
            cd.export(tmp_path / f"{store}.zarr", tmp_path / f"{store}.csv")
        cd.export(tmp_path / f"{store}.zarr", tmp_path / f"{store}.parquet")
    assert (tmp_path / "whole.csv").read_text() == (tmp_path / "pieces.csv").read_text()
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / f"{store}.parquet") for store in ("whole", "pieces")))


def with_cell(frame, row, column, text):
    frame = frame.astype(str)
    frame.loc[row, column] = text
    return frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("job", "text", "message"),
    [
        ("combine", with_cell(MEMBERS, 2500, "m3", "oops"), "'m3' holds 'oops' in row 2,501"),
        ("combine", with_cell(MEMBERS, 2500, "m3", "0.5"), "member 'm3' holds 0.5"),
        ("combine", MEMBERS.to_csv(index=False) + "1,2\n", "Expected 6 columns, got 2"),
        ("combine", pd.concat([MEMBERS.set_axis(IDS), MEMBERS.sum().to_frame("Total").T]).to_csv(), "a summary"),
        ("cluster", with_cell(POINTS, 2500, "x1", "1.2 mm"), "'x1' holds '1.2 mm' in row 2,501"),
        ("cluster", with_cell(POINTS, 2500, "x1", ""), "row 2,501, feature 2 is missing"),
    ],
    ids=range(6),
)
def test_a_bad_cell_far_down_is_named_and_leaves_nothing(job, text, message, tmp_path, monkeypatch, short_parts):
    (tmp_path / "in.csv").write_text(text)
    stream(monkeypatch)
    said = invoke(job, tmp_path / "in.csv", tmp_path / "out.zarr").output
    assert message in said and "in.csv" in said and not (tmp_path / "out.zarr").exists()


def test_line_ends_within_cells_and_a_column_that_begins_late_are_read_rightly(tmp_path, monkeypatch):
    stream(monkeypatch)
    notes = ["" if at < 500 else "first line\n0,0,0,0,0,0,second line\n0,0,0,0,0,0,third" for at in range(N)]
    MEMBERS.assign(notes=notes).to_csv(tmp_path / "notes.csv", index=False)
    late = MEMBERS.assign(late=MEMBERS["m0"].astype("Int64").mask(np.arange(N) < 2000))
    late.to_csv(tmp_path / "late.csv", index=False, header=False)
    for name, members in (("notes", MEMBERS), ("late", late)):
        invoke("combine", tmp_path / f"{name}.csv", tmp_path / f"{name}.zarr", *["--no-header"] * (name == "late"))
        np.testing.assert_array_equal(
            cd.open_results(tmp_path / f"{name}.zarr").confidence, cd.combine(members).confidence
        )


def test_files_whose_types_differ_are_one_table_and_an_id_may_be_missing(tmp_path, monkeypatch):
    stream(monkeypatch)
    (source := tmp_path / "in.parquet").mkdir()
    frame = MEMBERS.assign(id=np.arange(N) * 3)
    frame[:1000].astype("int16").to_parquet(source / "0.parquet", index=False)
    frame[1000:].astype({"m0": float}).iloc[:, ::-1].to_parquet(source / "1.parquet", index=False)
    invoke("combine", source, tmp_path / "out.zarr")
    pd.testing.assert_frame_equal(cd.open_results(tmp_path / "out.zarr").items, cd.combine(frame).items)
    pyarrow.parquet.write_table(pa.table({name: [None if name == "id" else 1] for name in frame}), source / "2.parquet")
    invoke("combine", source, tmp_path / "out.zarr", "--overwrite")
    assert cd.open_results(tmp_path / "out.zarr").ids[-2:].tolist() == ["8997", "None"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_what_the_first_rows_cannot_show_is_read_from_all(suffix, tmp_path, monkeypatch):
    stream(monkeypatch)
    monkeypatch.setattr("consensus_dask.ensemble.table.conventions.MAX_ROWS_INSPECTED", 200)
    answers = MEMBERS.assign(cell=IDS).melt("cell", var_name="method", value_name="cluster")
    flagged = POINTS.assign(flag=pd.Series("bad", [2500], "str"))
    for name, frame in (("answers", answers), ("flagged", flagged)):
        getattr(frame, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    assert "6 members' labels of 3,000" in invoke("combine", tmp_path / f"answers.{suffix}", tmp_path / "a.zarr").output
    said = invoke("cluster", tmp_path / f"flagged.{suffix}", tmp_path / "b.zarr", "-k", 4, "--members", 3)
    assert said.exit_code == 0 and "Neither: 'flag'" in said.output


def test_a_gap_far_down_in_a_frames_index_makes_it_the_ids():
    frame = pd.DataFrame(noisy_members(np.arange(110_000) % 3, 3))
    assert cd.combine(frame).ids is None and cd.combine(frame.drop(105_000)).ids[-1] == 109_999


@pytest.mark.parametrize(("job", "method"), [("combine", "profile"), ("combine", "fbes"), ("cluster", "consensus")])
def test_a_stopped_run_repeats_no_finished_task(job, method, tmp_path, monkeypatch, short_parts):
    stream(monkeypatch)
    (MEMBERS if job == "combine" else POINTS).assign(id=IDS).to_csv(tmp_path / "in.csv", index=False)
    arguments = job, tmp_path / "in.csv", (out := tmp_path / "out.zarr"), "--method", method
    arguments += ("-k", 4, "--members", 3) * (job == "cluster")
    note, noted, limit = workspaces.Progress.note, [], None

    def note_until_stopped(progress, task, *rest):
        if len(noted) == limit:
            raise KeyboardInterrupt
        noted.append((progress.notes, task))
        note(progress, task, *rest)

    monkeypatch.setattr(workspaces.Progress, "note", note_until_stopped)
    assert invoke(*arguments).exit_code == 0
    expected, tasks = contents(out), sorted(noted)
    shutil.rmtree(out)
    noted.clear()
    for limit in range(25, len(tasks), 25):  # noqa: B007
        assert "the same command resumes" in invoke(*arguments).output
    with pytest.raises(cd.InputError, match="did not finish"):
        cd.open_results(out)
    limit = None
    assert invoke(*arguments).exit_code == 0
    assert sorted(noted) == tasks and contents(out) == expected


def test_another_process_resumes_and_redoes_only_what_a_power_cut_lost(tmp_path, monkeypatch):
    members = noisy_members(np.arange(120_000) % 5).astype(np.uint8)
    zarr.create_array(tmp_path / "in.zarr", data=members, chunks=(50_000, 20))
    arguments = "combine", tmp_path / "in.zarr", (out := tmp_path / "out.zarr")
    with monkeypatch.context() as patch:
        patch.setattr(
            "consensus_dask.workflows.clusterings.running.save_consensus", lambda *_: exec("raise KeyboardInterrupt")
        )
        assert invoke(*arguments).exit_code == 130
    [draft] = (out / ".staged").iterdir()
    (draft / "confidence/c/1").write_bytes(b"")
    before = {at: (draft / f"labels/c/{at}").stat().st_mtime_ns for at in range(3)}
    assert run(*arguments).returncode == 0
    assert [at for at, time in before.items() if (out / f"labels/c/{at}").stat().st_mtime_ns != time] == [1]
    pd.testing.assert_frame_equal(cd.open_results(out).items, cd.combine(members).items)


def test_workers_write_the_same_store_and_its_other_cuts(tmp_path, scheduler):
    frame = pd.DataFrame(noisy_members(np.arange(210_000) % 5).astype(np.uint8)).add_prefix("m")
    frame.assign(id="cell-" + frame.index.astype(str)).to_parquet(source := tmp_path / "in.parquet")
    invoke("combine", source, tmp_path / "here.zarr")
    invoke("combine", source, tmp_path / "there.zarr", "--scheduler", scheduler)
    assert contents(tmp_path / "here.zarr") == contents(tmp_path / "there.zarr")
    cd.export(tmp_path / "there.zarr", tmp_path / "out/three.parquet", k=3, scheduler=scheduler)
    assert pd.read_parquet(tmp_path / "out/three.parquet")["label"].tolist() == cd.combine(frame, 3).labels.tolist()
    assert not list((tmp_path / "out").glob("*.cut"))
    scores, labels = cd.evaluate(tmp_path / "there.zarr", scheduler=scheduler).scores, cd.combine(frame).labels
    assert scores.loc["m3", "ari"] == pytest.approx(metrics.adjusted_rand_score(labels, frame["m3"]))


def test_an_opened_store_reads_an_attribute_only_when_asked(tmp_path):
    MEMBERS.set_axis(IDS).to_csv(tmp_path / "in.csv")
    invoke("combine", tmp_path / "in.csv", out := tmp_path / "out.zarr")
    shutil.copytree(out, bare := tmp_path / "bare.zarr")
    for name in ("labels", "confidence", "second_best", "margin", "ids"):
        shutil.rmtree(bare / name / "c")
    result = cd.open_results(out)
    assert repr(cd.open_results(bare)) == repr(result)
    assert cd.report(bare, tmp_path / "page.html") == {}
    assert isinstance(result.labels, np.ndarray) and result.labels is result.labels
    invoke("combine", tmp_path / "in.csv", out, "-k", 2, "--overwrite")
    with pytest.raises(cd.InputError, match="replaced after it was opened"):
        result.confidence  # noqa: B018


@settings(max_examples=60)
@given(st.integers(1, 60).flatmap(lambda n: arrays(np.int64, (2, n), elements=st.integers(0, 5), fill=st.nothing())))
def test_scores_from_a_contingency_table_are_those_of_scikit_learn(labels):
    scores = compare_partitions(*contingency(*labels, np.ones(labels.shape[1]))[:3])
    peers = metrics.adjusted_rand_score, metrics.normalized_mutual_info_score, metrics.adjusted_mutual_info_score
    assert [scores[name] for name in ("ari", "nmi", "ami")] == pytest.approx(
        [peer(*labels) for peer in peers], abs=1e-9
    )
