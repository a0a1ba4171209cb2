"""Pretrained backbones from the Hugging Face hub: pinned, verified, and never waited for long."""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path

import huggingface_hub
import timm

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.terminal import announced
from lqdm_core.segmentation.models.network import require_backbone
from lqdm_core.segmentation.models.spec import HubPin

WEIGHTS = "model.safetensors"
TIMEOUT_S = 15.0  # for the hub to answer
# For model files that carry no pin of their own.
PINS = {
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": HubPin(
        revision="c04b5193082a8d5b0c4856c7937384a48136c5de",
        sha256="dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
    )
}


def fetch(backbone: str, pin: HubPin | None = None) -> tuple[Path, HubPin]:
    """Returns the weights' file and its pin. A cached copy is used without asking the network."""
    repository = _repository(backbone)
    pin = pin or PINS.get(repository)
    revision = pin.revision if pin else "main"
    cached = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS, revision=revision)
    path = Path(cached) if isinstance(cached, str) else _download(repository, revision)
    found = _sha256(path)
    if pin:
        expected = pin.sha256
    elif path.is_symlink():  # the cache names a file's content by the checksum that the hub gave
        expected = path.resolve().stem
    else:
        expected = found
    if found != expected:
        raise LqdmError(
            f"the backbone {path.resolve()} is damaged: it does not match its checksum. "
            "Delete it to download it anew"
        )
    return path, HubPin(revision=path.parent.name, sha256=found)


def _repository(backbone: str) -> str:
    require_backbone(backbone)
    try:
        repository = getattr(timm.get_pretrained_cfg(backbone), "hf_hub_id", None)
    except RuntimeError as error:
        raise LqdmError(f"backbone '{backbone}': {error}") from error
    if not repository:
        raise LqdmError(f"backbone '{backbone}' has no pretrained weights on the Hugging Face hub")
    return repository


def _download(repository: str, revision: str) -> Path:
    try:
        _require_answer(huggingface_hub.hf_hub_url(repository, WEIGHTS, revision=revision))
        with announced(f"downloading the backbone {repository}"):
            return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS, revision=revision))
    except Exception as error:
        raise LqdmError(
            f"the backbone {repository} is not in the cache and could not be downloaded from "
            f"huggingface.co ({type(error).__name__}). Run this once with a network, or, on a "
            "machine that has one, make a self-contained model file with "
            "`lqdm export --pictures PHOTOS --out model.safetensors` and use that"
        ) from error


def _require_answer(url: str) -> None:
    """Raises unless the hub answers soon. A download retries for minutes, and a lookup may hang."""
    answered = threading.Event()

    def ask() -> None:
        with suppress(Exception):
            huggingface_hub.get_hf_file_metadata(url, timeout=TIMEOUT_S)
            answered.set()

    asker = threading.Thread(target=ask, daemon=True)
    asker.start()
    asker.join(TIMEOUT_S)
    if not answered.is_set():
        raise TimeoutError if asker.is_alive() else ConnectionError


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
