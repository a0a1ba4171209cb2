"""Scores a model on a dataset, and gives the result as JSON and as the papers' tables."""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import HIT_SHARE, UNLABELLED
from lqdm_core.common.media.drawing import caption, fit, overlay, tiled
from lqdm_core.common.terminal import table
from lqdm_core.learning.data.dataset import Dataset, Sample, use_head_classes
from lqdm_core.learning.metrics import Scores
from lqdm_core.segmentation.models.spec import LIQUID
from lqdm_core.segmentation.segmenter import Segmenter

WORST_KEPT = 12  # photos on the sheet of worst cases
TILE = (320, 240)  # the width and height of each there

# The titles of the figures in the tables.
PER_CLASS = {"iou": "IoU", "accuracy": "PA", "precision": "Precision", "f1": "F1", "ber": "BER"}
PER_GROUP = {
    "mean_iou": "mIoU",
    "mean_accuracy": "mPA",
    "mean_precision": "mPrec",
    "mean_f1": "mF1",
    "pixel_accuracy": "Acc",
    "mean_ber": "mBER",
}
ROBOT = {
    "liquid": {
        "hit_rate": "hit rate (of {spills} spills)",
        "right_class": "right class (of the spills found)",
        "stray_area": "stray area",
        "false_alarms": "false alarms (of {dry_photos} dry photos)",
    },
    "glass": {
        "balanced_error": "balanced error",
        "phantom_glass": "phantom glass (of {dry_photos} photos with no glass)",
    },
    "floor": {
        "balanced_error": "balanced error",
        "floor_share": "share called floor (in {dry_photos} photos with no floor labels)",
    },
}


@dataclass
class Evaluation:
    groups: dict[str, Scores]  # "all", and "easy" and "hard" where the dataset has them
    # A heap of each photo's share of wrong pixels, its index and its tile.
    worst: list[tuple[float, int, Array]] = field(default_factory=list)

    def sheet(self) -> Array:
        """Returns an image of labels beside predictions, for the photos with the most wrong."""
        return tiled([tile for _, _, tile in sorted(self.worst, reverse=True)], 2)


def evaluate(segmenter: Segmenter, dataset: Dataset, layer: str = "liquid") -> Evaluation:
    names = segmenter.classes_of(layer)
    if _scores_as_one_class(names, dataset):
        names = dataset.class_names
    if layer in segmenter.spec.head_classes:
        use_head_classes(dataset, names)
    else:
        dataset.use_classes(names)
    return score_photos(segmenter, dataset, layer, names)


def _scores_as_one_class(names: list[str], dataset: Dataset) -> bool:
    """Returns whether the model tells liquids apart, and the labels say only that it is liquid."""
    if len(names) <= 2 or len(dataset.class_names) != 2 or dataset.source.rename:
        return False
    kinds = {name.lower() for name in names} - {LIQUID}
    return dataset.class_names[1].lower() not in kinds


def score_photos(
    segmenter: Segmenter, dataset: Dataset, layer: str, names: list[str], share: slice = slice(None)
) -> Evaluation:
    """Scores a dataset that is in the classes `names`. The model's others count as the last."""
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
    """Returns the share of wrong pixels. A box holds dry floor too, so only a missed one counts."""
    wrong = (predicted != sample.labels) & (sample.labels != UNLABELLED)
    if boxes:
        for box in filter(np.any, sample.regions or ()):
            wrong[box] = (predicted[box] > 0).mean() < HIT_SHARE
    return float(wrong.mean())


def _tile(sample: Sample, predicted: Array, wrong: float) -> Array:
    truth = fit(overlay(sample.rgb, sample.labels), *TILE)
    guess = fit(overlay(sample.rgb, predicted), *TILE)
    caption(truth, f"labels: {sample.name[-30:]}")
    return np.hstack((truth, caption(guess, f"model: {wrong:.1%} of pixels wrong")))


def as_dict(evaluation: Evaluation) -> dict[str, Any]:
    """Returns each group's figures: ratios from 0 to 1, and None where one is undefined."""
    return {name: _figures(scores) for name, scores in sorted(evaluation.groups.items())}


def _figures(scores: Scores) -> dict[str, Any]:
    values: dict[str, Any] = {name: value.tolist() for name, value in scores.compute().items()}
    figures: dict[str, Any] = {
        name: _number(value) for name, value in values.items() if not name.startswith("class_")
    }
    figures |= {name: int(values[name]) for name in ("photos", "spills", "dry_photos")}
    classes = {
        name: {key: _number(values[f"class_{key}"][index]) for key in PER_CLASS}
        for index, name in enumerate(scores.class_names)
        if name != "background"
    }
    if scores.tells_classes_apart:
        figures["confusion"] = scores.calls()
    return {**figures, "hits_by_size": scores.hits_by_size(), "classes": classes}


def _number(value: float) -> float | None:
    return None if math.isnan(value) else value


def as_text(groups: dict[str, Any], boxes: bool = False, layer: str = "liquid") -> str:
    """Returns the figures of `as_dict` as tables."""
    everything = groups["all"]
    parts = []
    if boxes:
        parts.append("The labels are boxes, so only the robot metrics mean anything.")
    elif everything["spills"]:
        parts += [_class_table(group, figures["classes"]) for group, figures in groups.items()]
        parts.append(_group_table(groups))
    robot = [
        [title.format(**everything), f"{_percent(everything[key])} %"]
        for key, title in ROBOT[layer].items()
        if everything.get(key) is not None
    ]
    parts.append(table(robot))
    if layer == "liquid" and everything["spills"]:
        parts.append(_size_table(everything["hits_by_size"]))
    if everything.get("confusion"):
        parts.append(_confusion_table(everything["confusion"]))
    return "\n\n".join(parts)


def _class_table(group: str, classes: dict[str, Any]) -> str:
    rows = [[name, *(_percent(row[key]) for key in PER_CLASS)] for name, row in classes.items()]
    return table([[f"{group}, %", *PER_CLASS.values()], *rows])


def _group_table(groups: dict[str, Any]) -> str:
    rows = [["set", "photos", *PER_GROUP.values(), "MAE"]]
    for group, figures in groups.items():
        percentages = [_percent(figures[key]) for key in PER_GROUP]
        rows.append([group, str(figures["photos"]), *percentages, f"{figures['mae']:.3f}"])
    return table(rows)


def _size_table(hits_by_size: dict[str, dict[str, int]]) -> str:
    rows = [["spill's share of the photo", "spills", "hit rate, %"]]
    for size, count in hits_by_size.items():
        hit_rate = count["hits"] / count["spills"] if count["spills"] else None
        rows.append([size, str(count["spills"]), _percent(hit_rate)])
    return table(rows)


def _confusion_table(calls: dict[str, dict[str, int]]) -> str:
    """Returns `Scores.calls` as text, without the classes that are neither there nor called."""
    _, *names = next(iter(calls.values()))
    shown = [name for name in names if name in calls or any(row[name] for row in calls.values())]
    rows = [
        [name, *(str(row[called]) for called in (*shown, "background"))]
        for name, row in calls.items()
    ]
    return table([["labelled", *(f"called {name}" for name in shown), "missed"], *rows])


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"
