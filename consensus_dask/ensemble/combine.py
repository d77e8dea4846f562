"""From a table of labels to its consensus, by any method."""

from dataclasses import replace
from functools import partial

from consensus_dask.ensemble.classes import are_names, combine_names
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.methods import load_method
from consensus_dask.ensemble.methods.profile import has_too_many_groups
from consensus_dask.ensemble.scores import score_consensus
from consensus_dask.ensemble.table.counts import Clusters
from consensus_dask.ensemble.table.rows import Rows
from consensus_dask.options import CombineOptions
from consensus_dask.options.methods import COMBINE_METHODS, DEFAULT_COMBINE_METHOD


def combine_rows(rows: Rows, options: CombineOptions) -> Consensus:
    """Return the consensus clustering of a table of labels, with scores for its items, clusters and members.

    `rows` is the table, with a row for each item and a column for each member (input clustering). If `options` names no
    method, the default is used, or "fbes" where the members have too many clusters for the default.
    """
    may_be_names = options.kind is None and options.k is None and options.method is None
    if options.kind == "classes" or (may_be_names and are_names(rows, options)):
        return combine_names(rows, options)
    method = options.method or ("fbes" if has_too_many_groups(rows.groups, options.k) else DEFAULT_COMBINE_METHOD)
    partition = load_method(method)(rows, replace(options, method=method))
    clusters = Clusters.of(rows, partition.labels, partition.tally)
    consensus = replace(score_consensus(rows, clusters, method), gap=partition.gap, converged=partition.converged)
    if COMBINE_METHODS[method].k != "refused":
        consensus = replace(consensus, recut=partial(_at_k, rows, replace(options, method=method)))
    if (hierarchy := partition.hierarchy) is None or consensus.sample is None:
        return consensus
    has_structure = hierarchy.weights.has_structure and (clusters.k > 1 or options.k is not None)
    find_evidence = partial(hierarchy.evidence, clusters.k, consensus.sample.groups)
    return replace(consensus, find_evidence=find_evidence, has_structure=has_structure)


def _at_k(rows: Rows, options: CombineOptions, k: int) -> Consensus:
    """Return the consensus of the same table with `k` clusters."""
    return combine_rows(rows, replace(options, k=k))
