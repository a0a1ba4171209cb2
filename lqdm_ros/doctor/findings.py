"""A finding is a level, and a text that says what is wrong and how to mend it."""

from collections.abc import Iterator

FINE = "ok"
NOTE = "note"
FAULT = "FAULT"
Findings = Iterator[tuple[str, str]]
