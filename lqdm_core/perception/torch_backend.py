"""Runs a network with torch, as fast as the device allows."""

from collections import OrderedDict
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from lqdm_core.errors import LqdmError
from lqdm_core.models import int8
from lqdm_core.models.network import Network
from lqdm_core.models.spec import ModelSpec
from lqdm_core.perception.devices import cpu_has_bfloat16, unfuse_attention
from lqdm_core.perception.scoring import ScoreNet

Precision = Literal["auto", "float32", "float16", "bfloat16", "int8"]
GRAPHS_KEPT = 4


def choose_dtype(
    precision: str, spec: ModelSpec, network: Network, device: torch.device
) -> torch.dtype:
    if precision not in get_args(Precision):
        raise LqdmError(f"unknown precision '{precision}': use {', '.join(get_args(Precision))}")
    can_int8 = device.type == "cpu" and int8.is_supported() and network.is_calibrated
    if precision == "int8" and not can_int8:
        raise LqdmError("precision 'int8' needs a trained trio model and an x86 CPU with AVX2")
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        return torch.float16
    if can_int8:
        return torch.int8
    # Models that follow a paper's protocol stay exact on a CPU.
    one_pass = spec.preprocessing.protocol == "frame"
    return torch.bfloat16 if one_pass and cpu_has_bfloat16() else torch.float32


def simplify(network: Network) -> Network:
    """Changes an eval-mode network, in place, to one that gives the same for less work."""
    network.settle()
    return network.requires_grad_(False)


class TorchBackend:
    """Takes the network for its own."""

    def __init__(
        self, spec: ModelSpec, network: Network, device: torch.device, dtype: torch.dtype
    ) -> None:
        if dtype == torch.int8:  # only the frozen blocks
            network.use_int8()
            dtype = torch.float32
        self.device, self.dtype = device, dtype
        self.net = ScoreNet(simplify(network), spec).eval().to(device)
        self.net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Only the matrix products are narrowed. The residual stream and the norms stay in
        # float32, which is what keeps a half-precision ViT from collapsing.
        for module in self.net.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
                module.to(dtype)
        if device.type == "cpu" and dtype == torch.bfloat16:
            unfuse_attention(network)
        self._graphs: OrderedDict[tuple[object, ...], _Graph | None] = OrderedDict()

    @torch.no_grad()
    def __call__(self, windows: Tensor, boundary: bool = False) -> Tensor:
        if self.device.type != "cuda":
            return self.forward(windows, boundary)
        # A shape is captured the second time it comes, so a folder of odd photos pays nothing.
        key = (*windows.shape, boundary)
        with torch.cuda.device(self.device):
            graph = (
                (self._graphs.pop(key) or _Graph(self, windows, boundary))
                if key in self._graphs
                else None
            )
            self._graphs[key] = graph
            if len(self._graphs) > GRAPHS_KEPT:
                self._graphs.popitem(last=False)
            return graph(windows) if graph else self.forward(windows, boundary)

    def forward(self, windows: Tensor, boundary: bool) -> Tensor:
        if self.dtype == torch.float32:
            return self.net(windows, boundary)
        with torch.autocast(self.device.type, self.dtype, cache_enabled=False):
            return self.net(windows, boundary).float()


class _Graph:
    """One input shape, replayed as a CUDA graph."""

    def __init__(self, backend: TorchBackend, windows: Tensor, boundary: bool) -> None:
        self._input = windows.clone()
        side = torch.cuda.Stream(backend.device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries allocate and tune on their first calls
            for _ in range(2):
                backend.forward(self._input, boundary)
        torch.cuda.current_stream().wait_stream(side)
        self._graph = torch.cuda.CUDAGraph()
        # Left to itself, torch captures on one stream that stays on the first GPU that it met.
        with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
            self._output = backend.forward(self._input, boundary)

    def __call__(self, windows: Tensor) -> Tensor:
        self._input.copy_(windows)
        self._graph.replay()
        return self._output.clone()
