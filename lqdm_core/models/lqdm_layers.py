"""The layers that LQDM adds to a ViT."""

from typing import Any

import torch
from timm.layers import LayerNorm2d
from timm.models.vision_transformer import Attention, Block
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.models.network import Grid


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """B x N x C to B x heads x N x C/heads."""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


def prepend(queries: Tensor, tokens: Tensor) -> Tensor:
    return torch.cat((queries.expand(tokens.shape[0], -1, -1), tokens), dim=1)


def as_image(tokens: Tensor, grid: Grid) -> Tensor:
    """The patches, which end B x N x C tokens, as B x C x rows x columns."""
    return tokens[:, -grid[0] * grid[1] :].unflatten(1, grid).permute(0, 3, 1, 2)


def dot(queries: Tensor, features: Tensor) -> Tensor:
    return torch.einsum("bqc,bchw->bqhw", queries, features)


def attention_bias(
    mask_logits: Tensor, grid: Grid, branch: Tensor, probability: float
) -> Tensor | None:
    """B x 1 x N x N: with `probability`, hides from a query the patches outside its mask."""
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
        self.heads, self.dropout = heads, dropout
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
    """`block(tokens)[:, :count]`, without computing the other outputs."""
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
    """B x classes x H x W. These are scores, not logits: no softmax belongs on them."""
    classes = class_logits.float().softmax(dim=-1)[..., :-1]
    return torch.einsum("bqc,bqhw->bchw", classes, mask_logits.float().sigmoid())
