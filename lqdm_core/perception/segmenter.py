"""The public way to run a model."""

from pathlib import Path

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.limits import check_image_size
from lqdm_core.models.description import model_path, open_model
from lqdm_core.perception.backend import Backend, Segmentation
from lqdm_core.perception.devices import Precision, check_precision, pick_device

__all__ = ["Segmentation", "Segmenter"]


class Segmenter:
    """Labels the pixels of RGB pictures. Use one from one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.spec, self.runs_on = backend, backend.spec, backend.runs_on

    @classmethod
    def load(
        cls,
        model: str | Path = "starter",
        device: str = "auto",
        precision: Precision = "auto",
        threads: int = 0,
    ) -> "Segmenter":
        """`model` is "starter", "starter_large", or the path of a .safetensors or .onnx model file.

        Each runtime is imported only if it is needed, since torch alone takes seconds to start.
        """
        path = model_path(model)
        check_precision(precision)
        if path.suffix.lower() == ".onnx":
            from lqdm_core.perception.onnx_backend import OnnxBackend

            return cls(OnnxBackend(path, device, precision, threads))
        device = pick_device(device)
        with open_model(path) as (spec, file):
            is_trio = spec.architecture.name == "trio" and "ranges" in file.keys()  # noqa: SIM118
            can_compile = is_trio and device == "cpu" and file.get_tensor("ranges").any()
        if can_compile and precision != "float32":
            from lqdm_core.perception.openvino_backend import OpenvinoBackend

            return cls(OpenvinoBackend(path, spec, precision, threads))
        if precision == "int8":
            raise LqdmError("precision 'int8' needs a trained trio model, on the CPU")
        from lqdm_core.perception.torch_backend import load_backend

        return cls(load_backend(path, device, precision, threads))

    @property
    def class_names(self) -> list[str]:
        return list(self.spec.class_names)

    def classes_of(self, layer: str) -> list[str]:
        """Those of the head named `layer`, or else the model's own."""
        return list(self.spec.masks[self.spec.mask_for(layer)])

    def __call__(self, rgb: Array, boundary: bool = False) -> Segmentation:
        """`rgb` is H x W x 3 uint8, of any size. `boundary` adds the model's boundary map."""
        if not (isinstance(rgb, np.ndarray) and rgb.dtype == np.uint8 and rgb.shape[2:] == (3,)):
            got = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
            raise LqdmError(f"expected an H x W x 3 uint8 RGB array, got {got}")
        check_image_size(rgb.shape[1], rgb.shape[0])
        return self.backend(rgb, boundary and self.backend.has_boundary)

    def warm_up(self, width: int = 640, height: int = 480) -> None:
        """Pay now for what the first frames of this shape would pay for."""
        for _ in range(2):
            self(np.full((height, width, 3), 128, np.uint8))
