class Error(RuntimeError):
    """The base of Headrace's errors. The message names the cause and, if one is known, the fix."""

    __module__ = "headrace"


class InputError(Error, ValueError):
    """An argument, a pipeline or an input file is wrong, or cannot be honoured on this machine."""

    __module__ = "headrace"


class WrongTypeError(InputError, TypeError):
    """An InputError for an argument of the wrong type, which `except TypeError` catches too."""


class CapacityError(Error):
    """The program asked for another batch while it held the stream's whole capacity.

    No more frames can arrive until it releases some. See `capacity` and `hold_timeout` in
    `subscribe`.
    """

    __module__ = "headrace"
