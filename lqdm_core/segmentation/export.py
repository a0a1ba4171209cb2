"""Self-contained model files and ONNX, each checked against its source before it is kept."""

import logging
import warnings
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.files import atomic_path
from lqdm_core.segmentation.models.model_file import load_model, save_model, stored_tensors
from lqdm_core.segmentation.models.network import Network
from lqdm_core.segmentation.models.spec import ModelSpec, describe
from lqdm_core.segmentation.runtimes.backend import make_plan
from lqdm_core.segmentation.runtimes.torch_backend import FeaturesAndScoreNet, ScoreNet, simplify
from lqdm_core.segmentation.segmenter import Segmenter

# An export is refused unless each mask agrees this well with its source's.
MIN_EQUAL = 0.99
MIN_IOU = 0.97
MIN_JUDGED_SHARE = 0.0005  # of the pixels: a mask that marks fewer has no IoU to speak of


class Agreement(NamedTuple):
    images: int
    equal: float  # the share of pixels with the same label
    iou: float  # over the pixels that either calls anything but background


def export_model(
    model: str | Path,
    out: Path,
    images: Iterable[Array],
    frame_size: tuple[int, int] = (640, 480),
    device: str = "auto",
    half: bool = False,
) -> Agreement:
    """Writes the model to `out`, and returns how well that agrees with its source on `images`.

    `frame_size` (width, height) is the camera's, and fixes the shape of an ONNX graph.
    """
    suffix = out.suffix.lower()
    if suffix not in (".safetensors", ".onnx"):
        raise LqdmError(f"{out} must end in .safetensors or .onnx")
    if half and suffix == ".onnx":
        raise LqdmError("--half is for .safetensors files")
    spec, network = load_model(model)
    networks = [network]
    if spec.second_look:
        networks.append(load_model(model, look=1)[1])
    for look in spec.looks:
        look.hub_blocks = 0
        look.hub_pin = None
    with atomic_path(out) as scratch:
        if suffix == ".onnx":
            if spec.preprocessing.protocol == "frame":  # compare like with like
                images = (cv2.resize(p, frame_size, interpolation=cv2.INTER_AREA) for p in images)
            _write_onnx(scratch, spec, networks, frame_size)
        else:
            second = stored_tensors(spec.looks[1], networks[1]) if spec.second_look else None
            save_model(scratch, spec, network, half, second)
        del network, networks
        source = Segmenter.load(model, "cpu", "float32")
        return require_agreement(source, Segmenter.load(scratch, device, "float32"), images)


def require_agreement(source: Segmenter, copy: Segmenter, images: Iterable[Array]) -> Agreement:
    """Returns the agreement of the mask that agrees least, or raises if that is too little."""
    count = 0
    totals = np.zeros((len(source.spec.masks), 4))
    for image in images:
        from_source = source(image)
        from_copy = copy(image)
        for row, mask in zip(totals, source.spec.masks, strict=True):
            expected = from_source.of(mask).labels
            got = from_copy.of(mask).labels
            same = expected == got
            marked = (expected | got) > 0
            row += same.sum(), same.size, (same & marked).sum(), marked.sum()
        count += 1
    equal, pixels, both, either = totals.T
    if not either.any():
        raise LqdmError(
            f"the model finds nothing in these {count} images, so they cannot show that the "
            "export works: give images of what it should find"
        )
    # The mask that marks most is judged, however little that is.
    judged = either >= min(MIN_JUDGED_SHARE * pixels[0], either.max())
    agreement = Agreement(count, min(equal / pixels), min(both[judged] / either[judged]))
    if agreement.equal < MIN_EQUAL or agreement.iou < MIN_IOU:
        raise LqdmError(
            f"export refused: {agreement.equal:.2%} equal labels and IoU {agreement.iou:.3f} with "
            f"its source, where {MIN_EQUAL:.0%} and {MIN_IOU} are needed. Nothing was written"
        )
    return agreement


def _write_onnx(
    path: Path, spec: ModelSpec, networks: list[Network], frame_size: tuple[int, int]
) -> None:
    """Writes one graph, in which any second look has an input and an output of its own."""
    import onnx

    for look, network in zip(spec.looks, networks, strict=True):
        if look.preprocessing.protocol == "frame":
            size = make_plan(look.preprocessing, network.stride, *frame_size[::-1]).size
            look.preprocessing.protocol = "fixed"
            look.preprocessing.size = size
    proto = _as_onnx(spec, networks[0])
    if spec.second_look:
        has_kinds = spec.second_look.kinds is not None
        second = _as_onnx(spec.second_look.model, networks[1], with_features=has_kinds)
        proto = onnx.compose.merge_models(proto, second, io_map=[], prefix2="second_")
    onnx.helper.set_model_props(proto, describe(spec))
    onnx.save(proto, path)


@torch.no_grad()
def _as_onnx(spec: ModelSpec, network: Network, with_features: bool = False) -> Any:
    import onnx

    net_type = FeaturesAndScoreNet if with_features else ScoreNet
    net = net_type(simplify(network), spec).eval()
    outputs = ["features", "scores"] if with_features else ["scores"]
    example = torch.zeros(1, 3, *spec.preprocessing.size)
    net(example)  # the position table is then a constant
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")
        file = str(Path(folder, "look.onnx"))
        # By this torch's own default exporter: the newer one fails on torch 2.4.
        torch.onnx.export(
            net, (example,), file, input_names=["rgb"], output_names=outputs, verbose=False
        )
        proto = onnx.load(file)
    for node in proto.graph.node:  # stack traces, with the exporting machine's paths
        del node.metadata_props[:]
    return proto
