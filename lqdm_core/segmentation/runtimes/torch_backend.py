"""Runs a network with torch, as fast as its device allows: on a GPU, as one CUDA graph."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.common.arrays import Array
from lqdm_core.segmentation.models.model_file import load_model
from lqdm_core.segmentation.models.network import Network, ScoreMaps
from lqdm_core.segmentation.models.spec import ModelSpec, Preprocessing
from lqdm_core.segmentation.models.trio import Trio
from lqdm_core.segmentation.runtimes.backend import Backend
from lqdm_core.segmentation.runtimes.devices import cpu_has_bfloat16

MAX_GRAPHS = 4  # that are kept on a GPU: one for each shape and kind of output

Outputs = Literal["scores", "scores_and_boundary", "features_and_scores"]


def normalise(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Returns what the network takes, for B x 3 x H x W images from 0 to 255."""
    mean = 255 * torch.tensor(preprocessing.mean, device=images.device).view(3, 1, 1)
    std = 255 * torch.tensor(preprocessing.std, device=images.device).view(3, 1, 1)
    return (images.float() - mean) / std


class ScoreNet(nn.Module):
    """Takes B x 3 x H x W RGB from 0 to 255, and gives B x classes x h x w scores from 0 up.

    The classes are those of each of the model's masks in turn.
    With `boundary`, one more channel holds the probability of a boundary.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Network, spec: ModelSpec) -> None:
        super().__init__()
        self.network = network
        # In one pass over a frame, queries are reduced to classes at the logits' own size.
        self.full_size = not spec.preprocessing.is_one_pass
        self.register_buffer("mean", 255 * torch.tensor(spec.preprocessing.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(spec.preprocessing.std).view(3, 1, 1))

    def forward(self, images: Tensor, boundary: bool = False) -> Tensor:
        images = (images.float() - self.mean) / self.std
        maps = self.network.score(images, boundary, self.full_size)
        return with_boundary(maps, boundary)

    def features_and_scores(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns what a trio model's heads read, B x rows x columns x channels, and the scores."""
        network = self.network
        assert isinstance(network, Trio)
        grid = network.grid(images)
        features = network.encode((images.float() - self.mean) / self.std)
        scores = network.read(features, grid, boundary=False).scores
        return features.reshape(len(images), *grid, -1), scores


class FeaturesAndScoreNet(ScoreNet):
    """Gives `features_and_scores` as its output, for an ONNX graph."""

    forward = ScoreNet.features_and_scores  # type: ignore[assignment]


def with_boundary(maps: ScoreMaps, wanted: bool) -> Tensor:
    """Returns the scores, with any boundary's probability as one more channel if it is wanted."""
    scores, edges = maps
    if not wanted or edges is None:
        return scores
    edges = edges.float().amax(dim=1, keepdim=True).sigmoid()
    return torch.cat((scores, F.interpolate(edges, scores.shape[2:], mode="bilinear")), dim=1)


class TorchBackend(Backend):
    """Runs the network as it is, on its own device, so it serves a network in training too."""

    def __init__(self, spec: ModelSpec, network: Network, precision: str = "float32") -> None:
        self.device = next(network.parameters()).device
        self.dtype = getattr(torch, precision)
        self.spec = spec
        self.runs_on = f"{self.device}, {precision}"
        self.stride = network.stride
        self.has_boundary = network.has_boundary
        self.net = ScoreNet(network, spec).to(self.device)

    def run(self, windows: Array, boundary: bool) -> Array:
        return self.compute(windows, "scores_and_boundary" if boundary else "scores")[0]

    def features_and_scores(self, windows: Array) -> list[Array]:
        return self.compute(windows, "features_and_scores")

    def compute(self, windows: Array, outputs: Outputs) -> list[Array]:
        results = self.forward(torch.from_numpy(windows).to(self.device), outputs)
        return [result.cpu().numpy() for result in results]

    @torch.no_grad()
    def forward(self, windows: Tensor, outputs: Outputs) -> list[Tensor]:
        """Returns float32 results for B x H x W x 3 uint8 windows, all on the network's device."""
        images = windows.permute(0, 3, 1, 2)
        with self._autocast():
            if outputs == "features_and_scores":
                return [result.float() for result in self.net.features_and_scores(images)]
            return [self.net(images, outputs == "scores_and_boundary").float()]

    def _autocast(self) -> AbstractContextManager:
        if self.dtype == torch.float32:  # any that a training run has set still holds
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype, cache_enabled=False)


