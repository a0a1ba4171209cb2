"""Mapping, drawing and writing, while the next picture is segmented."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

MOST_QUEUED = 200


class BackgroundWorker:
    """One batch at a time, so memory stays bounded. A job's error is raised by a later call."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._batch: Future[None] | None = None
        self._queued: list[Callable[[], None]] = []

    def queue(self, work: Callable[..., None], *arguments: Any) -> None:
        self._queued.append(partial(work, *arguments))
        if len(self._queued) == MOST_QUEUED:
            self.start()

    def start(self) -> None:
        """The queued jobs, once those before them are done."""
        self.wait()
        jobs, self._queued = self._queued, []
        self._batch = self._pool.submit(_run, jobs)

    def submit(self, work: Callable[..., None], *arguments: Any) -> None:
        self.queue(work, *arguments)
        self.start()

    def wait(self) -> None:
        batch, self._batch = self._batch, None
        if batch:
            batch.result()

    def close(self) -> None:
        self._pool.shutdown()
        self.wait()


def _run(jobs: list[Callable[[], None]]) -> None:
    for job in jobs:
        job()
