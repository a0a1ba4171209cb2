"""Mapping, drawing and writing, while the next picture is segmented."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

MAX_QUEUED = 200  # each job holds a message in memory


class BackgroundWorker:
    """One batch at a time, so memory stays bounded. A job's error is raised by a later call."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._batch: Future[None] | None = None
        self._queued: list[Callable[[], None]] = []

    def queue(self, work: Callable[..., None], *arguments: Any) -> None:
        self._queued.append(partial(work, *arguments))
        if len(self._queued) == MAX_QUEUED:
            self.start()

    def start(self) -> None:
        """Waits for the last batch, and starts the queued jobs as the next."""
        self.wait()
        self._batch = self._pool.submit(_run, self._queued)
        self._queued = []

    def submit(self, work: Callable[..., None], *arguments: Any) -> None:
        self.queue(work, *arguments)
        self.start()

    def wait(self) -> None:
        batch = self._batch
        self._batch = None  # so that its error is raised only once
        if batch:
            batch.result()

    def close(self) -> None:
        self._pool.shutdown()
        self.wait()


def _run(jobs: list[Callable[[], None]]) -> None:
    for job in jobs:
        job()
