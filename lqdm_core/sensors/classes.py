"""What each class of a mask means to the map."""

from typing import NamedTuple

import cv2
import numpy as np

from lqdm_core.arrays import Array
from lqdm_core.limits import UNLABELLED
from lqdm_core.settings import MapSettings

SPECK_SHARE = 1e-4  # of the picture: 30 pixels of 640 x 480
SPECK_SIDE = 320  # specks are looked for in a mask of about this size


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
