"""Colours as labels and back. A grey's label is its level, a colour's is 2²⁴ + 0xRRGGBB, and transparent is 0."""

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io.masks import Output, Palette
from consensus_dask.io.masks.blending import is_painted
from consensus_dask.segmentation.legend import FIRST_COLOUR

BLACK = FIRST_COLOUR  # the label of opaque black on a transparent background


def labels_from_colours(pixels: Array) -> Array:
    """Return a label for each pixel of grey and alpha, RGB or RGBA. A colour has the same label in every file."""
    is_narrow = pixels.itemsize == 1 or pixels.shape[-1] == 2  # a grey is its level, at any depth
    if pixels.shape[-1] == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    is_transparent = ~is_painted(pixels[..., 3]) if pixels.shape[-1] == 4 else np.False_
    red, green, blue = np.moveaxis(pixels[..., :3] if is_narrow else _narrowed(pixels, is_transparent), -1, 0)
    is_grey = (red == green) & (green == blue)
    if is_transparent.any():
        is_grey &= red > 0  # black on a transparent background is a label
    elif is_grey.all():
        return np.ascontiguousarray(red)
    colour = BLACK | red.astype(np.uint32) << 16 | green.astype(np.uint32) << 8 | blue
    return np.where(is_transparent, 0, np.where(is_grey, red, colour))


def _narrowed(pixels: Array, is_transparent: Array | np.bool_) -> Array:
    """Return 16-bit colours in 8 bits, unless that would make two of them one. Greys that need all 16 stay."""
    wide = np.where(np.expand_dims(is_transparent, -1), 0, pixels[..., :3])
    if wide.max() < 256 or ((wide % 257).any() and (wide == wide[..., :1]).all()):  # small labels, in a wide type
        return wide
    narrow = np.rint(wide / 257).astype(np.uint8)
    weights = [2**32, 2**16, 1]  # these pack a colour's three channels into one number
    if len(np.unique(narrow @ weights, sorted=False)) < len(np.unique(wide @ weights, sorted=False)):
        raise InputError("its bit depth is 16, with colours that differ only past 8 bits: save labels as 16-bit grey")
    return narrow


def palette_of(colours: Array, n_pixels: Array) -> Palette:
    """Return a palette from its 8-bit RGBA `colours`, and the number of pixels that have each index."""
    used = np.flatnonzero(n_pixels)
    if used.max() >= len(colours):
        raise InputError(f"it has the index {used.max()}, but its palette has only {len(colours)} colours")
    transparent = used[colours[used, 3] == 0]
    opacity = np.where(np.isin(np.arange(len(colours)), transparent), 0, 255).astype(np.uint8)
    return Palette(labels_from_colours(np.column_stack([colours[:, :3], opacity])), used.tolist(), transparent.tolist())


def colours_from_labels(output: Output, transparent_ground: bool = False) -> Array | None:
    """Return the RGB or RGBA pixels of labels that were read from colours, or None for any other labels."""
    if not (output.is_classes and output.labels.min() >= 0 and BLACK <= output.labels.max() < 2 * BLACK):
        return None
    labels = output.labels.astype(np.uint32)
    if ((labels > 255) & (labels < BLACK)).any():
        return None
    planes = [np.where(labels < BLACK, labels, labels >> shift & 255) for shift in (16, 8, 0)]
    if transparent_ground or (labels == BLACK).any():
        planes.append(255 * (labels > 0))
    return np.stack(planes, axis=-1).astype(np.uint8)
