"""The store's layout, and the order of writes that lets a run die at any moment. docs/store.md describes both."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from typing import Any

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.lease import LOCK, PULSE
from consensus_dask.io.urls import system

FORMAT = 1
OURS = "consensus_dask"  # the attribute under which a group holds our header or record
UNSAFE = re.compile(r"[^\w .+-]|^[._ ]|[. ]$|\.(?=json$)")
RECORDS_AT_ONCE = 512
HALF_WRITTEN = re.compile(rf"zarr\.json\.\w+{re.escape(files.PARTIAL)}")
PARTS = ("images", "labels", "confidence", "ids", "clusters", "sample", "coassociation")
ELSEWHERE = "Choose another output, or replace its results with --overwrite."
Record = dict[str, Any]


def recorded(job: str, inputs: Record, options: Record) -> Record:
    """The start of a header, as it will be read back. A time limit is text, since it may be infinite."""
    options = {name: value and str(value) if name == "time_limit" else value for name, value in options.items()}
    header = {"job": job, "version": version("consensus-dask"), "inputs": inputs, "options": options}
    return dict(json.loads(json.dumps(header)))


@dataclass(frozen=True)
class Store:
    url: str

    def header(self) -> Record | None:
        """What the run was given, or None where the path is not a store of ours."""
        header = _read(self.url)
        if header is not None and header["format"] > FORMAT:
            raise InputError(f"{self.url} has format {header['format']}, which needs a later consensus-dask")
        return header

    def begun(self) -> Record:
        """The header, for one who wants to read results."""
        header = self.header()
        if header is None:
            exists = system(self.url).exists(self.url)
            raise InputError(f"{self.url} {'is not a store that consensus-dask wrote' if exists else 'does not exist'}")
        if "options" not in header:
            raise InputError(f"{self.url} holds no results: a run was stopped as it began, so start it again")
        return header

    def claim(self, job: str, overwrite: bool) -> Record | None:
        """Check that a job may write here, and return the header of the run that it continues, if any."""
        header = self.header()
        # A run that died at once leaves only its first write.
        litter = all(
            HALF_WRITTEN.fullmatch(name) or name.startswith((LOCK, PULSE)) for name in files.children(self.url)
        )
        if header is None and (not litter or system(self.url).isfile(self.url)):
            raise InputError(f"{self.url} exists and is not a consensus-dask store, so it is left as it is")
        if header is None or "options" not in header or overwrite:
            return None
        if header["job"] != job:
            raise InputError(f"{self.url} holds the results of {header['job']}, not of {job}. {ELSEWHERE}")
        return header

    def kept_apart(self, url: str) -> str:
        """An input, once it is sure that replacing the results would not remove it."""
        if f"{url}/".startswith(f"{self.url}/"):
            raise InputError(f"the input {url} lies inside the store {self.url}: choose another output")
        return url

    def check_same(self, before: Record | None, now: Record, apart_from: Collection[str] = ()) -> None:
        old, new = ((header or now)["inputs"] | (header or now)["options"] for header in (before, now))
        names = [name for name in new if name not in apart_from and new[name] != old.get(name, new[name])]
        if changes := [f"{name} {old[name]!r}, not {new[name]!r}" for name in names]:
            raise InputError(f"{self.url} was made with {'; '.join(changes)}. {ELSEWHERE}")

    def begin(self, header: Record, fresh: bool) -> None:
        """Write the header. A fresh start first removes the results, while the header says that there are none."""
        if fresh:
            _write(self.url, {OURS: {"format": FORMAT}})
            for part in PARTS:
                files.remove(f"{self.url}/{part}")
        if header["job"] == "fuse":
            _write(f"{self.url}/images", {})
        _write(self.url, {OURS: {"format": FORMAT, **header}})
        for folder in (self.url, f"{self.url}/images"):
            for name in filter(HALF_WRITTEN.fullmatch, files.children(folder)):
                files.remove(f"{folder}/{name}")

    def folder(self, name: str) -> str:
        """An image's group. What a path or Zarr would read as more than text is percent-encoded."""
        return f"{self.url}/images/" + UNSAFE.sub(lambda c: "%" + c[0].encode(errors="surrogateescape").hex("%"), name)

    def record(self, name: str) -> Record | None:
        """An image's record. It is written last, so an image that has one is whole."""
        return _read(self.folder(name))

    def finished(self, name: str, stamp: str) -> Record | None:
        """An image's record, if it is of these very inputs."""
        return record if (record := self.record(name)) and record.get("stamp") == stamp else None

    def records(self, apart_from: Iterable[str] = ()) -> Iterator[Record]:
        """Those of all images but the named ones."""
        keys = dict.fromkeys(files.children(f"{self.url}/images"))
        for name in apart_from:
            keys.pop(self.folder(name).rpartition("/")[2], None)
        waiting = iter(keys)
        while some := [f"{self.url}/images/{key}/zarr.json" for key in islice(waiting, RECORDS_AT_ONCE)]:
            yield from filter(None, map(_parsed, files.read_all(some)))

    def reopen(self, name: str, keep: Collection[str] = ()) -> None:
        """Remove an image's record and then its files.

        Those about to be written again are kept: a twin of this task may commit them at any moment.
        """
        folder = self.folder(name)
        for key in sorted(set(files.within(folder)) - set(keep), key="zarr.json".__ne__):
            files.remove(f"{folder}/{key}")

    def commit(self, record: Record, contents: dict[str, bytes], ome: Record | None = None) -> None:
        """Write an image's files and then its record."""
        folder = self.folder(record["name"])
        files.write_all({f"{folder}/{key}": content for key, content in contents.items()})
        _write(folder, {OURS: record} | ({"ome": ome} if ome else {}))


def _read(group: str) -> Record | None:
    return _parsed(*files.read_all([f"{group}/zarr.json"]))


def _parsed(content: bytes | None) -> Record | None:
    try:
        record: Record = json.loads(content or "")["attributes"][OURS]
    except (ValueError, KeyError, TypeError):
        return None
    return record


def _write(group: str, attributes: Record) -> None:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    files.write(f"{group}/zarr.json", json.dumps(metadata, allow_nan=False).encode())
