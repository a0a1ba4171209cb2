"""The transforms of /tf and /tf_static, with tf2's rules. Stamps are nanoseconds."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.errors import LqdmError
from lqdm_core.geometry.poses import from_quaternion, interpolated, invert

SECOND = 10**9
HISTORY = 10 * SECOND
MAX_FRAMES = 5000


class NoTransformError(LqdmError):
    """It may yet arrive."""


def nanoseconds(stamp: Any) -> int:
    """Of a `builtin_interfaces/Time`."""
    return int(stamp.sec) * SECOND + int(stamp.nanosec)


@lru_cache(maxsize=64)
def _matrix(pose: tuple[float, ...]) -> Array:
    """Static links, and the newest pose of the others, are asked for again and again."""
    return from_quaternion(pose[:3], pose[3:])


@dataclass
class _Link:
    parent: str
    child: str
    static: bool
    stamps: list[int] = field(default_factory=list)
    poses: list[tuple[float, ...]] = field(default_factory=list)  # x y z, then the quaternion
    had_old_stamp: bool = False  # the last transform was older than the history

    def held_at(self, stamp: int) -> Array:
        """The last pose sent for `stamp` or earlier, or else the first."""
        return self.at(self.stamps[max(bisect_right(self.stamps, stamp) - 1, 0)])

    def at(self, stamp: int) -> Array:
        """parent_from_child. It interpolates, and never extrapolates."""
        if not (self.static or self.stamps[0] <= stamp <= self.stamps[-1]):
            late = stamp > self.stamps[-1]
            gap = (stamp - self.stamps[-1] if late else self.stamps[0] - stamp) / SECOND
            how = f"ends {gap:.2f} s before" if late else f"starts {gap:.2f} s after"
            raise NoTransformError(f"TF from '{self.parent}' to '{self.child}' {how} the stamp")
        index = 0 if self.static else bisect_left(self.stamps, stamp)
        if self.static or self.stamps[index] == stamp:
            return _matrix(self.poses[index])
        share = (stamp - self.stamps[index - 1]) / (self.stamps[index] - self.stamps[index - 1])
        return interpolated(_matrix(self.poses[index - 1]), _matrix(self.poses[index]), share)


class FrameTree:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}

    def add_message(self, message: Any, static: bool) -> None:
        """A `tf2_msgs/TFMessage`."""
        for item in message.transforms:
            t, q = item.transform.translation, item.transform.rotation
            pose = (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            stamp = None if static else nanoseconds(item.header.stamp)
            self.add(item.header.frame_id, item.child_frame_id, pose, stamp)

    def add(self, parent: str, child: str, pose: tuple[float, ...], stamp: int | None) -> None:
        """`pose` is x, y, z and a quaternion. No stamp means static. Invalid ones are ignored."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        valid = math.isfinite(sum(pose)) and abs(math.hypot(*pose[3:]) - 1) < 0.05
        if not (valid and parent and child and parent != child):
            return
        link = self._links.pop(child, None)
        if not link or stamp is None or link.static or link.parent != parent:
            link = _Link(parent, child, stamp is None)
        elif stamp >= link.stamps[-1] - HISTORY:
            link.had_old_stamp = False
        elif link.had_old_stamp:  # one is a late message, and two a clock that started again
            link = _Link(parent, child, static=False)
        else:
            link.had_old_stamp = True
        self._links[child] = link
        if len(self._links) > MAX_FRAMES:
            del self._links[
                next(name for name, old in self._links.items() if not old.static or name == child)
            ]

        stamp = stamp or 0
        index = bisect_left(link.stamps, stamp)
        end = index + (link.stamps[index : index + 1] == [stamp])
        link.stamps[index:end], link.poses[index:end] = [stamp], [pose]
        old = bisect_left(link.stamps, link.stamps[-1] - HISTORY)
        del link.stamps[:old], link.poses[:old]

    def forget_motion(self) -> None:
        """Static transforms stay: they are latched, and will not come again."""
        self._links = {child: link for child, link in self._links.items() if link.static}

    def latest(self, target: str, source: str) -> int | None:
        """The newest stamp that the whole chain covers, or None if the chain is static."""
        links = [link for side in self._chain(target, source) for link in side]
        return min((link.stamps[-1] for link in links if not link.static), default=None)

    def period(self, child: str) -> float:
        """Returns the time between the last two transforms of the chain above `child`."""
        links = (self._links[frame] for frame in self.ancestors(child)[:-1])
        moving = (link.stamps for link in links if len(link.stamps) > 1)
        return next((stamps[-1] - stamps[-2] for stamps in moving), math.inf)

    def lookup(self, target: str, source: str, stamp: int | None = None) -> Array:
        """target_from_source at `stamp`, or else at the latest."""
        stamp = (self.latest(target, source) or 0) if stamp is None else stamp
        return self._compose(target, source, lambda link: link.at(stamp))

    def lookup_held(self, target: str, source: str, stamp: int) -> Array:
        """Without interpolation, so that a localiser's jump stays one jump, however old it is."""
        return self._compose(target, source, lambda link: link.held_at(stamp))

    def _compose(self, target: str, source: str, pose_of: Callable[[_Link], Array]) -> Array:
        from_root = []
        for side in self._chain(target, source):
            from_root.append(np.eye(4))
            for link in side:
                from_root[-1] = pose_of(link) @ from_root[-1]
        return invert(from_root[0]) @ from_root[1]

    def _chain(self, target: str, source: str) -> tuple[list[_Link], list[_Link]]:
        """The links from each of the two up to their common ancestor."""
        up_target, up_source = self.ancestors(target), self.ancestors(source)
        for steps, frame in enumerate(up_source):
            if frame in up_target:
                sides = up_target[: up_target.index(frame)], up_source[:steps]
                return [self._links[f] for f in sides[0]], [self._links[f] for f in sides[1]]
        known = {*self._links, *(link.parent for link in self._links.values())}
        for frame in (up_target[0], up_source[0]):
            if frame not in known:
                listed = ", ".join(sorted(known)[:12]) or "none"
                raise NoTransformError(f"the frame '{frame}' is not in TF (which has: {listed})")
        raise NoTransformError(f"TF does not connect '{target}' and '{source}'")

    def ancestors(self, frame: str) -> list[str]:
        frames = [frame.lstrip("/")]
        while link := self._links.get(frames[-1]):
            if link.parent in frames:
                raise NoTransformError(f"TF has a loop through '{link.parent}'")
            frames.append(link.parent)
        return frames
