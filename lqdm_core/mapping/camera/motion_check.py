"""What does not move with the floor is not on it.

Each blob of a mask is looked up in earlier masks, where each of three things would have been:
something on the floor, something on the lens, and a reflection. It counts as off the floor only
when the first is plainly wrong and another is right. A long, even stripe fits all three, and stays.

Wheels slip, so odometry alone proves no motion. The localiser and the rest of the image must not
say that the camera stood still.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.common.stamps import SECOND
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import invert, motion_between
from lqdm_core.mapping.camera.frame import ALWAYS_IN_RANGE_M, STILL, SyncedFrame, dilated, is_marked
from lqdm_core.segmentation.image_check import mottle

# Masks are compared at this size, to within a pixel. All pixels below are of it.
WIDTH = 80
HEIGHT = 60
SIZE = (WIDTH, HEIGHT)
UNMARKED, AT_EDGE, MARKED = range(3)  # a pixel of a keyframe
FLOOR, LENS, REFLECTION = range(3)  # a blob's cause

# Motion is metres plus radians. A mask is compared with the keyframes that lie this far back.
# Each is about half as long again as the last.
BASELINES = np.array([0.06, 0.09, 0.14, 0.21, 0.32, 0.48, 0.72, 1.1, 1.6])
MAX_KEYFRAMES = round(BASELINES[-1] / STILL)

# A reflection shows a far lamp, so it has only this share of the floor's parallax.
REFLECTION_PARALLAX = 0.2
# Per cause, the radians from the floor's place at which a nod or a wrong mounting cannot fake it.
MIN_SHIFT_RAD = np.array([np.inf, 0.06, 0.09])
MIN_SHIFT_PIXELS = 4
MAX_STAMP_ERROR_RAD = 0.09  # by which a wrong stamp adds to that in a turn
# A mismatch is the wrong samples over the blob's own. The floor is plainly wrong if its mismatch
# is so many times another cause's, and so much more.
MISMATCH_RATIO = 3
MIN_MISMATCH = 0.2
SAMPLES_PER_BLOB = 80
MIN_SAMPLES = 4
BORDER_PIXELS = 2  # round a blob: sampled with it, and unlabelled with it
MIN_SCENE_GAP_PIXELS = 6  # from any mark, for a pixel to count as the rest of the image
MIN_SCENE_CHANGE = 0.004  # a mean over the image, of its brightness or of its floor mask
MIN_LOCALISED_SHARE = 3 / 4  # of odometry's motion, which the localiser must confirm
DIRT_MEMORY = 2 * SECOND
_DITHER = np.random.default_rng(0).random((HEIGHT, WIDTH))  # thins a large blob's samples


class CameraPose(NamedTuple):
    odom_from_camera: Array
    global_from_camera: Array
    floor_from_camera: Array


@dataclass
class _Keyframe:
    """The newest mask that was taken within STILL of `start`."""

    start: Array  # odom_from_camera when it began
    odometer: float
    odom_from_camera: Array
    global_from_camera: Array
    scene: Array  # the rest of the image: its light and shade, or else its floor mask
    marks: Array  # UNMARKED, AT_EDGE or MARKED
    confirmed: dict[int, tuple[int, int]] = field(default_factory=dict)  # cell to row and column


class _Samples(NamedTuple):
    """N pixels of the newest mask, in its blobs and in their borders."""

    points: Array  # on the floor, in the camera's frame
    is_marked: Array
    runs_off: Array  # its blob touches the image's edge
    membership: Array  # N x blobs: 1 for its own blob


class _FalseMark(NamedTuple):
    """A blob that is not on the floor."""

    cause: int
    mask: Array
    points: Array  # where its pixels meet the floor, in the camera's frame


class MotionCheck:
    """For one layer of one camera."""

    def __init__(self) -> None:
        self._keyframes: deque[_Keyframe] = deque(maxlen=MAX_KEYFRAMES)
        self._dirt_seen = np.full((HEIGHT, WIDTH), -np.inf)  # stamps
        self._dirty_since: int | None = None
        self.has_dirt = False  # and has had for long enough to tell the owner

    def forget_motion(self) -> None:
        self._keyframes.clear()

    def filter(self, frame: SyncedFrame, pose: CameraPose, max_range: float) -> None:
        """Unlabels what is off the floor in the frame's mask, and withdraws the cells it marked."""
        lens = frame.view.camera
        small = cv2.resize(frame.mask, SIZE, interpolation=cv2.INTER_NEAREST_EXACT)
        marked = is_marked(small).astype(np.uint8)
        self._remember(pose, _scene(frame), marked)
        reflections = np.zeros_like(marked)
        withdrawn = []
        for false_mark in self._false_marks(marked, lens, pose.floor_from_camera, max_range):
            withdrawn += self._withdraw(false_mark, lens)
            if false_mark.cause == LENS:
                self._dirt_seen[false_mark.mask] = frame.stamp
            else:
                reflections[false_mark.mask] = 1
        unknown = dilated(self._dirt(frame.stamp) | reflections, BORDER_PIXELS)
        if unknown.any():
            size = frame.mask.shape[::-1]
            is_unknown = cv2.resize(unknown, size, interpolation=cv2.INTER_NEAREST_EXACT)
            frame.mask = np.where(is_unknown, np.uint8(UNLABELLED), frame.mask)
        frame.withdrawn = np.unique(np.array(withdrawn, np.int64))

    def add_confirmed(self, keys: Array, positions: Array) -> None:
        """Records the cells that the last mask confirmed, and their positions in it from 0 to 1."""
        rows, columns = _pixels(positions)
        pixels = zip(rows.tolist(), columns.tolist(), strict=True)
        self._keyframes[-1].confirmed.update(zip(keys.tolist(), pixels, strict=True))

    def _remember(self, pose: CameraPose, scene: Array, marked: Array) -> None:
        """Makes this mask the newest keyframe. It replaces one from nearly the same place."""
        marks = np.full_like(marked, AT_EDGE)
        marks[dilated(marked, 1) == 0] = UNMARKED
        marks[dilated(1 - marked, 1) == 0] = MARKED
        here = pose.odom_from_camera
        new = _Keyframe(here, 0.0, here, pose.global_from_camera, scene, marks)
        if self._keyframes:
            last = self._keyframes[-1]
            motion = motion_between(last.start, here)
            if motion < STILL:
                self._keyframes.pop()
                new.start = last.start
                new.odometer = last.odometer
                new.confirmed = last.confirmed
            else:
                new.odometer = last.odometer + motion
        self._keyframes.append(new)

    def _false_marks(
        self, marked: Array, lens: Camera, floor_from_camera: Array, max_range: float
    ) -> list[_FalseMark]:
        now, *earlier = reversed(self._keyframes)
        if len(earlier) < 2 or not marked.any():
            return []
        points, in_range = _floor_points(lens, floor_from_camera, max_range)
        marked_in_range = np.where(in_range, marked, 0)
        count, blobs = cv2.connectedComponents(marked_in_range, ltype=cv2.CV_16U)
        samples = _sample(marked, blobs, count, points, in_range)
        if not len(samples.points):
            return []
        keyframes = _at_baselines(now, earlier)
        if (_causes(samples, now, keyframes, lens) == FLOOR).all():
            return []
        # Only now is it worth the time to rule out slipping wheels.
        is_scene = dilated(marked, MIN_SCENE_GAP_PIXELS) == 0
        keyframes = _surely_moved(now, keyframes, points, is_scene, lens)
        if not keyframes:
            return []
        return [
            _FalseMark(cause, blobs == blob, points[blobs == blob])
            for blob, cause in enumerate(_causes(samples, now, keyframes, lens).tolist())
            if cause != FLOOR
        ]

    def _withdraw(self, false_mark: _FalseMark, lens: Camera) -> list[int]:
        """Returns the cells that it confirmed, for as far back as it can be followed.

        Any that were on the map before it came over them are another's, and stay.
        """
        now = self._keyframes[-1]
        keyframes = list(reversed(self._keyframes))
        while keyframes and not keyframes[-1].confirmed:
            keyframes.pop()
        keys = []
        misses_in_a_row = 0
        for then in keyframes:
            positions, in_view = _as_seen_then(false_mark.points, _then_from_now(then, now), lens)
            rows, columns = _pixels(positions[false_mark.cause][in_view[false_mark.cause]])
            was_there = np.count_nonzero(then.marks[rows, columns] != UNMARKED) > len(rows) / 2
            if not was_there:
                misses_in_a_row += 1
                if misses_in_a_row == 2:
                    break
                continue
            misses_in_a_row = 0
            region = np.zeros((HEIGHT, WIDTH), np.uint8)
            region[rows, columns] = 1
            region = dilated(region, BORDER_PIXELS + 1)
            own = [key for key, pixel in then.confirmed.items() if region[pixel]]
            keys += own
            for key in own:
                del then.confirmed[key]
        return keys

    def _dirt(self, stamp: int) -> Array:
        """Returns the dirty pixels. They last a while, as when a real hazard passes behind them."""
        dirt = np.abs(stamp - self._dirt_seen) < DIRT_MEMORY
        if not dirt.any():
            self._dirty_since = None
        elif self._dirty_since is None:
            self._dirty_since = stamp
        self.has_dirt = self._dirty_since is not None and stamp - self._dirty_since > DIRT_MEMORY
        return dirt


