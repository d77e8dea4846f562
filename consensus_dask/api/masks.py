"""Fusing one image's masks."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from consensus_dask.core.types import LazyOrArray
from consensus_dask.core.words import count
from consensus_dask.errors import InputError
from consensus_dask.execution.maps import on_workers, tiled
from consensus_dask.options import Options
from consensus_dask.options.checks import checked_spacing
from consensus_dask.options.quorum import Quorum
from consensus_dask.segmentation.fuse import fuse_masks
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.image import Masks, MasksLike

MIN_PICTURE_SIDE = 5  # an array that is no longer than its channels along some axis is a toy, not a picture


def fuse(
    masks: MasksLike,
    *,
    kind: str | None = None,
    method: str | None = None,
    superpixels: LazyOrArray | None = None,
    prior: float | None = None,
    background: int | None = 0,
    ignore: int | None = None,
    quorum: Quorum | None = None,
    spacing: float | Sequence[float] | None = None,
    time_limit: float | None = None,
) -> Fusion:
    """Merge several experts' masks of one image into one, and score the experts.

    Parameters
    ----------
    masks : sequence, mapping or array
        One 2D or 3D array of whole numbers for each expert, all of one shape: a list, a mapping from the experts'
        names, or one array with the experts along its first axis. Dask and Zarr arrays are fused tile by tile, with
        the same result, and give lazy Dask arrays back. Where classes may overlap, an expert's mask is a mapping from
        each class's name to a binary array, and the result's `layers` has the same form.
    kind : {"segments", "classes"}, optional
        "segments" if ids are arbitrary, and "classes" if they mean the same to every expert. By default the method,
        or else the masks, decide.
    method : str, optional
        A name from the table of methods for masks in the manual's reference, which also gives each kind's default.
    superpixels : array_like, optional
        Regions, in the masks' shape, that FBES and AMUS keep whole. By default they are made from the masks.
    prior : float, optional
        FBES's probability that two neighbouring regions belong together, from near 0 (a fine result) to near 1 (a
        coarse one). By default it is learned. Giving it implies that method.
    background : int or None, default 0
        The value that stands for no object, or None if every value is a segment or class like the others.
    ignore : int, optional
        A value with which an expert casts no vote on a pixel. Pixels that nobody saw keep it.
    quorum : int or str, optional
        How many of the experts who looked must have drawn something for it to be kept: a count such as 3, or a share
        such as "75%". It counts pixels for classes, and whole objects for segments. By default the method decides.
    spacing : float or sequence of float, optional
        A pixel's size along each axis, which distances and the objects' sizes follow. By default it is 1.
    time_limit : float, optional
        Seconds for the integer programs. By default they get a fixed amount of work, which gives the same result on
        every machine.

    Returns
    -------
    Fusion
        The consensus (`labels`), each pixel's `confidence`, and tables of the `experts`' scores and of the `objects`.

    Raises
    ------
    InputError
        If the masks differ in shape, hold anything but whole numbers or look like colour images, if the options
        contradict each other, or if no kind is given and the masks could be either.

    References
    ----------
    docs/explanation/mask-methods.md describes each method, and docs/reference/papers.md names their papers.

    Examples
    --------
    Two experts see two objects where the third sees one. Their ids need not agree.

    >>> import consensus_dask as cd
    >>> result = cd.fuse([[[1, 1, 2, 2, 0]], [[7, 7, 3, 3, 0]], [[5, 5, 5, 5, 0]]])
    >>> result.kind, result.labels.tolist()
    ('segments', [[1, 1, 2, 2, 0]])
    """
    options = Options(kind, method, prior, background, ignore, time_limit, quorum).checked(superpixels is not None)
    if options.kind == "objects":
        raise InputError("masks are segments or classes; for boxes and outlines that overlap, use fuse_objects")
    by_expert = (
        masks if isinstance(masks, Mapping) else dict(enumerate(masks)) if isinstance(masks, list | tuple) else {}
    )
    if any(isinstance(mask, Mapping) for mask in by_expert.values()):
        from consensus_dask.api.named_masks import masks_of_named_classes  # it loads the readers of files

        given, options = masks_of_named_classes(by_expert, options)
    else:
        given = Masks.from_input(masks, superpixels)
    if spacing is None:
        _check_are_label_images(given, was_one_array=hasattr(masks, "shape"))
    if isinstance(options.quorum, int) and options.quorum > len(given.experts):
        warnings.warn(f"{count(len(given.experts), 'expert')} can't meet a quorum of {quorum}", stacklevel=2)
    given = replace(given, spacing=checked_spacing(spacing, len(given.arrays[0].shape)))
    return fuse_masks(tiled(given), options, on_workers)


def _check_are_label_images(masks: Masks, was_one_array: bool) -> None:
    """Refuse what is more likely one mask, or colour images, than masks: both would fuse, and give nonsense."""
    shape, n_masks = tuple(masks.arrays[0].shape), len(masks.experts)
    if was_one_array and len(shape) == 1:
        raise InputError(f"one array of shape {(n_masks, *shape)} is one mask: give a list with a mask for each expert")
    if was_one_array and len(shape) == 2 and _ends_in_channels((n_masks, *shape)):
        raise InputError(f"one array of shape {(n_masks, *shape)} looks like one colour image: give a list of masks")
    if _ends_in_channels(shape):
        raise InputError(
            f"masks of shape {shape} look like colour images: give each pixel one label, or use fuse_corpus, which "
            "reads colours from files. If they are volumes, move the short axis to the front, or give their spacing."
        )


def _ends_in_channels(shape: tuple[int, ...]) -> bool:
    """Tell whether a shape is that of an RGB or RGBA image."""
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) >= MIN_PICTURE_SIDE
