"""The results of a corpus of objects, which lies in parts."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import contingency
from consensus_dask.io.corpus.images import NO_FILE, Image
from consensus_dask.io.zarr_arrays import METADATA
from consensus_dask.objects.fusion import ObjectFusion
from consensus_dask.objects.geometry.shapes import NO_CLASS
from consensus_dask.objects.method.drawings import DRAWN
from consensus_dask.objects.scoring.sums import NO_CLASS_NAME, ObjectSums
from consensus_dask.objects.table import COLUMNS
from consensus_dask.segmentation.scores.tables import Key
from consensus_dask.store.layout import Store
from consensus_dask.store.parts import NO_CORRECTION, PartReader, StoredPart
from consensus_dask.store.results import Contents, OrderedMap, Results
from consensus_dask.store.schema import Catalogue, CorpusHeader, Index, PartRecord, Unreadable, parse
from consensus_dask.store.tables import Tables


class ObjectResults(Results[ObjectFusion]):
    """`Results` for the kind `objects`.

    Only the records are held, and the arrays of the part that was last asked for.
    """

    def __init__(self, store: Store, header: CorpusHeader) -> None:
        super().__init__(store, header)
        self._last_part: StoredPart | None = None

    def __getitem__(self, name: str) -> ObjectFusion:
        if name not in self:
            raise KeyError(f"{name} failed: {self.failures[name]}" if name in self.failures else name)
        part, image = self.places[name]
        if self._last_part is None or self._last_part.name != part:
            self._last_part = self._part(part)
        return self._last_part.fusion(image)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.places

    @cached_property
    def catalogue(self) -> Catalogue:
        """The list of the parts, and what holds for all of them."""
        try:
            catalogue = parse(self.store.read("images"), Index).catalogue
            if catalogue is None:
                raise Unreadable("belongs to another run")
        except Unreadable as flaw:
            raise self.store.damage(f"{self.store.url}/images/{METADATA} {flaw}") from None
        return catalogue

    @property
    def reader(self) -> PartReader:
        """What a task opens a part with."""
        return PartReader(self.store, self.header, self.catalogue.vocabulary)

    @cached_property
    def records(self) -> dict[str, PartRecord]:
        """Each part's record. Those that an unfinished run has not reached are left out."""
        names = [name for name in self.catalogue.parts if self.finished or self.store.read(f"images/{name}")]
        return {name: self.reader.open(name).record for name in names}

    @cached_property
    def places(self) -> dict[str, tuple[str, int]]:
        """Each finished image's part, and its number there."""
        return {
            entry.name: (part, at) for part, record in self.records.items() for at, entry in enumerate(record.entries)
        }

    def parts(self) -> Iterator[StoredPart]:
        """Yield a new reader of each part, so that its arrays are let go with it."""
        return map(self._part, self.records)

    def _part(self, name: str) -> StoredPart:
        return StoredPart(self.store, name, self.records[name], self.catalogue.vocabulary)

    @cached_property
    def contents(self) -> Contents:
        contents = Contents(Tables(self.pooled), not_fused=self.catalogue.not_fused)
        contents.tables.failures |= self.catalogue.failures
        for part in self.parts():
            names, scores = [entry.name for entry in part.record.entries], part.scores
            n_experts = np.diff(part.first_reading)
            is_corrected = (correction := part.array("correction")) != NO_CORRECTION
            columns = scores.dispute, n_experts, (n_experts == 1) & ~is_corrected, is_corrected, part.gap == 0, part.gap
            rows = zip(names, *(column.tolist() for column in columns), repeat(True))
            contents.tables.add_many(rows, part.record.experts, part.expert, scores)
            contents.tables.failures |= part.record.failures
            contents.identities.update(dict.fromkeys(names, part.name))
            contents.corrections.update(part.record.urls[file] for file in correction[is_corrected].tolist())
        return contents

    def input_urls(self) -> Iterator[str]:
        urls = chain(self.catalogue.failed_urls, *(record.urls for record in self.records.values()))
        return (url for url in urls if url != NO_FILE)

    @cached_property
    def inputs(self) -> dict[str, Image]:
        return {image.name: image for part in self.parts() for image in part.images}

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return self._sums.pairs().sort_index()

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        return self._sums.class_scores()

    def objects_in_pieces(self, ordered_map: OrderedMap = map) -> Iterator[pd.DataFrame]:
        yield from ordered_map(partial(_objects_of_part, self.reader), list(self.records))
        if not self.records:
            yield pd.DataFrame(index=pd.MultiIndex.from_tuples([], names=["image", "object"]), columns=list(COLUMNS))

    def images_by_class(self) -> Counter[Hashable]:
        counts = Counter[Hashable]()
        for part in self.parts():
            objects = part.objects
            image = objects.image[objects.slots()[0]]
            is_given = objects.drawing >= DRAWN
            pairs = contingency(objects.given[is_given] - NO_CLASS, image[is_given], np.ones(is_given.sum()))
            counts.update(dict(zip([NO_CLASS_NAME, *part.classes], np.bincount(pairs.first).tolist(), strict=False)))
        return counts

    @cached_property
    def _sums(self) -> ObjectSums:
        """The counts of all parts, summed."""
        sums = ObjectSums(not self.pooled)
        for part in self.parts():
            keys: list[Key] = [(name,) for name in part.record.experts]
            if not self.pooled:
                keys = [(image.name, expert) for image in part.images for expert, _ in image.masks]
            sums.add(part.scores, keys, part.expert if self.pooled else np.arange(len(keys)), part.classes)
        return sums


def _objects_of_part(reader: PartReader, name: str) -> pd.DataFrame:
    part = reader.open(name)
    objects, names = part.objects, [entry.name for entry in part.record.entries]
    levels: list[Any] = [names, range(objects.numbers().max(initial=0) + 1)]
    codes: list[Any] = [objects.image, objects.numbers()]
    index = pd.MultiIndex(levels, codes, names=["image", "object"], verify_integrity=False)
    return objects.table(part.record.experts, part.expert, index)
