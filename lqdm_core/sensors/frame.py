"""One hazard mask, with all else that is known about its picture."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.sensors.classes import Roles, subsampled
from lqdm_core.sensors.picture_check import TILES

EDGE_ERROR = 10 / 640  # how far a model's edges stray, as a share of the picture's long side
MARGINS_SIDE = 320  # floor margins are measured in a mask of about this size
OFF_FLOOR = -2.0  # the lowest floor margin
WELL_INSIDE = 2.0  # the highest
FLOOR_TILE_MARGIN = 0.9 * WELL_INSIDE  # the mean over a tile that shows floor alone
ALWAYS_IN_RANGE_M = 1.5  # from farther, a model may miss what is there
MIN_FLOOR_SHARE = 0.05  # a floor mask with less may have failed, and is trusted only to clear
STILL = 0.02  # metres plus radians: a camera that has moved less sees the same


class FloorMask:
    def __init__(self, is_floor: Array) -> None:
        self.is_floor = is_floor

    @cached_property
    def is_plausible(self) -> bool:
        return cv2.countNonZero(self.is_floor) >= MIN_FLOOR_SHARE * self.is_floor.size

    @cached_property
    def margins(self) -> Array:
        """How far inside the mask each pixel lies, in units of EDGE_ERROR. Negative outside."""
        small = subsampled(self.is_floor, max(self.is_floor.shape) // MARGINS_SIDE)
        # Pinholes, joints and door tracks are floor too.
        small = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        inside = cv2.distanceTransform(small, cv2.DIST_L1, 3, dstType=cv2.CV_8U)
        outside = cv2.distanceTransform(1 - small, cv2.DIST_L1, 3, dstType=cv2.CV_8U)
        pixels = cv2.subtract(inside, outside, dtype=cv2.CV_32F)
        return np.clip(pixels / np.float32(EDGE_ERROR * max(small.shape)), OFF_FLOOR, WELL_INSIDE)

    @cached_property
    def tiles(self) -> Array:
        """Which of the picture's tiles show floor alone."""
        samples = cv2.resize(self.margins, (4 * TILES[0], 4 * TILES[1]))
        return cv2.resize(samples, TILES, interpolation=cv2.INTER_AREA) > FLOOR_TILE_MARGIN


@dataclass
class SyncedFrame:
    layer: str
    stamp: int
    interval: float  # seconds since this camera's last mask of the layer
    mask: Array  # class ids, where specks and ignored classes are background
    class_names: dict[int, str]
    view: FloorView  # in the anchor frame
    floor: FloorMask | None
    depth: Array | None
    glass: Array | None
    glass_roles: Roles
    has_liquid_layer: bool
    can_clear: bool  # not if the picture is in doubt, or what tells floor apart is missing
    tiles: Array | None  # of the picture: see `measure_tiles`
    heading_error: float = 0.0  # rad by which a wrong stamp could turn the view
    withdrawn: Array = field(default_factory=cells.NONE.copy)  # cells of false marks

    @property
    def shows_floor(self) -> bool:
        return self.floor is not None and self.floor.is_plausible

    @property
    def tells_floor_apart(self) -> bool:
        return self.floor is not None or self.depth is not None

    def class_name(self, class_id: int) -> str:
        return self.class_names.get(class_id, self.layer)

    def floor_tiles(self) -> Array:
        """Returns which of the picture's tiles show floor alone. With no floor mask, all may."""
        if self.floor is None:
            return np.ones(TILES[::-1], bool)
        return self.floor.tiles

    def hidden(self, offsets: Array) -> Array:
        """Returns which of N x 2 points depth shows behind an object. Missing depth hides none."""
        if self.depth is None:
            return np.zeros(len(offsets), bool)
        return self.view.rise(offsets, self.depth) > 1
