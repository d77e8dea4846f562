"""The classes that files declare, and whatever else an export must repeat for the tool to take it back."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from consensus_dask.core.names import class_key


class ClassEntry(Struct):
    """A class as it was first spelled, its number in that file, and its entry in each format that has declared it."""

    name: str
    number: int | None = None
    fields: dict[str, dict[str, Any]] = {}


class Vocabulary(Struct):
    """The classes by their `class_key`, in the order first met, and each format's settings, such as licences."""

    classes: dict[str, ClassEntry] = {}
    settings: dict[str, dict[str, Any]] = {}
    has_outlines: bool = False  # whether any shape is more than a point or an upright box

    def add(self, other: Vocabulary) -> None:
        """Take in what another vocabulary has and this one lacks."""
        for entry in other.classes.values():
            self.declare(entry)
        self.has_outlines |= other.has_outlines
        for module, settings in other.settings.items():
            self.settings[module] = settings | self.settings.get(module, {})

    def declare(self, entry: ClassEntry) -> None:
        """Add a class, or what is new about one that is known."""
        known = self.classes.setdefault(class_key(entry.name), ClassEntry(entry.name, entry.number))
        known.fields = entry.fields | known.fields
        known.number = entry.number if known.number is None else known.number

    def renamed(self, rename: Callable[[str], str]) -> Vocabulary:
        """Return the vocabulary with new names. A class that keeps its name keeps its number, if another joins it."""
        renamed = Vocabulary({}, self.settings, self.has_outlines)
        kept = {key for key, entry in self.classes.items() if rename(entry.name) == entry.name}
        for key, entry in self.classes.items():
            if key in kept or class_key(rename(entry.name)) not in kept:
                renamed.declare(ClassEntry(rename(entry.name), entry.number, entry.fields))
        return renamed

    def spelling(self, name: object) -> str:
        """Return the one spelling of a class's name."""
        return entry.name if (entry := self.classes.get(class_key(str(name)))) else str(name)

    def numbers(self, lowest: int = 0, first_new: int = 1) -> dict[str, int]:
        """Return a number for each class's key: its own, if that is from `lowest` and still free, or else a new one."""
        owners: dict[int, str] = {}
        for key, entry in self.classes.items():
            if entry.number is not None and entry.number >= lowest:
                owners.setdefault(entry.number, key)
        numbers, last = {key: number for number, key in owners.items()}, max(owners, default=first_new - 1)
        for key in self.classes:
            if key not in numbers:
                numbers[key] = last = last + 1
        return numbers
