"""Exporting the kept objects of a store: in a format of shapes, or painted as masks."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from consensus_dask.core.words import count
from consensus_dask.errors import DamagedStore, InputError
from consensus_dask.execution.images import Failure, Progress, for_each_image
from consensus_dask.execution.workers import check_workers
from consensus_dask.io.exports.destination import Destination
from consensus_dask.io.exports.folder import Target
from consensus_dask.io.exports.listing import image_path
from consensus_dask.io.exports.shapes import (
    Written,
    companions,
    note_written,
    shapes_path,
    write_all_images,
    write_companions,
    write_each_image,
)
from consensus_dask.io.masks import Output, load_format
from consensus_dask.io.masks.grids import Grid
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.objects.geometry.shapes import starts
from consensus_dask.options.formats import EXPORTED_MASKS, MASK_FORMAT_OF, SHAPE_FORMATS, ShapeFormat, suffix_of
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.parts import PartReader, PartTask, StoredPart
from consensus_dask.workflows.exporting.plan import NOTHING, ExportFormats, ExportPlan, ImageTargets

log = logging.getLogger(__name__)


def plan_objects(results: ObjectResults, formats: ExportFormats, folder: Destination) -> ExportPlan:
    """Plan the files of all finished images. By default they have the format of the first image's first input."""
    if formats.soft:
        raise InputError(f"soft labels are shares of classes, but {results.store.url} holds objects")
    entries = [entry for record in results.records.values() for entry in record.entries]
    if not entries:
        return NOTHING
    targets = ImageTargets(results, folder)
    option = formats.masks or entries[0].format
    row = SHAPE_FORMATS.get(option)
    paths = list(companions(row, Vocabulary())) if row else []
    n_unsized = sum(not (each.size or each.is_relative) for each in entries)
    if n_unsized and not (row and (row.has_planes or row.needs_size)):
        log.warning(
            "No size is known for %s, so each gets the least that holds its objects.", count(n_unsized, "image")
        )
    if row and row.corpus_path:
        if targets.is_correction(row.corpus_path):
            return NOTHING
        return ExportPlan([*paths, row.corpus_path], [], False, partial(_write_one_file, results, row, folder))

    tasks = []
    for part, record in results.records.items():
        names = [entry.name for entry in record.entries]
        own = [
            targets.of(name, shapes_path(name, row) if row else image_path(name, EXPORTED_MASKS[option]))
            for name in names
        ]
        tasks.append(PartTask(part, {number: target for number, target in enumerate(own) if target}))
    paths += [target.path for task in tasks for target in task.by_image.values()]
    return ExportPlan(paths, [], len(tasks) > 2, partial(_write_each_file, results, tasks, row, folder))


def _output_of(part: StoredPart, vocabulary: Vocabulary) -> ShapeOutput:
    """Return a part's kept objects."""
    objects, entries = part.objects, part.record.entries
    shapes, support = objects.consensus()
    start = starts(np.bincount(objects.image[objects.kept], minlength=len(entries)))
    return ShapeOutput(entries, start, shapes.compacted(), support, vocabulary)


def _write_one_file(results: ObjectResults, row: ShapeFormat, folder: Destination, _: Progress | None) -> None:
    """Write all images into one file, which only this process can do."""
    vocabulary = write_companions(row, results.catalogue.vocabulary, folder)
    write_all_images(
        ShapeOutput.joined([_output_of(part, vocabulary) for part in results.parts()], vocabulary), row, folder
    )


def _write_each_file(
    results: ObjectResults,
    tasks: list[PartTask[Target]],
    row: ShapeFormat | None,
    folder: Destination,
    progress: Progress | None,
) -> None:
    """Write each image's file, from the workers."""
    reader, n_done = results.reader, 0
    if row:
        reader = reader._replace(vocabulary=write_companions(row, reader.vocabulary, folder))
    for (part, targets), outcome in for_each_image(partial(_write_part, reader, row), tasks):
        written = [outcome.cause] * len(targets) if isinstance(outcome, Failure) else outcome
        names = (results.records[part].entries[number].name for number in targets)
        note_written(dict(zip(names, zip(targets.values(), written, strict=True), strict=True)), folder)
        n_done += len(targets)
        if progress:
            progress(n_done, len(results))
    check_workers()


def _write_part(reader: PartReader, row: ShapeFormat | None, task: PartTask[Target]) -> Sequence[Written]:
    """Write the files of a part's images: in a format of shapes, or else as the masks that their suffix names."""
    part = reader.open(task.part)
    if row is None:
        return [_write_painted(part, number, target) for number, target in task.by_image.items()]
    return write_each_image(
        _output_of(part, reader.vocabulary).take(list(task.by_image)), row, list(task.by_image.values())
    )


def _write_painted(part: StoredPart, number: int, target: Target) -> Written:
    """Write a mask in which each of an image's objects has its label."""
    entry, suffix = part.record.entries[number], suffix_of(target.path)
    if entry.is_relative:
        return "a mask needs the image's size, which `fuse --images` takes from its photograph"
    try:
        row = MASK_FORMAT_OF[suffix]
        output = Output(entry.name, part.fusion(number).labels, suffix, False, Grid())
        if row.is_folder:
            return target.write_folder(partial(load_format(row).write_folder, output))
        return target.write_file(load_format(row).write(output))
    except DamagedStore:
        raise
    except InputError as error:
        return str(error)
