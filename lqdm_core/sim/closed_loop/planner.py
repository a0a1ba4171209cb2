"""A simple planner that takes Nav2's place in the demo, tests and benchmarks, never on a robot.

It takes the cheapest way over the static map and the hazard cloud, and follows it by pure pursuit.
When that way is blocked it backs off, and looks at the block until it clears. Like Nav2's collision
monitor, it stops when the cloud does. Its numbers were chosen on the random layouts.
"""

import math

import cv2
import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Footprint, Velocity, at_poses
from lqdm_core.geometry.grid import LETHAL, Grid
from lqdm_core.geometry.poses import invert, move_xy, separation
from lqdm_core.guard.limits import top_speed
from lqdm_core.sim.closed_loop.simulation import Simulation

# As in the Nav2 parameters.
MAX_MARK_HEIGHT_M = 1.5
CLOUD_TIMEOUT_S = 1.0

# Planning
COARSE = 2  # map cells to a planning cell
REPLAN_S = 0.5
INFLATION_M = 0.4  # past the outline, as are the next lengths
CHANGE_OF_MIND = 0.2  # the extra cost, as a share, of leaving the last path

# Following
LOOKAHEAD_M = 0.25
CLEARANCE_M = 0.09
TURN_RATE = 1.0
TURN_FIRST_RAD = 0.7  # with the path farther to the side, it turns on the spot
BRAKING = 0.8
BRAKING_DELAY_S = 0.3
LENGTHS_M = np.arange(0, 1.3, 0.06)  # at which a command's arc is checked
MIN_FREE_M = 0.2  # of that arc
STEERING = (0, 0.4, -0.4, 0.9, -0.9, 1.6, -1.6)  # curvatures added to the one that is wanted

# Recovering
LOOK_FROM_M = 0.5  # from the robot's front to a block
BLOCK_M = 1.0  # marks this near to a barred place are the block that the robot looks at
STUCK_S = 2.0
DITHER_M = 0.4  # it is dithering if it stays so near one place...
DITHER_S = 8.0  # ...for so long
BACKING_SPEED = 0.25
BACK_S = 3.5
WATCH_S = 5.0


class GlobalPlan:
    """The cheapest way to the goal from every place. Places are in the map frame."""

    def __init__(self, static_map: Grid, footprint: Footprint, half_width: float) -> None:
        self._map = static_map
        self._inflation = footprint.radius + INFLATION_M
        self._half_width = half_width
        self._shape = static_map.costs[::COARSE, ::COARSE].shape
        rows, columns = self._shape
        cell = np.arange(rows * columns).reshape(rows, columns)
        neighbours = [
            (cell[:, :-1], cell[:, 1:]),
            (cell[:-1], cell[1:]),
            (cell[:-1, :-1], cell[1:, 1:]),
            (cell[:-1, 1:], cell[1:, :-1]),
        ]
        self._links = np.hstack([(a.ravel(), b.ravel()) for a, b in neighbours])
        row, column = np.divmod(cell.ravel(), columns)
        places = np.column_stack((column, row))
        self._points = (places * COARSE + 0.5) * static_map.resolution + static_map.origin
        self._lengths = np.hypot(*np.subtract(*self._points[self._links]).T)
        self._next = np.full(len(self._points), -1)  # each cell's next, toward the goal
        self.to_wall = self._distances(np.empty((0, 2)))
        self.to_obstacle = self.to_wall

    def update(self, start: Array, goal: Array, marks: Array, graded: Array) -> None:
        """Plans again, round N x 2 lethal marks and, if it can, round the graded ones."""
        self.to_obstacle = self._distances(marks)
        to_cost = self._distances(np.vstack((marks, graded)))
        costs = 1 + 65 * np.maximum(1 - to_cost / self._inflation, 0) ** 3
        is_on_a_mark = self.to_obstacle < self._half_width + 0.05
        is_in_a_wall = self.to_wall < self._half_width
        costs += 1e3 * is_on_a_mark + 1e6 * is_in_a_wall
        # It keeps to the side of a block that it chose, unless the other is clearly better.
        is_off_path: Array = np.ones(self._shape, np.uint8)
        is_off_path.flat[self._cells_from(start)] = 0
        is_off_path = cv2.erode(is_off_path, np.ones((7, 7), np.uint8))
        cell_costs = _coarse(costs) * (1 + CHANGE_OF_MIND * is_off_path.ravel())
        weights = self._lengths * cell_costs[self._links].mean(axis=0)
        graph = csr_matrix((weights, self._links), (len(self._points),) * 2)
        self._next = dijkstra(graph, False, self._cell(goal), return_predecessors=True)[1]

    def path(self, start: Array) -> tuple[Array, Array]:
        """Returns the next N x 2 points of the way, and each one's distance to an obstacle."""
        path = self._cells_from(start)[:25]
        return self._points[path], _coarse(self.to_obstacle)[path]

    def sample(self, distances: Array, points: Array) -> Array:
        """Returns `to_wall` or `to_obstacle` at M x N x 2 points."""
        places = (self._places(points) - 0.5).astype(np.float32)
        return cv2.remap(distances, places, None, cv2.INTER_LINEAR)

    def _cells_from(self, start: Array) -> list[int]:
        path = [self._cell(start)]
        while self._next[path[-1]] >= 0:
            path.append(self._next[path[-1]])
        return path

    def _places(self, xy: Array) -> Array:
        return (xy - self._map.origin) / self._map.resolution

    def _cell(self, xy: Array) -> int:
        column, row = np.round((self._places(xy) - 0.5) / COARSE).astype(int)
        return int(np.ravel_multi_index((row, column), self._shape, mode="clip"))

    def _distances(self, points: Array) -> Array:
        """Returns the distance from each map cell to a wall or to one of N x 2 points."""
        is_free = (self._map.costs <= 0).astype(np.uint8)
        last_cell = np.array(is_free.shape[::-1]) - 1
        x, y = np.clip(self._places(points), 0, last_cell).astype(int).T
        is_free[y, x] = 0
        return cv2.distanceTransform(is_free, cv2.DIST_L2, 5) * np.float32(self._map.resolution)


