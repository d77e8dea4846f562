"""How many workers each job can keep busy, from the processor time of the scheduler, the caller and the workers."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import zarr
from common import COMMAND, row
from distributed import Client
from huge import write_masks
from scale import write_corpus
from sweep import blobs, labels


def _seconds(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _jobs(folder, scale):
    """Yield each job's name and arguments, on inputs that are tiny at the scale 0."""
    out = folder / "corpus.zarr"
    yield "fuse, a corpus", "fuse", write_corpus(folder / "masks", 3 + 3_000 * scale), out
    yield "evaluate", "evaluate", out
    yield "export", "export", out, folder / "fused"
    write_masks(folder / "slide", 200 + 10_000 * scale)
    yield "fuse, a huge image", "fuse", folder / "slide/{expert}.zarr", folder / "slide.zarr", "--kind", "segments"
    for job, values in (("combine", labels(300 + 10**7 * scale)), ("cluster", blobs(300 + 2 * 10**6 * scale))):
        zarr.create_array(
            folder / f"{job}-in.zarr",
            data=values.astype("u1" if job == "combine" else np.float32),
            chunks=(200_000, 20),
        )
        yield job, job, folder / f"{job}-in.zarr", folder / f"{job}.zarr"


def busy(_data):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(*arguments):
            shared = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", folder / "address"
            process = psutil.Popen([sys.executable, "-m", "dask", *arguments, *shared], stderr=subprocess.DEVNULL)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        client = stack.enter_context(Client(scheduler_file=str(folder / "address")))

        def totals():
            n_tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            return np.array([n_tasks, _seconds(scheduler), _seconds(*workers), sum(psutil.Process().cpu_times()[2:4])])

        def cost(*arguments):
            before = totals()
            subprocess.run(
                [COMMAND, *arguments, "--scheduler", client.scheduler.address], check=True, capture_output=True
            )
            return totals() - before

        # The tiny jobs load the code on the workers, and show what the caller spends on any job.
        starting = {name: cost(*arguments)[-1] for name, *arguments in _jobs(folder / "tiny", 0)}
        row("", "tasks", "scheduler, ms a task", "workers, ms a task", "workers that the scheduler feeds", "the caller")
        for name, *arguments in _jobs(folder / "large", 1):
            n_tasks, scheduling, working, calling = cost(*arguments)
            by_caller = round(working / max(calling - starting[name], 0.1))
            row(
                name,
                int(n_tasks),
                1e3 * scheduling / n_tasks,
                1e3 * working / n_tasks,
                round(working / scheduling),
                by_caller,
            )
