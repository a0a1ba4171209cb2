"""Finds a camera's topics in a bag, by the rule that the launch file and the doctor go by."""

from collections.abc import Iterable
from typing import NamedTuple

from lqdm_core import camera_topics
from lqdm_core.bags.reader import CAMERA_INFO, Bag
from lqdm_core.errors import LqdmError
from lqdm_core.media.frames import IMAGE_TYPES


class Topics(NamedTuple):
    image: str
    camera_info: str | None
    depth: str | None
    tf: str | None
    tf_static: str | None
    map: str | None


def find_topics(bag: Bag, image: str | None, camera_info: str | None, depth: str | None) -> Topics:
    """Returns the given topics, and the others where there is no doubt. Depth is never guessed."""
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
