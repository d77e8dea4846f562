"""An export's folder while it is written: which files are its own, and what has become of each."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from consensus_dask.io.exports.folder import InTheWay, Target, out_of_date, remove_exported
from consensus_dask.io.exports.listing import Exported, ExportList
from consensus_dask.io.protection import ProtectedPaths


@dataclass
class ExportSummary:
    """What an export did. Paths are relative to its folder.

    Attributes
    ----------
    masks : int
        The number of images whose masks or objects were written.
    of_objects : bool
        Whether the store holds objects.
    soft_labels : int
        The number of files of soft labels that were written.
    layers : int
        The number of files of one class that were written, because classes overlap.
    tables : list of str
        The tables that were written, and the account of how the export was made.
    removed : list of str
        Files of an earlier export that were out of date, and have been removed.
    edited : list of str
        Files of an earlier export that have been edited since, and were left as they are.
    unfused : list of str
        The images that have no mask because `fuse` failed on them. The table `failures` has the causes.
    failures : dict
        The cause for each image or table that could not be written.
    """

    masks: int = 0
    of_objects: bool = False
    soft_labels: int = 0
    layers: int = 0
    tables: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    unfused: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


class Destination:
    """The entries of an export's list, and its summary so far.

    `origins` are digests of the store's path and of its inputs' path. `identity` is a digest of all that it holds.
    """

    def __init__(self, listing: ExportList, origins: list[str], identity: str) -> None:
        self.listing, self.origins, self.identity = listing, origins, identity
        self.entries = listing.read()
        self.summary = ExportSummary()
        self._list_was_damaged = listing.is_damaged()

    def target(self, path: str, result: str | None = None, images: dict[str, str] | None = None) -> Target:
        """Describe a path that is written from one image's `result`, or else from the whole store."""
        earlier = self.entries.get(path, [])
        return Target(self.listing, path, result or self.identity, self.origins, earlier, images or {})

    def note_outcome(self, path: str, outcome: Exported | InTheWay, image: str | None = None) -> bool:
        """Note what became of a path in the list and the summary, and return whether it was written."""
        if isinstance(outcome, Exported):
            self.entries[path] = [replace(outcome, origins=self.origins)]  # all entries share one list
        elif outcome is InTheWay.EDITED and not self.listing.only:
            self.summary.edited.append(path)
        else:
            if self._list_was_damaged:  # it may be an edited export, which must not come back as an expert's mask
                self.entries[path] = [Exported({}, self.identity, self.origins)]
            advice = "so it is left as it is: move it away, or choose another place"
            self.summary.failures[image or path] = f"{self.listing.folder}/{path} {outcome.value}, {advice}"
        return isinstance(outcome, Exported)

    def remove_out_of_date(self, results: set[str], written: set[str], protected: ProtectedPaths) -> None:
        """Remove the unedited files of earlier exports that stem from none of the store's present `results`."""
        for path in out_of_date(self.entries, self.origins, results | {self.identity}):
            url = f"{self.listing.folder}/{path}"
            if url in written or protected.touched_by(url):
                continue
            if remove_exported(self.listing, path, self.entries[path]):
                del self.entries[path]
                self.summary.removed.append(path)
            else:
                self.summary.edited.append(path)

    def save_list(self) -> None:
        """Write the list of the export's files into its folder."""
        self.listing.write(self.entries)
