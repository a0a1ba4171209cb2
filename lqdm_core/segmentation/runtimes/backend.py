"""A frame of any size to labels, around a network that some runtime computes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.limits import MAX_ASPECT
from lqdm_core.segmentation.models.spec import LIQUID, ModelSpec, Preprocessing, SecondLook
from lqdm_core.segmentation.runtimes.kinds import KindsHead
from lqdm_core.segmentation.runtimes.marking import (
    WHOLE_FRAME,
    CloseUp,
    Window,
    confirmed,
    decide,
    foreground,
    weigh,
    window_round,
    within,
)

WINDOWS_AT_ONCE = 4  # bounds the memory that a long frame takes
NAN = "the model gave NaN: its weights are damaged, or precision is too low"


class Plan(NamedTuple):
    """How a frame becomes the network's input."""

    size: tuple[int, int]  # the frame is resized to this height and width
    windows: Sequence[tuple[slice, slice]] = (np.s_[:, :],)  # the rows and columns of each pass


def make_plan(preprocessing: Preprocessing, stride: int, height: int, width: int) -> Plan:
    if max(height, width) > MAX_ASPECT * min(height, width):
        raise LqdmError(f"{width} x {height} is over the limit of {MAX_ASPECT} to 1 in shape")
    rows, columns = preprocessing.size
    if preprocessing.protocol in ("squeeze", "fixed"):
        return Plan((rows, columns))
    if preprocessing.protocol == "frame":
        scale = math.sqrt(rows * columns / (height * width)) / stride
        rows, columns = (max(round(side * scale), 1) * stride for side in (height, width))
        return Plan((rows, columns))
    scale = rows / min(height, width)
    size = round(height * scale), round(width * scale)
    count = math.ceil(max(size) / rows)
    # In the authors' arithmetic, whose rounding decides where a window starts.
    step = rows - (count * rows - max(size)) / max(count - 1, 1)
    starts = [int(index * step) for index in range(count - 1)]
    spans = [slice(start, start + rows) for start in (*starts, max(size) - rows)]
    return Plan(size, [np.s_[span, :] if height > width else np.s_[:, span] for span in spans])


