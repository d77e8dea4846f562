"""Which files make up a corpus: each image's masks, and its superpixels or photograph."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.coco import coco_masks
from consensus_dask.io.formats import COCO, PHOTO_SUFFIXES, READERS, suffix_of
from consensus_dask.io.patterns import Match, folded, is_pattern, matches

SLIC = "slic"
PHOTOS = (*PHOTO_SUFFIXES, *READERS)  # a scan has the format of a mask
Pathlike = str | os.PathLike[str]


class MaskFile(NamedTuple):
    """`expert` is None for a file that holds several masks and names nobody."""

    expert: str | None
    url: str


class Image(NamedTuple):
    """One image's inputs. `superpixels` is a file or SLIC; `problem` says why the image can't be fused, if it can't."""

    name: str
    masks: tuple[MaskFile, ...]
    superpixels: str | None = None
    photo: str | None = None
    problem: str | None = None

    def stamp(self) -> str:
        """A digest that changes when any input does."""
        urls = [mask.url for mask in self.masks] + [self.photo if self.superpixels == SLIC else self.superpixels]
        return files.digest([url for url in urls if url], self)


@dataclass(frozen=True)
class Inputs:
    """Where a corpus lies, as the user gave it."""

    source: str
    superpixels: str | None = None
    images: str | None = None
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, source: Pathlike, superpixels: Pathlike | None, images: Pathlike | None, exclude: str | Iterable[str]
    ) -> "Inputs":
        if superpixels == SLIC and images is None:
            raise InputError("superpixels 'slic' are made from photographs: name them with `images`")
        return cls(
            files.absolute(source),
            SLIC if superpixels == SLIC else None if superpixels is None else files.absolute(superpixels),
            None if images is None else files.absolute(images),
            (exclude,) if isinstance(exclude, str) else tuple(sorted(set(exclude))),
        )


def find_corpus(inputs: Inputs) -> list[Image]:
    """The images in order of name, each with its masks in order of expert."""
    found = _without(_mask_files(inputs.source), inputs.exclude)
    spelling = {folded(match.expert): match.expert for match in reversed(found) if match.expert}
    corpus = [_image(group, spelling) for _, group in sorted(by_image(found).items())]
    if inputs.superpixels == SLIC:
        return [image._replace(superpixels=SLIC) for image in _attach(corpus, "photo", str(inputs.images), PHOTOS)]
    if inputs.images:
        files_of([image.name for image in corpus], inputs.images, PHOTOS)  # so that a slip shows now, not in the report
    return _attach(corpus, "superpixels", inputs.superpixels, READERS) if inputs.superpixels else corpus


def coco_files(corpus: Iterable[Image]) -> list[str]:
    return sorted(url for url in {mask.url for image in corpus for mask in image.masks} if suffix_of(url) == COCO)


def with_coco_images(found: list[Match]) -> list[Match]:
    """A COCO file stands for each mask in it."""
    return [each for match in found for each in (coco_masks(match) if suffix_of(match.url) == COCO else [match])]


def find_files(source: str, suffixes: Collection[str]) -> list[Match]:
    """The files of a pattern, of a folder, or one file. Where no field names the image, the file or its folder does."""
    if is_pattern(source):
        found = list(matches(source))
    elif not files.system(source).exists(source):
        raise InputError(f"{source} does not exist")
    else:
        found = [Match(source)] if suffix_of(source) in suffixes else list(matches(f"{source}/*"))
        found = [match for match in found if suffix_of(match.url) in suffixes]
    if "{image}" in source or "{expert}" not in source:
        named = (match._replace(image=match.image or match.url.rpartition("/")[2]) for match in found)
        return [match._replace(image=_without_suffix(match)) for match in named]
    folder = PurePosixPath(source[: source.index("{expert}")] + "_").parent.name.replace("*", "") or "image"
    return [match._replace(image=folder) for match in found]


def by_image(found: list[Match]) -> dict[str, list[Match]]:
    groups = defaultdict(list)
    for match in found:
        groups[folded(str(match.image))].append(match)
    return dict(groups)


def _without_suffix(match: Match) -> str:
    image, suffix = str(match.image), suffix_of(match.url)
    return image[: -len(suffix)] if suffix and image.lower().endswith(suffix) else image


