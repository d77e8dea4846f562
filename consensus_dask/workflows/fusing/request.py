"""What a user asks of `fuse`, and deciding what that leaves open: the kind of the masks, and the method."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.execution.images import Failure, for_each_image, in_tiles_if_chunked
from consensus_dask.io.corpus.images import SLIC, Image, Inputs, MaskFile
from consensus_dask.io.corpus.read import read_image
from consensus_dask.io.corpus.shapes.painting import find_class_values
from consensus_dask.options import Options
from consensus_dask.options.formats import holds_shapes
from consensus_dask.segmentation.decisions import KindEvidence, find_kind_evidence, infer_foreground_values, infer_kind
from consensus_dask.store.corpus import read_index
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import FOUND_OPTIONS, CorpusHeader, as_settings
from consensus_dask.workflows.fusing.class_names import look_at_names, look_at_palettes
from consensus_dask.workflows.fusing.shapes import shared_files, survey_corpus
from consensus_dask.workflows.lifecycle import VERSION, Start

SAMPLED_IMAGES = 24  # that decide the kind: more are surer, and each is read one more time
AS_GIVEN = "as given"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FuseRequest:
    """What the user asked for."""

    inputs: Inputs
    store: Store
    options: Options
    slots: bool = False
    overwrite: bool = False
    verify: bool = False


class Decision(NamedTuple):
    """The options for the whole corpus, and why its kind was chosen."""

    options: Options
    reason: str = AS_GIVEN

    def __str__(self) -> str:
        return f"Kind: {self.options.kind} ({self.reason}). Method: {self.options.method}."


def corpus_header(request: FuseRequest, start: Start, decision: Decision, n_images: int) -> CorpusHeader:
    """Return the header that describes a run, of masks or of objects."""
    options = as_settings(decision.options)
    return CorpusHeader(
        version=VERSION,
        recipe=start.recipe(options),
        inputs=request.inputs,
        options=options,
        reason=decision.reason,
        slots=request.slots,
        images=n_images,
        left_out=[],
    )


def with_earlier_corrections(request: FuseRequest, start: Start) -> FuseRequest:
    """Return the request with the corrections of earlier runs on this corpus put in front of its own."""
    inputs = request.inputs
    index = read_index(request.store) if start.overwrites else None
    previous = index.header if index else start.previous
    if not isinstance(previous, CorpusHeader):
        return request
    earlier = [source for source in previous.inputs.corrections if source not in inputs.corrections]
    if earlier and previous.source != inputs.source:
        if start.overwrites:
            log.warning("The corrections in %s were of other masks, and are not taken over.", listed(earlier))
        return request
    return replace(request, inputs=replace(inputs, corrections=(*earlier, *inputs.corrections)))


def decide_from_names(request: FuseRequest, start: Start, images: Sequence[Image]) -> Decision:
    """Settle what the options, the stored header and the files' formats imply, before any pixel is read."""
    options, reason = request.options.checked(request.inputs.superpixels is not None), AS_GIVEN
    url_by_suffix = {mask.url.rpartition(".")[2]: mask.url for image in images for mask in image.masks}
    are_shapes = set(map(holds_shapes, url_by_suffix.values()))
    if isinstance(previous := start.previous, CorpusHeader):
        stored = previous.fuse_options
        if options.kind is None and (previous.reason == AS_GIVEN or any(are_shapes)):
            options, reason = options.of_kind(str(stored.kind)), previous.reason
        found = {name: getattr(stored, name) for name in ("distinct_1_and_255", "foreground", "class_values")}
        options = replace(options, **found)
    replaced = read_index(request.store) if start.overwrites and request.inputs.corrections else None
    if replaced and replaced.header.source == request.inputs.source:  # the corrections were painted in its values
        options = replace(options, class_values=replaced.header.fuse_options.class_values)
    if options.kind is None and any(are_shapes):
        kind, reason = (
            ("objects", "the files hold shapes") if all(are_shapes) else ("segments", "some files hold shapes")
        )
        options = options.of_kind(kind)
    if options.kind == "objects" and not all(are_shapes):
        raise InputError("the kind 'objects' is for files of shapes, and these are masks: give segments or classes")
    if options.kind != "objects" and (request.inputs.blank or (request.inputs.rename and any(are_shapes))):
        raise InputError("--blank, and --rename on files of shapes, apply to the kind 'objects'")
    if options.kind == "segments" and request.inputs.rename:
        raise InputError("--rename applies to classes, and segments have none")
    _check_same(request, start, options)
    return Decision(options, reason)


