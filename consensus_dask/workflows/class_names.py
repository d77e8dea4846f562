"""Finding the names of a corpus's classes, and what its palettes mean, before any image is fused."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from consensus_dask.errors import InputError
from consensus_dask.execution.images import for_each_image
from consensus_dask.io.corpus.gather import CURATOR
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.names import class_entries
from consensus_dask.io.corpus.painting import find_class_values
from consensus_dask.io.corpus.palettes import (
    PALETTE_QUESTION,
    PaletteEvidence,
    decide_by_colour,
    find_conflict,
    find_palette_evidence,
)
from consensus_dask.io.corpus.read import read_files
from consensus_dask.io.masks import has_palette, read_segments
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.objects.shapes import class_key
from consensus_dask.options import Options
from consensus_dask.options.formats import holds_shapes
from consensus_dask.segmentation.legend import Segment
from consensus_dask.workflows.shapes import check_renames_fit, warn_of_lone_classes

USUALLY_NAMED = (".nrrd", ".dcm")  # all such files are looked at, and others only if a sample shows names
Declared = list[tuple[str | None, Sequence[Segment], bool]]
"""For each mask of an image: whose it is, its segments, and whether their values are the file's own."""
log = logging.getLogger(__name__)


def look_at_names(images: Sequence[Image], sample: Sequence[Image], options: Options) -> Options | None:
    """Return the options for masks that name their classes, with a value for each name; or None if none does."""
    is_usual = any(image.class_files or image.masks[0].url.lower().endswith(USUALLY_NAMED) for image in images)
    if not is_usual and not any(class_entries(own, options.class_renames) for _, own, _ in _declared_in(sample)):
        check_renames_fit(options.class_renames, ())
        return None
    vocabulary, users, old_names = Vocabulary(), defaultdict[str, set[str]](set), set[str]()
    of_class_files = list[ClassEntry]()
    for expert, segments, are_numbered in _declared_in(images):
        old_names.update(segment.name for segment in segments)
        for entry in class_entries(segments, options.class_renames, are_numbered):
            if are_numbered:
                vocabulary.declare(entry)
            elif class_key(entry.name) not in users:
                of_class_files.append(entry)
            users[class_key(entry.name)].add(str(expert))
    for entry in sorted(of_class_files, key=lambda entry: entry.name.casefold()):
        vocabulary.declare(entry)
    check_renames_fit(options.class_renames, old_names)
    if not any(experts - {CURATOR} for experts in users.values()):
        return None
    if options.background:
        raise InputError("where classes have names, what no class covers is the background: give no --background")
    warn_of_lone_classes(users, vocabulary)
    class_values = find_class_values(options.class_values, vocabulary)
    return replace(options.of_kind("classes"), class_values=class_values, distinct_1_and_255=True, foreground=None)


def _declared_in(images: Sequence[Image]) -> Iterator[tuple[str | None, Sequence[Segment], bool]]:
    """Yield what each mask declares, in the images' order. A file that can't be read is left to fail its image."""
    distinct, found = dict[object, Declared](), dict[str, Declared]()
    for image, outcome in for_each_image(_declared, images):
        if isinstance(outcome, list):  # most images declare the same, which is then held once
            found[image.name] = distinct.setdefault(repr(outcome), outcome)
    for declared in {id(found[name]): found[name] for name in sorted(found)}.values():
        yield from declared


def _declared(image: Image) -> Declared:
    """Return what an image's masks and its correction declare."""
    declared: Declared = []
    for expert, url in filter(lambda mask: mask.url, (*image.masks, MaskFile(CURATOR, image.correction or ""))):
        if names := [file.name for file in image.class_files if file.expert == expert]:
            declared.append((expert, [Segment(1, name) for name in names], False))
        elif not holds_shapes(url):
            declared.append((expert, read_segments(url), True))
    return declared


def look_at_palettes(sample: Sequence[Image], options: Options) -> tuple[Options, str | None]:
    """Return the options with whether palettes are read by colour, and a question to ask if the masks are classes."""
    if options.palette:
        return replace(options, by_colour=options.palette == "colours"), None
    outcomes = sorted(for_each_image(partial(_palette_evidence, options), sample), key=lambda pair: pair[0].name)
    evidence = [outcome for _, outcome in outcomes if isinstance(outcome, PaletteEvidence)]
    if by_colour := decide_by_colour(evidence, options):
        log.info("The masks' palettes are read by colour, since their indices differ in meaning.")
    palettes = {source: palette for image in evidence for source, palette in image.palettes.items()}
    conflict = None if by_colour else find_conflict(palettes, options.ignore)
    return replace(options, by_colour=by_colour), conflict and PALETTE_QUESTION.format(*conflict)


def _palette_evidence(options: Options, image: Image) -> PaletteEvidence | None:
    """Return what an image shows of its palettes, or None if it has none."""
    if image.class_files or not any(has_palette(url) for _, url in image.masks if not holds_shapes(url)):
        return None
    found = read_files(image, image.masks, options)
    return find_palette_evidence([mask for _, mask in found], [file.url for file, _ in found])
