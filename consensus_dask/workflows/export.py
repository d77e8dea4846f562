"""Exporting a store as files: plan the paths, check them, write masks and tables, and remove what is out of date."""

from contextlib import nullcontext
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgspec

from consensus_dask.errors import DamagedStore, InputError
from consensus_dask.execution.images import Progress
from consensus_dask.execution.maps import in_order_on_workers
from consensus_dask.io.exports.destination import Destination, ExportSummary
from consensus_dask.io.exports.folder import remove_partial_files
from consensus_dask.io.stamps import digest
from consensus_dask.options import WorkerOptions
from consensus_dask.options.formats import suffix_of
from consensus_dask.reporting.documents import Documents, plan_documents
from consensus_dask.store.layout import Store
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.results import Results
from consensus_dask.workflows.exporting.masks import plan_masks
from consensus_dask.workflows.exporting.objects import plan_objects
from consensus_dask.workflows.exporting.plan import NOTHING, ExportFormats
from consensus_dask.workflows.lifecycle import workers_for
from consensus_dask.workflows.outputs import check_targets, protected_paths
from consensus_dask.workflows.records import records_read

if TYPE_CHECKING:
    from consensus_dask.ensemble.consensus import Consensus


def export_store(
    store: Store,
    results: Results[Any] | Consensus,
    dest: str,
    formats: ExportFormats,
    overwrite: bool,
    worker_options: WorkerOptions | None = None,
    progress: Progress | None = None,
) -> ExportSummary:
    """Write a store's masks and tables to `dest`. Nothing is written unless every path has passed its checks."""
    if suffix_of(dest) == ".h5ad" and not isinstance(results, Results):
        from consensus_dask.workflows.clusterings.stored import export_to_anndata

        return ExportSummary(tables=[f"obs[{name!r}]" for name in export_to_anndata(store, results, dest, overwrite)])
    with records_read(results, worker_options) as options_left:
        return _export(store, results, dest, formats, overwrite, options_left, progress)


def _export(
    store: Store,
    results: Results[Any] | Consensus,
    dest: str,
    formats: ExportFormats,
    overwrite: bool,
    worker_options: WorkerOptions | None,
    progress: Progress | None,
) -> ExportSummary:
    listing, documents = plan_documents(results, store, dest, formats.tables, in_order_on_workers)
    contents = results.contents if isinstance(results, Results) else None
    identities, damaged = (contents.identities, contents.damaged) if contents else ({}, {})
    header = store.header()
    origins = [digest(store.url), digest(header.source)]
    folder = Destination(listing, origins, digest(identities if contents else msgspec.to_builtins(header)))
    if isinstance(results, MaskResults):
        plan = plan_masks(results, formats, folder)
    elif isinstance(results, ObjectResults):
        plan = plan_objects(results, formats, folder)
    elif formats.masks or formats.soft:
        raise InputError(
            f"{store.url} holds a clustering, which has no masks for --format or --soft; --tables picks its format"
        )
    else:
        plan = NOTHING

    urls = [folder.target(path).url for path in dict.fromkeys([*plan.paths, *documents])]
    protected = protected_paths(results, store, chain(urls, (f"{listing.folder}/{path}" for path in folder.entries)))
    check_targets(urls, protected, store, overwrite)

    summary = folder.summary
    summary.of_objects = isinstance(results, ObjectResults)
    summary.failures |= {name: str(error) for name, error in damaged.items()}
    summary.unfused = sorted(contents.tables.failures) if contents else []
    folder.save_list()  # a worker that can't see this file would write to a disk of its own
    remove_partial_files(urls)
    needed = [store.url, listing.url, *plan.needed]
    with workers_for(worker_options, plan.is_large, needed) if plan.paths else nullcontext():
        plan.write(progress)
        _write_documents(documents, folder)

    remove_partial_files(urls)  # of workers that died meanwhile
    if overwrite and not damaged:  # while a record is damaged, an earlier export may hold the only copy of its mask
        folder.remove_out_of_date(set(identities.values()), set(urls), protected)
    folder.save_list()
    summary.failures = dict(sorted(summary.failures.items()))
    return summary


def _write_documents(documents: Documents, folder: Destination) -> None:
    """Write the tables and the provenance file. One that can't be made, because the store is damaged, fails alone."""
    for path, make_content in documents.items():
        try:
            content, target = make_content(), folder.target(path)
            outcome = target.write_file(content) if isinstance(content, bytes) else target.write_pieces(content)
        except DamagedStore as error:
            folder.summary.failures[path] = str(error)
            continue
        if folder.note_outcome(path, outcome):
            folder.summary.tables.append(path)
