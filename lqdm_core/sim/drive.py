"""A robot's drive toward a spill: the scene of the demo, of rendered bags and of benchmarks."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, planar_pose
from lqdm_core.sim import floorings, materials
from lqdm_core.sim.assets import Assets
from lqdm_core.sim.render import View
from lqdm_core.sim.scene import Decal, Scene, Solid, Spill


def aisle(seed: int = 0) -> Scene:
    """A tiled aisle with crates, a painted line, and spilt tea 2.9 m ahead."""
    rng = np.random.default_rng([seed, 7])
    shade = 1 + 0.04 * materials.noise(rng, 512, 4, 6)
    shade[:3] = shade[:, :3] = shade[256:259] = shade[:, 256:259] = 0.55
    floor = materials.Texture(shade[..., None] * np.array([0.46, 0.45, 0.42], np.float32))
    stripe = np.zeros((256, 256), np.float32)
    stripe[127:129] = 1
    scene = Scene(materials.made_up_panorama(rng), floor, centre=(2.0, 0.0), floor_repeat=1.2)
    scene.decals = [Decal(stripe, (3.0, y), 10.0, colour=(0.8, 0.55, 0.02)) for y in (-1.0, 1.2)]
    scene.solids = [
        Solid((3.6, 1.75, 0.35), (0.8, 0.6, 0.7), 0.1),
        Solid((4.8, -1.6, 0.5), (1.0, 0.8, 1.0), -0.05, colour=(0.08, 0.16, 0.4)),
        Solid((5.4, 1.7, 0.25), (0.6, 0.6, 0.5), 0.3),
    ]
    outline = materials.spill_outline(rng, splashy=False)
    scene.spills = [Spill(outline, (2.9, 0.15), 0.8, tint=(0.6, 0.32, 0.1))]
    return scene


def random_floor(rng: np.random.Generator) -> Scene:
    """Bare, in a made-up room."""
    assets = Assets()
    scene = Scene(
        assets.panorama(rng), materials.Texture(floorings.flooring(rng, assets)), radius=16
    )
    scene.gloss, scene.floor_repeat = rng.uniform(0, 0.9), rng.uniform(0.7, 1.9)
    return scene


def random_mounting(rng: np.random.Generator) -> tuple[float, float]:
    """A camera's height in metres, and a tilt in degrees that suits it."""
    height = rng.uniform(0.4, 1.0)
    return height, 8 + 20 * height + rng.uniform(-4, 4)


@dataclass
class Drive:
    scene: Scene = field(default_factory=aisle)
    camera: Camera = field(default_factory=lambda: Camera.from_field_of_view(640, 480, 70))
    floor_from_camera: Array = field(default_factory=lambda: camera_mount(0.7, 25))
    distance: float = 1.7

    def pose(self, done: float) -> Array:
        """odom_from_floor, when the fraction `done` of the drive is behind."""
        return planar_pose(self.distance * done, 0.05 * np.sin(3 * done), 0.09 * np.cos(3 * done))

    def view(self, done: float) -> View:
        return View(self.scene, self.camera, self.pose(done) @ self.floor_from_camera)

    def photo(self, done: float) -> Array:
        return self.view(done).photo(np.random.default_rng(0), wear=0.5)


def true_outline(spill: Spill) -> tuple[Array, Array]:
    """A spill's centre of area, and its edge as a closed N x 2 line."""
    wet = spill.picture.astype(np.uint8)
    ring = max(cv2.findContours(wet, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)[:, 0]
    texels = np.vstack((np.argwhere(wet).mean(axis=0)[::-1], ring, ring[:1]))
    world = planar_pose(*spill.centre, spill.yaw)
    points = ((texels + 0.5) / len(wet) - 0.5) * spill.size @ world[:2, :2].T + world[:2, 3]
    return points[0], points[1:]
