"""What does not move with the floor is not on it.

Each blob of a mask is looked up in earlier masks, where each of three things would have been:
something on the floor, something on the lens, and a reflection. It counts as off the floor only
when the first is plainly wrong and another is right. A long, even stripe fits all three, and stays.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.frame_tree import SECOND
from lqdm_core.geometry.poses import invert, separation
from lqdm_core.limits import UNLABELLED

SIZE = (80, 60)  # masks are compared at this size, to within a pixel
KEYFRAME_STEP, KEYFRAMES = 0.02, 80  # motion is metres plus radians
BASELINES = np.array([0.06, 0.09, 0.14, 0.21, 0.32, 0.48, 0.72, 1.1, 1.6])
FLOOR, LENS, REFLECTION = range(3)
# A reflection shows a far lamp, so it has only this share of the floor's parallax.
REFLECTION_PARALLAX = 0.2
# Per cause, the radians from the floor's place at which a nod or a wrong mounting cannot fake it.
LEAST_SHIFT, LEAST_SHIFT_PIXELS = np.array([np.inf, 0.06, 0.09]), 4
MOST_STAMP_ERROR = 0.09  # radians, in a turn
LEAST_MISMATCH, MISMATCH_RATIO = 0.2, 3
ALWAYS_IN_RANGE_M = 1.5  # from farther, a model may miss what is there
SAMPLES_PER_BLOB, FEWEST_PIXELS = 80, 4
DIRT_MEMORY = 2 * SECOND
_DITHER = np.random.default_rng(0).random(SIZE[::-1])


@dataclass
class _Keyframe:
    start: Array  # odom_from_camera when it began. The rest is of the newest mask near there
    odometer: float
    pose: Array
    marked: Array  # 0 is surely unmarked, 2 surely marked, and 1 at a blob's edge
    confirmed: dict[int, tuple[int, int]] = field(default_factory=dict)  # cell to row and column


class _Samples(NamedTuple):
    points: Array  # on the floor, in the camera's frame
    is_marked: Array
    runs_off: Array  # its blob touches the picture's edge
    blob: Array
    blobs: int


class MotionCheck:
    """For one layer of one camera."""

    def __init__(self) -> None:
        self._keyframes: deque[_Keyframe] = deque(maxlen=KEYFRAMES)
        self._dirt_seen = np.full(SIZE[::-1], -np.inf)  # stamps
        self._dirty_since: int | None = None
        self.has_dirt = False

    def filter(
        self, mask: Array, stamp: int, lens: Camera, pose: Array, mounting: Array, max_range: float
    ) -> tuple[Array, Array]:
        """The mask with what is off the floor unlabelled, and the cells that this had marked.

        `pose` is odom_from_camera, and `mounting` floor_from_camera.
        """
        small = cv2.resize(mask, SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        marked = ((small != 0) & (small != UNLABELLED)).astype(np.uint8)
        self._remember(pose, marked)
        reflections, withdrawn = np.zeros_like(marked), []
        for cause, blob, points in self._off_floor(marked, lens, mounting, max_range):
            withdrawn += self._withdraw(cause, blob, points, lens)
            if cause == LENS:
                self._dirt_seen[blob] = stamp
            else:
                reflections[blob] = 1
        unknown = _grown(self._dirt(stamp) | reflections, 2)
        if unknown.any():
            full = cv2.resize(unknown, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
            mask = np.where(full, np.uint8(UNLABELLED), mask)
        return mask, np.unique(np.array(withdrawn, np.int64))

    def add_confirmed(self, keys: Array, positions: Array) -> None:
        """The cells that the last mask confirmed, and their image positions from 0 to 1."""
        rows, columns = _pixels(positions)
        pixels = zip(rows.tolist(), columns.tolist(), strict=True)
        self._keyframes[-1].confirmed.update(zip(keys.tolist(), pixels, strict=True))

    def _remember(self, pose: Array, marked: Array) -> None:
        last = self._keyframes[-1] if self._keyframes else None
        sure = _grown(marked, 1) + (1 - _grown(1 - marked, 1))
        motion = sum(separation(last.start, pose)) if last else 0.0
        if last and motion < KEYFRAME_STEP:
            last.pose, last.marked = pose, sure
        else:
            self._keyframes.append(
                _Keyframe(pose, motion + (last.odometer if last else 0), pose, sure)
            )

    def _off_floor(
        self, marked: Array, lens: Camera, mounting: Array, max_range: float
    ) -> list[tuple[int, Array, Array]]:
        """Each such blob's cause, its pixels, and those as floor points in the camera's frame."""
        now, *earlier = reversed(self._keyframes)
        if len(earlier) < 2 or not marked.any():
            return []
        rays, height = _rays(lens), np.float32(mounting[2, 3])
        reach = height / np.maximum(rays @ -mounting[2, :3].astype(np.float32), 1e-6)
        in_range = reach < np.hypot(max_range, height)
        count, blobs = cv2.connectedComponents(marked * in_range, ltype=cv2.CV_16U)
        # Each blob is sampled with a ring round it, which must have been unmarked.
        owners = np.where(marked, blobs, _grown(blobs, 2)) * in_range
        sizes = np.bincount(owners.ravel(), minlength=count)
        chosen = (owners > 0) & (sizes.take(owners) * _DITHER < SAMPLES_PER_BLOB)
        if not chosen.any():
            return []
        runs_off = np.zeros(count, bool)
        runs_off[np.concatenate((blobs[0], blobs[-1], blobs[:, 0], blobs[:, -1]))] = True
        owner, points = owners[chosen], rays[chosen] * reach[chosen, None]
        samples = _Samples(points, marked[chosen] > 0, runs_off[owner], owner, count)
        back = now.odometer - np.array([keyframe.odometer for keyframe in earlier])
        picked = dict.fromkeys(np.abs(back[:, None] - BASELINES).argmin(axis=0).tolist())
        causes = _causes(samples, now.pose, [earlier[index] for index in picked], lens)
        found = ((int(causes[blob]), blobs == blob) for blob in np.flatnonzero(causes != FLOOR))
        return [(cause, blob, rays[blob] * reach[blob, None]) for cause, blob in found]

    def _withdraw(self, cause: int, blob: Array, points: Array, lens: Camera) -> list[int]:
        """The cells that it confirmed, for as far back as it can be followed.

        Any that were on the map before it came over them are another's, and stay.
        """
        keys, lost, now = [], 0, self._keyframes[-1].pose
        keyframes = list(reversed(self._keyframes))
        while keyframes and not keyframes[-1].confirmed:
            keyframes.pop()
        for keyframe in keyframes:
            positions, in_view = _as_seen_then(points, invert(keyframe.pose)[None] @ now, lens)
            pixels = _pixels(positions[cause][in_view[cause]])
            was_there = 2 * np.count_nonzero(keyframe.marked[pixels]) > len(pixels[0])
            if (lost := 0 if was_there else lost + 1) > 1:
                break
            region = np.zeros(blob.shape, np.uint8)
            region[pixels] = was_there
            region = _grown(region, 3)
            own = [key for key, pixel in keyframe.confirmed.items() if region[pixel]]
            keys += own
            for key in own:
                del keyframe.confirmed[key]
        return keys

    def _dirt(self, stamp: int) -> Array:
        """It is remembered for a while, as when a real hazard passes behind it."""
        dirt = self._dirt_seen > stamp - DIRT_MEMORY
        if self._dirty_since is None or not dirt.any():
            self._dirty_since = stamp if dirt.any() else None
        self.has_dirt = self._dirty_since is not None and stamp - self._dirty_since > DIRT_MEMORY
        return dirt


def _causes(samples: _Samples, pose: Array, keyframes: list[_Keyframe], lens: Camera) -> Array:
    """What each blob is. Arrays are cause x keyframe x sample, or x blob. Keyframes go back."""
    points, is_marked, runs_off, owner, count = samples
    then_from_now = np.linalg.inv([keyframe.pose for keyframe in keyframes]) @ pose
    positions, in_view = _as_seen_then(points, then_from_now, lens)
    masks = np.stack([keyframe.marked for keyframe in keyframes])
    was, usable = masks[(np.arange(len(masks))[:, None], *_pixels(positions))], in_view.all(axis=0)
    wrong = usable & (was == np.where(is_marked, 0, 2))
    # A stripe that runs out of the picture ends where the model's range does.
    places = np.array([keyframe.pose[:3, 3] - pose[:3, 3] for keyframe in keyframes]) @ pose[:3, :3]
    far = np.maximum(np.linalg.norm(points, axis=1) + 0.05, ALWAYS_IN_RANGE_M)
    wrong[FLOOR] &= ~(runs_off & is_marked & (cdist(places, points) > far))

    per_blob = (owner[:, None] == np.arange(count)).astype(np.float32)
    area = (usable & is_marked) @ per_blob
    mismatch = wrong @ per_blob / np.maximum(area, 1)
    across, down = np.moveaxis(positions - positions[FLOOR], -1, 0)
    gaps = np.where(usable, np.hypot(across * SIZE[0], down * SIZE[1]), 0)
    shift = gaps @ per_blob / np.maximum(usable @ per_blob, 1)
    turn = np.arccos(np.clip((np.trace(then_from_now, axis1=1, axis2=2) - 2) / 2, -1, 1))
    angle = LEAST_SHIFT[:, None] + np.minimum(turn, MOST_STAMP_ERROR)
    needed = np.maximum(angle * lens.fx * SIZE[0] / lens.width, LEAST_SHIFT_PIXELS)
    telling = (shift >= needed[..., None]) & (area >= FEWEST_PIXELS)

    # The nearest keyframes decide. Two must agree, unless a large blob fits with no wrong sample.
    is_real = np.cumsum((telling & (mismatch[FLOOR] < mismatch)).any(axis=0), axis=0) > 0
    against = telling & ~is_real & (mismatch[FLOOR] >= MISMATCH_RATIO * mismatch + LEAST_MISMATCH)
    is_exact = (mismatch == 0) & (area >= SAMPLES_PER_BLOB / 2)
    is_likely = (against * (1 + is_exact)).sum(axis=1) >= 2
    misfit = (mismatch * (mismatch.min(axis=0) < LEAST_MISMATCH)).sum(axis=1)
    return np.where(is_likely, misfit, np.inf).argmin(axis=0)  # FLOOR, if neither is likely


@lru_cache(maxsize=16)
def _rays(lens: Camera) -> Array:
    x, y = np.meshgrid(*(np.arange(side) + 0.5 for side in SIZE))
    pixels = np.dstack((x * lens.width / SIZE[0], y * lens.height / SIZE[1])) - 0.5
    return lens.rays(pixels).reshape(*x.shape, 3).astype(np.float32)


def _as_seen_then(points: Array, then_from_now: Array, lens: Camera) -> tuple[Array, Array]:
    """Cause x pose x point: where it was in the earlier picture, and whether it was in view."""
    motion = then_from_now.astype(np.float32)
    turned, step = motion[:, :3, :3] @ points.T, motion[:, :3, 3:]
    still = np.broadcast_to(points.T, turned.shape)
    guesses = np.stack((turned + step, still, turned + REFLECTION_PARALLAX * step))
    positions, in_view = lens.project(np.moveaxis(guesses, 2, 0).reshape(3, -1).T)
    return positions.reshape(3, len(motion), -1, 2), in_view.reshape(3, len(motion), -1)


def _pixels(positions: Array) -> tuple[Array, Array]:
    """Rows and columns."""
    inside = np.fmin(np.fmax(positions, 0), 0.999)  # these two also replace NaN
    return (inside[..., 1] * SIZE[1]).astype(np.intp), (inside[..., 0] * SIZE[0]).astype(np.intp)


def _grown(image: Array, pixels: int) -> Array:
    return cv2.dilate(image, np.ones((2 * pixels + 1,) * 2, np.uint8))
