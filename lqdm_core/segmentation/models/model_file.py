"""The model file: one safetensors file whose metadata describes it. Loading runs no pickle."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.segmentation.models import hub
from lqdm_core.segmentation.models.lqdm import Lqdm
from lqdm_core.segmentation.models.network import Network, Weights
from lqdm_core.segmentation.models.spec import (
    SECOND,
    ModelSpec,
    describe,
    model_path,
    names_of_look,
    open_model,
)
from lqdm_core.segmentation.models.translab import Translab
from lqdm_core.segmentation.models.trio import Trio


def build_network(spec: ModelSpec, weights: Weights = None) -> Network:
    architecture = spec.architecture
    classes = len(spec.class_names)
    if architecture.name == "trio":
        counts = {mask: len(names) for mask, names in spec.masks.items()}
        return Trio(architecture, counts, spec.kept_views, weights)
    if architecture.name == "lqdm":
        return Lqdm(architecture, classes, weights)
    return Translab(architecture, classes, weights)


def as_stored(name: str) -> str:
    """Returns a tensor's name in model files and checkpoints."""
    name = re.sub(r"^(heads|necks|kept)\.liquid\.", r"\1.own.", name)
    return name.replace(".probabilities", ".chances")


def load_stored(network: nn.Module, tensors: Mapping[str, Tensor], strict: bool) -> None:
    names = {as_stored(name): name for name in network.state_dict()}
    network.load_state_dict({names.get(k, k): value for k, value in tensors.items()}, strict)


def in_first_blocks(name: str, blocks: int) -> bool:
    """Returns whether a ViT's tensor belongs to its embedding or its first `blocks` blocks."""
    if blocks == 0 or not name.startswith("backbone.") or name.startswith("backbone.norm."):
        return False
    block = re.match(r"backbone\.blocks\.(\d+)\.", name)
    return block is None or int(block[1]) < blocks


def save_model(
    path: Path,
    spec: ModelSpec,
    network: Network,
    half: bool = False,
    second: Mapping[str, Tensor] | None = None,
) -> None:
    """Writes a model file: in float16 if `half`, and with any `second` look's tensors."""
    if bool(second) != bool(spec.second_look):
        raise ValueError("a second look's tensors go with its description, and only with that")
    tensors = stored_tensors(spec, network)
    tensors |= {SECOND + name: value for name, value in (second or {}).items()}
    tensors = {
        name: (value.half() if half and _is_matrix(value) else value).cpu().contiguous()
        for name, value in tensors.items()
    }
    with atomic_path(path) as scratch:
        save_file(tensors, scratch, {**describe(spec), "crc32": _checksum(tensors)})
        scratch.chmod(0o644)  # safetensors makes it private, and a robot's node is another user


def read_tensors(path: Path, look: int = 0) -> tuple[ModelSpec, dict[str, Tensor]]:
    """Returns the file's description and one look's tensors, once their checksum is proven."""
    with open_model(path, "pt") as (spec, file):
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _checksum(tensors) != metadata.get("crc32"):
        raise LqdmError(f"{path} is damaged: its weights do not match their checksum")
    return spec, {name: tensors[stored] for name, stored in names_of_look(tensors, look).items()}


def load_model(model: str | Path, look: int = 0) -> tuple[ModelSpec, Network]:
    """Returns the file's first look, or with a `look` of 1 its second."""
    path = model_path(model)
    spec, tensors = read_tensors(path, look)
    spec = spec.looks[look]
    with torch.device("meta"):  # so that a description's sizes cost nothing until they are proven
        check_tensors(tensors, stored_tensors(spec, build_network(spec)), path)
    weights = hub.fetch(spec.architecture.backbone, spec.hub_pin)[0] if spec.hub_blocks else None
    network = build_network(spec, weights)
    load_stored(network, tensors, strict=False)
    return spec, network.eval()


def _is_matrix(value: Tensor) -> bool:
    return value.ndim > 1 and value.is_floating_point()


def stored_tensors(spec: ModelSpec, network: Network) -> dict[str, Tensor]:
    """Returns what a file holds of the network: all that does not come from the hub."""
    tensors = network.state_dict().items()
    return {as_stored(k): value for k, value in tensors if not in_first_blocks(k, spec.hub_blocks)}


def check_tensors(found: Mapping[str, Tensor], expected: Mapping[str, Tensor], path: Path) -> None:
    problems = {
        "missing tensors": [name for name in expected if name not in found],
        "unexpected tensors": [name for name in found if name not in expected],
        "tensors of the wrong shape": [
            f"{name} {list(found[name].shape)} for {list(value.shape)}"
            for name, value in expected.items()
            if name in found and found[name].shape != value.shape
        ],
    }
    parts = [
        f"{kind}: {', '.join(names[:8])}" + (f" and {len(names) - 8} more" if names[8:] else "")
        for kind, names in problems.items()
        if names
    ]
    if parts:
        raise LqdmError(f"{path} does not fit its architecture; {'; '.join(parts)}")


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
