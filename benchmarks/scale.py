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
    row("images", "command", "seconds", "the calling process, GB")
    for images in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as name:
            pattern, out = write_corpus(Path(name, "masks"), images), f"{name}/out.zarr"
            for title, *arguments in [
                ("fuse", pattern, out),
                ("fuse, when finished", pattern, out),
                ("report", out, f"{name}/page.html"),
                ("export", out, f"{name}/fused"),
            ]:
                cost = command(title.split(",")[0], *arguments, "--workers", 2)
                row(f"{images:,}", title, cost.seconds, cost.client)


def workers(_data):
    with tempfile.TemporaryDirectory() as name:
        pattern = write_corpus(Path(name, "masks"), 16_000, side=192)
        one, two = (command("fuse", pattern, f"{name}/{count}.zarr", "--workers", count).seconds for count in (1, 2))
    row("one worker, seconds", "two, seconds", "ratio")
    row(one, two, one / two)
