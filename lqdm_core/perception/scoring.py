"""Pictures in, class scores out: what a back end runs, and what ONNX holds."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.models.network import Network, ScoreMaps
from lqdm_core.models.spec import ModelSpec, Preprocessing
from lqdm_core.models.trio import Trio


def normalise(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """B x 3 x H x W from 0 to 255, to what the network takes."""
    mean, std = (
        255 * torch.tensor(values, device=images.device).view(3, 1, 1)
        for values in (preprocessing.mean, preprocessing.std)
    )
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
    """Gives both, for an ONNX graph."""

    forward = ScoreNet.features_and_scores  # type: ignore[assignment]


def with_boundary(maps: ScoreMaps, wanted: bool) -> Tensor:
    scores, edges = maps
    if not wanted or edges is None:
        return scores
    edges = edges.float().amax(dim=1, keepdim=True).sigmoid()
    return torch.cat((scores, F.interpolate(edges, scores.shape[2:], mode="bilinear")), dim=1)
