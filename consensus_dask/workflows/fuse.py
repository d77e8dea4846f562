"""Fusing a corpus: find the images, decide how to fuse them, see which are stored already, fuse and store the rest."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec
import pandas as pd

from consensus_dask.core.words import count, listed
from consensus_dask.errors import InputError
from consensus_dask.execution.checkpoints import Checkpoints
from consensus_dask.execution.images import (
    Failure,
    Progress,
    for_each_image,
    in_tiles_if_chunked,
    sample_of_files,
    worth_workers,
)
from consensus_dask.execution.maps import on_workers
from consensus_dask.execution.workers import check_can_write, check_task, own_build
from consensus_dask.io.corpus.corrections import with_corrections
from consensus_dask.io.corpus.disk_list import KeyedList
from consensus_dask.io.corpus.find import MANIFEST_SUFFIXES, find_corpus, is_excluded, is_mask_excluded
from consensus_dask.io.corpus.images import SLIC, Image, Inputs, images_on_disk
from consensus_dask.io.corpus.patterns import is_pattern
from consensus_dask.io.corpus.presence import PresenceCheck, check_none_vanished
from consensus_dask.io.corpus.read import read_image, stamp_of
from consensus_dask.io.names import store_key
from consensus_dask.io.stamps import Snapshot, digest
from consensus_dask.options import Options, WorkerOptions
from consensus_dask.options.formats import suffix_of
from consensus_dask.options.quorum import Quorum
from consensus_dask.segmentation.fuse import fuse_masks
from consensus_dask.store import parts
from consensus_dask.store.corpus import forget_damage, read_index, whole_records, write_index
from consensus_dask.store.images import is_whole, last_result, read_record, replace_record, save_failure, save_fusion
from consensus_dask.store.layout import RESUMABLE, STAGED, Store
from consensus_dask.store.lock import Lock
from consensus_dask.store.schema import NO_SEAL, CorpusHeader, FailedRecord, Index, Record
from consensus_dask.store.tables import Tables, without_details
from consensus_dask.workflows.fuse_objects import fuse_object_corpus
from consensus_dask.workflows.lifecycle import Start, locked_store, log_start, workers_for
from consensus_dask.workflows.request import (
    Decision,
    FuseRequest,
    corpus_header,
    decide_from_masks,
    decide_from_names,
    with_earlier_corrections,
)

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
    _warn_of_unmet_quorum(overview.tables.images, decision.options.quorum)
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
    """Fuse and store the images of masks that have no sound result in the store, whose `index` that is."""
    header = _header(request, start, images, decision)
    worker = ImageWorker(request.store, lock, decision.options, str(header.recipe))
    tally, seals = Tally(images, header, progress), index.seals if index else {}
    trusted = {} if request.verify or start.is_damaged else seals
    pending, damaged = _images_to_fuse(worker, images, trusted, tally) if start.resumes else (images, set())
    if pending:
        unsealed = {name: NO_SEAL for name in seals if images.group(name)}
        _mark_unfinished(start, lock, Index(header, unsealed | tally.seals, experts))
        _fuse_and_store(worker, pending, tally)
    _mark_finished(request.store, lock, Index(header, tally.seals, experts), damaged)
    _warn_of_lost_masks(tally.lost, request.inputs.exclude)
    return tally.overview


# Find


def find_images(request: FuseRequest, start: Start, index: Index | None) -> tuple[KeyedList[Image], list[str]]:
    """Return the corpus's images and the names of its experts. Raise if it looks as if a disk with inputs is gone."""
    inputs, store = request.inputs, request.store
    sources = inputs.source, inputs.superpixels, inputs.images, *inputs.corrections
    start.check_outside(url for url in sources if url and url != SLIC)
    known = set(index.experts) if index else _experts(_earlier_inputs(store)) if start.resumes else set()
    earlier = start.previous.inputs if isinstance(start.previous, CorpusHeader) else Inputs(inputs.source)
    replaced = read_index(store) if start.overwrites else None
    excludable = {*known, *earlier.exclude, *(replaced.experts if replaced else ())}
    images = with_corrections(find_corpus(inputs, store.url, excludable), inputs, earlier.corrections)
    if readmitted := sorted(set(earlier.exclude) - set(inputs.exclude)):
        log.warning("The last run excluded %s, and this one does not.", listed(readmitted))
    experts = _experts(images)
    if suffix_of(inputs.source) in MANIFEST_SUFFIXES and not is_pattern(inputs.source):
        start.check_outside(url for image in images for url in image.urls)
        PresenceCheck(images).check_all()
    elif known - experts and is_pattern(inputs.source):
        check_none_vanished((i for i in _earlier_inputs(store) if images.group(i.name)), experts, inputs.exclude)
    if replaced:
        gone = [expert for expert in set(replaced.experts) - experts if not is_excluded([expert], inputs.exclude)]
        if gone and replaced.header.source == inputs.source:
            log.warning("No file is left of %s, whose masks the replaced results had.", listed(sorted(gone)))
    return images, sorted(experts)


