"""Images' names as names of files and folders."""

import os
import re

from consensus_dask.io.stamps import checksum

MAX_NAME_BYTES = 255  # the limit of ext4, APFS, NTFS and most others
DEVICE = r"(?i:(?=(?:con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(?:\.|/|$)).)"  # the first letter of what Windows reserves
# What a path, Zarr or some file system would read as more than text.
UNSAFE_IN_A_STORE = re.compile(rf"[^\w .+-]|^[._ ]|[. ]$|\.(?=json$)|^{DEVICE}")
# An exported mask keeps its image's name wherever it can, so only what would leave the folder or is no name is encoded.
UNSAFE_IN_AN_EXPORT = re.compile(
    r"[\x00-\x1f\\]|(?<![^/])(\.\.?(?![^/])|/)|/$" + (rf'|[<>:"|?*]|[. ](?=/)|(?<![^/]){DEVICE}' * (os.name == "nt"))
)


def percent_encoded(name: str, unsafe: re.Pattern[str]) -> str:
    """Return `name` with every match of the regular expression `unsafe` written as %xx escapes, as in a URL."""
    return unsafe.sub(lambda match: "%" + _as_bytes(match[0]).hex("%"), name)


def shortened(name: str, suffix: str = "") -> str:
    """Return `name + suffix` as a file name. If it is too long for a file system, a digest replaces the name's end."""
    if len(_as_bytes(name + suffix)) <= MAX_NAME_BYTES:
        return name + suffix
    ending = f"~{checksum(_as_bytes(name))}{suffix}"
    return _as_bytes(name)[: MAX_NAME_BYTES - len(ending)].decode(errors="ignore") + ending


def store_key(name: str) -> str:
    """Return the name of the Zarr group that holds an image's results: its name, escaped to be valid on any system.

    >>> [store_key(name) for name in ("field 1", "a:b", "CON", "x.")]
    ['field 1', 'a%3ab', '%43ON', 'x%2e']
    """
    return shortened(percent_encoded(name, UNSAFE_IN_A_STORE))


def export_path(name: str, suffix: str) -> str:
    """Return the relative path for an exported mask: the image's `name`, escaped where unsafe, and then `suffix`.

    A slash in the name makes a folder.
    """
    *folders, last = percent_encoded(name, UNSAFE_IN_AN_EXPORT).split("/")
    return "/".join([*map(shortened, folders), shortened(last, suffix)])


def _as_bytes(text: str) -> bytes:
    """Return text as UTF-8 bytes, restoring the raw bytes of a file name that is not valid Unicode."""
    return text.encode(errors="surrogateescape")
