"""What a run tells its user: the progress, the tables of all images, and warnings."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from consensus_dask.core.words import count, listed
from consensus_dask.execution.images import Failure, Progress, for_each_image
from consensus_dask.io.corpus.find import is_mask_excluded
from consensus_dask.io.corpus.images import Image
from consensus_dask.io.corpus.presence import PresenceCheck
from consensus_dask.options.quorum import Quorum
from consensus_dask.store.schema import NO_SEAL, CorpusHeader, FailedRecord
from consensus_dask.store.tables import Tables
from consensus_dask.workflows.fusing.image_worker import Stored

log = logging.getLogger(__name__)


@dataclass
class Overview:
    """What a run has done: the tables of all images, and how many were `skipped` as finished, or are `left_out`."""

    kind: str
    tables: Tables
    left_out: int
    skipped: int = 0
    not_fused: dict[str, int] = field(default_factory=dict)


class Tally:
    """Gathers the seals and the summary as the images' outcomes come in, and reports the progress."""

    def __init__(self, images: Sequence[Image], header: CorpusHeader, progress: Progress | None) -> None:
        self.seals: dict[str, str] = {}
        self.lost: dict[str, list[str]] = {}  # for each expert, the images that were redone without their mask
        self.overview = Overview(str(header.options["kind"]), Tables(pooled=not header.slots), len(header.left_out))
        self._presence, self._progress, self._total = PresenceCheck(images), progress, len(images)

    def outcomes[Outcome](
        self, work: Callable[[Image], Outcome], images: Sequence[Image]
    ) -> Iterator[tuple[Image, Outcome | Failure]]:
        """Run `work` on each image, and stop if a missing file turns out to be a missing disk."""
        for image, outcome in for_each_image(work, images):
            if isinstance(outcome, Failure) and outcome.missing:
                self._presence.check_after_missing(image, outcome.missing)
            yield image, outcome

    def add(self, outcome: Stored | FailedRecord) -> None:
        """Count in an image that is finished or has failed."""
        record, seal, is_new, lost_experts = outcome if isinstance(outcome, Stored) else (outcome, NO_SEAL, True, ())
        for expert in lost_experts:
            self.lost.setdefault(expert, []).append(record.name)
        self.seals[record.name] = seal
        self.overview.tables.add(record)
        self.overview.skipped += not is_new
        if self._progress:
            self._progress(len(self.seals), self._total)


def warn_of_lost_masks(lost: dict[str, list[str]], exclude: Sequence[str]) -> None:
    """Name the images that were redone with fewer experts than before, unless the user asked for that."""
    for expert, redone in sorted(lost.items()):
        if names := [name for name in redone if not is_mask_excluded(expert, name, exclude)]:
            message = "Redid %s without %s, whose masks of them are gone: %s."
            log.warning(message, count(len(names), "image"), expert, listed(sorted(names)))


def warn_of_unmet_quorum(images: pd.DataFrame, quorum: Quorum | None) -> None:
    """Name the images that have too few experts to meet the quorum, whatever they drew."""
    if isinstance(quorum, int) and (names := sorted(images.index[(images["experts"] < quorum) & ~images["corrected"]])):
        message = "Nothing is kept of %s with fewer experts than the quorum of %d: %s."
        log.warning(message, count(len(names), "image"), quorum, listed(names))