def _experts(images: Iterable[Image]) -> set[str]:
    """Return the names of the experts who have a mask of any of these images."""
    return {mask.expert for image in images for mask in image.masks if mask.expert}


def _earlier_inputs(store: Store) -> Iterator[Image]:
    """Yield the files that each stored result was made from."""
    yield from (result.image for result in map(last_result, whole_records(store)) if result)
    yield from parts.earlier_inputs(store)


def _header(request: FuseRequest, start: Start, images: KeyedList[Image], decision: Decision) -> CorpusHeader:
    """Return the header of this run, with the stored images that its input no longer has."""
    others = whole_records(request.store, apart_from=images.keys()) if start.resumes else ()
    return msgspec.structs.replace(
        corpus_header(request, start, decision, len(images)),
        slots=request.slots or images[0].masks[0].expert is None,
        left_out=[record.name for record in others if not images.group(record.name)],
    )


# Fuse and store


class Stored(NamedTuple):
    """An image whose result is in the store. Its `seal` stays the same while its files and its record do.

    `lost_experts` had a mask in the result that this one replaced, and have none now.
    """

    record: Record
    seal: str
    is_new: bool = False
    lost_experts: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record, image: Image, snapshot: Snapshot, is_new: bool = False) -> Stored:
        """Seal a record with the present state of its image's files."""
        return cls(without_details(record), digest(image, snapshot.signature, record.identity), is_new)


@dataclass(frozen=True)
class ImageWorker:
    """The tasks on one image, which run on the workers."""

    store: Store
    lock: Lock
    options: Options
    recipe: str

    def current_seal(self, image: Image) -> Stored | None:
        """Return the stored result with the seal that it would have now. No input and no array is read."""
        record = read_record(self.store, image.name)
        if isinstance(record, Record) and record.recipe == self.recipe:
            return Stored.of(record, image, Snapshot(image.urls))
        return None

    def verified_result(self, image: Image) -> Stored | None:
        """Return the stored result if it is of these very inputs, and every file of it is whole."""
        record, snapshot = read_record(self.store, image.name), Snapshot(image.urls)
        if isinstance(record, Record) and self._holds(record, stamp_of(image, snapshot)):
            return Stored.of(record, image, snapshot)
        return None

    def fuse(self, image: Image) -> Stored:
        """Fuse an image and store it, unless the arrays of an earlier try or of a second run of this task will do."""
        if image.problem:
            raise InputError(image.problem)
        snapshot = Snapshot(image.urls)
        stamp, record = stamp_of(image, snapshot), read_record(self.store, image.name)
        if (earlier := last_result(record)) and self._holds(earlier, stamp):
            if earlier is not record:
                check_can_write(self.lock)
                replace_record(self.store, earlier)
            return Stored.of(earlier, image, snapshot)

        def check() -> None:
            snapshot.check_unchanged()
            check_can_write(self.lock)

        with snapshot.explaining_errors():
            masks, grid = read_image(image, self.options)
            checkpoints = self._checkpoints(image, snapshot) if masks.is_chunked else None
            fusion = fuse_masks(in_tiles_if_chunked(masks, checkpoints), self.options, on_workers)
            begun = (checkpoints.folder, checkpoints.write) if checkpoints else None
            record = save_fusion(self.store, image, stamp, self.recipe, fusion, grid, masks.legend, check, begun)
        before = (
            {mask.expert for mask in earlier.masks if mask.expert and mask.url != image.correction}
            if earlier
            else set()
        )
        lost = before - _experts([image])
        return Stored.of(record, image, snapshot, is_new=True)._replace(lost_experts=tuple(lost))

    def _checkpoints(self, image: Image, snapshot: Snapshot) -> Checkpoints:
        """Return where a huge image's passes are noted, which is the same for each run on these very inputs."""
        folder = f"{self.store.url}/{STAGED}/{RESUMABLE}{digest(self.recipe, image, snapshot.signature)}"
        return Checkpoints(self.store, folder, partial(check_task, own_build(), image.urls, self.lock))

    def _holds(self, record: Record, stamp: str) -> bool:
        """Tell whether a record is of this recipe and of inputs with this stamp, and its files are whole."""
        return (record.recipe, record.stamp) == (self.recipe, stamp) and is_whole(self.store, record)


