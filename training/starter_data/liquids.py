"""Rendered spills of a given kind, in more colours than the renderer's own liquids have."""

import colorsys

import numpy as np
from numpy.random import Generator

from lqdm_core.common.arrays import Array
from lqdm_core.sim.materials import log_uniform, pick
from lqdm_core.sim.scene import Spill
from lqdm_core.sim.scenery.patches import oil_pool, random_spill

KINDS = ["clear", "dark", "white", "coloured"]
LIQUIDS_OF = {  # with their weights
    "clear": {"water": 1.0},
    "dark": {"black oil": 4.0, "coffee": 1.0},
    "white": {"milk": 1.0},
    "coloured": {"tea": 3.0, "oil": 3.0, "milky coffee": 4.0, "wine": 1.0, "detergent": 2.0},
}


def refilled(rng: Generator, kind: str, spill: Spill) -> Spill:
    """Returns a spill of that kind, where `spill` lay and as large."""
    name = pick(rng, LIQUIDS_OF[kind])
    porous = rng.random() < 0.15
    new = random_spill(rng, spill.centre, spill.size, porous, name)
    if name == "black oil" and rng.random() < 0.4:
        new = oil_pool(rng, spill.centre, spill.size)
    if name == "milky coffee" and rng.random() < 0.6:
        _dye(rng, new)
    if name == "milk":
        new.body = np.full(3, rng.uniform(0.6, 1.1)) * (1, 1, rng.uniform(0.8, 1.05))
    new.z = spill.z
    return new


def deepened(rng: Generator, floor_rgb: Array, water: Spill) -> Spill:
    """Returns the water, which now deepens the floor's own colour, as it does on real wood."""
    hue = (floor_rgb + 1) / (floor_rgb.max() + 1)
    water.tint = np.asarray(water.tint) * hue ** rng.uniform(0, 1)
    return water


def _dye(rng: Generator, spill: Spill) -> None:
    """Turns a cloudy liquid into juice, paint or coolant, most often from red to yellow."""
    hue = rng.uniform(0.02, 0.15) if rng.random() < 0.7 else rng.random()
    colour = np.array(colorsys.hsv_to_rgb(hue, rng.uniform(0.6, 0.98), 1))
    spill.tint = 0.1 + 0.8 * colour
    spill.body = colour * log_uniform(rng, 0.25, 0.9)
    spill.opacity = log_uniform(rng, 0.3, 2)
