"""What a rendered scene holds, and where rays meet it.

Lengths are metres, the floor is z = 0, and colours are linear RGB. Rays are N x 3.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array, sample_bilinear, unit
from lqdm_core.sim.materials import Panorama, Texture, locate

Point = tuple[float, float]
Colour = tuple[float, float, float] | Array

# What a ray may hit, other than a solid.
FLOOR = -1
ROOM = -2

PANORAMA_HEIGHT = 1.4  # of the camera that took it
CEILING_HEIGHT = 3.2  # of a panorama that knows its walls
EPSILON = 1e-4  # so that a reflected ray does not hit the surface that it leaves


def turned(xy: Array, yaw: float) -> Array:
    """Returns N x 2 vectors in axes that are turned by `yaw`."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return xy @ np.array([[cos, -sin], [sin, cos]], np.float32)


@dataclass
class Patch:
    """A square image laid flat in the world."""

    picture: Array
    centre: Point
    size: float
    yaw: float = 0.0

    def across(self, xy: Array) -> Array:
        """Returns N x 2 points as shares of the image's sides."""
        return turned(xy - np.array(self.centre, np.float32), self.yaw) / float(self.size) + 0.5

    def sample(self, image: Array, xy: Array) -> tuple[Array, Array]:
        """Returns the indices of the N x 2 points that lie on the patch, and `image` at those."""
        x, y = self.across(xy).T
        on = np.flatnonzero((x > 0) & (x < 1) & (y > 0) & (y < 1))
        return on, sample_bilinear(image, x[on] * len(image) - 0.5, y[on] * len(image) - 0.5)


@dataclass
class Decal(Patch):
    """A dry look-alike. Its image is coverage: of paint or a mat, or of shadow or sunlight."""

    colour: Colour = (0.0, 0.0, 0.0)
    is_light: bool = False  # scales the light on the floor instead of covering it
    texture: Texture | None = None  # stretched over the patch
    dulls: float = 0.8  # the share of the floor's gloss that it takes away


@dataclass
class Spill(Patch):
    """A liquid. Its image is the wet area."""

    tint: Colour = (0.8, 0.8, 0.8)  # what is left of the light that goes through it
    opacity: float = 0.0
    body: Colour = (0.8, 0.8, 0.7)
    rim: float = 0.006  # width of the meniscus
    ripple: float = 0.0
    z: float = 0.0  # above 0 it lies on a box: a drink, not a spill
    bulge: float = 1.0  # of the meniscus: a film has next to none
    caustic: float = 0.0  # how much light the meniscus gathers on one side
    shine: float = 1.0  # 0 has soaked in and mirrors no more than the dry floor
    grain: float = 0.0  # how far a thin layer follows the floor's roughness
    feather: float = 0.0  # width of a soaked edge

    @cached_property
    def surface(self) -> Array:
        """Per texel: the distance inside the edge, and the surface's slope along x and y."""
        wet = self.picture.astype(np.uint8)
        texel = self.size / len(wet)
        inside = cv2.distanceTransform(wet, cv2.DIST_L2, 5)
        outside = cv2.distanceTransform(1 - wet, cv2.DIST_L2, 5)
        distance = cv2.GaussianBlur(inside - outside, (0, 0), 0.8) * texel
        rim = max(self.rim, texel)
        height = 0.45 * self.bulge * rim * (1 - np.exp(-np.maximum(distance, 0) / rim))
        slope_y, slope_x = np.gradient(height, texel)
        slope = turned(np.dstack((slope_x, slope_y)), -self.yaw)
        return np.dstack((distance, slope)).astype(np.float32)

    def covers(self, xy: Array) -> Array:
        on, surface = self.sample(self.surface, xy.astype(np.float32))
        covered = np.zeros(len(xy), bool)
        covered[on] = surface[:, 0] > 0
        return covered


@dataclass
class Solid:
    """A box, or the ellipsoid or upright cylinder inside it."""

    centre: tuple[float, float, float]
    size: tuple[float, float, float]
    yaw: float = 0.0
    colour: Colour = (0.4, 0.25, 0.1)
    texture: Texture | None = None
    gloss: float = 0.0
    round: bool = False
    barrel: bool = False
    repeat: float | None = 1.0  # of the texture. None stretches it over each face
    glow: float = 0.0  # above 0 it gives this much light, and takes none
    polish: float = 0.0  # its top mirrors the room, like a floor of this gloss
    unlabelled: bool = False  # it shows a photo, which may hold glass or floor


