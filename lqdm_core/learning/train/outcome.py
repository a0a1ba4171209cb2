"""A run's figures beside those that it began with, and its model file if it still sees."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import write_json
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.terminal import table
from lqdm_core.learning.evaluation import score_photos
from lqdm_core.learning.metrics import CALLED
from lqdm_core.learning.train import objective
from lqdm_core.learning.train.assembly import MaskSets, Model
from lqdm_core.learning.train.recipe import Recipe
from lqdm_core.learning.train.samples import Samples
from lqdm_core.segmentation.models.model_file import save_model
from lqdm_core.segmentation.models.spec import LIQUID
from lqdm_core.segmentation.models.trio import Trio
from lqdm_core.segmentation.runtimes.torch_backend import TorchBackend
from lqdm_core.segmentation.segmenter import Segmenter
from lqdm_core.sim.materials import Assets
from lqdm_core.sim.synth import random_example

BEFORE = "before.json"
REJECTED = "rejected.safetensors"
HEADLINES = ("mean_iou", "hit_rate", "right_class", "false_alarms", "phantom_glass")
SCENES = 16  # that are rendered, to see what a model knows
MIN_KNOWN = 0.25  # a model knew what it began with this score on
MIN_LEFT = 0.5  # and has gone blind if less than this share of that score is left


def validate(
    model: Model, sets: list[MaskSets], fabric: Any = None, board: Any = None, step: int = 0
) -> dict[str, float]:
    """Returns the scores, by the robot's own protocol. Each process takes a share of the photos."""
    segmenter = Segmenter(TorchBackend(model.spec, model.network.eval()))
    figures: dict[str, float] = {}
    share = slice(fabric.global_rank, None, fabric.world_size) if fabric else slice(None)
    for found in sets:
        for mask, dataset in found.by_mask.items():
            name = f"{found.path.stem}_{dataset.split}" + ("" if mask == LIQUID else f"_{mask}")
            result = score_photos(segmenter, dataset, mask, model.spec.masks[mask], share)
            scores = result.groups["all"]
            if fabric:
                total = fabric.all_reduce(torch.tensor(scores.totals), reduce_op="sum")
                scores.totals[:] = total.cpu().numpy()
            figures |= {f"{name}/{key}": value for key, value in scores.summary().items()}
            if board:
                board.add_image(name, result.sheet(), step, dataformats="HWC")
    if board:
        for name, value in figures.items():
            board.add_scalar(name, value, step)
    model.network.train()
    return figures


def note_start(folder: Path, model: Model, val_sets: list[MaskSets]) -> None:
    write_json(folder / BEFORE, _knowledge(model) | validate(model, val_sets))


def conclude(
    path: Path, recipe: Recipe, model: Model, samples: Samples, scores: dict[str, float]
) -> None:
    """Prints the figures and writes the model, under another name if it has gone blind."""
    before = {}
    after = dict(scores)
    if path.with_name(BEFORE).exists():
        before = json.loads(path.with_name(BEFORE).read_bytes())
        after |= _knowledge(model)
    rows = [
        [name, f"{before[name]:.3f}" if name in before else "-", f"{value:.3f}"]
        for name, value in after.items()
        if name.endswith(HEADLINES) or CALLED in name
    ]
    if rows:
        print(table([["", "before", "after"], *rows]))
    model.spec.scores = scores
    for mask in samples.masks & recipe.keep_views.keys():
        _keep_views(model, samples, mask, recipe.keep_views[mask])  # type: ignore[index]
    lost = _lost_knowledge(before, after)
    out = path.with_name(REJECTED) if lost else path
    save_model(out, model.spec, model.network, recipe.half_file)
    if lost:
        raise LqdmError(
            f"the model has gone blind: {'; '.join(lost)}. Add labelled photos of what it must "
            "still find, or, for dry photos alone, use `lqdm adapt`. To train it for another job, "
            f"set keep_knowledge=false. This result is kept as {out}"
        )
    print(f"wrote {path}")


def _lost_knowledge(before: dict[str, float], after: dict[str, float]) -> list[str]:
    """Returns a phrase for each score that the model had, and has lost."""
    lost = []
    for name, old in before.items():
        was_known = name.endswith(("mean_iou", "hit_rate")) and old >= MIN_KNOWN
        if was_known and name in after and after[name] < MIN_LEFT * old:
            lost.append(f"{name} fell from {old:.2f} to {after[name]:.2f}")
    return lost


@torch.no_grad()
def _keep_views(model: Model, samples: Samples, mask: str, count: int) -> None:
    """Stores up to `count` of the views that the mask trained on."""
    network = model.network.eval()
    assert isinstance(network, Trio)
    keys = list(dict.fromkeys(map(tuple, samples.order.tolist())))
    keys = [key for key in keys if mask in samples.sets[key[0]].by_mask][:count]
    inputs = torch.cat([network.necks[mask](model.encode(samples.image(*key))) for key in keys])
    model.spec.kept_views[mask] = len(inputs), *model.grid
    objective.keep_views(network, mask, inputs, model.grid)


def _knowledge(model: Model) -> dict[str, float]:
    """Returns scores on rendered scenes and kept views. A lone mask may be for either hazard."""
    spec = model.spec
    network = model.network.eval()
    segment = TorchBackend(spec, network)
    ious: dict[str, list[float]] = {layer: [] for layer in (LIQUID, "glass", *spec.head_classes)}
    for seed in range(SCENES):
        rng = np.random.default_rng([11, seed])
        example = random_example(rng, Assets(), (320, 240), wet=seed % 3 > 0, glass=seed % 3 == 0)
        result = segment(example.picture)
        for layer, found in ious.items():
            truth = example.masks["masks" if layer == LIQUID else f"{layer}_masks"]
            is_labelled = truth != UNLABELLED
            there = is_labelled & (truth > 0)
            marked = is_labelled & (result.of(layer).labels > 0)
            if there.any():
                found.append((there & marked).sum() / (there | marked).sum())
    scores = {f"rendered_{layer}/mean_iou": float(np.mean(v or 0)) for layer, v in ious.items()}
    for mask in spec.kept_views:
        assert isinstance(network, Trio)
        scores[f"kept_{mask}/hit_rate"] = objective.still_found(network, mask, spec.rule(mask))
    return scores
