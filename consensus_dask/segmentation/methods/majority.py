"""A majority vote that leaves out outliers, keeps objects whole, and puts a tied outline between the experts'.

A pixel is foreground where Σ_l s_l > 0, with s_l = +1 if voter l marks it and −1 if not. Where that sum is 0, it is
foreground if Σ_l d_l ≥ 0, where d_l is the clipped signed distance to l's outline. Its class is then the commonest
among those who mark it, and a tie between classes goes to the larger Σ_l d_l again. docs/explanation/mask-methods.md
gives the reasons.

Rohlfing and Maurer, "Shape-based averaging", IEEE Transactions on Image Processing 16, 2007, use such distances for
every pixel, which erases thin structures.
"""

import numpy as np

from consensus_dask.core.grouping import distinct_rows, group_argmax, group_sums
from consensus_dask.core.types import Array, Bools, Floats, Ints
from consensus_dask.model.agreement import votes_needed
from consensus_dask.model.atoms import NO_VOTE
from consensus_dask.model.classes import ClassVotes, list_candidates
from consensus_dask.segmentation.methods import ClassProblem, ClassResult
from consensus_dask.segmentation.regions.cells import Cells, connected_pieces
from consensus_dask.segmentation.regions.ties import TieBreaker

# An expert drew an object if they mark this share of what the largest drawing of it has. A lower share lets a stray
# speck pass for a drawing, and a higher one a tight outline for none. It was not tuned.
MIN_SHARE_DRAWN = 0.25
# A tied piece is an object of its own if at most this share of its outline touches what the majority marks. A higher
# share keeps more of what half of the experts drew, but also more of their overshoots. Set on crowd workers' outlines.
MAX_SHARE_ATTACHED = 0.05


def fuse(problem: ClassProblem) -> ClassResult:
    """Decide each cell's class where the votes do, and the remaining cells pixel by pixel."""
    votes, cells, quorum = problem.votes, problem.regions.cells, problem.options.quorum
    labels = votes.labels[problem.atom_of_cell]
    if quorum is None:
        labels = _without_outliers(cells, labels, votes, problem.is_inlier)
        _drop_votes_on_missed_objects(cells, labels, votes)
        is_kept, is_tied = _vote_on_foreground(cells, labels, votes)
        cell, label, n_votes = _top_voted_classes(labels, votes, is_kept | is_tied)
        cell, label = _keep_nested_objects(cells, labels, cell, label, n_votes)
    else:
        n_seen, n_marked = votes.count_marks(labels)
        is_kept, is_tied = n_marked >= votes_needed(quorum, n_seen), np.zeros(len(labels), bool)
        cell, label, _ = _top_voted_classes(labels, votes, is_kept)

    # A cell's code is its class if that is settled, and otherwise `n_classes` plus the number of its tie.
    codes = np.where((labels != NO_VOTE).any(axis=1), votes.background_class, NO_VOTE)
    codes[cell] = label
    unsettled = np.flatnonzero(is_tied | (np.bincount(cell, minlength=len(labels)) > 1))
    if not len(unsettled):
        return ClassResult(problem.regions, codes)
    is_contender = np.isin(cell, unsettled)
    contenders = np.zeros((len(unsettled), votes.n_classes), bool)
    contenders[np.searchsorted(unsettled, cell[is_contender]), label[is_contender]] = True
    tie_of_cell, tie_breaker = _describe_ties(problem, labels[unsettled] != NO_VOTE, contenders, is_tied[unsettled])
    codes[unsettled] = votes.n_classes + tie_of_cell
    regions = problem.regions.with_mask(codes, tie_breaker, tie_breaker.reach)
    class_of_row = regions.cells.values[:, -1]  # the new mask comes last
    return ClassResult(regions, class_of_row[regions.cells.row])


def _without_outliers(cells: Cells, labels: Array, votes: ClassVotes, is_inlier: Bools) -> Array:
    """Return `labels` (n_cells, n_experts) without the outliers' votes.

    Those stay where no other expert has one, and on an object that most experts drew, but that would be lost whole.
    """
    if is_inlier.all():
        return labels
    n_seen, n_marked = votes.count_marks(labels)
    inside, piece = _pieces_of(cells, 2 * n_marked > n_seen)
    n_seen, n_marked = votes.count_marks(np.ascontiguousarray(labels[:, is_inlier]))
    needs_outliers = n_seen == 0
    needs_outliers[inside] |= (group_sums(piece, ((2 * n_marked >= n_seen) & (n_seen > 0))[inside]) == 0)[piece]
    return np.where(is_inlier | needs_outliers[:, None], labels, labels.dtype.type(NO_VOTE))


