"""Scenes with known hazards, 40 m from odom's origin."""

import numpy as np

from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, move_xy, planar_pose
from lqdm_core.sim.drive import aisle
from lqdm_core.sim.materials import spill_outline
from lqdm_core.sim.scene import Pane, Scene, Solid, Spill

START = planar_pose(32.0, -24.0, 0.7)
PLUMB_BOB = Camera(320, 240, 230, 232, 163, 118, (-0.28, 0.08, 0.001, -0.002, 0.0))
MOUNT = camera_mount(0.8, 22)
_AISLE = aisle()
_POOL = spill_outline(np.random.default_rng(1), splashy=False)


def ahead(x, y=0.0):
    """A point in odom, from one as the robot at its start would give it."""
    return tuple(move_xy(START, np.array([[x, y]]))[0])


def pose(x=0.0, y=0.0, yaw=0.0):
    return START @ planar_pose(x, y, yaw)


def scene(*things):
    result = Scene(_AISLE.panorama, _AISLE.floor, centre=ahead(0), radius=40)
    for thing in things:
        {Spill: result.spills, Pane: result.panes, Solid: result.solids}[type(thing)].append(thing)
    return result


def spill(x=2.0, y=0.0, size=0.7, z=0.0):
    return Spill(_POOL, ahead(x, y), size, z=z, tint=(0.6, 0.32, 0.1))


def pane(start=(2.5, -0.8), end=(2.5, 0.8)):
    return Pane(ahead(*start), ahead(*end))


def passer_by(x=1.3):
    return Solid((*ahead(x), 0.9), (0.3, 0.8, 1.8), yaw=0.7)


def wall(x, height=2.5, width=8.0):
    """Its face is `x` ahead."""
    return Solid((*ahead(x + 0.02), height / 2), (0.04, width, height), yaw=0.7)


def drink_on_a_table(x=1.5):
    return Solid((*ahead(x), 0.2), (0.5, 0.7, 0.4), yaw=0.7), spill(x, size=0.2, z=0.4)


def distance_to_pane(glass, points):
    start, span = np.array(glass.start), np.subtract(glass.end, glass.start)
    share = np.clip((points - start) @ span / (span @ span), 0, 1)
    return np.hypot(*(points - start - share[:, None] * span).T)
