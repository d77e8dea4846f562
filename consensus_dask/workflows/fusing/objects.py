"""Fusing a corpus of objects: survey its files, divide it into parts, and fuse those that the store lacks."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from consensus_dask.core.words import count
from consensus_dask.errors import InputError, MissingInput
from consensus_dask.execution.images import Failure, Progress, for_each_image, sample_of_files, worth_workers
from consensus_dask.execution.workers import check_can_write
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.shapes.gather import Gathered, ShapeFiles, gather
from consensus_dask.io.corpus.shapes.survey import WORK_PER_VERTEX, Survey
from consensus_dask.io.shapes import forget_single_images
from consensus_dask.io.stamps import digest
from consensus_dask.objects.fuse import fuse_readings
from consensus_dask.objects.geometry.shapes import text_hash
from consensus_dask.objects.scoring.experts import score_readings
from consensus_dask.options import Options, WorkerOptions
from consensus_dask.store.corpus import write_index
from consensus_dask.store.layout import Store
from consensus_dask.store.lock import Lock
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.parts import PART_PREFIX, part_names, remove_replaced_parts, save_part, whole_part
from consensus_dask.store.schema import Catalogue, CorpusHeader, Index
from consensus_dask.workflows.fusing.request import Decision, FuseRequest, corpus_header
from consensus_dask.workflows.fusing.shapes import check_disks, settle, shared_files, survey_corpus
from consensus_dask.workflows.lifecycle import Start, log_start, workers_for

# A part has this much work on average, in boxes: about half a second. Smaller parts lose less to a change or a stop,
# and spread better over workers, but each costs a tenth of a second in Zarr.
WORK_PER_PART = 2**16
WORK_FOR_WORKERS = 50 * WORK_PER_PART  # of shapes that are parsed already, which repays starting local workers
THREADS = 2  # for parts that are parsed already; a third of their work holds Python's lock, so more gain little
MANY_VERTICES = 10**7  # as a slide has, whose parsed files must make room for its fusion
log = logging.getLogger(__name__)


class Part(NamedTuple):
    """Some consecutive images, with the survey's digests of their shapes, and those shapes if already `gathered`."""

    name: str
    images: list[Image]
    digests: list[int]
    gathered: Gathered | None = None

    @property
    def urls(self) -> list[str]:
        return self.images[0].urls


def fuse_object_corpus(
    request: FuseRequest,
    start: Start,
    lock: Lock,
    images: Sequence[Image],
    decision: Decision,
    worker_options: WorkerOptions | None,
    progress: Progress | None,
) -> tuple[ObjectResults, int]:
    """Bring a locked store up to date. Return its results, and the number of images that it had finished already."""
    store, inputs = request.store, request.inputs
    opened = shared_files(images)
    is_large = worth_workers(images) if opened is None else _work_in(opened) > WORK_FOR_WORKERS
    with workers_for(worker_options, is_large, [*sample_of_files(images), lock.url]) as where:
        log_start(f"Fusing {count(len(images), 'image')}", where, kernel_folder="geometry")
        log.info("%s", decision)
        survey = survey_corpus(images, inputs.rename, opened)
        settled = settle(images, survey, inputs, decision.options)
        header = corpus_header(request, start, decision, len(settled) + len(survey.failures))
        parts = list(_divide(settled, survey, header))
        failed_urls = sorted({url for image in images if image.name in survey.failures for url in image.urls})
        not_fused = dict(sum(survey.left_out_of_files.values(), survey.left_out))
        catalogue = Catalogue([part.name for part in parts], survey.vocabulary, not_fused, survey.failures, failed_urls)
        index = Index(header, {}, sorted({str(expert) for image in images for expert, _ in image.masks}), catalogue)

        worker = PartWorker(store, lock, decision.options, inputs.rename)
        pending = _parts_to_fuse(worker, parts) if start.resumes else parts
        n_done = n_skipped = len(settled) - sum(len(part.images) for part in pending)
        if pending or not start.resumes:
            check_can_write(lock)
            if not start.resumes:
                store.clear()
            write_index(store, index)
        if opened is not None:
            pending = [part._replace(gathered=gather(part.images, inputs.rename, opened)) for part in pending]
        n_threads = 1 if opened is None else THREADS
        for part, outcome in for_each_image(worker.fuse, pending, n_threads=n_threads):
            if isinstance(outcome, Failure):
                lock.check()
                missing = {each.name: url for each in part.images for url in each.urls if url == outcome.missing}
                check_disks(images, missing)
                catalogue.parts.remove(part.name)
                catalogue.failures |= {image.name: outcome.cause for image in part.images}
                catalogue.failed_urls += {url for image in part.images for url in image.urls}
            n_done += len(part.images)
            if progress:
                progress(n_done, len(settled))

        check_can_write(lock)
        store.remove_partial_files()
        index.header = msgspec.structs.replace(header, finished=True)
        write_index(store, index)
    results = ObjectResults(store, index.header)
    remove_replaced_parts(store, catalogue.parts, results.places)
    return results, n_skipped


