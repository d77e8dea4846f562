"""The tasks on one image of masks: telling whether its stored result will do, and fusing and storing it."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from consensus_dask.errors import InputError
from consensus_dask.execution.checkpoints import Checkpoints
from consensus_dask.execution.images import in_tiles_if_chunked
from consensus_dask.execution.maps import on_workers
from consensus_dask.execution.workers import check_can_write, check_task, own_build
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.read import read_image, stamp_of
from consensus_dask.io.stamps import Snapshot, digest
from consensus_dask.options import Options
from consensus_dask.segmentation.fuse import fuse_masks
from consensus_dask.store.images import is_whole, last_result, read_record, replace_record, save_fusion
from consensus_dask.store.layout import RESUMABLE, STAGED, Store
from consensus_dask.store.lock import Lock
from consensus_dask.store.schema import Record
from consensus_dask.store.tables import without_details
from consensus_dask.workflows.fusing.inputs import experts_of


class Stored(NamedTuple):
    """An image whose result is in the store. Its `seal` stays the same while its files and its record do.

    `lost_experts` had a mask in the result that this one replaced, and have none now.
    """

    record: Record
    seal: str
    is_new: bool = False
    lost_experts: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record, image: Image, snapshot: Snapshot, is_new: bool = False) -> Stored:
        """Seal a record with the present state of its image's files."""
        return cls(without_details(record), digest(image, snapshot.signature, record.identity), is_new)


@dataclass(frozen=True)
class ImageWorker:
    """The tasks on one image, which run on the workers."""

    store: Store
    lock: Lock
    options: Options
    recipe: str

    def current_seal(self, image: Image) -> Stored | None:
        """Return the stored result with the seal that it would have now. No input and no array is read."""
        record = read_record(self.store, image.name)
        if isinstance(record, Record) and record.recipe == self.recipe:
            return Stored.of(record, image, Snapshot(image.urls))
        return None

    def verified_result(self, image: Image) -> Stored | None:
        """Return the stored result if it is of these very inputs, and every file of it is whole."""
        record, snapshot = read_record(self.store, image.name), Snapshot(image.urls)
        if isinstance(record, Record) and self._holds(record, stamp_of(image, snapshot)):
            return Stored.of(record, image, snapshot)
        return None

    def fuse(self, image: Image) -> Stored:
        """Fuse an image and store it, unless the arrays of an earlier try or of a second run of this task will do."""
        if image.problem:
            raise InputError(image.problem)
        snapshot = Snapshot(image.urls)
        stamp = stamp_of(image, snapshot)
        record = read_record(self.store, image.name)
        if (earlier := last_result(record)) and self._holds(earlier, stamp):
            if earlier is not record:
                check_can_write(self.lock)
                replace_record(self.store, earlier)
            return Stored.of(earlier, image, snapshot)

        def check() -> None:
            snapshot.check_unchanged()
            check_can_write(self.lock)

        with snapshot.explaining_errors():
            masks, grid = read_image(image, self.options)
            checkpoints = self._checkpoints(image, snapshot) if masks.is_chunked else None
            fusion = fuse_masks(in_tiles_if_chunked(masks, checkpoints), self.options, on_workers)
            begun = (checkpoints.folder, checkpoints.write) if checkpoints else None
            record = save_fusion(self.store, image, stamp, self.recipe, fusion, grid, masks.legend, check, begun)
        earlier_masks = earlier.masks if earlier else []
        before = {mask.expert for mask in earlier_masks if mask.expert and mask.url != image.correction}
        lost = before - experts_of([image])
        return Stored.of(record, image, snapshot, is_new=True)._replace(lost_experts=tuple(lost))

    def _checkpoints(self, image: Image, snapshot: Snapshot) -> Checkpoints:
        """Return where a huge image's passes are noted, which is the same for each run on these very inputs."""
        folder = f"{self.store.url}/{STAGED}/{RESUMABLE}{digest(self.recipe, image, snapshot.signature)}"
        return Checkpoints(self.store, folder, partial(check_task, own_build(), image.urls, self.lock))

    def _holds(self, record: Record, stamp: str) -> bool:
        """Tell whether a record is of this recipe and of inputs with this stamp, and its files are whole."""
        return (record.recipe, record.stamp) == (self.recipe, stamp) and is_whole(self.store, record)
