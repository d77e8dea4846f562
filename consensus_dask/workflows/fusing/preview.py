"""What a `fuse` run would do, found out without writing anything."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from consensus_dask.errors import InputError
from consensus_dask.execution.images import Failure, for_each_image
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.stamps import Snapshot
from consensus_dask.store.corpus import read_index
from consensus_dask.workflows.fusing.inputs import find_images
from consensus_dask.workflows.fusing.request import (
    SAMPLED_IMAGES,
    Decision,
    FuseRequest,
    decide_from_masks,
    decide_from_names,
    open_image,
    with_earlier_corrections,
)
from consensus_dask.workflows.fusing.shapes import settle, shared_files, survey_corpus
from consensus_dask.workflows.lifecycle import Start


class Preview(NamedTuple):
    """Each image's experts, why some images would fail, and how many were opened.

    `decision` is how the corpus would be fused, or else the error that would stop the run.
    """

    experts: dict[str, set[str]]
    failures: dict[str, str]
    opened: int
    decision: Decision | InputError

    @property
    def is_sound(self) -> bool:
        """Whether the run would start, and no image is known to fail."""
        return not self.failures and isinstance(self.decision, Decision)


def preview(request: FuseRequest) -> Preview:
    """Look for every file, and open those of some images from all over the corpus."""
    start = Start.of(request.store, "fuse", request.overwrite)
    request = with_earlier_corrections(request, start)
    images, _ = find_images(request, start, read_index(request.store) if start.resumes else None)
    first = decide_from_names(request, start, images)
    experts = {image.name: {mask.expert for mask in image.masks if mask.expert} for image in images}
    if first.options.kind == "objects":
        return _preview_objects(request, list(images), experts, first)
    try:
        decision: Decision | InputError = decide_from_masks(request, start, images, first)
    except InputError as error:
        decision = error
    sample = images[:: -(-len(images) // SAMPLED_IMAGES)]
    options = decision.options if isinstance(decision, Decision) else replace(first.options, kind=None)
    outcomes = [*for_each_image(partial(open_image, options), sample), *for_each_image(_look_for, images)]
    failures = {image.name: outcome.cause for image, outcome in outcomes if isinstance(outcome, Failure)}
    return Preview(experts, dict(sorted(failures.items())), len(sample), decision)


def _preview_objects(
    request: FuseRequest, images: list[Image], experts: dict[str, set[str]], first: Decision
) -> Preview:
    """Read all files of shapes, since the questions that a run would ask depend on all of them."""
    survey = survey_corpus(images, request.inputs.rename, shared_files(images))
    try:
        settle(images, survey, request.inputs, first.options)
    except InputError as error:
        return Preview(experts, survey.failures, len(images), error)
    return Preview(experts, survey.failures, len(images), first)


def _look_for(image: Image) -> None:
    """Raise if an image has a known problem, or one of its files is missing."""
    if image.problem:
        raise InputError(image.problem)
    Snapshot(image.urls)
