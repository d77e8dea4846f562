"""What the values of a mask stand for: the names and colours of classes, and those names in tables."""

from collections.abc import Iterable, Mapping

import pandas as pd
from msgspec import Struct

FIRST_COLOUR = 2**24  # a colour's label is this plus 0xRRGGBB


class Segment(Struct, frozen=True, omit_defaults=True):
    """A class as a file declares it: its `value` in one `layer` of the mask, and whatever else is known of it.

    `colour` is such as "#ff8000". `terminology` has its medical codes, in the form of 3D Slicer's TerminologyEntry.
    """

    value: int
    name: str = ""
    colour: str = ""
    terminology: str = ""
    layer: int = 0


def colour_name(label: int) -> str:
    """Return the colour that a label was read from, such as "#ff8000", or "" for any other label."""
    return f"#{label - FIRST_COLOUR:06x}" if FIRST_COLOUR <= label < 2 * FIRST_COLOUR else ""


def hex_colour(channels: Iterable[float]) -> str:
    """Return red, green and blue, each from 0 to 255, as a text such as "#ff8000"."""
    return "#" + bytes(min(max(round(channel), 0), 255) for channel in channels)[:3].hex()


def channels_of(colour: str) -> tuple[int, ...]:
    """Undo `hex_colour`."""
    return tuple(bytes.fromhex(colour[1:]))


def class_labels(values: Iterable[int], names: Mapping[int, str]) -> Mapping[int, int | str]:
    """Return what tables call each class: its value, unless classes have names or colours, which makes all text."""
    named = {value: names.get(value) or colour_name(value) for value in values}
    return {value: name or str(value) if names or any(named.values()) else value for value, name in named.items()}


def with_class_names(table: pd.DataFrame, names: Mapping[int, str], always: bool = False) -> pd.DataFrame:
    """Return a table with `class_labels` in place of the values in its index level or columns of classes.

    If no class in it has a name, it keeps its numbers, unless it is `always` to have text.
    """
    columns = table.columns.intersection(["class", "confused_with"])
    has_level = "class" in table.index.names
    used = [*(table[name].dropna().unique() for name in columns), table.index.unique("class") if has_level else ()]
    labels = class_labels({int(value) for values in used for value in values}, names)
    if not always and all(value == label for value, label in labels.items()):
        return table
    table = table.assign(**{name: table[name].astype(object).map(labels).astype("str") for name in columns})
    return table.rename(index=labels, level="class").sort_index() if has_level else table
