"""Checks of single values that a caller gives. Each raises `InputError` with the value's name."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real

from consensus_dask.errors import InputError


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise unless the value is one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def checked_count(name: str, value: object, minimum: int = 1, maximum: int | None = None) -> int:
    """Return the value as a plain int, if it is a whole number from `minimum` to `maximum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number, at least {minimum}, not {value!r}")
    if maximum is not None and int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum}, not {value!r}")
    return int(value)


def checked_prior(prior: float) -> float:
    """Return a prior chance as a plain float, if it lies strictly between 0 and 1."""
    if not isinstance(prior, Real) or not 0 < float(prior) < 1:
        raise InputError(f"prior must lie strictly between 0 (fine) and 1 (coarse), not {prior!r}")
    return float(prior)


def checked_time_limit(seconds: float | None) -> float | None:
    """Return a time limit as a plain float, if it is not negative. None stands for the default budget of work."""
    if seconds is not None and not (isinstance(seconds, Real) and float(seconds) >= 0):
        raise InputError(f"time_limit must be a number of seconds, at least 0, not {seconds!r}")
    return None if seconds is None else float(seconds)


def checked_radius(radius: float | None) -> float | None:
    """Return a distance as a plain float, if it is above 0, or None for None."""
    if radius is not None and not (isinstance(radius, Real) and 0 < float(radius) < math.inf):
        raise InputError(f"radius must be a number of pixels above 0, not {radius!r}")
    return None if radius is None else float(radius)


def checked_renames(rename: Mapping[str, str] | Iterable[str] | str) -> tuple[str, ...]:
    """Return rules OLD=NEW, from one, from several, or from a mapping of old names to new ones."""
    pairs = (f"{old}={new}" for old, new in rename.items()) if isinstance(rename, Mapping) else rename
    rules = (pairs,) if isinstance(pairs, str) else tuple(map(str, pairs))
    for rule in rules:
        if not all(side.strip() for side in rule.rpartition("=")):
            raise InputError(f"rename takes OLD=NEW, as in automobile=car, not {rule!r}")
    return rules


def checked_progress(progress: Callable[[int, int], None] | None) -> Callable[[int, int], None] | None:
    """Return the function that is told of progress, if it is one or is None."""
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of the numbers of images done and in all, not {progress!r}")
    return progress


def checked_spacing(spacing: object, n_axes: int) -> tuple[float, ...]:
    """Return a pixel's size along each axis, from one size for all axes, one for each, or None for 1."""
    given = 1.0 if spacing is None else spacing
    values = given if isinstance(given, Iterable) else [given] * n_axes
    sizes = tuple(float(value) if isinstance(value, Real) else math.nan for value in values)
    if len(sizes) != n_axes or not all(0 < size < math.inf for size in sizes):
        raise InputError(f"spacing must be a size above 0 for each of the masks' {n_axes} axes, not {spacing!r}")
    return sizes


def checked_label(name: str, value: int | None) -> int | None:
    """Return a mask's value as the signed 64-bit number that labels are compared as, or None for None."""
    try:
        label = None if value is None else operator.index(int(value) if value == int(value) else value)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must be a whole number or None, not {value!r}") from None
    if label is not None and not -(2**63) <= label < 2**64:
        raise InputError(f"{name} must fit in 64 bits, but it is {label}")
    return label if label is None or label < 2**63 else label - 2**64
