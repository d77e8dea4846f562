"""A part of a stored array that stays on disk."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Layer:
    """`array[index]`, where indexing a Zarr array itself would read all of it."""

    array: Any
    index: tuple[int, ...]

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "chunks", "dtype", "ndim"):
            raise AttributeError(name)
        value = getattr(self.array, name)
        return value if name == "dtype" else value - len(self.index) if name == "ndim" else value[len(self.index) :]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self[...]

    def __getitem__(self, key: Any) -> Any:
        return self.array[self.index + (key if isinstance(key, tuple) else (key,))]
