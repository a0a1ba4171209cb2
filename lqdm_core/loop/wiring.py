"""A simulated robot's one camera and its odometry, fed to the map with no ROS between."""

from collections.abc import Mapping

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.geometry.poses import translation_and_quaternion
from lqdm_core.loop.eyes import Seen
from lqdm_core.mapping.mapper import Mapper
from lqdm_core.mapping.streams import Stamped
from lqdm_core.settings import MapSettings


def start_mapper(
    settings: MapSettings,
    camera: Camera,
    mounting: Array,
    classes: Mapping[str, list[str]],
    now: int,
) -> Mapper:
    mapper = Mapper(settings)
    mapper.feeds[""].set_camera(camera, now)
    _link(mapper, "base_footprint", "camera", mounting, None)
    for layer, names in classes.items():
        mapper.set_class_names("", layer, dict(enumerate(names)))
    return mapper


def move(mapper: Mapper, pose: Array, now: int) -> None:
    _link(mapper, "odom", "base_footprint", pose, now)


def show(mapper: Mapper, seen: Seen, stamp: int, now: int) -> bool:
    """Returns whether anything was mapped."""
    masks, picture = seen
    if picture:
        mapper.feeds[""].add_picture(Stamped(stamp, "camera", picture, now))
    for layer, mask in masks.items():
        mapper.add_mask("", layer, Stamped(stamp, "camera", mask, now))
    return bool(mapper.step(now))


def _link(mapper: Mapper, parent: str, child: str, pose: Array, stamp: int | None) -> None:
    translation, rotation = translation_and_quaternion(pose)
    mapper.frames.add(parent, child, (*translation, *rotation), stamp)
