"""Letting the passes over a huge image's tiles outlive the process that began them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from consensus_dask.execution.maps import side_by_side
from consensus_dask.io import files
from consensus_dask.io.stamps import Checksums
from consensus_dask.io.zarr_arrays import compute_writes
from consensus_dask.store.layout import Store
from consensus_dask.store.progress import Progress

if TYPE_CHECKING:
    from dask.delayed import Delayed


class Checkpoints:
    """Computes Dask tasks, but for those that an earlier run has noted as done in `folder`.

    The folder must be used for one image's inputs and one recipe. A pass is named by all that came before it and all
    that was `mentioned`, so a run that takes another course can't reuse its notes. A task calls `check` before it
    notes.
    """

    def __init__(self, store: Store, folder: str, check: Callable[[], None]) -> None:
        self.folder, self._store, self._check, self._history = folder, store, check, ""

    def mention(self, *values: object) -> None:
        """Take in what the next passes depend on besides the inputs."""
        from dask.tokenize import tokenize

        self._history = tokenize(self._history, values)

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        """Return the results of some tasks, which are made of tuples, arrays and numbers, with lists for any tuples."""
        return [summary for summary, _ in self._run(tasks, are_writing=False)]

    def write(self, tasks: Sequence[Delayed]) -> list[Checksums]:
        """Return the results of some tasks that write files into the folder, and return their checksums."""
        return [written for _, written in self._run(tasks, are_writing=True)]

    def _run(self, tasks: Sequence[Delayed], are_writing: bool) -> list[tuple[Any, Checksums]]:
        from dask.delayed import delayed

        self.mention(len(tasks))
        progress = Progress(self._store, f"{self.folder}/.passes/{self._history}", self.folder)
        noted = [int(name) for name in files.children(progress.notes) if name.isdecimal()]
        results = dict(zip(noted, side_by_side(partial(Progress.recall, progress), noted), strict=True))
        left = [at for at in range(len(tasks)) if not results.get(at)]
        note = partial(_note, progress, self._check, are_writing)
        results |= zip(left, compute_writes([delayed(note)(at, tasks[at]) for at in left]), strict=True)
        return [result for at in range(len(tasks)) if (result := results[at])]


def _note(
    progress: Progress, check: Callable[[], None], is_writing: bool, at: int, result: Any
) -> tuple[Any, Checksums]:
    summary, written = (None, result) if is_writing else (result, {})
    check()
    progress.note(at, summary, written)
    return summary, written
