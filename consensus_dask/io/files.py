"""Files by path or fsspec URL."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fsspec.core import url_to_fs

from consensus_dask.errors import InputError

PARTIAL = ".partial"  # the suffix of a file that is still being written; Zarr uses the same


@contextmanager
def blaming(url: str) -> Iterator[None]:
    """Put the file's name before what is wrong with its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{url}: {error}") from error


@contextmanager
def reading(url: str) -> Iterator[None]:
    """The same round a library's reader, which a damaged file can make raise anything."""
    with blaming(url):
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"it can't be read: {error or type(error).__name__}") from error


def absolute(path: str | os.PathLike[str]) -> str:
    """The path in the form that means the same on every worker."""
    text = os.fspath(path).removeprefix("file://")
    if "://" not in text:
        return Path(os.path.abspath(Path(text).expanduser())).as_posix()  # noqa: PTH100 - links must stay as they are
    if urlsplit(text).password:
        raise InputError("a URL must not hold a password, since it is recorded in the store: use the environment")
    return text.rstrip("/")


def system(url: str) -> Any:
    return url_to_fs(url if "://" in url else "/")[0]


def children(url: str) -> list[str]:
    """The names in a folder, sorted. What is not a folder has none."""
    try:
        if "://" not in url:
            return sorted(os.listdir(url or "/"))  # noqa: PTH208 - many times quicker than pathlib or fsspec
        files, path = url_to_fs(url)
        entries = {entry.rstrip("/") for entry in files.ls(path, detail=False, refresh=True)} - {path.rstrip("/")}
        return sorted(entry.rpartition("/")[2] for entry in entries)
    except (FileNotFoundError, NotADirectoryError):
        return []


def within(url: str) -> list[str]:
    """The relative paths of all files in a folder and below it."""
    files, folder = url_to_fs(url) if "://" in url else (system(url), url)
    return [path.removeprefix(f"{folder}/") for path in files.find(folder)]


def read(url: str) -> bytes:
    return bytes(system(url).cat_file(url)) if "://" in url else Path(url).read_bytes()


def write(url: str, content: bytes) -> None:
    """All or nothing: a reader sees the old file or the new one, whenever the writer dies."""
    if "://" in url:
        system(url).pipe_file(url, content)
        return
    partial = Path(f"{url}.{uuid.uuid4().hex}{PARTIAL}")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        partial.write_bytes(content)
        partial.replace(url)
    finally:
        partial.unlink(missing_ok=True)


def remove(url: str) -> None:
    """Remove a file or a folder, if it is there."""
    if (files := system(url)).exists(url):
        files.rm(url, recursive=True)


def digest(urls: list[str], about: Any = None) -> str:
    """A text that changes when any of the files does, or `about`."""
    try:
        signatures = [_signature(url) for url in urls]
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{error.filename or error} can't be read: {error.strerror or 'not found'}") from error
    return hashlib.sha256(json.dumps([about, signatures]).encode()).hexdigest()[:32]


def _signature(url: str) -> list[str]:
    """What changes when a file, or any file in a folder, does."""
    files = system(url)
    info = files.info(os.path.realpath(url) if "://" not in url else url)
    infos = files.find(info["name"], detail=True).values() if info["type"] == "directory" else [info]
    marks = [("name", "size", "ETag") if "ETag" in info else ("name", "size", "mtime", "created") for info in infos]
    return [str(info.get(mark)) for info, chosen in zip(infos, marks, strict=True) for mark in chosen]
