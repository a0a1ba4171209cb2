"""Where rays meet a scene. Origins and directions are N x 3."""

from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array, unit
from lqdm_core.sim.scene import Pane, Scene, Solid, turned

FLOOR, ROOM = -1, -2
PANORAMA_HEIGHT = 1.4
EPSILON = 1e-4


class Hits(NamedTuple):
    distance: Array
    points: Array
    what: Array  # FLOOR, ROOM, or an index into the solids


def room_centre(scene: Scene) -> Array:
    return np.array([*scene.centre, PANORAMA_HEIGHT], np.float32)


def trace(scene: Scene, origins: Array, directions: Array) -> Hits:
    """The nearest opaque surface."""
    offset = origins - room_centre(scene)
    along = _dot(offset, directions)
    distance = -along + np.sqrt(np.maximum(along**2 - _dot(offset, offset) + scene.radius**2, 0))
    to_floor = origins[:, 2] / np.maximum(-directions[:, 2], 1e-9)
    on_floor = (to_floor < distance) & (directions[:, 2] < 0)
    what = np.where(on_floor, FLOOR, ROOM)
    distance = np.where(on_floor, to_floor, distance)
    for index, solid in enumerate(scene.solids):
        near, reach = _meet_solid(solid, origins, directions)
        closer = reach < distance[near]
        distance[near[closer]], what[near[closer]] = reach[closer], index
    return Hits(distance, origins + directions * distance[:, None], what)


def meet_pane(pane: Pane, origins: Array, directions: Array) -> tuple[Array, Array]:
    """The distance to the pane along each ray (inf for a miss), and the pane's normal."""
    start, span = np.array(pane.start), np.subtract(pane.end, pane.start)
    normal = unit(np.array([-span[1], span[0], 0], np.float32))
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = ((start - origins[:, :2]) @ normal[:2]) / (directions @ normal)
        points = origins + directions * reach[:, None]
        share = (points[:, :2] - start) @ span / (span @ span)
    hit = (reach > 0) & (share >= 0) & (share <= 1)
    return np.where(
        hit & (points[:, 2] >= pane.bottom) & (points[:, 2] <= pane.height), reach, np.inf
    ), normal


def solid_surface(solid: Solid, points: Array) -> tuple[Array, Array]:
    """Normals and texture coordinates at points on the solid."""
    half = np.array(solid.size, np.float32) / 2
    local = _into(solid, points - np.array(solid.centre, np.float32))
    if solid.round:
        normals = unit(local / half)
    else:
        normals = np.eye(3, dtype=np.float32)[np.abs(local).argmax(axis=1)] * np.sign(local)
    normals[:, :2] = turned(normals[:, :2], -solid.yaw)
    x, y, z = (local * half).T
    return normals, np.column_stack((x + y, z + y * (np.abs(normals[:, 2]) > 0.7)))


def _meet_solid(solid: Solid, origins: Array, directions: Array) -> tuple[Array, Array]:
    """The rays that pass near the solid, and how far each goes before it hits (or inf)."""
    offset = origins - np.array(solid.centre, np.float32)
    miss = _dot(offset, offset) - _dot(offset, directions) ** 2
    near = np.flatnonzero(miss < np.square(solid.size).sum() / 4)
    start, step = _into(solid, offset[near]), _into(solid, directions[near])
    with np.errstate(divide="ignore", invalid="ignore"):
        if solid.round:
            a, b = _dot(step, step), _dot(start, step)
            enter = leave = (-b - np.sqrt(b * b - a * (_dot(start, start) - 1))) / a
        else:
            middle, spread = (-start / step).T, np.abs(1 / step).T
            enter, leave = np.maximum.reduce(middle - spread), np.minimum.reduce(middle + spread)
    return near, np.where((enter <= leave) & (enter > EPSILON), enter, np.inf)


def _into(solid: Solid, vectors: Array) -> Array:
    """World vectors in the frame where the solid spans -1 to 1."""
    local = np.column_stack((turned(vectors[:, :2], solid.yaw), vectors[:, 2]))
    return local * (2 / np.array(solid.size, np.float32))


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)