def decide_from_masks(request: FuseRequest, start: Start, images: Sequence[Image], decision: Decision) -> Decision:
    """Settle the rest from a sample of the images. A resume decides again, since experts may have joined."""
    options, reason = decision
    has_categories = holds_shapes(images[0].masks[0].url)  # whose ids are never just a way to save foreground
    if options.kind == "classes" and (of_shapes := _with_shapes_only(images)):
        found = survey_corpus(of_shapes, (), shared_files(of_shapes)).vocabulary
        options = replace(options, class_values=find_class_values(options.class_values, found))
    sample = list(islice(_shuffled(images), SAMPLED_IMAGES))
    question = None
    options = replace(options, class_renames=request.inputs.rename)
    if not has_categories:
        options, question = look_at_palettes(sample, options)
    if options.kind != "segments" and not has_categories and (named := look_at_names(images, sample, options)):
        reason = reason if options.kind else "the files name their classes"
        options, has_categories = named, True
    if question and options.kind == "classes":
        raise InputError(question)
    needs_evidence = options.kind is None or (options.kind == "classes" and len(images) > 1 and not has_categories)
    if not (needs_evidence or start.overwrites):
        _check_same(request, start, options)
        return Decision(options, reason)
    outcomes = _sample(partial(_evidence if needs_evidence else open_image, options), images, needs_evidence)
    causes = [outcome.cause for outcome in outcomes if isinstance(outcome, Failure)]
    if len(causes) == len(outcomes) and (options.kind is None or start.overwrites):
        raise InputError(f"no image can be read; for one, {min(causes)}")
    evidence = [outcome for outcome in outcomes if isinstance(outcome, KindEvidence)]
    if options.kind is None:
        options, reason = infer_kind(evidence, options)
        if question and options.kind == "classes":
            raise InputError(question)
    if evidence:
        options = infer_foreground_values(evidence, options)
    _check_same(request, start, options)
    return Decision(options, reason)


def _with_shapes_only(images: Sequence[Image]) -> list[Image]:
    """Return the images that have files of shapes, each with only those, and with a correction as one of them."""
    found = []
    for image in images:
        sources = (*image.masks, MaskFile(None, image.correction or ""))
        if of_shapes := tuple(source for source in sources if holds_shapes(source.url)):
            found.append(Image(image.name, of_shapes, photo=image.photo))
    return found


def _check_same(request: FuseRequest, start: Start, options: Options) -> None:
    """Refuse to resume with inputs or options that would give other results than the stored ones."""
    undecided = ["kind", "method"] if options.kind is None else []
    only_for_the_report = ["images"] if request.inputs.superpixels != SLIC else []
    # New masks may change the FOUND_OPTIONS, and then all images are redone.
    changeable = ["exclude", "corrections", "blank", "rename", "radius", "palette", *FOUND_OPTIONS]
    start.check_same(request.inputs, options, may_differ=[*changeable, *undecided, *only_for_the_report])


def _sample(
    look: Callable[[Image], KindEvidence | None], images: Sequence[Image], until_foreground: bool
) -> list[KindEvidence | Failure | None]:
    """Look at a sample of the images, and at more `until_foreground` is seen."""
    shuffled, outcomes = _shuffled(images), list[KindEvidence | Failure | None]()
    while sample := list(islice(shuffled, SAMPLED_IMAGES)):
        outcomes += [outcome for _, outcome in for_each_image(look, sample)]
        if not until_foreground or any(isinstance(each, KindEvidence) and each.ids.foreground for each in outcomes):
            break
    return outcomes


def _shuffled(images: Sequence[Image]) -> Iterator[Image]:
    """Yield images from all over the corpus, those with several experts first."""
    order = np.random.default_rng(0).permutation(len(images))
    return (images[at] for alone in (False, True) for at in order if (len(images[at].masks) < 2) == alone)


def _evidence(options: Options, image: Image) -> KindEvidence:
    """Read an image's masks, and return what they say of the corpus's kind."""
    masks, _ = read_image(image._replace(superpixels=None, correction=None), options)
    return find_kind_evidence(in_tiles_if_chunked(masks), options)


def open_image(options: Options, image: Image) -> None:
    """Raise if an image's files can't be read onto one grid."""
    read_image(image, options)
