"""Reading the shapes of some images from their files into one table."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from consensus_dask.core.names import renaming
from consensus_dask.core.types import Ints
from consensus_dask.errors import InputError, MissingInput
from consensus_dask.io.corpus.images import NO_FILE, Image, MaskFile
from consensus_dask.io.photos import photo_size
from consensus_dask.io.shapes import Memo, open_shapes
from consensus_dask.io.shapes.source import RELATIVE_SIDE, ImageEntry, ShapeFile
from consensus_dask.objects.builder import ShapeBuilder
from consensus_dask.objects.geometry.shapes import (
    Form,
    Readings,
    Shapes,
    concatenate,
    ranges,
    starts,
    sums_by_span,
    text_hash,
)
from consensus_dask.options.formats import holds_shapes
from consensus_dask.segmentation.image import MAX_EXPERTS

CURATOR = ""  # in place of an expert's name, for a correction
MAX_SKEW = 0.01  # the cosine of a corner's angle, up to which four corners still make a rotated box


class Gathered(NamedTuple):
    """The readings of some images.

    Attributes
    ----------
    entries : list of ImageEntry
        The images that could be read, in the order in which they were asked for.
    readings : Readings
        Their shapes.
    sources : list of MaskFile
        Each reading's expert and file.
    left_out : dict
        For the readings that have any, how many things of each sort can't be fused.
    failures, missing : dict
        The cause for each image that could not be read; and where that is a missing file, the file.
    """

    entries: list[ImageEntry]
    readings: Readings
    sources: list[MaskFile]
    left_out: dict[int, Counter[str]]
    failures: dict[str, str]
    missing: dict[str, str]

    def digests(self) -> Ints:
        """Return a hash of who drew what on each image. A reading with no shapes does not change it."""
        readings = self.readings
        of_expert = np.array([text_hash(str(expert)) | 1 for expert, _ in self.sources], np.int64)
        image = readings.image[readings.reading]
        hashes = (readings.shapes.hashes(decimals=6) * of_expert[readings.reading])[image.argsort(kind="stable")]
        return sums_by_span(hashes, starts(np.bincount(image, minlength=readings.n_images)))


class ShapeFiles(dict[str, ShapeFile]):
    """Files of shapes by their paths, each opened when it is first asked for. It holds them while it lives."""

    def __init__(self) -> None:
        self._memo = Memo()

    def __missing__(self, url: str) -> ShapeFile:
        if not holds_shapes(url):
            raise InputError(f"{url} is no file of shapes, so it can't be fused or compared with objects")
        self[url] = open_shapes(url, self._memo)
        return self[url]


def gather(images: Sequence[Image], rename: Collection[str], opened: ShapeFiles | None = None) -> Gathered:
    """Read some images' shapes, with their classes renamed. A mask file without an expert gives all of its readings."""
    opened = ShapeFiles() if opened is None else opened
    entries, sources, image_of = list[ImageEntry](), list[MaskFile](), list[int]()
    failures, missing = dict[str, str](), dict[str, str]()
    wanted = defaultdict[str, list[tuple[int, int]]](list)  # for each file: a reading's number here, and in the file
    corrections = {image.correction for image in images}
    for image in images:
        try:
            entry, found = find_readings(image, opened)
        except InputError as error:
            failures[image.name] = str(error)
            if isinstance(error, MissingInput):
                missing[image.name] = error.args[0]
            continue
        for source, reading in found:
            wanted[source.url].append((len(sources), reading))
            sources.append(source)
        image_of += [len(entries)] * len(found)
        entries.append(entry)

    wanted.pop(NO_FILE, None)
    tables, owners, left_out = list[Shapes](), list[Ints](), dict[int, Counter[str]]()
    for url, pairs in wanted.items():
        file = opened[url]
        here, in_file = np.array(pairs).T
        rows, start = ranges(file.start[in_file], file.start[in_file + 1])
        shapes = in_pixels(file.shapes.take(rows).compacted(), file, entries[image_of[here[0]]])
        if rename:
            shapes = shapes.renamed(list(map(renaming(rename, url in corrections), map(str, shapes.classes))))
        tables.append(shapes)
        owners.append(here.repeat(np.diff(start)))
        left_out |= {number: file.left_out[reading] for number, reading in pairs if reading in file.left_out}
    shapes = concatenate(tables or [ShapeBuilder().finish().shapes])
    is_correction = np.array([expert == CURATOR for expert, _ in sources], bool)
    owner = np.concatenate([np.empty(0, np.int64), *owners])
    readings = Readings(shapes, owner, np.array(image_of, np.int64), is_correction, len(entries))
    return Gathered(entries, readings, sources, left_out, failures, missing)


