"""Loads a network to run in torch, as fast as its device allows."""

from pathlib import Path

import torch
from torch import nn

from lqdm_core.models.model_file import load_model
from lqdm_core.perception.cuda_backend import CudaBackend
from lqdm_core.perception.devices import cpu_has_bfloat16
from lqdm_core.perception.torch_backend import TorchBackend, simplify, unfuse_attention


def load_backend(
    path: Path, device: str, precision: str, threads: int, look: int = 0
) -> TorchBackend:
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
