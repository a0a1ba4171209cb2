"""A camera's view of a scene: exact masks and depth, and a shaded image."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array, sample_bilinear, unit
from lqdm_core.geometry.camera import Camera
from lqdm_core.sim.materials import GAMMA, noise
from lqdm_core.sim.scene import (
    FLOOR,
    ROOM,
    Hits,
    Pane,
    Scene,
    Solid,
    meet_pane,
    room_centre,
    solid_surface,
    trace,
    turned,
)

CLASSES = {
    "liquid": ["background", "liquid"],
    "glass": ["background", "things", "stuff"],
    "floor": ["background", "floor"],
}
STUFF = CLASSES["glass"].index("stuff")
SHADE_STEP = 3  # pixels between samples of the soft shade on the floor
MAX_SMEARED_SLOPE = 0.06  # a steeper liquid is a meniscus, whose reflection must not be smeared
LIQUID_GLARE_SPREAD = 0.03  # radians: as `Lamp.spread` is on the dry floor
UNEVENNESS = np.dstack([noise(np.random.default_rng(seed), 128, 12, 3) for seed in range(3)])


class _SeenPane(NamedTuple):
    pane: Pane
    pixels: Array  # N flat indices
    distances: Array  # N
    normal: Array


class _Surfaces(NamedTuple):
    """N x 3 colours of everything but the glass."""

    wet: Array  # with the spills
    dry: Array  # without them


def reflect(rays: Array, normals: Array) -> tuple[Array, Array]:
    """Returns the N x 3 mirrored rays, and Schlick's share of the light that takes each."""
    facing = np.einsum("ij,ij->i", rays, normals)
    grazing = 1 - np.abs(facing)
    return rays - 2 * facing[:, None] * normals, 0.03 + 0.97 * grazing * np.square(grazing**2)


def uneven(xy: Array, repeat: float) -> Array:
    """Returns N x 3 smooth random values at N x 2 points, which recur every `repeat`."""
    turns = xy / repeat
    x, y = (turns - np.floor(turns)).T * len(UNEVENNESS)
    return sample_bilinear(UNEVENNESS, x, y, cv2.BORDER_WRAP)


def _reflection(scene: Scene, origins: Array, rays: Array, spread: Array) -> Array:
    """Returns the N x 3 colours that reflected rays see, with no further bounce."""
    return _matte(scene, trace(scene, origins, rays), rays, spread, 3 * spread)[0]


def _matte(
    scene: Scene, hits: Hits, rays: Array, spread: Array, footprint: Array
) -> tuple[Array, Array]:
    """Returns the N x 3 colours and N glosses of the hits, dry and with nothing mirrored in them.

    At each hit a pixel is `spread` metres wide, or `footprint` if it lies on the floor.
    """
    order = np.argsort(hits.what, kind="stable")
    points = hits.points.take(order, axis=0)
    rays = rays.take(order, axis=0)
    colour = np.empty_like(points)
    gloss = np.zeros(len(points), np.float32)
    kinds = np.arange(ROOM, len(scene.solids) + 1)
    bounds = np.searchsorted(hits.what[order], kinds)
    for what, first, last in zip(kinds, bounds, bounds[1:], strict=False):
        at = slice(first, last)
        if first == last:
            continue
        if what == ROOM:
            outward = points[at] - room_centre(scene)
            colour[at] = scene.panorama.sample(outward, scene.panorama_yaw)
        elif what == FLOOR:
            colour[at], gloss[at] = _floor(scene, points[at], footprint[order[at]])
        else:
            solid = scene.solids[what]
            colour[at], gloss[at] = _solid(scene, solid, points[at], rays[at], spread[order[at]])
    _light(scene, points, colour)
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return colour.take(back, axis=0), gloss[back]


