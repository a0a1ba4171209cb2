"""Fine-tuning that keeps what a model knew: views to rehearse, and a check that it still sees."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from lqdm_core.models.kept import KeptViews
from lqdm_core.models.network import Network
from lqdm_core.models.spec import OWN, ModelSpec
from lqdm_core.perception.marking import marks
from lqdm_core.perception.torch_backend import TorchBackend
from lqdm_core.sim.assets import Assets
from lqdm_core.sim.synth import random_example
from lqdm_core.train.samples import Samples

SCENES = 16
REHEARSAL_WEIGHT = 10.0
LEAST_KNOWN, LEAST_LEFT = 0.25, 0.5  # it knew what it scored this on, and must keep this share


def rehearsal_loss(network: Network, mask: str, count: int) -> Tensor:
    read = partial(network.chances, mask)
    return REHEARSAL_WEIGHT * network.kept[mask].rehearsal_loss(read, count)


@torch.no_grad()
def keep_views(spec: ModelSpec, network: Network, samples: Samples, mask: str, count: int) -> None:
    """Stores up to `count` of the views that the mask trained on."""
    keys = list(dict.fromkeys(map(tuple, samples.order.tolist())))
    keys = [key for key in keys if mask in samples.sets[key[0]].by_mask][:count]
    device = next(network.parameters()).device
    images = (samples.image(*key).to(device) for key in keys)
    codes = torch.cat([network.codes(mask, network.encode(image, 0)) for image in images])
    rows, columns = (side // network.stride for side in spec.preprocessing.size)
    spec.kept_views[mask] = len(codes), rows, columns
    network.kept[mask] = KeptViews(len(codes), rows, columns, codes.shape[2]).to(device)
    network.kept[mask].fill(codes, partial(network.chances, mask))


def rendered_scores(pipeline: TorchBackend) -> dict[str, float]:
    """The IoU of each mask on a few rendered scenes. A lone mask may be for either hazard."""
    heads = pipeline.spec.head_classes
    layers = ["liquid", "glass", *(["floor"] if heads else [])]
    totals = np.zeros((len(layers), 2))
    for seed in range(SCENES):
        rng = np.random.default_rng([11, seed])
        example = random_example(rng, Assets(), (320, 240), wet=seed % 3 > 0, glass=seed % 3 == 0)
        result = pipeline(example.picture)
        for row, layer in zip(totals, layers, strict=True):
            truth = example.masks["masks" if layer == "liquid" else f"{layer}_masks"]
            there, marked = (truth > 0) & (truth < 255), result.of(layer).labels > 0
            if there.any():
                row += (there & marked).sum() / (there | (marked & (truth < 255))).sum(), 1
    means = (totals[:, 0] / totals[:, 1].clip(min=1)).tolist()
    return {f"rendered_{name}/mean_iou": mean for name, mean in zip(layers, means, strict=True)}


def kept_scores(spec: ModelSpec, network: Network) -> dict[str, float]:
    return {
        f"kept_{'liquid' if mask == OWN else mask}/hit_rate": views.still_found(
            partial(network.chances, mask), partial(marks, rule=spec.rule(mask))
        )
        for mask, views in network.kept.items()
    }


def lost(before: dict[str, float], after: dict[str, float]) -> list[str]:
    """The figures that show a model has gone blind to something that it saw."""
    return [
        f"{name} fell from {old:.2f} to {after[name]:.2f}"
        for name, old in before.items()
        if name.endswith(("mean_iou", "hit_rate"))
        and old >= LEAST_KNOWN
        and after.get(name, old) < LEAST_LEFT * old
    ]
