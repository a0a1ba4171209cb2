"""LQDM, from "Learning to Segment Liquids in Real-world Images" (Section 4)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.errors import LqdmError
from lqdm_core.models import lqdm_layers as layers
from lqdm_core.models.backbones import create_backbone
from lqdm_core.models.spec import LqdmArchitecture

Grid = tuple[int, int]


class Prediction(NamedTuple):
    class_logits: Tensor  # B x K x (classes + 1); the last is "no object"
    mask_logits: Tensor  # B x K x h x w


class LqdmOutput(NamedTuple):
    predictions: list[Prediction]  # the last one is the result
    boundary_logits: Tensor | None  # B x K x h x w


class Lqdm(nn.Module):
    masking: Tensor

    def __init__(self, config: LqdmArchitecture, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.backbone = _vit(config, pretrained)
        self.stride: int = self.backbone.patch_embed.patch_size[0]
        self.shared_blocks = len(self.backbone.blocks) - config.dual_blocks  # L1
        width = self.backbone.embed_dim
        fine_width = config.upscale_width or width

        self.mask_queries = nn.Parameter(torch.randn(config.queries, width))
        self.class_head = nn.Linear(width, classes + 1)
        self.mask_head = layers.query_mlp(width, fine_width)
        self.upscale = layers.upscaler(width, fine_width, config.upscale_steps)
        self.has_boundary = config.boundary_branch or config.boundary_from_mask_branch
        if self.has_boundary:
            self.boundary_head = layers.query_mlp(width, fine_width)
        self.boundary_attention = nn.ModuleList()
        if config.boundary_branch:
            self.boundary_queries = nn.Parameter(torch.randn(config.queries, width))
        if config.boundary_branch and config.cross_attention:
            heads, dropout = config.cross_attention_heads, config.cross_attention_dropout
            self.boundary_attention.extend(
                layers.BoundaryAttention(width, heads, dropout) for _ in range(config.dual_blocks)
            )
        # Per dual block, the chance that a query's attention is masked. Training anneals it to 0.
        masking = torch.full((config.dual_blocks,), float(config.masked_attention))
        self.register_buffer("masking", masking)
        self._settled_masking: list[float] | None = None
        self._positions: dict[Grid, tuple[Tensor, Tensor | None]] = {}

    def settle(self) -> None:
        """The weights are final: remember what depends on them alone."""
        self._settled_masking = self.masking.tolist()

    def grid(self, images: Tensor) -> Grid:
        return images.shape[-2] // self.stride, images.shape[-1] // self.stride

    def forward(self, images: Tensor, lean: bool = False, boundary: bool = True) -> LqdmOutput:
        """`images` are normalised, B x 3 x H x W. See `decode` for the flags."""
        return self.decode(self.encode(images, 0), self.grid(images), 0, lean, boundary)

    def encode(self, images: Tensor, blocks: int) -> Tensor:
        """The tokens (prefix, then patches) after the first `blocks` shared blocks."""
        positions, rope = self._position_terms(self.grid(images))
        patches = self.backbone.patch_embed(images).flatten(1, 2)
        prefix = self.backbone.num_prefix_tokens
        tokens = self.backbone.norm_pre(positions + F.pad(patches, (0, 0, prefix, 0)))
        for block in self.backbone.blocks[:blocks]:
            tokens = _run(block, tokens, rope)
        return tokens

    def decode(
        self, tokens: Tensor, grid: Grid, start: int, lean: bool = False, boundary: bool = True
    ) -> LqdmOutput:
        """Carry on from `encode(images, start)`.

        `lean` leaves out all work that the final prediction does not depend on.
        `boundary` asks for the boundary logits.
        """
        rope = self._position_terms(grid)[1] if _has_rope(self.backbone) else None
        for block in self.backbone.blocks[start : self.shared_blocks]:
            tokens = _run(block, tokens, rope)

        config, k = self.config, self.config.queries
        boundary = boundary and self.has_boundary
        whole_branch = config.boundary_branch and (
            not lean or (boundary and not config.boundary_from_mask_branch)
        )
        mask_branch = edge_branch = _prepend(self.mask_queries, tokens)
        if config.boundary_branch:
            edge_branch = _prepend(self.boundary_queries, tokens)

        predictions = []
        for index, chance in enumerate(self._settled_masking or self.masking.tolist()):
            block = self.backbone.blocks[self.shared_blocks + index]
            chance = chance if self.training else float(chance >= 0.5)
            bias = None
            if chance > 0 or (config.masked_attention and not lean):
                predictions.append(self._predict(*self._read_out(mask_branch, grid)))
            if chance > 0:
                bias = _attention_bias(predictions[-1].mask_logits, grid, mask_branch, chance)
            if self.boundary_attention:  # Equation 1
                read = self.boundary_attention[index](mask_branch[:, :k], edge_branch[:, :k])
                mask_branch = torch.cat((mask_branch[:, :k] + read, mask_branch[:, k:]), dim=1)
            mask_branch = _run(block, mask_branch, rope, bias)

            # The mask branch only ever reads the boundary queries that enter a block.
            reads_left = len(self.boundary_attention) - 1 - index
            if not whole_branch and reads_left == 1 and layers.is_plain_block(block):
                edge_branch = layers.leading_outputs(block, edge_branch, k, bias)
            elif whole_branch or reads_left > 0:
                edge_branch = _run(block, edge_branch, rope, bias)

        queries, features = self._read_out(mask_branch, grid)
        predictions.append(self._predict(queries, features))
        if not boundary:
            return LqdmOutput(predictions, None)
        if not config.boundary_from_mask_branch:
            queries, features = self._read_out(edge_branch, grid)
        return LqdmOutput(predictions, _dot(self.boundary_head(queries), features))

    def _read_out(self, branch: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """A branch's queries (B x K x C) and upscaled features (B x C x h x w)."""
        branch = self.backbone.norm(branch)
        patches = branch[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2)
        return branch[:, : self.config.queries], self.upscale(patches)

    def _predict(self, queries: Tensor, features: Tensor) -> Prediction:
        """The mask module, Section 4.3."""
        return Prediction(self.class_head(queries), _dot(self.mask_head(queries), features))

    def _position_terms(self, grid: Grid) -> tuple[Tensor, Tensor | None]:
        """What timm adds to the patches (prefix tokens and positions), and its rotary table."""
        if grid in self._positions:
            return self._positions[grid]
        zeros = self.mask_queries.new_zeros(1, *grid, self.backbone.embed_dim)
        terms = self.backbone._pos_embed(zeros)
        terms = terms if isinstance(terms, tuple) else (terms, None)
        # Never evicted, as a captured CUDA graph may hold an entry; bounded instead.
        if self._settled_masking is not None and len(self._positions) < 16:
            self._positions[grid] = terms
        return terms


