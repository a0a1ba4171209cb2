"""What every network has: its interface to inference, and a timm backbone."""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import timm
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lqdm_core.common.errors import LqdmError

# Bounds on what a model file's description can make timm allocate.
MAX_POSITIONS = 512**2
MAX_PATCH_SIZE = 64
MAX_REMEMBERED_GRIDS = 16

Grid = tuple[int, int]  # rows and columns of patches
Weights = Path | None  # a backbone's pretrained file; None leaves it random


class ScoreMaps(NamedTuple):
    scores: Tensor  # B x C x h x w from 0 up: the network's own classes, then each head's
    boundary_logits: Tensor | None  # B x K x h x w


class Network(nn.Module):
    """What inference asks of any network. Images are normalised, B x 3 x H x W."""

    stride: int  # the sides of an image are multiples of this
    has_boundary: bool

    def grid(self, images: Tensor) -> Grid:
        return images.shape[-2] // self.stride, images.shape[-1] // self.stride

    def score(self, images: Tensor, boundary: bool, full_size: bool) -> ScoreMaps:
        """Returns the scores. `full_size` first enlarges logits to the images, as the papers do."""
        raise NotImplementedError

    def settle(self) -> None:
        """Changes the network, whose weights are final, to one that does the same for less work."""


def require_backbone(name: str) -> None:
    # timm also takes "hf-hub:" and "local-dir:" sources, which a model file must not choose.
    if ":" in name or not timm.is_model(name):
        raise LqdmError(f"timm {timm.__version__} has no backbone named '{name}'")


def create_backbone(name: str, weights: Weights, **options: Any) -> Any:
    require_backbone(name)
    if weights:
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=weights is not None, **options)
    except (TypeError, AssertionError, RuntimeError) as error:
        raise LqdmError(f"backbone '{name}' does not suit this architecture: {error}") from error


def fold_batch_norms(module: nn.Module) -> None:
    """Folds each batch norm into the convolution before it."""
    for (name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        # Order of definition is order of use in a Sequential, and in timm's convN and bnN pairs.
        is_timm_pair = name.startswith("conv") and norm_name.startswith("bn")
        paired = isinstance(module, nn.Sequential) or is_timm_pair
        owner = module
        if isinstance(conv, nn.Sequential) and len(conv):  # a deep stem ends in its convolution
            owner = conv
            name, conv = list(conv.named_children())[-1]
        if paired and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(owner, name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms may act
    for child in module.children():
        fold_batch_norms(child)


def create_vit(name: str, weights: Weights, depth: int | None, **sizes: int | None) -> Any:
    """Returns a plain timm ViT, to be run block by block on images of any size."""
    options = {key: value for key, value in sizes.items() if value}
    vit = create_backbone(name, weights, num_classes=0, dynamic_img_size=True, **options)
    if not all(hasattr(vit, part) for part in ("_pos_embed", "blocks", "norm_pre")):
        raise LqdmError(f"LQDM needs a plain ViT, and '{name}' is not one")
    patches = vit.patch_embed
    if patches.num_patches > MAX_POSITIONS or patches.patch_size[0] > MAX_PATCH_SIZE:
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
    """Turns images into tokens: the prefix, then the patches."""

    def __init__(self) -> None:
        self.remember = False  # once the ViT's weights are final
        self._terms: dict[Grid, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, vit: Any, images: Tensor, positions: Tensor | None = None) -> Tensor:
        """Returns B x N x C tokens, padded to as many as `positions` has, if those are given."""
        patches = vit.patch_embed(images).flatten(1, 2)
        prefix = vit.num_prefix_tokens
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
        """Returns what timm adds to the patches (prefix and positions), and its rotary table."""
        key = int(grid[0]), int(grid[1])  # a tracer gives the sides as tensors
        if key in self._terms:
            return self._terms[key]
        terms = vit._pos_embed(vit.norm.weight.new_zeros(1, *grid, vit.embed_dim))
        terms = terms if isinstance(terms, tuple) else (terms, None)
        # Never evicted, as a captured CUDA graph may hold an entry; bounded instead.
        if self.remember and len(self._terms) < MAX_REMEMBERED_GRIDS:
            self._terms[key] = terms
        return terms
