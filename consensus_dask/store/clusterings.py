"""One consensus clustering in a store: writing it, and reading it back."""

import json
import shutil
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from consensus_dask.core.types import Array, Ints, LazyOrArray
from consensus_dask.ensemble.consensus import COLUMNS, Consensus, EvidenceForK, HeatMapSample
from consensus_dask.errors import InputError
from consensus_dask.features.model import FittedModel
from consensus_dask.io import files
from consensus_dask.io.stamps import Checksums, checksum
from consensus_dask.io.urls import is_remote
from consensus_dask.io.zarr_arrays import METADATA, NewArray, StoredArray, group_metadata, write_arrays
from consensus_dask.store import format1
from consensus_dask.store.drafts import CheckedFiles, Draft, staged_results
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import ClusteringHeader, ClusteringResult, StoredTable, encode

CHUNK_ITEMS = 2**20  # a few megabytes a file, which suits disks and object stores alike
MAX_COASSOCIATED_ITEMS = 500_000  # whose matrix takes a terabyte
CLUSTER_COLUMNS = ("size", "stability", "pivot")


def check_room(store: Store, items: int) -> None:
    """Raise `InputError` if the co-association matrix of `items` items is too large to write to the store.

    There is a fixed limit on the items, and a local store also needs free disk space for the uncompressed matrix.
    """
    needed = 4 * items**2
    size = f"the co-association matrix of {items:,} items takes up to {needed / 1e9:,.1f} GB"
    if items > MAX_COASSOCIATED_ITEMS:
        raise InputError(f"{size}, and the limit is {MAX_COASSOCIATED_ITEMS:,} items: leave out --coassociation")
    if not is_remote(store.url) and needed > (free := shutil.disk_usage(store.url).free):
        raise InputError(f"{size}, but only {free / 1e9:,.1f} GB are free at {store.url}")


@dataclass(frozen=True)
class StoredIds:
    """The items' ids in a store, which are read only when they are asked for. It implements `ItemIds`."""

    values: StoredArray
    name: Hashable

    def __getitem__(self, rows: slice) -> pd.Index[Any]:
        return _as_index(self.values[rows], self.name)

    def take(self, indices: Ints) -> pd.Index[Any]:
        """Return some ids, holding one chunk at a time."""
        step, order = self.values.chunks[0], np.argsort(indices)
        chunk, place = np.divmod(indices[order], step)
        found = [self.values[at * step : (at + 1) * step][place[chunk == at]] for at in np.unique(chunk).tolist()]
        return _as_index(np.concatenate([self.values[:0], *found])[np.argsort(order)], self.name)


def _as_index(ids: Array, name: Hashable) -> pd.Index[Any]:
    return pd.Index(ids if ids.dtype.kind in "iu" else pd.array(ids.astype(object, copy=False), "str"), name=name)


def save_consensus(
    store: Store,
    header: ClusteringHeader,
    consensus: Consensus,
    coassociation: LazyOrArray | None,
    check_can_write: Callable[[], None],
    begun: tuple[str, Checksums] | None = None,
) -> None:
    """Write a consensus clustering to the store, replacing any earlier result.

    `header` records the run's input and options. `coassociation` is the matrix of items × items to store too, or None.
    `check_can_write` is called before the arrays are written and before they are committed, and raises to prevent it.
    If workers have `begun` a draft with the arrays for each item, this is its folder and their checksums.
    """
    arrays = dict(consensus.item_arrays)
    arrays |= {f"clusters/{name}": column.to_numpy() for name, column in consensus.clusters.items()}
    groups = {f"clusters/{METADATA}": encode(header)}  # with a spare copy of the header
    if consensus.sample is not None:
        arrays |= {f"sample/{name}": values for name, values in consensus.sample._asdict().items()}
        groups[f"sample/{METADATA}"] = group_metadata({})
    if consensus.evidence is not None:
        arrays["sample/labels_by_k"] = consensus.evidence.sample_labels.astype(np.int32)
    if consensus.find_model is not None:
        arrays |= {f"model/{name}": values for name, values in consensus.find_model().arrays().items()}
        groups[f"model/{METADATA}"] = group_metadata({})
    if consensus.confusion is not None:
        arrays["confusion"] = consensus.confusion
    if (ids := consensus.item_ids) is not None:
        arrays["ids"] = ids.values if isinstance(ids, StoredIds) else storable_ids(ids[:])
        pivots = ids.take(arrays["clusters/pivot"]) if consensus.pivot_ids is None else consensus.pivot_ids
        arrays["clusters/pivot_id"] = storable_ids(pivots)
    if coassociation is not None:
        arrays["coassociation"] = coassociation
    check_can_write()
    draft, written = (Draft(store.url, begun[0]), begun[1]) if begun else (Draft.begin(store, store.url), {})
    if not draft.is_staged:
        store.write_header(header)
    files.write_all(draft.folder, groups)
    new = {
        name: NewArray(values, CHUNK_ITEMS) for name, values in arrays.items() if not isinstance(values, StoredArray)
    }
    checksums = {key: value for key, value in written.items() if key.partition("/")[0] in arrays.keys() - new}
    checksums |= write_arrays(draft.folder, new)
    checksums |= {key: checksum(content) for key, content in groups.items()}
    check_can_write()
    record = replace(header, result=_header_result(consensus), files=checksums, finished=True)
    draft.complete(record)
    draft.put_in_place(store, record)


