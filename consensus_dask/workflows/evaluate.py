"""Scoring a store: the consensus against the experts or a reference, and each expert against the others' consensus."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

from consensus_dask.core.names import class_key
from consensus_dask.core.types import LazyOrArray
from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.execution.images import (
    FEW_IMAGES,
    Failure,
    Progress,
    for_each_image,
    in_tiles_if_chunked,
    sample_of_files,
    worth_workers,
)
from consensus_dask.execution.maps import on_workers
from consensus_dask.io import files
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.patterns import folded
from consensus_dask.io.corpus.read import may_overlap
from consensus_dask.io.corpus.search import by_image, find_files, gather_classes, with_listed_images
from consensus_dask.io.corpus.shapes.gather import Gathered, gather
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.objects.scoring.evaluation import evaluate_readings
from consensus_dask.objects.scoring.sums import NO_CLASS_NAME
from consensus_dask.options import Options, WorkerOptions
from consensus_dask.options.formats import MASK_FORMAT_OF, SHAPE_SUFFIXES, holds_shapes
from consensus_dask.segmentation.fuse import find_voters, fuse_masks
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.legend import with_class_names
from consensus_dask.segmentation.scores.evaluation import (
    MAX_CONSENSUSES,
    Evaluation,
    ImageEvaluation,
    Measures,
    comparison_rows,
    mean_score_names,
)
from consensus_dask.segmentation.scores.evaluation_builder import EvaluationBuilder
from consensus_dask.segmentation.scores.masks import Comparison
from consensus_dask.store.corpus import StoredCorpus
from consensus_dask.store.layout import Store
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.opening import open_corpus
from consensus_dask.store.parts import PartReader, PartTask
from consensus_dask.store.results import Results
from consensus_dask.workflows.lifecycle import workers_for
from consensus_dask.workflows.records import records_read

Outcome = tuple[str, ImageEvaluation | Failure]
log = logging.getLogger(__name__)


def evaluate_store(
    store: Store, reference: str | None, worker_options: WorkerOptions | None = None, progress: Progress | None = None
) -> Evaluation:
    """Score each image on the workers, and pool the scores."""
    with records_read(results := open_corpus(store), worker_options) as options_left:
        return _evaluate(results, reference, options_left, progress)


def _evaluate(
    results: MaskResults | ObjectResults,
    reference: str | None,
    worker_options: WorkerOptions | None,
    progress: Progress | None,
) -> Evaluation:
    references = _references(results, reference)
    some = [*references[:FEW_IMAGES], *references[FEW_IMAGES:][-1:]]  # which is enough to judge the work by
    inputs = [results.inputs[each.name] for each in some if each.name in results.inputs]
    needed = [results.store.url, *sample_of_files(inputs), *sample_of_files(references)]
    flat = [mask.url for each in references if not each.class_files for mask in each.masks if not may_overlap(mask.url)]
    if flat and isinstance(results, MaskResults) and results.scanned.has_overlaps:
        message = (
            "Classes overlap, which %s can't show, so what it hides counts as an error. {class} gives a file for each."
        )
        log.warning(message, flat[0])
    builder, failures = EvaluationBuilder(str(results.options["kind"]), results.pooled), {}
    is_large = worth_workers(inputs) and (isinstance(results, MaskResults) or len(results.records) > 1)
    with workers_for(worker_options, is_large, needed):
        if isinstance(results, MaskResults):
            scored = for_each_image(partial(_score_image, results.corpus), references)
            outcomes: Iterable[Outcome] = ((image.name, outcome) for image, outcome in scored)
        else:
            outcomes = _score_objects(results, references)
        for n_done, (name, outcome) in enumerate(outcomes, 1):
            if isinstance(outcome, Failure):
                failures[name] = outcome.cause
            else:
                builder.add(name, outcome)
            if progress:
                progress(n_done, len(references))
    method = str(results.options["method"])
    evaluation = builder.evaluation(dict(sorted(failures.items())), method, len(results), results.finished)
    if isinstance(results, MaskResults):
        class_names = results.header.fuse_options.class_names
        tables = (with_class_names(each, class_names) for each in (evaluation.classes, evaluation.reference_classes))
        return replace(evaluation, classes=next(tables), reference_classes=next(tables))
    names, known = evaluation.reference_classes.index.unique("class"), results.catalogue.vocabulary.classes
    if unknown := sorted(name for name in names if class_key(name) not in known and name != NO_CLASS_NAME):
        log.warning(
            "No expert has the reference's classes %s. If they have other names, fuse with --rename.", listed(unknown)
        )
    return evaluation


def _references(results: Results[Any], reference: str | None) -> list[Image]:
    """Return each image that is to be scored, with the files that it is scored against besides its own masks."""
    if not len(results):
        raise InputError(f"{results.store.url} has no finished image to score")
    if reference is None:
        return [Image(name, ()) for name in results]
    is_one_file = files.kind_of(reference) == "file"
    of_shapes = any(map(holds_shapes, results.input_urls()))
    # Beside masks, a text or a zip file in a folder is more likely a note than a reference.
    suffixes = list(MASK_FORMAT_OF) if isinstance(results, MaskResults) else []
    suffixes += SHAPE_SUFFIXES if of_shapes or is_one_file else (".json",)
    if is_one_file and not isinstance(results, MaskResults) and not holds_shapes(reference):
        raise InputError(f"{reference} is no file of shapes, which objects are scored against")
    found = by_image(with_listed_images(find_files(reference, suffixes), are_named=not is_one_file))
    groups = {name: found.group(folded(name)) for name in results}
    is_one_file_each = "{image}" not in reference and all(match.image in match.url for match in found if match.image)
    if len(groups) == 1 and not any(groups.values()) and is_one_file_each and len(list(found.groups())) == 1:
        [name] = groups
        log.warning(
            "No reference is named after the store's only image, %s, so %s is taken for it.", name, found[0].url
        )
        groups[name] = list(found)
    images = []
    for name, group in groups.items():
        whole, class_files = gather_classes(match._replace(expert=None) for match in group)
        images.append(Image(name, tuple({MaskFile(None, match.url): 0 for match in whole}), class_files=class_files))
    if not any(image.masks for image in images):
        raise InputError(f"no file in {reference} is named after an image of the store, such as {images[0].name}")
    return [image for image in images if image.masks]


def _score_image(corpus: StoredCorpus, references: Image) -> ImageEvaluation:
    """Read one image's masks, references and consensus, fuse it again without each expert, and compare them all."""
    stored, options = corpus.image(references.name), corpus.header.fuse_options
    read, grid = stored.read_inputs(options, references)
    unit = grid.last_axes(read.arrays[0].ndim)[-1].unit
    is_corrected = stored.record.correction is not None
    if read.layers:  # a layer of one class is no binary mask
        options = replace(options, distinct_1_and_255=True, foreground=None)
    layers = [_score_layer(layer, stored.record.experts, is_corrected, options, unit) for layer in read.by_layer()]
    return ImageEvaluation.of_layers(layers)