def _images_to_fuse(
    worker: ImageWorker, images: KeyedList[Image], seals: dict[str, str], tally: Tally
) -> tuple[KeyedList[Image], set[str]]:
    """Return the images that have no sound result in the store, and the groups whose notes of damage this run answers.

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


# Summarise


@dataclass
class Overview:
    """What a run has done: the tables of all images, and how many were `skipped` as finished, or are `left_out`."""

    kind: str
    tables: Tables
    left_out: int
    skipped: int = 0
    not_fused: dict[str, int] = field(default_factory=dict)


class Tally:
    """Gathers the seals and the summary as the images' outcomes come in, and reports the progress."""

    def __init__(self, images: Sequence[Image], header: CorpusHeader, progress: Progress | None) -> None:
        self.seals: dict[str, str] = {}
        self.lost: dict[str, list[str]] = {}  # for each expert, the images that were redone without their mask
        self.overview = Overview(str(header.options["kind"]), Tables(pooled=not header.slots), len(header.left_out))
        self._presence, self._progress, self._total = PresenceCheck(images), progress, len(images)

    def outcomes[Outcome](
        self, work: Callable[[Image], Outcome], images: Sequence[Image]
    ) -> Iterator[tuple[Image, Outcome | Failure]]:
        """Run `work` on each image, and stop if a missing file turns out to be a missing disk."""
        for image, outcome in for_each_image(work, images):
            if isinstance(outcome, Failure) and outcome.missing:
                self._presence.check_after_missing(image, outcome.missing)
            yield image, outcome

    def add(self, outcome: Stored | FailedRecord) -> None:
        """Count in an image that is finished or has failed."""
        record, seal, is_new, lost_experts = outcome if isinstance(outcome, Stored) else (outcome, NO_SEAL, True, ())
        for expert in lost_experts:
            self.lost.setdefault(expert, []).append(record.name)
        self.seals[record.name] = seal
        self.overview.tables.add(record)
        self.overview.skipped += not is_new
        if self._progress:
            self._progress(len(self.seals), self._total)


def _warn_of_lost_masks(lost: dict[str, list[str]], exclude: Sequence[str]) -> None:
    """Name the images that were redone with fewer experts than before, unless the user asked for that."""
    for expert, redone in sorted(lost.items()):
        if names := [name for name in redone if not is_mask_excluded(expert, name, exclude)]:
            message = "Redid %s without %s, whose masks of them are gone: %s."
            log.warning(message, count(len(names), "image"), expert, listed(sorted(names)))


def _warn_of_unmet_quorum(images: pd.DataFrame, quorum: Quorum | None) -> None:
    """Name the images that have too few experts to meet the quorum, whatever they drew."""
    if isinstance(quorum, int) and (names := sorted(images.index[(images["experts"] < quorum) & ~images["corrected"]])):
        message = "Nothing is kept of %s with fewer experts than the quorum of %d: %s."
        log.warning(message, count(len(names), "image"), quorum, listed(names))
