"""Frame to labels, by stage.

Each contender lives in a process of its own, so that its peak memory is its own. They take turns,
a few frames at a time, so that a change in the machine's load falls on all alike.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.benchmark.measure import count_gmac, memory_mb, percentiles
from lqdm_core.perception.devices import pick_device
from lqdm_core.perception.segmenter import Segmenter

OURS, FLOAT32, LITERAL, PEER = "default", "float32", "unoptimised", "EoMT-S"
STAGES = ("pre", "network", "post")
TURN = 5
_contender: "_Contender"


class _Contender:
    def __init__(self, name: str, model: str, device: str, rgb: Array) -> None:
        self.rgb = rgb
        self.backend: Any
        if name in (OURS, FLOAT32):
            self.backend = Segmenter.load(
                model, device, "auto" if name == OURS else "float32"
            ).backend
        else:
            from lqdm_core.benchmark.peers import EomtSmall, literal_backend

            device = pick_device(device.replace("tensorrt", "cuda"))
            self.backend = (
                literal_backend(model, device) if name == LITERAL else EomtSmall(2, device)
            )
        self.on_gpu = self.backend.runs_on.startswith("cuda")
        self.time(3)

    def time(self, frames: int) -> list[list[float]]:
        """Each frame's STAGES. A GPU overlaps them, so there all counts as the network's."""
        rows = []
        for _ in range(frames):
            start = time.perf_counter()
            if self.on_gpu:
                self.backend(self.rgb)
                rows.append([0, time.perf_counter() - start, 0])
                continue
            windows, plan = self.backend.prepare(self.rgb)
            prepared = time.perf_counter()
            scores = self.backend.score(windows, plan)
            scored = time.perf_counter()
            self.backend.finish(scores, self.rgb.shape[:2])
            rows.append([prepared - start, scored - prepared, time.perf_counter() - scored])
        return rows

    def costs(self) -> dict[str, Any]:
        costs = {"runs_on": self.backend.runs_on, "peak_mb": round(memory_mb(peak=True))}
        if self.on_gpu:
            import torch

            costs["peak_gpu_mb"] = torch.cuda.max_memory_allocated(self.backend.device) >> 20
        gmac = count_gmac(lambda: self.backend.score(*self.backend.prepare(self.rgb)))
        return {**costs, "gmac": round(gmac, 1) or None}  # only torch's work can be counted


def _start(*arguments: Any) -> None:
    global _contender
    _contender = _Contender(*arguments)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_contender, method)(*arguments)


def time_inference(
    names: list[str], model: str, device: str, rgb: Array, frames: int
) -> dict[str, Any]:
    rows: dict[str, list[list[float]]] = {name: [] for name in names}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in names}
        for name, pool in pools.items():
            pool.submit(_start, name, model, device, rgb).result()
        for done in range(0, frames, TURN):
            for name, pool in pools.items():
                time.sleep(0.05)  # the last one's threads stop spinning
                # The first frame of a turn only warms the caches.
                rows[name] += pool.submit(_call, "time", 1 + min(TURN, frames - done)).result()[1:]
        return {
            name: {
                **{
                    stage: percentiles(column)
                    for stage, column in zip(STAGES, np.transpose(rows[name]).tolist(), strict=True)
                },
                "total": percentiles(np.sum(rows[name], axis=1)),
                **pool.submit(_call, "costs").result(),
            }
            for name, pool in pools.items()
        }