def _scene(frame: SyncedFrame) -> Array:
    if frame.tiles is not None:
        return cv2.resize(mottle(frame.tiles) * frame.floor_tiles(), SIZE)
    if frame.floor is not None:
        return cv2.resize(frame.floor.is_floor, SIZE).astype(np.float32)
    return np.zeros((HEIGHT, WIDTH), np.float32)


def _floor_points(lens: Camera, floor_from_camera: Array, max_range: float) -> tuple[Array, Array]:
    """Returns each pixel's point of the floor in the camera's frame, and whether it is in range."""
    rays = _rays(lens)
    height = np.float32(floor_from_camera[2, 3])
    down = -floor_from_camera[2, :3].astype(np.float32)
    distances = height / np.maximum(rays @ down, 1e-6)
    return rays * distances[..., None], distances < np.hypot(max_range, height)


def _sample(marked: Array, blobs: Array, count: int, points: Array, in_range: Array) -> _Samples:
    """Returns about SAMPLES_PER_BLOB pixels of each blob and of its unmarked border."""
    owners = np.where(marked, blobs, dilated(blobs, BORDER_PIXELS))
    owners[~in_range] = 0
    sizes = np.bincount(owners.ravel(), minlength=count)
    is_chosen = (owners > 0) & (sizes.take(owners) * _DITHER < SAMPLES_PER_BLOB)
    runs_off = np.zeros(count, bool)
    runs_off[np.concatenate((blobs[0], blobs[-1], blobs[:, 0], blobs[:, -1]))] = True
    owner = owners[is_chosen]
    membership = (owner[:, None] == np.arange(count)).astype(np.float32)
    return _Samples(points[is_chosen], marked[is_chosen] > 0, runs_off[owner], membership)


