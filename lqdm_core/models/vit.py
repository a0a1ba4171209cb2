"""A plain timm ViT, run block by block on images of any size."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.errors import LqdmError
from lqdm_core.models.backbones import Weights, create_backbone
from lqdm_core.models.network import Grid

MOST_POSITIONS = 512**2


def create_vit(name: str, weights: Weights, depth: int | None, **sizes: int | None) -> Any:
    options = {key: value for key, value in sizes.items() if value}
    vit = create_backbone(name, weights, num_classes=0, dynamic_img_size=True, **options)
    if not all(hasattr(vit, part) for part in ("_pos_embed", "blocks", "norm_pre")):
        raise LqdmError(f"LQDM needs a plain ViT, and '{name}' is not one")
    if vit.patch_embed.num_patches > MOST_POSITIONS or vit.patch_embed.patch_size[0] > 64:
        raise LqdmError(f"patch_size and position_size are beyond what '{name}' can be given")
    if (depth or 0) > len(vit.blocks):
        raise LqdmError(f"{depth} blocks are asked for, and '{name}' has {len(vit.blocks)}")
    vit.blocks = vit.blocks[:depth]
    if isinstance(vit.norm, nn.Identity):  # such ViTs keep their final norm after pooling
        vit.norm = vit.fc_norm
    vit.attn_pool = vit.fc_norm = None
    return vit


def has_rope(vit: nn.Module) -> bool:
    return getattr(vit, "rope", None) is not None


def run(block: Any, tokens: Tensor, rope: Tensor | None, bias: Tensor | None = None) -> Tensor:
    if rope is None:
        return block(tokens, attn_mask=bias)
    return block(tokens, rope=rope, attn_mask=bias)


class Embedding:
    """Images to tokens: the prefix, then the patches."""

    def __init__(self) -> None:
        self.remember = False  # once the ViT's weights are final
        self._terms: dict[Grid, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, vit: Any, images: Tensor, positions: Tensor | None = None) -> Tensor:
        """If `positions` are given, there are as many tokens as those."""
        patches, prefix = vit.patch_embed(images).flatten(1, 2), vit.num_prefix_tokens
        if positions is None:
            rows, columns = vit.patch_embed.dynamic_feat_size(images.shape[2:])
            positions = self.positions(vit, (rows, columns))
        spare = positions.shape[1] - prefix - patches.shape[1]
        return vit.norm_pre(positions + F.pad(patches, (0, 0, prefix, spare)))

    def positions(self, vit: Any, grid: Grid) -> Tensor:
        return self._position_terms(vit, grid)[0]

    def rope(self, vit: Any, grid: Grid) -> Tensor | None:
        return self._position_terms(vit, grid)[1] if has_rope(vit) else None

    def _position_terms(self, vit: Any, grid: Grid) -> tuple[Tensor, Tensor | None]:
        """What timm adds to the patches (prefix tokens and positions), and its rotary table."""
        key = int(grid[0]), int(grid[1])  # a tracer gives the sides as tensors
        if key in self._terms:
            return self._terms[key]
        terms = vit._pos_embed(vit.norm.weight.new_zeros(1, *grid, vit.embed_dim))
        terms = terms if isinstance(terms, tuple) else (terms, None)
        # Never evicted, as a captured CUDA graph may hold an entry; bounded instead.
        if self.remember and len(self._terms) < 16:
            self._terms[key] = terms
        return terms
