"""A whole frame on the GPU, as one CUDA graph between one upload and one download.

`whole_frame` is Backend's stages in torch, with no branch on a value and no copy to the host.
Two looks need such a branch, so there each network is a graph, and Backend's stages join them.
"""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.models.network import Network
from lqdm_core.models.spec import Marking, ModelSpec
from lqdm_core.perception.backend import NAN, WINDOWS_AT_ONCE, Segmentation
from lqdm_core.perception.marking import TIE
from lqdm_core.perception.protocols import make_plan, stitch
from lqdm_core.perception.torch_backend import TorchBackend

GRAPHS_KEPT = 4


class CudaBackend(TorchBackend):
    def __init__(self, spec: ModelSpec, network: Network, precision: str) -> None:
        super().__init__(spec, network, precision)
        self.graph_for = lru_cache(GRAPHS_KEPT)(
            lambda shape, boundary: Graph(partial(self.whole_frame, boundary=boundary), self.device)
        )
        self.network_graph_for = lru_cache(GRAPHS_KEPT)(
            lambda shape, boundary: Graph(partial(self._network, boundary=boundary), self.device)
        )

    def run(self, windows: Array, boundary: bool) -> Array:
        return self.network_graph_for(windows.shape, boundary)(windows)

    def _network(self, windows: Tensor, boundary: bool) -> Tensor:
        return self.forward(windows.permute(0, 3, 1, 2), boundary)

    def __call__(self, rgb: Array, boundary: bool = False) -> Segmentation:
        if self.second:
            return super().__call__(rgb, boundary)
        result = self.graph_for(rgb.shape, boundary)(rgb)
        if not result[-1]:
            raise LqdmError(NAN)
        return self.name_planes(list(result[:-1].reshape(-1, *rgb.shape[:2])))

    def whole_frame(self, frame: Tensor, boundary: bool) -> Tensor:
        """H x W x 3 uint8 to the bytes of `name_planes`'s planes, and a last one: 0 for NaN."""
        size = frame.shape[:2]
        plan = make_plan(self.spec.preprocessing, self.stride, *size)
        image = resize(frame, plan.size)
        windows = torch.stack([image[:, rows, columns] for rows, columns in plan.windows])
        batches = windows.split(WINDOWS_AT_ONCE)
        parts = [window for batch in batches for window in self.forward(batch, boundary)]
        scores = stitch(parts, plan, image.new_zeros)
        nearest, planes = self.spec.preprocessing.protocol == "squeeze", []
        for mask, channels in self.spec.channels.items():
            planes.append(decide(weigh(scores[channels], self.spec.rule(mask)), size, nearest))
        if boundary:
            planes.append(255 * enlarge(scores[-1], size))
        return torch.cat([p.byte().flatten() for p in (*planes, scores.sum().isfinite())])


class Graph:
    """For one shape. It is captured the second time, so that odd photos pay nothing for it."""

    def __init__(self, work: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self._work, self._device, self._calls = work, device, 0

    def __call__(self, rgb: Array) -> Array:
        self._calls += 1
        if self._calls == 1:
            return self._work(torch.tensor(rgb.copy(), device=self._device)).cpu().numpy()
        with torch.cuda.device(self._device):
            if self._calls == 2:
                self._capture(rgb.shape)
            np.copyto(self._upload.numpy(), rgb)
            self._frame.copy_(self._upload, non_blocking=True)
            self.graph.replay()
            self._download.copy_(self._result)
        return self._download.numpy().copy()

    def _capture(self, shape: tuple[int, ...]) -> None:
        self._upload = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        self._frame = self._upload.to(self._device)
        side = torch.cuda.Stream(self._device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries allocate and tune on their first calls
            for _ in range(2):
                self._work(self._frame)
        torch.cuda.current_stream().wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        # Left to itself, torch captures on one stream that stays on the first GPU that it met.
        with torch.cuda.graph(self.graph, stream=side, capture_error_mode="thread_local"):
            self._result = self._work(self._frame)
        self._download = torch.empty_like(self._result, device="cpu", pin_memory=True)


def resize(frame: Tensor, size: tuple[int, int]) -> Tensor:
    """H x W x 3 uint8 to 3 x h x w, within one grey level of Pillow's bilinear."""
    image = frame.permute(2, 0, 1)[None].float()
    return F.interpolate(image, size, mode="bilinear", antialias=True)[0].round_()


def enlarge(plane: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(plane[None, None], size, mode="bilinear")[0, 0]


def regions(marked: Tensor) -> Tensor:
    """For each pixel, the highest flat index in its 8-connected region of marks.

    In each round, trees of pixels hook onto higher ones that they touch, and grow shallower.
    """
    marked, shape = marked.flatten(), (1, *marked.shape)
    parents = torch.arange(len(marked), device=marked.device)
    for _ in range(len(marked).bit_length() + 2):
        roots = parents[parents]
        near = F.max_pool2d((roots * marked).float().view(shape), 3, 1, 1).flatten().long() * marked
        parents = torch.maximum(roots, near).scatter_reduce(0, parents, near, "amax")
    return parents.view(shape[1:])


def weigh(scores: Tensor, rule: Marking) -> Tensor:
    """As marking.weigh."""
    others = scores[1:] * (1 / rule.threshold - 1)
    if rule.core is not None:
        probabilities = scores[1:].sum(0) / (scores.sum(0) + 1e-9)
        marked = probabilities > rule.threshold
        ids, sure = regions(marked), (probabilities > rule.core).float().flatten()
        cores = torch.zeros_like(sure).index_add_(0, ids.flatten(), sure)[ids]
        tie = TIE * scores[:1] * others / (others.sum(0) + 1e-9)
        others = torch.where(marked & (cores < rule.core_area * len(sure)), tie, others)
    return torch.cat((scores[:1], others))


def decide(scores: Tensor, size: tuple[int, ...], nearest: bool) -> Tensor:
    """As marking.decide."""
    if nearest:
        small = decide(scores, scores.shape[1:], nearest=False)
        return F.interpolate(small[None], size, mode="nearest-exact")[0]
    best = enlarge(scores[0], size)
    labels = torch.zeros_like(best, dtype=torch.uint8)
    for class_id in range(1, len(scores)):
        score = enlarge(scores[class_id], size)
        labels.masked_fill_(score > best, class_id)
        best = torch.maximum(best, score)
    share = best / enlarge(scores.sum(0) + 1e-12, size)
    return torch.stack((labels, (255 * share + 0.5).byte()))
