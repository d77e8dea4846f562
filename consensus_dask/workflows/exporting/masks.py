"""Exporting the consensus masks of a store: each in a format of masks, or traced for a format of shapes."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from consensus_dask.core.dask_client import in_task
from consensus_dask.errors import InputError, NotInFormat1
from consensus_dask.execution.images import (
    Failure,
    NeedsTiles,
    Progress,
    for_each_image,
    sample_of_files,
    worth_workers,
)
from consensus_dask.execution.workers import check_workers
from consensus_dask.io import files
from consensus_dask.io.corpus.disk_list import DiskList
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.shapes.gather import ShapeFiles
from consensus_dask.io.corpus.shapes.painting import with_values
from consensus_dask.io.corpus.shapes.tracing import trace_consensus
from consensus_dask.io.exports.destination import Destination
from consensus_dask.io.exports.folder import InTheWay, Target
from consensus_dask.io.exports.listing import LAYERS, MASKS, SOFT_LABELS, Exported, image_path
from consensus_dask.io.exports.shapes import (
    companions,
    note_written,
    shapes_path,
    write_all_images,
    write_companions,
    write_each_image,
)
from consensus_dask.io.masks import MAX_PIXELS, Output, labels_digest, load_format
from consensus_dask.io.names import store_key
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.options import Options
from consensus_dask.options.formats import (
    EXPORTED_MASKS,
    MASK_FORMAT_OF,
    SHAPE_FORMATS,
    ZARR_MASKS,
    ShapeFormat,
    holds_shapes,
    suffix_of,
)
from consensus_dask.segmentation.layers import class_mask
from consensus_dask.segmentation.legend import Segment, class_labels
from consensus_dask.store.corpus import StoredCorpus
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.workflows.exporting.plan import ExportFormats, ExportPlan, ImageTargets

SLICER_SUFFIX = ".seg.nrrd"


class MaskTask(NamedTuple):
    """One file to export for an image, and its `target`.

    By default it is the consensus mask, which `is_traced` for a format of shapes. With the value of a class as
    `soft_class` it is that class's soft labels, and as `layer_class` that class's binary mask.
    """

    image: Image
    target: Target
    soft_class: int | None = None
    is_traced: bool = False
    layer_class: int | None = None

    @property
    def urls(self) -> list[str]:
        return self.image.urls


def plan_masks(results: MaskResults, formats: ExportFormats, folder: Destination) -> ExportPlan:
    """Plan a task for each file of each finished image. By default, masks that were painted from shapes go to COCO."""
    soft_classes = _soft_classes(results) if formats.soft else []
    targets = ImageTargets(results, folder)
    suffix = EXPORTED_MASKS.get(formats.masks or "")
    row = SHAPE_FORMATS.get(formats.masks or "coco")
    is_shared_file_free = bool(row and row.corpus_path and not targets.is_correction(row.corpus_path))

    def tasks_of(name: str) -> Iterator[MaskTask]:
        image, identity = results.inputs[name], results.contents.identities[name]
        is_traced = row is not None and (formats.masks is not None or holds_shapes(image.masks[0].url))
        if row and row.corpus_path and is_traced:
            target = folder.target(row.corpus_path) if is_shared_file_free else None
        else:
            target = targets.of(name, shapes_path(name, row) if row and is_traced else _mask_path(image, suffix))
        if target:
            yield MaskTask(image, target, is_traced=is_traced)
        if results.scanned.has_overlaps and not is_traced:
            yield from _layer_tasks(results, image, _mask_path(image, suffix), targets)
        for value in soft_classes:
            yield MaskTask(image, folder.target(_soft_path(image, suffix, is_traced, value), identity), value)

    planned = chain.from_iterable(map(tasks_of, sorted(results.contents.identities)))
    tasks = DiskList(planned, attrgetter("target.path"), MaskTask)
    paths = [task.target.path for task in tasks]
    if row and any(task.is_traced for task in tasks):
        paths += companions(row, Vocabulary())
    write = partial(_write_masks, results.corpus, tasks, formats.masks is not None, row, folder)
    return ExportPlan(paths, sample_of_files(tasks), worth_workers(tasks), write)


def _layer_tasks(results: MaskResults, image: Image, mask_path: str, targets: ImageTargets) -> Iterator[MaskTask]:
    """Yield a task for each class of an image, if the format of its mask can't show overlaps."""
    options, row = results.header.fuse_options, MASK_FORMAT_OF[suffix_of(mask_path)]
    values = [value for value in results.scanned.classes[image.name] if value not in (0, options.ignore)]
    for value, label in class_labels(() if row.holds_layers else values, options.class_names).items():
        if target := targets.of(image.name, f"{LAYERS}/{store_key(str(label))}{mask_path.removeprefix(MASKS)}"):
            yield MaskTask(image, target._replace(class_name=str(label)), layer_class=value)


def _soft_classes(results: MaskResults) -> list[int]:
    """Return the values of the corpus's classes but background. Raise if the store has no soft labels."""
    if results.options["kind"] != "classes":
        raise InputError(f"soft labels are shares of classes, but {results.store.url} holds segments")
    if not results.contents.tables.has_counts:
        raise NotInFormat1("soft labels")
    return sorted(results.scanned.images_by_value.keys() - {results.options["background"]})


def _soft_path(image: Image, chosen_suffix: str | None, is_traced: bool, value: int) -> str:
    """Return where an image's soft labels of one class go: in its mask's format, or one that holds fractions."""
    row = MASK_FORMAT_OF.get(chosen_suffix or suffix_of(image.masks[0].url), ZARR_MASKS)
    other = EXPORTED_MASKS["nrrd" if row.holds_layers else "tif"]
    path = _mask_path(image, chosen_suffix if row.holds_fractions and not is_traced else other)
    return f"{SOFT_LABELS}/{value}{path.removeprefix(MASKS)}"