def _score_layer(
    read: Masks, names: list[str | int], is_corrected: bool, options: Options, unit: str | None
) -> ImageEvaluation:
    """Compare masks whose classes don't overlap: the experts', then any references, and last the consensus."""
    of_others = [] if is_corrected else _fuse_without_each(read, len(names), options)

    # All masks go into one list, and are known by their positions in it.
    arrays, sources = [*read.arrays, *of_others], [*read.sources, *["the consensus"] * len(of_others)]
    consensus_at = len(read.arrays) - 1
    experts_at, references_at = range(len(names)), range(len(names), consensus_at)
    # Each expert is scored against the correction, or else against a consensus that they had no part in.
    targets_at = [consensus_at] if is_corrected else range(consensus_at + 1, len(arrays))
    target_of = dict(zip(experts_at, cycle(targets_at), strict=False))
    masks = in_tiles_if_chunked(replace(read, arrays=arrays, sources=sources))
    maybe_binary = [each for each in (experts_at, references_at) if each and not holds_shapes(sources[each[0]])]
    comparison = Comparison(masks, options, maybe_binary)

    pairs, with_others, with_reference = comparison_rows(dict(enumerate(names)), target_of, references_at, consensus_at)
    score_names = [name for name in mean_score_names(str(options.kind)) if name != "bde" or not masks.is_chunked]
    means = {row: comparison.mean_scores(compared, score_names) for row, compared in pairs.items()}
    measure = partial(Measures.of_each, comparison, has_surfaces=options.kind == "classes" and not masks.is_chunked)
    return ImageEvaluation(means, measure(with_others), measure(with_reference), comparison.ratings(experts_at), unit)


