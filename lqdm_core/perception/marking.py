"""From a mask's scores to its labels."""

from collections.abc import Sequence

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.models.spec import Marking

TIE = 0.9  # of background's score, for a dropped region: its confidence then tells of the doubt


def marks(probabilities: Array, rule: Marking) -> Array:
    """The regions over the threshold, and of those only the ones with a core that is sure."""
    marked = probabilities > rule.threshold
    if rule.core is None:
        return marked
    regions: Array = cv2.connectedComponents(marked.astype(np.uint8))[1]
    cores = np.bincount(regions.ravel(), (probabilities > rule.core).ravel())
    return marked & (cores >= rule.core_area * probabilities.size)[regions]


def foreground(scores: Array) -> Array:
    """C x h x w scores to the probability of anything but background."""
    return scores[1:].sum(0) / (scores.sum(0) + 1e-9)


def resized(scores: Array, size: Sequence[int]) -> Array:
    """Returns C x h x w scores at another height and width."""
    return np.stack([cv2.resize(plane, size[::-1]) for plane in scores])


def weigh(scores: Array, rule: Marking) -> Array:
    """C x h x w scores, changed so that background loses where the rule marks."""
    if rule == Marking():
        return scores
    probabilities = foreground(scores)
    dropped = (probabilities > rule.threshold) & ~marks(probabilities, rule)
    others = scores[1:] * (1 / rule.threshold - 1)
    tie = TIE * scores[:1] * others / (others.sum(0) + 1e-9)
    return np.concatenate((scores[:1], np.where(dropped, tie, others)))


def decide(scores: Array, size: tuple[int, ...], nearest: bool = False) -> list[Array]:
    """C x h x w scores to the labels at `size`, and the winner's share of all scores, in uint8.

    `nearest` decides at the scores' own size and enlarges the result, as TransLab's authors do.
    """
    to = size[::-1]
    if nearest:
        small = decide(scores, scores.shape[1:])
        return [cv2.resize(plane, to, interpolation=cv2.INTER_NEAREST_EXACT) for plane in small]
    if len(scores) == 2:  # the usual case, enlarged in bytes, for a tenth of the work
        finer = np.minimum(to, 5 * np.array(scores.shape[:0:-1])).tolist()  # a ratio is not linear
        marked, total = cv2.resize(scores[1], finer), cv2.resize(scores.sum(0) + 1e-12, finer)
        share = cv2.divide(marked, total, scale=255, dtype=cv2.CV_8U)
        share = cv2.resize(share, to, interpolation=cv2.INTER_LINEAR_EXACT)
        return [(share > 127).view(np.uint8), np.maximum(share, ~share, out=share)]
    # One class is enlarged at a time, so memory does not grow with the number of classes.
    best, labels = cv2.resize(scores[0], to), np.zeros(size, np.uint8)
    for class_id in range(1, len(scores)):
        score = cv2.resize(scores[class_id], to)
        np.putmask(labels, score > best, class_id)
        np.maximum(best, score, out=best)
    total = cv2.resize(scores.sum(0) + 1e-12, to)
    return [labels, cv2.divide(best, total, scale=255, dtype=cv2.CV_8U)]
