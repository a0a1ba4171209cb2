"""Training checkpoints: they survive a kill, and say which model they hold."""

from pathlib import Path
from typing import Any

import lightning
import torch

from lqdm_core.errors import LqdmError
from lqdm_core.files import atomic_path
from lqdm_core.models.spec import ModelSpec
from lqdm_core.train.assembly import Start
from lqdm_core.train.recipe import Recipe

KEY, VERSION = "lqdm_ros", 2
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


class AtomicCheckpointIO(lightning.pytorch.plugins.TorchCheckpointIO):
    """Writes beside the checkpoint and renames, so a kill leaves the old one whole."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with atomic_path(Path(path)) as scratch:
            torch.save(checkpoint, scratch)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise LqdmError(f"the checkpoint {path} is damaged ({type(error).__name__})") from error
        if checkpoint.get(KEY, {}).get("version") not in range(1, VERSION + 1):
            raise LqdmError("the checkpoint is not of this version of lqdm_ros: upgrade to open it")
        checkpoint["state_dict"].pop("loss.mask2former.empty_weight", None)  # version 1's
        return checkpoint


def describe(checkpoint: dict[str, Any], spec: ModelSpec, scores: dict[str, float]) -> None:
    checkpoint[KEY] = {"version": VERSION, "spec": spec.model_dump_json(), "scores": scores}


def resumed_model(path: Path, recipe: Recipe) -> Start | None:
    """What to build for a checkpoint's weights, whatever has become of `init` since."""
    if not (recipe.init and path.exists()):
        return None
    about = AtomicCheckpointIO().load_checkpoint(path)[KEY]
    if about["version"] > 1:
        return Start(ModelSpec.model_validate_json(about["spec"]), None)
    if recipe.init == "starter":
        return Start(ModelSpec.model_validate(FIRST_STARTER), None)
    return None
