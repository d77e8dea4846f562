"""A corpus of objects in a store. It lies in *parts* of consecutive images, since an image may have only a few boxes.

A part is a group of arrays and a record. It is named after a digest of all that it was made from, and never changed, so
a run writes new parts beside the old ones, and removes those once the index no longer lists them.
"""

from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from consensus_dask.core.types import Array, Ints
from consensus_dask.io import files
from consensus_dask.io.corpus.images import Image, MaskFile
from consensus_dask.io.corpus.shapes.gather import CURATOR, Gathered, gather
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.io.zarr_arrays import METADATA, NewArray, write_arrays
from consensus_dask.objects.fuse import Fused
from consensus_dask.objects.fusion import ObjectFusion
from consensus_dask.objects.geometry.shapes import Shapes, starts
from consensus_dask.objects.scoring.experts import Scores
from consensus_dask.objects.table import FusedObjects
from consensus_dask.store.drafts import CheckedFiles
from consensus_dask.store.layout import Store, remove_own_files
from consensus_dask.store.schema import CorpusHeader, PartRecord, Unreadable, encode, parse, parse_if_whole

PART_PREFIX = "part-"
CHUNK_ROWS = 2**18  # so that most of a part's arrays are one file, and a slide's vertices still come in pieces
# The arrays that hold the fields of `Shapes` and `FusedObjects`, in the order of those.
SHAPE_ARRAYS = ("form", "plane", "class", "attributes", "bounds", "rings", "ring_start", "vertices")
OBJECT_ARRAYS = ("image", "kept", "class_tied", "iou", "drawing", "class_given", "n_experts")
SCORE_ARRAYS = ("scores", "weights", "size_sums", "pairs", "confusions", "dispute")
NO_CORRECTION = -1


def save_part(
    store: Store, name: str, images: Sequence[Image], gathered: Gathered, fused: Fused, scores: Scores
) -> None:
    """Write a part, its record last. `images` are those that were asked for, of which some may have failed."""
    objects, sources, readings = fused.objects, gathered.sources, gathered.readings
    experts = {name: at for at, name in enumerate(sorted({str(expert) for expert, _ in sources} - {CURATOR}))}
    urls = {url: at for at, url in enumerate(dict.fromkeys(url for _, url in sources))}
    file = np.array([urls[url] for _, url in sources], np.int64)
    correction = np.full(readings.n_images, NO_CORRECTION)
    correction[readings.image[readings.is_correction]] = file[readings.is_correction]
    shapes = objects.shapes
    arrays = {
        **dict(zip(SHAPE_ARRAYS, shapes, strict=False)),
        **dict(zip(OBJECT_ARRAYS, objects[1:], strict=True)),
        **dict(zip(SCORE_ARRAYS, scores, strict=True)),
        **dict(zip(("votes", "agreement"), objects.tally(), strict=False)),
        "expert": np.array([experts[str(expert)] for expert, _ in sources if expert != CURATOR], np.int64),
        "file": file[~readings.is_correction],
        "correction": correction,
        "digest": gathered.digests(),
        "gap": fused.gap,
    }
    folder = store.image_group(name)
    record = PartRecord(
        entries=gathered.entries,
        experts=list(experts),
        urls=list(urls),
        photos=[image.photo for image in images if image.name not in gathered.failures],
        classes=list(map(str, shapes.classes)),
        attributes=shapes.attributes,
        failures=gathered.failures,
        files=write_arrays(folder, {key: NewArray(values, CHUNK_ROWS) for key, values in arrays.items()}),
    )
    files.write(f"{folder}/{METADATA}", encode(record))


def whole_part(store: Store, name: str) -> PartRecord | None:
    """Return a part's record if it and all of the part's files are whole."""
    record = parse_if_whole(store.read(f"images/{name}"), PartRecord)
    return record if record and StoredPart(store, name, record).files.are_whole() else None


def part_names(store: Store) -> list[str]:
    """Return the names of all parts in a store, whether the index lists them or not."""
    return [name for name in files.children(f"{store.url}/images") if name.startswith(PART_PREFIX)]


def remove_replaced_parts(store: Store, listed: Collection[str], finished: Container[str]) -> None:
    """Remove the parts that are not `listed`, but for those with the last result of an image that is not `finished`."""
    for name in set(part_names(store)).difference(listed):
        record = parse_if_whole(store.read(f"images/{name}"), PartRecord)
        if record is None or all(entry.name in finished for entry in record.entries):
            remove_own_files(store.image_group(name))


