"""The list that an export keeps of its own files, by which it knows what it may replace or remove.

The list is a hidden file in the export's folder. While an export runs, it also notes each file in a journal just before
it writes the file, so that whatever it has written is known to be its own, whenever it dies.
"""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from uuid import uuid4

import msgspec

from consensus_dask.errors import InputError, Stopped
from consensus_dask.io import files
from consensus_dask.io.corpus.patterns import Match, fixed_folder, folded
from consensus_dask.io.names import export_path, shortened
from consensus_dask.io.stamps import Checksums
from consensus_dask.io.urls import is_remote
from consensus_dask.options.formats import stem_of

LIST = ".consensus-dask-export"
MASKS = "masks"  # the folder of the masks or shapes, and the stem of a COCO file
LAYERS = "layers"  # the folder with a file for each class, where classes overlap
SOFT_LABELS = "soft"  # the folder of the soft labels
log = logging.getLogger(__name__)


def image_path(image: str, ending: str, infix: str = "") -> str:
    """Return where an image's mask or shapes go.

    The `infix`, such as ".ome", is not repeated if its name ends in it.
    """
    return f"{MASKS}/{export_path(stem_of(image).removesuffix(infix), infix + ending)}"


class Exported(msgspec.Struct):
    """One version of an exported file, or of a folder such as a Zarr array.

    `files` has the checksums, under "" for a single file. `result` is a digest of what it was made from, and `origins`
    has digests of the store's path and of its inputs' path. A version is `pending` until its export has ended.
    `images` names those whose masks it holds, each with a digest that an edit changes, and saving again does not.
    A file that holds only one class has its `class_name`, and one of named classes their `class_values`.
    """

    files: Checksums
    result: str
    origins: list[str]
    pending: bool = False
    images: dict[str, str] = {}
    class_name: str | None = None
    class_values: tuple[str, ...] = ()


Entries = dict[str, list[Exported]]
"""The versions that may lie at each path within the export's folder."""


@dataclass(frozen=True)
class ExportList:
    """The list of the exports into a folder; or, with `only`, of the one file in it that has that name."""

    folder: str
    only: str | None = None

    @property
    def journal(self) -> str:
        """The folder of notes on files that are about to be written."""
        return self.url.removesuffix(".json")

    @property
    def url(self) -> str:
        """The path of the list itself."""
        return f"{self.folder}/" + shortened(f".{self.only}" if self.only else "", f"{LIST}.json")

    def read(self, strict: bool = False) -> Entries:
        """Return the entries of the list and its journal. Unless `strict`, a damaged list counts as empty."""
        if (content := files.read_if_there(self.url)) is None:
            return {}
        if (entries := _parsed(content)) is None and strict:
            raise InputError(f"{self.url} is damaged, so exported masks can't be told from inputs: export again")
        entries = entries or {}
        for note in files.read_all([f"{self.journal}/{name}" for name in files.children(self.journal)]):
            for path, versions in (_parsed(note) or {}).items():
                entries.setdefault(path, []).extend(versions)
        return entries

    def is_damaged(self) -> bool:
        """Tell whether the list is there and can't be parsed."""
        content = files.read_if_there(self.url)
        return content is not None and _parsed(content) is None

    def write(self, entries: Entries) -> None:
        """Replace the list, and empty the journal."""
        files.write(self.url, _encoded(entries), flush=True)
        with suppress(Stopped):  # credentials that may not delete can still export
            files.remove(self.journal)

    def note_before_writing(self, path: str, version: Exported) -> None:
        """Note in the journal that a file is about to be written."""
        pending = msgspec.structs.replace(version, pending=True)
        files.write(f"{self.journal}/{uuid4().hex}", _encoded({path: [pending]}))


def _encoded(entries: Entries) -> bytes:
    """Return entries as JSON."""
    return json.dumps(msgspec.to_builtins(entries), sort_keys=True).encode()


def _parsed(content: bytes | None) -> Entries | None:
    """Return the entries in a list or a note, but for paths that leave the folder; or None if it is damaged."""
    try:
        entries = msgspec.convert(json.loads(content or b""), Entries)
    except ValueError, msgspec.ValidationError:
        return None
    return {path: versions for path, versions in entries.items() if {"", ".", ".."}.isdisjoint(path.split("/"))}


class ExportedFiles:
    """Looks up whether an export wrote a file in or below the folder `root`, wherever that export's list lies."""

    def __init__(self, root: str) -> None:
        self._root, self._real_root = root, root if is_remote(root) else os.path.realpath(root or "/").rstrip("/")
        self._entries_in = lru_cache(64)(self._read_entries)

    def versions_of(self, url: str) -> list[Exported]:
        """Return what exports wrote at this path, or at a folder that it lies in. Any other file has no versions."""
        parts = (self._real_root + url.removeprefix(self._root)).split("/")
        for start in range(3 if is_remote(url) else 1, len(parts)):
            if parts[start].lower().removesuffix(".json") in (MASKS, LAYERS, SOFT_LABELS):
                entries = self._entries_in("/".join(parts[:start]))
                for end in range(start + 1, len(parts) + 1):
                    if versions := entries.get(folded("/".join(parts[start:end]))):
                        return versions
        return []

    def _read_entries(self, folder: str) -> Entries:
        """Return the entries of a folder's list, by their folded paths."""
        try:
            return {folded(path): versions for path, versions in ExportList(folder).read(strict=True).items()}
        except Stopped as error:  # keys may be good only for the folder of the masks
            if not isinstance(error.__cause__, PermissionError) or folder.startswith(self._real_root):
                raise
            return {}


def without_exports(found: Iterable[Match], pattern: str) -> Iterator[Match]:
    """Leave out the masks that an export wrote, unless the pattern matches only several exports, and so means them."""
    exports = ExportedFiles(fixed_folder(pattern))
    exported, has_others = list[Match](), False
    for match in found:
        if exports.versions_of(match.url):
            exported.append(match)
        else:
            has_others = True
            yield match
    if not has_others and len({match.expert for match in exported}) > 1:
        yield from exported
    elif exported:
        message = "Files that an export wrote, such as %s, are not taken for an expert's. If they are, remove its %s."
        log.warning(message, exported[0].url, f"{LIST}.json")
