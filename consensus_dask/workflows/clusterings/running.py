"""What `combine` and `cluster` share: one table goes in, and one clustering goes into the store."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from consensus_dask.core.types import Array, Ints, LazyOrArray, is_sparse
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table.parts import Division, Part, Workspace, joined
from consensus_dask.errors import InputError
from consensus_dask.execution.workers import check_can_write, check_task, own_build
from consensus_dask.execution.workspaces import IN_MEMORY, InFolder
from consensus_dask.io import files
from consensus_dask.io.corpus.patterns import matches_with_warning
from consensus_dask.io.stamps import Snapshot, digest
from consensus_dask.io.tables import Matrix, TableSource, bytes_to_survey, read_matrix
from consensus_dask.io.tables.answers import read_members
from consensus_dask.io.tables.pieces import IdsOnDisk
from consensus_dask.options import WorkerOptions
from consensus_dask.options.formats import TABLE_FORMAT_OF, suffix_of
from consensus_dask.store.clusterings import StoredIds, load_consensus, save_consensus, storable_ids
from consensus_dask.store.drafts import CheckedFiles
from consensus_dask.store.layout import RESUMABLE, STAGED, Store
from consensus_dask.store.schema import ClusteringHeader, as_settings
from consensus_dask.workflows.lifecycle import VERSION, Start, locked_store, log_start, workers_for

MIN_CELLS_FOR_WORKERS = 2**26  # a smaller table is done in threads sooner than local workers start
MIN_BYTES_FOR_WORKERS = 2**27  # the same, for a CSV file
log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """The clustering work for a table that has been opened, ready to run once the workers are up.

    `description` is a line for the log. `compute` does the work in a workspace, and returns the consensus and either a
    lazy co-association matrix to store or None.
    """

    description: str
    compute: Callable[[Workspace], tuple[Consensus, LazyOrArray | None]]


class Clustered(NamedTuple):
    """The result of `combine` or `cluster`. `is_new` is false if the `consensus` was already in the store."""

    consensus: Consensus
    is_new: bool


class TableFiles:
    """The file of a table, or those of its members, as they are at one moment."""

    def __init__(self, source: TableSource, members_in: object = None) -> None:
        self.source, self._members = source, _files_of_members(source)
        self.is_turned = "rows" in (source.features_in, members_in)  # with an item a column, it can't be read by rows
        self.snapshot = Snapshot(self._members.values() or [source.source])

    @classmethod
    def of(cls, header: ClusteringHeader) -> TableFiles:
        """Return the files that a store's result was made from."""
        return cls(cls.source_of(header), header.options.get("members_in"))

    @staticmethod
    def source_of(header: ClusteringHeader) -> TableSource:
        """Return what a store's result was made from, without looking at any file."""
        return msgspec.convert(header.inputs | {"features": header.job == "cluster"}, TableSource)

    @property
    def stamp(self) -> str:
        """A digest of their content."""
        return digest(self.snapshot.stamps) if self._members else self.snapshot.stamps[self.source.source]

    def read(self, workspace: Workspace | None) -> Matrix:
        return read_members(self.source, self._members) if self._members else read_matrix(self.source, workspace)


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
    and nothing is computed, and a run that was stopped goes on from its last finished task. A result from another file
    or other options raises `InputError`. With `overwrite`, any earlier result is replaced.
    """
    if (suffix := suffix_of(store.url)) in TABLE_FORMAT_OF and suffix != ".zarr":
        raise InputError(f"the output is a Zarr store, not a {suffix} file: give it a name such as out.zarr")
    inputs = as_settings(
        {name: value for name, value in asdict(source).items() if name not in ("features", "is_one_member")}
    )
    with locked_store(store, "cluster" if source.features else "combine", overwrite) as (start, lock):
        table = TableFiles(source, options.get("members_in"))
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

        run = RESUMABLE + digest(header.recipe, inputs, snapshot.signature)
        store.remove_partial_files(keep=run)
        on_disk = InFolder(
            store, f"{store.url}/{STAGED}/{run}", partial(check_task, own_build(), [source.source], lock)
        )

        def check() -> None:
            """Raise if the input has changed, a worker is unfit, or this run has lost the store's lock."""
            snapshot.check_unchanged()
            check_can_write(lock)

        shared = [lock.url] if options.get("coassociation") else []
        try:
            with (
                snapshot.explaining_errors(),
                opened_table(table, on_disk, plan_for, worker_options, lock.url, shared) as (plan, workspace, where),
            ):
                log_start(plan.description, where, kernel_folder="table")
                with files.blaming(source.source):
                    consensus, coassociation = plan.compute(workspace)
                    consensus = _with_stored_ids(consensus, workspace)
                begun = (on_disk.folder, on_disk.checksums) if workspace is on_disk else None
                save_consensus(store, header, consensus, coassociation, check, begun)
        except InputError:
            store.remove_partial_files()  # the same run would only fail again
            raise
        store.remove_partial_files()
    return Clustered(consensus, is_new=True)


