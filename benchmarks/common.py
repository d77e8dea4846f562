"""Timing, and readers for the public data."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from scipy.io import loadmat

COMMAND = str(Path(sys.executable).with_name("consensus-dask"))


def over(function, inputs):
    """The results for all inputs and the seconds that they took."""
    started = time.perf_counter()
    results = [function(one) for one in inputs]
    return results, time.perf_counter() - started


class Cost(NamedTuple):
    """The peaks are of resident memory in GB: summed over all the command's processes, and of the first alone."""

    seconds: float
    peak: float
    client: float


def command(*arguments):
    os.sync()  # so that no command pays for what an earlier one wrote
    started, peak, client = time.perf_counter(), 0, 0
    process = psutil.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [one.memory_info().rss for one in [process, *process.children(recursive=True)]]
            peak, client = max(peak, sum(sizes)), max(client, sizes[0])
        time.sleep(min(0.02 * (1 + time.perf_counter() - started), 0.5))  # watching costs processor time too
    if process.returncode:
        sys.exit(f"failed: consensus-dask {' '.join(map(str, arguments))}")
    return Cost(time.perf_counter() - started, peak / 1e9, client / 1e9)


def bsds_masks(path):
    return np.array([cell["Segmentation"].item() for cell in loadmat(path)["groundTruth"].flat])


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
