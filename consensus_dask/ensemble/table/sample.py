"""A weighted sample of atoms in which rare rows are over-represented, so that small clusters are not missed.

It is drawn by priority sampling (Duffield, Lund and Thorup, "Priority sampling for estimation of arbitrary subset
sums", Journal of the ACM, 2007), first within each block, and again whenever samples are merged.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import group_sums, label_rows
from consensus_dask.core.types import Array, Bools, Floats
from consensus_dask.ensemble.table.parts import joined
from consensus_dask.ensemble.table.rows import Block, Rows, gets_cluster
from consensus_dask.model.atoms import sum_over_votes


class AtomSample(NamedTuple):
    """A weighted sample of the distinct rows (atoms) of a table of labels, without noise and unlabelled rows.

    `row_groups` holds each atom's group in each member (input clustering).

    Attributes
    ----------
    row_groups : array of shape (n_atoms, n_members)
    observed_sizes : array of shape (n_atoms,)
        The number of items that were seen to have each row.
    sizes : array of shape (n_atoms,)
        The number of items that each atom stands for: its own, and a share of those that were not drawn.
    importance : array of shape (n_atoms,)
        The weight to which each atom's chance of being drawn is proportional.
    """

    row_groups: Array
    observed_sizes: Floats
    sizes: Floats
    importance: Floats

    @classmethod
    def from_rows(cls, row_groups: Array, observed_sizes: Floats, sizes: Floats, importance: Floats) -> AtomSample:
        """Build a sample from rows that may repeat, merging equal rows and summing their sizes and importance.

        The arguments are the class's attributes, with an element for each row.
        """
        atom, first = label_rows(row_groups)
        sums = (group_sums(atom, values) for values in (observed_sizes, sizes, importance))
        return cls(row_groups.take(first, axis=0), *sums)

    def with_stratum(self, is_inside: Bools, stratum: AtomSample) -> AtomSample:
        """Return the sample with its atoms in the mask `is_inside` replaced by a sample of just that `stratum`."""
        outside = AtomSample(self.row_groups, *(values * ~is_inside for values in self[1:]))
        both = AtomSample.from_rows(*joined([outside, stratum]))
        return AtomSample(*(values[both.sizes > 0] for values in both))

    def favouring(self, is_favoured: Bools) -> AtomSample:
        """Return the sample with extra importance that sums to 1, spread evenly over the favoured atoms' items."""
        favoured = self.sizes * is_favoured
        return self._replace(importance=self.importance + favoured / max(favoured.sum(), 1))

    def subsample(self, max_atoms: int, seed: list[int]) -> AtomSample:
        """Return a random sample of at most `max_atoms` of these distinct rows, drawn by their importance.

        The sizes of those that are kept are scaled up, so that every sum of sizes stays unbiased. `seed` seeds the
        draw.
        """
        n_atoms = len(self.row_groups)
        if n_atoms <= max_atoms:
            return self
        priority = self.importance / (1 - np.random.default_rng(seed).random(n_atoms))
        order = np.argpartition(-priority, max_atoms)
        kept, threshold = np.sort(order[:max_atoms]), priority[order[max_atoms]]
        scale = np.maximum(threshold / self.importance[kept], 1)
        return AtomSample(
            self.row_groups[kept], self.observed_sizes[kept], self.sizes[kept] * scale, self.importance[kept] * scale
        )


class Sampler(NamedTuple):
    """Draws up to `max_atoms` distinct rows of a table of labels, block by block, favouring rare rows.

    A row's chance is proportional to the sum of `group_importance` over its groups. Each block gives the share
    `sampling_rate` of its rows, or up to `min_atoms` if that is more.
    """

    group_importance: Floats
    sampling_rate: float
    max_atoms: int
    min_atoms: int
    seed: int

    @classmethod
    def of(cls, rows: Rows, max_atoms: int, min_atoms: int, seed: int) -> Sampler:
        """Let half of the draws fall evenly over the items, and half evenly over each input clustering's groups."""
        groups, n_items = rows.groups, len(rows)
        share_of_member = groups.is_real / np.maximum(groups.size * groups.groups_per_member[groups.member], 1)
        return cls((1 / n_items + share_of_member) / groups.n_members, max_atoms / n_items, max_atoms, min_atoms, seed)

    def draw(self, rows: Rows) -> AtomSample:
        """Return the sample of a whole table, without its noise and its unlabelled rows."""
        return rows.summarise(self._draw_clustered, self.merge)

    def _draw_clustered(self, block: Block) -> AtomSample:
        return self.draw_among(block, gets_cluster(block.row_groups))

    def draw_among(self, block: Block, is_eligible: Bools) -> AtomSample:
        """Return a sample of those rows of one block that are in the mask `is_eligible`."""
        n_rows = len(is_eligible)
        row_groups = block.row_groups if is_eligible.all() else block.row_groups[is_eligible]
        # Without this cap, the short blocks of a wide table would all be kept whole.
        min_atoms = min(self.min_atoms, int(n_rows * max(4 * self.sampling_rate, 1 / 16)))
        n_atoms = max(int(self.sampling_rate * n_rows), min_atoms, 1)
        ones = np.ones(len(row_groups))
        atoms = AtomSample.from_rows(row_groups, ones, ones, sum_over_votes(row_groups, self.group_importance))
        return atoms.subsample(n_atoms, [self.seed, block.start])

    def merge(self, samples: Sequence[AtomSample]) -> AtomSample:
        """Return a sample of all the rows that some samples were drawn from."""
        merged = AtomSample.from_rows(*joined(samples)) if len(samples) > 1 else AtomSample(*samples[0])
        return merged.subsample(self.max_atoms, [self.seed, int(merged.observed_sizes.sum())])
