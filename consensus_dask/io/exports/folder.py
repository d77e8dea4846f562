"""Writing into an export's folder, where only what an export wrote is ever replaced or removed."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from consensus_dask.errors import Stopped
from consensus_dask.io import files
from consensus_dask.io.exports.listing import Entries, Exported, ExportList
from consensus_dask.io.stamps import Checksums, checksum, checksum_of_file
from consensus_dask.io.zarr_arrays import METADATA

EMPTY_FILE = {"": checksum(b"")}
FILE_MANAGERS_OWN = (".DS_Store", "Thumbs.db")  # which come from looking at a folder, not from editing it


class InTheWay(Enum):
    """Why a file was left as it is."""

    EDITED = "has been edited since it was exported"
    FOREIGN = "exists, and no export wrote it"


class Target(NamedTuple):
    """A path within an export's folder, the `result` to be written there, and what exports wrote there before.

    The last three fields are as in `Exported`.
    """

    listing: ExportList
    path: str
    result: str
    origins: list[str]
    earlier: list[Exported]
    images: dict[str, str]
    class_name: str | None = None
    class_values: tuple[str, ...] = ()

    @property
    def url(self) -> str:
        return f"{self.listing.folder}/{self.path}"

    def write_file(self, content: bytes) -> Exported | InTheWay:
        """Write a file here, unless one that was edited, or that no export wrote, is in the way."""
        return self._replace_with({"": checksum(content)}, lambda _: files.write(self.url, content))

    def write_pieces(self, pieces: Iterable[bytes]) -> Exported | InTheWay:
        """Write a file as `write_file` does, but hold only one piece of its content at a time."""
        with files.local_draft(self.url, pieces) as draft:
            return self._replace_with({"": checksum_of_file(draft)}, lambda _: files.publish(draft, self.url))

    def write_folder(self, write: Callable[[str], Checksums]) -> Exported | InTheWay:
        """Let `write` fill a folder beside the target, and then move its files into place, Zarr's metadata last."""
        draft = f"{self.url.rpartition('/')[0]}/{files.partial_name()}"

        def put_in_place(found: Checksums) -> None:
            files.move_all(draft, self.url, [key for key in new if not key.endswith(METADATA)])
            files.move_all(draft, self.url, [key for key in new if key.endswith(METADATA)])
            for key in found.keys() - new.keys():
                files.remove_with_empty_folders(self.url, key)

        try:
            new = write(draft)
            return self._replace_with(new, put_in_place)
        finally:
            with suppress(Stopped):  # this must not hide why the writing failed, and the next export clears up
                files.remove(draft)

    def _replace_with(self, new: Checksums, write: Callable[[Checksums], None]) -> Exported | InTheWay:
        """Have `write` replace what lies here by files with the checksums `new`, and return their entry for the list.

        `write` gets the checksums of the old files, and is not called if they are the new ones. If a person has edited
        them, or no export wrote them, they stay, and the reason is returned instead.
        """
        found = _checksums_at(self.url)
        version = Exported(new, self.result, self.origins, False, self.images, self.class_name, self.class_values)
        if found not in ({}, EMPTY_FILE, new) and not _is_as_exported(found, self.earlier):
            return InTheWay.EDITED if self.earlier else InTheWay.FOREIGN
        if found != new:
            self.listing.note_before_writing(self.path, version)
            write(found)
        return version


def _checksums_at(url: str) -> Checksums:
    """Return the checksums of a file, or of the files in a folder. What is not there has none."""
    if os.path.islink(url):
        return {"": "a link, which no export writes"}
    if (kind := files.kind_of(url)) == "directory":
        keys = [key for key in files.within(url) if key.rpartition("/")[2] not in FILE_MANAGERS_OWN]
        return {key: checksum(files.read_if_there(f"{url}/{key}") or b"") for key in keys}
    return {} if kind is None else {"": checksum_of_file(url)}


def _is_as_exported(found: Checksums, versions: list[Exported]) -> bool:
    """Tell whether files are what an export left. One that died may have left a folder between two versions."""
    if any(version.pending for version in versions):
        return all(any(version.files.get(key) == found[key] for version in versions) for key in found)
    return any(version.files == found for version in versions)


def is_edited(url: str, versions: list[Exported]) -> bool:
    """Tell whether a file or folder that exports wrote has been changed since. One that is gone or empty has not."""
    found = _checksums_at(url)
    return found not in ({}, EMPTY_FILE) and not _is_as_exported(found, versions)


def out_of_date(entries: Entries, origins: Collection[str], current: Collection[str]) -> list[str]:
    """Return the paths that were exported from this store or its inputs, and from a result that it no longer has."""
    return [
        path
        for path, versions in entries.items()
        if all(set(version.origins) & set(origins) and version.result not in current for version in versions)
    ]


def remove_exported(listing: ExportList, path: str, versions: list[Exported]) -> bool:
    """Remove what an export wrote, unless it has been edited since. Return whether it is gone."""
    found = _checksums_at(f"{listing.folder}/{path}")
    if found and not _is_as_exported(found, versions):
        return False
    if len(found) > 1:  # being killed halfway must not make the rest of the folder look edited
        listing.note_before_writing(path, versions[-1])
    files.remove_with_empty_folders(listing.folder, path)
    return True


def remove_partial_files(urls: Iterable[str]) -> None:
    """Remove the half-written files that a killed export has left in the folders of these `urls`."""
    for folder in {url.rpartition("/")[0] for url in urls}:
        for name in filter(files.PARTIAL.fullmatch, files.children(folder)):
            if name.startswith("."):
                files.remove(f"{folder}/{name}")
