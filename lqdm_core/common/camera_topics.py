"""How a camera's topics are named: the one rule of the launch file, the nodes, doctor and replay.

It imports only the standard library, since `ros2 launch` may run outside the venv.
"""

import re
from collections.abc import Iterable

OUR_IMAGES = re.compile(r"(^|/)(liquid|glass|floor)/(mask|confidence|overlay|boundary)$")
TRANSPORTS = ("compressed", "ffmpeg", "foxglove", "h264")  # best first


def base_topic(image: str) -> str:
    """Returns the topic without its transport's suffix."""
    return re.sub(f"/({'|'.join(TRANSPORTS)}|compressedDepth)$", "", image)


def camera_info_topic(image: str) -> str:
    """Returns the camera_info beside the image, as image_transport names it."""
    folder, slash, _ = base_topic(image).rpartition("/")
    return f"{folder}{slash}camera_info"


def is_rectified(image: str) -> bool:
    """Returns whether the name says so, as image_rect and rect/image do, and rect_robot not."""
    folder, _, name = f"/{base_topic(image)}".rpartition("/")
    return bool(re.search(r"(^|_)rect(ified)?($|_)", name) or re.search(r"/rect(ified)?$", folder))


def is_ours(image: str) -> bool:
    return bool(OUR_IMAGES.search(base_topic(image)))


def colour_topics(images: Iterable[str]) -> list[str]:
    """Returns the image topics that may be a colour camera's, each in its best transport."""
    found = [topic for topic in images if "depth" not in topic.lower() and not is_ours(topic)]
    best: dict[str, str] = {}
    for topic in sorted(found, key=lambda topic: (topic != base_topic(topic), topic)):  # raw first
        best.setdefault(base_topic(topic), topic)
    return list(best.values())


def robot_topics(namespace: str, name: str) -> list[str]:
    """Returns where a robot's tf, tf_static or map may be, nearest first.

    By Nav2's convention a robot in /NAME has its own /NAME/tf.
    """
    parts = [part for part in namespace.split("/") if part]
    return ["/".join(["", *parts[:depth], name]) for depth in range(len(parts), -1, -1)]