def _fuse_without_each(masks: Masks, n_experts: int, options: Options) -> list[LazyOrArray]:
    """Fuse the first `n_experts` masks again without the first expert, without the second, and so on.

    There are at most MAX_CONSENSUSES: with more experts, expert i is left out of consensus i % MAX_CONSENSUSES. A
    single expert has no others, so there is no consensus. Outliers are found among all experts and always left out,
    since the rest may be too few to outvote them. For the same reason, no quorum is applied.
    """

    def masks_of(experts: Sequence[int]) -> Masks:
        arrays, sources = [masks.arrays[each] for each in experts], [masks.sources[each] for each in experts]
        return in_tiles_if_chunked(replace(masks, arrays=arrays, sources=sources, experts=list(experts)))

    if n_experts == 1:
        return []
    voters = find_voters(masks_of(range(n_experts)), options)
    n_consensuses = min(n_experts, MAX_CONSENSUSES)
    teams = ([voter for voter in voters if voter % n_consensuses != turn] for turn in range(n_consensuses))
    return [fuse_masks(masks_of(team), replace(options, quorum=None), on_workers).labels for team in teams]


def _score_objects(results: ObjectResults, references: list[Image]) -> Iterator[Outcome]:
    """Score the images part by part, on the workers."""
    by_part = defaultdict[str, dict[int, Image]](dict)
    for image in references:
        part, number = results.places[image.name]
        by_part[part][number] = image
    tasks = [PartTask(*each) for each in by_part.items()]
    for task, outcome in for_each_image(partial(_score_part, results.reader), tasks):
        yield from (
            ((image.name, outcome) for image in task.by_image.values()) if isinstance(outcome, Failure) else outcome
        )


def _score_part(reader: PartReader, task: PartTask[Image]) -> list[Outcome]:
    """Read the shapes and the references of a part's images, and compare them with each other and with consensuses."""
    part, rename = reader.open(task.part), reader.header.inputs.rename
    failures = part.read_inputs(task.by_image, rename).failures
    pairs = ((part.images[number], references) for number, references in task.by_image.items())
    images = [own._replace(masks=own.masks + more.masks, problem=failures.get(own.name)) for own, more in pairs]
    gathered = gather(images, rename)
    if reader.header.fuse_options.radius is None and (with_points := _with_reference_points(gathered)):
        problem = "its reference has points, which can't be matched unless the store is fused with --radius"
        gathered = gather(
            [each._replace(problem=problem) if each.name in with_points else each for each in images], rename
        )
    readings = gathered.readings
    spelled = readings.shapes.renamed(list(map(reader.vocabulary.spelling, readings.shapes.classes)))
    experts = [expert for expert, _ in gathered.sources]
    measured = evaluate_readings(readings._replace(shapes=spelled), experts, reader.header.fuse_options)
    failed: list[Outcome] = [(name, Failure(cause)) for name, cause in gathered.failures.items()]
    return [*failed, *zip((entry.name for entry in gathered.entries), measured, strict=True)]


def _with_reference_points(gathered: Gathered) -> set[str]:
    """Return the images whose references have points and nothing else, against which every score would mislead."""
    readings = gathered.readings
    is_point = readings.shapes.form == Form.POINT
    only_points = set(readings.reading[is_point].tolist()) - set(readings.reading[~is_point].tolist())
    return {
        gathered.entries[readings.image[each]].name for each in only_points if gathered.sources[each].expert is None
    }
