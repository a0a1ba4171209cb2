"""Either network behind one interface: pictures in, class scores out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.models.lqdm import Lqdm
from lqdm_core.models.lqdm_layers import class_scores
from lqdm_core.models.model_file import Network
from lqdm_core.models.spec import Preprocessing
from lqdm_core.models.translab import resize


def normalise(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """B x 3 x H x W from 0 to 255, to what the network takes."""
    mean, std = (
        255 * torch.tensor(values, device=images.device).view(3, 1, 1)
        for values in (preprocessing.mean, preprocessing.std)
    )
    return (images.float() - mean) / std


class ScoreNet(nn.Module):
    """Takes B x 3 x H x W RGB from 0 to 255, and gives B x classes x h x w scores from 0 up.

    With `boundary`, one more channel holds the chance of a boundary.
    `literal` runs LQDM as released, with all the work that the result does not need.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: Network, preprocessing: Preprocessing, literal: bool = False
    ) -> None:
        super().__init__()
        self.network, self.literal = network, literal
        # Robot models reduce queries to classes at the logits' own size. The papers' protocols
        # first resize the logits to the network's input.
        self.at_input_size = literal or preprocessing.protocol in ("windows", "squeeze")
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(3, 1, 1))

    def forward(self, images: Tensor, boundary: bool = False) -> Tensor:
        size = images.shape[2:]
        images = (images.float() - self.mean) / self.std
        if isinstance(self.network, Lqdm):
            predictions, edges = self.network(images, not self.literal, boundary or self.literal)
            class_logits, mask_logits = predictions[-1]
            with torch.autocast(images.device.type, enabled=False):
                if self.at_input_size:
                    mask_logits = F.interpolate(mask_logits.float(), size, mode="bilinear")
                scores = class_scores(class_logits, mask_logits)
        else:
            logits, edges = self.network(images, boundary or self.literal)
            scores = resize(logits.float(), size).softmax(dim=1)
        if not boundary:
            return scores
        edges = edges.float().amax(dim=1, keepdim=True).sigmoid()
        return torch.cat((scores, F.interpolate(edges, scores.shape[2:], mode="bilinear")), dim=1)
