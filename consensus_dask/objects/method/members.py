"""The drawings of each object, and what follows from them alone: its class, its attributes, and how alike they are."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from consensus_dask.core.jit import kernel
from consensus_dask.core.names import class_key
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.objects.geometry.overlaps import Overlaps
from consensus_dask.objects.geometry.shapes import NO_CLASS, Shapes, starts


class Members(NamedTuple):
    """Some shapes by object: object o has the shapes `shape[start[o]:start[o + 1]]`, and at least one."""

    shape: Ints
    start: Ints

    def preferring(self, is_preferred: Bools) -> Members:
        """Return the same objects, of which those that have any preferred shapes keep only these."""
        is_wanted, n_members = is_preferred[self.shape], self.start[1:] - self.start[:-1]
        is_wanted |= ~np.logical_or.reduceat(is_wanted, self.start[:-1]).repeat(n_members)
        return Members(self.shape[is_wanted], starts(is_wanted)[self.start])

    def of_object(self, number: int) -> Ints:
        """Return the shapes of one object."""
        return self.shape[self.start[number] : self.start[number + 1]]


class ClassVote(NamedTuple):
    """Each object's two classes with the most votes, or NO_CLASS, and by how many votes the first leads."""

    label: Ints
    runner_up: Ints
    lead: Ints

    @property
    def is_tied(self) -> Bools:
        """Whether another class has as many votes as the one that won."""
        is_tied: Bools = (self.lead == 0) & (self.runner_up != NO_CLASS)
        return is_tied


def vote_on_classes(shapes: Shapes, members: Members) -> ClassVote:
    """Give each object the class that most of its drawings have. Of tied classes, the first by name wins."""
    keys = list(map(class_key, shapes.classes))
    rank = {key: place for place, key in enumerate(sorted(keys))}
    return _count_class_votes(shapes.label, np.array([rank[key] for key in keys], np.int64), members)


@kernel
def _count_class_votes(label: Ints, rank: Ints, members: Members) -> ClassVote:
    """Find each object's two leading classes. `rank` settles ties, and `votes` is all zero between two objects."""
    n_objects, votes = len(members.start) - 1, np.zeros(len(rank), np.int64)
    winner = np.empty(n_objects, np.int64)
    runner_up = np.empty(n_objects, np.int64)
    lead = np.empty(n_objects, np.int64)
    for number in range(n_objects):
        own = members.shape[members.start[number] : members.start[number + 1]]
        for row in own:
            if label[row] != NO_CLASS:
                votes[label[row]] += 1
        first, second, first_votes, second_votes = NO_CLASS, NO_CLASS, 0, 0
        for row in own:
            given = label[row]
            if given == NO_CLASS or votes[given] == 0:
                continue
            n_votes, votes[given] = votes[given], 0
            if n_votes > first_votes or (n_votes == first_votes and rank[given] < rank[first]):
                first, first_votes, given, n_votes = given, n_votes, first, first_votes
            if n_votes > second_votes or (n_votes == second_votes > 0 and rank[given] < rank[second]):
                second, second_votes = given, n_votes
        winner[number], runner_up[number], lead[number] = first, second, first_votes - second_votes
    return ClassVote(winner, runner_up, lead)


def vote_on_attributes(shapes: Shapes, members: Members) -> tuple[Ints, list[str]]:
    """Give each attribute of each object the value that most of its drawings have.

    Leaving it unset is a vote too, which wins a tie; other ties go to the value that comes first as text. Return each
    object's index into the list of sets of attributes, and that list.
    """
    given = shapes.attribute[members.shape]
    attribute = given[members.start[:-1]]
    texts = {text: at for at, text in enumerate(shapes.attributes)}
    if len(texts) > 1 and len(given):
        vote = cache(lambda sets: _commonest_values([json.loads(shapes.attributes[each]) for each in sets]))
        lowest, highest = (extreme.reduceat(given, members.start[:-1]) for extreme in (np.minimum, np.maximum))
        for number in np.flatnonzero(lowest != highest).tolist():
            sets = tuple(sorted(shapes.attribute[members.of_object(number)].tolist()))
            attribute[number] = texts.setdefault(vote(sets), len(texts))
    return attribute, list(texts)


def _commonest_values(sets: Sequence[dict[str, object]]) -> str:
    """Return, as JSON, the winning value of each attribute that is in any of the sets."""
    winners = {}
    for name in {name for each in sets for name in each}:
        votes = Counter(json.dumps(each[name], sort_keys=True) if name in each else "" for each in sets)
        if winner := max(sorted(votes), key=votes.__getitem__):
            winners[name] = json.loads(winner)
    return json.dumps(winners, sort_keys=True)


@kernel
def summed_inner_iou(overlaps: Overlaps, object_of: Ints) -> Floats:
    """Return each shape's summed IoU with the other drawings of its object."""
    summed = np.zeros(len(object_of))
    for pair in range(len(overlaps.iou)):
        if object_of[overlaps.first[pair]] == object_of[overlaps.second[pair]]:
            summed[overlaps.first[pair]] += overlaps.iou[pair]
            summed[overlaps.second[pair]] += overlaps.iou[pair]
    return summed
