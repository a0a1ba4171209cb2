"""The colours of dry, opaque surfaces, before anything is mirrored in them."""

import cv2
import numpy as np

from lqdm_core.arrays import Array, sample_bilinear
from lqdm_core.sim import tracing
from lqdm_core.sim.materials import noise
from lqdm_core.sim.scene import Scene, Solid, turned

UNEVENNESS = np.dstack([noise(np.random.default_rng(seed), 128, 12, 3) for seed in range(3)])


def reflect(rays: Array, normals: Array) -> tuple[Array, Array]:
    """The mirrored rays, and Schlick's share of the light that takes them."""
    facing = np.einsum("ij,ij->i", rays, normals)
    grazing = 1 - np.abs(facing)
    return rays - 2 * facing[:, None] * normals, 0.03 + 0.97 * grazing * np.square(grazing**2)


def uneven(xy: Array, repeat: float) -> Array:
    """Three smooth random values at each of N x 2 points."""
    turns = xy / repeat
    x, y = (turns - np.floor(turns)).T * len(UNEVENNESS)
    return sample_bilinear(UNEVENNESS, x, y, cv2.BORDER_WRAP)


def look(scene: Scene, origins: Array, rays: Array, spread: Array) -> Array:
    """What reflected rays see, with no further bounce."""
    return matte(scene, tracing.trace(scene, origins, rays), rays, spread, 3 * spread)[0]


def matte(
    scene: Scene, hits: tracing.Hits, rays: Array, spread: Array, footprint: Array
) -> tuple[Array, Array]:
    """Each hit's colour and gloss. A pixel is `spread` wide, and `footprint` on the floor."""
    order = np.argsort(hits.what, kind="stable")
    points, rays = hits.points.take(order, axis=0), rays.take(order, axis=0)
    colour, gloss = np.empty_like(points), np.zeros(len(points), np.float32)
    kinds = np.arange(tracing.ROOM, len(scene.solids) + 1)
    bounds = np.searchsorted(hits.what[order], kinds)
    for what, first, last in zip(kinds, bounds, bounds[1:], strict=False):
        at = slice(first, last)
        if first == last:
            continue
        if what == tracing.ROOM:
            outward = points[at] - tracing.room_centre(scene)
            colour[at] = scene.panorama.sample(outward, scene.panorama_yaw)
        elif what == tracing.FLOOR:
            colour[at], gloss[at] = _floor(scene, points[at], footprint[order[at]])
        else:
            solid = scene.solids[what]
            colour[at], gloss[at] = _solid(scene, solid, points[at], rays[at], spread[order[at]])
    _light(scene, points, colour)
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return colour.take(back, axis=0), gloss[back]


def floor_shade(scene: Scene, xy: Array) -> Array:
    """What is left of the light at N x 2 points of the floor, under and beside the solids."""
    shade = np.zeros(len(xy), np.float32)
    for solid in scene.solids:
        depth, width, height = map(float, solid.size)
        lift = max(float(solid.centre[2]) - height / 2, 0)
        if solid.glow or lift > 1:
            continue
        x, y = np.abs(turned(xy - np.array(solid.centre[:2], np.float32), solid.yaw)).T
        gap = np.maximum(x - depth / 2, 0) ** 2 + np.maximum(y - width / 2, 0) ** 2
        least = min(depth, width, height + 2 * lift)
        reach = 0.02 + 0.25 * least
        shade = np.maximum(shade, 0.5 * least / (least + lift) / (1 + gap / reach**2))
    return 1 - shade


def _light(scene: Scene, points: Array, colour: Array) -> None:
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
    normals, uv = tracing.solid_surface(solid, points)
    albedo = np.asarray(solid.colour, np.float32)
    if solid.texture:
        albedo = solid.texture.sample(uv, spread / float(solid.repeat or max(solid.size)))
    polish = float(solid.polish) * (normals[:, 2] > 0.999)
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
    xy, repeat = np.ascontiguousarray(points[:, :2]), float(scene.floor_repeat)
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
        on, cover = on[cover > 0], cover[cover > 0]
        paint, under = np.asarray(decal.colour, np.float32), colour.take(on, axis=0)
        if decal.texture:
            across = decal.across(xy.take(on, axis=0))
            paint = decal.texture.sample(across, footprint[on] / float(decal.size))
        colour[on] = under + ((under * paint if decal.is_light else paint) - under) * cover[:, None]
        if not decal.is_light:
            gloss[on] *= 1 - decal.dulls * cover
    return colour, gloss
