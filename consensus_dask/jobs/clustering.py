"""One clustering from a file into a store: of a table of labels, or of features."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from consensus_dask.ensemble.combine import combine_rows
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.table import Table
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.clusterings import check_room, load_consensus, save_consensus
from consensus_dask.io.formats import suffix_of
from consensus_dask.io.matrices import READERS, Matrix, Source, read_matrix
from consensus_dask.io.store import Store, recorded
from consensus_dask.jobs.rows import lazy_coassociation, load_rows
from consensus_dask.options import CombineOptions


class ClusteringJob:
    """Making one checks the store, but reads no table and writes nothing."""

    def __init__(self, source: Source, out: str, options: dict[str, Any], overwrite: bool) -> None:
        self.source, self.url, self.store = source, source.source, Store(files.absolute(out))
        if (suffix := suffix_of(out)) in READERS and suffix != ".zarr":
            raise InputError(f"the output is a Zarr store, not a {suffix} file: give it a name such as out.zarr")
        inputs = {name: value for name, value in asdict(source).items() if name != "features"}
        self.header = recorded("cluster" if source.features else "combine", inputs, options)
        self.before = self.store.claim(self.header["job"], [self.url], overwrite)
        self.store.check_same(self.before, self.header)
        self.header["stamp"] = files.digest([self.url])

    @cached_property
    def matrix(self) -> Matrix:
        return read_matrix(self.source)

    def finished(self) -> Consensus | None:
        """The stored result, if it is of this very input."""
        same = self.before and self.before["finished"] and self.before["stamp"] == self.header["stamp"]
        return load_consensus(self.store, self.before) if self.before and same else None

    def table(self, members_in: str | None) -> Table:
        values, ids, _ = self.matrix
        with files.blaming(self.url):
            table = Table.of(values, members_in, find_ids=False)
        if ids is None:
            return table
        return table._replace(names=ids.tolist()) if members_in == "rows" else table._replace(ids=ids)

    def combine(self, table: Table, options: CombineOptions, coassociation: bool) -> Consensus:
        with self.store.locked():
            if coassociation:
                check_room(self.store, table.values.shape[0])
            with files.blaming(self.url):
                rows = load_rows(table, options.noise)
                consensus = replace(combine_rows(rows, options), ids=table.ids)
            save_consensus(self.store, self.header, consensus, lazy_coassociation(rows) if coassociation else None)
        return consensus

    def cluster(self, find: Callable[[Matrix], Consensus]) -> Consensus:
        matrix = self.matrix
        with self.store.locked():
            with files.blaming(self.url):
                consensus = replace(find(matrix), ids=matrix.ids)
            save_consensus(self.store, self.header, consensus)
        return consensus
