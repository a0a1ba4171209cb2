"""timm backbones, with pretrained weights from the Hugging Face hub."""

from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from lqdm_core.errors import LqdmError

WEIGHTS = "model.safetensors"


def create_backbone(name: str, pretrained: bool, **options: Any) -> Any:
    # timm also takes "hf-hub:" and "local-dir:" sources, which a model file must not choose.
    if ":" in name or not timm.is_model(name):
        raise LqdmError(f"timm {timm.__version__} has no backbone named '{name}'")
    weights = _hub_weights(name) if pretrained else None
    if weights:
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except SafetensorError as error:
        raise LqdmError(f"{weights} is damaged ({error}): delete it to download it anew") from error
    except (TypeError, AssertionError, RuntimeError) as error:
        raise LqdmError(f"backbone '{name}' does not suit this architecture: {error}") from error


def _hub_weights(name: str) -> Path:
    """The cached copy if there is one: a robot must start without waiting on a network."""
    try:
        repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    except RuntimeError as error:
        raise LqdmError(f"backbone '{name}': {error}") from error
    if not repository:
        raise LqdmError(f"backbone '{name}' has no pretrained weights on the Hugging Face hub")
    cached = try_to_load_from_cache(repository, WEIGHTS)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, WEIGHTS))
    except Exception as error:
        raise LqdmError(
            f"the backbone {repository} is not in the cache and could not be downloaded from "
            f"huggingface.co ({type(error).__name__}). Run this once with a network, or, on a "
            "machine that has one, make a self-contained model file with "
            "`lqdm export --pictures PHOTOS --out model.safetensors` and use that"
        ) from error