def floor_shade(scene: Scene, xy: Array) -> Array:
    """Returns what is left of the light at N x 2 points of the floor, under and beside solids."""
    shade = np.zeros(len(xy), np.float32)
    for solid in scene.solids:
        depth, width, height = map(float, solid.size)
        lift = max(float(solid.centre[2]) - height / 2, 0)
        if solid.glow or lift > 1:
            continue
        x, y = np.abs(turned(xy - np.array(solid.centre[:2], np.float32), solid.yaw)).T
        gap = np.maximum(x - depth / 2, 0) ** 2 + np.maximum(y - width / 2, 0) ** 2
        thinnest = min(depth, width, height + 2 * lift)
        reach = 0.02 + 0.25 * thinnest
        shade = np.maximum(shade, 0.5 * thinnest / (thinnest + lift) / (1 + gap / reach**2))
    return 1 - shade


def _light(scene: Scene, points: Array, colour: Array) -> None:
    """Multiplies `colour`, in place, by the light that falls on each point."""
    x, y, z = points.T
    if scene.dapple:
        across = np.column_stack((x + 0.7 * z + float(scene.panorama_yaw) * 9, y - 0.4 * z))
        colour *= np.exp(float(scene.dapple) * uneven(across, 31.0)[:, :1])
    for lamp in scene.lamps:
        lx, ly, lz = map(float, lamp.position)
        nearness = 1 / ((x - lx) ** 2 + (y - ly) ** 2 + (z - lz) ** 2 + 0.3)
        colour *= (1 + nearness * float(np.mean(lamp.colour)))[:, None]
    if scene.beyond:
        past = np.clip(scene.beyond.depth(points) * 2.5, 0, 1)
        for channel, light in zip(colour.T, scene.beyond.light, strict=True):
            channel *= 1 + past * (float(light) - 1)


def _solid(
    scene: Scene, solid: Solid, points: Array, rays: Array, spread: Array
) -> tuple[Array, Array]:
    """Returns the N x 3 colours and N glosses at points on a solid."""
    normals, uv = solid_surface(solid, points)
    albedo = np.asarray(solid.colour, np.float32)
    if solid.texture:
        albedo = solid.texture.sample(uv, spread / float(solid.repeat or max(solid.size)))
    is_top = normals[:, 2] > 0.999
    polish = np.where(is_top, float(solid.polish), 0.0)
    if solid.glow:
        return albedo * float(solid.glow), polish
    sun = np.array([0.2 * np.cos(scene.panorama_yaw), 0.2 * np.sin(scene.panorama_yaw), 0.35])
    light = (0.6 + normals @ sun.astype(np.float32)) * np.minimum(0.75 + points[:, 2], 1)
    colour = albedo * light[:, None]
    if solid.gloss:
        bounce, fresnel = reflect(rays, normals)
        shine = scene.panorama.sample(bounce, scene.panorama_yaw, soft=True)
        colour += shine * (float(solid.gloss) * fresnel)[:, None]
    return colour, polish


def _floor(scene: Scene, points: Array, footprint: Array) -> tuple[Array, Array]:
    """Returns the N x 3 colours and N glosses at points of the dry floor, with its decals."""
    xy = np.ascontiguousarray(points[:, :2])
    repeat = float(scene.floor_repeat)
    gloss = np.full(len(xy), scene.gloss, np.float32)
    uv = turned(xy, scene.floor_yaw) / repeat
    colour = scene.floor.sample(uv, footprint / repeat)
    colour *= (1 + 0.05 * uneven(xy, 14.0)[:, :1]) * np.asarray(scene.floor_tint, np.float32)
    if scene.beyond and scene.beyond.floor:
        past = np.flatnonzero(scene.beyond.depth(points) > 0)
        colour[past] = scene.beyond.floor.sample(uv[past], footprint[past] / repeat)
    if scene.scuff:  # joints, pores and dark grain shine less
        tone = colour[:, 1] / (scene.floor.sample(uv, footprint * 8 / repeat)[:, 1] + 1e-3)
        tone = np.clip(tone / float(scene.floor_tint[1]), 0.05, 1.3)
        gloss *= np.exp(float(scene.scuff) * (0.3 * uneven(xy, 0.37)[:, 0] + 3 * np.log(tone)))
    if scene.wear:
        gloss *= np.exp(float(scene.wear) * uneven(xy, 7.0)[:, 2])
    for decal in sorted(scene.decals, key=lambda decal: decal.is_light):
        on, cover = decal.sample(decal.picture, xy)
        on = on[cover > 0]
        cover = cover[cover > 0]
        paint = np.asarray(decal.colour, np.float32)
        under = colour.take(on, axis=0)
        if decal.texture:
            across = decal.across(xy.take(on, axis=0))
            paint = decal.texture.sample(across, footprint[on] / float(decal.size))
        if decal.is_light:
            paint = under * paint
        else:
            gloss[on] *= 1 - decal.dulls * cover
        colour[on] = under + (paint - under) * cover[:, None]
    return colour, gloss


