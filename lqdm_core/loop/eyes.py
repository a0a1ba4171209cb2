"""What stands between a rendered view and the map: its exact masks, or a model's."""

from collections.abc import Callable, Mapping

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.sensors.picture_check import PictureCheck, PictureInfo
from lqdm_core.sim.render import CLASSES, View

Seen = tuple[Mapping[str, Array], PictureInfo | None]  # masks by layer
Eyes = Callable[[View], Seen]


def exact_eyes(view: View) -> tuple[dict[str, Array], None]:
    return {layer: getattr(view, layer) for layer in CLASSES}, None


class Perception:
    """Exact masks. It gives each drive of a benchmark its own eyes."""

    classes: Mapping[str, list[str]] = CLASSES

    def eyes(self, seed: int) -> Eyes:
        return exact_eyes


class ModelPerception(Perception):
    """What the segmentation node would make of a cheap camera's pictures."""

    def __init__(self, model: str, device: str) -> None:
        from lqdm_core import Segmenter

        self._segmenter = Segmenter.load(model, device)
        heads = self._segmenter.spec.heads
        if "glass" not in heads:
            raise LqdmError(
                f"{model} has no glass head: give a model of three masks, or --exact-masks"
            )
        layers = [layer for layer in CLASSES if layer == "liquid" or layer in heads]
        self.classes = {layer: self._segmenter.classes_of(layer) for layer in layers}

    def eyes(self, seed: int) -> Eyes:
        """`seed` sets the exposure and the sharpness, which last the whole drive."""
        check = PictureCheck()

        def look(view: View) -> Seen:
            rgb = view.photo(np.random.default_rng(seed), wear=0.5)
            result = self._segmenter(rgb)
            return {layer: result.of(layer).labels for layer in self.classes}, check(rgb)

        return look
