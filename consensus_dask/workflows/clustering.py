"""What `combine` and `cluster` share: one table goes in, and one clustering goes into the store."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from consensus_dask.core.types import LazyOrArray, is_sparse
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.errors import InputError
from consensus_dask.execution.workers import check_can_write
from consensus_dask.io import files
from consensus_dask.io.corpus.patterns import matches_with_warning
from consensus_dask.io.stamps import Snapshot, digest
from consensus_dask.io.tables import Matrix, TableSource, read_matrix
from consensus_dask.io.tables.answers import read_members
from consensus_dask.options import WorkerOptions
from consensus_dask.options.formats import TABLE_FORMAT_OF, suffix_of
from consensus_dask.store.clusterings import load_consensus, save_consensus
from consensus_dask.store.drafts import CheckedFiles
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import ClusteringHeader, as_settings
from consensus_dask.workflows.lifecycle import VERSION, Start, locked_store, log_start, workers_for

MIN_CELLS_FOR_WORKERS = 2**26  # a smaller table is done in threads sooner than local workers start
log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """The clustering work for a table that has been opened, ready to run once the workers are up.

    `description` is a line for the log. `compute` does the work, and returns the consensus and either a lazy
    co-association matrix to store or None.
    """

    description: str
    compute: Callable[[], tuple[Consensus, LazyOrArray | None]]


class Clustered(NamedTuple):
    """The result of `combine` or `cluster`. `is_new` is false if the `consensus` was already in the store."""

    consensus: Consensus
    is_new: bool


class TableFiles:
    """The file of a table, or those of its members, as they are at one moment."""

    def __init__(self, source: TableSource) -> None:
        self.source, self._members = source, _files_of_members(source)
        self.snapshot = Snapshot(self._members.values() or [source.source])

    @classmethod
    def of(cls, header: ClusteringHeader) -> TableFiles:
        """Return the files that a store's result was made from."""
        return cls(cls.source_of(header))

    @staticmethod
    def source_of(header: ClusteringHeader) -> TableSource:
        """Return what a store's result was made from, without looking at any file."""
        return msgspec.convert(header.inputs | {"features": header.job == "cluster"}, TableSource)

    @property
    def stamp(self) -> str:
        """A digest of their content."""
        return digest(self.snapshot.stamps) if self._members else self.snapshot.stamps[self.source.source]

    def read(self) -> Matrix:
        return read_members(self.source, self._members) if self._members else read_matrix(self.source)


def cluster_into_store(
    source: TableSource,
    store: Store,
    options: Mapping[str, object],
    plan_for: Callable[[Matrix], Plan],
    overwrite: bool,
    worker_options: WorkerOptions | None,
) -> Clustered:
    """Cluster the table that `source` names, write the result to `store` under its lock, and return it.

    `plan_for` gets the opened table and returns the work to do, which runs where `worker_options` says. `options` are
    the settings to record. If the store has an intact result for the same input, options and version, that is returned
    and nothing is computed. A result from another file or other options raises `InputError`. With `overwrite`, any
    earlier result is replaced.
    """
    if (suffix := suffix_of(store.url)) in TABLE_FORMAT_OF and suffix != ".zarr":
        raise InputError(f"the output is a Zarr store, not a {suffix} file: give it a name such as out.zarr")
    inputs = as_settings(
        {name: value for name, value in asdict(source).items() if name not in ("features", "is_one_member")}
    )
    with locked_store(store, "cluster" if source.features else "combine", overwrite) as (start, lock):
        table = TableFiles(source)
        start.check_outside(table.snapshot.states)
        start.check_same(inputs, options)
        snapshot = table.snapshot
        header = ClusteringHeader(
            job="cluster" if source.features else "combine",
            version=VERSION,
            recipe=start.recipe(as_settings(options)),
            inputs=inputs,
            options=as_settings(options),
            stamp=table.stamp,
        )
        if _is_stored(start, header):
            return Clustered(load_consensus(store), is_new=False)

        def check() -> None:
            """Raise if the input has changed, a worker is unfit, or this run has lost the store's lock."""
            snapshot.check_unchanged()
            check_can_write(lock)

        with snapshot.explaining_errors():
            matrix = table.read()
            if matrix.note:
                log.info("%s", matrix.note)
            with files.blaming(source.source):
                plan = plan_for(matrix)
            shared = [lock.url] * bool(options.get("coassociation"))
            with workers_for_table(worker_options, matrix.values, source.source, *shared) as where:
                log_start(plan.description, where, kernel_folder="table")
                with files.blaming(source.source):
                    consensus, coassociation = plan.compute()
                save_consensus(store, header, consensus, coassociation, check)
        store.remove_partial_files()
    return Clustered(consensus, is_new=True)


def workers_for_table(
    worker_options: WorkerOptions | None, values: LazyOrArray, url: str, *also_needed: str
) -> AbstractContextManager[str]:
    """Return the context in which to work on the table `values`, whose file `url` the workers may have to read."""
    is_in_memory = isinstance(values, np.ndarray | pd.DataFrame) or is_sparse(values)
    is_large = values.shape[0] * values.shape[1] >= MIN_CELLS_FOR_WORKERS
    return workers_for(worker_options, is_large, [*[url] * (not is_in_memory), *also_needed])


def _files_of_members(source: TableSource) -> dict[str, str]:
    """Return the file of each clustering by its name, if `source` is a pattern with {expert}; or else nothing."""
    if source.features or "{expert}" not in source.source:
        return {}
    urls: dict[str, str] = {}
    for match in matches_with_warning(source.source):
        if (other := urls.setdefault(str(match.expert), match.url)) != match.url:
            raise InputError(f"{other} and {match.url} both match the member {match.expert}")
    if not urls:
        raise InputError(f"no file matches {source.source}")
    return urls


def _is_stored(start: Start, header: ClusteringHeader) -> bool:
    """Tell whether the store already holds an intact result for this run, so that nothing needs computing.

    `start` describes the store as this run found it, and `header` this run's input, options and version.
    """
    stored = start.previous
    if not isinstance(stored, ClusteringHeader) or not stored.finished:
        return False
    if (stored.recipe, stored.stamp) != (header.recipe, header.stamp):
        return False
    if not (is_whole := CheckedFiles(start.store, None, (start.store.url,), stored.files or {}).are_whole()):
        log.warning("The result in %s is damaged, so it is redone.", start.store.url)
    return is_whole
