"""Timing, and readers for the public data."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from scipy.io import loadmat

COMMAND = str(Path(sys.executable).with_name("consensus-dask"))


def over(function, inputs):
    """The results for all inputs and the seconds that they took."""
    started = time.perf_counter()
    results = [function(one) for one in inputs]
    return results, time.perf_counter() - started


def command(*arguments):
    """Seconds, and the peak of the resident memory summed over all the command's processes, in GB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"failed: consensus-dask {' '.join(map(str, arguments))}")
    return time.perf_counter() - started, peak / 1e9


def bsds_masks(path):
    return np.array([cell["Segmentation"].item() for cell in loadmat(path)["groundTruth"].flat])


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
