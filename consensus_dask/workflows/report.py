"""Reporting on a store: draw the images with the likeliest mistakes on the workers, and write one page."""

import logging
from functools import partial
from typing import Any

from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.errors import InputError, InputsGone
from consensus_dask.execution.images import Failure, for_each_image, sample_of_files
from consensus_dask.io import files
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.search import files_named_after, find_files
from consensus_dask.io.photos import PHOTO_OR_SCAN_SUFFIXES
from consensus_dask.options import WorkerOptions
from consensus_dask.reporting.cards import Card, draw_card, draw_object_card
from consensus_dask.reporting.clustering import clustering_page
from consensus_dask.reporting.corpus import corpus_page
from consensus_dask.reporting.page import is_report
from consensus_dask.store.layout import Store
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.opening import open_store
from consensus_dask.store.results import Results
from consensus_dask.workflows.lifecycle import workers_for
from consensus_dask.workflows.outputs import check_targets, protected_paths
from consensus_dask.workflows.records import records_read

log = logging.getLogger(__name__)


def report_on_store(
    store: Store, page: str, photos: str | None, top: int, overwrite: bool, worker_options: WorkerOptions | None = None
) -> dict[str, str]:
    """Write the page, and return the cause for each image that turned out to be damaged in the store.

    An earlier report may be replaced unasked, but no other file.
    """
    if not page.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is one HTML file: give it a name such as report.html, not {page}")
    with records_read(results := open_store(store), worker_options) as options_left:
        return _report(store, results, page, photos, top, overwrite, options_left)


def _report(
    store: Store,
    results: Results[Any] | Consensus,
    page: str,
    photos: str | None,
    top: int,
    overwrite: bool,
    worker_options: WorkerOptions | None,
) -> dict[str, str]:
    may_replace = overwrite or is_report(files.read_if_there(page) or b"")
    check_targets([page], protected_paths(results, store, [page], photos), store, may_replace)
    if not isinstance(results, Results):
        files.write(page, clustering_page(results, store.url.rpartition("/")[2]))
        return {}
    images = _images_to_draw(results, photos or _stored_photos(results), top)
    if isinstance(results, MaskResults):
        draw = partial(draw_card, results.corpus)
    elif isinstance(results, ObjectResults):
        draw = partial(draw_object_card, results.reader, {image.name: results.places[image.name] for image in images})
    with workers_for(worker_options, False, [store.url, *sample_of_files(images)]):
        outcomes = dict(for_each_image(draw, images))
    cards = [card for image in images if isinstance(card := outcomes[image], Card)]
    failures = {image.name: outcome for image, outcome in outcomes.items() if isinstance(outcome, Failure)}
    undrawn = {name: f"it can't be drawn: {failure.cause}" for name, failure in failures.items()}
    files.write(page, corpus_page(results, cards, undrawn))
    return {name: failure.cause for name, failure in failures.items() if failure.damaged}


def _stored_photos(results: Results[Any]) -> str | None:
    """Return where the photographs lay when the corpus was fused, unless they have gone from there."""
    source = results.header.inputs.images
    try:
        return source if source and any(find_files(source, PHOTO_OR_SCAN_SUFFIXES)) else None
    except InputsGone:
        log.warning("The photographs are no longer at %s, so they are left out. --images says where they are.", source)
        return None


def _images_to_draw(results: Results[Any], photos: str | None, top: int) -> list[Image]:
    """Return the `top` images in the order of their suspects, each with its photograph if there is one."""
    ranked = results.suspects if results.contents.tables.has_counts else results.images
    names = list(ranked.index.unique("image"))
    found = list(files_named_after(names, photos, PHOTO_OR_SCAN_SUFFIXES)) if photos and names else [[]] * len(names)
    return [
        results.inputs[name]._replace(photo=min(urls, default=None))
        for name, urls in zip(names[:top], found, strict=False)
    ]
