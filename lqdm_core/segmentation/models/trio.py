"""Liquid, glass and floor from one pass of a frozen ViT. The three heads share no weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.common.errors import LqdmError
from lqdm_core.segmentation.models import network
from lqdm_core.segmentation.models.lqdm import DualBranch, LqdmOutput, as_image, is_plain_block
from lqdm_core.segmentation.models.network import Grid, Network, ScoreMaps, Weights
from lqdm_core.segmentation.models.spec import LIQUID, TrioArchitecture

HEADROOM = 1.1  # for images that go beyond those that the ranges were measured on


def linears(block: Any) -> list[nn.Linear]:
    return [block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2]


def measure_ranges(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the block's output, and the min, max and mean of each input channel of `linears`."""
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
    """Makes the block's matrix products 8-bit, in place. `ranges` come from `measure_ranges`."""
    layers = linears(block)
    parts = ranges.split([layer.in_features for layer in layers], dim=1)
    block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2 = map(
        QuantizedLinear, layers, parts
    )


class QuantizedLinear(nn.Module):
    """A matrix product that is marked as 8-bit, for a runtime to compute it so.

    Each input channel is centred and scaled on its own, and the weights take up the difference.
    Weights take 7 bits, because AVX2 adds pairs of products in 16 bits, which 8 would overflow.
    """

    def __init__(self, layer: nn.Linear, ranges: Tensor) -> None:
        super().__init__()
        low, high, mean = ranges
        span = (high - low).clamp(min=1e-3) * HEADROOM
        # Half of each channel's unevenness goes to the inputs, and half to the weights.
        step = (span / layer.weight.norm(dim=0).clamp(min=1e-5)).sqrt()
        step *= (span / step).max() / 255
        self.scale = 1 / step
        self.shift = -(high + low) / 2 / step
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


