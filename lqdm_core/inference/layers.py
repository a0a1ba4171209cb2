"""A model for each layer, where a file that serves several layers runs once."""

from collections.abc import Collection, Mapping
from pathlib import Path

from lqdm_core.arrays import Array
from lqdm_core.inference.pipeline import Segmentation
from lqdm_core.inference.segmenter import Segmenter
from lqdm_core.inference.torch_backend import Precision
from lqdm_core.models.model_file import model_path

NO_MODEL = ("", "none")


class LayerModels:
    """A layer takes its model's head of that name, or else the model's own classes."""

    def __init__(self, segmenters: Mapping[str, Segmenter]) -> None:
        self.segmenters = dict(segmenters)  # by layer; several layers may share one

    @classmethod
    def load(
        cls, models: Mapping[str, str | Path], device: str = "auto", precision: Precision = "auto"
    ) -> "LayerModels":
        """`models` gives "liquid", "glass" or "floor" a model file, "starter", "" or "none"."""
        paths = {
            layer: model_path(model).resolve()
            for layer, model in models.items()
            if model not in NO_MODEL
        }
        loaded = {path: Segmenter.load(path, device, precision) for path in set(paths.values())}
        return cls(
            {
                layer: loaded[path]
                for layer, path in paths.items()
                if models[layer] != "starter"
                or layer == "liquid"
                or layer in loaded[path].spec.head_classes
            }
        )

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