def _at_baselines(now: _Keyframe, earlier: list[_Keyframe]) -> list[_Keyframe]:
    """Returns the keyframe nearest to each baseline, going back, and none of them twice."""
    motions = now.odometer - np.array([keyframe.odometer for keyframe in earlier])
    nearest = np.abs(motions[:, None] - BASELINES).argmin(axis=0)
    return [earlier[index] for index in dict.fromkeys(nearest.tolist())]


def _surely_moved(
    now: _Keyframe, keyframes: list[_Keyframe], points: Array, is_scene: Array, lens: Camera
) -> list[_Keyframe]:
    """Returns those of the keyframes, going back, since which the wheels have not slipped."""
    scene = now.scene[is_scene]
    moved = []
    for then in keyframes:
        positions, in_view = _as_seen_then(points[is_scene], _then_from_now(then, now), lens)
        is_shared = in_view[FLOOR, 0]
        error_if_moved = np.abs(then.scene[_pixels(positions[FLOOR, 0])] - scene)[is_shared].sum()
        error_if_still = np.abs(then.scene[is_scene] - scene)[is_shared].sum()
        min_change = MIN_SCENE_CHANGE * len(scene)
        scene_stood_still = error_if_moved > MISMATCH_RATIO * error_if_still + min_change
        if scene_stood_still:
            break
        by_odometry = motion_between(then.odom_from_camera, now.odom_from_camera)
        by_localiser = motion_between(then.global_from_camera, now.global_from_camera)
        if by_localiser > MIN_LOCALISED_SHARE * by_odometry:
            moved.append(then)
    return moved


def _causes(samples: _Samples, now: _Keyframe, keyframes: list[_Keyframe], lens: Camera) -> Array:
    """Returns each blob's cause. Keyframes go back, and arrays are cause x keyframe x blob."""
    odom_from_then = np.array([keyframe.odom_from_camera for keyframe in keyframes])
    then_from_now = np.linalg.inv(odom_from_then) @ now.odom_from_camera
    positions, in_view = _as_seen_then(samples.points, then_from_now, lens)
    is_usable = np.asarray(in_view.all(axis=0))  # keyframe x sample: all causes can be tried on it
    is_wrong = is_usable & _is_contradicted(samples, positions, now, keyframes)
    area = (is_usable & samples.is_marked) @ samples.membership
    mismatch = is_wrong @ samples.membership / np.maximum(area, 1)
    shift = _shift_from_floor(samples, positions, is_usable)
    can_tell = (shift >= _min_shift(then_from_now, lens)[..., None]) & (area >= MIN_SAMPLES)

    # The nearest keyframes decide: once one has favoured the floor, no farther one counts.
    favours_floor = (can_tell & (mismatch[FLOOR] < mismatch)).any(axis=0)
    is_proven_real = np.logical_or.accumulate(favours_floor, axis=0)
    is_floor_plainly_wrong = mismatch[FLOOR] >= MISMATCH_RATIO * mismatch + MIN_MISMATCH
    votes = can_tell & ~is_proven_real & is_floor_plainly_wrong
    # Two keyframes must agree, unless a large blob fits with no wrong sample.
    is_exact = (mismatch == 0) & (area >= SAMPLES_PER_BLOB / 2)
    is_likely = (np.count_nonzero(votes, axis=1) >= 2) | (votes & is_exact).any(axis=1)
    fits_some_cause = mismatch.min(axis=0) < MIN_MISMATCH
    total_mismatch = np.where(fits_some_cause, mismatch, 0).sum(axis=1)
    best_cause = np.where(is_likely, total_mismatch, np.inf).argmin(axis=0)
    return np.where(is_likely.any(axis=0), best_cause, FLOOR)


