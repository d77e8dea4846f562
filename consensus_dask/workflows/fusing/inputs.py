"""Finding the images of a run, and checking them against what the store was made from."""

import logging
from collections.abc import Iterable, Iterator

from consensus_dask.core.words import listed
from consensus_dask.io.corpus.corrections import with_corrections
from consensus_dask.io.corpus.disk_list import KeyedList
from consensus_dask.io.corpus.find import MANIFEST_SUFFIXES, find_corpus, is_excluded
from consensus_dask.io.corpus.images import SLIC, Image, Inputs
from consensus_dask.io.corpus.patterns import is_pattern
from consensus_dask.io.corpus.presence import PresenceCheck, check_none_vanished
from consensus_dask.options.formats import suffix_of
from consensus_dask.store import parts
from consensus_dask.store.corpus import read_index, whole_records
from consensus_dask.store.images import last_result
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import CorpusHeader, Index
from consensus_dask.workflows.fusing.request import FuseRequest
from consensus_dask.workflows.lifecycle import Start

log = logging.getLogger(__name__)


def find_images(request: FuseRequest, start: Start, index: Index | None) -> tuple[KeyedList[Image], list[str]]:
    """Return the corpus's images and the names of its experts. Raise if it looks as if a disk with inputs is gone."""
    inputs, store = request.inputs, request.store
    sources = inputs.source, inputs.superpixels, inputs.images, *inputs.corrections
    start.check_outside(url for url in sources if url and url != SLIC)
    known = set(index.experts) if index else experts_of(_earlier_inputs(store) if start.resumes else ())
    earlier = start.previous.inputs if isinstance(start.previous, CorpusHeader) else Inputs(inputs.source)
    replaced = read_index(store) if start.overwrites else None
    excludable = {*known, *earlier.exclude, *(replaced.experts if replaced else ())}
    images = with_corrections(find_corpus(inputs, store.url, excludable), inputs, earlier.corrections)
    if readmitted := sorted(set(earlier.exclude) - set(inputs.exclude)):
        log.warning("The last run excluded %s, and this one does not.", listed(readmitted))
    experts = experts_of(images)
    if suffix_of(inputs.source) in MANIFEST_SUFFIXES and not is_pattern(inputs.source):
        start.check_outside(url for image in images for url in image.urls)
        PresenceCheck(images).check_all()
    elif known - experts and is_pattern(inputs.source):
        check_none_vanished((i for i in _earlier_inputs(store) if images.group(i.name)), experts, inputs.exclude)
    if replaced:
        gone = [expert for expert in set(replaced.experts) - experts if not is_excluded([expert], inputs.exclude)]
        if gone and replaced.header.source == inputs.source:
            log.warning("No file is left of %s, whose masks the replaced results had.", listed(sorted(gone)))
    return images, sorted(experts)


def experts_of(images: Iterable[Image]) -> set[str]:
    """Return the names of the experts who have a mask of any of these images."""
    return {mask.expert for image in images for mask in image.masks if mask.expert}


def _earlier_inputs(store: Store) -> Iterator[Image]:
    """Yield the files that each stored result was made from."""
    yield from (result.image for result in map(last_result, whole_records(store)) if result)
    yield from parts.earlier_inputs(store)
