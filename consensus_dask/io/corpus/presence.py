"""Telling a lost disk from a lost file. A mount that is gone answers "not found", just as a deleted file does."""

from collections.abc import Iterable, Iterator, Sequence

from consensus_dask.errors import InputsGone, Stopped
from consensus_dask.io import files
from consensus_dask.io.corpus.find import is_mask_excluded
from consensus_dask.io.corpus.images import Image


class PresenceCheck:
    """Stops a run when all files of one expert, or all superpixels, are missing. One missing file fails its image."""

    def __init__(self, images: Sequence[Image]) -> None:
        self._images = images
        self._existing_file: dict[str, str] = {}  # for each owner, a file that was there when last looked for

    def check_all(self) -> None:
        """Check that each expert, and the superpixels, have at least one file that exists."""
        self._find_existing_files(pair for image in self._images for pair in _owned_files(image))

    def check_after_missing(self, image: Image, url: str) -> None:
        """Check that a file which a task could not find is only that image's loss."""
        if files.exists(url):
            raise Stopped(f"a worker could not find {url}, though it is there: has that worker lost a disk?")
        for owner in {owner for owner, own in _owned_files(image) if f"{url}/".startswith(f"{own}/")}:
            if owner not in self._existing_file or not files.exists(self._existing_file[owner]):
                self._existing_file.pop(owner, None)
                self._find_existing_files(
                    pair for each in self._images for pair in _owned_files(each) if pair[0] == owner
                )

    def _find_existing_files(self, owned_files: Iterable[tuple[str, str]]) -> None:
        """Note one existing file for each owner of these (owner, file) pairs. Raise for an owner who has none."""
        missing: dict[str, str] = {}
        for owner, url in owned_files:
            if owner not in self._existing_file:
                (self._existing_file if files.exists(url) else missing)[owner] = url
        for owner in sorted(missing.keys() - self._existing_file.keys()):
            raise InputsGone(_all_missing(owner, missing[owner]))


def _owned_files(image: Image) -> Iterator[tuple[str, str]]:
    """Pair each of an image's files with its owner as a message names it: "the expert X" or "the superpixels"."""
    experts = [mask.expert for mask in image.masks if mask.url] + [file.expert for file in image.class_files]
    owners = [f"the expert {expert}" if expert else "the experts" for expert in experts]
    return zip([*owners, "the superpixels"], image._replace(correction=None).urls, strict=False)


def check_none_vanished(earlier: Iterable[Image], experts: set[str], exclude: Sequence[str]) -> None:
    """Check that no earlier result is about to be redone without an expert because all of their files are missing."""
    for image in earlier:
        for expert, url in image.masks:
            if expert and url and expert not in experts and not files.exists(url):
                if is_mask_excluded(expert, image.name, exclude):
                    continue
                raise InputsGone(_all_missing(f"the expert {expert}", url))


def _all_missing(owner: str, example: str) -> str:
    """Return the message for an owner whose files are all missing."""
    advice = " To go on without that expert, give their name to --exclude." * owner.startswith("the expert ")
    return f"all files of {owner} are missing, such as {example}. Is a disk not mounted?{advice}"
