"""A corpus in a store: which of its records count, and the header and index that a run writes round them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import NamedTuple
from urllib.parse import unquote

from consensus_dask.errors import DamagedStore
from consensus_dask.io import files
from consensus_dask.io.names import store_key
from consensus_dask.io.zarr_arrays import METADATA
from consensus_dask.store import format1
from consensus_dask.store.drafts import Draft, staged_results
from consensus_dask.store.images import StoredImage
from consensus_dask.store.layout import DAMAGED, Store
from consensus_dask.store.schema import (
    RECORD_TYPES,
    CorpusHeader,
    FailedRecord,
    Index,
    Record,
    Unreadable,
    encode,
    parse,
    parse_if_whole,
)

RECORDS_PER_TASK = 500


class GroupName(NamedTuple):
    """The `key` of an image's Zarr group, the image's name, and whether it must have a record."""

    key: str
    name: str
    is_expected: bool


class DamagedRecord(NamedTuple):
    """An image whose record (its JSON metadata in the store) can't be read, with the error that says why."""

    name: str
    error: DamagedStore


@dataclass(frozen=True)
class StoredCorpus:
    """A reader of the results that `fuse` stored for a set of images, small enough to send with a Dask task.

    Each image has a Zarr group, whose metadata is its *record*. `staged` holds the results that an interrupted run
    wrote completely but did not move into place, by the names of their groups.
    """

    store: Store
    header: CorpusHeader
    staged: dict[str, tuple[Draft, Record]]

    @classmethod
    def open(cls, store: Store, header: CorpusHeader) -> StoredCorpus:
        """Open a store of fused masks for reading, including any complete results that an interrupted run left."""
        drafts = [] if header.finished else staged_results(store)
        staged = {store_key(record.name): (draft, record) for draft, record in drafts if isinstance(record, Record)}
        return cls(store, header, staged)

    def batches(self) -> list[list[GroupName]]:
        """Return the groups that may hold the images of the last run, as many at a time as one task should read."""
        names = self._indexed_names()
        keys = list(names)
        if self.header.format == 1 or not self.header.finished:
            keys = sorted({*names, *_image_group_names(self.store), *self.staged} - self._left_out)
        is_complete = self.header.finished and len(keys) <= self.header.images
        if is_complete and (lost := self.header.images - len(keys)):
            raise self.store.damage(f"{self.store.url}/images lacks {lost:,} of its images")
        groups = (GroupName(key, names.get(key) or unquote(key), is_complete or key in names) for key in keys)
        return list(map(list, batched(groups, RECORDS_PER_TASK, strict=False)))

    def scan(self, groups: Sequence[GroupName]) -> Iterator[Record | FailedRecord | DamagedRecord]:
        """Yield the stored metadata in one of the `batches`.

        That is a `Record` for a fused image, a `FailedRecord` for one that failed, and a `DamagedRecord` where the
        metadata can't be read. Images that an unfinished run has not reached are skipped.
        """
        contents = self.store.read_records(group.key for group in groups)
        for (key, name, is_expected), (_, content) in zip(groups, contents, strict=True):
            try:
                if record := self._parse_current_record(key, content, name if is_expected else None):
                    yield record
            except DamagedStore as error:
                yield DamagedRecord(name, error)

    def record(self, name: str) -> Record | FailedRecord | None:
        """Return the stored metadata of the image `name`: a `Record`, or a `FailedRecord` if fusing it failed.

        Return None if the store has no such image, and raise `DamagedStore` if the metadata is damaged.
        """
        if (key := self._key(name)) in self._left_out:
            return None
        content = self.store.read(f"images/{key}")
        if content is None and self.header.format == 1:
            is_expected = self.header.finished and key in _image_group_names(self.store)
        else:
            is_expected = content is not None or key in self._indexed_names()
        record = self._parse_current_record(key, content, name if is_expected else None)
        return record if record and record.name == name else None

    def image(self, name: str) -> StoredImage:
        """Return a reader for the fused result of the image `name`. Raise `KeyError` if it is absent or failed."""
        record = self.record(name)
        if not isinstance(record, Record):
            raise KeyError(name if record is None else f"{name} failed: {record.error}")
        group = f"{self.store.url}/images/{self._key(name)}"
        if self.header.format == 1:
            return StoredImage(record, format1.UncheckedFiles(self.store, name, group))
        draft, _ = self.staged.get(store_key(name), (Draft(group, group), record))
        return StoredImage(record, draft.files_of(self.store, record))

    def _parse_current_record(
        self, key: str, content: bytes | None, expected: str | None
    ) -> Record | FailedRecord | None:
        """Parse an image's stored metadata, and return it if it belongs to the store's latest run, or else None.

        `key` names the image's Zarr group, and `content` is that group's `zarr.json`, or None if it is missing.
        `expected` is the image's name if it must have metadata. Raise `DamagedStore` if the metadata is unreadable, is
        missing though expected, or is from another run though the latest has finished.
        """
        try:
            record = self.staged[key][1] if key in self.staged else parse(content, *RECORD_TYPES)
            is_of_this_run = isinstance(record, FailedRecord) or record.recipe == self.header.recipe
            if is_of_this_run and self._key(record.name) == key:
                return record
            if self.header.finished:
                raise Unreadable("belongs to another run or image")
        except Unreadable as flaw:
            if expected is not None or content is not None:
                what = f"{self.store.url}/images/{key}/{METADATA} {flaw}"
                raise self.store.damage(what, expected or unquote(key)) from None
        return None

    def _indexed_names(self) -> dict[str, str]:
        """Return a mapping from Zarr group name to image name, for the images in the store's index.

        It is empty for a store of format 1, which has no index.
        """
        if self.header.format == 1:
            return {}
        try:
            return {store_key(name): name for name in parse(self.store.read("images"), Index).seals}
        except Unreadable as flaw:
            raise self.store.damage(f"{self.store.url}/images/{METADATA} {flaw}") from None

    @cached_property
    def _left_out(self) -> set[str]:
        """The Zarr group names of the images that are in the store, but were not among the last run's inputs."""
        return set(map(self._key, self.header.left_out))

    def _key(self, name: str) -> str:
        """Return the name of the Zarr group that holds the image `name`, as this store's format version escapes it."""
        return format1.store_key(name) if self.header.format == 1 else store_key(name)


