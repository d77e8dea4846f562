"""Finding a corpus: list its mask files, drop the excluded ones, group them by image, and attach superpixels."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from operator import attrgetter

from consensus_dask.errors import InputError, InputsGone
from consensus_dask.io import files
from consensus_dask.io.corpus.disk_list import KeyedList
from consensus_dask.io.corpus.images import SLIC, Image, Inputs, MaskFile, images_on_disk
from consensus_dask.io.corpus.patterns import Match, folded, is_pattern, matches, matches_with_warning
from consensus_dask.io.corpus.search import by_image, files_named_after, find_files, gather_classes, with_listed_images
from consensus_dask.io.exports.listing import ExportList, without_exports
from consensus_dask.io.photos import PHOTO_OR_SCAN_SUFFIXES
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.options.formats import CORPUS_SUFFIXES, MASK_FORMAT_OF, SHAPE_SUFFIXES, holds_shapes, suffix_of

MANIFEST_SUFFIXES = (".csv", ".tsv")
BSDS_SUFFIX = ".mat"


def find_corpus(inputs: Inputs, store: str, known_names: Collection[str]) -> KeyedList[Image]:
    """Return the images in order of name, each with its masks in order of expert.

    What a pattern matches in the `store` or among exported files is no input. `known_names` may be excluded though no
    file bears them any more.
    """
    found: Iterable[Match] = _list_masks(inputs.source, store)
    if any(wildcard in inputs.source for wildcard in "*?["):
        found = _with_folders_in_repeated_names(by_image(found))
    if inputs.exclude:
        found = _without_excluded(by_image(found), inputs.exclude, known_names)
    first_spelling: dict[str, str] = {}
    if holds_shapes(inputs.source):  # a run on shapes holds its list of images anyway
        groups = KeyedList(found, lambda match: folded(str(match.image))).groups()
        images = KeyedList((_as_image(group, first_spelling) for group in groups), attrgetter("name"))
    else:
        images = images_on_disk(_as_image(group, first_spelling) for group in by_image(found).groups())
    if inputs.superpixels == SLIC:
        return images_on_disk(_with_photos_for_slic(images, str(inputs.images)))
    if inputs.images and holds_shapes(images[0].masks[0].url):
        photos = files_named_after((image.name for image in images), inputs.images, PHOTO_OR_SCAN_SUFFIXES)
        # Such files may state no size, which the photographs do.
        images = images_on_disk(
            each._replace(photo=min(urls, default=None)) for each, urls in zip(images, photos, strict=True)
        )
    elif inputs.images:  # only the report needs them, but a mistyped path should fail now
        any(files_named_after((image.name for image in images), inputs.images, PHOTO_OR_SCAN_SUFFIXES))
    return images_on_disk(_with_superpixels(images, inputs.superpixels)) if inputs.superpixels else images


def _list_masks(source: str, store: str) -> Iterator[Match]:
    """Yield a match for each mask of a manifest, a pattern, a file of shapes or a folder of BSDS files."""
    if suffix_of(source) in MANIFEST_SUFFIXES and not is_pattern(source):
        from consensus_dask.io.corpus.manifest import read_manifest  # it loads Arrow, which is slow

        yield from read_manifest(source)
        return
    match_pattern = partial(matches_with_warning, is_known=partial(_is_store_or_export, store))
    found = find_files(source, SHAPE_SUFFIXES if holds_shapes(source) else [BSDS_SUFFIX], match_pattern)
    if is_pattern(source):
        found = without_exports(_outside_the_store(found, store), source)
    match = None
    for match in with_listed_images(found, are_named="{image}" in source):
        if not match.expert and holds_shapes(match.url):
            raise InputError(
                f"{match.url} doesn't say who drew what. Name the expert in a pattern, as in 'coco/{{expert}}.json' "
                "or 'labels/{expert}/{image}.xml', or give COCO's annotations a rater_id."
            )
        if not match.expert and suffix_of(match.url) != BSDS_SUFFIX:
            raise InputError(_advice_on_a_pattern(source))
        yield match
    if match is None and is_pattern(source):
        raise InputsGone(f"no file matches {source}")
    if match is None:
        raise InputError(
            f"{source} lists no images that anyone has finished"
            if holds_shapes(source)
            else _advice_on_a_pattern(source)
        )


def _is_store_or_export(store: str, url: str) -> bool:
    """Tell whether a path that nearly matches is the store, or lies at the top of an export, and so is no input."""
    folders = [url, *(url.rsplit("/", depth)[0] for depth in (1, 2))]
    return f"{url}/".startswith(f"{store}/") or any(files.exists(ExportList(folder).url) for folder in folders)


def _outside_the_store(found: Iterable[Match], store: str) -> Iterator[Match]:
    """Leave out the matches that lie inside the store."""
    protected, name = ProtectedPaths([store]), f"/{folded(store.rpartition('/')[2])}/"
    # Comparing names first spares a request for each file that is nowhere near the store.
    return (match for match in found if name not in folded(f"{match.url}/") or not protected.containing(match.url))


def _advice_on_a_pattern(source: str) -> str:
    """Return the message for a source that names no experts, with the patterns that its files suggest."""
    is_folder = not is_pattern(source)
    two_deep = matches(f"{source}/*/*") if is_folder else ()
    suffixes = (suffix_of(match.url) for match in two_deep)
    suffix = next((each for each in suffixes if each in MASK_FORMAT_OF or each in SHAPE_SUFFIXES), None)
    if suffix:
        patterns = [shlex.quote(f"{source}/{fields}{suffix}") for fields in ("{expert}/{image}", "{image}/{expert}")]
        return "\n  ".join(
            [f"the folders in {source} could be experts or images. Give one of these patterns:", *patterns]
        )
    for suffix in CORPUS_SUFFIXES.intersection(map(suffix_of, files.children(source) if is_folder else ())):
        return f"if {source} has a file for each expert, give {shlex.quote(f'{source}/{{expert}}{suffix}')}"
    return (
        f"{source} is not a folder of BSDS .mat files, and has no {{expert}}. "
        "Give a pattern that says whose mask each file is, such as 'masks/{expert}/{image}.png', or a CSV manifest."
    )


def _with_folders_in_repeated_names(found: KeyedList[Match]) -> Iterable[Match]:
    """Where a wildcard stands for several folders that repeat an image's name, make the folder part of every name."""
    if all(len({match.folders for match in group}) == 1 for group in found.groups()):
        return found
    return (match._replace(image="/".join((*match.folders, str(match.image)))) for match in found)


