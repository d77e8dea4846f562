"""The report's section on one image: pictures of the experts' outlines, the consensus and the confidence."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image as Picture

from consensus_dask.core.types import Bools, Ints, LazyOrArray, Shape
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.read import read_onto_grid
from consensus_dask.io.masks.grids import Grid
from consensus_dask.io.photos import read_photo
from consensus_dask.io.shapes.source import RELATIVE_SIDE
from consensus_dask.objects.fusion import ObjectFusion
from consensus_dask.objects.geometry.shapes import Shapes
from consensus_dask.objects.pictures import draw_objects
from consensus_dask.options.formats import PHOTO_SUFFIXES, suffix_of
from consensus_dask.plotting.scenes import Scene, draw_scene
from consensus_dask.reporting import page
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.legend import colour_name
from consensus_dask.store.corpus import StoredCorpus
from consensus_dask.store.parts import PartReader

MAX_OUTLINES = 20  # for one image: each is a picture of its own, which adds to the size of the file
PHOTO_QUALITY = 70  # of WebP, from 0 to 100, for the pictures that have a photograph behind them


class Card(NamedTuple):
    """The report's section on one image, with its pictures as data URLs.

    `backdrop` lies behind the `outlines`, which hold each expert's name, reliability and outline picture.
    """

    name: str
    dispute: float
    is_corrected: bool
    notes: list[str]
    backdrop: str
    outlines: list[tuple[Hashable, float, str]]
    consensus: str
    confidence: str


def draw_card(corpus: StoredCorpus, image: Image) -> Card:
    """Return the report's section on one fused image: pictures of the experts' outlines, consensus and confidence.

    The masks and the photograph are read from the inputs. If they cannot be read any more, a note takes their place.
    """
    stored = corpus.image(image.name)
    fusion = stored.fusion(corpus.header.fuse_options)
    grid = stored.grid()
    masks: list[LazyOrArray] = []
    photo = None
    notes: list[str] = []
    shown = _least_reliable(fusion.experts, notes)
    try:
        inputs, grid = stored.read_inputs(corpus.header.fuse_options)
        masks = [inputs.arrays[expert] for expert in shown]
        photo = _read_matching_photo(image, fusion.labels.shape, grid)
    except InputError as error:
        notes.append(f"The {'photograph is' if masks else 'outlines are'} left out: {error}")

    spacing = [abs(axis.scale) or 1 for axis in grid.last_axes(fusion.labels.ndim)]
    colours = {value: colour_name(value) for value in stored.record.classes or ()}
    colours |= {each.value: each.colour for each in stored.record.legend}
    scene = draw_scene(
        fusion.labels, fusion.confidence, (fusion.background, fusion.ignore), masks, photo, spacing, colours
    )
    return _card(image.name, fusion, scene, shown, notes, has_photo=photo is not None)


def draw_object_card(reader: PartReader, places: Mapping[str, tuple[str, int]], image: Image) -> Card:
    """Return the report's section on an image of objects. `places` has each image's part, and its number there."""
    name, number = places[image.name]
    part = reader.open(name)
    fusion, entry = part.fusion(number), part.record.entries[number]
    drawn: list[Shapes] = []
    notes: list[str] = []
    shown = _least_reliable(fusion.experts, notes)
    try:
        gathered = part.read_inputs([number], reader.header.inputs.rename)
        for cause in gathered.failures.values():
            raise InputError(cause)
        drawn = [gathered.readings.shapes.take(np.flatnonzero(gathered.readings.reading == each)) for each in shown]
    except InputError as error:
        notes.append(f"The outlines are left out: {error}")
    size = (RELATIVE_SIDE, RELATIVE_SIDE) if entry.is_relative else entry.size
    try:
        photo = read_photo(image.photo, size and size[::-1]) if image.photo else None
        if photo is not None and entry.is_relative:
            photo = np.asarray(Picture.fromarray(photo).resize((RELATIVE_SIDE, RELATIVE_SIDE)))
        scene = draw_objects(fusion.fused, drawn, size, photo)
    except InputError as error:
        notes.append(f"The photograph is left out: {error}")
        scene, photo = draw_objects(fusion.fused, drawn, size, None), None
    return _card(image.name, fusion, scene, shown, notes, has_photo=photo is not None)


def _least_reliable(experts: pd.DataFrame, notes: list[str]) -> Ints:
    """Return the positions of the experts whose outlines are drawn. If that is not all, add a note that says so."""
    if len(experts) > MAX_OUTLINES:
        notes.append(f"The outlines are those of the {MAX_OUTLINES} least reliable experts.")
    return np.sort(np.argsort(experts["reliability"].to_numpy(), kind="stable")[:MAX_OUTLINES])


def _card(
    name: str, fusion: Fusion | ObjectFusion, scene: Scene, shown: Ints, notes: list[str], has_photo: bool
) -> Card:
    """Return the section with a scene's pictures. `shown` has the position of each outline's expert."""
    reliability = fusion.experts["reliability"].iloc[shown]
    return Card(
        name=name,
        dispute=fusion.dispute,
        is_corrected=fusion.corrected,
        notes=[scene.caption, *notes] if scene.caption else notes,
        backdrop=page.picture_url(scene.backdrop, lossless=not has_photo, quality=PHOTO_QUALITY),
        outlines=list(zip(reliability.index, reliability, map(_outline_url, scene.outlines), strict=False)),
        consensus=page.picture_url(scene.consensus, lossless=not has_photo, quality=PHOTO_QUALITY),
        confidence=page.picture_url(scene.confidence, lossless=True),
    )


def _outline_url(outline: Bools) -> str:
    """Return the data URL of a picture that is white on an outline and transparent elsewhere, for use as a CSS mask."""
    grey_and_alpha = np.dstack([outline * np.uint8(255)] * 2)
    return page.picture_url(grey_and_alpha, lossless=True)


def _read_matching_photo(image: Image, shape: Shape, grid: Grid) -> LazyOrArray | None:
    """Return an image's photograph or scan, or None if it has none. Raise InputError unless it has the masks' shape."""
    if image.photo is None:
        return None
    if len(shape) == 2 and suffix_of(image.photo) in PHOTO_SUFFIXES:
        photo = read_photo(image.photo, shape)
    else:
        photo = read_onto_grid(image.photo, grid, shape, is_scan=True)
    if photo.shape[: len(shape)] != shape:
        raise InputError(f"{image.photo} has shape {photo.shape}, but the masks have {shape}")
    return photo
