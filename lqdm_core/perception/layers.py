"""A model for each layer, where a file that serves several layers runs once."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.models.model_file import model_path
from lqdm_core.perception.pipeline import Segmentation
from lqdm_core.perception.segmenter import Segmenter
from lqdm_core.perception.torch_backend import Precision

NO_MODEL = ("", "none")


class LayerModels:
    """A layer takes its model's head of that name, or else the model's own classes."""

    def __init__(self, segmenters: Mapping[str, Segmenter]) -> None:
        self.segmenters = dict(segmenters)  # by layer; several layers may share one

    @classmethod
    def load(
        cls, models: Mapping[str, str | Path], device: str = "auto", precision: Precision = "auto"
    ) -> "LayerModels":
        """`models` gives "liquid", "glass" or "floor" a model file, "starter", "" or "none".

        For glass and floor, "starter" yields to a liquid model that has that head, such as an
        adapted or exported starter, so that naming that one file is enough.
        """
        load = cache(Segmenter.load)
        segmenters: dict[str, Segmenter] = {}
        for layer in sorted(models, key=lambda layer: layer != "liquid"):
            if models[layer] in NO_MODEL:
                continue
            path, liquid = model_path(models[layer]).resolve(), segmenters.get("liquid")
            if liquid and models[layer] == "starter" and layer in liquid.spec.heads:
                segmenters[layer] = liquid
            elif liquid and models[layer] == "starter" and device != "cpu" and liquid.is_onnx:
                segmenters[layer] = load(path, "auto", "auto")  # torch may lack that device
            else:
                segmenters[layer] = load(path, device, precision)
            if layer in segmenters[layer].spec.untrained:
                raise LqdmError(f"{path} was never trained for {layer}: use 'starter' or 'none'")
        return cls(segmenters)

    @property
    def class_names(self) -> dict[str, list[str]]:
        return {layer: model.classes_of(layer) for layer, model in self.segmenters.items()}

    def __call__(self, rgb: Array, boundaries: Collection[str] = ()) -> dict[str, Segmentation]:
        """Each layer's result. Those named in `boundaries` get a boundary map, if they have one."""
        wanted = [model for layer, model in self.segmenters.items() if layer in boundaries]
        results = {model: model(rgb, model in wanted) for model in set(self.segmenters.values())}
        return {layer: results[model].of(layer) for layer, model in self.segmenters.items()}

    def warm_up(self) -> None:
        for model in set(self.segmenters.values()):
            model.warm_up()
