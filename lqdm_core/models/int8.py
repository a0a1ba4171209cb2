"""A frozen ViT block with 8-bit matrix products, for x86 CPUs.

Weights take 7 bits, because AVX2 adds pairs of products in 16 bits, which 8 would overflow.
Each input channel is centred and scaled on its own, and the weights take up the difference.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.models.lqdm_layers import split_heads

HEADROOM = 1.1  # for pictures that go beyond those that the ranges were measured on


def is_supported() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def linears(block: Any) -> list[nn.Linear]:
    return [block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2]


@contextmanager
def measuring(blocks: nn.Sequential, ranges: Tensor) -> Iterator[None]:
    """While the blocks run once, fills `ranges`: blocks x (least, most, mean) x channels."""

    def recorder(into: Tensor) -> Any:
        def record(_: nn.Module, inputs: tuple[Tensor]) -> None:
            x = inputs[0].flatten(0, 1)
            into.copy_(torch.stack((x.amin(0), x.amax(0), x.mean(0))))

        return record

    hooks = [
        layer.register_forward_pre_hook(recorder(part))
        for block, row in zip(blocks, ranges, strict=True)
        for layer, part in zip(linears(block), _by_layer(block, row), strict=True)
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _by_layer(block: nn.Module, ranges: Tensor) -> tuple[Tensor, ...]:
    return ranges.split([layer.in_features for layer in linears(block)], dim=1)


class Int8Linear:
    """`layer(norm(x)) * gain`, where `ranges` are those of the layer's input."""

    def __init__(
        self, layer: nn.Linear, ranges: Tensor, norm: Any = None, gain: Tensor | float = 1.0
    ) -> None:
        least, most, mean = ranges
        span = (most - least).clamp(min=1e-3) * HEADROOM
        # Half of each channel's unevenness goes to the inputs, and half to the weights.
        step = (span / layer.weight.norm(dim=0).clamp(min=1e-5)).sqrt()
        step *= (span / step).max() / 255
        self.scale, self.shift = 1 / step, 128.5 - (most + least) / 2 / step
        weight = layer.weight * step
        weight_step = weight.abs().amax(dim=1).clamp(min=1e-12) / 63
        levels = (weight / weight_step[:, None]).round()
        # The bias makes the mean input come out exact, which cancels most of the rounding.
        mean_level = mean * self.scale + self.shift - 128.5
        exact = F.linear(mean, layer.weight, layer.bias)
        self.bias = (exact - levels @ mean_level * weight_step) * gain
        self.weight_step = weight_step * gain
        self.weight = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.zero_points = torch.zeros(len(levels), dtype=torch.long)
        self.eps = norm.eps if norm else None
        if norm:
            self.scale, self.shift = self.scale * norm.weight, self.shift + self.scale * norm.bias

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        if self.eps is None:  # the input is then the block's own, to overwrite
            x = torch.addcmul(self.shift, x, self.scale, out=x)
        else:
            x = F.layer_norm(x, x.shape[-1:], self.scale, self.shift, self.eps)
        levels = x.clamp_(0, 255).to(torch.int16).to(torch.uint8)  # only so is it vectorised
        weights = self.weight, self.weight_step, self.zero_points, self.bias
        after = "gelu" if gelu else "none"
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, *weights, 1.0, 0, torch.float32, after, [], "none"
        )


class Int8Block:
    def __init__(self, block: Any, ranges: Tensor) -> None:
        self.heads = block.attn.num_heads
        gains = [getattr(scale, "gamma", 1.0) for scale in (block.ls1, block.ls2)]
        self.qkv, self.project, self.widen, self.narrow = map(
            Int8Linear,
            linears(block),
            _by_layer(block, ranges),
            (block.norm1, None, block.norm2, None),
            (1.0, gains[0], 1.0, gains[1]),
        )

    @torch.autocast("cpu", enabled=False)
    def __call__(self, tokens: Tensor) -> Tensor:
        query, key, value = (split_heads(x, self.heads) for x in self.qkv(tokens).chunk(3, dim=-1))
        read = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.project(read).add_(tokens)
        return self.narrow(self.widen(tokens, gelu=True)).add_(tokens)
