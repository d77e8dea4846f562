"""Fusing a corpus: find the images, decide how to fuse them, see which are stored already, fuse and store the rest."""

import logging
from collections.abc import Callable, Iterator

import msgspec

from consensus_dask.core.words import count
from consensus_dask.execution.images import Failure, Progress, sample_of_files, worth_workers
from consensus_dask.execution.workers import check_can_write
from consensus_dask.io.corpus.disk_list import KeyedList
from consensus_dask.io.corpus.images import Image, images_on_disk
from consensus_dask.io.names import store_key
from consensus_dask.options import WorkerOptions
from consensus_dask.store.corpus import forget_damage, read_index, whole_records, write_index
from consensus_dask.store.images import save_failure
from consensus_dask.store.layout import Store
from consensus_dask.store.lock import Lock
from consensus_dask.store.schema import NO_SEAL, CorpusHeader, Index
from consensus_dask.workflows.fusing.image_worker import ImageWorker, Stored
from consensus_dask.workflows.fusing.inputs import find_images
from consensus_dask.workflows.fusing.objects import fuse_object_corpus
from consensus_dask.workflows.fusing.request import (
    Decision,
    FuseRequest,
    corpus_header,
    decide_from_masks,
    decide_from_names,
    with_earlier_corrections,
)
from consensus_dask.workflows.fusing.summary import Overview, Tally, warn_of_lost_masks, warn_of_unmet_quorum
from consensus_dask.workflows.lifecycle import Start, locked_store, log_start, workers_for

log = logging.getLogger(__name__)


def fuse(
    request: FuseRequest, worker_options: WorkerOptions | None = None, progress: Progress | None = None
) -> Overview:
    """Bring a store up to date with a corpus. No result changes until the inputs have been found and looked at."""
    store = request.store
    with locked_store(store, "fuse", request.overwrite) as (start, lock):
        index = read_index(store) if start.resumes else None
        request = with_earlier_corrections(request, start)
        images, experts = find_images(request, start, index)
        # What needs no pixels is decided first, so that a wrong option shows before any worker is started.
        decision = decide_from_names(request, start, images)
        if decision.options.kind == "objects":
            results, n_skipped = fuse_object_corpus(
                request, start, lock, list(images), decision, worker_options, progress
            )
            overview = Overview("objects", results.contents.tables, 0, n_skipped, results.not_fused)
        else:
            with workers_for(worker_options, worth_workers(images), [*sample_of_files(images), lock.url]) as where:
                log_start(f"Fusing {count(len(images), 'image')}", where, kernel_folder="regions")
                decision = decide_from_masks(request, start, images, decision)
                log.info("%s", decision)
                overview = _fuse_masks(request, start, lock, images, experts, index, decision, progress)
    warn_of_unmet_quorum(overview.tables.images, decision.options.quorum)
    return overview


def _fuse_masks(
    request: FuseRequest,
    start: Start,
    lock: Lock,
    images: KeyedList[Image],
    experts: list[str],
    index: Index | None,
    decision: Decision,
    progress: Progress | None,
) -> Overview:
    """Fuse and store the images of masks that have no valid result yet. `index` is the store's, if the run resumes."""
    header = _header(request, start, images, decision)
    worker = ImageWorker(request.store, lock, decision.options, str(header.recipe))
    tally = Tally(images, header, progress)
    seals = index.seals if index else {}
    trusted = {} if request.verify or start.is_damaged else seals
    pending, damaged = _images_to_fuse(worker, images, trusted, tally) if start.resumes else (images, set())
    if pending:
        unsealed = {name: NO_SEAL for name in seals if images.group(name)}
        _mark_unfinished(start, lock, Index(header, unsealed | tally.seals, experts))
        _fuse_and_store(worker, pending, tally)
    _mark_finished(request.store, lock, Index(header, tally.seals, experts), damaged)
    warn_of_lost_masks(tally.lost, request.inputs.exclude)
    return tally.overview


def _header(request: FuseRequest, start: Start, images: KeyedList[Image], decision: Decision) -> CorpusHeader:
    """Return the header of this run, with the stored images that its input no longer has."""
    others = whole_records(request.store, apart_from=images.keys()) if start.resumes else ()
    return msgspec.structs.replace(
        corpus_header(request, start, decision, len(images)),
        slots=request.slots or images[0].masks[0].expert is None,
        left_out=[record.name for record in others if not images.group(record.name)],
    )


def _images_to_fuse(
    worker: ImageWorker, images: KeyedList[Image], seals: dict[str, str], tally: Tally
) -> tuple[KeyedList[Image], set[str]]:
    """Return the images that have no valid result in the store, and the groups whose damage markers can go afterwards.

    A result that still has its seal from `seals` is trusted, unless a reader has noted damage. Any other is read and
    checked. Those that pass are added to the `tally`.
    """
    noted = worker.store.noted_damage()
    trusted = {name: seal for name, seal in seals.items() if store_key(name) not in noted}

    def failing(check: Callable[[Image], Stored | None], among: KeyedList[Image], needs_seal: bool) -> Iterator[Image]:
        for image, outcome in tally.outcomes(check, among):
            if isinstance(outcome, Stored) and (not needs_seal or outcome.seal == trusted.get(image.name)):
                tally.add(outcome)
            else:
                yield image

    doubtful = images_on_disk(failing(worker.current_seal, images, needs_seal=True)) if trusted else images
    pending = images_on_disk(failing(worker.verified_result, doubtful, needs_seal=False))
    # Checking has noted more damage in the store, just as a reader does.
    if damaged := worker.store.noted_damage() & set(map(store_key, pending.keys())):
        log.warning("Redoing %s that the store holds damaged.", count(len(damaged), "image"))
    return pending, noted | damaged


def _mark_unfinished(start: Start, lock: Lock, index: Index) -> None:
    """Write the index and header of a run that is under way. Unless it resumes, clear the store first."""
    check_can_write(lock)
    if not start.resumes:
        start.store.clear()
    write_index(start.store, index)


def _mark_finished(store: Store, lock: Lock, index: Index, mended: set[str]) -> None:
    """Write the final index and header, and remove the notes of damage on the groups that have been `mended`."""
    check_can_write(lock)
    store.remove_partial_files()
    finished = msgspec.structs.replace(index.header, finished=True)
    write_index(store, Index(finished, dict(sorted(index.seals.items())), index.experts))
    forget_damage(store, mended)


def _fuse_and_store(worker: ImageWorker, images: KeyedList[Image], tally: Tally) -> None:
    """Fuse the images on the workers, and record the cause of each that fails."""
    for image, outcome in tally.outcomes(worker.fuse, images):
        if isinstance(outcome, Failure):
            worker.lock.check()
            tally.add(save_failure(worker.store, image, outcome.cause))
        else:
            tally.add(outcome)
