"""A scene with a camera in it. The camera stands over the origin and faces along x."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim import tracing
from lqdm_core.sim.scene import Point, Scene


@dataclass
class Shot:
    scene: Scene
    camera: Camera
    world_from_camera: Array
    level: float = 0.0  # the height of the surface that spills lie on

    @property
    def eye(self) -> Array:
        return self.world_from_camera[:3, 3]

    def reach(self, point: Point) -> float:
        """How far the camera is from a point on the surface."""
        return math.dist(self.eye, (*point, self.level))

    def spot(self, rng: Generator) -> Point | None:
        """Somewhere in view on the surface: not far off, and not beyond a wall."""
        pixels = rng.uniform(0.08, 0.92, (48, 2)) * (self.camera.width, self.camera.height)
        rays = self.camera.rays(pixels) @ self.world_from_camera[:3, :3].T
        hits = tracing.trace(self.scene, np.broadcast_to(self.eye, rays.shape), rays)
        good = np.abs(hits.points[:, 2] - self.level) < 1e-3
        good &= hits.distance < 0.5 + 6 * (self.eye[2] - self.level)
        if self.scene.beyond:
            good &= self.scene.beyond.depth(hits.points) < -0.3
        return tuple(hits.points[good][0, :2].tolist()) if good.any() else None
