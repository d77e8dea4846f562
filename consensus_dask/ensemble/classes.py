"""Labels that are names, and mean the same to every member. Each item gets the name c that maximises

    Σ over the members who say c of log((K − 1) p / (1 − p)),

where K is the number of names, and p is the share of the member's items of that name to which a vote of the others
gives it too. So a name that a member uses for "don't know" hardly counts. Unlike in Dawid and Skene's model, there is
no prior, which would cost a rare class its items.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from consensus_dask.core.jit import kernel
from consensus_dask.core.names import class_key, renaming
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.core.words import listed
from consensus_dask.ensemble.consensus import Consensus
from consensus_dask.ensemble.scores import score_consensus
from consensus_dask.ensemble.table.counts import Clusters, cluster_of_entries, label_items
from consensus_dask.ensemble.table.rows import Block, Rows, gets_cluster
from consensus_dask.ensemble.table.sample import Sampler
from consensus_dask.errors import InputError
from consensus_dask.model.atoms import NO_VOTE, Atoms, find_atoms
from consensus_dask.model.classes import MAX_CLASSES, ClassVotes, normalise_confusion
from consensus_dask.model.kind import MAX_EXPERTS_MATCHED, MIN_RATIO_FOR_CLASSES, measure_id_agreement
from consensus_dask.model.reliability import confusions_with_others
from consensus_dask.options import CombineOptions

MAX_CONFUSION_CELLS = 2**27  # members × names², which take 1 GB
MAX_SAMPLE_CELLS = 2**23  # of the rows that the weights are learned on
# Each share p is smoothed by this many items at the member's overall share, which matters for a name it seldom gives.
PRIOR_ITEMS = 5
MIN_WEIGHT = 1e-3  # of a vote that is no better than chance, which still names an item that has no other


class Names(NamedTuple):
    """A table's distinct `names` in sorted order, and for each group the index of its own, or NO_VOTE."""

    names: list[str]
    of_group: Ints

    @classmethod
    def of(cls, rows: Rows, renames: tuple[str, ...]) -> Names:
        """Match the labels whatever their case and spaces. A name is spelled as most items have it."""
        rename, groups = renaming(renames), rows.groups
        real = np.flatnonzero(groups.is_real)
        table = pd.DataFrame({"name": [rename(str(label)) for label in groups.label[real]], "size": groups.size[real]})
        keys = table["name"].map(class_key)
        spelling = table.sort_values(["size", "name"]).groupby(keys)["name"].last()
        of_group = np.full(groups.n_groups, NO_VOTE)
        of_group[real] = spelling.index.get_indexer(pd.Index(keys))
        return cls(spelling.tolist(), of_group)

    def are_too_many(self, n_members: int) -> bool:
        return len(self.names) > MAX_CLASSES or n_members * len(self.names) ** 2 > MAX_CONFUSION_CELLS


def are_names(rows: Rows, options: CombineOptions) -> bool:
    """Tell whether all labels are words, on which the members agree about as well as under their best matching."""
    groups = rows.groups
    if groups.n_members < 2 or not all(isinstance(label, str) for label in groups.label[groups.is_real]):
        return False
    if not groups.is_real.any() or (names := Names.of(rows, options.rename)).are_too_many(groups.n_members):
        return False
    busiest = np.argsort(groups.size[groups.is_unseen], kind="stable")[:MAX_EXPERTS_MATCHED]
    agreement = measure_id_agreement(_sampled_atoms(rows, names, busiest, options.random_state))
    return agreement.n_equal >= MIN_RATIO_FOR_CLASSES * agreement.n_matched > 0