def _work_in(opened: ShapeFiles) -> float:
    """Estimate the work of fusing all shapes in these files, in units of one box."""
    return sum(file.shapes.count + WORK_PER_VERTEX * len(file.shapes.vertices) for file in opened.values())


def _divide(images: Sequence[Image], survey: Survey, header: CorpusHeader) -> Iterator[Part]:
    """Yield the parts. Whether one ends after an image depends on that image alone, so a change redoes only its own."""
    first = 0
    for stop, image in enumerate(images, 1):
        if stop == len(images) or text_hash(image.name) % WORK_PER_PART < survey.images[image.name].work:
            own = list(images[first:stop])
            entries, digests, *_ = zip(*(survey.images[each.name] for each in own), strict=True)
            name = PART_PREFIX + digest(header.recipe, header.inputs.rename, own, entries, digests)
            yield Part(name, own, list(digests))
            first = stop


def _parts_to_fuse(worker: PartWorker, parts: list[Part]) -> list[Part]:
    """Return the parts that the store does not hold whole."""
    stored = set(part_names(worker.store))
    checked = for_each_image(
        worker.is_whole, [part._replace(images=part.images[:1], digests=[]) for part in parts if part.name in stored]
    )
    whole = {part.name for part, is_whole in checked if is_whole is True}
    return [part for part in parts if part.name not in whole]


@dataclass(frozen=True)
class PartWorker:
    """The tasks on one part, which run on the workers."""

    store: Store
    lock: Lock
    options: Options
    rename: tuple[str, ...]

    def is_whole(self, part: Part) -> bool:
        """Tell whether every file of a stored part matches its record."""
        return whole_part(self.store, part.name) is not None

    def fuse(self, part: Part) -> None:
        """Fuse a part's images and store them. One that can't be fused fails alone."""
        gathered = part.gathered or gather(part.images, self.rename)
        if len(gathered.readings.shapes.vertices) > MANY_VERTICES:
            forget_single_images()
        if gathered.missing:
            raise MissingInput(next(iter(gathered.missing.values())))
        if gathered.failures or gathered.digests().tolist() != part.digests:
            raise InputError("files changed while they were being read, so run again")
        try:
            fused = fuse_readings(gathered.readings, self.options)
        except InputError:
            gathered = gather([image._replace(problem=self._problem_of(image)) for image in part.images], self.rename)
            fused = fuse_readings(gathered.readings, self.options)
        check_can_write(self.lock)
        save_part(self.store, part.name, part.images, gathered, fused, score_readings(fused))

    def _problem_of(self, image: Image) -> str | None:
        """Return why an image can't be fused, if it can't."""
        try:
            fuse_readings(gather([image], self.rename).readings, self.options)
        except InputError as error:
            return f"{error} ({', '.join(dict.fromkeys(image.urls))})"
        return None
