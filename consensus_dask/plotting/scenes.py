"""One fused image as pixels: the experts' outlines, the consensus and the confidence."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Bools, LazyOrArray
from consensus_dask.errors import InputError
from consensus_dask.plotting.views import choose_view

# Bright enough for a dark backdrop, and far apart in hue, also to most colour-blind eyes.
EXPERT_COLOURS = (
    "#38bdf8",
    "#fb923c",
    "#4ade80",
    "#f472b6",
    "#facc15",
    "#a78bfa",
    "#f87171",
    "#2dd4bf",
    "#d6d3d1",
    "#a3e635",
)
BACKDROP_RGB = (15, 23, 42)  # where there is no photograph
IGNORED_RGB = (71, 85, 105)  # for the pixels that no expert saw
CONFIDENCE_COLORMAP = "magma_r"


class Scene(NamedTuple):
    """The pictures of one fused image, which all have the same height and width.

    Attributes
    ----------
    backdrop : ndarray of shape (height, width, 3)
        The dimmed photograph or a plain dark colour, in 8-bit RGB, for the outlines to be drawn on.
    outlines : list of ndarray of shape (height, width)
        For each expert, true on the boundaries of that expert's segments.
    consensus, confidence : ndarray of shape (height, width, 3)
        The consensus segments over the backdrop, and the confidence through a colormap, in 8-bit RGB.
    caption : str
        Which slice, rows and columns are shown. It is empty for a whole 2-D image.
    """

    backdrop: Array
    outlines: list[Bools]
    consensus: Array
    confidence: Array
    caption: str


def draw_scene(
    labels: LazyOrArray,
    confidence: LazyOrArray,
    special_labels: tuple[int | None, int | None],
    masks: Sequence[LazyOrArray],
    photo: LazyOrArray | None = None,
    spacing: Sequence[float] = (1, 1, 1),
    class_colours: Mapping[int, str] | None = None,
) -> Scene:
    """Return pictures of the most telling part of a fused image: the experts' outlines, consensus and confidence.

    The consensus `labels`, its `confidence` and the experts' `masks` share one shape, and `photo` may add an axis of
    channels. `special_labels` holds the background's label and that of the pixels that no expert saw; either may be
    None. `spacing` is a pixel's size along each axis, and `class_colours` has any that files give, such as "#ff8000".
    """
    from matplotlib import colormaps

    if labels.ndim == 1:
        return draw_scene(labels[None], confidence[None], special_labels, [np.asarray(mask)[None] for mask in masks])
    if photo is not None and np.shape(photo)[: labels.ndim] != labels.shape:
        raise InputError(f"the photograph has shape {np.shape(photo)}, but the masks have {labels.shape}")
    background, ignore = special_labels
    view = choose_view(labels, confidence, special_labels, spacing)
    shown = view.extract(labels)
    backdrop = np.full((*shown.shape, 3), BACKDROP_RGB, np.uint8) if photo is None else dim_photo(view.extract(photo))

    colours = label_colours(shown)
    for value in np.unique(shown).tolist() if class_colours else ():
        if colour := (class_colours or {}).get(value):
            colours[shown == value] = tuple(bytes.fromhex(colour[1:]))
    translucent = backdrop // 2 + colours // 2
    segments = np.where(_boundaries(shown)[..., None], colours, translucent)
    foreground = (shown != background) & (shown != ignore)
    consensus_rgb = np.where(foreground[..., None], segments, backdrop)

    outlines = []
    for mask in masks:
        shown_mask = view.extract(mask if hasattr(mask, "shape") else np.asarray(mask))
        shown_mask = np.rint(1.0 * shown_mask)  # a mask may be Boolean, or hold its labels as inexact floats
        outlines.append(_boundaries(np.where(shown_mask == ignore, background or 0, shown_mask)))

    confidence_rgb = colormaps[CONFIDENCE_COLORMAP](view.extract(confidence), bytes=True)[..., :3]
    confidence_rgb[shown == ignore] = IGNORED_RGB
    return Scene(backdrop, outlines, consensus_rgb, confidence_rgb, view.caption)


def dim_photo(photo: Array) -> Array:
    """Return a grey or colour photograph as grey 8-bit RGB, stretched in contrast and dark enough for outlines."""
    grey = np.nan_to_num(photo[..., :3].mean(axis=2) if photo.ndim == 3 else photo.astype(float))
    low, high = np.percentile(grey, [0.5, 99.5])
    stretched = np.clip((grey - low) / (high - low or 1), 0, 1)
    return np.dstack([stretched * 170] * 3).astype(np.uint8)


def label_colours(labels: Array) -> Array:
    """Return each pixel's 8-bit RGB colour. It follows from the label alone, so a class has the same in every image."""
    from matplotlib.colors import hsv_to_rgb

    values, value_index = np.unique(labels, return_inverse=True)
    hue = (values * 0.381966 + 0.17) % 1  # steps of the golden angle keep near labels far apart
    saturation = 0.45 + 0.3 * (values * 0.7549 % 1)
    palette = (255 * hsv_to_rgb(np.column_stack([hue, saturation, np.ones(len(values))]))).astype(np.uint8)
    colours: Array = palette[value_index]
    return colours


def _boundaries(labels: Array) -> Bools:
    """Return a mask of the pixels that touch a pixel with another label."""
    from skimage.segmentation import find_boundaries

    _, integer_labels = np.unique(labels, return_inverse=True)
    on_boundary: Bools = find_boundaries(integer_labels)
    return on_boundary
