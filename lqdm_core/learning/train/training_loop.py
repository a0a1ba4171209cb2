"""The training loop, which recipes and `lqdm adapt` share. It needs nothing but torch."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from tqdm import tqdm

from lqdm_core.common.validation import Strict

Terms = dict[str, Tensor]  # of a loss, by name


class Optimiser(Strict):
    name: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-4
    backbone_lr: PositiveFloat | None = None  # None: the same as lr
    layer_decay: float = Field(1.0, gt=0, le=1)
    weight_decay: NonNegativeFloat = 0.05
    momentum: float = Field(0.9, ge=0, lt=1)
    clip_norm: PositiveFloat | None = None
    poly_power: NonNegativeFloat = 0.9
    # Fractions of the run.
    head_warmup: float = Field(0.06, ge=0, lt=0.5)
    backbone_warmup: float = Field(0.12, ge=0, lt=0.5)
    anneal: tuple[float, float] = (0.2, 0.9)


class TrainingLoop:
    """Trains those of the network's parameters that require a gradient."""

    def __init__(
        self, network: nn.Module, settings: Optimiser, steps: int, is_float16: bool = False
    ) -> None:
        self.network = network
        self.settings = settings
        self.steps = steps
        self.step = 0
        self.optimiser, self.schedule = make_optimiser(network, settings, steps)
        self.scaler = torch.amp.GradScaler(
            next(network.parameters()).device.type, enabled=is_float16
        )

    def run(
        self, loss: Callable[[Any], Terms], steps: Iterable[Sequence[Any]], quiet: bool = False
    ) -> Iterator[dict[str, float]]:
        """Yields the loss after each step, which is a few batches whose gradients add up."""
        with tqdm(steps, "training", self.steps, initial=self.step, disable=quiet or None) as bar:
            for batches in bar:
                self.optimiser.zero_grad()
                for count, batch in enumerate(batches, 1):
                    # Under DDP, processes need to share only the gradients' final sum.
                    unshared = getattr(loss, "no_sync", nullcontext)
                    with unshared() if count < len(batches) else nullcontext():
                        terms = loss(batch)
                        total = torch.stack(list(terms.values())).sum()
                        self.scaler.scale(total / len(batches)).backward()
                if self.settings.clip_norm:
                    self.scaler.unscale_(self.optimiser)
                    nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_norm)
                self.scaler.step(self.optimiser)
                self.scaler.update()
                self.schedule.step()
                self.step += 1
                bar.set_postfix(loss=total.item(), refresh=False)
                yield {name: value.item() for name, value in {"total": total, **terms}.items()}


def make_optimiser(
    network: nn.Module, settings: Optimiser, steps: int
) -> tuple[torch.optim.Optimizer, LambdaLR]:
    groups: dict[tuple[bool, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            in_backbone = name.startswith("backbone.")
            rate = settings.lr
            if in_backbone:
                depth = _blocks_above(network.get_submodule("backbone"), name)
                rate = (settings.backbone_lr or rate) * settings.layer_decay**depth
            groups.setdefault((in_backbone, rate), []).append(parameter)
    listed = [{"params": parameters, "lr": rate} for (_, rate), parameters in groups.items()]
    optimiser = (
        torch.optim.AdamW(listed, weight_decay=settings.weight_decay)
        if settings.name == "adamw"
        else torch.optim.SGD(listed, momentum=settings.momentum, weight_decay=settings.weight_decay)
    )
    factor = partial(_rate_factor, steps=steps, power=settings.poly_power)
    heads = partial(factor, start=0.0, warmup=settings.head_warmup)
    backbone = partial(factor, start=settings.head_warmup, warmup=settings.backbone_warmup)
    return optimiser, LambdaLR(optimiser, [backbone if inside else heads for inside, _ in groups])


def _rate_factor(step: int, steps: int, start: float, warmup: float, power: float) -> float:
    """Returns 0 until `start`, then a linear rise over `warmup`, then a polynomial decay."""
    if step < start * steps:
        return 0.0
    if step < (start + warmup) * steps:
        return min((step + 1 - start * steps) / (warmup * steps), 1.0)
    return max((1 - step / steps) / (1 - start - warmup), 0.0) ** power


def _blocks_above(backbone: Any, parameter: str) -> int:
    """Returns how many of a ViT's blocks come after the parameter."""
    if not hasattr(backbone, "_pos_embed") or parameter.startswith("backbone.norm."):
        return 0
    block = re.match(r"backbone\.blocks\.(\d+)\.", parameter)
    return len(backbone.blocks) - 1 - (int(block[1]) if block else 0)
