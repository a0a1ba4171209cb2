"""Where rays meet a scene. Origins and directions are N x 3."""

import math
from typing import NamedTuple

import numpy as np

from lqdm_core.arrays import Array, unit
from lqdm_core.sim.materials import locate
from lqdm_core.sim.scene import Pane, Scene, Solid, turned

FLOOR, ROOM = -1, -2
PANORAMA_HEIGHT, CEILING_HEIGHT = 1.4, 3.2
EPSILON = 1e-4


class Hits(NamedTuple):
    distance: Array
    points: Array
    what: Array  # FLOOR, ROOM, or an index into the solids


def room_centre(scene: Scene) -> Array:
    return np.array([*scene.centre, PANORAMA_HEIGHT], np.float32)


def trace(scene: Scene, origins: Array, directions: Array) -> Hits:
    """The nearest opaque surface."""
    # One row for each axis: NumPy is several times faster on those than on N x 3.
    start, step = np.ascontiguousarray(origins.T), np.ascontiguousarray(directions.T)
    distance = _meet_room(scene, start, step)
    to_floor = start[2] / np.maximum(-step[2], 1e-9)
    on_floor = (to_floor < distance) & (step[2] < 0)
    what = np.where(on_floor, np.int16(FLOOR), np.int16(ROOM))
    distance = np.where(on_floor, to_floor, distance)
    # Seen from above each ray is a line, and only those that pass near a solid can hit it.
    flat = np.maximum(np.sqrt(step[0] ** 2 + step[1] ** 2), 1e-9)
    left, right = -step[1] / flat, step[0] / flat
    aside = left * start[0] + right * start[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        for index, solid in enumerate(scene.solids):
            miss = left * float(solid.centre[0]) + right * float(solid.centre[1]) - aside
            near = np.flatnonzero(np.abs(miss) < math.hypot(*solid.size[:2]) / 2 + EPSILON)
            if len(near) > len(miss) / 2:  # picking them out would cost more than it saves
                reach = _meet_solid(solid, start, step)
                np.copyto(what, index, where=reach < distance)
                np.minimum(distance, reach, out=distance)
            elif len(near):
                reach = _meet_solid(solid, start.take(near, axis=1), step.take(near, axis=1))
                closer = reach < distance[near]
                distance[near[closer]], what[near[closer]] = reach[closer], index
    return Hits(distance, np.column_stack(tuple(start + step * distance)), what)


def meet_pane(pane: Pane, origins: Array, directions: Array) -> tuple[Array, Array]:
    """The distance to the pane along each ray (inf for a miss), and the pane's normal."""
    (x, y), (dx, dy) = map(float, pane.start), np.subtract(pane.end, pane.start).tolist()
    ox, oy, (rx, ry, rz) = origins[:, 0] - x, origins[:, 1] - y, directions.T
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = (ox * dy - oy * dx) / (ry * dx - rx * dy)
        share = ((ox + rx * reach) * dx + (oy + ry * reach) * dy) / (dx * dx + dy * dy)
        z = origins[:, 2] + rz * reach
    hit = (reach > 0) & (share >= 0) & (share <= 1) & (z >= pane.bottom) & (z <= pane.height)
    return np.where(hit, reach, np.inf), unit(np.array([-dy, dx, 0], np.float32))


def solid_surface(solid: Solid, points: Array) -> tuple[Array, Array]:
    """Normals, and texture coordinates in repeats, at points on the solid."""
    x, y, z = _into(solid, points.T - np.array(solid.centre, np.float32)[:, None])
    top = np.abs(z) > np.maximum(np.abs(x), np.abs(y))
    front = ~top & (np.abs(x) > np.abs(y))
    depth, width, height = map(float, solid.size)
    if solid.round:
        normals = unit(np.column_stack((x / depth, y / width, z / height)))
    elif solid.barrel:
        top = z * z > x * x + y * y
        normals = unit(np.column_stack((x / depth * ~top, y / width * ~top, z * top)))
    else:
        faces = (np.sign(x) * front, np.sign(y) * ~(front | top), np.sign(z) * top)
        normals = np.column_stack(faces)
    normals[:, :2] = turned(normals[:, :2], -solid.yaw)
    if solid.repeat is None:
        stretched = np.column_stack((np.where(front | top, y, x), np.where(top, x, z)))
        return normals, 0.5 - 0.495 * stretched
    x, y = turned(points[:, :2], solid.yaw).T  # so that the pieces of one wall match up
    uv = np.column_stack((y + x * ~top, np.where(top, x, -points[:, 2])))
    return normals, uv / float(solid.repeat)


def _meet_room(scene: Scene, start: Array, step: Array) -> Array:
    """The rays are 3 x N. A panorama's own walls are right for those that run from its centre."""
    offset = start - room_centre(scene)[:, None]
    if (walls := scene.panorama.walls) is not None:
        columns = locate(step.T, scene.panorama_yaw, 1, len(walls))[0].astype(int)
        ahead = np.maximum(walls.take(columns, mode="wrap") - np.hypot(*offset[:2]), 0.01)
        to_ceiling = (CEILING_HEIGHT - start[2]) / np.maximum(step[2], 1e-9)
        return np.minimum(ahead / np.maximum(np.hypot(*step[:2]), 1e-9), to_ceiling)
    along = (offset * step).sum(axis=0)
    inside = along**2 - (offset * offset).sum(axis=0) + float(scene.radius) ** 2
    return np.sqrt(np.maximum(inside, 0)) - along


def _meet_solid(solid: Solid, origins: Array, directions: Array) -> Array:
    """How far each ray goes before it hits the solid, or inf. The rays are 3 x N."""
    start = _into(solid, origins - np.array(solid.centre, np.float32)[:, None])
    step = _into(solid, directions)
    step[step == 0] = 1e-9  # or a ray that runs along an axis would miss
    curved = 3 if solid.round else 2 if solid.barrel else 0
    enter, leave = np.full_like(step[0], -np.inf), np.full_like(step[0], np.inf)
    if curved:
        o, d = start[:curved], step[:curved]
        a, b = (d * d).sum(axis=0), (o * d).sum(axis=0)
        root = np.sqrt(b * b - a * ((o * o).sum(axis=0) - 1))
        enter, leave = (-b - root) / a, (root - b) / a
    for axis in range(curved, 3):
        inverse = 1 / step[axis]
        middle, spread = -start[axis] * inverse, np.abs(inverse)
        enter, leave = np.maximum(enter, middle - spread), np.minimum(leave, middle + spread)
    return np.where((enter <= leave) & (enter > EPSILON), enter, np.inf)


def _into(solid: Solid, vectors: Array) -> Array:
    """3 x N world vectors in the frame where the solid spans -1 to 1."""
    cos, sin = math.cos(solid.yaw), math.sin(solid.yaw)
    matrix = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * 2 / np.c_[solid.size].T
    return matrix.astype(np.float32) @ vectors
