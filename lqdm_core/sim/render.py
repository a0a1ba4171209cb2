"""A camera's view of a scene: exact masks and depth, and a shaded picture."""

from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array, sample_bilinear, unit
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim import tracing
from lqdm_core.sim.materials import noise
from lqdm_core.sim.scene import Scene, Solid, turned

LIQUID_CLASSES = ["background", "liquid"]
GLASS_CLASSES = ["background", "things", "stuff"]
FLOOR_CLASSES = ["background", "floor"]
STUFF = GLASS_CLASSES.index("stuff")
UNEVENNESS = np.dstack([noise(np.random.default_rng(seed), 128, 12, 3) for seed in range(3)])


class View:
    """Each output is H x W and is worked out on first use, so masks cost no shading."""

    def __init__(self, scene: Scene, camera: Camera, world_from_camera: Array) -> None:
        self.scene, self.camera = scene, camera
        self._shape = (camera.height, camera.width)
        self._rays = camera.pixel_rays @ world_from_camera[:3, :3].T.astype(np.float32)
        self._eye = np.broadcast_to(world_from_camera[:3, 3].astype(np.float32), self._rays.shape)
        self._hits = tracing.trace(scene, self._eye, self._rays)

    @cached_property
    def depth(self) -> Array:
        """Metres along the optical axis. Like a depth camera, it sees through glass."""
        return (self._hits.distance * self.camera.pixel_rays[:, 2]).reshape(self._shape)

    @cached_property
    def liquid(self) -> Array:
        mask = np.zeros(len(self._rays), np.uint8)
        for spill in self.scene.spills:
            level = self._level_with(spill.z)
            mask[level[spill.covers(self._hits.points[level, :2])]] = 1
        return mask.reshape(self._shape)

    @cached_property
    def glass(self) -> Array:
        mask = np.zeros(len(self._rays), np.uint8)
        for pane in self.scene.panes:
            mask[tracing.meet_pane(pane, self._eye, self._rays)[0] < self._hits.distance] = STUFF
        return mask.reshape(self._shape)

    @cached_property
    def floor(self) -> Array:
        """What a robot could drive on, wet or dry, and not seen through glass."""
        on_floor = (self._hits.what == tracing.FLOOR).reshape(self._shape)
        return (on_floor & (self.glass == 0)).astype(np.uint8)

    @cached_property
    def radiance(self) -> Array:
        """H x W x 3, linear."""
        scene, hits, rays = self.scene, self._hits, self._rays
        spread = hits.distance / self.camera.fx
        colour = _matte(scene, hits, rays, spread)
        floor = np.flatnonzero(hits.what == tracing.FLOOR)
        gloss, wet = np.zeros((2, len(rays)), np.float32)
        slope = np.zeros((len(rays), 2), np.float32)
        footprint = spread / np.sqrt(np.abs(rays[:, 2]) + 0.02)
        colour[floor], gloss[floor] = _floor(scene, hits.points[floor], footprint[floor])
        slope[floor] = scene.waviness * _uneven(hits.points[floor], 1.5)[:, :2]
        self._pour(colour, wet, slope, footprint)

        shiny = np.flatnonzero((gloss > 0) | (wet > 0))
        normals = unit(np.column_stack((-slope[shiny], np.ones(len(shiny), np.float32))))
        bounce, fresnel = _reflect(rays[shiny], normals)
        bounce[:, 2] = np.abs(bounce[:, 2])
        mirrored = np.zeros_like(colour)
        mirrored[shiny] = _look(scene, hits.points[shiny], bounce, spread[shiny])
        share = np.zeros_like(wet)
        share[shiny] = fresnel
        dry = (np.minimum(share * gloss, 1) * (1 - wet))[:, None]
        colour = colour * (1 - dry) + self._roughen(mirrored, (gloss > 0) & (wet == 0)) * dry
        colour += (mirrored - colour) * (share * wet)[:, None]
        self._glaze(colour, spread)
        return colour.reshape(*self._shape, 3)

    def photo(self, rng: Generator, wear: float = 1.0) -> Array:
        """The 8-bit picture of a cheap camera. `wear` scales its faults: 0 has none."""
        light = self.radiance
        typical = np.exp(np.log(light[::4, ::4].mean(axis=2) + 1e-3).mean())
        gain = 0.22 / typical * np.exp(wear * (rng.normal(0, 0.35) + rng.normal(0, 0.06, 3)))
        light = np.maximum(light * gain.astype(np.float32), 0)
        image = cv2.pow(np.minimum(light / (1 + 0.25 * light), 1), 1 / 2.2) * 255
        image = cv2.GaussianBlur(image, (0, 0), 0.45 + wear * rng.exponential(0.2))
        image += rng.standard_normal((*self._shape, 1), np.float32) * wear * rng.uniform(0, 3)
        return np.clip(image, 0, 255).astype(np.uint8)

    def _level_with(self, z: float) -> Array:
        if z == 0:
            return np.flatnonzero(self._hits.what == tracing.FLOOR)
        return np.flatnonzero((self._hits.what >= 0) & (np.abs(self._hits.points[:, 2] - z) < 1e-3))

    def _pour(self, colour: Array, wet: Array, slope: Array, footprint: Array) -> None:
        for spill in self.scene.spills:
            level = self._level_with(spill.z)
            on, surface = spill.sample(spill.surface, self._hits.points[level, :2])
            at, inside = level[on], surface[:, 0]
            cover = np.clip(inside / footprint[at] + 0.5, 0, 1)[:, None]
            uneven = _uneven(self._hits.points[at], 0.9)
            depth = (1 - 0.6 * np.exp(-np.maximum(inside, 0) / 0.02)) * (1 + 0.12 * uneven[:, 2])
            under = colour[at] * np.asarray(spill.tint, np.float32) ** depth[:, None]
            under += (spill.body - under) * np.minimum(spill.opacity * depth, 1)[:, None]
            # The meniscus bends light away, which draws a dark line round a clear liquid.
            under *= 1 - np.minimum(np.hypot(*surface[:, 1:].T), 0.4)[:, None]
            colour[at] += (under - colour[at]) * cover
            slope[at] += (surface[:, 1:] + spill.ripple * uneven[:, :2] - slope[at]) * cover
            wet[at] = np.maximum(wet[at], cover[:, 0])

    def _roughen(self, mirrored: Array, valid: Array) -> Array:
        """A rough floor smears its reflection, mostly along the line of sight."""
        stack = np.column_stack((mirrored * valid[:, None], valid)).reshape(*self._shape, 4)
        side = max(round(self.scene.roughness * self.camera.width), 1)
        for _ in range(2):
            stack = cv2.blur(stack, (side, 2 * side + 1))
        flat = stack.reshape(-1, 4)
        return np.maximum(flat[:, :3], 0) / np.maximum(flat[:, 3:], 1e-3)

    def _glaze(self, colour: Array, spread: Array) -> None:
        for pane in self.scene.panes:
            reach, normal = tracing.meet_pane(pane, self._eye, self._rays)
            at = np.flatnonzero(reach < self._hits.distance)
            points = (self._eye[at] + self._rays[at] * reach[at, None]).astype(np.float32)
            bounce, fresnel = _reflect(self._rays[at], np.broadcast_to(normal, points.shape))
            share = np.minimum(0.06 + fresnel, 1)[:, None]  # a pane has two faces
            mirrored = _look(self.scene, points, bounce, spread[at])
            colour[at] = colour[at] * pane.tint * (1 - share) + mirrored * share


