import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from common import bsds_masks
from helpers import invoke, run, save, write_corpus

import consensus_dask as cd
from consensus_dask.execution.clusters import cluster
from consensus_dask.options import WorkerOptions

SCORES = ["pri", "voi", "gce", "bde"]


def test_the_demo_shows_what_it_says(tmp_path, scheduler):
    ran = run("demo", tmp_path / "demo")
    assert ran.returncode == 0 and "What to look at" in ran.stdout and "Kind: segments" in ran.stdout and not ran.stderr
    experts = cd.open_results(tmp_path / "demo/fused.zarr").experts
    assert (experts["fineness"].idxmax(), experts["fineness"].idxmin()) == ("splitter", "lumper")
    assert set(experts["reliability"].nlargest(2).index) == {"careful", "steady"}
    against_truth = (
        "evaluate",
        tmp_path / "demo/fused.zarr",
        "--reference",
        tmp_path / "demo/truth",
        "--scheduler",
        scheduler,
    )
    scores = json.loads(invoke(*against_truth, "--json").stdout)
    assert scores["images"] == 24 and scores["consensus"]["voi"] < scores["experts"]["voi"] / 2
    assert f"{scores['consensus']['voi']:.4f}" in invoke(*against_truth).stdout


def test_the_papers_table_2(data, tmp_path, scheduler):
    bsds, where = data / "bsds", ("--scheduler", scheduler)
    for method in ("fbes", "amus"):
        options = "--method", method, "--superpixels", bsds / "superpixels"
        fused = invoke("fuse", bsds / "annotations", tmp_path / method, *options, *where)
        assert fused.exit_code == 0 and "proven optimality" in fused.stdout
    scores = json.loads(invoke("evaluate", tmp_path / "fbes", "--json", *where).stdout)
    amus = cd.open_results(tmp_path / "amus")
    of_amus = [cd.metrics.scores(amus[name].labels, bsds_masks(amus.inputs[name].urls[0])) for name in amus]
    rows = {
        "fbes": np.array([scores["consensus"][name] for name in SCORES]),
        "amus": np.mean([[image[name] for name in SCORES] for image in of_amus], axis=0),
    }
    assert [round(scores["pairs"][name], 4) for name in SCORES] == [0.8768, 1.1688, 0.0854, 6.8145]
    assert (
        np.array([-1, 1, 1, 1]) * (rows["fbes"] / [0.907, 0.941, 0.074, 5.001] - 1) <= [0.002, 0.01, 0.02, 0.02]
    ).all()
    assert rows["amus"] == pytest.approx([0.902, 0.952, 0.075, 5.248], rel=0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fuse", "missing", "out.zarr"], "does not exist"),
        (["fuse", "masks", "out.zarr"], "masks/{image}/{expert}.png'"),
        (["fuse", "masks/hasty", "out.zarr"], "Give a pattern"),
        (["fuse", "masks/{expert}/{image}.tif", "out.zarr"], "no file matches"),
        (["fuse", "masks/{rater}/{image}.png", "out.zarr"], "the field {rater}"),
        (["fuse", "masks/{expert}/{image}.png", "out.zarr", "--exclude", "nobody"], "no expert or image"),
        (["fuse", "masks/{expert}/{image}.png", "out.zarr", "--prior", "2"], "strictly between"),
        (["fuse", "masks/{expert}/{image}.png", "out.zarr", "--superpixels", "slic"], "photographs"),
        (["fuse", "s3://key:secret@bucket/{expert}.png", "out.zarr"], "must not hold a password"),
        (["evaluate", "masks"], "not a store"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "masks", 1)
    result = invoke(*arguments)
    assert result.exit_code == 1 and message in result.stderr and not Path("out.zarr").exists()


def test_an_ambiguous_corpus_stops_to_ask(tmp_path, scheduler):
    save(tmp_path / "a/x.png", [[1] * 8 + [2, 3]])
    save(tmp_path / "b/x.png", [[1] * 8 + [3, 2]])
    result = invoke("fuse", tmp_path / "{expert}/{image}.png", tmp_path / "out.zarr", "--scheduler", scheduler)
    assert result.exit_code == 1 and "Give the kind" in result.stderr and not (tmp_path / "out.zarr").exists()


def test_an_unproven_image_shows_its_gap_in_the_summary_and_the_store(tmp_path, scheduler):
    (tmp_path / "in").mkdir()
    for expert, mask in enumerate(np.random.default_rng(0).integers(1, 4, (5, 12, 12, 12))):
        np.save(tmp_path / f"in/{expert}.npy", mask)
    options = "--method", "fbes", "--time-limit", 0, "--scheduler", scheduler
    result = invoke("fuse", tmp_path / "in/{expert}.npy", tmp_path / "out.zarr", *options)
    stored = cd.open_results(tmp_path / "out.zarr")["in"]
    assert "Not proven optimal, 1 image: in (gap" in result.stdout and stored.gap > 0 and not stored.optimal


def test_evaluate_refuses_inputs_that_changed(tmp_path, scheduler):
    cd.fuse_corpus(write_corpus(tmp_path / "masks", 2), tmp_path / "out.zarr")
    save(tmp_path / "masks/hasty/1.png", np.zeros((192, 192), np.uint8))
    result = invoke("evaluate", tmp_path / "out.zarr", "--scheduler", scheduler)
    assert result.exit_code == 1 and "1: its files have changed" in result.stdout and "over 1 of" in result.stdout


def test_a_local_cluster_listens_on_loopback_only():
    with cluster(WorkerOptions(2)):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections() if socket.status == "LISTEN"]
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}


def test_help_loads_no_numerical_library():
    check = "import sys, consensus_dask.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0 and "evaluate" in invoke("--help").stdout


def test_a_dry_run_shows_who_has_what_and_writes_nothing(tmp_path):
    pattern, out = write_corpus(tmp_path / "in"), tmp_path / "out.zarr"
    clean = invoke("fuse", pattern, out, "--dry-run")
    assert clean.exit_code == 0 and "3 images, 5 experts" in clean.output and "Kind: segments" in clean.output
    (tmp_path / "in/hasty/1.png").rename(tmp_path / "in/hasty/l.png")
    save(tmp_path / "in/lumper/2.png", np.zeros((3, 3), np.uint8))
    done = invoke("fuse", pattern, out, "--dry-run")
    rows = [line.split() for line in done.output.splitlines()]
    assert ["1", "x", "-", "x", "x", "x"] in rows and "nothing to merge, for 1 image: l" in done.output
    assert done.exit_code == 1 and "2: the shapes differ" in done.output and not out.exists()
