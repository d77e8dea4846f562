"""Compilation of the hot loops, with a disk cache that is safe to rely on."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.extending import is_jitted

_numba_config: Any = numba.config  # its attributes are made at import, so it has no static type


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function so that numba compiles it on its first call, and caches it on disk if a folder is writable.

    The compiled function releases the GIL, and divides by zero as NumPy does, without an exception.
    """
    if _numba_config.DISABLE_JIT:
        return _interpreted(function)
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(**options)(function)
    # numba reads the folder when caching is enabled, so the setting is changed only for that moment.
    users_cache_dir = _numba_config.CACHE_DIR
    _numba_config.CACHE_DIR = str(_cache_root() / _fingerprint(function.__module__))
    with suppress(RuntimeError):  # nowhere to write, as in a read-only pod
        compiled.enable_caching()
    _numba_config.CACHE_DIR = users_cache_dir
    return cast(Function, compiled)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate a function that only kernels call, so that numba inlines it and saves the cost of a call."""
    if _numba_config.DISABLE_JIT:
        return _interpreted(function)
    return cast(Function, numba.njit(inline="always")(function))


def has_compiled(folder: str) -> bool:
    """Return whether numba's disk cache has a compiled function from the subpackage named `folder`, as "solver".

    If not, the first call will be slow. It is also true where compilation is turned off.
    """
    return bool(_numba_config.DISABLE_JIT) or any(_cache_root().glob(f"*/{folder}_*/*.nbc"))


def _interpreted[Function: Callable[..., Any]](function: Function) -> Function:
    """Wrap a function that is meant for numba so that it behaves the same uncompiled, under NUMBA_DISABLE_JIT=1.

    Compiled code lets integers wrap and floats become infinite without a warning, and returns Python's own scalars.
    """

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            result = function(*args, **kwargs)
        return tuple(map(_python_scalar, result)) if type(result) is tuple else _python_scalar(result)

    return cast(Function, run)


def _python_scalar(value: object) -> object:
    """Return a NumPy scalar as the Python scalar of the same value, and anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def _cache_root() -> Path:
    """Return the folder for compiled kernels: NUMBA_CACHE_DIR if it is set, or else the package's __pycache__."""
    return Path(_numba_config.CACHE_DIR or Path(__file__).parents[1] / "__pycache__")


@cache
def _fingerprint(module_name: str) -> str:
    """Return a digest of a module's source and, recursively, of the modules whose numba functions it imports.

    It names the module's cache folder, because numba itself misses a change to a callee in another file.
    """
    module = sys.modules[module_name]
    imported = {value.__module__ for value in vars(module).values() if is_jitted(value)} - {module_name}
    source = Path(str(module.__file__)).read_bytes() + "".join(map(_fingerprint, sorted(imported))).encode()
    return hashlib.sha256(source).hexdigest()[:12]
