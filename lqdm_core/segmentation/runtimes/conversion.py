"""A trio network as an OpenVINO graph, for images of any size."""

import copy
import warnings
from collections.abc import Callable
from pathlib import Path

import openvino
import torch
from torch import Tensor

from lqdm_core.common.terminal import announced
from lqdm_core.segmentation.models.model_file import load_model
from lqdm_core.segmentation.models.spec import LIQUID
from lqdm_core.segmentation.models.trio import Trio, quantize
from lqdm_core.segmentation.runtimes.openvino_runner import Runner, picks_int8
from lqdm_core.segmentation.runtimes.torch_backend import with_boundary


def _convert(network: Trio, int8: bool, heads: bool) -> openvino.Model:
    """Returns the graph. The network is changed in place."""
    network.eval().requires_grad_(False).heads[LIQUID].settle()
    if int8:
        for block, ranges in zip(network.backbone.blocks, network.ranges, strict=True):
            quantize(block, ranges)

    def outputs(images: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
        """Returns OUTPUTS. Resizing the position table is slow, so that is an output to reuse."""
        grid = network.grid(images)
        features = network.trunk(images, positions)
        found = [network.embed.positions(network.backbone, grid), features]
        if heads:
            found.append(network.read(features, grid, boundary=False).scores)
        if heads and network.has_boundary:
            found.append(with_boundary(network.read(features, grid, boundary=True), True))
        return tuple(found)

    images = torch.zeros(1, 3, 2 * network.stride, 3 * network.stride)
    example = images, network.embed.positions(network.backbone, (3, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, at each check of a shape
        traced = torch.jit.trace(outputs, example, check_trace=False)
    shapes = [[1, 3, -1, -1], [1, -1, -1]]
    model = openvino.convert_model(traced, example_input=example, input=shapes)
    model.set_rt_info(network.stride, "stride")
    return model


def convert_file(path: Path, look: int, int8: bool) -> openvino.Model:
    """Returns the graph of one of the file's looks."""
    spec, network = load_model(path, look)
    assert isinstance(network, Trio)
    with announced(f"compiling {spec.architecture.backbone} for this CPU"):
        return _convert(network, int8, heads=True)


def compiled_trunk(network: Trio, size: tuple[int, int]) -> Callable[[Tensor], Tensor]:
    """Returns a stand-in for `network.trunk` that computes as this CPU does by default."""
    model = _convert(copy.deepcopy(network), picks_int8("auto"), heads=False)
    runner = Runner(model, size, "auto")
    return lambda images: torch.from_numpy(runner(images.numpy(), "features")[0])
