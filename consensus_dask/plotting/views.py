"""Which part of an image to show: the foreground of its most disputed slice, at the size of a picture."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Bools, Ints, LazyOrArray

PICTURE_SIDE = 560  # pixels along a picture's longer side
MIN_SIDE = 24  # pixels along any side of a picture, and of a crop if the image has them
MAX_CROP_SIDE = 2 * PICTURE_SIDE  # a wider crop would lose its detail in the picture, so only a part is shown
CROP_MARGIN = 0.08  # on each side of the foreground, as a share of its extent
MAX_SAMPLED_PIXELS = 2**25  # a larger image is subsampled to choose the view: less memory, but small objects may hide


class View(NamedTuple):
    """A 2-D crop of an image or a volume, and how to resample it to the size of a picture.

    `window` is the index that selects the crop. `rows` and `columns` give, for each row and column of the picture, that
    of the crop which it shows. `caption` says in words where the crop lies.
    """

    window: tuple[int | slice, ...]
    rows: Ints
    columns: Ints
    caption: str

    def extract(self, image: LazyOrArray) -> Array:
        """Return this view of `image` at the picture's size, reading only the crop."""
        crop = np.asarray(image[self.window])
        picture: Array = crop[self.rows][:, self.columns]
        return picture


def choose_view(
    labels: LazyOrArray,
    confidence: LazyOrArray,
    special_labels: tuple[int | None, int | None],
    spacing: Sequence[float],
) -> View:
    """Return the view that best shows a fused 2-D image or volume: a crop of its foreground, in a disputed slice.

    `special_labels` are the background's and that of the pixels that nobody saw, and `spacing` is a pixel's size along
    each axis.
    """
    shape = labels.shape
    step = math.ceil((math.prod(shape) / MAX_SAMPLED_PIXELS) ** (1 / len(shape)))
    subsample = (slice(None, None, step),) * len(shape)
    sampled_labels, sampled_confidence = np.asarray(labels[subsample]), np.asarray(confidence[subsample])
    is_background, is_unseen = (np.isin(sampled_labels, [] if label is None else [label]) for label in special_labels)
    is_special = is_background | is_unseen
    dispute = np.where(is_unseen, 0, 1 - sampled_confidence)
    foreground: Array = ~is_special | (dispute > 0)  # of the consensus or of any expert

    plane_axes = list(range(len(shape)))
    window: dict[int, int | slice] = {}
    captions = []
    if len(shape) == 3:
        slice_axis = _slicing_axis(shape, spacing)
        plane_axes.remove(slice_axis)
        disputed = dispute.sum(axis=tuple(plane_axes))
        agreed = np.where(is_special, 0, sampled_confidence**2).sum(axis=tuple(plane_axes))
        plane = int(np.argmax((disputed + 1e-3) * np.sqrt(agreed + 1e-2)))  # a telling slice shows some of both
        dispute, foreground = dispute.take(plane, slice_axis), foreground.take(plane, slice_axis)
        window[slice_axis] = plane * step
        captions.append(f"slice {plane * step} of axis {slice_axis}")

    plane_shape, plane_spacing = [shape[axis] for axis in plane_axes], [spacing[axis] for axis in plane_axes]
    rows, columns = _choose_crop(foreground, dispute, step, plane_shape, plane_spacing)
    if [len(rows), len(columns)] != plane_shape:
        captions.append(f"rows {rows[0]}–{rows[-1]}, columns {columns[0]}–{columns[-1]}")
    window[plane_axes[0]] = slice(rows.start, rows.stop)
    window[plane_axes[1]] = slice(columns.start, columns.stop)
    shown_rows, shown_columns = _resampling_indices([len(rows), len(columns)], plane_spacing)
    return View(tuple(window[axis] for axis in sorted(window)), shown_rows, shown_columns, ", ".join(captions))


def _slicing_axis(shape: Sequence[int], spacing: Sequence[float]) -> int:
    """Return the axis along which a volume was likely scanned: one of length 1, else the coarsest, else the shortest.

    Spacings that differ by a few percent usually count as equal.
    """
    return max(range(3), key=lambda axis: (shape[axis] == 1, round(math.log(spacing[axis]), 1), -shape[axis]))


def _choose_crop(foreground: Bools, dispute: Array, step: int, shape: list[int], spacing: list[float]) -> list[range]:
    """Return the rows and columns of a square round the foreground or, if that is too wide, round the worst dispute.

    `foreground` and `dispute` hold every `step`-th row and column of a plane of this `shape` and pixel `spacing`.
    """
    is_empty = not foreground.any()  # then the whole plane is shown
    occupied = [np.flatnonzero(foreground.any(axis=1 - axis) | is_empty) * step for axis in range(2)]
    extents = [(occupied[axis][-1] - occupied[axis][0] + step) * spacing[axis] for axis in range(2)]
    side = max(extents) * (1 + 2 * CROP_MARGIN)
    sizes = [min(max(math.ceil(side / spacing[axis]), MIN_SIDE), shape[axis]) for axis in range(2)]
    centre = [(indices[0] + indices[-1] + 1) // 2 for indices in occupied]
    if max(sizes) > MAX_CROP_SIDE:
        from scipy.ndimage import uniform_filter

        sizes = [min(size, PICTURE_SIDE) for size in sizes]
        interest = dispute + np.float32(1e-3) * foreground  # without any dispute, the foreground decides
        density = uniform_filter(interest, max(PICTURE_SIDE // step, 1), mode="constant")
        centre = [index * step for index in np.unravel_index(density.argmax(), density.shape)]
    starts = np.clip(np.subtract(centre, np.floor_divide(sizes, 2)), 0, np.subtract(shape, sizes)).tolist()
    return [range(start, start + size) for start, size in zip(starts, sizes, strict=True)]


def _resampling_indices(crop_shape: list[int], spacing: list[float]) -> list[Ints]:
    """Return the rows and the columns to take from a crop to scale it to a picture's size, in its true proportions."""
    lengths = [n_pixels * pixel_size for n_pixels, pixel_size in zip(crop_shape, spacing, strict=True)]
    picture_shape = [max(round(PICTURE_SIDE * length / max(lengths)), MIN_SIDE) for length in lengths]
    return [np.arange(size) * n_pixels // size for size, n_pixels in zip(picture_shape, crop_shape, strict=True)]
