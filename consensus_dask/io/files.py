"""Reading and writing files by path or fsspec URL.

One rule holds for every function here: a missing file is reported as missing, and any other refusal by the storage
(no permission, an expired token, a broken connection) raises `Stopped`. fsspec's own `exists` and `find` would report
such trouble as a missing file. Local files go through `os`, since fsspec adds much to the time that a small file takes.
"""

import errno
import glob
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from consensus_dask.errors import InputError, Stopped
from consensus_dask.io.urls import filesystem, is_remote, is_storage_trouble, storage_options

PARTIAL = re.compile(r"(zarr\.json)?\.[0-9a-f]{32}\.partial")  # the name of a file that is still being written
NO_SUCH_PATH = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
REQUESTS_AT_ONCE = 10  # as many as botocore keeps connections for


@contextmanager
def blaming(url: str) -> Iterator[None]:
    """Within this context, put `url` before the message of any plain `InputError`, so that it names the file."""
    try:
        yield
    except InputError as error:
        if type(error) is not InputError:  # a missing or damaged file has named itself
            raise
        raise InputError(f"{url}: {error}") from error


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Within this context, turn any error from parsing the file at `url` into an `InputError` that names the file.

    An error of the storage, such as a lost connection, becomes `Stopped`, which ends the whole run.
    """
    with blaming(url):
        try:
            yield
        except InputError, Stopped, MemoryError:
            raise
        except Exception as error:
            if is_storage_trouble(error):
                raise Stopped(f"{url} can't be read: {_cause(error)}") from error
            raise InputError(f"it can't be read: {str(error) or type(error).__name__}") from error


@contextmanager
def asking(url: str, action: str = "read") -> Iterator[None]:
    """Within this context, turn any error from accessing `url` into `FileNotFoundError` or `Stopped`.

    The first means that there is no such file. `Stopped` covers all else, such as a refused permission, and ends the
    run. `action` completes its message "... can't be read", as with "listed" or "written".
    """
    try:
        yield
    except FileNotFoundError, Stopped, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, NotADirectoryError) or getattr(error, "errno", None) in NO_SUCH_PATH or "\0" in url:
            raise FileNotFoundError(errno.ENOENT, _cause(error), url) from error
        if isinstance(error, IsADirectoryError) and action == "read":
            raise FileNotFoundError(errno.ENOENT, "a folder stands in its place", url) from error
        raise Stopped(f"{url} can't be {action}: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """Return an exception's message without an OS error's number and path, or its type's name if it has none."""
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


def kind_of(url: str) -> str | None:
    """Return what is at a path or URL: "file", "directory", or None if nothing is there."""
    with suppress(FileNotFoundError), asking(url):
        folder = filesystem(url).info(url)["type"] == "directory" if is_remote(url) else _is_folder(url)
        return "directory" if folder else "file"
    return None


def size_of(url: str) -> int:
    """Return the number of bytes in a file."""
    with asking(url):
        return int(filesystem(url).size(url) if is_remote(url) else os.path.getsize(url))


def _is_folder(path: str) -> bool:
    """Tell whether a local path is a folder. Unlike `os.path.isdir`, raise if it is missing or can't be examined."""
    return stat.S_ISDIR(os.stat(path).st_mode)


def exists(url: str) -> bool:
    """Tell whether a file or a folder is there."""
    return kind_of(url) is not None


def children(url: str) -> list[str]:
    """Return the sorted names of the files and folders in a folder, or an empty list if `url` is no folder."""
    with suppress(FileNotFoundError), asking(url, "listed"):
        if not is_remote(url):
            return sorted(os.listdir(url or "/"))
        entries = {entry.rstrip("/") for entry in filesystem(url).ls(url, detail=False)} - {bare_path(url)}
        return sorted(entry.rpartition("/")[2] for entry in entries)
    return []


def within(url: str) -> list[str]:
    """Return the sorted relative paths of all files in a folder and below it."""
    if not is_remote(url):
        return [key for name in children(url) for key in _local_keys(url, name)]
    with asking(url, "listed"):
        prefix = f"{bare_path(url)}/"
        return sorted(path.removeprefix(prefix) for path in filesystem(url).find(url) if path.startswith(prefix))


def _local_keys(folder: str, name: str) -> list[str]:
    """Return the paths, relative to the local `folder`, of all files at or below its entry `name`."""
    path = f"{folder}/{name}"
    return [f"{name}/{key}" for key in within(path)] if os.path.isdir(path) else [name]


def bare_path(url: str) -> str:
    """Return a URL without its protocol and any final slash, which is how fsspec's listings spell it."""
    return str(fsspec.core.strip_protocol(url)).rstrip("/")


def opened(url: str, mode: str = "rb", **options: str) -> Any:
    """Return a context manager that opens a path or URL as a file, decompressing it if its suffix is such as .gz.

    `options`, such as `encoding`, go to `fsspec.open`. Brackets and stars in the name are not read as a pattern.
    """
    compression = fsspec.utils.infer_compression(url)
    return fsspec.open(url, mode, compression, expand=False, **options, **storage_options(url))


def opened_for_ranges(url: str) -> Any:
    """Open a file of which only some stretches are wanted, so that nothing is read ahead."""
    return filesystem(url).open(url, "rb", cache_type="none") if is_remote(url) else open(url, "rb")


