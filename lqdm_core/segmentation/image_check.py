"""What is measured of each image beside its masks: its quality, its lens and the floor's motion."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.camera_topics import is_rectified
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera, checked_camera

# An image's quality. Masks cannot tell it: a black image gives an empty one.
CLEAR = "clear"
FEATURELESS = "featureless"
BLIND_REASONS = {
    "black": "the image is black: see the lens, the lights and the exposure",
    "white": "the image is white: see the exposure, and any light that shines into the lens",
    "noisy": "the image is noise: see the cable, the gain and the lights",
    "fogged": "the image has lost its detail: see the lens for fog, dirt or lost focus",
}
# In grey levels. Of 561 real photos of floors and rooms, the plainest has a detail of 6.6, the
# noisiest a noise of 14, the darkest a top of 89, and the brightest a bottom of 218.
MIN_DETAIL = 4.0
MAX_NOISE = 24.0
MIN_TOP = 24.0
MAX_BOTTOM = 240.0
DETAIL_SIZE = (160, 120)  # width and height, as are the next two
THUMBNAIL = (80, 60)
TILES = (16, 12)
MIN_SHORT_SIDE = 480  # an image is thinned no further than this before it is measured
NOISE_ROWS = 30  # in which noise is measured
BRIGHTNESS, DETAIL, NOISE = range(3)  # of a tile
DETAIL_BLURS = (0.7, 1.4)  # sigmas, in pixels of DETAIL_SIZE
NOISE_IN_BAND = 0.15  # of white noise: its power between the two blurs, over that above them

# Whether an image is rectified, which its straight edges tell.
EDGE_IMAGE_WIDTH = 640  # at which edges are traced
EDGE_LENGTHS_PX = (130, 260)
EDGE_POINTS = 26  # along each piece of an edge
EDGE_BORDER_PX = 8  # edges this near the image's border, or a black area, are ignored
MAX_STRAIGHT_PX = 0.45  # an edge's RMS distance from its best line
MIN_BENT_PX = 0.8  # the same. An edge between the two tells nothing
MIN_EDGES = 5  # that agree, for an image to have a verdict
MIN_MAJORITY = 0.85  # their share of the edges that tell
CHECK_FIRST = 8  # images, which are all checked
CHECK_EVERY = 20  # images, after those
LEAD_TO_DECIDE = 3  # more verdicts one way than the other: the topic's name no longer counts
LEAD_TO_STOP = 20  # and nothing more is checked

# Tracks: corners of the floor, followed from one image to a later one.
TRACK_COLUMNS = 5
NO_TRACKS = np.empty((0, TRACK_COLUMNS), np.float32)
LONG_SIDE = 320  # corners are followed in an image of about this size
SHADING_PX = 41  # light and shade that are wider than this are taken out
GRAIN_PX = 5  # the same, for the last and finest pass
TRACK_BORDER_PX = 4  # a corner that was nearer the border is left out
MID_GREY = 128
CORNERS = 48
GUIDED_CORNERS = 160  # when the motion is known, which is offline
MIN_TRACKS = 12
MIN_INTERVAL = SECOND // 11  # between the two images of a track
MAX_WAIT = SECOND  # for ample flow
MAX_INTERVAL = 2 * MAX_WAIT
PAUSE = SECOND * 2 // 3  # after a failure, since the next try would most likely fail too
MIN_FLOW_PX = 4.0
AMPLE_FLOW_PX = 16.0  # waiting for more flow than this loses the track on a glossy floor
CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
Expected = Callable[[int, int], Array]  # two stamps to the homography earlier_from_later


class PictureInfo(NamedTuple):
    """What the hazard map needs to know of an image that it never sees."""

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


class ImageCheck:
    """Measures one image. Fog shows only against the past, so `CameraHealth` judges that."""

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


class RectificationCheck:
    """Tells whether one camera is rectified: by its topic's name, until its images decide."""

    def __init__(self) -> None:
        self._frames = 0
        self._lead = 0  # images that looked rectified, less those that looked raw

    def __call__(self, rgb: Array, info: Any, topic: str) -> bool:
        """Returns whether the camera is rectified. `info` is its CameraInfo, if one has come."""
        if info is not None and abs(self._lead) < LEAD_TO_STOP:
            self._frames += 1
            if self._frames <= CHECK_FIRST or self._frames % CHECK_EVERY == 0:
                with suppress(LqdmError):  # the hazard pipeline reports it
                    verdict = looks_rectified(rgb, checked_camera(info, None))
                    if verdict is not None:
                        self._lead += 1 if verdict else -1
        if abs(self._lead) < LEAD_TO_DECIDE:
            return is_rectified(topic)
        return self._lead > 0


