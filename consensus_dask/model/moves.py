"""A partition of the atoms in which blocks are moved to lower the cost that `median.py` defines."""

import numpy as np

from consensus_dask.core.grouping import first_slot
from consensus_dask.core.jit import inlined, kernel
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.model.atoms import NO_VOTE, Atoms

# The gain that a move needs for each pixel that it moves. Two experts tie everywhere, and rounding must not decide.
MIN_GAIN = 1e-7
# What may be done with a block.
MAY_MOVE = 0  # move it to another segment, if that lowers the cost
MAY_START_SEGMENT = 1  # the same, or make it a segment of its own
MUST_MOVE = 2  # move it to the best other segment, even if that raises the cost
# f(n) = n log n for small whole numbers, which saves most logarithms.
N_LOG_N: Floats = np.arange(2.0**12) * np.log(np.arange(2.0**12).clip(1))


class Partition:
    """A segment for each atom, with a hash table of the pixels that each segment shares with each group.

    Attributes
    ----------
    segments, sizes : (n_atoms,) arrays
        Each atom's segment, and its number of pixels.
    n_numbers : int
        One more than the highest number that a segment has had, and so the number that a new segment gets.
    groups, weights
        The experts' labels with extra columns, and the weight of each group in the cost. An extra column has one group,
        of all the pixels that an expert saw, so a segment's overlap with it is the segment's size. The experts who saw
        everything share the first one, whose weight is their number. Each other expert's has weight 1, and the experts'
        own groups have weight -2.
    size_group : (n_groups,) array
        That extra group, for each of the experts' own.
    keys, counts, n_used
        The hash table. A key is `(segment << shift) + group`, or -1 in a free slot.
    """

    def __init__(self, atoms: Atoms, segments: Ints) -> None:
        self.segments, self.sizes, self._n_experts = segments, atoms.sizes, atoms.n_experts
        saw_only_part = (atoms.groups == NO_VOTE).any(axis=0) if atoms.has_gaps else np.zeros(atoms.n_experts, bool)
        in_size_group = np.c_[np.ones(len(segments), bool), atoms.groups[:, saw_only_part] != NO_VOTE]
        extra = atoms.n_groups + np.arange(in_size_group.shape[1], dtype=np.int32)
        self.groups = np.hstack([atoms.groups, np.where(in_size_group, extra, NO_VOTE)])
        self.weights: Floats = np.r_[
            np.full(atoms.n_groups, -2.0), (~saw_only_part).sum(), np.ones(saw_only_part.sum())
        ]
        self.size_group = atoms.n_groups + (np.cumsum(saw_only_part) * saw_only_part)[atoms.group_column]
        self.n_numbers = int(segments.max()) + 1
        self.shift = len(self.weights).bit_length()
        segment, group, shared = atoms._replace(groups=self.groups, group_value=self.weights).overlaps_with(segments)
        self._make_table((segment << self.shift) + group, shared)

    def _make_table(self, keys: Ints, counts: Floats) -> None:
        """Fill a new hash table, which has room for some moves before it is half full."""
        self.n_used = len(keys)
        n_slots = 5 * len(keys) // 2 + 4 * len(self.weights)
        self.keys: Ints = np.full(n_slots, -1)
        self.counts: Floats = np.zeros(n_slots)
        _insert(self.keys, self.counts, keys, counts)

    def move(self, atoms: Ints, blocks: Ints, rules: Ints, main_segment: Ints, fitting_segment: Ints) -> int:
        """Move each block once, to the segment where it costs least, and return the number of moves.

        Some `atoms` are divided into `blocks`, each within one segment and with one of the `rules`. Only a few targets
        are tried: for each expert, the `main_segment` of the group that the expert mainly gives the block; and only if
        at least half as many experts point there as have groups whose `fitting_segment` is the block's own.
        """
        if not len(atoms):
            return 0
        bounds = np.append(0, np.cumsum(np.bincount(blocks, minlength=len(rules))))
        atoms = atoms[np.argsort(blocks, kind="stable")]
        n_moves = n_done = 0
        while n_done < len(rules):
            if 2 * (self.n_used + len(self.weights)) > len(self.keys):
                self._make_table(self.keys[self.counts > 0], self.counts[self.counts > 0])
            n_tried, n_moved, self.n_used, self.n_numbers = _move_blocks(
                (self.keys, self.counts, self.n_used, self.shift, self.weights, N_LOG_N),
                (self.groups, self.sizes, self.segments, self.n_numbers, self._n_experts),
                (main_segment, fitting_segment),
                (atoms, bounds[n_done:], rules[n_done:]),
            )
            n_moves += n_moved
            n_done += n_tried
        return n_moves


@kernel
def _insert(keys: Ints, counts: Floats, new_keys: Ints, new_counts: Floats) -> None:
    for index in range(len(new_keys)):
        slot = find_slot(keys, new_keys[index])
        keys[slot], counts[slot] = new_keys[index], new_counts[index]


