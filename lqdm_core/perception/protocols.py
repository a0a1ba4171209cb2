"""How a frame of any size becomes network input, and the network's scores become labels."""

import math
from typing import NamedTuple

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from lqdm_core.errors import LqdmError
from lqdm_core.limits import MAX_ASPECT
from lqdm_core.models.spec import Preprocessing


class Plan(NamedTuple):
    size: tuple[int, int]  # the frame is resized to this height and width
    starts: list[int]  # of square windows along the long side; empty for one whole pass


def make_plan(preprocessing: Preprocessing, stride: int, height: int, width: int) -> Plan:
    if max(height, width) > MAX_ASPECT * min(height, width):
        raise LqdmError(f"{width} x {height} is over the limit of {MAX_ASPECT} to 1 in shape")
    rows, columns = preprocessing.size
    if preprocessing.protocol in ("squeeze", "fixed"):
        return Plan((rows, columns), [])
    if preprocessing.protocol == "frame":
        scale = math.sqrt(rows * columns / (height * width)) / stride
        rows, columns = (max(round(side * scale), 1) * stride for side in (height, width))
        return Plan((rows, columns), [])
    scale = rows / min(height, width)
    size = round(height * scale), round(width * scale)
    count = math.ceil(max(size) / rows)
    # In the authors' arithmetic, whose rounding decides where a window starts.
    step = rows - (count * rows - max(size)) / max(count - 1, 1)
    starts = [int(index * step) for index in range(count - 1)]
    return Plan(size, [*starts, max(size) - rows])


def cut(image: Tensor, plan: Plan) -> Tensor:
    """3 x H x W to a batch of windows."""
    if not plan.starts:
        return image[None]
    axis = 1 if plan.size[0] > plan.size[1] else 2
    return torch.stack([image.narrow(axis, start, min(plan.size)) for start in plan.starts])


def stitch(windows: Tensor, plan: Plan) -> Tensor:
    """A batch of window-sized maps to one C x H x W, averaged where they overlap."""
    if not plan.starts:
        return windows[0]
    axis = 1 if plan.size[0] > plan.size[1] else 2
    total = windows.new_zeros(windows.shape[1], *plan.size)
    count = windows.new_zeros(1, *plan.size)
    for window, start in zip(windows, plan.starts, strict=True):
        total.narrow(axis, start, min(plan.size)).add_(window)
        count.narrow(axis, start, min(plan.size)).add_(1)
    return total / count


def enlarge(scores: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, for one map of scores."""
    if scores.is_cpu:  # OpenCV takes a tenth of torch's time
        return torch.from_numpy(cv2.resize(scores.numpy(), size[::-1]))
    return F.interpolate(scores[None, None], size, mode="bilinear")[0, 0]


def decide(scores: Tensor, size: tuple[int, int], nearest: bool) -> Tensor:
    """C x h x w scores to 2 x H x W uint8: the labels, and the winner's share of all scores.

    One class is enlarged at a time, so memory does not grow with the number of classes.
    `nearest` decides at the scores' own size and enlarges the result, as TransLab's authors do.
    """
    if nearest:
        result = decide(scores, (scores.shape[1], scores.shape[2]), nearest=False)
        return F.interpolate(result[None], size, mode="nearest-exact")[0]
    best = enlarge(scores[0], size)
    total = best + 1e-12
    labels = torch.zeros(size, dtype=torch.uint8, device=scores.device)
    for class_id in range(1, len(scores)):
        score = enlarge(scores[class_id], size)
        labels.masked_fill_(score > best, class_id)
        best = torch.maximum(best, score)
        total += score
    return torch.stack((labels, best.div_(total).mul_(255).add_(0.5).to(torch.uint8)))
