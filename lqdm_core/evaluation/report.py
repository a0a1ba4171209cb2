"""An evaluation as JSON, and as the papers' tables."""

import math
from typing import Any

from lqdm_core.evaluation.evaluate import Evaluation
from lqdm_core.evaluation.metrics import Scores
from lqdm_core.tables import table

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
    everything, parts = groups["all"], []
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
