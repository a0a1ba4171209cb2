"""Pairs the edges in each picture's masks with those of an earlier one."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration.edges import Edges
from lqdm_core.calibration.pairs import (
    DEGREE,
    LEAST_POINTS,
    Shot,
    end_of_sight,
    measure_edges,
    separation,
)
from lqdm_core.geometry.frame_tree import SECOND

SHORT_M, LONGEST_M, WIDEST_TURN, OLDEST = 0.5, 3.0, 0.6, 10 * SECOND
STEADY = 0.4  # m/s2; more makes the robot dive
SIGHT_MARGIN = 2 * DEGREE


@dataclass
class Keyframe:
    stamp: int
    shot: Shot
    edges: Edges
    uses: int = 0


class Keyframes:
    def __init__(self) -> None:
        self.recent: deque[Keyframe] = deque(maxlen=40)
        self._is_long = False
        self._ends = np.full((2, 4), -1.0)  # the last few ends of sight, by `is_liquid`
        self._fitted: deque[bool] = deque(maxlen=10)

    def add(self, new: Keyframe, guess: Array) -> Array | None:
        """Returns a measurement, as `measure_edges` does."""
        partners = [old for old in self.recent if _can_pair(old, new)]
        self.recent.append(new)
        if not partners:
            return None
        # A long baseline shows the tilt. But only a short one tells that from the foot of a ramp.
        self._is_long = not self._is_long
        old = min(partners, key=lambda each: abs(separation(each.shot, new.shot)[0] - SHORT_M))
        if self._is_long:
            old = next((k for k in partners if k.uses < 2 and k.shot.acceleration < STEADY), old)
            old.uses += 1
        for kind in (0, 1):
            own = new.edges.where(new.edges.is_liquid == kind)
            if (end := end_of_sight(old.shot, new.shot, old.edges, own)) is not None:
                self._ends[kind] = *self._ends[kind, 1:], end
        first, second = map(self._in_sight, (old, new))
        if min(len(first.rays), len(second.rays)) < LEAST_POINTS:
            return None
        rows = measure_edges(old.shot, new.shot, first, second, guess)
        self._fitted.append(rows is not None)
        # What came before a failure may be of another floor.
        outdated = old if self._is_long else partners[-1]
        while rows is None and self.recent[0].stamp <= outdated.stamp:
            self.recent.popleft()
        return rows if sum(self._fitted) > len(self._fitted) / 2 else None

    def _in_sight(self, frame: Keyframe) -> Edges:
        least_dip = self._ends.max(axis=1)[frame.edges.is_liquid * 1] + SIGHT_MARGIN
        return frame.edges.where(-frame.edges.rays @ frame.shot.mounting[2, :3] > least_dip)


def _can_pair(old: Keyframe, new: Keyframe) -> bool:
    distance, turn = separation(old.shot, new.shot)
    has_edges = min(len(old.edges.rays), len(new.edges.rays)) >= LEAST_POINTS
    is_near = distance < LONGEST_M and turn < WIDEST_TURN
    return has_edges and is_near and new.stamp - old.stamp < OLDEST
