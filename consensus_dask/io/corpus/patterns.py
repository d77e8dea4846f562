"""Path patterns: a shell's wildcards, and the fields {image}, {expert} and {class}, which name what they match."""

import fnmatch
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import accumulate, filterfalse, islice, takewhile
from typing import NamedTuple

from consensus_dask.core.words import listed
from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.urls import is_remote
from consensus_dask.options.formats import INPUT_SUFFIXES, suffix_of

TOKEN = re.compile(r"(\{[^{}/]*\}|\*+)")
ONE_CHARACTER = re.compile(r"(\?|\[[!^]?\]?[^\]/]*\])")  # wildcards that may as well be part of a real name
IGNORED_NAMES = re.compile(r"\..*|thumbs\.db|desktop\.ini|__MACOSX|zarr\.json", re.IGNORECASE)
# Where a name splits in several ways, {image} takes the most (scan_01_ann), or else {class} does (ann_left_lung).
FIELDS = {"{image}": ("image", ".+"), "{expert}": ("expert", ".+?"), "{class}": ("class_name", ".+?")}
MAX_NEAR_MATCHES = 8  # the most that a warning lists
log = logging.getLogger(__name__)


class Match(NamedTuple):
    """An input file, with the names of its image, its expert and its class where a pattern or a manifest gives them.

    `folders` holds the names of the folders in its path that the pattern matched with wildcards and no field. `row`
    is its place in a manifest.
    """

    url: str
    image: str | None = None
    expert: str | None = None
    folders: tuple[str, ...] = ()
    class_name: str | None = None
    row: int | None = None


class Level(NamedTuple):
    """One part of a pattern, between slashes.

    `literal` takes `?` and `[…]` as they stand, and `wild` as a shell does. `near` matches a name that nearly fits.
    """

    text: str
    literal: re.Pattern[str]
    wild: re.Pattern[str]
    near: re.Pattern[str]

    @property
    def has_choices(self) -> bool:
        return bool(ONE_CHARACTER.search(self.text))


def folded(name: str) -> str:
    """Return a name in a form for comparing, which ignores letter case and how an accent is encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def is_pattern(text: str) -> bool:
    """Tell whether a path holds a field or a wildcard. One that exists, such as `scans [2024]`, means itself."""
    if any(token in FIELDS or "*" in token for token in TOKEN.findall(text)):
        return True
    return bool(ONE_CHARACTER.search(text)) and not files.exists(text)


def fixed_folder(pattern: str) -> str:
    """Return the leading folders of a path pattern that hold no wildcard: "masks" for "masks/{expert}/*.png"."""
    paths = accumulate(pattern.split("/"), "{}/{}".format)
    return ["", *takewhile(lambda path: not is_pattern(path), paths)][-1]


def matches(pattern: str, on_near_match: Callable[[str], object] | None = None) -> Iterator[Match]:
    """Yield a `Match` for each file that fits an absolute pattern such as /masks/{expert}/{image}.png.

    The files of a folder come in sorted order. Letter case is ignored from the first part with a field or a wildcard.
    """
    folder = fixed_folder(pattern)
    rest = pattern.removeprefix(f"{folder}/")
    for token in TOKEN.findall(rest if files.children(folder) else pattern):
        if token not in FIELDS and "*" not in token:
            raise InputError(f"{pattern} has the field {token}, but the only fields are {', '.join(FIELDS)}")
    parts = [*rest.split("/"), *["*"] * (rest.rpartition("/")[2] == "**")]
    levels = list(map(_compiled, parts))
    as_named = [level._replace(wild=level.literal) for level in levels]
    is_literal = any(level.has_choices for level in levels) and any(_walk(Match(folder), as_named, None))
    found = _walk(Match(folder), as_named if is_literal else levels, on_near_match)
    return found if parts.count("**") < 2 else iter({match.url: match for match in found}.values())


def matches_with_warning(pattern: str, is_known: Callable[[str], object] = lambda _: False) -> Iterator[Match]:
    """Yield what `matches` does, then warn of each path that nearly matches, unless it `is_known` to be no input."""
    near = dict[str, None]()
    for match in matches(pattern, near.setdefault):
        near.pop(match.url, None)
        yield match
    if paths := list(islice(filterfalse(is_known, near), MAX_NEAR_MATCHES + 1)):
        log.warning("These nearly match the pattern, and are left out: %s", listed(paths, MAX_NEAR_MATCHES))


def _compiled(part: str) -> Level:
    """Compile one part of a path pattern, such as "{image}_*.png", with a named group for each field."""
    literal, wild = list[str](), list[str]()
    for token in TOKEN.split(part := unicodedata.normalize("NFC", part)):
        if field := FIELDS.get(token):
            name, text = field
            text = ".+" if name == "class_name" and "{image}" not in part.partition(token)[2] else text
            is_repeated = any(f"<{name}>" in piece for piece in literal)
            pieces = [f"(?P={name})" if is_repeated else f"(?P<{name}>{text})"] * 2
        else:
            pieces = [".*"] * 2 if "*" in token else [re.escape(token), _translated(token)]
        literal.append(pieces[0])
        wild.append(pieces[1])
    return Level(
        part, *(re.compile("".join(each), re.IGNORECASE | re.DOTALL) for each in (literal, wild, [_loosened(part)]))
    )


def _loosened(part: str) -> str:
    """Return a regex for the start of a name that nearly fits a part, without its suffix.

    Where the part has letters, the name may have other separators between them, and if there are four or more it
    may lack one.
    """
    pieces = re.findall(f"{TOKEN.pattern}|{ONE_CHARACTER.pattern}|(.)", _stem(part))
    letters = [at for at, (_, _, character) in enumerate(pieces) if character.isalnum()]
    regexes = [
        ".*"
        if token
        else _translated(choice)
        if choice
        else r"[\W_]*"
        if letters and not plain.isalnum()
        else re.escape(plain)
        for token, choice, plain in pieces
    ]
    spellings = [regexes[:at] + regexes[at + 1 :] for at in letters] if len(letters) > 3 else []
    return "|".join(map("".join, [regexes, *spellings]))


def _stem(name: str) -> str:
    """Return a name without its suffix, if that is of any input."""
    return name[: -len(suffix)] if (suffix := suffix_of(name)) in INPUT_SUFFIXES else name


def _translated(text: str) -> str:
    """Return the regex for some text in which `?` and `[…]` are a shell's wildcards."""
    pieces = (fnmatch.translate(re.sub(r"^\[\^", "[!", piece)) for piece in ONE_CHARACTER.split(text))
    return "".join(piece[:-2] for piece in pieces)  # without the anchor at its end


