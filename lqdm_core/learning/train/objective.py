"""A recipe's loss on a batch, for any architecture.

A trio model also rehearses the views that it carries, so that it learns without forgetting.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.common.limits import FALSE_ALARM_SHARE, HIT_SHARE
from lqdm_core.learning.train.assembly import Model
from lqdm_core.learning.train.losses import balanced_entropy, make_loss, marked_share
from lqdm_core.learning.train.recipe import Recipe
from lqdm_core.learning.train.samples import Batch
from lqdm_core.learning.train.training_loop import Terms
from lqdm_core.segmentation.models.lqdm import DualBranch, Lqdm
from lqdm_core.segmentation.models.network import Grid
from lqdm_core.segmentation.models.spec import LIQUID, Marking
from lqdm_core.segmentation.models.trio import KeptViews, Trio
from lqdm_core.segmentation.runtimes.marking import marks

REHEARSAL_WEIGHT = 10.0
HELD_BACK = 5  # every fifth view is never rehearsed, so that it can show forgetting


def probabilities(network: Trio, mask: str, inputs: Tensor, grid: Grid) -> Tensor:
    """Returns B x h x w probabilities of a mark, for a head's B x patches x width inputs."""
    if mask == LIQUID:
        scores = network.heads[mask](inputs, grid, lean=True, boundary=False).score_maps().scores
    else:
        scores = network.heads[mask](inputs, grid).float().softmax(dim=1)
    return marked_share(scores)


@torch.no_grad()
def keep_views(network: Trio, mask: str, inputs: Tensor, grid: Grid) -> None:
    network.kept[mask] = KeptViews(len(inputs), *grid, inputs.shape[2]).to(inputs.device)
    kept = network.kept[mask]
    kept.step.copy_(inputs.abs().amax((0, 1)).clamp(min=1e-6) / 127)
    kept.levels.copy_((inputs / kept.step).round())
    for view in range(len(inputs)):
        kept.probabilities[view] = (255 * _recall(network, mask, [view])[0]).round()


def rehearsal_loss(network: Trio, mask: str, count: int) -> Tensor:
    """Returns how far the head has moved on `count` random views."""
    known = network.kept[mask].probabilities
    views = [view for view in range(len(known)) if view % HELD_BACK != HELD_BACK - 1]
    views = [views[draw] for draw in torch.randint(len(views), (count,)).tolist()]
    return REHEARSAL_WEIGHT * balanced_entropy(_recall(network, mask, views), known[views] / 255)


@torch.no_grad()
def still_found(network: Trio, mask: str, rule: Marking) -> float:
    """Returns the share of held-back views in which the head still marks what it once did."""
    known = network.kept[mask].probabilities
    found = []
    for view in range(HELD_BACK - 1, len(known), HELD_BACK):
        before = marks(known[view].cpu().numpy() / 255, rule)
        if before.mean() > FALSE_ALARM_SHARE:
            now = marks(_recall(network, mask, [view])[0].cpu().numpy(), rule)
            found.append(now[before].mean() >= 2 * HIT_SHARE)
    return float(sum(found) / len(found)) if found else 1.0


def _recall(network: Trio, mask: str, views: list[int]) -> Tensor:
    kept = network.kept[mask]
    got = probabilities(network, mask, kept.levels[views] * kept.step, kept.grid)
    return F.adaptive_avg_pool2d(got, kept.probabilities.shape[1:])


class Objective(nn.Module):
    def __init__(self, recipe: Recipe, model: Model, masks: set[str], dtype: torch.dtype) -> None:
        """Takes as `masks` those that the recipe's sets label."""
        super().__init__()
        self.recipe = recipe
        self.model = model
        self.network = model.network
        self.dtype = dtype
        self.losses = {mask: make_loss(recipe.loss, model.spec, mask) for mask in model.spec.masks}
        self.rehearsed = sorted(model.spec.kept_views.keys() & masks)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, self.dtype, self.dtype != torch.float32)

    def forward(self, batch: Batch) -> Terms:
        inputs, targets = batch
        terms = {}
        with self.autocast():
            features = inputs.float() if self.recipe.data.cache else self.model.encode(inputs)
            for mask in self.rehearsed:
                assert isinstance(self.network, Trio)
                terms[f"rehearsal_{mask}"] = rehearsal_loss(self.network, mask, len(targets))
        for mask, loss in self.losses.items():
            if chosen := [row for row, labelled in enumerate(targets) if mask in labelled]:
                with self.autocast():
                    output = self._decode(mask, features[chosen])
                for name, value in loss(output, [targets[row][mask] for row in chosen]).items():
                    terms[name if mask == LIQUID else mask] = value * len(chosen) / len(targets)
        return terms

    def _decode(self, mask: str, features: Tensor) -> Any:
        network = self.network
        grid = self.model.grid
        if isinstance(network, Lqdm):
            return network.decode(features, grid, self.model.frozen_blocks)
        if isinstance(network, Trio):
            # Whole channels drop out, as neighbouring patches would stand in for each other.
            kept = F.dropout(torch.ones_like(features[:, :1]), network.config.dropout)
            return network.heads[mask](network.necks[mask](features * kept), grid)
        return network(features)

    def anneal(self, done: float) -> None:
        """Fades masked attention out by `done`, a share of the run. It never comes back."""
        start, end = self.recipe.optimiser.anneal
        for part in self.network.modules():
            if isinstance(part, DualBranch):
                progress = (done - start) / max(end - start, 1e-9)
                now = masking_probabilities(progress, len(part.masking))
                part.masking.clamp_(max=part.masking.new_tensor(now))


def masking_probabilities(done: float, blocks: int, power: float = 0.9) -> list[float]:
    """Returns each block's probability. From `done` 0 to 1, they fall to 0 one after another."""
    return [min(max(1 - (done * blocks - block), 0.0), 1.0) ** power for block in range(blocks)]
