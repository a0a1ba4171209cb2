"""A drive on which the camera is not where its URDF says, and odometry is not exact."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, invert, planar_pose, rigid
from lqdm_core.sim import materials
from lqdm_core.sim.closed_loop.world import World, pool
from lqdm_core.sim.drive import aisle
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Lamp

CAMERA = Camera.from_field_of_view(320, 240, 70)
SMALL = Camera.from_field_of_view(160, 120, 70)
START, TICK = 100 * SECOND, 0.02


@cache
def hall(gloss=0.3, plain=False):
    """Mottled concrete under lamps, with a spill 3.5 m ahead."""
    shade = 1 + (0 if plain else 0.12) * materials.noise(np.random.default_rng(0), 512, 32, 3)
    concrete = materials.Texture(materials.coloured(0.4 * shade, np.ones(3)))
    lamps = [Lamp((x, 0.5, 2.5), (2, 2, 2)) for x in (4, 8)]
    floor = replace(aisle(), floor=concrete, gloss=gloss, lamps=lamps)
    scene = World((-2, -2, 14, 2), floor=floor).dry_scene
    return replace(scene, spills=[pool((3.5, 0.2), 0.6, 0.5)])


@dataclass
class UnsteadyDrive:
    scene: object
    camera: Camera = CAMERA
    height: float = 0.7
    tilt: float = 25.0
    off: tuple = (0.0, 0.0, 0.0)  # the true height, tilt and roll, less the URDF's
    late: float = 0.0  # the stamps, s
    seconds: float = 12.0
    rate: float = 5.0
    speed: float = 0.4
    weave: float = 0.3  # rad/s
    bumps: float = 0.2  # degrees
    dive: float = 2.0  # degrees per m/s2
    slips: tuple = (0.0, 0.0)  # between these seconds the wheels count 40% too much
    ramp: tuple = (np.inf, 0.0)  # the x at which it starts, and its degrees
    bracket: object = field(
        default_factory=lambda: np.eye(4)
    )  # where on the robot the camera stands
    seed: int = 0

    @property
    def urdf(self):
        return self.bracket @ camera_mount(self.height, self.tilt)

    @property
    def mounting(self):
        return self.bracket @ camera_mount(*np.add((self.height, self.tilt, 0), self.off))

    @cached_property
    def _paths(self):
        """Per tick: the true x, y, yaw, roll and pitch, and odometry's x, y and yaw."""
        rng, t = np.random.default_rng(self.seed), np.arange(-1, self.seconds + 1, TICK)
        speed = np.clip(0.8 * (t - 0.4), 0, self.speed)
        turn = self.weave * np.cos(1.3 * (t - 0.4)) * speed / max(self.speed, 1e-9)

        def path(steps, turns):
            yaw = np.cumsum(turns) - turns / 2
            return np.cumsum(steps * np.cos(yaw)), np.cumsum(steps * np.sin(yaw)), yaw

        sway = gaussian_filter1d(rng.normal(size=(2, len(t))), 3)
        sway *= self.bumps / sway.std() * (speed > 0)
        sway[1] -= self.dive * np.gradient(speed, TICK)
        steps, slipping = speed * TICK, (t > self.slips[0]) & (t < self.slips[1])
        counted = steps * (1 + rng.normal(0, 0.01) + rng.normal(0, 0.05, len(t)) + 0.4 * slipping)
        drift = steps * (rng.normal(0, 0.01) + rng.normal(0, 0.03, len(t)))
        odometry = path(counted, turn * TICK * (1 + rng.normal(0, 0.02)) + drift)
        return t, (*path(steps, turn * TICK), *sway), odometry + rng.normal(0, 2e-4, (3, len(t)))

    @property
    def times(self):
        return np.arange(0, self.seconds, 1 / self.rate)

    def stamp(self, time):
        return START + round((time + self.late) * SECOND)

    def odometry(self, stamp):
        t, _, odometry = self._paths
        if not t[0] <= (time := (stamp - START) / SECOND) <= t[-1]:
            raise LqdmError("no odometry")
        return planar_pose(*(np.interp(time, t, each) for each in odometry))

    def _seen(self, time, image_of):
        t, truth, _ = self._paths
        x, y, yaw, roll, pitch = (np.interp(time, t, each) for each in truth)
        start, degrees = self.ramp
        pitch -= degrees * np.clip((x - start) / 0.3 + 0.5, 0, 1)
        sway = Rotation.from_euler("xy", (roll, pitch), degrees=True)
        up = max(x - start, 0) * np.tan(np.radians(degrees))
        eye = planar_pose(x, y, yaw) @ rigid((0, 0, up), sway) @ self.mounting
        flat = View(self.scene, self.camera, eye)
        if not degrees:
            return image_of(flat)
        hinge = planar_pose(start, 0)
        slope = hinge @ rigid((0, 0, 0), Rotation.from_euler("y", -degrees, degrees=True))
        rays = self.camera.pixel_rays @ eye[:3, :3].T
        before = (start - eye[0, 3]) * -rays[:, 2] > eye[2, 3] * rays[:, 0]
        sloped = View(self.scene, self.camera, hinge @ invert(slope) @ eye)
        before = (before & (x < start)).reshape(self.camera.height, -1, 1)
        return np.where(before, image_of(flat), image_of(sloped))

    def photo(self, time):
        return self._seen(time, lambda view: view.photo(np.random.default_rng(0), wear=0.5))

    def masks(self, time):
        layers = ("liquid", "glass", "floor")
        stack = self._seen(time, lambda view: np.dstack([getattr(view, name) for name in layers]))
        return dict(zip(layers, np.ascontiguousarray(stack.transpose(2, 0, 1)), strict=True))
