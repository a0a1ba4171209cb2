"""Random scenes for training: spills, glass and floors among things that only look like them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount, invert
from lqdm_core.sim import glazing
from lqdm_core.sim.materials import Assets, Texture, log_uniform, pick
from lqdm_core.sim.scene import Lamp, Point, Scene, trace
from lqdm_core.sim.scenery import floorings, patches, props, walls
from lqdm_core.sim.scenery.props import Site, around, faced

# The kinds of shot that hold no glass, and their weights.
DRY_KINDS = {"close": 48, "room": 17, "hall": 7, "doorway": 18, "table": 4, "wall": 6}
WET_KINDS = {"close": 44, "room": 20, "hall": 7, "doorway": 3, "table": 12, "low": 14}


@dataclass
class Shot:
    """A scene with a camera in it. The camera stands over the origin and faces along x."""

    scene: Scene
    camera: Camera
    world_from_camera: Array
    level: float = 0.0  # the height of the surface that spills lie on

    @property
    def eye(self) -> Array:
        return self.world_from_camera[:3, 3]

    def reach(self, point: Point) -> float:
        """Returns how far the camera is from a point on the surface."""
        return math.dist(self.eye, (*point, self.level))

    def spot(self, rng: Generator) -> Point | None:
        """Returns a point in view on the surface, not far off and not beyond a wall, or None."""
        pixels = rng.uniform(0.08, 0.92, (48, 2)) * (self.camera.width, self.camera.height)
        rays = self.camera.rays(pixels) @ self.world_from_camera[:3, :3].T
        hits = trace(self.scene, np.broadcast_to(self.eye, rays.shape), rays)
        good = np.abs(hits.points[:, 2] - self.level) < 1e-3
        good &= hits.distance < 0.5 + 6 * (self.eye[2] - self.level)
        if self.scene.beyond:
            good &= self.scene.beyond.depth(hits.points) < -0.3
        return tuple(hits.points[good][0, :2].tolist()) if good.any() else None


def random_shot(
    rng: Generator, assets: Assets, size: tuple[int, int], wet: bool, glass: bool
) -> Shot:
    """Returns a shot of `size` (width, height), with spills if `wet` and glazing if `glass`."""
    kind = pick(rng, WET_KINDS if wet else DRY_KINDS)
    if glass:
        kind = "shopfront" if not wet and rng.random() < 0.45 else "glazing"
    soft = rng.random() < (0.06 if wet else 0.17)
    scene = bare_scene(rng, assets, soft, glossy=kind == "low")
    shot = _aim(rng, scene, size, kind, wet)
    if kind in ("glazing", "shopfront"):
        _build_glazing(rng, assets, shot, kind == "shopfront")
    elif kind == "doorway":
        _build_doorway(rng, assets, shot)
    elif kind == "wall":
        _build_bare_wall(rng, assets, shot)
    elif kind == "hall" or (kind in ("table", "low") and rng.random() < 0.5):
        scene.radius = rng.uniform(4, 9)
    else:
        build_room(rng, assets, shot, kind)
    if kind == "table":
        _build_table(rng, assets, shot)
    else:
        scatter(rng, assets, shot, kind, wet)
    if wet:
        for _ in range(rng.choice([1, 1, 1, 1, 2, 2, 3])):
            add_spill(rng, shot)
    add_lights(rng, shot)
    return shot


def wall_foot_shot(rng: Generator, assets: Assets, size: tuple[int, int], wet: bool) -> Shot:
    """Returns what a small robot sees as it nears a bare wall: little but two plain surfaces."""
    scene = bare_scene(rng, assets, soft=False, glossy=False)
    pattern = floorings.flooring(rng, assets)
    colour = pattern.mean(axis=(0, 1))
    scene.floor = Texture(colour + (pattern - colour) * np.float32(log_uniform(rng, 0.15, 1)))
    camera = Camera.from_field_of_view(*size, rng.uniform(55, 90))
    mount = camera_mount(log_uniform(rng, 0.25, 0.9), rng.uniform(8, 32), rng.normal(0, 1))
    shot = Shot(scene, camera, mount, 0.0)
    site = _ahead(rng, shot, 1.4 * shot.eye[2], 3.5, rng.choice([0.1, 0.8]))
    if rng.random() < 0.5:
        walls.Decor.random(rng, assets).add_wall(site, (-9, 9))
    else:  # not even a skirting board
        paint = log_uniform(rng, 0.08, 0.7) * np.exp(rng.normal(0, 0.2, 3))
        site.box(faced(np.full((8, 8, 3), paint, np.float32), side=8), (-9, 9), (0, 3), (0, 0.1))
    if wet:
        add_spill(rng, shot)
    return shot


def near_pane_shot(rng: Generator, assets: Assets, size: tuple[int, int]) -> Shot:
    """Returns a robot's view in its last metre or two before a glazed wall."""
    scene = bare_scene(rng, assets, soft=rng.random() < 0.3, glossy=False)
    camera = Camera.from_field_of_view(*size, rng.uniform(65, 100))
    mount = camera_mount(log_uniform(rng, 0.3, 1.3), rng.uniform(3, 25), rng.normal(0, 2))
    shot = Shot(scene, camera, mount)
    site = _ahead(rng, shot, 0.7, 1.8, 0.7)
    add_glazing(rng, assets, site, int(rng.integers(3, 6)), is_close=rng.random() < 0.5)
    return shot