@contextmanager
def opened_table[Prepared](
    table: TableFiles,
    on_disk: Workspace,
    prepare: Callable[[Matrix], Prepared],
    worker_options: WorkerOptions | None,
    output: str | None = None,
    shared: Sequence[str] = (),
) -> Iterator[tuple[Prepared, Workspace, str]]:
    """Open a table and start its workers. Yield what `prepare` makes of it, its workspace, and where the work runs.

    For a table that is read whole, the workspace is in memory, and workers need only see the `shared` files. For any
    other it is `on_disk`, and they must see the table and the `output`. Unless workers must survey the table, they
    start only once it is prepared, so that a mistake shows without a wait in a queue.
    """
    url, where = table.source.source, None
    needed = [url, *filter(None, [output])]
    with ExitStack() as stack:
        if n_bytes := bytes_to_survey(table.source):
            where = stack.enter_context(workers_for(worker_options, n_bytes >= MIN_BYTES_FOR_WORKERS, needed))
        matrix = table.read(None if table.is_turned else on_disk)
        if matrix.note:
            log.info("%s", matrix.note)
        with files.blaming(url):
            prepared = prepare(matrix)
        values = matrix.values
        is_in_memory = isinstance(values, np.ndarray | pd.DataFrame) or is_sparse(values)
        if where is None:
            is_large = values.shape[0] * values.shape[1] >= MIN_CELLS_FOR_WORKERS
            where = stack.enter_context(workers_for(worker_options, is_large, [*shared] if is_in_memory else needed))
        yield prepared, IN_MEMORY if is_in_memory else on_disk, where


def _with_stored_ids(consensus: Consensus, workspace: Workspace) -> Consensus:
    """Have the workers copy any ids that are still in the input, in the same chunks as the labels."""
    if not isinstance(ids := consensus.item_ids, IdsOnDisk):
        return consensus
    chunk_rows = consensus.item_arrays["labels"].chunks[0]
    division = Division(consensus.n_items, chunk_rows, chunk_rows)
    pivots = consensus.clusters["pivot"].to_numpy()
    (clusters, pivot_ids), arrays = workspace.run(
        partial(_copy_ids, pivots), joined, division.parts(ids.values), division, is_result=True
    )
    in_order = pd.Index(pivot_ids[np.argsort(clusters)])
    return replace(consensus, item_ids=StoredIds(arrays["ids"], ids.name), pivot_ids=in_order)


def _copy_ids(pivots: Ints, part: Part) -> tuple[list[Array], dict[str, Array]]:
    """Return the clusters whose `pivots` lie in a part, with those pivots' ids; and all of the part's ids."""
    ids = storable_ids(next(part.blocks()))
    clusters = np.flatnonzero((part.start <= pivots) & (pivots < part.start + len(ids)))
    return [clusters, ids[pivots[clusters] - part.start]], {"ids": ids}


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
