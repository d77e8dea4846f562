"""Files by path or fsspec URL. Local ones go through `os`, since pathlib or fsspec would double a small file's cost."""

import glob
import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec

from consensus_dask.errors import InputError, Stopped
from consensus_dask.io.urls import is_outage, settings, system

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
            if is_outage(error):
                raise Stopped(f"{url} can't be read now: {error}") from error
            raise InputError(f"it can't be read: {error or type(error).__name__}") from error


def children(url: str) -> list[str]:
    """The names in a folder, sorted. What is not a folder has none."""
    try:
        if "://" not in url:
            return sorted(os.listdir(url or "/"))
        entries = {entry.rstrip("/") for entry in system(url).ls(url, detail=False)} - {_path(url).rstrip("/")}
        return sorted(entry.rpartition("/")[2] for entry in entries)
    except (FileNotFoundError, NotADirectoryError):
        return []


def within(url: str) -> list[str]:
    """The relative paths of all files in a folder and below it."""
    return [path.removeprefix(f"{_path(url)}/") for path in system(url).find(url)]


def _path(url: str) -> str:
    return str(fsspec.core.strip_protocol(url))


def opened(url: str, mode: str = "rb", **options: Any) -> Any:
    """A stream, unpacked if the name says so. Unlike in `fsspec.open`, brackets in the name are only text."""
    compression = fsspec.utils.infer_compression(url)
    return fsspec.open(url, mode, compression, expand=False, **options, **settings(url))


def read(url: str) -> bytes:
    if "://" in url:
        return bytes(system(url).cat_file(url))
    with open(url, "rb", buffering=0) as stream:
        return stream.read()


def read_all(urls: list[str]) -> list[bytes | None]:
    """None for a file that is not there. An object store gets the requests side by side."""
    if urls and "://" in urls[0]:
        contents = system(urls[0]).cat_ranges(urls, None, None, on_error="return")
        if errors := [e for e in contents if isinstance(e, Exception) and not isinstance(e, FileNotFoundError)]:
            raise errors[0]
        return [None if isinstance(content, Exception) else content for content in contents]
    return list(map(_read_if_there, urls))


def _read_if_there(path: str) -> bytes | None:
    try:
        return read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def write(url: str, content: bytes) -> None:
    """All or nothing: a reader sees the old file or the new one, whenever the writer dies."""
    if "://" in url:
        system(url).pipe_file(url, content)
        return
    partial = f"{url}.{uuid.uuid4().hex}{PARTIAL}"
    try:
        os.makedirs(url.rpartition("/")[0] or "/", exist_ok=True)
        with open(partial, "wb") as stream:
            stream.write(content)
        try:
            os.replace(partial, url)
        except FileNotFoundError:  # a twin of this task took it for a dead one's litter
            write(url, content)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError):
            raise Stopped(f"{url} can't be written: {error.strerror or error}") from error
        raise


def write_all(contents: dict[str, bytes]) -> None:
    """In any order. An object store gets the requests side by side."""
    if "://" in (first := next(iter(contents), "")):
        system(first).pipe(contents)
        return
    for url, content in contents.items():
        write(url, content)


def create(url: str, content: bytes) -> bool:
    """Write a file unless it exists, and say whether it was written."""
    if "://" not in url:
        Path(url).parent.mkdir(parents=True, exist_ok=True)
    try:
        if "://" in url:
            system(url).pipe_file(url, content, mode="create")
        else:
            with Path(url).open("xb") as stream:
                stream.write(content)
    except OSError as error:  # each S3 server words its refusal in its own way
        if isinstance(error, FileExistsError) or system(url).exists(url):
            return False
        raise Stopped(f"{url} can't be written: {error.strerror or error}") from error
    return True


def remove(url: str) -> None:
    """Remove a file or a folder, if it is there. fsspec's own `rm` would read brackets in the name as a pattern."""
    files = system(url)
    with suppress(FileNotFoundError):
        if "://" not in url or not glob.has_magic(url):
            files.rm(url, recursive=True)
            return
        for path in files.find(url):
            files.rm_file(path)


def digest(urls: list[str], about: Any = None) -> str:
    """A text that changes when any of the files does, or `about`."""
    try:
        signatures = [_signature(url) for url in urls]
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{error.filename or error} can't be read: {error.strerror or 'not found'}") from error
    return hashlib.sha256(json.dumps([about, signatures]).encode()).hexdigest()[:32]


def _signature(url: str) -> list[Any]:
    """What changes when a file, or any file in a folder, does."""
    if "://" not in url and not stat.S_ISDIR((status := os.stat(url)).st_mode):
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    files = system(url)
    info = files.info(os.path.realpath(url) if "://" not in url else url)
    infos = files.find(info["name"], detail=True).values() if info["type"] == "directory" else [info]
    marks = [("name", "size", "ETag") if "ETag" in info else ("name", "size", "mtime", "created") for info in infos]
    return [str(info.get(mark)) for info, chosen in zip(infos, marks, strict=True) for mark in chosen]
