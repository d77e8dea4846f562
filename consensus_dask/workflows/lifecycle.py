"""What every job that writes a store goes through: lock it, compare with its header, run, and finish."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import version

from consensus_dask.core.jit import has_compiled
from consensus_dask.errors import InputError
from consensus_dask.execution.clusters import cluster
from consensus_dask.execution.workers import own_build, workers_that_see
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.io.stamps import digest
from consensus_dask.options import WorkerOptions
from consensus_dask.store.drafts import finish_interrupted_work
from consensus_dask.store.layout import Store
from consensus_dask.store.lock import Lock, locked
from consensus_dask.store.schema import Header, Settings, as_settings

VERSION = version("consensus-dask")
ELSEWHERE = "Choose another output, or replace its results with --overwrite."
# Why a resume has other options than the stored results, by the option that differs.
CHANGES = {
    **dict.fromkeys(("whites_apart", "foreground"), "New masks change how the values 1 and 255 are read"),
    "class_values": "There are new classes",
    "numbers_differ": "The files number their classes in another way",
    "class_renames": "The classes are renamed",
    **dict.fromkeys(("by_colour", "palette"), "Palettes are read in another way"),
    "radius": "The radius has changed",
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """What a run finds in its store.

    A run that `resumes` keeps the results that are there. `previous` is their header, or its spare copy if it
    `is_damaged`. A run that `overwrites` finds results too, and does not keep them.
    """

    store: Store
    previous: Header | None
    resumes: bool
    overwrites: bool
    is_damaged: bool = False

    @classmethod
    def of(cls, store: Store, job: str, overwrite: bool) -> Start:
        """Look at a store without changing it, and raise if the job may not write there."""
        header, has_results, is_damaged = store.check_writable()
        if overwrite:
            return cls(store, None, resumes=False, overwrites=has_results)
        if header is not None and header.job != job:
            raise InputError(f"{store.url} holds the results of {header.job}, not of {job}. {ELSEWHERE}")
        if is_damaged:
            log.warning("The header of %s is damaged, so all of its results are checked.", store.url)
        return cls(store, header, resumes=has_results, overwrites=False, is_damaged=is_damaged)

    def check_outside(self, inputs: Iterable[str]) -> None:
        """Refuse inputs that lie inside the store, where replacing the results could remove them."""
        store = ProtectedPaths([self.store.url])
        for url in filter(store.containing, inputs):
            raise InputError(f"the input {url} lies inside the store {self.store.url}: choose another output")

    def check_same(self, inputs: object, options: object, may_differ: Collection[str] = ()) -> None:
        """Refuse to resume with other inputs or options than those in the stored header."""
        if self.previous is None:
            return
        old, new = as_settings(self.previous.inputs) | self.previous.options, as_settings(inputs) | as_settings(options)
        names = [name for name in new if name not in may_differ and new[name] != old.get(name, new[name])]
        if changes := [f"{name} {_shown(old[name])}, not {_shown(new[name])}" for name in names]:
            raise InputError(f"{self.store.url} was made with {'; '.join(changes)}. {ELSEWHERE}")

    def recipe(self, options: Settings) -> str:
        """Return a digest of the code and the options. Warn if the stored results have another, and so are redone."""
        recipe = digest(own_build(), options)
        if self.previous is not None and self.previous.recipe == digest(own_build(), self.previous.options) != recipe:
            changed = [words for key, words in CHANGES.items() if self.previous.options.get(key) != options.get(key)]
            log.warning("%s, so all of %s is redone.", changed[0], self.store.url)
        elif self.previous is not None and self.previous.recipe != recipe:
            message = "%s was made by another version of consensus-dask, whose results may differ, so they are redone."
            log.warning(message, self.store.url)
        return recipe


def _shown(setting: object) -> str:
    return "unset" if setting is None else repr(setting)


@contextmanager
def locked_store(store: Store, job: str, overwrite: bool) -> Iterator[tuple[Start, Lock]]:
    """Lock a store, complete or remove what a killed run left half done, and yield what it holds and the lock."""
    store.check_writable()  # so that no lock is written into a folder of someone else's
    with locked(store.url) as lock:
        finish_interrupted_work(store)
        yield Start.of(store, job, overwrite), lock


@contextmanager
def workers_for(worker_options: WorkerOptions | None, worthwhile: bool, urls: list[str]) -> Iterator[str]:
    """Start or join the cluster that the user asked for, and check that its workers can see the files at `urls`.

    It yields words for the log, such as "on 4 local workers". Local workers are started unasked only for a job that is
    `worthwhile`. Without `worker_options`, the work goes to the caller's Dask client, if there is one.
    """
    with (
        nullcontext("") if worker_options is None else cluster(worker_options, worthwhile) as where,
        workers_that_see(urls),
    ):
        yield where


def log_start(work: str, where: str, kernel_folder: str) -> None:
    """Log which `work` starts now and `where`, with a note if numba must first compile the code.

    `kernel_folder` names a folder of this package whose compiled functions the work always needs.
    """
    log.info("%s %s.", work, where)
    if where and not has_compiled(kernel_folder):
        log.info("This first run also compiles the numerical code, which takes up to 20 s. Later runs reuse it.")
