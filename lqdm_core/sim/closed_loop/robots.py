"""The simulated robots: their shapes, their flaws, and how their base moves and reports it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.footprint import Footprint, Velocity, arc_poses
from lqdm_core.geometry.poses import camera_mount, invert, planar_pose

Span = tuple[float, float]  # seconds from the cue to its start, and to its end

# Of the differential base and its localiser.
STEP = SECOND // 20
ACCELERATION = np.array([1.0, 0.0, 3.2])
SUSPENSION_S = 0.15
LOCALISER_PERIOD = SECOND // 2
LOCALISER_MEMORY = 0.7


@dataclass(frozen=True)
class RobotModel:
    footprint: Footprint
    speed: float
    cameras: dict[str, Array]  # floor_from_camera by name, as in the URDF. The first looks ahead

    @property
    def half_width(self) -> float:
        return float(self.footprint.farthest_point(np.array([0.0, 1.0]))[1])


def round_robot(height: float = 0.7, tilt: float = 25.0) -> RobotModel:
    return RobotModel(Footprint(0.22), 0.5, {"": camera_mount(height, tilt)})


def scrubber(height: float = 0.5, tilt: float = 18.0) -> RobotModel:
    """Returns a 0.9 x 0.6 m robot, with its axle 0.2 m from the back and a camera at each end."""
    corners = np.array([(0.7, 0.3), (-0.2, 0.3), (-0.2, -0.3), (0.7, -0.3)])
    ends = {"front": planar_pose(0.7, 0), "rear": planar_pose(-0.2, 0, np.pi)}
    cameras = {name: end @ camera_mount(height, tilt) for name, end in ends.items()}
    return RobotModel(Footprint.of_polygon(corners), 1.2, cameras)


@dataclass(frozen=True)
class Flaws:
    """Angles are degrees. The defaults are those of an ordinary robot."""

    odometry_noise: float = 0.0005  # m and rad, in each pose
    scale_error: float = 0.01  # of odometry's distances and turns
    yaw_drift: float = 0.5  # per metre
    localiser_noise: float = 0.02  # m, and half as many rad, twice a second
    tilt_error: float = -1.5  # each camera looks this much lower than the URDF says
    roll_error: float = 0.5
    dive: float = 1.0  # per m/s2 of braking
    stamp_offset: float = 0.04  # seconds late
    dropped_frames: float = 0.05  # a share
    motor_lag: float = 0.08  # a time constant, s
    # Of the first camera. Places in the image run from 0 to 1.
    lens_drop: tuple[float, float] | None = None  # where it shows as a spill
    lamp: tuple[float, float, float] | None = None  # in the world; its reflection shows as a spill
    mist: Span | None = None  # which shows as clear floor

    @classmethod
    def random(cls, rng: Generator) -> "Flaws":
        """Returns flaws of the base and the mounting. The image is left clean."""
        return cls(
            odometry_noise=10 ** rng.uniform(-5, -3),
            scale_error=rng.uniform(-0.02, 0.02),
            yaw_drift=rng.uniform(-1, 1),
            localiser_noise=rng.uniform(0.01, 0.03),
            tilt_error=rng.uniform(-3, 3),
            roll_error=rng.uniform(-1.5, 1.5),
            dive=rng.uniform(0.3, 1.5),
            stamp_offset=rng.uniform(-0.08, 0.08),
            dropped_frames=rng.uniform(0, 0.1),
            motor_lag=rng.uniform(0.03, 0.12),
        )


IDEAL = Flaws(0, 0, 0, 0, 0, 0, 0, 0, 0, 0)


class Base:
    """A differential base: how it really moves, and what its odometry and its localiser report.

    The world is the map frame. Odometry starts there too, and drifts.
    """

    def __init__(self, pose: Array, flaws: Flaws, rng: Generator) -> None:
        self.pose = pose
        self.velocity = Velocity()
        self.pitch = 0.0  # nose down, in radians
        self.odom_from_floor = pose
        self.map_from_odom = np.eye(4)
        self._flaws = flaws
        self._rng = rng
        self._odometry = pose
        self._localiser_error = np.zeros(3)

    def next_pose(self, command: Velocity) -> Array:
        """Sets the velocity for one step, and returns where that leads."""
        seconds = STEP / SECOND
        flaws = self._flaws
        wanted = np.subtract(command, self.velocity) * seconds / (seconds + flaws.motor_lag)
        change = np.clip(wanted, -ACCELERATION * seconds, ACCELERATION * seconds)
        self.velocity = Velocity(*(self.velocity + change).tolist())
        dive = math.radians(flaws.dive) * -change[0] / seconds
        self.pitch += (dive - self.pitch) * seconds / (seconds + SUSPENSION_S)
        return self.pose @ planar_pose(*arc_poses(np.array(self.velocity) * seconds))

    def move(self, pose: Array, now: int) -> None:
        flaws = self._flaws
        self.pose = pose
        x, y, turn = np.array(self.velocity) * STEP / SECOND * (1 + flaws.scale_error)
        turn += math.radians(flaws.yaw_drift) * x
        self._odometry = self._odometry @ planar_pose(*arc_poses(np.array([x, y, turn])))
        noise = self._rng.normal(0, flaws.odometry_noise, 3)
        self.odom_from_floor = self._odometry @ planar_pose(*noise)
        if now % LOCALISER_PERIOD == 0:
            fresh = self._rng.normal(0, flaws.localiser_noise, 3) * (1, 1, 0.5)
            self._localiser_error *= LOCALISER_MEMORY
            self._localiser_error += math.sqrt(1 - LOCALISER_MEMORY**2) * fresh
            believed = pose @ planar_pose(*self._localiser_error)
            self.map_from_odom = believed @ invert(self._odometry)
