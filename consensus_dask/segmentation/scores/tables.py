"""The tables `.pairs` and `.class_scores`, from the counts of one image or summed over a corpus.

Only the sums are kept, so the memory follows the pairs of experts who met, however many images they share.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from consensus_dask.core.grouping import safe_divide
from consensus_dask.segmentation.scores.experts import Counts

Key = tuple[Hashable, ...]


class CountSums:
    """Sums of images' counts by expert. With `by_image`, for experts who are not the same throughout, by image too."""

    def __init__(self, by_image: bool = False) -> None:
        self._levels = ["image"] * by_image
        self._pairs = dict[Key, list[float]]()  # shared pixels, all pixels, images
        self._confusions = defaultdict[Key, float](float)

    def add(self, experts: Sequence[Hashable], counts: Counts, image: str = "") -> None:
        """Add one image's counts. Its `experts` must be in the order that they have in every other image."""
        prefix = (image,) * len(self._levels)
        for pair, shared, total in zip(combinations(experts, 2), counts.shared, counts.total, strict=True):
            if total is not None:
                self.add_pair(prefix + pair, shared, total, 1)
        for expert, true, given, pixels in counts.confusions:
            self.add_confusion((*prefix, experts[expert], true, given), pixels)

    def extend(self, other: CountSums) -> None:
        """Add the counts of other images."""
        for key, sums in other._pairs.items():
            self.add_pair(key, *sums)
        for key, amount in other._confusions.items():
            self.add_confusion(key, amount)

    def add_pair(self, key: Key, shared: float, total: float, n_images: float) -> None:
        """Add to the counts of two experts. Their names are the `key`, after the image's if counts are by image."""
        sums = self._pairs.setdefault(key, [0.0, 0.0, 0.0])
        sums[0] += shared
        sums[1] += total
        sums[2] += n_images

    def add_confusion(self, key: Key, amount: float) -> None:
        """Add to a confusion, whose `key` ends with the expert, the class of the others' vote and the class given."""
        self._confusions[key] += amount

    def pairs(self) -> pd.DataFrame:
        """Return a row for each two experts who met: their `agreement`, and the `images` and `pixels` behind it."""
        index = pd.MultiIndex.from_tuples(self._pairs, names=[*self._levels, "expert", "other"])
        shared, total, images = np.array(list(self._pairs.values())).reshape(-1, 3).T
        agreement = safe_divide(shared, total, 1.0)
        return pd.DataFrame({"agreement": agreement, "images": images.astype(int), "pixels": total / 2}, index)

    def class_scores(self, background: int | None) -> pd.DataFrame:
        """Return a row for each expert and each class, but background, that they or the others' vote gave a pixel."""
        who = [*self._levels, "expert"]
        counts = pd.DataFrame(list(self._confusions), columns=[*who, "class", "given"])
        counts = counts.assign(pixels=list(self._confusions.values())).astype({"class": "int64", "given": "int64"})
        swapped = counts.rename(columns={"class": "given", "given": "class"})
        is_right, rows = counts["class"] == counts["given"], [*who, "class"]
        sides = {"true": counts, "given": swapped, "shared": counts[is_right]}
        sums = pd.DataFrame({name: side.groupby(rows, sort=False)["pixels"].sum() for name, side in sides.items()})
        sums = sums[sums.index.get_level_values("class") != background].fillna(0.0).astype(float)
        mistakes = counts[~is_right & (counts["given"] != background)].sort_values(["pixels", "given"])
        commonest = mistakes.drop_duplicates(rows, keep="last").set_index(rows).astype({"given": "Int64"})
        commonest = commonest.reindex(sums.index)
        table = {
            "dice": 2 * sums["shared"] / (sums["true"] + sums["given"]),
            "iou": sums["shared"] / (sums["true"] + sums["given"] - sums["shared"]),
            "precision": sums["shared"] / sums["given"],
            "recall": sums["shared"] / sums["true"],
            "pixels": sums["true"],
            "confused_with": commonest["given"],
            "confused_share": (commonest["pixels"].astype(float) / sums["true"]).fillna(0.0),
        }
        return pd.DataFrame(table).sort_index()
