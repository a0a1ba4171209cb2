"""Which of a model's chances become marks."""

import cv2
import numpy as np
import torch
from torch import Tensor

from lqdm_core.arrays import Array
from lqdm_core.models.spec import Marking

CORE_SHARE = 0.0005  # of the picture


def marks(chances: Array, rule: Marking) -> Array:
    """The regions over the threshold, and of those only the ones with a core that is sure."""
    marked = chances > rule.threshold
    if rule.core is None:
        return marked
    regions: Array = cv2.connectedComponents(marked.astype(np.uint8))[1]
    cores = np.bincount(regions.ravel(), (chances > rule.core).ravel())
    return marked & (cores >= CORE_SHARE * chances.size)[regions]


def weigh(scores: Tensor, rule: Marking) -> Tensor:
    """C x h x w scores, changed so that background loses where the rule marks."""
    if rule == Marking():
        return scores
    chances = (1 - scores[0] / (scores.sum(dim=0) + 1e-9)).cpu().numpy()
    dropped = torch.from_numpy((chances > rule.threshold) & ~marks(chances, rule))
    others = scores[1:] * (1 / rule.threshold - 1)
    # Nearly a tie, so that the confidence tells of the doubt.
    tie = 0.9 * scores[:1] * others / (others.sum(dim=0) + 1e-9)
    return torch.cat((scores[:1], torch.where(dropped.to(scores.device), tie, others)))
