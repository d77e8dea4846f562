"""The results of a corpus of masks, which has a record for each image."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from consensus_dask.core.types import Array
from consensus_dask.errors import NotInFormat1
from consensus_dask.io.corpus.images import Image
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.scores.objects import corpus_objects_table
from consensus_dask.segmentation.scores.tables import CountSums
from consensus_dask.store.corpus import DamagedRecord, StoredCorpus
from consensus_dask.store.layout import Store
from consensus_dask.store.results import Contents, Results
from consensus_dask.store.schema import CorpusHeader, Record
from consensus_dask.store.tables import Tables

if TYPE_CHECKING:
    pass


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
        return self._count_sums("class scores").class_scores(self.header.fuse_options.background)

    @cached_property
    def objects(self) -> pd.DataFrame:
        if not self.checked_tables().has_counts:
            raise NotInFormat1("objects")
        kind, by_image = str(self.options["kind"]), dict[str, dict[str, Array]]()
        for name in self:
            stored = self.corpus.image(name)
            pixel_size = stored.record.counts.pixel_size if stored.record.counts else 1.0
            by_image[name] = stored.objects().as_columns(stored.record.experts, kind, pixel_size)
        return corpus_objects_table(by_image)

    @property
    def inputs(self) -> dict[str, Image]:
        return self._scanned[1]

    @property
    def contents(self) -> Contents:
        return self._scanned[0]

    def images_by_class(self) -> Counter[int]:
        return self._scanned[2]

    def _count_sums(self, wanted: str) -> CountSums:
        """Return the summed counts, or raise if the table that is `wanted` can't be made from them."""
        if not self.checked_tables().has_counts:
            raise NotInFormat1(wanted)
        return self._scanned[3]

    @cached_property
    def _scanned(self) -> tuple[Contents, dict[str, Image], Counter[int], CountSums]:
        """What the images' records hold: the contents, the inputs, each class's number of images, and the counts."""
        contents, sums = Contents(Tables(self.pooled, self.header.format > 1)), CountSums(not self.pooled)
        inputs, classes = dict[str, Image](), Counter[int]()
        for record in self.corpus.scan():
            if isinstance(record, DamagedRecord):
                contents.damaged[record.name] = record.error
                continue
            inputs[record.name] = record.image
            contents.urls.update(inputs[record.name].urls)
            contents.corrections.update(filter(None, [record.correction]))
            contents.tables.add(record)
            if isinstance(record, Record):
                contents.identities[record.name] = record.identity
                classes.update(record.classes or ())
                if record.counts:
                    sums.add(record.experts, record.counts, record.name)
        return contents, inputs, classes, sums
