"""The results of a corpus of masks, which has a record for each image."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched, chain

import pandas as pd

from consensus_dask.core.types import Array
from consensus_dask.errors import NotInFormat1
from consensus_dask.io.corpus.images import Image, ImagesByName
from consensus_dask.io.corpus.shapes.gather import CURATOR
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.legend import class_labels, colour_name, with_class_names
from consensus_dask.segmentation.scores.objects import corpus_objects_table
from consensus_dask.segmentation.scores.tables import CountSums
from consensus_dask.store.corpus import RECORDS_PER_TASK, DamagedRecord, GroupName, StoredCorpus
from consensus_dask.store.layout import Store
from consensus_dask.store.results import Contents, OrderedMap, Results
from consensus_dask.store.schema import CorpusHeader, FailedRecord, Record
from consensus_dask.store.tables import Tables


@dataclass
class Scanned:
    """What a corpus's records hold. `classes` has each image's class values, and `colours` each one's first colour."""

    contents: Contents
    sums: CountSums
    classes: dict[str, list[int]] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    has_overlaps: bool = False
    n_axes: int = 2

    @classmethod
    def of_no_image(cls, header: CorpusHeader) -> Scanned:
        return cls(Contents(Tables(not header.slots, header.format > 1)), CountSums(header.slots))

    def add(self, record: Record | FailedRecord) -> None:
        """Take in one image's record."""
        self.contents.corrections.update(filter(None, [record.correction]))
        self.contents.corrections.update(file.url for file in record.class_files if file.expert == CURATOR)
        self.contents.tables.add(record)
        if isinstance(record, Record):
            self.contents.identities[record.name] = record.identity
            self.classes[record.name] = record.classes or []
            self.colours = {each.value: each.colour for each in record.legend if each.colour} | self.colours
            self.has_overlaps |= record.n_layers > 0
            self.n_axes = max(self.n_axes, len(record.ome["multiscales"][0]["axes"]))
            if record.counts:
                self.sums.add(record.experts, record.counts, record.name)

    def extend(self, other: Scanned) -> None:
        """Take in what later records hold."""
        self.contents.tables.extend(other.contents.tables)
        self.contents.identities.update(other.contents.identities)
        self.contents.corrections.update(other.contents.corrections)
        self.contents.damaged.update(other.contents.damaged)
        self.sums.extend(other.sums)
        self.classes |= other.classes
        self.colours = other.colours | self.colours
        self.has_overlaps |= other.has_overlaps
        self.n_axes = max(self.n_axes, other.n_axes)

    @cached_property
    def images_by_value(self) -> Counter[int]:
        """The number of images that have each class."""
        return Counter(chain.from_iterable(self.classes.values()))


class MaskResults(Results[Fusion]):
    """`Results` for the kinds `segments` and `classes`."""

    def __init__(self, store: Store, header: CorpusHeader) -> None:
        super().__init__(store, header)
        self.corpus = StoredCorpus.open(store, header)
        self._read: tuple[Scanned, ImagesByName] | None = None

    def __getitem__(self, name: str) -> Fusion:
        if not isinstance(name, str):
            raise KeyError(name)
        return self.corpus.image(name).fusion(self.header.fuse_options)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and isinstance(self.corpus.record(name), Record)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return self._count_sums("pairs").pairs()

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        scores = self._count_sums("class scores").class_scores(self.header.fuse_options.background)
        return with_class_names(scores, self._names)

    def objects_in_pieces(self, ordered_map: OrderedMap = map) -> Iterator[pd.DataFrame]:
        if not self.checked_tables().has_counts:
            raise NotInFormat1("objects")
        batches = list(batched(self, RECORDS_PER_TASK, strict=False)) or [()]
        labels = class_labels(self.scanned.images_by_value, self._names)
        for table in ordered_map(partial(_objects_of_images, self.corpus, self.scanned.n_axes), batches):
            yield with_class_names(table, self._names, always=any(value != label for value, label in labels.items()))

    @property
    def inputs(self) -> Mapping[str, Image]:
        return self.read_records()[1]

    def input_urls(self) -> Iterator[str]:
        return (url for image in self.inputs.values() for url in image.urls)

    @property
    def contents(self) -> Contents:
        return self.scanned.contents

    def images_by_class(self) -> dict[int | str, int]:
        n_images = self.scanned.images_by_value
        return {label: n_images[value] for value, label in class_labels(n_images, self._names).items()}

    def class_colours(self) -> dict[int | str, str]:
        """Return the colour of each class that the files give one, by what the tables call it."""
        labels = class_labels(self.scanned.images_by_value, self._names)
        colours = {label: self.scanned.colours.get(value) or colour_name(value) for value, label in labels.items()}
        return {label: colour for label, colour in colours.items() if colour}

    @property
    def _names(self) -> dict[int, str]:
        return self.header.fuse_options.class_names

    def _count_sums(self, wanted: str) -> CountSums:
        """Return the summed counts, or raise if the table that is `wanted` can't be made from them."""
        if not self.checked_tables().has_counts:
            raise NotInFormat1(wanted)
        return self.scanned.sums

    @property
    def scanned(self) -> Scanned:
        """What the images' records hold, read once."""
        return self.read_records()[0]

    def read_records(self, ordered_map: OrderedMap = map) -> tuple[Scanned, ImagesByName]:
        """Read the images' records, unless that has been done. Return what they hold, and the images' files."""
        if self._read is None:
            found = Scanned.of_no_image(self.header)

            def images() -> Iterator[Image]:
                for scanned, inputs in ordered_map(partial(_scan, self.corpus), self.corpus.batches()):
                    found.extend(scanned)
                    yield from inputs

            self._read = found, ImagesByName(images())
        return self._read


def _scan(corpus: StoredCorpus, groups: Sequence[GroupName]) -> tuple[Scanned, list[Image]]:
    """Read some images' records. Return what they hold, and the images' files."""
    found, inputs = Scanned.of_no_image(corpus.header), []
    for record in corpus.scan(groups):
        if isinstance(record, DamagedRecord):
            found.contents.damaged[record.name] = record.error
        else:
            found.add(record)
            inputs.append(record.image)
    return found, inputs


def _objects_of_images(corpus: StoredCorpus, n_axes: int, names: Sequence[str]) -> pd.DataFrame:
    kind = str(corpus.header.options["kind"])
    by_image = dict[str, dict[str, Array]]()
    for name in names:
        stored = corpus.image(name)
        pixel_size = stored.record.counts.pixel_size if stored.record.counts else 1.0
        by_image[name] = stored.objects().as_columns(stored.record.experts, kind, pixel_size)
    return corpus_objects_table(by_image, n_axes)
