"""The store's header, records and index: their types, and the one place where they are parsed and encoded.

Each is the attribute `consensus_dask` of a Zarr group. From format 2 on it holds a checksum of itself. Fields that
default to None are those that format 1 lacks.

Five digests tie a result to what it was made from:

- a *checksum* is of one stored file;
- a *stamp* is of the content of an image's inputs, and a *signature* of their sizes and times, which is cheaper;
- a *recipe* is of the code and the options;
- a result's *identity* is of its stamp, recipe and checksums. An export notes it, to see when a file is out of date;
- a *seal* is of a signature and an identity. While it holds, a resume need read neither inputs nor arrays.
"""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from consensus_dask.errors import InputError
from consensus_dask.io.corpus.images import ClassFile, Image, Inputs, MaskFile
from consensus_dask.io.shapes.source import ImageEntry
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.io.stamps import Checksums, digest
from consensus_dask.io.zarr_arrays import group_metadata
from consensus_dask.options import Options
from consensus_dask.segmentation.legend import Segment
from consensus_dask.segmentation.scores.experts import Counts

FORMAT = 2
ATTRIBUTE = "consensus_dask"
NO_SEAL = ""
STORED_NAMES = {"distinct_1_and_255": "whites_apart"}  # options whose key in the header differs from their name
# The header's keys of the options that a run works out from its inputs, and that a user does not set.
FOUND_OPTIONS = ("whites_apart", "foreground", "class_values", "class_renames", "numbers_differ", "by_colour")
Settings = dict[str, str | bool | int | float | list[str] | None]
"""Options or inputs by name, as JSON holds them."""


class Unreadable(Exception):
    """A `zarr.json` holds no whole document of ours. The message says how it falls short."""


class Cleared(Struct):
    """The header of a store whose results are being removed, or have been."""

    format: int = FORMAT


class CorpusHeader(Struct, kw_only=True):
    """What a `fuse` run was given, and how far it came. `recipe` is a digest of the code and the options.

    With `slots`, the experts' names, such as "reading1", do not stand for the same people from image to image.
    """

    format: int = FORMAT
    job: Literal["fuse"] = "fuse"
    version: str
    recipe: str | None = None
    inputs: Inputs
    options: Settings
    reason: str
    slots: bool
    images: int
    left_out: list[str]
    finished: bool = False

    @property
    def source(self) -> str:
        """The pattern, file or folder that the masks were found in."""
        return self.inputs.source

    @property
    def fuse_options(self) -> Options:
        """The options that the corpus was fused with, but for the time limit."""
        renamed = {name: self.options[key] for name, key in STORED_NAMES.items() if key in self.options}
        return msgspec.convert(self.options | renamed | {"time_limit": None}, Options)


class Catalogue(Struct):
    """What a corpus of objects has besides its parts, whose names `parts` lists in order.

    `not_fused` counts the things that were left out, by sort. `failures` has the images that are in no part, and
    `failed_urls` their files.
    """

    parts: list[str]
    vocabulary: Vocabulary
    not_fused: dict[str, int]
    failures: dict[str, str]
    failed_urls: list[str]


class Index(Struct):
    """The images of a corpus and the names of its experts, with a spare copy of the header.

    An image's seal ties its inputs' signature to its record. It is NO_SEAL if the image failed, or is being redone.
    A corpus of objects has a `catalogue` in place of seals.
    """

    header: CorpusHeader
    seals: dict[str, str]
    experts: list[str]
    catalogue: Catalogue | None = None


class StoredMask(Struct):
    """An input file, and the expert whose mask it holds."""

    expert: str | None
    url: str


class ImageInputs(Struct, kw_only=True):
    """The part of a record that says which files an image has."""

    name: str
    masks: list[StoredMask]
    superpixels: str | None
    photo: str | None
    correction: str | None = None
    class_files: list[ClassFile] = []
    correction_names: tuple[str, ...] = ()

    @property
    def image(self) -> Image:
        """The name and the input files of this image, as an `Image`, from which its masks can be read again."""
        masks = tuple(MaskFile(mask.expert, mask.url) for mask in self.masks)
        return Image(
            self.name,
            masks,
            self.superpixels,
            self.photo,
            correction=self.correction,
            class_files=tuple(self.class_files),
            correction_names=self.correction_names,
        )


class Record(ImageInputs, kw_only=True):
    """A finished image. `ome` is the group's attribute of that name, which stands beside ours.

    `n_layers` is 0 unless its classes overlap.
    """

    stamp: str
    recipe: str | None = None
    files: Checksums | None = None
    dtype: str
    affine: list[list[float]] | None
    experts: list[str | int]
    scores: dict[str, list[float | None]]
    classes: list[int] | None
    counts: Counts | None = None
    legend: list[Segment] = []
    n_layers: int = 0
    dispute: float | None
    optimal: bool
    gap: float | None
    converged: bool
    ome: dict[str, Any]

    @property
    def identity(self) -> str:
        """A digest that is the same only for the same result of the same inputs."""
        return digest(self.stamp, self.recipe, self.files)


