"""timm backbones."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import timm
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lqdm_core.errors import LqdmError

Weights = Path | None  # a backbone's pretrained file; None leaves it random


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
    """Each batch norm goes into the convolution before it."""
    for (name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        # Order of definition is order of use in a Sequential, and in timm's convN and bnN pairs.
        paired = isinstance(module, nn.Sequential) or (name[:4], norm_name[:2]) == ("conv", "bn")
        owner = module
        if isinstance(conv, nn.Sequential) and len(conv):  # a deep stem ends in its convolution
            owner, (name, conv) = conv, list(conv.named_children())[-1]
        if paired and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(owner, name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms may act
    for child in module.children():
        fold_batch_norms(child)
