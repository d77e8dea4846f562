"""Writing a result so that the one it replaces goes only when it is whole, and reading one with every file checked.

A result is a group's files, and a record that lists their checksums. Where a group holds something already, the new
result is first written to a folder of its own under `.staged`, its record last. Then the files are moved into place,
again the record last. At any moment, therefore, one of the two records has all of its files in one of the two folders.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from consensus_dask.errors import DamagedStore, InputError
from consensus_dask.io import files
from consensus_dask.io.stamps import Checksums, checksum
from consensus_dask.io.zarr_arrays import METADATA, StoredArray
from consensus_dask.store.layout import CLUSTERING_PARTS, RESUMABLE, STAGED, Store, remove_own_files
from consensus_dask.store.schema import RESULT_TYPES, ClusteringHeader, Record, encode, parse_if_whole

# What an image's group holds beside the labels, whose levels are numbered, and the numbered layers.
IMAGE_ARRAYS = ("confidence", "confusion", "objects", "vote_pattern", "votes")
FILES_AT_ONCE = 64  # bounds the memory of checking all of a result's files


@dataclass(frozen=True)
class CheckedFiles:
    """The files of one result, of which only those that match their checksums are handed out.

    Each is taken from the first of the `folders` where it is whole. `image` is None for a clustering.
    """

    store: Store
    image: str | None
    folders: tuple[str, ...]
    checksums: Checksums

    def read(self, keys: Sequence[str]) -> list[bytes]:
        """Return the content of files by their paths. Raise `DamagedStore` for one that is missing or differs."""
        whole: dict[str, bytes] = {}
        for folder in self.folders:
            wanted = [key for key in keys if key not in whole]
            found = dict(zip(wanted, files.read_all([f"{folder}/{key}" for key in wanted]), strict=True))
            whole |= {key: each for key, each in found.items() if each and checksum(each) == self.checksums.get(key)}
        for key in keys:
            if key not in whole:
                self._check_not_replaced(key)
                flaw = "is missing" if found[key] is None else "differs from what was written"
                raise self.store.damage(f"{self.folders[-1]}/{key} {flaw}", self.image)
        return [whole[key] for key in keys]

    def _check_not_replaced(self, key: str) -> None:
        """Raise if a clustering's file is not damaged, but belongs to a result that another run has replaced since."""
        if self.folders == (self.store.url,):
            header = parse_if_whole(self.store.read(""), ClusteringHeader)
            if header and (header.files or {}).get(key) != self.checksums.get(key):
                raise InputError(f"the result in {self.store.url} was replaced after it was opened: open it again")

    def array(self, name: str) -> StoredArray:
        """Open one of the result's arrays."""
        return StoredArray.open(name, self.read)

    def has(self, name: str) -> bool:
        """Tell whether the result has an array of this name."""
        return f"{name}/{METADATA}" in self.checksums

    def are_whole(self) -> bool:
        """Read every file, and tell whether all match their checksums."""
        keys = list(self.checksums)
        try:
            for start in range(0, len(keys), FILES_AT_ONCE):
                self.read(keys[start : start + FILES_AT_ONCE])
        except DamagedStore:
            return False
        return True


class Draft(NamedTuple):
    """A result that is being written to `folder`, and belongs in `group`. For an empty group, both are the same."""

    group: str
    folder: str

    @classmethod
    def begin(cls, store: Store, group: str) -> Draft:
        """Choose where a group's new result is written: beside it if the group holds one, and otherwise in it."""
        names = files.children(group)
        if group == store.url:
            is_taken = any(name in ("images", *CLUSTERING_PARTS) for name in names)
        else:
            is_taken = any(name == METADATA or _is_array_of_an_image(name) for name in names)
        return cls(group, new_staging_folder(store) if is_taken else group)

    @property
    def is_staged(self) -> bool:
        """Whether the result is written beside its group, and must still be put in place."""
        return self.folder != self.group

    def complete(self, record: Record | ClusteringHeader) -> None:
        """Write the record, which says that the draft is whole."""
        files.write(f"{self.folder}/{METADATA}", encode(record), flush=isinstance(record, ClusteringHeader))

    def put_in_place(self, store: Store, record: Record | ClusteringHeader) -> None:
        """Replace the group's result with this whole one. It may be repeated after an interruption."""
        if not self.is_staged:
            return
        keys = list(record.files or {})
        is_root = isinstance(record, ClusteringHeader)
        if isinstance(record, ClusteringHeader):  # readers with plain Zarr must know that the arrays are in flux
            store.write_header(replace(record, result=None, files=None, finished=False))
        # The earlier result's other files go first, since a damaged one may stand where a folder must be.
        for part in store.result_parts() if is_root else filter(_is_array_of_an_image, files.children(self.group)):
            kept = {key.removeprefix(f"{part}/") for key in keys if key.startswith(f"{part}/")}
            if files.kind_of(path := f"{self.group}/{part}") == "file":
                files.remove(path)
            else:
                remove_own_files(path, kept)
        files.move_all(self.folder, self.group, keys)
        files.move_all(self.folder, self.group, [METADATA])
        files.remove(self.folder)

    def files_of(self, store: Store, record: Record | ClusteringHeader) -> CheckedFiles:
        """Return a reader of this result's files, wherever each of them lies at present."""
        image = record.name if isinstance(record, Record) else None
        return CheckedFiles(store, image, tuple(dict.fromkeys((self.folder, self.group))), record.files or {})


def _is_array_of_an_image(name: str) -> bool:
    """Tell what a run writes into an image's group, besides its record, from what a user may have put there."""
    return name.removeprefix("layer_").isdigit() or name in IMAGE_ARRAYS or bool(files.PARTIAL.fullmatch(name))


def new_staging_folder(store: Store) -> str:
    """Return the path of a folder under `.staged` that nothing else uses."""
    return f"{store.url}/{STAGED}/{uuid4().hex}"


def staged_results(store: Store) -> Iterator[tuple[Draft, Record | ClusteringHeader]]:
    """Yield the completed drafts that a run has not yet put in place."""
    for name in files.children(f"{store.url}/{STAGED}"):
        if record := parse_if_whole(store.read(f"{STAGED}/{name}"), *RESULT_TYPES):
            group = store.image_group(record.name) if isinstance(record, Record) else store.url
            yield Draft(group, f"{store.url}/{STAGED}/{name}"), record


def finish_interrupted_work(store: Store) -> None:
    """Move into place the complete results that a killed run left staged, and remove its partial files.

    The caller must hold the lock.
    """
    for draft, record in staged_results(store):
        if draft.files_of(store, record).are_whole():
            draft.put_in_place(store, record)
    store.remove_partial_files(keep=RESUMABLE)
