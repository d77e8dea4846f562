"""Opening a store of any kind."""

from typing import TYPE_CHECKING, Any

from consensus_dask.io.urls import Pathlike
from consensus_dask.store.layout import Store
from consensus_dask.store.opening import open_store
from consensus_dask.store.results import Results

if TYPE_CHECKING:
    from consensus_dask.ensemble.consensus import Consensus
    from consensus_dask.features.labelling import EnsembleEstimator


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
    if isinstance(opened := open_store(store), Results):
        return opened
    from consensus_dask.workflows.clusterings.stored import with_recut  # a corpus needs none of those layers

    return with_recut(store, opened, estimator_for)


def estimator_for(method: str) -> "EnsembleEstimator":
    """Return a new estimator for a method of the command `cluster`."""
    from consensus_dask.api.estimators import ConsensusClustering, PivotKMeans  # scikit-learn is slow to import

    return PivotKMeans() if method == "pivot" else ConsensusClustering()
