"""The hazards as they are published, and where each one lies in a camera's picture."""

from collections.abc import Callable
from math import dist
from typing import Any

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.hazard import Hazard, HazardSummary, Shape
from lqdm_core.mapping.hazard_map import HazardMap
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.settings import HAZARD_LAYERS

MOST_LISTED = 200  # per layer; more would hold up the cloud
TOLERANCE_M = 0.01
TOLERANCE_PER_M = 0.004  # of a hazard's distance from the robot
MOST_VIEWS = 8
OUTLINE_STEP_M = 0.1


def nearest(hazard_map: HazardMap, most: int | None = MOST_LISTED) -> list[Hazard]:
    """Returns the `most` nearest hazards of each layer that have a cost: spills first, by id."""
    site = hazard_map.site
    distances = site.distances(hazard_map.anchor.robot_xy)
    found = []
    for layer in HAZARD_LAYERS:
        rows = np.flatnonzero(site.in_layer(layer) & site.index["is_active"])
        if most is not None and len(rows) > most:
            rows = rows[np.argpartition(distances[rows], most)[:most]]
        found += site.chosen(rows)
    names = {hazard.class_name for hazard in found}
    ignored = {name for name in names if not hazard_map.settings.cost_of(name)}
    return [hazard for hazard in found if hazard.class_name not in ignored]


class HazardList:
    """In one frame. A hazard is summed up again only when it, or the frame, has moved."""

    def __init__(self) -> None:
        self._frame: str | None = None
        self._known: dict[tuple[int, str], tuple[Shape, HazardSummary]] = {}

    def update(
        self, hazards: list[Hazard], frame: str, frame_from_anchor: Array, robot: Array
    ) -> list[HazardSummary] | None:
        """Returns the list, if it has changed."""
        is_same_frame = frame == self._frame
        old = self._known if is_same_frame else {}
        self._frame = frame
        self._known = {}
        shapes = [hazard.shape for hazard in hazards]
        ends = np.array([(shape.centre, shape.outline[0]) for shape in shapes]).reshape(-1, 2, 2)
        tolerances = TOLERANCE_M + TOLERANCE_PER_M * np.hypot(*(ends[:, 0] - robot).T)
        places = move_xy(frame_from_anchor, ends).tolist()
        for hazard, shape, (centre, corner), tolerance in zip(
            hazards, shapes, places, tolerances.tolist(), strict=True
        ):
            old_shape, summary = old.get((hazard.id, hazard.class_name), (None, None))
            moved = summary and max(dist(centre, summary.centre), dist(corner, summary.outline[0]))
            if not summary or old_shape is not shape or (moved or 0) > tolerance:
                summary = hazard.summary(frame_from_anchor)
            self._known[hazard.id, hazard.class_name] = shape, summary
        summaries = [summary for _, summary in self._known.values()]
        is_same = is_same_frame and summaries == [summary for _, summary in old.values()]
        return None if is_same else summaries


class PhotoCandidates:
    """The newest picture of each camera that showed a hazard, for the report's photo."""

    def __init__(self) -> None:
        self._newest: dict[tuple[str, str], tuple[int, FloorView, list[tuple[Hazard, int]]]] = {}

    def add(self, camera: str, frame: SyncedFrame, detected: list[tuple[Hazard, int]]) -> None:
        if detected:
            self._newest[camera, frame.layer] = frame.stamp, frame.view, detected[:MOST_VIEWS]

    def take(self, store: str, quarter_turns: Callable[[str], int | None]) -> list[dict[str, Any]]:
        newest = self._newest
        self._newest = {}
        return [
            {"camera": camera, "stamp": stamp, "turns": quarter_turns(camera) or 0, "store": store}
            | found
            for (camera, _), (stamp, view, detected) in newest.items()
            for hazard, count in detected
            if (found := _in_picture(hazard, count, view))
        ]


def _in_picture(hazard: Hazard, count: int, view: FloorView) -> dict[str, Any] | None:
    """Returns its outline from 0 to 1, and a score: the more shows, and the larger, the higher."""
    if not hazard.reports:
        return None
    positions, in_view = view.project(_dense(hazard.shape.outline) - view.origin)
    if in_view.sum() < 3:
        return None
    outline = positions[in_view].astype(np.float32)
    whole = count / len(hazard.cells.keys) * in_view.mean()
    return {
        "id": min(hazard.reports),
        "score": round(float(cv2.contourArea(outline) ** 0.5 * whole**2), 4),
        "outline": outline.astype(float).round(4).tolist(),
    }


def _dense(outline: Array) -> Array:
    """Returns it with points along its long sides, whose ends may both be out of view."""
    closed = np.vstack((outline, outline[:1]))
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(closed, axis=0).T))]
    places = np.union1d(along, np.arange(0, along[-1], OUTLINE_STEP_M))
    return np.column_stack([np.interp(places, along, axis) for axis in closed.T])
