"""Fusing the objects that experts drew on one image."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec import ValidationError, convert

from consensus_dask.core.words import count, counted
from consensus_dask.errors import InputError
from consensus_dask.objects.annotations import Annotation, enter_annotations
from consensus_dask.objects.builder import ShapeBuilder, points_left_out
from consensus_dask.objects.fuse import fuse_readings
from consensus_dask.objects.fusion import ObjectFusion
from consensus_dask.objects.geometry.shapes import Readings
from consensus_dask.objects.scoring.experts import score_readings
from consensus_dask.options import Options
from consensus_dask.options.checks import checked_radius, checked_time_limit
from consensus_dask.options.quorum import Quorum, checked_quorum
from consensus_dask.segmentation.image import MAX_EXPERTS

Annotations = Iterable[Mapping[str, Any]]


def fuse_objects(
    objects: Mapping[Any, Annotations] | Iterable[Annotations],
    *,
    quorum: Quorum | None = None,
    radius: float | None = None,
    time_limit: float | None = None,
) -> ObjectFusion:
    """Merge the boxes, outlines and points that several experts drew on one image, and score the experts.

    Objects may overlap, and no size of the image is needed.

    Parameters
    ----------
    objects : mapping or sequence
        For each expert, a list of COCO's annotations; an empty one says that they saw nothing. An annotation has a
        `segmentation` (polygons, runs or a binary mask), or else a `bbox` [x, y, width, height], which is a point if
        it has no size. Its class is its `category`, a name, or else its `category_id`. `iscrowd` and `attributes` are
        voted on, and the attribute `rotation` turns a box clockwise round its centre, in degrees.
    quorum : int or str, optional
        How many of the experts must have drawn an object for it to be kept: a count such as 3, or a share such as
        "75%". By default it is half.
    radius : float, optional
        The distance in pixels within which points are of one object. Without it, points are left out with a warning.
    time_limit : float, optional
        Seconds for the matching. By default it gets a fixed amount of work, which gives the same result on every
        machine.

    Returns
    -------
    ObjectFusion
        The table of `objects`, the kept ones as `annotations`, and the `experts`' scores.

    Raises
    ------
    InputError
        If an annotation has no shape or a malformed one, or if there are only points and no `radius`.

    References
    ----------
    docs/explanation/object-method.md describes the method.

    Examples
    --------
    All three experts box a cat, and one of them boxes something else too.

    >>> import consensus_dask as cd
    >>> cat = {"bbox": [10, 10, 40, 30], "category": "cat"}
    >>> result = cd.fuse_objects({"ann": [cat], "bob": [cat, {"bbox": [70, 5, 9, 9], "category": "cat"}], "eve": [cat]})
    >>> result.objects[["votes", "kept", "x", "width"]].values.tolist()
    [[3, True, 10.0, 40.0], [1, False, 70.0, 9.0]]
    """
    quorum = None if quorum is None else checked_quorum(quorum)
    options = Options(quorum=quorum, radius=checked_radius(radius), time_limit=checked_time_limit(time_limit))
    by_expert = _by_expert(objects)
    experts, builder = list(by_expert), ShapeBuilder()
    annotations = [entry for drawn in by_expert.values() for entry in drawn]
    reading = [number for number, drawn in enumerate(by_expert.values()) for _ in drawn]
    if len({each.image_id for each in annotations}) > 1:
        _check_one_image(by_expert)
    names = [each.category_id if each.category is None else each.category for each in annotations]
    problems = enter_annotations(builder, annotations, reading, names)
    built = builder.finish()
    for number, problem in (problems | built.problems).items():
        raise InputError(f"expert {experts[number]!r}: {problem}")

    left_out = Counter[str]()
    for (_, what), number in built.left_out.items():
        left_out[what] += number
    if radius is None and built.shapes.n_points:
        left_out += points_left_out(built.shapes.n_points, built.shapes.count, "the radius")
    if len(sizes := {size for _, size in builder.mask_sizes}) > 1:
        raise InputError(f"the masks are of images of different widths and heights: {sorted(sizes)}")
    if left_out:
        warnings.warn(f"not fused: {counted(left_out)}", stacklevel=2)
    if isinstance(quorum, int) and quorum > len(experts):
        warnings.warn(f"{count(len(experts), 'expert')} can't meet a quorum of {quorum}", stacklevel=2)

    readings = Readings(built.shapes, built.reading, np.zeros(len(experts), np.int64), np.zeros(len(experts), bool), 1)
    fused = fuse_readings(readings, options)
    size = min(sizes, default=None)  # there is at most one
    return ObjectFusion(fused.objects, experts, partial(score_readings, fused), size, float(fused.gap[0]))


def _check_one_image(by_expert: dict[Hashable, list[Annotation]]) -> None:
    """Raise if an expert's annotations are of several images. Different experts may number one image differently."""
    for expert, drawn in by_expert.items():
        if len({each.image_id for each in drawn} - {None}) > 1:
            raise InputError(f"expert {expert!r} has annotations with several image_ids: give those of one image")


def _by_expert(objects: Any) -> dict[Hashable, list[Annotation]]:
    """Return each expert's list of annotations, or raise if the input is anything else."""
    advice = "give a list of annotations for each expert, as in {'ann': [{'bbox': [x, y, width, height]}]}"
    if isinstance(objects, str | bytes) or not isinstance(objects, Iterable):
        raise InputError(f"{advice}; for files, use fuse_corpus")
    by_expert = dict(objects if isinstance(objects, Mapping) else enumerate(objects))
    if not 0 < len(by_expert) <= MAX_EXPERTS:
        raise InputError(f"there must be 1 to {MAX_EXPERTS:,} experts, not {len(by_expert):,}")
    try:
        return dict(zip(by_expert, convert(list(map(list, by_expert.values())), list[list[Annotation]]), strict=True))
    except (TypeError, ValidationError) as error:
        raise InputError(f"{advice} ({error})") from None