def looks_rectified(rgb: Array, lens: Camera) -> bool | None:
    """Returns the image's verdict: None if the raw `lens` bends too little, or edges are few."""
    if lens.model != "equidistant" and not any(lens.distortion):
        return None
    scale = EDGE_IMAGE_WIDTH / lens.width
    size = EDGE_IMAGE_WIDTH, round(lens.height * scale)
    edges = _edges(cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size))
    if not len(edges):
        return None
    rays = lens.rays((edges.reshape(-1, 2) + 0.5) / scale - 0.5).reshape(*edges.shape[:2], 3)
    # A straight line in the image is a line of pixels. One in the world is a plane of rays.
    as_pixels = _thickness(edges - edges.mean(axis=1, keepdims=True))
    as_rays = _thickness(np.nan_to_num(rays)) * _length(edges) / (_length(rays) + 1e-9)
    rectified = int(((as_pixels < MAX_STRAIGHT_PX) & (as_rays > MIN_BENT_PX)).sum())
    raw = int(((as_rays < MAX_STRAIGHT_PX) & (as_pixels > MIN_BENT_PX)).sum())
    if max(rectified, raw) < max(MIN_EDGES, MIN_MAJORITY * (rectified + raw)):
        return None
    return rectified > raw


def _edges(grey: Array) -> Array:
    """Returns N x EDGE_POINTS x 2 pieces of long edges, away from borders that rectifying left."""
    found = cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.2), 20, 50)
    border = EDGE_BORDER_PX
    found[:border] = found[-border:] = 0
    found[:, :border] = found[:, -border:] = 0
    is_black = (grey < 3).view(np.uint8)
    found[cv2.dilate(is_black, np.ones((border + 1, border + 1), np.uint8)) > 0] = 0
    contours, _ = cv2.findContours(found, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    pieces = np.array(
        [
            contour[start : start + length : length // EDGE_POINTS, 0]
            for contour in contours
            for length in EDGE_LENGTHS_PX
            for start in range(0, len(contour) - length, length // 2)
        ],
        float,
    ).reshape(-1, EDGE_POINTS, 2)
    # An outline runs along an edge and back, so a piece may fold over.
    path = np.linalg.norm(np.diff(pieces, axis=1), axis=2).sum(axis=1)
    return pieces[_length(pieces) > 0.9 * path]


def _thickness(points: Array) -> Array:
    """Returns each piece's RMS distance from its best line or plane through the origin."""
    return np.linalg.svd(points, compute_uv=False)[:, -1] / np.sqrt(EDGE_POINTS)


def _length(points: Array) -> Array:
    return np.linalg.norm(points[:, -1] - points[:, 0], axis=1)


class FloorTracker:
    """Follows corners of the floor through one camera's images, for self-calibration."""

    def __init__(self, ample_flow_px: float = AMPLE_FLOW_PX) -> None:
        self._ample_flow_px = ample_flow_px
        self._earlier: tuple[int, Array] | None = None  # a stamp and its texture
        self._next_try = 0
        self._rate = np.zeros((3, 3))  # of the floor's homography, per nanosecond

    def __call__(self, rgb: Array, stamp: int, floor: Array | None = None) -> Array:
        """Returns N x 5: x and y in an earlier image, x and y in this, and the seconds between.

        Positions run from 0 to 1. `floor` is a mask of any size, not 0 where corners may be taken.
        """
        if 0 < self._next_try - stamp <= PAUSE:
            return NO_TRACKS
        return self.follow(texture(rgb), stamp, floor)

    def follow(
        self, grey: Array, stamp: int, floor: Array | None, expected: Expected | None = None
    ) -> Array:
        """Returns the tracks of a `texture`. `expected` helps on small tiles, and at speed."""
        self._next_try = stamp + MIN_INTERVAL
        earlier_stamp, earlier = self._earlier or (stamp, grey)
        self._earlier = (stamp, grey)
        interval = stamp - earlier_stamp
        if earlier.shape != grey.shape or not 0 < interval < MAX_INTERVAL:
            return NO_TRACKS

        # The floor is stretched too much between the images for plain optical flow. So the
        # earlier one is first warped as the floor moved last time, and then as it moved now.
        corners = _corners(grey, floor, GUIDED_CORNERS if expected else CORNERS)
        guess = expected(earlier_stamp, stamp) if expected else np.eye(3) + self._rate * interval
        self._rate = np.zeros((3, 3))
        before, now = _follow(earlier, grey, corners, guess, levels=2 if expected else 3)
        if expected and len(now):
            before, now = _moved_as_expected(before, now, guess)
        fitted = _homography(before, now)
        if fitted is None:
            self._next_try = stamp + PAUSE
            if not expected:
                self._earlier = None
            return NO_TRACKS
        before, now = _follow(earlier, grey, corners, fitted, levels=0)
        if len(now) < MIN_TRACKS:
            return NO_TRACKS
        self._rate = (fitted / np.cbrt(np.linalg.det(fitted)) - np.eye(3)) / interval

        flow = np.sort(np.hypot(*(now - before).T))[-len(now) // 4]  # the upper quartile
        if flow < self._ample_flow_px and interval < MAX_WAIT:
            self._earlier = (earlier_stamp, earlier)  # wait for a longer baseline
            self._next_try = stamp + 2 * MIN_INTERVAL
            return NO_TRACKS
        if flow < MIN_FLOW_PX:
            return NO_TRACKS
        positions = (np.hstack((before, now)) + 0.5) / np.tile(grey.shape[::-1], 2)
        return np.column_stack((positions, [interval / SECOND] * len(now))).astype(np.float32)


def texture(rgb: Array) -> Array:
    """Returns it small and grey, without the shading that exposure and soft reflections change."""
    grey = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    while max(grey.shape) >= 1.5 * LONG_SIDE and min(grey.shape) > 1:
        height, width = grey.shape
        grey = cv2.resize(grey, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    return _high_pass(grey, SHADING_PX)


def _high_pass(grey: Array, side: int) -> Array:
    return cv2.addWeighted(grey, 2, cv2.blur(grey, (side, side)), -2, MID_GREY)


def _corners(grey: Array, floor: Array | None, count: int) -> Array:
    """Returns up to `count` x 2 pixels: corners that are spread over the floor."""
    half = cv2.pyrDown(grey)
    if floor is not None:
        floor = cv2.resize(floor, half.shape[::-1], interpolation=cv2.INTER_NEAREST)
        floor = cv2.erode(floor, np.ones((7, 7), np.uint8))
    spacing = max(half.shape) / 3 / count**0.5
    found = cv2.goodFeaturesToTrack(half, count, 0.001, spacing, mask=floor)
    return np.empty((0, 2), np.float32) if found is None else 2 * found[:, 0]


def _moved_as_expected(before: Array, now: Array, earlier_from_now: Array) -> tuple[Array, Array]:
    """Returns the floor's own tracks. Reflections may outnumber them, but move far less."""
    expected = cv2.perspectiveTransform(now[None], earlier_from_now)[0]
    miss = np.hypot(*(before - expected).T)
    expected_flow = np.hypot(*(now - expected).T)
    is_floor = miss < 2 + 0.4 * expected_flow
    return before[is_floor], now[is_floor]


def _homography(before: Array, now: Array) -> Array | None:
    """Returns earlier_from_now, if enough tracks agree on one that a floor can give."""
    if len(now) < MIN_TRACKS:
        return None
    fitted, inliers = cv2.findHomography(now, before, cv2.RANSAC, 2.0, maxIters=100)
    is_floor = fitted is not None and inliers.sum() >= MIN_TRACKS and np.linalg.det(fitted) > 0.01
    return fitted if is_floor else None


def _follow(
    earlier: Array, grey: Array, corners: Array, earlier_from_now: Array, levels: int
) -> tuple[Array, Array]:
    """Returns the corners that were found in the earlier image: where they were, and are."""
    if not len(corners):
        return corners, corners
    size = grey.shape[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(
        earlier, earlier_from_now, size, flags=flags, borderValue=(MID_GREY,)
    )
    if not levels:  # reflections are softer than the floor's grain, and would drag it along
        grey = _high_pass(grey, GRAIN_PX)
        warped = _high_pass(warped, GRAIN_PX)
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        grey, warped, corners, corners.copy(), winSize=(16, 16), maxLevel=levels, criteria=CRITERIA
    )
    before = cv2.perspectiveTransform(moved[None], earlier_from_now)[0]
    last_pixel = np.subtract(size, 1)
    is_inside = (before > TRACK_BORDER_PX) & (before < last_pixel - TRACK_BORDER_PX)
    is_found = (status[:, 0] > 0) & is_inside.all(axis=1)
    return before[is_found], corners[is_found]
