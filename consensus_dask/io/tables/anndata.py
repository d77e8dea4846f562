"""AnnData, as `.h5ad` or Zarr: columns of `obs` for labels, and an embedding, a layer or `X` for features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from consensus_dask.core.types import LazyOrArray
from consensus_dask.core.words import listed
from consensus_dask.errors import InputError, from_extra
from consensus_dask.io import files
from consensus_dask.io.tables import ArrayOnDisk, Matrix, TableSource, describe_roles
from consensus_dask.io.tables.columns import matching_columns
from consensus_dask.io.zarr_arrays import open_zarr
from consensus_dask.options.formats import suffix_of

EXPORTED_COLUMNS = [
    f"consensus_{name}" for name in ("label", "confidence", "second_best", "margin", "name", "unfamiliar")
]


def read(source: TableSource) -> Matrix:
    """Return the labels or features that `source` selects from an AnnData file (`.h5ad` or Zarr), with the ids.

    `source.key` names `X`, a layer, an entry of `obsm` or, for labels, columns of `obs`. Features default to `X_pca`,
    or else to `X`.
    """
    read_element = from_extra("anndata", "anndata.io", "AnnData files").read_elem
    with _open_root(source.source) as root:
        obs = read_element(root["obs"])
        paths = {name: f"{part}/{name}" for part in ("layers", "obsm") if part in root for name in root[part]}
        if "X" in root:
            paths["X"] = "X"
        key = source.key
        if source.features and not key:
            key = ("X_pca" if "X_pca" in paths else "X",)
        if len(key) == 1 and (path := paths.get(key[0].removeprefix("obsm/").removeprefix("layers/"))):
            note = f"It is the array {path!r}."
            has_genes = source.features and not path.startswith("obsm/")
            genes = read_element(root["var"]).index.tolist() if has_genes else None
            if root[path].attrs.get("encoding-type") in ("array", "csr_matrix"):  # these can be read row by row
                return Matrix(
                    ArrayOnDisk(partial(_open_rows, source.source, path)), obs.index, note, feature_names=genes
                )
            return Matrix(read_element(root[path]), obs.index, note, feature_names=genes)
    if source.features:
        raise InputError(f"--key must name one of its arrays: {listed(list(paths))}")
    if not key:
        labels = [str(name) for name, dtype in obs.dtypes.items() if dtype.kind != "f"]
        raise InputError(f"say which columns of obs are clusterings, as in --key 'leiden*'. It has {listed(labels)}")
    members = members_of_obs(obs, key, source.exclude)
    roles = {"Ids": ["obs_names"], "Members": members.columns, "Neither": obs.columns.drop(members.columns)}
    return Matrix(members.reset_index(drop=True), obs.index, describe_roles(roles))


def members_of_obs(obs: pd.DataFrame, key: Sequence[str], exclude: Sequence[str]) -> pd.DataFrame:
    """Return the columns that match `key`. Those that an export has added match only by their whole names."""
    own = set(matching_columns(obs, EXPORTED_COLUMNS, exactly=True)) - set(matching_columns(obs, key, exactly=True))
    return obs.iloc[:, [at for at in matching_columns(obs, key) if at not in own.union(matching_columns(obs, exclude))]]


@contextmanager
def _open_root(url: str) -> Iterator[Any]:
    """Yield the root HDF5 or Zarr group of an AnnData file, without reading its data."""
    if suffix_of(url) != ".h5ad":
        yield open_zarr(url)
        return
    import h5py

    with files.opened(url) as stream, h5py.File(stream, "r") as root:
        yield root


@contextmanager
def _open_rows(url: str, path: str) -> Iterator[LazyOrArray]:
    """Yield the dense or sparse array at `path` within the AnnData file `url`, so that slices of rows can be read."""
    from anndata.io import sparse_dataset

    with _open_root(url) as root:
        element = root[path]
        yield element if hasattr(element, "shape") else sparse_dataset(element)
