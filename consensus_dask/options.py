"""The choices that decide how masks are fused and labels combined, checked once for the library and the commands."""

import operator
from collections.abc import Collection
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import NamedTuple

from consensus_dask.errors import InputError

METHODS = {"segments": ("median", "fbes", "amus"), "classes": ("staple", "vote")}  # each kind's default comes first
KIND_OF = {method: kind for kind, methods in METHODS.items() for method in methods}
COMBINE_METHODS = ("profile", "fbes", "pivot", "average", "single", "complete", "pam")
CRITERIA = ("maxsumdiff", "maxsumint", "minsumnoint", "mus")
REFERENCES, LAST_STEPS = ("average", "single", "complete", "ward", "kmeans"), ("kmeans", "mixture")
QUEUES, QUEUED_WORKERS = ("slurm", "pbs", "sge", "lsf"), 4


class Place(NamedTuple):
    """Where a command runs: on local workers, on a scheduler that is up, or in a queue."""

    workers: int | None = None
    scheduler: str | None = None
    cluster: str | None = None


@dataclass(frozen=True)
class Options:
    """`kind` and `method` are None only while the masks have yet to settle them.

    `whites_apart` is found, not given: some mask of the corpus has both 1 and 255, say, so they are two classes.
    """

    kind: str | None = None
    method: str | None = None
    prior: float | None = None
    background: int | None = 0
    ignore: int | None = None
    time_limit: float | None = None
    whites_apart: bool = False

    def checked(self, superpixels: bool = False) -> "Options":
        """The same choices, with all that they imply filled in."""
        kind, method, prior = self.kind, self.method, self.prior
        if kind is not None and kind not in METHODS:
            raise InputError(f"kind must be 'segments' or 'classes', not {kind!r}")
        if method is not None:
            checked_choice("method", method, KIND_OF)
        if prior is not None:
            method, prior = "fbes", _checked_prior(prior, method)
        if method is not None and kind not in (None, KIND_OF[method]):
            raise InputError(
                f"the method {method!r} fuses {KIND_OF[method]}; for {kind} use one of {METHODS[str(kind)]}"
            )
        kind = KIND_OF[method] if method else kind or ("segments" if superpixels else None)
        if superpixels and kind == "classes":
            raise InputError("superpixels apply to segments, not to classes")
        background, ignore = _label("background", self.background), _label("ignore", self.ignore)
        if ignore is not None and ignore == background:
            raise InputError(f"{ignore} can't be both background and ignored: give another background, or none")
        method = method or (METHODS[kind][0] if kind else None)
        return Options(kind, method, prior, background, ignore, checked_time_limit(self.time_limit), self.whites_apart)

    def of_kind(self, kind: str) -> "Options":
        return replace(self, kind=kind).checked()


@dataclass(frozen=True)
class CombineOptions:
    """`method` stays None for the default."""

    k: int | None = None
    method: str | None = None
    prior: float | None = None
    noise: int | str | None = -1
    members_in: str | None = None
    time_limit: float | None = None
    random_state: int = 0

    def checked(self) -> "CombineOptions":
        """The same choices, with all that they imply filled in."""
        method, prior = self.method, self.prior
        if method is not None:
            checked_choice("method", method, COMBINE_METHODS)
        if prior is not None:
            method, prior = "fbes", _checked_prior(prior, method)
        if method == "fbes" and self.k is not None:
            raise InputError("fbes finds k itself, so give no k: a prior steers it, from 0 (fine) to 1 (coarse)")
        if method == "pam" and self.k is None:
            raise InputError("pam needs k, the number of clusters")
        if self.members_in is not None:
            checked_choice("members_in", self.members_in, ("rows", "columns"))
        k = None if self.k is None else checked_count("k", self.k)
        seed, seconds = checked_count("random_state", self.random_state, 0), checked_time_limit(self.time_limit)
        return replace(self, k=k, method=method, prior=prior, time_limit=seconds, random_state=seed)


def checked_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def checked_count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def _checked_prior(prior: float, method: str | None) -> float:
    if not isinstance(prior, Real) or not 0 < float(prior) < 1:
        raise InputError(f"prior must lie strictly between 0 (fine) and 1 (coarse), not {prior!r}")
    if method not in (None, "fbes"):
        raise InputError(f"only the method 'fbes' has a prior; {method!r} has none")
    return float(prior)


def checked_time_limit(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, Real) and float(seconds) >= 0):
        raise InputError(f"time_limit must be a number of seconds, at least 0, not {seconds!r}")
    return None if seconds is None else float(seconds)


def _label(name: str, value: int | None) -> int | None:
    try:
        label = None if value is None else operator.index(int(value) if value == int(value) else value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a whole number or None, not {value!r}") from None
    if label is not None and not -(2**63) <= label < 2**64:
        raise InputError(f"{name} must fit in 64 bits, but it is {label}")
    return label if label is None or label < 2**63 else label - 2**64  # labels are compared as signed 64-bit numbers