class FailedRecord(ImageInputs, kw_only=True):
    """An image that failed. `earlier` is its last result, whose arrays are still in the group."""

    error: str
    earlier: Record | None = None


class PartRecord(Struct, kw_only=True):
    """Some consecutive images of a corpus of objects. The part's arrays refer to these lists by index."""

    entries: list[ImageEntry]
    experts: list[str]
    urls: list[str]
    photos: list[str | None]
    classes: list[str]
    attributes: list[str]
    failures: dict[str, str]
    files: Checksums


class StoredTable(Struct):
    """A table of numbers, as pandas writes it with `orient='split'`."""

    index: list[str | int | float | None]
    columns: list[str]
    data: list[list[float | None]]


class ClusteringResult(Struct):
    """What a clustering has besides its arrays."""

    method: str
    gap: float | None
    converged: bool
    experts: StoredTable
    id_name: str | None
    by_k: StoredTable | None = None
    has_structure: bool = True
    names: list[str] | None = None
    classes: list[str] | None = None
    total_confidence: float | None = None


class ClusteringHeader(Struct, kw_only=True):
    """What a `combine` or `cluster` run was given. Once it has finished, this is also the record of its result."""

    format: int = FORMAT
    job: Literal["combine", "cluster"]
    version: str
    recipe: str | None = None
    inputs: Settings
    options: Settings
    stamp: str
    result: ClusteringResult | None = None
    files: Checksums | None = None
    finished: bool = False

    @property
    def source(self) -> str:
        """The file that the table was read from."""
        return str(self.inputs["source"])


Header = CorpusHeader | ClusteringHeader
Document = Cleared | Header | Index | Record | FailedRecord | PartRecord
ROOT_TYPES: tuple[type[Header | Cleared], ...] = (CorpusHeader, ClusteringHeader, Cleared)
RECORD_TYPES: tuple[type[Record | FailedRecord], ...] = (Record, FailedRecord)
RESULT_TYPES: tuple[type[Record | ClusteringHeader], ...] = (Record, ClusteringHeader)
# A document has the type of the first of these keys that it contains.
TYPE_BY_KEY: dict[str, type[Document]] = {
    "seals": Index,
    "entries": PartRecord,
    "error": FailedRecord,
    "name": Record,
    "slots": CorpusHeader,
    "job": ClusteringHeader,
    "format": Cleared,
}


def as_settings(values: object) -> Settings:
    """Return a dataclass or mapping as it will be read back. A time limit is text, since it may be infinite."""
    settings: Settings = json.loads(json.dumps(msgspec.to_builtins(values)))
    return {
        STORED_NAMES.get(name, name): str(value) if name == "time_limit" and value else value
        for name, value in settings.items()
    }


def encode(document: Document) -> bytes:
    """Return the `zarr.json` of the group that holds a document."""
    ours = msgspec.to_builtins(document)
    beside = {"ome": ours.pop("ome")} if isinstance(document, Record) else {}
    return group_metadata({ATTRIBUTE: ours | {"checksum": digest(ours, beside)}} | beside)


def parse[Wanted: Document](content: bytes | None, *wanted: type[Wanted]) -> Wanted:
    """Return the document in a group's `zarr.json`. Raise `Unreadable` unless it is whole and of a wanted type."""
    if content is None:
        raise Unreadable("is missing")
    try:
        group = json.loads(content)
        ours = dict(group["attributes"][ATTRIBUTE])
        beside = {"ome": group["attributes"]["ome"]} if "stamp" in ours and "name" in ours else {}
        is_later = ours.get("format", FORMAT) > FORMAT
        is_whole = (group["zarr_format"], group["node_type"]) == (3, "group") and (
            ours.pop("checksum") == digest(ours, beside) if "checksum" in ours else _is_format_1(ours)
        )
        kind = next(kind for key, kind in TYPE_BY_KEY.items() if key in ours)
        if is_whole and kind in wanted and not is_later:
            document: Wanted = msgspec.convert(ours | beside, kind)
            return document
    except ValueError, KeyError, TypeError, StopIteration, RecursionError, msgspec.ValidationError:
        raise Unreadable("can't be parsed" if content else "is empty") from None
    if is_later:
        raise InputError(f"the store has format {ours['format']}, which needs a later consensus-dask")
    raise Unreadable("differs from what was written")


def parse_if_whole[Wanted: Document](content: bytes | None, *wanted: type[Wanted]) -> Wanted | None:
    """Return the document in a group's `zarr.json`, or None where `parse` would raise `Unreadable`."""
    try:
        return parse(content, *wanted)
    except Unreadable:
        return None


def _is_format_1(ours: dict[str, object]) -> bool:
    """Tell whether a document without a checksum is of format 1, and not a later one that has lost it."""
    return ours.get("format", 1) == 1 and ours.keys().isdisjoint(("recipe", "earlier", "seals"))
