"""One image's result in a store: writing it, recording its failure, and reading it back."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.types import LazyOrArray
from consensus_dask.errors import InputError, Stopped
from consensus_dask.io import files
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.read import read_masks, stamp_of
from consensus_dask.io.masks import MAX_UNTILED_PIXELS, Mask
from consensus_dask.io.masks import zarr as ome
from consensus_dask.io.masks.grids import Grid
from consensus_dask.io.stamps import Snapshot
from consensus_dask.io.zarr_arrays import METADATA, NewArray, WriteBlocks
from consensus_dask.options import Options
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.legend import Segment
from consensus_dask.segmentation.scores.objects import Objects
from consensus_dask.segmentation.soft_labels import VotePatterns
from consensus_dask.store import format1
from consensus_dask.store.drafts import CheckedFiles, Draft, new_staging_folder
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import RECORD_TYPES, FailedRecord, Record, StoredMask, encode, parse_if_whole

CONFUSION_AXES = ("expert", "true", "said")
TABLE_CHUNK_SIDE = 2**14  # rows, so that the table of any ordinary image is one file


class StoredImage(NamedTuple):
    """A finished image's record, and its files. Whatever is read through it is checked."""

    record: Record
    files: CheckedFiles | format1.UncheckedFiles

    def labels(self) -> LazyOrArray:
        """Return the consensus: a Dask array where it is too large for memory."""
        return self._image("0").view(self.record.dtype)

    def layers(self) -> tuple[LazyOrArray, ...]:
        """Return the layers of the consensus, if its classes overlap."""
        return tuple(self._image(f"layer_{number}") for number in range(self.record.n_layers))

    def _image(self, name: str) -> LazyOrArray:
        """Read an array of the image's shape: into memory, or lazily if it is large."""
        array = self.files.array(name)
        if math.prod(array.shape) <= MAX_UNTILED_PIXELS:
            return array.in_memory()
        return (array if isinstance(self.files, CheckedFiles) else self.files.sparse_array(name)).lazy()

    def grid(self) -> Grid:
        """Return where the image's pixels lie."""
        affine = self.record.affine
        return ome.grid_from_metadata(self.record.ome)._replace(affine=None if affine is None else np.array(affine))

    def fusion(self, options: Options) -> Fusion:
        """Read the whole result, as `cd.fuse` would have returned it."""
        record = self.record
        return Fusion(
            labels=self.labels(),
            confidence=self._image("confidence"),
            experts=pd.DataFrame(record.scores, pd.Index(record.experts, name="expert"), dtype=float),
            kind=str(options.kind),
            method=str(options.method),
            dispute=math.nan if record.dispute is None else record.dispute,
            gap=record.gap,
            converged=record.converged,
            classes=None if record.classes is None else np.array(record.classes, np.int64),
            confusion=None if record.classes is None else self.files.array("confusion").in_memory(),
            background=options.background,
            ignore=options.ignore,
            corrected=record.correction is not None,
            names=options.class_names,
            layer_labels=self.layers(),
            counts=record.counts,
            object_arrays=self.objects() if record.counts else None,
            vote_patterns=self.vote_patterns() if record.counts and record.classes is not None else None,
        )

    def objects(self) -> Objects:
        """Read the image's objects."""
        return Objects.from_matrix(self.files.array("objects").in_memory(), len(self.record.experts))

    def soft_labels(self, value: int) -> LazyOrArray:
        """Return the share of the experts who gave each pixel the class of this value, which the image may lack."""
        classes = self.record.classes or []
        return self.vote_patterns().share_of(classes.index(value) if value in classes else len(classes))

    def vote_patterns(self) -> VotePatterns:
        """Read what the soft labels of an image of classes are made from."""
        return VotePatterns(self._image("vote_pattern"), self.files.array("votes").in_memory())

    def unchanged_inputs(self) -> Image:
        """Return the files that the result was made from, once it is sure that they are as they were."""
        image = self.record.image
        stamp = format1.stamp(image) if self.record.files is None else stamp_of(image, Snapshot(image.urls))
        if stamp != self.record.stamp:
            raise InputError(f"its files have changed since it was fused, so fuse again ({', '.join(image.urls)})")
        return image

    def read_inputs(self, options: Options, references: Image | None = None) -> tuple[Masks, Grid]:
        """Return the masks that the result was made from, those of any `references`, and last the consensus."""
        image = self.unchanged_inputs()
        references = references or Image("", ())
        consensus = Mask(None, self.grid()).with_layers(self.layers() or [self.labels()])
        with_references = image._replace(class_files=image.class_files + references.class_files)
        return read_masks(with_references, image.masks + references.masks, options, consensus)


