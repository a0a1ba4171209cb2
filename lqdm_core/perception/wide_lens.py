"""A wide lens's picture gets one more pass. Shrunk whole, it leaves a far spill too small."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera

if TYPE_CHECKING:
    from lqdm_core.perception.backend import Segmentation

# Both are in focal lengths.
WIDEST_WHOLE = 2.2  # a fisheye of 126 degrees, or a pinhole of 95
STRIP_HEIGHT = 1.2  # what an ordinary lens sees from top to bottom
Results = dict[str, "Segmentation"]


def segment_with_strip(
    segment: Callable[[Array], Results], rgb: Array, camera: Camera | None, is_sideways: bool
) -> Results:
    """Returns the picture's results, with those of a level strip laid over a wide one's middle.

    The strip gets as many of the network's pixels as the whole does, and holds the floor far ahead.
    """
    results = segment(rgb)
    if camera is None:
        return results
    spans = camera.height / camera.fy, camera.width / camera.fx
    if max(spans) <= WIDEST_WHOLE:
        return results
    wanted = (WIDEST_WHOLE, STRIP_HEIGHT) if is_sideways else (STRIP_HEIGHT, WIDEST_WHOLE)
    height, width = rgb.shape[:2]
    top = round(height * max(1 - wanted[0] / spans[0], 0) / 2)
    left = round(width * max(1 - wanted[1] / spans[1], 0) / 2)
    strip = np.s_[top : height - top, left : width - left]
    for layer, part in segment(np.ascontiguousarray(rgb[strip])).items():
        for name in ("labels", "confidence", "boundary"):
            if (pixels := getattr(part, name)) is not None:
                getattr(results[layer], name)[strip] = pixels
    return results
