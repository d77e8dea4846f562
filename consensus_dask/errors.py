"""The one error that users' mistakes raise."""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """An input or option that can't be used. The message names the cause, and the file where there is one."""


def from_extra(extra: str, module: str, users: str) -> Any:
    """A module that an extra brings, or an error that says how to get it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{users} need the extra {extra!r}: in the project's folder, pip install '.[{extra}]'"
        ) from None
