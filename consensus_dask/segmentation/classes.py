"""Fusing classes, whose ids mean the same to every expert, on the table of cells."""

import numpy as np

from consensus_dask.core.grouping import contingency, distinct_rows, group_sums, safe_divide
from consensus_dask.core.types import Array, Floats, Ints
from consensus_dask.errors import InputError
from consensus_dask.model.atoms import NO_VOTE, Atoms
from consensus_dask.model.binary_masks import find_class_atoms, find_unlikely_values
from consensus_dask.model.classes import ClassVotes, normalise_confusion
from consensus_dask.model.pairs import count_class_pairs
from consensus_dask.model.reliability import confusions_with_others
from consensus_dask.options import Options
from consensus_dask.segmentation.fusion import Fusion
from consensus_dask.segmentation.image import Masks
from consensus_dask.segmentation.methods import ClassProblem, ClassResult, load_class_method
from consensus_dask.segmentation.regions.cells import Cells, connected_pieces
from consensus_dask.segmentation.scores.experts import Confusion, ExpertColumns, Score
from consensus_dask.segmentation.scores.objects import Matches, class_objects, match_objects, number_kept_objects
from consensus_dask.segmentation.soft_labels import find_vote_patterns


def class_atoms(cells: Cells, options: Options) -> tuple[Atoms, Ints]:
    """Return the atoms of masks whose values are classes, and the atom of each cell."""
    atoms, atom_of_row = find_class_atoms(cells.values, group_sums(cells.row, cells.area), options)
    return atoms, atom_of_row[cells.row]


def fuse_classes(masks: Masks, options: Options) -> Fusion:
    """Find the consensus by the options' method, unless a correction gives it, then score the experts and paint it."""
    regions = masks.find_regions(connected=True)
    atoms, atom_of_cell = class_atoms(regions.cells, options)
    votes = ClassVotes(atoms, None if options.quorum is None else options.background)
    experts = ExpertColumns.of(masks, atoms, count_class_pairs(votes))
    if masks.has_correction:
        column = int(experts.is_correction.argmax())
        if unlikely := find_unlikely_values(atoms, column, options):
            raise InputError(
                f"the correction {masks.sources[-1]} holds values that no expert's mask has, such as {unlikely[0]}: "
                "paint it in the experts' own values, with a hard brush"
            )
        result = ClassResult(regions, votes.labels[atom_of_cell, column].astype(np.int64))
    else:
        problem = ClassProblem(regions, votes, atom_of_cell, experts.is_voter, masks.pixel_spacing, options)
        result = load_class_method(options)(problem)
    cells = result.regions.cells
    if result.regions is not regions:  # atoms are numbered by their first pixel, so finer cells give the same numbers
        atom_of_cell = distinct_rows(cells.values[:, : atoms.n_experts])[0][cells.row]

    # A method may split an atom, so the rest works on parts: the cells that have both atom and class in common.
    parts = contingency(atom_of_cell, result.cell_labels - NO_VOTE, cells.area)
    atom, label, part_of_cell = parts.first, parts.second + NO_VOTE, parts.pair
    given = votes.labels[atom][:, experts.columns]
    is_seen = label != NO_VOTE
    confidence = safe_divide((given == label[:, None]).sum(axis=1) * is_seen, (given != NO_VOTE).sum(axis=1), 0.0)
    patterns = find_vote_patterns(label[:, None].astype(given.dtype) if masks.has_correction else given)
    by_part = _output_values(votes, masks, options)[label], confidence.astype(np.float32), patterns.pattern
    labels, confidence_image, pattern_image = result.regions.paint(*(values[part_of_cell] for values in by_part))

    with_consensus = votes.confusion_counts(atom[is_seen], label[is_seen], parts.weight[is_seen])
    with_others = confusions_with_others(votes, experts.is_voter)
    matches = _match_pieces(cells, votes, atom_of_cell, result.cell_labels)
    scores = _score_experts(votes, with_others, with_consensus)
    confusion = normalise_confusion(with_consensus) if result.confusion is None else result.confusion
    return Fusion(
        labels=labels,
        confidence=confidence_image,
        kind="classes",
        method=str(options.method),
        converged=result.converged,
        classes=votes.values,
        confusion=confusion[experts.columns],
        vote_patterns=patterns._replace(pattern=pattern_image),
        background=options.background,
        ignore=options.ignore,
        corrected=masks.has_correction,
        names=options.class_names,
        **experts.image_scores(scores, matches, _list_confusions(with_others[experts.columns], votes.values))._asdict(),
    )


def _output_values(votes: ClassVotes, masks: Masks, options: Options) -> Array:
    """Return each class's value, and last that of pixels that nobody saw, in the masks' type if that holds them."""
    values = np.append(votes.values, options.ignore or 0)
    dtype = np.result_type(*(array.dtype for array in masks.arrays))
    if dtype.kind == "f" or (values[:-1].astype(dtype).astype(np.int64) != values[:-1]).any():
        dtype = np.min_scalar_type(values.max()) if values.min() >= 0 else np.dtype(np.int64)
    return values.astype(dtype)


def _match_pieces(cells: Cells, votes: ClassVotes, atom_of_cell: Ints, cell_labels: Ints) -> Matches:
    """Link the connected pieces of each expert's classes to those of the consensus."""
    kept, first_cell = number_kept_objects(connected_pieces(cells, cell_labels)[0], votes.is_marked(cell_labels))
    drawn = class_objects(cells, votes, atom_of_cell)
    drawn.groups[cell_labels == NO_VOTE] = NO_VOTE  # what a correction ignores counts against nobody
    return match_objects(drawn, cells.position_sums, kept, votes.values[cell_labels[first_cell]], by_class=True)


def _score_experts(votes: ClassVotes, with_others: Floats, with_consensus: Floats) -> dict[str, Score]:
    """Return the first columns of the experts' table, from their confusion counts (n_experts, true, given)."""
    is_marked = votes.is_foreground
    is_compared = with_others.sum(axis=(1, 2)) > 0
    true_foreground, true_background = with_others[:, is_marked], with_others[:, ~is_marked]
    shared = np.diagonal(with_others, axis1=1, axis2=2)[:, is_marked].sum(axis=1)

    def pixels(counts: Floats) -> Floats:
        summed: Floats = counts.sum(axis=(1, 2))
        return summed

    drawn, there = pixels(with_consensus[..., is_marked]), pixels(with_consensus[:, is_marked])
    return {
        "reliability": Score.of(2 * shared, pixels(true_foreground) + pixels(with_others[..., is_marked]), is_compared),
        "fineness": Score(safe_divide(drawn - there, drawn + there, 0.0), drawn + there),
        "sensitivity": Score.of(pixels(true_foreground[..., is_marked]), pixels(true_foreground), is_compared),
        "specificity": Score.of(pixels(true_background[..., ~is_marked]), pixels(true_background), is_compared),
    }


def _list_confusions(counts: Floats, values: Ints) -> list[Confusion]:
    """Return the entries of confusion counts (n_experts, true, given) that are not zero, with the classes' values."""
    expert, true, given = entries = np.nonzero(counts)
    return list(
        zip(expert.tolist(), values[true].tolist(), values[given].tolist(), counts[entries].tolist(), strict=True)
    )
