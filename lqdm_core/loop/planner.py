"""A simple planner that takes Nav2's place in the demo, tests and benchmarks, never on a robot.

It takes the cheapest way over the static map and the hazard cloud, and follows it by pure pursuit.
When that way is blocked it backs off, and looks at the block until it clears. Like Nav2's collision
monitor, it stops when the cloud does.
"""

import math

import cv2
import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Velocity
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.grid import LETHAL, Grid
from lqdm_core.geometry.poses import invert, move_xy, separation
from lqdm_core.guard.limits import top_speed
from lqdm_core.loop.simulation import Simulation

COARSE = 2  # map cells to a planning cell
MARK_HEIGHTS_M, CLOUD_TIMEOUT_S = (0.0, 1.5), 1.0  # as in the Nav2 parameters
LOOKAHEAD_M, LOOK_FROM_M, INFLATION_M, ROOM_M = 0.25, 0.5, 0.4, 0.09  # each past the outline
TURN_RATE, TURN_FIRST_RAD, BACKING_SPEED, BRAKING = 1.0, 0.7, 0.25, 0.8
REPLAN_S, STUCK_S, BACK_S = 0.5, 2.0, 3.5
CHANGE_OF_MIND = 0.2  # the extra cost, as a share, of leaving the last path
DITHER_M, DITHER_S, WATCH_S = 0.4, 8.0, 5.0
BLOCK_M = 1.0  # marks this near to a barred place are the block that the robot looks at
LENGTHS_M, LEAST_FREE_M = np.arange(0, 1.3, 0.06), 0.2
STEERING = (0, 0.4, -0.4, 0.9, -0.9, 1.6, -1.6)  # curvatures added to the one that is wanted


