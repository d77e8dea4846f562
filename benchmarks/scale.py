"""Many small generated images: the cost of each, the client's memory, a resume, and a second worker."""

import os
import tempfile
from pathlib import Path

from common import command, row
from PIL import Image

from consensus_dask.demo import generate

DISTINCT = 500


def write_corpus(folder, images, side=64):
    """Five masks an image, of up to 192 pixels a side. The files are links to those of the first 500."""
    for index in range(min(images, DISTINCT)):
        for expert, mask in generate(index)[1].items():
            (folder / expert).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask[:side, :side]).save(first := folder / expert / f"{index}.png")
            for copy in range(index + DISTINCT, images, DISTINCT):
                os.link(first, first.with_stem(str(copy)))
    return folder / "{expert}/{image}.png"


def scale(_data):
    row(
        "images",
        "seconds",
        "ms an image",
        "client, GB",
        "resume, seconds",
        "report, seconds",
        "report, MB",
        "export, seconds",
    )
    for images in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as name:
            pattern, out, page = write_corpus(Path(name, "masks"), images), f"{name}/out.zarr", Path(name, "page.html")
            first, again = (command("fuse", pattern, out, "--workers", 2) for _ in range(2))
            report, export = command("report", out, page), command("export", out, f"{name}/fused")
            costs = first.seconds, 1e3 * first.seconds / images, max(first.client, again.client), again.seconds
            row(images, *costs, report.seconds, page.stat().st_size / 1e6, export.seconds)


def workers(_data):
    with tempfile.TemporaryDirectory() as name:
        pattern = write_corpus(Path(name, "masks"), 16_000, side=192)
        one, two = (command("fuse", pattern, f"{name}/{count}.zarr", "--workers", count).seconds for count in (1, 2))
    row("one worker, seconds", "two, seconds", "ratio")
    row(one, two, one / two)