def _vit(config: LqdmArchitecture, pretrained: bool) -> Any:
    sizes = {"patch_size": config.patch_size, "img_size": config.position_size}
    options = {key: value for key, value in sizes.items() if value}
    vit = create_backbone(
        config.backbone, pretrained, num_classes=0, dynamic_img_size=True, **options
    )
    if not all(hasattr(vit, part) for part in ("_pos_embed", "blocks", "norm_pre")):
        raise LqdmError(f"LQDM needs a plain ViT, and '{config.backbone}' is not one")
    depth = config.depth or len(vit.blocks)
    if not config.dual_blocks <= depth <= len(vit.blocks):
        raise LqdmError(
            f"depth is {depth}, but must lie between dual_blocks ({config.dual_blocks}) "
            f"and the {len(vit.blocks)} blocks of '{config.backbone}'"
        )
    vit.blocks = vit.blocks[:depth]
    if isinstance(vit.norm, nn.Identity):  # such ViTs keep their final norm after pooling
        vit.norm = vit.fc_norm
    vit.attn_pool = vit.fc_norm = None
    if _has_rope(vit):
        for block in vit.blocks[-config.dual_blocks :]:
            block.attn.num_prefix_tokens += config.queries  # queries have no position to rotate by
    return vit


def _has_rope(vit: nn.Module) -> bool:
    return getattr(vit, "rope", None) is not None


def _run(block: nn.Module, x: Tensor, rope: Tensor | None, bias: Tensor | None = None) -> Tensor:
    return block(x, attn_mask=bias) if rope is None else block(x, rope=rope, attn_mask=bias)


def _prepend(queries: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat((queries.expand(tokens.shape[0], -1, -1), tokens), dim=1)


def _dot(queries: Tensor, features: Tensor) -> Tensor:
    return torch.einsum("bqc,bchw->bqhw", queries, features)


def _attention_bias(mask_logits: Tensor, grid: Grid, branch: Tensor, chance: float) -> Tensor:
    """B x 1 x N x N: hides from each query, with `chance`, the patches outside its own mask."""
    hidden = F.interpolate(mask_logits.detach(), grid, mode="bilinear").flatten(2) <= 0
    if chance < 1:
        hidden &= torch.rand(*hidden.shape[:2], 1, device=hidden.device) < chance
    batch, length, _ = branch.shape
    bias = branch.new_zeros(batch, 1, length, length)
    bias[:, 0, : hidden.shape[1], -hidden.shape[2] :] = torch.where(hidden, -torch.inf, 0.0)
    return bias
