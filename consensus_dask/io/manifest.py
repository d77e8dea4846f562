"""A CSV file that lists a corpus, with a row a mask."""

from pathlib import PureWindowsPath
from unicodedata import normalize

from consensus_dask.errors import InputError
from consensus_dask.io import files
from consensus_dask.io.delimited import read_delimited
from consensus_dask.io.patterns import Match
from consensus_dask.io.urls import absolute

HEADINGS = {
    "image": ("image", "image_id", "case"),
    "expert": ("expert", "annotator", "rater", "reader"),
    "path": ("path", "mask", "file"),
}


def read_manifest(url: str) -> list[Match]:
    """Paths are relative to the manifest's folder. A row with no path is a mask that was not made.

    Names are typed, so a no-break space or a full-width letter is read as the plain one.
    """
    with files.reading(url):
        table = read_delimited(url, header=True).text
        headings = [str(name).casefold().replace(" ", "_") for name in table.columns]
        rows = table.iloc[:, [_place(headings, role) for role in HEADINGS]].itertuples(index=False)
        found = []
        for row, (image, expert, path) in enumerate(rows, 1):
            if path and not (image and expert):
                raise InputError(f"row {row:,} has a path, but no {'expert' if image else 'image'}")
            if path:
                found.append(
                    Match(_located(path, url.rpartition("/")[0]), normalize("NFKC", image), normalize("NFKC", expert))
                )
        if not found:
            raise InputError("it lists no masks")
    return found


def _place(headings: list[str], role: str) -> int:
    for heading in HEADINGS[role]:
        if headings.count(heading) > 1:
            raise InputError(f"it has several columns called {heading}")
        if heading in headings:
            return headings.index(heading)
    raise InputError(f"a manifest needs the columns image, expert and path, but it has {', '.join(headings)}")


def _located(path: str, folder: str) -> str:
    path = path.replace("\\", "/")
    whole = "://" in path or path.startswith(("/", "~")) or PureWindowsPath(path).is_absolute()
    return absolute(path if whole else f"{folder}/{path.removeprefix('./')}")
