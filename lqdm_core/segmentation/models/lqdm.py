"""LQDM, from "Learning to Segment Liquids in Real-world Images" (Section 4)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from timm.layers import LayerNorm2d
from timm.models.vision_transformer import Attention, Block
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.common.errors import LqdmError
from lqdm_core.segmentation.models import network
from lqdm_core.segmentation.models.network import Grid, Network, ScoreMaps, Weights
from lqdm_core.segmentation.models.spec import DualBranchSettings, LqdmArchitecture


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """Returns B x N x C tokens as B x heads x N x C/heads."""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


def prepend(queries: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat((queries.expand(tokens.shape[0], -1, -1), tokens), dim=1)


def as_image(tokens: Tensor, grid: Grid) -> Tensor:
    """Returns the patches, which end B x N x C tokens, as B x C x rows x columns."""
    return tokens[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2)


def dot(queries: Tensor, features: Tensor) -> Tensor:
    return torch.einsum("bqc,bchw->bqhw", queries, features)


def attention_bias(
    mask_logits: Tensor, grid: Grid, branch: Tensor, probability: float
) -> Tensor | None:
    """Returns B x 1 x N x N, which with `probability` hides from a query what is off its mask."""
    if probability == 0:
        return None
    hidden = F.interpolate(mask_logits.detach(), grid, mode="bilinear").flatten(2) <= 0
    if probability < 1:
        hidden &= torch.rand(*hidden.shape[:2], 1, device=hidden.device) < probability
    batch, length, _ = branch.shape
    bias = branch.new_zeros(batch, 1, length, length)
    bias[:, 0, : hidden.shape[1], -hidden.shape[2] :] = torch.where(hidden, -torch.inf, 0.0)
    return bias


class BoundaryAttention(nn.Module):
    """CrossAttnBlock of Equation 1: mask queries read the boundary queries."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.mask_norm = nn.LayerNorm(width)
        self.boundary_norm = nn.LayerNorm(width)
        self.to_query = nn.Linear(width, width)
        self.to_key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def forward(self, mask_queries: Tensor, boundary_queries: Tensor) -> Tensor:
        query = self.to_query(self.mask_norm(mask_queries))
        key, value = self.to_key_value(self.boundary_norm(boundary_queries)).chunk(2, dim=-1)
        read = F.scaled_dot_product_attention(
            split_heads(query, self.heads),
            split_heads(key, self.heads),
            split_heads(value, self.heads),
            dropout_p=self.dropout if self.training else 0.0,
        )
        return self.out(read.transpose(1, 2).flatten(2))


def upscaler(width_in: int, width: int, steps: int) -> nn.Sequential:
    """Doubles the patch grid `steps` times."""
    return nn.Sequential(
        *(
            nn.Sequential(
                nn.ConvTranspose2d(width if step else width_in, width, 2, stride=2),
                nn.GELU(),
                nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
                LayerNorm2d(width, eps=1e-6),
            )
            for step in range(steps)
        )
    )


def query_mlp(width: int, width_out: int) -> nn.Sequential:
    hidden = [nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU()]
    return nn.Sequential(*hidden, nn.Linear(width, width_out))


def is_plain_block(block: nn.Module) -> bool:
    return type(block) is Block and type(block.attn) is Attention and not _gated(block.attn)


def _gated(attention: nn.Module) -> bool:
    return getattr(attention, "gate", None) is not None


def leading_outputs(block: Any, tokens: Tensor, count: int, bias: Tensor | None) -> Tensor:
    """Returns `block(tokens)[:, :count]`, without computing the other outputs."""
    attention = block.attn
    query, key, value = (
        split_heads(part, attention.num_heads)
        for part in attention.qkv(block.norm1(tokens)).chunk(3, dim=-1)
    )
    read = F.scaled_dot_product_attention(
        attention.q_norm(query[:, :, :count]),
        attention.k_norm(key),
        value,
        attn_mask=None if bias is None else bias[:, :, :count],
    )
    update = attention.proj(attention.norm(read.transpose(1, 2).flatten(2)))
    kept = tokens[:, :count] + block.ls1(update)
    return kept + block.ls2(block.mlp(block.norm2(kept)))


