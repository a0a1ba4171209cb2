"""Finds a camera's topics in a bag, and reads its messages in order."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from lqdm_core.errors import LqdmError
from lqdm_core.media.frames import IMAGE_TYPES, OUTPUT_IMAGES


class Topics(NamedTuple):
    image: str
    camera_info: str
    depth: str | None


class Bag:
    def __init__(self, path: Path, reader: AnyReader) -> None:
        self.path, self._reader = path, reader
        self._types = {c.topic: c.msgtype for c in reader.connections if c.msgcount}

    def count(self, topic: str) -> int:
        return sum(c.msgcount for c in self._reader.connections if c.topic == topic)

    @property
    def duration(self) -> int:
        return self._reader.duration

    def topics(self, image: str | None, camera_info: str | None, depth: str | None) -> Topics:
        """Those that are not given are found, where there is no doubt. Depth is never guessed."""
        images = [topic for topic, kind in self._types.items() if kind in IMAGE_TYPES]
        colour = [t for t in images if "depth" not in t.lower() and not t.endswith(OUTPUT_IMAGES)]
        colour = [t for t in colour if t.removesuffix("/compressed") not in set(colour) - {t}]
        image = self._one("--image", image, images, colour)
        infos = [t for t, kind in self._types.items() if kind == "sensor_msgs/msg/CameraInfo"]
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
        connections = [c for c in self._reader.connections if c.topic in topics]
        try:
            for connection, time, raw in self._reader.messages(connections) if connections else ():
                yield connection.topic, time, self._reader.deserialize(raw, connection.msgtype)
        except Exception as error:  # each storage and codec has errors of its own
            raise LqdmError(f"{self.path} is damaged: {error}") from error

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


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """A bag's folder, or a lone .mcap or .db3 file."""
    if not path.exists():
        raise LqdmError(f"no bag at {path}")
    try:
        reader = AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE))
        reader.open()
    except Exception as error:  # as above
        raise LqdmError(f"{path} is damaged or is not a ROS 2 bag: {error}") from error
    try:
        if not reader.is2:
            raise LqdmError(f"{path} is a ROS 1 bag: convert it with rosbags-convert")
        yield Bag(path, reader)
    finally:
        reader.close()
