"""Text for a terminal or a launch file's log: tables, and word of a long wait."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

INTERVAL_S = 5.0  # between reminders, each a whole line so that a launch file's log shows it


def table(rows: list[list[str]]) -> str:
    """Returns aligned lines: the first column to the left, and the others to the right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([first.ljust(first_width), *map(str.rjust, others, widths)])
        for first, *others in rows
    ]
    return "\n".join(lines)


@contextmanager
def announced(work: str) -> Iterator[None]:
    """Prints `work` now, and again with the time so far until the block ends."""
    start = time.monotonic()
    finished = threading.Event()

    def remind() -> None:
        while not finished.wait(INTERVAL_S):
            print(f"still {work}: {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)

    print(f"{work}, for the first run only", file=sys.stderr, flush=True)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