def class_scores(class_logits: Tensor, mask_logits: Tensor) -> Tensor:
    """Returns B x classes x H x W scores. They are not logits: no softmax belongs on them."""
    classes = class_logits.float().softmax(dim=-1)[..., :-1]
    return torch.einsum("bqc,bqhw->bchw", classes, mask_logits.float().sigmoid())


class Prediction(NamedTuple):
    class_logits: Tensor  # B x K x (classes + 1); the last is "no object"
    mask_logits: Tensor  # B x K x h x w


class LqdmOutput(NamedTuple):
    predictions: list[Prediction]  # the last one is the result
    boundary_logits: Tensor | None  # B x K x h x w

    def score_maps(self, size: Sequence[int] | None = None) -> ScoreMaps:
        class_logits, mask_logits = self.predictions[-1]
        with torch.autocast(mask_logits.device.type, enabled=False):
            if size:
                mask_logits = F.interpolate(mask_logits.float(), tuple(size), mode="bilinear")
            return ScoreMaps(class_scores(class_logits, mask_logits), self.boundary_logits)


class DualBranch(nn.Module):
    """All that follows the L1 shared blocks. A subclass gives the L2 blocks and their norm."""

    masking: Tensor

    def __init__(self, config: DualBranchSettings, width: int, classes: int) -> None:
        super().__init__()
        self.config = config
        fine_width = config.upscale_width or width
        self.mask_queries = nn.Parameter(torch.randn(config.queries, width))
        self.class_head = nn.Linear(width, classes + 1)
        self.mask_head = query_mlp(width, fine_width)
        self.upscale = upscaler(width, fine_width, config.upscale_steps)
        self.has_boundary = config.boundary_branch or config.boundary_from_mask_branch
        if self.has_boundary:
            self.boundary_head = query_mlp(width, fine_width)
        self.boundary_attention = nn.ModuleList()
        if config.boundary_branch:
            self.boundary_queries = nn.Parameter(torch.randn(config.queries, width))
        if config.boundary_branch and config.cross_attention:
            heads = config.cross_attention_heads
            dropout = config.cross_attention_dropout
            self.boundary_attention.extend(
                BoundaryAttention(width, heads, dropout) for _ in range(config.dual_blocks)
            )
        # Per dual block, how likely a query's attention is masked. Training anneals it to 0.
        masking = torch.full((config.dual_blocks,), float(config.masked_attention))
        self.register_buffer("masking", masking)
        self._settled_masking: list[float] | None = None

    def dual_blocks(self) -> Sequence[nn.Module]:
        raise NotImplementedError

    def final_norm(self, branch: Tensor) -> Tensor:
        raise NotImplementedError

    def run_branches(
        self, tokens: Tensor, grid: Grid, rope: Tensor | None, lean: bool, boundary: bool
    ) -> LqdmOutput:
        """Runs both branches through the same blocks, each with its own queries (Section 4.2).

        `lean` returns only the last prediction, and skips the work that it does not depend on.
        """
        masks, edges = self._branches(tokens)
        reads_out_edges = boundary and not self.config.boundary_from_mask_branch
        predictions = []
        for index, block in enumerate(self.dual_blocks()):
            bias = None
            if self.config.masked_attention and (not lean or self._probability(index)):
                predictions.append(self._predict(*self._read_out(masks, grid)))
                logits = predictions[-1].mask_logits
                bias = attention_bias(logits, grid, masks, self._probability(index))
            masks = network.run(block, self._read_boundary(index, masks, edges), rope, bias)
            if lean and not reads_out_edges:
                edges = self._edges_to_be_read(index, block, edges, rope, bias)
            elif self.config.boundary_branch:
                edges = network.run(block, edges, rope, bias)
        return self._finish([] if lean else predictions, masks, edges, grid, boundary)

    def _read_boundary(self, index: int, masks: Tensor, edges: Tensor) -> Tensor:
        """Adds to the mask queries what they read from the boundary queries (Equation 1)."""
        if not self.boundary_attention:
            return masks
        k = self.config.queries
        queries = masks[:, :k] + self.boundary_attention[index](masks[:, :k], edges[:, :k])
        return torch.cat((queries, masks[:, k:]), dim=1)

    def _predict(self, queries: Tensor, features: Tensor) -> Prediction:
        """Runs the mask module (Section 4.3)."""
        return Prediction(self.class_head(queries), dot(self.mask_head(queries), features))

    def _edges_to_be_read(
        self, index: int, block: nn.Module, edges: Tensor, rope: Tensor | None, bias: Tensor | None
    ) -> Tensor:
        """Returns as much of the block's output as the mask branch will still read."""
        reads_left = len(self.boundary_attention) - 1 - index
        if reads_left == 1 and is_plain_block(block):  # the last read takes only the queries
            return leading_outputs(block, edges, self.config.queries, bias)
        return network.run(block, edges, rope, bias) if reads_left > 0 else edges

    def settle(self) -> None:
        self._settled_masking = self.masking.tolist()

    def _probability(self, index: int) -> float:
        probability = (self._settled_masking or self.masking.tolist())[index]
        return probability if self.training else float(probability >= 0.5)

    def _branches(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        masks = prepend(self.mask_queries, tokens)
        if not self.config.boundary_branch:
            return masks, masks
        return masks, prepend(self.boundary_queries, tokens)

    def _read_out(self, branch: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """Returns a branch's queries (B x K x C) and upscaled features (B x C x h x w)."""
        branch = self.final_norm(branch)
        return branch[:, : self.config.queries], self.upscale(as_image(branch, grid))

    def _finish(
        self, earlier: list[Prediction], masks: Tensor, edges: Tensor, grid: Grid, boundary: bool
    ) -> LqdmOutput:
        queries, features = self._read_out(masks, grid)
        predictions = [*earlier, self._predict(queries, features)]
        if not (boundary and self.has_boundary):
            return LqdmOutput(predictions, None)
        if not self.config.boundary_from_mask_branch:
            queries, features = self._read_out(edges, grid)
        return LqdmOutput(predictions, dot(self.boundary_head(queries), features))


class Lqdm(DualBranch, Network):
    """As in the paper: the dual blocks are the last ones of the ViT."""

    def __init__(self, config: LqdmArchitecture, classes: int, weights: Weights = None) -> None:
        sizes = {"patch_size": config.patch_size, "img_size": config.position_size}
        backbone = network.create_vit(config.backbone, weights, config.depth, **sizes)
        if config.dual_blocks > len(backbone.blocks):
            raise LqdmError(f"dual_blocks is over the depth, {len(backbone.blocks)}")
        super().__init__(config, backbone.embed_dim, classes)
        self.backbone = backbone
        self.embed = network.Embedding()
        self.stride = backbone.patch_embed.patch_size[0]
        self.shared_blocks = len(backbone.blocks) - config.dual_blocks  # L1
        if network.has_rope(backbone):
            for block in backbone.blocks[self.shared_blocks :]:
                block.attn.num_prefix_tokens += config.queries  # which have no place to rotate by

    def dual_blocks(self) -> Sequence[nn.Module]:
        return self.backbone.blocks[self.shared_blocks :]

    def final_norm(self, branch: Tensor) -> Tensor:
        return self.backbone.norm(branch)

    def forward(self, images: Tensor, lean: bool = False, boundary: bool = True) -> LqdmOutput:
        return self.decode(self.encode(images, 0), self.grid(images), 0, lean, boundary)

    def score(self, images: Tensor, boundary: bool, full_size: bool) -> ScoreMaps:
        output = self(images, lean=True, boundary=boundary)
        return output.score_maps(images.shape[2:] if full_size else None)

    def encode(self, images: Tensor, blocks: int) -> Tensor:
        """Returns the tokens after the first `blocks` blocks."""
        tokens = self.embed(self.backbone, images)
        rope = self.embed.rope(self.backbone, self.grid(images))
        for block in self.backbone.blocks[:blocks]:
            tokens = network.run(block, tokens, rope)
        return tokens

    def decode(
        self, tokens: Tensor, grid: Grid, blocks: int, lean: bool = False, boundary: bool = True
    ) -> LqdmOutput:
        """Carries on from `encode`."""
        rope = self.embed.rope(self.backbone, grid)
        for block in self.backbone.blocks[blocks : self.shared_blocks]:
            tokens = network.run(block, tokens, rope)
        return self.run_branches(tokens, grid, rope, lean, boundary)

    def settle(self) -> None:
        super().settle()
        self.embed.remember = True