def bare_scene(rng: Generator, assets: Assets, soft: bool, glossy: bool) -> Scene:
    floor = Texture(floorings.carpet(rng) if soft else floorings.flooring(rng, assets))
    scene = Scene(assets.panorama(rng), floor, radius=16, panorama_yaw=rng.uniform(0, 2 * np.pi))
    scene.floor_repeat = rng.uniform(0.7, 1.9)
    scene.floor_yaw = rng.choice([rng.uniform(0, np.pi), rng.normal(0, 0.15), np.pi / 2])
    scene.floor_tint = np.exp(rng.normal(0.05, 0.2) + rng.normal(0, 0.03, 3))
    finish = "glossy" if glossy else rng.choice(["matte", "satin", "glossy"], p=[0.25, 0.35, 0.4])
    scene.gloss = 0.0
    if not soft:
        glosses = {"matte": 0.0, "satin": rng.uniform(0.1, 0.6), "glossy": rng.uniform(0.6, 1.3)}
        scene.gloss = glosses[finish]
    scene.roughness = log_uniform(rng, 0.004 if finish == "glossy" else 0.012, 0.06)
    scene.waviness = rng.choice([0, rng.uniform(0, 0.012)])
    scene.dapple = rng.uniform(0.05, 0.3)
    scene.scuff = rng.uniform(0, 0.6)
    return scene


def _aim(rng: Generator, scene: Scene, size: tuple[int, int], kind: str, wet: bool) -> Shot:
    camera = Camera.from_field_of_view(*size, rng.uniform(52, 90))
    height = log_uniform(rng, 0.25, 1.6)
    level = 0.0
    tilt = rng.uniform(4 + 8 * height, 22 + 14 * height) if wet else rng.uniform(0, 28)
    if kind == "close":
        camera = Camera.from_field_of_view(*size, rng.uniform(45, 72))
        height = rng.uniform(0.45, 1.5)
        tilt = rng.uniform(35, rng.choice([60, 85]))
        if rng.random() < 0.3:  # an upright photo, squeezed to this size as a network squeezes it
            stretch = size[0] / size[1]
            camera = replace(camera, fx=camera.fx * stretch, fy=camera.fy / stretch)
    elif kind == "low":
        height = rng.uniform(0.12, 0.45)
        tilt = rng.uniform(3, 22)
    elif kind == "table":
        level = rng.uniform(0.7, 0.78)
        height = level + rng.uniform(0.15, 0.5)
        tilt = rng.uniform(6, 28)
    elif kind == "shopfront":
        height = rng.uniform(0.9, 1.7)
        tilt = rng.uniform(-8, 12)
    elif kind == "wall" or (kind == "doorway" and not wet and rng.random() < 0.5):
        height = rng.uniform(0.7, 1.6)
        tilt = rng.uniform(-8, 10)
    return Shot(scene, camera, camera_mount(height, tilt, rng.normal(0, 2.5)), level)


def _ahead(rng: Generator, shot: Shot, nearest: float, farthest: float, skew: float) -> Site:
    """Returns the place for a wall across the view."""
    distance = log_uniform(rng, nearest, farthest)
    site = Site(shot.scene, (distance, rng.normal(0, 0.12) * distance), rng.uniform(-skew, skew))
    if rng.random() < 0.7:
        shot.scene.floor_yaw = site.yaw
    return site