@kernel
def _move_blocks(
    table: tuple[Ints, Floats, int, int, Floats, Floats],
    partition: tuple[Array, Floats, Ints, int, int],
    by_group: tuple[Ints, Ints],
    blocks: tuple[Ints, Ints, Ints],
) -> tuple[int, int, int, int]:
    """Do `Partition.move` until the table is half full. Return the blocks tried and moved, `n_used` and `n_numbers`."""
    keys, counts, n_used, shift, weights, n_log_n = table
    groups, sizes, segments, new_segment, n_experts = partition
    main_segment, fitting_segment = by_group
    atoms, bounds, rules = blocks  # Block b is `atoms[bounds[b] : bounds[b + 1]]`.
    overlap = np.zeros(len(weights))  # the current block's pixels in each group
    touched = np.empty(len(weights) + 1, np.int64)  # the first `n_touched` are the groups whose overlap is not 0
    main_group = np.empty(groups.shape[1], np.int64)  # each column's group with the largest overlap
    targets = np.empty(n_experts + 2, np.int64)
    n_pointing = np.zeros(new_segment + len(rules) + 1, np.int64)  # the experts who point the block to each segment
    n_moves = 0
    for block in range(len(rules)):
        if 2 * (n_used + len(weights)) > len(keys):
            return block, n_moves, n_used, new_segment
        if bounds[block] == bounds[block + 1]:
            continue
        # Measure the block's overlap with every group.
        n_touched, block_size = 0, 0.0
        for column in range(groups.shape[1]):
            main_group[column] = NO_VOTE
        for index in range(bounds[block], bounds[block + 1]):
            atom = atoms[index]
            for column in range(groups.shape[1]):
                group = groups[atom, column]
                if group != NO_VOTE:
                    touched[n_touched] = group
                    n_touched += overlap[group] == 0
                    overlap[group] += sizes[atom]
                    if main_group[column] == NO_VOTE or overlap[group] > overlap[main_group[column]]:
                        main_group[column] = group
            block_size += sizes[atom]

        # List the targets: the block's own segment, at most one for each expert, and a new one if the rule allows it.
        # If the block has nowhere else to go, no cost is worked out.
        source = targets[0] = segments[atoms[bounds[block]]]
        n_targets, n_fitting = 1, 0
        for column in range(n_experts):
            if main_group[column] != NO_VOTE:
                n_pointing[main_segment[main_group[column]]] += 1
                n_fitting += fitting_segment[main_group[column]] == source
        for column in range(n_experts):
            if main_group[column] != NO_VOTE:
                target = targets[n_targets] = main_segment[main_group[column]]
                n_targets += target != source and 2 * n_pointing[target] >= max(n_fitting, 1)
                n_pointing[target] = 0
        targets[n_targets] = new_segment
        n_targets += rules[block] == MAY_START_SEGMENT
        best, min_cost = source, np.inf
        for choice in range(int(rules[block] == MUST_MOVE), n_targets if n_targets > 1 else 0):
            cost = -MIN_GAIN * block_size * (choice == 0)
            for index in range(n_touched):
                group = touched[index]
                rest = counts[find_slot(keys, (targets[choice] << shift) + group)] - overlap[group] * (choice == 0)
                cost += weights[group] * _increase(n_log_n, rest, overlap[group])
            if cost < min_cost:
                best, min_cost = targets[choice], cost

        for index in range(n_touched):
            group = touched[index]
            if best != source:
                counts[find_slot(keys, (source << shift) + group)] -= overlap[group]
                slot = find_slot(keys, (best << shift) + group)
                n_used += keys[slot] < 0
                keys[slot] = (best << shift) + group
                counts[slot] += overlap[group]
            overlap[group] = 0.0
        for index in range(bounds[block], bounds[block + 1]):
            segments[atoms[index]] = best
        new_segment = max(new_segment, best + 1)
        n_moves += best != source
    return len(rules), n_moves, n_used, new_segment


@inlined
def _increase(n_log_n: Floats, rest: float, added: float) -> float:
    """Return f(rest + added) - f(rest) for f(n) = n log n, in a form that stays accurate when `rest` is huge."""
    if rest + added < len(n_log_n):
        return float(n_log_n[np.uint32(rest + added)] - n_log_n[np.uint32(rest)])
    return float(added * np.log(rest + added) + (rest * np.log1p(added / rest) if rest else 0.0))


@inlined
def find_slot(keys: Ints, key: int) -> int:
    """Return the slot of a hash table that holds `key`, or else the free slot (marked -1) where it would go."""
    slot = first_slot(key, len(keys))
    while keys[slot] != key and keys[slot] >= 0:
        slot = slot + 1 if slot + 1 < len(keys) else 0
    return slot
