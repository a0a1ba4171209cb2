"""One hazard mask, with what its classes mean and all else that is known about its image."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.common.arrays import Array
from lqdm_core.common.limits import UNLABELLED
from lqdm_core.geometry import cells
from lqdm_core.geometry.floor_view import FloorView
from lqdm_core.mapping.settings import MapSettings
from lqdm_core.segmentation.image_check import TILES

SPECK_SHARE = 1e-4  # of the image: 30 pixels of 640 x 480
SPECK_SIDE = 320  # specks are looked for in a mask of about this size

EDGE_ERROR = 10 / 640  # how far a model's edges stray, as a share of the image's long side
MARGINS_SIDE = 320  # floor margins are measured in a mask of about this size
OFF_FLOOR = -2.0  # the lowest floor margin
WELL_INSIDE = 2.0  # the highest
FLOOR_TILE_MARGIN = 0.9 * WELL_INSIDE  # the mean over a tile that shows floor alone
ALWAYS_IN_RANGE_M = 1.5  # from farther, a model may miss what is there
MIN_FLOOR_SHARE = 0.05  # a floor mask with less may have failed, and is trusted only to clear
STILL = 0.02  # metres plus radians: a camera that has moved less sees the same


class Roles(NamedTuple):
    """Each is indexed by class id. A class with no role is ignored: it is background."""

    hazard: Array
    container: Array  # it may hold liquid, and may stand on a table
    floor: Array


def roles_of(layer: str, class_names: dict[int, str], settings: MapSettings) -> Roles:
    """Returns the roles of a layer's classes. One with no name takes the layer's own."""
    names = {
        class_id: name.lower()
        for class_id, name in class_names.items()
        if 0 <= class_id < UNLABELLED
    }
    roles = Roles(*np.zeros((3, 256), bool))

    def ids_of(wanted: list[str]) -> list[int]:
        return [class_id for class_id, name in names.items() if name in map(str.lower, wanted)]

    if layer == "floor":
        if floor_ids := ids_of(settings.floor_classes):
            roles.floor[floor_ids] = True
        else:
            roles.floor[1:UNLABELLED] = True
        return roles
    roles.hazard[1:UNLABELLED] = settings.cost_of(layer) > 0
    for class_id in names.keys() - {0}:
        roles.hazard[class_id] = settings.cost_of(names[class_id]) > 0
    if layer == "glass":
        roles.container[ids_of(settings.container_classes)] = True
    return roles


def having(role: Array, mask: Array) -> Array:
    """Returns a mask that is 1 where the class has that role."""
    return cv2.LUT(mask, role.view(np.uint8))


def is_marked(classes: Array) -> Array:
    """Returns where these class ids are neither background nor unknown."""
    return (classes != 0) & (classes != UNLABELLED)


def dilated(mask: Array, pixels: int) -> Array:
    return cv2.dilate(mask, np.ones((2 * pixels + 1, 2 * pixels + 1), np.uint8))


def subsampled(array: Array, step: int) -> Array:
    """Returns the middle pixel of each `step` x `step` block, or all if there is no such block."""
    if step <= 1 or min(array.shape) <= step // 2:
        return np.ascontiguousarray(array)
    return np.ascontiguousarray(array[step // 2 :: step, step // 2 :: step])


def hazard_classes(mask: Array, roles: Roles) -> Array:
    """Returns the mask, with ignored classes and specks turned into background."""
    kept_ids = np.where(roles.hazard, np.arange(256), 0).astype(np.uint8)
    kept_ids[UNLABELLED] = UNLABELLED
    mask = cv2.LUT(mask, kept_ids)
    step = max(max(mask.shape) // SPECK_SIDE, 1)
    small = having(roles.hazard, np.ascontiguousarray(mask[::step, ::step]))
    x, y, width, height = cv2.boundingRect(small)
    if not width:
        return mask
    box = np.ascontiguousarray(small[y : y + height, x : x + width])
    _, blobs, stats, _ = cv2.connectedComponentsWithStats(box)
    is_speck = stats[:, cv2.CC_STAT_AREA] < SPECK_SHARE * small.size
    is_speck[0] = False  # the background
    if is_speck.any():
        specks = is_speck[np.asarray(blobs, int)].repeat(step, axis=0).repeat(step, axis=1)
        full_box = mask[y * step : (y + height) * step, x * step : (x + width) * step]
        full_box[specks[: full_box.shape[0], : full_box.shape[1]]] = 0
    return mask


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
        """Which of the image's tiles show floor alone."""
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
    can_clear: bool  # not if the image is in doubt, or what tells floor apart is missing
    tiles: Array | None  # of the image: see `measure_tiles`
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
        """Returns which of the image's tiles show floor alone. With no floor mask, all may."""
        if self.floor is None:
            return np.ones(TILES[::-1], bool)
        return self.floor.tiles

    def hidden(self, offsets: Array) -> Array:
        """Returns which of N x 2 points depth shows behind an object. Missing depth hides none."""
        if self.depth is None:
            return np.zeros(len(offsets), bool)
        return self.view.rise(offsets, self.depth) > 1
