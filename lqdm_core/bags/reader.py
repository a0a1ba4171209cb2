"""Finds a camera's topics in a bag, and reads its messages in order."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, NamedTuple

from lqdm_core.bags.parts import Part, open_parts
from lqdm_core.errors import LqdmError, printable
from lqdm_core.media.frames import IMAGE_TYPES, OUTPUT_IMAGES

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"


class Topics(NamedTuple):
    image: str
    camera_info: str
    depth: str | None


class Bag:
    def __init__(self, path: Path, parts: list[Part], losses: list[str]) -> None:
        self.path, self._parts, self.losses = path, parts, losses
        self._types = {topic: kind for part in parts for topic, kind in part.types.items()}

    def count(self, topic: str) -> int:
        return sum(part.counts[topic] for part in self._parts)

    @property
    def duration(self) -> int:
        return sum(part.duration for part in self._parts)

    def topics(self, image: str | None, camera_info: str | None, depth: str | None) -> Topics:
        """Those that are not given are found, where there is no doubt. Depth is never guessed."""
        images = [topic for topic, kind in self._types.items() if kind in IMAGE_TYPES]
        colour = [t for t in images if "depth" not in t.lower() and not t.endswith(OUTPUT_IMAGES)]
        colour = [t for t in colour if t.removesuffix("/compressed") not in set(colour) - {t}]
        image = self._one("--image", image, images, colour)
        infos = [t for t, kind in self._types.items() if kind == CAMERA_INFO]
        around = set(PurePosixPath(image).parents)
        shared = {topic: len(around.intersection(PurePosixPath(topic).parents)) for topic in infos}
        nearest = [topic for topic in infos if shared[topic] == max(shared.values())]
        camera_info = self._one("--camera-info", camera_info, infos, nearest)
        return Topics(image, camera_info, depth and self._one("--depth", depth, images, []))

    def tf_topics(self, name: str) -> list[str]:
        """`name` is tf or tf_static. A robot in a namespace has its own."""
        found = [topic for topic in self._types if topic.endswith(f"/{name}")]
        return [f"/{name}"] if f"/{name}" in found else found

    def messages(self, topics: list[str]) -> Iterator[tuple[str, int, Any]]:
        """Topic, time of recording, and message."""
        for part in self._parts:
            try:
                for topic, time, data in part.raw(topics):
                    try:
                        message = _in_ros2_terms(part.types[topic], part.decode(topic, data))
                    except Exception:  # each storage and codec has errors of its own
                        self.losses.append(f"damaged messages of {topic} were passed over")
                    else:
                        yield topic, time, message
            except Exception as error:  # as above
                self.losses.append(f"{self.path} is damaged partway ({error}): the rest is lost")

    def _one(self, option: str, given: str | None, allowed: list[str], likely: list[str]) -> str:
        choices = (
            [topic for topic in allowed if topic == "/" + given.lstrip("/")] if given else likely
        )
        if len(choices) != 1:
            problem = f"has no such topic as {given}" if given else "has no single obvious topic"
            raise LqdmError(
                f"{self.path} {problem} for {option}; it has: {', '.join(allowed) or 'none'}"
            )
        return choices[0]


def _in_ros2_terms(kind: str, message: Any) -> Any:
    """ROS 1 spells a calibration's matrices in capitals, and bags converted from it still may."""
    if kind == CAMERA_INFO and hasattr(message, "K"):
        return SimpleNamespace(
            **{f.name.lower(): getattr(message, f.name) for f in fields(message)}
        )
    return message


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """A ROS 2 bag's folder, one of its files, or a ROS 1 bag. At the end it says what was lost."""
    if not path.exists():
        raise LqdmError(f"no bag at {path}")
    losses: list[str] = []
    with ExitStack() as stack:
        parts = open_parts(path, stack, losses)
        if not any(part.types for part in parts):
            raise LqdmError("; ".join([f"{path} holds no message that can be read", *losses]))
        try:
            yield Bag(path, parts, losses)
        finally:
            for loss in dict.fromkeys(losses):
                print(printable(f"warning: {loss}"), file=sys.stderr)