def find_readings(image: Image, opened: ShapeFiles) -> tuple[ImageEntry, list[tuple[MaskFile, int]]]:
    """Return what an image's files say of it, and each of its readings with the reading's number in its file."""
    if image.problem:
        raise InputError(image.problem)
    if len(image.masks) > MAX_EXPERTS:
        raise InputError(f"it has {len(image.masks):,} experts, and the limit is {MAX_EXPERTS:,}")
    entries, places, found = dict[str, ImageEntry](), dict[str, int](), list[tuple[MaskFile, int]]()
    for source in (*image.masks, MaskFile(CURATOR, image.correction)) if image.correction else image.masks:
        expert, url = source
        if url == NO_FILE:
            found.append((source, 0))
            continue
        file = opened[url]
        if url not in places:
            places[url] = file.image(image.name)
            entries[url] = file.images[places[url]]
        readings = file.readings_by(places[url], expert)
        if len(readings) != 1 and expert is not None:
            raise InputError(
                f"{url} has {len(readings)} people's work on it, where that of {expert or 'one curator'} is needed"
            )
        found += [(source, reading) for reading in readings]
    entry = _joint_entry(image, entries)
    for (_, url), reading in found if entry.size and not all(each.size for each in entries.values()) else ():
        is_unclipped = url and not (entries[url].size or entries[url].is_relative)
        if is_unclipped and (opened[url].shapes_of(reading).bounds[:, :2] > np.array(entry.size)).any():
            size = f"{entry.width} × {entry.height}"
            raise InputError(f"{url} has shapes beyond the {size} pixels of its photograph or its other files")
    return entry, found


def _joint_entry(image: Image, entries: dict[str, ImageEntry]) -> ImageEntry:
    """Return the first file's entry of an image, with what only the other files or its photograph say."""
    entry, *others = entries.values()
    if not others and entry.size and entry.name == image.name:
        return entry
    sizes = {each.size: url for url, each in entries.items() if each.size}
    if len(sizes) > 1:
        raise InputError("its size differs: " + ", but ".join(f"{url} has {w} × {h}" for (w, h), url in sizes.items()))
    width, height = next(iter(sizes), None) or (image.photo and photo_size(image.photo)) or (None, None)
    is_relative = not width and any(each.is_relative for each in entries.values())
    if is_relative and not all(each.is_relative for each in entries.values()):
        raise InputError("its files mix YOLO's shares of the image with pixels, so its size is needed: give --images")
    return entry._replace(
        name=image.name,
        file_name=next(
            (each.file_name for each in entries.values() if each.file_name), (image.photo or "").rpartition("/")[2]
        ),
        width=width,
        height=height,
        lists_experts=any(each.lists_experts for each in entries.values()),
        is_relative=is_relative,
    )


def in_pixels(shapes: Shapes, file: ShapeFile, entry: ImageEntry) -> Shapes:
    """Return the shapes of a file, scaled to their image if they were shares of it and its size is known."""
    if not (entry.size and file.images[0].is_relative):
        return shapes
    scale, form = np.array(entry.size) / RELATIVE_SIDE, shapes.form.copy()
    shapes = shapes._replace(form=form, bounds=shapes.bounds * np.tile(scale, 2), vertices=shapes.vertices * scale)
    for row in np.flatnonzero(form == Form.ROTATED_BOX).tolist():
        along, across = np.diff(shapes.rings_of(row)[0][:3], axis=0)
        if abs(along @ across) > MAX_SKEW * np.hypot(*along) * np.hypot(*across):
            form[row] = Form.POLYGON
    return shapes
