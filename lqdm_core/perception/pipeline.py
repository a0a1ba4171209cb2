"""Frame to labels, around any back end."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.limits import check_image_size
from lqdm_core.models.spec import ModelSpec
from lqdm_core.perception import protocols
from lqdm_core.perception.marking import weigh
from lqdm_core.perception.protocols import Plan

# Windows and whether to add the boundary channel, to scores: see ScoreNet.
Backend = Callable[[Tensor, bool], Tensor]
WINDOWS_AT_ONCE = 4


@dataclass(frozen=True)
class Segmentation:
    """Each is H x W uint8, at the size of the input."""

    labels: Array  # class ids; 0 is background
    confidence: Array  # the winning class's share of all scores, from 0 to 255
    boundary: Array | None = None  # the chance of a boundary, if asked for and the model has one
    heads: dict[str, "Segmentation"] = field(default_factory=dict)  # the model's further masks

    def of(self, layer: str) -> "Segmentation":
        """The result of the head named `layer`, or else the model's own."""
        return self.heads.get(layer, self)

    @property
    def glass(self) -> Array | None:
        """Class ids, or None if the model has no glass head."""
        return self.heads["glass"].labels if "glass" in self.heads else None

    @property
    def floor(self) -> Array | None:
        """Class ids, or None if the model has no floor head."""
        return self.heads["floor"].labels if "floor" in self.heads else None


class Pipeline:
    """The stages are separate so that the benchmark can time each."""

    def __init__(
        self, spec: ModelSpec, backend: Backend, stride: int, device: torch.device, boundary: bool
    ) -> None:
        self.spec, self.backend, self.stride, self.device = spec, backend, stride, device
        self.has_boundary = boundary
        self._pinned: Tensor | None = None

    @torch.no_grad()
    def __call__(self, rgb: Array, boundary: bool = False) -> Segmentation:
        boundary = boundary and self.has_boundary
        windows, plan = self.prepare(rgb)
        return self.finish(self.score(windows, plan, boundary), rgb.shape[:2], boundary)

    def prepare(self, rgb: Array) -> tuple[Tensor, Plan]:
        if not (isinstance(rgb, np.ndarray) and rgb.dtype == np.uint8 and rgb.shape[2:] == (3,)):
            got = f"{rgb.dtype} {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
            raise LqdmError(f"expected an H x W x 3 uint8 RGB array, got {got}")
        height, width = rgb.shape[:2]
        check_image_size(width, height)
        plan = protocols.make_plan(self.spec.preprocessing, self.stride, height, width)
        if self.device.type == "cuda":
            image = resize_on_device(self._upload(rgb), plan.size)
        else:
            resized = Image.fromarray(rgb).resize(plan.size[::-1], Image.Resampling.BILINEAR)
            image = torch.from_numpy(np.array(resized)).permute(2, 0, 1)
        return protocols.cut(image, plan), plan

    def score(self, windows: Tensor, plan: Plan, boundary: bool = False) -> Tensor:
        parts = [self.backend(part, boundary) for part in windows.split(WINDOWS_AT_ONCE)]
        return protocols.stitch(torch.cat(parts), plan)

    def finish(self, scores: Tensor, size: tuple[int, ...], boundary: bool = False) -> Segmentation:
        height, width = size
        if not scores.sum().isfinite():
            raise LqdmError("the model gave NaN: its weights are damaged, or precision is too low")
        nearest = self.spec.preprocessing.protocol == "squeeze"
        counts = [len(names) for names in self.spec.masks.values()]
        rules = map(self.spec.rule, self.spec.masks)
        own, *heads = (
            protocols.decide(weigh(part, rule), (height, width), nearest).cpu().numpy()
            for part, rule in zip(scores[: sum(counts)].split(counts), rules, strict=True)
        )
        edges = None
        if boundary:
            chance = protocols.enlarge(scores[-1], (height, width))
            edges = (chance * 255).to(torch.uint8).cpu().numpy()
        named = dict(zip(self.spec.head_classes, heads, strict=True))
        further = {head: Segmentation(*named[head]) for head in self.spec.heads}
        return Segmentation(own[0], own[1], edges, further)

    def _upload(self, rgb: Array) -> Tensor:
        # Safe to reuse: the last frame's copy ended before its labels came back.
        if self._pinned is None or self._pinned.shape != rgb.shape:
            self._pinned = torch.empty(rgb.shape, dtype=torch.uint8, pin_memory=True)
        np.copyto(self._pinned.numpy(), rgb)
        return self._pinned.to(self.device, non_blocking=True)


def resize_on_device(frame: Tensor, size: tuple[int, int]) -> Tensor:
    """H x W x 3 uint8 to 3 x h x w, within one grey level of Pillow's bilinear."""
    image = frame.permute(2, 0, 1)[None].float()
    return F.interpolate(image, size, mode="bilinear", antialias=True)[0].round_()
