"""What does not move with the floor is not on it.

Each blob of a mask is looked up in earlier masks, where each of three things would have been:
something on the floor, something on the lens, and a reflection. It counts as off the floor only
when the first is plainly wrong and another is right. A long, even stripe fits all three, and stays.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache

import cv2
import numpy as np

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
# How far apart two guesses must lie, in radians: farther than a camera nods or is mounted wrong.
LEAST_SHIFT, LEAST_SHIFT_PIXELS = {LENS: 0.06, REFLECTION: 0.09}, 4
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
        unknown = _grown(self._dirt(marked, stamp) | reflections, 2)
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
        rays = _rays(lens)
        reach = mounting[2, 3] / np.maximum(-rays @ mounting[2, :3], 1e-6)
        in_range = reach < np.hypot(max_range, mounting[2, 3])
        count, blobs = cv2.connectedComponents(marked * in_range)
        # Each blob is sampled with a ring round it, which must have been unmarked.
        owners = np.where(marked, blobs, _grown(blobs.astype(np.uint16), 2)) * in_range
        sizes = np.bincount(owners.ravel(), minlength=count)
        chosen = (owners > 0) & (_DITHER * sizes[owners] < SAMPLES_PER_BLOB)
        owner, is_marked, points = owners[chosen], marked[chosen] > 0, rays * reach[..., None]
        if not len(owner):
            return []
        border = np.concatenate((blobs[0], blobs[-1], blobs[:, 0], blobs[:, -1]))
        runs_off = np.isin(owner, border)
        back = now.odometer - np.array([keyframe.odometer for keyframe in earlier])
        picked = np.unique(np.abs(back[:, None] - BASELINES).argmin(axis=0))

        def per_blob(values: Array) -> Array:
            return np.bincount(owner, values, count)

        votes, misses = np.zeros((2, 3, count))
        is_open = np.bincount(blobs.ravel()) >= FEWEST_PIXELS
        for keyframe in (earlier[index] for index in picked):
            then_from_now = invert(keyframe.pose) @ now.pose
            positions, in_view = _as_seen_then(points[chosen], then_from_now, lens)
            was, usable = keyframe.marked[_pixels(positions)], in_view.all(axis=0)
            wrong = usable & (was == np.where(is_marked, 0, 2))
            # A stripe that runs out of the picture ends where the model's range does.
            then = np.linalg.norm(points[chosen] - invert(then_from_now)[:3, 3], axis=1)
            was_far = then > np.maximum(reach[chosen] + 0.05, ALWAYS_IN_RANGE_M)
            wrong[FLOOR] &= ~(runs_off & is_marked & was_far)
            area = per_blob(usable & is_marked)
            mismatch = np.array([per_blob(row) for row in wrong]) / np.maximum(area, 1)
            turn = min(separation(keyframe.pose, now.pose)[1], MOST_STAMP_ERROR)
            for cause, least in LEAST_SHIFT.items():
                gaps = np.hypot(*((positions[cause] - positions[FLOOR]) * SIZE).T)
                shift = per_blob(np.where(usable, gaps, 0)) / np.maximum(per_blob(usable), 1)
                needed = max((least + turn) * lens.fx * SIZE[0] / lens.width, LEAST_SHIFT_PIXELS)
                telling = is_open & (shift >= needed) & (area >= FEWEST_PIXELS)
                floor_is_wrong = (
                    mismatch[FLOOR] >= MISMATCH_RATIO * mismatch[cause] + LEAST_MISMATCH
                )
                # Two keyframes must agree, unless a large blob fits without one wrong sample.
                is_exact = (mismatch[cause] == 0) & (area >= SAMPLES_PER_BLOB / 2)
                votes[cause] += (telling & floor_is_wrong) * (1 + is_exact)
                is_open &= ~(telling & (votes[cause] < 2) & (mismatch[FLOOR] < mismatch[cause]))
            misses += mismatch * (mismatch.min(axis=0) < LEAST_MISMATCH)
        is_dirt = (votes[LENS] >= 2) & (
            (votes[REFLECTION] < 2) | (misses[LENS] <= misses[REFLECTION])
        )
        return [
            (LENS if is_dirt[blob] else REFLECTION, blobs == blob, points[blobs == blob])
            for blob in np.flatnonzero(votes.max(axis=0) >= 2)
        ]

    def _withdraw(self, cause: int, blob: Array, points: Array, lens: Camera) -> list[int]:
        """The cells that it confirmed, for as far back as it can be followed.

        Any that were on the map before it came over them are another's, and stay.
        """
        keys, lost, now = [], 0, self._keyframes[-1].pose
        keyframes = list(reversed(self._keyframes))
        while keyframes and not keyframes[-1].confirmed:
            keyframes.pop()
        for keyframe in keyframes:
            positions, in_view = _as_seen_then(points, invert(keyframe.pose) @ now, lens)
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

    def _dirt(self, marked: Array, stamp: int) -> Array:
        """Dirt stays known while it is marked, also where a real hazard passes behind it."""
        dirt = (self._dirt_seen > stamp - DIRT_MEMORY).astype(np.uint8)
        if not dirt.any():
            self._dirty_since, self.has_dirt = None, False
            return dirt
        patches = cv2.connectedComponents(dirt)[1]
        covered = np.bincount(patches.ravel(), marked.ravel()) >= np.bincount(patches.ravel()) / 2
        self._dirt_seen[covered[patches] & (dirt > 0)] = stamp
        self._dirty_since = stamp if self._dirty_since is None else self._dirty_since
        self.has_dirt = stamp - self._dirty_since > DIRT_MEMORY
        return dirt


@lru_cache(maxsize=16)
def _rays(lens: Camera) -> Array:
    x, y = np.meshgrid(*(np.arange(side) + 0.5 for side in SIZE))
    pixels = np.dstack((x * lens.width / SIZE[0], y * lens.height / SIZE[1])) - 0.5
    return lens.rays(pixels).reshape(*x.shape, 3)


def _as_seen_then(points: Array, then_from_now: Array, lens: Camera) -> tuple[Array, Array]:
    """Per cause, where each point was in the earlier picture, and whether it was in view."""
    turned, step = points @ then_from_now[:3, :3].T, then_from_now[:3, 3]
    guesses = np.concatenate((turned + step, points, turned + REFLECTION_PARALLAX * step))
    positions, in_view = lens.project(guesses.astype(np.float32))
    return positions.reshape(3, -1, 2), in_view.reshape(3, -1)


def _pixels(positions: Array) -> tuple[Array, Array]:
    """Rows and columns."""
    pixels = np.clip(np.nan_to_num(positions) * SIZE, 0, np.subtract(SIZE, 1)).astype(int)
    return pixels[..., 1], pixels[..., 0]


def _grown(image: Array, pixels: int) -> Array:
    return cv2.dilate(image, np.ones((2 * pixels + 1,) * 2, np.uint8))
