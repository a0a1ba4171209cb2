"""Runs a network with torch."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
from torch import Tensor, nn

from lqdm_core.arrays import Array
from lqdm_core.models.network import Network
from lqdm_core.models.spec import ModelSpec
from lqdm_core.perception.backend import Backend
from lqdm_core.perception.scoring import ScoreNet

Outputs = Literal["scores", "scores_and_boundary", "features_and_scores"]


class TorchBackend(Backend):
    """Runs the network as it is, on its own device, so it serves a network in training too."""

    def __init__(self, spec: ModelSpec, network: Network, precision: str = "float32") -> None:
        self.device, self.dtype = next(network.parameters()).device, getattr(torch, precision)
        self.spec, self.runs_on = spec, f"{self.device}, {precision}"
        self.stride, self.has_boundary = network.stride, network.has_boundary
        self.net = ScoreNet(network, spec).to(self.device)

    def run(self, windows: Array, boundary: bool) -> Array:
        return self.compute(windows, "scores_and_boundary" if boundary else "scores")[0]

    def features_and_scores(self, windows: Array) -> list[Array]:
        return self.compute(windows, "features_and_scores")

    def compute(self, windows: Array, outputs: Outputs) -> list[Array]:
        results = self.forward(torch.from_numpy(windows).to(self.device), outputs)
        return [result.cpu().numpy() for result in results]

    @torch.no_grad()
    def forward(self, windows: Tensor, outputs: Outputs) -> list[Tensor]:
        """Returns float32 results for B x H x W x 3 uint8 windows, all on the network's device."""
        images = windows.permute(0, 3, 1, 2)
        with self._autocast():
            if outputs == "features_and_scores":
                return [result.float() for result in self.net.features_and_scores(images)]
            return [self.net(images, outputs == "scores_and_boundary").float()]

    def _autocast(self) -> AbstractContextManager:
        if self.dtype == torch.float32:  # any that a training run has set still holds
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)


def simplify(network: Network) -> Network:
    """Changes an eval-mode network, in place, to one that gives the same for less work."""
    network.settle()
    return network.requires_grad_(False)


def unfuse_attention(network: nn.Module) -> None:
    """For bfloat16 on a CPU, where two matrix products beat torch's fused attention."""
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            setattr(module, "fused_attn", False)  # noqa: B010
