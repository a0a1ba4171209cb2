"""The public way to run a model."""

from pathlib import Path

import numpy as np
import torch

from lqdm_core.arrays import Array
from lqdm_core.models.model_file import load_model, model_path
from lqdm_core.models.spec import ModelSpec
from lqdm_core.perception.devices import pick_device
from lqdm_core.perception.pipeline import Pipeline, Segmentation
from lqdm_core.perception.torch_backend import Precision, TorchBackend, choose_dtype

__all__ = ["Segmentation", "Segmenter"]


class Segmenter:
    """Labels the pixels of RGB pictures. Use one from one thread at a time."""

    def __init__(self, pipeline: Pipeline, runs_on: str) -> None:
        self.pipeline = pipeline
        self.runs_on = runs_on  # for people: the device and the precision

    @classmethod
    def load(
        cls, model: str | Path = "starter", device: str = "auto", precision: Precision = "auto"
    ) -> "Segmenter":
        """`model` is "starter", or the path of a .safetensors or .onnx model file."""
        path = model_path(model)
        if path.suffix.lower() == ".onnx":
            from lqdm_core.perception.onnx_backend import OnnxBackend

            onnx = OnnxBackend(path, device, precision)
            return cls(Pipeline(onnx.spec, onnx, 1, torch.device("cpu"), False), onnx.provider)
        target = pick_device(device)
        spec, network = load_model(path)
        dtype = choose_dtype(precision, spec, network, target)
        backend = TorchBackend(spec, network, target, dtype)
        pipeline = Pipeline(spec, backend, network.stride, target, network.has_boundary)
        return cls(pipeline, f"{target}, {str(dtype).removeprefix('torch.')}")

    @property
    def spec(self) -> ModelSpec:
        return self.pipeline.spec

    @property
    def is_onnx(self) -> bool:
        return not isinstance(self.pipeline.backend, TorchBackend)

    @property
    def class_names(self) -> list[str]:
        return list(self.spec.class_names)

    def classes_of(self, layer: str) -> list[str]:
        """Those of the head named `layer`, or else the model's own."""
        return list(self.spec.masks[self.spec.mask_for(layer)])

    def __call__(self, rgb: Array, boundary: bool = False) -> Segmentation:
        """`rgb` is H x W x 3 uint8, of any size. `boundary` adds the model's boundary map."""
        return self.pipeline(rgb, boundary)

    def warm_up(self, width: int = 640, height: int = 480) -> None:
        """Pay now for what the first frames of this shape would pay for."""
        for _ in range(2):
            self(np.full((height, width, 3), 128, np.uint8))
