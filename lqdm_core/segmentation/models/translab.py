"""TransLab, from "Segmenting Transparent Objects in the Wild" (Section 4)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.segmentation.models.network import (
    Network,
    ScoreMaps,
    Weights,
    create_backbone,
    fold_batch_norms,
)
from lqdm_core.segmentation.models.spec import TranslabArchitecture

C1_WIDTH = 48
C2_WIDTH = 24


class TranslabOutput(NamedTuple):
    logits: Tensor  # B x classes x H/4 x W/4
    boundary_logits: Tensor | None  # B x 1 x H/4 x W/4


def resize(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, tuple(size), mode="bilinear", align_corners=True)


def pointwise(width_in: int, width: int) -> nn.Sequential:
    conv = nn.Conv2d(width_in, width, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def separable(width_in: int, width: int, rate: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(width_in, width_in, 3, 1, rate, rate, groups=width_in, bias=False)
    norm = nn.BatchNorm2d(width_in)
    return nn.Sequential(conv, norm, nn.ReLU(inplace=True), *pointwise(width_in, width))


def classifier(width_in: int, width: int, classes: int) -> nn.Sequential:
    return nn.Sequential(
        separable(width_in, width), separable(width, width), nn.Conv2d(width, classes, 1)
    )


class Aspp(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.pooled = pointwise(width_in, width)
        dilated = (separable(width_in, width, rate) for rate in (6, 12, 18))
        self.branches = nn.ModuleList([pointwise(width_in, width), *dilated])
        self.merge = pointwise(5 * width, width)
        self.dropout = nn.Dropout2d(0.1)

    def forward(self, c4: Tensor) -> Tensor:
        pooled = self.pooled(c4.mean((2, 3), keepdim=True)).expand(-1, -1, *c4.shape[2:])
        parts = [pooled, *(branch(c4) for branch in self.branches)]
        return self.dropout(self.merge(torch.cat(parts, dim=1)))


class Bam(nn.Module):
    """The Boundary Attention Module (Section 4.2)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fuse = separable(2 * width, width)
        self.squeeze = nn.Conv2d(width, max(width // 16, 1), 1)
        self.excite = nn.Conv2d(max(width // 16, 1), width, 1)

    def forward(self, features: Tensor, boundary: Tensor) -> Tensor:
        attended = features * resize(boundary, features.shape[2:])
        fused = self.fuse(torch.cat((features, attended), dim=1))
        gate = self.excite(self.squeeze(fused.mean((2, 3), keepdim=True)).relu())
        return fused * gate.sigmoid()


class BoundaryStream(nn.Module):
    def __init__(self, c1_width: int, c4_width: int, width: int) -> None:
        super().__init__()
        self.aspp = Aspp(c4_width, width)
        self.reduce_c1 = pointwise(c1_width, C1_WIDTH)
        self.classify = classifier(width + C1_WIDTH, width, 1)

    def forward(self, c1: Tensor, c4: Tensor) -> Tensor:
        return self.classify(_join(self.aspp(c4), self.reduce_c1(c1)))


class Translab(Network):
    stride = 16

    def __init__(self, config: TranslabArchitecture, classes: int, weights: Weights = None) -> None:
        super().__init__()
        self.config = config
        self.has_boundary = config.boundary_stream
        self.backbone = create_backbone(
            config.backbone,
            weights,
            features_only=True,
            output_stride=self.stride,
            out_indices=(-4, -3, -1),
        )
        c1, c2, c4 = self.backbone.feature_info.channels()
        if config.boundary_stream:
            self.boundary = BoundaryStream(c1, c4, config.width)

        self.aspp = Aspp(c4, config.width)
        middle = config.width + (C2_WIDTH if config.fuse_c2 else 0)
        if config.fuse_c2:
            self.reduce_c2 = pointwise(c2, C2_WIDTH)
            self.refine_c2 = nn.Sequential(separable(middle, middle), separable(middle, middle))
        self.reduce_c1 = pointwise(c1, C1_WIDTH)
        self.classify = classifier(middle + C1_WIDTH, config.width, classes)

        # A level's BAM acts on the backbone's output, and again where the decoder joins it in.
        widths = {"c1": c1, "c2": c2, "c4": c4, "c2_joined": middle, "c1_joined": middle + C1_WIDTH}
        self.bam = nn.ModuleDict({k: Bam(w) for k, w in widths.items() if k[:2] in config.bam})

    def forward(self, images: Tensor, boundary: bool = True) -> TranslabOutput:
        """Returns the logits of normalised B x 3 x H x W images, with the boundary's if asked."""
        c1, c2, c4 = self.backbone(images)
        needed = self.has_boundary and (boundary or len(self.bam) > 0)
        boundary_logits = self.boundary(c1, c4) if needed else None
        attention = None if boundary_logits is None else boundary_logits.sigmoid()

        def attend(name: str, features: Tensor) -> Tensor:
            return self.bam[name](features, attention) if name in self.bam else features

        x = self.aspp(attend("c4", c4))
        if self.config.fuse_c2:
            x = self.refine_c2(attend("c2_joined", _join(x, self.reduce_c2(attend("c2", c2)))))
        x = attend("c1_joined", _join(x, self.reduce_c1(attend("c1", c1))))
        return TranslabOutput(self.classify(x), boundary_logits)

    def score(self, images: Tensor, boundary: bool, full_size: bool) -> ScoreMaps:
        logits, edges = self(images, boundary)
        return ScoreMaps(resize(logits.float(), images.shape[2:]).softmax(dim=1), edges)

    def settle(self) -> None:
        fold_batch_norms(self)


def _join(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat((resize(coarse, fine.shape[2:]), fine), dim=1)
