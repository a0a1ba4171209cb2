"""Scores a model on a dataset, and keeps its worst cases."""

import heapq
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from lqdm_core.arrays import Array
from lqdm_core.data.dataset import Dataset, Sample
from lqdm_core.data.layers import use_head_classes
from lqdm_core.evaluation.metrics import Scores
from lqdm_core.limits import HIT_SHARE, UNLABELLED
from lqdm_core.media.drawing import caption, fit, overlay, tiled
from lqdm_core.models.spec import LIQUID
from lqdm_core.perception.segmenter import Segmenter

WORST_KEPT, TILE = 12, (320, 240)


@dataclass
class Evaluation:
    groups: dict[str, Scores]  # "all", and "easy" and "hard" where the dataset has them
    worst: list[tuple[float, int, Array]] = field(default_factory=list)

    def sheet(self) -> Array:
        """Labels beside predictions, for the photos with the most wrong pixels."""
        return tiled([tile for _, _, tile in sorted(self.worst, reverse=True)], 2)


def evaluate(segmenter: Segmenter, dataset: Dataset, layer: str = "liquid") -> Evaluation:
    names = segmenter.classes_of(layer)
    # Labels that only say "liquid" can score a model that tells liquids apart, as one class.
    lone = dataset.class_names[1:] if len(dataset.class_names) == 2 else []
    merge = len(names) > 2 and bool(lone) and not dataset.source.rename
    merge = merge and lone[0].lower() not in {name.lower() for name in names} - {LIQUID}
    names = dataset.class_names if merge else names
    if layer in segmenter.spec.head_classes:
        use_head_classes(dataset, names)
    else:
        dataset.use_classes(names)
    return score_photos(segmenter, dataset, layer, names)


def score_photos(
    segmenter: Segmenter, dataset: Dataset, layer: str, names: list[str], share: slice = slice(None)
) -> Evaluation:
    """The dataset is in the classes `names`. Any further ones of the model count as the last."""
    result = Evaluation({"all": Scores(names, layer)})
    for index in tqdm(range(len(dataset))[share], unit="photo", leave=False, disable=None):
        sample = dataset[index]
        predicted = np.minimum(segmenter(sample.rgb).of(layer).labels, len(names) - 1)
        for group in filter(None, ("all", sample.group)):
            if group not in result.groups:
                result.groups[group] = Scores(names, layer)
            result.groups[group].update(predicted, sample.labels, sample.regions)
        wrong = wrong_share(sample, predicted, dataset.has_boxes)
        if len(result.worst) < WORST_KEPT:
            heapq.heappush(result.worst, (wrong, index, _tile(sample, predicted, wrong)))
        elif wrong > result.worst[0][0]:
            heapq.heapreplace(result.worst, (wrong, index, _tile(sample, predicted, wrong)))
    return result


def wrong_share(sample: Sample, predicted: Array, boxes: bool) -> float:
    """A box holds dry floor too, so it counts only when it is missed, and then whole."""
    wrong = (predicted != sample.labels) & (sample.labels != UNLABELLED)
    for box in (sample.regions or ()) if boxes else ():
        if box.any():
            wrong[box] = (predicted[box] > 0).mean() < HIT_SHARE
    return float(wrong.mean())


def _tile(sample: Sample, predicted: Array, wrong: float) -> Array:
    truth, guess = (fit(overlay(sample.rgb, ids), *TILE) for ids in (sample.labels, predicted))
    caption(truth, f"labels: {sample.name[-30:]}")
    return np.hstack((truth, caption(guess, f"model: {wrong:.1%} of pixels wrong")))
