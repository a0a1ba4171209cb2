"""Follows corners of the floor from one picture to a later one. It runs where the pictures are."""

from collections.abc import Callable

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.frame_tree import SECOND

NO_TRACKS = np.empty((0, 5), np.float32)
LONG_SIDE, CORNERS, MOST_CORNERS, LEAST_TRACKS = 320, 48, 160, 12
SHORTEST, LONGEST = SECOND // 11, SECOND  # between the two pictures of a track
PAUSE = SECOND * 2 // 3  # after a failure, since the next try would most likely fail too
LEAST_FLOW_PX = 4.0
AMPLE_FLOW_PX = 16.0  # waiting for more flow than this loses the track on a glossy floor
CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
Expected = Callable[[int, int], Array]  # two stamps to the homography earlier_from_later


class FloorTracker:
    """For one camera."""

    def __init__(self, ample_flow_px: float = AMPLE_FLOW_PX) -> None:
        self._ample_flow_px = ample_flow_px
        self._earlier: tuple[int, Array] | None = None
        self._next_try = 0
        self._rate = np.zeros((3, 3))  # of the floor's homography, per nanosecond

    def __call__(self, rgb: Array, stamp: int, floor: Array | None = None) -> Array:
        """N x 5: x and y in an earlier picture, x and y in this one, and the seconds between.

        Positions run from 0 to 1. `floor` is a mask of any size, not 0 where corners may be taken.
        """
        if 0 < self._next_try - stamp <= PAUSE:
            return NO_TRACKS
        return self.follow(texture(rgb), stamp, floor)

    def follow(
        self, grey: Array, stamp: int, floor: Array | None, expected: Expected | None = None
    ) -> Array:
        """The same, for a picture's `texture`. `expected` helps on small tiles, and at speed."""
        self._next_try = stamp + SHORTEST
        earlier, self._earlier = self._earlier, (stamp, grey)
        if not earlier or earlier[1].shape != grey.shape or not 0 < stamp - earlier[0] < 2 * SECOND:
            return NO_TRACKS
        interval = stamp - earlier[0]
        corners = _corners(grey, floor, MOST_CORNERS if expected else CORNERS)
        # The floor is stretched too much between the pictures for plain optical flow. So the
        # earlier one is first warped as the floor moved last time, and then as it moved now.
        guess = expected(earlier[0], stamp) if expected else np.eye(3) + self._rate * interval
        self._rate = np.zeros((3, 3))
        before, now = _follow(earlier[1], grey, corners, guess, 2 if expected else 3)
        if expected and len(now):  # reflections may outnumber the floor, but they move far less
            likely = cv2.perspectiveTransform(now[None], guess)[0]
            kept = np.hypot(*(before - likely).T) < 2 + 0.4 * np.hypot(*(now - likely).T)
            before, now = before[kept], now[kept]
        if (fitted := _homography(before, now)) is None:
            self._next_try = stamp + PAUSE
            self._earlier = self._earlier if expected else None
            return NO_TRACKS
        before, now = _follow(earlier[1], grey, corners, fitted, 0)
        if len(now) < LEAST_TRACKS:
            return NO_TRACKS
        self._rate = (fitted / np.cbrt(np.linalg.det(fitted)) - np.eye(3)) / interval
        flow = np.sort(np.hypot(*(now - before).T))[-len(now) // 4]
        if flow < self._ample_flow_px and interval < LONGEST:
            self._earlier = earlier  # wait for a longer baseline
            self._next_try = stamp + 2 * SHORTEST
            return NO_TRACKS
        if flow < LEAST_FLOW_PX:
            return NO_TRACKS
        positions = (np.hstack((before, now)) + 0.5) / np.tile(grey.shape[::-1], 2)
        return np.column_stack((positions, [interval / SECOND] * len(now))).astype(np.float32)


def texture(rgb: Array) -> Array:
    """Small and grey, without the shading that exposure and soft reflections change."""
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    while max(grey.shape) >= 1.5 * LONG_SIDE and min(grey.shape) > 1:
        height, width = grey.shape
        grey = cv2.resize(grey, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    return _detail(grey, 41)


def _detail(grey: Array, side: int) -> Array:
    return cv2.addWeighted(grey, 2, cv2.blur(grey, (side, side)), -2, 128)


def _corners(grey: Array, floor: Array | None, count: int) -> Array:
    half = cv2.pyrDown(grey)
    if floor is not None:
        floor = cv2.resize(floor, half.shape[::-1], interpolation=cv2.INTER_NEAREST)
        floor = cv2.erode(floor, np.ones((7, 7), np.uint8))
    spacing = max(half.shape) / 3 / count**0.5
    found = cv2.goodFeaturesToTrack(half, count, 0.001, spacing, mask=floor)
    return np.empty((0, 2), np.float32) if found is None else 2 * found[:, 0]


def _homography(before: Array, now: Array) -> Array | None:
    if len(now) < LEAST_TRACKS:
        return None
    fitted, agree = cv2.findHomography(now, before, cv2.RANSAC, 2.0, maxIters=100)
    is_floor = fitted is not None and agree.sum() >= LEAST_TRACKS and np.linalg.det(fitted) > 0.01
    return fitted if is_floor else None


def _follow(
    earlier: Array, grey: Array, corners: Array, earlier_from_now: Array, levels: int
) -> tuple[Array, Array]:
    """The corners that were found in the earlier picture: where they were, and where they are."""
    if not len(corners):
        return corners, corners
    size, flags = grey.shape[::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(earlier, earlier_from_now, size, flags=flags, borderValue=(128,))
    if not levels:  # reflections are softer than the floor's grain, and would drag it along
        grey, warped = _detail(grey, 5), _detail(warped, 5)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        grey, warped, corners, corners.copy(), winSize=(16, 16), maxLevel=levels, criteria=CRITERIA
    )
    before = cv2.perspectiveTransform(moved[None], earlier_from_now)[0]
    kept = (found[:, 0] > 0) & ((before > 4) & (before < np.subtract(size, 5))).all(axis=1)
    return before[kept], corners[kept]
