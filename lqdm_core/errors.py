"""The error that users see."""


class LqdmError(Exception):
    """Bad input or set-up. The message names the cause and is shown without a traceback."""


def printable(text: str) -> str:
    """With control characters, and the bytes of a file name that is not UTF-8, spelled out."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