def _mask_path(image: Image, chosen_suffix: str | None) -> str:
    """Return where an image's mask goes. Unless a suffix is chosen, it ends as its first input does."""
    first = image.masks[0].url
    suffix = chosen_suffix or suffix_of(first)
    infix = "" if chosen_suffix else next(iter(re.findall(rf"(\.ome|\.seg){re.escape(suffix)}$", first)), "")
    if suffix == SLICER_SUFFIX:  # the pattern {image}.nrrd leaves .seg in the image's name
        suffix, infix = ".nrrd", ".seg"
    return image_path(image.name, suffix if suffix in EXPORTED_MASKS.values() else ZARR_MASKS.suffixes[0], infix)


def _write_masks(
    corpus: StoredCorpus,
    tasks: Sequence[MaskTask],
    is_chosen: bool,
    row: ShapeFormat | None,
    folder: Destination,
    progress: Progress | None,
) -> None:
    """Write the masks from the workers, or gather their shapes. One that its format can't hold fails alone."""
    summary, traced = folder.summary, dict[str, ShapeOutput]()
    outcomes = for_each_image(partial(_write_mask, corpus, is_chosen), tasks, progress)
    for (image, target, soft_class, _, layer_class), outcome in outcomes:
        if isinstance(outcome, Failure):
            summary.failures[image.name] = outcome.cause
        elif isinstance(outcome, ShapeOutput):
            traced[image.name] = outcome
        elif layer_class is not None:
            summary.layers += folder.note_outcome(target.path, outcome)
        elif soft_class is None:
            summary.masks += folder.note_outcome(target.path, outcome, image.name)
        else:
            summary.soft_labels += folder.note_outcome(target.path, outcome)
    check_workers()
    if row and traced:
        done = [task for task in tasks if task.is_traced and task.image.name in traced]
        output = ShapeOutput.joined([traced[task.image.name] for task in done], Vocabulary())
        vocabulary = _vocabulary(corpus.header.fuse_options, done, output)
        output = output._replace(vocabulary=write_companions(row, vocabulary, folder))
        if row.holds_corpus:
            write_all_images(output, row, folder)
        else:
            written = write_each_image(output, row, [task.target for task in done])
            note_written(
                {task.image.name: (task.target, each) for task, each in zip(done, written, strict=True)}, folder
            )


def _vocabulary(options: Options, tasks: list[MaskTask], output: ShapeOutput) -> Vocabulary:
    """Return the classes of some traced masks, with their numbers: their values, or those in the files of shapes."""
    vocabulary = with_values(options.class_values)
    for url in dict.fromkeys(mask.url for task in tasks for mask in task.image.masks if holds_shapes(mask.url)):
        vocabulary.add(ShapeFiles()[url].vocabulary)
    for name in map(str, output.shapes.classes):
        is_value = options.kind == "classes" and name.removeprefix("-").isdecimal()
        vocabulary.declare(ClassEntry(name, int(name) if is_value else None))
    return vocabulary


def _write_mask(corpus: StoredCorpus, is_chosen: bool, task: MaskTask) -> Exported | InTheWay | ShapeOutput:
    """Write one image's consensus or soft labels, or trace it for a file of shapes.

    `is_chosen` says that the format was asked for.
    """
    image, target, soft_class, is_traced, layer_class = task
    stored, options = corpus.image(image.name), corpus.header.fuse_options
    suffix = suffix_of(target.path)
    if not is_traced and stored.record.identity != target.result:
        raise InputError("its result was replaced while the export ran, so export again")
    is_whole_mask = soft_class is None and layer_class is None
    labels = stored.labels() if soft_class is None else stored.soft_labels(soft_class)
    if layer_class is not None:  # white in a picture, and 1 in a volume, as tools write such files
        labels = class_mask(stored.layers() or [labels], layer_class) * np.uint8(255 if labels.ndim == 2 else 1)
    output = Output(image.name, labels, suffix, options.kind == "classes" and is_whole_mask, stored.grid())
    output = output._replace(are_indices=is_whole_mask and not options.by_colour)
    if is_whole_mask:
        target = target._replace(class_values=options.class_values)
        legend = {
            value: Segment(value, name)
            for value, name in options.class_names.items()
            if value in (stored.record.classes or ())
        }
        legend |= {segment.value: segment for segment in stored.record.legend}
        output = output._replace(legend=list(legend.values()), layers=stored.layers())
    if not isinstance(labels, np.ndarray) and in_task():
        raise NeedsTiles

    if target.images and isinstance(labels, np.ndarray):
        target = target._replace(images={image.name: labels_digest(labels)})

    row = MASK_FORMAT_OF.get(suffix)
    if row and row.is_folder:
        output = output._replace(inputs=() if is_chosen else [image.masks[0].url])
        return target.write_folder(partial(load_format(row).write_folder, output))
    if math.prod(labels.shape) > MAX_PIXELS:
        raise InputError(f"it is too large for {suffix}: choose --format zarr")
    if row is None:  # its classes are read from any files of shapes among its inputs
        drawn = stored.unchanged_inputs() if any(map(holds_shapes, image.urls)) else image
        return trace_consensus(list(map(np.asarray, stored.layers() or [labels])), drawn, options)
    inputs = [mask.url for mask in image.masks if suffix_of(mask.url) == suffix]
    output = output._replace(labels=np.asarray(labels), inputs=inputs)
    if (like := output.like) and not files.exists(like):
        raise InputError(f"{like}, whose look it keeps, is missing: bring that back, or choose another --format")
    with files.reading(like) if like else files.blaming(target.url):
        content = load_format(row).write(output)
    return target.write_file(content)
