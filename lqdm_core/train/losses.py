"""Equation 2 of each paper, and the heads' loss. Unlabelled pixels teach nothing."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from lqdm_core.arrays import Array
from lqdm_core.data.boundaries import segment_boundary
from lqdm_core.limits import UNLABELLED
from lqdm_core.models.lqdm import LqdmOutput
from lqdm_core.models.spec import LIQUID, DualBranchSettings, ModelSpec
from lqdm_core.models.translab import TranslabOutput, resize
from lqdm_core.train.recipe import Loss
from lqdm_core.train.set_loss import set_loss


class Target(NamedTuple):
    labels: Tensor  # H x W uint8
    classes: Tensor  # the S classes that are there
    boundaries: Tensor  # S x H x W bool


def make_target(labels: Array, thickness: float) -> Target:
    """A `thickness` of 0 draws no boundaries."""
    classes = np.flatnonzero(np.bincount(labels.ravel(), minlength=256)[:UNLABELLED])
    boundaries = np.zeros((len(classes), *labels.shape), bool)
    for row, class_id in enumerate(classes.tolist() if len(classes) > 1 and thickness else []):
        boundaries[row] = segment_boundary(labels, class_id, thickness)
    return Target(*map(torch.from_numpy, (labels, classes, boundaries)))


def shrink(maps: Tensor, like: Tensor) -> Tensor:
    """N x H x W maps, averaged down to the size of `like`."""
    return F.interpolate(maps[None].float(), like.shape[-2:], mode="area")[0]


def boundary_loss(kind: str, logits: Tensor, truth: Tensor, known: Tensor | float = 1.0) -> Tensor:
    if kind == "bce":
        return (known * F.binary_cross_entropy_with_logits(logits, truth, reduction="none")).mean()
    if kind == "focal":
        return (known * sigmoid_focal_loss(logits, truth)).mean()
    probability, truth = (known * logits.sigmoid()).flatten(1), (known * truth).flatten(1)
    overlap, squares = (probability * truth).sum(1), (probability**2 + truth**2).sum(1)
    return (1 - (2 * overlap + 1) / (squares + 1)).mean()  # TransLab's Equation 3


def marked_share(scores: Tensor) -> Tensor:
    """B x C x h x w scores to the probability of anything but background."""
    return scores[:, 1:].sum(dim=1) / (scores.sum(dim=1) + 1e-9)


def balanced_entropy(got: Tensor, wanted: Tensor, known: Tensor | float = 1.0) -> Tensor:
    """Of B x h x w probabilities, where a small mark weighs nearly as much as a large."""
    got, wanted = got.float().clamp(1e-5, 1 - 1e-5), wanted.float()
    errors = known * -(wanted * got.log() + (1 - wanted) * (-got).log1p())
    marked = known * torch.maximum(wanted, got.detach())
    at_marks = (errors * marked).sum((1, 2)) / (marked.sum((1, 2)) + 0.01 * marked[0].numel())
    return errors.mean() + at_marks.mean()


class LqdmLoss(nn.Module):
    """L = L_m + omega L_b. L_m is Mask2Former's loss, summed over every prediction."""

    def __init__(self, settings: Loss, queries: int, size: tuple[int, int]) -> None:
        super().__init__()
        # L_b is a mean over all queries, few of which draw anything. The paper has 200 for 100.
        self.omega = 2.0 * queries if settings.boundary_weight is None else settings.boundary_weight
        self.kind = settings.boundary_loss or "bce"
        self.thickness = settings.boundary_thickness or 0.01 * math.hypot(*size)
        self.points, self.mark_weight = settings.points, settings.mark_weight

    def forward(self, output: LqdmOutput, targets: list[Target]) -> dict[str, Tensor]:
        labels, classes = [t.labels for t in targets], [t.classes for t in targets]
        results = [set_loss(each, labels, classes, self.points) for each in output.predictions]
        terms = {"mask": torch.stack([loss for loss, _ in results]).sum()}
        if self.mark_weight:
            got, ids = marked_share(output.score_maps().scores), torch.stack(labels)
            wanted, known = shrink(ids > 0, got), shrink(ids == UNLABELLED, got) == 0
            terms["marks"] = self.mark_weight * balanced_entropy(got, wanted, known)
        if output.boundary_logits is not None:
            # A query draws the boundary of the segment that it matched, and otherwise nothing.
            logits = output.boundary_logits.float()
            truth = torch.zeros_like(logits)
            for image, (queries, matched) in enumerate(results[-1][1]):
                if len(matched):
                    truth[image, queries] = shrink(targets[image].boundaries[matched], logits)
            known = shrink(torch.stack(labels) != UNLABELLED, logits)[:, None] == 1
            terms["boundary"] = self.omega * boundary_loss(self.kind, logits, truth, known)
        return terms


class TranslabLoss(nn.Module):
    """L = L_s + lambda L_b."""

    def __init__(self, settings: Loss) -> None:
        super().__init__()
        self.weight = 5.0 if settings.boundary_weight is None else settings.boundary_weight
        self.kind = settings.boundary_loss or "dice"
        self.thickness = settings.boundary_thickness or 8.0

    def forward(self, output: TranslabOutput, targets: list[Target]) -> dict[str, Tensor]:
        labels = torch.stack([target.labels for target in targets]).long()
        logits = resize(output.logits.float(), labels.shape[1:])
        summed = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
        terms = {"mask": summed / (labels != UNLABELLED).sum().clamp(min=1)}
        if output.boundary_logits is not None:
            truth = torch.stack([target.boundaries.any(dim=0) for target in targets]).float()
            edges = resize(output.boundary_logits.float(), labels.shape[1:])[:, 0]
            terms["boundary"] = self.weight * boundary_loss(
                self.kind, edges, truth, labels != UNLABELLED
            )
        return terms


class PixelLoss(nn.Module):
    """Cross-entropy against the share of each class under each logit."""

    thickness = 0.0

    def forward(self, logits: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        ids = torch.arange(logits.shape[1], device=logits.device)[:, None, None]
        shares = torch.stack([shrink(target.labels == ids, logits) for target in targets])
        summed = -(shares * logits.float().log_softmax(dim=1)).sum()
        return {"mask": 10 * summed / shares[:, 0].numel()}  # about as large as LQDM's


def make_loss(settings: Loss, spec: ModelSpec, mask: str) -> LqdmLoss | TranslabLoss | PixelLoss:
    if mask != LIQUID:
        return PixelLoss()
    if isinstance(spec.architecture, DualBranchSettings):
        return LqdmLoss(settings, spec.architecture.queries, spec.preprocessing.size)
    return TranslabLoss(settings)
