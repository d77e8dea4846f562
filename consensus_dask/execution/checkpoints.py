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

    The folder must be used for one image's inputs and one recipe. A pass's notes are filed under a digest of the
    earlier passes and of all values given to `mention`, so a run that takes another course can't reuse them. A task
    calls `check` before it writes its note.
    """

    def __init__(self, store: Store, folder: str, check: Callable[[], None]) -> None:
        self.folder, self._store, self._check = folder, store, check
        self._history = ""

    def mention(self, *values: object) -> None:
        """Add values that the next passes depend on, besides the inputs, to the digest that names their notes."""
        from dask.tokenize import tokenize

        self._history = tokenize(self._history, values)

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        """Return the results of tasks that give tuples, arrays and numbers. A noted tuple comes back as a list."""
        return [summary for summary, _ in self._run(tasks, are_writing=False)]

    def write(self, tasks: Sequence[Delayed]) -> list[Checksums]:
        """Run tasks that write files into the folder, and return the checksums of each task's files."""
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
