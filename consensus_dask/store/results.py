"""What users read a corpus in a store with, whether it is of masks or of objects."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from consensus_dask.core.words import count
from consensus_dask.errors import DamagedStore
from consensus_dask.io.corpus.images import Image
from consensus_dask.plotting import figures
from consensus_dask.store.layout import Store
from consensus_dask.store.schema import CorpusHeader, Settings
from consensus_dask.store.tables import MAIN_SCORES, Tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


type OrderedMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""A `map` that may run on workers, a little ahead of its caller."""


@dataclass(frozen=True)
class Contents:
    """What one pass over a corpus's records gives.

    `identities` maps each finished image to a digest of its result, and `corrections` has the URLs of curators' files.
    """

    tables: Tables
    identities: dict[str, str] = field(default_factory=dict)
    corrections: set[str] = field(default_factory=set)
    damaged: dict[str, DamagedStore] = field(default_factory=dict)
    not_fused: dict[str, int] = field(default_factory=dict)


class Results[Result](Mapping[str, Result]):
    """A mapping from each finished image's name to its `Fusion` or `ObjectFusion`, read when it is asked for.

    Whatever is read is checked. A damaged image raises `InputError` when it is asked for, and the tables do so while
    any image's record is damaged. The other images can still be read.

    Attributes
    ----------
    options : dict
        What the corpus was fused with, including the kind that was decided.
    finished : bool
        Whether the last run came to its end.
    pooled : bool
        Whether an expert's name means the same person in every image.
    """

    def __init__(self, store: Store, header: CorpusHeader) -> None:
        self.store, self.header = store, header
        self.options: Settings = header.options
        self.finished: bool = header.finished
        self.pooled: bool = not header.slots

    def __iter__(self) -> Iterator[str]:
        return iter(sorted([*self.contents.identities, *self.contents.damaged]))

    def __len__(self) -> int:
        return len(self.contents.identities) + len(self.contents.damaged)

    def __repr__(self) -> str:
        state = "" if self.finished else ", unfinished"
        counts = f"{count(len(self), 'image')} by {self.options['method']}, {len(self.failures):,} failed"
        parts = [f"Results in {self.store.url}: {counts}{state}", *map(str, self.contents.damaged.values())][:6]
        if self and not self.contents.damaged:
            parts += [
                self.experts.filter(MAIN_SCORES).round(3).to_string(max_rows=12),
                self.images.head(5).round(3).to_string(),
            ]
        return "\n\n".join(parts)

    @property
    def images(self) -> pd.DataFrame:
        """A row for each image, most disputed first, with its `dispute` and its number of `experts`.

        It is `unchecked` if no second mask or correction bears it out. `corrected`, `optimal`, `gap` and `converged`
        are as in `Fusion`.
        """
        return self.checked_tables().images

    @property
    def scores(self) -> pd.DataFrame:
        """Every image's table of experts, one below the other."""
        return self.checked_tables().scores

    @property
    def experts(self) -> pd.DataFrame:
        """A row for each expert, with their scores pooled over the images; or `scores`, where names are not pooled.

        `reliability_low` and `reliability_high` are a 95% interval. `standing` says whether the corpus shows the expert
        to be "above" or "below" the one in the middle, or leaves them "level".
        """
        return self.checked_tables().experts

    @property
    def suspects(self) -> pd.DataFrame:
        """A row for each mask, first those that fall furthest short of their expert and of their image."""
        return self.checked_tables().suspects

    @property
    @abstractmethod
    def pairs(self) -> pd.DataFrame:
        """A row for each two experts who met, with their `agreement` and the amount of work behind it."""

    @property
    @abstractmethod
    def class_scores(self) -> pd.DataFrame:
        """A row for each expert and class, with the agreement with a vote of the others. For segments it is empty."""

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A row for each object that any expert drew, by `image` and `object`."""
        return pd.concat(self.objects_in_pieces())

    @property
    def failures(self) -> dict[str, str]:
        """The cause for each image that failed, or whose record is damaged."""
        return self.contents.tables.failures | {name: str(error) for name, error in self.contents.damaged.items()}

    @property
    def not_fused(self) -> dict[str, int]:
        """For objects, how many things of each sort were left out, such as lines and video tracks."""
        return self.contents.not_fused

    @property
    @abstractmethod
    def inputs(self) -> Mapping[str, Image]:
        """The files of each image."""

    @abstractmethod
    def input_urls(self) -> Iterator[str]:
        """Yield every input file, perhaps several times."""

    @abstractmethod
    def objects_in_pieces(self, ordered_map: OrderedMap = map) -> Iterator[pd.DataFrame]:
        """Yield `objects` for some images at a time, so that a table of any length can be written out."""

    @property
    @abstractmethod
    def contents(self) -> Contents:
        """What the records hold, read once."""

    def plot(self) -> "Figure":
        """Return a matplotlib figure of the experts' reliability and fineness, and of how disputed the images are."""
        figure: Figure = figures.corpus_figure(self.experts, self.images["dispute"])
        return figure

    def checked_tables(self) -> Tables:
        """Return the tables, or raise if any image's record is damaged."""
        for error in self.contents.damaged.values():
            raise error  # a table without that image would be wrong without saying so
        return self.contents.tables

    @abstractmethod
    def images_by_class(self) -> Mapping[Any, int]:
        """Return the number of images that have each class."""
