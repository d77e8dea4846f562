"""Where things lie in a store, and what a path is: a store of ours, a damaged one, nothing yet, or someone else's."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from consensus_dask.errors import DamagedStore, InputError, Stopped
from consensus_dask.io import files
from consensus_dask.io.names import store_key
from consensus_dask.io.urls import Pathlike, absolute
from consensus_dask.io.zarr_arrays import METADATA
from consensus_dask.store.lock import LOCK, PULSE
from consensus_dask.store.schema import (
    RECORD_TYPES,
    ROOT_TYPES,
    Cleared,
    ClusteringHeader,
    Header,
    Index,
    PartRecord,
    Unreadable,
    encode,
    parse,
    parse_if_whole,
)

STAGED = ".staged"  # the folder of results that wait to replace earlier ones
DAMAGED = ".damaged"  # the folder of readers' notes on damaged images
RESUMABLE = "run-"  # the prefix of the folders under STAGED from which a stopped run resumes
CLUSTERING_PARTS = (
    *("labels", "confidence", "second_best", "margin", "ids"),
    *("confusion", "model", "sample", "coassociation", "clusters"),  # in the order of removal
)
# The files that a run writes within a result. Any other is a user's, and is never removed.
OWN_FILE = re.compile(rf"(.*/)?(zarr\.json|c(/\d+)*|{files.PARTIAL.pattern})")
RECORDS_AT_ONCE = 64  # bounds the memory of reading a corpus's records, while an object store still gets many requests
REMEDY = "Run the command that made the store again: it redoes what is damaged, and keeps the rest."


class Found(NamedTuple):
    """What a run finds at its store's path. If the header `is_damaged`, `header` is its spare copy, or None."""

    header: Header | None = None
    has_results: bool = False
    is_damaged: bool = False


