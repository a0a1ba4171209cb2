"""Pairs the edges in each picture's masks with those of an earlier one."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.arrays import Array
from lqdm_core.calibration.edges import Edges
from lqdm_core.calibration.pairs import (
    DEGREE,
    MIN_POINTS,
    Viewpoint,
    distance_and_turn,
    features,
    measure_edges,
    travel,
)
from lqdm_core.geometry.frame_tree import SECOND

MAX_KEYFRAMES = 40
# Between the two pictures of a pair.
SHORT_BASELINE_M = 0.5
MAX_BASELINE_M = 3.0
MAX_TURN_RAD = 0.6
MAX_AGE = 10 * SECOND
MAX_ACCELERATION = 0.4  # m/s2, at the far end of a long baseline: more makes the robot dive
RECENT_FITS = 10  # over half of so many must succeed, or none is trusted

# Where a model's sight ends, its masks have an edge that stays put in the picture.
NO_END = -1.0  # as a dip
SIGHT_MARGIN = 2 * DEGREE  # edges this near that end are left out too
MAX_SIGHT_TURN = 10 * DEGREE  # of a pair that can tell
MIN_FACING_TRAVEL = 0.6  # an edge that can tell lies across the way
MIN_FLOW = 1.5 * DEGREE  # and should have moved this far
MAX_TWIN_DISTANCE = 6 * DEGREE
MAX_STUCK_FLOW = 0.3  # a point has stayed put if it moved less than this share of what it should
MIN_STUCK_SHARE = 0.4  # of the points that can tell


@dataclass
class Keyframe:
    stamp: int
    viewpoint: Viewpoint
    edges: Edges
    uses: int = 0  # at the far end of a long baseline


class Keyframes:
    def __init__(self) -> None:
        self.recent: deque[Keyframe] = deque(maxlen=MAX_KEYFRAMES)
        self._is_long = False  # the last baseline
        # The last few ends of sight, by whether they are liquid's.
        self._ends = {is_liquid: deque([NO_END], maxlen=4) for is_liquid in (False, True)}
        self._fitted: deque[bool] = deque(maxlen=RECENT_FITS)

    def add(self, new: Keyframe, guess: Array) -> Array | None:
        """Returns a measurement of it with an earlier keyframe, if one can be trusted."""
        partners = [old for old in self.recent if _can_pair(old, new)]
        self.recent.append(new)
        if not partners:
            return None
        # A long baseline shows the tilt. But only a short one tells that from the foot of a ramp.
        self._is_long = not self._is_long
        old = _short_partner(partners, new)
        if self._is_long:
            old = next(filter(_suits_long_baseline, partners), old)
            old.uses += 1
        for is_liquid, ends in self._ends.items():
            end = _end_of_sight(old, new, is_liquid)
            if end is not None:
                ends.append(end)
        old_edges = self._in_sight(old)
        new_edges = self._in_sight(new)
        if min(len(old_edges.rays), len(new_edges.rays)) < MIN_POINTS:
            return None
        measurement = measure_edges(old.viewpoint, new.viewpoint, old_edges, new_edges, guess)
        self._fitted.append(measurement is not None)
        if measurement is None:  # what came before a failure may be of another floor
            outdated = old if self._is_long else partners[-1]
            while self.recent[0].stamp <= outdated.stamp:
                self.recent.popleft()
        mostly_fit = self._fitted.count(True) > len(self._fitted) / 2
        return measurement if mostly_fit else None

    def _in_sight(self, keyframe: Keyframe) -> Edges:
        """Returns its edges that are nearer than where the model's sight has lately ended."""
        edges = keyframe.edges
        end = np.where(edges.is_liquid, max(self._ends[True]), max(self._ends[False]))
        dips = -edges.rays @ keyframe.viewpoint.mounting[2, :3]
        return edges.where(dips > end + SIGHT_MARGIN)


def _can_pair(old: Keyframe, new: Keyframe) -> bool:
    distance, turn = distance_and_turn(old.viewpoint, new.viewpoint)
    has_edges = min(len(old.edges.rays), len(new.edges.rays)) >= MIN_POINTS
    is_near = distance < MAX_BASELINE_M and turn < MAX_TURN_RAD
    return has_edges and is_near and new.stamp - old.stamp < MAX_AGE


def _short_partner(partners: list[Keyframe], new: Keyframe) -> Keyframe:
    distances = np.array([distance_and_turn(old.viewpoint, new.viewpoint)[0] for old in partners])
    return partners[np.abs(distances - SHORT_BASELINE_M).argmin()]


def _suits_long_baseline(keyframe: Keyframe) -> bool:
    return keyframe.uses < 2 and keyframe.viewpoint.acceleration < MAX_ACCELERATION


def _end_of_sight(old: Keyframe, new: Keyframe, is_liquid: bool) -> float | None:
    """Returns the dip at which far edges of this kind stay put, or NO_END if they move.

    Returns None if they should hardly have moved in any case.
    """
    edges = new.edges.where(new.edges.is_liquid == is_liquid)
    up = new.viewpoint.mounting[2, :3]
    height = new.viewpoint.mounting[2, 3]
    way = travel(old.viewpoint, new.viewpoint)
    distance = float(np.linalg.norm(way))
    dips = -edges.rays @ up
    facing = np.abs(edges.normals @ way)
    expected_flow = facing * dips / (height + distance * dips)
    is_far_side = edges.normals @ up > 0
    lies_across = facing > MIN_FACING_TRAVEL * distance * dips
    can_tell = is_far_side & lies_across & (expected_flow > MIN_FLOW)
    _, turn = distance_and_turn(old.viewpoint, new.viewpoint)
    if not can_tell.any() or turn > MAX_SIGHT_TURN:
        return None
    judged = edges.where(can_tell)
    twin_distance, twin = KDTree(features(old.edges)).query(features(judged))
    flow = np.abs((judged.rays * old.edges.normals[twin]).sum(axis=1))
    has_twin = twin_distance < MAX_TWIN_DISTANCE
    is_stuck = has_twin & (flow < MAX_STUCK_FLOW * expected_flow[can_tell])
    return float(dips[can_tell][is_stuck].max()) if is_stuck.mean() > MIN_STUCK_SHARE else NO_END
