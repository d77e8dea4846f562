"""The functions that give several scores at once: of a mask, of each of its classes, or of all experts together."""

from collections.abc import Iterable, Mapping, Sequence, ValuesView
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from consensus_dask.core.types import LazyOrArray
from consensus_dask.errors import InputError
from consensus_dask.options import Options
from consensus_dask.options.checks import checked_spacing
from consensus_dask.segmentation.image import Masks, MasksLike
from consensus_dask.segmentation.scores.masks import SCORES, Comparison
from consensus_dask.segmentation.scores.overlaps import OBJECT_SCORES

Spacing = float | Sequence[float] | None


def scores(
    mask: ArrayLike,
    references: MasksLike,
    names: Iterable[str] = ("pri", "voi", "gce", "bde"),
    *,
    background: int | None = 0,
    ignore: int | None = None,
    spacing: Spacing = None,
) -> dict[str, float]:
    """Return several scores of a mask at once, which is quicker than asking for each.

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    names : iterable of str, default ("pri", "voi", "gce", "bde")
        Any of "pri", "voi", "gce" and "bde"; "dice", "iou", "hd95" and "mean_surface_distance", which are averaged
        over the classes; and "object_f1", "object_precision", "object_recall" and "panoptic_quality".
    background : int or None, default 0
        The value that stands for no object, for the scores of classes and of objects.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.
    spacing : float or sequence of float, optional
        A pixel's size along each axis, for "hd95" and "mean_surface_distance". By default it is 1.

    Returns
    -------
    dict of str to float
        The scores in the order of `names`. They are NaN if `ignore` leaves no pixel to compare, and the surface
        distances also if the masks have no class in common.

    Raises
    ------
    InputError
        If a name is unknown, if there is no reference, or if the masks differ in shape or hold anything but whole
        numbers.

    References
    ----------
    Kirillov, He, Girshick, Rother and Dollár, "Panoptic segmentation", CVPR 2019. docs/explanation/scores.md defines
    every score.

    Examples
    --------
    >>> scores([[1, 1, 2, 2]], [[1, 1, 1, 1]], ["voi", "gce"])
    {'voi': 1.0, 'gce': 0.0}
    """
    names = [names] if isinstance(names, str) else list(names)
    if unknown := set(names) - set(SCORES):
        raise InputError(f"there is no score {min(unknown)!r}; there are {', '.join(SCORES)}")
    masks, options = _mask_and_references(mask, references, spacing), _options(background, ignore)
    pairs = [(0, index) for index in range(1, len(masks.arrays))]
    results: dict[str, float] = {}
    if of_pixels := [name for name in names if name not in OBJECT_SCORES]:
        results |= Comparison(masks, options).mean_scores(pairs, of_pixels)
    if of_objects := [name for name in names if name in OBJECT_SCORES]:  # a binary mask has its pieces as objects
        as_segments = Comparison(masks, options.of_kind("segments"), maybe_binary=[range(len(masks.arrays))])
        results |= as_segments.mean_scores(pairs, of_objects)
    return {name: results[name] for name in names}


def _options(background: int | None, ignore: int | None) -> Options:
    """Return the checked options. To ignore the background's value is to have no background."""
    return Options(background=None if background == ignore else background, ignore=ignore).checked()


def _mask_and_references(mask: ArrayLike, references: MasksLike, spacing: Spacing) -> Masks:
    """Check and wrap a mask and then its references."""
    others = _list_references(references, np.ndim(mask))
    if not others:
        raise InputError("there must be at least one reference")
    masks = Masks.from_input({"to score": mask} | {f"reference {index}": other for index, other in enumerate(others)})
    return replace(masks, spacing=checked_spacing(spacing, np.ndim(mask)))


def _list_references(references: LazyOrArray, mask_ndim: int) -> list[LazyOrArray]:
    """Return one reference mask, or several, as a list. A mask's number of axes tells which of the two was given."""
    if isinstance(references, Mapping):
        references = references.values()
    if isinstance(references, ValuesView):
        references = list(references)
    is_list_of_masks = isinstance(references, list | tuple) and all(np.ndim(one) == mask_ndim for one in references)
    is_stack = hasattr(references, "ndim") and references.ndim > mask_ndim
    return list(references) if is_list_of_masks or is_stack else [references]


def by_class(
    mask: ArrayLike,
    reference: ArrayLike,
    *,
    background: int | None = 0,
    ignore: int | None = None,
    spacing: Spacing = None,
) -> pd.DataFrame:
    """Return Dice, IoU, HD95 and the mean surface distance for each class that either of two masks has.

    Parameters
    ----------
    mask, reference : array_like
        Two 2D or 3D arrays of whole numbers, of one shape.
    background, ignore, spacing
        As for `scores`.

    Returns
    -------
    pandas.DataFrame
        A row for each class but background. The distances are NaN for a class that one mask lacks.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    Examples
    --------
    >>> by_class([[1, 1, 0, 2]], [[1, 0, 0, 2]], spacing=0.5)["mean_surface_distance"].round(2).to_dict()
    {1: 0.17, 2: 0.0}
    """
    options = _options(background, ignore).of_kind("classes")
    comparison = Comparison(_mask_and_references(mask, [reference], spacing), options)
    overlap, distances = comparison.overlap((0, 1)), comparison.distances((0, 1))
    classes = overlap.classes if overlap else {}
    rows = [(each.dice, each.iou, *distances.get(value, (np.nan, np.nan))) for value, each in classes.items()]
    return pd.DataFrame(rows, pd.Index(classes, name="class"), ["dice", "iou", "hd95", "mean_surface_distance"], float)


def agreement(masks: MasksLike, *, ignore: int | None = None) -> dict[str, float]:
    """Return Fleiss's κ and Krippendorff's α of several masks of classes, with each pixel as an item.

    Parameters
    ----------
    masks : sequence, mapping or array
        One mask for each expert, as for `fuse`. Background is a class like any other.
    ignore : int, optional
        A value with which an expert gives no rating.

    Returns
    -------
    dict of str to float
        "fleiss_kappa" and "krippendorff_alpha": 1 for full agreement, 0 for chance, and NaN if there is one class.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    References
    ----------
    Fleiss, "Measuring nominal scale agreement among many raters", Psychological Bulletin 76, 1971.
    Krippendorff, "Content analysis: an introduction to its methodology", 1980.

    Examples
    --------
    >>> round(agreement([[[1, 1, 0, 0]], [[1, 0, 0, 0]]])["fleiss_kappa"], 3)
    0.467
    """
    given = Masks.from_input(masks)
    ratings = Comparison(given, _options(0, ignore)).ratings(range(len(given.arrays)))
    return {"fleiss_kappa": ratings.fleiss_kappa, "krippendorff_alpha": ratings.krippendorff_alpha}
