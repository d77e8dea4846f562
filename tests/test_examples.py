import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, tmp_path):
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert ran.returncode == 0 and ran.stdout, ran.stderr


@pytest.mark.parametrize(
    ("page", "name", "labels"), [("README.md", "result", [[1, 1, 2, 2, 0]]), ("docs/solver.md", "solution", [0, 0, 1])]
)
def test_a_pages_code_gives_what_it_says(page, name, labels):
    text, names = (ROOT / page).read_text(), {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    assert names[name].labels.tolist() == labels and f"# {labels}" in text


def test_the_page_on_clusterings_runs():
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/combining.md").read_text(), re.DOTALL)), names := {})
    assert all(set(names[model].labels_) == {0, 1} for model in ("best", "own", "paper"))
