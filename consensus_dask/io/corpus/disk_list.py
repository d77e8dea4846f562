"""A list on disk, so that the calling process need not hold a corpus's every file name."""

import pickle
import sqlite3
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, overload


class KeyedList[Item](Sequence[Item]):
    """A read-only list whose items are also found by a key. This one is in memory, which is several times quicker."""

    def __init__(self, items: Iterable[Item], key: Callable[[Item], str]) -> None:
        self._items, self._groups = list(items), defaultdict[str, list[Item]](list)
        for item in self._items:
            self._groups[key(item)].append(item)

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        return self._items[index]

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items)

    def keys(self) -> Iterator[str]:
        """Yield the key of every item, so a key that several items share comes several times."""
        return (key for key, group in self._groups.items() for _ in group)

    def group(self, key: str) -> list[Item]:
        """Return the items with this key, in the order in which they came."""
        return self._groups.get(key, [])

    def groups(self) -> Iterator[list[Item]]:
        """Yield, for each distinct key in sorted order, the list of the items that have it."""
        return (self._groups[key] for key in sorted(self._groups))


class DiskList[Item](KeyedList[Item]):
    """The same list in a temporary SQLite database, so that it takes almost no memory.

    Only this process can open the database. If the items are named tuples, give their `tuple_class`: they are then kept
    as plain tuples, which is quicker.
    """

    def __init__(self, items: Iterable[Item], key: Callable[[Item], str], tuple_class: Any = None) -> None:
        self._database, self._tuple_class = sqlite3.connect("", check_same_thread=False), tuple_class
        weakref.finalize(self, self._database.close)
        self._database.execute("create table items (key, item)")
        rows = ((_key_to_bytes(key(item)), self._pickle(item)) for item in items)
        self._count = self._database.executemany("insert into items values (?, ?)", rows).rowcount
        self._database.execute("create index keys on items (key)")

    def __len__(self) -> int:
        return max(self._count, 0)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        return next(self._select("where rowid = ?", chosen + 1))[1]

    def __iter__(self) -> Iterator[Item]:
        return map(itemgetter(1), self._select("order by rowid"))

    def keys(self) -> Iterator[str]:
        return (key.decode(errors="surrogatepass") for [key] in self._database.execute("select key from items"))

    def group(self, key: str) -> list[Item]:
        return [item for _, item in self._select("where key = ? order by rowid", _key_to_bytes(key))]

    def groups(self) -> Iterator[list[Item]]:
        return ([item for _, item in rows] for _, rows in groupby(self._select("order by key, rowid"), itemgetter(0)))

    def _pickle(self, item: Item) -> bytes:
        """Return an item pickled for the database. A named tuple is pickled as a plain one if `tuple_class` is set."""
        return pickle.dumps(tuple(item) if self._tuple_class and isinstance(item, tuple) else item)

    def _select(self, clause: str, *values: object) -> Iterator[tuple[bytes, Item]]:
        """Yield the encoded key and the item of each row that an SQL `clause` picks. `values` fill its placeholders."""
        for key, packed in self._database.execute(f"select * from items {clause}", values):
            item = pickle.loads(packed)
            yield key, self._tuple_class._make(item) if self._tuple_class else item


def _key_to_bytes(key: str) -> bytes:
    """Return a key as UTF-8 bytes for the database, even if it holds a file name that is not valid Unicode."""
    return key.encode(errors="surrogatepass")
