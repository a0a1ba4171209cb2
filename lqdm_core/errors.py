"""The error that users see."""


class LqdmError(Exception):
    """Bad input or set-up. The message names the cause and is shown without a traceback."""


def printable(text: str) -> str:
    """Returns it with control characters, and bytes that are not UTF-8, spelled out."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
