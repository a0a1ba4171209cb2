"""A stand-in for Nav2, for the demo, tests and benchmarks. It is not meant for a robot.

It takes the cheapest way over the static map and the hazard grids, and follows it by pure pursuit.
When that way is blocked it backs off, and looks at the block until it clears.
"""

import math

import cv2
import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import Grid, resampled
from lqdm_core.geometry.poses import invert, move_xy
from lqdm_core.loop.scenarios import RADIUS_M, SPEED
from lqdm_core.settings import LETHAL
from lqdm_core.sim.scene import Point

COARSE = 2  # map cells to a planning cell
LOOKAHEAD_M, LOOK_FROM_M, INFLATION_M = 0.45, 0.7, 0.6
TURN_RATE, TURN_FIRST_RAD, BACKING_SPEED = 1.0, 0.6, 0.15
REPLAN_S, STUCK_S, BACK_S = 0.5, 2.0, 3.5


class StandInPlanner:
    def __init__(self, static_map: Grid, goal: Point) -> None:
        self._map, self._goal = static_map, goal
        self._hazards: dict[str, Array] = {}
        self._planned, self._is_outdated = -math.inf, True
        self._progress: tuple[float, Array] | None = None  # when and where it last moved
        self._back_until = -math.inf
        rows, columns = static_map.costs[::COARSE, ::COARSE].shape
        cell = np.arange(rows * columns).reshape(rows, columns)
        pairs = [(cell[:, :-1], cell[:, 1:]), (cell[:-1], cell[1:])]
        pairs += [(cell[:-1, :-1], cell[1:, 1:]), (cell[:-1, 1:], cell[1:, :-1])]
        self._links = np.hstack([(a.ravel(), b.ravel()) for a, b in pairs])
        places = np.column_stack(np.divmod(cell.ravel(), columns)[::-1])
        self._points = (places * COARSE + 0.5) * static_map.resolution + static_map.origin
        self._lengths = np.hypot(*np.subtract(*self._points[self._links]).T)

    def set_hazards(self, layer: str, grid: Grid) -> None:
        """Beyond the grid's window, what it showed before still holds."""
        shown = resampled(grid._replace(costs=np.maximum(grid.costs, 0)), np.eye(4), self._map)
        old = self._hazards.get(layer, np.zeros_like(shown))
        self._hazards[layer] = np.where(shown < 0, old, shown)
        self._is_outdated |= not np.array_equal(old, self._hazards[layer])

    def forget_hazards(self) -> None:
        self._hazards, self._is_outdated = {}, True

    def command(self, pose: Array, now: int) -> Velocity:
        seconds, xy = now / SECOND, pose[:2, 3]
        if self._is_outdated and seconds - self._planned >= REPLAN_S:
            self._plan()
            self._planned, self._is_outdated = seconds, False
        if self._progress is None or math.dist(xy, self._progress[1]) > 0.03:
            self._progress = seconds, xy
        if seconds - self._progress[0] > STUCK_S:
            self._back_until, self._progress = seconds + BACK_S, (seconds + BACK_S, xy)
        if seconds < self._back_until:
            return self._back(pose)
        path = [self._cell(xy)]
        while len(path) < 20 and self._next[path[-1]] >= 0:
            path.append(self._next[path[-1]])
        ahead, room = move_xy(invert(pose), self._points[path]), self._room[path]
        ranges = np.hypot(*ahead.T)
        x, y = ahead[np.argmax(ranges >= min(LOOKAHEAD_M, ranges.max()))]
        if abs(bearing := math.atan2(y, x)) > TURN_FIRST_RAD:
            self._progress = seconds, xy
            return Velocity(yaw=math.copysign(TURN_RATE, bearing))
        blocked = ranges[room < min(RADIUS_M, room[0])].min(initial=np.inf)
        if blocked < LOOK_FROM_M:
            self._progress = seconds, xy
            return self._back(pose) if blocked < LOOK_FROM_M - 0.2 else Velocity(yaw=bearing)
        curvature = 2 * y / max(x * x + y * y, 1e-3)
        speed = min(SPEED, TURN_RATE / max(abs(curvature), 1e-3))
        return Velocity(speed, 0.0, speed * curvature)

    def _back(self, pose: Array) -> Velocity:
        here, behind = (
            self._room[self._cell(p)] for p in move_xy(pose, np.diag([0, -0.2])[:, ::-1])
        )
        return Velocity(-BACKING_SPEED if behind >= min(here, RADIUS_M + 0.05) else 0.0)

    def _cell(self, xy: Array) -> int:
        shape = self._map.costs[::COARSE, ::COARSE].shape
        place = np.round(((xy - self._map.origin) / self._map.resolution - 0.5) / COARSE)
        return int(np.ravel_multi_index(tuple(place.astype(int)[::-1]), shape, mode="clip"))

    def _plan(self) -> None:
        def room(occupied: Array) -> Array:
            cells = cv2.distanceTransform((~occupied).astype(np.uint8), cv2.DIST_L2, 5)
            return np.minimum(cells[::COARSE, ::COARSE].ravel() * self._map.resolution, 99)

        costs = np.max([self._map.costs, *self._hazards.values()], axis=0)
        self._room = room(costs == LETHAL)
        toll = 1 + 300 * np.maximum(INFLATION_M - room(costs > 0), 0) ** 3
        toll += 1e3 * (self._room < RADIUS_M + 0.03) + 1e6 * (room(self._map.costs > 0) < RADIUS_M)
        weights = self._lengths * toll[self._links].mean(axis=0)
        graph = csr_matrix((weights, self._links), (len(toll),) * 2)
        goal = self._cell(np.array(self._goal))
        self._next = dijkstra(graph, False, goal, return_predecessors=True)[1]
