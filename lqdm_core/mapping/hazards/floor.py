"""What is known of the floor round the robot: where it was seen clean, and where scrubbed."""

from collections import deque

import numpy as np
from scipy.spatial import KDTree

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.grid import BLIND, UNKNOWN, Grid, resampled
from lqdm_core.geometry.poses import xy_yaw
from lqdm_core.mapping.observation.observation import CellSamples
from lqdm_core.mapping.settings import MapSettings

# Models miss small spills beyond this. A camera that sees no floor so near vouches for a strip.
TRUSTED_RANGE_M = 2.5
MIN_STRIP_M = 1.5
RECENTRE_AFTER_M = 1.0
REBASE_AFTER_S = 1000  # float32 holds so many seconds to a ten-thousandth
BEARINGS = np.radians(np.arange(0, 360, 2))

TRAIL_STEP_M = 0.05
TRAIL_SLACK_M = 0.12  # beside the footprint: spray, and the error of placing a mark


def _are_trusted(ranges: Array, settings: MapSettings) -> Array:
    reach = max(TRUSTED_RANGE_M, ranges.min(initial=np.inf) + MIN_STRIP_M)
    return ranges <= min(reach, settings.max_range)


def trusted_ahead(view: FloorView, settings: MapSettings) -> tuple[float, float] | None:
    """Returns from where to where along its frame's x axis a view can vouch for the floor."""
    along = np.arange(0, settings.max_range + abs(view.origin[0]), 0.01)
    offsets = np.column_stack((along, 0 * along)) - view.origin
    in_view = view.project(offsets)[1]
    trusted = along[in_view][_are_trusted(np.hypot(*offsets[in_view].T), settings)]
    return (float(trusted[0]), float(trusted[-1])) if len(trusted) else None


def mark_blind(ages: Grid, odom_from_floor: Array, view: FloorView | None, reach: float) -> None:
    """Marks the sector round the robot that a camera covers: all of it, if its view is unknown.

    The view is in the floor frame.
    """
    is_covered = view.bearings_in_view(BEARINGS, reach) if view else np.ones(len(BEARINGS), bool)
    x, y, yaw = xy_yaw(odom_from_floor)
    rows, columns = ages.costs.shape
    dx = (np.arange(columns) + 0.5) * ages.resolution + ages.origin[0] - x
    dy = (np.arange(rows) + 0.5) * ages.resolution + ages.origin[1] - y
    bearings = np.arctan2(dy[:, None], dx) - yaw
    sectors = np.round(bearings / BEARINGS[1]).astype(int)
    ages.costs[is_covered.take(sectors, mode="wrap")] = BLIND


class CleanFloor:
    """A window of when each cell was last seen clean, in seconds since `_epoch`, or else -1."""

    def __init__(self) -> None:
        self._times: Grid | None = None
        self._centre = np.zeros(2)
        self._epoch = 0

    def record(self, clean: CellSamples, stamp: int, xy: Array, settings: MapSettings) -> None:
        times = self._times
        has_moved = np.abs(xy - self._centre).max() > RECENTRE_AFTER_M
        is_near_epoch = 0 < stamp - self._epoch < REBASE_AFTER_S * SECOND
        if times is None or has_moved or not is_near_epoch:
            times = self._rebuild(stamp, xy, settings)
        shown = (clean.floor_margin > 0) & _are_trusted(clean.ranges, settings)
        times.put(clean.keys[shown], (stamp - self._epoch) / SECOND)

    def revoke(self, keys: Array) -> None:
        if self._times is not None:
            self._times.put(keys, UNKNOWN)

    def move(self, shift: Array) -> None:
        if self._times is not None:
            self._centre = (shift @ (*self._centre, 0, 1))[:2]
            side = len(self._times.costs) * self._times.resolution
            target = Grid.around(self._centre, side, self._times.resolution)
            self._times = target._replace(costs=resampled(self._times, shift, target))

    def ages(self, stamp: int, odom_from_anchor: Array, like: Grid, settings: MapSettings) -> Array:
        """Returns, for each cell of `like`, the whole seconds from clean to `stamp`, or -1."""
        if self._times is None:
            return np.full_like(like.costs, UNKNOWN)
        times = resampled(self._times, odom_from_anchor, like)
        ages = np.maximum(np.float32((stamp - self._epoch) / SECOND) - times, 0)
        return np.where((times >= 0) & (ages <= settings.clean_for), ages, UNKNOWN).astype(np.int8)

    def _rebuild(self, stamp: int, xy: Array, settings: MapSettings) -> Grid:
        """Returns the window moved round `xy`, with a new epoch: float32 is exact only near it."""
        epoch = stamp - REBASE_AFTER_S * SECOND // 2
        size = settings.window_size + 2 * RECENTRE_AFTER_M
        target = Grid.around(xy, size, settings.resolution)
        times = target.costs.astype(np.float32)
        if self._times is not None:
            old = resampled(self._times, np.eye(4), target)
            times = np.where(old >= 0, old + np.float32((self._epoch - epoch) / SECOND), times)
        self._times = target._replace(costs=times)
        self._centre = xy
        self._epoch = epoch
        return self._times


class WetTrail:
    """Where a scrubber has lately driven, and so expects wet floor, in the anchor frame."""

    def __init__(self) -> None:
        self._places: deque[tuple[int, float, float]] = deque()  # stamp, x and y

    def follow(self, stamp: int, xy: Array, wet_for: float) -> None:
        places = self._places
        while places and not 0 <= stamp - places[0][0] < wet_for * SECOND:
            places.popleft()
        has_moved = not places or np.hypot(*(xy - places[-1][1:])) >= TRAIL_STEP_M
        if wet_for and has_moved:
            places.append((stamp, float(xy[0]), float(xy[1])))

    def covers(self, points: Array, footprint: Footprint) -> Array:
        """Returns which of N x 2 points lie on the trail."""
        if not (self._places and len(points)):
            return np.zeros(len(points), bool)
        left = footprint.farthest_point(np.array([0, 1]))[1]
        right = footprint.farthest_point(np.array([0, -1]))[1]
        reach = max(left, -right) + TRAIL_SLACK_M
        trail = KDTree(np.array(self._places)[:, 1:])
        return np.asarray(trail.query(points, distance_upper_bound=reach)[0] < reach)
