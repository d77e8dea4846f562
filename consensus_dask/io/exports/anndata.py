"""Adding a clustering to the `obs` of an `.h5ad` file: the one export that may write to an input."""

import logging
import os
import shutil
from typing import Any

import pandas as pd

from consensus_dask.core.words import listed
from consensus_dask.errors import InputError, from_extra
from consensus_dask.io import files
from consensus_dask.io.stamps import Snapshot
from consensus_dask.io.tables.anndata import EXPORTED_COLUMNS
from consensus_dask.io.urls import is_remote

OWN_COLUMNS = "consensus_dask_columns"  # the entry of `uns` that lists what an export has added
log = logging.getLogger(__name__)


def add_to_obs(url: str, items: pd.DataFrame, overwrite: bool) -> list[str]:
    """Add the columns of `items`, matched by id, and return their names. The file changes wholly or not at all."""
    elements = from_extra("anndata", "anndata.io", "AnnData files")
    import h5py

    if is_remote(url) or files.kind_of(url) != "file":
        raise InputError(f"{url} must be an AnnData file on a local disk, to whose obs the labels are added")
    path = os.path.realpath(url)
    before = Snapshot([path]).states
    draft = f"{os.path.dirname(path)}/{files.partial_name()}"
    try:
        with files.asking(url, "written"):
            shutil.copy2(path, draft)
        with files.reading(url), h5py.File(draft, "r+") as root:
            obs, uns = elements.read_elem(root["obs"]), root.require_group("uns")
            earlier = list(elements.read_elem(uns[OWN_COLUMNS])) if OWN_COLUMNS in uns else []
            _check_are_free(obs, earlier, overwrite)
            added = _matched(items, obs.index).add_prefix("consensus_")
            _replace_columns(root["obs"], earlier, added, elements.write_elem)
            elements.write_elem(uns, OWN_COLUMNS, added.columns.to_numpy(object))
        if Snapshot([path]).states != before:
            raise InputError(f"{url} changed while the labels were being added, so it is left as it is")
        with files.asking(url, "written"), open(draft, "rb") as stream:
            os.fsync(stream.fileno())
            os.replace(draft, path)
    finally:
        files.remove(draft)
    return added.columns.tolist()


def _check_are_free(obs: pd.DataFrame, earlier: list[str], overwrite: bool) -> None:
    """Raise unless each column that an export may write is missing, or is an export's and may be replaced."""
    taken = [name for name in EXPORTED_COLUMNS if name in obs]
    if foreign := [name for name in taken if name not in earlier]:
        raise InputError(f"its obs has {listed(foreign)}, which no export added: rename that")
    if taken and not overwrite:
        raise InputError(f"its obs has {listed(taken)} already: replace them with --overwrite")


def _matched(items: pd.DataFrame, ids: pd.Index[str]) -> pd.DataFrame:
    """Return the items in the order of `ids`, with clusters as categories, as Scanpy has them. The rest are missing."""
    table = items.set_axis(items.index.astype(str))
    for name in table.columns.intersection(["label", "second_best"]):
        clusters = pd.Index(range(int(table[name].max()) + 1)).astype(str).astype(object)  # which older readers know
        table[name] = pd.Categorical.from_codes(table[name].to_numpy(), clusters)
    if table.index.equals(ids):
        return table
    if table.index.has_duplicates or not table.index.isin(ids).any():
        raise InputError(f"its obs can't be matched with the items, whose ids are such as {table.index[0]!r}")
    for unmatched, message in (
        (~ids.isin(table.index), "Rows of obs that are not among the items, and get no label: %s."),
        (~table.index.isin(ids), "Items that are not in obs, and are left out: %s."),
    ):
        if unmatched.any():
            log.warning(message, f"{unmatched.sum():,}")
    return table.reindex(ids)


def _replace_columns(obs: Any, old: list[str], new: pd.DataFrame, write_element: Any) -> None:
    """Remove and add columns in the HDF5 group of a frame, and leave all others byte for byte as they are."""
    others = [name for name in obs.attrs["column-order"] if name not in old]
    for name in set(old) & set(obs):
        del obs[name]
    for name in new.columns:
        write_element(obs, name, new[name].values)
    obs.attrs["column-order"] = [*others, *new.columns]
