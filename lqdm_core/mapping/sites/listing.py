"""The hazards as they are published, and where each one lies in a camera's image."""

from collections.abc import Callable
from math import dist
from typing import Any, NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.poses import move_xy
from lqdm_core.mapping.camera.frame import SyncedFrame
from lqdm_core.mapping.hazards.hazard import Hazard, HazardSummary, Shape
from lqdm_core.mapping.hazards.hazard_map import HazardMap
from lqdm_core.mapping.settings import HAZARD_LAYERS

MAX_LISTED = 200  # per layer; more would hold up the cloud
# A listed hazard may lie this far from its true place, so that a localiser's jitter sends no list.
TOLERANCE_M = 0.01
TOLERANCE_PER_M = 0.004  # more, for each metre from the robot
MAX_HAZARDS_PER_IMAGE = 8  # each has its outline projected
OUTLINE_STEP_M = 0.1


def nearest(hazard_map: HazardMap, max_count: int | None = MAX_LISTED) -> list[Hazard]:
    """Returns the nearest hazards of each layer that have a cost: spills first, by id."""
    site = hazard_map.site
    distances = site.distances(hazard_map.anchor.robot_xy)
    found = []
    for layer in HAZARD_LAYERS:
        rows = np.flatnonzero(site.in_layer(layer) & site.index["is_active"])
        if max_count is not None and len(rows) > max_count:
            rows = rows[np.argpartition(distances[rows], max_count)[:max_count]]
        found += site.chosen(rows)
    names = {hazard.class_name for hazard in found}
    ignored = {name for name in names if not hazard_map.settings.cost_of(name)}
    return [hazard for hazard in found if hazard.class_name not in ignored]


class _Listed(NamedTuple):
    shape: Shape
    summary: HazardSummary

    def error(self, centre: list[float], first_corner: list[float]) -> float:
        """Returns how far the summary lies from where the hazard now is."""
        summary = self.summary
        return max(dist(centre, summary.centre), dist(first_corner, summary.outline[0]))


class HazardList:
    """The hazards in one frame. Each is summed up again only when it, or the frame, has moved.

    The site's version cannot say when: it rises with each look at any hazard.
    """

    def __init__(self) -> None:
        self._frame: str | None = None
        self._listed: dict[tuple[int, str], _Listed] = {}  # by id and class

    def update(
        self, hazards: list[Hazard], frame: str, frame_from_anchor: Array, robot: Array
    ) -> list[HazardSummary] | None:
        """Returns the list, or None if it has not changed. `robot` is in the anchor frame."""
        is_same_frame = frame == self._frame
        old = self._listed if is_same_frame else {}
        self._frame = frame
        self._listed = {}
        shapes = [hazard.shape for hazard in hazards]
        # A centre and one corner show both a shift and a turn.
        probes = np.reshape([(shape.centre, shape.outline[0]) for shape in shapes], (-1, 2, 2))
        tolerances = TOLERANCE_M + TOLERANCE_PER_M * np.hypot(*(probes[:, 0] - robot).T)
        places = move_xy(frame_from_anchor, probes).tolist()
        for hazard, shape, place, tolerance in zip(
            hazards, shapes, places, tolerances.tolist(), strict=True
        ):
            key = hazard.id, hazard.class_name
            listed = old.get(key)
            if not listed or listed.shape is not shape or listed.error(*place) > tolerance:
                listed = _Listed(shape, hazard.summary(frame_from_anchor))
            self._listed[key] = listed
        summaries = [listed.summary for listed in self._listed.values()]
        is_same = is_same_frame and summaries == [listed.summary for listed in old.values()]
        return None if is_same else summaries


class _Candidate(NamedTuple):
    stamp: int
    view: FloorView
    detected: list[tuple[Hazard, int]]  # each with the number of its cells that showed


class PhotoCandidates:
    """The newest image of each camera that showed a hazard, for the report's photo."""

    def __init__(self) -> None:
        self._newest: dict[tuple[str, str], _Candidate] = {}  # by camera and layer

    def add(self, camera: str, frame: SyncedFrame, detected: list[tuple[Hazard, int]]) -> None:
        if detected:
            shown = detected[:MAX_HAZARDS_PER_IMAGE]
            self._newest[camera, frame.layer] = _Candidate(frame.stamp, frame.view, shown)

    def take(self, store: str, quarter_turns: Callable[[str], int | None]) -> list[dict[str, Any]]:
        """Returns an entry of `hazard_views` for each hazard in each image, and forgets them."""
        views = []
        for (camera, _), (stamp, view, detected) in self._newest.items():
            turns = quarter_turns(camera) or 0
            source = {"camera": camera, "stamp": stamp, "turns": turns, "store": store}
            for hazard, cell_count in detected:
                if found := _in_image(hazard, cell_count, view):
                    views.append(source | found)
        self._newest = {}
        return views


def _in_image(hazard: Hazard, cell_count: int, view: FloorView) -> dict[str, Any] | None:
    """Returns its outline from 0 to 1, and a score: the more shows, and the larger, the higher."""
    if not hazard.reports:
        return None
    positions, in_view = view.project(_dense(hazard.shape.outline) - view.origin)
    if in_view.sum() < 3:
        return None
    outline = positions[in_view].astype(np.float32)
    size = cv2.contourArea(outline) ** 0.5
    share_shown = cell_count / len(hazard.cells.keys) * in_view.mean()
    return {
        "id": min(hazard.reports),
        "score": round(float(size * share_shown**2), 4),
        "outline": outline.astype(float).round(4).tolist(),
    }


def _dense(outline: Array) -> Array:
    """Returns N x 2 points along the outline, as both ends of a long side may be out of view."""
    closed = np.vstack((outline, outline[:1]))
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(closed, axis=0).T))]
    places = np.union1d(along, np.arange(0, along[-1], OUTLINE_STEP_M))
    return np.column_stack([np.interp(places, along, axis) for axis in closed.T])