class Planner:
    """It works in the map frame, where the localiser puts the robot."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._robot = simulation, simulation.scenario.robot
        self._map = simulation.scenario.world.static_map
        self._marks = np.empty((0, 2))
        self._grids: dict[str, Grid] = {}
        self._planned = self._back_until = self._watch_until = self._cloud_time = -math.inf
        self._dithers = self._seconds, self._pose[:2, 3]  # since when, and round which place
        self._block = np.zeros(2)
        self._progress = self._seconds, self._pose  # when and where it last moved
        self._shape = rows, columns = self._map.costs[::COARSE, ::COARSE].shape
        cell = np.arange(rows * columns).reshape(rows, columns)
        pairs = [(cell[:, :-1], cell[:, 1:]), (cell[:-1], cell[1:])]
        pairs += [(cell[:-1, :-1], cell[1:, 1:]), (cell[:-1, 1:], cell[1:, :-1])]
        self._links = np.hstack([(a.ravel(), b.ravel()) for a, b in pairs])
        places = np.column_stack(np.divmod(cell.ravel(), columns)[::-1])
        self._points = (places * COARSE + 0.5) * self._map.resolution + self._map.origin
        self._lengths = np.hypot(*np.subtract(*self._points[self._links]).T)
        self._to_wall = self._distances(self._map.costs > 0)
        self._next = np.full(len(self._points), -1)  # each cell's next, toward the goal

    @property
    def _seconds(self) -> float:
        return self._simulation.now / SECOND

    @property
    def _pose(self) -> Array:
        return self._simulation.base.map_from_odom @ self._simulation.base.odom_from_floor

    def set_cloud(self, points: Array) -> None:
        is_mark = (points[:, 2] > MARK_HEIGHTS_M[0]) & (points[:, 2] < MARK_HEIGHTS_M[1])
        self._marks, self._cloud_time = move_xy(self._pose, points[is_mark, :2]), self._seconds

    def set_grid(self, layer: str, grid: Grid) -> None:
        """Only for its graded costs."""
        self._grids[layer] = grid

    def command(self) -> Velocity:
        simulation, seconds, pose = self._simulation, self._seconds, self._pose
        if seconds - self._planned >= REPLAN_S:
            self._plan()
        odometry = simulation.base.odom_from_floor
        is_blind = simulation.perception and seconds - self._cloud_time > CLOUD_TIMEOUT_S
        if is_blind or sum(separation(odometry, self._progress[1])) > 0.06:
            self._progress = max(seconds, self._progress[0]), odometry
        if is_blind:
            return Velocity()
        if simulation.during(simulation.scenario.reverses):  # heedless of all but the walls
            return self._first_free([Velocity(-self._robot.speed)], self._to_wall) or Velocity()
        if seconds - self._progress[0] > STUCK_S:
            self._back_until, self._progress = seconds + BACK_S, (seconds + BACK_S, odometry)

        path, front = self._path()[:25], self._robot.footprint.front
        ahead, room = move_xy(invert(pose), self._points[path]), self._coarse(self._room)[path]
        ranges = np.hypot(*ahead.T)
        x, y = ahead[np.argmax(ranges >= min(front + LOOKAHEAD_M, ranges.max()))].tolist()
        bearing, turn = math.atan2(y, x), Velocity(yaw=math.copysign(TURN_RATE, y))
        back = [Velocity(-BACKING_SPEED, 0, turn.yaw * rate) for rate in (0.15, 0, -0.15)]
        back = back[1:2] if self._robot.footprint.corners is None else back
        is_barred = room < min(self._robot.half_width + ROOM_M / 2, room[0])
        blocked = ranges[is_barred].min(initial=np.inf) - front
        if math.dist(pose[:2, 3], self._dithers[1]) > DITHER_M:
            self._dithers = seconds, pose[:2, 3]
        elif seconds - self._dithers[0] > DITHER_S and room.min() < self._robot.half_width + 0.2:
            self._block = self._points[path[room.argmin()]]
            self._back_until, self._watch_until = seconds + BACK_S, seconds + BACK_S + WATCH_S
            self._dithers = self._watch_until, pose[:2, 3]
        if seconds < self._back_until:
            return self._first_free(back, self._room) or Velocity()
        if seconds < self._watch_until:
            self._progress = seconds, odometry
            return self._first_free([self._face(self._block)], self._room) or Velocity()
        if blocked < LOOK_FROM_M + 0.2:
            self._progress = seconds, odometry
            look = self._face(self._points[path[is_barred.argmax()]])
            options = [look, Velocity(-BACKING_SPEED)]
            is_near = blocked < LOOK_FROM_M - 0.2 and abs(look.yaw) < TURN_FIRST_RAD
            return self._first_free(options[:: -1 if is_near else 1], self._room) or Velocity()
        arcs = []
        for curvature in 2 * y / max(x * x + y * y, 1e-3) + np.array(STEERING):
            speed = min(self._robot.speed, TURN_RATE / max(abs(curvature), 1e-3))
            speed = min(speed, top_speed(blocked - LOOK_FROM_M, 0.3, BRAKING) + 0.1)
            arcs.append(Velocity(speed, 0.0, speed * curvature))
        options = [turn] * (abs(bearing) > TURN_FIRST_RAD) + arcs * (x > 0)
        return (
            self._first_free([*options, *[turn] * (abs(bearing) > 0.2)], self._room) or Velocity()
        )

    def _path(self) -> list[int]:
        path = [self._cell(self._pose[:2, 3])]
        while self._next[path[-1]] >= 0:
            path.append(self._next[path[-1]])
        return path

    def _face(self, place: Array) -> Velocity:
        """A turn toward the marks round a place on the path."""
        block = self._marks[np.hypot(*(self._marks - place).T) < BLOCK_M]
        x, y = move_xy(invert(self._pose), block.mean(axis=0) if len(block) else place)
        return Velocity(yaw=min(max(math.atan2(y, x), -TURN_RATE), TURN_RATE))

    def _first_free(self, options: list[Velocity], room: Array) -> Velocity | None:
        """The first that keeps its distance for a while, slowed so that it can stop in time."""
        footprint, pose = self._robot.footprint, self._pose
        outline = footprint.outline[0] @ (1, 1j)
        for option in options:
            if not (speed := footprint.sweep_speed(option)):
                return option
            poses = option.poses(LENGTHS_M / speed)
            swept = (poses[:, :2] @ (1, 1j))[:, None] + np.exp(1j * poses[:, 2:]) * outline
            places = self._places(move_xy(pose, np.dstack((swept.real, swept.imag)))) - 0.5
            gaps = cv2.remap(room, places.astype(np.float32), None, cv2.INTER_LINEAR).min(axis=1)
            free = LENGTHS_M[gaps < min(ROOM_M, gaps[0] - 0.01)].min(initial=np.inf)
            if free > LEAST_FREE_M:
                return option.scaled(min(top_speed(free - 0.1, 0.3, BRAKING) / speed, 1.0))
        return None

    def _places(self, xy: Array) -> Array:
        return (xy - self._map.origin) / self._map.resolution

    def _cell(self, xy: Array) -> int:
        place = np.round((self._places(xy) - 0.5) / COARSE).astype(int)
        return int(np.ravel_multi_index(tuple(place[::-1]), self._shape, mode="clip"))

    def _coarse(self, values: Array) -> Array:
        return values[::COARSE, ::COARSE].ravel()

    def _distances(self, is_occupied: Array) -> Array:
        cells = cv2.distanceTransform((~is_occupied).astype(np.uint8), cv2.DIST_L2, 5)
        return cells * np.float32(self._map.resolution)

    def _with(self, points: Array) -> Array:
        """The distance from each cell to a wall or to one of these points."""
        is_occupied = self._map.costs > 0
        x, y = np.clip(self._places(points), 0, np.array(is_occupied.shape[::-1]) - 1).astype(int).T
        is_occupied[y, x] = True
        return self._distances(is_occupied)

    def _plan(self) -> None:
        self._planned, self._room = self._seconds, self._with(self._marks)
        graded = [
            grid._replace(costs=grid.costs % LETHAL * (grid.costs > 0))
            for grid in self._grids.values()
        ]
        costly = [move_xy(self._simulation.base.map_from_odom, grid.marked()) for grid in graded]
        to_cost, half = self._with(np.vstack((self._marks, *costly))), self._robot.half_width
        inflation = self._robot.footprint.radius + INFLATION_M
        toll = 1 + 65 * np.maximum(1 - to_cost / inflation, 0) ** 3
        toll += 1e3 * (self._room < half + 0.05) + 1e6 * (self._to_wall < half)
        # It keeps to the side of a block that it chose, unless the other is clearly better.
        is_off_path: Array = np.ones(self._shape, np.uint8)
        is_off_path.flat[self._path()] = 0
        is_off_path = cv2.erode(is_off_path, np.ones((7, 7), np.uint8))
        tolls = self._coarse(toll) * (1 + CHANGE_OF_MIND * is_off_path.ravel())
        weights = self._lengths * tolls[self._links].mean(axis=0)
        graph = csr_matrix((weights, self._links), (len(self._points),) * 2)
        goal = self._cell(np.array(self._simulation.scenario.goal))
        self._next = dijkstra(graph, False, goal, return_predecessors=True)[1]
