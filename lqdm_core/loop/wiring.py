"""A simulated robot's one camera and its odometry, fed to the pipeline with no ROS between."""

from collections.abc import Mapping
from pathlib import Path

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera
from lqdm_core.loop.eyes import Seen
from lqdm_core.pipeline import HazardPipeline
from lqdm_core.sensors.topic import Stamped
from lqdm_core.settings import MapSettings


def start_pipeline(
    settings: MapSettings,
    camera: Camera,
    mounting: Array,
    classes: Mapping[str, list[str]],
    folder: Path | None = None,
) -> HazardPipeline:
    pipeline = HazardPipeline(settings, folder=folder)
    pipeline.add_camera_info("", camera, 0)
    pipeline.add_transform("base_footprint", "camera", mounting)
    for layer, names in classes.items():
        pipeline.add_class_names("", layer, dict(enumerate(names)))
    return pipeline


def show(pipeline: HazardPipeline, seen: Seen, stamp: int, now: int) -> None:
    masks, picture = seen
    if picture:
        pipeline.add_picture_info("", Stamped(stamp, "camera", picture, now))
    for layer, mask in masks.items():
        pipeline.add_mask("", layer, Stamped(stamp, "camera", mask, now))
