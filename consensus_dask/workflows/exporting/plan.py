"""What the exports of masks and of objects share: the formats that were asked for, and the plan of what to write."""

from collections.abc import Callable
from typing import Any, NamedTuple

from consensus_dask.errors import InputError
from consensus_dask.execution.images import Progress
from consensus_dask.io.exports.destination import Destination
from consensus_dask.io.exports.folder import Target
from consensus_dask.io.protection import ProtectedPaths
from consensus_dask.store.results import Results


class ExportFormats(NamedTuple):
    """The `--format` of the masks or objects, or None for the inputs' own; the tables' suffix; and `--soft`."""

    masks: str | None
    tables: str
    soft: bool


class ExportPlan(NamedTuple):
    """The `paths` that `write` will write within the export's folder. Its workers must see the `needed` files."""

    paths: list[str]
    needed: list[str]
    is_large: bool
    write: Callable[[Progress | None], None]


NOTHING = ExportPlan([], [], False, lambda _: None)


class ImageTargets:
    """Hands out the place of each image's own file, but not where an edited export has become a correction."""

    def __init__(self, results: Results[Any], folder: Destination) -> None:
        self._identities, self._folder = results.contents.identities, folder
        self._taken = set[str]()
        self._corrections = ProtectedPaths(results.contents.corrections)

    def of(self, image: str, path: str) -> Target | None:
        """Return an image's target, or None if that is an input now. Raise if another image has the same."""
        if path in self._taken:
            raise InputError(
                f"two images, whose names differ only in a suffix, would both be {self._folder.target(path).url}"
            )
        self._taken.add(path)
        target = self._folder.target(path, self._identities[image], images={image: ""})
        return None if self.is_correction(path) else target

    def is_correction(self, path: str) -> bool:
        """Tell whether an exported file has been edited and is an input now, and if so, note that it is left alone."""
        target = self._folder.target(path)
        if found := bool(target.earlier and self._corrections.containing(target.url)):
            self._folder.summary.edited.append(path)
        return found
