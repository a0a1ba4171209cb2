"""Equation 2 of each paper."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss
from transformers import Mask2FormerConfig
from transformers.models.mask2former.modeling_mask2former import Mask2FormerLoss

from lqdm_core.arrays import Array
from lqdm_core.data.boundaries import segment_boundary
from lqdm_core.limits import UNLABELLED
from lqdm_core.models.lqdm import LqdmOutput
from lqdm_core.models.translab import TranslabOutput, resize
from lqdm_core.train.recipe import Loss


class Target(NamedTuple):
    labels: Tensor  # H x W uint8
    classes: Tensor  # the S classes that are there
    boundaries: Tensor  # S x H x W bool


def make_target(labels: Array, thickness: float) -> Target:
    classes = np.flatnonzero(np.bincount(labels.ravel(), minlength=256)[:UNLABELLED])
    boundaries = np.zeros((len(classes), *labels.shape), bool)
    for row, class_id in enumerate(classes.tolist() if len(classes) > 1 else []):
        boundaries[row] = segment_boundary(labels, class_id, thickness)
    return Target(*map(torch.from_numpy, (labels, classes, boundaries)))


def boundary_loss(kind: str, logits: Tensor, truth: Tensor) -> Tensor:
    if kind == "bce":
        return F.binary_cross_entropy_with_logits(logits, truth)
    if kind == "focal":
        return sigmoid_focal_loss(logits, truth, reduction="mean")
    chance, truth = logits.sigmoid().flatten(1), truth.flatten(1)
    overlap, squares = (chance * truth).sum(1), (chance**2 + truth**2).sum(1)
    return (1 - (2 * overlap + 1) / (squares + 1)).mean()  # TransLab's Equation 3


class LqdmLoss(nn.Module):
    """L = L_m + omega L_b. L_m is Mask2Former's loss, summed over every prediction."""

    def __init__(self, settings: Loss, classes: int, queries: int, size: tuple[int, int]) -> None:
        super().__init__()
        # L_b is a mean over all queries, few of which draw anything. The paper has 200 for 100.
        self.omega = 2.0 * queries if settings.boundary_weight is None else settings.boundary_weight
        self.kind = settings.boundary_loss or "bce"
        self.thickness = settings.boundary_thickness or 0.01 * math.hypot(*size)
        self.weights = {"loss_mask": 5.0, "loss_dice": 5.0, "loss_cross_entropy": 2.0}
        config = Mask2FormerConfig()  # its defaults are the paper's matching and loss weights
        config.num_labels, config.train_num_points = classes, settings.points
        self.mask2former = Mask2FormerLoss(config, self.weights)

    def forward(self, output: LqdmOutput, targets: list[Target]) -> dict[str, Tensor]:
        classes = [target.classes for target in targets]
        masks = [(t.labels == t.classes[:, None, None]).float() for t in targets]
        segments = max(sum(map(len, classes)), 1)
        terms = {"mask": output.predictions[-1].mask_logits.new_zeros((), dtype=torch.float32)}
        for prediction in output.predictions:
            class_logits, mask_logits = (logits.float() for logits in prediction)
            matches = self.mask2former.matcher(mask_logits, class_logits, masks, classes)
            parts = self.mask2former.loss_labels(class_logits, classes, matches)
            if any(map(len, classes)):
                parts |= self.mask2former.loss_masks(mask_logits, masks, matches, segments)
            terms["mask"] += sum(self.weights[name] * value for name, value in parts.items())
        if output.boundary_logits is not None:
            # A query draws the boundary of the segment that it matched, and otherwise nothing.
            logits = output.boundary_logits.float()
            truth = torch.zeros_like(logits)
            for image, (queries, matched) in enumerate(matches):
                if len(matched):
                    bands = targets[image].boundaries[matched].float()
                    truth[image, queries] = F.interpolate(
                        bands[None], truth.shape[2:], mode="area"
                    )[0]
            terms["boundary"] = self.omega * boundary_loss(self.kind, logits, truth)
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
            terms["boundary"] = self.weight * boundary_loss(self.kind, edges, truth)
        return terms
