"""Training checkpoints: they survive a kill, and say which model they hold."""

from pathlib import Path
from typing import Any

import torch

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.learning.train.assembly import Start
from lqdm_core.learning.train.recipe import Recipe
from lqdm_core.learning.train.training_loop import TrainingLoop
from lqdm_core.segmentation.models.model_file import as_stored, load_stored
from lqdm_core.segmentation.models.spec import ModelSpec

KEY = "lqdm_ros"
VERSION = 3  # which leaves out what only Lightning's trainer read
# Version 1 left the model to its recipe, in which "starter" meant this one.
FIRST_STARTER = {
    "architecture": {
        "name": "lqdm",
        "backbone": "vit_small_patch14_reg4_dinov2.lvd142m",
        "depth": 11,
        "dual_blocks": 2,
        "queries": 8,
        "upscale_width": 64,
        "masked_attention": False,
        "cross_attention_dropout": 0.1,
    },
    "class_names": ["background", "liquid"],
    "preprocessing": {"size": (224, 294)},
    "hub_blocks": 9,
    "credits": ["Fine-tuned from the starter of lqdm_ros 0.1.0, whose credits apply."],
}


def save(path: Path, loop: TrainingLoop, spec: ModelSpec, scores: dict[str, float]) -> None:
    weights = loop.network.state_dict().items()
    checkpoint = {
        KEY: {"version": VERSION, "spec": spec.model_dump_json(), "scores": scores},
        "global_step": loop.step,
        "state_dict": {f"network.{as_stored(name)}": value for name, value in weights},
        "optimizer_states": [loop.optimiser.state_dict()],
        "lr_schedulers": [loop.schedule.state_dict()],
        "MixedPrecision": loop.scaler.state_dict(),
    }
    with atomic_path(path) as scratch:
        torch.save(checkpoint, scratch)


def restore(path: Path, loop: TrainingLoop) -> dict[str, float]:
    """Carries on from the checkpoint, if there is one. Returns its validation scores."""
    if not path.exists():
        return {}
    checkpoint = _read(path)
    checkpoint["state_dict"].pop("loss.mask2former.empty_weight", None)  # version 1's
    weights = {k.removeprefix("network."): value for k, value in checkpoint["state_dict"].items()}
    load_stored(loop.network, weights, strict=True)
    loop.step = checkpoint["global_step"]
    loop.optimiser.load_state_dict(checkpoint["optimizer_states"][0])
    loop.schedule.load_state_dict(checkpoint["lr_schedulers"][0])
    if checkpoint.get("MixedPrecision"):
        loop.scaler.load_state_dict(checkpoint["MixedPrecision"])
    return checkpoint[KEY]["scores"]


def _read(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise LqdmError(f"the checkpoint {path} is damaged ({type(error).__name__})") from error
    if checkpoint.get(KEY, {}).get("version") not in range(1, VERSION + 1):
        raise LqdmError("the checkpoint is not of this version of lqdm_ros: upgrade to open it")
    return checkpoint


def resumed_model(path: Path, recipe: Recipe) -> Start | None:
    """Returns what to build for a checkpoint's weights, whatever has become of `init` since."""
    if not (recipe.init and path.exists()):
        return None
    about = _read(path)[KEY]
    if about["version"] > 1:
        return Start(ModelSpec.model_validate_json(about["spec"]), None)
    if recipe.init == "starter":
        return Start(ModelSpec.model_validate(FIRST_STARTER), None)
    return None
