"""What inference and training ask of any network."""

from typing import Any, NamedTuple

from torch import Tensor, nn

Grid = tuple[int, int]  # rows and columns of patches


class ScoreMaps(NamedTuple):
    scores: Tensor  # B x C x h x w from 0 up: the network's own classes, then each head's
    boundary_logits: Tensor | None  # B x K x h x w


class Network(nn.Module):
    """Images are normalised, B x 3 x H x W. A mask is OWN, or the name of a further head."""

    stride: int  # the sides of an image are multiples of this
    has_boundary: bool
    freezable_blocks = 0  # leading ViT blocks that training may leave alone
    always_frozen = False  # it must leave them all alone
    smallest_batch = 1
    is_calibrated = False  # its frozen blocks may be quantized

    def __init__(self) -> None:
        super().__init__()
        self.kept: Any = nn.ModuleDict()  # by mask, the KeptViews of a network that has necks

    def grid(self, images: Tensor) -> Grid:
        return images.shape[-2] // self.stride, images.shape[-1] // self.stride

    def score(self, images: Tensor, boundary: bool, full_size: bool, literal: bool) -> ScoreMaps:
        """`full_size` resizes logits to the images' size before they become scores, as the papers
        do. `literal` also does all the work that the result does not need."""
        raise NotImplementedError

    def encode(self, images: Tensor, blocks: int) -> Tensor:
        """What comes out of the first `blocks` blocks. Training can cache it."""
        return images

    def decode(self, mask: str, features: Tensor, grid: Grid, blocks: int) -> Any:
        """Carries on from `encode(images, blocks)` to what the loss of one mask takes."""
        raise NotImplementedError

    def codes(self, mask: str, features: Tensor) -> Tensor:
        """What the mask's neck makes of `encode`'s features."""
        raise NotImplementedError

    def chances(self, mask: str, codes: Tensor, grid: Grid) -> Tensor:
        """From `codes` to B x h x w: the share of the scores that is not background's."""
        raise NotImplementedError

    def classifier(self, mask: str) -> str:
        """The name of the layer with a row for each class. Further rows follow those."""
        raise NotImplementedError

    def mask_of(self, parameter: str) -> str | None:
        """The mask that a parameter serves, or None if it serves them all."""
        return None

    def blocks_above(self, parameter: str) -> int:
        """How many ViT blocks come after a parameter of the backbone."""
        return 0

    def anneal(self, done: float) -> None:
        """Training has gone through this share of the span in which masked attention fades."""

    def calibrate(self, images: Tensor) -> None:
        """Before its first training, a network may measure its frozen blocks on these."""

    def settle(self) -> None:
        """The weights are final: change, in place, to what gives the same for less work."""
