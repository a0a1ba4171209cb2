"""The error that users see."""


class LqdmError(Exception):
    """Bad input or set-up. The message names the cause and is shown without a traceback."""
