"""Classes that overlap, such as a tumour inside a liver.

A *layer* is an ordinary label image, with 0 for background. A mask whose classes overlap has several, and classes share
a layer unless some mask has them on one pixel. So each layer can be fused as any other image is.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from consensus_dask.core.grouping import distinct_rows, group_sums, renumber
from consensus_dask.core.types import Array, Floats, Ints, LazyOrArray
from consensus_dask.segmentation.regions.runs import Runs, find_runs


class JointRows:
    """The distinct combinations of some images' values (`rows`), with their `sizes` and the way back to pixels."""

    def __init__(self, images: Sequence[Array], source: str = "a layer") -> None:
        arrays = [np.asarray(image) for image in images]
        self._is_turned = np.isfortran(arrays[0])  # as NIfTI's arrays are. Their runs are found fastest as they lie.
        self._runs: Runs = find_runs([each.T if self._is_turned else each for each in arrays], [source] * len(arrays))
        self._row_of_run, self.rows = distinct_rows(self._runs.values)
        self.sizes: Floats = group_sums(self._row_of_run, self._runs.length.astype(float))

    def paint(self, by_row: Array) -> Array:
        """Return the image that has a value for each row. Whole numbers get the narrowest type."""
        if by_row.dtype.kind in "iu" and by_row.min() >= 0:
            by_row = by_row.astype(np.min_scalar_type(by_row.max()))
        image = self._runs.paint(by_row[self._row_of_run])
        return image.T if self._is_turned else image


def add_class(layers: list[Array], is_inside: Array, value: int) -> int:
    """Paint a class into the first of some `layers` that has room for it, or into a new one. Return that layer."""
    number = next((at for at, layer in enumerate(layers) if not np.any(layer, where=is_inside)), len(layers))
    if number == len(layers):
        layers.append(np.zeros_like(is_inside, np.uint8))
    layers[number] = layers[number].astype(
        np.promote_types(layers[number].dtype, np.min_scalar_type(value)), copy=False
    )
    np.copyto(layers[number], value, where=is_inside)
    return number


def arrange_layers(masks: Sequence[Sequence[Array]], ignore: int | None) -> list[list[Array]]:
    """Rearrange the masks' own layers so that each class lies in the same layer in all masks. Return [layer][mask].

    The largest classes come first, each in the first layer where it overlaps none. A pixel that a mask ignores in one
    layer is ignored in all of that mask's layers.
    """
    joint = JointRows([layer for mask in masks for layer in mask])
    by_mask = np.split(joint.rows, np.cumsum([len(mask) for mask in masks])[:-1], axis=1)
    overlaps = defaultdict[int, set[int]](set)
    for rows in by_mask:
        for row in np.unique(rows, axis=0).tolist():
            for value in row:
                overlaps[value].update(row)
    layer_of = dict[int, int]()
    for value in _largest_first(joint.rows, joint.sizes).tolist():
        if value not in (0, ignore):
            taken = {layer_of.get(other) for other in overlaps[value]}
            layer_of[value] = next(layer for layer in range(len(taken) + 1) if layer not in taken)

    def in_layer(layer: int, rows: Ints) -> Array:
        own = rows * np.isin(rows, [value for value in layer_of if layer_of[value] == layer])
        labels = own[np.arange(len(own)), (own != 0).argmax(axis=1)]
        return joint.paint(labels if ignore is None else np.where((rows == ignore).any(axis=1), ignore, labels))

    return [[in_layer(layer, rows) for rows in by_mask] for layer in range(max(layer_of.values(), default=0) + 1)]


def flatten(layers: Sequence[Array]) -> Array:
    """Return one label image of a mask's layers, with the smallest class on top."""
    if len(layers) == 1:
        return layers[0]
    joint = JointRows(layers)
    order = _largest_first(joint.rows, joint.sizes)
    rank = np.argsort(order)[np.searchsorted(np.sort(order), joint.rows)]
    return joint.paint(joint.rows[np.arange(len(rank)), np.where(joint.rows == 0, -1, rank).argmax(axis=1)])


def class_mask(layers: Sequence[LazyOrArray], value: int) -> LazyOrArray:
    """Return where a mask has a class, in whichever of its layers."""
    return reduce(or_, (layer == value for layer in layers))


def _largest_first(rows: Ints, sizes: Floats) -> Ints:
    """Return the distinct values in `rows` in falling order of their pixels, and those of one size in rising order."""
    number, values = renumber(rows.ravel())
    ordered: Ints = values[np.lexsort((values, -group_sums(number, sizes.repeat(rows.shape[1]))))]
    return ordered