def simplify(network: Network) -> Network:
    """Changes an eval-mode network, in place, to one that gives the same for less work."""
    network.settle()
    return network.requires_grad_(False)


def unfuse_attention(network: nn.Module) -> None:
    """Uses two matrix products, which beat torch's fused attention in bfloat16 on a CPU."""
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            setattr(module, "fused_attn", False)  # noqa: B010


class CudaBackend(TorchBackend):
    """Replays the network as one CUDA graph. The CPU resizes frames and marks scores."""

    def __init__(self, spec: ModelSpec, network: Network, precision: str) -> None:
        super().__init__(spec, network, precision)
        self.graph_for = lru_cache(MAX_GRAPHS)(
            lambda shape, outputs: Graph(partial(self.forward, outputs=outputs), self.device)
        )

    def compute(self, windows: Array, outputs: Outputs) -> list[Array]:
        return self.graph_for(windows.shape, outputs)(windows)


class Graph:
    """A CUDA graph for one shape. It is captured at its second use, so odd photos pay nothing."""

    def __init__(self, work: Callable[[Tensor], Sequence[Tensor]], device: torch.device) -> None:
        self.is_captured = False
        self._work = work
        self._device = device
        self._calls = 0

    def __call__(self, pixels: Array) -> list[Array]:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == 2:
                self._try_capture(pixels.shape)
            if self.is_captured:
                return self._replay(pixels)
            results = self._work(torch.tensor(pixels, device=self._device))
            return [result.cpu().numpy() for result in results]

    def _try_capture(self, shape: tuple[int, ...]) -> None:
        try:
            self._capture(shape)
        except RuntimeError as error:  # as when another process holds the memory for a moment
            cause = str(error).strip().partition("\n")[0]
            print(
                f"warning: no CUDA graph could be captured ({cause}), so the model runs slower",
                file=sys.stderr,
                flush=True,
            )

    def _capture(self, shape: tuple[int, ...]) -> None:
        upload = torch.zeros(shape, dtype=torch.uint8, pin_memory=True)
        pixels = upload.to(self._device)
        graph = torch.cuda.CUDAGraph()
        side = torch.cuda.Stream(self._device)
        side.wait_stream(torch.cuda.current_stream())
        # This also brings back the usual stream, which a capture that fails to end does not.
        with torch.cuda.stream(side):
            for _ in range(2):  # libraries allocate and tune on their first calls
                self._work(pixels)
            # Left to itself, torch captures on one stream that stays on the first GPU that it met.
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                results = self._work(pixels)
        self._downloads = [torch.empty_like(r, device="cpu", pin_memory=True) for r in results]
        self._upload = upload
        self._pixels = pixels
        self._graph = graph
        self._results = results
        self.is_captured = True

    def _replay(self, pixels: Array) -> list[Array]:
        np.copyto(self._upload.numpy(), pixels)
        self._pixels.copy_(self._upload, non_blocking=True)
        self._graph.replay()
        pairs = zip(self._downloads, self._results, strict=True)
        return [download.copy_(result).numpy().copy() for download, result in pairs]


def load_backend(
    path: Path, device: str, precision: str, threads: int, look: int = 0
) -> TorchBackend:
    """Returns a back end for one look of a model file, as fast as its device allows."""
    spec, network = load_model(path, look)
    if threads:
        torch.set_num_threads(threads)
    if precision == "auto":
        precision = _default_precision(spec, device)
    simplify(network).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # Only the matrix products are narrowed. The residual stream and the norms stay in
    # float32, which is what keeps a half-precision ViT from collapsing.
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            module.to(getattr(torch, precision))
    if device == "cpu" and precision == "bfloat16":
        unfuse_attention(network)
    backend_type = TorchBackend if device == "cpu" else CudaBackend
    return backend_type(spec, network, precision)


def _default_precision(spec: ModelSpec, device: str) -> str:
    if device != "cpu":
        return "float16"
    # On a CPU, models that follow a paper's protocol stay exact.
    return "bfloat16" if spec.preprocessing.is_one_pass and cpu_has_bfloat16() else "float32"
