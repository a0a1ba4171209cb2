"""What inference asks of any network."""

from typing import NamedTuple

from torch import Tensor, nn

Grid = tuple[int, int]  # rows and columns of patches


class ScoreMaps(NamedTuple):
    scores: Tensor  # B x C x h x w from 0 up: the network's own classes, then each head's
    boundary_logits: Tensor | None  # B x K x h x w


class Network(nn.Module):
    """Images are normalised, B x 3 x H x W."""

    stride: int  # the sides of an image are multiples of this
    has_boundary: bool

    def grid(self, images: Tensor) -> Grid:
        return images.shape[-2] // self.stride, images.shape[-1] // self.stride

    def score(self, images: Tensor, boundary: bool, full_size: bool) -> ScoreMaps:
        """`full_size` resizes logits to the images' size before scoring, as the papers do."""
        raise NotImplementedError

    def settle(self) -> None:
        """The weights are final: change, in place, to what gives the same for less work."""