def read(url: str) -> bytes:
    """Return a file's content. Raise `FileNotFoundError` if it is not there."""
    with asking(url):
        if is_remote(url):
            return bytes(filesystem(url).cat_file(url))
        with open(url, "rb", buffering=0) as stream:
            return stream.read()


def read_if_there(url: str) -> bytes | None:
    """Return a file's content, or None if it is not there."""
    try:
        return read(url)
    except FileNotFoundError:
        return None


def read_all(urls: Sequence[str]) -> list[bytes | None]:
    """Return the contents of several files, in order, with None for each that is not there."""
    return map_requests(read_if_there, urls, bool(urls) and is_remote(urls[0]))


def map_requests[Answer](request: Callable[[str], Answer], names: Sequence[str], remote: bool) -> list[Answer]:
    """Return `request(name)` for each name, in order. If the storage is `remote`, the calls run in several threads."""
    if len(names) < 2 or not remote:
        return list(map(request, names))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, names))


def partial_name() -> str:
    """Return a unique name for a temporary file or folder. It starts with a dot, so no input pattern matches it."""
    return f".{uuid.uuid4().hex}.partial"


def write(url: str, content: bytes, flush: bool = False) -> None:
    """Write a file atomically: if the writer dies at any point, a reader sees either the old file or the new one.

    With `flush`, that also holds through a power cut, at the cost of waiting for the disk.
    """
    folder = url.rpartition("/")[0]
    partial = f"{folder}/{partial_name()}"
    try:
        if is_remote(url):
            filesystem(url).pipe_file(url, content)
            return
        os.makedirs(folder or "/", exist_ok=True)
        with open(partial, "wb") as stream:
            stream.write(content)
            if flush:
                stream.flush()
                os.fsync(stream.fileno())
        try:
            os.replace(partial, url)
        except FileNotFoundError:  # a second run of this task removed the partial file, taking it for a killed task's
            write(url, content, flush)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, Exception) and not isinstance(error, Stopped):
            raise Stopped(f"{url} can't be written: {_cause(error)}") from error
        raise


@contextmanager
def local_draft(url: str, pieces: Iterable[bytes]) -> Iterator[str]:
    """Write a file piece by piece to a local disk, and yield its path, for `publish` to put at `url`."""
    folder = tempfile.gettempdir() if is_remote(url) else url.rpartition("/")[0]
    draft = f"{folder}/{partial_name()}"
    try:
        with asking(url, "written"):
            os.makedirs(folder or "/", exist_ok=True)
        for piece in pieces:
            with asking(url, "written"), open(draft, "ab") as stream:
                stream.write(piece)
        yield draft
    finally:
        remove(draft)


def publish(draft: str, url: str) -> None:
    """Replace the file at `url` atomically with one from `local_draft`."""
    with asking(url, "written"):
        filesystem(url).put_file(draft, url) if is_remote(url) else os.replace(draft, url)


def write_all(folder: str, contents: Mapping[str, bytes]) -> None:
    """Write several files, in any order. `contents` maps each file's path, relative to `folder`, to its bytes."""
    map_requests(lambda key: write(f"{folder}/{key}", contents[key]), list(contents), is_remote(folder))


def create(url: str, content: bytes) -> None:
    """Write a file only if it does not exist yet, and otherwise do nothing.

    This is atomic where the storage supports exclusive creation. Elsewhere it is a check followed by a write.
    """
    if exists(url):
        return
    try:
        if is_remote(url):
            filesystem(url).pipe_file(url, content, mode="create")
        else:
            os.makedirs(url.rpartition("/")[0], exist_ok=True)
            with open(url, "xb") as stream:
                stream.write(content)
    except Exception:  # each server words "it exists" and "I can't do that" in its own way
        if not exists(url):
            write(url, content)


def move_all(source: str, target: str, keys: Sequence[str]) -> None:
    """Move the files at the relative paths `keys` from the folder `source` to `target`, replacing each atomically.

    Files that are missing are skipped. On remote storage they are copied, and the caller must remove `source`.
    """

    def move(key: str) -> None:
        """Move one file, or copy it on remote storage."""
        old, new = f"{source}/{key}", f"{target}/{key}"
        with suppress(FileNotFoundError), asking(new, "written"):
            if not is_remote(old):
                os.makedirs(new.rpartition("/")[0], exist_ok=True)
                os.replace(old, new)
                return
            try:
                filesystem(old).cp_file(old, new)
            except NotImplementedError:
                write(new, read(old))

    map_requests(move, keys, is_remote(source))


def remove(url: str) -> None:
    """Remove a file or a folder, if it is there."""
    with suppress(FileNotFoundError), asking(url, "removed"):
        if not is_remote(url):
            shutil.rmtree(url) if stat.S_ISDIR(os.lstat(url).st_mode) else os.unlink(url)
            return
        storage = filesystem(url)
        if not glob.has_magic(url):  # fsspec's `rm` would read brackets in the name as a pattern
            storage.rm(url, recursive=True)
        for path in storage.find(url):  # some stores' `rm` hides a refusal, and `rm_file` does not
            storage.rm_file(path)


def remove_with_empty_folders(root: str, path: str) -> None:
    """Remove the file or folder at the relative `path` in `root`, and then each parent below `root` that is empty."""
    remove(f"{root}/{path}")
    with suppress(OSError):
        while path := path.rpartition("/")[0]:
            os.rmdir(f"{root}/{path}")