def resize(rgb: Array, size: tuple[int, int], roughly: bool) -> Array:
    """Returns Pillow's bilinear resize. `roughly` first halves a large frame, which is faster."""
    while roughly and rgb.shape[0] >= 3 * size[0] and rgb.shape[1] >= 3 * size[1]:
        rgb = cv2.resize(rgb, (rgb.shape[1] // 2, rgb.shape[0] // 2))
    return np.asarray(Image.fromarray(rgb).resize(size[::-1], Image.Resampling.BILINEAR))


def stitch(windows: list[Array], plan: Plan) -> Array:
    """Returns the windows' scores as one C x H x W, averaged where they overlap."""
    if len(windows) == 1:
        return windows[0]
    total = np.zeros((len(windows[0]) + 1, *plan.size), dtype=windows[0].dtype)
    for window, (rows, columns) in zip(windows, plan.windows, strict=True):
        total[:-1, rows, columns] += window
        total[-1, rows, columns] += 1
    return total[:-1] / total[-1]


@dataclass(frozen=True)
class Segmentation:
    """A model's result. Each array is H x W uint8, at the size of the input."""

    labels: Array  # class ids; 0 is background
    confidence: Array  # the winning class's share of all scores, from 0 to 255
    boundary: Array | None = None  # its probability, if asked for and the model has one
    heads: dict[str, "Segmentation"] = field(default_factory=dict)  # the model's further masks

    def of(self, layer: str) -> "Segmentation":
        """Returns the result of the head named `layer`, or else the model's own."""
        return self.heads.get(layer, self)

    @property
    def glass(self) -> Array | None:
        """Class ids, or None if the model has no glass head."""
        return self.heads["glass"].labels if "glass" in self.heads else None

    @property
    def floor(self) -> Array | None:
        """Class ids, or None if the model has no floor head."""
        return self.heads["floor"].labels if "floor" in self.heads else None


class Second:
    """A model's second look, ready to run."""

    def __init__(self, backend: "Backend", settings: SecondLook) -> None:
        self.backend = backend
        self.settings = settings
        self.kinds = KindsHead(settings.kinds) if settings.kinds else None
        self.gives_features = self.kinds is not None

    def look_if_suspected(self, liquid: Array, rgb: Array) -> CloseUp | None:
        """Returns a close-up of all that the first look's C x h x w scores suspect, if anything."""
        suspected = foreground(liquid) > self.settings.suspicion
        if not suspected.any():
            return None
        return self.look(rgb, window_round(suspected, self.settings.min_window))

    def look(self, rgb: Array, window: Window = WHOLE_FRAME) -> CloseUp:
        backend = self.backend
        liquid = backend.spec.channels[LIQUID]
        windows, plan = backend.prepare(within(window, rgb))
        if not self.gives_features:
            return CloseUp(window, windows[0], backend.score(windows, plan)[liquid])
        features, scores = backend.features_and_scores(windows)
        return CloseUp(window, windows[0], _finite(scores[0])[liquid], features[0])


class Backend:
    """A subclass gives `run`. A frame goes through `prepare`, `score`, `confirm` and `finish`."""

    spec: ModelSpec
    runs_on: str  # for people: the device and the precision
    stride = 1  # the sides of the network's input are multiples of this
    has_boundary = False
    second: "Second | None" = None

    def run(self, windows: Array, boundary: bool) -> Array:
        """Returns B x C x h x w scores for B x H x W x 3 uint8 windows: see ScoreNet."""
        raise NotImplementedError

    def features_and_scores(self, windows: Array) -> list[Array]:
        """Returns what a trio model's heads read, B x rows x columns x channels, and `run`'s."""
        raise NotImplementedError

    def __call__(self, rgb: Array, boundary: bool = False) -> Segmentation:
        windows, plan = self.prepare(rgb)
        scores = self.score(windows, plan, boundary)
        liquid, close_up = self.confirm(scores[self.spec.channels[LIQUID]], rgb)
        result = self.finish(scores, rgb.shape[:2], boundary, liquid)
        name_kinds = self.second.kinds if self.second else None
        if name_kinds and close_up and result.labels.any():
            return replace(result, labels=name_kinds(result.labels, close_up))
        return result

    def plan(self, rgb: Array) -> Plan:
        return make_plan(self.spec.preprocessing, self.stride, *rgb.shape[:2])

    def prepare(self, rgb: Array) -> tuple[Array, Plan]:
        plan = self.plan(rgb)
        image = resize(rgb, plan.size, self.spec.preprocessing.is_one_pass)
        return np.stack([image[window] for window in plan.windows]), plan

    def score(self, windows: Array, plan: Plan, boundary: bool = False) -> Array:
        batches = np.split(windows, range(WINDOWS_AT_ONCE, len(windows), WINDOWS_AT_ONCE))
        scores = [window for batch in batches for window in self.run(batch, boundary)]
        return _finite(stitch(scores, plan))

    def confirm(self, liquid: Array, rgb: Array) -> tuple[Array, CloseUp | None]:
        """Returns the liquid scores of both looks, and the second's close-up if it took one."""
        if self.second is None:
            return liquid, None
        close_up = self.second.look_if_suspected(liquid, rgb)
        if close_up is None:
            return liquid, None
        return confirmed(liquid, close_up, self.second.settings.weight), close_up

    def finish(
        self,
        scores: Array,
        size: tuple[int, ...],
        boundary: bool = False,
        liquid: Array | None = None,
    ) -> Segmentation:
        """Returns the masks at `size`. `liquid` stands in for the liquid channels of `scores`."""
        nearest = self.spec.preprocessing.protocol == "squeeze"
        masks = {}
        for mask, channels in self.spec.channels.items():
            own = liquid if mask == LIQUID and liquid is not None else scores[channels]
            labels, confidence = decide(weigh(own, self.spec.rule(mask)), size, nearest)
            masks[mask] = Segmentation(labels, confidence)
        edges = cv2.resize((255 * scores[-1]).astype(np.uint8), size[::-1]) if boundary else None
        heads = {head: masks[head] for head in self.spec.heads}
        return replace(masks[LIQUID], boundary=edges, heads=heads)


def _finite(scores: Array) -> Array:
    if not np.isfinite(scores.sum()):
        raise LqdmError(NAN)
    return scores
