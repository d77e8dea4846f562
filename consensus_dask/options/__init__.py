"""The choices that decide how masks are fused and labels combined, checked once for the library and the commands.

Nothing here imports a numerical library, so that `--help` is quick.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from consensus_dask.errors import InputError
from consensus_dask.options.checks import (
    check_choice,
    checked_count,
    checked_label,
    checked_prior,
    checked_radius,
    checked_renames,
    checked_time_limit,
)
from consensus_dask.options.methods import COMBINE_METHODS, FUSE_METHODS, KINDS, CombineMethod, FuseMethod, methods_for
from consensus_dask.options.quorum import Quorum, checked_quorum

PIVOT_CRITERIA = ("maxsumdiff", "maxsumint", "minsumnoint", "mus")
PIVOT_REFERENCES = ("likeliest", "average", "single", "complete", "ward", "kmeans")
PIVOT_LAST_STEPS = ("kmeans", "mixture")
TABLE_KINDS = ("clusters", "classes")
METRICS = ("euclidean", "cosine", "correlation")
PALETTES = ("indices", "colours")
BLANKS = ("empty", "unseen")
QUEUES = ("slurm", "pbs", "sge", "lsf")
QUEUED_WORKERS = 4  # unless asked for more, few enough that any queue grants them soon
DRAWN_IMAGES = 12  # in a report, unless more are asked for: each takes time to draw, and room in the page
MAX_DRAWN_IMAGES = 500  # whose pictures one page still holds
Workers = int | Literal["auto"] | None
"""A number of workers, or "auto" for one a core where the job is large enough to make up for their start."""


class WorkerOptions(NamedTuple):
    """Where the work runs: on a number of local workers, on a scheduler that is up, or in a batch queue."""

    workers: int | None = None
    scheduler: str | None = None
    cluster: str | None = None

    @classmethod
    def of(cls, workers: Workers, scheduler: str | None, cluster: str | None) -> WorkerOptions | None:
        """Return the checked options, or None if none is given, which leaves the work to the caller's Dask client."""
        if workers is None and not scheduler and not cluster:
            return None
        number = None if workers in (None, "auto") else checked_count("workers", workers)
        if scheduler and (number or cluster):
            raise InputError("a scheduler has its own workers: give --scheduler without --workers and --cluster")
        if cluster:
            check_choice("cluster", cluster, QUEUES)
        return cls(number, scheduler, cluster)


@dataclass(frozen=True)
class Options:
    """How masks are fused. `kind` and `method` are None only while the masks have yet to settle them.

    `distinct_1_and_255` and `foreground` are found in a corpus, not given: see `model.binary_masks`. So are the
    `class_values`, as NAME=VALUE, of the classes that have names, and whether palettes are read `by_colour`.
    `class_renames` repeats the input's rules OLD=NEW for those names, and `numbers_differ` says that the files
    don't all give a class its value.
    """

    kind: str | None = None
    method: str | None = None
    prior: float | None = None
    background: int | None = 0
    ignore: int | None = None
    time_limit: float | None = None
    quorum: Quorum | None = None
    distinct_1_and_255: bool = False
    foreground: int | None = None
    radius: float | None = None
    class_values: tuple[str, ...] = ()
    class_renames: tuple[str, ...] = ()
    numbers_differ: bool = False
    palette: str | None = None
    by_colour: bool = False

    @property
    def class_names(self) -> dict[int, str]:
        """The name of each class that has one, by its value."""
        return {int(value): name for name, _, value in (each.rpartition("=") for each in self.class_values)}

    def checked(self, has_superpixels: bool = False) -> Options:
        """Return the same choices with all that they imply filled in, or raise if they contradict each other."""
        kind = self.kind
        if kind is not None and kind not in KINDS:
            raise InputError(f"kind must be {' or '.join(map(repr, KINDS))}, not {kind!r}")
        method, prior = _method_and_prior(self.method, self.prior, FUSE_METHODS)
        if method is not None:
            kind = FUSE_METHODS[method].kind
            if self.kind not in (None, kind):
                others = ", ".join(methods_for(str(self.kind)))
                raise InputError(f"the method {method!r} fuses {kind}; for {self.kind} use one of {others}")
        if has_superpixels and (kind := kind or "segments") != "segments":
            raise InputError(f"superpixels apply to segments, not to {kind}")
        if self.radius is not None and (kind := kind or "objects") != "objects":
            raise InputError(f"a radius applies to the points among objects, not to {kind}")
        if kind == "objects" and (self.background != 0 or self.ignore is not None):
            raise InputError("objects have no value for background or to ignore: give the kind segments or classes")
        if self.palette is not None:
            check_choice("palette", self.palette, PALETTES)
        background, ignore = checked_label("background", self.background), checked_label("ignore", self.ignore)
        if ignore is not None and ignore == background:
            raise InputError(f"{ignore} can't be both background and ignored: give another background, or none")
        method = method or (methods_for(kind)[0] if kind else None)
        quorum = None if self.quorum is None else checked_quorum(self.quorum)
        if quorum is not None and background is None:
            raise InputError("what falls short of a quorum becomes background, so give a background with it")
        return replace(
            self,
            kind=kind,
            method=method,
            prior=prior,
            background=background,
            ignore=ignore,
            radius=checked_radius(self.radius),
            time_limit=checked_time_limit(self.time_limit),
            quorum=quorum,
        )

    def of_kind(self, kind: str) -> Options:
        """Return the checked options for a kind that has now been decided."""
        return replace(self, kind=kind).checked()


