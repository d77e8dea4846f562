"""Listing the files of a pattern or folder by the image that each is of: masks, references and photographs alike."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from consensus_dask.core.words import counted
from consensus_dask.errors import InputError, InputsGone
from consensus_dask.io import files
from consensus_dask.io.corpus.disk_list import DiskList
from consensus_dask.io.corpus.images import ClassFile
from consensus_dask.io.corpus.patterns import Match, folded, is_pattern, matches
from consensus_dask.io.shapes import open_shapes
from consensus_dask.io.shapes.source import ROBOFLOW_ENDING, WHOLE_FILE, ShapeFile
from consensus_dask.options.formats import CORPUS_SUFFIXES, SHAPE_SUFFIXES, YOLO_NAMES, holds_shapes, stem_of, suffix_of


def find_files(
    source: str, suffixes: Collection[str], match_pattern: Callable[[str], Iterator[Match]] = matches
) -> Iterator[Match]:
    """Yield the files of a pattern, those of a folder that have one of the `suffixes`, or one file.

    Where no field names the image, the file's name does; or, if that names the expert or class, the folder's.
    """
    if is_pattern(source):
        found = match_pattern(source)
    elif not files.exists(source):
        raise InputsGone(f"{source} does not exist")
    else:
        listed = [Match(source)] if suffix_of(source) in suffixes else matches(f"{source}/*")
        found = (match for match in listed if suffix_of(match.url) in suffixes)
    if "{class}" in source:
        found = (match._replace(class_name=stem_of(str(match.class_name))) for match in found)
    if "{image}" in source or not (field := re.search(r"\{(expert|class)\}", source)):
        return map(_named_without_suffix, found)
    folder = PurePosixPath(source[: field.start()] + "_").parent.name.replace("*", "") or "image"
    return (match._replace(image=folder) for match in found)


def _named_without_suffix(match: Match) -> Match:
    """Return the match with an image's name, from its field or else its file, that lacks the file's suffix."""
    if match.image and "." not in match.image:
        return match
    image, suffix = match.image or match.url.rpartition("/")[2], suffix_of(match.url)
    return match._replace(image=image[: -len(suffix)] if suffix and image.lower().endswith(suffix) else image)


def gather_classes(group: Iterable[Match]) -> tuple[list[Match], tuple[ClassFile, ...]]:
    """Return one image's matches with only the first of each expert's class files, and then all the class files."""
    others, first, class_files = list[Match](), dict[str | None, Match](), list[ClassFile]()
    for match in group:
        if match.class_name is None:
            others.append(match)
        else:
            class_files.append(ClassFile(match.expert, match.class_name, match.url))
            first.setdefault(match.expert, match)
    return [*others, *first.values()], tuple(class_files)


def with_listed_images(found: Iterable[Match], are_named: bool) -> Iterator[Match]:
    """Replace the match of each file that holds a corpus's shapes by one for each image and expert in it.

    Of an expert's files with one suffix, only the first is opened to see its format, unless that holds a corpus. If the
    files `are_named` after images, one that can't be read is left to fail its image.
    """
    one_image_each: set[tuple[str | None, str]] = {
        (None, suffix) for suffix in SHAPE_SUFFIXES if suffix not in CORPUS_SUFFIXES
    }
    for match in found:
        if not holds_shapes(match.url):
            yield match
            continue
        if match.class_name:
            raise InputError(f"{match.url} holds shapes, which name their own classes: a class is for binary masks")
        suffix, file = suffix_of(match.url), None
        if one_image_each.isdisjoint([(None, suffix), (str(match.expert), suffix)]):
            with suppress(*[InputError] * are_named):
                file = open_shapes(match.url)
        if file and file.format.holds_corpus:
            yield from _list_readings(match, file)
        elif not match.url.endswith(f"/{YOLO_NAMES}"):
            one_image_each |= {(str(match.expert), suffix)} if file else set()
            yield match._replace(image=ROBOFLOW_ENDING.sub("", str(match.image)))


def _list_readings(found: Match, file: ShapeFile) -> Iterator[Match]:
    """Yield a match for each image and expert in a file. A pattern's {expert} names a file's only one."""
    if found.expert and len(file.experts) > 1:
        raise InputError(f"{file.url} has several raters, so it is not one expert's: give the file without {{expert}}")
    if not file.images and file.left_out:
        raise InputError(f"{file.url} has only {counted(file.left_out[WHOLE_FILE])}, which can't be fused")
    for image, readings in zip(file.images, file.readings, strict=True):
        for expert in readings:
            yield Match(file.url, image.name, found.expert or expert, found.folders)


def by_image(found: Iterable[Match]) -> DiskList[Match]:
    """Return the matches grouped by their images' folded names."""
    return DiskList(found, lambda match: folded(str(match.image)), Match)


def files_named_after(names: Iterable[str], source: str, suffixes: Collection[str]) -> Iterator[list[str]]:
    """Yield, for each image, its files in `source`. Raise InputError at the end if no image has any."""
    images = DiskList(names, str)
    if len(images) == 1 and not is_pattern(source) and suffix_of(source) in suffixes and files.exists(source):
        yield [source]
        return
    has_any = False
    for group in match_by_name(images, _also_by_original_names(find_files(source, suffixes))):
        has_any |= bool(group)
        yield [match.url for match in group]
    if not has_any:
        raise InputError(f"no file in {source} is named after an image, such as {images[0]}")


def _also_by_original_names(found: Iterable[Match]) -> Iterator[Match]:
    """Yield each match. If Roboflow has renamed its file, yield it again under its original name."""
    for match in found:
        yield match
        if (original := ROBOFLOW_ENDING.sub("", str(match.image))) != match.image:
            yield match._replace(image=original)


def match_by_name(names: Iterable[str], candidates: Iterable[Match]) -> Iterator[list[Match]]:
    """Yield, for each image, the files that have its name; or its name's last part, if that is unique."""
    images, found = DiskList(names, lambda name: folded(name).rpartition("/")[2]), by_image(candidates)
    for name in images:
        group = found.group(folded(name)) or found.group(folded(stem_of(name)))
        if not group and "/" in name:
            last_part = folded(name).rpartition("/")[2]
            alike = found.group(last_part)
            group = [match for match in alike if folded("/".join((*match.folders, last_part))) == folded(name)]
            if not group and len(images.group(last_part)) == 1:
                group = alike
        yield group
