"""Images of a hazard that show little else, and the frames that they are taken from."""

import io
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from lqdm_core.common.arrays import Array
from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import turned

MAX_SIDE = 640
MIN_WIDTH = 360
SURROUNDINGS = 0.25  # shown round a hazard, as a share of its size
MIN_SURROUNDINGS = 0.08  # as a share of the image's size
OUTLINE_COLOUR = (255, 214, 0)
MAX_FRAMES = 64
MAPPED_WITHIN = 2 * SECOND
SAME_FRAME = SECOND // 25


class Photos(NamedTuple):
    """Both are JPEG files."""

    score: float
    outlined: bytes  # cropped to the hazard and its surroundings
    plain: bytes  # the whole image, with all else blurred, to train on if it is dismissed


def take_photos(rgb: Array, outline: Array, turns: int, score: float) -> Photos:
    """Returns a hazard's photos, from an image that `turns` quarter turns make upright.

    `outline` is N x 2, from 0 to 1 across the image.
    """
    rgb = turned(rgb, turns)
    for _ in range(turns % 4):
        outline = np.column_stack((outline[:, 1], 1 - outline[:, 0]))
    size = np.array(rgb.shape[1::-1])
    points = outline * size
    border = max(SURROUNDINGS * np.ptp(points, axis=0).max(), MIN_SURROUNDINGS * size.max())
    x0, y0 = np.maximum(points.min(axis=0) - border, 0).astype(int)
    x1, y1 = np.ceil(np.minimum(points.max(axis=0) + border, size)).astype(int)
    crop = rgb[y0:y1, x0:x1]
    scale = min(max(MIN_WIDTH / (x1 - x0), 1), MAX_SIDE / max(crop.shape))
    photo = _scaled(crop, scale)
    line = ((points - (x0, y0)) * scale).round().astype(np.int32)
    cv2.polylines(photo, [line], True, OUTLINE_COLOUR, 2, cv2.LINE_AA)
    plain = cv2.resize(_scaled(rgb, 12 / size.max()), size.tolist(), interpolation=cv2.INTER_CUBIC)
    plain[y0:y1, x0:x1] = crop
    plain = _scaled(plain, min(MAX_SIDE / size.max(), 1))
    return Photos(score, _jpeg(photo, 80, score), _jpeg(plain, 92, score))


def saved_score(path: Path) -> float:
    """Returns the score kept in a photo, or 0, so that a restart lets no worse view replace it."""
    with suppress(OSError, KeyError, ValueError), Image.open(path) as photo:
        return float(photo.info["comment"])
    return 0.0


def _scaled(rgb: Array, scale: float) -> Array:
    size = [max(round(side * scale), 1) for side in rgb.shape[1::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def _jpeg(rgb: Array, quality: int, score: float) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=quality, comment=str(score))
    return file.getvalue()


class RecentFrames:
    """One camera's, until the map has said what they show."""

    def __init__(self) -> None:
        self._frames: list[CameraFrame] = []
        self._segmented: list[CameraFrame] = []

    def add(self, frame: CameraFrame) -> None:
        self._frames = [*self._frames[1 - MAX_FRAMES :], frame]

    def was_segmented(self, stamp: int) -> None:
        """Keeps the frame with this stamp, and drops earlier ones that were not segmented."""
        if frame := self.at(stamp):
            recent = [old for old in self._segmented if 0 < stamp - old.stamp < MAPPED_WITHIN]
            self._segmented = [*recent, frame]
            self._frames = [later for later in self._frames if later.stamp > frame.stamp]

    def at(self, stamp: int) -> CameraFrame | None:
        near = [f for f in self._segmented + self._frames if abs(f.stamp - stamp) <= SAME_FRAME]
        return min(near, key=lambda frame: abs(frame.stamp - stamp), default=None)
