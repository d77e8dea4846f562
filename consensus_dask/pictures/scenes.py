"""One fused image as pixels: the experts' outlines, the consensus and the confidence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Bools
from consensus_dask.errors import InputError
from consensus_dask.pictures.views import choose_view

# Bright enough for a dark ground, and far apart in hue, also to most colour-blind eyes.
COLOURS = ("#38bdf8", "#fb923c", "#4ade80", "#f472b6", "#facc15", "#a78bfa", "#f87171", "#2dd4bf", "#d6d3d1", "#a3e635")
DARK, CONFIDENCE_MAP = (15, 23, 42), "magma_r"


class Scene(NamedTuple):
    """Pictures of one size, in 8-bit RGB. `ground` is the dimmed photograph, for the `outlines` to be drawn on."""

    ground: Array
    outlines: list[Bools]
    consensus: Array
    confidence: Array
    caption: str


def draw_scene(
    labels: Any,
    confidence: Any,
    background: int | None,
    masks: Sequence[Any],
    photo: Any = None,
    spacing: Sequence[float] = (1, 1, 1),
) -> Scene:
    from matplotlib import colormaps

    if labels.ndim == 1:
        return draw_scene(labels[None], confidence[None], background, [np.asarray(mask)[None] for mask in masks])
    if photo is not None and np.shape(photo)[: labels.ndim] != labels.shape:
        raise InputError(f"the photograph has shape {np.shape(photo)}, but the masks have {labels.shape}")
    view = choose_view(labels, confidence, background, spacing)
    shown = view.of(labels)
    ground = np.full((*shown.shape, 3), DARK, np.uint8) if photo is None else _dimmed(view.of(photo))
    paint = _tints(shown)
    consensus = np.where((shown != background)[..., None], ground // 2 + paint // 2, ground)
    edge = _outline(shown)
    consensus[edge] = np.where((shown != background)[edge, None], paint[edge], consensus[edge])
    outlines = [
        _outline(np.rint(1.0 * view.of(mask if hasattr(mask, "shape") else np.asarray(mask)))) for mask in masks
    ]
    sure = colormaps[CONFIDENCE_MAP](view.of(confidence), bytes=True)[..., :3]
    return Scene(ground, outlines, consensus, sure, view.caption)


def _dimmed(photo: Array) -> Array:
    grey = np.nan_to_num(photo[..., :3].mean(axis=2) if photo.ndim == 3 else photo.astype(float))
    low, high = np.percentile(grey, [0.5, 99.5])
    return np.dstack([np.clip((grey - low) / (high - low or 1), 0, 1) * 170] * 3).astype(np.uint8)


def _tints(labels: Array) -> Array:
    """A colour that follows from the label alone, so a class has the same in every image."""
    from matplotlib.colors import hsv_to_rgb

    values, place = np.unique(labels, return_inverse=True)
    hue, saturation = (values * 0.381966 + 0.17) % 1, 0.45 + 0.3 * (values * 0.7549 % 1)
    tints: Array = (255 * hsv_to_rgb(np.column_stack([hue, saturation, np.ones(len(values))]))).astype(np.uint8)[place]
    return tints


def _outline(labels: Array) -> Bools:
    from skimage.segmentation import find_boundaries

    edge: Bools = find_boundaries(np.unique(labels, return_inverse=True)[1])
    return edge
