"""A wide lens's picture, segmented in parts. Shrunk whole, it leaves a far spill too small."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry.camera import Camera

if TYPE_CHECKING:
    from lqdm_core.perception.backend import Segmentation

# In focal lengths. 2.2 is a fisheye of 126 degrees, or a pinhole of 95.
WIDEST_WHOLE, TILE = 2.2, (1.6, 1.2)
LEAST_OVERLAP = 0.15
Results = dict[str, "Segmentation"]


def segment_in_tiles(
    segment: Callable[[Array], Results], rgb: Array, camera: Camera | None, is_sideways: bool
) -> Results:
    """The whole picture's results, with those of a row of tiles laid across its middle."""
    results = segment(rgb)
    if camera is None:
        return results
    spans = [camera.width / camera.fx, camera.height / camera.fy][:: -1 if is_sideways else 1]
    if max(spans) <= WIDEST_WHOLE:
        return results

    def upright(image: Array) -> Array:
        """A view whose rows run along the horizon."""
        return image.swapaxes(0, 1) if is_sideways else image

    height, width = upright(rgb).shape[:2]
    across, down = (min(tile / span, 1) for tile, span in zip(TILE, spans, strict=True))
    side, top = round(across * width), round((1 - down) / 2 * height)
    count = 1 + math.ceil((width - side) / (side * (1 - LEAST_OVERLAP)))
    lefts = np.linspace(0, width - side, count).round().astype(int).tolist()
    # Where two overlap, each keeps its own half.
    seams = [0, *((a + side + b) // 2 for a, b in pairwise(lefts)), width]
    for left, start, end in zip(lefts, seams, seams[1:], strict=False):
        rows = slice(top, height - top)
        tile = np.ascontiguousarray(upright(upright(rgb)[rows, left : left + side]))
        for layer, part in segment(tile).items():
            for name in ("labels", "confidence", "boundary"):
                if (pixels := getattr(part, name)) is not None:
                    kept = upright(pixels)[:, start - left : end - left]
                    upright(getattr(results[layer], name))[rows, start:end] = kept
    return results
