"""A trio model rehearses the views that it carries, so that it learns without forgetting."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lqdm_core.limits import FALSE_ALARM_SHARE, HIT_SHARE
from lqdm_core.models.network import Grid
from lqdm_core.models.spec import LIQUID, Marking
from lqdm_core.models.trio import KeptViews, Trio
from lqdm_core.perception.marking import marks
from lqdm_core.train.losses import balanced_entropy, marked_share

REHEARSAL_WEIGHT = 10.0
HELD_BACK = 5  # every fifth view is never rehearsed, so that it can show forgetting


def probabilities(network: Trio, mask: str, inputs: Tensor, grid: Grid) -> Tensor:
    """From a head's B x patches x width inputs to B x h x w: of anything but background."""
    if mask == LIQUID:
        scores = network.heads[mask](inputs, grid, lean=True, boundary=False).score_maps().scores
    else:
        scores = network.heads[mask](inputs, grid).float().softmax(dim=1)
    return marked_share(scores)


@torch.no_grad()
def keep_views(network: Trio, mask: str, inputs: Tensor, grid: Grid) -> None:
    network.kept[mask] = KeptViews(len(inputs), *grid, inputs.shape[2]).to(inputs.device)
    kept = network.kept[mask]
    kept.step.copy_(inputs.abs().amax((0, 1)).clamp(min=1e-6) / 127)
    kept.levels.copy_((inputs / kept.step).round())
    for view in range(len(inputs)):
        kept.probabilities[view] = (255 * _recall(network, mask, [view])[0]).round()


def rehearsal_loss(network: Trio, mask: str, count: int) -> Tensor:
    """How far the head has moved on `count` random views."""
    known = network.kept[mask].probabilities
    views = [view for view in range(len(known)) if view % HELD_BACK != HELD_BACK - 1]
    views = [views[draw] for draw in torch.randint(len(views), (count,)).tolist()]
    return REHEARSAL_WEIGHT * balanced_entropy(_recall(network, mask, views), known[views] / 255)


@torch.no_grad()
def still_found(network: Trio, mask: str, rule: Marking) -> float:
    """Of the held-back views where it had marked something, the share where it still does."""
    known, found = network.kept[mask].probabilities, []
    for view in range(HELD_BACK - 1, len(known), HELD_BACK):
        before = marks(known[view].cpu().numpy() / 255, rule)
        if before.mean() > FALSE_ALARM_SHARE:
            now = marks(_recall(network, mask, [view])[0].cpu().numpy(), rule)
            found.append(now[before].mean() >= 2 * HIT_SHARE)
    return float(sum(found) / len(found)) if found else 1.0


def _recall(network: Trio, mask: str, views: list[int]) -> Tensor:
    kept = network.kept[mask]
    got = probabilities(network, mask, kept.levels[views] * kept.step, kept.grid)
    return F.adaptive_avg_pool2d(got, kept.probabilities.shape[1:])
