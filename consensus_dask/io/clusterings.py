"""One consensus clustering in a store. docs/store.md describes the layout."""

import json
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from consensus_dask.core.types import Array
from consensus_dask.ensemble.consensus import Consensus, Sample
from consensus_dask.errors import InputError
from consensus_dask.io.arrays import create_array, open_zarr, store_array
from consensus_dask.io.store import Record, Store

CHUNK = 2**20
MOST_COASSOCIATED = 500_000  # items, which make a terabyte


def check_room(store: Store, items: int) -> None:
    """Refuse a co-association matrix that would not fit without compression."""
    needed = 4 * items**2
    size = f"the co-association matrix of {items:,} items takes up to {needed / 1e9:,.1f} GB"
    if items > MOST_COASSOCIATED:
        raise InputError(f"{size}, and the limit is {MOST_COASSOCIATED:,} items: leave out --coassociation")
    if "://" not in store.url and needed > (free := shutil.disk_usage(store.url).free):
        raise InputError(f"{size}, but only {free / 1e9:,.1f} GB are free at {store.url}")


def save_consensus(
    store: Store, header: Record, consensus: Consensus, coassociation: Any, vouch: Callable[[], None]
) -> None:
    """The header says "finished" only once every array is whole. `vouch` raises unless the work may be stored."""
    arrays = {"labels": consensus.labels, "confidence": consensus.confidence}
    arrays |= {f"clusters/{name}": column.to_numpy() for name, column in consensus.clusters.items()}
    if consensus.sample is not None:
        arrays |= {f"sample/{name}": values for name, values in consensus.sample._asdict().items()}
    if consensus.ids is not None:
        whole = isinstance(consensus.ids.dtype, np.dtype) and consensus.ids.dtype.kind in "iu"
        arrays["ids"] = consensus.ids.to_numpy() if whole else _as_text(consensus.ids)
    vouch()
    store.begin(header | {"finished": False}, fresh=True)
    for name, values in arrays.items():
        chunks = tuple(min(size, CHUNK) or 1 for size in values.shape)
        create_array(store.url, name=name, data=values, chunks=chunks)
    if coassociation is not None:
        store_array(f"{store.url}/coassociation", coassociation)
    result = {field: getattr(consensus, field) for field in ("method", "gap", "converged")}
    result["experts"] = json.loads(consensus.experts.to_json(orient="split", double_precision=15))
    result["id_name"] = None if consensus.ids is None or consensus.ids.name is None else str(consensus.ids.name)
    vouch()
    store.begin(header | {"result": result, "finished": True}, fresh=False)


def _as_text(ids: "pd.Index[Any]") -> Array:
    names = ["/".join(map(str, levels)) for levels in ids] if ids.nlevels > 1 else list(map(str, ids.tolist()))
    return np.array(names, np.dtypes.StringDType())


def load_consensus(store: Store, header: Record) -> Consensus:
    if not header["finished"]:
        raise InputError(f"{store.url} holds no results: its run did not finish, so start it again")
    root: Any = open_zarr(store.url)
    result, clusters = header["result"], {name: root[f"clusters/{name}"][:] for name in ("size", "stability", "pivot")}
    experts = pd.DataFrame(**result["experts"], dtype=float).rename_axis("expert").astype({"groups": int})
    ids: Array | None = root["ids"][:] if "ids" in root else None
    return Consensus(
        root["labels"][:],
        root["confidence"][:],
        experts,
        pd.DataFrame(clusters).rename_axis("cluster"),
        ids=None if ids is None else pd.Index(ids if ids.dtype.kind in "iu" else ids.tolist(), name=result["id_name"]),
        sample=Sample(root["sample/items"][:], root["sample/groups"][:]) if "sample" in root else None,
        **{field: result[field] for field in ("method", "gap", "converged")},
    )
