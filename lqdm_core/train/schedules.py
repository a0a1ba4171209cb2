"""Learning rates, as functions of the fraction of the run that is done."""

from functools import partial

import torch
from torch.optim.lr_scheduler import LambdaLR

from lqdm_core.models.network import Network
from lqdm_core.train.recipe import Optimiser


def rate_factor(step: int, steps: int, start: float, warmup: float, power: float) -> float:
    """Zero until `start`, a linear rise over `warmup`, then polynomial decay."""
    if step < start * steps:
        return 0.0
    if step < (start + warmup) * steps:
        return min((step + 1 - start * steps) / (warmup * steps), 1.0)
    return max((1 - step / steps) / (1 - start - warmup), 0.0) ** power


def make_optimiser(
    network: Network, settings: Optimiser, steps: int
) -> tuple[torch.optim.Optimizer, LambdaLR]:
    groups: dict[tuple[bool, float], list[torch.nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            in_backbone = name.startswith("backbone.")
            rate = _backbone_rate(network, name, settings) if in_backbone else settings.lr
            groups.setdefault((in_backbone, rate), []).append(parameter)
    listed = [{"params": parameters, "lr": rate} for (_, rate), parameters in groups.items()]
    optimiser = (
        torch.optim.AdamW(listed, weight_decay=settings.weight_decay)
        if settings.name == "adamw"
        else torch.optim.SGD(listed, momentum=settings.momentum, weight_decay=settings.weight_decay)
    )
    factor = partial(rate_factor, steps=steps, power=settings.poly_power)
    heads = partial(factor, start=0.0, warmup=settings.head_warmup)
    backbone = partial(factor, start=settings.head_warmup, warmup=settings.backbone_warmup)
    return optimiser, LambdaLR(optimiser, [backbone if inside else heads for inside, _ in groups])


def _backbone_rate(network: Network, name: str, settings: Optimiser) -> float:
    return (settings.backbone_lr or settings.lr) * settings.layer_decay ** network.blocks_above(
        name
    )
