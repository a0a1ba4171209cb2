"""What a rendered scene holds. Lengths are metres, the floor is z = 0, colours are linear RGB."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from lqdm_core.arrays import Array, sample_bilinear
from lqdm_core.sim.materials import Panorama, Texture

Point = tuple[float, float]
Colour = tuple[float, float, float] | Array


def turned(xy: Array, yaw: float) -> Array:
    """N x 2 vectors, in axes that are turned by `yaw`."""
    cos, sin = np.cos(yaw), np.sin(yaw)
    return xy @ np.array([[cos, -sin], [sin, cos]], np.float32)


@dataclass
class Patch:
    """A square picture laid flat in the world."""

    picture: Array
    centre: Point
    size: float
    yaw: float = 0.0

    def across(self, xy: Array) -> Array:
        """N x 2 points as shares of the picture's sides."""
        return turned(xy - np.array(self.centre, np.float32), self.yaw) / float(self.size) + 0.5

    def sample(self, image: Array, xy: Array) -> tuple[Array, Array]:
        """Which of the N x 2 points lie on the patch, and `image` (picture-sized) there."""
        x, y = self.across(xy).T
        on = np.flatnonzero((x > 0) & (x < 1) & (y > 0) & (y < 1))
        return on, sample_bilinear(image, x[on] * len(image) - 0.5, y[on] * len(image) - 0.5)


@dataclass
class Decal(Patch):
    """A dry look-alike. Its picture is coverage: of paint or a mat, or of shadow or sunlight."""

    colour: Colour = (0.0, 0.0, 0.0)
    is_light: bool = False  # scales the light on the floor instead of covering it
    texture: Texture | None = None  # stretched over the patch
    dulls: float = 0.8  # the share of the floor's gloss that it takes away


@dataclass
class Spill(Patch):
    """Its picture is the wet area."""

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
        inside, outside = (cv2.distanceTransform(side, cv2.DIST_L2, 5) for side in (wet, 1 - wet))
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
        """How far past the wall each point is."""
        cos, sin, (x, y) = math.cos(self.yaw), math.sin(self.yaw), map(float, self.point)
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
    wear: float = 0.0  # and from one stride to the next
