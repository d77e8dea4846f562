"""The examples and the docs' code run as they stand."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from drawn import team, write_coco
from helpers import cells, invoke, noisy_members, save, three_gaussians

import consensus_dask as cd
from consensus_dask.demo import write_corpus

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIALS = runpy.run_path(str(ROOT / "docs/tutorials/run.py"))
NUMBER = r"-?\d+\.\d+"


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """Generated files under the names that the docs use."""
    anndata = pytest.importorskip("anndata", reason="the extra 'anndata' is not installed")
    monkeypatch.chdir(tmp_path)
    write_corpus(str(tmp_path), 2)
    save(tmp_path / "photos/field00.jpg", cells()[0])
    for expert, mask in enumerate(cells()):
        zarr.create_array(f"slide/{expert}.zarr", data=mask)
    for expert, boxes in team(0).items():
        write_coco(tmp_path / f"coco/{expert}.json", {"street.jpg": boxes})
    points = three_gaussians(0)[0]
    members = pd.DataFrame(noisy_members(np.arange(len(points)) % 12, 5)).add_prefix("leiden").rename(index=str)
    for name, table in {"labels": members, "runs": members, "features": pd.DataFrame(points).add_prefix("x")}.items():
        table.to_csv(f"{name}.csv")
    anndata.AnnData(obs=members, obsm={"X_pca": points}).write_h5ad("cells.h5ad")
    shutil.copy("cells.h5ad", "new_cells.h5ad")


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, tmp_path):
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert ran.returncode == 0 and ran.stdout, ran.stderr


@pytest.mark.usefixtures("users_files")
def test_the_commands_and_the_code_on_a_store():
    """Those of clusters.md are run by the tests on servers, and those of benchmarks.md on the public data."""
    script = "".join(blocks(page, "sh") for page in PAGES if page.stem not in ("clusters", "benchmarks"))
    lines = [shlex.split(line, comments=True) for line in script.splitlines() if line.startswith("consensus-dask ")]
    for line in lines:
        ran = invoke(*line[1:], *["--overwrite"] * (line[1] == "export"))
        assert ran.exit_code == 0, (line, ran.output)
    exec(blocks("docs/reference/store.md", "python"), names := {})
    assert len(lines) > 10 and names["labels"].shape == (192, 192) and names["boxes"].shape[1] == 4


@pytest.mark.parametrize(
    ("page", "name", "labels"),
    [("README.md", "result", [[1, 1, 2, 2, 0]]), ("docs/explanation/solver.md", "solution", [0, 0, 1])],
)
def test_a_pages_code_gives_what_it_says(page, name, labels):
    exec(code := blocks(page, "python"), names := {})
    assert names[name].labels.tolist() == labels and f"# {labels}" in code


def test_the_page_on_objects_runs():
    exec(blocks("docs/guides/objects.md", "python"), names := {})
    assert [each["category_id"] for each in names["result"].annotations] == ["cat"]


def test_the_page_on_mask_files_runs():
    exec(blocks("docs/reference/mask-files.md", "python"), names := {})
    assert list(names["result"].layers) == ["liver", "tumour"]


def test_the_page_on_clusterings_runs():
    exec(blocks("docs/guides/clusterings.md", "python"), names := {})
    assert all(set(names[model].labels_) == {0, 1} for model in ("best", "own", "paper"))


@pytest.mark.parametrize("page", TUTORIALS["PAGES"], ids=lambda path: path.stem)
def test_a_tutorial_prints_what_it_shows(page, tmp_path, monkeypatch):
    """After a change that is meant, `make tutorials` brings the pages up to date."""
    monkeypatch.chdir(tmp_path)
    texts = page.read_text("utf-8"), TUTORIALS["with_fresh_output"](page.read_text("utf-8"))
    shown, printed = (re.sub(rf"in {NUMBER} s", "in some seconds", text) for text in texts)
    assert re.sub(NUMBER, "#", printed).split() == re.sub(NUMBER, "#", shown).split()
    numbers = [list(map(float, re.findall(NUMBER, text))) for text in (shown, printed)]
    assert numbers[1] == pytest.approx(numbers[0], abs=0.011)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor


def test_the_benchmarks_can_be_started():
    ran = subprocess.run([sys.executable, ROOT / "benchmarks/run.py", "--help"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_every_public_signature_can_be_inspected():
    public = [value for name in cd.__all__ if callable(value := getattr(cd, name))]
    members = [member for value in public if isinstance(value, type) for member in vars(value).values()]
    functions = list(filter(inspect.isfunction, [*public, *members]))
    assert len(functions) > 20 and all(map(inspect.signature, functions))


def test_the_reference_has_every_public_name():
    assert set(cd.__all__) <= set(re.findall(r"\w+", (ROOT / "docs/reference/python.md").read_text()))
