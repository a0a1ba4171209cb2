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

# Scores a model on a dataset, and keeps its worst cases.

WORST_KEPT = 12
TILE = (320, 240)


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


# An evaluation as JSON, and as the papers' tables.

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


def as_dict(evaluation: Evaluation) -> dict[str, Any]:
    """Ratios from 0 to 1, and None where a figure is undefined."""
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
    everything = groups["all"]
    parts = []
    if everything["spills"] and not boxes:
        for group, figures in groups.items():
            rows = [
                [name, *(_percent(row[key]) for key in PER_CLASS)]
                for name, row in figures["classes"].items()
            ]
            parts.append(table([[f"{group}, %", *PER_CLASS.values()], *rows]))
        rows = [
            [
                group,
                str(figures["photos"]),
                *(_percent(figures[key]) for key in PER_GROUP),
                f"{figures['mae']:.3f}",
            ]
            for group, figures in groups.items()
        ]
        parts.append(table([["set", "photos", *PER_GROUP.values(), "MAE"], *rows]))
    elif boxes:
        parts.append("The labels are boxes, so only the robot metrics mean anything.")
    robot = [
        [title.format(**everything), f"{_percent(everything[key])} %"]
        for key, title in ROBOT[layer].items()
        if everything.get(key) is not None
    ]
    parts.append(table(robot))
    if layer == "liquid" and everything["spills"]:
        rows = [
            [size, str(n["spills"]), _percent(n["hits"] / n["spills"] if n["spills"] else None)]
            for size, n in everything["hits_by_size"].items()
        ]
        parts.append(table([["spill's share of the photo", "spills", "hit rate, %"], *rows]))
    if everything.get("confusion"):
        parts.append(_confusion_table(everything["confusion"]))
    return "\n\n".join(parts)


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
