"""A list on disk, so that the calling process need not hold a corpus's every file name."""

import pickle
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar, cast

Item = TypeVar("Item")


class Spool(Sequence[Item]):
    """Items in a nameless temporary database, which only this process can open. `key` says which belong together."""

    def __init__(self, items: Iterable[Item], key: Callable[[Item], str], kind: Any = None) -> None:
        """Named tuples of one `kind` are kept as plain ones, which is several times quicker."""
        self._rows, self._kind = sqlite3.connect("", check_same_thread=False), kind
        weakref.finalize(self, self._rows.close)
        self._rows.execute("create table items (key, item)")
        rows = ((_bytes(key(item)), pickle.dumps(tuple(cast(Any, item)) if kind else item)) for item in items)
        self._count = self._rows.executemany("insert into items values (?, ?)", rows).rowcount
        self._rows.execute("create index keys on items (key)")

    def __len__(self) -> int:
        return max(self._count, 0)

    def __getitem__(self, place: Any) -> Any:
        chosen = range(len(self))[place]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return next(self._select("where rowid = ?", chosen + 1))[1]

    def __iter__(self) -> Iterator[Item]:
        return map(itemgetter(1), self._select("order by rowid"))

    def keys(self) -> Iterator[str]:
        return (key.decode(errors="surrogatepass") for [key] in self._rows.execute("select key from items"))

    def group(self, key: str) -> list[Item]:
        return [item for _, item in self._select("where key = ? order by rowid", _bytes(key))]

    def groups(self) -> Iterator[list[Item]]:
        """In order of their keys."""
        return ([item for _, item in rows] for _, rows in groupby(self._select("order by key, rowid"), itemgetter(0)))

    def _select(self, clause: str, *values: object) -> Iterator[tuple[bytes, Item]]:
        for key, item in self._rows.execute(f"select * from items {clause}", values):
            yield key, self._kind._make(pickle.loads(item)) if self._kind else pickle.loads(item)


def _bytes(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # a file's name need not be Unicode
