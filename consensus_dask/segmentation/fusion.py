"""`Fusion`, the result of fusing one image."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from consensus_dask.core.types import Floats, Ints, LazyOrArray
from consensus_dask.core.words import count
from consensus_dask.errors import InputError, NotInFormat1
from consensus_dask.model.agreement import TWO_EXPERTS_NOTE
from consensus_dask.plotting import figures
from consensus_dask.plotting.scenes import draw_scene
from consensus_dask.segmentation.layers import class_mask
from consensus_dask.segmentation.legend import class_labels, with_class_names
from consensus_dask.segmentation.scores.experts import Counts
from consensus_dask.segmentation.scores.objects import Objects, objects_table
from consensus_dask.segmentation.scores.tables import CountSums
from consensus_dask.segmentation.soft_labels import VotePatterns

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fusion:
    """The consensus of one image's masks, with its confidence and the experts' scores.

    Attributes
    ----------
    labels : numpy.ndarray or dask.array.Array
        The consensus, in the masks' shape. It is a Dask array if the image was fused in tiles. Where classes overlap,
        the smallest is on top, and `layers` has each whole.
    confidence : numpy.ndarray or dask.array.Array
        For each pixel, the share of the experts who saw it that agree with the consensus there.
    experts : pandas.DataFrame
        One row for each expert, in the input's order. `reliability` is the agreement with a vote of the other experts.
        docs/reference/results.md explains the other columns.
    kind : str
        "segments" or "classes".
    method : str
        The method that was used.
    dispute : float
        One minus the mean agreement of each two experts. It is NaN if there is only one.
    corrected : bool
        Whether `labels` is a curator's correction, against which the experts were then scored.
    gap : float or None
        The widest gap that an integer program was left with, as a share of its bound, or None if none was solved.
    converged : bool
        Whether EM converged.
    classes : numpy.ndarray of shape (n_classes,), or None
        For classes, their values in rising order.
    confusion : numpy.ndarray of shape (n_experts, n_classes, n_classes), or None
        For classes, `confusion[expert, true, given]` is the probability that the expert gives a pixel of one class
        the other, in the order of `classes`.
    background : int or None
        The value in `labels` that stands for no object.
    ignore : int or None
        The value in `labels` of the pixels that nobody saw.
    names : dict
        The name of each class that has one, by its value. The tables then use the names.

    Examples
    --------
    >>> import consensus_dask as cd
    >>> result = cd.fuse({"ann": [[0, 1, 1, 0]], "bob": [[0, 1, 1, 0]], "eve": [[0, 1, 0, 0]]}, method="vote")
    >>> result.labels.tolist()
    [[0, 1, 1, 0]]
    >>> result.experts["sensitivity"].to_dict()
    {'ann': 1.0, 'bob': 1.0, 'eve': 0.5}
    """

    labels: LazyOrArray
    confidence: LazyOrArray
    experts: pd.DataFrame
    kind: str
    method: str
    dispute: float
    gap: float | None = None
    converged: bool = True
    classes: Ints | None = None
    confusion: Floats | None = None
    background: int | None = 0
    ignore: int | None = None
    corrected: bool = False
    names: Mapping[int, str] = field(default_factory=dict)
    layer_labels: tuple[LazyOrArray, ...] = ()  # where classes overlap: see `segmentation.layers`
    # What the tables and the soft labels are made from when they are asked for. A store of format 1 has none of it.
    counts: Counts | None = None
    object_arrays: Objects | None = None
    vote_patterns: VotePatterns | None = None

    @property
    def optimal(self) -> bool:
        """Whether integer programs were solved, each with a proof. The median's search from there proves nothing."""
        return self.gap == 0

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A row for each object that any expert drew, also those voted out, with who drew it and who missed it."""
        if self.counts is None or self.object_arrays is None:
            raise NotInFormat1("objects")
        columns = self.object_arrays.as_columns(list(self.experts.index), self.kind, self.counts.pixel_size)
        table = objects_table(columns, pd.RangeIndex(len(self.object_arrays.kept), name="object"))
        return with_class_names(table, self.names)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each two experts who saw some of the same pixels, with their `agreement`."""
        return self._count_sums("pairs").pairs()

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        """A row for each expert and class, with the agreement with a vote of the others. For segments it is empty."""
        return with_class_names(self._count_sums("class scores").class_scores(self.background), self.names)

    @cached_property
    def layers(self) -> dict[int | str, LazyOrArray] | None:
        """Each class's whole mask, also where others overlap it, by its name or else its value; None for segments."""
        if self.classes is None:
            return None
        labels = class_labels([value for value in self.classes.tolist() if value != self.background], self.names)
        return {label: class_mask(self.layer_labels or [self.labels], value) for value, label in labels.items()}

    @cached_property
    def soft_labels(self) -> LazyOrArray | None:
        """For each of `classes`, an image of the share of the experts who gave it to each pixel; None for segments."""
        if self.classes is None:
            return None
        if self.vote_patterns is None:
            raise NotInFormat1("soft labels")
        shares = [self.vote_patterns.share_of(index) for index in range(len(self.classes))]
        return np.stack(shares) if shares else np.empty((0, *self.labels.shape), np.float32)

    def _count_sums(self, wanted: str) -> CountSums:
        """Return this image's counts, ready to be made into the table that is `wanted`."""
        if self.counts is None:
            raise NotInFormat1(wanted)
        sums = CountSums()
        sums.add(list(self.experts.index), self.counts)
        return sums

    def plot(
        self, masks: Iterable[LazyOrArray] | Mapping[Any, LazyOrArray] | None = None, photo: ArrayLike | None = None
    ) -> "Figure":
        """Draw the consensus and its confidence. Of a volume or a large image, the most disputed part is shown.

        Parameters
        ----------
        masks : sequence or mapping of arrays, optional
            The masks that were fused, to draw the experts' outlines too.
        photo : array_like, optional
            The picture that the masks outline, to draw on.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        InputError
            If `masks` differ in number or shape from those that were fused.
        """
        if isinstance(masks, Mapping) and masks.keys() == set(self.experts.index):
            masks = [masks[name] for name in self.experts.index]
        arrays = [] if masks is None else list(masks.values() if isinstance(masks, Mapping) else masks)
        if any(np.shape(array) != self.labels.shape for array in arrays) or len(arrays) not in (0, len(self.experts)):
            raise InputError(f"give the {len(self.experts)} masks of shape {self.labels.shape} that were fused")
        scene = draw_scene(self.labels, self.confidence, (self.background, self.ignore), arrays, photo)
        figure: Figure = figures.fusion_figure(scene, list(self.experts.index))
        return figure

    def __repr__(self) -> str:
        """Return a summary line, any caveats, and the experts' table."""
        shape = " × ".join(map(str, self.labels.shape))
        masks = count(len(self.experts), "mask")
        dispute = "unchecked" if math.isnan(self.dispute) else f"dispute {self.dispute:.3f}"
        lines = [
            f"Fusion of {masks} of {shape} ({self.kind}, {'corrected' if self.corrected else self.method}), {dispute}"
        ]
        if self.gap:
            lines.append(f"Not proven optimal: a gap of {self.gap:.2%} is left.")
        if not self.converged:
            lines.append("EM did not converge.")
        lines.append(self.experts.round(3).to_string(max_rows=20))
        if len(self.experts) == 2 and not self.corrected:
            lines.append(TWO_EXPERTS_NOTE)
        return "\n".join(lines)
