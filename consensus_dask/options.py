"""The choices that decide how masks are fused, checked once for the library and the command."""

import operator
from dataclasses import dataclass, replace
from numbers import Real

from consensus_dask.errors import InputError

METHODS = {"segments": ("median", "fbes", "amus"), "classes": ("staple", "vote")}  # each kind's default comes first
KIND_OF = {method: kind for kind, methods in METHODS.items() for method in methods}


@dataclass(frozen=True)
class Options:
    """`kind` and `method` are None only while the masks have yet to settle them."""

    kind: str | None = None
    method: str | None = None
    prior: float | None = None
    background: int | None = 0
    ignore: int | None = None
    time_limit: float | None = None

    def checked(self, superpixels: bool = False) -> "Options":
        """The same choices, with all that they imply filled in."""
        kind, method, prior = self.kind, self.method, self.prior
        if kind is not None and kind not in METHODS:
            raise InputError(f"kind must be 'segments' or 'classes', not {kind!r}")
        if method is not None and method not in KIND_OF:
            raise InputError(f"method must be one of {', '.join(KIND_OF)}, not {method!r}")
        if prior is not None:
            if not isinstance(prior, Real) or not 0 < float(prior) < 1:
                raise InputError(f"prior must lie strictly between 0 (fine) and 1 (coarse), not {prior!r}")
            if method not in (None, "fbes"):
                raise InputError(f"only the method 'fbes' has a prior; {method!r} has none")
            method, prior = "fbes", float(prior)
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
        return Options(kind, method, prior, background, ignore, checked_time_limit(self.time_limit))

    def of_kind(self, kind: str) -> "Options":
        return replace(self, kind=kind).checked()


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
