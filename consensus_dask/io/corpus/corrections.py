"""Finding a curator's corrections: their own masks, or those that they have edited in an export."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from consensus_dask.core.words import count, listed
from consensus_dask.errors import InputError, InputsGone
from consensus_dask.io import files
from consensus_dask.io.corpus.disk_list import KeyedList
from consensus_dask.io.corpus.find import is_excluded
from consensus_dask.io.corpus.images import Image, Inputs, images_on_disk
from consensus_dask.io.corpus.patterns import Match, fixed_folder, is_pattern
from consensus_dask.io.corpus.search import find_files, gather_classes, match_by_name, with_listed_images
from consensus_dask.io.corpus.shapes.gather import CURATOR
from consensus_dask.io.exports.folder import is_edited
from consensus_dask.io.exports.listing import LAYERS, MASKS, Exported, ExportedFiles, ExportList
from consensus_dask.io.masks import labels_digest, read_mask_file
from consensus_dask.io.photos import PHOTO_OR_SCAN_SUFFIXES
from consensus_dask.io.shapes import open_shapes
from consensus_dask.options.formats import MASK_FORMAT_OF, SHAPE_SUFFIXES, YOLO_NAMES, holds_shapes, suffix_of

log = logging.getLogger(__name__)


def with_corrections(images: KeyedList[Image], inputs: Inputs, remembered: Collection[str]) -> KeyedList[Image]:
    """Return the images, each with its correction if it has one. An earlier run was given the `remembered` sources."""
    if not inputs.corrections:
        return images
    corrections = dict[str, list[Match]]()
    for source in inputs.corrections:
        found = _find_corrections(source, images, inputs.exclude, is_new=source not in remembered)
        log.info("Taking the corrections of %s from %s.", count(len(found), "image"), source)
        if overruled := sorted(found.keys() & corrections.keys()):
            message = (
                "%s overrules the other corrections of %s. To use another, remove this one or name the other last."
            )
            log.warning(message, source, listed(overruled))
        corrections |= found
    exports = {folder: ExportedFiles(folder) for folder in map(fixed_folder, inputs.corrections)}
    return images_on_disk(_corrected(image, corrections.get(image.name, []), exports) for image in images)


def _corrected(image: Image, found: Sequence[Match], exports: dict[str, ExportedFiles]) -> Image:
    """Return an image with what was `found` as its correction. Those files are then no expert's mask.

    If that would leave no mask, the image is returned unchanged: the correction is then its only input, and so its
    result anyway, and is not scored against itself.
    """
    whole, class_files = gather_classes(match._replace(expert=CURATOR) for match in found)
    if len(whole) > 1:
        urls = " and ".join(match.url for match in whole)
        return image._replace(problem=f"it has several corrections, of which only one may stay: {urls}")
    taken = {match.url for match in found}
    masks = tuple(mask for mask in image.masks if mask.url not in taken)
    if not (whole and masks):
        return image
    own = (file for file in image.class_files if any(file.expert == mask.expert for mask in masks))
    # An editor may drop the names from an exported file, and a later run may give its classes other values.
    url = whole[0].url
    versions = [each for folder in exports if url.startswith(folder) for each in exports[folder].versions_of(url)]
    names = versions[-1].class_values if versions else ()
    return image._replace(correction=url, masks=masks, class_files=(*own, *class_files), correction_names=names)


def _find_corrections(
    source: str, images: KeyedList[Image], exclude: Collection[str], is_new: bool
) -> dict[str, list[Match]]:
    """Return the files in `source` that correct each image. A file that is as an export wrote it corrects nothing.

    If the source `is_new` and none of its files is of use, it was probably mistyped, and InputError is raised.
    """
    if not files.exists(folder := fixed_folder(source)):
        raise InputsGone(
            f"{folder}, which holds corrections, does not exist. Is a disk not mounted? "
            "If its corrections are withdrawn or have moved, make an empty folder of that name."
        )
    exports = ExportedFiles(folder)
    corrections, own_files = defaultdict[str, list[Match]](list), list[Match]()
    layers, with_edited_layers = defaultdict[str, list[Match]](list), set[str]()
    is_one_file = files.kind_of(source) == "file"
    of_shapes = holds_shapes(images[0].masks[0].url)
    # Beside masks, a text or a zip file in a folder is more likely a note than a correction.
    may_be_shapes = of_shapes or is_one_file or is_pattern(source)
    for match in _list_files(source, [*PHOTO_OR_SCAN_SUFFIXES, *SHAPE_SUFFIXES * may_be_shapes]):
        if match.url.endswith(f"/{YOLO_NAMES}"):
            continue
        if not (versions := exports.versions_of(match.url)):
            own_files.append(match)
        elif class_name := versions[-1].class_name:
            with_edited_layers.update(filter(images.group, _edited_images(match.url, versions)))
            for name in versions[-1].images:
                layers[name].append(match._replace(class_name=class_name))
        else:
            for name in filter(images.group, _edited_images(match.url, versions)):
                corrections[name].append(match)

    own_files = list(with_listed_images(own_files, are_named=not is_one_file))
    masks = [match for match in own_files if holds_shapes(match.url) or suffix_of(match.url) in MASK_FORMAT_OF]
    # A tool gives its own name to what it saves, in which most images are still as they were exported.
    entries = ExportList(source).read().values() if of_shapes and not (is_one_file or is_pattern(source)) else ()
    as_exported = {pair for versions in entries for pair in versions[-1].images.items()}
    used = {match.url for group in corrections.values() for match in group}
    for name, group in zip(images.keys(), match_by_name(images.keys(), masks), strict=True):
        for url, match in {match.url: match for match in group}.items():
            used.add(url)
            if not (as_exported and holds_shapes(url) and (name, _digest_of_shapes(name, url)) in as_exported):
                corrections[name].append(match)
    with_added_layers = {name for name in layers if any(each.class_name for each in corrections.get(name, ()))}
    for name in with_edited_layers | with_added_layers:
        corrections[name] += layers[name]  # the classes that were not edited belong to the correction too
    unused = sorted({m.url for m in own_files if m.url not in used and not is_excluded([str(m.image)], exclude)})
    if unused and is_new and not corrections:
        raise InputError(f"no mask in {source} is named after an image, such as {images[0].name}: {listed(unused, 3)}")
    if unused:
        log.warning("These are no corrections, being no masks or named after no image: %s.", listed(unused, 5))
    return corrections


def _list_files(source: str, suffixes: Collection[str]) -> Iterator[Match]:
    """Yield the files in `source` that may be corrections. In an export's folder, its masks are among them."""
    if is_pattern(source) or files.kind_of(source) == "file":
        yield from find_files(source, suffixes)
        return
    if not files.exists(ExportList(source).url):
        yield from find_files(source, suffixes)
        if files.exists(f"{source}/{MASKS}"):
            raise InputError(
                f"{source} has no list of an export, by which edits would be known. If every mask in it is a "
                f"correction, move those from {MASKS}/ up into it, or give that folder."
            )
        return
    paths = ExportList(source).read(strict=True)
    exported = {f"{source}/{path}" for path in paths}
    exported_masks = (f"{source}/{path}" for path in sorted(paths) if path.startswith((MASKS, LAYERS)))
    yield from map(Match, filter(files.exists, exported_masks))
    yield from (each for each in find_files(source, suffixes) if each.url not in exported)
    added = find_files(f"{source}/{LAYERS}/{{class}}/{{image}}", suffixes)
    yield from (each for each in added if each.url not in exported and suffix_of(each.url) in suffixes)
    if files.exists(f"{source}/{MASKS}"):
        yield from (each for each in find_files(f"{source}/{MASKS}", suffixes) if each.url not in exported)


def _edited_images(url: str, versions: list[Exported]) -> list[str]:
    """Return the images whose masks in an exported file have been changed since, and not just saved again."""
    if not is_edited(url, versions):
        return []
    exported = versions[-1].images
    if not exported:
        raise InputError(f"{url} has been edited, but the export's list does not say of which image it is: move it out")
    if not holds_shapes(url):
        return [name for name, digest in exported.items() if _digest_of_file(url) != digest]
    return [name for name, digest in exported.items() if _digest_of_shapes(name, url) not in (digest, None)]


def _digest_of_shapes(name: str, url: str) -> str | None:
    """Return the digest of an image's shapes in a file, or None if nobody has a reading of it there."""
    file = open_shapes(url)
    image = file.find(name)
    return file.digest(image) if image is not None and file.readings[image] else None


def _digest_of_file(url: str) -> str | None:
    """Return the digest of the labels in a file, or None if they can't be read at once."""
    try:
        [mask] = read_mask_file(url)
        return labels_digest(mask.array) if isinstance(mask.array, np.ndarray) and not mask.more_layers else None
    except ValueError:  # This includes InputError. Fusing the image will report the cause.
        return None
