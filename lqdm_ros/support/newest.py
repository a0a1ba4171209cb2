"""Work on the newest item only, off the executor's thread."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

MAX_STOP_WAIT_S = 10  # work that hangs must not keep the node from ending


class NewestWorker:
    """An item that is still waiting when the next one comes is skipped, so lag stays bounded."""

    def __init__(self, work: Callable[[Any], None], max_rate: float = math.inf) -> None:
        """Starts a thread that works on at most `max_rate` items a second."""
        self._work = work
        self._interval = 1 / max_rate
        self._waiting: Any = None
        self._stopping = threading.Event()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, item: Any) -> None:
        with self._changed:
            self._waiting = item
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping.set()
            self._changed.notify()
        self._thread.join(timeout=MAX_STOP_WAIT_S)

    def _run(self) -> None:
        due = -math.inf
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping.is_set() or self._waiting is not None)
                if self._stopping.is_set():
                    return
                item = self._waiting
                self._waiting = None
            # Half an interval may be made up, so that a camera at this very rate never waits.
            due = max(due + self._interval, time.monotonic() + self._interval / 2)
            self._work(item)
            self._stopping.wait(due - time.monotonic())
