"""The hazards as they are published, and where each one lies in a camera's picture."""

from collections.abc import Callable
from math import dist
from typing import Any

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.poses import move_xy
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sites.hazards import Hazard, HazardRecord
from lqdm_core.sites.tracker import HazardTracker

TOLERANCE_M, TOLERANCE_PER_M = 0.01, 0.004  # the second, of its distance from the robot
MOST_VIEWS, OUTLINE_STEP_M = 8, 0.1


class HazardList:
    """In one frame. A hazard is described again only when it, or the frame, has moved."""

    def __init__(self) -> None:
        self._hazards: list[Hazard] = []
        self._known: dict[tuple[int, str], tuple[Array, Hazard]] = {}
        self._frame: str | None = None

    def update(
        self, records: list[HazardRecord], frame: str, pose: Array, robot: Array
    ) -> list[Hazard] | None:
        """`pose` is frame_from_memory. Returns the list, if it has changed."""
        old, self._known = self._known if frame == self._frame else {}, {}
        ends = np.array([record.shape[:2] for record in records]).reshape(-1, 2, 2)
        tolerances = TOLERANCE_M + TOLERANCE_PER_M * np.hypot(*(ends[:, 0] - robot).T)
        places = zip(records, move_xy(pose, ends).tolist(), tolerances.tolist(), strict=True)
        for record, (centre, corner), tolerance in places:
            keys, hazard = old.get(name := (record.id, record.class_name), (None, None))
            moved = hazard and max(dist(centre, hazard.centre), dist(corner, hazard.outline[0]))
            if not hazard or keys is not record.keys or (moved or 0) > tolerance:
                hazard = record.described(pose)
            self._known[name] = record.keys, hazard
        before = self._frame, self._hazards
        self._frame, self._hazards = frame, [hazard for _, hazard in self._known.values()]
        return None if before == (self._frame, self._hazards) else self._hazards


class Views:
    """Of the newest picture of each camera that showed a hazard."""

    def __init__(self, tracker: HazardTracker) -> None:
        self._tracker = tracker
        self._newest: dict[tuple[str, str], tuple[int, FloorView, Array]] = {}

    def add(self, camera: str, frame: SyncedFrame, marked: Array) -> None:
        if len(marked):
            self._newest[camera, frame.layer] = frame.stamp, frame.view, marked

    def take(self, quarter_turns: Callable[[str], int | None]) -> list[dict[str, Any]]:
        newest, self._newest = self._newest, {}
        return [
            {"camera": camera, "stamp": stamp, "turns": quarter_turns(camera) or 0, **found}
            for (camera, layer), (stamp, view, marked) in newest.items()
            for found in _views(self._tracker, layer, view, marked)
        ]


def _views(
    tracker: HazardTracker, layer: str, view: FloorView, marked: Array
) -> list[dict[str, Any]]:
    """The more of a hazard shows, and the larger, the higher its score."""
    memory = tracker.map.layers[layer]
    index, found = cells.find(memory.keys, marked)
    numbers, counts = np.unique(memory.cells["hazard"][index[found]], return_counts=True)
    result = []
    for count, number in sorted(zip(counts.tolist(), numbers.tolist(), strict=True))[-MOST_VIEWS:]:
        if not (record := tracker.site.records.get(number)):
            continue
        positions, in_view = view.project(_dense(record.shape[1:]) - view.origin)
        if in_view.sum() >= 3:
            outline = positions[in_view].astype(np.float32)
            whole = count / len(record.keys) * in_view.mean()
            result.append(
                {
                    "id": min(record.reports, default=number),
                    "store": tracker.changes.store,
                    "score": round(float(cv2.contourArea(outline) ** 0.5 * whole**2), 4),
                    "outline": outline.astype(float).round(4).tolist(),  # from 0 to 1
                }
            )
    return result


def _dense(outline: Array) -> Array:
    """With points along its long sides, whose ends may both be out of view."""
    closed = np.vstack((outline, outline[:1]))
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(closed, axis=0).T))]
    places = np.union1d(along, np.arange(0, along[-1], OUTLINE_STEP_M))
    return np.column_stack([np.interp(places, along, axis) for axis in closed.T])
