"""Reads a bag's messages in order, and finds a camera's topics among them."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from lqdm_core.common import camera_topics
from lqdm_core.common.errors import LqdmError, printable
from lqdm_core.common.media.bag_parts import Part, open_parts
from lqdm_core.common.media.camera_decoder import CameraDecoder, CameraFrame
from lqdm_core.common.media.frames import IMAGE_TYPES

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


class Bag:
    def __init__(self, path: Path, parts: list[Part], losses: list[str]) -> None:
        self.path = path
        self._parts = parts
        self.losses = losses
        self.types = {topic: kind for part in parts for topic, kind in part.types.items()}

    def count(self, topic: str) -> int:
        return sum(part.counts[topic] for part in self._parts if topic in part.types)

    @property
    def duration(self) -> int:
        return sum(part.duration for part in self._parts)

    def messages(self, topics: list[str]) -> Iterator[tuple[str, int, Any]]:
        """Yields each message's topic, its time of recording in nanoseconds, and the message."""
        for part in self._parts:
            try:
                for topic, time, data in part.raw(part.types.keys() & topics):
                    try:
                        message = _in_ros2_terms(part.types[topic], part.decode(topic, data))
                    except Exception:  # each storage and codec has errors of its own
                        self.losses.append(f"damaged messages of {topic} were passed over")
                    else:
                        yield topic, time, message
            except Exception as error:  # as above
                self.losses.append(f"{self.path} is damaged partway ({error}): the rest is lost")

    def frames(self, topic: str, failures: list[str]) -> Iterator[CameraFrame]:
        """Yields a camera's frames, each with a stamp. Why one is missing goes to `failures`."""
        decoder = CameraDecoder()
        recorded = 0
        for _, recorded, message in self.messages([topic]):
            try:
                frames = decoder(message)
            except LqdmError as error:
                failures.append(str(error))
            else:
                yield from (frame._replace(stamp=frame.stamp or recorded) for frame in frames)
        yield from (frame._replace(stamp=frame.stamp or recorded) for frame in decoder.flush())


def _latched_before(path: Path, parts: list[Part], stack: ExitStack) -> list[Part]:
    """Returns a split bag's first file, cut down to what is published only once."""
    first = path.with_name(re.sub(r"_\d+(?=(\.[a-z3]+)+$)", "_0", path.name))
    if first == path or not first.is_file():
        return []
    earlier = open_parts(first, stack, [])
    own = {topic for part in parts for topic in part.types}
    for part in earlier:
        part.duration = 0
        part.types = {
            topic: kind
            for topic, kind in part.types.items()
            if topic.endswith("/tf_static") or (kind == CAMERA_INFO and topic not in own)
        }
    return earlier


def _in_ros2_terms(kind: str, message: Any) -> Any:
    """Returns the message, with a calibration's matrices in small letters, unlike ROS 1's."""
    if kind == CAMERA_INFO and hasattr(message, "K"):
        return SimpleNamespace(
            **{f.name.lower(): getattr(message, f.name) for f in fields(message)}
        )
    return message


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Opens a ROS 2 bag's folder, one of its files, or a ROS 1 bag. It ends by naming losses."""
    if not path.exists():
        raise LqdmError(f"no bag at {path}")
    losses: list[str] = []
    with ExitStack() as stack:
        parts = open_parts(path, stack, losses)
        if not any(part.types for part in parts):
            raise LqdmError("; ".join([f"{path} holds no message that can be read", *losses]))
        if path.is_file():
            parts = _latched_before(path, parts, stack) + parts
        try:
            yield Bag(path, parts, losses)
        finally:
            for loss in dict.fromkeys(losses):
                print(printable(f"warning: {loss}"), file=sys.stderr)


class Topics(NamedTuple):
    image: str
    camera_info: str | None
    depth: str | None
    tf: str | None
    tf_static: str | None
    map: str | None


def find_topics(bag: Bag, image: str | None, camera_info: str | None, depth: str | None) -> Topics:
    """Returns the given topics, and the others where there is no doubt. Depth is never guessed.

    The rule is the one that the launch file and the doctor go by.
    """
    images = [topic for topic, kind in bag.types.items() if kind in IMAGE_TYPES]
    image = _choose(bag, "--image", image, images, camera_topics.colour_topics(images))
    infos = calibrations(bag)
    beside = [topic for topic in infos if topic == camera_topics.camera_info_topic(image)]
    if camera_info or beside:
        camera_info = _choose(bag, "--camera-info", camera_info, infos, beside)
    if depth:
        depth = _choose(bag, "--depth", depth, images, [])
    maps = [topic for topic, kind in bag.types.items() if kind == "nav_msgs/msg/OccupancyGrid"]
    tf = _robots_own(bag.types, image, "tf")
    tf_static = _robots_own(bag.types, image, "tf_static")
    return Topics(image, camera_info, depth, tf, tf_static, _robots_own(maps, image, "map"))


def calibrations(bag: Bag) -> list[str]:
    return [topic for topic, kind in bag.types.items() if kind == CAMERA_INFO]


def _robots_own(topics: Iterable[str], image: str, name: str) -> str | None:
    """Returns the topic of that name that the camera's own robot has, or else the only one."""
    found = [topic for topic in topics if topic.endswith(f"/{name}")]
    for topic in camera_topics.robot_topics(image, name):
        if topic in found:
            return topic
    return found[0] if len(found) == 1 else None


def _choose(bag: Bag, option: str, given: str | None, allowed: list[str], likely: list[str]) -> str:
    """Returns the `given` topic if it is allowed or, with none given, the only likely one."""
    choices = [topic for topic in allowed if topic == "/" + given.lstrip("/")] if given else likely
    if len(choices) != 1:
        problem = f"has no such topic as {given}" if given else "has no single obvious topic"
        raise LqdmError(
            f"{bag.path} {problem} for {option}; it has: {', '.join(allowed) or 'none'}"
        )
    return choices[0]