def earlier_inputs(store: Store) -> Iterator[Image]:
    """Yield the files that each image of each whole part was made from."""
    for name in part_names(store):
        if record := whole_part(store, name):
            yield from StoredPart(store, name, record).images


class PartTask[Each](NamedTuple):
    """A task on some images of a part. `by_image` has what it needs for each, by the image's index in the part."""

    part: str
    by_image: dict[int, Each]

    @property
    def urls(self) -> list[str]:
        """No input is named if the task fails, since its files are many."""
        return []


class PartReader(NamedTuple):
    """Opens the parts of a store. It is small enough to send with a task."""

    store: Store
    header: CorpusHeader
    vocabulary: Vocabulary

    def open(self, name: str) -> StoredPart:
        """Read a part's record. Raise `DamagedStore` if that is not whole."""
        try:
            return StoredPart(self.store, name, parse(self.store.read(f"images/{name}"), PartRecord), self.vocabulary)
        except Unreadable as flaw:
            raise self.store.damage(f"{self.store.image_group(name)}/{METADATA} {flaw}") from None


class StoredPart:
    """A reader of one part. Its arrays are read and checked when they are first needed.

    Classes get the spelling that they have in the `vocabulary`, which is the whole corpus's.
    """

    def __init__(self, store: Store, name: str, record: PartRecord, vocabulary: Vocabulary | None = None) -> None:
        self.name, self.record = name, record
        self.files = CheckedFiles(store, None, (store.image_group(name),), record.files)
        self.classes: list[Hashable] = list(map((vocabulary or Vocabulary()).spelling, record.classes))

    def array(self, name: str) -> Array:
        """Read one of the part's arrays."""
        return self.files.array(name).in_memory()

    @cached_property
    def objects(self) -> FusedObjects:
        """The objects of all of the part's images."""
        shapes = Shapes._make([*map(self.array, SHAPE_ARRAYS), self.classes, self.record.attributes])
        return FusedObjects._make([shapes, *map(self.array, OBJECT_ARRAYS)])

    @cached_property
    def scores(self) -> Scores:
        """The scores of all of the part's readings."""
        return Scores(*map(self.array, SCORE_ARRAYS))

    @cached_property
    def expert(self) -> Ints:
        """The expert of each reading, as an index into `record.experts`."""
        return self.array("expert")

    @cached_property
    def first_reading(self) -> Ints:
        """Where each image's readings start."""
        return starts(self.array("n_experts"))

    @cached_property
    def gap(self) -> Array:
        """The optimality gap of each image's matching."""
        return self.array("gap")

    @cached_property
    def images(self) -> list[Image]:
        """Each image's files."""
        record = self.record
        urls = [*record.urls, None]  # NO_CORRECTION, which is -1, selects the None
        masks = [
            MaskFile(record.experts[expert], record.urls[file])
            for expert, file in zip(self.expert.tolist(), self.array("file").tolist(), strict=True)
        ]
        rows = zip(
            record.entries,
            pairwise(self.first_reading.tolist()),
            record.photos,
            self.array("correction").tolist(),
            strict=True,
        )
        return [
            Image(entry.name, tuple(masks[first:stop]), photo=photo, correction=urls[correction])
            for entry, (first, stop), photo, correction in rows
        ]

    def fusion(self, image: int) -> ObjectFusion:
        """Return one image's result, as `fuse_objects` would have."""
        inputs = self.images[image]
        scores = self.scores.of_image(image, range(*self.first_reading[image : image + 2]))
        experts = [expert for expert, _ in inputs.masks]
        size, gap = self.record.entries[image].size, float(self.gap[image])
        return ObjectFusion(self.objects.of_image(image), experts, scores, size, gap, inputs.correction is not None)

    def read_inputs(self, images: Iterable[int], rename: Collection[str]) -> Gathered:
        """Read the shapes that some images were fused from.

        One whose shapes have changed since is among the failures.
        """
        digest_of = dict(zip((entry.name for entry in self.record.entries), self.array("digest").tolist(), strict=True))
        inputs = [self.images[image] for image in images]
        gathered = gather(inputs, rename)
        now = zip(gathered.entries, gathered.digests().tolist(), strict=True)
        if changed := {entry.name for entry, digest in now if digest != digest_of[entry.name]}:
            problem = "its shapes have changed since it was fused, so fuse again ({})".format
            inputs = [
                each._replace(problem=problem(", ".join(set(each.urls)))) if each.name in changed else each
                for each in inputs
            ]
            return gather(inputs, rename)
        return gathered
