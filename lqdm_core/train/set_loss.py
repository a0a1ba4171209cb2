"""Mask2Former's loss on a set of queries, taken at labelled pixels only."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from lqdm_core.limits import UNLABELLED
from lqdm_core.models.lqdm import Prediction

MASK_WEIGHT, DICE_WEIGHT, CLASS_WEIGHT, NO_OBJECT_WEIGHT = 5.0, 5.0, 2.0, 0.1
OVERSAMPLING, UNSURE_SHARE = 3, 0.75
Match = tuple[Tensor, Tensor]  # queries, and the segment of each


def set_loss(
    prediction: Prediction, labels: list[Tensor], classes: list[Tensor], points: int
) -> tuple[Tensor, list[Match]]:
    """Per image, `labels` are H x W, and `classes` are those in them: one segment each."""
    class_logits, mask_logits = (logits.float() for logits in prediction)
    wanted = torch.full_like(class_logits[..., 0], class_logits.shape[2] - 1, dtype=torch.long)
    weights = torch.zeros_like(class_logits[..., 0])
    total, matches = 0 * mask_logits.sum(), []  # NaN anywhere must reach the loss
    for image, (ids, present) in enumerate(zip(labels, classes, strict=True)):
        if not (len(present) and total.isfinite()):
            matches.append((present[:0], present[:0]))
            continue
        logits, known = mask_logits[image], (ids != UNLABELLED).flatten().nonzero()[:, 0]
        pixels = known[torch.randint(len(known), (points,), device=ids.device)]
        probabilities = class_logits[image].softmax(dim=-1)[:, present]
        queries, segments = _match(probabilities, *_sample(logits, ids, present, pixels[None]))
        matches.append((queries, segments))
        # A query that draws where nothing is labelled may be right.
        weights[image] = NO_OBJECT_WEIGHT * _labelled_share(logits, ids)
        wanted[image, queries], weights[image, queries] = present[segments], 1.0
        total = total + _mask_loss(logits[queries], ids, present[segments], known, points)
    entropy = F.cross_entropy(class_logits.transpose(1, 2), wanted, reduction="none")
    class_loss = (weights * entropy).sum() / weights.sum().clamp(min=1)
    return total / max(sum(map(len, classes)), 1) + CLASS_WEIGHT * class_loss, matches


def _sample(logits: Tensor, ids: Tensor, classes: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's logits and each class's truth at `pixels`, with one row or one for each."""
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
    """Summed over the matched queries, mostly at the pixels that each is least sure of."""
    with torch.no_grad():
        shape, unsure = (len(logits), OVERSAMPLING * points), int(UNSURE_SHARE * points)
        drawn = known[torch.randint(len(known), shape, device=ids.device)]
        least = _sample(logits, ids, classes, drawn)[0].abs().topk(unsure, 1, False, False).indices
        pixels = torch.cat((drawn.gather(1, least), drawn[:, : points - unsure]), dim=1)
    sampled, truth = _sample(logits, ids, classes, pixels)
    entropy = F.binary_cross_entropy_with_logits(sampled, truth, reduction="none").mean(1)
    marked = sampled.sigmoid()
    dice = 1 - (2 * (marked * truth).sum(1) + 1) / (marked.sum(1) + truth.sum(1) + 1)
    return (MASK_WEIGHT * entropy + DICE_WEIGHT * dice).sum()