def _image_group_names(store: Store) -> list[str]:
    """Return the names of the Zarr groups under `images/` in a store, one for each image."""
    return [key for key in files.children(f"{store.url}/images") if not key.startswith(".") and key != METADATA]


def whole_records(store: Store, apart_from: Iterable[str] = ()) -> Iterator[Record | FailedRecord]:
    """Yield the metadata record of each image in a store, whichever run wrote it, skipping any that is damaged.

    The images whose names are in `apart_from` are left out.
    """
    keys = dict.fromkeys(_image_group_names(store))
    for name in apart_from:
        keys.pop(store_key(name), None)
    return filter(None, (parse_if_whole(content, *RECORD_TYPES) for _, content in store.read_records(keys)))


def read_index(store: Store) -> Index | None:
    """Return a store's index, which lists its images and experts, or None if it is missing or damaged."""
    return parse_if_whole(store.read("images"), Index)


def write_index(store: Store, index: Index) -> None:
    """Write a store's index of images, and then the store's header, of which `index` holds a copy.

    In this order, an interruption never leaves a header that refers to an index that is not there.
    """
    files.write(f"{store.url}/images/{METADATA}", encode(index), flush=True)
    store.write_header(index.header)


def forget_damage(store: Store, keys: set[str]) -> None:
    """Remove the marker files that flag some images' results as damaged, once those have been checked or redone.

    `keys` holds the names of those images' Zarr groups. Other markers stay, and their folder is removed if it is empty.
    """
    for key in keys:
        files.remove(f"{store.url}/{DAMAGED}/{key}")
    if not store.noted_damage():
        files.remove(f"{store.url}/{DAMAGED}")
