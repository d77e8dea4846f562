"""The one error that users' mistakes raise."""


class InputError(ValueError):
    """An input or option that can't be used. The message names the cause, and the file where there is one."""
