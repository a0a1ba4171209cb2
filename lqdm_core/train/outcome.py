"""The end of a run: its figures beside those that it began with, and its model file."""

import json
from pathlib import Path

import torch

from lqdm_core.errors import LqdmError
from lqdm_core.files import write_json
from lqdm_core.models.model_file import save_model
from lqdm_core.perception.torch_backend import TorchBackend
from lqdm_core.tables import table
from lqdm_core.train import keeping
from lqdm_core.train.assembly import Model
from lqdm_core.train.recipe import Recipe
from lqdm_core.train.samples import Samples
from lqdm_core.train.sets import MaskSets
from lqdm_core.train.validation import validate

BEFORE, REJECTED = "before.json", "rejected.safetensors"
HEADLINES = ("mean_iou", "hit_rate", "false_alarms", "phantom_glass")


def note_start(folder: Path, model: Model, val_sets: list[MaskSets], device: torch.device) -> None:
    pipeline = _pipeline(model, device)
    scores = _knowledge(model, pipeline)
    for _, figures, _ in validate(pipeline, val_sets):
        scores |= figures
    write_json(folder / BEFORE, scores)
    model.network.train()


def conclude(
    path: Path, recipe: Recipe, model: Model, samples: Samples, scores: dict[str, float]
) -> None:
    spec, network, _ = model
    before, after = {}, dict(scores)
    if path.with_name(BEFORE).exists():
        before = json.loads(path.with_name(BEFORE).read_bytes())
        after |= _knowledge(model, _pipeline(model, next(network.parameters()).device))
    rows = [
        [name, f"{before[name]:.3f}" if name in before else "-", f"{value:.3f}"]
        for name, value in after.items()
        if name.endswith(HEADLINES)
    ]
    if rows:
        print(table([["", "before", "after"], *rows]))
    spec.scores = scores
    for layer, count in recipe.keep_views.items():
        if spec.mask_for(layer) in samples.masks:
            keeping.keep_views(spec, network.eval(), samples, spec.mask_for(layer), count)
    lost = keeping.lost(before, after)
    save_model(path.with_name(REJECTED) if lost else path, spec, network, recipe.half_file)
    if lost:
        raise LqdmError(
            f"the model has gone blind: {'; '.join(lost)}. Add labelled photos of what it must "
            "still find, or, for dry photos alone, use `lqdm adapt`. To train it for another job, "
            f"set keep_knowledge=false. This result is kept as {path.with_name(REJECTED)}"
        )
    print(f"wrote {path}")


def _pipeline(model: Model, device: torch.device) -> TorchBackend:
    return TorchBackend(model.spec, model.network.eval().to(device))


def _knowledge(model: Model, pipeline: TorchBackend) -> dict[str, float]:
    return keeping.rendered_scores(pipeline) | keeping.kept_scores(model.spec, model.network)
