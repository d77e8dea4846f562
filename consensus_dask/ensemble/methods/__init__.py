"""The methods for tables of labels. Each is a file with a function `cluster`, and a row of `COMBINE_METHODS`.

The files without that function hold parts that methods build on. Numbering the clusters, the confidence and the
members' scores are the same for every method, and are not a method's concern.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple, cast

import numpy as np

from consensus_dask.core.types import Array, Floats, Ints, LazyOrArray
from consensus_dask.ensemble.methods.cuts import Hierarchy
from consensus_dask.ensemble.table.atoms import AtomIndex, find_row_atoms
from consensus_dask.ensemble.table.counts import Tally, label_items
from consensus_dask.ensemble.table.rows import Block, Rows, gets_cluster
from consensus_dask.errors import InputError
from consensus_dask.options import CombineOptions
from consensus_dask.options.methods import COMBINE_METHODS


class Partition(NamedTuple):
    """The result of a consensus method. `labels` holds each item's cluster, or -1 for an item in no cluster.

    `gap` is the relative optimality gap, for a method that proves an upper bound on its objective. `converged` is false
    if an iterative method stopped before it converged. `hierarchy` is the tree that a method has cut, if it has one.
    `tally` has the counts of the labels, which saves a pass where the method knows them.
    """

    labels: LazyOrArray
    gap: float | None = None
    converged: bool = True
    hierarchy: Hierarchy | None = None
    tally: Tally | None = None


TableMethod = Callable[[Rows, CombineOptions], Partition]


def load_method(name: str) -> TableMethod:
    """Import the consensus method with this name, and return its function `cluster(rows, options)`."""
    return cast(TableMethod, import_module(f"{__name__}.{COMBINE_METHODS[name].module}").cluster)


def check_enough_atoms(k: int | None, n_atoms: int) -> None:
    """Raise `InputError` if `k` clusters are asked for, but the table has only `n_atoms` < k distinct rows."""
    if k is not None and k > n_atoms:
        raise InputError(f"k is {k}, but the members tell only {n_atoms} distinct row{'s' * (n_atoms != 1)} apart")


def cluster_by_atoms(
    rows: Rows, options: CombineOptions, max_atoms: int, cluster_atoms: Callable[[Array, Floats], Partition]
) -> Partition:
    """Cluster the distinct rows (atoms) of a table of labels, and give each item the cluster of its row.

    `cluster_atoms(row_groups, sizes)` does the clustering. It gets each atom's group in each member (input clustering),
    and each atom's number of items. Rows that no member labelled, or that most call noise, are left out and get the
    label -1. More than `max_atoms` distinct rows raise `InputError`.
    """
    atoms = find_row_atoms(rows, max_atoms)
    if atoms is None:
        advice = "the default method takes any number, but not very many clusters"
        raise InputError(f"{options.method} takes at most {max_atoms:,} distinct rows; {advice}")
    is_clustered = gets_cluster(atoms.row_groups)
    check_enough_atoms(options.k, int(is_clustered.sum()))
    atom_labels = np.full(len(atoms.sizes), -1)
    partition = Partition(np.empty(0))
    if is_clustered.any():
        partition = cluster_atoms(atoms.row_groups[is_clustered], atoms.sizes[is_clustered])
    atom_labels[is_clustered] = partition.labels
    labels, tally = label_items(rows, partial(_labels_of_atoms, AtomIndex.of(atoms.row_groups, atom_labels)))
    return partition._replace(labels=labels, tally=tally)


def _labels_of_atoms(index: AtomIndex, block: Block) -> Ints:
    return index.find(block.row_groups)
