"""Opening a store of any kind."""

from typing import TYPE_CHECKING, Any

from consensus_dask.errors import InputError
from consensus_dask.io.urls import Pathlike
from consensus_dask.store.layout import Store
from consensus_dask.store.mask_results import MaskResults
from consensus_dask.store.object_results import ObjectResults
from consensus_dask.store.results import Results
from consensus_dask.store.schema import CorpusHeader

if TYPE_CHECKING:
    from consensus_dask.ensemble.consensus import Consensus


def open_results(out: Pathlike) -> "Results[Any] | Consensus":
    """Open a store: `Results` for a corpus, and a `Consensus` for what `combine` or `cluster` wrote.

    Parameters
    ----------
    out : str or path
        The store, of any format so far, on a disk or at a URL.

    Returns
    -------
    Results or Consensus
        Whatever is read through it is checked against its record. An image too large for memory comes as Dask arrays.

    Raises
    ------
    InputError
        If the path holds no store, or its header or its clustering is damaged.

    Examples
    --------
    >>> import consensus_dask as cd, numpy as np
    >>> for expert, mask in {"ann": [[1, 1, 0]], "bob": [[1, 1, 0]], "cem": [[1, 0, 0]]}.items():
    ...     np.save(f"scan_{expert}.npy", mask)
    >>> _ = cd.fuse_corpus("{image}_{expert}.npy", "fused.zarr", method="vote")
    >>> list(cd.open_results("fused.zarr"))
    ['scan']
    """
    store = Store.at(out)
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