class View:
    """A camera's view. Each output is H x W and is made on first use, so masks cost no shading."""

    def __init__(self, scene: Scene, camera: Camera, world_from_camera: Array) -> None:
        self.scene = scene
        self.camera = camera
        self._shape = (camera.height, camera.width)
        self._rays = camera.pixel_rays @ world_from_camera[:3, :3].T.astype(np.float32)
        self._eye = np.broadcast_to(world_from_camera[:3, 3].astype(np.float32), self._rays.shape)
        self._hits = trace(scene, self._eye, self._rays)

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
        for seen in self._panes:
            mask[seen.pixels] = STUFF
        return mask.reshape(self._shape)

    @cached_property
    def floor(self) -> Array:
        """What a robot could drive on, wet or dry, and not seen through glass."""
        on_floor = (self._hits.what == FLOOR).reshape(self._shape)
        return (on_floor & (self.glass == 0)).astype(np.uint8)

    @cached_property
    def unlabelled(self) -> Array:
        """Where a real photo shows directly. Its own glass and floor are not in the masks."""
        # In the order of `Hits.what`: the room, the floor, and then the solids.
        is_photo = [self.scene.panorama.unlabelled, False]
        is_photo += [solid.unlabelled for solid in self.scene.solids]
        shown = np.array(is_photo)[self._hits.what - ROOM]
        return shown.reshape(self._shape) & (self.glass == 0)

    @cached_property
    def radiance(self) -> Array:
        """The linear RGB light that reaches each pixel, H x W x 3."""
        colour = self._surfaces.wet.copy()
        for seen in self._panes:
            self._glaze(colour, seen)
        return colour.reshape(*self._shape, 3)

    @property
    def dry_radiance(self) -> Array:
        """What `radiance` would be with no spills, wherever no glass is in the way."""
        return self._surfaces.dry.reshape(*self._shape, 3)

    def photo(self, rng: Generator, wear: float = 1.0) -> Array:
        """Returns the 8-bit RGB image of a cheap camera. `wear` scales its faults: 0 has none."""
        light = self.radiance
        typical = np.exp(np.log(light[::4, ::4].mean(axis=2) + 1e-3).mean())
        gain = 0.22 / typical * np.exp(wear * (rng.normal(0, 0.35) + rng.normal(0, 0.06, 3)))
        light = np.maximum(light * gain.astype(np.float32), 0)
        image = cv2.pow(np.minimum(light / (1 + 0.25 * light), 1), 1 / GAMMA) * 255
        image = cv2.GaussianBlur(image, (0, 0), 0.45 + wear * rng.exponential(0.2))
        image += rng.standard_normal((*self._shape, 1), np.float32) * wear * rng.uniform(0, 3)
        return np.clip(image, 0, 255).astype(np.uint8)

    def _level_with(self, z: float) -> Array:
        """Returns the pixels that show the floor if `z` is 0, or else a solid at that height."""
        if z == 0:
            return np.flatnonzero(self._hits.what == FLOOR)
        return np.flatnonzero((self._hits.what >= 0) & (np.abs(self._hits.points[:, 2] - z) < 1e-3))

    @cached_property
    def _panes(self) -> list[_SeenPane]:
        """The panes in view, farthest first."""
        in_view = []
        for pane in self.scene.panes:
            distances, normal = meet_pane(pane, self._eye, self._rays)
            pixels = np.flatnonzero(distances < self._hits.distance)
            if len(pixels):
                in_view.append(_SeenPane(pane, pixels, distances[pixels], normal))
        return sorted(in_view, key=lambda seen: -seen.distances.mean())

    @cached_property
    def _surfaces(self) -> _Surfaces:
        scene = self.scene
        hits = self._hits
        rays = self._rays
        spread = hits.distance / float(max(self.camera.fx, self.camera.fy))
        footprint = spread / np.sqrt(np.abs(rays[:, 2]) + 0.02)
        colour, gloss = _matte(scene, hits, rays, spread, footprint)
        colour *= np.where(hits.what == FLOOR, self._floor_shade(), 1)[:, None]
        slope = np.zeros((len(rays), 2), np.float32)
        if scene.waviness:
            slope += float(scene.waviness) * uneven(hits.points[:, :2], 1.5)[:, :2]
        soaked, wet = self._pour(colour, slope, footprint)

        sharp, rough, share = self._reflections(gloss, wet, slope, spread)
        sheen = np.minimum(share * gloss, 1)[:, None]
        dry = colour + (rough - colour) * sheen
        if not scene.spills:
            return _Surfaces(dry, dry)
        sheen *= (1 - wet)[:, None]
        soaked += (rough - soaked) * sheen
        return _Surfaces(soaked + (sharp - soaked) * (share * wet)[:, None], dry)

    def _reflections(
        self, gloss: Array, wet: Array, slope: Array, spread: Array
    ) -> tuple[Array, Array, Array]:
        """Returns N x 3 reflections in a liquid and in the rough floor, and N Fresnel shares."""
        shiny = np.flatnonzero((gloss > 0) | (wet > 0))
        points = self._hits.points.take(shiny, axis=0)
        bounce, fresnel = self._bounce_up(shiny, slope)
        sharp = np.zeros_like(self._hits.points)
        sharp[shiny] = _reflection(self.scene, points, bounce, spread[shiny])
        share = np.zeros_like(wet)
        share[shiny] = fresnel
        is_level = np.abs(slope[:, 0]) + np.abs(slope[:, 1]) < MAX_SMEARED_SLOPE
        is_level_or_dry = is_level | (wet == 0)
        rough = self._roughen(sharp, (gloss > 0) & is_level_or_dry)
        for lamp in self.scene.lamps:
            toward = np.array(lamp.position, np.float32) - points
            angle_squared = np.maximum(2 - 2 * np.einsum("ij,ij->i", unit(toward), bounce), 0)
            for reflection, width in ((rough, float(lamp.spread)), (sharp, LIQUID_GLARE_SPREAD)):
                glare = np.zeros_like(wet)
                glare[shiny] = 1.5 / width / (1 + angle_squared / width**2) ** 1.5
                reflection += glare[:, None] * np.asarray(lamp.colour, np.float32)
        return sharp, rough, share

    def _bounce_up(self, pixels: Array, slope: Array) -> tuple[Array, Array]:
        """Returns what `reflect` does for pixels on a level surface, with no ray going under it."""
        tilt = slope.take(pixels, axis=0)
        normals = unit(np.column_stack((-tilt, np.ones(len(pixels), np.float32))))
        bounce, fresnel = reflect(self._rays.take(pixels, axis=0), normals)
        bounce[:, 2] = np.abs(bounce[:, 2])
        return bounce, fresnel

    def _floor_shade(self) -> Array:
        height, width = self._shape
        coarse = (max(width // SHADE_STEP, 1), max(height // SHADE_STEP, 1))
        rays = cv2.resize(self._rays.reshape(height, width, 3), coarse).reshape(-1, 3)
        eye = self._eye[0]
        xy = eye[:2] + rays[:, :2] * (eye[2] / np.maximum(-rays[:, 2:], 1e-3))
        shade = floor_shade(self.scene, xy).reshape(coarse[::-1])
        return cv2.resize(shade, (width, height)).ravel()

    def _pour(self, dry: Array, slope: Array, footprint: Array) -> tuple[Array, Array]:
        """Returns N x 3 matte colours with the spills on them, and how much each pixel mirrors.

        The N x 2 `slope` of the surface is bent in place.
        """
        colour = dry.copy()
        wet = np.zeros_like(footprint)
        sun = np.array([np.cos(self.scene.panorama_yaw), np.sin(self.scene.panorama_yaw)], "f")
        for spill in self.scene.spills:
            level = self._level_with(spill.z)
            on, surface = spill.sample(spill.surface, self._hits.points.take(level, axis=0)[:, :2])
            edge = footprint[level[on]] + float(spill.feather)
            cover = np.clip(surface[:, 0] / edge + 0.5, 0, 1)
            at = level[on[cover > 0]]
            surface = surface[cover > 0]
            cover = cover[cover > 0, None]
            xy = self._hits.points[at, :2]
            inside = surface[:, 0]
            meniscus = surface[:, 1:]
            unevenness = uneven(xy, 0.9)
            shallow_edge = 1 - 0.6 * np.exp(-np.maximum(inside, 0) / 0.02)
            depth = shallow_edge * (1 + 0.12 * unevenness[:, 2])
            under = colour[at] * np.asarray(spill.tint, np.float32) ** depth[:, None]
            under += (spill.body - under) * np.minimum(spill.opacity * depth, 1)[:, None]
            # The meniscus bends light away, which draws a dark line round a clear liquid.
            bent = spill.caustic * (meniscus @ sun) - np.minimum(np.hypot(*meniscus.T), 0.4)
            under *= np.maximum(1 + bent, 0.2)[:, None]
            colour[at] += (under - colour[at]) * cover
            ripples = spill.ripple * unevenness[:, :2]
            if spill.grain:
                ripples += spill.grain * uneven(xy, 0.17)[:, :2]
            slope[at] += (meniscus + ripples - slope[at]) * cover
            wet[at] = np.maximum(wet[at], cover[:, 0] * spill.shine)
        return colour, wet

    def _roughen(self, mirrored: Array, valid: Array) -> Array:
        """Returns the reflection as a rough floor smears it: mostly along the line of sight."""
        weight: Array = valid.astype(np.float32).reshape(self._shape)
        light = mirrored.reshape(*self._shape, 3) * cv2.merge([weight] * 3)
        side = max(round(self.scene.roughness * self.camera.width), 1)
        for _ in range(2):
            light = cv2.blur(light, (side, 2 * side + 1))
            weight = cv2.blur(weight, (side, 2 * side + 1))
        return (np.maximum(light, 0) / cv2.merge([np.maximum(weight, 1e-3)] * 3)).reshape(-1, 3)

    def _glaze(self, colour: Array, seen: _SeenPane) -> None:
        """Lays one pane's tint, film and reflection over `colour`, in place."""
        pane = seen.pane
        at = seen.pixels
        rays = self._rays.take(at, axis=0)
        points = self._eye[0] + rays * seen.distances[:, None]
        span = np.subtract(pane.end, pane.start).astype(np.float32)
        along = (points[:, :2] - np.array(pane.start, np.float32)) @ span / (span @ span)
        down = (float(pane.height) - points[:, 2]) / float(pane.height - pane.bottom)
        normals = np.broadcast_to(seen.normal, points.shape)
        if pane.bow:
            place = np.column_stack((along + float(sum(pane.start)) * 7, down))
            normals = unit(normals + float(pane.bow) * uneven(place, 11.0))
        bounce, fresnel = reflect(rays, normals)
        spread = seen.distances / float(self.camera.fx)
        if pane.mirrored:
            sideways = (bounce[:, :2] @ span) / float(np.hypot(*span))
            uv = 0.5 - 0.6 * np.column_stack((sideways, bounce[:, 2]))
            mirrored = 2 * pane.mirrored.sample(np.clip(uv, 0.01, 0.99), 0 * spread)
        else:
            mirrored = _reflection(self.scene, points, bounce, spread)
        through = colour.take(at, axis=0) * np.asarray(pane.tint, np.float32)
        if pane.film is not None:
            rows, columns = pane.film.shape[:2]
            film = sample_bilinear(pane.film, along * columns - 0.5, down * rows - 0.5)
            through += (film[:, :3] - through) * film[:, 3:]
        share = np.minimum(float(pane.reflectance) + fresnel, 1)[:, None]
        colour[at] = through + (mirrored - through) * share