def _drop_votes_on_missed_objects(cells: Cells, labels: Array, votes: ClassVotes) -> None:
    """Where at least half of the voters drew an object, remove from `labels` the votes of those who drew none of it.

    Missing an object says nothing of its outline. Counted there, such votes would shrink it to where all others agree.
    An object is a connected piece of what could be kept, if most of those who drew it agree on some pixel.
    """
    n_seen, n_marked = votes.count_marks(labels)
    # Half of the voters may have drawn the object, and half of those would be enough to keep a cell.
    could_be_kept = (n_marked > 0) & (n_marked >= n_seen / 2 / 2)
    inside, piece = _pieces_of(cells, could_be_kept)
    given = labels[inside]
    drawn = np.stack([group_sums(piece, cells.area[inside] * marks) for marks in votes.is_marked(given).T], axis=1)
    has_looked = np.stack([group_sums(piece, has_vote) > 0 for has_vote in (given != NO_VOTE).T], axis=1)
    n_drawings = (drawn >= MIN_SHARE_DRAWN * drawn.max(axis=1, keepdims=True)).sum(axis=1)
    has_missed = (drawn == 0)[piece]
    most_drawings_agree = 2 * n_marked[inside] > ((given != NO_VOTE) & ~has_missed).sum(axis=1)
    is_object = (2 * n_drawings >= has_looked.sum(axis=1)) & (group_sums(piece, most_drawings_agree) > 0)
    given[has_missed & is_object[piece, None]] = NO_VOTE
    labels[inside] = given


def _vote_on_foreground(cells: Cells, labels: Array, votes: ClassVotes) -> tuple[Bools, Bools]:
    """Return which cells are foreground, and which are tied. A tie that hardly touches foreground is kept whole."""
    n_seen, n_marked = votes.count_marks(labels)
    is_kept, is_tied = 2 * n_marked > n_seen, (n_marked > 0) & (2 * n_marked == n_seen)
    if is_tied.any():
        inside, piece = _pieces_of(cells, is_tied)
        outline, attached = np.zeros((2, len(labels)))
        for cell, neighbour in (cells.ends.T, cells.ends.T[::-1]):
            outline += group_sums(cell, cells.faces * ~is_tied[neighbour], len(labels))
            attached += group_sums(cell, cells.faces * is_kept[neighbour], len(labels))
        is_object = group_sums(piece, attached[inside]) <= MAX_SHARE_ATTACHED * group_sums(piece, outline[inside])
        is_kept[inside] = is_object[piece]
    return is_kept, is_tied & ~is_kept


def _top_voted_classes(labels: Array, votes: ClassVotes, is_wanted: Bools) -> tuple[Ints, Ints, Floats]:
    """Return (cell, class, its votes) for each class, but background, that has the most votes on a wanted cell."""
    cell, label, n_votes = list_candidates(labels, votes.n_classes)
    is_top = is_wanted[cell] & votes.is_foreground[label]
    is_top &= n_votes == n_votes[group_argmax(cell, n_votes * is_top, len(labels))[cell]]
    return cell[is_top], label[is_top], n_votes[is_top]


def _keep_nested_objects(cells: Cells, labels: Array, cell: Ints, label: Ints, n_votes: Floats) -> tuple[Ints, Ints]:
    """Return the top-voted (cell, class) that remain once each object that half of the voters drew has won its ties.

    Such an object may lie within another class, as a tumour does in a liver. Distances would leave nothing of it.
    """
    margin = 2 * n_votes - (labels != NO_VOTE).sum(axis=1)[cell]
    is_shared = np.bincount(cell)[cell] > 1
    winner = np.full(len(labels), NO_VOTE)
    for contender in np.unique(label[is_shared & (margin == 0)])[::-1]:  # where two claim a cell, the lowest stays
        own = np.flatnonzero(label == contender)
        inside, piece = _pieces_of(cells, np.bincount(cell[own], minlength=len(labels)) > 0)
        best_margin = margin[own][group_argmax(piece, margin[own], int(piece.max()) + 1)]
        winner[inside[best_margin[piece] == 0]] = contender
    remains = (winner[cell] == NO_VOTE) | (winner[cell] == label)
    return cell[remains], label[remains]


def _pieces_of(cells: Cells, is_inside: Bools) -> tuple[Ints, Ints]:
    """Return the indices of the cells that are inside a set, and which connected piece of the set each lies in."""
    inside = np.flatnonzero(is_inside)
    return inside, np.unique(connected_pieces(cells, is_inside.astype(np.int64))[0][inside], return_inverse=True)[1]


def _describe_ties(
    problem: ClassProblem, voters: Bools, candidates: Bools, may_be_background: Bools
) -> tuple[Ints, TieBreaker]:
    """Return each unsettled cell's tie, and all ties. Cells tied alike share one, so little travels to a tile."""
    flags = np.column_stack([may_be_background, voters, candidates])
    tie_of_cell, packed = distinct_rows(np.packbits(flags, axis=1).astype(np.int64))
    ties = np.unpackbits(packed.astype(np.uint8), axis=1, count=flags.shape[1]).astype(bool)
    return tie_of_cell, TieBreaker(
        voters=ties[:, 1 : 1 + voters.shape[1]],
        candidates=ties[:, 1 + voters.shape[1] :],
        may_be_background=ties[:, 0],
        expert_of_column=problem.votes.atoms.expert_of_column,
        class_values=problem.votes.values,
        background=problem.options.background,
        ignore=problem.options.ignore,
        spacing=problem.spacing,
    )