def _walk(found: Match, levels: list[Level], on_near_match: Callable[[str], object] | None) -> Iterator[Match]:
    """Yield a `Match` for each path below the folder `found.url` whose parts fit the `levels`.

    `found` carries the names that the folders above have given, and a field that occurs again must agree with them.
    """
    level = levels[0]
    names = [name for name in files.children(found.url) if name == level.text or not IGNORED_NAMES.fullmatch(name)]
    if level.text == "**":
        yield from _walk(found, levels[1:], on_near_match and partial(_report_if_file, on_near_match))
        for name in filter(lambda name: _is_plain_folder(f"{found.url}/{name}"), names):
            yield from _walk(
                found._replace(url=f"{found.url}/{name}", folders=(*found.folders, name)), levels, on_near_match
            )
        return
    fits = _fitting(names, level.literal) or (_fitting(names, level.wild) if level.has_choices else {})
    if on_near_match and len(fits) < len(names):
        _report_near_matches(found, names, fits, levels, on_near_match)
    is_wild_folder = len(levels) > 1 and not level.wild.groups and ("*" in level.text or level.text not in fits)
    for name, fields in fits.items():
        if any((known := getattr(found, field)) and folded(known) != folded(text) for field, text in fields.items()):
            if on_near_match and len(levels) == 1:
                on_near_match(f"{found.url}/{name}")
            continue
        folders = (*found.folders, name) if is_wild_folder and folded(name) != folded(level.text) else found.folders
        new = {field: getattr(found, field) or fields.get(field) for field in ("image", "expert", "class_name")}
        deeper = Match(f"{found.url}/{name}", new["image"], new["expert"], folders, new["class_name"])
        if on_near_match and len(levels) > 1 and folded(name) == folded(levels[-1].text):  # a file that lies too high
            _report_if_file(on_near_match, deeper.url)
        yield from _walk(deeper, levels[1:], on_near_match) if len(levels) > 1 else [deeper]


def _report_if_file(report: Callable[[str], object], url: str) -> None:
    """Report a near match unless it is a folder, which `**` goes into anyway."""
    if not _is_plain_folder(url):
        report(url)


def _fitting(names: list[str], regex: re.Pattern[str]) -> dict[str, dict[str, str]]:
    """Return the text of the fields for each of the names that fits."""
    return {name: fit.groupdict() for name in names if (fit := regex.fullmatch(unicodedata.normalize("NFC", name)))}


def _is_plain_folder(url: str) -> bool:
    """Tell whether `**` goes into a path. As in a shell it follows no link, and a Zarr store counts as one file."""
    is_link = not is_remote(url) and os.path.islink(url)
    return not suffix_of(url).endswith(".zarr") and not is_link and files.kind_of(url) == "directory"


def _report_near_matches(
    found: Match, names: list[str], fits: Collection[str], levels: list[Level], report: Callable[[str], object]
) -> None:
    """Report what the folder `found.url` has that does not fit, but looks meant: by another spelling, suffix or depth.

    A file beside one that fits, with the same stem, is more likely its photograph or its notes.
    """
    level, last, stems = levels[0], levels[-1], {folded(_stem(name)) for name in fits}
    wanted = INPUT_SUFFIXES.get(suffix_of(last.text))
    for name in names:
        url = f"{found.url}/{name}"
        if name in fits or folded(_stem(name)) in stems:
            continue
        sorts = {INPUT_SUFFIXES.get(suffix_of(each.strip())) for each in (name, name.rpartition(".")[0])} - {None}
        if level is not last and sorts:  # a file that lies too high
            is_near: object = not fits and last.wild.fullmatch(name)
        elif level is not last:
            is_near = level.near.match(name) and any(_walk(found._replace(url=url), levels[1:], None))
        elif sorts:
            is_near = (wanted in sorts or not wanted) and level.near.match(_stem(name))
        else:  # a folder whose files lie too deep
            is_near = _fitting(files.children(url), level.wild)
        if is_near:
            report(url)
