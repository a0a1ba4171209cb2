"""What does not move with the floor is not on it.

Each blob of a mask is looked up in earlier masks, where each of three things would have been:
something on the floor, something on the lens, and a reflection. It counts as off the floor only
when the first is plainly wrong and another is right. A long, even stripe fits all three, and stays.

Wheels slip, so odometry alone proves no motion. The localiser and the rest of the picture must not
say that the camera stood still.
"""

from collections import deque
from dataclasses import dataclass, field, replace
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
from lqdm_core.sensors.frame import ALWAYS_IN_RANGE_M, SyncedFrame
from lqdm_core.sensors.picture_check import mottle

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
SAMPLES_PER_BLOB, FEWEST_PIXELS = 80, 4
LEAST_SCENE_CHANGE = 0.004  # a mean over the picture, of its brightness or of its floor mask
DIRT_MEMORY = 2 * SECOND
_DITHER = np.random.default_rng(0).random(SIZE[::-1])


class CameraPose(NamedTuple):
    odom_from_camera: Array
    global_from_camera: Array
    floor_from_camera: Array


@dataclass
class _Keyframe:
    start: Array  # odom_from_camera when it began. The rest is of the newest mask near there
    odometer: float
    pose: Array
    localised: Array  # global_from_camera
    scene: Array  # the rest of the picture: its light and shade, or else its floor mask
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

    def forget_motion(self) -> None:
        self._keyframes.clear()

    def filter(self, frame: SyncedFrame, pose: CameraPose, max_range: float) -> None:
        """Unlabels what is off the floor in the frame's mask, and withdraws the cells it marked."""
        lens = frame.view.camera
        small = cv2.resize(frame.mask, SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        marked = ((small != 0) & (small != UNLABELLED)).astype(np.uint8)
        self._remember(pose, _scene(frame), marked)
        reflections = np.zeros_like(marked)
        withdrawn = []
        for cause, blob, points in self._off_floor(marked, lens, pose.floor_from_camera, max_range):
            withdrawn += self._withdraw(cause, blob, points, lens)
            if cause == LENS:
                self._dirt_seen[blob] = frame.stamp
            else:
                reflections[blob] = 1
        unknown = _grown(self._dirt(frame.stamp) | reflections, 2)
        if unknown.any():
            size = frame.mask.shape[::-1]
            is_unknown = cv2.resize(unknown, size, interpolation=cv2.INTER_NEAREST_EXACT)
            frame.mask = np.where(is_unknown, np.uint8(UNLABELLED), frame.mask)
        frame.withdrawn = np.unique(np.array(withdrawn, np.int64))

    def add_confirmed(self, keys: Array, positions: Array) -> None:
        """The cells that the last mask confirmed, and their image positions from 0 to 1."""
        rows, columns = _pixels(positions)
        pixels = zip(rows.tolist(), columns.tolist(), strict=True)
        self._keyframes[-1].confirmed.update(zip(keys.tolist(), pixels, strict=True))

    def _remember(self, camera: CameraPose, scene: Array, marked: Array) -> None:
        pose = camera.odom_from_camera
        sure = _grown(marked, 1) + (1 - _grown(1 - marked, 1))
        new = _Keyframe(pose, 0.0, pose, camera.global_from_camera, scene, sure)
        if self._keyframes:
            last = self._keyframes[-1]
            motion = sum(separation(last.start, pose))
            new.odometer = last.odometer + motion
            if motion < KEYFRAME_STEP:
                self._keyframes.pop()
                new = replace(
                    new, start=last.start, odometer=last.odometer, confirmed=last.confirmed
                )
        self._keyframes.append(new)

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
        keyframes = [earlier[index] for index in picked]
        causes = _causes(samples, now.pose, keyframes, lens)
        if (causes != FLOOR).any():
            is_rest = _grown(marked, 6) == 0
            keyframes = _surely_moved(now, keyframes, rays * reach[..., None], is_rest, lens)
            causes = _causes(samples, now.pose, keyframes, lens) if keyframes else causes * FLOOR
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
        dirt = np.abs(stamp - self._dirt_seen) < DIRT_MEMORY
        if self._dirty_since is None or not dirt.any():
            self._dirty_since = stamp if dirt.any() else None
        self.has_dirt = self._dirty_since is not None and stamp - self._dirty_since > DIRT_MEMORY
        return dirt


def _scene(frame: SyncedFrame) -> Array:
    if frame.tiles is not None:
        return cv2.resize(mottle(frame.tiles) * frame.floor_tiles(), SIZE)
    if frame.floor is not None:
        return cv2.resize(frame.floor.is_floor, SIZE).astype(np.float32)
    return np.zeros(SIZE[::-1], np.float32)


def _surely_moved(
    now: _Keyframe, keyframes: list[_Keyframe], points: Array, is_rest: Array, lens: Camera
) -> list[_Keyframe]:
    """Returns those of the keyframes, going back, since which the wheels have not slipped.

    `points` are each pixel's place on the floor, and `is_rest` the pixels that are far from a mark.
    """
    rest = now.scene[is_rest]
    moved = []
    for then in keyframes:
        positions, in_view = _as_seen_then(
            points[is_rest], invert(then.pose)[None] @ now.pose, lens
        )
        if_moved = np.abs(then.scene[_pixels(positions[FLOOR, 0])] - rest)[in_view[FLOOR, 0]].sum()
        if_still = np.abs(then.scene[is_rest] - rest)[in_view[FLOOR, 0]].sum()
        if if_moved > MISMATCH_RATIO * if_still + LEAST_SCENE_CHANGE * len(rest):
            break
        by_odometry = sum(separation(then.pose, now.pose))
        if sum(separation(then.localised, now.localised)) > by_odometry * 3 / 4:
            moved.append(then)
    return moved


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
