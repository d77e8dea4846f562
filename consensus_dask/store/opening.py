"""Opening a store of any kind."""

from typing import TYPE_CHECKING, Any

from consensus_dask.errors import InputError
from consensus_dask.store.layout import Store
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.results import Results
from consensus_dask.store.schema import CorpusHeader

if TYPE_CHECKING:
    from consensus_dask.ensemble.consensus import Consensus


def open_store(store: Store) -> Results[Any] | Consensus:
    """Open a corpus, or the clustering that `combine` or `cluster` wrote."""
    if isinstance(store.header(), CorpusHeader):
        return open_corpus(store)
    from consensus_dask.store.clusterings import load_consensus  # a corpus's workers need none of the ensemble layer

    return load_consensus(store)


def open_corpus(store: Store) -> MaskResults | ObjectResults:
    """Open a store that `fuse` wrote. Raise `InputError` if it holds a clustering."""
    header = store.header()
    if not isinstance(header, CorpusHeader):
        raise InputError(f"{store.url} holds a clustering, not fused masks")
    return ObjectResults(store, header) if header.options["kind"] == "objects" else MaskResults(store, header)
