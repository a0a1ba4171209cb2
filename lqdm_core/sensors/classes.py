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
    names = {
        class_id: name.lower() for class_id, name in class_names.items() if 0 <= class_id < 255
    }
    hazard, container, floor = np.zeros((3, 256), bool)

    def among(wanted: list[str]) -> list[int]:
        return [class_id for class_id, name in names.items() if name in map(str.lower, wanted)]

    if layer == "floor":
        floor[among(settings.floor_classes) or slice(1, UNLABELLED)] = True
    else:
        hazard[1:UNLABELLED] = settings.cost_of(layer) > 0
        for class_id in names.keys() - {0}:
            hazard[class_id] = settings.cost_of(names[class_id]) > 0
        container[among(settings.container_classes)] = layer == "glass"
    return Roles(hazard, container, floor)


def having(role: Array, mask: Array) -> Array:
    """A mask that is 1 where the class has that role."""
    return cv2.LUT(mask, role.view(np.uint8))


def hazard_classes(mask: Array, roles: Roles) -> Array:
    """The mask, with ignored classes and specks turned into background."""
    kept = np.where(roles.hazard, np.arange(256), 0).astype(np.uint8)
    kept[UNLABELLED] = UNLABELLED
    mask = cv2.LUT(mask, kept)
    step = max(max(mask.shape) // SPECK_SIDE, 1)
    small = having(roles.hazard, np.ascontiguousarray(mask[::step, ::step]))
    x, y, width, height = cv2.boundingRect(small)
    if not width:
        return mask
    box = np.ascontiguousarray(small[y : y + height, x : x + width])
    _, blobs, stats, _ = cv2.connectedComponentsWithStats(box)
    is_speck = stats[:, cv2.CC_STAT_AREA] < SPECK_SHARE * small.size
    is_speck[0] = False
    if is_speck.any():
        specks = is_speck[np.asarray(blobs, int)].repeat(step, axis=0).repeat(step, axis=1)
        part = mask[y * step : (y + height) * step, x * step : (x + width) * step]
        part[specks[: part.shape[0], : part.shape[1]]] = 0
    return mask
