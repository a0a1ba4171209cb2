"""Random scenes for training: spills among things that only look like them."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.media.photos import PHOTO_SUFFIXES, find_files
from lqdm_core.sim import materials
from lqdm_core.sim.materials import Panorama, Texture, random_colour
from lqdm_core.sim.scene import Decal, Pane, Point, Scene, Solid, Spill
from lqdm_core.sim.tracing import PANORAMA_HEIGHT

# Share, tint and body colour: water, tea, oil, coffee, wine, milk, milky coffee.
LIQUIDS = [
    (0.32, (0.72, 0.72, 0.72), None),
    (0.18, (0.72, 0.42, 0.14), None),
    (0.14, (0.85, 0.70, 0.22), None),
    (0.12, (0.20, 0.08, 0.03), None),
    (0.06, (0.45, 0.05, 0.08), None),
    (0.08, (0.8, 0.8, 0.8), (0.85, 0.83, 0.75)),
    (0.10, (0.7, 0.5, 0.3), (0.42, 0.24, 0.10)),
]


@dataclass
class Assets:
    """Panoramas and floor textures. What is missing is made up."""

    panoramas: list[Panorama] = field(default_factory=list)
    textures: list[Texture] = field(default_factory=list)

    @classmethod
    def read(cls, panoramas: Path | None, textures: Path | None) -> "Assets":
        return cls([*map(Panorama, _pictures(panoramas))], [*map(Texture, _pictures(textures))])

    def panorama(self, rng: Generator) -> Panorama:
        if self.panoramas and rng.random() < 0.88:
            return self.panoramas[rng.integers(len(self.panoramas))]
        return materials.made_up_panorama(rng)

    def texture(self, rng: Generator) -> Texture:
        if self.textures and rng.random() < 0.6:
            return self.textures[rng.integers(len(self.textures))]
        return materials.made_up_texture(rng)


def _pictures(folder: Path | None) -> list[Array]:
    files = find_files(folder, PHOTO_SUFFIXES | {".hdr"}) if folder else []
    if folder and not files:
        raise LqdmError(f"no pictures in {folder}")
    return [materials.read_linear(path) for path in files]


@dataclass
class Shot:
    scene: Scene
    camera: Camera
    world_from_camera: Array

    def floor_point(self, rng: Generator, farthest: float) -> Point:
        """Somewhere on the visible floor."""
        pixels = rng.uniform(0.05, 0.95, (32, 2)) * (self.camera.width, self.camera.height)
        rays = self.camera.rays(pixels) @ self.world_from_camera[:3, :3].T
        xy = rays[:, :2] * (self.world_from_camera[2, 3] / np.maximum(-rays[:, 2:], 1e-3))
        near = xy[np.hypot(*xy.T) < farthest]
        return tuple(near[0]) if len(near) else (farthest, 0.0)


def random_shot(
    rng: Generator, assets: Assets, size: tuple[int, int], wet: float, glass: float
) -> Shot:
    """`size` is (width, height). `wet` and `glass` are the chances of spills and of a pane."""
    is_wet = rng.random() < wet
    camera = Camera.from_field_of_view(*size, rng.uniform(52, 92))
    scene = Scene(assets.panorama(rng), None, panorama_yaw=rng.uniform(0, 2 * np.pi))
    if scene.panorama in assets.panoramas and rng.random() < (0.2 if is_wet else 0.45):
        # From its own viewpoint a panorama is a real photo of a real room.
        tilt = rng.uniform(28, 55) if is_wet else rng.uniform(-10, 35)
        shot = Shot(scene, camera, camera_mount(PANORAMA_HEIGHT, tilt, rng.normal(0, 3)))
        scene.gloss, farthest = 0.0, 2.2
    else:
        height = float(np.exp(rng.uniform(np.log(0.15), np.log(1.6))))
        tilt = rng.uniform(4 + 8 * height, 32 + 18 * height) if is_wet else rng.uniform(0, 45)
        shot = Shot(scene, camera, camera_mount(height, tilt, rng.normal(0, 2.5)))
        scene.radius = rng.uniform(3 + height, 9)
        farthest = min(scene.radius - 1, 1 + 5 * height)
        _lay_floor(rng, assets, shot, farthest)
    for _ in range(rng.choice([0, 1, 2, 3, 5]) if scene.floor else rng.choice([0, 0, 0, 1])):
        scene.solids += _furniture(rng, assets, shot.floor_point(rng, scene.radius - 0.5))
    for _ in range(rng.choice([1, 1, 1, 2, 3]) if is_wet else 0):
        centre = shot.floor_point(rng, farthest)
        reach = float(np.hypot(np.hypot(*centre), shot.world_from_camera[2, 3]))
        scene.spills.append(_spill(rng, centre, min(reach * rng.uniform(0.25, 1.0), 2.5)))
    if rng.random() < glass:
        _add_pane(rng, scene, shot.floor_point(rng, farthest))
    return shot


def _lay_floor(rng: Generator, assets: Assets, shot: Shot, farthest: float) -> None:
    scene = shot.scene
    scene.floor = assets.texture(rng)
    scene.floor_repeat, scene.floor_yaw = rng.uniform(0.7, 2.5), rng.uniform(0, np.pi)
    scene.floor_tint = np.exp(rng.normal(0.1, 0.25) + rng.normal(0, 0.08, 3))
    scene.gloss = rng.choice([0.03, rng.uniform(0.1, 0.6), rng.uniform(0.6, 1.3)])
    scene.roughness = float(np.exp(rng.uniform(np.log(0.003), np.log(0.06))))
    scene.waviness = rng.choice([0, rng.uniform(0, 0.015)])
    for _ in range(rng.integers(0, 5)):
        scene.decals.append(_decal(rng, assets, shot.floor_point(rng, farthest)))


def _spill(rng: Generator, centre: Point, size: float) -> Spill:
    _, tint, body = LIQUIDS[rng.choice(len(LIQUIDS), p=[liquid[0] for liquid in LIQUIDS])]
    if rng.random() < 0.08:  # juice, detergent or coolant
        tint, body = tuple(rng.uniform(0.1, 0.9, 3)), None
    outline = materials.spill_outline(rng, splashy=rng.random() < 0.85)
    spill = Spill(outline, centre, size, rng.uniform(0, 2 * np.pi))
    spill.tint = np.array(tint) ** rng.uniform(0.45, 1.7)
    spill.rim, spill.ripple = rng.uniform(0.003, 0.012), rng.choice([0, rng.uniform(0, 0.02)])
    if body:
        spill.body, spill.opacity = np.array(body) * rng.uniform(0.6, 1.1), rng.uniform(0.5, 1.4)
    return spill


def _decal(rng: Generator, assets: Assets, centre: Point) -> Decal:
    picture = np.zeros((256, 256), np.float32)
    decal = Decal(picture, centre, rng.uniform(0.5, 2.5), rng.uniform(0, np.pi), random_colour(rng))
    kind = rng.choice(["line", "mat", "litter", "shadow", "sunlight", "dirt"])
    blur = 0.6
    if kind == "line":
        picture[127 : 127 + rng.integers(2, 5)], decal.size, blur = 1, 8.0, 0.3
        decal.colour = [(0.8, 0.55, 0.02), (0.8, 0.8, 0.8), decal.colour][rng.integers(3)]
    elif kind == "mat":
        if rng.random() < 0.25:
            cv2.circle(picture, (128, 128), 90, (1,), -1)
        else:
            picture[8:-8, 8 : rng.integers(100, 248)] = 1
        decal.texture = assets.texture(rng) if rng.random() < 0.6 else None
    elif kind == "litter":  # paper, a drain cover, a cable
        x, y, w, h = rng.integers((60, 60, 10, 10), (160, 160, 50, 50))
        picture[y : y + h, x : x + w] = 1
        cable = np.cumsum(np.cumsum(rng.normal(0, 1.5, (30, 2)), axis=0), axis=0) + 128
        cv2.polylines(picture, [np.clip(cable, 4, 252).astype(np.int32)], False, (1,), 1)
    elif kind == "shadow":
        for start, end in rng.integers(50, 206, (rng.integers(1, 6), 2, 2)).tolist():
            cv2.line(picture, start, end, (1,), int(rng.integers(4, 60)))
        decal.colour, decal.is_light, blur = np.full(3, rng.uniform(0.3, 0.75)), True, 7.0
    elif kind == "sunlight":
        picture[30:-30, 70:-70] = 1
        picture[:: rng.integers(30, 100)] = picture[:, 126:130] = 0
        decal.colour, decal.is_light = np.array([1.1, 1, 0.85]) * rng.uniform(1.6, 5), True
        blur = 2.0
    else:
        fade = np.outer(np.hanning(256), np.hanning(256))
        picture[:] = np.clip(materials.noise(rng, 256, 6, 6) * 0.5, 0, 1) * fade
        decal.colour, decal.is_light = np.full(3, rng.uniform(0.4, 0.8)), True
    decal.picture = cv2.GaussianBlur(picture, (0, 0), blur * rng.uniform(0.3, 1.5))
    return decal


def _furniture(rng: Generator, assets: Assets, at: Point) -> list[Solid]:
    kind = rng.choice(["crate", "cabinet", "table", "lump", "small"])
    lowest, highest = {
        "crate": ((0.2, 0.2, 0.1), (0.7, 0.7, 0.7)),
        "cabinet": ((0.1, 0.7, 0.7), (0.6, 3.0, 2.4)),
        "table": ((0.4, 0.4, 0.4), (0.9, 1.4, 0.8)),
        "lump": ((0.15, 0.15, 0.08), (0.6, 0.6, 0.5)),
        "small": ((0.05, 0.05, 0.03), (0.25, 0.25, 0.25)),
    }[kind]
    depth, width, height = rng.uniform(lowest, highest)
    push = 1 + (np.hypot(depth, width) / 2 + 0.2) / max(np.hypot(*at), 0.05)  # clear of the camera
    x, y, yaw = at[0] * push, at[1] * push, rng.uniform(-0.9, 0.9)
    colour, gloss = random_colour(rng), rng.choice([0, rng.uniform(0, 1.5)])
    texture = assets.texture(rng) if rng.random() < 0.4 else None
    if kind != "table":
        is_round = kind == "lump" or (kind == "small" and rng.random() < 0.5)
        size = (depth, width, height)
        return [Solid((x, y, height / 2), size, yaw, colour, texture, gloss, is_round)]
    parts = [Solid((x, y, height), (depth, width, 0.04), yaw, colour, texture, gloss)]
    for dx, dy in 0.45 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * (depth, width):
        foot = complex(x, y) + complex(dx, dy) * np.exp(1j * yaw)
        parts.append(Solid((foot.real, foot.imag, height / 2), (0.04, 0.04, height), yaw, colour))
    return parts


def _add_pane(rng: Generator, scene: Scene, at: Point) -> None:
    yaw, height = rng.uniform(-0.9, 0.9), rng.uniform(1.0, 2.6)
    half = rng.uniform(0.4, 1.5) * np.array([-np.sin(yaw), np.cos(yaw)])
    start, end = tuple(at - half), tuple(at + half)
    scene.panes.append(Pane(start, end, height, np.array([0.85, 0.92, 0.9]) ** rng.uniform(0.3, 2)))
    colour = random_colour(rng, 0.2)
    for x, y in (start, end) if rng.random() < 0.7 else ():
        scene.solids.append(Solid((x, y, height / 2), (0.05, 0.05, height), yaw, colour))
