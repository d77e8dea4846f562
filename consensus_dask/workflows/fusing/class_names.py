"""Finding the names of a corpus's classes, and what its palettes mean, before any image is fused."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from consensus_dask.core.names import class_key, renaming
from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.execution.images import for_each_image
from consensus_dask.io.corpus.classes.names import class_entries
from consensus_dask.io.corpus.classes.palettes import (
    PaletteEvidence,
    decide_by_colour,
    find_palette_evidence,
    find_question,
)
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.read import read_files
from consensus_dask.io.corpus.shapes.gather import CURATOR
from consensus_dask.io.corpus.shapes.painting import find_class_values, with_values
from consensus_dask.io.masks import has_palette, read_segments
from consensus_dask.io.shapes.vocabulary import ClassEntry
from consensus_dask.options import Options
from consensus_dask.options.formats import holds_shapes
from consensus_dask.segmentation.legend import Segment
from consensus_dask.workflows.fusing.shapes import check_renames_fit, warn_of_lone_classes

USUALLY_NAMED = (".nrrd", ".dcm")  # all such files are looked at, and others only if a sample shows names
Declared = tuple[str | None, tuple[Segment, ...], bool]
"""What one mask declares: its expert, its segments, and whether their values come from the file."""
log = logging.getLogger(__name__)


def look_at_names(images: Sequence[Image], sample: Sequence[Image], options: Options) -> Options | None:
    """Return the options for masks that name their classes, with a value for each name; or None if none does."""
    is_usual = any(image.class_files or image.masks[0].url.lower().endswith(USUALLY_NAMED) for image in images)
    if not is_usual and not any(class_entries(own, options.class_renames) for _, own, _ in _declared_in(sample)):
        check_renames_fit(options.class_renames, ())
        return None
    declared = list(_declared_in(images))
    check_renames_fit(options.class_renames, {segment.name for _, segments, _ in declared for segment in segments})
    entries, users = list[ClassEntry](), defaultdict[str, set[str]](set)
    for expert, segments, are_numbered in declared:
        for entry in class_entries(segments, options.class_renames, are_numbered):
            entries.append(entry)
            users[class_key(entry.name)].add(str(expert))
    if not any(experts - {CURATOR} for experts in users.values()):
        return None
    if options.background or (options.ignore is not None and not all(are_numbered for *_, are_numbered in declared)):
        raise InputError("classes that have names take no --background, and with a file for each, no --ignore")
    named = with_named_classes(options, entries)
    warn_of_lone_classes(users, with_values(named.class_values))
    if options.class_values and (new := named.class_names.keys() - options.class_names.keys()):
        log.warning("These classes are new: %s.", listed([named.class_names[value] for value in sorted(new)]))
    return named


def with_named_classes(options: Options, entries: Sequence[ClassEntry]) -> Options:
    """Return the options with a value for each class: an earlier run's, its own, or else the next in order of name."""
    vocabulary = with_values(options.class_values).renamed(renaming(options.class_renames, keeps_new_names=True))
    for entry in sorted(entries, key=lambda entry: "" if entry.number else entry.name.casefold()):
        vocabulary.declare(entry)
    values = vocabulary.numbers(lowest=1)
    return replace(
        options.of_kind("classes"),
        class_values=find_class_values((), vocabulary),
        numbers_differ=any(entry.number != values[class_key(entry.name)] for entry in entries),
        distinct_1_and_255=True,
        foreground=None,
    )


def _declared_in(images: Sequence[Image]) -> Iterator[Declared]:
    """Yield each distinct declaration once, by image name. An unreadable image is skipped here, and fails later."""
    first_place = dict[Declared, tuple[str, int]]()
    for image, outcome in for_each_image(_declared, images):
        for at, declared in enumerate(outcome if isinstance(outcome, list) else ()):
            first_place[declared] = min(first_place.get(declared, (image.name, at)), (image.name, at))
    yield from sorted(first_place, key=first_place.__getitem__)


def _declared(image: Image) -> list[Declared]:
    """Return what an image's masks and its correction declare."""
    declared = list[Declared]()
    for expert, url in filter(lambda mask: mask.url, (*image.masks, MaskFile(CURATOR, image.correction or ""))):
        if names := [file.name for file in image.class_files if file.expert == expert]:
            declared.append((expert, tuple(Segment(1, name) for name in names), False))
        elif not holds_shapes(url):
            declared.append((expert, tuple(read_segments(url)), True))
    return declared


def look_at_palettes(sample: Sequence[Image], options: Options) -> tuple[Options, str | None]:
    """Return the options with whether palettes are read by colour, and a question to ask if the masks are classes."""
    if options.palette:
        return replace(options, by_colour=options.palette == "colours"), None
    outcomes = sorted(for_each_image(partial(_palette_evidence, options), sample), key=lambda pair: pair[0].name)
    evidence = [outcome for _, outcome in outcomes if isinstance(outcome, PaletteEvidence)]
    if by_colour := decide_by_colour(evidence, options):
        log.info("The masks' palettes are read by colour, since their indices differ in meaning.")
    return replace(options, by_colour=by_colour), None if by_colour else find_question(evidence, options.ignore)


def _palette_evidence(options: Options, image: Image) -> PaletteEvidence | None:
    """Return what an image shows of its palettes, or None if it has none."""
    if image.class_files or not any(has_palette(url) for _, url in image.masks if not holds_shapes(url)):
        return None
    return find_palette_evidence(read_files(image, image.masks, options))
