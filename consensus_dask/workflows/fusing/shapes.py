"""What every run on files of shapes begins with: a survey of all files, and the questions that it raises."""

import logging
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import batched
from typing import NamedTuple

from consensus_dask.core.names import class_key
from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.execution.images import for_each_image
from consensus_dask.io.corpus.images import Image, Inputs
from consensus_dask.io.corpus.presence import PresenceCheck
from consensus_dask.io.corpus.shapes.blanks import with_blanks_settled
from consensus_dask.io.corpus.shapes.gather import CURATOR, ShapeFiles
from consensus_dask.io.corpus.shapes.survey import Survey, survey_images
from consensus_dask.io.shapes.output import UNNAMED
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.objects.builder import points_left_out
from consensus_dask.options import Options
from consensus_dask.options.formats import CORPUS_SUFFIXES, suffix_of

# These set the images per task: few get a task each, since each may be a whole slide, while many share a task.
MAX_IMAGES_AT_ONCE, MIN_TASKS = 256, 100
log = logging.getLogger(__name__)


class SomeImages(NamedTuple):
    """The images of one task."""

    images: Sequence[Image]

    @property
    def urls(self) -> list[str]:
        return self.images[0].urls


def shared_files(images: Sequence[Image]) -> ShapeFiles | None:
    """Return the experts' files, opened, if each holds many images (as a COCO file does); or else None.

    Listing them has parsed them here, so no worker need do so again.
    """
    opened = ShapeFiles()
    for url in {mask.url: None for image in images for mask in image.masks}:
        try:
            if suffix_of(url) not in CORPUS_SUFFIXES or not opened[url].format.holds_corpus:
                return None
        except InputError:  # which its image will fail with
            return None
    return opened


def survey_corpus(images: Sequence[Image], rename: Collection[str], opened: ShapeFiles | None) -> Survey:
    """Survey all images: from the `opened` files if there are any, and otherwise on the workers."""
    survey = Survey() if opened is None else survey_images(images, rename, opened)
    if opened is None:
        images_per_task = min(len(images) // MIN_TASKS + 1, MAX_IMAGES_AT_ONCE)
        tasks = list(map(SomeImages, batched(images, images_per_task, strict=False)))
        found = dict[str, Survey]()
        while tasks:
            outcomes = list(for_each_image(partial(_survey, rename), tasks))
            tasks = []
            for (some,), outcome in outcomes:
                if isinstance(outcome, Survey):
                    found[some[0].name] = outcome
                elif len(some) > 1:  # one image that kills its worker must not fail the others
                    tasks += [SomeImages([image]) for image in some]
                else:
                    found[some[0].name] = Survey(failures={some[0].name: outcome.cause})
        for image in images:  # in order, so that a class's spelling does not depend on which task ended first
            if image.name in found:
                survey.add(found[image.name])
    check_disks(images, survey.missing)
    if survey.n_unnamed:
        survey.vocabulary.declare(ClassEntry(UNNAMED))
    return survey


def _survey(rename: Collection[str], some: SomeImages) -> Survey:
    return survey_images(some.images, rename)


def check_disks(images: Sequence[Image], missing: Mapping[str, str]) -> None:
    """Raise if the `missing` file of some images turns out to be a missing disk."""
    presence = PresenceCheck(images)
    for image in images if missing else ():
        if image.name in missing:
            presence.check_after_missing(image, missing[image.name])


def settle(images: Sequence[Image], survey: Survey, inputs: Inputs, options: Options) -> list[Image]:
    """Return the images to fuse as objects, with the readings that count.

    Raise if the user must decide something first.
    """
    if not survey.images:
        raise InputError(f"no image can be read; for one, {min(survey.failures.values())}")
    if options.radius is None:
        survey.left_out += points_left_out(survey.n_points, survey.n_shapes, "--radius")
    check_renames_fit(inputs.rename, survey.old_names)
    experts = {str(expert) for image in images for expert, _ in image.masks}
    settled = with_blanks_settled(images, survey, experts, inputs)
    warn_of_lone_classes(survey.users, survey.vocabulary)
    return settled


def check_renames_fit(rules: Collection[str], names: Collection[str]) -> None:
    """Raise if one of the rules OLD=NEW fits none of the classes' `names`."""
    for rule in rules:
        old = class_key(rule.rpartition("=")[0])
        if not any(old == key or fnmatchcase(key, old) for key in map(class_key, names)):
            raise InputError(f"--rename {rule} fits no class; the classes that have names are {listed(sorted(names))}")


def warn_of_lone_classes(users: Mapping[str, set[str]], vocabulary: Vocabulary) -> None:
    """Name the classes that only one expert uses, which may be other words for another's."""
    users = {key: experts - {CURATOR} for key, experts in users.items()}
    lone = [
        f"{vocabulary.spelling(key)!r} ({min(experts)})" for key, experts in sorted(users.items()) if len(experts) == 1
    ]
    if lone and len(set().union(*users.values())) > 1:
        log.warning(
            "Classes that only one expert uses: %s. If one means another, give --rename OLD=NEW.", listed(lone, 8)
        )
