"""A base with lag and noisy odometry behind the guard, on a map that the test draws."""

from collections import deque

import cv2
import numpy as np

from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Footprint, Velocity, polygon_distance
from lqdm_core.geometry.grid import LETHAL, Grid
from lqdm_core.geometry.poses import invert, move_xy, planar_pose
from lqdm_core.guard.guard import Guard
from lqdm_core.guard.settings import GuardSettings

ROUND = Footprint(0.22)
SCRUBBER = Footprint.of_polygon(np.array([(0.7, 0.3), (0.7, -0.3), (-0.2, -0.3), (-0.2, 0.3)]))


def grid(value=-1, resolution=0.05):
    side = round(12 / resolution)
    return Grid(np.full((side, side), value, np.int8), (-6.0, -6.0), resolution)


def boxes(*spans, value=LETHAL, on=None):
    """Each is least and greatest x, then least and greatest y."""
    on = on or grid()
    for span in spans:
        x0, x1, y0, y1 = (round((each + 6) / on.resolution) for each in span)
        on.costs[y0:y1, x0:x1] = value
    return on


def borders(marks):
    """Points at most 2.5 cm apart on the marked cells' squares, wherever they meet free floor."""
    is_marked = (marks.costs == LETHAL).astype(np.uint8)
    rim = is_marked > cv2.erode(is_marked, np.ones((3, 3), np.uint8))
    steps = np.linspace(-0.5, 0.5, int(np.ceil(marks.resolution / 0.025)) + 1)
    square = np.array([(a, b) for a in steps for b in steps if 0.5 in (abs(a), abs(b))])
    return (marks._replace(costs=rim).marked()[:, None] + square * marks.resolution).reshape(-1, 2)


class Drive:
    """`rates` are the base's accelerations along x, y and yaw. It obeys `delay` steps late."""

    def __init__(
        self,
        outline=ROUND,
        rates=(1, 1, 3.2),
        delay=1,
        noise=0.001,
        seed=0,
        step=0.05,
        **settings,
    ):
        self.guard = Guard(GuardSettings(**settings))
        self.guard.published_footprint = self.footprint = outline
        self.corners = outline and outline.corners  # the true outline, which may be concave
        self.rates, self.noise, self.rng = np.array(rates), noise, np.random.default_rng(seed)
        self.now, self.pose, self.velocity = 100 * SECOND, np.eye(4), np.zeros(3)
        self.step = step
        self.floor, self.latency = grid(0), 0.2  # with no latency, no image comes
        self._sent, self._steps = deque([Velocity()] * delay), 0
        self.mark(glass=grid(), liquid=grid())

    @property
    def x(self):
        return self.pose[0, 3]

    def mark(self, **layers):
        """Returns itself. `least_gap` is to the last of these, from now on."""
        for layer, marks in layers.items():
            self.guard.set_hazards(layer, marks)
        self.avoid(borders(marks))
        return self

    def avoid(self, points):
        self.points, self.least_gap = np.asfortranarray(points), np.inf

    def gap(self):
        x, y = self.points.T - self.pose[:2, 3:]
        is_near = x * x + y * y < (self.footprint.radius + 0.3) ** 2
        points = move_xy(invert(self.pose), self.points[is_near])
        if not len(points):
            return 0.3
        if self.corners is None:
            return np.hypot(*points.T).min(initial=9) - self.footprint.radius
        return polygon_distance(self.corners, points).min(initial=9)

    def report_pose(self):
        error = planar_pose(*self.rng.normal(0, self.noise, 3))
        self.guard.set_pose(self.pose @ error, self.now, self.now)

    def run(self, seconds, *command):
        """Returns the last verdict."""
        command = Velocity(*command)
        for _ in range(round(seconds / self.step)):
            self.report_pose()
            if self.latency and self._steps % 2 == 0:
                stamp = self.now - round(self.latency * SECOND)
                self.guard.set_clean_floor(self.floor, stamp, self.now)
            verdict = self.guard.check(command, self.now)
            scale = verdict.velocity_scale
            self._sent.append(command.scaled(scale) if scale else Velocity())
            most = self.rates * self.step
            change = np.clip(np.subtract(self._sent.popleft(), self.velocity), -most, most)
            mean, self.velocity = Velocity(*(self.velocity + change / 2)), self.velocity + change
            self.pose = self.pose @ planar_pose(*mean.poses(np.array([self.step]))[0])
            self.now, self._steps = self.now + round(self.step * SECOND), self._steps + 1
            if len(self.points) and any(mean):
                self.least_gap = min(self.least_gap, self.gap())
        return verdict