@dataclass
class Pane:
    """Upright glass from `start` to `end`, between the heights `bottom` and `height`."""

    start: Point
    end: Point
    height: float = 2.2
    tint: Colour = (0.8, 0.88, 0.86)
    bottom: float = 0.0  # above 0 it stands on a sill or a rail
    reflectance: float = 0.06  # on top of one bare face's
    bow: float = 0.0  # how much it warps its reflection
    mirrored: Texture | None = None  # a photo that it reflects in place of the scene
    film: Array | None = None  # stretched over it: the colour and coverage of stickers and frosting


@dataclass
class Lamp:
    """A point of light: it brightens what is near, and glares off floors and spills."""

    position: tuple[float, float, float]
    colour: Colour = (1.0, 1.0, 1.0)  # of its light at 1 m
    spread: float = 0.05  # of its glare on the dry floor, in radians


@dataclass
class Beyond:
    """The far side of a wall through `point`, which lies in the direction `yaw`."""

    point: Point
    yaw: float
    light: Colour = (1.0, 1.0, 1.0)
    floor: Texture | None = None

    def depth(self, points: Array) -> Array:
        """Returns how far past the wall each point is."""
        cos = math.cos(self.yaw)
        sin = math.sin(self.yaw)
        x, y = map(float, self.point)
        return (points[:, 0] - x) * cos + (points[:, 1] - y) * sin


@dataclass
class Scene:
    panorama: Panorama
    floor: Texture
    centre: Point = (0.0, 0.0)
    radius: float = 8.0  # of the room
    panorama_yaw: float = 0.0
    floor_repeat: float = 1.5
    floor_yaw: float = 0.0
    floor_tint: Colour = (1.0, 1.0, 1.0)
    gloss: float = 0.3  # 1 reflects as much as a liquid does
    roughness: float = 0.02  # blur of the floor's reflection, as a share of the image
    waviness: float = 0.0
    decals: list[Decal] = field(default_factory=list)
    spills: list[Spill] = field(default_factory=list)
    solids: list[Solid] = field(default_factory=list)
    panes: list[Pane] = field(default_factory=list)
    lamps: list[Lamp] = field(default_factory=list)
    beyond: Beyond | None = None
    dapple: float = 0.0  # how unevenly the room is lit
    scuff: float = 0.0  # how unevenly the floor shines, from one pore to the next
    wear: float = 0.0  # how unevenly it shines over a pace or two


class Hits(NamedTuple):
    distance: Array
    points: Array
    what: Array  # FLOOR, ROOM, or an index into the solids


def room_centre(scene: Scene) -> Array:
    return np.array([*scene.centre, PANORAMA_HEIGHT], np.float32)