def _blocks(width: int, count: int) -> nn.Sequential:
    heads = max(width // 64, 1)
    return nn.Sequential(*(Block(width, heads, 2.0, qkv_bias=True) for _ in range(count)))


class Neighbours(nn.Conv2d):
    """Mixes each patch with the eight around it, which tells the blocks what lies where."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, groups=width)

    def mix(self, tokens: Tensor, grid: Grid) -> Tensor:
        return tokens + self(F.gelu(as_image(tokens, grid))).flatten(2).transpose(1, 2)


class LiquidHead(DualBranch):
    """LQDM's two branches, through narrow blocks of their own."""

    def __init__(self, config: TrioArchitecture, classes: int) -> None:
        super().__init__(config, config.width, classes)
        self.neighbours = Neighbours(config.width)
        self.blocks = _blocks(config.width, config.dual_blocks)
        self.norm = nn.LayerNorm(config.width)

    def dual_blocks(self) -> Sequence[nn.Module]:
        return list(self.blocks)

    def final_norm(self, branch: Tensor) -> Tensor:
        return self.norm(branch)

    def forward(
        self, tokens: Tensor, grid: Grid, lean: bool = False, boundary: bool = True
    ) -> LqdmOutput:
        return self.run_branches(self.neighbours.mix(tokens, grid), grid, None, lean, boundary)


class PixelHead(nn.Module):
    """Gives B x classes x h x w logits, four to each side of a patch."""

    def __init__(self, width: int, blocks: int, classes: int) -> None:
        super().__init__()
        self.neighbours = Neighbours(width)
        self.blocks = _blocks(width, blocks)
        self.norm = nn.LayerNorm(width)
        self.upscale = nn.Sequential(
            nn.ConvTranspose2d(width, 32, 2, stride=2),
            nn.GELU(),
            nn.ConvTranspose2d(32, 8, 4, stride=2, padding=1),
        )
        self.class_head = nn.Conv2d(8, classes, 1)

    def forward(self, tokens: Tensor, grid: Grid) -> Tensor:
        tokens = self.norm(self.blocks(self.neighbours.mix(tokens, grid)))
        return self.class_head(self.upscale(as_image(tokens, grid)))


class KeptViews(nn.Module):
    """Training views that a head carries, to rehearse: its inputs, and what it made of them."""

    def __init__(self, views: int, rows: int, columns: int, width: int) -> None:
        super().__init__()
        self.grid = rows, columns
        self.register_buffer("levels", torch.zeros(views, rows * columns, width, dtype=torch.int8))
        self.register_buffer("step", torch.ones(width))  # the inputs are levels times step
        self.register_buffer("probabilities", torch.zeros(views, 2 * rows, 2 * columns).byte())


class Trio(Network):
    ranges: Tensor  # of the inputs of the ViT's matrix products
    moments: Tensor  # the mean and the deviation of each channel that the heads read

    def __init__(
        self,
        config: TrioArchitecture,
        classes: Mapping[str, int],
        kept_views: Mapping[str, tuple[int, int, int]],
        weights: Weights = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.embed = network.Embedding()
        self.backbone = network.create_vit(config.backbone, weights, max(config.taps))
        block = self.backbone.blocks[0]
        gelu = type(getattr(block.mlp, "act", None)).__name__ == "GELU"
        if not (is_plain_block(block) and gelu and isinstance(block.attn.q_norm, nn.Identity)):
            raise LqdmError(f"trio needs a ViT with plain blocks, and '{config.backbone}' is not")
        self.stride = self.backbone.patch_embed.patch_size[0]
        self.shared_blocks = len(self.backbone.blocks)
        inputs = sum(layer.in_features for layer in linears(block))
        channels = self.backbone.embed_dim * len(set(config.taps))
        self.register_buffer("ranges", torch.zeros(self.shared_blocks, 3, inputs))
        self.register_buffer("moments", torch.stack((torch.zeros(channels), torch.ones(channels))))
        self.runtime: Callable[[Tensor], Tensor] | None = None  # may stand in for `trunk`

        self.kept: Any = nn.ModuleDict(
            {mask: KeptViews(*sizes, config.width) for mask, sizes in kept_views.items()}
        )

        liquid = LiquidHead(config, classes[LIQUID])
        self.has_boundary = liquid.has_boundary
        self.necks = nn.ModuleDict({mask: nn.Linear(channels, config.width) for mask in classes})
        self.heads: Any = nn.ModuleDict(
            {
                LIQUID: liquid,
                "glass": PixelHead(config.width, config.glass_blocks, classes["glass"]),
                "floor": PixelHead(config.width, config.floor_blocks, classes["floor"]),
            }
        )

    def score(self, images: Tensor, boundary: bool, full_size: bool) -> ScoreMaps:
        size = images.shape[2:] if full_size else None
        return self.read(self.encode(images), self.grid(images), boundary, size)

    def read(self, features: Tensor, grid: Grid, boundary: bool, size: Any = None) -> ScoreMaps:
        """Returns the scores of all three heads, from the trunk's features."""
        inputs = self.necks[LIQUID](features)
        liquid = self.heads[LIQUID](inputs, grid, lean=True, boundary=boundary)
        liquid_maps = liquid.score_maps(size)
        scores = [liquid_maps.scores]
        map_size = liquid_maps.scores.shape[2:]
        for mask in ("glass", "floor"):
            logits = self.heads[mask](self.necks[mask](features), grid).float()
            if logits.shape[2:] != map_size:
                logits = F.interpolate(logits, map_size, mode="bilinear")
            scores.append(logits.softmax(dim=1))
        return ScoreMaps(torch.cat(scores, dim=1), liquid_maps.boundary_logits)

    def encode(self, images: Tensor) -> Tensor:
        return (self.runtime or self.trunk)(images)

    def trunk(self, images: Tensor, positions: Tensor | None = None) -> Tensor:
        """Returns the features that the heads read: B x patches x channels, standardised.

        `positions` may be padded, so that images of several shapes give tokens of one shape.
        """
        tokens = self.embed(self.backbone, images, positions)
        taps = []
        rows, columns = self.grid(images)
        prefix = self.backbone.num_prefix_tokens
        end = prefix + rows * columns
        padding = None
        if positions is not None:
            is_padding = torch.arange(tokens.shape[1]) >= end
            padding = is_padding.view(1, 1, 1, -1) * -1e4  # a bias that hides those from attention
        for count, block in enumerate(self.backbone.blocks, 1):
            tokens = block(tokens, attn_mask=padding)
            if count in self.config.taps:
                taps.append(F.layer_norm(tokens.float(), (self.backbone.embed_dim,)))
        features = (torch.cat(taps, dim=-1) - self.moments[0]) / self.moments[1]
        return features[:, prefix:end]

    def settle(self) -> None:
        self.heads[LIQUID].settle()
        self.embed.remember = True
        self.kept.clear()
