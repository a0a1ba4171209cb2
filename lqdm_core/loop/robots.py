"""The simulated robots, and the ways in which a real one differs from its description."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.geometry.footprint import Footprint
from lqdm_core.geometry.poses import camera_mount, planar_pose

Span = tuple[float, float]  # seconds from the cue to its start, and to its end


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
    # Of the first camera. Places in the picture run from 0 to 1.
    lens_drop: tuple[float, float] | None = None  # where it shows as a spill
    lamp: tuple[float, float, float] | None = None  # in the world; its reflection shows as a spill
    mist: Span | None = None  # which shows as clear floor

    @classmethod
    def random(cls, rng: Generator) -> "Flaws":
        """Returns flaws of the base and the mounting. The picture is left clean."""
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
