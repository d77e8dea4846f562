"""What a corpus is made of: where the user says it lies, and each image's files."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from consensus_dask.errors import InputError
from consensus_dask.io.corpus.disk_list import DiskList
from consensus_dask.io.urls import Pathlike, absolute
from consensus_dask.options import BLANKS
from consensus_dask.options.checks import check_choice, checked_renames

NO_FILE = ""  # in place of the file of an expert who is taken to have seen nothing
SLIC = "slic"  # stands in place of files of superpixels, to have them made from the photographs


@dataclass(frozen=True)
class Inputs:
    """Where a corpus lies: its masks (`source`), its superpixels, its photographs (`images`) and its corrections.

    Of two sources of corrections that have the same image, the later counts. For `blank` and `rename`, see
    `fuse_corpus`.
    """

    source: str
    superpixels: str | None = None
    images: str | None = None
    exclude: tuple[str, ...] = ()
    corrections: tuple[str, ...] = ()
    blank: str | None = None
    rename: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        source: Pathlike,
        superpixels: Pathlike | None,
        images: Pathlike | None,
        exclude: str | Iterable[str],
        corrections: Pathlike | None,
        blank: str | None,
        rename: Mapping[str, str] | Iterable[str] | str,
    ) -> Inputs:
        """Return what a user gave, with absolute paths."""
        if superpixels == SLIC and images is None:
            raise InputError("superpixels 'slic' are made from photographs: name them with `images`")
        if blank is not None:
            check_choice("blank", blank, BLANKS)
        return cls(
            absolute(source),
            SLIC if superpixels == SLIC else None if superpixels is None else absolute(superpixels),
            None if images is None else absolute(images),
            (exclude,) if isinstance(exclude, str) else tuple(sorted(set(exclude))),
            () if corrections is None else (absolute(corrections),),
            blank,
            checked_renames(rename),
        )


class MaskFile(NamedTuple):
    """A file with an expert's mask. `expert` is None for a file that holds several masks and names nobody."""

    expert: str | None
    url: str


class ClassFile(NamedTuple):
    """A binary file with one class of a mask: an expert's, a correction's ("") or a reference's (None)."""

    expert: str | None
    name: str
    url: str


class Image(NamedTuple):
    """One image's inputs. `superpixels` is a file or SLIC; `problem` says why the image can't be fused, if it can't.

    `correction` is a file with a curator's own mask, which is final. Where a mask has a file for each class,
    `class_files` lists them all, and the first stands for it in `masks` or `correction`. If the correction is an
    edited export, `correction_names` has what its values stood for then, as NAME=VALUE.
    """

    name: str
    masks: tuple[MaskFile, ...]
    superpixels: str | None = None
    photo: str | None = None
    problem: str | None = None
    correction: str | None = None
    class_files: tuple[ClassFile, ...] = ()
    correction_names: tuple[str, ...] = ()

    @property
    def urls(self) -> list[str]:
        """The files that the result depends on: the masks, any correction, and last what the superpixels come from."""
        regions = self.photo if self.superpixels == SLIC else self.superpixels
        of_masks = [mask.url for mask in self.masks if mask.url] + [file.url for file in self.class_files]
        return of_masks + list(filter(None, (self.correction, regions)))


def images_on_disk(images: Iterable[Image]) -> DiskList[Image]:
    """Return the images as a list on disk, in which each is found by its name."""
    return DiskList(images, attrgetter("name"), Image)


class ImagesByName(Mapping[str, Image]):
    """A mapping of images that lies on disk, and is an ordinary one once it has been pickled."""

    def __init__(self, images: Iterable[Image]) -> None:
        self._images = images_on_disk(images)

    def __getitem__(self, name: str) -> Image:
        for image in self._images.group(name):
            return image
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (image.name for image in self._images)

    def __len__(self) -> int:
        return len(self._images)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
