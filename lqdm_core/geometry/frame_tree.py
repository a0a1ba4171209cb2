"""The transforms of /tf and /tf_static, with tf2's rules. Stamps are nanoseconds."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.stamps import SECOND, nanoseconds
from lqdm_core.geometry.poses import from_quaternion, interpolated, invert

HISTORY = 10 * SECOND  # tf2's default
MAX_FRAMES = 5000  # bounds memory when a node keeps making up frames
MAX_NORM_ERROR = 0.05  # of a quaternion
MAX_FRAMES_LISTED = 12  # in an error


class NoTransformError(LqdmError):
    """TF lacks a transform, which may yet arrive."""


@lru_cache(maxsize=64)
def _matrix(pose: tuple[float, ...]) -> Array:
    """Returns it as 4 x 4. Static poses, and the newest of the others, are asked for often."""
    return from_quaternion(pose[:3], pose[3:])


@dataclass
class _Link:
    parent: str
    child: str
    static: bool
    stamps: list[int] = field(default_factory=list)
    poses: list[tuple[float, ...]] = field(default_factory=list)  # x y z, then the quaternion
    had_old_stamp: bool = False  # the last transform was older than the history

    def insert(self, stamp: int, pose: tuple[float, ...]) -> None:
        """Adds the pose, in place of any with its stamp, and drops those beyond the history."""
        index = bisect_left(self.stamps, stamp)
        if index < len(self.stamps) and self.stamps[index] == stamp:
            self.poses[index] = pose
        else:
            self.stamps.insert(index, stamp)
            self.poses.insert(index, pose)
        first_kept = bisect_left(self.stamps, self.stamps[-1] - HISTORY)
        del self.stamps[:first_kept]
        del self.poses[:first_kept]

    def held_at(self, stamp: int) -> Array:
        """Returns the last pose sent for `stamp` or earlier, or else the first."""
        return self.at(self.stamps[max(bisect_right(self.stamps, stamp) - 1, 0)])

    def at(self, stamp: int) -> Array:
        """Returns parent_from_child. It interpolates, and never extrapolates."""
        if self.static:
            return _matrix(self.poses[0])
        if not self.stamps[0] <= stamp <= self.stamps[-1]:
            if stamp > self.stamps[-1]:
                gap = f"ends {(stamp - self.stamps[-1]) / SECOND:.2f} s before"
            else:
                gap = f"starts {(self.stamps[0] - stamp) / SECOND:.2f} s after"
            raise NoTransformError(f"TF from '{self.parent}' to '{self.child}' {gap} the stamp")
        index = bisect_left(self.stamps, stamp)
        if self.stamps[index] == stamp:
            return _matrix(self.poses[index])
        share = (stamp - self.stamps[index - 1]) / (self.stamps[index] - self.stamps[index - 1])
        return interpolated(_matrix(self.poses[index - 1]), _matrix(self.poses[index]), share)


class FrameTree:
    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}

    def add_message(self, message: Any, static: bool) -> None:
        """Takes a `tf2_msgs/TFMessage`."""
        for item in message.transforms:
            t = item.transform.translation
            q = item.transform.rotation
            pose = (t.x, t.y, t.z, q.x, q.y, q.z, q.w)
            stamp = None if static else nanoseconds(item.header.stamp)
            self.add(item.header.frame_id, item.child_frame_id, pose, stamp)

    def add(self, parent: str, child: str, pose: tuple[float, ...], stamp: int | None) -> None:
        """Takes x, y, z and a quaternion, unless they are invalid. No stamp means static."""
        parent = parent.lstrip("/")
        child = child.lstrip("/")
        is_rigid = math.isfinite(sum(pose)) and abs(math.hypot(*pose[3:]) - 1) < MAX_NORM_ERROR
        if not (is_rigid and parent and child and parent != child):
            return
        link = self._links.pop(child, None)  # so that links stay in the order last heard
        if not link or stamp is None or link.static or link.parent != parent:
            link = _Link(parent, child, static=stamp is None)
        elif stamp >= link.stamps[-1] - HISTORY:
            link.had_old_stamp = False
        elif link.had_old_stamp:  # one is a late message, and two a clock that started again
            link = _Link(parent, child, static=False)
        else:
            link.had_old_stamp = True
        link.insert(stamp or 0, pose)
        self._links[child] = link
        if len(self._links) > MAX_FRAMES:
            moving = (name for name, old in self._links.items() if not old.static)
            del self._links[next(moving, child)]

    def forget_motion(self) -> None:
        """Drops all but the static transforms, which are latched and will not come again."""
        self._links = {child: link for child, link in self._links.items() if link.static}

    def latest(self, target: str, source: str) -> int | None:
        """Returns the newest stamp that the whole chain covers, or None if the chain is static."""
        links = [link for side in self._chain(target, source) for link in side]
        return min((link.stamps[-1] for link in links if not link.static), default=None)

    def period(self, child: str) -> float:
        """Returns the time between the last two transforms of the chain above `child`."""
        for link in self._links_of(self.ancestors(child)[:-1]):
            if len(link.stamps) > 1:
                return link.stamps[-1] - link.stamps[-2]
        return math.inf

    def lookup(self, target: str, source: str, stamp: int | None = None) -> Array:
        """Returns target_from_source at `stamp`, or else at the latest."""
        if stamp is None:
            stamp = self.latest(target, source) or 0
        return self._compose(target, source, lambda link: link.at(stamp))

    def lookup_held(self, target: str, source: str, stamp: int) -> Array:
        """Returns target_from_source uninterpolated, so that a localiser's jump stays one jump."""
        return self._compose(target, source, lambda link: link.held_at(stamp))

    def ancestors(self, frame: str) -> list[str]:
        """Returns the frame, its parent, and so on up to the root."""
        frames = [frame.lstrip("/")]
        while link := self._links.get(frames[-1]):
            if link.parent in frames:
                raise NoTransformError(f"TF has a loop through '{link.parent}'")
            frames.append(link.parent)
        return frames

    def _compose(self, target: str, source: str, pose_of: Callable[[_Link], Array]) -> Array:
        def ancestor_from_first(links: list[_Link]) -> Array:
            pose = np.eye(4)
            for link in links:
                pose = pose_of(link) @ pose
            return pose

        target_links, source_links = self._chain(target, source)
        return invert(ancestor_from_first(target_links)) @ ancestor_from_first(source_links)

    def _chain(self, target: str, source: str) -> tuple[list[_Link], list[_Link]]:
        """Returns the links from each of the two up to their common ancestor."""
        up_target = self.ancestors(target)
        up_source = self.ancestors(source)
        for steps, frame in enumerate(up_source):
            if frame in up_target:
                target_links = self._links_of(up_target[: up_target.index(frame)])
                return target_links, self._links_of(up_source[:steps])
        known = {*self._links, *(link.parent for link in self._links.values())}
        for frame in (up_target[0], up_source[0]):
            if frame not in known:
                listed = ", ".join(sorted(known)[:MAX_FRAMES_LISTED]) or "none"
                raise NoTransformError(f"the frame '{frame}' is not in TF (which has: {listed})")
        raise NoTransformError(f"TF does not connect '{target}' and '{source}'")

    def _links_of(self, children: list[str]) -> list[_Link]:
        return [self._links[child] for child in children]
