"""Corridors, aisles and lobbies from a robot's height, most with a polished floor."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import camera_mount
from lqdm_core.sim.materials import Assets, Texture, log_uniform, pick
from lqdm_core.sim.scene import Scene
from lqdm_core.sim.scenery import floorings, props, random_scenes, walls
from lqdm_core.sim.scenery.props import Site, around, faced
from lqdm_core.sim.scenery.random_scenes import Shot


def interior_shot(
    rng: Generator, assets: Assets, size: tuple[int, int], wet: bool, glass: bool
) -> Shot:
    """Returns a shot, as `random_shot` does. A panorama that knows its walls is the room."""
    scene = random_scenes.bare_scene(rng, assets, glass and rng.random() < 0.3, glossy=False)
    if scene.gloss and rng.random() < 0.9:
        polish(rng, scene)
    is_real = scene.panorama.walls is not None
    height = rng.uniform(0.6, 1.4) if is_real else log_uniform(rng, 0.15, 1.4)
    tilt = rng.uniform(-3, 14 if glass else 14 + 25 * height)
    camera = Camera.from_field_of_view(*size, rng.uniform(70 if is_real else 58, 100))
    shot = Shot(scene, camera, camera_mount(height, tilt, rng.normal(0, 2)))
    if not is_real:
        _build(rng, assets, scene, glass)
    random_scenes.scatter(rng, assets, shot, "close" if is_real else "room", wet=True)
    if wet:
        for _ in range(rng.choice([1, 1, 2])):
            random_scenes.add_spill(rng, shot)
    if not is_real and rng.random() < 0.3:
        random_scenes.add_lights(rng, shot)
    return shot


def polish(rng: Generator, scene: Scene) -> None:
    """Makes the floor mirror as much as a spill does, and often as sharply."""
    sheets = {"stained": floorings.stained, "plain": floorings.concrete, "chip": floorings.terrazzo}
    kind = pick(rng, {"stained": 3, "plain": 2, "chip": 0.7, "as it is": 4})
    if kind in sheets:
        scene.floor = Texture(sheets[kind](rng))
        scene.floor_repeat = rng.uniform(2, 6) if kind == "stained" else rng.uniform(1, 3)
    scene.floor_tint = np.asarray(scene.floor_tint) * log_uniform(rng, 0.35, 1.1)
    scene.gloss = rng.uniform(0.7, 2.2)
    scene.roughness = log_uniform(rng, 0.002, 0.025)
    scene.waviness = log_uniform(rng, 0.001, 0.02)
    scene.wear = rng.uniform(0, 0.45)
    scene.scuff *= 0.6


def _build(rng: Generator, assets: Assets, scene: Scene, glass: bool) -> None:
    kind = "corridor" if glass else pick(rng, {"corridor": 3, "aisle": 2, "lobby": 4})
    length = log_uniform(rng, 2.2, 7) if kind == "lobby" else log_uniform(rng, 6, 22)
    nearest, farthest = (2, 5) if kind == "lobby" else (0.6, 2)
    sides = rng.uniform(nearest, farthest, 2) * (-1, 1)
    site = Site(scene, (0, 0), rng.normal(0, 0.5 if kind == "lobby" else 0.25))
    scene.radius = 40
    scene.floor_yaw = site.yaw
    decor = walls.Decor.random(rng, assets)
    glazed = rng.integers(2) if glass else None
    decor.add_wall(site.moved(0, length), around(0, 14))
    pieces = rng.integers(2, 5) if kind == "lobby" else 1
    for along in rng.uniform(sides[0], sides[1], pieces):
        _dress(rng, assets, site.moved(along, length), decor)
    for index, edge in enumerate(sides):
        wall = site.moved(edge, 0, math.copysign(math.pi / 2, edge))
        ahead = -math.copysign(1, edge)  # the wall's `along`, toward the far end
        if index == glazed:
            bays = int(rng.integers(3, 8))
            random_scenes.add_glazing(rng, assets, wall.moved(ahead * 0.8 * bays), bays, False)
            continue
        decor.add_wall(wall, around(0, 2 * length))
        for reach in np.arange(1.5, min(length, 11), 1.8):
            if kind == "aisle":
                props.add_shelves(wall.moved(ahead * reach, 0.2), rng, 1.8, 2.2)
            elif rng.random() < 0.45:
                _dress(rng, assets, wall.moved(ahead * reach, 0), decor)
    _add_ceiling(rng, site, min(decor.height, 3.2))


def _dress(rng: Generator, assets: Assets, site: Site, decor: walls.Decor) -> None:
    """Adds what `walls.dress` does, or what is bright enough to show in a floor."""
    kind = pick(rng, {"usual": 4, "window": 1.5, "display": 4})
    width = rng.uniform(0.9, 2.4)
    photo = assets.photo(rng) if kind == "display" else None
    if photo is not None:
        vivid = photo ** rng.uniform(1, 1.6) * np.exp(rng.normal(0, 0.3, 3))
        lit = replace(faced(vivid), glow=log_uniform(rng, 1, 7), unlabelled=True)
        site.box(lit, around(0, width), (0.08, rng.uniform(1.6, 2.3)), (-0.2, 0))
        site.box(decor.trim, around(0, width + 0.1), (0, 0.08), (-0.22, 0))
    elif kind == "window":
        lit = props.window(rng, bar_shade=0.02, max_glow=25)
        site.box(lit, around(0, width), (rng.choice([0.1, 0.9]), 2.3), (-0.02, 0))
    else:
        walls.dress(site, rng, assets, decor)


def _add_ceiling(rng: Generator, site: Site, height: float) -> None:
    """Adds a ceiling with rows of strips, panels or spots."""
    picture = np.full((128, 128, 3), log_uniform(rng, 0.08, 0.6), np.float32)
    picture[::32] = picture[:, ::32] = picture[0, 0] * 0.5
    rows, columns = [(4, 70), (70, 4), (128, 3), (28, 28), (7, 7)][rng.integers(5)]
    lamp = np.array([1, 0.95, rng.uniform(0.7, 1.1)]) * log_uniform(rng, 8, 60)
    picture[:rows, :columns] = lamp
    picture = np.roll(picture, tuple(rng.integers(128, size=2)), (0, 1))
    lit = replace(faced(picture, repeat=rng.uniform(1.8, 4), side=128), glow=1.0)
    site.box(lit, around(0, 16), around(height, 0.02), (-4, 24))
