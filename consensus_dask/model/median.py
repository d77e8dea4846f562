"""A local search for the median partition: the partition X that minimises Σ_l VoI(X, Y_l) over the experts' Y_l.

VoI is the variation of information (Meilă, "Comparing clusterings: an information based distance", 2007). With
f(n) = n log n, and up to a factor and terms that do not depend on X,

    VoI(X, Y) = Σ_s f(|s|) - 2 Σ_s Σ_g f(|s ∩ g|)    over the segments s of X and the groups g of Y.

A segment's size |s| is an overlap too: with an extra group that holds all that the expert saw. So the cost is a
weighted sum of f over one contingency table of segments × groups, and moving some atoms changes only their entries.
The moves are in `moves.py`. This module chooses which to try, from that table and not from the atoms, so that the time
goes into what the experts dispute.
"""

from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import group_sums, renumber
from consensus_dask.core.jit import kernel
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.model.agreement import share_agreeing
from consensus_dask.model.atoms import Atoms, sum_over_votes
from consensus_dask.model.moves import MAY_MOVE, MAY_START_SEGMENT, MUST_MOVE, Partition, find_slot

# More rounds can only lower the cost, and each takes about as long as the first.
MAX_ROUNDS = 4
# Splitting by every expert in every round would take time in the square of their number, so many experts take turns.
MAX_SPLITS_PER_ROUND = 10
# A group and a segment *fit* if their overlap is over this share of each. A segment is not split by a group that it
# fits, and a block tries no other segment that has under half as many of its groups as fit its own.
FIT = 2 / 3
# A smaller share of both a segment and a group is no block of its own: its atoms move one by one.
MIN_PART = 1 / 8
# Atoms are tried again only near a segment of which this share has come or gone since they last were.
MIN_CHANGE = 1 / 32
# The contingency table is looked through again after so many moves for each segment. Until then targets may be stale.
MOVES_BETWEEN_SCANS = 1 / 32


class Parts(NamedTuple):
    """The overlaps of a segment and a group that are at least MIN_PART of either.

    Attributes
    ----------
    segment, group : (n_parts,) arrays
        The segment and the group that overlap.
    of_segment, of_group : (n_parts,) arrays
        The overlap's share of the segment, as far as the group's expert saw that, and its share of the group.
    main_segment, fitting_segment : (n_groups + 1,) arrays
        The segment that overlaps each group most, and the one that fits it (see FIT) or -1. The last is for NO_VOTE.
    """

    segment: Ints
    group: Ints
    of_segment: Floats
    of_group: Floats
    main_segment: Ints
    fitting_segment: Ints


def find_median_partition(atoms: Atoms, start: Ints) -> Ints:
    """Return a partition with a low summed variation of information (VoI) to the experts', by local search.

    An atom is a set of pixels that no expert tells apart. The search begins at `start`, and both that and the result
    hold a segment for each atom.

    Each round tries to move single atoms, then whole segments (which merges them), then the parts into which each
    expert splits the segments. Last it dissolves the slivers: segments that hold most of no expert's group. With two
    experts these cost nothing, but nobody drew them. The search ends after a round without a move.
    """
    search = _Search(atoms, renumber(start)[0])
    n_splits = min(atoms.n_experts, MAX_SPLITS_PER_ROUND)
    for first in range(0, MAX_ROUNDS * n_splits, n_splits):
        n_moves = search.move_atoms() + search.merge_segments()
        n_moves += search.move_parts(np.arange(first, first + n_splits) % atoms.n_experts)
        if not n_moves + search.dissolve_slivers():
            break
    return renumber(search.segments)[0]


