"""Fusing segments, whose ids are arbitrary, on the table of cells."""

from collections.abc import Sequence

import numpy as np

from consensus_dask.core.grouping import contingency, group_argmax, group_sums, renumber, weighted_mode
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.model import em
from consensus_dask.model.agreement import segment_confidence, votes_needed
from consensus_dask.model.atoms import NO_VOTE, Atoms, find_atoms, list_votes, sum_over_votes
from consensus_dask.model.binary_masks import WHITE_VALUES, binary_columns
from consensus_dask.model.objects import is_background
from consensus_dask.model.pairs import count_segment_pairs
from consensus_dask.model.reliability import segment_overlaps_with_others
from consensus_dask.options import Options
from consensus_dask.options.quorum import Quorum
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.methods import SegmentProblem, SegmentResult, load_segment_method
from consensus_dask.segmentation.regions.cells import Cells, connected_pieces
from consensus_dask.segmentation.regions.ultrapixels import find_ultrapixels
from consensus_dask.segmentation.scores.experts import ExpertColumns, Score
from consensus_dask.segmentation.scores.objects import Drawing, match_objects, number_kept_objects
from consensus_dask.solver import ParallelMap
from consensus_dask.solver.graph import with_adjacency


def fuse_segments(masks: Masks, options: Options, parallel_map: ParallelMap) -> Fusion:
    """Find the consensus by the options' method, unless a correction gives it, then score the experts and paint it."""
    regions = masks.find_regions(connected=True)
    cells, n_masks = regions.cells, len(masks.experts) + masks.has_correction
    superpixel_of_cell = cells.values[cells.row, -1] if len(masks.arrays) > n_masks else None
    atoms, atom_of_cell = segment_atoms(cells, n_masks, maybe_binary_sets(masks, cells), options)
    pairs = count_segment_pairs(atoms)
    experts = ExpertColumns.of(masks, atoms, pairs.pixels)
    graph = with_adjacency(len(cells.area), cells.ends, cells.faces)
    ultrapixels = find_ultrapixels(cells, graph, atoms, atom_of_cell, superpixel_of_cell)
    if masks.has_correction:
        cell_labels = atoms.groups[atom_of_cell, experts.is_correction.argmax()] - NO_VOTE
        result = SegmentResult(cell_labels, weighted_mode(ultrapixels.of_cell, cell_labels, cells.area))
    else:
        problem = SegmentProblem(cells, graph, atoms, atom_of_cell, ultrapixels, options, parallel_map)
        result = load_segment_method(options)(problem)

    # A method may split an atom, so the rest works on parts: the cells that have both atom and segment in common.
    table = contingency(atom_of_cell, result.cell_labels, cells.area)
    parts = atoms._replace(groups=atoms.groups.take(table.first, axis=0), sizes=table.weight)
    part_of_cell = table.pair
    position_sums = np.column_stack([group_sums(part_of_cell, sums) for sums in cells.position_sums.T])
    if masks.has_correction:
        segment, values = _corrected_segments(parts, int(experts.is_correction.argmax()), options)
    else:
        segment, values = _fused_segments(parts, position_sums, table.second, result.keeps_unanimous_ids, options)
    experts_groups = np.where(experts.is_correction, NO_VOTE, parts.groups) if masks.has_correction else parts.groups
    confidence = segment_confidence(atoms, experts_groups, parts.sizes, segment).astype(np.float32)
    labels, confidence_image = regions.paint(values[part_of_cell], confidence[part_of_cell])

    kept, first_part = number_kept_objects(segment, segment > 0)
    parts.groups[(parts.groups[:, experts.is_correction] == NO_VOTE).any(axis=1)] = NO_VOTE  # a correction ignores them
    matches = match_objects(parts, position_sums, kept, values[first_part].astype(np.int64), by_class=False)
    shared, total, n_compared = segment_overlaps_with_others(atoms, pairs.partner, experts.is_voter)
    rates = em.score_experts(ultrapixels.votes, result.ultrapixel_labels, ultrapixels.groups != NO_VOTE)
    scores = {
        "reliability": Score.of(shared, total, n_compared > 0),
        **{name: Score(rates[name]) for name in ("fineness", "theta0", "theta1")},
        "object_f1": Score(*pairs.objects.without(experts.is_correction).mean_by_expert()),
    }
    return Fusion(
        labels=labels,
        confidence=confidence_image,
        kind="segments",
        method=str(options.method),
        gap=result.gap,
        converged=result.converged,
        background=options.background,
        ignore=options.ignore,
        corrected=masks.has_correction,
        **experts.image_scores(scores, matches, confusions=[])._asdict(),
    )


def maybe_binary_sets(masks: Masks, cells: Cells) -> list[range]:
    """Return the sets of masks, by their positions, whose binary ones are to be split into their connected pieces.

    A correction is read as one more expert's mask would be, but has no say in how theirs are read.
    """
    n_experts = len(masks.experts)
    if not masks.has_object_ids:
        return [range(n_experts), *[range(n_experts + 1)] * masks.has_correction]
    is_white = masks.has_correction and cells.values[:, -1].max() in WHITE_VALUES  # and so no object's id
    return [range(n_experts, n_experts + 1)] if is_white else []


