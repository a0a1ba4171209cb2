"""Whether a picture shows anything. Masks cannot say: a black picture gives an empty one."""

import zlib
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array

CLEAR, FEATURELESS = "clear", "featureless"
BLIND = {
    "black": "the picture is black: see the lens, the lights and the exposure",
    "white": "the picture is white: see the exposure, and any light that shines into the lens",
    "noisy": "the picture is noise: see the cable, the gain and the lights",
    "fogged": "the picture has lost its detail: see the lens for fog, dirt or lost focus",
}
# In grey levels. Of 561 real photos of floors and rooms, the plainest has a detail of 6.6, the
# noisiest a noise of 14, the darkest a top of 89, and the brightest a bottom of 218.
LEAST_DETAIL, MOST_NOISE, DARKEST_TOP, BRIGHTEST_BOTTOM = 4.0, 24.0, 24.0, 240.0
DETAIL_SIZE, THUMBNAIL, TILES = (160, 120), (80, 60), (16, 12)
FOG_KEEPS, FOG_COVERS, SAME_SCENE, OTHER_SCENE = 1 / 3, 1 / 3, 0.9, 0.5


class PictureInfo(NamedTuple):
    """What the hazard map needs to know of a picture that it never sees."""

    quality: str  # CLEAR, FEATURELESS, or a key of BLIND
    checksum: int
    rectified: bool
    size: tuple[int, int] | None = None  # width and height, as the camera sent it
    tiles: Array | None = None  # see `measure_tiles`
    tracks: Array | None = None  # of floor corners, for calibration


class PictureCheck:
    """For one camera.

    Fog and a bare wall look alike. But fog leaves the last scene faintly in place, and a wall does
    not. Where that cannot tell, the picture is only featureless, and the robot's motion decides.
    """

    def __init__(self) -> None:
        # Its thumbnail, its relative detail, and that of each tile.
        self._last_clear: tuple[Array, float, Array] | None = None
        self._is_fogged = False

    def __call__(self, rgb: Array, rectified: bool = False) -> PictureInfo:
        step = max(min(rgb.shape[:2]) // 480, 1)
        grey = cv2.cvtColor(np.ascontiguousarray(rgb[::step, ::step]), cv2.COLOR_RGB2GRAY)
        half = cv2.resize(grey.astype(np.float32), DETAIL_SIZE, interpolation=cv2.INTER_AREA)
        tiles = measure_tiles(half)
        quality = self._quality(grey, half, relative_detail(tiles))
        return PictureInfo(quality, zlib.crc32(grey.data), rectified, tiles=tiles)

    def _quality(self, grey: Array, half: Array, tile_detail: Array) -> str:
        small = cv2.resize(half, THUMBNAIL, interpolation=cv2.INTER_AREA)
        bottom, top = np.percentile(small, (1, 99))
        if top < DARKEST_TOP:
            return "black"
        if bottom > BRIGHTEST_BOTTOM:
            return "white"
        steps = np.abs(np.diff(grey[:: 1 + len(grey) // 30].astype(np.int16), prepend=0))
        noise = float(np.median(steps))
        if noise > MOST_NOISE or noise > max(MOST_NOISE / 3, 2 * small.std()):
            return "noisy"
        edges = cv2.Laplacian(cv2.GaussianBlur(small, (0, 0), 0.8), -1)[2:-2, 2:-2]
        detail = float(np.percentile(np.abs(edges), 99))
        relative, is_bare = detail / float(small.mean()), detail < LEAST_DETAIL
        if self._last_clear and relative < FOG_KEEPS * self._last_clear[1]:
            likeness = _likeness(small, self._last_clear[0])
            lasts = self._is_fogged and (is_bare or likeness > OTHER_SCENE)
            # A cable or a shoe that leaves takes its own detail along, and no other.
            is_all_over = (tile_detail < 0.6 * self._last_clear[2]).mean() > FOG_COVERS
            if lasts or (likeness > SAME_SCENE and is_all_over):
                self._is_fogged = True
                return "fogged"
        self._is_fogged = False
        if is_bare:
            return FEATURELESS
        self._last_clear = small, relative, tile_detail
        return CLEAR


def measure_tiles(grey: Array) -> Array:
    """Rows x columns x 2, in grey levels: each tile's brightness, and its fine detail."""
    detail = cv2.absdiff(grey, cv2.GaussianBlur(grey, (0, 0), 1))
    return cv2.resize(cv2.merge((grey, detail)), TILES, interpolation=cv2.INTER_AREA)


def relative_detail(tiles: Array) -> Array:
    return tiles[..., 1] / (tiles[..., 0] + 10)


def _likeness(a: Array, b: Array) -> float:
    """The correlation of their coarse shapes, which blur and haze both keep."""
    x, y = (cv2.GaussianBlur(image, (0, 0), 3).ravel() for image in (a, b))
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / (np.linalg.norm(x) * np.linalg.norm(y) + 1))
