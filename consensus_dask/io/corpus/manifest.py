"""A CSV file that lists a corpus, with a row a mask."""

from pathlib import PureWindowsPath
from unicodedata import normalize

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.corpus.patterns import Match
from consensus_dask.io.tables.delimited import read_text
from consensus_dask.io.urls import absolute

SYNONYMS = {
    "path": ("mask", "file"),
    "image": ("image_id", "case"),
    "expert": ("annotator", "rater", "reader"),
    "class": ("class_name",),
}


def read_manifest(url: str) -> list[Match]:
    """Return a `Match` for each mask in a CSV file with the columns image, expert, path and perhaps class.

    Paths are relative to the file's folder, and a row without a path is skipped. Since people type the names, a
    no-break space or a full-width letter is read as the plain one.
    """
    with files.reading(url):
        table, _ = read_text(url, header=True)
        headings, found = [str(name).casefold().replace(" ", "_") for name in table.columns], []
        positions = [_column_of(role, headings) for role in SYNONYMS]
        columns = [[""] * len(table) if at is None else table.iloc[:, at].tolist() for at in positions]
        for row, (path, *names) in enumerate(zip(*columns, strict=True), 1):
            image, expert, class_name = (normalize("NFKC", name) for name in names)
            if path and not (image and expert):
                raise InputError(f"row {row:,} has a path, but no {'expert' if image else 'image'}")
            if path:
                found.append(Match(_absolute(path, url.rpartition("/")[0]), image, expert, (), class_name or None, row))
        if not found:
            raise InputError("it lists no masks")
    if len({(match.image, match.expert) for match in found}) == len(found):  # `class` is then such as a diagnosis
        return [match._replace(class_name=None) for match in found]
    return found


def _column_of(role: str, headings: list[str]) -> int | None:
    """Return the position of the one column that has a role's name, or else one of its synonyms."""
    named = [each for each in headings if each == role] or [each for each in headings if each in SYNONYMS[role]]
    if len(named) > 1:
        raise InputError(f"its columns {' and '.join(named)} could each be the {role}: call one, and only one, {role}")
    if not named and role != "class":
        raise InputError(f"a manifest needs the columns image, expert and path, but it has {', '.join(headings)}")
    return headings.index(named[0]) if named else None


def _absolute(path: str, folder: str) -> str:
    """Return a manifest's path as an absolute path or URL. Backslashes, as on Windows, are read as slashes."""
    path = path.replace("\\", "/")
    is_absolute = "://" in path or path.startswith(("/", "~")) or PureWindowsPath(path).is_absolute()
    return absolute(path if is_absolute else f"{folder}/{path.removeprefix('./')}")
