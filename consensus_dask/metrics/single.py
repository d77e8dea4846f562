"""The commonest scores, each as a function of its own."""

from numpy.typing import ArrayLike

from consensus_dask.metrics.several import scores
from consensus_dask.segmentation.image import MasksLike


def pri(mask: ArrayLike, references: MasksLike, *, ignore: int | None = None) -> float:
    """Return the probabilistic Rand index: the share of pixel pairs that two masks both join or both split.

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.

    Returns
    -------
    float
        Between 0 and 1, where 1 is best.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    References
    ----------
    Unnikrishnan, Pantofaru and Hebert, "Toward objective evaluation of image segmentation algorithms", IEEE
    Transactions on Pattern Analysis and Machine Intelligence 29, 2007.

    Examples
    --------
    >>> pri([[1, 1, 2, 2]], [[1, 1, 1, 2]])
    0.5
    """
    return scores(mask, references, ["pri"], ignore=ignore)["pri"]


def voi(mask: ArrayLike, references: MasksLike, *, ignore: int | None = None) -> float:
    """Return the variation of information, H(mask | reference) + H(reference | mask).

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.

    Returns
    -------
    float
        The distance in bits, where 0 is best.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    References
    ----------
    Meilă, "Comparing clusterings: an information based distance", Journal of Multivariate Analysis 98, 2007.

    Examples
    --------
    >>> voi([[1, 1, 2, 2]], [[1, 1, 1, 1]])
    1.0
    """
    return scores(mask, references, ["voi"], ignore=ignore)["voi"]


def gce(mask: ArrayLike, references: MasksLike, *, ignore: int | None = None) -> float:
    """Return the global consistency error, which measures how far neither mask is a refinement of the other.

    A pixel's error is the share of its segment in one mask that lies outside its segment in the other. The score is
    the mean error, in the direction that makes it smaller.

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.

    Returns
    -------
    float
        Between 0 and 1. It is 0, the best, if one mask refines the other.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    References
    ----------
    Martin, Fowlkes, Tal and Malik, "A database of human segmented natural images and its application to evaluating
    segmentation algorithms and measuring ecological statistics", ICCV 2001.

    Examples
    --------
    >>> gce([[1, 1, 2, 2]], [[1, 2, 2, 3]])
    0.25
    """
    return scores(mask, references, ["gce"], ignore=ignore)["gce"]


def bde(mask: ArrayLike, references: MasksLike, *, ignore: int | None = None) -> float:
    """Return the boundary displacement error: the mean distance from one mask's boundary to the other's.

    It is averaged over both directions. A boundary is where `np.gradient` of the labels is not zero, or the image's
    frame for a mask with none.

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.

    Returns
    -------
    float
        The distance in pixels, where 0 is best.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    References
    ----------
    Freixenet et al., "Yet another survey on image segmentation: region and boundary information integration",
    ECCV 2002.

    Examples
    --------
    >>> bde([[1, 1, 2, 2, 2, 2]], [[1, 1, 1, 1, 2, 2]])
    1.5
    """
    return scores(mask, references, ["bde"], ignore=ignore)["bde"]


def dice(mask: ArrayLike, references: MasksLike, *, background: int | None = 0, ignore: int | None = None) -> float:
    """Return the Dice coefficient, `2 |A ∩ B| / (|A| + |B|)`, averaged over the foreground classes in either mask.

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    background : int or None, default 0
        The value that stands for no object.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.

    Returns
    -------
    float
        Between 0 and 1, where 1 is best. Two empty masks score 1.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    References
    ----------
    Dice, "Measures of the amount of ecologic association between species", Ecology 26, 1945.

    Examples
    --------
    >>> dice([[1, 1, 1, 0]], [[0, 0, 1, 0]])
    0.5
    """
    return scores(mask, references, ["dice"], background=background, ignore=ignore)["dice"]


def object_f1(
    mask: ArrayLike, references: MasksLike, *, background: int | None = 0, ignore: int | None = None
) -> float:
    """Return the share of both masks' objects that match one of the other's at an IoU above one half.

    An object is all the pixels with one id. The objects of a binary mask are its connected pieces.

    Parameters
    ----------
    mask : array_like
        A 2D or 3D array of whole numbers.
    references : array_like, or sequence or mapping of them
        One mask of the same shape, or several, over which the score is averaged.
    background : int or None, default 0
        The value that stands for no object.
    ignore : int, optional
        Pixels that hold this value in either mask of a pair are left out.

    Returns
    -------
    float
        Between 0 and 1, where 1 is best. Two empty masks score 1.

    Raises
    ------
    InputError
        If the masks differ in shape or hold anything but whole numbers.

    Examples
    --------
    >>> object_f1([[1, 1, 0, 2, 0, 0]], [[7, 7, 0, 0, 0, 3]])
    0.5
    """
    return scores(mask, references, ["object_f1"], background=background, ignore=ignore)["object_f1"]
