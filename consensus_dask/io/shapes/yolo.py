"""YOLO's text: a line for each of one expert's objects on one image, in shares of the image's sides.

A line has the number of a class, and then a box's centre and size, or a polygon's vertices, and perhaps a confidence.
The names of the classes are in another file, in the same folder or up to two above it.
"""

import numpy as np
import yaml

from consensus_dask.core.names import class_key
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.shapes.output import ShapeOutput
from consensus_dask.io.shapes.source import RELATIVE_SIDE, FileBuilder
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.objects.builder import SKELETONS
from consensus_dask.objects.geometry.polygons import as_one_ring
from consensus_dask.objects.geometry.shapes import Form
from consensus_dask.options.formats import YOLO_NAMES

NAME_FILES = ("data.yaml", "dataset.yaml", YOLO_NAMES, "obj.names")
FOLDERS_SEARCHED = 3  # as from labels/train up to the data set's own
MIN_KEYPOINTS = 3  # by which a pose is told from a polygon; fewer could be the corners of a rotated box
MAX_SHARE = 2  # of an image's side; a coordinate beyond it must be in pixels


def read(content: bytes, file: FileBuilder) -> None:
    """Enter each line of a file. Without names, a class is called by its number."""
    folder = file.url.rpartition("/")[0]
    if folder not in file.memo:
        file.memo[folder] = _find_names(folder)
    names, has_keypoints = file.memo[folder]
    for number, name in names.items():
        file.declare(name, number, {"number": number})
    reading = file.reading(file.image(is_relative=True))
    n_lines, may_be_poses = 0, has_keypoints is None
    for place, line in enumerate(content.decode("utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        try:
            number, *shares = map(float, line.split())
        except ValueError:
            raise InputError(f"line {place} is not YOLO's numbers, with a point for decimals: {line[:40]!r}") from None
        n_lines += 1
        may_be_poses = may_be_poses and _looks_like_a_pose(shares)
        if has_keypoints and len(shares) > 4:
            file.leave_out(reading, SKELETONS)
        values = np.array(shares[: 4 if has_keypoints else len(shares) // 2 * 2])
        if len(values) < 4 or not (abs(values) < MAX_SHARE).all() or number % 1 or number < 0:
            raise InputError(f"line {place} is not a class's number and then shares of the image, from 0 to 1")
        if names and number not in names:
            raise InputError(f"line {place} has the class {number:g}, but only {len(names)} classes have names")
        name = names.get(number, str(int(number)))
        file.declare(name, int(number), {"number": int(number)})
        tag, points = file.tag(reading, name), RELATIVE_SIDE * values.reshape(-1, 2)
        if len(points) == 2:
            file.box(tag, *points[0] - points[1] / 2, *points[0] + points[1] / 2)
        elif len(points) == 4:
            file.quadrilateral(tag, points)
        else:
            file.rings(tag, [points])
    if n_lines and may_be_poses:
        raise InputError(
            "each line looks like a box with keypoints, and not like a polygon: put the data set's data.yaml beside "
            "it, which has kpt_shape for poses and none for polygons"
        )


def _looks_like_a_pose(shares: list[float]) -> bool:
    """Tell whether a line's numbers are a box and then several keypoints within it.

    Read as a polygon, such a line would have a spike, with the box's size for a second vertex far from all others.
    """
    if len(shares) < 4 + 2 * MIN_KEYPOINTS:
        return False
    centre, size = np.reshape(shares[:4], (2, 2))
    if (abs(size - centre) <= size / 2).all():
        return False
    for n_numbers in (2, 3):  # a keypoint may have its visibility after x and y
        if len(shares[4:]) % n_numbers == 0:
            points = np.reshape(shares[4:], (-1, n_numbers))[:, :2]
            if ((abs(points - centre) <= size / 2).all(axis=1) | ~points.any(axis=1)).all():  # 0, 0 is not visible
                return True
    return False


def _find_names(folder: str) -> tuple[dict[int, str], bool | None]:
    """Return the names of the classes for the files in a folder, and if it is stated, whether lines have keypoints."""
    for _ in range(FOLDERS_SEARCHED):
        for name in NAME_FILES:
            if (content := files.read_if_there(url := f"{folder}/{name}")) is not None:
                with files.reading(url):
                    text = content.decode("utf-8-sig")
                    # This loader makes only text, so that a class called `no` is not read as False.
                    about = (
                        yaml.load(text, yaml.BaseLoader)
                        if name.endswith(".yaml")
                        else {"names": text.rstrip().splitlines()}
                    )
                    pairs = about["names"].items() if isinstance(about["names"], dict) else enumerate(about["names"])
                    has_keypoints = "kpt_shape" in about if name.endswith(".yaml") else None
                    return {int(number): each.strip() or str(number) for number, each in pairs}, has_keypoints
        folder = folder.rpartition("/")[0]
        if folder.endswith(":/"):  # above a bucket
            break
    return {}, None


def write(output: ShapeOutput) -> bytes:
    """Return the lines of one image.

    If the corpus has any but upright boxes, all are polygons, since trainers take no mix.
    """
    [(image, items)] = output.by_image()
    numbers, lines = _numbers(output.vocabulary), []
    size = np.array(image.size or (RELATIVE_SIDE, RELATIVE_SIDE))
    are_boxes = all(item.form == Form.BOX for item in items) and not output.vocabulary.has_outlines
    for item in items:
        low, high = output.shapes.bounds[item.row].reshape(2, 2)
        points = np.array([(low + high) / 2, high - low]) if are_boxes else as_one_ring(item.rings())
        shares = map("{:.6f}".format, (points / size).clip(0, 1).ravel())
        lines.append(" ".join([str(numbers[class_key(item.name)]), *shares]) + "\n")
    return "".join(lines).encode()


def companions(vocabulary: Vocabulary) -> dict[str, bytes]:
    """Return the list of the classes' names, in which a line's place is its number."""
    names = {number: " ".join(vocabulary.classes[key].name.split()) for key, number in _numbers(vocabulary).items()}
    lines = (names.get(number, str(number)) + "\n" for number in range(max(names, default=-1) + 1))
    return {f"masks/{YOLO_NAMES}": "".join(lines).encode(errors="replace")}


def continued(vocabulary: Vocabulary, folder: str) -> Vocabulary:
    """Return the vocabulary with the numbers of an earlier export to this folder, whose edited files will stay."""
    earlier = Vocabulary(has_outlines=vocabulary.has_outlines)
    names = (files.read_if_there(f"{folder}/masks/{YOLO_NAMES}") or b"").decode("utf-8-sig", "replace").splitlines()
    for number, name in enumerate(names):
        earlier.declare(ClassEntry(vocabulary.spelling(name), fields={"yolo": {"number": number}}))
    earlier.add(vocabulary)
    return earlier


def _numbers(vocabulary: Vocabulary) -> dict[str, int]:
    """Return each class's number: the one that YOLO's files gave it, or else the next that is free."""
    own = {
        key: ClassEntry(each.name, each.fields.get("yolo", {}).get("number"))
        for key, each in vocabulary.classes.items()
    }
    return Vocabulary(own).numbers(first_new=0)
