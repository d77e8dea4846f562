"""Where `export` and `report` may write: never to an input, a photograph or the store."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from consensus_dask.errors import InputError, InputsGone
from consensus_dask.io import files
from consensus_dask.io.corpus.patterns import matches
from consensus_dask.io.corpus.search import find_files
from consensus_dask.io.photos import PHOTO_OR_SCAN_SUFFIXES
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.options.formats import suffix_of
from consensus_dask.store.layout import Store
from consensus_dask.store.results import Results
from consensus_dask.store.schema import ClusteringHeader

if TYPE_CHECKING:
    from consensus_dask.ensemble.consensus import Consensus


def protected_paths(
    results: Results[Any] | Consensus, store: Store, targets: Iterable[str], photos: str | None = None
) -> ProtectedPaths:
    """Return the paths that an export or a report must never overwrite, as far as they touch any of its `targets`.

    They are the `store`, the input files and photographs from which its `results` were made, and the photographs in
    `photos`, a further folder or pattern.
    """

    def urls() -> Iterator[str]:
        """Yield each path or URL to protect."""
        yield store.url
        if isinstance(header := store.header(), ClusteringHeader):
            yield header.source
            if "{expert}" in header.source:
                yield from (match.url for match in matches(header.source))
        elif isinstance(results, Results):
            if suffix_of(header.source):  # a manifest or a file of shapes, and not a folder that an export may lie in
                yield header.source
            yield from results.input_urls()
            for source in filter(None, (header.inputs.images, photos)):
                with suppress(InputsGone):
                    yield from (match.url for match in find_files(source, PHOTO_OR_SCAN_SUFFIXES))

    return ProtectedPaths(filter(ProtectedPaths(targets).touched_by, urls()))


def check_targets(urls: list[str], protected: ProtectedPaths, store: Store, overwrite: bool) -> None:
    """Raise `InputError` if any of the output paths `urls` must not be written.

    A path is refused if it is, contains or lies in the `store` or another `protected` path. Without `overwrite`, it is
    also refused if it exists.
    """
    for url in urls:
        if (touched := protected.touched_by(url)) == store.url:
            raise InputError(f"{url} would hold or lie in the store: choose another place")
        if touched:
            what = "is an input" if touched == url else f"is, holds or lies in {touched}, which is an input"
            raise InputError(f"{url} {what} and is never replaced: choose another place")
    if not overwrite and (existing := next(filter(files.exists, urls), None)):
        raise InputError(f"{existing} exists: choose another place, or replace such files with --overwrite")