def segment_atoms(cells: Cells, n_masks: int, maybe_binary: Sequence[range], options: Options) -> tuple[Atoms, Ints]:
    """Return the atoms of the first `n_masks` masks, whose values are segments, and the atom of each cell.

    `maybe_binary` has sets of masks, by their positions, such as the experts' and the references. Where a mask is
    binary within its set, each connected piece of its foreground becomes an object of its own.
    """
    values = cells.values[:, :n_masks]
    sizes = group_sums(cells.row, cells.area)
    are_distinct = n_masks == cells.values.shape[1]
    atoms, atom_of_row = find_atoms(values, sizes, options.background, options.ignore, are_distinct)
    atom_of_cell = atom_of_row[cells.row]
    binary = {column: value for experts in maybe_binary for column, value in binary_columns(atoms, experts).items()}
    if not binary:
        return atoms, atom_of_cell

    cell_values = values[cells.row]
    is_mostly_foreground = atoms.foreground_margin(atoms.groups) > 0
    for column, foreground_value in binary.items():
        mask = cell_values[:, atoms.expert_of_column[column]]  # a view, through which `cell_values` is relabelled
        is_foreground = mask == foreground_value
        # Not seeing part of an object is no vote to split it, so unseen foreground connects the pieces.
        is_bridge = is_mostly_foreground & (atoms.groups[:, column] == NO_VOTE)
        piece_of_cell, _ = connected_pieces(cells, (is_foreground | is_bridge[atom_of_cell]).astype(np.int64))
        pieces = piece_of_cell[is_foreground]
        if pieces.min() != pieces.max():
            mask[is_foreground] = _number_objects(pieces, options)
    return find_atoms(cell_values, cells.area, options.background, options.ignore)


def _corrected_segments(parts: Atoms, column: int, options: Options) -> tuple[Ints, Array]:
    """Return each part's segment, which is 0 outside objects, and its value, as the correction in `column` has them."""
    group = parts.groups[:, column]
    segment = (group + 1) * np.append(parts.is_foreground, False)[group]
    return segment, _to_smallest_dtype(np.append(parts.group_value, options.ignore or 0)[group])


def _fused_segments(
    parts: Atoms, position_sums: Floats, label: Ints, keeps_unanimous_ids: bool, options: Options
) -> tuple[Ints, Array]:
    """Return each part's segment, which is 0 outside objects, and its value, from the `label` that a method gave it."""
    is_seen = sum_over_votes(parts.groups, np.ones(parts.n_groups)) > 0
    segment = np.where(is_background(parts, parts.groups, parts.sizes, label)[label] | ~is_seen, 0, label + 1)
    if options.quorum is not None:
        segment = _meet_quorum(parts, position_sums, segment, options.quorum)
    elif keeps_unanimous_ids:
        given_values = map(np.append(parts.group_value, options.ignore or 0).take, parts.groups.T)
        first = next(given_values)
        if all(np.array_equal(first, other) for other in given_values):
            return segment, _to_smallest_dtype(first)
    return segment, _output_values(segment, is_seen, options)


def _meet_quorum(parts: Atoms, position_sums: Floats, segment: Ints, quorum: Quorum) -> Ints:
    """Return each part's segment once the objects are just those that a quorum of the experts drew.

    An object with a quorum that the method voted out is put back on pixels that no other object holds: those that at
    least half as many experts drew as drew its best such pixel.
    """
    kept, first_part = number_kept_objects(segment, segment > 0)
    matches = match_objects(parts, position_sums, kept, segment[first_part], by_class=False)
    n_looked = (matches.objects.drawings != Drawing.UNSEEN).sum(axis=1)
    has_quorum = np.append(matches.objects.votes >= votes_needed(quorum, n_looked), False)
    segment = np.where(has_quorum[kept], kept + 1, 0)

    part, group = list_votes(parts.groups)
    owner = matches.voted_out_of_group[group]
    is_claim = has_quorum[owner] & (segment[part] == 0)
    part, owner, n_drawers, _ = contingency(part[is_claim], owner[is_claim], np.ones(is_claim.sum()))
    support = n_drawers * (2 * n_drawers >= n_drawers[group_argmax(owner, n_drawers, len(has_quorum))[owner]])
    wins = (support > 0) & (group_argmax(part, support, len(segment))[part] == np.arange(len(part)))
    segment[part[wins]] = owner[wins] + 1
    return segment


def _output_values(segment: Ints, is_seen: Bools, options: Options) -> Array:
    """Return the consensus's values: `background` for segment 0, `ignore` where not seen, and otherwise ids from 1."""
    values = np.where(is_seen, options.background or 0, options.ignore or 0)
    is_object = is_seen & (segment > 0)
    values[is_object] = _number_objects(segment[is_object], options)
    return _to_smallest_dtype(values)


def _number_objects(labels: Ints, options: Options) -> Ints:
    """Renumber labels from 1 in order of first appearance, skipping the values of `background` and `ignore`."""
    ids = renumber(labels)[0] + 1
    for reserved in sorted(value for value in (options.background, options.ignore) if value and value > 0):
        ids += ids >= reserved
    return ids


def _to_smallest_dtype(labels: Ints) -> Array:
    """Return the labels as the first of uint16, int32 and int64 that holds them all."""
    for dtype in (np.uint16, np.int32):
        converted = labels.astype(dtype)
        if (converted == labels).all():
            return converted
    return labels.astype(np.int64)
