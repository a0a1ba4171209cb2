"""Work on the newest item only, off the executor's thread."""

import threading
from collections.abc import Callable
from typing import Any


class NewestWorker:
    """An item that is still waiting when the next one comes is skipped, so lag stays bounded."""

    def __init__(self, work: Callable[[Any], None]) -> None:
        self._work = work
        self._waiting: Any = None
        self._stopping = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def offer(self, item: Any) -> None:
        with self._changed:
            self._waiting = item
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join(timeout=10)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._stopping or self._waiting is not None)
                if self._stopping:
                    return
                item, self._waiting = self._waiting, None
            self._work(item)
