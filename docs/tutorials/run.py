"""Runs the tutorials, and writes what they print and draw into their pages: python docs/tutorials/run.py"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import matplotlib
from click.testing import CliRunner

from consensus_dask.cli import main

PAGES = sorted(Path(__file__).parent.glob("*.md"))
# For each page, the pictures that are cut from its report, each with the element that it shows.
SCREENSHOTS = {
    "masks": {"masks-report.png": "article", "masks-habits.png": "#habits"},
    "boxes": {"boxes-report.png": "article", "boxes-habits.png": "#habits"},
}


def run_command(line):
    """Return what a line that is typed at a shell prints."""
    program, *arguments = shlex.split(line)
    if program == "cd":
        os.chdir(*arguments)
        return ""
    if program != "consensus-dask":
        return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout
    printed = CliRunner().invoke(main, arguments, catch_exceptions=False).output
    return re.sub(r"This first run also compiles.*\n", "", printed).replace(f"{Path.cwd()}/", "")


def cut_like(shown, printed):
    """Where a page shows only the first lines of an output and then "...", keep as many."""
    if not shown.endswith("...\n"):
        return printed
    return "".join(printed.splitlines(True)[: shown.count("\n") - 1]) + "...\n"


def run_python(source, names):
    """Return what a statement prints at Python's prompt."""
    with redirect_stdout(StringIO()) as printed:
        exec(compile(source, "<tutorial>", "single"), names)
    return printed.getvalue()


def with_fresh_output(text):
    """Run a page's blocks of commands and of Python in the current folder, and return it with their new output."""
    names = {}

    def rerun(block):
        language, body = block.groups()
        if language == "console":
            commands = [step.partition("\n") for step in re.split(r"(?m)^\$ ", body)[1:]]
            steps = [f"$ {line}\n{cut_like(shown, run_command(line))}" for line, _, shown in commands]
        else:
            sources = [example.source for example in doctest.DocTestParser().get_examples(body)]
            steps = [">>> " + "... ".join(code.splitlines(True)) + run_python(code, names) for code in sources]
        return f"```{language}\n{re.sub(r' +\n', '\n', ''.join(steps))}```"

    matplotlib.use("agg")
    return re.sub(r"```(console|pycon)\n(.*?)```", rerun, text, flags=re.DOTALL)


def save_pictures(page):
    """Put beside a page the figures that its code has saved in the current folder, and the parts of its report."""
    from playwright.sync_api import sync_playwright

    for figure in Path().glob("*.png"):
        shutil.copy(figure, page.parent)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 960, "height": 900})
        for name, element in SCREENSHOTS.get(page.stem, {}).items():
            tab.goto(Path("report.html").resolve().as_uri())
            tab.locator(element).first.screenshot(path=page.parent / name)


if __name__ == "__main__":
    for page in map(Path.resolve, PAGES):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            page.write_text(with_fresh_output(page.read_text("utf-8")), "utf-8")
            save_pictures(page)
