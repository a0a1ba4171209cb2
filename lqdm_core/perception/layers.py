"""A model for each layer, where a file that serves several layers runs once."""

from collections.abc import Collection, Mapping
from functools import cache, partial
from pathlib import Path

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.upright import turned
from lqdm_core.models.description import model_path
from lqdm_core.perception.backend import Segmentation
from lqdm_core.perception.devices import Precision
from lqdm_core.perception.segmenter import Segmenter

NO_MODEL = ("", "none")


class LayerModels:
    """A layer takes its model's head of that name, or else the model's own classes."""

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
        """`models` gives "liquid", "glass" or "floor" a model file, "starter", "" or "none".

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
        """Each layer's result. Those named in `boundaries` get a boundary map, if they have one.

        The models see `rgb` upright, after `turns` quarter turns. The results are turned back.
        """
        upright = turned(rgb, turns)
        wanted = [model for layer, model in self.segmenters.items() if layer in boundaries]
        whole = {model: model(upright, model in wanted) for model in set(self.segmenters.values())}
        results = {}
        for layer, model in self.segmenters.items():
            result = whole[model].of(layer)
            labels, confidence = turned(result.labels, -turns), turned(result.confidence, -turns)
            boundary = None if result.boundary is None else turned(result.boundary, -turns)
            results[layer] = Segmentation(labels, confidence, boundary)
        return results

    def warm_up(self) -> None:
        for model in set(self.segmenters.values()):
            model.warm_up()