def _reflect(rays: Array, normals: Array) -> tuple[Array, Array]:
    """The mirrored rays, and Schlick's share of the light that takes them."""
    facing = np.einsum("ij,ij->i", rays, normals)
    return rays - 2 * facing[:, None] * normals, 0.03 + 0.97 * (1 - np.abs(facing)) ** 5


def _uneven(points: Array, repeat: float) -> Array:
    turns = points[:, :2] / repeat
    x, y = (turns - np.floor(turns)).T * len(UNEVENNESS)
    return sample_bilinear(UNEVENNESS, x, y, cv2.BORDER_WRAP)


def _look(scene: Scene, origins: Array, rays: Array, spread: Array) -> Array:
    """What reflected rays see, with no further bounce."""
    hits = tracing.trace(scene, origins, rays)
    colour = _matte(scene, hits, rays, spread)
    floor = np.flatnonzero(hits.what == tracing.FLOOR)
    colour[floor] = _floor(scene, hits.points[floor], 3 * spread[floor])[0]
    return colour


def _matte(scene: Scene, hits: tracing.Hits, rays: Array, spread: Array) -> Array:
    """The room and the solids. The floor's pixels are left for `_floor`."""
    colour = np.zeros_like(rays)
    room = np.flatnonzero(hits.what == tracing.ROOM)
    outward = hits.points[room] - tracing.room_centre(scene)
    colour[room] = scene.panorama.sample(outward, scene.panorama_yaw)
    for index, solid in enumerate(scene.solids):
        at = np.flatnonzero(hits.what == index)
        colour[at] = _solid(scene, solid, hits.points[at], rays[at], spread[at])
    return colour


def _solid(scene: Scene, solid: Solid, points: Array, rays: Array, spread: Array) -> Array:
    normals, uv = tracing.solid_surface(solid, points)
    albedo = solid.texture.sample(uv, spread) if solid.texture else np.asarray(solid.colour)
    sun = np.array([0.2 * np.cos(scene.panorama_yaw), 0.2 * np.sin(scene.panorama_yaw), 0.35])
    light = (0.6 + normals @ sun) * np.minimum(0.75 + points[:, 2], 1)
    bounce, fresnel = _reflect(rays, normals)
    shine = scene.panorama.sample(bounce, scene.panorama_yaw) * (solid.gloss * fresnel)[:, None]
    return albedo * light[:, None] + shine


def _floor(scene: Scene, points: Array, footprint: Array) -> tuple[Array, Array]:
    """The dry floor's matte colour, and its gloss."""
    xy = points[:, :2]
    gloss = np.full(len(xy), scene.gloss, np.float32)
    if scene.floor is None:
        colour = scene.panorama.sample(points - tracing.room_centre(scene), scene.panorama_yaw)
    else:
        uv = turned(xy, scene.floor_yaw) / scene.floor_repeat
        colour = scene.floor.sample(uv, footprint / scene.floor_repeat)
        colour *= np.asarray(scene.floor_tint, np.float32)
        colour *= 1 + 0.05 * _uneven(points, 14.0)[:, :1]
    for decal in sorted(scene.decals, key=lambda decal: decal.is_light):
        on, cover = decal.sample(decal.picture, xy)
        paint = decal.texture.sample(xy[on], footprint[on]) if decal.texture else decal.colour
        target = colour[on] * paint if decal.is_light else paint
        colour[on] += (target - colour[on]) * cover[:, None]
        if not decal.is_light:
            gloss[on] *= 1 - 0.8 * cover
    for solid in scene.solids:  # soft shade under and beside each one
        gap = np.abs(turned(xy - np.array(solid.centre[:2], np.float32), solid.yaw))
        x, y = np.maximum(gap - np.array(solid.size[:2], np.float32) / 2, 0).T
        reach = 0.02 + 0.25 * min(*solid.size[:2], solid.centre[2] * 2)
        colour *= (1 - 0.5 / (1 + (x * x + y * y) / reach**2))[:, None]
    return colour, gloss
