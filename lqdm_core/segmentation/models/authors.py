"""Import of the checkpoints that the papers' authors publish."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.validation import explain
from lqdm_core.segmentation.models import spec as known
from lqdm_core.segmentation.models.model_file import build_network, check_tensors
from lqdm_core.segmentation.models.network import Network
from lqdm_core.segmentation.models.spec import (
    LqdmArchitecture,
    ModelSpec,
    Preprocessing,
    TranslabArchitecture,
)

LQDM_CREDIT = 'Weights: the authors of "Learning to Segment Liquids in Real-world Images".'
TRANSLAB_CREDIT = (
    'Weights: the authors of "Segmenting Transparent Objects in the Wild". '
    "They ask commercial users to contact them."
)
VIT_SIZES = {192: "tiny", 384: "small", 768: "base", 1024: "large", 1152: "so400m", 1536: "giant"}

# Our tensor names to theirs. Every rule that matches is applied, in order.
LQDM_NAMES = [
    (r"^backbone\.", "encoder.backbone."),
    (r"^masking$", "attn_mask_probs"),
    (r"^mask_queries$", "q.weight"),
    (r"^boundary_queries$", "q_boundary.weight"),
    (r"^boundary_attention\.(\d+)\.out\.", r"boundary_attention.\1.proj."),
    (r"^boundary_attention\.", "boundary_to_mask_attn."),
    (r"\.mask_norm\.", ".norm_q."),
    (r"\.boundary_norm\.", ".norm_kv."),
    (r"\.to_query\.", ".q_proj."),
    (r"\.to_key_value\.", ".kv_proj."),
    (r"^(upscale\.\d+)\.0\.", r"\1.conv1."),
    (r"^(upscale\.\d+)\.2\.", r"\1.conv2."),
    (r"^(upscale\.\d+)\.3\.", r"\1.norm."),
    (r"^", "network."),
]
_POINTWISE = r"(pooled|branches\.0|merge|reduce_c\d)"
_SEPARABLE = r"(branches\.[123]|fuse|classify\.[01]|refine_c2\.[01])"
TRANSLAB_NAMES = [
    (_POINTWISE + r"\.0\.", r"\1.conv."),
    (_POINTWISE + r"\.1\.", r"\1.bn."),
    (_SEPARABLE + r"\.0\.", r"\1.block.depthwise."),
    (_SEPARABLE + r"\.1\.", r"\1.block.bn_depth."),
    (_SEPARABLE + r"\.3\.", r"\1.block.pointwise."),
    (_SEPARABLE + r"\.4\.", r"\1.block.bn_point."),
    (r"^(?=aspp|reduce|refine|classify)", "head."),
    (r"^boundary\.", "head_b."),
    (r"^backbone\.", "encoder."),
    (r"^bam\.(c\d)_joined\.", r"head.fus_head_\1."),
    (r"^bam\.c1\.", "fus_head1."),
    (r"^bam\.c4\.", "fus_head2."),
    (r"^bam\.c2\.", "fus_head3."),
    (r"\.branches\.", ".aspp"),
    (r"\.pooled\.", ".image_pooling."),
    (r"\.merge\.", "."),
    (r"\.reduce_(c\d)\.", r".\1_block."),
    (r"\.refine_c2\.", ".block_c2."),
    (r"\.classify\.", ".block."),
    (r"\.fuse\.", ".conv1."),
    (r"\.squeeze\.", ".fc1."),
    (r"\.excite\.", ".fc2."),
]


def import_checkpoint(
    path: Path, class_names: list[str] | None = None, backbone: str | None = None
) -> tuple[ModelSpec, Network, list[str]]:
    """Returns the model, with its authors' inference protocol, and the tensors' names left over."""
    tensors = _read_tensors(path)
    try:
        if any(name.startswith("network.encoder.backbone.") for name in tensors):
            spec = _lqdm_spec(tensors, backbone)
            rules = LQDM_NAMES
        elif any(name.startswith(("head_b.", "fus_head1.")) for name in tensors):
            spec = _translab_spec(tensors, backbone)
            rules = TRANSLAB_NAMES
        else:
            raise LqdmError(f"{path} is neither an LQDM nor a TransLab checkpoint of the authors")
    except KeyError as error:
        raise LqdmError(f"{path}: missing tensors: {error.args[0]}") from error
    except ValidationError as error:
        raise LqdmError(f"{path}: {explain(error)}") from error
    except (ValueError, IndexError) as error:
        raise LqdmError(f"{path}: its tensors have shapes of no known model ({error})") from error
    if class_names:
        if len(class_names) != len(spec.class_names):
            raise LqdmError(f"{path} has {len(spec.class_names)} classes, counting background")
        spec.class_names = class_names

    network = build_network(spec)
    ours = network.state_dict()
    theirs = {name: _rename(name, rules) for name in ours}
    # Their loaders pass over what they do not know, so a file may hold a loss's state too.
    modules = {name.split(".")[0] for name in theirs.values()}
    outside = [name for name in tensors if name.split(".")[0] not in modules]
    tensors = {name: value for name, value in tensors.items() if name not in outside}
    check_tensors(tensors, {theirs[name]: value for name, value in ours.items()}, path)
    network.load_state_dict({name: tensors[theirs[name]] for name in ours})
    return spec, network.eval(), outside


def _read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise LqdmError(f"no checkpoint at {path}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise LqdmError(
            f"{path} was refused: it is not a checkpoint, or holds pickled code beside its weights"
        ) from error
    except Exception as error:  # a damaged file fails in whichever way its bytes lead
        raise LqdmError(f"{path} is truncated or is not a torch checkpoint") from error
    state = content.get("state_dict", content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise LqdmError(f"{path} holds no state dict")
    # What DDP and torch.compile add to names.
    return {re.sub(r"^module\.|_orig_mod\.", "", str(name)): value for name, value in state.items()}


def _rename(name: str, rules: list[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def _lqdm_spec(tensors: dict[str, Tensor], backbone: str | None) -> ModelSpec:
    """Returns the spec that the tensors' shapes imply, and takes the colour statistics out."""
    colour: dict[str, Any] = {
        name: tensors.pop(f"network.encoder.pixel_{name}").flatten().tolist()
        for name in ("mean", "std")
    }
    vit = "network.encoder.backbone."
    width, _, patch, _ = tensors[vit + "patch_embed.proj.weight"].shape
    side = round(tensors[vit + "pos_embed"].shape[1] ** 0.5) * patch

    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in tensors)

    if backbone is None:
        if width not in VIT_SIZES:
            raise LqdmError(f"no known ViT is {width} wide: name its timm model with --backbone")
        size = VIT_SIZES[width]
        if has(vit + "blocks.0.ls1"):
            backbone = f"vit_{size}_patch14{'_reg4' if has(vit + 'reg_token') else ''}_dinov2"
        else:
            plain = has(vit + "cls_token") and size != "so400m"
            backbone = f"vit_{size}_patch16_{'224' if plain else 'siglip_gap_512'}"
    steps = {name.split(".")[2] for name in tensors if name.startswith("network.upscale.")}
    architecture = LqdmArchitecture(
        backbone=backbone,
        patch_size=patch,
        position_size=side,
        dual_blocks=len(tensors["network.attn_mask_probs"]),
        queries=len(tensors["network.q.weight"]),
        upscale_steps=len(steps),
        boundary_branch=has("network.q_boundary") or has("network.boundary_to_mask_attn"),
        boundary_from_mask_branch=has("network.boundary_head"),
        cross_attention_dropout=0.0,
    )
    return ModelSpec(
        architecture=architecture,
        class_names=_names(len(tensors["network.class_head.weight"]) - 1),
        preprocessing=Preprocessing(protocol="windows", size=(side, side), **colour),
        credits=[LQDM_CREDIT],
    )


def _translab_spec(tensors: dict[str, Tensor], backbone: str | None) -> ModelSpec:
    for unused in ("encoder.fc.weight", "encoder.fc.bias"):
        tensors.pop(unused, None)
    deep = any(name.startswith("encoder.layer3.22.") for name in tensors)
    return ModelSpec(
        architecture=TranslabArchitecture(
            backbone=backbone or ("resnet101" if deep else "resnet50")
        ),
        class_names=_names(len(tensors["head.block.2.weight"])),
        preprocessing=Preprocessing(protocol="squeeze", size=(512, 512)),
        credits=[TRANSLAB_CREDIT],
    )


def _names(count: int) -> list[str]:
    lists = (known.LQDS_CLASSES, known.TRANS10K_CLASSES, known.ADE20K_CLASSES)
    return next((names for names in lists if len(names) == count), known.numbered_classes(count))