def _without_excluded(found: KeyedList[Match], exclude: Sequence[str], known_names: Collection[str]) -> Iterator[Match]:
    """Leave out the excluded experts, images and masks. Raise if an exclusion matches nothing, or nothing is left.

    An exclusion with a slash names a mask as EXPERT/IMAGE, unless an image has that name itself.
    """
    of_masks = {pattern for pattern in exclude if "/" in pattern and not is_excluded(found.keys(), [pattern])}
    unused = {pattern for pattern in exclude if not is_excluded(known_names, [pattern])}
    is_empty = True
    for match in found:
        names = {name for name in (match.expert, match.image, *str(match.image).split("/")) if name}
        hits = {pattern for pattern in exclude if is_excluded(names, [pattern])}
        hits |= {each for each in of_masks if match.expert and is_excluded([f"{match.expert}/{match.image}"], [each])}
        unused -= hits
        if not hits:
            is_empty = False
            yield match
    if unused:
        what = "no mask is that EXPERT/IMAGE" if "/" in min(unused) else "no expert or image has that name"
        raise InputError(f"{min(unused)!r} is to be excluded, but {what}")
    if is_empty:
        raise InputError(f"excluding {', '.join(exclude)} leaves no masks")


def is_mask_excluded(expert: str, image: str, exclude: Collection[str]) -> bool:
    """Tell whether the user has excluded an expert, or their mask of one image."""
    of_masks = [pattern for pattern in exclude if "/" in pattern]
    return is_excluded([expert], exclude) or is_excluded([f"{expert}/{image}"], of_masks)


def is_excluded(names: Iterable[str], exclude: Collection[str]) -> bool:
    """Tell whether any of the names is in `exclude`, or matches a pattern there."""
    return any(name == pattern or fnmatchcase(folded(name), folded(pattern)) for name in names for pattern in exclude)


def _as_image(group: list[Match], first_spelling: dict[str, str]) -> Image:
    """Return the image that some masks are of. An expert's name is spelled throughout as it was first met."""
    spelled = (
        each._replace(expert=each.expert and first_spelling.setdefault(folded(each.expert), each.expert))
        for each in group
    )
    found, class_files = gather_classes(spelled)
    found.sort(key=attrgetter("expert", "url"))
    doubles = (
        f"the manifest's rows {a.row} and {b.row} both give {a.expert}'s mask of it: keep one, or add a column 'class'"
        if a.row and b.row
        else f"{a.url} and {b.url} both match one mask"
        for a, b in pairwise(found)
        if a.expert == b.expert
    )
    masks = tuple(MaskFile(match.expert, match.url) for match in found)
    return Image(str(group[0].image), masks, problem=next(doubles, None), class_files=class_files)


def _with_superpixels(images: Sequence[Image], source: str) -> Iterator[Image]:
    """Yield each image with its file of superpixels from `source`."""
    for image, url in _with_one_file_each(images, source, MASK_FORMAT_OF):
        yield image._replace(superpixels=url)


def _with_photos_for_slic(images: Sequence[Image], source: str) -> Iterator[Image]:
    """Yield each image with its photograph from `source`, from which SLIC is to make the superpixels."""
    for image, url in _with_one_file_each(images, source, PHOTO_OR_SCAN_SUFFIXES):
        yield image._replace(superpixels=SLIC, photo=url)


def _with_one_file_each(
    images: Sequence[Image], source: str, suffixes: Collection[str]
) -> Iterator[tuple[Image, str | None]]:
    """Yield each image with its file in `source`. One that has none, or several, gets that as its problem."""
    for image, urls in zip(images, files_named_after((image.name for image in images), source, suffixes), strict=True):
        if len(urls) == 1:
            yield image, urls[0]
        else:
            yield image._replace(problem=f"it needs one file in {source}, but has {' and '.join(urls) or 'none'}"), None
