"""A camera's frames in, masks out: all of the segmentation node but ROS. Replay runs it too."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from lqdm_core.arrays import Array
from lqdm_core.calibration.tracker import FloorTracker
from lqdm_core.errors import LqdmError
from lqdm_core.media.camera_decoder import CameraFrame
from lqdm_core.perception.wide_lens import Results, segment_with_strip
from lqdm_core.sensors.camera_check import checked_camera
from lqdm_core.sensors.picture_check import PictureCheck, PictureInfo
from lqdm_core.sensors.rectification import RectificationCheck

if TYPE_CHECKING:
    from lqdm_core.perception.layers import LayerModels

SHORT_SIDE = 480  # a picture is reduced to no less than this, or than a model's input


class SegmentedFrame(NamedTuple):
    rgb: Array  # the same way up as the camera sent it, as are the results
    info: PictureInfo
    results: Results  # by layer
    inference_s: float


class CameraSegmenter:
    """For one camera. Set `camera_info` and `quarter_turns` as they become known."""

    def __init__(self, models: "LayerModels") -> None:
        self.camera_info: Any = None
        self.quarter_turns = 0
        self._models = models
        inputs = [min(model.spec.preprocessing.size) for model in models.segmenters.values()]
        self._short_side = max(SHORT_SIDE, *inputs)
        self._check, self._tracker = PictureCheck(), FloorTracker()
        self._rectification = RectificationCheck()

    def __call__(
        self, frame: CameraFrame, topic: str, full_size: bool, boundaries: Collection[str] = ()
    ) -> SegmentedFrame:
        rgb, size = frame.decode(0 if full_size else self._short_side)
        rectified = self._rectification(rgb, self.camera_info, topic)
        info, turns, camera = self._check(rgb, rectified), self.quarter_turns, None
        with suppress(LqdmError):  # the hazard pipeline reports it
            camera = self.camera_info and checked_camera(self.camera_info, size, rectified)
        start = time.monotonic()
        results = segment_with_strip(
            lambda part: self._models(part, boundaries, turns),
            rgb,
            camera,
            is_sideways=bool(turns % 2),
        )
        seconds = time.monotonic() - start
        floor = results["floor"].labels if "floor" in results else None
        info = info._replace(size=size, tracks=self._tracker(rgb, frame.stamp, floor))
        return SegmentedFrame(rgb, info, results, seconds)
