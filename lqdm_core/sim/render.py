"""A camera's view of a scene: exact masks and depth, and a shaded picture."""

from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.arrays import Array, sample_bilinear, unit
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim import shading, tracing
from lqdm_core.sim.scene import Pane, Scene

CLASSES = {
    "liquid": ["background", "liquid"],
    "glass": ["background", "things", "stuff"],
    "floor": ["background", "floor"],
}
STUFF = CLASSES["glass"].index("stuff")
SHADE_STEP = 3  # pixels between samples of the soft shade on the floor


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
        for _, at, _, _ in self._panes:
            mask[at] = STUFF
        return mask.reshape(self._shape)

    @cached_property
    def floor(self) -> Array:
        """What a robot could drive on, wet or dry, and not seen through glass."""
        on_floor = (self._hits.what == tracing.FLOOR).reshape(self._shape)
        return (on_floor & (self.glass == 0)).astype(np.uint8)

    @cached_property
    def unlabelled(self) -> Array:
        """Where a real photo shows directly. Its own glass and floor are not in the masks."""
        real = [self.scene.panorama.unlabelled, False, *(s.unlabelled for s in self.scene.solids)]
        shown = np.array(real)[self._hits.what - tracing.ROOM]
        return shown.reshape(self._shape) & (self.glass == 0)

    @cached_property
    def radiance(self) -> Array:
        """H x W x 3, linear."""
        colour = self._surfaces[0].copy()
        for pane, at, reach, normal in self._panes:
            self._glaze(colour, pane, at, reach, normal)
        return colour.reshape(*self._shape, 3)

    @property
    def dry_radiance(self) -> Array:
        """What `radiance` would be with no spills, wherever no glass is in the way."""
        return self._surfaces[1].reshape(*self._shape, 3)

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

    @cached_property
    def _panes(self) -> list[tuple[Pane, Array, Array, Array]]:
        """Each pane in view, farthest first, with its pixels, their distances and its normal."""
        seen = []
        for pane in self.scene.panes:
            reach, normal = tracing.meet_pane(pane, self._eye, self._rays)
            at = np.flatnonzero(reach < self._hits.distance)
            if len(at):
                seen.append((pane, at, reach[at], normal))
        return sorted(seen, key=lambda entry: -entry[2].mean())

    @cached_property
    def _surfaces(self) -> tuple[Array, Array]:
        """N x 3 colours of everything but the glass: with the spills, and without."""
        scene, hits, rays = self.scene, self._hits, self._rays
        spread = hits.distance / float(max(self.camera.fx, self.camera.fy))
        footprint = spread / np.sqrt(np.abs(rays[:, 2]) + 0.02)
        colour, gloss = shading.matte(scene, hits, rays, spread, footprint)
        colour *= np.where(hits.what == tracing.FLOOR, self._floor_shade(), 1)[:, None]
        slope = np.zeros((len(rays), 2), np.float32)
        if scene.waviness:
            slope += float(scene.waviness) * shading.uneven(hits.points[:, :2], 1.5)[:, :2]
        soaked, wet = self._pour(colour, slope, footprint)

        shiny = np.flatnonzero((gloss > 0) | (wet > 0))
        points, tilt = hits.points.take(shiny, axis=0), slope.take(shiny, axis=0)
        normals = unit(np.column_stack((-tilt, np.ones(len(shiny), np.float32))))
        bounce, fresnel = shading.reflect(rays.take(shiny, axis=0), normals)
        bounce[:, 2] = np.abs(bounce[:, 2])
        mirrored, share = np.zeros_like(colour), np.zeros_like(wet)
        mirrored[shiny], share[shiny] = shading.look(scene, points, bounce, spread[shiny]), fresnel
        level = np.abs(slope[:, 0]) + np.abs(slope[:, 1]) < 0.06  # a meniscus must not smear
        rough = self._roughen(mirrored, (gloss > 0) & (level | (wet == 0)))
        for lamp in scene.lamps:
            toward = np.array(lamp.position, np.float32) - points
            off = np.maximum(2 - 2 * np.einsum("ij,ij->i", unit(toward), bounce), 0)
            for picture, width in ((rough, float(lamp.spread)), (mirrored, 0.03)):
                glare = np.zeros_like(wet)
                glare[shiny] = 1.5 / width / (1 + off / width**2) ** 1.5
                picture += glare[:, None] * np.asarray(lamp.colour, np.float32)
        sheen = np.minimum(share * gloss, 1)[:, None]
        dry = colour + (rough - colour) * sheen
        if not scene.spills:
            return dry, dry
        sheen *= (1 - wet)[:, None]
        soaked += (rough - soaked) * sheen
        return soaked + (mirrored - soaked) * (share * wet)[:, None], dry

    def _floor_shade(self) -> Array:
        height, width = self._shape
        coarse = (max(width // SHADE_STEP, 1), max(height // SHADE_STEP, 1))
        rays = cv2.resize(self._rays.reshape(height, width, 3), coarse).reshape(-1, 3)
        eye = self._eye[0]
        xy = eye[:2] + rays[:, :2] * (eye[2] / np.maximum(-rays[:, 2:], 1e-3))
        shade = shading.floor_shade(self.scene, xy).reshape(coarse[::-1])
        return cv2.resize(shade, (width, height)).ravel()

    def _pour(self, dry: Array, slope: Array, footprint: Array) -> tuple[Array, Array]:
        """The matte colours under the spills, and how much each pixel mirrors. Bends `slope`."""
        colour, wet = dry.copy(), np.zeros_like(footprint)
        sun = np.array([np.cos(self.scene.panorama_yaw), np.sin(self.scene.panorama_yaw)], "f")
        for spill in self.scene.spills:
            level = self._level_with(spill.z)
            on, surface = spill.sample(spill.surface, self._hits.points.take(level, axis=0)[:, :2])
            edge = footprint[level[on]] + float(spill.feather)
            cover = np.clip(surface[:, 0] / edge + 0.5, 0, 1)
            at, surface, cover = level[on[cover > 0]], surface[cover > 0], cover[cover > 0, None]
            xy, inside, meniscus = self._hits.points[at, :2], surface[:, 0], surface[:, 1:]
            unevenness = shading.uneven(xy, 0.9)
            depth = (1 - 0.6 * np.exp(-np.maximum(inside, 0) / 0.02)) * (1 + 0.12 * unevenness[:, 2])
            under = colour[at] * np.asarray(spill.tint, np.float32) ** depth[:, None]
            under += (spill.body - under) * np.minimum(spill.opacity * depth, 1)[:, None]
            # The meniscus bends light away, which draws a dark line round a clear liquid.
            bent = spill.caustic * (meniscus @ sun) - np.minimum(np.hypot(*meniscus.T), 0.4)
            under *= np.maximum(1 + bent, 0.2)[:, None]
            colour[at] += (under - colour[at]) * cover
            ripples = spill.ripple * unevenness[:, :2]
            if spill.grain:
                ripples += spill.grain * shading.uneven(xy, 0.17)[:, :2]
            slope[at] += (meniscus + ripples - slope[at]) * cover
            wet[at] = np.maximum(wet[at], cover[:, 0] * spill.shine)
        return colour, wet

    def _roughen(self, mirrored: Array, valid: Array) -> Array:
        """A rough floor smears its reflection, mostly along the line of sight."""
        weight: Array = valid.astype(np.float32).reshape(self._shape)
        light = mirrored.reshape(*self._shape, 3) * cv2.merge([weight] * 3)
        side = max(round(self.scene.roughness * self.camera.width), 1)
        for _ in range(2):
            light, weight = (cv2.blur(part, (side, 2 * side + 1)) for part in (light, weight))
        return (np.maximum(light, 0) / cv2.merge([np.maximum(weight, 1e-3)] * 3)).reshape(-1, 3)

    def _glaze(self, colour: Array, pane: Pane, at: Array, reach: Array, normal: Array) -> None:
        rays = self._rays.take(at, axis=0)
        points = self._eye[0] + rays * reach[:, None]
        span = np.subtract(pane.end, pane.start).astype(np.float32)
        along = (points[:, :2] - np.array(pane.start, np.float32)) @ span / (span @ span)
        down = (float(pane.height) - points[:, 2]) / float(pane.height - pane.bottom)
        normals = np.broadcast_to(normal, points.shape)
        if pane.bow:
            place = np.column_stack((along + float(sum(pane.start)) * 7, down))
            normals = unit(normals + float(pane.bow) * shading.uneven(place, 11.0))
        bounce, fresnel = shading.reflect(rays, normals)
        spread = reach / float(self.camera.fx)
        if pane.mirrored:
            sideways = (bounce[:, :2] @ span) / float(np.hypot(*span))
            uv = 0.5 - 0.6 * np.column_stack((sideways, bounce[:, 2]))
            mirrored = 2 * pane.mirrored.sample(np.clip(uv, 0.01, 0.99), 0 * spread)
        else:
            mirrored = shading.look(self.scene, points, bounce, spread)
        through = colour.take(at, axis=0) * np.asarray(pane.tint, np.float32)
        if pane.film is not None:
            rows, columns = pane.film.shape[:2]
            film = sample_bilinear(pane.film, along * columns - 0.5, down * rows - 0.5)
            through += (film[:, :3] - through) * film[:, 3:]
        share = np.minimum(float(pane.reflectance) + fresnel, 1)[:, None]
        colour[at] = through + (mirrored - through) * share
