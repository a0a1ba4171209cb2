"""Drawing and writing, while the next picture is segmented."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class BackgroundWorker:
    """One job at a time, so memory stays bounded. A job's error is raised by the next call."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1)
        self._job: Future[None] | None = None

    def submit(self, work: Callable[..., None], *arguments: Any) -> None:
        self._wait()
        self._job = self._pool.submit(work, *arguments)

    def close(self) -> None:
        self._pool.shutdown()
        self._wait()

    def _wait(self) -> None:
        job, self._job = self._job, None
        if job:
            job.result()
