class Error(RuntimeError):
    """Something failed while running. The message names the cause and, if known, the cure."""

    __module__ = "headrace"


class InputError(Error, ValueError):
    """An argument, a pipeline or an input file is wrong, or cannot be honoured on this machine."""

    __module__ = "headrace"


class CapacityError(Error):
    """The program holds all that a stream may hold, and waits for more."""

    __module__ = "headrace"
