"""Runs a network with torch, as fast as the device allows."""

from collections import OrderedDict
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lqdm_core.errors import LqdmError
from lqdm_core.inference.devices import cpu_has_bfloat16, unfuse_attention
from lqdm_core.inference.scoring import ScoreNet
from lqdm_core.models.lqdm import Lqdm
from lqdm_core.models.model_file import Network
from lqdm_core.models.spec import ModelSpec

Precision = Literal["auto", "float32", "float16", "bfloat16"]
GRAPHS_KEPT = 4


def choose_dtype(precision: str, spec: ModelSpec, device: torch.device) -> torch.dtype:
    if precision in ("float32", "float16", "bfloat16"):
        return getattr(torch, precision)
    if precision != "auto":
        raise LqdmError(f"unknown precision '{precision}': use auto, float32, float16 or bfloat16")
    if device.type == "cuda":
        return torch.float16
    # Models that follow a paper's protocol stay exact on a CPU.
    robot_model = spec.preprocessing.protocol == "frame"
    return torch.bfloat16 if robot_model and cpu_has_bfloat16() else torch.float32


def simplify(network: Network) -> Network:
    """Changes an eval-mode network, in place, to one that gives the same for less work."""
    if isinstance(network, Lqdm):
        network.settle()
    else:
        fold_batch_norms(network)
    return network.requires_grad_(False)


def fold_batch_norms(module: nn.Module) -> None:
    """Each batch norm goes into the convolution before it."""
    for (name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        # Order of definition is order of use in a Sequential, and in timm's convN and bnN pairs.
        paired = isinstance(module, nn.Sequential) or (name[:4], norm_name[:2]) == ("conv", "bn")
        owner = module
        if isinstance(conv, nn.Sequential) and len(conv):  # a deep stem ends in its convolution
            owner, (name, conv) = conv, list(conv.named_children())[-1]
        if paired and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(owner, name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms may act
    for child in module.children():
        fold_batch_norms(child)


class TorchBackend:
    """Takes the network for its own."""

    def __init__(
        self, spec: ModelSpec, network: Network, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.device, self.dtype = device, dtype
        self.net = ScoreNet(simplify(network), spec.preprocessing).eval().to(device)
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
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries allocate and tune on their first calls
            for _ in range(2):
                backend.forward(self._input, boundary)
        torch.cuda.current_stream().wait_stream(side)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
            self._output = backend.forward(self._input, boundary)

    def __call__(self, windows: Tensor) -> Tensor:
        self._input.copy_(windows)
        self._graph.replay()
        return self._output.clone()
