"""A parsed file of shapes, whatever its format: its images, who read each, and what they drew.

A *reading* is one expert's work on one image, which may have no shapes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec.json import encode

from consensus_dask.core.types import Ints
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.patterns import folded
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.objects.builder import MAX_COORDINATE, ShapeBuilder
from consensus_dask.objects.geometry.shapes import Shapes, starts, sums_by_span, text_hash
from consensus_dask.objects.items import Entry
from consensus_dask.options.formats import ShapeFormat, stem_of

WHOLE_FILE = -1  # in place of a reading, for what is left out and belongs to no image
RELATIVE_SIDE = 1000  # coordinates that are shares of an image of unknown size are held as thousandths
UPLOAD_PREFIX = re.compile(r"^(.*/)?(?P<id>[0-9a-f]{8})(-|__)(?![0-9a-f]{4}-[0-9a-f]{4}-)")  # Label Studio's
ROBOFLOW_ENDING = re.compile(r"_(png|jpe?g|tiff?|bmp|webp)\.rf\.[0-9a-z]+$", re.IGNORECASE)


class ImageEntry(NamedTuple):
    """What a file says of an image.

    Attributes
    ----------
    name, file_name : str
        Its name in the corpus, and that of its photograph as the tool knows it, or "" if the file does not say.
    width, height : int or None
        Its size in pixels, if that is known.
    format, fields : str
        The format's name in `SHAPE_FORMATS`, and as JSON the rest of its entry there.
    lists_experts : bool
        Whether the file says who looked at the image, so that no shapes mean "saw nothing".
    is_relative : bool
        Whether its size is unknown, and coordinates are thousandths of its sides.
    """

    name: str
    file_name: str
    width: int | None
    height: int | None
    format: str
    fields: str = "{}"
    lists_experts: bool = False
    is_relative: bool = False

    @property
    def size(self) -> tuple[int, int] | None:
        """The width and the height, if they are known."""
        return (self.width, self.height) if self.width and self.height else None


@dataclass(frozen=True, eq=False)
class ShapeFile:
    """A parsed file. Reading r has the shapes `start[r]:start[r + 1]`.

    `readings` has, for each image, each expert's reading; where the file names nobody, the expert is None. `left_out`
    counts, by reading, what can't be fused, and `problems` says why a reading can't be used.
    """

    url: str
    format: ShapeFormat
    images: list[ImageEntry]
    image_of_name: dict[str, int]
    readings: list[dict[str | None, int]]
    shapes: Shapes
    start: Ints
    left_out: dict[int, Counter[str]]
    problems: dict[int, str]
    vocabulary: Vocabulary

    @cached_property
    def experts(self) -> set[str | None]:
        """Everyone who has a reading in the file."""
        return set().union(*self.readings)

    @property
    def n_bytes(self) -> int:
        """Roughly the memory that the file takes."""
        return 4096 + 600 * len(self.images) + 100 * self.shapes.count + self.shapes.vertices.nbytes

    def find(self, name: str) -> int | None:
        """Return the number of the image with a name, which may begin with the folders that tell several files apart.

        A format that holds one image is of whichever its file is named after.
        """
        if not self.format.holds_corpus:
            return 0
        rest = folded(name)
        while rest:
            if (found := self.image_of_name.get(rest, self.image_of_name.get(stem_of(rest)))) is not None:
                return found
            rest = rest.partition("/")[2]
        return None

    def image(self, name: str) -> int:
        """Return the number of the image with this name. Raise InputError if there is none."""
        if (found := self.find(name)) is None:
            raise InputError(f"{self.url} does not list the image {name}")
        return found

    def readings_by(self, image: int, expert: str | None) -> list[int]:
        """Return an expert's reading of an image, or else everyone's. Raise InputError if one of them is unsound."""
        by_expert = self.readings[image]
        if expert in by_expert:
            found = [by_expert[expert]]
        elif not expert or len(self.experts) == 1:
            found = list(by_expert.values())
        else:
            found = [reading for name, reading in by_expert.items() if folded(str(name)) == folded(expert)]
        for reading in found if self.problems else ():
            if reading in self.problems:
                raise InputError(f"{self.url}: {self.problems[reading]}")
        return found

    def shapes_of(self, reading: int) -> Shapes:
        """Return the shapes of one reading."""
        return self.shapes.take(np.arange(self.start[reading], self.start[reading + 1]))

    def digest(self, image: int) -> str:
        """Return a digest of what everyone drew on an image, which saving the file again in a tool does not change."""
        by_expert = {
            expert if len(self.readings[image]) > 1 else None: self._hashes[at]
            for expert, at in self.readings[image].items()
        }
        summed = sum(drawn * (text_hash(str(expert)) | 1) + 1 for expert, drawn in by_expert.items())
        return f"{summed % 2**64:x}"

    @cached_property
    def _hashes(self) -> list[int]:
        """A hash of each reading's shapes, to a hundredth of a pixel, as tools round them."""
        hashes: list[int] = sums_by_span(self.shapes.hashes(decimals=2), self.start).tolist()
        return hashes


