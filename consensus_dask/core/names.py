"""How the names of classes are compared and renamed, for masks, objects and tables alike."""

from collections.abc import Callable, Collection, Hashable
from fnmatch import fnmatchcase
from functools import lru_cache
from unicodedata import normalize


@lru_cache(4096, typed=True)
def class_key(name: Hashable) -> str:
    """Return a class's name in the form in which names are compared: without regard to case or spaces."""
    return "".join(normalize("NFKC", str(name)).casefold().split())


def renaming(rules: Collection[str], keeps_new_names: bool = False) -> Callable[[str], str]:
    """Return the function that renames a class by the first of some rules OLD=NEW that fits, where `*` is any text.

    With `keeps_new_names`, a name that is the NEW of some rule is not renamed again. That suits a correction, which may
    be an export that has been through the rules already.
    """
    pairs = [(class_key(old), new.strip()) for old, _, new in (rule.rpartition("=") for rule in rules)]
    pairs = [(class_key(new), new) for _, new in pairs if keeps_new_names] + pairs

    def rename(name: str) -> str:
        key = class_key(name)
        return next((new for old, new in pairs if key == old or fnmatchcase(key, old)), name)

    return rename
