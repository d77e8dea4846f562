"""From a table of labels to its consensus, by any method."""

from dataclasses import replace

import numpy as np

from consensus_dask.core.types import Ints
from consensus_dask.ensemble import all_pairs, classic
from consensus_dask.ensemble.consensus import Consensus, describe, in_order
from consensus_dask.ensemble.pivots import join_pivots
from consensus_dask.ensemble.profiles import MOST_CLUSTERS, by_profiles, check_clusters, typical_groups
from consensus_dask.ensemble.rows import Rows, clustered
from consensus_dask.errors import InputError
from consensus_dask.model.em import Fit
from consensus_dask.options import CombineOptions
from consensus_dask.solver import Budget


def combine_rows(rows: Rows, options: CombineOptions) -> Consensus:
    method, fit = options.method or "profile", None
    if options.k is None and typical_groups(rows.groups) > MOST_CLUSTERS and method in ("profile", "pivot"):
        if options.method:
            raise InputError(f"the members have over {MOST_CLUSTERS:,} groups each, too many for {method}: use fbes")
        method = "fbes"
    if method in ("profile", "pivot"):
        labels = by_profiles(rows, options.k, options.random_state)
    else:
        labels, fit = _on_all_atoms(rows, method, options)
    labels, k = in_order(labels, labels >= 0)
    if method == "pivot" and k:
        labels, k = in_order(join_pivots(rows, labels, k), labels < k)
    consensus = describe(rows, labels, k, method)
    return consensus if fit is None else replace(consensus, gap=float(fit.gap), converged=fit.converged)


def _on_all_atoms(rows: Rows, method: str, options: CombineOptions) -> tuple[Ints, Fit | None]:
    most = (all_pairs if method == "fbes" else classic).MOST_ATOMS
    if (atoms := rows.atoms(most)) is None:
        instead = f"the default method takes any number, for up to {MOST_CLUSTERS:,} clusters"
        raise InputError(f"{method} takes at most {most:,} distinct rows; {instead}")
    kept, labels, fit = clustered(atoms.said), np.full(len(atoms.mass), -1), None
    said, mass = atoms.said[kept], atoms.mass[kept]
    check_clusters(options.k, len(mass))
    if not len(mass):
        return labels[atoms.atom], None
    if method == "fbes":
        fit = all_pairs.by_all_pairs(said, mass, rows.groups, options.prior, Budget.of(options.time_limit), rows.run)
        labels[kept] = fit.labels
    elif method == "pam":
        labels[kept] = classic.by_medoids(said, mass, options.k or 0)
    else:
        labels[kept] = classic.by_linkage(said, mass, rows.groups, options.k, method)
    return labels[atoms.atom], fit