def trace(scene: Scene, origins: Array, directions: Array) -> Hits:
    """Returns where each ray meets its nearest opaque surface."""
    # One row for each axis: NumPy is several times faster on those than on N x 3.
    start = np.ascontiguousarray(origins.T)
    step = np.ascontiguousarray(directions.T)
    distance = _meet_room(scene, start, step)
    to_floor = start[2] / np.maximum(-step[2], 1e-9)
    on_floor = (to_floor < distance) & (step[2] < 0)
    what = np.where(on_floor, np.int16(FLOOR), np.int16(ROOM))
    distance = np.where(on_floor, to_floor, distance)
    # Seen from above each ray is a line, and only those that pass near a solid can hit it.
    flat = np.maximum(np.sqrt(step[0] ** 2 + step[1] ** 2), 1e-9)
    normal_x = -step[1] / flat
    normal_y = step[0] / flat
    aside = normal_x * start[0] + normal_y * start[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        for index, solid in enumerate(scene.solids):
            miss = normal_x * float(solid.centre[0]) + normal_y * float(solid.centre[1]) - aside
            near = np.flatnonzero(np.abs(miss) < math.hypot(*solid.size[:2]) / 2 + EPSILON)
            if len(near) > len(miss) / 2:  # picking them out would cost more than it saves
                reach = _meet_solid(solid, start, step)
                np.copyto(what, index, where=reach < distance)
                np.minimum(distance, reach, out=distance)
            elif len(near):
                reach = _meet_solid(solid, start.take(near, axis=1), step.take(near, axis=1))
                closer = reach < distance[near]
                distance[near[closer]] = reach[closer]
                what[near[closer]] = index
    return Hits(distance, np.column_stack(tuple(start + step * distance)), what)


def meet_pane(pane: Pane, origins: Array, directions: Array) -> tuple[Array, Array]:
    """Returns the distance to the pane along each ray (inf for a miss), and the pane's normal."""
    x, y = map(float, pane.start)
    dx, dy = np.subtract(pane.end, pane.start).tolist()
    ox = origins[:, 0] - x
    oy = origins[:, 1] - y
    rx, ry, rz = directions.T
    with np.errstate(divide="ignore", invalid="ignore"):
        reach = (ox * dy - oy * dx) / (ry * dx - rx * dy)
        share = ((ox + rx * reach) * dx + (oy + ry * reach) * dy) / (dx * dx + dy * dy)
        z = origins[:, 2] + rz * reach
    hit = (reach > 0) & (share >= 0) & (share <= 1) & (z >= pane.bottom) & (z <= pane.height)
    return np.where(hit, reach, np.inf), unit(np.array([-dy, dx, 0], np.float32))


def solid_surface(solid: Solid, points: Array) -> tuple[Array, Array]:
    """Returns N x 3 normals, and N x 2 texture coordinates in repeats, at points on the solid."""
    x, y, z = _into(solid, points.T - np.array(solid.centre, np.float32)[:, None])
    top = np.abs(z) > np.maximum(np.abs(x), np.abs(y))
    front = ~top & (np.abs(x) > np.abs(y))
    depth, width, height = map(float, solid.size)
    if solid.round:
        normals = unit(np.column_stack((x / depth, y / width, z / height)))
    elif solid.barrel:
        top = z * z > x * x + y * y
        outward = np.column_stack((x / depth, y / width, z))
        normals = unit(np.where(np.column_stack((~top, ~top, top)), outward, 0))
    else:
        is_facing = np.column_stack((front, ~(front | top), top))
        normals = np.where(is_facing, np.sign(np.column_stack((x, y, z))), 0)
    normals[:, :2] = turned(normals[:, :2], -solid.yaw)
    if solid.repeat is None:
        stretched = np.column_stack((np.where(front | top, y, x), np.where(top, x, z)))
        return normals, 0.5 - 0.495 * stretched
    x, y = turned(points[:, :2], solid.yaw).T  # so that the pieces of one wall match up
    uv = np.column_stack((np.where(top, y, y + x), np.where(top, x, -points[:, 2])))
    return normals, uv / float(solid.repeat)


def _meet_room(scene: Scene, start: Array, step: Array) -> Array:
    """Returns how far each of 3 x N rays goes before it meets the panorama.

    A panorama's own walls are right for rays that run from its centre.
    """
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
    """Returns how far each of 3 x N rays goes before it hits the solid, or inf."""
    start = _into(solid, origins - np.array(solid.centre, np.float32)[:, None])
    step = _into(solid, directions)
    step[step == 0] = 1e-9  # or a ray that runs along an axis would miss
    curved = 0  # so many axes bound a sphere or a circle, and each of the rest a slab
    if solid.round:
        curved = 3
    elif solid.barrel:
        curved = 2
    enter = np.full_like(step[0], -np.inf)
    leave = np.full_like(step[0], np.inf)
    if curved:
        o = start[:curved]
        d = step[:curved]
        a = (d * d).sum(axis=0)
        b = (o * d).sum(axis=0)
        root = np.sqrt(b * b - a * ((o * o).sum(axis=0) - 1))
        enter = (-b - root) / a
        leave = (root - b) / a
    for axis in range(curved, 3):
        inverse = 1 / step[axis]
        middle = -start[axis] * inverse
        spread = np.abs(inverse)
        enter = np.maximum(enter, middle - spread)
        leave = np.minimum(leave, middle + spread)
    return np.where((enter <= leave) & (enter > EPSILON), enter, np.inf)


def _into(solid: Solid, vectors: Array) -> Array:
    """Returns 3 x N world vectors in the frame where the solid spans -1 to 1."""
    cos, sin = math.cos(solid.yaw), math.sin(solid.yaw)
    matrix = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) * 2 / np.c_[solid.size].T
    return matrix.astype(np.float32) @ vectors
