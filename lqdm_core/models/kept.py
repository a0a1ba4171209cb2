"""Training views that a model carries, so that fine-tuning can rehearse them with no other data.

A view is what a head reads (the output of its neck), and what the head made of it.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lqdm_core.arrays import Array
from lqdm_core.limits import FALSE_ALARM_SHARE, HIT_SHARE
from lqdm_core.models.network import Grid

# From B x patches x width codes to B x h x w chances of anything but background.
Reader = Callable[[Tensor, Grid], Tensor]
HELD_BACK = 5  # every fifth view is never rehearsed, so that it can show forgetting


class KeptViews(nn.Module):
    levels: Tensor
    step: Tensor
    chances: Tensor

    def __init__(self, views: int, rows: int, columns: int, width: int) -> None:
        super().__init__()
        self.grid = rows, columns
        self.register_buffer("levels", torch.zeros(views, rows * columns, width, dtype=torch.int8))
        self.register_buffer("step", torch.ones(width))
        self.register_buffer(
            "chances", torch.zeros(views, 2 * rows, 2 * columns, dtype=torch.uint8)
        )

    @torch.no_grad()
    def fill(self, codes: Tensor, read: Reader) -> None:
        self.step.copy_(codes.abs().amax((0, 1)).clamp(min=1e-6) / 127)
        self.levels.copy_((codes / self.step).round())
        for view in range(len(codes)):
            self.chances[view] = (255 * self._read(read, [view])[0]).round()

    def rehearsal_loss(self, read: Reader, count: int) -> Tensor:
        """How far the head has moved on `count` random views. Spills count as much as the rest."""
        views = [view for view in range(len(self.levels)) if view % HELD_BACK != HELD_BACK - 1]
        views = [views[draw] for draw in torch.randint(len(views), (count,)).tolist()]
        return balanced_entropy(self._read(read, views), self.chances[views] / 255)

    @torch.no_grad()
    def still_found(self, read: Reader, mark: Callable[[Array], Array]) -> float:
        """Of the held-back views where it had marked something, the share where it still does."""
        found = []
        for view in range(HELD_BACK - 1, len(self.levels), HELD_BACK):
            before = mark(self.chances[view].cpu().numpy() / 255)
            if before.mean() > FALSE_ALARM_SHARE:
                now = mark(self._read(read, [view])[0].cpu().numpy())
                found.append(now[before].mean() >= 2 * HIT_SHARE)
        return float(sum(found) / len(found)) if found else 1.0

    def _read(self, read: Reader, views: list[int]) -> Tensor:
        chances = read(self.levels[views] * self.step, self.grid)
        return F.adaptive_avg_pool2d(chances, (2 * self.grid[0], 2 * self.grid[1]))


def balanced_entropy(chances: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy of B x h x w chances, where a small mark weighs nearly as much as a large."""
    chances = chances.float().clamp(1e-5, 1 - 1e-5)
    errors = -(wanted * chances.log() + (1 - wanted) * (-chances).log1p())
    marked = torch.maximum(wanted, chances.detach())
    at_marks = (errors * marked).sum((1, 2)) / (marked.sum((1, 2)) + 0.01 * marked[0].numel())
    return errors.mean() + at_marks.mean()
