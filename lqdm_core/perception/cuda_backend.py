"""Replays a network on the GPU as one CUDA graph. The CPU resizes frames and marks scores."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from lqdm_core.arrays import Array
from lqdm_core.models.network import Network
from lqdm_core.models.spec import ModelSpec
from lqdm_core.perception.torch_backend import Outputs, TorchBackend

GRAPHS_KEPT = 4


class CudaBackend(TorchBackend):
    def __init__(self, spec: ModelSpec, network: Network, precision: str) -> None:
        super().__init__(spec, network, precision)
        self.graph_for = lru_cache(GRAPHS_KEPT)(
            lambda shape, outputs: Graph(partial(self.forward, outputs=outputs), self.device)
        )

    def compute(self, windows: Array, outputs: Outputs) -> list[Array]:
        return self.graph_for(windows.shape, outputs)(windows)


class Graph:
    """For one shape. It is captured the second time, so that odd photos pay nothing for it."""

    def __init__(self, work: Callable[[Tensor], Sequence[Tensor]], device: torch.device) -> None:
        self.is_captured = False
        self._work = work
        self._device = device
        self._calls = 0

    def __call__(self, pixels: Array) -> list[Array]:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == 2:
                self._try_capture(pixels.shape)
            if self.is_captured:
                return self._replay(pixels)
            results = self._work(torch.tensor(pixels, device=self._device))
            return [result.cpu().numpy() for result in results]

    def _try_capture(self, shape: tuple[int, ...]) -> None:
        try:
            self._capture(shape)
        except RuntimeError as error:  # as when another process holds the memory for a moment
            cause = str(error).strip().partition("\n")[0]
            print(
                f"warning: no CUDA graph could be captured ({cause}), so the model runs slower",
                file=sys.stderr,
                flush=True,
            )

    def _capture(self, shape: tuple[int, ...]) -> None:
        upload = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        pixels = upload.to(self._device)
        graph = torch.cuda.CUDAGraph()
        side = torch.cuda.Stream(self._device)
        side.wait_stream(torch.cuda.current_stream())
        # This also brings back the usual stream, which a capture that fails to end does not.
        with torch.cuda.stream(side):
            for _ in range(2):  # libraries allocate and tune on their first calls
                self._work(pixels)
            # Left to itself, torch captures on one stream that stays on the first GPU that it met.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                results = self._work(pixels)
        self._downloads = [torch.empty_like(r, device="cpu", pin_memory=True) for r in results]
        self._upload = upload
        self._pixels = pixels
        self._graph = graph
        self._results = results
        self.is_captured = True

    def _replay(self, pixels: Array) -> list[Array]:
        np.copyto(self._upload.numpy(), pixels)
        self._pixels.copy_(self._upload, non_blocking=True)
        self._graph.replay()
        pairs = zip(self._downloads, self._results, strict=True)
        return [download.copy_(result).numpy().copy() for download, result in pairs]
