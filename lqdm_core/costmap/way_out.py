"""Leaves a robot that stands on a hazard a way off it.

Nav2's collision monitor zeroes every command while marks lie inside the footprint, and its planner
and behaviours refuse to start among them. Merely leaving those out would let the robot inch across,
so the ones on the hazard's side are moved to just outside the outline, and bar the way further in.
"""

import math
from collections import deque

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import flattened, invert, move_xy

GAP_M = 0.01  # between the outline and the marks that bar the way in
ROOM_M = 0.1  # beside the robot and its track: a costmap's cells are coarse
BARRED = math.cos(math.radians(60))  # to either side of the way in
TRACK_M, TRACK_STEP_M = 2.0, 0.05
TRAVEL_WEIGHT = 0.3  # in radii. Marks that are this far off centre outweigh the way the robot came


class WayOut:
    def __init__(self) -> None:
        self._track: deque[Array] = deque(maxlen=round(TRACK_M / TRACK_STEP_M))
        self._travel = np.zeros(2)
        self._way_in: Array | None = None  # in the map frame, so that turning does not move it

    def open(self, marks: Array, map_from_floor: Array, footprint: Footprint | None) -> Array:
        """N x 2 `marks` in the map frame, as they are unless the robot stands on any."""
        pose = flattened(map_from_floor)
        self._follow(pose)
        if footprint is None:
            return marks
        is_near = np.hypot(*(marks - pose[:2, 3]).T) < TRACK_M + footprint.radius + ROOM_M
        near = move_xy(invert(pose), marks[is_near])
        gaps = footprint.distance(near)
        under = gaps < GAP_M
        if not under.any():
            self._way_in = None
            return marks
        if self._way_in is None:
            way = pose[:2, :2] @ near[under].mean(axis=0)
            self._way_in = _unit(way + TRAVEL_WEIGHT * footprint.radius * self._travel)
        barring = _unit(near) @ (self._way_in @ pose[:2, :2]) > BARRED
        track = np.array([_planar(invert(pose) @ past) for past in (*self._track, pose)])
        beside = footprint.distances(track, near).min(axis=0) < ROOM_M
        kept = near[np.where(barring, ~under, ~beside)]
        moved = _to_outline(near[barring & under], footprint, GAP_M)
        return np.concatenate((marks[~is_near], move_xy(pose, np.concatenate((kept, moved)))))

    def _follow(self, pose: Array) -> None:
        step = pose[:2, 3] - self._track[-1][:2, 3] if self._track else np.zeros(2)
        if not self._track or math.hypot(*step) > TRACK_M:  # odometry was reset
            self._track.clear()
            self._track.append(pose)
            self._travel, self._way_in = pose[:2, 0], None
        elif math.hypot(*step) >= TRACK_STEP_M:
            self._track.append(pose)
            self._travel = _unit(step)


def make_room(
    marks: Array, map_from_floor: Array, footprint: Footprint | None
) -> tuple[Array, Array]:
    """The marks for the costmaps, and those so close to the robot that only the monitor gets them.

    Nav2's behaviours and controllers refuse any move, even one away, that puts the outline in a
    marked cell. So the costmaps get a close mark a little farther out, and the monitor, which tells
    towards from away, gets it where it is.
    """
    if footprint is None:
        return marks, marks[:0]
    pose = flattened(map_from_floor)
    is_close = np.hypot(*(marks - pose[:2, 3]).T) < footprint.radius + ROOM_M
    is_close[is_close] = footprint.distance(move_xy(invert(pose), marks[is_close])) < ROOM_M
    moved = _to_outline(move_xy(invert(pose), marks[is_close]), footprint, ROOM_M)
    return np.concatenate((marks[~is_close], move_xy(pose, moved))), marks[is_close]


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _planar(pose: Array) -> tuple[float, float, float]:
    return pose[0, 3], pose[1, 3], math.atan2(pose[1, 0], pose[0, 0])


def _to_outline(points: Array, footprint: Footprint, gap: float) -> Array:
    """Each goes straight away from the robot's origin, until it is `gap` clear."""
    lengths = np.arange(0, footprint.radius + gap + GAP_M, GAP_M / 4)
    rays = _unit(points)[:, None] * lengths[:, None]
    clear = footprint.distance(rays) >= gap
    last_blocked = clear.shape[1] - 1 - clear[:, ::-1].argmin(axis=1)
    return rays[np.arange(len(points)), np.minimum(last_blocked + 1, clear.shape[1] - 1)]
