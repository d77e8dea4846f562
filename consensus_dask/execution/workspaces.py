"""Where passes over a table keep what they make for each row: in this process, or in a folder that workers write to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from consensus_dask.ensemble.table.parts import Division, ItemArrays, Merge, Task, joined_by_name, merge_in_tree
from consensus_dask.execution.maps import fold, side_by_side
from consensus_dask.execution.workers import check_workers
from consensus_dask.io.stamps import Checksums
from consensus_dask.io.zarr_arrays import METADATA, write_rows
from consensus_dask.store.drafts import CheckedFiles
from consensus_dask.store.layout import Store
from consensus_dask.store.progress import Progress


class InMemory:
    """The `Workspace` whose arrays come back to this process."""

    def run[Summary](
        self,
        task: Task[Summary],
        merge: Merge[Summary],
        parts: Sequence[object],
        division: Division | None = None,
        is_result: bool = False,
    ) -> tuple[Summary, ItemArrays]:
        summaries, arrays = zip(*side_by_side(task, parts), strict=True)
        return merge_in_tree(merge, summaries), joined_by_name(arrays)


IN_MEMORY = InMemory()


@dataclass(frozen=True)
class InFolder:
    """The `Workspace` in which each task writes its own chunks, and a note by which a later run can skip it.

    The `folder` must be used for one input and one version of the code. A task calls `check` before it writes, which
    raises to prevent that. `store` is named if a file is damaged, and `checksums` has those of the result's chunks.
    """

    store: Store
    folder: str
    check: Callable[[], None]
    checksums: Checksums = field(default_factory=dict)

    def run[Summary](
        self,
        task: Task[Summary],
        merge: Merge[Summary],
        parts: Sequence[object],
        division: Division | None = None,
        is_result: bool = False,
    ) -> tuple[Summary, ItemArrays]:
        from dask.tokenize import tokenize

        # A pass is named by all that its task holds, so a run that takes another course can't reuse its notes.
        notes = f"{self.folder}/.passes/{tokenize(task, division)}"
        progress = Progress(self.store, notes, self.folder if is_result else notes)
        run_once = partial(_run_once, task, division, progress, self.check)
        summary, written = fold(run_once, partial(_merge_with_checksums, merge), parts, range(len(parts)))
        check_workers()
        if is_result:
            self.checksums.update(written)
        chunks = CheckedFiles(self.store, None, (progress.folder, *[self.store.url] * is_result), written)
        names = [key.removesuffix(f"/{METADATA}") for key in written if key.endswith(METADATA)]
        return summary, {name: chunks.array(name) for name in names}


def _run_once[Summary](
    task: Task[Summary], division: Division | None, progress: Progress, check: Callable[[], None], part: object, at: int
) -> tuple[Summary, Checksums]:
    """Run a task and write its arrays, unless an earlier run has. Return its summary and its files' checksums."""
    if done := progress.recall(at):
        return done
    summary, arrays = task(part)
    check()
    written = write_rows(progress.folder, arrays, division.n_rows, division.part_rows, at) if division else {}
    progress.note(at, summary, written)
    return summary, written


def _merge_with_checksums[Summary](
    merge: Merge[Summary], results: Sequence[tuple[Summary, Checksums]]
) -> tuple[Summary, Checksums]:
    summaries, checksums = zip(*results, strict=True)
    return merge(summaries), {key: value for each in checksums for key, value in each.items()}
