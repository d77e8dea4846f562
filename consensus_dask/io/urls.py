"""Paths and fsspec URLs: their one form, their file system, and the errors that mean the storage is down."""

import errno
import os
import re
from pathlib import Path
from typing import Any

import fsspec
from fsspec.core import url_to_fs

from consensus_dask.errors import InputError, from_extra

SECRET = re.compile(r"://[^/@:]*:(?!\d+/)[^@]*@|https?://[^/]*@|\?.*=")
OUTAGES = {errno.EIO, errno.EBUSY, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, 121}  # s3fs gives 121 for a server's error
S3_ATTEMPTS = 20  # botocore waits up to 20 s between them, so they last about three minutes
_reached: set[str] = set()


def absolute(path: str | os.PathLike[str]) -> str:
    """The path in the form that means the same on every worker. A URL's storage must answer."""
    text = re.sub(r"^file://(localhost(?=/))?", "", os.fspath(path))
    if "://" not in text:
        return Path(os.path.abspath(Path(text).expanduser())).as_posix()  # noqa: PTH100 - links must stay as they are
    if SECRET.search(text):
        raise InputError("a URL must not hold a password or a token, since the store records it: use the environment")
    if "::" in text:
        raise InputError("chained URLs, with ::, are not supported: give the storage's own URL, or unpack the archive")
    if (root := "/".join(text.split("/")[:3])) not in _reached:
        _reach(root, text)
        _reached.add(root)
    return text.rstrip("/")


def _reach(root: str, url: str) -> None:
    """The first request is not retried for long, so that a wrong address or key shows at once."""
    if s3 := url.startswith("s3://"):
        from_extra("s3", "s3fs", "S3 URLs")
    try:
        files, bucket = url_to_fs(root, **settings(url, attempts=2))
        try:
            if s3:
                files.call_s3("head_bucket", Bucket=bucket)
        except PermissionError:  # the keys may be good for a folder, though not for the whole bucket
            files.exists(re.sub(r"/[^/]*[{*].*", "", url))
    except FileNotFoundError:
        raise InputError(f"there is no bucket {root}") from None
    except PermissionError as error:
        raise InputError(f"{url} refuses these credentials: {error}") from error
    except Exception as error:
        raise InputError(f"{root} can't be reached: {error}") from error


def settings(url: str, attempts: int = S3_ATTEMPTS) -> dict[str, Any]:
    """Listings are not cached, since others write too; and S3 is waited for, unless its user has said how long."""
    if not url.startswith("s3://"):
        return {"use_listings_cache": False} if "://" in url else {}
    patient = (
        {} if "AWS_MAX_ATTEMPTS" in os.environ else {"retries": {"mode": "standard", "total_max_attempts": attempts}}
    )
    client = patient | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    return {"use_listings_cache": False, "config_kwargs": client, "max_concurrency": 1}  # more costs a request a read


def system(url: str) -> Any:
    return url_to_fs(url, **settings(url))[0] if "://" in url else fsspec.filesystem("file")


def is_outage(error: BaseException) -> bool:
    """Whether the storage is at fault, and not one file."""
    remote = type(error).__module__.partition(".")[0] in ("botocore", "aiobotocore", "aiohttp")
    return remote or isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in OUTAGES
