"""A store's results as ordinary files: masks like the inputs, and tables."""

import math
import os
import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.formats import MOST_PIXELS, suffix_of
from consensus_dask.io.results import Results, open_results
from consensus_dask.io.sheets import encoded_table
from consensus_dask.io.store import Record, Store
from consensus_dask.io.writers import WRITERS, Output
from consensus_dask.jobs.spread import in_threads

TABLES = (".csv", ".parquet")
NOT_A_NAME = re.compile(r"[\x00-\x1f\\]|(?<![^/])(\.\.?(?![^/])|/)|/$")  # what would leave the folder, or is no name


class Exported(NamedTuple):
    masks: int
    tables: list[str]
    failures: dict[str, str]


def export(out: str, dest: str, mask_format: str | None, table_format: str, overwrite: bool) -> Exported:
    """Nothing is written unless every file may be. A mask that its format can't hold fails alone."""
    results, store, dest = open_results(out), Store(files.absolute(out)), files.absolute(dest)
    targets: dict[str, Record] = {}
    if isinstance(results, Results):
        if not results.finished or suffix_of(dest) in TABLES:
            raise InputError(
                f"give a folder, not {dest}" if results.finished else f"the run that made {out} has not finished"
            )
        records = {record["name"]: record for record in store.records()}
        targets = {_target(dest, records[name], mask_format): records[name] for name in results}
        inputs = [mask["url"] for record in records.values() for mask in record["masks"]]
        failures = pd.DataFrame({"cause": pd.Series(results.failures, dtype=str)}).rename_axis("image")
        named = {"experts": results.experts, "review": results.images, "failures": failures}
    else:
        if mask_format:
            raise InputError(f"{out} holds a clustering, which has no masks for --format; --tables picks its format")
        inputs = [store.begun()["inputs"]["source"]]
        items = results.items.rename_axis(results.items.index.name or ("item" if results.ids is None else "id"))
        clusters = results.clusters.assign(pivot=items.index[results.clusters["pivot"]])
        named = {"labels": items, "experts": results.experts, "clusters": clusters}
    tables = {f"{dest}/{name}.{table_format}": table for name, table in named.items()}
    tables = {dest: named["labels"]} if suffix_of(dest) in TABLES else tables
    _check_free([*targets, *tables], inputs, store, overwrite)
    causes = in_threads(partial(_export_mask, results), list(targets), list(targets.values()))
    for url, table in tables.items():
        files.write(url, encoded_table(table, suffix_of(url)))
    failed = {record["name"]: cause for record, cause in zip(targets.values(), causes, strict=True) if cause}
    return Exported(len(targets) - len(failed), [url.rpartition("/")[2] for url in tables], failed)


def _target(dest: str, record: Record, chosen: str | None) -> str:
    suffix = f".{chosen}" if chosen else suffix_of(record["masks"][0]["url"])
    name = NOT_A_NAME.sub(lambda match: "%" + match[0].encode().hex("%"), record["name"])
    return f"{dest}/masks/{name}{suffix if suffix in WRITERS else '.zarr'}"


def _check_free(targets: list[str], inputs: list[str], store: Store, overwrite: bool) -> None:
    def real(url: str) -> str:
        return url if "://" in url else os.path.realpath(url)

    if f"{real(targets[0])}/".startswith(f"{real(store.url)}/") or real(store.url) in map(real, targets):
        raise InputError(f"{targets[0]} would lie in the store: choose another place")
    taken = [url for url in targets if files.system(url).exists(url)]
    if taken and (clash := set(map(real, taken)) & set(map(real, inputs))):
        raise InputError(f"{min(clash)} is an input, which is never replaced: choose another place")
    if taken and not overwrite:
        raise InputError(f"{taken[0]} exists: choose another place, or replace such files with --overwrite")


def _export_mask(results: Results, url: str, record: Record) -> str | None:
    """The cause, if it fails."""
    fusion, suffix = results[record["name"]], suffix_of(url)
    if suffix not in WRITERS:
        _store_array(url, fusion.labels)
        return None
    if math.prod(fusion.labels.shape) > MOST_PIXELS:
        return f"it is too large for {suffix}: choose --format zarr"
    like = next((mask["url"] for mask in record["masks"] if suffix_of(mask["url"]) == suffix), None)
    affine = record["affine"] and np.array(record["affine"])
    try:
        with files.reading(like or url):
            content = WRITERS[suffix](Output(np.asarray(fusion.labels), suffix, fusion.kind == "classes", affine, like))
    except InputError as error:
        return str(error)
    files.write(url, content)
    return None


def _store_array(url: str, labels: Any) -> None:
    if isinstance(labels, np.ndarray):
        zarr.create_array(url, data=labels, overwrite=True)
    else:
        stored = zarr.create_array(url, shape=labels.shape, dtype=labels.dtype, chunks=labels.chunksize, overwrite=True)
        labels.store(stored, lock=False)