def _coarse(values: Array) -> Array:
    return values[::COARSE, ::COARSE].ravel()


class Planner:
    """It works in the map frame, where the localiser puts the robot."""

    def __init__(self, simulation: Simulation) -> None:
        scenario = simulation.scenario
        self._simulation = simulation
        self._robot = scenario.robot
        self._plan = GlobalPlan(
            scenario.world.static_map, self._robot.footprint, self._robot.half_width
        )
        self._marks = np.empty((0, 2))
        self._grids: dict[str, Grid] = {}
        self._planned_at = self._cloud_at = self._back_until = self._watch_until = -math.inf
        self._moved_at = self._dithers_since = self._seconds
        self._moved_to = self._pose
        self._dithers_round = self._pose[:2, 3]
        self._block = np.zeros(2)

    @property
    def _seconds(self) -> float:
        return self._simulation.now / SECOND

    @property
    def _pose(self) -> Array:
        return self._simulation.base.map_from_odom @ self._simulation.base.odom_from_floor

    def set_cloud(self, points: Array) -> None:
        is_mark = (points[:, 2] > 0) & (points[:, 2] < MAX_MARK_HEIGHT_M)
        self._marks = move_xy(self._pose, points[is_mark, :2])
        self._cloud_at = self._seconds

    def set_grid(self, layer: str, grid: Grid) -> None:
        """Takes a layer's graded costs. Its lethal ones come by the cloud."""
        self._grids[layer] = grid

    def command(self) -> Velocity:
        simulation = self._simulation
        seconds = self._seconds
        if seconds - self._planned_at >= REPLAN_S:
            self._replan()
        is_blind = simulation.perception and seconds - self._cloud_at > CLOUD_TIMEOUT_S
        has_moved = sum(separation(simulation.base.odom_from_floor, self._moved_to)) > 0.06
        if is_blind or has_moved:
            self._note_progress(max(seconds, self._moved_at))
        if is_blind:
            return Velocity()
        if simulation.during(simulation.scenario.reverses):  # heedless of all but the walls
            return self._first_free([Velocity(-self._robot.speed)], self._plan.to_wall)
        if seconds - self._moved_at > STUCK_S:
            self._back_until = seconds + BACK_S
            self._note_progress(self._back_until)
        return self._first_free(self._options(), self._plan.to_obstacle)

    def _options(self) -> list[Velocity]:
        """Returns the commands that it would like, the best first."""
        footprint = self._robot.footprint
        points, gaps = self._plan.path(self._pose[:2, 3])
        ahead = move_xy(invert(self._pose), points)
        ranges = np.hypot(*ahead.T)
        x, y = ahead[np.argmax(ranges >= min(footprint.front + LOOKAHEAD_M, ranges.max()))].tolist()
        is_barred = gaps < min(self._robot.half_width + CLEARANCE_M / 2, gaps[0])
        to_block = ranges[is_barred].min(initial=np.inf) - footprint.front

        self._back_off_if_dithering(points, gaps)
        if self._seconds < self._back_until:
            turn = math.copysign(TURN_RATE, y)
            shares = (0.0,) if footprint.corners is None else (0.15, 0.0, -0.15)
            return [Velocity(-BACKING_SPEED, 0, turn * share) for share in shares]
        if self._seconds < self._watch_until:
            self._note_progress(self._seconds)
            return [self._turn_to_block(self._block)]
        if to_block < LOOK_FROM_M + 0.2:
            self._note_progress(self._seconds)
            look = self._turn_to_block(points[is_barred.argmax()])
            back = Velocity(-BACKING_SPEED)
            is_too_near = to_block < LOOK_FROM_M - 0.2 and abs(look.yaw) < TURN_FIRST_RAD
            return [back, look] if is_too_near else [look, back]
        return self._pursuit(x, y, to_block)

    def _pursuit(self, x: float, y: float, to_block: float) -> list[Velocity]:
        """Returns the commands that lead to a point ahead of the robot, the best first."""
        bearing = abs(math.atan2(y, x))
        turn = Velocity(yaw=math.copysign(TURN_RATE, y))
        max_speed = top_speed(to_block - LOOK_FROM_M, BRAKING_DELAY_S, BRAKING) + 0.1
        options = [turn] if bearing > TURN_FIRST_RAD else []
        if x > 0:
            for curvature in 2 * y / max(x * x + y * y, 1e-3) + np.array(STEERING):
                speed = min(self._robot.speed, TURN_RATE / max(abs(curvature), 1e-3), max_speed)
                options.append(Velocity(speed, 0.0, speed * curvature))
        if bearing > 0.2:
            options.append(turn)
        return options

    def _note_progress(self, seconds: float) -> None:
        self._moved_at = seconds
        self._moved_to = self._simulation.base.odom_from_floor

    def _back_off_if_dithering(self, points: Array, gaps: Array) -> None:
        place = self._pose[:2, 3]
        is_tight = gaps.min() < self._robot.half_width + 0.2
        if math.dist(place, self._dithers_round) > DITHER_M:
            self._dithers_since = self._seconds
            self._dithers_round = place
        elif is_tight and self._seconds - self._dithers_since > DITHER_S:
            self._block = points[gaps.argmin()]
            self._back_until = self._seconds + BACK_S
            self._watch_until = self._dithers_since = self._back_until + WATCH_S
            self._dithers_round = place

    def _turn_to_block(self, place: Array) -> Velocity:
        """Returns a turn toward the marks round a place on the path."""
        block = self._marks[np.hypot(*(self._marks - place).T) < BLOCK_M]
        x, y = move_xy(invert(self._pose), block.mean(axis=0) if len(block) else place)
        return Velocity(yaw=min(max(math.atan2(y, x), -TURN_RATE), TURN_RATE))

    def _first_free(self, options: list[Velocity], distances: Array) -> Velocity:
        """Returns the first option that keeps its distance, slowed to stop in time, or a stop."""
        footprint = self._robot.footprint
        for option in options:
            speed = footprint.sweep_speed(option)
            if not speed:
                return option
            swept = at_poses(option.poses(LENGTHS_M / speed), footprint.outline[0])
            gaps = self._plan.sample(distances, move_xy(self._pose, swept)).min(axis=1)
            free = LENGTHS_M[gaps < min(CLEARANCE_M, gaps[0] - 0.01)].min(initial=np.inf)
            if free > MIN_FREE_M:
                return option.scaled(
                    min(top_speed(free - 0.1, BRAKING_DELAY_S, BRAKING) / speed, 1.0)
                )
        return Velocity()

    def _replan(self) -> None:
        self._planned_at = self._seconds
        graded = [np.empty((0, 2))]
        for grid in self._grids.values():
            costs = np.where(grid.costs < LETHAL, grid.costs, 0)
            in_odom = grid._replace(costs=costs).marked()
            graded.append(move_xy(self._simulation.base.map_from_odom, in_odom))
        goal = np.array(self._simulation.scenario.goal)
        self._plan.update(self._pose[:2, 3], goal, self._marks, np.vstack(graded))