def storable_ids(ids: pd.Index[Any]) -> Array:
    """Return the items' ids as whole numbers if they are, and otherwise as text."""
    if isinstance(ids.dtype, np.dtype) and ids.dtype.kind in "iu":
        return ids.to_numpy()
    if ids.dtype.type is str and not ids.hasnans:
        return ids.to_numpy(object)
    return np.array(["/".join(map(str, each)) if ids.nlevels > 1 else str(each) for each in ids.tolist()], object)


def _header_result(consensus: Consensus) -> ClusteringResult:
    """Return the part of a consensus that goes into the store's JSON header: the method, its status and the scores.

    The scores are those of the input clusterings. Everything else is stored as arrays.
    """

    def stored(table: pd.DataFrame) -> StoredTable:
        return msgspec.convert(json.loads(table.to_json(orient="split", double_precision=15)), StoredTable)

    by_k = consensus.evidence and stored(consensus.by_k)
    id_name = None if consensus.item_ids is None or consensus.item_ids.name is None else str(consensus.item_ids.name)
    gap = None if consensus.gap is None else float(consensus.gap)
    return ClusteringResult(
        consensus.method,
        gap,
        bool(consensus.converged),
        stored(consensus.experts),
        id_name,
        by_k,
        consensus.has_structure,
        consensus.names,
        consensus.classes,
        consensus.total_confidence,
    )


def load_consensus(store: Store) -> Consensus:
    """Open the clustering in a store. Each file's checksum, if the store has any, is verified when the file is read."""
    result, stored = _open_result(store)

    def read(name: str) -> Array:
        """Read the whole of the stored array that has this name."""
        return stored.array(name).in_memory()

    item_arrays = {name: stored.array(name) for name in COLUMNS if name in ("labels", "confidence") or stored.has(name)}
    clusters = pd.DataFrame({name: read(f"clusters/{name}") for name in CLUSTER_COLUMNS})
    if isinstance(stored, format1.UncheckedFiles):
        format1.check_sizes(store, read("labels"), clusters["size"].to_numpy())
    sample = None
    if stored.has("sample/items"):
        items = read("sample/items")
        labels = read("sample/labels") if stored.has("sample/labels") else read("labels")[items]
        sample = HeatMapSample(items, read("sample/groups"), labels)
    by_k = None if result.by_k is None else _as_frame(result.by_k, "k")
    return Consensus(
        item_arrays=item_arrays,
        experts=_as_frame(result.experts, "expert").astype({"groups": int}),
        clusters=clusters.rename_axis("cluster"),
        method=result.method,
        item_ids=StoredIds(stored.array("ids"), result.id_name) if stored.has("ids") else None,
        gap=result.gap,
        converged=result.converged,
        sample=sample,
        total_confidence=result.total_confidence,
        pivot_ids=_as_index(read("clusters/pivot_id"), None) if stored.has("clusters/pivot_id") else None,
        has_structure=result.has_structure,
        names=result.names,
        classes=result.classes,
        confusion=read("confusion") if result.classes else None,
        find_evidence=None if by_k is None else partial(EvidenceForK, by_k, read("sample/labels_by_k")),
        find_model=cache(partial(_load_model, stored)) if stored.has("model/points") else None,
    )


def _load_model(stored: CheckedFiles | format1.UncheckedFiles) -> FittedModel:
    """Read the model that labels new rows."""
    names = [field.name for field in fields(FittedModel) if stored.has(f"model/{field.name}")]
    return FittedModel.from_arrays({name: stored.array(f"model/{name}").in_memory() for name in names})


def _as_frame(table: StoredTable, index_name: str) -> pd.DataFrame:
    """Return a table of a header as a frame."""
    return pd.DataFrame(table.data, table.index, table.columns, dtype=float).rename_axis(index_name)


def _open_result(store: Store) -> tuple[ClusteringResult, CheckedFiles | format1.UncheckedFiles]:
    """Return the metadata of the clustering in a store, and a reader for its arrays.

    If a run was interrupted after it wrote a complete result to the staging folder, that result is used. Raise
    `InputError` if the store has no complete result.
    """
    header = store.header()
    for draft, record in [(Draft(store.url, store.url), header)] if header.finished else staged_results(store):
        if isinstance(record, ClusteringHeader) and record.result is not None:
            if record.format == 1:
                return record.result, format1.UncheckedFiles(store, None, store.url, sparse=True)
            return record.result, draft.files_of(store, record)
    raise InputError(f"{store.url} holds no results: its run did not finish, so start it again")
