"""The errors: one for users' mistakes, and one for trouble with the storage or the workers."""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """An input or option that can't be used. The message names the cause, and the file where there is one."""


class Stopped(OSError):
    """The run can't go on, through no fault of an input. What it has finished is kept."""


def from_extra(extra: str, module: str, users: str) -> Any:
    """A module that an extra brings, or an error that says how to get it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{users} need the extra {extra!r}: in the project's folder, pip install '.[{extra}]'"
        ) from None