def read_record(store: Store, name: str) -> Record | FailedRecord | None:
    """Return an image's record, or None if it has no whole one."""
    return parse_if_whole(files.read_if_there(f"{store.image_group(name)}/{METADATA}"), *RECORD_TYPES)


def last_result(record: Record | FailedRecord | None) -> Record | None:
    """Return the record of an image's last successful result, even if a later run failed on the image."""
    return record.earlier if isinstance(record, FailedRecord) else record


def is_whole(store: Store, record: Record) -> bool:
    """Tell whether every file of an image's result matches its record."""
    return CheckedFiles(store, record.name, (store.image_group(record.name),), record.files or {}).are_whole()


def save_fusion(
    store: Store,
    image: Image,
    stamp: str,
    recipe: str,
    fusion: Fusion,
    grid: Grid,
    legend: Sequence[Segment],
    check_can_write: Callable[[], None],
    begun: tuple[str, WriteBlocks] | None = None,
) -> Record:
    """Store an image's result, in place of any earlier one. Return its record.

    `stamp` is a digest of the inputs, and `recipe` of the code and the options. `check_can_write` raises unless the
    result may still be stored. For an image in tiles, `begun` holds the folder of a resumable draft and the function
    that writes its blocks. Such a draft is kept if the run stops.
    """
    beside = {"confidence": ome.image_array(fusion.confidence)}
    if fusion.confusion is not None:
        beside["confusion"] = NewArray(fusion.confusion, ome.CHUNK_SIDE[3], CONFUSION_AXES)
    if fusion.object_arrays is not None:
        beside["objects"] = NewArray(fusion.object_arrays.as_matrix(), TABLE_CHUNK_SIDE, ("object", "field"))
    if fusion.vote_patterns is not None:
        beside["vote_pattern"] = ome.image_array(fusion.vote_patterns.pattern)
        votes = fusion.vote_patterns.votes
        beside["votes"] = NewArray(votes, TABLE_CHUNK_SIDE, ("pattern", "vote", "layer")[: votes.ndim])
    beside |= {f"layer_{number}": ome.image_array(layer) for number, layer in enumerate(fusion.layer_labels)}
    check_can_write()
    group = store.image_group(image.name)
    draft = Draft(group, begun[0]) if begun else Draft.begin(store, group)
    try:
        checksums = ome.write_pyramid(draft.folder, fusion.labels, beside, begun and begun[1])
        if draft.is_staged or not isinstance(fusion.labels, np.ndarray):  # lazy labels have only now been computed
            check_can_write()
    except Exception as error:
        if not begun and not isinstance(error, Stopped) and not files.exists(f"{draft.folder}/{METADATA}"):
            files.remove(draft.folder)
        raise
    scores = [[None if math.isnan(x) else x for x in column] for column in fusion.experts.to_numpy().T.tolist()]
    record = Record(
        **_input_fields(image),
        stamp=stamp,
        recipe=recipe,
        files=checksums,
        dtype=fusion.labels.dtype.name,
        affine=None if grid.affine is None else grid.affine.tolist(),
        experts=fusion.experts.index.tolist(),
        scores=dict(zip(fusion.experts.columns, scores, strict=True)),
        classes=None if fusion.classes is None else fusion.classes.tolist(),
        counts=fusion.counts,
        legend=list(legend),
        n_layers=len(fusion.layer_labels),
        dispute=None if math.isnan(fusion.dispute) else fusion.dispute,
        optimal=bool(fusion.optimal),
        gap=None if fusion.gap is None else float(fusion.gap),
        converged=bool(fusion.converged),
        ome=ome.ome_metadata(image.name, fusion.labels.shape, grid, legend),
    )
    draft.complete(record)
    draft.put_in_place(store, record)
    return record


def save_failure(store: Store, image: Image, cause: str) -> FailedRecord:
    """Record that an image failed. Its earlier arrays stay, and their record is kept inside this one."""
    record = FailedRecord(**_input_fields(image), error=cause, earlier=last_result(read_record(store, image.name)))
    replace_record(store, record)
    return record


def _input_fields(image: Image) -> dict[str, Any]:
    """Return the fields of a record that name an image and its files."""
    return {
        "name": image.name,
        "masks": [StoredMask(*mask) for mask in image.masks],
        "superpixels": image.superpixels,
        "photo": image.photo,
        "correction": image.correction,
        "class_files": list(image.class_files),
        "correction_names": image.correction_names,
    }


def replace_record(store: Store, record: Record | FailedRecord) -> None:
    """Replace an image's record, and leave its arrays as they are.

    The record is written to the staging folder and then moved, so a killed run leaves no partial file among the
    results.
    """
    folder = new_staging_folder(store)
    files.write(f"{folder}/{METADATA}", encode(record))
    files.move_all(folder, store.image_group(record.name), [METADATA])
    files.remove(folder)
