"""Paths and fsspec URLs: their one spelling, their file system, and the errors that mean the storage is at fault."""

import errno
import os
import re
import reprlib
from pathlib import Path
from typing import Any

import fsspec
from fsspec.core import url_to_fs

from consensus_dask.errors import InputError, Stopped, from_extra

Pathlike = str | os.PathLike[str]
SECRET = re.compile(r"://[^/@:]*:(?!\d+/)[^@]*@|https?://[^/]*@|\?.*=")
STORAGE_ERRNOS = {
    *(errno.EIO, errno.EBUSY, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EROFS),
    *(errno.ENOTCONN, errno.ENODEV, errno.EHOSTDOWN, errno.EHOSTUNREACH),  # what a lost network mount answers
    121,  # what s3fs gives for a server's error
}
STORAGE_CLIENTS = ("aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google", "paramiko", "requests")
S3_ATTEMPTS = 9  # botocore's random wait doubles after each, so they last about two minutes
_reached: set[str] = set()


def is_remote(url: str) -> bool:
    """Tell whether a path is a URL, and not one on a local disk."""
    return "://" in url


def absolute(path: Pathlike) -> str:
    """Return a local path as an absolute one, or a URL without its final slash, to mean the same on every worker.

    Raise `InputError` for a URL that holds a password or a token, that is chained with `::`, or whose storage can't be
    reached.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"a path or URL is needed here, not {reprlib.repr(path)}")
    text = re.sub(r"^file://(localhost(?=/))?", "", os.fspath(path))
    if not is_remote(text):
        return Path(os.path.abspath(Path(text).expanduser())).as_posix()  # links must stay as they are
    if SECRET.search(text):
        raise InputError("a URL must not hold a password or a token, since the store records it: use the environment")
    if "::" in text:
        raise InputError("chained URLs, with ::, are not supported: give the storage's own URL, or unpack the archive")
    if (root := "/".join(text.split("/")[:3])) not in _reached:
        _check_reachable(root, text)
        _reached.add(root)
    return text.rstrip("/")


def _check_reachable(root: str, url: str) -> None:
    """Raise InputError unless the storage at `root`, such as s3://bucket, answers and accepts the user's credentials.

    `url` is the path that the user gave within it. The request is hardly retried, so a wrong address or key shows at
    once.
    """
    if is_s3 := url.startswith("s3://"):
        from_extra("s3", "s3fs", "S3 URLs")
    try:
        storage, bucket = url_to_fs(root, **storage_options(url, attempts=2))
        try:
            if is_s3:
                storage.call_s3("head_bucket", Bucket=bucket)
        except PermissionError:  # the keys may be good for a folder, though not for the whole bucket
            storage.exists(re.sub(r"/[^/]*[{*].*", "", url))
    except FileNotFoundError:
        raise InputError(f"there is no bucket {root}") from None
    except PermissionError as error:
        raise InputError(f"{url} refuses these credentials: {error}") from error
    except Exception as error:
        raise InputError(f"{root} can't be reached: {error}") from error


def storage_options(url: str, attempts: int = S3_ATTEMPTS) -> dict[str, Any]:
    """Return the keyword arguments with which fsspec should open a URL. For a local path there are none.

    Listings are not cached, since other processes write too. A request to S3 is tried up to `attempts` times, unless
    the user has configured retries.
    """
    if not url.startswith("s3://"):
        return {"use_listings_cache": False} if is_remote(url) else {}
    # The standard mode shares a budget of about 35 retries among all requests, which an outage uses up in a second.
    retries = {"retries": {"mode": "legacy", "total_max_attempts": attempts}}
    configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    client = configured if "AWS_MAX_ATTEMPTS" in os.environ else retries | configured
    # A higher concurrency costs an extra request for each read.
    return {"use_listings_cache": False, "config_kwargs": client, "max_concurrency": 1}


def filesystem(url: str) -> Any:
    """Return the fsspec file system that holds a path or URL."""
    return url_to_fs(url, **storage_options(url))[0] if is_remote(url) else fsspec.filesystem("file")


def is_storage_trouble(error: BaseException | None) -> bool:
    """Tell whether an error is the storage's fault, as opposed to a file that is absent or has bad content."""
    if error is None or isinstance(error, FileNotFoundError):
        return False
    return (
        isinstance(error, Stopped | PermissionError | ConnectionError | TimeoutError)
        or type(error).__module__.partition(".")[0] in STORAGE_CLIENTS
        or getattr(error, "errno", None) in STORAGE_ERRNOS
        or is_storage_trouble(error.__cause__)
    )
