"""Compiles the part of an OpenVINO graph that is asked for, and runs it."""

import os
import platform
from functools import lru_cache
from typing import Any

import numpy as np
import openvino

from lqdm_core.common.arrays import Array
from lqdm_core.segmentation.runtimes.devices import thread_count

OUTPUTS = ("positions", "features", "scores", "scores_and_boundary")
TOKEN_STEP = 32  # tokens are padded to a multiple of this, so that shapes share graphs
CORE = openvino.Core()


def picks_int8(precision: str) -> bool:
    """Returns whether to run in int8. "auto" does not on Arm, where it is not known to gain."""
    return precision == "int8" or (precision == "auto" and platform.machine() == "x86_64")


class Runner:
    """Computes those of a graph's OUTPUTS that are asked for, and no more.

    The ViT is fast only if its shape is fixed, and compiling takes a second. So an image with as
    many pixels as `usual` gets a graph of its own, and all others are padded to share a few.
    """

    def __init__(
        self, model: openvino.Model, usual: tuple[int, int], precision: str, threads: int = 0
    ) -> None:
        # OpenVINO by itself would take float16 on Arm, in which a ViT may overflow.
        needs = "FP16" if precision == "float16" else "BF16"
        precision = "float16" if precision == "float16" else "bfloat16"
        is_limited = "ONEDNN_MAX_CPU_ISA" in os.environ  # which the capabilities do not heed
        if is_limited or needs not in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            precision = "float32"
        self.precision = precision
        self._model = model
        self._pixels = usual[0] * usual[1]
        self._settings: dict[str, Any] = {
            "INFERENCE_PRECISION_HINT": precision.replace("float", "f"),
            "INFERENCE_NUM_THREADS": thread_count(threads),
            "ENABLE_CPU_PINNING": False,  # the rest of the robot shares these cores
        }
        self._compiled = lru_cache(8)(self._compile)
        self._positions = lru_cache(32)(self._resize_positions)

    def __call__(self, images: Array, *names: str) -> list[Array]:
        """Returns the named outputs, in float32, for normalised B x 3 x H x W images."""
        size = images.shape[2:]
        positions = self._positions(images.shape[2:])
        if size[0] * size[1] != self._pixels:
            spare = -positions.shape[1] % TOKEN_STEP
            size = (-1, -1)
            positions = np.pad(positions, ((0, 0), (0, spare), (0, 0)))
        request = self._compiled(names, size, positions.shape[1])
        results = [request.infer([image[None], positions]).values() for image in images]
        return [self._widened(np.concatenate(output)) for output in zip(*results, strict=True)]

    def _widened(self, output: Array) -> Array:
        """Returns it in float32. NumPy has no bfloat16, so OpenVINO hands that over as float16."""
        if output.dtype == np.float16 and self.precision == "bfloat16":
            return np.left_shift(output.view(np.uint16), 16, dtype=np.uint32).view(np.float32)
        return output.astype(np.float32, copy=False)

    def _resize_positions(self, size: tuple[int, int]) -> Array:
        return self._compiled(("positions",), (-1, -1), -1).infer(np.zeros((1, 3, *size), "f"))[0]

    def _compile(
        self, names: tuple[str, ...], size: tuple[int, int], tokens: int
    ) -> openvino.InferRequest:
        results = [self._model.get_results()[OUTPUTS.index(name)] for name in names]
        shapes = {0: [1, 3, *size]}
        if names != ("positions",):
            shapes[1] = [1, tokens, -1]
        part = openvino.Model(results, self._model.get_parameters()[: len(shapes)]).clone()
        part.reshape(shapes)
        if names == ("features", "scores"):
            # For a float32 output, OpenVINO would widen the steps before it, and so change scores.
            steps = openvino.preprocess.PrePostProcessor(part)
            narrow = getattr(openvino.Type, self._settings["INFERENCE_PRECISION_HINT"])
            steps.output(0).tensor().set_element_type(narrow)
            part = steps.build()
        # Kernels for every shape that it has met would be kept: 120 MB, which saves no time.
        uncached = {"CPU_RUNTIME_CACHE_CAPACITY": 0} if part.is_dynamic() else {}
        return CORE.compile_model(part, "CPU", self._settings | uncached).create_infer_request()