@dataclass(frozen=True)
class Store:
    """A store by its absolute path or URL."""

    url: str

    @classmethod
    def at(cls, path: Pathlike) -> Store:
        """Return the store at a path as a user gives it."""
        return cls(absolute(path))

    def header(self) -> Header:
        """Return the header. Raise if it is damaged, or if the path holds no results."""
        try:
            header = self._root()
        except Unreadable as flaw:
            if self._rescued().has_results:
                raise self.damage(f"{self.url}/{METADATA} {flaw}") from None
            if files.exists(f"{self.url}/{STAGED}"):
                raise InputError(f"{self.url} holds no results: its run did not finish, so start it again") from None
            what = "is not a store that consensus-dask wrote" if files.exists(self.url) else "does not exist"
            raise InputError(f"{self.url} {what}") from None
        if isinstance(header, Cleared):
            raise InputError(f"{self.url} holds no results: a run was stopped as it began, so start it again")
        return header

    def check_writable(self) -> Found:
        """Return what is at this path. Raise if that is anything but a store of ours, an empty folder or nothing."""
        with suppress(Unreadable):
            return Found() if isinstance(header := self._root(), Cleared) else Found(header, True)
        if (rescued := self._rescued()).has_results or self._is_unused():
            return rescued._replace(is_damaged=rescued.has_results)
        raise InputError(f"{self.url} exists and is not a consensus-dask store, so it is left as it is")

    def _root(self) -> Header | Cleared:
        """Parse the root's header. Raise `Unreadable` if it is missing or damaged."""
        with files.blaming(self.url):
            return parse(self.read(""), *ROOT_TYPES)

    def _rescued(self) -> Found:
        """Recognise a store whose header is lost: by the spare copy of the header, or failing that by its results."""
        if index := parse_if_whole(self.read("images"), Index):
            return Found(index.header, True)
        if spare := parse_if_whole(self.read("clusters"), ClusteringHeader):
            return Found(spare, True)
        root = self.read("")
        if root is None or root.strip().endswith(b"}"):  # only a header that was cut short or zeroed can have been ours
            return Found()
        return Found(None, self._has_records() or files.exists(f"{self.url}/clusters/stability"))

    def _is_unused(self) -> bool:
        """Tell whether the path holds at most what a run leaves that died at once."""
        return files.kind_of(self.url) != "file" and all(
            name.startswith((LOCK, PULSE, STAGED, DAMAGED))
            or files.PARTIAL.fullmatch(name)
            or (name == METADATA and not (self.read("") or b"").strip(b"\0"))
            for name in files.children(self.url)
        )

    def read(self, group: str) -> bytes | None:
        """Return the metadata of a group, which is "" for the root."""
        return files.read_if_there("/".join(filter(None, (self.url, group, METADATA))))

    def write_header(self, header: Header | Cleared) -> None:
        """Replace the root's header, and wait until it is on the disk."""
        files.write(f"{self.url}/{METADATA}", encode(header), flush=True)

    def clear(self) -> None:
        """Remove the results, while the header says that there are none. Other files in the folder stay."""
        self.write_header(Cleared())
        for part in (STAGED, DAMAGED):
            files.remove(f"{self.url}/{part}")
        for part in self.result_parts():
            remove_own_files(f"{self.url}/{part}")

    def result_parts(self) -> list[str]:
        """Return the folders of the root that hold results. A user's folder may have the name of another job's."""
        holds_clustering = any(files.exists(f"{self.url}/clusters/{name}") for name in (METADATA, "stability"))
        holds_corpus = parse_if_whole(self.read("images"), Index) is not None or self._has_records()
        return [*(["images"] if holds_corpus else []), *(CLUSTERING_PARTS if holds_clustering else [])]

    def _has_records(self) -> bool:
        """Tell whether any image's record can be read."""
        records = self.read_records(files.children(f"{self.url}/images"))
        return any(
            parse_if_whole(content, *RECORD_TYPES) or parse_if_whole(content, PartRecord) for _, content in records
        )

    def remove_partial_files(self, keep: str | None = None) -> None:
        """Remove a killed run's half-written files, and the staged folders whose names don't begin with `keep`."""
        staged = files.children(f"{self.url}/{STAGED}")
        stale = [name for name in staged if not (keep and name.startswith(keep))]
        for path in [STAGED] if stale == staged else [f"{STAGED}/{name}" for name in stale]:
            files.remove(f"{self.url}/{path}")
        for folder in (self.url, f"{self.url}/images"):
            for name in filter(files.PARTIAL.fullmatch, files.children(folder)):
                files.remove(f"{folder}/{name}")

    def image_group(self, name: str) -> str:
        """Return the path of the group that holds an image's result."""
        return f"{self.url}/images/{store_key(name)}"

    def read_records(self, keys: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
        """Yield the name of each of some images' groups with the group's metadata."""
        for some in batched(keys, RECORDS_AT_ONCE, strict=False):
            yield from zip(some, files.read_all([f"{self.url}/images/{key}/{METADATA}" for key in some]), strict=True)

    def damage(self, what: str, image: str | None = None) -> Exception:
        """Return the error to raise for a damaged file, which `what` describes.

        Damage to an `image` is also noted in the store, if that can be written to, so that the next `fuse` redoes the
        image.
        """
        if not files.children(self.url):
            return Stopped(f"{self.url} is gone, or the disk that holds it is")
        if image is not None:
            with suppress(Stopped):
                files.write(f"{self.url}/{DAMAGED}/{store_key(image)}", what.encode(errors="replace"))
        whose = "the store" if image is None else f"the stored result of the image {image}"
        return DamagedStore(f"{whose} is damaged: {what}. {REMEDY}")

    def noted_damage(self) -> set[str]:
        """Return the names of the images' groups in which readers have met damage."""
        return set(files.children(f"{self.url}/{DAMAGED}"))


def remove_own_files(folder: str, keep: Collection[str] = ()) -> None:
    """Remove the Zarr files in and below a folder, but for those to `keep`. It goes too if nothing else is in it."""
    found = files.within(folder)
    own = [key for key in found if OWN_FILE.fullmatch(key) and key not in keep]
    if len(own) == len(found) and not keep:
        files.remove(folder)
        return
    for key in own:
        files.remove_with_empty_folders(folder, key)