@dataclass(frozen=True)
class CombineOptions:
    """How a table of labels is combined. `method` stays None for the default, which may depend on the table."""

    k: int | None = None
    method: str | None = None
    prior: float | None = None
    noise: int | str | None = -1
    members_in: str | None = None
    time_limit: float | None = None
    random_state: int = 0
    kind: str | None = None
    rename: tuple[str, ...] = ()

    def checked(self) -> CombineOptions:
        """Return the same choices with all that they imply filled in, or raise if they contradict each other."""
        method, prior = _method_and_prior(self.method, self.prior, COMBINE_METHODS)
        kind = self.kind or ("classes" if self.rename else None)
        rename = checked_renames(self.rename)
        if kind is not None:
            check_choice("kind", kind, TABLE_KINDS)
        if kind == "classes" and (method or self.k is not None):
            raise InputError("classes are found by a vote on their names, so give no k, method or prior with them")
        if kind != "classes" and rename:
            raise InputError("the labels of clusters have no meaning, so there is nothing to rename")
        takes_k = "optional" if method is None else COMBINE_METHODS[method].k
        if takes_k == "refused" and self.k is not None:
            raise InputError(f"{method} finds k itself, so give no k: a prior steers it, from 0 (fine) to 1 (coarse)")
        if takes_k == "needed" and self.k is None:
            raise InputError(f"{method} needs k, the number of clusters")
        if self.members_in is not None:
            check_choice("members_in", self.members_in, ("rows", "columns"))
        k = None if self.k is None else checked_count("k", self.k)
        seed = checked_count("random_state", self.random_state, 0)
        seconds = checked_time_limit(self.time_limit)
        return replace(
            self, k=k, method=method, prior=prior, time_limit=seconds, random_state=seed, kind=kind, rename=rename
        )


def _method_and_prior(
    method: str | None, prior: float | None, table: Mapping[str, FuseMethod | CombineMethod]
) -> tuple[str | None, float | None]:
    """Check a method's name and a prior. A prior without a method implies the first method that has one."""
    if method is not None:
        check_choice("method", method, table)
    if prior is None:
        return method, None
    prior = checked_prior(prior)
    with_prior = [name for name, row in table.items() if row.has_prior]
    if method not in (None, *with_prior):
        raise InputError(f"only the method {' and '.join(map(repr, with_prior))} has a prior; {method!r} has none")
    return method or with_prior[0], prior
