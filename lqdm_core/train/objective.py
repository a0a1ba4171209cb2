"""A recipe's loss on a batch, for any architecture."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.models.lqdm import DualBranch, Lqdm
from lqdm_core.models.spec import LIQUID
from lqdm_core.models.trio import Trio
from lqdm_core.train.assembly import Model
from lqdm_core.train.loop import Terms
from lqdm_core.train.losses import make_loss
from lqdm_core.train.recipe import Recipe
from lqdm_core.train.rehearsal import rehearsal_loss
from lqdm_core.train.samples import Batch


class Objective(nn.Module):
    def __init__(self, recipe: Recipe, model: Model, masks: set[str], dtype: torch.dtype) -> None:
        """`masks` are those that the recipe's sets label."""
        super().__init__()
        self.recipe, self.model, self.network, self.dtype = recipe, model, model.network, dtype
        self.losses = {mask: make_loss(recipe.loss, model.spec, mask) for mask in model.spec.masks}
        self.rehearsed = sorted(model.spec.kept_views.keys() & masks)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, self.dtype, self.dtype != torch.float32)

    def forward(self, batch: Batch) -> Terms:
        (inputs, targets), terms = batch, {}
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
        network, grid = self.network, self.model.grid
        if isinstance(network, Lqdm):
            return network.decode(features, grid, self.model.frozen_blocks)
        if isinstance(network, Trio):
            # Whole channels drop out, as neighbouring patches would stand in for each other.
            kept = F.dropout(torch.ones_like(features[:, :1]), network.config.dropout)
            return network.heads[mask](network.necks[mask](features * kept), grid)
        return network(features)

    def anneal(self, done: float) -> None:
        """`done` is a share of the run. A model that is already annealed stays so."""
        start, end = self.recipe.optimiser.anneal
        for part in self.network.modules():
            if isinstance(part, DualBranch):
                now = masking_probabilities(
                    (done - start) / max(end - start, 1e-9), len(part.masking)
                )
                part.masking.clamp_(max=part.masking.new_tensor(now))


def masking_probabilities(done: float, blocks: int, power: float = 0.9) -> list[float]:
    """As `done` goes from 0 to 1, masked attention fades out of one block after another."""
    return [min(max(1 - (done * blocks - block), 0.0), 1.0) ** power for block in range(blocks)]
