"""The default method: a weighted tree on a sample finds the clusters, and each cluster's profile labels every item.

The tree is average linkage on a co-association in which each group counts by its weight from `weights.py`, and
`cuts.py` chooses its cut. From there the labels are moved to a local maximum of the likelihood

    Σ over the items of (log size[c] + Σ over the members of (the member's weight) × log P(the item's group | c)),

where c is the item's cluster, under the latent class model of `latent_classes.py`. As a whole it follows no paper.
"""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from consensus_dask.core.grouping import group_argmax, label_rows, renumber
from consensus_dask.core.types import Array, Bools, Ints
from consensus_dask.ensemble.methods import Partition, check_enough_atoms
from consensus_dask.ensemble.methods.cuts import Hierarchy
from consensus_dask.ensemble.methods.latent_classes import Profiles
from consensus_dask.ensemble.table.counts import Tally, label_items
from consensus_dask.ensemble.table.groups import Groups
from consensus_dask.ensemble.table.rows import Block, Rows
from consensus_dask.ensemble.table.sample import AtomSample, Sampler
from consensus_dask.errors import InputError
from consensus_dask.options import CombineOptions

# With more clusters than this, the largest tree would have under four atoms for each.
MAX_CLUSTERS = 2_000
# The atoms in the tree. More resolve smaller clusters, in time and memory that grow with their square.
TREE_ATOMS_PER_CLUSTER = 8
MIN_TREE_ATOMS = 2_000
MAX_TREE_ATOMS = 8_000
# The profiles are refitted on a sample so many times the tree's. More atoms make them steadier, in linear time.
REFIT_SAMPLE_FACTOR = 8
# Bounds the memory of that sample, in atoms × members, where there are many members.
MAX_SAMPLE_CELLS = 2**23
# Each round labels the sample by the profiles, and fits them again. More change next to nothing.
N_REFITS = 3
# Each further sample may find rarer clusters, and costs one more pass over the table.
MAX_SAMPLES = 3


def has_too_many_groups(groups: Groups, k: int | None) -> bool:
    """Tell whether the input clusterings are too fine for the method "profile" to find the number of clusters.

    That is so if `k` is None and the median input clustering has more than `MAX_CLUSTERS` groups.
    """
    return k is None and _median_groups_per_member(groups) > MAX_CLUSTERS


def cluster(rows: Rows, options: CombineOptions) -> Partition:
    """Return the consensus partition of the table of labels `rows` by the default method, "profile".

    It clusters a sample by weighted average linkage, and labels every item with a latent class model of those clusters.
    Raise `InputError` if there would be more than `MAX_CLUSTERS` clusters.
    """
    k = options.k
    if has_too_many_groups(rows.groups, k):
        raise InputError(f"the members have over {MAX_CLUSTERS:,} groups each, too many for {options.method}: use fbes")
    if k is not None and k > MAX_CLUSTERS:
        raise InputError(f"k can be at most {MAX_CLUSTERS:,}, not {k:,}; the method fbes finds any number of clusters")
    return _label_items(rows, k, options.random_state)


def _label_items(rows: Rows, k: int | None, seed: int) -> Partition:
    """Cluster a sample of the table `rows`, label all items from it, and return their partition.

    `k` is the number of clusters, or None to find it.

    Items that fit their cluster badly may belong to one that the sample missed. So while new such outliers turn up, the
    work is repeated with a sample that favours them.
    """
    groups = rows.groups
    n_tree_atoms, n_refit_atoms = _sample_sizes(groups, k)
    sampler = Sampler.of(rows, n_refit_atoms, n_tree_atoms, seed)
    drawn = sampler.draw(rows)
    check_enough_atoms(k, len(drawn.row_groups))
    if not len(drawn.row_groups):
        return Partition(np.broadcast_to(-1, len(rows)))
    earlier: list[Profiles] = []
    for _ in range(MAX_SAMPLES):
        sample = drawn.favouring(_was_outlier(earlier, drawn)).subsample(n_refit_atoms, [seed, len(earlier), 0])
        tree_sample = sample.subsample(n_tree_atoms, [seed])
        new_hierarchy = Hierarchy.weighted(tree_sample, groups)
        profiles, new_exemplars = _fit_profiles(new_hierarchy, sample, k or new_hierarchy.best_k)
        if earlier and _label_alike(earlier[-1], profiles, drawn):
            break  # The outliers are only noisy rows, so another pass would find nothing new.
        hierarchy, exemplars = new_hierarchy, new_exemplars
        (tally, outliers), arrays = rows.run(partial(_label_block, profiles, sampler), partial(_merge_counts, sampler))
        tree_saw_all_items = tree_sample.observed_sizes.sum() * groups.n_members == tally.size[tally.label >= 0].sum()
        if tree_saw_all_items or _was_outlier(earlier, outliers).all():
            break
        drawn = drawn.with_stratum(_was_outlier([profiles], drawn), outliers)
        earlier.append(profiles)
    labels = arrays["labels"]
    if k is not None and len(tally.clusters()) < k:
        labels, tally = label_items(rows, partial(with_exemplars, exemplars), labels)
    return Partition(labels, hierarchy=hierarchy, tally=tally)