class _Search:
    """The steps of a round. Each returns its number of moves."""

    def __init__(self, atoms: Atoms, segments: Ints) -> None:
        self._atoms = atoms
        self._partition = Partition(atoms, segments)
        self.segments = segments  # which the partition's moves change in place
        self._group_sizes = atoms.sum_by_group(atoms.sizes)
        self._known_parts: Parts | None = None
        self._n_moves_since = 0
        self._segments_at_last_try: Ints | None = None

    def move_atoms(self) -> int:
        """Try the atoms that many experts put outside their segment. After round one, only those near a change."""
        atoms, segments, earlier = self._atoms, self.segments, self._segments_at_last_try
        parts = self._parts()
        tried = np.flatnonzero(share_agreeing(atoms.groups, parts.fitting_segment, segments) <= FIT)
        if earlier is not None:
            moved = np.flatnonzero(earlier != segments)
            sizes = group_sums(segments, atoms.sizes, self._partition.n_numbers)
            change = group_sums(np.r_[earlier[moved], segments[moved]], np.tile(atoms.sizes[moved], 2), len(sizes))
            has_changed = change >= MIN_CHANGE * sizes
            is_near = np.bincount(parts.group, has_changed[parts.segment], atoms.n_groups)
            tried = tried[sum_over_votes(atoms.groups.take(tried, axis=0), is_near) > 0]
        self._segments_at_last_try = segments.copy()
        return self._move(tried, np.arange(len(tried)), np.full(len(tried), MAY_MOVE), parts)

    def merge_segments(self) -> int:
        """Try the segments of which much is in a group that lies mainly in another."""
        parts = self._parts()
        leads_elsewhere = (parts.of_segment >= 1 - FIT) & (parts.main_segment[parts.group] != parts.segment)
        return self._move_segments(self._mask(parts.segment[leads_elsewhere]), MAY_MOVE, parts)

    def dissolve_slivers(self) -> int:
        """Merge each segment that holds most of no expert's group into another, even if that raises the cost."""
        parts = self._parts(may_be_stale=False)
        return self._move_segments(~self._mask(parts.segment[parts.of_group > 1 / 2]), MUST_MOVE, parts)

    def move_parts(self, columns: Ints) -> int:
        """Try the parts into which some experts split segments. One with most of its group may stand alone."""
        atoms, parts = self._atoms, self._parts()
        n_moves = 0
        column_of_part = np.where(parts.of_segment <= FIT, atoms.group_column[parts.group], -1)
        for column in columns.tolist():
            if len(own := np.flatnonzero(column_of_part == column)):
                has_parts = self._mask(parts.segment[own])
                keys = parts.group[own] * len(has_parts) + parts.segment[own]
                chosen, blocks = _atoms_of_parts(atoms.groups, column, self.segments, has_parts, keys)
                rules = np.where(parts.of_group[own] > 1 / 2, MAY_START_SEGMENT, MAY_MOVE)
                n_moves += self._move(chosen, blocks, rules, parts)
        return n_moves

    def _move_segments(self, is_chosen: Bools, rule: int, parts: Parts) -> int:
        chosen = np.flatnonzero(is_chosen[self.segments])
        blocks, distinct = renumber(self.segments[chosen])
        return self._move(chosen, blocks, np.full(len(distinct), rule), parts)

    def _move(self, atoms: Ints, blocks: Ints, rules: Ints, parts: Parts) -> int:
        n_moves = self._partition.move(atoms, blocks, rules, parts.main_segment, parts.fitting_segment)
        self._n_moves_since += n_moves
        return n_moves

    def _mask(self, chosen: Ints) -> Bools:
        """Return, for each number that a segment may have, whether it is among the `chosen`."""
        return np.bincount(chosen, minlength=self._partition.n_numbers) > 0

    def _parts(self, may_be_stale: bool = True) -> Parts:
        """Look through the contingency table, unless little has moved since. A move's gain is exact in any case."""
        max_moves = MOVES_BETWEEN_SCANS * self._partition.n_numbers if may_be_stale else 0
        if self._known_parts is None or self._n_moves_since > max_moves:
            self._n_moves_since = 0
            partition, sizes = self._partition, group_sums(self.segments, self._atoms.sizes)
            table = partition.keys, partition.counts, partition.shift, partition.size_group
            main_segment, fitting_segment = np.full((2, len(self._group_sizes) + 1), -1)
            found = _scan_table(*table, sizes, self._group_sizes, partition.n_used, main_segment)
            parts = self._known_parts = Parts(*found, main_segment, fitting_segment)
            fits = np.minimum(parts.of_segment, parts.of_group) > FIT
            fitting_segment[parts.group[fits]] = parts.segment[fits]
        return self._known_parts


@kernel
def _atoms_of_parts(groups: Array, column: int, segments: Ints, has_parts: Bools, part_keys: Ints) -> tuple[Ints, Ints]:
    """Return the atoms that lie in some parts of the segments that `has_parts` marks, and each one's part.

    A part's key is its group in one `column` times `len(has_parts)`, plus its segment.
    """
    keys, part_in_slot = np.full(2 * len(part_keys) + 1, -1), np.full(2 * len(part_keys) + 1, -1)
    for part in range(len(part_keys)):
        slot = find_slot(keys, part_keys[part])
        keys[slot], part_in_slot[slot] = part_keys[part], part
    chosen, blocks, n_chosen = np.empty(len(segments), np.int64), np.empty(len(segments), np.int64), 0
    for atom in range(len(segments)):
        if has_parts[segments[atom]]:
            part = part_in_slot[find_slot(keys, groups[atom, column] * len(has_parts) + segments[atom])]
            chosen[n_chosen], blocks[n_chosen] = atom, part
            n_chosen += part >= 0
    return chosen[:n_chosen], blocks[:n_chosen]


@kernel
def _scan_table(
    keys: Ints,
    counts: Floats,
    shift: int,
    size_group: Ints,
    segment_sizes: Floats,
    group_sizes: Floats,
    n_used: int,
    main_segment: Ints,
) -> tuple[Ints, Ints, Floats, Floats]:
    """Return the first four fields of `Parts`, and fill in the fifth. The first four arguments are a `Partition`'s."""
    segments, groups = np.empty(n_used, np.int64), np.empty(n_used, np.int64)
    of_segment, of_group = np.empty(n_used, np.float64), np.empty(n_used, np.float64)
    most = np.zeros(len(group_sizes))  # each group's largest overlap so far
    slots = np.empty(n_used + 1, np.uint64)  # the first `n_slots` are the slots in use
    n_slots, n_parts = 0, 0
    for slot in range(len(keys)):  # A test in the loop below would be mispredicted at every other slot.
        slots[n_slots] = slot
        n_slots += counts[slot] > 0
    for slot in slots[:n_slots]:
        segment, group, count = keys[slot] >> shift, keys[slot] & ((1 << shift) - 1), counts[slot]
        if group >= len(group_sizes):
            continue
        if count > most[group] or (count == most[group] and segment < main_segment[group]):
            most[group], main_segment[group] = count, segment
        seen = segment_sizes[segment]
        if size_group[group] > len(group_sizes):
            seen = counts[find_slot(keys, (segment << shift) + size_group[group])]
        if count >= MIN_PART * min(seen, group_sizes[group]):
            segments[n_parts], groups[n_parts] = segment, group
            of_segment[n_parts], of_group[n_parts] = count / seen, count / group_sizes[group]
            n_parts += 1
    return segments[:n_parts], groups[:n_parts], of_segment[:n_parts], of_group[:n_parts]
