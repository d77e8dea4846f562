"""`ObjectFusion`, the result of fusing one image's objects."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from consensus_dask.core.types import Array
from consensus_dask.core.words import count
from consensus_dask.model.agreement import TWO_EXPERTS_NOTE
from consensus_dask.objects.annotations import as_annotation
from consensus_dask.objects.geometry.pixels import Size, paint, size_that_holds
from consensus_dask.objects.items import Entry, items_of
from consensus_dask.objects.scoring.experts import SCORES, Scores
from consensus_dask.objects.scoring.sums import ObjectSums
from consensus_dask.objects.table import FusedObjects

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ObjectFusion:
    """The consensus of the objects that experts drew on one image. Each table is worked out when it is asked for.

    Attributes
    ----------
    kind, method : str
        "objects" and "matching".
    gap : float
        By how much a matching could at most be better, as a share of the bound. It is 0 once that is ruled out.
    corrected : bool
        Whether the kept objects are a curator's correction, against which the experts were then scored.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> box = [10, 10, 40, 30]
    >>> drawn = {name: [{"bbox": box, "category": kind}] for name, kind in {"a": "cat", "b": "dog", "c": "Cat"}.items()}
    >>> cd.fuse_objects(drawn).objects[["votes", "class", "other_classes"]].values.tolist()
    [[3, 'cat', ('dog',)]]
    """

    kind, method = "objects", "matching"

    def __init__(
        self,
        fused: FusedObjects,
        experts: Sequence[Hashable],
        scores: Scores | Callable[[], Scores],
        size: Size | None,
        gap: float,
        corrected: bool = False,
    ) -> None:
        self.fused, self._experts, self._given_scores, self._size = fused, experts, scores, size
        self.gap, self.corrected = gap, corrected

    @property
    def optimal(self) -> bool:
        """Whether the matching is proven to be the best."""
        return self.gap == 0

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A row for each object that any expert drew, the most often drawn first, with who drew and who missed it."""
        index = pd.RangeIndex.from_range(range(len(self.fused.kept)), "object")
        return self.fused.table(self._experts, np.arange(len(self._experts)), index)

    @cached_property
    def annotations(self) -> list[Entry]:
        """The kept objects as COCO's annotations, in the order of `objects`, with their `votes` and `agreement`."""
        shapes, support = self.fused.consensus()
        return [
            {"category_id": item.name} | as_annotation(item, self.size)
            for item in items_of(shapes, [*shapes.classes, None], support)
        ]

    @cached_property
    def experts(self) -> pd.DataFrame:
        """A row for each expert, in the input's order. `reliability` is the F1 against a vote of the other experts."""
        return pd.DataFrame(
            self._scores.values, pd.Index(list(self._experts), name="expert", tupleize_cols=False), list(SCORES)
        )

    @property
    def dispute(self) -> float:
        """One minus the mean F1 of each two experts. It is NaN if there is only one."""
        return float(self._scores.dispute[0])

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each two experts, with their `agreement`."""
        return self._sums.pairs()

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        """A row for each expert and class, with the agreement with a vote of the others and the commonest confusion."""
        return self._sums.class_scores()

    @cached_property
    def size(self) -> Size:
        """The image's width and height; or if those are not known, the least that hold all objects."""
        return self._size or size_that_holds(self.fused.shapes)

    @cached_property
    def labels(self) -> Array:
        """An image with each kept object's `label` on its pixels. Where objects overlap, the smaller is on top."""
        shapes, _ = self.fused.consensus()
        return paint(shapes, range(1, shapes.count + 1), self.size)

    @cached_property
    def _scores(self) -> Scores:
        return self._given_scores if isinstance(self._given_scores, Scores) else self._given_scores()

    @cached_property
    def _sums(self) -> ObjectSums:
        sums, keys = ObjectSums(), [(name,) for name in self._experts]
        sums.add(self._scores, keys, np.arange(len(keys)), self.fused.shapes.classes)
        return sums

    def plot(self, photo: ArrayLike | None = None) -> "Figure":
        """Draw the objects, also those voted out, and their agreement. Of a large image, a disputed part is shown.

        Parameters
        ----------
        photo : array_like, optional
            The picture that the objects are on, to draw on.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from consensus_dask.objects.pictures import draw_objects
        from consensus_dask.plotting.figures import fusion_figure

        figure: Figure = fusion_figure(
            draw_objects(self.fused, [], self._size, None if photo is None else np.asarray(photo)), []
        )
        return figure

    def __repr__(self) -> str:
        """Return a summary line, any caveats, and the experts' table."""
        n_kept = int(self.fused.kept.sum())
        experts = count(len(self._experts), "expert")
        dispute = "unchecked" if math.isnan(self.dispute) else f"dispute {self.dispute:.3f}"
        how = f"{count(n_kept, 'object')} {'as corrected' if self.corrected else 'kept'}"
        lines = [f"Fusion of {experts}: {how}, {len(self.fused.kept) - n_kept:,} voted out, {dispute}"]
        if self.gap:
            lines.append(f"Not proven optimal: a gap of {self.gap:.2%} is left.")
        lines.append(self.experts.round(3).to_string(max_rows=20))
        if len(self._experts) == 2 and not self.corrected:
            lines.append(TWO_EXPERTS_NOTE)
        return "\n".join(lines)
