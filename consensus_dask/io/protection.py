"""Telling whether one path is, holds or lies in another, however the two are spelled."""

import os
from collections.abc import Hashable, Iterable

from consensus_dask.io.files import bare_path
from consensus_dask.io.urls import is_remote


class ProtectedPaths:
    """A set of paths that must not be written to, such as a run's inputs, against which output paths are tested.

    Local paths are compared by device and inode, so links, letter case and second mounts of one disk change nothing.
    """

    def __init__(self, urls: Iterable[str]) -> None:
        self._folders: dict[str, tuple[Hashable, frozenset[Hashable]]] = {}
        self._protected: dict[Hashable, str] = {}
        self._holders: dict[Hashable, str] = {}
        for url in urls:
            identity, ancestors = self._locate(url)
            self._protected[identity] = url
            self._holders.update(dict.fromkeys(ancestors, url))

    def containing(self, url: str) -> str | None:
        """Return a protected path that is `url` itself or a folder above it, or None if there is none."""
        identity, ancestors = self._locate(url)
        return self._first_protected(identity, *ancestors)

    def touched_by(self, url: str) -> str | None:
        """Return a protected path that writing to `url` could harm, or None: `url` itself, or one above or below it."""
        identity, ancestors = self._locate(url)
        return self._first_protected(identity, *ancestors) or self._holders.get(identity)

    def _first_protected(self, *identities: Hashable) -> str | None:
        return next((self._protected[each] for each in identities if each in self._protected), None)

    def _locate(self, url: str) -> tuple[Hashable, frozenset[Hashable]]:
        """Return a key that identifies a path however it is spelled, and the keys of all the folders above it.

        The key is the device and inode for a local path that exists, the parent's key and the name for one that does
        not, and the URL without its protocol for a remote one. For a symbolic link, the folders above its target count
        too.
        """
        path = f"://{bare_path(url)}" if is_remote(url) and not url.startswith("://") else url
        folder, _, name = path.rpartition("/")
        if not name:
            return path, frozenset()
        if folder not in self._folders:
            identity, ancestors = self._locate(folder) if folder != ":/" else (folder, frozenset())
            self._folders[folder] = identity, ancestors | {identity}
        parent, ancestors = self._folders[folder]
        if is_remote(path):
            return path, ancestors
        if os.path.islink(path) and not os.path.islink(target := os.path.realpath(path)):
            identity, beyond = self._locate(target)
            return identity, ancestors | beyond
        try:
            status = os.stat(path)
        except OSError, ValueError:  # it is not there yet, or can't be reached
            return (parent, name), ancestors
        return ((status.st_dev, status.st_ino) if status.st_ino else (parent, name.casefold())), ancestors
