"""Marks that are no hazard: those that the operator dismissed, and a scrubber's own wet trail."""

from collections import deque
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import move_xy
from lqdm_core.observation.observation import CellSamples, KnownCells, Observation, would_show
from lqdm_core.sensors.frame import SyncedFrame
from lqdm_core.sites.hazards import HazardRecord
from lqdm_core.sites.tracker import HazardTracker

# How far from its place the same thing is marked, on another lap or from another side.
SLACK_M = {"liquid": 0.15, "glass": 0.3}
GROWN_BY, GROWN_M2 = 0.25, (0.02, 0.1)  # beyond that slack: a share of its area, within limits
LASTING = 10  # a mark that outlasted its dismissal is given this many times clear_after to go
TRAIL_STEP_M, TRAIL_SLACK_M, USUAL_HALF_WIDTH_M = 0.05, 0.12, 0.25


def _joined(first: CellSamples, second: CellSamples) -> CellSamples:
    both = CellSamples(*map(np.concatenate, zip(first, second, strict=True)))
    return both.where(np.argsort(both.keys))


class ExpectedMarks:
    def __init__(self, tracker: HazardTracker) -> None:
        self._tracker, self._map, self._site = tracker, tracker.map, tracker.site
        self._trail: deque[tuple[int, float, float]] = deque()  # stamp, x and y in odometry
        self._half_width = USUAL_HALF_WIDTH_M
        self._clean_for: dict[int, float] = {}  # by dismissal

    def add_footprint(self, footprint: Footprint) -> None:
        corners = footprint.corners
        self._half_width = footprint.radius if corners is None else np.abs(corners[:, 1]).max()

    def follow(self, stamp: int, xy: Array) -> None:
        """The robot's place, in the odometry frame."""
        if self._site is not (site := self._tracker.site):
            self._site, self._trail = site, deque()
        trail, wet_for = self._trail, self._map.settings.wet_trail_for * SECOND
        while trail and not 0 <= stamp - trail[0][0] < wet_for:
            trail.popleft()
        if wet_for and not (trail and np.hypot(*(xy - trail[-1][1:])) < TRAIL_STEP_M):
            trail.append((stamp, float(xy[0]), float(xy[1])))

    def take_out(
        self, frame: SyncedFrame, known: KnownCells, seen: Observation, floor: Observation
    ) -> None:
        """Expected marks become clean floor, except where a hazard is known."""
        site, keys, reach = self._tracker.site, seen.marked.keys, self._map.settings.max_range
        expected = np.zeros(len(keys), bool)
        is_known = cells.find(known.keys[known.confirmed], keys)[1]
        if frame.layer == "liquid" and self._trail and len(keys):
            trail = move_xy(self._map.drift.memory_from_odom, np.array(self._trail)[:, 1:])
            points = cells.centres(keys, self._map.settings.resolution)
            width = self._half_width + TRAIL_SLACK_M
            expected |= KDTree(trail).query(points, distance_upper_bound=width)[0] < width
        if (dismissed := site.index["dismissed"]).any():
            for record in site.chosen(dismissed & (site.distances(frame.view.origin) < reach)):
                if record.layer == frame.layer:
                    clean = floor.clean if frame.layer == "liquid" else seen.clean
                    expected |= self._dismissed(record, frame, seen, clean, is_known)
        if not (expected := expected & ~is_known).any():
            return
        also_clean = seen.marked.where(expected & frame.can_clear)
        seen.clean = _joined(seen.clean, also_clean)
        seen.marked, seen.classes = seen.marked.where(~expected), seen.classes[~expected]
        floor.marked = CellSamples(np.setdiff1d(floor.marked.keys, keys[expected]))
        if frame.layer == "liquid":
            floor.clean = _joined(floor.clean, also_clean)

    def _dismissed(
        self,
        record: HazardRecord,
        frame: SyncedFrame,
        seen: Observation,
        clean: CellSamples,
        is_known: Array,
    ) -> Array:
        """Which marks are this dismissal's. None are if it has grown, or is of another class."""
        keys, resolution = seen.marked.keys, record.resolution
        inside = cells.find(cells.grow(record.keys, SLACK_M[record.layer] / resolution), keys)[1]
        if not inside.any():
            self._count_clean_look(record, frame, clean)
            return inside
        self._clean_for.pop(record.id, None)
        if not record.seen_again:
            self._tracker.site.put(replace(record, seen_again=True))
        if (is_known & cells.find(record.keys, keys)[1]).any():  # its changed self is confirmed
            self._tracker.site.remove(record.id)
            return np.zeros(len(keys), bool)
        blobs = cells.blobs(keys)
        whole = np.isin(blobs, blobs[inside])
        if is_known[whole].any():  # it adjoins a hazard, as a doorway does its glass wall
            return inside
        beyond = np.count_nonzero(whole & ~inside) * resolution**2
        name = frame.class_names.get(int(np.bincount(seen.classes[inside]).argmax()), frame.layer)
        is_same = name == record.class_name and beyond <= np.clip(GROWN_BY * record.area, *GROWN_M2)
        return np.asarray(whole & is_same)

    def _count_clean_look(
        self, record: HazardRecord, frame: SyncedFrame, clean: CellSamples
    ) -> None:
        """Once it is seen to be gone, a mark in its place is a new one."""
        index, found = cells.find(record.keys, clean.keys)
        own = record.cells[index[found]]
        if (
            would_show(clean.where(found), own["farthest"], own["inset"]).sum()
            < len(record.keys) / 2
        ):
            return
        self._clean_for[record.id] = self._clean_for.get(record.id, 0) + min(frame.interval, 1)
        needed = self._map.settings.clear_after * (LASTING if record.seen_again else 1)
        if self._clean_for[record.id] >= needed:
            del self._clean_for[record.id]
            self._tracker.site.remove(record.id)
