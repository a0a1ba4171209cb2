"""Follows corners of the floor from one picture to a later one. It runs where the pictures are."""

from collections.abc import Callable

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.frame_tree import SECOND

TRACK_COLUMNS = 5
NO_TRACKS = np.empty((0, TRACK_COLUMNS), np.float32)
LONG_SIDE = 320  # corners are followed in a picture of about this size
SHADING_PX = 41  # light and shade that are wider than this are taken out
GRAIN_PX = 5  # the same, for the last and finest pass
BORDER_PX = 4  # a corner that was nearer the border is left out
MID_GREY = 128
CORNERS = 48
GUIDED_CORNERS = 160  # when the motion is known, which is offline
MIN_TRACKS = 12
# Between the two pictures of a track.
MIN_INTERVAL = SECOND // 11
MAX_WAIT = SECOND  # for ample flow
MAX_INTERVAL = 2 * MAX_WAIT
PAUSE = SECOND * 2 // 3  # after a failure, since the next try would most likely fail too
MIN_FLOW_PX = 4.0
AMPLE_FLOW_PX = 16.0  # waiting for more flow than this loses the track on a glossy floor
CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
Expected = Callable[[int, int], Array]  # two stamps to the homography earlier_from_later


class FloorTracker:
    """For one camera."""

    def __init__(self, ample_flow_px: float = AMPLE_FLOW_PX) -> None:
        self._ample_flow_px = ample_flow_px
        self._earlier: tuple[int, Array] | None = None  # a stamp and its texture
        self._next_try = 0
        self._rate = np.zeros((3, 3))  # of the floor's homography, per nanosecond

    def __call__(self, rgb: Array, stamp: int, floor: Array | None = None) -> Array:
        """Returns N x 5: x and y in an earlier picture, x and y in this, and the seconds between.

        Positions run from 0 to 1. `floor` is a mask of any size, not 0 where corners may be taken.
        """
        if 0 < self._next_try - stamp <= PAUSE:
            return NO_TRACKS
        return self.follow(texture(rgb), stamp, floor)

    def follow(
        self, grey: Array, stamp: int, floor: Array | None, expected: Expected | None = None
    ) -> Array:
        """Returns the tracks of a `texture`. `expected` helps on small tiles, and at speed."""
        self._next_try = stamp + MIN_INTERVAL
        earlier_stamp, earlier = self._earlier or (stamp, grey)
        self._earlier = (stamp, grey)
        interval = stamp - earlier_stamp
        if earlier.shape != grey.shape or not 0 < interval < MAX_INTERVAL:
            return NO_TRACKS

        # The floor is stretched too much between the pictures for plain optical flow. So the
        # earlier one is first warped as the floor moved last time, and then as it moved now.
        corners = _corners(grey, floor, GUIDED_CORNERS if expected else CORNERS)
        guess = expected(earlier_stamp, stamp) if expected else np.eye(3) + self._rate * interval
        self._rate = np.zeros((3, 3))
        before, now = _follow(earlier, grey, corners, guess, levels=2 if expected else 3)
        if expected and len(now):
            before, now = _moved_as_expected(before, now, guess)
        fitted = _homography(before, now)
        if fitted is None:
            self._next_try = stamp + PAUSE
            if not expected:
                self._earlier = None
            return NO_TRACKS
        before, now = _follow(earlier, grey, corners, fitted, levels=0)
        if len(now) < MIN_TRACKS:
            return NO_TRACKS
        self._rate = (fitted / np.cbrt(np.linalg.det(fitted)) - np.eye(3)) / interval

        flow = np.sort(np.hypot(*(now - before).T))[-len(now) // 4]  # the upper quartile
        if flow < self._ample_flow_px and interval < MAX_WAIT:
            self._earlier = (earlier_stamp, earlier)  # wait for a longer baseline
            self._next_try = stamp + 2 * MIN_INTERVAL
            return NO_TRACKS
        if flow < MIN_FLOW_PX:
            return NO_TRACKS
        positions = (np.hstack((before, now)) + 0.5) / np.tile(grey.shape[::-1], 2)
        return np.column_stack((positions, [interval / SECOND] * len(now))).astype(np.float32)


def texture(rgb: Array) -> Array:
    """Returns it small and grey, without the shading that exposure and soft reflections change."""
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    while max(grey.shape) >= 1.5 * LONG_SIDE and min(grey.shape) > 1:
        height, width = grey.shape
        grey = cv2.resize(grey, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    return _high_pass(grey, SHADING_PX)


def _high_pass(grey: Array, side: int) -> Array:
    return cv2.addWeighted(grey, 2, cv2.blur(grey, (side, side)), -2, MID_GREY)


def _corners(grey: Array, floor: Array | None, count: int) -> Array:
    """Returns up to `count` x 2 pixels: corners that are spread over the floor."""
    half = cv2.pyrDown(grey)
    if floor is not None:
        floor = cv2.resize(floor, half.shape[::-1], interpolation=cv2.INTER_NEAREST)
        floor = cv2.erode(floor, np.ones((7, 7), np.uint8))
    spacing = max(half.shape) / 3 / count**0.5
    found = cv2.goodFeaturesToTrack(half, count, 0.001, spacing, mask=floor)
    return np.empty((0, 2), np.float32) if found is None else 2 * found[:, 0]


def _moved_as_expected(before: Array, now: Array, earlier_from_now: Array) -> tuple[Array, Array]:
    """Returns the floor's own tracks. Reflections may outnumber them, but move far less."""
    expected = cv2.perspectiveTransform(now[None], earlier_from_now)[0]
    miss = np.hypot(*(before - expected).T)
    expected_flow = np.hypot(*(now - expected).T)
    is_floor = miss < 2 + 0.4 * expected_flow
    return before[is_floor], now[is_floor]


def _homography(before: Array, now: Array) -> Array | None:
    """Returns earlier_from_now, if enough tracks agree on one that a floor can give."""
    if len(now) < MIN_TRACKS:
        return None
    fitted, inliers = cv2.findHomography(now, before, cv2.RANSAC, 2.0, maxIters=100)
    is_floor = fitted is not None and inliers.sum() >= MIN_TRACKS and np.linalg.det(fitted) > 0.01
    return fitted if is_floor else None


def _follow(
    earlier: Array, grey: Array, corners: Array, earlier_from_now: Array, levels: int
) -> tuple[Array, Array]:
    """Returns the corners that were found in the earlier picture: where they were, and are."""
    if not len(corners):
        return corners, corners
    size = grey.shape[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(
        earlier, earlier_from_now, size, flags=flags, borderValue=(MID_GREY,)
    )
    if not levels:  # reflections are softer than the floor's grain, and would drag it along
        grey = _high_pass(grey, GRAIN_PX)
        warped = _high_pass(warped, GRAIN_PX)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        grey, warped, corners, corners.copy(), winSize=(16, 16), maxLevel=levels, criteria=CRITERIA
    )
    before = cv2.perspectiveTransform(moved[None], earlier_from_now)[0]
    last_pixel = np.subtract(size, 1)
    is_inside = ((before > BORDER_PX) & (before < last_pixel - BORDER_PX)).all(axis=1)
    is_found = (status[:, 0] > 0) & is_inside
    return before[is_found], corners[is_found]