def _mask_files(source: str) -> list[Match]:
    if suffix_of(source) in (".csv", ".tsv") and not is_pattern(source):
        from consensus_dask.io.manifest import read_manifest  # loads Arrow

        return read_manifest(source)
    found = find_files(source, [COCO if suffix_of(source) == COCO else ".mat"])
    if not found and is_pattern(source):
        raise InputError(f"no file matches {source}")
    if not found or ("{expert}" not in source and any(suffix_of(match.url) not in (".mat", COCO) for match in found)):
        raise InputError(_ask_for_a_pattern(source))
    found = with_coco_images(found)
    if not found:
        raise InputError(f"{source} lists no images")
    if nameless := next((match.url for match in found if not match.expert and suffix_of(match.url) == COCO), None):
        raise InputError(
            f"{nameless} doesn't say who drew what. Give its annotations a rater_id, "
            "or give a file an expert, as in 'coco/{expert}.json'."
        )
    return _told_apart(found)


def _ask_for_a_pattern(source: str) -> str:
    nested = [] if is_pattern(source) else [m.url for m in matches(f"{source}/*/*") if suffix_of(m.url) in READERS]
    if not nested and not is_pattern(source) and any(suffix_of(name) == COCO for name in files.children(source)):
        return f"if {source} has a COCO file for each expert, give {shlex.quote(f'{source}/{{expert}}.json')}"
    if not nested:
        return (
            f"{source} is not a folder of BSDS .mat files, and has no {{expert}}. "
            "Give a pattern that says whose mask each file is, such as 'masks/{expert}/{image}.png', or a CSV manifest."
        )
    first, second = (
        shlex.quote(f"{source}/{fields}{suffix_of(nested[0])}") for fields in ("{expert}/{image}", "{image}/{expert}")
    )
    return f"the folders in {source} could be experts or images. Give one of these patterns:\n  {first}\n  {second}"


def _told_apart(found: list[Match]) -> list[Match]:
    """Where a star stands for several folders that repeat an image's name, the folder becomes part of the name."""
    if all(len({match.folders for match in group}) == 1 for group in by_image(found).values()):
        return found
    return [match._replace(image="/".join((*match.folders, str(match.image)))) for match in found]


def _without(found: list[Match], exclude: tuple[str, ...]) -> list[Match]:
    if not exclude:
        return found
    names = {name for match in found for name in _names(match)}
    dropped = set()
    for pattern in exclude:
        if not (hit := {name for name in names if name == pattern or fnmatchcase(folded(name), folded(pattern))}):
            raise InputError(f"{pattern!r} is to be excluded, but no expert or image has that name")
        dropped |= hit
    if not (kept := [match for match in found if not _names(match) & dropped]):
        raise InputError(f"excluding {', '.join(exclude)} leaves no masks")
    return kept


def _names(match: Match) -> set[str]:
    return {name for name in (match.expert, match.image, *str(match.image).split("/")) if name}


def _image(group: list[Match], spelling: dict[str, str]) -> Image:
    masks = sorted(MaskFile(match.expert and spelling[folded(match.expert)], match.url) for match in group)
    twins = [f"{a.url} and {b.url}" for a, b in pairwise(masks) if a.expert == b.expert]
    return Image(str(group[0].image), tuple(masks), problem=f"{twins[0]} both match one mask" if twins else None)


def files_of(names: list[str], source: str, suffixes: Collection[str]) -> list[list[str]]:
    """For each image, the files in `source` that have its name, or else the last part of its name."""
    if (
        len(names) == 1
        and not is_pattern(source)
        and suffix_of(source) in suffixes
        and files.system(source).exists(source)
    ):
        return [[source]]
    groups, lasts = by_image(find_files(source, suffixes)), Counter(folded(name).rpartition("/")[2] for name in names)
    for match in [match for group in groups.values() for match in group if match.folders]:
        groups.setdefault(folded("/".join((*match.folders, str(match.image)))), []).append(match)
    keys = [key if key in groups or lasts[last := key.rpartition("/")[2]] > 1 else last for key in map(folded, names)]
    if not any(key in groups for key in keys):
        raise InputError(f"no file in {source} is named after an image, such as {names[0]}")
    return [[match.url for match in groups.get(key, [])] for key in keys]


def _attach(corpus: list[Image], role: str, source: str, suffixes: Collection[str]) -> list[Image]:
    """Give each image its one file from `source`."""
    attached = []
    for image, urls in zip(corpus, files_of([image.name for image in corpus], source, suffixes), strict=True):
        problem = f"it needs one file in {source}, but has {' and '.join(urls) or 'none'}"
        change: dict[str, Any] = {role: urls[0]} if len(urls) == 1 else {"problem": problem}
        attached.append(image._replace(**change))
    return attached
