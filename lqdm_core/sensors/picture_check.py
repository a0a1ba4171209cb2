"""Whether a picture shows anything. Masks cannot say: a black picture gives an empty one."""

import zlib
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.calibration.tracker import TRACK_COLUMNS

CLEAR = "clear"
FEATURELESS = "featureless"
BLIND_REASONS = {
    "black": "the picture is black: see the lens, the lights and the exposure",
    "white": "the picture is white: see the exposure, and any light that shines into the lens",
    "noisy": "the picture is noise: see the cable, the gain and the lights",
    "fogged": "the picture has lost its detail: see the lens for fog, dirt or lost focus",
}
# In grey levels. Of 561 real photos of floors and rooms, the plainest has a detail of 6.6, the
# noisiest a noise of 14, the darkest a top of 89, and the brightest a bottom of 218.
MIN_DETAIL = 4.0
MAX_NOISE = 24.0
MIN_TOP = 24.0
MAX_BOTTOM = 240.0
# Sizes, as width and height.
DETAIL_SIZE = (160, 120)
THUMBNAIL = (80, 60)
TILES = (16, 12)
MIN_SHORT_SIDE = 480  # a picture is thinned no further than this before it is measured
NOISE_ROWS = 30  # in which noise is measured
BRIGHTNESS, DETAIL, NOISE = range(3)  # of a tile
DETAIL_BLURS = (0.7, 1.4)  # sigmas, in pixels of DETAIL_SIZE
NOISE_IN_BAND = 0.15  # of white noise: its power between the two blurs, over that above them


class PictureInfo(NamedTuple):
    """What the hazard map needs to know of a picture that it never sees."""

    quality: str  # CLEAR, FEATURELESS, or a key of BLIND_REASONS
    checksum: int
    rectified: bool
    size: tuple[int, int] | None = None  # width and height, as the camera sent it
    tiles: Array | None = None  # see `measure_tiles`
    tracks: Array | None = None  # of floor corners, for calibration

    @property
    def problem(self) -> str | None:
        """Why its arrays cannot be used, as when another program has made them."""
        track_count = () if self.tracks is None else self.tracks.shape[:1]
        for name, array, shape in (
            ("tiles", self.tiles, (*TILES[::-1], 3)),
            ("tracks", self.tracks, (*track_count, TRACK_COLUMNS)),
        ):
            if array is None:
                continue
            if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
                return (
                    f"picture_info has {name} of shape {array.shape} and type {array.dtype}, and "
                    f"must have finite floats of shape {shape}. Its tiles and tracks are not used"
                )
        return None


class PictureCheck:
    """Measures one picture. Fog shows only against the past, so `CameraHealth` judges that."""

    def __call__(self, rgb: Array, rectified: bool = False) -> PictureInfo:
        step = max(min(rgb.shape[:2]) // MIN_SHORT_SIDE, 1)
        grey = cv2.cvtColor(np.ascontiguousarray(rgb[::step, ::step]), cv2.COLOR_RGB2GRAY)
        small = cv2.resize(grey.astype(np.float32), DETAIL_SIZE, interpolation=cv2.INTER_AREA)
        quality = _quality(grey, cv2.resize(small, THUMBNAIL, interpolation=cv2.INTER_AREA))
        return PictureInfo(quality, zlib.crc32(grey.data), rectified, tiles=measure_tiles(small))


def _quality(grey: Array, thumbnail: Array) -> str:
    bottom, top = np.percentile(thumbnail, (1, 99))
    if top < MIN_TOP:
        return "black"
    if bottom > MAX_BOTTOM:
        return "white"
    rows = grey[:: 1 + len(grey) // NOISE_ROWS].astype(np.int16)
    noise = float(np.median(np.abs(np.diff(rows, prepend=0))))
    swamps_the_scene = noise > max(MAX_NOISE / 3, 2 * thumbnail.std())
    if noise > MAX_NOISE or swamps_the_scene:
        return "noisy"
    edges = cv2.Laplacian(cv2.GaussianBlur(thumbnail, (0, 0), 0.8), -1)[2:-2, 2:-2]
    detail = np.percentile(np.abs(edges), 99)
    return FEATURELESS if detail < MIN_DETAIL else CLEAR


def measure_tiles(grey: Array) -> Array:
    """Returns rows x columns x 3: each tile's brightness in grey levels, its detail and its noise.

    Detail is what lies between two blurs, less what noise puts there. Both are shares of the
    brightness, and so the same in any light.
    """
    sharp, soft = (cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in DETAIL_BLURS)
    planes = cv2.merge((grey, (sharp - soft) ** 2, (grey - sharp) ** 2))
    light, band, grain = cv2.split(cv2.resize(planes, TILES, interpolation=cv2.INTER_AREA))
    noise = np.minimum(NOISE_IN_BAND * np.median(grain), band)
    return np.dstack((light, np.sqrt(band - noise) / (light + 1), np.sqrt(noise) / (light + 1)))


def mottle(tiles: Array) -> Array:
    """Returns how much lighter each tile is than those round it, as a share of its brightness."""
    light = np.log(tiles[..., BRIGHTNESS] + 10)  # the offset keeps dark tiles' noise out
    return light - cv2.blur(light, (3, 3))