class FileBuilder(ShapeBuilder):
    """What a format's reader enters a file's images, readings and shapes into."""

    def __init__(self, url: str, row: ShapeFormat, memo: dict[str, Any]) -> None:
        super().__init__()
        self.url, self.memo, self._format = url, memo, row
        self.vocabulary, self.problems = Vocabulary(), dict[int, str]()
        self.settings = self.vocabulary.settings.setdefault(row.option, {})
        self._images, self._image_of_name = list[ImageEntry](), dict[str, int]()
        self._readings, self._reading_image = list[dict[str | None, int]](), list[int]()

    def declare(self, name: str, number: object = None, fields: Entry | None = None) -> None:
        """Enter a class that the file lists, with its number and its entry there."""
        if name.strip():
            own = {self._format.option: fields} if fields else {}
            self.vocabulary.declare(ClassEntry(name.strip(), number if isinstance(number, int) else None, own))

    def image(
        self,
        name: str = "",
        file_name: str = "",
        size: Sequence[Any] = (None, None),
        fields: Mapping[str, object] | None = None,
        **flags: bool,
    ) -> int:
        """Enter an image, and return its number. Entries of one name, as tools write for each expert, are one image."""
        width, height = (round(float(side or 0)) or None for side in size)
        if not (0 <= (width or 0) <= MAX_COORDINATE and 0 <= (height or 0) <= MAX_COORDINATE):
            raise InputError(f"it gives the image {file_name} the size {width} × {height}")
        number = self._image_of_name.setdefault(folded(name), len(self._images))
        if number == len(self._images):
            text = encode(fields).decode() if fields else "{}"
            self._images.append(ImageEntry(name, file_name, width, height, self._format.option, text, **flags))
            self._readings.append({})
        elif not self._images[number].size:
            self._images[number] = self._images[number]._replace(width=width, height=height)
        elif width and (width, height) != self._images[number].size:
            raise InputError(f"it lists the image {name} twice, with different sizes")
        return number

    def reading(self, image: int = 0, expert: str | None = None) -> int:
        """Enter an expert's reading of an image, and return its number."""
        if expert in self._readings[image]:
            raise InputError(f"it lists the image {self._images[image].name} twice")
        self._readings[image][expert] = len(self._reading_image)
        self._reading_image.append(image)
        return len(self._reading_image) - 1

    def file(self) -> ShapeFile:
        """Return the finished file."""
        for reading, size in self.mask_sizes:
            image = self._images[self._reading_image[reading]]
            if image.size is None:
                self._images[self._reading_image[reading]] = image._replace(width=size[0], height=size[1])
            elif image.size != size:
                self.problems[reading] = "a mask's runs don't cover its image of {} × {}".format(*image.size)
        sizes = [(RELATIVE_SIDE,) * 2 if each.is_relative else each.size or (0, 0) for each in self._images]
        built = self.finish(np.array(sizes, float).reshape(-1, 2)[self._reading_image])
        left_out = defaultdict[int, Counter[str]](Counter)
        for (reading, what), number in built.left_out.items():
            left_out[reading][what] = number
        for name in built.shapes.classes:
            self.declare(str(name))
        return ShapeFile(
            url=self.url,
            format=self._format,
            images=self._images,
            image_of_name=self._image_of_name,
            readings=self._readings,
            shapes=built.shapes.take(built.reading.argsort(kind="stable")),
            start=starts(np.bincount(built.reading, minlength=len(self._reading_image))),
            left_out=dict(left_out),
            problems=built.problems | self.problems,
            vocabulary=self.vocabulary,
        )


def original_names(paths: Sequence[str], are_uploads: bool = False) -> list[str]:
    """Return the names that images had before Label Studio or Roboflow gave them one for each upload.

    Unless the paths are known to be Label Studio's uploads, a prefix is taken for one only if every name has one, not
    all of them could be dates, and the names still differ without them.
    """
    paths = [path.replace("\\", "/") for path in paths]
    n_with_stem = Counter(map(stem_of, set(paths)))  # a.jpg and a.png are two images
    names = [ROBOFLOW_ENDING.sub("", stem_of(path)) if n_with_stem[stem_of(path)] == 1 else path for path in paths]
    if not (are_uploads or all(map(UPLOAD_PREFIX.match, names))):
        return names
    bare = [UPLOAD_PREFIX.sub("", name) for name in names]
    is_random = any(not found["id"].isdigit() for found in map(UPLOAD_PREFIX.match, names) if found)
    return bare if are_uploads or (is_random and len(set(bare)) == len(set(names))) else names
