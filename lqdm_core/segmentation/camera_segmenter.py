"""A camera's frames in, masks out: all of the segmentation node but ROS. Replay runs it too."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.errors import LqdmError
from lqdm_core.common.media.camera_decoder import CameraFrame
from lqdm_core.geometry.camera import Camera, checked_camera
from lqdm_core.segmentation.image_check import (
    FloorTracker,
    ImageCheck,
    PictureInfo,
    RectificationCheck,
)

if TYPE_CHECKING:
    from lqdm_core.segmentation.runtimes.backend import Segmentation
    from lqdm_core.segmentation.segmenter import LayerModels

MIN_SHORT_SIDE = 480  # an image is reduced to no less than this, or than a model's input
# A wide lens's image gets one more pass, over a strip. Shrunk whole, it leaves a far spill too
# small. Spans are in focal lengths.
MAX_WHOLE_SPAN = 2.2  # a fisheye of 126 degrees, or a pinhole of 95
STRIP_HEIGHT = 1.2  # what an ordinary lens sees from top to bottom

Results = dict[str, "Segmentation"]


def segment_with_strip(
    segment: Callable[[Array], Results], rgb: Array, camera: Camera | None, is_sideways: bool
) -> Results:
    """Returns the image's results, with those of a level strip laid over a wide one's middle.

    The strip gets as many of the network's pixels as the whole does, and holds the floor far ahead.
    """
    results = segment(rgb)
    if camera is None:
        return results
    vertical_span = camera.height / camera.fy
    horizontal_span = camera.width / camera.fx
    if max(vertical_span, horizontal_span) <= MAX_WHOLE_SPAN:
        return results
    strip_height = MAX_WHOLE_SPAN if is_sideways else STRIP_HEIGHT
    strip_width = STRIP_HEIGHT if is_sideways else MAX_WHOLE_SPAN
    height, width = rgb.shape[:2]
    top = round(height * max(1 - strip_height / vertical_span, 0) / 2)
    left = round(width * max(1 - strip_width / horizontal_span, 0) / 2)
    strip = np.s_[top : height - top, left : width - left]
    for layer, part in segment(np.ascontiguousarray(rgb[strip])).items():
        for name in ("labels", "confidence", "boundary"):
            if (pixels := getattr(part, name)) is not None:
                getattr(results[layer], name)[strip] = pixels
    return results


class SegmentedFrame(NamedTuple):
    rgb: Array  # the same way up as the camera sent it, as are the results
    info: PictureInfo
    results: Results  # by layer
    inference_s: float


class CameraSegmenter:
    """Segments one camera's frames. Set `camera_info` and `quarter_turns` as they become known."""

    def __init__(self, models: "LayerModels") -> None:
        self.camera_info: Any = None
        self.quarter_turns = 0
        self._models = models
        inputs = [min(model.spec.preprocessing.size) for model in models.segmenters.values()]
        self._short_side = max(MIN_SHORT_SIDE, *inputs)
        self._check = ImageCheck()
        self._tracker = FloorTracker()
        self._rectification = RectificationCheck()

    def __call__(
        self, frame: CameraFrame, topic: str, full_size: bool, boundaries: Collection[str] = ()
    ) -> SegmentedFrame:
        rgb, size = frame.decode(0 if full_size else self._short_side)
        rectified = self._rectification(rgb, self.camera_info, topic)
        info = self._check(rgb, rectified)
        turns = self.quarter_turns
        camera = None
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
