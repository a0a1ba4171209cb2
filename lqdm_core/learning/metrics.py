"""Both papers' metrics and the robot metrics, as sums that add up across processes."""

from typing import Any

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import FALSE_ALARM_SHARE, HIT_SHARE, UNLABELLED

MIN_SPILL_SHARE = 0.001  # of the photo: in a mask, smaller specks are not spills of their own
PHANTOM_SHARE = 0.01  # of the lower half of a photo with no glass
# Spills by their share of the photo. From twice as far, a spill falls about one row.
SIZES = {"over 8%": 0.08, "2% to 8%": 0.02, "0.5% to 2%": 0.005, "under 0.5%": 0.0}
CALLED = " called "  # joins two classes in the name of a figure
COUNTS = (
    *("photos", "mae", "spills", "hits", "wet_photos", "stray"),
    *("dry_photos", "false_alarms", "phantoms", "marked"),
    *(f"{kind} {size}" for size in SIZES for kind in ("spills", "hits")),
)


class Scores:
    """Sums over photos. Ratios come out from 0 to 1, and as NaN where nothing defines them."""

    def __init__(self, class_names: list[str], layer: str = "liquid") -> None:
        self.class_names = class_names
        self.layer = layer
        n = len(class_names)
        self.totals = np.zeros((2 * n + 2) * n + len(COUNTS))  # the rest are views of this
        self.counts = self.totals[-len(COUNTS) :]
        by_class = self.totals[: -len(COUNTS)].reshape(-1, n)
        self.confusion = by_class[:n]  # pixels: true class x predicted class
        self.spill_confusion = by_class[n:-2]  # the same of spills. A missed one is called 0
        self.ber = by_class[-2:]  # the sum of each photo's balance error rate, and their count

    @property
    def tells_classes_apart(self) -> bool:
        return self.class_names[0] == "background" and len(self.class_names) > 2

    def update(self, predicted: Array, truth: Array, regions: list[Array] | None = None) -> None:
        """Adds one photo's H x W class ids. `regions` are its spills, if the labels part them."""
        n = len(self.class_names)
        known = truth != UNLABELLED
        pairs = truth[known].astype(np.int32) * n + predicted[known]
        confusion = np.bincount(pairs, minlength=n * n).reshape(n, n).astype(float)
        total = max(confusion.sum(), 1)

        right = confusion.diagonal()
        actual = confusion.sum(axis=1)
        false_rate = (confusion.sum(axis=0) - right) / np.maximum(total - actual, 1)
        ber = (1 - right / np.maximum(actual, 1) + false_rate) / 2  # TransLab's Equation 1

        counts = dict.fromkeys(COUNTS, 0.0)
        distance = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
        counts["photos"] = 1
        counts["mae"] = (confusion * distance).sum() / total
        wrongly_marked = confusion[0, 1:].sum() / total
        if actual[1:].any():
            marked = predicted > 0
            if self.tells_classes_apart:
                self._count_calls(predicted, np.where(known, truth, 0), regions)
            regions = _blobs(known & (truth > 0)) if regions is None else regions
            for region in filter(np.any, regions):
                size = next(name for name, share in SIZES.items() if region.mean() >= share)
                counts["spills"] += 1
                counts[f"spills {size}"] += 1
                if marked[region].mean() >= HIT_SHARE:
                    counts["hits"] += 1
                    counts[f"hits {size}"] += 1
            counts["wet_photos"] = 1
            counts["stray"] = wrongly_marked
        else:
            lower_half = ((predicted > 0) & known)[len(truth) // 2 :]
            counts["dry_photos"] = 1
            counts["false_alarms"] = float(wrongly_marked > FALSE_ALARM_SHARE)
            counts["phantoms"] = float(lower_half.mean() > PHANTOM_SHARE)
            counts["marked"] = wrongly_marked

        self.confusion += confusion
        is_present = actual > 0
        self.ber[0, is_present] += ber[is_present]
        self.ber[1, is_present] += 1
        self.counts += list(counts.values())

    def _count_calls(self, predicted: Array, truth: Array, regions: list[Array] | None) -> None:
        """Counts each spill under the class that most of its marked pixels have."""
        if regions is None:  # class by class, or oil that touches water would be part of it
            present = np.unique(truth[truth > 0])
            regions = [blob for class_id in present for blob in _blobs(truth == class_id)]
        for region in regions:
            if truth[region].any():
                is_hit = (predicted[region] > 0).mean() >= HIT_SHARE
                called = _commonest_class(predicted[region]) if is_hit else 0
                self.spill_confusion[_commonest_class(truth[region]), called] += 1

    @np.errstate(invalid="ignore")
    def compute(self) -> dict[str, Any]:
        right = np.diag(self.confusion)
        actual = self.confusion.sum(1)
        called = self.confusion.sum(0)
        count = dict(zip(COUNTS, self.counts, strict=True))
        per_class = {
            "iou": right / (actual + called - right),
            "accuracy": right / actual,
            # A class that is there but never called has no precision to its credit.
            "precision": right / np.where(actual > 0, called.clip(min=1), called),
            "f1": 2 * right / (actual + called),
            "ber": self.ber[0] / self.ber[1],
        }
        first = 1 if self.class_names[0] == "background" else 0  # ADE20K has no background
        missed = self.confusion[1:, 0].sum() / actual[1:].sum()
        balanced = {"balanced_error": (missed + 1 - right[0] / actual[0]) / 2}
        of_layer = {
            "glass": {**balanced, "phantom_glass": count["phantoms"] / count["dry_photos"]},
            "floor": {**balanced, "floor_share": count["marked"] / count["dry_photos"]},
        }
        found = self.spill_confusion[1:, 1:]
        of_classes = {"right_class": found.trace() / found.sum()}
        return {
            **(of_classes if self.tells_classes_apart else {}),
            **of_layer.get(self.layer, {}),
            **{f"class_{name}": values for name, values in per_class.items()},
            **{f"mean_{name}": _mean(values[first:]) for name, values in per_class.items()},
            "pixel_accuracy": right[first:].sum() / actual[first:].sum(),
            "mae": count["mae"] / count["photos"],
            "hit_rate": count["hits"] / count["spills"],
            "stray_area": count["stray"] / count["wet_photos"],
            "false_alarms": count["false_alarms"] / count["dry_photos"],
            **{name: count[name] for name in ("photos", "spills", "dry_photos")},
        }

    def hits_by_size(self) -> dict[str, dict[str, int]]:
        count = dict(zip(COUNTS, map(int, self.counts), strict=True))
        return {size: {k: count[f"{k} {size}"] for k in ("spills", "hits")} for size in SIZES}

    def calls(self) -> dict[str, dict[str, int]]:
        """Returns, for each class with spills, how many were called what. Background is a miss."""
        names = self.class_names
        return {
            name: dict(zip(names, map(int, row), strict=True))
            for name, row in zip(names, self.spill_confusion, strict=True)
            if row.any()
        }

    def summary(self) -> dict[str, float]:
        """Returns the single figures that are defined, and the shares of `calls` above 0."""
        values = self.compute().items()
        figures = {name: float(v) for name, v in values if v.ndim == 0 and not np.isnan(v)}
        for name, row in self.calls().items():
            for called in filter(row.get, row):
                figures[f"{name}{CALLED}{called}"] = row[called] / sum(row.values())
        return figures


def _mean(values: Array) -> Any:
    return np.nansum(values) / np.isfinite(values).sum()


def _commonest_class(ids: Array) -> int:
    return int(np.bincount(ids[ids > 0]).argmax())


def _blobs(mask: Array) -> list[Array]:
    """Returns a mask of each connected region that is no speck, or else of the largest."""
    _, ids, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    large = np.flatnonzero(areas >= min(MIN_SPILL_SHARE * mask.size, areas.max())) + 1
    return [ids == blob for blob in large]