def _label_block(
    profiles: Profiles, sampler: Sampler, block: Block
) -> tuple[tuple[Tally, AtomSample], dict[str, Array]]:
    """Label a block. Its summary is the tally, and a sample of the rows that fit their clusters badly."""
    block = block._replace(labels=profiles.label_rows(block.row_groups))
    outliers = sampler.draw_among(block, profiles.is_outlier(block.row_groups, block.labels))
    return (Tally.of_block(len(sampler.group_importance), block), outliers), {"labels": block.labels.astype(np.int16)}


def _label_alike(first: Profiles, second: Profiles, sample: AtomSample) -> bool:
    """Tell whether two models have as many clusters, and divide a sample in the same way."""
    by_first, by_second = (renumber(model.predict(sample.row_groups))[0] for model in (first, second))
    return len(first.log_sizes) == len(second.log_sizes) and np.array_equal(by_first, by_second)


def _merge_counts(sampler: Sampler, summaries: Sequence[tuple[Tally, AtomSample]]) -> tuple[Tally, AtomSample]:
    tallies, outliers = zip(*summaries, strict=True)
    return Tally.merged(tallies), sampler.merge(outliers)


def _was_outlier(models: Sequence[Profiles], sample: AtomSample) -> Bools:
    """Return a mask of the atoms that fit their cluster badly under any of some models."""
    masks = (model.is_outlier(sample.row_groups, model.predict(sample.row_groups)) for model in models)
    return reduce(np.logical_or, masks, np.zeros(len(sample.sizes), bool))


def _median_groups_per_member(groups: Groups) -> int:
    """Return the median number of clusters in the input clusterings."""
    return int(np.median(groups.groups_per_member))


def _sample_sizes(groups: Groups, k: int | None) -> tuple[int, int]:
    """Return how many distinct rows to sample for the linkage tree, and how many for refitting the cluster model.

    Both grow, within limits, with the number of clusters to expect: `k`, or the input clusterings' median number of
    `groups` if that is larger.
    """
    expected_clusters = max(k or 0, _median_groups_per_member(groups))
    n_tree_atoms = int(np.clip(TREE_ATOMS_PER_CLUSTER * expected_clusters, MIN_TREE_ATOMS, MAX_TREE_ATOMS))
    n_refit_atoms = min(REFIT_SAMPLE_FACTOR * n_tree_atoms, MAX_SAMPLE_CELLS // groups.n_members)
    return n_tree_atoms, max(n_refit_atoms, n_tree_atoms)


def _fit_profiles(hierarchy: Hierarchy, sample: AtomSample, k: int) -> tuple[Profiles, Array]:
    """Return the latent class model of a tree's `k` clusters, refitted on a larger `sample` while none falls empty.

    Also return each cluster's exemplar (k, n_members): the row of the tree that fits it best.
    """
    tree_rows, tree_labels = hierarchy.sample.row_groups, hierarchy.cut(k)
    profiles = hierarchy.profiles(tree_labels)
    exemplars = tree_rows[group_argmax(tree_labels, profiles.goodness_of_fit(tree_rows, tree_labels), k)]
    for _ in range(N_REFITS):
        labels = profiles.predict(sample.row_groups)
        if not np.bincount(labels, minlength=k).all():
            break
        profiles = Profiles.fit(sample, labels, hierarchy.groups, hierarchy.weights.member)
    return profiles, exemplars


def with_exemplars(exemplars: Array, block: Block) -> Ints:
    """Return a block's labels, but with c for each row that equals the exemplar of c, so that no cluster is empty.

    `exemplars` holds each cluster's most typical row, as a group for each member.
    """
    n_clusters = len(exemplars)
    # The exemplars come first and are distinct, so a row that equals exemplar c gets the number c.
    row_number = label_rows(np.concatenate([exemplars, block.row_groups]))[0][n_clusters:]
    return np.where(row_number < n_clusters, row_number, block.labels)
