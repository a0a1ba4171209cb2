"""Liquid, glass and floor from one pass of a frozen ViT. The three heads share no weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.errors import LqdmError
from lqdm_core.models import quantization, vit
from lqdm_core.models.backbones import Weights
from lqdm_core.models.lqdm import DualBranch, LqdmOutput
from lqdm_core.models.lqdm_layers import as_image, is_plain_block
from lqdm_core.models.network import Grid, Network, ScoreMaps
from lqdm_core.models.spec import LIQUID, TrioArchitecture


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
        loop = self.lean_loop if lean else self.paper_loop
        return loop(self.neighbours.mix(tokens, grid), grid, None, boundary)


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
        self.config, self.embed = config, vit.Embedding()
        self.backbone = vit.create_vit(config.backbone, weights, max(config.taps))
        block = self.backbone.blocks[0]
        gelu = type(getattr(block.mlp, "act", None)).__name__ == "GELU"
        if not (is_plain_block(block) and gelu and isinstance(block.attn.q_norm, nn.Identity)):
            raise LqdmError(f"trio needs a ViT with plain blocks, and '{config.backbone}' is not")
        self.stride = self.backbone.patch_embed.patch_size[0]
        self.shared_blocks = len(self.backbone.blocks)
        inputs = sum(layer.in_features for layer in quantization.linears(block))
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
        """`score`, from the features on."""
        inputs = self.necks[LIQUID](features)
        liquid = self.heads[LIQUID](inputs, grid, lean=True, boundary=boundary)
        own = liquid.score_maps(size)
        scores = [own.scores]
        for mask in ("glass", "floor"):
            logits = self.heads[mask](self.necks[mask](features), grid).float()
            if logits.shape[2:] != own.scores.shape[2:]:
                logits = F.interpolate(logits, own.scores.shape[2:], mode="bilinear")
            scores.append(logits.softmax(dim=1))
        return ScoreMaps(torch.cat(scores, dim=1), own.boundary_logits)

    def encode(self, images: Tensor) -> Tensor:
        return (self.runtime or self.trunk)(images)

    def trunk(self, images: Tensor, positions: Tensor | None = None) -> Tensor:
        """The features that the heads read: B x patches x channels, standardised.

        `positions` may be padded, so that pictures of several shapes give tokens of one shape.
        """
        tokens, taps = self.embed(self.backbone, images, positions), []
        (rows, columns), prefix = self.grid(images), self.backbone.num_prefix_tokens
        end, padding = prefix + rows * columns, None
        if positions is not None:
            padding = (torch.arange(tokens.shape[1]) >= end).view(1, 1, 1, -1) * -1e4
        for count, block in enumerate(self.backbone.blocks, 1):
            tokens = block(tokens, attn_mask=padding)
            if count in self.config.taps:
                taps.append(F.layer_norm(tokens.float(), (self.backbone.embed_dim,)))
        return ((torch.cat(taps, dim=-1) - self.moments[0]) / self.moments[1])[:, prefix:end]

    def settle(self) -> None:
        self.heads[LIQUID].settle()
        self.embed.remember = True
        self.kept.clear()
