"""Equation 2 of each paper, and the heads' loss. Unlabelled pixels teach nothing."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.learning.data.augment import segment_boundary
from lqdm_core.learning.train.recipe import Loss
from lqdm_core.segmentation.models.lqdm import LqdmOutput, Prediction
from lqdm_core.segmentation.models.spec import LIQUID, DualBranchSettings, ModelSpec
from lqdm_core.segmentation.models.translab import TranslabOutput, resize

# Mask2Former's settings for its loss on a set of queries.
MASK_WEIGHT = 5.0
DICE_WEIGHT = 5.0
CLASS_WEIGHT = 2.0
NO_OBJECT_WEIGHT = 0.1
OVERSAMPLING = 3  # so many points are drawn for each one that is used
UNSURE_SHARE = 0.75  # of the points that are used: those where the query is least sure

Match = tuple[Tensor, Tensor]  # queries, and the segment of each


def set_loss(
    prediction: Prediction, labels: list[Tensor], classes: list[Tensor], points: int
) -> tuple[Tensor, list[Match]]:
    """Returns Mask2Former's loss at labelled pixels, and each image's matches.

    Per image, `labels` are H x W, and `classes` are those in them: one segment each.
    """
    class_logits, mask_logits = (logits.float() for logits in prediction)
    wanted = torch.full_like(class_logits[..., 0], class_logits.shape[2] - 1, dtype=torch.long)
    weights = torch.zeros_like(class_logits[..., 0])
    total = 0 * mask_logits.sum()  # NaN anywhere must reach the loss
    matches = []
    for image, (ids, present) in enumerate(zip(labels, classes, strict=True)):
        if not (len(present) and total.isfinite()):
            matches.append((present[:0], present[:0]))
            continue
        logits = mask_logits[image]
        known = (ids != UNLABELLED).flatten().nonzero()[:, 0]
        pixels = known[torch.randint(len(known), (points,), device=ids.device)]
        probabilities = class_logits[image].softmax(dim=-1)[:, present]
        queries, segments = _match(probabilities, *_sample(logits, ids, present, pixels[None]))
        matches.append((queries, segments))
        # A query that draws where nothing is labelled may be right.
        weights[image] = NO_OBJECT_WEIGHT * _labelled_share(logits, ids)
        wanted[image, queries] = present[segments]
        weights[image, queries] = 1.0
        total = total + _mask_loss(logits[queries], ids, present[segments], known, points)
    entropy = F.cross_entropy(class_logits.transpose(1, 2), wanted, reduction="none")
    class_loss = (weights * entropy).sum() / weights.sum().clamp(min=1)
    return total / max(sum(map(len, classes)), 1) + CLASS_WEIGHT * class_loss, matches


def _sample(logits: Tensor, ids: Tensor, classes: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each map's logits and each class's truth at `pixels`: one row, or one for each."""
    height, width = ids.shape
    x, y = (pixels % width + 0.5) / width, (pixels // width + 0.5) / height
    grid = (2 * torch.stack((x, y), dim=-1) - 1)[:, None]
    maps = logits.unflatten(0, (len(pixels), -1))
    sampled = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    return sampled.reshape(len(logits), -1), (ids.flatten()[pixels] == classes[:, None]).float()


@torch.no_grad()
def _match(probabilities: Tensor, logits: Tensor, truth: Tensor) -> Match:
    entropy = (F.softplus(logits).sum(1, keepdim=True) - logits @ truth.T) / truth.shape[1]
    marked = logits.sigmoid()
    dice = 1 - (2 * marked @ truth.T + 1) / (marked.sum(1, keepdim=True) + truth.sum(1) + 1)
    cost = MASK_WEIGHT * entropy + DICE_WEIGHT * dice - CLASS_WEIGHT * probabilities
    queries, segments = linear_sum_assignment(cost.nan_to_num().cpu())
    return torch.tensor(queries, device=cost.device), torch.tensor(segments, device=cost.device)


@torch.no_grad()
def _labelled_share(logits: Tensor, ids: Tensor) -> Tensor:
    known = F.interpolate((ids != UNLABELLED)[None, None].float(), logits.shape[1:])[0]
    marked = logits.sigmoid() + 1e-6
    return (marked * known).sum((1, 2)) / marked.sum((1, 2))


def _mask_loss(logits: Tensor, ids: Tensor, classes: Tensor, known: Tensor, points: int) -> Tensor:
    """Returns the loss summed over the matched queries, mostly where each is least sure."""
    with torch.no_grad():
        shape = (len(logits), OVERSAMPLING * points)
        unsure = int(UNSURE_SHARE * points)
        drawn = known[torch.randint(len(known), shape, device=ids.device)]
        drawn_logits, _ = _sample(logits, ids, classes, drawn)
        least_sure = drawn_logits.abs().topk(unsure, dim=1, largest=False, sorted=False).indices
        pixels = torch.cat((drawn.gather(1, least_sure), drawn[:, : points - unsure]), dim=1)
    sampled, truth = _sample(logits, ids, classes, pixels)
    entropy = F.binary_cross_entropy_with_logits(sampled, truth, reduction="none").mean(1)
    marked = sampled.sigmoid()
    dice = 1 - (2 * (marked * truth).sum(1) + 1) / (marked.sum(1) + truth.sum(1) + 1)
    return (MASK_WEIGHT * entropy + DICE_WEIGHT * dice).sum()


class Target(NamedTuple):
    labels: Tensor  # H x W uint8
    classes: Tensor  # the S classes that are there
    boundaries: Tensor  # S x H x W bool


def make_target(labels: Array, thickness: float) -> Target:
    """Returns the target for H x W labels. A `thickness` of 0 draws no boundaries."""
    classes = np.flatnonzero(np.bincount(labels.ravel(), minlength=256)[:UNLABELLED])
    boundaries = np.zeros((len(classes), *labels.shape), bool)
    if thickness and len(classes) > 1:
        for row, class_id in enumerate(classes.tolist()):
            boundaries[row] = segment_boundary(labels, class_id, thickness)
    return Target(*map(torch.from_numpy, (labels, classes, boundaries)))


def shrink(maps: Tensor, like: Tensor) -> Tensor:
    """Returns N x H x W maps, averaged down to the size of `like`."""
    return F.interpolate(maps[None].float(), like.shape[-2:], mode="area")[0]


def boundary_loss(kind: str, logits: Tensor, truth: Tensor, known: Tensor | float = 1.0) -> Tensor:
    if kind == "bce":
        return (known * F.binary_cross_entropy_with_logits(logits, truth, reduction="none")).mean()
    if kind == "focal":
        return (known * sigmoid_focal_loss(logits, truth)).mean()
    probability = (known * logits.sigmoid()).flatten(1)
    truth = (known * truth).flatten(1)
    overlap = (probability * truth).sum(1)
    squares = (probability**2 + truth**2).sum(1)
    return (1 - (2 * overlap + 1) / (squares + 1)).mean()  # TransLab's Equation 3


def marked_share(scores: Tensor) -> Tensor:
    """Returns the B x h x w probability of anything but background, for B x C x h x w scores."""
    return scores[:, 1:].sum(dim=1) / (scores.sum(dim=1) + 1e-9)


def balanced_entropy(got: Tensor, wanted: Tensor, known: Tensor | float = 1.0) -> Tensor:
    """Returns the loss of B x h x w probabilities. A small mark weighs nearly as a large one."""
    got = got.float().clamp(1e-5, 1 - 1e-5)
    wanted = wanted.float()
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
        self.points = settings.points
        self.mark_weight = settings.mark_weight

    def forward(self, output: LqdmOutput, targets: list[Target]) -> dict[str, Tensor]:
        labels = [t.labels for t in targets]
        classes = [t.classes for t in targets]
        results = [set_loss(each, labels, classes, self.points) for each in output.predictions]
        terms = {"mask": torch.stack([loss for loss, _ in results]).sum()}
        if self.mark_weight:
            got = marked_share(output.score_maps().scores)
            ids = torch.stack(labels)
            wanted = shrink(ids > 0, got)
            known = shrink(ids == UNLABELLED, got) == 0
            terms["marks"] = self.mark_weight * balanced_entropy(got, wanted, known)
        if output.boundary_logits is not None:
            # A query draws the boundary of the segment that it matched, and otherwise nothing.
            logits = output.boundary_logits.float()
            truth = torch.zeros_like(logits)
            _, last_matches = results[-1]
            for image, (queries, matched) in enumerate(last_matches):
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
