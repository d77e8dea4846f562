"""Telling whether input files have changed.

A *signature* is what the storage says of the files, such as their sizes and times. It is cheap, and it changes
whenever the content does, but also for a `chmod` or a copy. A *stamp* is a digest of the content itself.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import NamedTuple

from consensus_dask.errors import InputError, MissingInput, Stopped
from consensus_dask.io import files
from consensus_dask.io.urls import filesystem, is_remote

# A larger input is stamped by its size and time. Hashing this much takes about a second, and a run may need only a
# small part of a large file, as with a few columns of an AnnData.
MAX_HASHED_BYTES = 2**28
# How fsspec's stores name a digest of an object's content, and the time of its last change, in order of preference.
CONTENT_TAGS = ("md5hash", "crc32c", "etag", "sha", "blob_id", "digest", "content-md5", "generation")
TIME_TAGS = ("mtime", "last_modified", "lastmodified", "last-modified", "updated", "modify", "modificationtime")
Checksums = dict[str, str]
"""The checksum of each file, by its path within a folder."""


def checksum(content: bytes) -> str:
    """Return 128 bits of the content's SHA-256."""
    return hashlib.sha256(content).hexdigest()[:32]


def checksum_of_file(url: str) -> str:
    """Return the `checksum` of a file's content, which is never held whole."""
    with files.asking(url), filesystem(url).open(url) if is_remote(url) else open(url, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def digest(*values: object) -> str:
    """Return a checksum of values that JSON can hold."""
    return checksum(json.dumps(values, sort_keys=True).encode())


class FileState(NamedTuple):
    """What the storage says of one file.

    `touched` is a local file's ctime, which no program can set back. `tag` is an object store's digest of the content.
    """

    url: str
    size: int
    modified: str | None = None
    touched: int | None = None
    tag: str | None = None


class Snapshot:
    """The state of some inputs at one moment. An input is a file, or a folder such as a Zarr array."""

    def __init__(self, urls: Iterable[str]) -> None:
        self.states = {url: _states(url) for url in dict.fromkeys(urls)}

    @property
    def signature(self) -> str:
        """A digest of the files' sizes and times, which costs no reading."""
        return digest(self.states)

    @cached_property
    def stamps(self) -> dict[str, str]:
        """A digest of each input's content."""
        return {url: digest(_content(states)) for url, states in self.states.items()}

    def check_unchanged(self) -> None:
        """Raise if an input has been written to since. The `stamps` must have been taken before."""
        now = Snapshot(self.states)
        changed = [url for url in self.states if now.states[url] != self.states[url]]
        if changed and (now._without_ctimes() != self._without_ctimes() or now.stamps != self.stamps):
            raise InputError(f"{changed[0]} changed while it was being read")

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Where the inputs have changed or gone, raise that in place of whatever error it has led to."""
        try:
            yield
        except Stopped:
            raise
        except Exception:
            self.check_unchanged()
            raise

    def _without_ctimes(self) -> list[FileState]:
        """Return the files' states without the times that `chmod` changes too."""
        return [state._replace(touched=None) for states in self.states.values() for state in states]


def _states(url: str) -> list[FileState]:
    """Return the state of a file, or of every file in a folder. Raise `MissingInput` if it is not there."""
    try:
        with files.asking(url):
            return _remote_states(url) if is_remote(url) else _local_states(url)
    except FileNotFoundError:
        raise MissingInput(url) from None


def _local_states(path: str) -> list[FileState]:
    """Return the state of a local file, or of every file in a local folder."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return [state for key in files.within(path) for state in _local_states(f"{path}/{key}")]
    return [FileState(path, status.st_size, str(status.st_mtime_ns), status.st_ctime_ns)]


def _remote_states(url: str) -> list[FileState]:
    """Return the state of a remote file, or of every file in a remote folder."""
    storage = filesystem(url)
    if (info := storage.info(url))["type"] != "directory":
        return [_remote_state(url, info)]
    listed = sorted(storage.find(url, detail=True).items())
    return [_remote_state(url + path.removeprefix(files.bare_path(url)), info) for path, info in listed]


def _remote_state(url: str, info: Mapping[str, object]) -> FileState:
    """Return a file's state from what fsspec tells of it, under whichever names its store uses."""
    known = {name.lower(): str(value) for name, value in info.items() if value}
    tag, modified = (
        next((known[name] for name in names if name in known), None) for names in (CONTENT_TAGS, TIME_TAGS)
    )
    if tag is None and modified is None:  # on such a store, only the content can show a change
        tag = checksum(files.read(url))
    return FileState(url, int(known.get("size", 0)), modified, None, tag)


def _content(states: list[FileState]) -> list[tuple[str, int, str | None]]:
    """Return what stands for each file's content: the store's tag, a checksum, or in a large input its time."""
    small = sum(state.size for state in states) <= MAX_HASHED_BYTES
    return [(state.url, state.size, state.tag or (_hashed(state) if small else state.modified)) for state in states]


@lru_cache(256)  # a COCO file is an input of thousands of images
def _hashed(state: FileState) -> str:
    """Return the checksum of a file, which is read once for each state that it is in."""
    try:
        return checksum_of_file(state.url)
    except FileNotFoundError:
        raise MissingInput(state.url) from None
