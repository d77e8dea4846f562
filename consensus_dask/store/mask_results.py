"""The results of a corpus of masks, which has a record for each image."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import pandas as pd

from consensus_dask.core.types import Array
from consensus_dask.errors import NotInFormat1
from consensus_dask.io.corpus.gather import CURATOR
from consensus_dask.io.corpus.images import Image
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.legend import class_labels, colour_name, with_class_names
from consensus_dask.segmentation.scores.objects import corpus_objects_table
from consensus_dask.segmentation.scores.tables import CountSums
from consensus_dask.store.corpus import DamagedRecord, StoredCorpus
from consensus_dask.store.layout import Store
from consensus_dask.store.results import Contents, Results
from consensus_dask.store.schema import CorpusHeader, FailedRecord, Record
from consensus_dask.store.tables import Tables


@dataclass
class Scanned:
    """What a corpus's records hold. `classes` has each image's values, and `colours` the first that each value has."""

    contents: Contents
    sums: CountSums
    inputs: dict[str, Image] = field(default_factory=dict)
    classes: dict[str, list[int]] = field(default_factory=dict)
    colours: dict[int, str] = field(default_factory=dict)
    has_overlaps: bool = False

    def add(self, record: Record | FailedRecord) -> None:
        """Take in one image's record."""
        self.inputs[record.name] = image = record.image
        self.contents.urls.update(image.urls)
        self.contents.corrections.update(filter(None, [record.correction]))
        self.contents.corrections.update(file.url for file in image.class_files if file.expert == CURATOR)
        self.contents.tables.add(record)
        if isinstance(record, Record):
            self.contents.identities[record.name] = record.identity
            self.classes[record.name] = record.classes or []
            self.colours = {each.value: each.colour for each in record.legend if each.colour} | self.colours
            self.has_overlaps |= record.n_layers > 0
            if record.counts:
                self.sums.add(record.experts, record.counts, record.name)

    @cached_property
    def images_by_value(self) -> Counter[int]:
        """The number of images that have each class."""
        return Counter(chain.from_iterable(self.classes.values()))


class MaskResults(Results[Fusion]):
    """`Results` for the kinds `segments` and `classes`."""

    def __init__(self, store: Store, header: CorpusHeader) -> None:
        super().__init__(store, header)
        self.corpus = StoredCorpus.open(store, header)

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

    @cached_property
    def objects(self) -> pd.DataFrame:
        if not self.checked_tables().has_counts:
            raise NotInFormat1("objects")
        kind, by_image = str(self.options["kind"]), dict[str, dict[str, Array]]()
        for name in self:
            stored = self.corpus.image(name)
            pixel_size = stored.record.counts.pixel_size if stored.record.counts else 1.0
            by_image[name] = stored.objects().as_columns(stored.record.experts, kind, pixel_size)
        return with_class_names(corpus_objects_table(by_image), self._names)

    @property
    def inputs(self) -> dict[str, Image]:
        return self.scanned.inputs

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

    @cached_property
    def scanned(self) -> Scanned:
        """What the images' records hold, read once."""
        found = Scanned(Contents(Tables(self.pooled, self.header.format > 1)), CountSums(not self.pooled))
        for record in self.corpus.scan():
            if isinstance(record, DamagedRecord):
                found.contents.damaged[record.name] = record.error
            else:
                found.add(record)
        return found
