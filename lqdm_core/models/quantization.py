"""Marks the matrix products of a frozen ViT as 8-bit, for a runtime to compute them so.

Each input channel is centred and scaled on its own, and the weights take up the difference.
Weights take 7 bits, because AVX2 adds pairs of products in 16 bits, which 8 would overflow.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HEADROOM = 1.1  # for pictures that go beyond those that the ranges were measured on


def linears(block: Any) -> list[nn.Linear]:
    return [block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2]


def measure_ranges(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The block's output, and the least, most and mean of each input channel of its `linears`."""
    inputs: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, x: inputs.append(x[0].flatten(0, 1)))
        for layer in linears(block)
    ]
    tokens = block(tokens)
    for hook in hooks:
        hook.remove()
    channels = torch.cat(inputs, dim=1)
    return tokens, torch.stack((channels.amin(0), channels.amax(0), channels.mean(0)))


@torch.no_grad()
def quantize(block: Any, ranges: Tensor) -> None:
    """Changes the block in place. `ranges` are those of `measure_ranges`."""
    layers = linears(block)
    parts = ranges.split([layer.in_features for layer in layers], dim=1)
    block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2 = map(
        QuantizedLinear, layers, parts
    )


class QuantizedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, ranges: Tensor) -> None:
        super().__init__()
        least, most, mean = ranges
        span = (most - least).clamp(min=1e-3) * HEADROOM
        # Half of each channel's unevenness goes to the inputs, and half to the weights.
        step = (span / layer.weight.norm(dim=0).clamp(min=1e-5)).sqrt()
        step *= (span / step).max() / 255
        self.scale, self.shift = 1 / step, -(most + least) / 2 / step
        weight = layer.weight * step
        weight_step = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 63
        levels = (weight / weight_step).round()
        # The bias makes the mean input come out exact, which cancels most of the rounding.
        rounded = F.linear(mean * self.scale + self.shift, levels * weight_step)
        self.bias = layer(mean) - rounded
        self.levels = levels.to(torch.int8)[..., None, None]
        self.weight_step = weight_step[..., None, None]

    def forward(self, tokens: Tensor) -> Tensor:
        # As a 1 x 1 convolution: with AVX2 alone, OpenVINO's matrix product is a third as fast.
        image = (tokens * self.scale + self.shift)[:, None].permute(0, 3, 1, 2)
        image = torch.fake_quantize_per_tensor_affine(image, 1.0, 128, 0, 255)
        image = F.conv2d(image, self.levels.float() * self.weight_step, self.bias)
        return image.permute(0, 2, 3, 1).squeeze(1)
