"""A first look at all files of shapes, for what must be settled for the whole corpus before any image is fused."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from consensus_dask.core.grouping import contingency, group_sums
from consensus_dask.core.names import class_key, renaming
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.shapes.gather import CURATOR, ShapeFiles, gather
from consensus_dask.io.shapes.source import WHOLE_FILE, ImageEntry
from consensus_dask.io.shapes.vocabulary import Vocabulary
from consensus_dask.objects.geometry.shapes import NO_CLASS, Form

# The work on an image, in units of one box. These only size the parts of a store and decide whether workers start.
WORK_PER_IMAGE, WORK_PER_VERTEX = 5, 0.5


class ImageSurvey(NamedTuple):
    """An image's entry, a digest of its shapes, the cost of fusing them, and the experts who drew nothing on it."""

    entry: ImageEntry
    digest: int
    work: float
    blank: tuple[str, ...]


@dataclass
class Survey:
    """What some images' files hold.

    `failures` and `missing` are as in `Gathered`, and the numbers of shapes and points are the experts'.
    `users` has, for each class's key, the experts who gave it. `old_names` are the classes before they were renamed.
    `left_out` counts what can't be fused, and `left_out_of_files` what of that belongs to no image.
    """

    images: dict[str, ImageSurvey] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    old_names: set[str] = field(default_factory=set)
    users: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    left_out: Counter[str] = field(default_factory=Counter)
    left_out_of_files: dict[str, Counter[str]] = field(default_factory=dict)
    n_shapes: int = 0
    n_points: int = 0
    n_unnamed: int = 0

    def add(self, other: Survey) -> None:
        """Take in the survey of further images."""
        self.images |= other.images
        self.failures |= other.failures
        self.missing |= other.missing
        self.vocabulary.add(other.vocabulary)
        self.old_names |= other.old_names
        for key, experts in other.users.items():
            self.users[key] |= experts
        self.left_out += other.left_out
        self.left_out_of_files |= other.left_out_of_files
        self.n_shapes += other.n_shapes
        self.n_points += other.n_points
        self.n_unnamed += other.n_unnamed


def survey_images(images: Sequence[Image], rename: Collection[str], opened: ShapeFiles | None = None) -> Survey:
    """Read some images' files, and return only what the corpus needs to know of them."""
    opened = ShapeFiles() if opened is None else opened
    gathered = gather(images, rename, opened)
    readings, shapes, sources = gathered.readings, gathered.readings.shapes, gathered.sources
    vocabulary = Vocabulary()
    for file in opened.values():
        vocabulary.add(file.vocabulary)
    survey = Survey(
        failures=gathered.failures,
        missing=gathered.missing,
        vocabulary=vocabulary.renamed(renaming(rename)),
        old_names={entry.name for entry in vocabulary.classes.values()},
        left_out=sum(gathered.left_out.values(), Counter()),
        left_out_of_files={
            url: file.left_out[WHOLE_FILE] for url, file in opened.items() if WHOLE_FILE in file.left_out
        },
        n_shapes=int((~readings.is_correction[readings.reading]).sum()),
        n_points=readings.only(~readings.is_correction).shapes.n_points if shapes.n_points else 0,
        n_unnamed=int((shapes.label == NO_CLASS).sum()),
    )
    survey.vocabulary.has_outlines = bool((shapes.form > Form.BOX).any())
    number_of = {expert: at for at, expert in enumerate({str(expert) for expert, _ in sources})}
    experts, is_named = list(number_of), shapes.label != NO_CLASS
    expert = np.array([number_of[str(expert)] for expert, _ in sources], np.int64)[readings.reading[is_named]]
    given = contingency(shapes.label[is_named], expert, np.ones(len(expert)))
    for label, number in zip(given.first.tolist(), given.second.tolist(), strict=True):
        survey.users[class_key(shapes.classes[label])].add(experts[number])

    blank = defaultdict[int, tuple[str, ...]](tuple)
    for reading in np.flatnonzero(np.bincount(readings.reading, minlength=len(sources)) == 0).tolist():
        if reading not in gathered.left_out and sources[reading].expert != CURATOR:
            blank[int(readings.image[reading])] += (str(sources[reading].expert),)
    n_vertices = np.diff(shapes.ring_start[shapes.rings])[:, 0]
    work = WORK_PER_IMAGE + group_sums(
        readings.image[readings.reading], 1 + WORK_PER_VERTEX * n_vertices, readings.n_images
    )
    rows = enumerate(zip(gathered.entries, gathered.digests().tolist(), work.tolist(), strict=True))
    survey.images = {row[0].name: ImageSurvey(*row, blank.get(at, ())) for at, row in rows}
    return survey