def _is_contradicted(
    samples: _Samples, positions: Array, now: _Keyframe, keyframes: list[_Keyframe]
) -> Array:
    """Returns cause x keyframe x sample: whether the keyframe shows the opposite at its place."""
    marks = np.stack([keyframe.marks for keyframe in keyframes])
    rows, columns = _pixels(positions)
    marks_then = marks[np.arange(len(keyframes))[:, None], rows, columns]
    is_contradicted = marks_then == np.where(samples.is_marked, UNMARKED, MARKED)

    # A stripe that runs out of the image ends where the model's range does.
    pose = now.odom_from_camera
    cameras = np.array([keyframe.odom_from_camera[:3, 3] for keyframe in keyframes])
    cameras = (cameras - pose[:3, 3]) @ pose[:3, :3]
    model_range = np.maximum(np.linalg.norm(samples.points, axis=1) + 0.05, ALWAYS_IN_RANGE_M)
    was_out_of_range = cdist(cameras, samples.points) > model_range
    is_contradicted[FLOOR] &= ~(samples.runs_off & samples.is_marked & was_out_of_range)
    return is_contradicted


def _shift_from_floor(samples: _Samples, positions: Array, is_usable: Array) -> Array:
    """Returns cause x keyframe x blob: the mean pixels between its place and the floor's."""
    across, down = np.moveaxis(positions - positions[FLOOR], -1, 0)
    shifts = np.where(is_usable, np.hypot(across * WIDTH, down * HEIGHT), 0)
    return shifts @ samples.membership / np.maximum(is_usable @ samples.membership, 1)


def _min_shift(then_from_now: Array, lens: Camera) -> Array:
    """Returns cause x keyframe: the shift in pixels that tells the cause from the floor."""
    cos_turn = (np.trace(then_from_now, axis1=1, axis2=2) - 2) / 2
    turn = np.arccos(np.clip(cos_turn, -1, 1))
    angle = MIN_SHIFT_RAD[:, None] + np.minimum(turn, MAX_STAMP_ERROR_RAD)
    return np.maximum(angle * lens.fx * WIDTH / lens.width, MIN_SHIFT_PIXELS)


@lru_cache(maxsize=16)
def _rays(lens: Camera) -> Array:
    """Returns HEIGHT x WIDTH x 3 unit rays."""
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    pixels = np.dstack((x * lens.width / WIDTH, y * lens.height / HEIGHT)) - 0.5
    return lens.rays(pixels).reshape(HEIGHT, WIDTH, 3).astype(np.float32)


def _then_from_now(then: _Keyframe, now: _Keyframe) -> Array:
    """Returns 1 x 4 x 4, for `_as_seen_then`."""
    return invert(then.odom_from_camera)[None] @ now.odom_from_camera


def _as_seen_then(points: Array, then_from_now: Array, lens: Camera) -> tuple[Array, Array]:
    """Returns cause x pose x point: its position in the earlier image, and if it was in view."""
    motion = then_from_now.astype(np.float32)
    rotated = motion[:, :3, :3] @ points.T
    translation = motion[:, :3, 3:]
    on_floor = rotated + translation
    on_lens = np.broadcast_to(points.T, rotated.shape)
    reflected = rotated + REFLECTION_PARALLAX * translation
    by_cause = np.stack((on_floor, on_lens, reflected))
    positions, in_view = lens.project(np.moveaxis(by_cause, 2, 0).reshape(3, -1).T)
    return positions.reshape(3, len(motion), -1, 2), in_view.reshape(3, len(motion), -1)


def _pixels(positions: Array) -> tuple[Array, Array]:
    """Returns the rows and the columns of ... x 2 positions."""
    inside = np.fmin(np.fmax(positions, 0), 0.999)  # these two also replace NaN
    return (inside[..., 1] * HEIGHT).astype(np.intp), (inside[..., 0] * WIDTH).astype(np.intp)
