"""Generated street scenes, boxed by five simulated annotators and saved as CVAT would save their work."""

from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from consensus_dask.core.types import Array, Floats
from consensus_dask.demo.saving import save_new, save_new_picture
from consensus_dask.io.shapes.cvat import SIDES
from consensus_dask.io.shapes.markup import as_xml

N_IMAGES = 40
WIDTH, HEIGHT = 320, 180
PLACE_WIDTH = 64  # Each object stands in a strip of the street that is this wide.
SIZES = {"car": (52, 26), "van": (56, 40), "person": (14, 34)}  # width and height, nearest to the camera
COLOURS = {"car": (190, 70, 60), "van": (215, 215, 205), "person": (60, 110, 190)}


class Box(NamedTuple):
    """An object's class, and its left, top, right and bottom."""

    name: str
    sides: Floats


class Habits(NamedTuple):
    """How a simulated annotator errs. `jitter` and `margin` are shares of a box's size."""

    jitter: float = 0.04
    margin: float = 0.0
    miss_rate: float = 0.03
    van_as_car_rate: float = 0.03
    word_for_car: str = "car"
    n_finished: int = N_IMAGES


ANNOTATORS = {
    "careful": Habits(),
    "steady": Habits(jitter=0.05),
    "loose": Habits(margin=0.09),
    "hasty": Habits(jitter=0.07, miss_rate=0.25, van_as_car_rate=0.5),
    "newcomer": Habits(word_for_car="automobile", n_finished=15),
}


def write_tutorial(folder: str) -> None:
    """Write cvat/{expert}.xml, photos/{image}.png, and the true boxes as truth.xml."""
    random = np.random.default_rng(0)
    scenes = [_scene(random) for _ in range(N_IMAGES)]
    save_new(f"{folder}/truth.xml", _as_cvat(scenes))
    for name, habits in ANNOTATORS.items():
        drawn = [_draw(scene, habits, random) if at < habits.n_finished else [] for at, scene in enumerate(scenes)]
        save_new(f"{folder}/cvat/{name}.xml", _as_cvat(drawn))
    for at, scene in enumerate(scenes):
        save_new_picture(f"{folder}/photos/{_file_name(at)}", _photograph(scene))


def _file_name(index: int) -> str:
    return f"street{index:02}.png"


def _scene(random: np.random.Generator) -> list[Box]:
    """Return the true boxes of one image. Objects further up the street are smaller."""
    boxes = []
    for place in random.permutation(WIDTH // PLACE_WIDTH)[: random.integers(3, 6)]:
        name, nearness = str(random.choice(list(SIZES))), random.uniform(0.6, 1)
        width, height = nearness * np.array(SIZES[name])
        left, bottom = place * PLACE_WIDTH + random.uniform(0, PLACE_WIDTH - width), 0.9 * nearness * HEIGHT
        boxes.append(Box(name, np.array([left, bottom - height, left + width, bottom])))
    return boxes


def _draw(scene: list[Box], habits: Habits, random: np.random.Generator) -> list[Box]:
    """Return the boxes that an annotator with these habits draws."""
    boxes = []
    for name, sides in scene:
        if random.random() < habits.miss_rate:
            continue
        is_car = name == "car" or (name == "van" and random.random() < habits.van_as_car_rate)
        size = np.tile(sides[2:] - sides[:2], 2)
        shift = random.normal(habits.margin * np.array([-1, -1, 1, 1]), habits.jitter)
        boxes.append(Box(habits.word_for_car if is_car else name, sides + size * shift))
    return boxes


def _photograph(scene: list[Box]) -> Array:
    """Return a picture of a scene, with each object as a block of its class's colour."""
    pixels = np.full((HEIGHT, WIDTH, 3), 90, np.uint8)
    pixels[: HEIGHT // 3] = 150, 180, 210
    pixels[HEIGHT // 3 : HEIGHT // 3 + 12] = 20, 50, 25  # a hedge
    for name, sides in scene:
        left, top, right, bottom = sides.round().astype(int)
        pixels[top:bottom, left:right] = COLOURS[name]
    return pixels


def _as_cvat(scenes: list[list[Box]]) -> bytes:
    """Return one annotator's file. Like CVAT's, it also lists the images that they have not reached."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    for at, scene in enumerate(scenes):
        image = SubElement(root, "image", id=str(at), name=_file_name(at), width=str(WIDTH), height=str(HEIGHT))
        for name, sides in scene:
            SubElement(image, "box", {side: f"{x:.1f}" for side, x in zip(SIDES, sides, strict=True)}, label=name)
    return as_xml(root)
