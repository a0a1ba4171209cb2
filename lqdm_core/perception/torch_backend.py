"""Runs a network with torch."""

from pathlib import Path

import torch
from torch import Tensor, nn

from lqdm_core.arrays import Array
from lqdm_core.models.model_file import load_model
from lqdm_core.models.network import Network
from lqdm_core.models.spec import LIQUID, ModelSpec
from lqdm_core.models.trio import Trio
from lqdm_core.perception.backend import Backend
from lqdm_core.perception.devices import cpu_has_bfloat16
from lqdm_core.perception.scoring import ScoreNet, normalise


class TorchBackend(Backend):
    """Runs the network as it is, on its own device, so it serves a network in training too."""

    def __init__(self, spec: ModelSpec, network: Network, precision: str = "float32") -> None:
        self.device, self.dtype = next(network.parameters()).device, getattr(torch, precision)
        self.spec, self.runs_on = spec, f"{self.device}, {precision}"
        self.stride, self.has_boundary = network.stride, network.has_boundary
        self.net = ScoreNet(network, spec).to(self.device)

    def run(self, windows: Array, boundary: bool) -> Array:
        images = torch.from_numpy(windows).to(self.device).permute(0, 3, 1, 2)
        return self.forward(images, boundary).cpu().numpy()

    @torch.no_grad()
    def head_inputs(self, windows: Array) -> list[Array]:
        """Of a trio model: what its liquid head reads, and the scores."""
        network = self.net.network
        assert isinstance(network, Trio)
        images = torch.from_numpy(windows).to(self.device).permute(0, 3, 1, 2)
        features = network.encode(normalise(images, self.spec.preprocessing))
        scores = network.read(features, network.grid(images), boundary=False).scores
        return [each.cpu().numpy() for each in (network.necks[LIQUID](features), scores)]

    @torch.no_grad()
    def forward(self, images: Tensor, boundary: bool) -> Tensor:
        if self.dtype == torch.float32:
            return self.net(images, boundary).float()
        with torch.autocast(self.device.type, self.dtype, cache_enabled=False):
            return self.net(images, boundary).float()


def load_backend(
    path: Path, device: str, precision: str, threads: int, look: int = 0
) -> TorchBackend:
    """As fast as the device allows."""
    from lqdm_core.perception.cuda_backend import CudaBackend

    spec, network = load_model(path, look)
    if threads:
        torch.set_num_threads(threads)
    if precision == "auto":  # on a CPU, models that follow a paper's protocol stay exact
        narrow = spec.preprocessing.is_one_pass and cpu_has_bfloat16()
        precision = "float16" if device != "cpu" else "bfloat16" if narrow else "float32"
    simplify(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # Only the matrix products are narrowed. The residual stream and the norms stay in
    # float32, which is what keeps a half-precision ViT from collapsing.
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            module.to(getattr(torch, precision))
    if (device, precision) == ("cpu", "bfloat16"):
        unfuse_attention(network)
    return (TorchBackend if device == "cpu" else CudaBackend)(spec, network, precision)


def simplify(network: Network) -> Network:
    """Changes an eval-mode network, in place, to one that gives the same for less work."""
    network.settle()
    return network.requires_grad_(False)


def unfuse_attention(network: nn.Module) -> None:
    """For bfloat16 on a CPU, where two matrix products beat torch's fused attention."""
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            setattr(module, "fused_attn", False)  # noqa: B010
