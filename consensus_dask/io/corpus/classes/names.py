"""Classes that have names: from the numbers that each file gives them to the values that they have in a corpus."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from consensus_dask.core.names import class_key, renaming
from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.shapes.painting import with_values
from consensus_dask.io.masks import Mask, in_memory
from consensus_dask.io.shapes.vocabulary import ClassEntry, Vocabulary
from consensus_dask.options import Options
from consensus_dask.segmentation.layers import JointRows
from consensus_dask.segmentation.legend import Segment

DEFAULT_NAME = re.compile(r"(?i)((segment|label)[ _]?\d+(_\d+)*)?")  # as tools make them up, or none at all


class ReadMask(NamedTuple):
    """A mask as its file has it. One that `is_gathered` from a file for each class has no numbers of its own."""

    mask: Mask
    source: str
    expert: str | None
    is_experts: bool = True  # False for a correction or a reference
    is_gathered: bool = False


def class_entries(segments: Iterable[Segment], renames: Collection[str], are_numbered: bool = True) -> list[ClassEntry]:
    """Return the class of each of a file's segments, or nothing if they all have only a tool's default names.

    An entry's number is the value that its class would like to have in the corpus. It is the segment's name if that is
    a number, and otherwise the segment's own value, provided that the segments `are_numbered`.
    """
    rename, entries = renaming(renames), []
    for segment in (each for each in segments if each.value):
        name = rename(segment.name).strip()
        number = int(name) if re.fullmatch(r"[0-9]{1,9}", name) else segment.value if are_numbered else None
        entries.append(ClassEntry(name or f"Segment_{segment.value}", number))
    return [] if are_numbered and all(DEFAULT_NAME.fullmatch(entry.name) for entry in entries) else entries


def with_corpus_values(found: Sequence[ReadMask], options: Options) -> tuple[list[Mask], tuple[Segment, ...]]:
    """Return an image's masks with each named class under the corpus's value, and the legend of those values."""
    renames, vocabulary = options.class_renames, with_values(options.class_values)
    is_classes = options.kind == "classes"
    entries = [class_entries(each.mask.segments, renames, not each.is_gathered) * is_classes for each in found]
    for each, own in zip(found, entries, strict=True):
        for entry in own:  # a reference may have classes that the corpus lacks
            if entry.number is None and not options.class_values:
                raise InputError(f"{each.source} is the class {entry.name!r}, but the experts' have only numbers")
            vocabulary.declare(entry)
    value_of = vocabulary.numbers(lowest=1)
    masks, legend = list[Mask](), dict[int, Segment]()
    for each, own in zip(found, entries, strict=True):
        segments = [segment for segment in each.mask.segments if segment.value]
        values = [value_of[class_key(entry.name)] for entry in own] or [segment.value for segment in segments]
        if not own and len(set(values)) < len(values):  # each layer counts from 1
            values = list(range(1, len(values) + 1))
        mask = each.mask
        if own or mask.more_layers:
            mask = _renumber(mask, dict(zip(segments, values, strict=True)), value_of.values(), each.source)
        if not own and options.class_values and (any(entries) or segments or options.numbers_differ):
            mask = _among_named_classes(each._replace(mask=mask), vocabulary, options)
        masks.append(mask)
        names = [vocabulary.spelling(entry.name) for entry in own] or [segment.name for segment in segments]
        for segment, value, name in zip(segments, values, names, strict=True):
            known = legend.get(value, Segment(value, options.class_names.get(value, name)))
            colour, terminology = known.colour or segment.colour, known.terminology or segment.terminology
            legend[value] = Segment(value, known.name, colour, terminology)
    return masks, tuple(legend.values()) if is_classes else ()


def _among_named_classes(unnamed: ReadMask, vocabulary: Vocabulary, options: Options) -> Mask:
    """Return a mask without names in a corpus that has them, or raise InputError if its numbers are in doubt."""
    mask, value_of = unnamed.mask, vocabulary.numbers(lowest=1)
    joint = JointRows([in_memory(layer) for layer in mask.layers], unnamed.source)
    values = set(joint.rows.ravel().tolist()) - {0}
    if len(value_of) == len(values) == 1 and options.ignore not in values:
        return Mask(joint.paint(joint.rows.any(axis=1) * min(value_of.values())), mask.grid)
    are_in_order_of_drawing = any(segment.name for segment in mask.segments)
    if values and (are_in_order_of_drawing or (unnamed.is_experts and options.numbers_differ)):
        raise InputError(
            f"{unnamed.source} does not name its classes, and its numbers can't be matched with the names in other "
            "files: save it with names, or --rename its default ones"
        )
    return mask


def _renumber(mask: Mask, value_of: dict[Segment, int], taken: Collection[int], source: str) -> Mask:
    """Return a mask whose segments have new values. A value that it does not declare stays, unless that is `taken`."""
    layers = list[Array]()
    for number, layer in enumerate(mask.layers):
        new = {segment.value: value for segment, value in value_of.items() if segment.layer == number}
        if any(old != value for old, value in new.items()) or not set(taken) <= new.keys():
            joint = JointRows([in_memory(layer)], source)
            values = joint.rows[:, 0].tolist()
            if undeclared := (set(values) - new.keys()) & set(taken):
                raise InputError(f"{source} has the value {min(undeclared)}, for which it lists no class")
            layer = joint.paint(np.array([new.get(value, value) for value in values]))
        layers.append(layer)
    return mask.with_layers(layers)
