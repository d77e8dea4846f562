"""Classes that have names: from the numbers that each file gives them to the values that they have in a corpus."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from consensus_dask.core.types import Array
from consensus_dask.errors import InputError
from consensus_dask.io.corpus.images import ClassFile
from consensus_dask.io.corpus.painting import with_values
from consensus_dask.io.masks import Mask, in_memory, read_mask_file
from consensus_dask.io.masks.blending import find_shades, is_painted
from consensus_dask.io.masks.placement import on_one_grid
from consensus_dask.io.shapes.vocabulary import ClassEntry, renaming
from consensus_dask.objects.shapes import class_key
from consensus_dask.options import Options
from consensus_dask.segmentation.layers import JointRows, add_class
from consensus_dask.segmentation.legend import Segment

DEFAULT_NAME = re.compile(r"(?i)((segment|label)[ _]?\d+(_\d+)*)?")  # as tools make them up, or none at all


def read_class_files(files: Sequence[ClassFile]) -> Mask:
    """Gather one mask from a binary file for each class. Several files of one class are its parts."""
    gathered, segments = None, list[Segment]()
    for value, (_, name, url) in enumerate(files, 1):
        mask, *more = read_mask_file(url)
        pixels = in_memory(mask.array) if mask.palette is None else mask.palette.colours[mask.array]
        values = np.unique(JointRows([pixels], url).rows)
        if more or mask.more_layers or (np.count_nonzero(values) > 1 and not len(find_shades(pixels))):
            raise InputError(f"{url} is to be the class {name!r}, but is not binary: it has several labels")
        mask = Mask(is_painted(np.rint(pixels) if pixels.dtype.kind == "f" else pixels), mask.grid)
        if gathered is not None:
            (gathered, mask), grid = on_one_grid([gathered, mask], [files[0].url, url])
            if mask.array.shape != gathered.array.shape:
                raise InputError(
                    f"the shapes differ: {files[0].url} is {gathered.array.shape}, but {url} is {mask.array.shape}"
                )
            mask = mask._replace(grid=grid)
        layers: list[Array] = gathered.layers if gathered else []
        segments.append(Segment(value, name, layer=add_class(layers, mask.array.astype(bool, copy=False), value)))
        gathered = mask.with_layers(layers)
    assert gathered is not None
    return gathered._replace(segments=tuple(segments))


def class_entries(segments: Iterable[Segment], renames: Collection[str], are_numbered: bool = True) -> list[ClassEntry]:
    """Return the class of each of a file's segments, or nothing if they all have only a tool's default names.

    A name that is a number asks for that value, and any other for the one that it has, if segments `are_numbered`.
    """
    rename = renaming(renames)
    named = [(rename(segment.name).strip(), segment.value) for segment in segments if segment.value]
    if are_numbered and all(DEFAULT_NAME.fullmatch(name) for name, _ in named):
        return []
    numbers = [
        int(name) if re.fullmatch(r"[0-9]{1,9}", name) else value if are_numbered else None for name, value in named
    ]
    return [ClassEntry(name or str(value), number) for (name, value), number in zip(named, numbers, strict=True)]


def with_corpus_values(
    masks: Sequence[Mask], sources: Sequence[str], are_class_files: Sequence[bool], n_experts: int, options: Options
) -> tuple[list[Mask], tuple[Segment, ...]]:
    """Return an image's masks with each named class under the corpus's value, and the legend of those values.

    Masks without names keep their numbers. Among the first `n_experts`, one is refused if those are in doubt.
    """
    is_classes, vocabulary = options.kind == "classes", with_values(options.class_values)
    entries = [
        class_entries(mask.segments, options.class_renames, not is_gathered) if is_classes else []
        for mask, is_gathered in zip(masks, are_class_files, strict=True)
    ]
    for source, entry in ((source, entry) for source, own in zip(sources, entries, strict=True) for entry in own):
        if entry.number is None and not options.class_values:
            raise InputError(f"{source} is the class {entry.name!r}, but the experts' classes have only numbers")
        vocabulary.declare(entry)
    value_of, legend, renumbered = vocabulary.numbers(lowest=1), dict[int, Segment](), list[str]()
    result = list(masks)
    for at, (mask, own) in enumerate(zip(masks, entries, strict=True)):
        segments = [segment for segment in mask.segments if segment.value]
        values = [value_of[class_key(entry.name)] for entry in own] or [segment.value for segment in segments]
        if not own and len(set(values)) < len(values):  # each layer counts from 1
            values = list(range(1, len(values) + 1))
        if own or mask.more_layers:
            result[at] = _renumbered(mask, dict(zip(segments, values, strict=True)), value_of.values(), sources[at])
        if at < n_experts and any(entry.number != value for entry, value in zip(own, values, strict=False)):
            renumbered.append(sources[at])
        for number, (segment, value) in enumerate(zip(segments, values, strict=True)):
            name = vocabulary.spelling(own[number].name) if own else options.class_names.get(value, segment.name)
            known = legend.get(value, Segment(value))
            legend[value] = Segment(
                value, known.name or name, known.colour or segment.colour, known.terminology or segment.terminology
            )
    for at in (at for at, own in enumerate(entries) if not own and options.class_values and any(entries)):
        joint = JointRows([in_memory(masks[at].array)], sources[at])
        if len(value_of) == 1 and len(joint.rows[joint.rows != 0]) == 1 and options.ignore not in joint.rows:
            result[at] = masks[at]._replace(array=joint.paint((joint.rows[:, 0] != 0) * min(value_of.values())))
        elif at < n_experts and renumbered and joint.rows.any():
            raise InputError(
                f"{sources[at]} does not name its classes, and its numbers can't be matched with the names in "
                f"{renumbered[0]}: save it with names, or --rename its default ones"
            )
    return result, tuple(legend.values()) if is_classes else ()


def _renumbered(mask: Mask, value_of: dict[Segment, int], taken: Collection[int], source: str) -> Mask:
    """Return a mask whose segments have new values. A value that it does not declare stays, unless that is `taken`."""

    def renumber(layer: Array, new: dict[int, int]) -> Array:
        if all(old == value for old, value in new.items()) and set(taken) <= new.keys():
            return layer
        joint = JointRows([in_memory(layer)], source)
        values = joint.rows[:, 0].tolist()
        for value in (set(values) - new.keys()) & set(taken):
            raise InputError(f"{source} has the value {value}, for which it lists no class")
        return joint.paint(np.array([new.get(value, value) for value in values]))

    return mask.with_layers(
        [
            renumber(layer, {each.value: value for each, value in value_of.items() if each.layer == number})
            for number, layer in enumerate(mask.layers)
        ]
    )
