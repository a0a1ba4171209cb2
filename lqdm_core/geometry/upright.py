"""Models know upright pictures only, so those of a rolled camera are turned for them."""

import math

import numpy as np

from lqdm_core.arrays import Array

MAX_TILT = math.radians(80)  # beyond it, no side of the picture is the top


def quarter_turns(floor_from_camera: Array) -> int:
    """Returns how often to turn the picture anticlockwise so that up is up."""
    right, down, _ = floor_from_camera[2, :3]
    if math.hypot(right, down) < math.cos(MAX_TILT):
        return 0
    return round(math.atan2(right, -down) / (math.pi / 2)) % 4


def turned(picture: Array, turns: int) -> Array:
    return np.ascontiguousarray(np.rot90(picture, turns))
