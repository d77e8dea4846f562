"""A corpus's tables, gathered from its images' records."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from msgspec.structs import replace

from consensus_dask.core.grouping import group_sums, safe_divide
from consensus_dask.core.types import Bools, Floats, Ints
from consensus_dask.errors import NotInFormat1
from consensus_dask.objects.scoring.experts import RATIOS, SCORES, Scores
from consensus_dask.segmentation.scores.experts import COUNTED_SCORES
from consensus_dask.segmentation.scores.pooling import PooledRatio, find_standings, rank_suspects
from consensus_dask.store.schema import FailedRecord, Record

SUMMARISED_SCORES = ("reliability", "fineness", "dice", "object_f1")
MAIN_SCORES = ["reliability", "reliability_low", "reliability_high", *SUMMARISED_SCORES[1:], "images"]
IMAGE_COLUMNS = {
    "image": object,
    "dispute": float,
    "experts": int,
    "unchecked": bool,
    "corrected": bool,
    "optimal": bool,
    "gap": float,
    "converged": bool,
}
SIZE_SUMS = ("objects_seen", "seen_log_size", "missed_log_size")  # the fields of `Counts` that give `missed_size`


class Tables:
    """Gathers records, keeping a few numbers for each mask. The tables are to be read after the last is added.

    `pooled` says that an expert's name means the same person in every image. Without `has_counts`, as in format 1,
    scores are plain means over images.
    """

    def __init__(self, pooled: bool, has_counts: bool = True) -> None:
        self.pooled, self.has_counts = pooled, has_counts
        self.failures = dict[str, str]()
        self._image_rows = list[tuple[object, ...]]()
        self._number_of_expert = dict[str | int, int]()
        self._expert_numbers = array("q")  # one for each mask, as in each column below
        self._scores, self._weights, self._size_sums = (defaultdict[str, "array[float]"](_no_numbers) for _ in range(3))

    def add(self, record: Record | FailedRecord) -> None:
        """Take in one image's record."""
        if isinstance(record, FailedRecord):
            self.failures[record.name] = record.error
            return
        is_corrected = record.correction is not None
        is_unchecked = (record.dispute is None or len(record.experts) == 1) and not is_corrected
        about = record.name, record.dispute, len(record.experts), is_unchecked, is_corrected
        self._image_rows.append((*about, record.optimal, record.gap, record.converged))
        numbers = self._number_of_expert
        self._expert_numbers.extend(numbers.setdefault(expert, len(numbers)) for expert in record.experts)
        for name, values in record.scores.items():
            self._scores[name].extend(math.nan if value is None else value for value in values)
        if record.counts:
            for name, weights in record.counts.weights.items():
                self._weights[name].extend(weights)
            for name in SIZE_SUMS:
                self._size_sums[name].extend(getattr(record.counts, name))

    def extend(self, other: Tables) -> None:
        """Take in the images that other tables have gathered."""
        self.failures |= other.failures
        self._image_rows += other._image_rows
        self._add_experts(list(other._number_of_expert), other._expert)
        for own, more in (
            (self._scores, other._scores),
            (self._weights, other._weights),
            (self._size_sums, other._size_sums),
        ):
            for name, values in more.items():
                own[name] += values

    def _add_experts(self, experts: Sequence[str | int], expert: Ints) -> None:
        """Record the experts of some more masks. `expert` has each mask's index in the list of names `experts`."""
        numbers = self._number_of_expert
        number = np.array([numbers.setdefault(name, len(numbers)) for name in experts], np.int64)
        self._expert_numbers.frombytes(number[expert].tobytes())

    def add_many(
        self, images: Iterable[tuple[object, ...]], experts: Sequence[str], expert: Ints, scores: Scores
    ) -> None:
        """Add some images of objects, each as a row of IMAGE_COLUMNS.

        For each reading, `expert` has its index in the list of names `experts`, and `scores` has its scores.
        """
        self._image_rows += images
        self._add_experts(experts, expert)
        for table, names, values in (
            (self._scores, SCORES, scores.values),
            (self._weights, RATIOS, scores.weights),
            (self._size_sums, SIZE_SUMS, scores.size_sums),
        ):
            for name, column in zip(names, values.T, strict=True):
                table[name].frombytes(column.tobytes())

    @cached_property
    def images(self) -> pd.DataFrame:
        """A row an image, the most disputed first."""
        return self._images.sort_values(["dispute", "image"], ascending=[False, True])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Every image's table `Fusion.experts`, one below the other, indexed by `image` and `expert`."""
        return pd.DataFrame({name: np.array(values) for name, values in self._scores.items()}, self._mask_index)

    @cached_property
    def experts(self) -> pd.DataFrame:
        """A row an expert, with their scores over all images; or `scores`, where names are not pooled."""
        if not self.pooled:
            return self.scores
        columns = dict[str, object]()
        for name, values in self._scores.items():
            if name in COUNTED_SCORES:
                columns[name] = self._sum_by_expert(np.array(values)).astype(int)
                continue
            columns[name] = (pooled := self._pool(name)).value
            if name == "reliability" and self.has_counts:
                columns["reliability_low"], columns["reliability_high"] = pooled.interval()
                by_mask = np.array(values), np.array(self._weights[name]), self._expert, self._image
                columns["standing"] = find_standings(*by_mask, len(self._number_of_expert))
        if "misses" in columns:
            n_seen, seen, missed = (self._sum_by_expert(np.array(self._size_sums[name])) for name in SIZE_SUMS)
            mean_missed = safe_divide(missed, self._sum_by_expert(np.array(self._scores["misses"])), np.nan)
            columns["missed_size"] = np.exp(mean_missed - safe_divide(seen, n_seen, np.nan))
            columns["objects"] = n_seen.astype(int)
        columns["images"] = self._sum_by_expert(self._has_votes.astype(float)).astype(int)
        return pd.DataFrame(columns, pd.Index(list(self._number_of_expert), name="expert")).sort_index()

    @cached_property
    def suspects(self) -> pd.DataFrame:
        """A row a mask, the likeliest mistakes first, and last those whose image is corrected or unchecked."""
        if not self.has_counts:
            raise NotInFormat1("list of suspects")
        # The copies keep the look-up from adding a column to the default dicts where there are no masks.
        reliability, weights = (np.array(table["reliability"]) for table in (self._scores.copy(), self._weights.copy()))
        expert = self._expert if self.pooled else np.zeros(len(weights), np.int64)
        usual = PooledRatio.of(reliability, weights, expert, self._image, int(expert.max(initial=0)) + 1).value[expert]
        table = pd.DataFrame(rank_suspects(reliability, weights, usual, self._image), self._mask_index)
        table["corrected"] = self._images["corrected"].to_numpy()[self._image]
        return table.sort_values(["corrected", "suspicion", "image"], ascending=[True, False, True], kind="stable")

    @property
    def has_only_two_experts(self) -> bool:
        """Whether no image has a third mask or a correction, which could tell which of two experts is right."""
        return bool(self._images["experts"].max() == 2 and not self._images["corrected"].any())

    def _pool(self, name: str) -> PooledRatio:
        """Pool one score for each expert, over the masks that could be compared with another."""
        is_compared = self._has_votes & ~self._images["unchecked"].to_numpy()[self._image]
        values = np.where(is_compared, np.array(self._scores[name]), np.nan)
        weights = np.array(self._weights[name]) if name in self._weights else np.ones(len(values))
        return PooledRatio.of(values, weights, self._expert, self._image, len(self._number_of_expert))

    def _sum_by_expert(self, by_mask: Floats) -> Floats:
        """Sum an array over each expert's masks, leaving out NaN."""
        return group_sums(self._expert, np.nan_to_num(by_mask), len(self._number_of_expert))

    @cached_property
    def _has_votes(self) -> Bools:
        """Whether each mask counts: not if its every pixel is ignored, nor in format 1 if it lacks any score."""
        is_known = ~np.isnan([*self._scores.values()]).reshape(len(self._scores), len(self._expert))
        return np.asarray(is_known.any(axis=0) if self.has_counts else is_known.all(axis=0))

    @cached_property
    def _images(self) -> pd.DataFrame:
        """A row an image, in the order in which they were added."""
        return pd.DataFrame(self._image_rows, columns=list(IMAGE_COLUMNS)).astype(IMAGE_COLUMNS).set_index("image")

    @cached_property
    def _image(self) -> Ints:
        """Each mask's row in `_images`."""
        return np.arange(len(self._images)).repeat(self._images["experts"])

    @cached_property
    def _expert(self) -> Ints:
        """The number of each mask's expert."""
        return np.array(self._expert_numbers, np.int64)

    @cached_property
    def _mask_index(self) -> pd.MultiIndex:
        """Each mask's image and expert, by name."""
        experts = pd.Index(list(self._number_of_expert))[self._expert]
        return pd.MultiIndex.from_arrays([self._images.index[self._image], experts], names=["image", "expert"])


def _no_numbers() -> array[float]:
    return array("d")


def without_details(record: Record) -> Record:
    """Return a record with only what the summary of a run needs, so that a worker sends little back."""
    scores = {name: values for name, values in record.scores.items() if name in SUMMARISED_SCORES}
    counts = record.counts and replace(
        record.counts,
        weights={name: weights for name, weights in record.counts.weights.items() if name in scores},
        **{name: [] for name in ("shared", "total", "confusions", *SIZE_SUMS)},
    )
    return replace(record, masks=[], class_files=[], legend=[], files=None, ome={}, scores=scores, counts=counts)