def build_room(rng: Generator, assets: Assets, shot: Shot, kind: str) -> None:
    if kind == "close" and rng.random() < 0.5:
        return
    near = 1.0 + shot.eye[2] if kind != "table" else 2.4
    site = _ahead(rng, shot, near, near + (1.5 if kind == "close" else 5), 0.7)
    site = Site(shot.scene, (0, 0), site.yaw).moved(0, site.origin[0])
    along = (-log_uniform(rng, 0.9, 4), log_uniform(rng, 0.9, 4))
    length = math.hypot(*site.origin)
    pieces = int(rng.integers(0, 3 if kind == "close" else 7))
    walls.add_room(site, rng, assets, along, length, pieces)


def _build_bare_wall(rng: Generator, assets: Assets, shot: Shot) -> None:
    site = _ahead(rng, shot, 0.35, 1.3, 0.5)
    walls.Decor.random(rng, assets).add_wall(site, (-6, 6))
    if rng.random() < 0.5:
        front = props.panelled(rng, int(rng.integers(2, 6)), int(rng.integers(1, 5)))
        site.box(front, around(rng.normal(0, 0.4), 2.2), (0, 2.2), (-0.08, 0))


def _build_doorway(rng: Generator, assets: Assets, shot: Shot) -> None:
    site = _ahead(rng, shot, 1.2, 4, 0.6)
    decor = walls.Decor.random(rng, assets)
    along = around(0, log_uniform(rng, 0.75, 1.7))
    height = rng.uniform(2.0, 2.3)
    glazing.add_opening(site, decor, along, height, 7)
    if rng.random() < 0.3:  # the frame of a glass wall, with nothing in it
        style = replace(glazing.Glazing.random(rng, assets), height=height - 0.04)
        style.add_frame(site, [*along])
    else:
        glazing.add_door_frame(site, rng, decor, along, height)
    walls.add_beyond(site, rng, assets, along, log_uniform(rng, 0.1, 3), photo=0.15)
    for side in (-1, 1):
        if rng.random() < 0.55:
            walls.dress(site.moved(side * (along[1] + rng.uniform(1.1, 1.6))), rng, assets, decor)


def _build_glazing(rng: Generator, assets: Assets, shot: Shot, is_close: bool) -> None:
    near = 0.7 + 0.8 * shot.eye[2]
    site = _ahead(rng, shot, 1.2, 3.2, 0.6) if is_close else _ahead(rng, shot, near, 4.5, 0.85)
    add_glazing(rng, assets, site, int(rng.integers(2, 6)), is_close)


def add_glazing(rng: Generator, assets: Assets, site: Site, count: int, is_close: bool) -> None:
    """Adds a wall with `count` bays of glass, and what lies behind it."""
    style = glazing.Glazing.random(rng, assets)
    widths = rng.choice([rng.uniform(0.8, 1.1), rng.uniform(0.8, 1.9)], count)
    edges = (np.cumsum([0, *widths]) - widths.sum() / 2).tolist()
    open_bays = [False] * count
    if rng.random() < (0.2 if is_close else 0.45):
        bay = (count - int(rng.integers(2))) // 2
        open_bays[bay] = True
        if rng.random() < 0.3:
            style.add_bay(glazing.swung(site, rng, edges[bay : bay + 2]), rng, (0, 0.85), True)
    glazing.add_bays(site, rng, style, edges, open_bays)
    along = (edges[0], edges[-1])
    glazing.add_opening(site, walls.Decor.random(rng, assets), along, style.height, 6)
    light = log_uniform(rng, 0.12, 1.5) if is_close else log_uniform(rng, 0.3, 3.5)
    # With no frame to show that it is behind glass, a photo would teach that any room is glass.
    photo = 0.55 if style.bar and not any(open_bays) else 0.2
    walls.add_beyond(site, rng, assets, along, light, photo)


def _build_table(rng: Generator, assets: Assets, shot: Shot) -> None:
    sheet = floorings.wood(rng) if rng.random() < 0.65 else floorings.concrete(rng)
    sheet = (sheet + sheet.mean(axis=(0, 1))) / 2
    top = replace(faced(sheet, repeat=1.0, side=512), polish=rng.uniform(0.2, 1))
    depth = rng.uniform(0.7, 1.5)
    width = rng.uniform(0.8, 1.6)
    site = Site(shot.scene, (depth / 2 + rng.uniform(0, 0.25), 0), rng.normal(0, 0.3))
    props.add_table(site, rng, top, (depth, width, shot.level))
    for _ in range(rng.integers(2, 8)):
        along, back = rng.uniform((-0.42, -0.05), 0.42) * (width, depth)
        props.add_trinket(site.moved(along, back, rng.uniform(0, 3)), rng, shot.level)
    if rng.random() < 0.4:
        props.add_person(site.moved(rng.normal(0, 0.5), depth / 2 + 0.3), rng)


