"""The public way to run a model, and a model for each layer."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import check_image_size
from lqdm_core.geometry.camera import turned
from lqdm_core.segmentation.models.spec import LIQUID, model_path, names_of_look, open_model
from lqdm_core.segmentation.runtimes.backend import Backend, Second, Segmentation
from lqdm_core.segmentation.runtimes.devices import (
    Precision,
    check_precision,
    pick_device,
    sparing_thread_count,
)

__all__ = ["Segmentation", "Segmenter"]

NO_MODEL = ("", "none")


class Segmenter:
    """Labels the pixels of RGB images. Use one from one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.spec = backend.spec
        self.runs_on = backend.runs_on

    @classmethod
    def load(
        cls,
        model: str | Path = "starter",
        device: str = "auto",
        precision: Precision = "auto",
        threads: int = 0,
        spare_cores: bool = False,
    ) -> "Segmenter":
        """Loads a starter by its name, or a .safetensors or .onnx model file by its path.

        With `threads` at 0 it takes every core, unless `spare_cores` has a starter take fewer.
        """
        path = model_path(model)
        check_precision(precision)
        first, *others = _load_looks(path, device, precision, threads, spare_cores)
        if first.spec.second_look:
            first.second = Second(others[0], first.spec.second_look)
        return cls(first)

    @property
    def class_names(self) -> list[str]:
        return self.classes_of(LIQUID)

    def classes_of(self, layer: str) -> list[str]:
        """Returns the classes of the head named `layer`, or else the model's own."""
        return self.spec.label_names(self.spec.mask_for(layer))

    def __call__(self, rgb: Array, boundary: bool = False) -> Segmentation:
        """Returns the masks of an H x W x 3 uint8 image. `boundary` adds the boundary map."""
        if not (isinstance(rgb, np.ndarray) and rgb.dtype == np.uint8 and rgb.shape[2:] == (3,)):
            got = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
            raise LqdmError(f"expected an H x W x 3 uint8 RGB array, got {got}")
        check_image_size(rgb.shape[1], rgb.shape[0])
        return self.backend(rgb, boundary and self.backend.has_boundary)

    def warm_up(self, width: int = 640, height: int = 480) -> None:
        """Pays now for what the first frames of this shape would pay for."""
        grey = np.full((height, width, 3), 128, np.uint8)
        looks: list[Callable[[Array], Any]] = [self]
        if self.backend.second:
            looks.append(self.backend.second.look)
        # On a CPU each look takes one core a second to compile, so they do that side by side.
        with ThreadPoolExecutor(2 if self.runs_on.startswith("cpu") else 1) as pool:
            for _ in range(2):
                list(pool.map(lambda look: look(grey), looks))


def _load_looks(
    path: Path, device: str, precision: str, threads: int, spare_cores: bool
) -> list[Backend]:
    """Returns each look's back end. A runtime is imported only if needed: torch takes seconds."""
    if path.suffix.lower() == ".onnx":
        from lqdm_core.segmentation.runtimes.onnx_backend import load_looks

        return load_looks(path, device, precision, threads)
    with open_model(path) as (spec, _):
        looks = range(len(spec.looks))
    return [load_look(path, look, device, precision, threads, spare_cores) for look in looks]


def load_look(
    path: Path, look: int, device: str, precision: str, threads: int, spare_cores: bool = False
) -> Backend:
    """Returns a back end for one look of a safetensors file."""
    device = pick_device(device)
    with open_model(path) as (_, file):
        ranges = names_of_look(file.keys(), look).get("ranges")  # only a trio model has them
        can_compile = device == "cpu" and ranges and file.get_tensor(ranges).any()
    if can_compile and precision != "float32":
        from lqdm_core.segmentation.runtimes.openvino_backend import OpenvinoBackend

        if spare_cores:
            threads = sparing_thread_count(threads, look)
        return OpenvinoBackend(path, precision, threads, look)
    if precision == "int8":
        raise LqdmError("precision 'int8' needs a trained trio model, on the CPU")
    from lqdm_core.segmentation.runtimes.torch_backend import load_backend

    return load_backend(path, device, precision, threads, look)


class LayerModels:
    """A model for each layer. A file that serves several layers runs once.

    A layer takes its model's head of that name, or else the model's own classes.
    """

    def __init__(self, segmenters: Mapping[str, Segmenter]) -> None:
        self.segmenters = dict(segmenters)  # by layer; several layers may share one

    @classmethod
    def load(
        cls,
        models: Mapping[str, str | Path],
        device: str = "auto",
        precision: Precision = "auto",
        threads: int = 0,
        spare_cores: bool = False,
    ) -> "LayerModels":
        """Loads the models of "liquid", "glass" and "floor": a file, "starter", "" or "none".

        For glass and floor, "starter" yields to a liquid model that has that head, such as
        "starter_large" or an adapted starter, so that naming that one model is enough. Beside any
        other it is "starter_small", which has the same heads and loads no second look.
        """
        load = cache(partial(Segmenter.load, threads=threads, spare_cores=spare_cores))
        segmenters: dict[str, Segmenter] = {}
        is_onnx = str(models.get("liquid")).lower().endswith(".onnx")
        for layer in sorted(models, key=lambda layer: layer != "liquid"):
            if models[layer] in NO_MODEL:
                continue
            is_default = models[layer] == "starter" and layer != "liquid"
            path = model_path("starter_small" if is_default else models[layer]).resolve()
            liquid = segmenters.get("liquid")
            if is_default and liquid and layer in liquid.spec.heads:
                segmenters[layer] = liquid
            elif is_default and is_onnx and device != "cpu":
                segmenters[layer] = load(path, "auto", "auto")  # torch may lack that device
            else:
                segmenters[layer] = load(path, device, precision)
            if layer in segmenters[layer].spec.untrained:
                raise LqdmError(f"{path} was never trained for {layer}: use 'starter' or 'none'")
        return cls(segmenters)

    @property
    def class_names(self) -> dict[str, list[str]]:
        return {layer: model.classes_of(layer) for layer, model in self.segmenters.items()}

    def __call__(
        self, rgb: Array, boundaries: Collection[str] = (), turns: int = 0
    ) -> dict[str, Segmentation]:
        """Returns each layer's result. Those in `boundaries` get a boundary map, if they have one.

        The models see `rgb` upright, after `turns` quarter turns. The results are turned back.
        """
        upright = turned(rgb, turns)
        wanted = [model for layer, model in self.segmenters.items() if layer in boundaries]
        whole = {model: model(upright, model in wanted) for model in set(self.segmenters.values())}
        results = {}
        for layer, model in self.segmenters.items():
            result = whole[model].of(layer)
            labels = turned(result.labels, -turns)
            confidence = turned(result.confidence, -turns)
            boundary = None if result.boundary is None else turned(result.boundary, -turns)
            results[layer] = Segmentation(labels, confidence, boundary)
        return results

    def warm_up(self) -> None:
        for model in set(self.segmenters.values()):
            model.warm_up()