def combine_names(rows: Rows, options: CombineOptions) -> Consensus:
    """Return the consensus of members whose labels are names, with each cluster's name and each member's confusions."""
    groups, names = rows.groups, Names.of(rows, options.rename)
    for rule in options.rename:
        if all(renaming([rule])(str(label)) == str(label) for label in groups.label[groups.is_real]):
            raise InputError(f"the renaming {rule} changes no label; the names are {listed(names.names)}")
    if names.are_too_many(groups.n_members):
        raise InputError(f"{groups.n_members:,} members with {len(names.names):,} names are too many for classes")
    rows = rows.with_labels(np.array(names.names, object)[names.of_group[groups.is_real]])
    groups, names = rows.groups, Names.of(rows, ())
    weights = _vote_weights(rows, names, options.random_state)
    voted, tally = label_items(rows, partial(_vote_on_rows, names, weights))
    clusters, name_of_cluster = Clusters.of(rows, voted, tally), tally.clusters()

    counts = clusters.counts[: clusters.k]
    confusion = np.zeros((groups.n_members, len(names.names), len(names.names)))
    given = names.of_group[counts.indices]
    cells = groups.member[counts.indices], name_of_cluster[cluster_of_entries(counts)], given
    np.add.at(confusion, tuple(each[given != NO_VOTE] for each in cells), counts.data[given != NO_VOTE])
    return replace(
        score_consensus(rows, clusters, "vote"),
        names=[names.names[index] for index in name_of_cluster],
        classes=names.names,
        confusion=normalise_confusion(confusion),
    )


def _sampled_atoms(rows: Rows, names: Names, members: Ints, seed: int) -> Atoms:
    """Return the names that some members give to a sample of the rows, in the form in which masks have classes."""
    n_atoms = max(MAX_SAMPLE_CELLS // max(rows.groups.n_members, 2**8), 1)
    sample = Sampler.of(rows, n_atoms, n_atoms, seed).draw(rows)
    values = np.vstack([names.of_group[sample.row_groups[:, members]], np.full(len(members), NO_VOTE)])  # never empty
    return find_atoms(values, np.append(sample.sizes, 0), background=None, ignore=NO_VOTE)[0]


def _vote_weights(rows: Rows, names: Names, seed: int) -> Floats:
    """Return the weight of each group's vote."""
    groups, n_names = rows.groups, len(names.names)
    atoms = _sampled_atoms(rows, names, np.arange(groups.n_members), seed)
    votes = ClassVotes(atoms)
    counts = atoms.in_input_order(confusions_with_others(votes, np.ones(groups.n_members, bool)))
    confirmed, given = np.zeros((2, groups.n_members, n_names + 1))  # the last column is for NO_VOTE
    confirmed[:, votes.values], given[:, votes.values] = np.diagonal(counts, axis1=1, axis2=2), counts.sum(axis=1)
    overall = (confirmed.sum() + 2) / (given.sum() + 3)
    of_member = (confirmed.sum(axis=1) + PRIOR_ITEMS * overall) / (given.sum(axis=1) + PRIOR_ITEMS)
    share = ((confirmed + PRIOR_ITEMS * of_member[:, None]) / (given + PRIOR_ITEMS))[groups.member, names.of_group]
    weights: Floats = np.log(max(n_names - 1, 1) * share / (1 - share).clip(1e-9)).clip(MIN_WEIGHT)
    return weights


def _vote_on_rows(names: Names, weights: Floats, block: Block) -> Ints:
    """Return the index of each row's name, or -1 if it is noise to most members or seen by none."""
    winners = _heaviest_names(block.row_groups, names.of_group, weights, len(names.names))
    return np.where(gets_cluster(block.row_groups), winners, -1)


@kernel
def _heaviest_names(row_groups: Array, name_of_group: Ints, weights: Floats, n_names: int) -> Ints:
    """Return the name with the most weight in each row, or the first of a tie. `totals` is zero between rows."""
    winners, totals = np.empty(len(row_groups), np.int64), np.zeros(n_names + 1)
    for row in range(len(row_groups)):
        for group in row_groups[row]:
            totals[name_of_group[group]] += weights[group]
        best, most = NO_VOTE, 0.0
        for group in row_groups[row]:
            name, total = name_of_group[group], round(totals[name_of_group[group]], 9)
            if name != NO_VOTE and (total > most or (total == most and name < best)):
                best, most = name, total
        for group in row_groups[row]:
            totals[name_of_group[group]] = 0
        winners[row] = best
    return winners