def scatter(rng: Generator, assets: Assets, shot: Shot, kind: str, wet: bool) -> None:
    """Puts rugs, marks and obstacles on the floor in view."""
    scene = shot.scene
    has_rug = rng.random() < (0.05 if wet else 0.22)
    if has_rug and (at := shot.spot(rng)):
        size = min(shot.reach(at) * log_uniform(rng, 0.35, 1.8), 2.6)
        scene.decals.append(patches.random_rug(rng, assets, at, size))
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        if at := shot.spot(rng):
            scene.decals.append(patches.random_mark(rng, at, shot.reach(at)))
    has_fixture = rng.random() < 0.3
    if has_fixture and (at := shot.spot(rng)):
        scene.decals.append(patches.random_fixture(rng, at))
    counts = [0, 0, 0, 0, 1] if kind in ("close", "shopfront", "wall") else [0, 0, 1, 1, 2, 3]
    for _ in range(rng.choice(counts)):
        if at := shot.spot(rng):
            away = Site(scene, at, math.atan2(at[1], at[0]))
            back = max(0.3, 1.0 - math.hypot(*at))  # clear of the camera
            props.add_obstacle(away.moved(0, back, rng.uniform(-1.5, 1.5)), rng)


def add_spill(rng: Generator, shot: Shot) -> None:
    if at := shot.spot(rng):
        spread = log_uniform(rng, 0.16, 1.0) if rng.random() < 0.75 else rng.uniform(0.9, 2.4)
        size = min(shot.reach(at) * spread, 0.55 if shot.level else 4)
        is_porous = shot.scene.gloss < 0.3 and not shot.level
        spill = patches.random_spill(rng, at, size, is_porous)
        is_matte_floor = not (shot.scene.gloss or shot.level)
        if is_matte_floor and rng.random() < 0.3:
            spill = patches.soaked_patch(rng, at, size)
        spill.z = shot.level
        shot.scene.spills.append(spill)


def add_lights(rng: Generator, shot: Shot) -> None:
    """Adds lamps and windows, where the floor or a spill will mirror them."""
    scene = shot.scene
    if rng.random() < 0.06:  # a flash
        scene.lamps.append(Lamp((0, 0.02, shot.eye[2]), np.full(3, shot.eye[2] ** 2), 0.08))
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        if at := shot.spot(rng):
            colour = np.array([1, 0.95, rng.uniform(0.7, 1.1)]) * log_uniform(rng, 0.4, 2.5)
            scene.lamps.append(Lamp(_mirrored(shot, at), colour, log_uniform(rng, 0.025, 0.2)))
    at = scene.spills[0].centre if scene.spills else shot.spot(rng)
    if at and rng.random() < 0.5:
        _add_window(rng, shot, at)


def _add_window(rng: Generator, shot: Shot, at: Point) -> None:
    """Adds a window or a ceiling light above the view, which the surface mirrors at `at`."""
    x, y, z = _mirrored(shot, at) + rng.normal(0, 0.2, 3)
    width = rng.uniform(0.4, 2.2)
    height = rng.uniform(0.4, 1.5)
    _, down, ahead, _ = invert(shot.world_from_camera) @ (x, y, z - height / 2, 1)
    hangs_in_view = down * shot.camera.fy > -shot.camera.cy * ahead
    if hangs_in_view:
        return
    window = props.window(rng, bar_shade=0.03, max_glow=22)
    site = Site(shot.scene, (x, y), math.atan2(y, x) + rng.normal(0, 0.3))
    is_in_ceiling = z - shot.level > math.dist(at, (x, y))
    if is_in_ceiling:
        site.box(window, around(0, width), around(z, 0.02), around(0, height))
    else:
        site.box(window, around(0, width), around(z, height), around(0, 0.02))


def _mirrored(shot: Shot, at: Point) -> tuple[float, float, float]:
    """Returns a place that the camera sees mirrored at a point of the surface."""
    scale = 2.2 / shot.reach(at)
    return at[0] * (1 + scale), at[1] * (1 + scale), shot.level + (shot.eye[2] - shot.level) * scale
